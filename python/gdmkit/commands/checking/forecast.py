"""How long a fit will take, from the time of a pass over a sample on this machine."""

from time import perf_counter
from typing import NamedTuple

from gdmkit.base import engine
from gdmkit.base.engine import Floats
from gdmkit.data.cohort import Cohort
from gdmkit.design.starts import Starts
from gdmkit.options.commands import FitOptions

_ROWS, _ENTRIES = 50_000, 2e8
"""The timed sample has at most so many rows, and so many rows × profiles."""
_SHORT_RUN = 40
"""The passes over a sample that each further start takes."""


class _Pace(NamedTuple):
    passes: float
    """From one start, counting a pass over a sample by its size."""
    scoring: float
    """Classifying, the indices and the standard errors, in passes."""
    writing: float
    """As a multiple of the time of reading."""
    others: float
    """Seconds that do not grow with the file."""


_QUICK = _Pace(passes=8, scoring=2, writing=0.3, others=0.3)
_SLOW = _Pace(passes=150, scoring=12, writing=2, others=1.5)


def seconds(cohort: Cohort, options: FitOptions, starts: int, reading: float) -> tuple[float, float]:
    """A range for the whole command, which reads for `reading` seconds."""
    compiled, rows = cohort.compiled, sum(cohort.census.rows)
    run = engine.Em(compiled.engine, Starts(compiled, cohort.counts()).draw(None), options.tolerance, 0)
    share = min(1.0, _ROWS / rows, _ENTRIES / compiled.profiles / rows)
    # The tables of a pass and the M-step cost the same for any number of rows.
    tables, _ = _timed(cohort, 0, run.point)
    sampled, statistics = _timed(cohort, share, run.point)
    begun = perf_counter()
    run.advance(compiled.engine, statistics)
    fixed, rows_pass = tables + perf_counter() - begun, max(sampled - tables, sampled / 10) / share
    finished = min(starts, max(4, starts // 5))
    low, high = (
        (1 + pace.writing) * reading
        + pace.others
        + pace.scoring * rows_pass
        + (rows_pass + fixed) * min(pace.passes, options.max_iterations) * (finished + options.bootstrap)
        + (min(rows_pass, sampled) + fixed) * _SHORT_RUN * (starts - 1)
        for pace in (_QUICK, _SLOW)
    )
    return low, high


def _timed(cohort: Cohort, share: float, parameters: Floats) -> tuple[float, Floats]:
    """The quicker of two passes over a share of the patterns, and what a pass sums."""
    patterns, times = cohort.patterns(share), []
    for _ in range(2):
        begun = perf_counter()
        statistics = patterns.statistics(parameters)
        times.append(perf_counter() - begun)
    return min(times), statistics
