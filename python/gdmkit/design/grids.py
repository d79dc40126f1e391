"""The grid on which continuous traits are integrated: the default, and one that is fine and wide enough.

A sum over points h apart errs, for a posterior of SD σ, in proportion to exp(−2π²σ²/h²) (the trapezoid rule;
Trefethen and Weideman, 2014). So a grid's *fineness* is σ/h. At worst a posterior SD is then off by 8% at .5,
by 3% at .55, by 0.4% at .65 and by 0.01% at .8. Here σ is that of one trait given the others, which bounds
the error in every direction."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gdmkit.base.engine import Floats
from gdmkit.base.errors import InputError
from gdmkit.base.problems import listing
from gdmkit.design.compiled import Compiled
from gdmkit.design.description import PROFILES, Description, Skill

_DEFAULTS = {1: (6, 61), 2: (5, 21), 3: (4.5, 15), 4: (4, 11), 5: (3.5, 8), 6: (3, 7)}
"""For each number of dimensions, how far the default grid reaches and how many points it has."""
_COARSEST = (3, 5)

_AIMS = ((0.8, 1000), (0.65, 2**17), (0.55, PROFILES))
"""Each fineness to aim for, with the most profiles that it is worth."""
_SLACK = 0.9
"""A grid that is this near to the aim stays."""
LEAST_FINENESS = _SLACK * _AIMS[-1][0]

_STEEPEST = 4.0
"""The most information that a score point counts for: that of a slope of 4. An item whose slope has run
off to infinity cuts a posterior, but does not narrow it."""
_MOST_PRECISION = 10.0
"""Likewise for the prior: that of two traits that correlate .95."""
_WIDEST = 3
"""A grid reaches at most this many times as far as the default."""

Form = Sequence[Sequence[int]]
"""The slots that somebody answered, as runs of a first slot and a length."""


class Span(NamedTuple):
    low: float
    high: float


def default_grid(dimensions: int) -> list[float]:
    reach, points = _DEFAULTS.get(dimensions, _COARSEST)
    return _points(Span(-reach, reach), points)


def _points(span: Span, count: int) -> list[float]:
    points: list[float] = np.linspace(span.low, span.high, count).round(12).tolist()
    return points


def whole_test(compiled: Compiled) -> list[Form]:
    return [[(0, sum(slot.variant.group is None for slot in compiled.slots))]]


def posterior_deviations(compiled: Compiled, parameters: Floats, forms: Sequence[Form]) -> Floats:
    """For each trait, the least posterior SD that any of the forms gives: 1 / √(information + precision)."""
    lattice = compiled.lattice
    traits = range(len(lattice.shape))
    prior = compiled.priors(parameters)[-1].reshape(-1, *lattice.shape).sum(axis=0)
    margins = [prior.sum(axis=tuple(other for other in traits if other != k)) for k in traits]
    information = []
    for of_slots in _information(compiled, parameters, margins):
        running = np.concatenate([np.zeros_like(of_slots[:1]), of_slots.cumsum(axis=0)])
        totals = (sum(running[first + length] - running[first] for first, length in form) for form in forms)
        information.append(max(map(np.max, totals), default=0))
    deviations: Floats = (np.array(information) + _precisions(lattice.scores, prior, margins)) ** -0.5
    return deviations


def _information(compiled: Compiled, parameters: Floats, margins: list[Floats]) -> list[Floats]:
    """For each trait, slots × classes × the gaps between its points: Fisher's 4 Σ_x (d√P_x / dθ)², which
    holds under any link. It is averaged over the item's other traits."""
    lattice = compiled.lattice
    shape = len(compiled.slots), compiled.description.classes
    tables = [np.zeros((*shape, points - 1)) for points in lattice.shape]
    for number, (slot, curves) in enumerate(zip(compiled.slots, compiled.curves(parameters), strict=True)):
        design = slot.variant.design
        roots = np.sqrt(curves[:, design.cell])
        roots = roots.reshape(design.classes, *(lattice.shape[k] for k in design.skills), -1)
        for axis, k in enumerate(design.skills, 1):
            changes = np.moveaxis((np.diff(roots, axis=axis) ** 2).sum(axis=-1), axis, 1)
            for other in reversed(design.skills):
                if other != k:
                    changes = changes @ margins[other]
            information = 4 * changes / np.diff(lattice.scores[k]) ** 2
            tables[k][number] = information.clip(max=_STEEPEST * (design.categories - 1))
    return tables


