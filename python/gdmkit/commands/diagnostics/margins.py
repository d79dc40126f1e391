"""The two-way margins of the responses, observed and implied, group by group."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gdmkit.base import engine
from gdmkit.base.engine import Floats
from gdmkit.commands.diagnostics.curves import Curves
from gdmkit.commands.diagnostics.testing import UnavailableError
from gdmkit.data.cohort import Sample
from gdmkit.measures.sample_sizes import squared

_SCORES = 4096
_ENTRIES = 1 << 23


class Margins(NamedTuple):
    """One group's. A side of `observed` and `implied` holds the slots' scores, end to end."""

    group: int
    observed: Floats
    """Sums of weights."""
    implied: Floats
    """Probabilities."""
    weights: Floats
    """Slots × slots: the weight of those who answered both."""
    squares: Floats
    """The same with squared sampling weights."""


def _implied(curves: Curves, group: int) -> Floats:
    prior, side = curves.merged(curves.priors[group]), curves.starts[-1]
    implied, single, step = np.zeros((side, side)), np.zeros(side), _ENTRIES // side
    for first in range(0, len(prior), step):
        table, weights = curves.table(curves.distinct[first : first + step]), prior[first : first + step]
        implied += (table * weights) @ table.T
        single += table @ weights
    for own in map(slice, curves.starts, curves.starts[1:]):
        implied[own, own] = np.diag(single[own])
    return implied


def by_group(sample: Sample, curves: Curves) -> Iterator[Margins]:
    """The margins of each group that has examinees, the unknown one last."""
    side, firsts, for_variances = curves.starts[-1], curves.starts[:-1], squared(sample).responses
    if side > _SCORES:
        raise UnavailableError(
            f"Pairs of items are examined in pools of up to {_SCORES // 2:,} binary items."
        )

    def tables(responses: engine.Responses, group: int) -> tuple[Floats, Floats]:
        table = engine.cross_table(sample.compiled.engine, responses, group).reshape(side, side)
        return table, np.add.reduceat(np.add.reduceat(table, firsts, axis=0), firsts, axis=1)

    for group in range(len(curves.priors)):
        observed, weights = tables(sample.responses, group)
        if weights.any():
            squares = weights if sample.weights is None else tables(for_variances, group)[1]
            yield Margins(group, observed, _implied(curves, group), weights, squares)
