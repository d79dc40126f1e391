"""SRMSR and the worst pairs: observed against expected correlations, among those who answered both items.

    SRMSR = √ mean (r_ij − ρ_ij)²    (Maydeu-Olivares, 2013)

ρ comes from the model's table of the pair, mixed over the strata as they answered it. In a routed test
that table does not apply. There ρ is r less the part that the profiles leave unexplained: the mean
product of the two items' residuals, over their standard deviations."""

from math import comb
from typing import NamedTuple

import numpy as np
import polars as pl

from gdmkit.base import engine
from gdmkit.base.engine import Floats
from gdmkit.commands.diagnostics.curves import Places
from gdmkit.commands.diagnostics.margins import Margins
from gdmkit.commands.diagnostics.population import Population
from gdmkit.commands.diagnostics.testing import FEWEST, UnavailableError, holm, ratio, tail

_WORST = 100
_NUMBERS = ("examinees", "observed", "expected", "z", "p", "adjusted_p")
NO_PAIRS = pl.DataFrame(
    schema={
        "item_1": pl.String,
        "item_2": pl.String,
        **dict.fromkeys(_NUMBERS, pl.Float64),
        "flagged": pl.Boolean,
    }
)


class PairFit(NamedTuple):
    srmsr: float
    by_chance: float
    pairs: int
    flagged: int
    worst: pl.DataFrame


class _Residuals(NamedTuple):
    """For each pair: r − ρ, its variance, and the variance that its test takes."""

    gaps: Floats
    variances: Floats
    test_variances: Floats


class _Moments:
    """The standardised central moments of each pair's scores, from a table of counts."""

    def __init__(self, table: Floats, powers: list[Floats], pairs: tuple[Places, ...]) -> None:
        sums = {
            (a, b): (half @ powers[b])[pairs]
            for a, half in enumerate(power.T @ table for power in powers)
            for b in range(len(powers) - a)
        }
        self._raw = {key: values / sums[0, 0] for key, values in sums.items()}
        self.examinees = sums[0, 0]
        variances = self._central(2, 0), self._central(0, 2)
        self.deviations = [np.sqrt(np.where(variance > 1e-10, variance, np.nan)) for variance in variances]

    def _central(self, a: int, b: int) -> Floats:
        x = -self._raw[1, 0]
        y = -self._raw[0, 1]
        terms = [
            comb(a, i) * comb(b, j) * self._raw[i, j] * x ** (a - i) * y ** (b - j)
            for i in range(a + 1)
            for j in range(b + 1)
        ]
        central: Floats = np.sum(terms, axis=0)
        return central

    def __call__(self, a: int, b: int) -> Floats:
        moment: Floats = self._central(a, b) / self.deviations[0] ** a / self.deviations[1] ** b
        return moment

    def variance(self) -> Floats:
        """n Var r by the delta method, since scores are not normal. With m the standardised moments:

        (1 + ρ²/2) m₂₂ + ρ² (m₄₀ + m₀₄) / 4 − ρ (m₃₁ + m₁₃)"""
        r = self(1, 1)
        return (
            (1 + r**2 / 2) * self(2, 2) + r**2 / 4 * (self(4, 0) + self(0, 4)) - r * (self(3, 1) + self(1, 3))
        )


class Pairs:
    """The pairs of response columns that were given together, from the margins of all the strata."""

    def __init__(self, population: Population, margins: Margins) -> None:
        self._population = population
        self._margins = margins
        compiled = population.compiled
        starts = population.curves.starts
        sizes = np.diff(starts)
        self._names = pl.Series(compiled.description.columns)
        places = {name: place for place, name in enumerate(self._names)}
        self._columns = np.eye(len(places))[[places[slot.column] for slot in compiled.slots]]
        """Slots × response columns."""
        scores = np.arange(starts[-1]) - starts[:-1].repeat(sizes)
        self._powers = [self._columns.repeat(sizes, axis=0) * scores[:, None] ** power for power in range(5)]
        self._pairs = np.nonzero(np.triu(self._columns.T @ margins.squares @ self._columns, 1))
        self._seen = _Moments(margins.observed, self._powers[:3], self._pairs)
        self._effective = ratio(self._seen.examinees**2, self._by_pair(margins.squares))

    def _by_pair(self, by_slots: Floats) -> Floats:
        sums: Floats = (self._columns.T @ by_slots @ self._columns)[self._pairs]
        return sums

    def _against_the_tables(self) -> _Residuals:
        implied = _Moments(self._margins.expected, self._powers, self._pairs)
        gaps = self._seen(1, 1) - implied(1, 1)
        variances = np.maximum(implied.variance(), 1e-12) / self._effective
        # Two skewed items correlate by a few rare examinees. This is the term of Bernstein's inequality.
        skewness = (implied(3, 0) * implied(0, 3) * gaps).clip(0) / (3 * self._effective)
        return _Residuals(gaps, variances, variances + skewness)

    def _given_the_profiles(self, residual_variances: Floats) -> _Residuals:
        population = self._population
        slots = len(residual_variances)
        lower = engine.residual_products(population.evaluated, population.sample.responses)
        products, squares = (self._by_pair(half + half.T) for half in lower.reshape(slots, slots, 2).T)
        # The squares are too small where a rare outcome happens not to have occurred.
        known_profiles = self._by_pair(
            self._margins.squares * np.outer(residual_variances, residual_variances)
        )
        scales = self._seen.examinees * self._seen.deviations[0] * self._seen.deviations[1]
        return _Residuals(
            products / scales, squares / scales**2, np.maximum(squares, known_profiles) / scales**2
        )

    def fit(self, alpha: float, residual_variances: Floats | None) -> PairFit:
        """A routed test needs each slot's variance given the profile."""
        if residual_variances is None:
            gaps, variances, test_variances = self._against_the_tables()
        else:
            gaps, variances, test_variances = self._given_the_profiles(residual_variances)
        if not (defined := ~np.isnan(gaps)).any():
            raise UnavailableError(
                "No two items that were given together both vary, so they have no correlation."
            )
        inflation = np.ones(len(gaps))
        if self._population.new_sitting:
            # The response columns are the first slots.
            sizes = np.array([self._population.calibration_size(slot) for slot in range(len(self._names))])
            inflation += self._effective / np.minimum(sizes[self._pairs[0]], sizes[self._pairs[1]])
        z = gaps / np.sqrt(np.maximum(test_variances * inflation, 1e-100))
        z[self._effective.round(6) < FEWEST] = np.nan
        p = tail(z**2, np.ones(len(z)))
        adjusted = holm(p)
        worst = np.flatnonzero(defined)
        worst = worst[np.argsort(-np.abs(z[worst]).round(9), kind="stable")[:_WORST]]
        r = self._seen(1, 1)
        numbers = zip(
            _NUMBERS, (self._seen.examinees, r, (r - gaps).clip(-1, 1), z, p, adjusted), strict=True
        )
        first, second = (self._names.gather(side[worst]) for side in self._pairs)
        table = pl.DataFrame(
            {"item_1": first, "item_2": second}
            | {name: pl.Series(values[worst], nan_to_null=True) for name, values in numbers}
            | {"flagged": pl.Series(adjusted[worst] < alpha)}
        )
        return PairFit(
            srmsr=float(np.sqrt(np.mean(gaps[defined] ** 2))),
            by_chance=float(np.sqrt(np.mean((variances * inflation)[defined]))),
            pairs=int(defined.sum()),
            flagged=int((adjusted < alpha).sum()),
            worst=table,
        )
