"""The margins that M2 tests."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gdmkit.base.engine import Floats
from gdmkit.commands.diagnostics.curves import Places
from gdmkit.commands.diagnostics.margins import Margins
from gdmkit.commands.diagnostics.testing import ratio

NO_SCORE = -1
"""The second score of a first-order margin. It indexes a last row of ones."""


class Chosen(NamedTuple):
    """M margins, those of the first order first."""

    scores: Places
    """2 × M: each margin's two scores, among all the slots' scores end to end."""
    slots: Places
    """2 × M: their slots. A first-order margin has its slot twice."""
    observed: Floats
    """Shares of those who answered the margin's items."""
    examinees: Floats
    """The effective sample."""
    rarest: Floats
    """The effective count in the least cell of the margin's own table of two, or of two by two."""


def choose(starts: Places, margins: Margins, counts: Floats, fewest: float, rarest: float) -> Chosen:
    """The margins with this many examinees, and this many by `counts` in every cell of their table."""
    owners = np.arange(len(starts) - 1).repeat(np.diff(starts))
    effective = ratio(margins.weights**2, margins.squares).round(6)
    # Any one score of an item follows from the others. Without the commonest, the rest are least alike.
    commonest = [first + counts.diagonal()[first:last].argmax() for first, last in pairwise(starts)]
    single = ratio(counts.diagonal(), margins.weights.diagonal()[owners]) * effective.diagonal()[owners]
    enough = (effective.diagonal()[owners] >= fewest) & (single.round(6) >= rarest)
    kept = np.setdiff1d(np.flatnonzero(enough), commonest)

    a, b = (kept[side] for side in np.triu_indices(len(kept), 1))
    beside = np.add.reduceat(counts, starts[:-1], axis=1)
    both = counts[a, b]
    only_a = beside[a, owners[b]] - both
    only_b = beside[b, owners[a]] - both
    weights = margins.weights[owners[a], owners[b]]
    n = effective[owners[a], owners[b]]
    least = ratio(np.min([both, only_a, only_b, weights - both - only_a - only_b], axis=0), weights) * n
    paired = (owners[a] != owners[b]) & (n >= fewest) & (least.round(6) >= rarest)

    a = np.concatenate([kept, a[paired]])
    b = np.concatenate([kept, b[paired]])
    slots = np.array([owners[a], owners[b]])
    return Chosen(
        scores=np.array([a, np.where(a == b, NO_SCORE, b)]),
        slots=slots,
        observed=margins.observed[a, b] / margins.weights[*slots],
        examinees=effective[*slots],
        rarest=np.concatenate([single[kept], least[paired]]),
    )
