"""M2 and RMSEA2 from the strata's margins, or the reason why they cannot be had."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gdmkit.base import engine
from gdmkit.base.engine import Floats
from gdmkit.commands.diagnostics.m2.chosen import Chosen, choose
from gdmkit.commands.diagnostics.m2.completed import choose_routed, completed_columns
from gdmkit.commands.diagnostics.m2.moments import MarginModel, Moments
from gdmkit.commands.diagnostics.m2.solving import conjugate_gradients, least_squares, whitened
from gdmkit.commands.diagnostics.margins import Margins
from gdmkit.commands.diagnostics.population import Population, Stratum
from gdmkit.commands.diagnostics.testing import FEWEST, ChiSquare, UnavailableError, ratio
from gdmkit.measures.sample_sizes import squared

_IN_A_GROUP, _IN_ALL, _TABLE = 5050, 50_000, 25_000_000
"""The most margins, and the most margins × distinct profiles."""
_SPARSE = 1.0
"""A margin is left out if a cell of its table expects fewer examinees."""
_SITTINGS = 20_000
"""The overlap of the margins' samples comes from this many of the patterns of missing responses."""
_DIRECT = 1000
"""Up to this many margins, factoring Σ is as quick as iterating."""
_NO_DF = "M2 has no degrees of freedom: the model has a parameter for each margin with enough data."


class Overall(NamedTuple):
    m2: float
    df: int
    p: float
    margins: int
    rmsea2: float
    rmsea2_lower: float
    rmsea2_upper: float


class M2:
    """Takes each stratum's margins."""

    def __init__(self, population: Population) -> None:
        self._population = population
        self._chosen: dict[int, Chosen] = {}
        """By the stratum's place."""
        self._reason: str | None = None
        self._effective = 0.0
        """The largest effective sample of any item in any stratum."""

    def add(self, place: int, margins: Margins) -> None:
        population = self._population
        if self._reason or population.strata[place].groups == [population.unknown]:
            return
        effective = ratio(margins.weights.diagonal() ** 2, margins.squares.diagonal())
        self._effective = max(self._effective, float(effective.max().round(6)))
        chosen = choose(population.curves.starts, margins, margins.expected, FEWEST, _SPARSE)
        self._reason = self._too_large(chosen, sum(len(other.observed) for other in self._chosen.values()))
        if self._testable(chosen):
            self._chosen[place] = chosen

    def _testable(self, chosen: Chosen) -> bool:
        """With as many profile probabilities as margins there is nothing to test."""
        saturated = not self._population.compiled.family.names
        return len(chosen.observed) >= (len(self._population.curves.distinct) if saturated else 1)

    def _too_large(self, chosen: Chosen, others: int) -> str | None:
        size = len(chosen.observed)
        profiles = len(self._population.curves.distinct)
        if size > _IN_A_GROUP:
            return (
                f"M2 is computed for up to {_IN_A_GROUP:,} margins in a group (100 binary items on one "
                f"form), and this test has {size:,}."
            )
        if others + size > _IN_ALL:
            return f"M2 is computed for up to {_IN_ALL:,} margins in all the groups together."
        if size * profiles > _TABLE:
            return (
                f"M2 is computed for up to {_TABLE:,} margins × profiles, "
                f"and this model has {size:,} × {profiles:,}."
            )
        return None

    def _model(self) -> MarginModel:
        """M2 is a chi-square only at the estimates from the responses that it tests."""
        population = self._population
        return MarginModel(population.refitted() if population.new_sitting else population)

    def result(self) -> Overall:
        if not self._reason and self._effective < FEWEST:
            raise UnavailableError(
                f"M2 needs an effective sample of {FEWEST} in a group, and the largest is "
                f"{self._effective:.1f}. If the weights count examinees, give them to --frequency."
            )
        if self._reason or not self._chosen:
            raise UnavailableError(self._reason or _NO_DF)
        model = self._model()
        strata = model.population.strata
        sittings = squared(self._population.stratified).responses.sittings()
        gaps = [self._patterns(sittings, strata[place]) for place in self._chosen]
        moments = (Moments(model, strata[place], chosen) for place, chosen in self._chosen.items())
        largest = max(len(chosen.observed) for chosen in self._chosen.values())
        if largest > _DIRECT and all(len(weights) == 1 for _, weights in gaps):
            test = conjugate_gradients(stratum.without_gaps() for stratum in moments)
        else:
            test = least_squares(
                whitened(stratum.covariance(*patterns), stratum.columns())
                for stratum, patterns in zip(moments, gaps, strict=True)
            )
        return _overall(test, np.concatenate([chosen.examinees for chosen in self._chosen.values()]))

    def _patterns(self, sittings: engine.Sittings, stratum: Stratum) -> tuple[NDArray[np.bool_], Floats]:
        """Slots × the stratum's patterns of gaps, true where answered, and each pattern's weight."""
        slots = len(self._population.curves.designs)
        answered, weights = engine.answered_items(sittings, stratum.groups[0], slots, _SITTINGS)
        return np.ascontiguousarray(answered.reshape(-1, slots).T), weights

    def routed_result(self, margins: Margins, seed: int) -> Overall:
        """From the margins of all the strata together."""
        chosen, share = choose_routed(self._population, margins)
        if reason := self._too_large(chosen, 0):
            raise UnavailableError(reason)
        if not self._testable(chosen):
            raise UnavailableError(_NO_DF)
        columns = completed_columns(self._model(), chosen, share, seed)
        return _overall(least_squares([columns]), chosen.examinees)


def _overall(test: ChiSquare, examinees: Floats) -> Overall:
    m2, df = test
    if df <= 0:
        raise UnavailableError(_NO_DF)
    excess = max(m2 - df, 0), _noncentrality(test, 0.05), _noncentrality(test, 0.95)
    rmsea = np.sqrt(np.array(excess) / (df * examinees.mean())).tolist()
    return Overall(m2, df, test.p, len(examinees), *rmsea)


def _noncentrality(test: ChiSquare, chance: float) -> float:
    """The noncentrality λ with P(χ² > statistic) = chance, or 0."""
    low = 0.0
    high = test.statistic + 10 * test.statistic**0.5 + 10
    for _ in range(40):
        middle = (low + high) / 2
        if engine.chi_square_sf(test.statistic, test.df, middle) < chance:
            low = middle
        else:
            high = middle
    return low
