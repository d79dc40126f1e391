"""The global search: iterated local search (Lourenço, Martin and Stützle, 2003) on a probe of the data.

Starts run in rounds, each in a chain of its own. A chain begins with a fresh start, and goes on by moves from
its highest peak. It gives way to a new chain once it stops rising, unless it holds the best peak. Start n
depends only on the seed and on earlier rounds, so `--starts N` repeats a default search that tried N."""

import logging
import math
from dataclasses import dataclass

import numpy as np

from gdmkit.base import engine
from gdmkit.base.engine import Floats
from gdmkit.data.cohort import Patterns
from gdmkit.design.starts import Starts
from gdmkit.estimation.checkpoint import Checkpoint
from gdmkit.estimation.progress import Chain, Peak, Progress
from gdmkit.estimation.search_plan import LONGEST_START, ROUND, SearchPlan

log = logging.getLogger("gdmkit")

NEAR = 10.0
"""A maximum whose log-likelihood is within this of the best is its rival."""

_ANNEALING = ((0.25,), (2.0, 0.5), (4.0, 1.0, 0.25))
"""The priors that a start passes through, by turns. A prior smooths away the lesser maxima, and brings back
probabilities that had run to 0."""
_ANNEALING_RUN = 12
_ANNEALING_TOLERANCE = 1e-2
_MOST_SIDE_BY_SIDE = 10_000
"""With more parameters the starts run one by one, since each run keeps dozens of copies of them."""
_FAILURES = 5
"""A chain gives way after this many moves in a row have not raised it."""


@dataclass(frozen=True)
class Probe:
    patterns: Patterns
    examinees: float
    tolerance: float
    prior: float
    resolution: float
    """Peaks whose heights differ by no more count as one."""


class Exploration:
    def __init__(self, plan: SearchPlan, probe: Probe, starts: Starts, checkpoint: Checkpoint) -> None:
        self.plan = plan
        self.probe = probe
        self.starts = starts
        self.checkpoint = checkpoint
        self.model = plan.cohort.compiled.engine

    def run(self, plain: Floats, most_passes: float) -> Progress:
        """Start 0 is `plain`, the estimate from the regular start."""
        progress = self.checkpoint.progress
        while size := self._next_round(progress, most_passes):
            # An interrupt must leave the checkpoint with whole rounds.
            progress = progress.model_copy(deep=True)
            self._round(progress, size, plain)
            self.checkpoint.progress = progress
            self.checkpoint.save_if_due()
        return progress

    def _next_round(self, progress: Progress, most_passes: float) -> int:
        """How many starts it has: none once the search is over."""
        if (asked := self.plan.options.starts) is not None:
            return min(ROUND, asked - progress.tried)
        if not progress.tried:
            return ROUND
        quiet = progress.tried - progress.improved
        agreeing = progress.chains_at([progress.near[0].height], self.probe.resolution)
        # The more peaks there are, the less it means that several chains met.
        settled = agreeing >= self.plan.agreeing and quiet >= ROUND * (len(progress.heights) - 1)
        affordable = progress.passes * (1 + ROUND / progress.tried) <= most_passes
        return ROUND if affordable and not settled and quiet < self.plan.patience else 0

    def _round(self, progress: Progress, size: int, plain: Floats) -> None:
        self._end_chains(progress)
        numbers = range(progress.tried, progress.tried + size)
        points = []
        for place, number in enumerate(numbers):
            rng = np.random.default_rng([self.plan.options.seed, number])
            if chain := progress.chains.get(place):
                points.append(self.starts.moved(chain.peak.parameters, rng))
            else:
                points.append(self.starts.draw(rng) if number else plain)
        side_by_side = ROUND if len(plain) <= _MOST_SIDE_BY_SIDE else 1
        for first in range(0, size, side_by_side):
            places = range(first, min(first + side_by_side, size))
            runs = self._climb({place: points[place] for place in places}, numbers, progress)
            for place, run in runs.items():
                log.debug("start %d: log-likelihood %.3f", numbers[place] + 1, run.log_likelihood)
                progress.tried += 1
                if math.isfinite(run.objective):
                    height = run.objective * self.probe.examinees
                    peak = Peak(start=numbers[place], height=height, point=run.parameters.tobytes())
                    self._record(progress, place, peak)

    def _climb(self, points: dict[int, Floats], numbers: range, progress: Progress) -> dict[int, engine.Em]:
        """Anneals the starts at these places of a round, and runs them to their peaks."""
        priors = {place: self._annealing(numbers[place]) for place in points}
        for step in range(max(map(len, priors.values()))):
            annealing = {
                place: engine.Em(self.model, point, _ANNEALING_TOLERANCE, priors[place][step])
                for place, point in points.items()
                if step < len(priors[place])
            }
            progress.passes += self._iterate(list(annealing.values()), _ANNEALING_RUN)
            points = points | {place: run.parameters for place, run in annealing.items()}
        runs = {
            place: engine.Em(self.model, point, self.probe.tolerance, self.probe.prior)
            for place, point in points.items()
        }
        progress.passes += self._iterate(list(runs.values()), LONGEST_START)
        return runs

    def _annealing(self, number: int) -> list[float]:
        priors = _ANNEALING[number % len(_ANNEALING)] if number else ()
        return [prior for prior in priors if prior > self.probe.prior]

    def _iterate(self, runs: list[engine.Em], limit: int) -> int:
        """Advances the runs side by side, and returns how many passes they took."""
        for _ in range(min(limit, self.plan.options.max_iterations)):
            if not (running := [run for run in runs if run.running]):
                break
            engine.Em.advance_each(self.model, running, self.probe.patterns.statistics_for(running))
        return sum(run.iterations for run in runs)

    def _end_chains(self, progress: Progress) -> None:
        holder = max(progress.chains.values(), key=lambda chain: chain.peak.height, default=None)
        for place, chain in list(progress.chains.items()):
            # While all starts meet, fresh ones say more than moves do.
            if chain is holder and len(progress.heights) > 1:
                continue
            at_best = chain.peak.height >= progress.near[0].height - self.probe.resolution
            if at_best or chain.failures >= _FAILURES:
                progress.ended.append(chain.peak.height)
                del progress.chains[place]

    def _record(self, progress: Progress, place: int, peak: Peak) -> None:
        resolution = self.probe.resolution
        chain = progress.chains.get(place)
        if chain is None or peak.height > chain.peak.height + resolution:
            progress.chains[place] = Chain(peak=peak)
        else:
            chain.failures += 1
        if all(abs(peak.height - height) > resolution for height in progress.heights):
            if peak.height > max(progress.heights, default=-math.inf):
                progress.improved = progress.tried
            progress.heights.append(peak.height)
            peaks = sorted([*progress.near, peak], key=lambda other: -other.height)
            progress.near = [other for other in peaks if other.height >= peaks[0].height - NEAR]
