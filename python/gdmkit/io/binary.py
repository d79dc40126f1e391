"""Tables whose cells need no parsing: frames, Parquet, Excel and SPSS."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from gdmkit.base.errors import InputError
from gdmkit.base.findings import look
from gdmkit.base.problems import listing, quoted
from gdmkit.base.words import code, fold, tidy
from gdmkit.io.sources import Source, as_frame, reading
from gdmkit.io.table import (
    HEAD_ROWS,
    Batch,
    Request,
    Table,
    batch_rows,
    find_header,
    header_names,
    names_found,
)


def _batches(frames: Iterable[pl.DataFrame], request: Request, first_row: int = 1) -> Iterator[Batch]:
    """Batches from frames that hold the requested columns, in order."""
    names = [str(at) for at in request.columns]
    for frame in frames:
        for cells in frame.iter_slices(batch_rows(len(names))):
            cells.columns = names
            yield Batch(cells, np.arange(first_row, first_row + cells.height))
            first_row += cells.height


def open_frame(source: Source, origin: str) -> Table:
    frame, names = as_frame(source, origin)
    columns = [f"item_{at + 1}" for at in range(frame.width)] if names is None else list(map(tidy, names))

    def read(request: Request) -> Iterator[Batch]:
        return _batches([frame[:, request.columns]], request)

    description = "array" if isinstance(source, np.ndarray) else "frame"
    return Table(origin, description, columns, frame.height, read, named=names is not None)


def open_parquet(path: Path) -> Table:
    with reading(str(path), "Parquet"):
        scan = pl.scan_parquet(path.absolute(), glob=False, hive_partitioning=False)
        names = scan.collect_schema().names()
        rows = scan.select(pl.len()).collect().item()

    def read(request: Request) -> Iterator[Batch]:
        size = batch_rows(len(request.columns))
        with reading(str(path), "Parquet"):
            yield from _batches(
                scan.select(pl.nth(request.columns)).collect_batches(chunk_size=size), request
            )

    # pandas stores a frame's unnamed index under this name.
    columns = ["" if name.startswith("__index_level_") else tidy(name) for name in names]
    return Table(str(path), "Parquet", columns, rows, read)


def _extra(module: str, extra: str, path: Path, form: str) -> Any:
    try:
        return import_module(module)
    except ImportError:
        raise InputError(f"{path} is {form}. To read it, run: pip install 'gdmkit[{extra}]'") from None


def open_excel(path: Path, names: Sequence[str]) -> Table:
    """The first sheet of a workbook that holds the most of `names`."""
    fastexcel = _extra("fastexcel", "excel", path, "an Excel workbook")
    guard = partial(reading, str(path), "an Excel workbook", fastexcel.FastExcelError)
    with guard():
        book = fastexcel.read_excel(path.read_bytes())

    def cells(sheet: str, kind: str = "string", rows: int | None = None) -> pl.DataFrame:
        with guard():
            return pl.DataFrame(
                book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes=kind, n_rows=rows)
            )

    heads = {sheet: cells(sheet, rows=HEAD_ROWS).fill_null("").rows() for sheet in book.sheet_names}
    wanted = {fold(name) for name in names}
    found = {sheet: max(names_found(row, wanted) for row in head) for sheet, head in heads.items() if head}
    sheet = max(found, key=found.__getitem__, default="")
    header = find_header(heads.get(sheet, []), names, str(path))
    body = cells(sheet).slice(header + 1)

    def read(request: Request) -> Iterator[Batch]:
        frame = body
        if decimal := [at for at in request.labels if body[:, at].str.contains(".", literal=True).any()]:
            numbers = cells(sheet, "float").slice(header + 1)
            frame = body.with_columns(_unrounded(body[:, at], numbers[:, at]) for at in decimal)
        return _batches([frame[:, request.columns]], request, first_row=header + 2)

    alike = [other for other in found if other != sheet and found[other] >= max(1, min(2, found[sheet]))]
    warning = f"{path}: only the sheet {quoted(sheet)} was read, not {listing(alike)}. Save each as a file."
    columns, description = header_names(heads[sheet][header]), f"Excel, sheet {quoted(sheet)}"
    findings = [look("other_sheets", warning)] if alike else []
    return Table(str(path), description, columns, body.height, read, typed_by_hand=True, findings=findings)


def _unrounded(text: pl.Series, numbers: pl.Series) -> pl.Series:
    """fastexcel spells a number with only nine decimals."""
    rounded = (text.cast(pl.Float64, strict=False) != numbers).fill_null(False)
    return numbers.cast(pl.String).zip_with(rounded, text).alias(text.name)


def open_spss(path: Path) -> Table:
    """An SPSS file, in which the declared missing values are blank."""
    pyreadstat = _extra("pyreadstat", "stat", path, "an SPSS file")

    def load(**options: Any) -> tuple[pl.DataFrame, Any]:
        with reading(str(path), "an SPSS file", pyreadstat.ReadstatError, pyreadstat.PyreadstatError):
            frame, meta = pyreadstat.read_sav(
                str(path),
                output_format="polars",
                disable_datetime_conversion=True,
                user_missing=True,
                **options,
            )
        return frame, meta

    meta = load(metadataonly=True)[1]
    names: list[str] = meta.column_names

    def frames(request: Request) -> Iterator[pl.DataFrame]:
        wanted, scores = [names[at] for at in request.columns], {names[at] for at in request.scores}
        size, done = 4 * batch_rows(len(wanted)), 0
        while meta.number_rows is None or done < meta.number_rows:
            frame = load(usecols=wanted, row_offset=done, row_limit=size)[0]
            yield frame.with_columns(
                _undeclared(frame[name], ranges, request.codes if name in scores else ())
                for name, ranges in meta.missing_ranges.items()
                if name in frame
            )
            done += size
            if frame.height < size:
                return

    def read(request: Request) -> Iterator[Batch]:
        return _batches(frames(request), request)

    return Table(str(path), "SPSS", [tidy(name or "") for name in names], meta.number_rows or 0, read)


def _undeclared(column: pl.Series, ranges: list[dict[str, Any]], codes: Sequence[str]) -> pl.Series:
    """Blank the values declared missing, but not `codes`: programmes declare their code for omitted too."""
    kept = set(map(code, codes))
    declared = [
        value
        for value in column.unique().drop_nulls()
        if any(span["lo"] <= value <= span["hi"] for span in ranges) and code(str(value)) not in kept
    ]
    return column.replace(declared, None) if declared else column
