"""Weights and other numbers of the examinees: how they are written, and whether one decides everything."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gdmkit.base.engine import Floats
from gdmkit.base.errors import InputError
from gdmkit.base.findings import Finding, look
from gdmkit.base.problems import quoted
from gdmkit.design.marks import Marks
from gdmkit.io.names import compact

THOUSANDS = r"^-?[1-9]\d{0,2}[.,]\d{3}$"
_MANY_ROWS = 100
_MOST_OF_ONE = 0.25
_MISSING_CODE = re.compile(r"99|99+[6-9]")
_COUNTS = ("n", "f", "freq", "frequency", "count", "counts", "obs", "observed")


@dataclass
class Notation:
    """What a column of text shows of its decimal mark."""

    column: str
    kinds: set[str] = field(default_factory=set)
    doubtful: str = ""
    """The first cell that may have a thousands separator, with its place."""

    def add(self, cells: pl.Series, where: Callable[[int], str]) -> None:
        comma = cells.str.contains(",", literal=True)
        point = cells.str.contains(".", literal=True)
        self.kinds.update(kind for kind, seen in (("comma", comma), ("point", point)) if seen.any())
        if "decimal" in self.kinds:  # That settles it.
            return
        thousands = cells.str.contains(THOUSANDS)
        kinds = {
            "decimal": ((comma | point) & ~thousands).any(),
            "whole": cells.str.contains(r"^[1-9]\d*$").any(),
            "hundreds": cells.str.contains(r"^[1-9]\d\d$").any(),
        }
        self.kinds.update(kind for kind, seen in kinds.items() if seen)
        if not self.doubtful and len(rows := thousands.arg_true()):
            self.doubtful = f"{where(rows[0])}: {quoted(cells[rows[0]])}"


def refuse_thousands(notations: Sequence[Notation]) -> None:
    """1,240 beside 850 is no decimal comma, unless some number has other than three decimals."""
    together: dict[str, set[str]] = {}
    for notation in notations:
        together.setdefault(notation.column, set()).update(notation.kinds)
    for notation in notations:
        for kinds in (notation.kinds, together[notation.column]):
            separates = {"comma", "whole"} <= kinds or {"point", "hundreds"} <= kinds
            if notation.doubtful and separates and "decimal" not in kinds:
                raise InputError(
                    f"{notation.doubtful} may have a thousands separator. Write the numbers without one, or "
                    "all with their decimals."
                )


class WeightSpread(NamedTuple):
    """Of the rows that count. The sums are in units of the heaviest weight, so that none overflows."""

    rows: int
    heaviest: float
    where: str
    next_heaviest: float
    """The largest weight below that."""
    total: float
    squares: float


def spread_of(
    weights: Floats, frequencies: Floats | None, answered: NDArray[np.uint32], where: Callable[[int], str]
) -> WeightSpread | None:
    counts = (answered > 0) * (1.0 if frequencies is None else frequencies)
    weights = np.where(counts > 0, weights, 0.0)
    if not weights.any():
        return None
    row = int(weights.argmax())
    heaviest = float(weights[row])
    shares = weights / heaviest
    below = float(weights.max(where=weights < heaviest, initial=0))
    rows = int(np.count_nonzero(weights))
    return WeightSpread(rows, heaviest, where(row), below, float(counts @ shares), float(counts @ shares**2))


def refuse_dominant(spreads: Sequence[WeightSpread]) -> None:
    """Refuse a weight that decides the fit, or that is a code for missing."""
    if sum(spread.rows for spread in spreads) < _MANY_ROWS:
        return
    top = max(spreads, key=lambda spread: spread.heaviest)
    total = sum(spread.total * (spread.heaviest / top.heaviest) for spread in spreads)
    squares = sum(spread.squares * (spread.heaviest / top.heaviest) ** 2 for spread in spreads)
    below = max(s.heaviest if s.heaviest < top.heaviest else s.next_heaviest for s in spreads)
    is_code = _MISSING_CODE.fullmatch(f"{top.heaviest:.15g}") and 0 < 20 * below < top.heaviest
    if is_code or 1 / total > _MOST_OF_ONE:
        # Kish's effective sample size: (Σw)² / Σw².
        raise InputError(
            f"{top.where}: the weight {top.heaviest:.15g} is {1 / total:.1%} of all the weight, and the "
            f"next is {below:.4g}, so the effective sample is {total**2 / squares:,.1f}. If it is a code for "
            "missing, give such rows their true --weight or 0; if it counts examinees, use --frequency."
        )


def like_frequencies(column: str, weights: Floats, marks: Marks) -> list[Finding]:
    """Whole weights on rows of which no two are alike, though chance would have repeated some."""
    if (weights % 1).any() or weights.min() == weights.max():
        return []
    rows = marks.shape[1]
    alike = np.prod([((np.bincount(item) / rows) ** 2).sum() for item in marks])
    telling = rows * (rows - 1) / 2 * alike >= 5 or compact(column) in _COUNTS
    if not telling or np.unique(marks, axis=1).shape[1] < rows:
        return []
    text = (
        f"The weights in {quoted(column)} are whole numbers and no two rows have the same responses, so they "
        f"look like counts. As --weight each row is one examinee; give counts to --frequency."
    )
    return [look("weights_like_counts", text)]
