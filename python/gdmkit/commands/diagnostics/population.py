"""The examinees as the tests see them: the frozen items, and a distribution that each group can bear."""

from dataclasses import replace
from functools import cached_property
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from gdmkit.base import engine
from gdmkit.base.engine import Floats
from gdmkit.commands.diagnostics.curves import Curves, Places
from gdmkit.commands.diagnostics.testing import ratio
from gdmkit.data.cohort import Cohort, Sample, recast, sample_of
from gdmkit.design.compiled import Compiled
from gdmkit.estimation.checkpoint import Checkpoint
from gdmkit.estimation.refits import frozen, refit, regrouped
from gdmkit.estimation.schedule import SearchOptions, estimate

_GAIN = 1.0
"""The log-likelihood that new distributions must gain to take the place of the model's own."""
_NEW_SITTING = 0.05
"""A parameter gains at least 0.5 on average from other responses, and nothing from its own."""
PER_PARAMETER, _PER_ITEM = 10, 15
_GIVEN = 0.1
"""A group was given an item if more than this share of it answered."""
_DIRECTIONS, _PER_DIRECTION = 40, 50
"""Directions beyond the skills' own are added up to so many, and while each has so many examinees."""
_ENTRIES = 1 << 22
"""The most groups × item parameters × directions."""
_NEAR_MAXIMUM = SearchOptions(tolerance=1e-3, max_iterations=100)


class Stratum(NamedTuple):
    """Groups that the tests give one distribution."""

    groups: list[int]
    prior: Floats


class Population:
    """Arrays by group have a last entry for those whose group is unknown.

    A distribution that is estimated from a few examinees follows their chance responses, and over many
    groups the bias adds up (Neyman and Scott, 1948). So the small groups that took the same items form one
    stratum, with the mixture of their distributions. A large group is a stratum by itself."""

    def __init__(self, cohort: Cohort, calibration_prior: Floats, new_sitting: bool) -> None:
        self.cohort = cohort
        self.compiled = cohort.compiled
        self.sample = sample_of(cohort)
        self.curves = Curves(cohort.compiled)
        self.calibration_prior = calibration_prior
        """The distribution of the profiles in the model file."""
        self.new_sitting = new_sitting
        """Whether the parameters come from other responses, so that their error is independent of these."""
        self.examinees, squares, responses = _sums(self.sample, len(self.curves.priors))
        self.design_effects = ratio(squares, self.examinees)
        """Σw² / Σw: a sum of weights over this is an effective sample."""
        self.design_effect = float(squares.sum() / self.examinees.sum())
        self.test_length = float(responses.sum() / self.examinees.sum())
        self.directions = _directions(self.compiled, self.examinees.sum() / self.design_effect)
        self.strata = self._strata()
        self.pools = [stratum.groups for stratum in self.strata if len(stratum.groups) > 1]
        self.pooled = sorted(group for pool in self.pools for group in pool)
        self.priors = self.curves.priors.copy()
        for stratum in self.strata:
            self.priors[stratum.groups] = stratum.prior

    @property
    def unknown(self) -> int:
        return len(self.examinees) - 1

    @property
    def evaluated(self) -> tuple[engine.CoreModel, Floats, Floats]:
        """The model under the strata's priors, as the engine takes it."""
        return self.compiled.engine, self.compiled.parameters, self.priors.ravel()

    def _least(self, strata: int) -> float:
        """The effective sample that a stratum needs. With k parameters in a distribution, the bias of a
        statistic over G strata of n is about k √G / n standard deviations. M2 also needs each stratum to
        be large beside the test's length."""
        parameters = self.compiled.description.classes * len(self.compiled.family.start)
        parameters = max(min(parameters, len(self.curves.distinct)) - 1, self.directions.shape[1])
        return float(max(PER_PARAMETER * parameters * strata**0.5, _PER_ITEM * self.test_length))

    def _by_form(self, groups: list[int]) -> list[list[int]]:
        """The groups, sorted by the items that they were given."""
        if not groups:
            return []
        exposure = self.cohort.sittings.exposure(len(self.examinees), len(self.curves.designs))
        exposure = exposure.reshape(len(self.examinees), -1)
        forms: dict[bytes, list[int]] = {}
        for group in groups:
            forms.setdefault((exposure[group] > _GIVEN * self.examinees[group]).tobytes(), []).append(group)
        return list(forms.values())

    def _strata(self) -> list[Stratum]:
        sizes = ratio(self.examinees, self.design_effects).round(6)
        named = np.flatnonzero(sizes[:-1]).tolist()
        large = sizes >= self._least(len(named))
        forms = self._by_form([group for group in named if not large[group]])
        least = self._least(len(forms) + int(large[named].sum()))
        members = [[group] for group in named if large[group]]
        members += [form for form in forms if sizes[form].sum() >= least]
        if rest := [group for form in forms if sizes[form].sum() < least for group in form]:
            # If they are too few even together, they join the smallest stratum.
            if members and sizes[rest].sum() < least:
                members.sort(key=lambda groups: -sizes[groups].sum())
                rest += members.pop()
            members.append(sorted(rest))
        if sizes[-1]:
            members.append([self.unknown])
        priors = self.curves.priors
        return [
            Stratum(groups, self.examinees[groups] / self.examinees[groups].sum() @ priors[groups])
            for groups in sorted(members)
        ]

    def by_stratum(self, by_group: Floats) -> Floats:
        """The sums of a first axis of groups over each stratum."""
        return np.array([by_group[stratum.groups].sum(axis=0) for stratum in self.strata])

    @cached_property
    def stratified(self) -> Sample:
        """The examinees, each in the first group of their stratum."""
        if not self.pooled or self.sample.groups is None:
            return self.sample
        firsts = np.arange(len(self.examinees), dtype=np.uint16)
        for pool in self.pools:
            firsts[pool] = pool[0]
        return replace(self.sample, groups=firsts[self.sample.groups])

    def calibration_size(self, slot: int) -> float:
        """The effective sample behind an item's saved parameters, or infinity if the model gives none."""
        return self.compiled.slots[slot].variant.item.examinees or np.inf

    def inflation(self, slot: int, examinees: Floats | float) -> Floats | float:
        """The most by which the saved parameters' error multiplies the variance of an item's residuals."""
        return 1 + examinees / self.calibration_size(slot) if self.new_sitting else 1.0

    def refitted(self) -> "Population":
        """The same examinees, with the items estimated from their responses too."""
        maximum = refit(self.cohort, self.compiled.parameters, _NEAR_MAXIMUM)
        cohort = recast(self.cohort, Compiled(self.compiled.described(maximum.parameters)))
        return Population(cohort, self.calibration_prior, new_sitting=False)


