"""What a model file keeps of its calibration, so that it knows its own form again."""

from typing import Annotated

from pydantic import Field

from gdmkit.base.records import Record

Share = Annotated[float, Field(ge=0, le=1)]


class Calibration(Record):
    converged: bool
    rates: dict[str, Share] = Field(default={}, description="By item, the share of its points earned.")
    misfitting: Share = Field(default=0, description="The share of the examinees who fit no profile.")
    record_lengths: list[Annotated[int, Field(ge=1)]] = Field(
        default=[], description="The lengths of the lines of its fixed-width files."
    )
    options: list[str] | None = Field(
        default=None, description="The options chosen on the keyed items; null if any text may be an answer."
    )
