"""CSV and its kin. polars parses the regular pieces of a file; the csv module takes the others row by row."""

import csv
import io
import re
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import polars as pl

from gdmkit.base.problems import counted
from gdmkit.io.table import HEAD_ROWS, Batch, Request, Table, batch_rows, find_header, header_names
from gdmkit.io.text import TextFile

_SEPARATORS = {"\t": "tab", ";": "semicolon", ",": "comma", "|": "bar"}
_AHEAD = 2
_QUOTE, _NEWLINE = ord('"'), ord("\n")


def separator_of(line: str) -> str:
    if len(present := [mark for mark in _SEPARATORS if mark in line]) == 1:
        return present[0]
    sniffer = csv.Sniffer()
    # The bar comes last because it also joins an item to its rater.
    sniffer.preferred = [*sorted("\t;,", key=line.count, reverse=True), "|"]
    try:
        return sniffer.sniff(line[:2000].replace("'", ""), "".join(_SEPARATORS)).delimiter
    except csv.Error:
        return ","


def _first_record(lines: Sequence[str], separator: str) -> tuple[list[str], int]:
    """The cells of the first record, and how many lines it takes."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        cells = next(reader)
    except csv.Error:
        return [], 1
    unclosed = reader.line_num > 1 and "".join(lines[: reader.line_num]).count('"') % 2
    return ([], 1) if unclosed else (cells, reader.line_num)


def open_delimited(file: TextFile, names: Sequence[str]) -> Table:
    lines = file.head(HEAD_ROWS)
    records, starts, at = [], [], 0
    while at < len(lines):
        cells, taken = _first_record(lines[at:], separator_of(lines[at]))
        records.append(cells)
        starts.append(at)
        at += taken
    header = find_header(records, names, str(file.path))
    separator = separator_of(lines[starts[header]])
    body = [*starts, len(lines)][header + 1]
    below = Counter(line.count(separator) + 1 for line in lines[body:] if line.strip() and '"' not in line)
    usual = below.most_common(1)[0][0] if below else len(records[header])
    reader = _Reader(file, separator, records[header], body, usual)
    description = f"{_SEPARATORS[separator]}-separated text, {file.description}"
    if starts[header]:
        description += f", header in row {starts[header] + 1}"
    rows = max(file.lines - body, 0)
    return Table(str(file.path), description, reader.columns, rows, reader.read, typed_by_hand=True)


class _Reader:
    def __init__(self, file: TextFile, separator: str, header: list[str], skip: int, usual: int) -> None:
        self.columns = header_names(header)
        self._file, self._separator, self._skip = file, separator, skip
        self._integers = True
        self._fields = max(usual, len(self.columns))
        # Empty columns may trail the header, the rows or both. One row with a field more is a shifted row.
        self._allowed = {self._fields, len(self.columns), len(header)}

    def read(self, request: Request) -> Iterator[Batch]:
        line = self._skip + 1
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
            for piece in self._file.pieces(self._skip, size, quoted=True):
                ahead.append(pool.submit(self._parse_regular, piece.encode(), request))
                if len(ahead) > _AHEAD:
                    yield ahead.popleft().result()
            while ahead:
                yield ahead.popleft().result()

    def _parse_regular(self, piece: bytes, request: Request) -> tuple[bytes, pl.DataFrame | None]:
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
        found = np.add.reduceat(separators.view(np.uint8), starts, dtype=narrow)
        return len(ends) if (found == expected).all() else 0

    def _parse(self, data: bytes, rows: int, request: Request, integers: bool) -> pl.DataFrame | None:
        scores = set(request.scores) - set(request.labels) if integers else set()
        trailing = range(len(self.columns), self._fields)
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
        for line, cells in self._records(piece, first_line, request):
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

    def _records(self, piece: str, first_line: int, request: Request) -> Iterator[tuple[int, list[str]]]:
        """The rows that have the right fields. Blank lines are passed over, and the others are problems."""
        if '" ' in piece:  # The csv module takes spaces before a quoted cell, but not after it.
            piece = re.sub(rf'(?<![^{self._separator}\n]) *+("(?:[^"]++|"")*+") *', r"\1", piece)
        lines = io.StringIO(piece).readlines()
        reader = csv.reader(lines, delimiter=self._separator, skipinitialspace=True, strict=True)
        width = len(self.columns)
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
            elif len(cells) in self._allowed and not "".join(cells[width:]).strip():
                if len(cells) > 1 or cells[0].strip():
                    yield line, cells
            elif "".join(cells).strip():
                remedy = "Quote a cell that holds the separator, and name every column."
                request.problems.add(
                    f"{self._file.path}, row {line}: too {'few' if len(cells) < width else 'many'} fields: "
                    f"{len(cells)}, where the header names {counted(width, 'column')}. "
                    + ("Keep an empty field for each missing value." if len(cells) < width else remedy)
                )
