"""What every format is opened as: named columns, and rows that come in batches."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gdmkit.base.errors import InputError
from gdmkit.base.findings import Finding
from gdmkit.base.problems import Problems, quoted
from gdmkit.base.words import fold, number
from gdmkit.io.line_lengths import RecordLength
from gdmkit.io.names import ROW_NAMES, names_an_id
from gdmkit.io.sources import reading

_SAVED_ROW_NAMES = ("", ROW_NAMES, "rownames", "unnamed: 0", "...1")
"""What R and pandas call the row names, also after reading them in and saving them again."""


class MissingHeaderError(InputError):
    """The row that should name the columns holds data."""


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
    declared: str | None = None
    """What to give for any other score that the file declares missing."""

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

    def only(self, kept: NDArray[np.bool_]) -> "Batch":
        return self if kept.all() else Batch(self.cells.filter(pl.Series(kept)), self.rows[kept])

    def without_blank_rows(self, ignoring: int | None = None, keeping: Iterable[int] = ()) -> "Batch":
        blank = np.ones(len(self.rows), dtype=bool)
        columns = [column for column in self.cells.get_columns() if column.name != str(ignoring)]
        if any(column.dtype.is_integer() and not column.has_nulls() for column in columns):
            return self
        for column in columns:
            blank &= (as_text(column).str.strip_chars().fill_null("") == "").to_numpy()
            if not blank.any():
                return self
        return self.only(~blank | np.isin(self.rows, list(keeping)))


@dataclass(frozen=True)
class Table:
    """An opened source. A column with no name has the name ""."""

    origin: str
    description: str
    columns: list[str]
    rows: int
    """At most so many."""
    read: Callable[[Request], Iterator[Batch]]
    kind: Literal["delimited", "fixed", "sheet", "typed"] = "typed"
    named: bool = True
    """False for an array or a file with no header, whose columns have only positions."""
    findings: Sequence[Finding] = ()
    constants: Sequence[str] = ()
    """The columns that come from the names of its folders."""
    sheet: str | None = None
    records: Sequence[RecordLength] = ()
    """Of a fixed-width file, once its items have been read."""

    def __post_init__(self) -> None:
        places: dict[str, list[int]] = {}
        for position, name in enumerate(self.columns):
            if name:
                places.setdefault(fold(name), []).append(position)
        repeated = [positions for positions in places.values() if len(positions) > 1]
        maybe_data = repeated and self.finds_header and not any(map(names_an_id, self.columns))
        problems = Problems()
        for first, second, *_ in repeated:
            name = self.columns[second]
            text = f"{self.origin}: two columns are named {quoted(name)}"
            if self.finds_header and (
                number(name) is not None or (maybe_data and len(places[fold(name)]) > 2)
            ):
                raise MissingHeaderError(
                    f"{text}, so the header seems to be missing. Add --no-header, or put a row of column "
                    "names first."
                )
            hint = " If that row is an examinee's, add --no-header." if maybe_data else ""
            problems.add(f"{text} (columns {first + 1} and {second + 1}). Rename or remove one.{hint}")
        problems.refuse()

    @property
    def typed_by_hand(self) -> bool:
        """Text and spreadsheets, in which spaces around cells and blank rows mean nothing."""
        return self.kind != "typed"

    @property
    def finds_header(self) -> bool:
        """Whether the names of the columns, if they have any, are in a row like any other."""
        return self.kind in ("delimited", "sheet")

    @property
    def name(self) -> str:
        """What a finding calls it: findings are stored, so they hold no path."""
        return Path(self.origin).name

    @property
    def row_names(self) -> int | None:
        """The position of R's row names, or of a pandas index."""
        if self.columns and fold(self.columns[0]) in _SAVED_ROW_NAMES:
            return 0
        return self.columns.index("") if not self.typed_by_hand and "" in self.columns else None

    def find(self, name: str) -> int | None:
        """The position of a column, in whatever letter case."""
        wanted = fold(name)
        if wanted == ROW_NAMES and self.row_names is not None:
            return self.row_names
        return next((at for at, column in enumerate(self.columns) if column and fold(column) == wanted), None)

    def where(self, row: int, position: int | None = None) -> str:
        place = f"{self.origin}, row {row}"
        return place if position is None else f"{place}, column {quoted(self.columns[position])}"

    def batches(self, request: Request, form: str) -> Iterator[Batch]:
        """What fails in here is the source's fault. What fails in the caller's loop is ours, and shows so."""
        with reading(self.origin, form):
            for batch in self.read(request):
                for name, dtype in batch.cells.schema.items():
                    if not (dtype.is_numeric() or dtype in (pl.String, pl.Boolean, pl.Categorical, pl.Enum)):
                        as_text(batch.cells[name])  # It refuses what is neither numbers nor text.
                yield batch

    def texts(self, positions: Iterable[int]) -> Iterator[pl.DataFrame]:
        """These columns as trimmed text, with null for a blank, a batch at a time."""
        request = Request(list(positions))
        for batch in self.batches(request, "a table"):
            columns = (as_text(batch.column(at)) for at in request.labels)
            yield pl.DataFrame([column.str.strip_chars().replace("", None) for column in columns])

    def first_rows(self, positions: Iterable[int], count: int) -> pl.DataFrame:
        """The start of `texts`."""
        frames: list[pl.DataFrame] = []
        for frame in self.texts(positions):
            frames.append(frame)
            if sum(map(len, frames)) >= count:
                break
        return pl.concat(frames).head(count) if frames else pl.DataFrame()


def origin_of(tables: Sequence[Table]) -> str:
    """What a message calls them all."""
    first, others = tables[0].origin, len(tables) - 1
    return f"the input ({first} and {others:,} more)" if others else first


def batch_rows(columns: int) -> int:
    """Rows to a batch: few enough to keep memory small, and enough to outweigh the cost of a column."""
    return max(1_000, min(200_000, 2_000_000 // max(columns, 1)))


def batches_of(frames: Iterable[pl.DataFrame], request: Request, first_row: int = 1) -> Iterator[Batch]:
    """Batches from frames that hold the requested columns, in order."""
    names = [str(at) for at in request.columns]
    for frame in frames:
        for cells in frame.iter_slices(batch_rows(len(names))):
            cells.columns = names
            yield Batch(cells, np.arange(first_row, first_row + cells.height))
            first_row += cells.height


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
