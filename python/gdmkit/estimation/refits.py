"""Fits that restart from an estimate: for a replicate of the data, a changed model, or new groups."""

import numpy as np
from numpy.typing import NDArray

from gdmkit.base.engine import Floats
from gdmkit.data.cohort import Cohort
from gdmkit.data.describe import groups_of
from gdmkit.design.compiled import Compiled, Slot
from gdmkit.design.description import Constraints, Description
from gdmkit.estimation.checkpoint import Checkpoint
from gdmkit.estimation.schedule import Estimate, SearchOptions, estimate

_REVIVAL = 0.01
"""The share of a start's probabilities that is spread evenly: EM never leaves a probability of 0."""
_TRACE = 1e-9
"""The share that an empty profile is given, so that every cell has a mean."""
_STRUCTURE_STEPS = 10


def refit(cohort: Cohort, start: Floats, search: SearchOptions | None = None) -> Estimate:
    """The maximum next to an earlier estimate. It keeps that estimate's labels of skills and classes."""
    return estimate(cohort, search or SearchOptions(), Checkpoint(), _revived(cohort.compiled, start))


def _revived(compiled: Compiled, parameters: Floats) -> Floats:
    start = parameters.copy()
    classes = compiled.description.classes
    saturated = not compiled.family.names
    for group in range(len(compiled.description.groups)):
        proportions = compiled.proportions(group)
        start[proportions] += _REVIVAL * (1 / classes - start[proportions])
        for latent in range(classes if saturated else 0):
            profiles = compiled.distribution(group, latent)
            start[profiles] += _REVIVAL * (compiled.family.start - start[profiles])
    inside: Floats = start.clip(compiled.lower, compiled.upper)
    return inside


def carried_over(old: Compiled, parameters: Floats, new: Compiled) -> Floats:
    """A start next to an estimate, for a model of the same items, skills and groups, and of one class, that
    has other Q rows, item models or prerequisites."""
    start: Floats = new.parameters.copy()
    priors = old.priors(parameters)
    for before, after, curves in zip(old.slots, new.slots, old.curves(parameters), strict=True):
        was, design = before.variant.design, after.variant.design
        alike = (was.model, was.skills) == (design.model, design.skills)
        if alike and np.array_equal(was.regressors, design.regressors):
            start[after.indices] = parameters[before.indices]
        else:
            weights = (priors[-1] + _TRACE) * new.lattice.admissible
            start[after.indices] = _nearest(
                curves[0, _cells(old, before)], weights, _cells(new, after), after
            )
    for group, prior in enumerate(priors[:-1]):
        totals = (prior + _TRACE) * new.lattice.admissible * 1e6
        for _ in range(_STRUCTURE_STEPS if new.family.names else 1):
            start = new.engine.update_group(start, group, totals)
    return start


def _cells(compiled: Compiled, slot: Slot) -> NDArray[np.uint32]:
    """The item's cell in each profile."""
    design = slot.variant.design
    shape = [size if skill in design.skills else 1 for skill, size in enumerate(compiled.lattice.shape)]
    return np.broadcast_to(design.cell.reshape(shape), compiled.lattice.shape).ravel()


def _nearest(chances: Floats, weights: Floats, cells: NDArray[np.uint32], slot: Slot) -> Floats:
    """The item's parameters that come nearest to these chances, profiles × scores, by least squares."""
    design = slot.variant.design
    shares = np.bincount(cells, weights)
    means = np.column_stack([np.bincount(cells, weights * of_score) / shares for of_score in chances.T])
    means += _REVIVAL * (1 / design.categories - means)
    roots = np.sqrt(shares)[:, None]
    targets = (design.link.invert(means) - design.constant) * roots
    regressors = (design.regressors * roots[..., None]).reshape(targets.size, -1)
    return np.asarray(np.linalg.lstsq(regressors, targets.ravel())[0])


def frozen(description: Description) -> Description:
    """The model with its items and facets held at their values, so that only the distributions are free."""
    items = [item.model_copy(update={"anchored": True}) for item in description.items]
    levels = {facet: list(severities) for facet, severities in description.facets.items()}
    constraints = Constraints(prior=description.constraints.prior, anchored_levels=levels)
    return description.model_copy(update={"items": items, "constraints": constraints})


def regrouped(cohort: Cohort) -> Description:
    """The model for the groups in the responses. A new group starts as the model's largest."""
    description = cohort.compiled.description
    known = {group.name: group for group in description.groups}
    largest = max(description.groups, key=lambda group: group.share)
    groups = [
        group.model_copy(update={"classes": known.get(group.name, largest).classes})
        for group in groups_of(cohort.census, description.min_unit)
    ]
    names = {group.name for group in groups}
    constraints = description.constraints
    if names != known.keys():
        reference = description.reference_group if description.reference_group in names else None
        constraints = constraints.model_copy(update={"free": [], "reference_group": reference})
    items = [
        item.model_copy(update={"by_group": {g: values for g, values in item.by_group.items() if g in names}})
        for item in description.items
    ]
    return description.model_copy(update={"groups": groups, "items": items, "constraints": constraints})
