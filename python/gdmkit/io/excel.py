"""Excel workbooks: which sheets hold the table, and their cells."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from itertools import groupby, permutations
from pathlib import Path
from zipfile import BadZipFile
from zlib import error as ZlibError

import polars as pl

from gdmkit.base.errors import InputError
from gdmkit.base.findings import Finding, look
from gdmkit.base.problems import listing, quoted
from gdmkit.base.words import fold, stem
from gdmkit.io.excel_errors import error_cells
from gdmkit.io.header import HEAD_ROWS, Expected, find_header, first_filled, header_names, numbered_names
from gdmkit.io.sources import extra, reading
from gdmkit.io.table import Batch, Request, Table, batches_of

_FORM = "an Excel workbook"
_FEW_ROWS = 5
"""A sheet with no more rows than this may hold a key or the items' means."""


@dataclass(frozen=True)
class _Worksheet:
    name: str
    visible: bool
    first_column: int
    body: pl.DataFrame
    above: int
    """The rows above the body."""
    columns: list[str]
    matches: set[str]
    """The names in its header that count in choosing it."""


class Workbook:
    def __init__(self, path: Path, expected: Expected) -> None:
        self._path = path
        self._expected = expected
        self._library = extra("fastexcel", "excel", path, _FORM)
        with self._reading():
            self._content = path.read_bytes()
            self._book = self._library.read_excel(self._content)
        self._sheets = [sheet for name in self._book.sheet_names if (sheet := self._load(name))]
        if not any(sheet.visible for sheet in self._sheets) and not self._named():
            raise InputError(f"{path} is empty. It needs a row of column names and rows below it.")

    def _reading(self) -> AbstractContextManager[None]:
        faults = (self._library.FastExcelError, BadZipFile, ZlibError, SyntaxError, KeyError, StopIteration)
        return reading(str(self._path), _FORM, *faults, EOFError, NotImplementedError, RuntimeError)

    def _load(self, name: str) -> _Worksheet | None:
        with self._reading():
            sheet = self._book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
            cells = pl.DataFrame(sheet)
        head, expected = cells.head(HEAD_ROWS).fill_null("").rows(), self._expected
        if not any("".join(row).strip() for row in head):
            return None
        if expected.header:
            above = find_header(head, expected.names, str(self._path)) + 1
            columns = header_names(head[above - 1])
        else:
            above = first_filled(head, str(self._path))
            cells = cells.with_columns(
                pl.lit(None, pl.String).alias(str(at)) for at in range(cells.width, expected.width)
            )
            columns = numbered_names(cells.width)
        matches = {fold(word) for column in filter(None, columns) for word in (column, stem(column))}
        if expected.complete and expected.header:
            matches &= set(map(fold, expected.names))
        first_column = sheet.available_columns()[0].absolute_index
        return _Worksheet(
            name, sheet.visible == "visible", first_column, cells[above:], above, columns, matches
        )

    def _named(self) -> list[_Worksheet]:
        sheets = {fold(sheet.name): sheet for sheet in self._sheets}
        return [sheets[name] for name in dict.fromkeys(map(fold, self._expected.sheets)) if name in sheets]

    def _fullest(self) -> list[_Worksheet]:
        visible = [sheet for sheet in self._sheets if sheet.visible]
        most = max((len(sheet.matches) for sheet in visible), default=0)
        fullest = [sheet for sheet in visible if len(sheet.matches) == most]
        return fullest if most else fullest[:1]

    def _passed_over(self, chosen: Sequence[_Worksheet], least: int) -> list[_Worksheet]:
        """The visible sheets that are not read, though they have at least so many of the same names."""
        names = {sheet.name for sheet in chosen}
        matches = set[str]().union(*(sheet.matches for sheet in chosen))
        if self._expected.complete:
            matches = set(map(fold, self._expected.names))
        others = (sheet for sheet in self._sheets if sheet.visible and sheet.name not in names)
        return [sheet for sheet in others if len(sheet.matches & matches) >= max(least, 1)]

    def _other_sheets(self, chosen: Sequence[_Worksheet]) -> list[Finding]:
        if others := self._passed_over(chosen, min(2, len(chosen[0].matches))):
            text = (
                f"{self._path.name}: only the sheet {listing(sheet.name for sheet in chosen)} was read, "
                f"not {listing(sheet.name for sheet in others)}."
            )
            return [look("other_sheets", text)]
        return []

    def first_table(self) -> Table:
        """The first visible sheet that has the most of the expected names."""
        chosen = self._fullest()[:1]
        return self._table(chosen[0], self._other_sheets(chosen), alone=True)

    def tables(self) -> list[Table]:
        """The sheets that were asked for, or else every visible one that has the most of the names."""
        chosen, typed = self._named(), self._expected.sheets_typed
        if typed and not chosen:
            raise InputError(
                f"{self._path} has no sheet {listing(self._expected.sheets)} that holds anything; it has "
                f"{listing(sheet.name for sheet in self._sheets)}. Check --worksheet."
            )
        if not chosen:
            chosen = self._fullest()
            self._refuse_doubtful(chosen)
        findings = [] if typed else self._other_sheets(chosen)
        return [self._table(sheet, findings, alone=len(chosen) == 1) for sheet in chosen]

    def _refuse_doubtful(self, chosen: Sequence[_Worksheet]) -> None:
        near = self._passed_over(chosen, len(chosen[0].matches) // 2 + 1)
        if names := [sheet.name for sheet in near if len(sheet.body) > _FEW_ROWS]:
            raise InputError(
                f"{self._path}: the sheet {listing(names)} has most of the columns of "
                f"{quoted(chosen[0].name)}, but not all, so it may hold examinees too. Name each sheet to "
                "read with --worksheet."
            )
        with_ids = [sheet for sheet in chosen if sheet.body[:, 0].n_unique() == len(sheet.body) > _FEW_ROWS]
        rows = {sheet.name: set(sheet.body.hash_rows()) for sheet in with_ids if len(with_ids) > 1}
        for part, whole in permutations(rows, 2):
            if rows[part] <= rows[whole]:
                raise InputError(
                    f"{self._path}: every row of the sheet {quoted(part)} is also in {quoted(whole)}, which "
                    "would count its examinees twice. Name each sheet to read with --worksheet."
                )

    def _table(self, sheet: _Worksheet, findings: list[Finding], alone: bool) -> Table:
        with self._reading():
            errors = error_cells(self._content, sheet.name)
        body = sheet.body.clone()
        below = (cell for cell in errors or () if 0 <= cell.row - sheet.above < body.height)
        for column, group in groupby(sorted(below, key=lambda cell: cell.column), lambda cell: cell.column):
            if 0 <= (at := column - sheet.first_column) < body.width:
                cells = list(group)
                rows, texts = [cell.row - sheet.above for cell in cells], [cell.text for cell in cells]
                body.replace_column(at, body[:, at].clone().scatter(rows, texts))
        if errors is None and any(column.has_nulls() for column in body[:, : len(sheet.columns)]):
            text = (
                f"{self._path.name} has blank cells, and in this format a cell that shows an error, such as "
                "#N/A, cannot be told from a blank. Save it as .xlsx."
            )
            findings = [*findings, look("errors_unseen", text)]
        sheet = replace(sheet, body=body)
        return Table(
            str(self._path) if alone else f"{self._path}, sheet {quoted(sheet.name)}",
            f"Excel, sheet {quoted(sheet.name)}",
            sheet.columns,
            body.height,
            lambda request: self._read(sheet, request),
            "sheet",
            self._expected.header,
            findings,
            sheet=sheet.name,
        )

    def _read(self, sheet: _Worksheet, request: Request) -> Iterator[Batch]:
        body = sheet.body
        if decimal := [at for at in request.labels if body[:, at].str.contains(".", literal=True).any()]:
            with self._reading():
                cells = self._book.load_sheet(sheet.name, header_row=None, skip_rows=0, dtypes="float")
                numbers = pl.DataFrame(cells)[sheet.above :]
            body = body.with_columns(_unrounded(body[:, at], numbers[:, at]) for at in decimal)
        return batches_of([body[:, request.columns]], request, first_row=sheet.above + 1)


def _unrounded(text: pl.Series, numbers: pl.Series) -> pl.Series:
    """fastexcel spells a number with only nine decimals."""
    rounded = (text.cast(pl.Float64, strict=False) != numbers).fill_null(False)
    return numbers.cast(pl.String).zip_with(rounded, text).alias(text.name)
