"""How long a fit will take, from the time of a pass over a sample on this machine."""

from time import perf_counter
from timeit import repeat
from typing import NamedTuple

import numpy as np

from gdmkit.base import engine
from gdmkit.base.engine import Floats
from gdmkit.data.cohort import Cohort
from gdmkit.design.starts import Starts
from gdmkit.estimation.search_plan import SearchOptions, SearchPlan

_ROWS = 50_000
_ENTRIES = 2e8
"""The timed sample has at most so many rows, and so many rows × profiles."""


class _Pace(NamedTuple):
    passes: float
    """From one start, counting a pass over a sample by its size."""
    clear: bool
    """The first starts all meet."""
    scoring: float
    """Classifying, the indices and the errors' posteriors, in passes."""
    errors: float
    """Their matrices, as a multiple of the time of as many multiplications in a plain product."""
    writing: float
    """As a multiple of the time of reading."""
    others: float
    """Seconds that do not grow with the file."""


_QUICK = _Pace(passes=8, clear=True, scoring=2, errors=0.3, writing=0.3, others=0.5)
_SLOW = _Pace(passes=150, clear=False, scoring=60, errors=3, writing=2, others=4)


def seconds(
    cohort: Cohort, search: SearchOptions, refits: int, reading: float, multiplications: float
) -> tuple[float, float]:
    """A range for the whole command, which reads for `reading` seconds and bootstraps `refits` times.
    The `multiplications` are those of its standard errors."""
    compiled = cohort.compiled
    rows = sum(cohort.census.rows)
    run = engine.Em(compiled.engine, Starts(compiled, cohort.counts()).draw(None), search.tolerance, 0)
    share = min(1.0, _ROWS / rows, _ENTRIES / compiled.profiles / rows)
    # The tables of a pass and the M-step cost the same for any number of rows.
    tables = _timed(cohort, 0, run.point)
    sampled = _timed(cohort, share, run.point)
    begun = perf_counter()
    run.advance(compiled.engine, sampled.statistics)
    fixed = tables.seconds + perf_counter() - begun
    rows_pass = max(sampled.seconds - tables.seconds, sampled.seconds / 10) / share
    plan = SearchPlan(cohort, search, sampled.patterns)
    matrices = multiplications * _seconds_a_multiplication()

    def total(pace: _Pace) -> float:
        passes = min(pace.passes, search.max_iterations)
        further = plan.further_work(passes, pace.clear)
        return (
            (1 + pace.writing) * reading
            + pace.others
            + pace.scoring * rows_pass
            + pace.errors * matrices
            + (fixed + rows_pass) * passes * (1 + further.finished + refits)
            + (fixed + rows_pass * plan.probe) * further.probe_passes
        )

    return total(_QUICK), total(_SLOW)


def _seconds_a_multiplication() -> float:
    square = np.ones((300, 300))
    return min(repeat(lambda: square @ square, number=1, repeat=3)) / len(square) ** 3


class _Timed(NamedTuple):
    seconds: float
    statistics: Floats
    patterns: float
    """In the whole file."""


def _timed(cohort: Cohort, share: float, parameters: Floats) -> _Timed:
    """The quicker of two passes over a share of the patterns."""
    patterns = cohort.patterns(share)
    times = []
    for _ in range(2):
        begun = perf_counter()
        statistics = patterns.statistics(parameters)
        times.append(perf_counter() - begun)
    return _Timed(min(times), statistics, patterns.count())
