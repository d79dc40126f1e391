"""Observed and expected counts in each profile, a few items at a time."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from gdmkit.base import engine
from gdmkit.base.engine import Floats
from gdmkit.commands.diagnostics.curves import Curves
from gdmkit.data.cohort import Sample

_ENTRIES = 1 << 23
"""The most counts that one pass over the examinees makes."""


class Counts(NamedTuple):
    """One response column's. The tables are groups, the unknown one last, × scores × profiles.

    `observed` is Σ w P(profile | responses) over those with the score. `expected` shares out the same
    examinees by the item's probabilities."""

    slot: int
    """The column as all the groups take it."""
    observed: Floats
    expected: Floats
    by_slot: dict[int, Floats]
    """The observed counts of each of the column's slots."""
    everybody: Floats
    """Groups × profiles: all the examinees, whether or not they answered."""


def _by_slot(sample: Sample, curves: Curves, priors: Floats) -> Iterator[tuple[Floats, Floats]]:
    compiled = sample.compiled
    model = (compiled.engine, compiled.parameters, priors.ravel())
    starts = curves.starts
    scores = _ENTRIES // priors.size
    first = 0
    while first < len(compiled.slots):
        last = max(first + 1, int(starts.searchsorted(starts[first] + scores, "right")) - 1)
        counts = engine.expected_counts(model, sample.responses, (first, last))
        counts = counts.reshape(len(priors), -1, compiled.profiles)
        everybody = counts[:, -1].copy()
        for slot in range(first, last):
            yield counts[:, starts[slot] - starts[first] : starts[slot + 1] - starts[first]], everybody
        first = last


def by_column(sample: Sample, curves: Curves, priors: Floats) -> Iterator[Counts]:
    """Each response column once. Those that a group has parameters of its own for come last."""
    slots = sample.compiled.slots
    unfinished: dict[str, Counts] = {}
    left = Counter(slot.column for slot in slots)
    for slot, (observed, everybody) in enumerate(_by_slot(sample, curves, priors)):
        column = slots[slot].column
        left[column] -= 1
        if left[column]:
            # A view would keep the whole pass's counts in memory.
            observed = observed.copy()
        expected = observed.sum(axis=1, keepdims=True) * curves.by_cell[slot][:, curves.cells(slot)]
        counts = Counts(slot, observed, expected, {slot: observed}, everybody)
        if earlier := unfinished.pop(column, None):
            counts = earlier._replace(
                observed=earlier.observed + observed,
                expected=earlier.expected + expected,
                by_slot=earlier.by_slot | counts.by_slot,
            )
        if left[column]:
            unfinished[column] = counts
        else:
            yield counts
