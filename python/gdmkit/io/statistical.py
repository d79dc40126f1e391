"""The data files of SPSS, Stata and SAS."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from gdmkit.base.words import code, tidy
from gdmkit.io.sources import extra, reading
from gdmkit.io.table import Batch, Request, Table, as_text, batch_rows, batches_of


class Format(NamedTuple):
    name: str
    start: bytes
    """A pattern for the first bytes of a file."""
    reader: str
    declares_missing: bool = True


_FORMATS = (
    Format("SPSS", rb"\$FL[23]", "read_sav"),
    Format("Stata", rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01", "read_dta"),
    Format("SAS", rb"\x00{12}\xc2\xea\x81\x60", "read_sas7bdat"),
    Format("SAS transport", rb"HEADER RECORD\*{7}LIB", "read_xport", declares_missing=False),
)


def statistical_format(start: bytes) -> Format | None:
    return next((form for form in _FORMATS if re.match(form.start, start)), None)


def open_statistical(path: Path, form: Format) -> Table:
    what = f"a file of {form.name}"
    pyreadstat = extra("pyreadstat", "stat", path, what)
    usual = {"output_format": "dict", "disable_datetime_conversion": True}
    if form.declares_missing:
        usual["user_missing"] = True

    def load(**options: Any) -> tuple[dict[str, list[Any]], Any]:
        with reading(str(path), what, pyreadstat.ReadstatError, pyreadstat.PyreadstatError):
            columns, meta = getattr(pyreadstat, form.reader)(str(path), **usual, **options)
        return columns, meta

    meta = load(metadataonly=True)[1]
    names: list[str] = meta.column_names
    rows = meta.number_rows
    if rows is None:
        rows = len(load(usecols=names[:1])[0][names[0]]) if names else 0

    def frames(request: Request) -> Iterator[pl.DataFrame]:
        wanted, scores = [names[at] for at in request.columns], {names[at] for at in request.scores}
        size = 4 * batch_rows(len(wanted))
        for first in range(0, rows, size):
            columns, declared = load(usecols=wanted, row_offset=first, row_limit=size)
            frame = pl.DataFrame(
                _without_declared(name, columns[name], declared, request if name in scores else Request(()))
                for name in wanted
            )
            yield frame
            if frame.height < size:
                return

    def read(request: Request) -> Iterator[Batch]:
        return batches_of(frames(request), request)

    return Table(str(path), form.name, [tidy(name or "") for name in names], rows, read)


def _without_declared(name: str, cells: Sequence[Any], meta: Any, request: Request) -> pl.Series:
    """A column with its declared missing values replaced, but for those that an option names."""
    kept = {code(cell): cell for cell in request.codes}
    if letters := meta.missing_user_values.get(name):
        # Stata's .a to .z, and SAS's .A to .Z, come as letters among the numbers.
        codes = {x: kept.get(code(f".{x}"), kept.get(code(x), request.declared)) for x in letters}
        numbers = as_text(pl.Series(name, [None if cell in codes else cell for cell in cells], pl.Float64))
        return numbers.fill_null(pl.Series([codes.get(cell) for cell in cells], dtype=pl.String))
    column = pl.Series(name, cells, strict=False)
    ranges = meta.missing_ranges.get(name)
    if not ranges:
        return column
    declared = [
        value
        for value in column.unique().drop_nulls()
        if any(span["lo"] <= value <= span["hi"] for span in ranges) and code(str(value)) not in kept
    ]
    if not declared:
        return column
    if request.declared is None:
        return column.replace(declared, None)
    return as_text(column).scatter(column.is_in(declared).arg_true(), request.declared)
