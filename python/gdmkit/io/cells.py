"""A batch of cells as places in a vocabulary, so that each distinct cell is interpreted once."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
import polars.selectors as cs
from numpy.typing import NDArray

from gdmkit.base.words import code
from gdmkit.io.table import as_text

Codes = NDArray[np.integer[Any]]


@dataclass(frozen=True)
class Vocabulary:
    """The distinct cells of a batch."""

    cells: list[str]

    @cached_property
    def codes(self) -> list[str]:
        return [code(cell) for cell in self.cells]

    @cached_property
    def places(self) -> dict[str, list[int]]:
        places: dict[str, list[int]] = {}
        for place, cell in enumerate(self.codes):
            places.setdefault(cell, []).append(place)
        return places


def encode(frame: pl.DataFrame) -> tuple[Codes, Vocabulary]:
    """A frame's cells, columns x rows, as places in a vocabulary."""
    if (small := _encode_integers(frame)) is not None:
        return small
    cells = pl.concat([as_text(column).alias("") for column in frame.iter_columns()]).fill_null("")
    distinct = cells.unique()
    places = cells.cast(pl.Enum(distinct)).to_physical().to_numpy()
    return places.reshape(frame.width, frame.height), Vocabulary(distinct.to_list())


def _encode_integers(frame: pl.DataFrame) -> tuple[Codes, Vocabulary] | None:
    kinds = set(frame.dtypes)
    if not all(kind.is_integer() or kind.is_float() or kind in (pl.Boolean, pl.Null) for kind in kinds):
        return None
    if any(kind.is_float() for kind in kinds):
        frame = frame.with_columns(cs.float().fill_nan(None))
        if any(frame.select((cs.float() != cs.float().round()).any()).row(0)):
            return None
    null, nulls = np.iinfo(np.int16).min, sum(frame.null_count().row(0))
    try:
        frame = frame if kinds == {pl.Int16} else frame.cast(pl.Int16)
    except pl.exceptions.InvalidOperationError:
        return None
    values = (frame.fill_null(null) if nulls else frame).to_numpy(order="fortran", writable=True).T
    # With the nulls wrapped round to the top, the least value is that of a cell.
    highest = int(values.max())
    lowest = min(int((values - np.int16(1)).min()) + 1, highest) if nulls else int(values.min())
    if highest - lowest > 2000 or lowest <= null + 1:
        return None
    if nulls:
        if np.count_nonzero(values == null) != nulls:
            return None
        np.maximum(values, np.int16(lowest - 1), out=values)
    values -= np.int16(lowest - 1)
    return values, Vocabulary(["", *map(str, range(lowest, highest + 1))])
