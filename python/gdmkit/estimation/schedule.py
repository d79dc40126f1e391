"""The schedule of a fit: the plain start, further starts on a probe, and the finishing of their best maxima.

A run to the end goes through ever larger samples of a large file, and then the whole."""

import logging
import math
from dataclasses import dataclass, field, replace
from functools import cache
from typing import NamedTuple

import numpy as np

from gdmkit.base import engine
from gdmkit.base.engine import Floats
from gdmkit.base.errors import GdmkitError
from gdmkit.data.cohort import Cohort
from gdmkit.design.starts import Starts
from gdmkit.estimation.checkpoint import Checkpoint
from gdmkit.estimation.exploration import NEAR, Exploration, Probe
from gdmkit.estimation.progress import Peak
from gdmkit.estimation.search_plan import SearchOptions, SearchPlan

__all__ = ["Estimate", "SearchOptions", "estimate"]

log = logging.getLogger("gdmkit")

_SAMPLE_RUN = 100
_SAMPLE_TOLERANCE = 5e-3
_SAMPLE_PRIOR = 4.0
"""A sample lacks rare profiles and responses, and EM would be slow to bring their probabilities back."""
_SAMPLE_RESOLUTION = 1e-3
"""For each examinee. Smaller differences between a sample's maxima are not those of the whole file."""
_PROBE_GAIN = 0.005
"""A further start stops once an iteration gains less."""
_PROBE_RESOLUTION = 0.3
_SAME_MAXIMUM = 0.1
"""Log-likelihoods this close, or 1e-6 an examinee, count as one maximum."""
_CUT_SHORT = 100
"""A fit that --max-iterations stops this early has no maximum for further starts to beat."""


@dataclass(frozen=True)
class Estimate:
    parameters: Floats
    log_likelihood: float
    iterations: int
    converged: bool
    trace: list[float | None]
    """The log-likelihood of each pass over the whole file, also of those that were rejected."""
    stalled: str | None = None
    """Why the search could not go on, if it could not."""
    tried: int = 1
    finished: int = 1
    """The starts that were run to the end."""
    reached: int = 1
    """The independent starts that came to the best maximum, at once or by moves."""
    rivals: list[Floats] = field(default_factory=list)
    """The parameters of the other maxima near the best."""


class _Finished(NamedTuple):
    estimate: Estimate
    height: float
    """The log-likelihood, with the log density of any prior."""
    work: float


def estimate(
    cohort: Cohort,
    search: SearchOptions,
    checkpoint: Checkpoint,
    start: Floats | None = None,
    name: str = "from",
) -> Estimate:
    """Maximise the likelihood. A `start` near the maximum takes the place of the starts and the samples,
    and the checkpoint knows its run by `name`."""
    try:
        schedule = _Schedule(cohort, search, checkpoint)
        return schedule.search() if start is None else schedule.finish(name, start, []).estimate
    except KeyboardInterrupt:
        checkpoint.save()
        raise


