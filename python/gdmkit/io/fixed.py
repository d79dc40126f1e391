"""Fixed-width text, cut into fields by a layout."""

from collections.abc import Iterator

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gdmkit.base import limits
from gdmkit.base.errors import InputError
from gdmkit.base.findings import Finding
from gdmkit.base.problems import RowFault, counted, quoted
from gdmkit.base.words import tidy
from gdmkit.design.coding import Layout, LayoutField
from gdmkit.io.line_lengths import LineLengths, RecordLength
from gdmkit.io.table import Batch, Request, Table
from gdmkit.io.text import TextFile


def fields_of(layout: Layout) -> Layout:
    """A layout with its ranges spelled out, from left to right."""
    fields: Layout = []
    for row in layout:
        fields += row.expanded()
        if len(fields) > 5 * limits.ITEMS:
            raise InputError(f"The layout has too many fields; the limit is {limits.ITEMS:,} items.")
    return sorted(fields, key=lambda field: field.start)


def open_fixed(file: TextFile, layout: Layout, ragged: bool) -> Table:
    reader = _Reader(file, fields_of(layout), ragged)
    names = [tidy(field.name) for field in reader.fields]
    description = f"fixed-width text, {file.description}"
    return Table(
        str(file.path),
        description,
        names,
        file.lines,
        reader.read,
        "fixed",
        findings=reader.findings,
        records=reader.records,
    )


class _Reader:
    def __init__(self, file: TextFile, fields: Layout, ragged: bool) -> None:
        self._file = file
        self._ragged = ragged
        self.fields = fields
        self.findings: list[Finding] = []
        self.records: list[RecordLength] = []

    def read(self, request: Request) -> Iterator[Batch]:
        file, fields, problems = self._file, self.fields, request.problems
        _refuse_overlaps(file, fields, request)
        cuts = [_cut(fields[at]).alias(str(at)) for at in request.columns]
        lengths = None
        if request.scores and not self._ragged:
            items = [fields[at] for at in request.scores]
            lengths = LineLengths(file, items, max(field.end for field in fields), problems)
        if lengths and problems.max_rejected:
            # Only the whole file shows which lines are odd, and they must be known before they are scored.
            for lines, rows, _ in _pieces(file):
                lengths.add(lines, rows)
            self._close(lengths)
            lengths = None
        for lines, rows, is_ascii in _pieces(file):
            _vet_ends(file, fields, lines, rows, request)
            for row in lines.str.contains("\t", literal=True).arg_true()[: problems.room]:
                reason = "a tab makes the columns uncertain. Replace it with spaces."
                problems.add_row(RowFault(str(file.path), int(rows[row]), reason, found="a tab"))
            if not is_ascii and (row := _padded_in_bytes(lines)) is not None:
                problems.add(
                    f"{file.path}, row {rows[row]}: the lines are of one length in bytes, but not in "
                    "characters, which --layout counts. Export the file in Windows-1252, or without letters "
                    "beyond ASCII."
                )
            if lengths:
                lengths.add(lines, rows)
            yield Batch(lines.to_frame().select(cuts), rows)
        if lengths:
            self._close(lengths)

    def _close(self, lengths: LineLengths) -> None:
        self.findings += lengths.vet()
        self.records[:] = lengths.records()


def _pieces(file: TextFile) -> Iterator[tuple[pl.Series, NDArray[np.intp], bool]]:
    """The lines that are not blank, their rows, and whether they are ASCII."""
    first = 1
    for piece in file.pieces():
        lines = pl.Series("line", piece.split("\n")[:-1], dtype=pl.String)
        filled = lines.str.strip_chars() != ""
        yield lines.filter(filled), first + np.flatnonzero(filled.to_numpy()), piece.isascii()
        first += len(filled)


def _vet_ends(
    file: TextFile, fields: Layout, lines: pl.Series, rows: NDArray[np.intp], request: Request
) -> None:
    """Editors drop trailing blanks, so a line may end early, but not where the rest would be misread."""
    lengths = lines.str.len_chars().to_numpy()
    for at in request.columns:
        field, is_id = fields[at], at == request.id
        if not (is_id or field.decimals):
            continue
        cut = (lengths < field.end) & (is_id | (lengths >= field.start))
        for row in np.flatnonzero(cut)[: request.problems.room]:
            reason = (
                f"the line ends at column {lengths[row]}, "
                f"{'inside' if lengths[row] >= field.start else 'before'} "
                f"{'the ID' if is_id else 'the field'} {quoted(field.name)} "
                f"(columns {field.start} to {field.end}). Mend the line or --layout."
            )
            found = counted(lengths[row], "character")
            request.problems.add_row(RowFault(str(file.path), int(rows[row]), reason, found=found))


def _padded_in_bytes(lines: pl.Series) -> int | None:
    """A line that an accent shifts, in a file that was laid out in UTF-8 bytes as SAS and SPSS do."""
    sizes, lengths = lines.str.len_bytes(), lines.str.len_chars()
    return lengths.arg_min() if sizes.n_unique() == 1 < lengths.n_unique() else None


def _cut(field: LayoutField) -> pl.Expr:
    cell = pl.col("line").str.slice(field.start - 1, field.width)
    if not field.decimals:
        return cell
    # As in Fortran and SPSS, a decimal point that is written overrides the implied one.
    return cell.str.replace(r"^\s*([+-]?\d+)\s*$", f"${{1}}e-{field.decimals}")


def _refuse_overlaps(file: TextFile, fields: Layout, request: Request) -> None:
    """A group may be part of the ID, but an item shares its columns with nothing."""
    items = set(request.scores)
    furthest: int | None = None
    for at in request.columns:
        if furthest is not None and fields[at].start <= fields[furthest].end and items & {at, furthest}:
            request.problems.add(
                f"{file.path}: the fields {quoted(fields[furthest].name)} and {quoted(fields[at].name)} "
                f"overlap at column {fields[at].start}. Mend --layout, whose columns count from 1."
            )
        if furthest is None or fields[at].end > fields[furthest].end:
            furthest = at
    request.problems.refuse()
