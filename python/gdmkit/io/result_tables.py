"""Writing the tables that base/tables declares, and reading them back by their declared types."""

from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

import polars as pl

from gdmkit.base.errors import InputError
from gdmkit.base.findings import Finding
from gdmkit.base.problems import listing
from gdmkit.base.tables import ResultFile, files_of
from gdmkit.base.words import FORMULA, unprotected
from gdmkit.io.parts import PARQUET
from gdmkit.io.sources import expand_sources, first_bytes, reading
from gdmkit.io.writing import write_table

RUN_AGAIN = "Run the command that wrote the folder again."
_FORM = "a result table"


def write_tables(
    result: object, command: str, folder: Path, but: Collection[ResultFile] = ()
) -> list[Finding]:
    """Write each of the command's tables that the result has as a frame, and not as None."""
    findings = []
    for file in files_of(command):
        if file.schema and not file.streamed and file not in but:
            table = getattr(result, file.attribute or file.stem)
            if table is not None:
                findings += write_table(_as_declared(file, table), folder / file.name)
    return findings


def write_batches(file: ResultFile, batches: Iterable[pl.DataFrame], path: Path) -> list[Finding]:
    return write_table((_as_declared(file, batch) for batch in batches), path)


def _as_declared(file: ResultFile, table: pl.DataFrame) -> pl.DataFrame:
    """The table, which it is a fault of ours to write in a form that could not be read back."""
    wrong = [name for name in file.columns if name not in table.columns]
    for name, dtype in table.schema.items():
        declared = file.type_of(name)
        if declared is None or (declared is int and dtype.is_float()):
            wrong.append(name)
    if wrong:
        raise TypeError(f"The columns {listing(wrong)} of {file.name} are not as base/tables declares them.")
    return table


def read_result(file: ResultFile, folder: Path) -> pl.DataFrame:
    """A table of a result folder, whole."""
    path = folder / file.name
    table = scan_result(file, path)
    with reading(str(path), _FORM):
        return table.collect()


def count_rows(table: pl.LazyFrame, path: Path) -> int:
    """Reads every cell of a scanned table, so that what fails in its later use is no fault of the file."""
    with reading(str(path), _FORM):
        return sum(len(batch) for batch in table.collect_batches())


def scan_result(file: ResultFile, path: Path) -> pl.LazyFrame:
    """A table in either format, or a folder of its parts, with the text as it was before it was written."""
    return pl.concat(_parts(file, path), how="vertical_relaxed")


def _parts(file: ResultFile, path: Path) -> Iterator[pl.LazyFrame]:
    for source in expand_sources([path]):
        part = Path(str(source))
        first_bytes(part)
        with reading(str(part), _FORM):
            if part.suffix.lower() in PARQUET:
                table = pl.scan_parquet(part.absolute(), glob=False, hive_partitioning=False)
            else:
                table = _scan_csv(file, part.absolute())
            present = table.collect_schema().names()
        if lacking := [name for name in file.columns if name not in present]:
            raise InputError(f"{part} lacks the columns {listing(lacking)}. {RUN_AGAIN}")
        yield table


def _scan_csv(file: ResultFile, path: Path) -> pl.LazyFrame:
    """A column that a user has added is read as text."""
    header = pl.scan_csv(path, glob=False, infer_schema=False).collect_schema().names()
    # polars leaves the doubled quotation marks of a header as they are.
    names = {written: unprotected(written.replace('""', '"')) for written in header}
    schema = pl.Schema({written: file.type_of(name) or str for written, name in names.items()})
    table = pl.scan_csv(path, glob=False, schema=schema)
    return table.with_columns(pl.col(pl.String).str.replace(f"^'({FORMULA})", "${1}")).rename(names)
