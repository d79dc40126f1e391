"""Item fit: RMSD, MD and discrimination, and observed against expected in each cell.

With π a group's distribution, c a profile, x one of the item's m + 1 scores, and rates that come from
posterior expected counts (as in the OECD's PISA 2015 Technical Report):

    RMSD = √( Σ_c π_c Σ_x (observed − expected)² / (m + 1) )
    MD   = Σ_c π_c Σ_x x (observed − expected) / m

Chance makes an RMSD large where a profile has few examinees, so a flag also needs G² = 2 Σ O log(O / E) to
reject. Expected counts vary less than real ones would, so its chi-square errs towards not flagging."""

from typing import Any

import numpy as np
import polars as pl

from gdmkit.base.engine import Floats
from gdmkit.commands.diagnostics.cells import Cells, Split, shares_of_highest, worst_split
from gdmkit.commands.diagnostics.counts import Counts
from gdmkit.commands.diagnostics.curves import Places
from gdmkit.commands.diagnostics.population import Population
from gdmkit.commands.diagnostics.summed_scores import has_one_trait
from gdmkit.commands.diagnostics.testing import FEWEST, ratio, tail
from gdmkit.design.description import ALL

LARGE_RMSD = 0.1
_PER_PROFILE = 50
"""With fewer examinees for each profile, an RMSD is flagged only if coarser cells show the misfit too."""
_TAIL = 0.05
"""On a continuous trait, discrimination leaves out this share of the examinees at either end."""
_OCCUPIED = 1e-6
_SPLITS = pl.Schema(
    dict.fromkeys(("item", "cell", "skill"), pl.String())
    | {"level": pl.Int64()}
    | dict.fromkeys(("examinees", "observed", "expected"), pl.Float64())
)

Columns = dict[str, Any]


