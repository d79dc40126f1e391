"""Observed and expected counts in each profile, a few items at a time."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from gdmkit.base import engine
from gdmkit.base.engine import Floats
from gdmkit.commands.diagnostics.curves import Curves, totals
from gdmkit.data.cohort import Sample

_ENTRIES = 1 << 23
"""The most counts that one pass over the examinees makes."""


class Counts(NamedTuple):
    """One response column's. The tables are groups, the unknown one last, × scores × profiles."""

    slot: int
    """The column as all the groups take it."""
    observed: Floats
    expected: Floats
    by_cell: dict[int, Floats]
    """For each of the column's slots, the observed counts with cells for profiles."""


def _by_slot(sample: Sample, curves: Curves) -> Iterator[Floats]:
    compiled, starts, first = sample.compiled, curves.starts, 0
    scores = _ENTRIES // curves.priors.size
    while first < len(compiled.slots):
        last = max(first + 1, int(starts.searchsorted(starts[first] + scores, "right")) - 1)
        counts = engine.expected_counts(compiled.engine, compiled.parameters, sample.responses, (first, last))
        counts = counts.reshape(len(curves.priors), -1, compiled.profiles)
        for slot in range(first, last):
            yield counts[:, starts[slot] - starts[first] : starts[slot + 1] - starts[first]]
        first = last


def by_column(sample: Sample, curves: Curves) -> Iterator[Counts]:
    """Each response column once. Those that a group has parameters of its own for come last."""
    slots, unfinished = sample.compiled.slots, dict[str, Counts]()
    left = Counter(slot.column for slot in slots)
    for slot, observed in enumerate(_by_slot(sample, curves)):
        column, cells, p = slots[slot].column, curves.cells(slot), curves.by_cell[slot]
        expected = observed.sum(axis=1, keepdims=True) * p[:, cells]
        counts = Counts(slot, observed, expected, {slot: totals(observed, cells, p.shape[1])})
        if known := unfinished.pop(column, None):
            counts = Counts(
                known.slot,
                known.observed + observed,
                known.expected + expected,
                known.by_cell | counts.by_cell,
            )
        left[column] -= 1
        if left[column]:
            unfinished[column] = counts._replace(observed=counts.observed.copy())
        else:
            yield counts
