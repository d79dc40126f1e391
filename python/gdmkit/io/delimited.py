"""CSV and its kin. polars parses the regular pieces of a file; the csv module takes the others row by row."""

import csv
import io
import re
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import polars as pl

from gdmkit.base.problems import RowFault, counted
from gdmkit.base.words import number
from gdmkit.io.header import HEAD_ROWS, Expected, find_header, first_filled, header_names, numbered_names
from gdmkit.io.names import names_an_id, words_of
from gdmkit.io.separators import SEPARATORS, SPACE, is_spaced, separator_of, squeezed
from gdmkit.io.table import Batch, Request, Table, batch_rows
from gdmkit.io.text import TextFile

_AHEAD = 2
_QUOTE, _NEWLINE = ord('"'), ord("\n")


@dataclass(frozen=True)
class _Shape:
    """How the rows of a file are laid out."""

    separator: str
    skip: int
    """The lines above them."""
    width: int
    """The columns that have a name. Any further fields must be empty."""
    fields: int
    allowed: set[int]
    """Empty columns may trail the header, the rows or both. One row with a field more is a shifted row."""
    single_spaced: bool
    """Its first row has one space between cells, so two spaces may have an empty cell between them."""


def _records(lines: Sequence[str], separator: str | None) -> Iterator[tuple[int, list[str]]]:
    """The first line and the cells of each record. With no separator, each has its own, as a title may."""
    at = 0
    while at < len(lines):
        reader = csv.reader(lines[at:], delimiter=separator or separator_of(lines[at]), skipinitialspace=True)
        try:
            cells = next(reader)
        except csv.Error:
            cells = []
        if not cells or (reader.line_num > 1 and "".join(lines[at : at + reader.line_num]).count('"') % 2):
            yield at, []
            at += 1
        else:
            yield at, cells
            at += reader.line_num


def open_delimited(file: TextFile, expected: Expected) -> Table:
    origin, head = str(file.path), file.head(HEAD_ROWS)
    spaced = is_spaced(head)
    lines = [line.replace("\t", SPACE).strip() + "\n" for line in head] if spaced else head
    records = list(_records(lines, SPACE if spaced else None))
    cells = [record for _, record in records]
    first = find_header(cells, expected.names, origin) if expected.header else first_filled(cells, origin)
    start = records[first][0]
    separator = SPACE if spaced else separator_of(lines[start], numbers=not expected.header)
    skip = [*(line for line, _ in records), len(lines)][first + 1] if expected.header else 0
    rows = [row for _, row in _records(lines[skip:], separator) if "".join(row).strip()]
    usual = Counter(map(len, rows)).most_common(1)[0][0] if rows else len(cells[first])
    if not expected.header:
        header = numbered_names(_filled_width(file, rows, usual, separator, expected.width))
    elif _have_row_names(cells[first], [row for row in rows if len(row) == usual]):
        header = ["", *cells[first]]
    else:
        header = cells[first]
    columns = header_names(header)
    fields = max(usual, len(columns))
    single_spaced = spaced and head[start] == lines[start] and 2 * SPACE not in head[start]
    shape = _Shape(separator, skip, len(columns), fields, {fields, len(columns), len(header)}, single_spaced)
    description = f"{SEPARATORS.get(separator, 'space')}-separated text, {file.description}"
    if not expected.header:
        description += ", no header"
    elif start:
        description += f", header in row {start + 1}"
    read = _Reader(file, shape).read
    return Table(origin, description, columns, max(file.lines - skip, 0), read, "delimited", expected.header)


def _filled_width(file: TextFile, rows: list[list[str]], fields: int, separator: str, least: int) -> int:
    """The columns of a file with no header, without those that are empty from top to bottom at its end."""
    width = max(min(least, fields), *(len(header_names(row[:fields])) for row in rows), 1)
    for piece in file.pieces() if width < fields else ():
        lines = (line.rstrip() if separator != "\t" else line for line in piece.splitlines() if line.strip())
        empty = min((len(line) - len(line.rstrip(separator)) for line in lines), default=fields)
        width = max(width, fields - empty)
    return width