class ItemFit:
    """Takes each response column's counts under the groups' own distributions. The rows that it reports
    are everybody together and then, if there are several, each group."""

    def __init__(self, population: Population, alpha: float) -> None:
        self._population = population
        self._curves = population.curves
        groups = population.compiled.description.group_names
        self._names = [ALL, *groups] if len(groups) > 1 else [ALL]
        self._priors = np.roll(self._curves.priors, 1, axis=0)[: len(self._names)]
        self._design_effects = np.append(
            population.design_effect, population.design_effects[: len(self._names) - 1]
        )
        # Bonferroni's levels: half of alpha goes to everybody's rows, and half to the groups'.
        self._levels = np.full(len(self._names), alpha / len(population.compiled.description.columns))
        if len(groups) > 1:
            self._levels /= 2
            self._levels[1:] /= len(groups)
        self._fit: dict[int, Columns] = {}
        self._cells: dict[int, Columns] = {}
        self._splits: dict[int, list[tuple[Any, ...]]] = {}

    def _reported(self, by_group: Floats) -> Floats:
        return np.concatenate([by_group.sum(axis=0, keepdims=True), by_group[: len(self._names) - 1]])

    def add(self, counts: Counts, cells: Cells) -> None:
        split = worst_split(self._curves, counts, cells)
        self._fit[counts.slot] = self._fit_rows(counts, cells, split)
        self._cells[counts.slot] = self._cell_rows(cells)
        self._splits[counts.slot] = self._split_rows(counts.slot, cells, split) if split else []

    def _fit_rows(self, counts: Counts, cells: Cells, split: Split | None) -> Columns:
        observed = self._reported(counts.observed)
        expected = self._reported(counts.expected)
        by_profile = observed.sum(axis=1)
        examinees = by_profile.sum(axis=1)
        weights = self._priors * (by_profile > 0)
        weights = ratio(weights, weights.sum(axis=1, keepdims=True))
        gaps = ratio(observed - expected, by_profile[:, None])
        rmsd = np.sqrt(((gaps**2).mean(axis=1) * weights).sum(axis=1))
        sizes = ratio(examinees, self._design_effects)
        rows = np.flatnonzero((rmsd > LARGE_RMSD) & (sizes.round(6) >= FEWEST))
        flagged = np.zeros(len(rmsd), bool)
        if len(rows):
            units = self._design_effects[rows] * self._population.inflation(counts.slot, sizes[rows])
            p = self._least_p(rows, units, np.array([observed[rows], expected[rows]]), cells, split)
            flagged[rows] = p < self._levels[rows]
        columns = {
            "group": np.arange(len(rmsd)),
            "rmsd": rmsd,
            "md": (shares_of_highest(observed.shape[1]) @ gaps * weights).sum(axis=1),
            "discrimination": self._discrimination(counts),
            "examinees": examinees,
            "flagged": flagged,
        }
        if has_one_trait(self._curves.compiled):
            columns |= self._mean_squares(counts)
        return {name: values[weights.any(axis=1)] for name, values in columns.items()}

    def _mean_squares(self, counts: Counts) -> Columns:
        """With E and V the score's mean and variance at θ, infit is Σ (x − E)² / Σ V and outfit the mean of
        (x − E)² / V. Each examinee's term is averaged over their posterior (Wu, 1997), so that both are 1
        under the model however short the test."""
        sums = np.zeros((4, len(self._names)))
        for slot, by_group in counts.by_slot.items():
            chances = self._curves.by_cell[slot][:, self._curves.cells(slot)]
            scores = np.arange(len(chances))
            squares = (scores[:, None] - scores @ chances) ** 2
            variances = (squares * chances).sum(axis=0, keepdims=True)
            observed = self._reported(by_group)
            terms = (squares, variances, ratio(squares, variances), 1)
            sums += [(observed * term).sum(axis=(1, 2)) for term in terms]
        return {"infit": ratio(sums[0], sums[1]), "outfit": ratio(sums[2], sums[3])}

    def _least_p(
        self, rows: Places, units: Floats, by_profile: Floats, cells: Cells, split: Split | None
    ) -> Floats:
        """G²'s, over the profiles, the item's cells and everybody's split cells, by Bonferroni's rule.
        `by_profile` is observed and expected × rows × scores × profiles."""
        enough = by_profile[0].sum(axis=(1, 2)).round() >= _PER_PROFILE * len(self._curves.distinct)
        p = np.where(enough, _deviance_p(by_profile, units), 1)
        by_cell = np.array([self._reported(cells.observed)[rows], self._reported(cells.expected)[rows]])
        p = np.minimum(p, np.where(_rmsd(by_cell) > LARGE_RMSD, _deviance_p(by_cell, units), 1))
        if split and rows[0] == 0:
            points = np.array([split.points, split.expected_points]).reshape(2, 1, 1, -1)
            by_level = np.concatenate([split.examinees.ravel() - points, points], axis=2).clip(0)
            if _rmsd(by_level)[0] > LARGE_RMSD:
                p[0] = min(p[0], _deviance_p(by_level, units[:1])[0] * split.tried)
        return 3 * p

    def _discrimination(self, counts: Counts) -> Floats:
        """P(all the item's skills) − P(none), in shares of the highest score (de la Torre, 2008). For traits
        it is the range over the middle of the distribution, and for latent classes alone over them all."""
        curves = self._curves
        compiled = curves.compiled
        shares = shares_of_highest(counts.observed.shape[1])
        takers = np.array([self._reported(table.sum(axis=(1, 2))) for table in counts.by_slot.values()])
        of_slots = np.array([(shares @ curves.by_cell[slot])[curves.cells(slot)] for slot in counts.by_slot])
        means = ratio(takers, takers.sum(axis=0)).T @ of_slots
        if compiled.traits:
            order = np.argsort(means, axis=1)
            below = np.take_along_axis(self._priors, order, axis=1).cumsum(axis=1)
            ends = np.column_stack([(below >= share).argmax(axis=1) for share in (_TAIL, 1 - _TAIL)])
            means = np.take_along_axis(means, np.take_along_axis(order, ends, axis=1), axis=1)
        elif compiled.description.skills:
            by_class = (len(means), compiled.description.classes, -1)
            means = means.reshape(by_class)
            gains: Floats = (means[:, :, -1] - means[:, :, 0]) * self._priors.reshape(by_class).sum(axis=2)
            return np.asarray(gains.sum(axis=1))
        return np.asarray(np.ptp(means, axis=1))

    def _cell_rows(self, cells: Cells) -> Columns:
        observed = self._reported(cells.observed)
        examinees = observed.sum(axis=1)
        occupied = np.repeat(examinees[:, :, None] > _OCCUPIED, observed.shape[1] - 1, axis=2)
        group, cell, step = np.nonzero(occupied)
        n = examinees[group, cell]
        return {
            "group": group,
            "cell": np.array(cells.names, dtype=object)[cell],
            "score": step.astype(np.int64) + 1,
            "examinees": n,
            "observed": observed[group, step + 1, cell] / n,
            "expected": self._reported(cells.expected)[group, step + 1, cell] / n,
        }

    def _split_rows(self, slot: int, cells: Cells, split: Split) -> list[tuple[Any, ...]]:
        compiled = self._curves.compiled
        item = compiled.slots[slot].column
        skill = compiled.lattice.names[split.skill]
        rows = []
        for cell, level in np.argwhere(split.examinees > _OCCUPIED).tolist():
            n = split.examinees[cell, level]
            rates = (split.points[cell, level] / n, split.expected_points[cell, level] / n)
            rows.append((item, cells.names[cell], skill, level, n, *rates))
        return rows

    def _by_group(self, parts: dict[int, Columns]) -> pl.DataFrame:
        """The columns' rows as one table: group by group, and within a group in the model's order."""
        slots = sorted(parts)
        columns = {name: np.concatenate([parts[slot][name] for slot in slots]) for name in parts[slots[0]]}
        groups = columns.pop("group")
        order = np.argsort(groups, kind="stable")
        items = np.repeat(slots, [len(parts[slot]["group"]) for slot in slots])
        names = pl.Series("item", [slot.column for slot in self._curves.compiled.slots])
        series = [pl.Series("group", self._names).gather(groups[order]), names.gather(items[order])]
        for name, values in columns.items():
            series.append(pl.Series(name, values[order], pl.String if name == "cell" else None))
        return pl.DataFrame(series)

    def tables(self) -> dict[str, pl.DataFrame]:
        splits = [row for slot in sorted(self._splits) for row in self._splits[slot]]
        return {
            "item_fit": self._by_group(self._fit),
            "item_cells": self._by_group(self._cells),
            "item_splits": pl.DataFrame(splits, _SPLITS, orient="row"),
        }


def _rmsd(tables: Floats) -> Floats:
    """Of observed and expected × rows × scores × cells, with each cell weighted by its examinees."""
    observed, expected = tables
    examinees = observed.sum(axis=1)
    squares = ratio(((observed - expected) ** 2).mean(axis=1), examinees)
    return np.sqrt(ratio(squares.sum(axis=1), examinees.sum(axis=1)))


def _deviance_p(tables: Floats, units: Floats) -> Floats:
    """G²'s tail for each row. A cell with under half an examinee is only part of a degree of freedom."""
    observed, expected = tables / units[:, None, None]
    logs = np.log(np.maximum(observed, 1e-300) / np.maximum(expected, 1e-300))
    cells = np.minimum(2 * observed.sum(axis=1), 1).sum(axis=1)
    return tail(2 * np.sum(observed * logs, axis=(1, 2)).clip(0), np.ceil(cells) * (observed.shape[1] - 1))
