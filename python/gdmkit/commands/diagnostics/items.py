"""Item fit: RMSD, MD and discrimination, and observed against expected in each cell."""

from typing import NamedTuple

import numpy as np
import polars as pl

from gdmkit.base.engine import Floats
from gdmkit.commands.diagnostics.counts import Counts
from gdmkit.commands.diagnostics.curves import Curves, Places, totals
from gdmkit.commands.diagnostics.testing import ratio
from gdmkit.design.description import ALL

LARGE_RMSD = 0.1
_ENOUGH = 100
"""With fewer examinees an RMSD is large by chance, and is not flagged."""
_PER_PROFILE = 50
"""With fewer examinees for each profile, an RMSD is flagged only if coarser cells show the misfit too."""
_COMBINATIONS, _BANDS = 32, 12
_TAIL = 0.05
"""On a continuous trait, discrimination leaves out this share of the examinees at either end."""


class Cells(NamedTuple):
    """Counts like those of `Counts`, in the cells that users see."""

    names: list[str]
    observed: Floats
    expected: Floats
    places: Places
    """Each profile's cell."""
    banded: bool


def shares_of_highest(categories: int) -> Floats:
    return np.linspace(0, 1, categories)


def _quantiles(values: Floats, weights: Floats, shares: Floats) -> Floats:
    return np.quantile(values, shares, weights=weights, method="inverted_cdf")


def _cells(curves: Curves, slot: int) -> tuple[Places, list[str]]:
    """Each profile's cell and the cells' names, in order of expected score."""
    design, combinations = curves.designs[slot], curves.combinations(slot)
    means = (shares_of_highest(design.categories) @ curves.by_cell[slot])[design.cells].round(9)
    if len(means) > _COMBINATIONS:
        edges = _quantiles(means[combinations], curves.priors[-1], np.arange(1, _BANDS) / _BANDS)
        used, bands = np.unique(edges.searchsorted(means), return_inverse=True)
        return bands[combinations], [f"band {band + 1}" for band in range(len(used))]
    skills = [curves.compiled.lattice.names[k] for k in design.skills]
    names = [
        ", ".join([f"class {latent + 1}"] * (design.classes > 1) + list(map("{}={}".format, skills, levels)))
        for latent in range(design.classes)
        for levels in design.levels.tolist()
    ]
    order = np.argsort(means, kind="stable")
    return np.argsort(order)[combinations], [names[at] or ALL for at in order]


def cells_of(curves: Curves, counts: Counts) -> Cells:
    places, names = _cells(curves, counts.slot)
    observed, expected = (totals(table, places, len(names)) for table in (counts.observed, counts.expected))
    return Cells(names, observed, expected, places, len(curves.designs[counts.slot].cells) > _COMBINATIONS)


def _reported(curves: Curves, by_group: Floats) -> tuple[list[str], Floats]:
    """Everybody together and then, if there are several, each group."""
    names = curves.compiled.description.group_names
    names = names * (len(names) > 1)
    return [ALL, *names], np.concatenate([by_group.sum(axis=0, keepdims=True), by_group[: len(names)]])


def _discrimination(curves: Curves, means: Floats, prior: Floats) -> float:
    if curves.compiled.traits:
        low, high = _quantiles(means, prior, np.array([_TAIL, 1 - _TAIL]))
        return float(high - low)
    return float(np.ptp(means))


def _coarse_rmsd(curves: Curves, cells: Cells, split: pl.DataFrame) -> Floats:
    """Each reported group's over the item's own cells; everybody's over the split cells if that is more."""
    observed, expected = (_reported(curves, table)[1] for table in (cells.observed, cells.expected))
    n = observed.sum(axis=1)
    squares = ratio(((observed - expected) ** 2).mean(axis=1), n).sum(axis=1)
    squares[0] = max(squares[0], ((split["observed"] - split["expected"]) ** 2 * split["examinees"]).sum())
    return np.sqrt(ratio(squares, n.sum(axis=1)))


def fit_rows(curves: Curves, counts: Counts, cells: Cells, split: pl.DataFrame) -> pl.DataFrame:
    """One column's rows of item_fit.csv."""
    names, observed = _reported(curves, counts.observed)
    expected, examinees = _reported(curves, counts.expected)[1], observed.sum(axis=1)
    priors, shares = np.roll(curves.priors, 1, axis=0), shares_of_highest(observed.shape[1])
    rows, coarse = [], dict(zip(names, _coarse_rmsd(curves, cells, split), strict=True))
    for name, seen, implied, n, prior in zip(names, observed, expected, examinees, priors, strict=False):
        if (reached := n > 0).any():
            gaps, weights = ratio(seen - implied, n), prior / prior[reached].sum()
            rmsd, md = np.sqrt((gaps**2).mean(axis=0) @ weights), shares @ gaps @ weights
            spread = _discrimination(curves, (shares @ ratio(implied, n))[reached], weights[reached])
            column = curves.compiled.slots[counts.slot].column
            sure = round(n.sum()) >= _PER_PROFILE * len(curves.distinct) or coarse[name] > LARGE_RMSD
            flagged = bool(rmsd > LARGE_RMSD and round(n.sum()) >= _ENOUGH and sure)
            rows.append((name, column, rmsd, md, spread, n.sum(), flagged))
    numbers = dict.fromkeys(("rmsd", "md", "discrimination", "examinees"), pl.Float64)
    return pl.DataFrame(
        rows, {"group": pl.String, "item": pl.String, **numbers, "flagged": pl.Boolean}, orient="row"
    )


def cell_rows(curves: Curves, slot: int, cells: Cells) -> pl.DataFrame:
    """One column's rows of item_cells.csv."""
    names, observed = _reported(curves, cells.observed)
    expected, examinees = _reported(curves, cells.expected)[1], observed.sum(axis=1)
    occupied = np.repeat(examinees[:, :, None] > 1e-6, observed.shape[1] - 1, axis=2)
    group, cell, step = np.nonzero(occupied)
    n = examinees[group, cell]
    return pl.DataFrame(
        {
            "group": pl.Series(names).gather(group),
            "item": pl.Series([curves.compiled.slots[slot].column] * len(n), dtype=pl.String),
            "cell": pl.Series(cells.names).gather(cell),
            "score": step.astype(np.int64) + 1,
            "examinees": n,
            "observed": observed[group, step + 1, cell] / n,
            "expected": expected[group, step + 1, cell] / n,
        }
    )


def by_group(curves: Curves, parts: dict[int, pl.DataFrame]) -> pl.DataFrame:
    """The columns' rows as one table: group by group, and within a group in the model's order."""
    groups = pl.Enum(list(dict.fromkeys([ALL, *curves.compiled.description.group_names])))
    table = pl.concat(parts[slot] for slot in sorted(parts))
    return table.sort(pl.col("group").cast(groups), maintain_order=True)
