"""The columns of `--covariate`, as they are read: four bytes a cell, whether it holds a number or a text.

Only all the rows together show whether a column is a factor, so each text is kept as a code that no number
can be mistaken for."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gdmkit.base import limits
from gdmkit.base.errors import InputError
from gdmkit.base.problems import Problems, RowFault, quoted
from gdmkit.base.words import fold, group_label, number
from gdmkit.io.table import Batch, Table, as_text

COVARIATE = "covariate:"
"""How the role of such a column begins."""
LARGEST = 1e25
_TEXT = -1e30
"""The k-th text of a column is stored as k times this, from 1."""
_CHUNK = 10_000_000
"""Cells. Memory of this size goes back to the system as soon as it is freed."""
_FAR = 100
"""Numbers so many times their range from 0, as dates are, would lose digits in single precision."""

Cells = NDArray[np.float32]


@dataclass
class CovariateColumn:
    name: str
    offset: float | None = None
    """What was taken off its numbers."""
    texts: dict[str, int] = field(default_factory=dict)
    first_text: str = ""
    """Where that is."""

    def labels(self, cells: Cells) -> list[str]:
        """What stored cells stand for as the levels of a factor."""
        texts = list(self.texts)
        return [
            texts[round(cell / _TEXT) - 1] if cell < -LARGEST else self._spelled(cell)
            for cell in cells.tolist()
        ]

    def stored(self, value: float) -> np.float32:
        return np.float32(value - (self.offset or 0))

    def _spelled(self, cell: float) -> str:
        return f"{float(f'{cell:.7g}') + (self.offset or 0):.15g}"


@dataclass
class CovariateRows:
    """Examinees × columns, in chunks. A missing value is NaN."""

    columns: list[CovariateColumn]
    chunks: list[Cells] = field(default_factory=list)


class CovariateReader:
    def __init__(self, names: dict[str, str], missing: list[str], problems: Problems) -> None:
        """`names` has the columns by role. Of the codes for `missing`, a number may be a real value, which
        only the whole column can tell."""
        self._columns = {role: CovariateColumn(name) for role, name in names.items()}
        self.count = len(names)
        self._missing = {fold(cell) for cell in missing if number(cell) is None}
        self._problems = problems
        self._chunks: list[Cells] = []
        self._filled = 0

    def read(
        self,
        table: Table,
        batch: Batch,
        positions: dict[str, int],
        note_marks: Callable[[int, pl.Series], None],
    ) -> pl.DataFrame:
        """The stored cells by role, with null for a missing one."""
        places = [positions[role] for role in self._columns]
        cells = batch.cells.select(pl.col(str(at)) for at in places)
        categories = pl.selectors.categorical() | pl.selectors.enum()
        factors = set(cells.select(categories).columns)
        cells = cells.with_columns(categories.cast(pl.String)) if factors else cells
        values = cells.cast(pl.Float64, strict=False).to_numpy(writable=True)
        unread = np.isnan(values).any(axis=0)
        for at, column in enumerate(self._columns.values()):
            name = str(places[at])
            if name in factors or (unread[at] and cells[name].dtype == pl.String):
                if name not in factors and cells[name].str.contains(",", literal=True).any():
                    note_marks(places[at], _numerals(cells[name]))
                values[:, at] = self._of_texts(column, cells[name], name in factors)
                if column.texts and not column.first_text:
                    column.first_text = table.where(batch.rows[np.argmax(values[:, at] < -LARGEST)])
            else:
                self._refuse_vast(table, batch, places[at], values[:, at])
            if column.offset is None:
                column.offset = _offset(values[:, at])
        values -= [column.offset or 0.0 for column in self._columns.values()]
        return pl.from_numpy(values.astype(np.float32), list(self._columns), orient="row").fill_nan(None)

    def _refuse_vast(self, table: Table, batch: Batch, at: int, values: NDArray[np.float64]) -> None:
        vast = np.flatnonzero(np.abs(values) > LARGEST)
        for row in vast[: self._problems.room].tolist():
            cell = as_text(batch.column(at)[row : row + 1]).item()
            reason = f"{quoted(cell)} cannot be used. A --covariate is a finite number, a text or a blank."
            self._problems.add_row(
                RowFault(table.origin, int(batch.rows[row]), reason, table.columns[at], cell)
            )
        values[vast] = np.nan

    def _of_texts(self, column: CovariateColumn, cells: pl.Series, factor: bool) -> NDArray[np.float64]:
        """For a column in which some cell is no plain number."""
        plain = cells.str.strip_chars().str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
        values = plain.to_numpy(writable=True)
        others = ~(np.abs(values) <= LARGEST) | factor
        chosen = cells.filter(pl.Series(others))
        distinct = chosen.drop_nulls().unique(maintain_order=True)
        stored = [self._of_text(column, cell, factor) for cell in distinct]
        if stored:
            values[others] = chosen.replace_strict(distinct, stored, default=None, return_dtype=pl.Float64)
        return values

    def _of_text(self, column: CovariateColumn, cell: str, factor: bool) -> float:
        label = group_label(cell)
        if label is None or fold(label) in self._missing:
            return np.nan
        if not factor and (value := number(label)) is not None and abs(value) <= LARGEST:
            return value
        if len(column.texts) == limits.LEVELS and label not in column.texts:
            raise too_many_values(column.name)
        return _TEXT * column.texts.setdefault(label, len(column.texts) + 1)

    def taken(self, examinees: pl.DataFrame) -> pl.DataFrame:
        """Keeps the examinees' covariates, and returns their other columns."""
        if not self._columns:
            return examinees
        for part in examinees.select(list(self._columns)).iter_slices(1 << 16):
            self._append(part.to_numpy())
        return examinees.drop(list(self._columns))

    def _append(self, rows: Cells) -> None:
        while len(rows):
            if not self._chunks or self._filled == len(self._chunks[-1]):
                self._chunks.append(np.empty((_CHUNK // rows.shape[1], rows.shape[1]), np.float32))
                self._filled = 0
            room = self._chunks[-1][self._filled : self._filled + len(rows)]
            room[:] = rows[: len(room)]
            self._filled += len(room)
            rows = rows[len(room) :]

    def rows(self) -> CovariateRows | None:
        if not self._columns:
            return None
        chunks = [*self._chunks[:-1], *(last[: self._filled] for last in self._chunks[-1:])]
        self._chunks = []
        return CovariateRows(list(self._columns.values()), chunks)


def too_many_values(name: str) -> InputError:
    return InputError(
        f"--covariate {quoted(name)} holds text, and so is a factor, but it has more than {limits.LEVELS:,} "
        "different values. If it names examinees or schools, leave it out, or give each school's mean as a "
        "number. If it holds numbers, write them without units or thousands separators."
    )


def _numerals(cells: pl.Series) -> pl.Series:
    """The cells that are written as numbers are, and blanks for the others."""
    stripped = cells.str.strip_chars()
    return stripped.zip_with(stripped.str.contains(r"^[-+]?[\d.,]+$").fill_null(False), pl.Series([""]))


def _offset(values: NDArray[np.float64]) -> float | None:
    """None until the column has shown a number."""
    numbers = values[np.abs(values) <= LARGEST]
    if not len(numbers):
        return None
    return float(np.round(numbers[0])) if abs(numbers[0]) > _FAR * np.ptp(numbers) else 0.0
