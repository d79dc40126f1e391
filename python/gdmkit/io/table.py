"""What every format is opened as: named columns, and rows that come in batches."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from statistics import median_low

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gdmkit.base.errors import InputError
from gdmkit.base.findings import Finding
from gdmkit.base.problems import Problems, quoted
from gdmkit.base.words import fold, number, stem, tidy

HEAD_ROWS = 60
"""How far down a header is looked for."""


@dataclass(frozen=True)
class Request:
    """The columns to read, by position. A reader may give `scores` as integers, with `blank` as null."""

    labels: Sequence[int]
    scores: Sequence[int] = ()
    blank: str | None = None
    id: int | None = None
    problems: Problems = field(default_factory=Problems)
    codes: Sequence[str] = ()
    """Codes to keep among the scores even if the file declares them missing."""

    @property
    def columns(self) -> list[int]:
        return sorted({*self.labels, *self.scores})


@dataclass(frozen=True)
class Batch:
    """Some rows. Columns are named by position; `rows` numbers the rows as the user's editor does."""

    cells: pl.DataFrame
    rows: NDArray[np.int64]

    def column(self, position: int) -> pl.Series:
        return self.cells.get_column(str(position))

    def without_blank_rows(self) -> "Batch":
        blank = np.ones(len(self.rows), dtype=bool)
        columns = self.cells.get_columns()
        if any(column.dtype.is_integer() and not column.has_nulls() for column in columns):
            return self
        for column in columns:
            blank &= (as_text(column).str.strip_chars().fill_null("") == "").to_numpy()
            if not blank.any():
                return self
        return Batch(self.cells.filter(pl.Series(~blank)), self.rows[~blank])


@dataclass(frozen=True)
class Table:
    """An opened source. A column with no name has the name ""."""

    origin: str
    description: str
    columns: list[str]
    rows: int
    """At most so many."""
    read: Callable[[Request], Iterator[Batch]]
    named: bool = True
    """False for an array, whose columns have only positions."""
    typed_by_hand: bool = False
    """Text and spreadsheets, in which spaces around cells and blank rows mean nothing."""
    findings: Sequence[Finding] = ()

    def __post_init__(self) -> None:
        problems = Problems()
        first: dict[str, int] = {}
        for position, name in enumerate(self.columns):
            if name and (other := first.setdefault(fold(name), position)) != position:
                if self.typed_by_hand and number(name) is not None:
                    raise InputError(
                        f"{self.origin}: two columns are named {quoted(name)}, so the header seems to be "
                        "missing. Put a row of column names first."
                    )
                problems.add(
                    f"{self.origin}: two columns are named {quoted(name)} "
                    f"(columns {other + 1} and {position + 1}). Rename or remove one."
                )
        problems.refuse()

    def find(self, name: str) -> int | None:
        """The position of a column, in whatever letter case."""
        wanted = fold(name)
        return next((at for at, column in enumerate(self.columns) if column and fold(column) == wanted), None)

    def where(self, row: int, position: int | None = None) -> str:
        place = f"{self.origin}, row {row}"
        return place if position is None else f"{place}, column {quoted(self.columns[position])}"


def origin_of(tables: Sequence[Table]) -> str:
    """What a message calls them all."""
    first, others = tables[0].origin, len(tables) - 1
    return f"the input ({first} and {others:,} more)" if others else first


def batch_rows(columns: int) -> int:
    """Rows to a batch: few enough to keep memory small, and enough to outweigh the cost of a column."""
    return max(1_000, min(200_000, 2_000_000 // max(columns, 1)))


def as_text(column: pl.Series) -> pl.Series:
    """A column as text, with the whole number 1.0 spelled 1."""
    if column.dtype == pl.String:
        return column
    if column.dtype.is_nested() or column.dtype == pl.Object:
        raise pl.exceptions.InvalidOperationError(f"a column holds {column.dtype}, not numbers or text")
    if column.dtype.is_float():
        column = column.fill_nan(None)
        integers = column.cast(pl.Int128, strict=False).cast(pl.String)
        exact = (column == column.round()) & integers.is_not_null()
        return integers.zip_with(exact.fill_null(False), column.cast(pl.String))
    return column.cast(pl.String)


def names_found(row: Sequence[str], wanted: set[str]) -> int:
    """How many of the wanted names, which are folded, a row holds."""
    return len(wanted.intersection(fold(name) for cell in set(row) for name in {cell, stem(cell)}))


def find_header(rows: Sequence[Sequence[str]], names: Sequence[str], origin: str) -> int:
    """The first row that holds the most of `names`; failing that, the first as full as the table's rows."""
    filled = [[at for at, cell in enumerate(row) if cell.strip()] for row in rows]
    # R and pandas leave the column of row names unnamed.
    filled = [[0, *cells] if cells[:1] == [1] else cells for cells in filled]
    candidates = [at for at, cells in enumerate(filled) if len(cells) > 1]
    candidates = candidates or [at for at, cells in enumerate(filled) if cells]
    if not candidates:
        raise InputError(f"{origin} is empty. It needs a row of column names and rows below it.")
    wanted = {fold(name) for name in names}
    found = [names_found(rows[at], wanted) if wanted else 0 for at in candidates]
    best = candidates[found.index(max(found))]
    if max(found) > 1:
        return best
    count = median_low(len(filled[at]) for at in candidates)
    width = median_low(filled[at][-1] + 1 for at in candidates)
    full = [at for at in candidates if len(filled[at]) >= 0.75 * count and filled[at][-1] + 1 >= 0.75 * width]
    # A single match proves little: a title may hold the word, and so may a cell further down.
    if max(found) == 1 and _mostly_words(rows[best]) and filled[best][-1] + 1 >= width:
        return best
    return (full or candidates)[0]


def _mostly_words(row: Sequence[str]) -> bool:
    cells = [cell for cell in row if cell.strip()]
    return sum(number(cell) is None for cell in cells) > max(1, len(cells) / 2)


def header_names(row: Sequence[str]) -> list[str]:
    """A header's names, without the empty ones at its end."""
    names = [tidy(cell) for cell in row]
    while names and not names[-1]:
        names.pop()
    return names
