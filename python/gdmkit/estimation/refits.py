"""Fits that restart from an estimate: for a replicate of the data, or for new groups under frozen items."""

from gdmkit.base.engine import Floats
from gdmkit.data.cohort import Cohort
from gdmkit.data.describe import groups_of
from gdmkit.design.compiled import Compiled
from gdmkit.design.description import Constraints, Description
from gdmkit.estimation.checkpoint import Checkpoint
from gdmkit.estimation.schedule import Estimate, SearchOptions, estimate

_REVIVAL = 0.01
"""The share of a start's probabilities that is spread evenly: EM never leaves a probability of 0."""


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
