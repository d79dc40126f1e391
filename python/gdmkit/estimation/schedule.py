"""The schedule of EM runs: short starts, then samples of a large file, then the whole file."""

import logging
import math
from dataclasses import dataclass

import numpy as np

from gdmkit.base import engine
from gdmkit.base.engine import Floats
from gdmkit.base.errors import GdmkitError
from gdmkit.data.cohort import Cohort, Patterns
from gdmkit.design.starts import Starts
from gdmkit.estimation.checkpoint import Checkpoint

log = logging.getLogger("gdmkit")

_SHORT_RUN = 40
"""The iterations that every one of several starts gets."""
_SAMPLE_RUN = 100
_SAMPLE_TOLERANCE = 5e-3
_SAMPLE_PRIOR = 4.0
"""A sample lacks rare profiles and responses, and EM would be slow to bring their probabilities back."""
_SAME_MAXIMUM = 0.1
"""Log-likelihoods this close, or 1e-6 an examinee, count as one maximum."""


@dataclass(frozen=True)
class SearchOptions:
    starts: int = 1
    seed: int = 1
    tolerance: float = 1e-4
    max_iterations: int = 2000


@dataclass(frozen=True)
class Estimate:
    parameters: Floats
    log_likelihood: float
    iterations: int
    converged: bool
    trace: list[float | None]
    """The log-likelihood of each pass over the whole file, also of those that were rejected."""
    finished: int = 1
    """The starts that were run to the end, and how many of them reached the best maximum."""
    reached: int = 1
    stalled: str | None = None
    """Why the search could not go on, if it could not."""


@dataclass(frozen=True)
class _Stage:
    patterns: Patterns
    tolerance: float
    prior: float
    whole: bool


def estimate(
    cohort: Cohort, search: SearchOptions, checkpoint: Checkpoint, start: Floats | None = None
) -> Estimate:
    """Maximise the likelihood. A `start` near the maximum takes the place of the starts and the samples."""
    try:
        return _Schedule(cohort, search, checkpoint).run(start)
    except KeyboardInterrupt:
        checkpoint.save()
        raise


class _Schedule:
    def __init__(self, cohort: Cohort, search: SearchOptions, checkpoint: Checkpoint) -> None:
        self.cohort, self.search, self.checkpoint = cohort, search, checkpoint
        self.model, self.prior = cohort.compiled.engine, cohort.compiled.description.constraints.prior

    def run(self, start: Floats | None) -> Estimate:
        search, whole = self.search, _Stage(self.cohort.patterns(), self.search.tolerance, self.prior, True)
        stages = [whole] if start is not None else [*self._samples(whole.patterns.count()), whole]
        starts = self._starts() if start is None else [start]
        runs = [self._begin(str(n), point, stages[0]) for n, point in enumerate(starts)]
        chosen = list(range(len(runs)))
        if len(runs) > 1:
            for n, run in enumerate(runs):
                self._iterate(run, stages[0], min(_SHORT_RUN, search.max_iterations), f"start {n + 1}: ")
            chosen = sorted(chosen, key=lambda n: -runs[n].objective)[: max(4, len(runs) // 5)]
        finished = [self._finish(n, runs[n], stages) for n in chosen]
        best, iterations = max(finished, key=lambda pair: pair[0].objective)
        if not math.isfinite(best.objective):
            raise GdmkitError(f"The fit could not begin: {best.stalled}.")
        examinees = self.cohort.census.examinees
        near = best.objective - max(_SAME_MAXIMUM / examinees, 1e-6)
        # A short run that is already there needs no finishing to count.
        others = [run for n, run in enumerate(runs) if n not in chosen and stages[0].whole]
        reached = sum(run.objective >= near for run in (*(run for run, _ in finished), *others))
        return Estimate(
            best.parameters,
            best.log_likelihood,
            iterations,
            best.converged,
            best.trace,
            len(finished),
            reached,
            best.stalled,
        )

    def _samples(self, patterns: float) -> list[_Stage]:
        """Ever larger samples of the patterns, if the file is many times what the parameters need."""
        enough = max(4000, 15 * self.cohort.compiled.free_parameters)
        halvings = math.floor(math.log2(patterns / enough)) if patterns > 4 * enough else 0
        steps = math.ceil(halvings / 4)
        shares = [0.5 ** round(halvings * step / steps) for step in range(steps, 0, -1)]
        tolerance, prior = max(self.search.tolerance, _SAMPLE_TOLERANCE), max(self.prior, _SAMPLE_PRIOR)
        return [_Stage(self.cohort.patterns(share), tolerance, prior, False) for share in shares]

    def _starts(self) -> list[Floats]:
        starts = Starts(self.cohort.compiled, self.cohort.counts())
        generators = (
            np.random.default_rng([self.search.seed, n]) if n else None for n in range(self.search.starts)
        )
        return [starts.draw(generator) for generator in generators]

    def _begin(self, name: str, start: Floats, stage: _Stage) -> engine.Em:
        return self.checkpoint.runs.setdefault(
            name, engine.Em(self.model, start, stage.tolerance, stage.prior)
        )

    def _finish(self, start: int, run: engine.Em, stages: list[_Stage]) -> tuple[engine.Em, int]:
        """The run on the whole file, and the iterations of all its stages."""
        label, used = f"start {start + 1}: " if self.search.starts > 1 else "", 0
        for number, stage in enumerate(stages):
            # Each stage has a run of its own, so that a resumed fit ranks the starts as they stood.
            following = run.restarted(stage.tolerance, stage.prior) if number else run.copy()
            run = self.checkpoint.runs.setdefault(f"{start}-{number}", following)
            left = self.search.max_iterations - used
            self._iterate(run, stage, max(left, 1) if stage.whole else min(_SAMPLE_RUN, left // 2), label)
            used += run.iterations
        return run, used

    def _iterate(self, run: engine.Em, stage: _Stage, limit: int, label: str) -> None:
        where = "" if stage.whole else " on a sample"
        while run.running and run.iterations < limit:
            run.advance(self.model, stage.patterns.statistics(run.point))
            log.debug(
                "%siteration %d%s, log-likelihood %.3f", label, run.iterations, where, run.log_likelihood
            )
            self.checkpoint.save_if_due()