class _Schedule:
    def __init__(self, cohort: Cohort, options: SearchOptions, checkpoint: Checkpoint) -> None:
        self.cohort = cohort
        self.options = options
        self.checkpoint = checkpoint
        self.model = cohort.compiled.engine
        self.prior = cohort.compiled.description.constraints.prior
        self.patterns = cache(cohort.patterns)
        self.plan = SearchPlan(cohort, options, self.patterns(1.0).count())
        self.same = max(_SAME_MAXIMUM, 1e-6 * cohort.census.examinees)

    def search(self) -> Estimate:
        plan = self.plan
        starts = Starts(self.cohort.compiled, self.cohort.counts())
        plain = self.finish("plain", starts.draw(None), plan.stages)
        cut_short = plain.estimate.iterations >= self.options.max_iterations < _CUT_SHORT
        if not plan.goes_beyond_one_start(plain.work) or (cut_short and self.options.starts is None):
            return plain.estimate
        probe = self._probe()
        exploration = Exploration(plan, probe, starts, self.checkpoint)
        progress = exploration.run(plain.estimate.parameters, plan.probe_passes(plain.work))
        peaks = [peak for peak in progress.near if peak.start or self._has_left(plain, peak, probe)]
        runs = [plain]
        probed = [progress.heights[0]]
        for peak in _worth_finishing(peaks, plan.finishes(plain.work)):
            runs.append(
                self.finish(str(peak.start), peak.parameters, plan.stages, f"start {peak.start + 1}: ")
            )
            probed.append(peak.height)
        maxima = self._distinct(runs)
        best = maxima[0]
        winning = [
            at for at, run in zip(probed, runs, strict=True) if abs(run.height - best.height) <= self.same
        ]
        rivals = [run for run in maxima[1:] if run.height >= best.height - NEAR and run.estimate.converged]
        return replace(
            best.estimate,
            tried=progress.tried,
            finished=len(runs),
            reached=max(progress.chains_at(winning, probe.resolution), 1),
            rivals=[run.estimate.parameters for run in rivals],
        )

    def _has_left(self, plain: _Finished, peak: Peak, probe: Probe) -> bool:
        """Whether the plain start's estimate went on to another maximum on the probe. Next to the same
        maximum a sample gains about half the number of parameters."""
        before, after = map(probe.patterns.statistics, (plain.estimate.parameters, peak.parameters))
        by_chance = self.cohort.compiled.free_parameters if self.plan.probe < 1 else 0
        return bool(after[0] - before[0] > by_chance + probe.resolution)

    def _distinct(self, runs: list[_Finished]) -> list[_Finished]:
        """The first run to each maximum, the highest first. So where the plain start is as good as any,
        the result is that of one start, whatever the seed."""
        distinct: list[_Finished] = []
        for run in runs:
            if all(abs(run.height - other.height) > self.same for other in distinct):
                distinct.append(run)
        return sorted(distinct, key=lambda run: -run.height)

    def _probe(self) -> Probe:
        share = self.plan.probe
        examinees = share * self.cohort.census.examinees
        if share < 1:
            tolerance, prior = self._tolerance_and_prior(share)
            return Probe(self.patterns(share), examinees, tolerance, prior, _SAMPLE_RESOLUTION * examinees)
        tolerance = max(self.options.tolerance, min(math.sqrt(_PROBE_GAIN / examinees), _SAMPLE_TOLERANCE))
        return Probe(
            self.patterns(share), examinees, tolerance, self.prior, max(_PROBE_RESOLUTION, self.same)
        )

    def _tolerance_and_prior(self, share: float) -> tuple[float, float]:
        if share < 1:
            return max(self.options.tolerance, _SAMPLE_TOLERANCE), max(self.prior, _SAMPLE_PRIOR)
        return self.options.tolerance, self.prior

    def finish(self, name: str, start: Floats, samples: list[float], label: str = "") -> _Finished:
        """Runs a start through these shares of the patterns, and to the end on the whole."""
        shares = [*samples, 1.0]
        run = engine.Em(self.model, start, *self._tolerance_and_prior(shares[0]))
        iterations = 0
        work = 0.0
        for stage, share in enumerate(shares):
            if stage:
                run = run.restarted(*self._tolerance_and_prior(share))
            run = self.checkpoint.runs.setdefault(f"{name}-{stage}", run)
            left = self.options.max_iterations - iterations
            self._iterate(run, share, min(_SAMPLE_RUN, left // 2) if share < 1 else max(left, 1), label)
            iterations += run.iterations
            work += run.iterations * self.plan.work(share)
        if not math.isfinite(run.objective):
            raise GdmkitError(f"The fit could not begin: {run.stalled}.")
        result = Estimate(
            run.parameters, run.log_likelihood, iterations, run.converged, run.trace, run.stalled
        )
        return _Finished(result, run.objective * self.cohort.census.examinees, work)

    def _iterate(self, run: engine.Em, share: float, limit: int, label: str) -> None:
        where = " on a sample" if share < 1 else ""
        while run.running and run.iterations < limit:
            if share == 1 and self.plan.scout:
                self._scout(run, self.plan.scout)
            run.advance(self.model, *self.patterns(share).statistics_for([run]))
            log.debug(
                "%siteration %d%s, log-likelihood %.3f", label, run.iterations, where, run.log_likelihood
            )
            self.checkpoint.save_if_due()

    def _scout(self, run: engine.Em, share: float) -> None:
        """Lets a sample choose the run's next point, for as long as its choices prove good."""
        if scout := run.scout():
            while scout.scouting:
                scout.advance(self.model, self.patterns(share).statistics(scout.point) / share)
            run.follow(scout)


def _worth_finishing(peaks: list[Peak], most: int) -> list[Peak]:
    """The best peaks, and an even choice of the others: the best ones are often
    near kin, and a lower rival may disagree with them more."""
    if len(peaks) <= most:
        return peaks
    best = (most + 1) // 2
    others = np.linspace(len(peaks) - 1, best, most - best).round().astype(int)
    return [peaks[at] for at in [*range(best), *sorted(others)]]
