"""Whether the items that an examinee answered depend on their skills, as in a routed or adaptive test.

A pair's observed table then differs from the model's even if the model is true. For item j and a function
f of the profile (the expected total score, or one skill), let D_j be the sum of f's posterior mean over
those who answered j, less what their share r_j of the stratum would hold. With gaps at random,

    E D_j = 0,    Var D_j ≤ n_j (1 − r_j) Var f.

Σ z_j² is referred to a chi-square with Satterthwaite's (1946) correction, because items come in blocks."""

import numpy as np

from gdmkit.base import engine
from gdmkit.base.engine import Floats
from gdmkit.commands.diagnostics.counts import Counts
from gdmkit.commands.diagnostics.margins import Margins
from gdmkit.commands.diagnostics.population import Population, skill_scores
from gdmkit.commands.diagnostics.testing import ratio

_LEVEL = 0.01
_TYPICAL_SHIFT, _SINGLE_SHIFT = 0.05, 0.1
"""In standard deviations of f. A few omissions shift an item's examinees by less, and leave the tests be."""
_SURE = 4.0
"""The standard errors by which one item's shift must exceed its limit."""
_FEWEST = 5
"""The least n (1 − r) for which D is near enough to normal."""


class Routing:
    """Takes each response column's counts under the strata's priors, and then each stratum's margins."""

    def __init__(self, population: Population) -> None:
        self._population = population
        curves = population.curves
        slots = len(curves.designs)
        self._means = [np.arange(len(p)) @ p for p in curves.by_cell]
        total = sum(means[curves.cells(slot)] for slot, means in enumerate(self._means))
        self._functions = np.column_stack([total, *skill_scores(population.compiled)])
        self._examinees = np.zeros((slots, len(population.strata)))
        self._sums = np.zeros((slots, self._functions.shape[1]))
        self._everybody = np.empty(0)
        self._gap_covariance = np.zeros((1, 1))
        self._sizes = population.by_stratum(population.examinees)
        self.residual_variances = np.zeros(slots)
        """Each slot's variance given the profile, among those who answered it."""

    def add(self, counts: Counts) -> None:
        population = self._population
        self._everybody = population.by_stratum(counts.everybody)
        for slot, observed in counts.by_slot.items():
            takers = population.by_stratum(observed.sum(axis=1))
            self._examinees[slot] = takers.sum(axis=1)
            self._sums[slot] = takers.sum(axis=0) @ self._functions
            p = population.curves.by_cell[slot]
            variances = (np.arange(len(p)) ** 2 @ p - self._means[slot] ** 2)[population.curves.cells(slot)]
            self.residual_variances[slot] = ratio(takers.sum(axis=0) @ variances, takers.sum())

    def add_margins(self, place: int, margins: Margins) -> None:
        answered = margins.weights.diagonal()
        expected = np.outer(answered, answered) / self._sizes[place]
        self._gap_covariance = self._gap_covariance + margins.weights - expected

    def detected(self) -> bool:
        """Whether the examinees of the items differ beyond chance, and by enough to matter."""
        unit = self._population.design_effect
        left_out = self._examinees * (1 - self._examinees / self._sizes)
        tested = left_out.sum(axis=1) / unit >= _FEWEST
        if not tested.any():
            return False
        priors = self._everybody / self._sizes[:, None]
        means = priors @ self._functions
        spreads = (priors @ self._functions**2 - means**2).clip(1e-12)
        takers = self._examinees[tested]
        gaps = self._sums[tested] - takers @ means
        variances = unit * left_out[tested] @ spreads
        scales: Floats = takers @ spreads

        surely = (np.abs(gaps) - _SURE * np.sqrt(variances)) / np.sqrt(takers.sum(axis=1)[:, None] * scales)
        if (surely > _SINGLE_SHIFT).any():
            return True
        typical = ((gaps**2 - variances) / scales).sum(axis=0) / self._examinees.sum()
        covariance = self._gap_covariance[np.ix_(tested, tested)]
        scale = np.sum(covariance**2 / np.outer(covariance.diagonal(), covariance.diagonal())) / len(gaps)
        statistics = (gaps**2 / variances).sum(axis=0)[typical > _TYPICAL_SHIFT**2]
        return any(
            engine.chi_square_sf(statistic / scale, len(gaps) / scale) < _LEVEL / len(typical)
            for statistic in statistics.tolist()
        )
