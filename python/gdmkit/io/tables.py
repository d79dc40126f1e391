"""Opening any source as a table, and reading small tables whole."""

from collections.abc import Sequence
from dataclasses import dataclass

from gdmkit.base.errors import InputError
from gdmkit.base.problems import listing
from gdmkit.base.words import fold, tidy
from gdmkit.design.coding import Layout
from gdmkit.io.binary import open_excel, open_frame, open_parquet, open_spss
from gdmkit.io.delimited import open_delimited, separator_of
from gdmkit.io.fixed import fields_of, open_fixed
from gdmkit.io.sources import Source, first_bytes, path_of, reading
from gdmkit.io.table import Request, Table, as_text, names_found
from gdmkit.io.text import TextFile

_MOST_CELLS = 5_000_000


def open_table(source: Source, what: str, names: Sequence[str], layout: Layout | None = None) -> Table:
    """Open a source whose header should hold `names`. A frame is called `what` in messages."""
    path = path_of(source)
    if path is None:
        return open_frame(source, what)
    start = first_bytes(path)
    if start.startswith(b"PAR1") and not start[4:].decode("latin-1").isprintable():
        return open_parquet(path)
    if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        return open_excel(path, names)
    if start.startswith((b"$FL2", b"$FL3")):
        return open_spss(path)
    file = TextFile(path)
    if layout and not _has_header(file, [*names, *(field.name for field in fields_of(layout))]):
        return open_fixed(file, layout)
    return open_delimited(file, names)


def _has_header(file: TextFile, names: Sequence[str]) -> bool:
    """A model that was fitted to fixed-width files also scores a CSV that names the same fields."""
    line = "".join(file.head(1))
    return names_found(line.replace('"', "").split(separator_of(line)), set(map(fold, names))) > 1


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


def read_sheet(source: Source, what: str, names: Sequence[str], keep_blank_rows: bool = False) -> Sheet:
    table = open_table(source, what, names)
    request = Request(range(len(table.columns)))
    rows: list[int] = []
    columns: list[list[str]] = [[] for _ in table.columns]
    with reading(table.origin, what):
        for batch in table.read(request) if columns else ():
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