def _precisions(scores: list[Floats], prior: Floats, margins: list[Floats]) -> Floats:
    """The diagonal of the inverse of the traits' covariance."""
    count = len(scores)
    centred = np.ix_(*(points - points @ margin for points, margin in zip(scores, margins, strict=True)))
    covariance = np.array([[(prior * (first * second)).sum() for second in centred] for first in centred])
    precisions: Floats = np.diag(np.linalg.inv(covariance + 1e-6 * np.eye(count)))
    return precisions.clip(max=_MOST_PRECISION)


def fineness(description: Description, deviations: Floats) -> Floats:
    steps = [np.diff(skill.levels).max() for skill in description.skills]
    ratios: Floats = deviations / np.array(steps)
    return ratios


def _covering_spans(compiled: Compiled, parameters: Floats, least_share: float) -> list[Span]:
    """Each trait's span, widened where it cuts off the normal density of a group or a class."""
    description = compiled.description
    spans = [Span(skill.levels[0], skill.levels[-1]) for skill in description.skills]
    if compiled.family.engine_name != "normal":
        return spans
    reach = default_grid(len(spans))[-1]
    covered = min(0.75 * reach, 3)  # In SDs.
    explained = np.zeros(len(spans))
    if description.regression and description.conditional:
        coefficients = compiled.coefficients(parameters)
        products = np.frombuffer(description.regression.cross_products).reshape(coefficients.shape[1], -1)
        explained = (coefficients @ products * coefficients).sum(axis=1)
    for group, latent in np.ndindex(len(description.groups), description.classes):
        if description.groups[group].share * parameters[compiled.proportions(group)][latent] < least_share:
            continue
        values = parameters[compiled.distribution(group, latent)].tolist()
        for k, (low, high) in enumerate(spans):
            mean = values[k]
            deviation = math.sqrt(values[len(spans) + k] ** 2 + explained[k])
            if mean - covered * deviation < low:
                low = min(low, max(round(mean - 1.3 * covered * deviation, 1), -_WIDEST * reach))
            if mean + covered * deviation > high:
                high = max(high, min(round(mean + 1.3 * covered * deviation, 1), _WIDEST * reach))
            spans[k] = Span(low, high)
    return spans


def better_grid(
    compiled: Compiled, parameters: Floats, forms: Sequence[Form], least_share: float = 0
) -> list[Skill] | None:
    """The traits on a grid that suits the forms, or None if the present one does. It covers every group
    and class that has `least_share` of the examinees."""
    description = compiled.description
    deviations = posterior_deviations(compiled, parameters, forms)
    present = fineness(description, deviations)
    spans = _covering_spans(compiled, parameters, least_share)
    widened = [
        span != (skill.levels[0], skill.levels[-1])
        for span, skill in zip(spans, description.skills, strict=True)
    ]
    for aim, most in _AIMS:
        changed = (present < _SLACK * aim) | widened
        if not changed.any():
            return None
        counts = [
            max(points, math.ceil((span.high - span.low) * aim / deviation) + 1) if change else points
            for span, deviation, points, change in zip(
                spans, deviations, description.shape, changed, strict=True
            )
        ]
        if description.classes * math.prod(counts) <= most:
            return [
                Skill(name=skill.name, levels=_points(span, count)) if change else skill
                for skill, span, count, change in zip(description.skills, spans, counts, changed, strict=True)
            ]
    if present.min() >= LEAST_FINENESS:
        return None
    coarse = [
        name for name, value in zip(description.skill_names, present, strict=True) if value < LEAST_FINENESS
    ]
    raise InputError(
        f"The items measure {listing(coarse)} too precisely for any grid that can be afforded: it would need "
        f"{' × '.join(map(str, counts))} points, and the limit is {PROFILES // description.classes:,}. A "
        "coarser one distorts the means, variances and correlations. Take fewer traits at a time, with a "
        "Q-matrix of those alone: each trait by itself always works, and two at a time give the "
        "correlations. --levels takes a grid of your own, whatever its error."
    )


def regridded(description: Description, skills: list[Skill]) -> Description:
    """The model on another grid. Only a normal distribution keeps its values; any other has none."""
    if description.structure in ("normal", "independent"):
        return description.model_copy(update={"skills": skills})
    groups = [group.model_copy(update={"classes": []}) for group in description.groups]
    return description.model_copy(update={"skills": skills, "groups": groups})


def takes_any_grid(description: Description) -> bool:
    """Whether the levels only serve to integrate. A user's design is tabulated on them."""
    return description.continuous and not any(item.terms for item in description.items)