def _have_row_names(header: list[str], rows: list[list[str]]) -> bool:
    """Whether each row starts with a name for which the header has no field, as `write.table` writes it."""
    if not rows or len(rows[0]) != len(header) + 1 or not any(row[-1].strip() for row in rows):
        return False
    names = [row[0].strip() for row in rows]
    numbers = [value for value in map(number, names) if value is not None]
    if len(set(names)) < len(names) or not all(value.is_integer() for value in numbers):
        return False
    # Under a header that lacks its last name the first field differs in every row too, but is the ID.
    if names_an_id(header[0]) or "name" in words_of(header[0]):
        return 2 * len({row[1] for row in rows}) > len(rows) > 4
    return not numbers or len(rows) > 9 or (len(rows) > 2 and numbers == [*range(1, len(rows) + 1)])


class _Reader:
    def __init__(self, file: TextFile, shape: _Shape) -> None:
        self._file = file
        self._shape = shape
        self._separator = shape.separator
        self._fields = shape.fields
        self._integers = True

    def read(self, request: Request) -> Iterator[Batch]:
        line = self._shape.skip + 1
        for piece, cells in self._parsed(request):
            if cells is None:
                yield from self._row_by_row(piece.decode(), line, request)
                line += piece.count(b"\n")
            else:
                yield Batch(cells, np.arange(line, line + cells.height))
                line += cells.height

    def _parsed(self, request: Request) -> Iterator[tuple[bytes, pl.DataFrame | None]]:
        """Each piece with its cells if it is regular, parsed a little ahead of the caller."""
        size = 2 * self._fields * min(batch_rows(self._fields), 500)
        ahead: deque[Future[tuple[bytes, pl.DataFrame | None]]] = deque()
        with ThreadPoolExecutor(_AHEAD) as pool:
            for piece in self._file.pieces(self._shape.skip, size, quoted=True):
                ahead.append(pool.submit(self._parse_regular, piece.encode(), request))
                if len(ahead) > _AHEAD:
                    yield ahead.popleft().result()
            while ahead:
                yield ahead.popleft().result()

    def _parse_regular(self, piece: bytes, request: Request) -> tuple[bytes, pl.DataFrame | None]:
        spaced = self._separator == SPACE
        rows = self._regular_rows(piece) if self._shape.single_spaced or not spaced else 0
        if spaced and not rows:
            piece = squeezed(piece)
            rows = self._regular_rows(piece)
        if rows and self._integers and request.scores:
            if (cells := self._parse(piece, rows, request, integers=True)) is not None:
                return piece, cells
            self._integers = False
        return piece, self._parse(piece, rows, request, integers=False) if rows else None

    def _regular_rows(self, data: bytes) -> int:
        """The number of lines if each has the usual fields, else 0: polars would pad a short row."""
        text = np.frombuffer(data, np.uint8)
        ends = np.flatnonzero(text == _NEWLINE)
        separators = text == ord(self._separator)
        if b'"' in data:
            quotes = text == _QUOTE
            inside = np.logical_xor.accumulate(quotes)
            before_opening = text[np.flatnonzero(quotes & inside) - 1]
            if (
                inside[ends].any()
                or not np.isin(before_opening, [_NEWLINE, _QUOTE, ord(self._separator)]).all()
            ):
                return 0
            separators &= ~inside
        expected = self._fields - 1
        if not expected or np.count_nonzero(separators) != expected * len(ends):
            return 0
        # Narrow sums are quick, and with the right total none can have wrapped round.
        starts, narrow = np.r_[0, ends[:-1] + 1], np.min_scalar_type(expected)
        counts = np.add.reduceat(separators.view(np.uint8), starts, dtype=narrow)
        return len(ends) if (counts == expected).all() else 0

    def _parse(self, data: bytes, rows: int, request: Request, integers: bool) -> pl.DataFrame | None:
        scores = set(request.scores) - set(request.labels) if integers else set()
        trailing = range(self._shape.width, self._fields)
        try:
            cells = pl.read_csv(
                data,
                has_header=False,
                separator=self._separator,
                schema={str(at): pl.Int16 if at in scores else pl.String for at in range(self._fields)},
                columns=[*request.columns, *trailing],
                null_values={str(at): request.blank for at in scores}
                if request.blank and b"N" in data
                else None,
            )
        except pl.exceptions.PolarsError:
            return None
        if cells.height != rows or any(cells[str(at)].null_count() < rows for at in trailing):
            return None
        return cells

    def _row_by_row(self, piece: str, first_line: int, request: Request) -> Iterator[Batch]:
        columns = request.columns
        schema = {str(at): pl.String for at in columns}
        kept: list[list[str]] = []
        lines: list[int] = []
        for line, cells in self._rows(piece, first_line, request):
            kept.append([cells[at] for at in columns])
            lines.append(line)
            if len(kept) * len(columns) > 500_000:
                yield Batch(pl.DataFrame(kept, schema, orient="row"), np.array(lines))
                kept, lines = [], []
        if kept:
            yield Batch(pl.DataFrame(kept, schema, orient="row"), np.array(lines))

    def _are_rows(self, lines: list[str]) -> bool:
        """Whether the lines of one record are whole rows, as between two ditto marks or inch signs."""
        whole = (line.count(self._separator) + 1 >= self._fields for line in lines if line.strip())
        return len(lines) > 1 and self._fields > 3 and all(whole)

    def _rows(self, piece: str, first_line: int, request: Request) -> Iterator[tuple[int, list[str]]]:
        """The rows that have the right fields. Blank lines are passed over, and the others are problems."""
        # The csv module takes spaces before a quoted cell, but not after it.
        if '" ' in piece and self._separator != SPACE:
            piece = re.sub(rf'(?<![^{self._separator}\n]) *+("(?:[^"]++|"")*+") *', r"\1", piece)
        lines = io.StringIO(piece).readlines()
        reader = csv.reader(lines, delimiter=self._separator, skipinitialspace=True, strict=True)
        width = self._shape.width
        while True:
            line = first_line + reader.line_num
            try:
                cells = next(reader)
            except StopIteration:
                return
            except csv.Error:
                request.problems.add(
                    f"{self._file.path}, row {line}: a quoted cell does not end where it should, "
                    "or a cell is "
                    'too long. Close the quotation, and write a quotation mark inside it as "".'
                )
                continue
            if self._are_rows(spanned := lines[line - first_line : reader.line_num]):
                request.problems.add(
                    f"{self._file.path}, rows {line} to {line + len(spanned) - 1}: quotation marks join "
                    "these rows into one. Remove them, or quote each such cell and double the mark in it."
                )
            elif len(cells) in self._shape.allowed and not "".join(cells[width:]).strip():
                if len(cells) > 1 or cells[0].strip():
                    yield line, cells
            elif "".join(cells).strip():
                fault = RowFault(
                    str(self._file.path), line, self._miscount(len(cells)), found=counted(len(cells), "field")
                )
                request.problems.add_row(fault)
                if request.problems.max_rejected:
                    # Any cell but the first may be another column's.
                    yield line, [cells[0] if request.id == 0 else "", *[""] * self._fields]

    def _miscount(self, fields: int) -> str:
        width = self._shape.width
        usual = f"the header names {counted(width, 'column')}" if self._shape.skip else f"most have {width}"
        if fields >= width:
            remedy = "Quote a cell that holds the separator, and name every column."
        elif self._separator == SPACE:
            remedy = "Between spaces a missing value needs a code, such as NA. If it is blank, use --layout."
        else:
            remedy = "Keep an empty field for each missing value."
        return f"too {'few' if fields < width else 'many'} fields: {fields}, where {usual}. {remedy}"
