"""The frozen items, with the distributions of the groups that sat them."""

from dataclasses import replace

from gdmkit.base import engine
from gdmkit.base.engine import Floats
from gdmkit.data.census import group_codes
from gdmkit.data.cohort import Cohort, Sample
from gdmkit.data.describe import groups_of
from gdmkit.data.shards import Local
from gdmkit.design.compiled import Compiled
from gdmkit.design.description import Constraints, Description
from gdmkit.estimation.schedule import refit

_SPREAD = 0.01
"""The share of a start that goes to all profiles alike: EM cannot bring back one that has died out."""
_GAIN = 1.0
"""The log-likelihood that new distributions must gain to take the place of the model's own."""


def sample_of(cohort: Cohort) -> Sample:
    """The examinees, who are all in this process."""
    assert isinstance(cohort.shards, Local)
    sample: Sample = cohort.shards.value
    return sample


def recast(cohort: Cohort, compiled: Compiled) -> Cohort:
    """The same examinees under another model of the same response columns."""
    return replace(cohort.changed(_renumbered, compiled), compiled=compiled)


def _renumbered(sample: Sample, compiled: Compiled) -> Sample:
    names, scores = compiled.description.group_names, sample.scores
    groups = group_codes(sample.labels, names) if sample.labels is not None and len(names) > 1 else None
    places = {(slot.column, slot.variant.group): place for place, slot in enumerate(compiled.slots)}
    columns = [slot.column for slot in sample.compiled.slots]
    own: dict[tuple[int, int], int | None] = {
        (old, number): places[column, name]
        for number, name in enumerate(names)
        for old, column in enumerate(columns)
        if (column, name) in places
    }
    common: list[int | None] = [places[column, None] for column in columns]
    if own or common != list(range(len(common))):
        scores = engine.Responses(scores, groups, None, None).renumbered(common, own)
    return replace(sample, compiled=compiled, scores=scores, groups=groups)


def log_likelihood(cohort: Cohort) -> float:
    return float(cohort.patterns().statistics(cohort.compiled.parameters)[0])


def repopulated(cohort: Cohort) -> tuple[Cohort, bool]:
    """The cohort under a model whose groups are its own, and whether their estimates converged."""
    description = _regrouped(cohort)
    held = Constraints(prior=description.constraints.prior, anchored_levels=_levels(description))
    items = [item.model_copy(update={"anchored": True}) for item in description.items]
    frozen = recast(cohort, Compiled(description.model_copy(update={"items": items, "constraints": held})))
    found = refit(frozen, _start(frozen.compiled))
    if found.log_likelihood > log_likelihood(frozen) + _GAIN:
        groups = frozen.compiled.described(found.parameters).groups
        description = description.model_copy(update={"groups": groups})
    return recast(cohort, Compiled(description)), found.converged


def _levels(description: Description) -> dict[str, list[str]]:
    return {facet: list(levels) for facet, levels in description.facets.items()}


def _regrouped(cohort: Cohort) -> Description:
    """The model for the groups in the responses. A new group starts as the model's largest."""
    description = cohort.compiled.description
    known = {group.name: group for group in description.groups}
    largest = max(description.groups, key=lambda group: group.share)
    groups = [
        group.model_copy(update={"classes": known.get(group.name, largest).classes})
        for group in groups_of(cohort.census)
    ]
    names, constraints = {group.name for group in groups}, description.constraints
    if names != known.keys():
        reference = description.reference_group if description.reference_group in names else None
        constraints = constraints.model_copy(update={"free": [], "reference_group": reference})
    items = [
        item.model_copy(update={"by_group": {g: own for g, own in item.by_group.items() if g in names}})
        for item in description.items
    ]
    return description.model_copy(update={"groups": groups, "items": items, "constraints": constraints})


def _start(compiled: Compiled) -> Floats:
    start, description = compiled.parameters.copy(), compiled.description
    for group in range(len(description.groups)):
        proportions = compiled.proportions(group)
        start[proportions] += _SPREAD * (1 / description.classes - start[proportions])
        for latent in range(description.classes):
            own = compiled.distribution(group, latent)
            start[own] += _SPREAD * (compiled.family.start - start[own])
    inside: Floats = start.clip(compiled.lower, compiled.upper)
    return inside
