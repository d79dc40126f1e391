"""Opening any source as tables, and reading small tables whole."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gdmkit.base.errors import InputError
from gdmkit.base.problems import listing
from gdmkit.base.words import fold, tidy
from gdmkit.design.coding import Layout
from gdmkit.io.delimited import open_delimited
from gdmkit.io.excel import Workbook
from gdmkit.io.fixed import fields_of, open_fixed
from gdmkit.io.header import Expected, names_found
from gdmkit.io.parquet import open_parquet
from gdmkit.io.separators import separator_of
from gdmkit.io.sources import Source, as_frame, first_bytes, path_of
from gdmkit.io.statistical import open_statistical, statistical_format
from gdmkit.io.table import Batch, MissingHeaderError, Request, Table, as_text, batches_of
from gdmkit.io.text import TextFile

_MOST_CELLS = 5_000_000
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_COMPRESSED = {
    b"BZh91AY": "bzip2",
    b"\xfd7zXZ": "xz",
    b"\x28\xb5\x2f\xfd": "Zstandard",
    b"7z\xbc\xaf": "7-Zip",
}


def open_tables(
    source: Source, what: str, expected: Expected, layout: Layout | None = None, ragged: bool = False
) -> list[Table]:
    """The tables of a source: one, or a workbook's sheets. A frame is called `what` in messages."""
    path = path_of(source)
    if path is None:
        return [_open_frame(source, what)]
    start = first_bytes(path)
    if start.startswith(b"PAR1") and not start[4:8].decode("latin-1").isprintable():
        return [open_parquet(path)]
    if _is_workbook(path):
        return Workbook(path, expected).tables()
    if form := statistical_format(start):
        return [open_statistical(path, form)]
    for mark, method in _COMPRESSED.items():
        if start.startswith(mark):
            raise InputError(f"{path} is compressed with {method}. Unpack it; in R, save it with write.csv.")
    file = TextFile(path)
    if layout and not _has_header(file, [*expected.names, *(field.name for field in fields_of(layout))]):
        return [open_fixed(file, layout, ragged)]
    return [open_delimited(file, expected)]


def open_table(source: Source, what: str, expected: Expected) -> Table:
    """A source that holds one table, such as a Q-matrix."""
    path = path_of(source)
    if path and _is_workbook(path):
        return Workbook(path, expected).first_table()
    return open_tables(source, what, expected)[0]


def _is_workbook(path: Path) -> bool:
    if not first_bytes(path).startswith(_WORKBOOKS):
        return False
    if path.suffix.lower() == ".zip":
        raise InputError(f"{path} is a zip archive. Unpack it, and name the files or their folder.")
    return True


def _open_frame(source: Source, origin: str) -> Table:
    frame, names = as_frame(source, origin)
    columns = [f"item_{at + 1}" for at in range(frame.width)] if names is None else list(map(tidy, names))

    def read(request: Request) -> Iterator[Batch]:
        return batches_of([frame[:, request.columns]], request)

    description = "array" if isinstance(source, np.ndarray) else "frame"
    return Table(origin, description, columns, frame.height, read, named=names is not None)


def _has_header(file: TextFile, names: Sequence[str]) -> bool:
    """A model that was fitted to fixed-width files also scores a CSV that names the same fields."""
    line = "".join(file.head(1))
    cells = line.replace('"', "").split(separator_of(line))
    if len(cells) == 1:  # A fixed-width line may have spaces too, and between them numbers or letters.
        cells = [cell for cell in cells[0].split() if len(cell) > 1 and not cell.isdigit()]
    return names_found(cells, set(map(fold, names))) > 1


@dataclass(frozen=True)
class Sheet:
    """A small table, whole. Its cells are trimmed text, with "" for a blank; blank rows are left out."""

    table: Table
    rows: list[int]
    columns: list[list[str]]

    def column(self, name: str) -> list[str] | None:
        position = self.table.find(name)
        return None if position is None else self.columns[position]

    def require(self, names: Sequence[str], form: str) -> list[list[str]]:
        if absent := [name for name in names if self.table.find(name) is None]:
            raise InputError(
                f"{self.table.origin} has no column {listing(absent)}; its columns are "
                f"{listing(self.table.columns)}. It needs the columns {form}."
            )
        return [self.column(name) or [] for name in names]


def read_sheet(source: Source, what: str, names: Sequence[str]) -> Sheet:
    """A small table whose header should hold `names`."""
    try:
        return whole_table(open_table(source, what, Expected(names)), what)
    except MissingHeaderError:
        raise InputError(
            f"{path_of(source)}: the header seems to be missing. Put a row of column names first, such as "
            f"{','.join(names[:3])}."
        ) from None


def whole_table(table: Table, what: str, keep_blank_rows: bool = False) -> Sheet:
    request = Request(range(len(table.columns)))
    rows: list[int] = []
    columns: list[list[str]] = [[] for _ in table.columns]
    for batch in table.batches(request, what) if columns else ():
        kept = batch if keep_blank_rows else batch.without_blank_rows()
        rows += kept.rows.tolist()
        if len(rows) * len(columns) > _MOST_CELLS:
            raise InputError(f"{table.origin} has over {_MOST_CELLS:,} cells, too many for {what}.")
        for at, cells in enumerate(columns):
            cells += map(tidy, as_text(kept.column(at)).fill_null("").to_list())
    request.problems.refuse()
    if not rows:
        raise InputError(f"{table.origin} has no rows below its header.")
    return Sheet(table, rows, columns)