def _is_new_sitting(given: Cohort) -> bool:
    """Whether a few steps of EM from the saved parameters gain what they would on other responses."""
    steps = estimate(given, SearchOptions(max_iterations=2), Checkpoint(), given.compiled.parameters)
    saved = steps.trace[0]
    return saved is None or steps.log_likelihood - saved > _NEW_SITTING * given.compiled.free_parameters


def populate(given: Cohort) -> tuple[Population, bool]:
    """The examinees under a model whose groups are their own, and whether those estimates converged."""
    saved = given.compiled
    new_sitting = _is_new_sitting(given)
    description = regrouped(given)
    converged = True
    if new_sitting or description.group_names != saved.description.group_names:
        held = recast(given, Compiled(frozen(description)))
        maximum = refit(held, held.compiled.parameters)
        converged = maximum.converged
        if maximum.log_likelihood > held.log_likelihood() + _GAIN:
            groups = held.compiled.described(maximum.parameters).groups
            description = description.model_copy(update={"groups": groups})
    cohort = recast(given, Compiled(description))
    return Population(cohort, saved.priors(saved.parameters)[-1], new_sitting), converged


def groups_of_rows(sample: Sample) -> Places:
    return np.zeros(len(sample.ids), np.intp) if sample.groups is None else sample.groups.astype(np.intp)


def _sums(sample: Sample, groups: int) -> list[Floats]:
    """Each group's Σw, Σw² and weighted number of responses, over those who answered something."""
    answered = sample.scores.answered()
    weights = np.ones(len(answered)) if sample.weights is None else sample.weights
    counted = weights * (answered > 0)
    if sample.frequencies is not None:
        counted *= sample.frequencies
    places = groups_of_rows(sample)
    return [np.bincount(places, counted * factor, groups).astype(float) for factor in (1, weights, answered)]


def skill_scores(compiled: Compiled) -> list[Floats]:
    """Each skill's standardised level in each profile, and an indicator of each latent class but one."""
    lattice = compiled.lattice
    profiles = np.arange(compiled.profiles)
    columns = [
        ((scores - scores.mean()) / scores.std())[lattice.level(k, profiles)]
        for k, scores in enumerate(lattice.scores)
    ]
    latent = profiles // lattice.size
    return columns + [(latent == m).astype(float) for m in range(1, compiled.description.classes)]


def _directions(compiled: Compiled, examinees: float) -> Floats:
    """Profiles × the functions in whose means distributions are allowed to differ: the skills, and as
    many of their products, of up to three factors, as the sample can bear."""
    shape = compiled.lattice.shape
    columns = skill_scores(compiled)
    skills = columns[: len(shape)]
    columns += [skills[k] ** 2 for k, levels in enumerate(shape) if levels > 2]
    room = min(_DIRECTIONS, examinees / _PER_DIRECTION)
    memory = _ENTRIES / (len(compiled.description.groups) * len(compiled.items.values))
    for degree in (2, 3):
        products = [
            factors
            for factors in combinations_with_replacement(range(len(shape)), degree)
            if all(factors.count(k) < shape[k] for k in factors) and factors != (factors[0],) * 2
        ]
        if len(columns) + len(products) <= min(room, memory):
            columns += [np.prod([skills[k] for k in factors], axis=0) for factors in products]
        elif products and len(columns) + 1 <= room:
            # The product that matters most, since groups mostly differ in all the skills together.
            columns.append(np.mean(skills, axis=0) ** degree)
    return np.reshape(columns, (len(columns), compiled.profiles)).T
