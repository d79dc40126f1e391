"""The priors that classify: each group's distribution, shrunk towards the pooled one.

A group's distribution is taken to be Dirichlet(κ m) around the pooled m. Its posterior mean is then
(N_g × its own estimate + κ m) / (N_g + κ), where N_g is the number of known profiles that would say as much
about the group as its responses do.
"""

from dataclasses import replace
from math import inf
from typing import NamedTuple

import numpy as np

from gdmkit.base import engine
from gdmkit.base.engine import Floats
from gdmkit.data.cohort import Cohort, Sample
from gdmkit.design.compiled import Compiled
from gdmkit.design.description import Description
from gdmkit.design.scoring import engine_rule

_MOST_CORRELATION = 0.5
_LEAST_CORRELATION = 1e-4
"""So a group of many thousands keeps its own distribution, however like the others it is."""


class Pooling(NamedTuple):
    likeness: float
    """κ."""
    shrinkages: list[float]
    """For each group, κ / (N_g + κ): the share of the pooled distribution in its scoring prior."""


def pooling(cohort: Cohort, parameters: Floats) -> Pooling:
    """κ by the method of moments, from a one-way analysis of variance of the posteriors under m.

    With r an examinee's posterior, u = (r − m) / √m and B = mean u uᵀ, two examinees of one group have
    E[u_i · u_j] = ρ tr(B²), where ρ = 1 / (1 + κ) is the correlation of their profiles."""
    compiled = cohort.compiled
    groups = len(compiled.description.groups)
    if groups == 1:
        return Pooling(inf, [0.0])
    sketch = np.zeros(1)
    moments = np.zeros((groups + 1, 3))
    sums = np.zeros((groups + 1, compiled.profiles))
    for shard_sketch, by_group in cohort.shards.gather(_departures, parameters):
        sketch = sketch + shard_sketch
        for group, (weight, squared_weight, squares, total) in by_group.items():
            moments[group] += weight, squared_weight, squares
            sums[group] += total
    trace_of_square = ((sketch / moments[:, 0].sum()) ** 2).sum()

    # Those of unknown group say nothing of how groups differ.
    weights, squared_weights, squares = moments[:-1].T
    shares = weights / weights.sum()
    between = ((sums[:-1] - np.outer(shares, sums[:-1].sum(axis=0))) ** 2).sum()
    # What an examinee's term, or a pair's, counts for in `between` once the grand mean is taken out.
    leverage = 1 - 2 * shares + shares @ shares
    by_chance = leverage @ squares
    pairs = leverage @ (weights**2 - squared_weights)
    least = min(_LEAST_CORRELATION, 0.1 / compiled.profiles)

    def likeness(directions: float) -> float:
        correlation = (between - by_chance) / (pairs * directions) if pairs * directions > 1e-9 else 0.0
        return float(1 / np.clip(correlation, least, _MOST_CORRELATION) - 1)

    # A distribution with few parameters can differ, and err, in only so many directions.
    directions = max(parameters_of_a_group(compiled), 1)
    kappa = likeness(min(trace_of_square, directions))
    # An eigenvalue of B is the share of a known profile's information that responses hold in its direction.
    information = min(squares.sum() / squared_weights.sum() / directions, 1)
    sizes = information * weights**2 / np.maximum(squared_weights, 1e-300)
    return Pooling(likeness(trace_of_square), (kappa / (sizes + kappa)).round(6).tolist())


def parameters_of_items(compiled: Compiled) -> int:
    """How many are free."""
    return int((compiled.lower < compiled.upper)[: len(compiled.items.values)].sum())


def parameters_of_a_group(compiled: Compiled) -> float:
    of_groups = compiled.free_parameters - parameters_of_items(compiled) + len(compiled.items.equalities)
    return of_groups / len(compiled.description.groups)


def _departures(
    sample: Sample, parameters: Floats
) -> tuple[Floats, dict[int, tuple[float, float, float, Floats]]]:
    return engine.departures(sample.compiled.engine, parameters, sample.responses)


def _with_shrinkages(description: Description, shrinkages: list[float]) -> Description:
    groups = [
        group.model_copy(update={"shrinkage": shrinkage})
        for group, shrinkage in zip(description.groups, shrinkages, strict=True)
    ]
    return description.model_copy(update={"groups": groups})


def under_shrinkages(cohort: Cohort, shrinkages: list[float]) -> Cohort:
    """The cohort, whose model now classifies with these."""
    if not any(shrinkages):
        return cohort
    compiled = Compiled(_with_shrinkages(cohort.compiled.description, shrinkages))
    return replace(cohort.changed(_under, compiled), compiled=compiled)


def _under(sample: Sample, compiled: Compiled) -> Sample:
    return replace(sample, compiled=compiled)


def changed_by_priors(cohort: Cohort, parameters: Floats) -> int | None:
    """How many examinees the pooled prior would classify otherwise. None if no group's prior classifies."""
    description = cohort.compiled.description
    if len(description.groups) == 1 or (description.continuous and description.classes == 1):
        return None
    if description.rule.scoring_prior == "pooled":
        return 0
    return round(sum(cohort.shards.gather(_changed, parameters)))


def _changed(sample: Sample, parameters: Floats) -> float:
    rule = engine_rule(sample.compiled.description)
    return engine.changed_by_priors(sample.compiled.engine, parameters, sample.responses, rule)
