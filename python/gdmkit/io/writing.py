"""Writing a table so that no spreadsheet runs its text."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import chain
from pathlib import Path
from queue import Full, Queue

import polars as pl
from polars.io.plugins import register_io_source

from gdmkit.base.errors import InputError
from gdmkit.base.findings import Finding, look
from gdmkit.base.problems import quoted
from gdmkit.base.words import FORMULA
from gdmkit.io.disk import writing
from gdmkit.io.parts import PARQUET

_RUNS = rf"^(?:{FORMULA})"
_NEGATIVE_NUMBER = r"^-[0-9]+(\.[0-9]+)?$"
_ROW_GROUP = 100_000


def write_table(table: pl.DataFrame | Iterable[pl.DataFrame], path: str | os.PathLike[str]) -> list[Finding]:
    """Write a frame, or batches of one schema, as Parquet or CSV by the suffix."""
    path = Path(path)
    suffix = path.suffix.lower()
    if suffix in (".xlsx", ".xls", ".sav", ".gz"):
        raise InputError(f"Cannot write {path.name}: gdmkit writes .csv, .tsv and .parquet.")
    protected: dict[str, None] = {}

    def write(batches: Iterator[pl.DataFrame]) -> None:
        try:
            if suffix in PARQUET:
                _write_parquet(batches, path)
            else:
                _write_csv((_protect(batch, protected) for batch in batches), path)
        except pl.exceptions.ComputeError as error:  # So polars reports some failures of the disk.
            raise OSError(str(error).partition("\n")[0]) from error

    with writing(Path(path.name)):
        if isinstance(table, pl.DataFrame):
            write(iter([table]))
        else:
            _pipe(table, write)
    if not protected:
        return []
    return [
        look(
            "formula_text",
            f"{path.name}: a spreadsheet would run some text in {' and '.join(list(protected)[:3])}, "
            "so it has a leading apostrophe. Parquet keeps it exact.",
        )
    ]


def _pipe(batches: Iterable[pl.DataFrame], write: Callable[[Iterator[pl.DataFrame]], None]) -> None:
    """Write on another thread while this one, which hears Ctrl-C, makes the next batch."""
    queue: Queue[list[pl.DataFrame]] = Queue(1)

    def received() -> Iterator[pl.DataFrame]:
        while message := queue.get():
            yield message[0]

    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(write, received())

        def send(message: list[pl.DataFrame]) -> bool:
            while not writer.done():
                with suppress(Full):
                    queue.put(message, timeout=0.05)
                    return True
            return False

        try:
            all(send([batch]) for batch in batches)
        finally:
            send([])
    writer.result()


def _write_csv(batches: Iterator[pl.DataFrame], path: Path) -> None:
    separator = "\t" if path.suffix.lower() == ".tsv" else ","
    with path.open("wb", buffering=0) as file:
        for number, batch in enumerate(batches):
            batch.write_csv(file, include_header=number == 0, separator=separator)


def _write_parquet(batches: Iterator[pl.DataFrame], path: Path) -> None:
    first = next(batches, pl.DataFrame())
    rows = register_io_source(lambda *_: chain([first], batches), schema=first.schema)
    with path.open("wb", buffering=0) as file:
        rows.sink_parquet(file, row_group_size=_ROW_GROUP)


def _would_run(cells: pl.Series) -> pl.Series:
    runs = cells.str.contains(_RUNS)
    return runs & ~cells.str.contains(_NEGATIVE_NUMBER) if runs.any() else runs


def _protect(frame: pl.DataFrame, places: dict[str, None]) -> pl.DataFrame:
    """The frame with an apostrophe before each text and column name that a spreadsheet would run."""

    def guarded(cells: pl.Series) -> pl.Series | None:
        runs = _would_run(cells)
        if not runs.any():
            return None
        places[f"the column {quoted(cells.name)}" if cells.name else "the header"] = None
        return ("'" + cells).zip_with(runs.fill_null(False), cells).alias(cells.name)

    changed = []
    for name, kind in frame.schema.items():
        if kind == pl.String or isinstance(kind, pl.Categorical | pl.Enum):
            column = frame[name]
            if kind == pl.String or _would_run(column.unique().cast(pl.String)).any():
                changed.append(guarded(column.cast(pl.String)))
    frame = frame.with_columns(column for column in changed if column is not None)
    names = guarded(pl.Series(frame.columns, dtype=pl.String))
    return frame if names is None else frame.rename(dict(zip(frame.columns, names, strict=True)))
