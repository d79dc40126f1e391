"""What a search for the maximum may do. Counted work decides, and never the clock.

Work is in rough nanoseconds of one core. It depends on the model and the distinct response patterns alone,
so neither the threads nor the cut into shards can change a search."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gdmkit.data.cohort import Cohort

ROUND = 4
"""The starts that run side by side, so that a cluster serves them in one exchange."""
MOST_FINISHED = 8
"""Of the maxima that the starts find, beside that of the plain start."""
PASSES_A_START = 30
"""About what a start takes on a clear problem."""
LONGEST_START = 100
"""The most passes that it takes after its annealing."""

_BUDGET = 3e9
"""For the further starts. Finishing their maxima may take half as much again."""
_LEAST_PROBE = 2000
_FEW_A_PARAMETER = 5
_SCOUT_PASSES = 10
"""So many passes of a scout may cost one over the whole file."""

# The work of a pass, from timing the fits of ECPE, the fraction data and the benchmarks' workloads.
_FOR_A_PASS = 60_000
_FOR_A_COUNT = 150
_FOR_A_GROUP_PROFILE = 100
_FOR_A_PATTERN_PROFILE = 0.8
_FOR_A_COEFFICIENT = 0.3
_FOR_A_RESPONSE = 1.5


@dataclass(frozen=True)
class SearchOptions:
    starts: int | None = 1
    """None leaves their number to the problem."""
    seed: int = 1
    tolerance: float = 1e-4
    max_iterations: int = 2000


class FurtherWork(NamedTuple):
    """What a search adds to the plain start."""

    probe_passes: float
    finished: int


@dataclass(frozen=True)
class SearchPlan:
    cohort: Cohort
    options: SearchOptions
    patterns: float
    """Roughly how many distinct response patterns there are."""

    @cached_property
    def samples(self) -> list[float]:
        """The ever larger shares of the patterns that a start is fitted to before the whole, if the file
        is many times what the parameters need."""
        enough = max(4000, 15 * self.cohort.compiled.free_parameters)
        halvings = math.floor(math.log2(self.patterns / enough)) if self.patterns > 4 * enough else 0
        steps = math.ceil(halvings / 4)
        return [0.5 ** round(halvings * step / steps) for step in range(steps, 0, -1)]

    @cached_property
    def scout(self) -> float | None:
        """The share of the patterns that finds the way between the passes over the whole file, if it is
        cheap enough. The more patterns it has for each parameter, the fewer of those passes are needed."""
        parameters = max(self.cohort.compiled.free_parameters, 1)
        wanted = max(4000, 50 * parameters, math.sqrt(2 * parameters * self.patterns))
        share: float = 0.5 ** max(math.floor(math.log2(max(self.patterns, 1) / wanted) + 0.25), 4)
        enough = share * self.patterns >= wanted / 2
        return share if enough and self.work(share) <= self.work(1) / _SCOUT_PASSES else None

    @cached_property
    def stages(self) -> list[float]:
        """The samples that a start goes through. A scout takes the place of those larger than its own."""
        if self.scout is None:
            return self.samples
        return [*(share for share in self.samples if share <= self.scout / 4), self.scout]

    @cached_property
    def probe(self) -> float:
        """The share of the patterns on which the further starts run."""
        share = self.samples[0] if self.samples else 1.0
        least = max(_LEAST_PROBE, 5 * len(self.cohort.compiled.items.values))
        while self.work(share) > _BUDGET / 1000 and share * self.patterns / 2 >= least:
            share /= 2
        return share

    def work(self, share: float) -> float:
        """Of one iteration on a share of the patterns."""
        compiled = self.cohort.compiled
        responses = self.cohort.census.responses_per_row
        counts = sum(
            design.classes * len(design.regressors) * design.categories
            for design in (slot.variant.design for slot in compiled.slots)
        )
        group_profiles = len(compiled.description.groups) * compiled.profiles
        tables = _FOR_A_PASS + _FOR_A_COUNT * counts + _FOR_A_GROUP_PROFILE * group_profiles
        pattern = _FOR_A_PATTERN_PROFILE * compiled.profiles + _FOR_A_RESPONSE * responses
        if coefficients := compiled.items.coefficients.stop - compiled.items.coefficients.start:
            pattern = 2 * pattern + _FOR_A_COEFFICIENT * coefficients
        return tables + share * self.patterns * pattern

    def probe_passes(self, plain_work: float) -> float:
        """How many passes the further starts may take by default, after a plain start of this much work."""
        return max(_BUDGET, plain_work / 2) / self.work(self.probe)

    def goes_beyond_one_start(self, plain_work: float) -> bool:
        if self.options.starts is not None:
            return self.options.starts > 1
        affordable = self.probe_passes(plain_work) >= (ROUND - 1) * PASSES_A_START / 2
        return affordable and self._may_have_several_maxima()

    def finishes(self, plain_work: float) -> int:
        """How many further maxima may be run to the end, if each takes what the plain start did."""
        return int(np.clip(_BUDGET / 2 // plain_work, 1, MOST_FINISHED))

    def further_work(self, passes: float, clear: bool) -> FurtherWork:
        """A forecast for a problem whose first starts all meet, or for one that takes all that it may.
        The plain start takes `passes` over the whole file."""
        plain_work = passes * self.work(1)
        if not self.goes_beyond_one_start(plain_work):
            return FurtherWork(0, 0)
        if clear:
            passes_a_start = min(passes, PASSES_A_START)
            if self.options.starts is None:
                return FurtherWork(min(self.agreeing * passes_a_start, self.probe_passes(plain_work)), 0)
            return FurtherWork((self.options.starts - 1) * passes_a_start, 0)
        if self.options.starts is None:
            probe_passes = min(self.probe_passes(plain_work), 2 * self.patience * LONGEST_START)
        else:
            probe_passes = self.options.starts * LONGEST_START
        return FurtherWork(probe_passes, self.finishes(plain_work))

    @property
    def agreeing(self) -> int:
        """So many independent starts at the best maximum make it likely that there is no better. With few
        examinees for the parameters, the widest maximum is often not the highest."""
        few = self.cohort.census.examinees < _FEW_A_PARAMETER * self.cohort.compiled.free_parameters
        return 4 * ROUND if few else ROUND

    @property
    def patience(self) -> int:
        """After so many starts with no higher maximum the default search ends."""
        description = self.cohort.compiled.description
        return 12 * (len(description.skills) + description.classes - 1)

    def _may_have_several_maxima(self) -> bool:
        compiled = self.cohort.compiled
        if compiled.description.classes > 1:
            return True
        of_items = slice(compiled.items.coefficients.start)
        if (
            compiled.items.lower[of_items] == compiled.items.upper[of_items]
            or not compiled.description.skills
        ):
            return False
        simple = all(len(variant.design.skills) <= 1 for variant in compiled.items.variants)
        return not (compiled.description.continuous and compiled.family.engine_name == "normal" and simple)
