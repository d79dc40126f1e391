"""Models in which the skills are matters of degree. If one fits better, it says how a retest would go."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gdmkit.base import engine
from gdmkit.base.engine import Floats
from gdmkit.data.cohort import Cohort, sample_of
from gdmkit.data.shards import Local
from gdmkit.design.compiled import Compiled
from gdmkit.design.description import ALL, Description, Group, Item, Skill
from gdmkit.estimation.checkpoint import Checkpoint
from gdmkit.estimation.schedule import SearchOptions, estimate
from gdmkit.measures.scoring_priors import parameters_of_a_group, parameters_of_items

_POINTS = {1: 17, 2: 9, 3: 7, 4: 5, 5: 5, 6: 5, 7: 5, 8: 5}
"""The grid points of each trait, by the number of traits. More traits than these are not tried. With four
points a retest rate came out .02 too high, and with three .05 too low."""
_SEARCH = SearchOptions(tolerance=0.01, max_iterations=40)


class Rival(NamedTuple):
    compiled: Compiled
    parameters: Floats
    merit: float
    """The log-likelihood less the number of parameters: minus half of Akaike's criterion."""


def one_trait(sampled: Cohort) -> Cohort:
    """The same examinees under a 2PL or GPCM."""
    return _under_traits(sampled, np.ones((len(sampled.compiled.slots), 1)))


def trait_for_each_skill(sampled: Cohort, most_cycles: float) -> Cohort | None:
    """None if the skills are too many, or a pass would cost more. Scattered responses make it dear."""
    needs = np.array([slot.variant.item.q for slot in sampled.compiled.slots]) != 0
    if needs.shape[1] not in _POINTS:
        return None
    cohort = _under_traits(sampled, needs)
    blocks = engine.Blocks(cohort.compiled.engine, sample_of(cohort).responses, 1.0)
    return cohort if blocks.cycles <= most_cycles else None


def better_rival(sampled: Cohort, parameters: Floats, share: float, rivals: list[Cohort]) -> Rival | None:
    """The best of the rivals, if it beats the fit. `sampled` is this `share` of the examinees who gave
    the fit's `parameters`.

    All are judged without the groups, which do not bear on how an examinee's answers go together."""
    compiled, sample = sampled.compiled, sample_of(sampled)
    assert sample.weights is not None
    effective_share = 1 / float(np.mean(sample.weights**2))
    unknown = np.full(len(sample.ids), len(compiled.description.groups), np.uint16)
    pooled = replace(sampled, shards=Local(replace(sample, groups=unknown)))
    log_likelihood = pooled.patterns().statistics(parameters)[0]
    # A profile that the fit leaves empty has cost it no parameter.
    occupied = (compiled.priors(parameters)[-1] * len(sample.ids) / share > 0.5).sum()
    cost = parameters_of_items(compiled) + min(parameters_of_a_group(compiled), occupied)

    best = Rival(compiled, parameters, effective_share * log_likelihood - share * cost)
    for cohort in rivals:
        rival = cohort.compiled
        fitted = estimate(cohort, _SEARCH, Checkpoint())
        merit = effective_share * fitted.log_likelihood - rival.free_parameters
        if merit > best.merit:
            best = Rival(rival, fitted.parameters, merit)
    return None if best.compiled is compiled else best


def _under_traits(sampled: Cohort, q: Floats) -> Cohort:
    rival = Compiled(_traits(sampled.compiled, q))
    return Cohort(rival, sampled.census, Local(replace(sample_of(sampled), compiled=rival, groups=None)))


def _traits(compiled: Compiled, q: Floats) -> Description:
    """Normal traits, and an item for each of the engine's."""
    points = _POINTS[q.shape[1]]
    # Wider with more points, as the nodes of a Gauss–Hermite rule are.
    grid = np.linspace(-1, 1, points) * np.sqrt(points - 1)
    items = [
        Item(name=str(number), model="gpcm", categories=item.categories, unused=item.unused, q=row)
        for number, (item, row) in enumerate(
            zip((slot.variant.item for slot in compiled.slots), q.astype(float).tolist(), strict=True)
        )
    ]
    return Description(
        format_version=compiled.description.format_version,
        gdmkit_version=compiled.description.gdmkit_version,
        model="gpcm",
        skills=[Skill(name=f"trait_{k + 1}", levels=grid.tolist()) for k in range(q.shape[1])],
        continuous=True,
        structure="normal",
        items=items,
        groups=[Group(name=ALL, share=1)],
    )
