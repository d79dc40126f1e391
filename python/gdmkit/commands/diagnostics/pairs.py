"""SRMSR and the worst pairs: observed against implied correlations, among those who answered both items."""

from math import comb
from typing import NamedTuple

import numpy as np
import polars as pl

from gdmkit.base.engine import Floats
from gdmkit.commands.diagnostics.curves import Curves
from gdmkit.commands.diagnostics.margins import Margins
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


class _Moments:
    """The standardised central moments of each pair's scores, from a table of counts."""

    def __init__(self, table: Floats, powers: list[Floats], pairs: tuple[np.ndarray, ...]) -> None:
        sums = {
            (a, b): (half @ powers[b])[pairs]
            for a, half in enumerate(power.T @ table for power in powers)
            for b in range(len(powers) - a)
        }
        self._raw = {key: values / sums[0, 0] for key, values in sums.items()}
        self.examinees = sums[0, 0]
        variances = self._central(2, 0), self._central(0, 2)
        self._deviations = [np.sqrt(np.where(variance > 1e-10, variance, np.nan)) for variance in variances]

    def _central(self, a: int, b: int) -> Floats:
        x, y = -self._raw[1, 0], -self._raw[0, 1]
        terms = [
            comb(a, i) * comb(b, j) * self._raw[i, j] * x ** (a - i) * y ** (b - j)
            for i in range(a + 1)
            for j in range(b + 1)
        ]
        central: Floats = np.sum(terms, axis=0)
        return central

    def __call__(self, a: int, b: int) -> Floats:
        moment: Floats = self._central(a, b) / self._deviations[0] ** a / self._deviations[1] ** b
        return moment

    def variance(self) -> Floats:
        """The sample size times the variance of a correlation, by the delta method: scores are not normal."""
        r = self(1, 1)
        return (
            (1 + r**2 / 2) * self(2, 2) + r**2 / 4 * (self(4, 0) + self(0, 4)) - r * (self(3, 1) + self(1, 3))
        )


class Pairs:
    """Takes each group's margins. A pair's implied table mixes the groups as they answered that pair."""

    def __init__(self, curves: Curves) -> None:
        self._curves, self._sums = curves, list[Floats]()

    def add(self, margins: Margins) -> None:
        sizes = np.diff(self._curves.starts)
        expected = margins.implied * margins.weights.repeat(sizes, axis=0).repeat(sizes, axis=1)
        parts = [margins.observed, expected, margins.squares]
        self._sums = list(map(np.add, self._sums, parts)) if self._sums else parts

    def fit(self, alpha: float) -> PairFit:
        (observed, expected, squares), starts = self._sums, self._curves.starts
        compiled, sizes = self._curves.compiled, np.diff(starts)
        names = pl.Series(compiled.description.columns)
        places = {name: place for place, name in enumerate(names)}
        columns = np.eye(len(names))[[places[slot.column] for slot in compiled.slots]]
        scores = np.arange(starts[-1]) - starts[:-1].repeat(sizes)
        powers = [columns.repeat(sizes, axis=0) * scores[:, None] ** power for power in range(5)]
        squares = columns.T @ squares @ columns
        pairs = np.nonzero(np.triu(squares, 1))
        seen, implied = _Moments(observed, powers[:3], pairs), _Moments(expected, powers, pairs)
        r, rho, n = seen(1, 1), implied(1, 1), ratio(seen.examinees**2, squares[pairs])
        if not (defined := ~np.isnan(r - rho)).any():
            raise UnavailableError(
                "No two items that were given together both vary, so they have no correlation."
            )
        errors = np.sqrt(np.maximum(implied.variance(), 1e-12) / n)
        z = (r - rho) / errors
        z[n.round(6) < FEWEST] = np.nan
        p = tail(z**2, np.ones(len(z)))
        adjusted = holm(p)
        worst = np.flatnonzero(defined)
        worst = worst[np.argsort(-np.abs(z[worst]).round(9), kind="stable")[:_WORST]]
        numbers = zip(_NUMBERS, (seen.examinees, r, rho, z, p, adjusted), strict=True)
        table = pl.DataFrame(
            {"item_1": names.gather(pairs[0][worst]), "item_2": names.gather(pairs[1][worst])}
            | {name: pl.Series(values[worst], nan_to_null=True) for name, values in numbers}
            | {"flagged": pl.Series(adjusted[worst] < alpha)}
        )
        srmsr, by_chance = (float(np.sqrt(np.mean(gaps[defined] ** 2))) for gaps in (r - rho, errors))
        return PairFit(srmsr, by_chance, int(defined.sum()), int((adjusted < alpha).sum()), table)
