"""dif.csv and drift.csv: each item's tests, and the size of what they find."""

from typing import NamedTuple

import numpy as np
import polars as pl

from gdmkit.base.engine import Floats
from gdmkit.commands.diagnostics.cells import Cells, shares_of_highest
from gdmkit.commands.diagnostics.counts import Counts
from gdmkit.commands.diagnostics.dif import FEWEST_IN_A_GROUP, differences
from gdmkit.commands.diagnostics.drift import common_change
from gdmkit.commands.diagnostics.item_scores import ItemScores, Scores
from gdmkit.commands.diagnostics.population import Population
from gdmkit.commands.diagnostics.testing import UNTESTED, ChiSquare, holm, ratio, tail


class _Residuals(NamedTuple):
    """Groups × cells: the examinees, and the sum of their observed less expected scores."""

    examinees: Floats
    sums: Floats


class ItemTest(NamedTuple):
    """With d a cell's gap in expected score, the effect size is the mean of |d| and the difference of d."""

    effect_size: float
    difference: float
    test: ChiSquare
    group: str | None = None


class Invariance:
    """Takes each response column's counts, and then tests them all."""

    def __init__(self, population: Population) -> None:
        self._population = population
        self._sums = ItemScores(population)
        self._residuals: dict[int, _Residuals] = {}
        self._slots: dict[int, list[int]] = {}

    def add(self, counts: Counts, cells: Cells) -> None:
        """The counts are under the strata's priors, and the cells under each group's own."""
        shares = shares_of_highest(cells.observed.shape[1])
        self._residuals[counts.slot] = _Residuals(
            cells.observed.sum(axis=1), shares @ (cells.observed - cells.expected)
        )
        self._slots[counts.slot] = list(counts.by_slot)
        self._sums.add(counts)

    def tables(self, alpha: float, min_effect: float) -> tuple[pl.DataFrame | None, pl.DataFrame]:
        """dif.csv, if there are groups, and drift.csv."""
        compiled = self._population.compiled
        scores = list(self._sums.by_slot())
        slots = sorted(self._slots)
        items = pl.Series("item", [compiled.slots[slot].column for slot in slots])
        drift = table_of_tests([items], [self._drift(slot, scores) for slot in slots], alpha, min_effect)
        if len(compiled.description.groups) < 2:
            return None, drift
        rows = [self._dif(slot, scores[slot]) for slot in slots]
        groups = pl.Series("group", [row.group for row in rows], pl.String)
        return table_of_tests([items, groups], rows, alpha, min_effect), drift

    def drift_of(self, columns: list[int], alpha: float, min_effect: float) -> pl.DataFrame:
        """The rows of drift.csv for these response columns. The others are taken to pass."""
        scores = list(self._sums.by_slot())
        items = pl.Series("item", [self._population.compiled.slots[slot].column for slot in columns])
        rows = [self._drift(slot, scores) for slot in columns]
        return table_of_tests([items], rows, alpha, min_effect, passing=len(self._slots) - len(columns))

    def _drift(self, column: int, scores: list[Scores]) -> ItemTest:
        residuals = self._residuals[column]
        if not residuals.examinees.any():
            return ItemTest(np.nan, np.nan, UNTESTED)
        gaps = residuals.sums.sum(axis=0) / residuals.examinees.sum()
        sizes = {slot: scores[slot].examinees.sum() for slot in self._slots[column]}
        # The model file has one size for an item, even if groups have parameters of their own.
        then = self._population.calibration_size(column) / sum(sizes.values())
        tests = [
            common_change(self._population, self._sums, slot, scores[slot], then * size)
            for slot, size in sizes.items()
            if size
        ]
        together = ChiSquare(sum(test.statistic for test in tests), sum(test.df for test in tests))
        return ItemTest(np.abs(gaps).sum(), gaps.sum(), together)

    def _dif(self, slot: int, scores: Scores) -> ItemTest:
        description = self._population.compiled.description
        tested = (scores.examinees.round(6) >= FEWEST_IN_A_GROUP) & (scores.groups < self._population.unknown)
        groups = scores.groups[tested]
        if len(groups) < 2:
            return ItemTest(np.nan, np.nan, UNTESTED)
        test, by_group = differences(scores.of(tested))
        if len(groups) == 2:
            focal = int(description.groups[groups[1]].name != description.reference_group)
        else:
            focal = int(by_group.argmax())
        examinees, sums = (table[groups] for table in self._residuals[slot])
        others = np.delete(examinees, focal, axis=0).sum(axis=0)
        gaps = ratio(sums[focal], examinees[focal]) - ratio(
            np.delete(sums, focal, axis=0).sum(axis=0), others
        )
        weights = ratio(examinees[focal] * others, examinees[focal] + others)
        weights = ratio(weights, weights.sum())
        name = description.groups[groups[focal]].name
        return ItemTest(float(np.abs(gaps) @ weights), float(gaps @ weights), test, name)


def table_of_tests(
    names: list[pl.Series], rows: list[ItemTest], alpha: float, min_effect: float, passing: int = 0
) -> pl.DataFrame:
    """Holm's adjustment also counts so many `passing` items, which have no row."""
    effect, difference, statistic, df = np.array([(r.effect_size, r.difference, *r.test) for r in rows]).T
    p = tail(statistic, df)
    adjusted = holm(np.append(p, np.ones(passing)))[: len(p)]
    numbers = {
        "effect_size": effect,
        "difference": difference,
        "statistic": np.where(df > 0, statistic, np.nan),
        "df": df.astype(np.int64),
        "p": p,
        "adjusted_p": adjusted,
        "flagged": (adjusted < alpha) & (effect >= min_effect),
    }
    return pl.DataFrame(names).hstack(pl.DataFrame(numbers, nan_to_null=True))
