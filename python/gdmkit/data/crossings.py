"""The units of `--by`, such as schools or classes, as a cohort holds them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl
from numpy.typing import NDArray

Codes = NDArray[np.uint32]


@dataclass(frozen=True)
class Crossing:
    """The units of one `--by`, in order."""

    columns: list[str]
    labels: pl.Series
    examinees: NDArray[np.int64]
    """Those who answered and have a weight."""
    shown: NDArray[np.bool_]
    """Whether the unit has `min_unit` of them. Only such units are numbered in `Sample.units`."""

    @property
    def name(self) -> str:
        return ",".join(self.columns)

    @property
    def count(self) -> int:
        return int(self.shown.sum())


@dataclass(frozen=True)
class Units:
    kept: Mapping[str, str] = field(default_factory=dict)
    """The columns that the examinee table carries, each with its name there."""
    crossings: Sequence[Crossing] = ()
