"""An item's counts in the cells that users see, and in those cells split by one further skill."""

from typing import NamedTuple

import numpy as np

from gdmkit.base.engine import Floats
from gdmkit.commands.diagnostics.counts import Counts
from gdmkit.commands.diagnostics.curves import Curves, Places, totals
from gdmkit.commands.diagnostics.testing import ratio

_COMBINATIONS, _BANDS = 32, 12
"""An item with more combinations of levels has bands of expected score for cells."""


class Cells(NamedTuple):
    """The tables are groups × scores × cells."""

    names: list[str]
    observed: Floats
    expected: Floats
    places: Places
    """Each profile's cell."""
    banded: bool


class Split(NamedTuple):
    """The tables are cells × the skill's two levels. Points are shares of the highest score."""

    skill: int
    examinees: Floats
    points: Floats
    expected_points: Floats
    tried: int
    """How many skills it was chosen from."""


def shares_of_highest(categories: int) -> Floats:
    return np.arange(categories) / (categories - 1)


def quantiles(values: Floats, weights: Floats, shares: Floats) -> Floats:
    return np.quantile(values, shares, weights=weights, method="inverted_cdf")


def _cells(curves: Curves, slot: int) -> tuple[Places, list[str]]:
    """Each profile's cell and the cells' names, in order of expected score."""
    design = curves.designs[slot]
    combinations = curves.combinations(slot)
    means = (shares_of_highest(design.categories) @ curves.by_cell[slot])[design.cells].round(9)
    if len(means) > _COMBINATIONS:
        edges = quantiles(means[combinations], curves.priors[-1], np.arange(1, _BANDS) / _BANDS)
        used, bands = np.unique(edges.searchsorted(means), return_inverse=True)
        return bands[combinations], [f"band {band + 1}" for band in range(len(used))]
    order = np.argsort(means, kind="stable")
    return np.argsort(order)[combinations], [design.cell_names[at] for at in order]


def cells_of(curves: Curves, counts: Counts) -> Cells:
    places, names = _cells(curves, counts.slot)
    observed, expected = (totals(table, places, len(names)) for table in (counts.observed, counts.expected))
    return Cells(names, observed, expected, places, len(curves.designs[counts.slot].cells) > _COMBINATIONS)


def worst_split(curves: Curves, counts: Counts, cells: Cells) -> Split | None:
    """The split, by a two-level skill outside the item's Q row, with the largest Σ (O − E)² / n.

    A fitted item often matches each of its own cells exactly, so those alone would hide a wrong row."""
    shape = curves.compiled.lattice.shape
    others = [k for k in range(len(shape)) if k not in curves.designs[counts.slot].skills]
    if cells.banded or all(shape[k] != 2 for k in others):
        return None
    observed = counts.observed.sum(axis=0)
    shares = shares_of_highest(len(observed))
    by_cell = np.argsort(cells.places, kind="stable")
    rest = np.array([observed.sum(axis=0), shares @ observed, shares @ counts.expected.sum(axis=0)])[
        :, by_cell
    ]
    tables = {}
    for k in others:
        # Summing each skill away in turn keeps the work in proportion to the profiles.
        table = rest.reshape(3, len(cells.names), shape[k], -1)
        rest = table.sum(axis=2)
        if shape[k] == 2:
            tables[k] = table.sum(axis=3)
    misfit = {k: round(ratio((seen - implied) ** 2, n).sum(), 9) for k, (n, seen, implied) in tables.items()}
    worst = max(misfit, key=misfit.__getitem__)
    examinees, points, expected_points = tables[worst]
    return Split(worst, examinees, points, expected_points, len(tables))
