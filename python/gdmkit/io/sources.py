"""What a table can be read from: a path, a polars or pandas frame, or an array."""

import hashlib
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib import import_module
from numbers import Number
from pathlib import Path
from threading import Event
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
import polars as pl
import polars.selectors as cs
from numpy.typing import NDArray

from gdmkit.base.errors import InputError
from gdmkit.base.problems import nearest
from gdmkit.base.words import spelled
from gdmkit.io.parts import parts_of


class PandasFrame(Protocol):
    """Stands for pandas.DataFrame, which gdmkit never imports."""

    @property
    def iloc(self) -> Any: ...


Source: TypeAlias = str | os.PathLike[str] | pl.DataFrame | pl.LazyFrame | PandasFrame | NDArray[Any]


class Input(NamedTuple):
    """The record of one source."""

    name: str
    sha256: str
    description: str


def path_of(source: Source) -> Path | None:
    return Path(os.path.expanduser(source)) if isinstance(source, str | os.PathLike) else None  # noqa: PTH111


def expand_sources(sources: Sequence[Any]) -> list[Source]:
    """The sources, with each folder replaced by its parts, and examinees given one by one as a table."""
    if isinstance(sources, str | os.PathLike | Mapping) or hasattr(sources, "shape"):
        sources = [sources]
    if sources and all(map(_is_cell, sources)):
        return [np.array([sources], dtype=object)]
    if sources and all(map(_is_row, sources)):
        return [_from_rows(sources)]
    expanded: list[Source] = []
    for source in sources:
        path = path_of(source)
        if isinstance(source, Mapping):
            with reading("The responses", "a table"):
                columns = {str(name): _series(np.array(cells, object)) for name, cells in source.items()}
                source = pl.DataFrame(columns)
        with reading(str(path), "a file or folder"):
            expanded.extend(parts_of(path) if path and path.is_dir() else [source])
    return expanded


def _is_cell(value: object) -> bool:
    return value is None or isinstance(value, Number | np.bool_)


def _is_row(value: object) -> bool:
    if isinstance(value, np.ndarray):
        return value.ndim == 1 and not value.dtype.names
    if not isinstance(value, Mapping | list | tuple):
        return False
    cells = value.values() if isinstance(value, Mapping) else value
    return all(_is_cell(cell) or isinstance(cell, str) for cell in cells)


def _from_rows(rows: Sequence[Any]) -> Source:
    if all(isinstance(row, Mapping) for row in rows):
        names = dict.fromkeys(name for row in rows for name in row)
        cells = {str(name): [spelled(row.get(name)) for row in rows] for name in names}
        return pl.DataFrame(cells, dict.fromkeys(cells, pl.String))
    if any(isinstance(row, Mapping) or len(row) != len(rows[0]) for row in rows):
        raise InputError("Give every examinee as a dict, or every one as a list with a cell for each item.")
    return np.array([list(row) for row in rows], dtype=object)


def first_bytes(path: Path) -> bytes:
    """The start of a file, which tells its format whatever its suffix."""
    with reading(str(path), "a file"):
        if not path.exists():
            beside = [other.name for other in path.parent.iterdir()] if path.parent.is_dir() else []
            raise InputError(f"{path}: no such file. {nearest(path.name, beside[:2000])}".strip())
        if not path.is_file():
            raise InputError(f"{path} is a folder, pipe or device. Save the table as a file and name that.")
        with path.open("rb") as file:
            return file.read(32)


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


def extra(module: str, name: str, path: Path, form: str) -> Any:
    """The library of one of gdmkit's extras, which a file of this form needs."""
    try:
        return import_module(module)
    except ImportError:
        raise InputError(f"{path} is {form}. To read it, run: pip install 'gdmkit[{name}]'") from None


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
    given = f"an array of shape {source.shape}" if isinstance(source, np.ndarray) else type(source).__name__
    raise InputError(
        f"Expected a path, a polars or pandas frame or a two-dimensional array, but got {given}."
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
    return pl.Series([spelled(cell) for cell in column.tolist()], dtype=pl.String)
