"""Tables whose cells need no parsing: frames, Parquet, Excel and SPSS."""

from collections.abc import Iterable, Iterator, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from gdmkit.errors import InputError
from gdmkit.io.problems import quoted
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
from gdmkit.io.words import fold, tidy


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
    wanted = {fold(name) for name in names}
    with reading(str(path), "an Excel workbook", fastexcel.FastExcelError):
        book = fastexcel.read_excel(path.read_bytes())

        def cells(sheet: str, **options: Any) -> pl.DataFrame:
            return pl.DataFrame(book.load_sheet(sheet, header_row=None, skip_rows=0, **options))

        heads = {
            sheet: cells(sheet, dtypes="string", n_rows=HEAD_ROWS).fill_null("").rows()
            for sheet in book.sheet_names
        }
        found = {
            sheet: max(names_found(row, wanted) for row in head) for sheet, head in heads.items() if head
        }
        if not found:
            raise InputError(f"{path} is empty. It needs a row of column names and rows below it.")
        sheet = max(found, key=found.__getitem__)
        header = find_header(heads[sheet], names, str(path))
        body = cells(sheet, dtypes="string").slice(header + 1)
    columns = header_names(heads[sheet][header])

    def read(request: Request) -> Iterator[Batch]:
        return _batches([body[:, request.columns]], request, first_row=header + 2)

    return Table(str(path), f"Excel, sheet {quoted(sheet)}", columns, body.height, read, typed_by_hand=True)


def open_spss(path: Path) -> Table:
    """An SPSS file, in which the declared missing values are blank."""
    pyreadstat = _extra("pyreadstat", "stat", path, "an SPSS file")

    def load(**options: Any) -> tuple[pl.DataFrame, Any]:
        with reading(str(path), "an SPSS file", pyreadstat.ReadstatError, pyreadstat.PyreadstatError):
            frame, meta = pyreadstat.read_sav(
                str(path), output_format="polars", disable_datetime_conversion=True, **options
            )
        return frame, meta

    meta = load(metadataonly=True)[1]
    names: list[str] = meta.column_names

    def frames(wanted: list[str]) -> Iterator[pl.DataFrame]:
        size, done = 4 * batch_rows(len(wanted)), 0
        while meta.number_rows is None or done < meta.number_rows:
            frame = load(usecols=wanted, row_offset=done, row_limit=size)[0]
            yield frame
            done += size
            if frame.height < size:
                return

    def read(request: Request) -> Iterator[Batch]:
        return _batches(frames([names[at] for at in request.columns]), request)

    return Table(str(path), "SPSS", [tidy(name or "") for name in names], meta.number_rows or 0, read)
