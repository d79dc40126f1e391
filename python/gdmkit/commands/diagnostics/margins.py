"""The two-way tables of the responses, observed and expected, stratum by stratum."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gdmkit.base import engine
from gdmkit.base.engine import Floats
from gdmkit.commands.diagnostics.curves import Curves
from gdmkit.commands.diagnostics.population import Population
from gdmkit.commands.diagnostics.testing import UnavailableError
from gdmkit.measures.sample_sizes import squared

_SCORES = 4096
_ENTRIES = 1 << 23


class Margins(NamedTuple):
    """Sums of weights. A side of `observed` and `expected` holds the slots' scores, end to end."""

    observed: Floats
    expected: Floats
    """Σ_c π_c P(x | c) P(y | c), times the weight of those who answered both items."""
    weights: Floats
    """Slots × slots: the weight of those who answered both."""
    squares: Floats
    """The same with squared sampling weights."""

    def plus(self, other: "Margins") -> "Margins":
        return Margins(*map(np.add, self, other))


NO_MARGINS = Margins(*np.zeros((4, 1, 1)))


def _implied(curves: Curves, by_profile: Floats) -> Floats:
    prior = curves.merged(by_profile)
    side = curves.starts[-1]
    implied = np.zeros((side, side))
    single = np.zeros(side)
    step = _ENTRIES // side
    for first in range(0, len(prior), step):
        table = curves.table(curves.distinct[first : first + step])
        weights = prior[first : first + step]
        implied += (table * weights) @ table.T
        single += table @ weights
    for scores in map(slice, curves.starts, curves.starts[1:]):
        implied[scores, scores] = np.diag(single[scores])
    return implied


def by_stratum(population: Population) -> Iterator[Margins]:
    curves = population.curves
    sample = population.stratified
    for_variances = squared(sample).responses
    side = curves.starts[-1]
    firsts = curves.starts[:-1]
    sizes = np.diff(curves.starts)
    if side > _SCORES:
        raise UnavailableError(
            f"Pairs of items are examined in pools of up to {_SCORES // 2:,} binary items."
        )

    def tables(responses: engine.Responses, group: int) -> tuple[Floats, Floats]:
        table = engine.cross_table(sample.compiled.engine, responses, group).reshape(side, side)
        return table, np.add.reduceat(np.add.reduceat(table, firsts, axis=0), firsts, axis=1)

    for stratum in population.strata:
        observed, weights = tables(sample.responses, stratum.groups[0])
        squares = weights if sample.weights is None else tables(for_variances, stratum.groups[0])[1]
        expected = _implied(curves, stratum.prior) * weights.repeat(sizes, axis=0).repeat(sizes, axis=1)
        yield Margins(observed, expected, weights, squares)
