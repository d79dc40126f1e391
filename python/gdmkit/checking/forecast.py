"""How long a fit will take, from the time of a pass over a sample on this machine."""

from time import perf_counter

from gdmkit import engine
from gdmkit.cohort import Cohort
from gdmkit.design.starts import Starts
from gdmkit.engine import Floats
from gdmkit.spec import Spec

_ROWS, _ENTRIES = 50_000, 2e8
"""The timed sample has at most so many rows, and so many rows × profiles."""
_PASSES = (8, 150)
"""What most fits take from one start, counting a pass over a sample by its size."""
_SHORT_RUN = 40
_SCORING = (2, 12)
"""Classifying, the indices and the standard errors, in passes."""
_FIXED = (0.3, 1.5)
"""Seconds that do not grow with the file."""


def seconds(cohort: Cohort, options: Spec, starts: int, reading: float) -> tuple[float, float]:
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
        (1 + writing) * reading
        + others
        + scoring * rows_pass
        + (rows_pass + fixed) * min(passes, options.max_iterations) * (finished + options.bootstrap)
        + (min(rows_pass, sampled) + fixed) * _SHORT_RUN * (starts - 1)
        for writing, others, scoring, passes in zip((0.3, 2), _FIXED, _SCORING, _PASSES, strict=True)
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
