"""What a model file keeps of its calibration, so that it knows its own form again."""

from typing import Annotated

from pydantic import Field

from gdmkit.base.records import Record
from gdmkit.design.rows import KnownOptions

Share = Annotated[float, Field(ge=0, le=1)]


class KnownForm(Record):
    converged: bool
    rates: dict[str, Share] = Field(default={}, description="By item, the share of its points earned.")
    misfitting: Share | None = Field(
        default=None, description="The share of the examinees who fit no profile, if that is unusually high."
    )
    record_lengths: list[Annotated[int, Field(ge=1)]] = Field(
        default=[],
        description="The usual lengths of its fixed-width lines, with and without trailing blanks.",
    )
    trailing_blanks: bool = Field(default=False, description="Some of those lines ended in blanks, or early.")
    digest: str | None = Field(
        default=None, description="A hash of how many had each score, by which `survey` knows its responses."
    )
    options: KnownOptions | None = None
