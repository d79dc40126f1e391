"""For `--by`: how many of each unit's examinees were assigned each level."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from gdmkit.base import engine
from gdmkit.base.engine import Floats
from gdmkit.data.cohort import Sample


@dataclass
class PlainCounts:
    _counts: dict[tuple[int, int], Floats] = field(default_factory=dict)
    """By the `--by` and the axis. An array reaches as far as the last unit that was met."""

    def add_rows(
        self, sample: Sample, rows: slice, weights: Floats, assigned: NDArray[np.uint32], answered: Floats
    ) -> None:
        """`assigned` has the classes and then each skill's levels; `answered` is NaN where no item of a skill
        was. Both have a column for each of the rows."""
        description = sample.compiled.description
        shape = [description.classes, *(0 if description.continuous else n for n in description.shape)]
        frequencies = np.ones(len(weights)) if sample.frequencies is None else sample.frequencies[rows]
        for crossing, codes in enumerate(sample.units):
            units = codes[rows].astype(np.intp)
            size = int(units.max(initial=0)) + 1
            for axis, levels in enumerate(shape):
                examinees = frequencies * ~np.isnan(answered[axis - 1]) if axis else frequencies
                counts = np.empty((size, 1 + levels))
                counts[:, 0] = np.bincount(units, examinees, size)
                if levels:
                    given = np.where(assigned[axis] == engine.NONE, levels, assigned[axis])
                    by_level = np.bincount(units * (levels + 1) + given, weights, counts.size)
                    counts[:, 1:] = by_level.reshape(size, -1)[:, :-1]
                self._add((crossing, axis), counts)

    def merge(self, other: "PlainCounts") -> None:
        for key, counts in other._counts.items():
            self._add(key, counts)

    def _add(self, key: tuple[int, int], counts: Floats) -> None:
        shorter, longer = sorted([self._counts.get(key, counts[:0]), counts], key=len)
        longer[: len(shorter)] += shorter
        self._counts[key] = longer

    def of(self, crossing: int, units: int) -> list[Floats]:
        """For each axis, a row a unit: the examinees who answered an item of it, and each level's weight."""
        return [counts[:units] for (place, _), counts in sorted(self._counts.items()) if place == crossing]
