"""The record of the changes that were tried: the rows of decisions.csv."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gdmkit.base.tables import DECISIONS


class Decision(NamedTuple):
    what: Literal["q", "hierarchy", "model"]
    subject: str
    before: str
    after: str
    statistic: float | None = None
    df: int | None = None
    p: float | None = None
    bic_change: float | None = None
    """None if the model was not refitted."""
    selected: bool = False
    """The change is part of the proposal."""


def decisions_table(decisions: Iterable[Decision]) -> pl.DataFrame:
    return pl.DataFrame(list(decisions), DECISIONS.schema, orient="row")


def row_text(row: NDArray[np.bool_]) -> str:
    return " ".join(map(str, row.astype(int).tolist()))
