"""What a table can be read from: a path, a polars or pandas frame, or an array."""

import hashlib
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from threading import Event
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
import polars as pl
import polars.selectors as cs
from numpy.typing import NDArray

from gdmkit.base.errors import InputError
from gdmkit.base.problems import nearest


class PandasFrame(Protocol):
    """Stands for pandas.DataFrame, which gdmkit never imports."""

    @property
    def iloc(self) -> Any: ...


Source: TypeAlias = str | os.PathLike[str] | pl.DataFrame | pl.LazyFrame | PandasFrame | NDArray[Any]

PARQUET = (".parquet", ".pq")
_OTHER_PARTS = (".csv", ".tsv", ".txt", ".dat", ".gz", ".xlsx", ".sav", ".zsav")


class Input(NamedTuple):
    """The record of one source."""

    name: str
    sha256: str
    description: str


def path_of(source: Source) -> Path | None:
    return Path(os.path.expanduser(source)) if isinstance(source, str | os.PathLike) else None  # noqa: PTH111


def expand_sources(sources: Sequence[Source]) -> list[Source]:
    """The sources, with each folder replaced by its parts in order of name."""
    if path_of(sources) is not None or hasattr(sources, "shape"):  # type: ignore[arg-type]
        sources = [sources]  # type: ignore[list-item]
    expanded: list[Source] = []
    for source in sources:
        path = path_of(source)
        with reading(str(path), "a file or folder"):
            expanded.extend(_parts(path) if path and path.is_dir() else [source])
    return expanded


def _parts(folder: Path) -> list[Path]:
    visible = [
        path
        for path in folder.rglob("*")
        if path.is_file()
        and not any(part.startswith((".", "_", "~$")) for part in path.relative_to(folder).parts)
    ]
    for suffixes in (PARQUET, _OTHER_PARTS):
        if parts := [path for path in visible if path.suffix.lower() in suffixes]:
            return sorted(parts, key=_natural_order)
    raise InputError(f"{folder}: the folder holds no Parquet or CSV parts. Name the files to read.")


def _natural_order(path: Path) -> tuple[str, str]:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), path.as_posix()), path.as_posix()


def first_bytes(path: Path) -> bytes:
    """The start of a file, which tells its format whatever its suffix."""
    with reading(str(path), "a file"):
        if not path.exists():
            beside = [other.name for other in path.parent.iterdir()] if path.parent.is_dir() else []
            raise InputError(f"{path}: no such file. {nearest(path.name, beside[:2000])}".strip())
        if not path.is_file():
            raise InputError(f"{path} is a folder, pipe or device. Save the table as a file and name that.")
        with path.open("rb") as file:
            return file.read(8)


@contextmanager
def reading(origin: str, form: str, *errors: type[Exception]) -> Iterator[None]:
    """Turn a library's complaint about a damaged input into an InputError."""
    usual = (OSError, ValueError, pl.exceptions.PolarsError, pl.exceptions.PanicException)
    caught: tuple[type[BaseException], ...] = (*usual, *errors)
    try:
        yield
    except InputError:
        raise
    except caught as error:
        reason = (getattr(error, "strerror", None) or str(error)).strip().partition("\n")[0][:200]
        raise InputError(f"{origin} cannot be read as {form}: {reason}") from error


def digest(source: Source, abandoned: Event) -> str:
    """The SHA-256 of a file's bytes, or of a frame's numbers and text written as CSV."""
    sha = hashlib.sha256()
    if path := path_of(source):
        with reading(str(path), "a file"), path.open("rb") as file:
            while not abandoned.is_set() and (block := file.read(1 << 20)):
                sha.update(block)
        return sha.hexdigest()
    plain = cs.numeric() | cs.boolean() | cs.string(include_categorical=True) | cs.enum()
    frame = as_frame(source, "the frame")[0]
    sha.update(repr(frame.columns).encode())
    for rows in frame.select(plain).iter_slices(1 + 2_000_000 // max(frame.width, 1)):
        if abandoned.is_set():
            break
        sha.update(rows.write_csv(include_header=False).encode())
    return sha.hexdigest()


def as_frame(source: Any, origin: str) -> tuple[pl.DataFrame, list[str] | None]:
    """A table in memory as a polars frame, and its column names if it has any."""
    with reading(origin, "a table", TypeError):
        if isinstance(source, pl.LazyFrame):
            source = source.collect()
        if isinstance(source, pl.DataFrame):
            return source, source.columns
        if hasattr(source, "iloc") and hasattr(source, "columns"):
            return _from_pandas(source)
        if isinstance(source, np.ndarray) and source.ndim == 1 and source.dtype.names:
            return _from_columns([source[name] for name in source.dtype.names]), list(source.dtype.names)
        if isinstance(source, np.ndarray) and source.ndim == 2:
            return _from_columns(
                list(np.asarray(source).T if isinstance(source, np.matrix) else source.T)
            ), None
    found = f"an array of shape {source.shape}" if isinstance(source, np.ndarray) else type(source).__name__
    raise InputError(
        f"Expected a path, a polars or pandas frame or a two-dimensional array, but got {found}."
    )


def _from_pandas(frame: Any) -> tuple[pl.DataFrame, list[str] | None]:
    index = frame.index
    if any(name is not None and name not in frame.columns for name in index.names):
        frame = frame.reset_index(allow_duplicates=True)
    names = [str(name) for name in frame.columns]
    columns = [frame.iloc[:, place] for place in range(len(names))]
    unnamed = list(frame.columns) == list(range(len(names)))
    if frame.index.inferred_type == "string" and index.name is None and not unnamed:
        taken = any(name.strip().casefold() in ("id", "item") for name in names)
        names, columns = ["" if taken else "id", *names], [index, *columns]
    arrays = [
        column.to_numpy()
        if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf"
        else column.to_numpy(dtype=object, na_value=None)
        for column in columns
    ]
    return _from_columns(arrays), None if unnamed else names


def _from_columns(columns: Sequence[NDArray[Any]]) -> pl.DataFrame:
    return pl.DataFrame([_series(column).alias(str(place)) for place, column in enumerate(columns)])


def _series(column: NDArray[Any]) -> pl.Series:
    if isinstance(column, np.ma.MaskedArray):
        return _series(column.data).scatter(np.flatnonzero(np.ma.getmaskarray(column)), None)
    if column.dtype.kind in "biuf":
        return pl.Series(column.astype(column.dtype.newbyteorder("="), copy=False), nan_to_null=True)
    return pl.Series([_spelled(cell) for cell in column.tolist()], dtype=pl.String)


def _spelled(cell: object) -> str | None:
    if cell is None or (isinstance(cell, float) and np.isnan(cell)):
        return None
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return cell.decode() if isinstance(cell, bytes) else str(cell)
