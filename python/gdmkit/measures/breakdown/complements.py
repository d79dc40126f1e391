"""Complementary suppression: a school's plain count less its classes' would be that of the few left over."""

from itertools import permutations

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gdmkit.data.cohort import Cohort, Sample
from gdmkit.data.psus import counting

Flags = NDArray[np.bool_]


def withheld_counts(cohort: Cohort) -> list[Flags]:
    """For each `--by` and each unit that is shown, whether its plain count must be left out.

    Where the units inside a larger whole leave fewer than `min_unit` of it over, the smallest of them is
    withheld. A whole is a unit of another `--by`, a group or everybody, whose counts confusion.csv has."""
    crossings, description = cohort.units.crossings, cohort.compiled.description
    *cells, examinees = pl.concat(cohort.shards.gather(_cells)).to_numpy().T
    codes = [column.astype(np.intp) for column in cells]
    withheld = [
        np.zeros(count, bool) for count in (*(c.count for c in crossings), len(description.groups), 1)
    ]

    def protect(whole: int, part: int) -> None:
        wholes, parts = len(withheld[whole]), len(withheld[part])
        first, last = np.full(parts + 1, wholes), np.zeros(parts + 1, np.intp)
        np.minimum.at(first, codes[part], codes[whole])
        np.maximum.at(last, codes[part], codes[whole])
        inside = np.flatnonzero(((first == last) & (first < wholes))[:parts] & ~withheld[part])
        sizes = np.bincount(codes[part], examinees, parts)[inside]
        left = np.bincount(codes[whole], examinees, wholes)[:wholes] - np.bincount(
            first[inside], sizes, wholes
        )
        # The parts of a whole that is withheld must not add up to it.
        exposed = (left < description.min_unit) & ((left > 0) | withheld[whole])
        candidates = inside[np.argsort(sizes, kind="stable")]
        candidates = candidates[exposed[first[candidates]]]
        withheld[part][candidates[np.unique(first[candidates], return_index=True)[1]]] = True

    # A class that is withheld for its school's sake also protects everybody's count, so those pairs go first.
    coarsest_first = sorted(range(len(crossings)), key=lambda place: crossings[place].count)
    nested = list(permutations(coarsest_first, 2))
    for pair in nested:
        protect(*pair)
    for whole in (len(crossings), len(crossings) + 1):
        for part in coarsest_first:
            for pair in ((whole, part), *nested):
                protect(*pair)
    return withheld[: len(crossings)]


def _cells(sample: Sample) -> pl.DataFrame:
    """The examinees in each combination of the units, the group and a 0 for everybody."""
    zeros = np.zeros(len(sample.ids), np.uint32)
    codes = (*sample.units, zeros if sample.groups is None else sample.groups, zeros)
    table = pl.DataFrame({str(place): column for place, column in enumerate(codes)})
    examinees = counting(sample) * (1.0 if sample.frequencies is None else sample.frequencies)
    return table.with_columns(pl.Series("examinees", examinees)).group_by(table.columns).sum()
