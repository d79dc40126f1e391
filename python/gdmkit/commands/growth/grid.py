"""Whether the joint table can be afforded, and for traits the grid that covers every occasion."""

import math
from typing import NamedTuple

import numpy as np

from gdmkit.base import limits
from gdmkit.base.engine import Floats
from gdmkit.base.errors import InputError
from gdmkit.data.cohort import Cohort
from gdmkit.design import grids
from gdmkit.design.compiled import Compiled
from gdmkit.design.description import Description, Skill
from gdmkit.estimation.integration import longest_forms

_ALWAYS_JOINT = 16
_MOST_CELLS = 1024
"""Of a joint table of skills. Each is a parameter, and the errors take their square."""
_MOST_WITH_HIERARCHY = 1 << 14
_MOST_POINTS = 1 << 18
"""Of a joint table of traits, and sixteen times as many over all the groups."""
_MOST_CHAIN_PROFILES = 1 << 17
_ENGINE_ITEMS = 1 << 15
_AIMS = ((0.8, 5.0, 1 << 13), (0.65, 4.5, 1 << 16), (0.55, 4.0, _MOST_POINTS))
"""Each fineness (see design/grids), with its reach in SDs and the most points that it is worth."""
_OF_OTHER_OCCASIONS = 4.0
"""The precision that they add, in units of the population's: that of a correlation of .9."""


class Spread(NamedTuple):
    """Of the traits' mean posteriors under the model's own prior."""

    means: Floats
    deviations: Floats
    """Both occasions × traits."""
    correlations: Floats
    """Between the traits, within occasions."""


class Arrangement(NamedTuple):
    description: Description
    """The model, on the grid to use."""
    joint: bool
    spread: Spread | None
    """None for skills."""


def arrange(cohorts: list[Cohort], groups: int, students: int) -> Arrangement:
    compiled, occasions = cohorts[0].compiled, len(cohorts)
    if compiled.traits:
        arrangement = _of_traits(cohorts, groups)
    else:
        cells = int(compiled.lattice.admissible.sum()) ** occasions
        # With more cells than examinees the table is mostly noise, which would count as change.
        joint = cells <= _ALWAYS_JOINT or cells <= min(_MOST_CELLS, students / groups)
        if compiled.description.hierarchy:
            joint = cells <= _MOST_CELLS and compiled.lattice.size**occasions <= _MOST_WITH_HIERARCHY
        arrangement = Arrangement(compiled.description, joint, None)
    if len(compiled.slots) * occasions > _ENGINE_ITEMS:
        arrangement = arrangement._replace(joint=False)
    if not arrangement.joint:
        _vet_chain(arrangement.description, len(compiled.slots), groups, occasions)
    return arrangement


def _vet_chain(description: Description, slots: int, groups: int, occasions: int) -> None:
    lead = "The joint distribution over these occasions is too large, and a Markov chain"
    if description.hierarchy:
        raise InputError(
            f"{lead} cannot keep the model's hierarchy. Take two occasions at a time, or a model with no "
            "--hierarchy."
        )
    if math.prod(description.shape) > _MOST_CHAIN_PROFILES or max(description.shape) > limits.CATEGORIES:
        raise InputError(
            f"{lead} takes at most {_MOST_CHAIN_PROFILES:,} profiles, and {limits.CATEGORIES} levels of a "
            "skill. Take a model of fewer skills or levels."
        )
    if slots + groups * len(description.skills) * (occasions - 1) > _ENGINE_ITEMS:
        raise InputError(f"{lead} cannot hold the transitions of so many groups. Give them to --by instead.")


def _spread(cohorts: list[Cohort]) -> Spread:
    compiled = cohorts[0].compiled
    lattice = compiled.lattice
    points = np.array([scores[lattice.level(k)] for k, scores in enumerate(lattice.scores)])
    means, covariances = [], []
    for cohort in cohorts:
        statistics = cohort.patterns().statistics(compiled.parameters)
        by_group = statistics[1 : 1 + (len(compiled.description.groups) + 1) * lattice.size]
        totals = by_group.reshape(-1, lattice.size).sum(axis=0).clip(0)
        means.append(np.average(points, axis=1, weights=totals))
        covariances.append(
            np.atleast_2d(np.cov(points, aweights=totals, ddof=0)) + 1e-4 * np.eye(len(points))
        )
    pooled = np.mean(covariances, axis=0)
    scales = np.sqrt(pooled.diagonal())
    deviations = np.sqrt([covariance.diagonal() for covariance in covariances])
    return Spread(np.array(means), deviations, pooled / np.outer(scales, scales))


def _of_traits(cohorts: list[Cohort], groups: int) -> Arrangement:
    compiled, occasions = cohorts[0].compiled, len(cohorts)
    description, spread = compiled.description, _spread(cohorts)
    most = min(_MOST_POINTS, 16 * _MOST_POINTS // groups)
    if grids.takes_any_grid(description):
        candidates = [(_traits(compiled, cohorts, spread, *aim[:2]), aim[2]) for aim in _AIMS]
        sizes = [math.prod(len(trait.levels) for trait in traits) for traits, _ in candidates]
        for (traits, worth), size in zip(candidates, sizes, strict=True):
            if size**occasions <= min(worth, most):
                return Arrangement(grids.regridded(description, traits), True, spread)
        for (traits, worth), size in zip(candidates, sizes, strict=True):
            if size <= worth // 4 and all(len(trait.levels) <= limits.CATEGORIES for trait in traits):
                return Arrangement(grids.regridded(description, traits), False, spread)
    return Arrangement(description, compiled.lattice.size**occasions <= most, spread)


def _traits(
    compiled: Compiled, cohorts: list[Cohort], spread: Spread, fineness: float, reach: float
) -> list[Skill]:
    forms = [form for cohort in cohorts for form in longest_forms(cohort)]
    alone = grids.posterior_deviations(compiled, compiled.parameters, forms)
    steps = (alone**-2 + _OF_OTHER_OCCASIONS / spread.deviations.max(axis=0) ** 2) ** -0.5 / fineness
    lows = (spread.means - reach * spread.deviations).min(axis=0)
    highs = (spread.means + reach * spread.deviations).max(axis=0)
    return [
        Skill(name=name, levels=np.linspace(low, high, math.ceil((high - low) / step) + 1).round(6).tolist())
        for name, low, high, step in zip(compiled.lattice.names, lows, highs, steps, strict=True)
    ]
