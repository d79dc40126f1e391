"""Items and skills whose scores do not rise with the skills."""

from collections.abc import Iterator
from itertools import compress
from statistics import NormalDist

import numpy as np

from gdmkit.base.engine import Floats
from gdmkit.base.findings import Finding, concern, look
from gdmkit.base.problems import listing
from gdmkit.data.cohort import Cohort
from gdmkit.design.compiled import Slot
from gdmkit.design.description import Description
from gdmkit.design.starts import cell_abilities
from gdmkit.estimation.orientation import effects

_ZERO = 1e-3
"""A step in the predictor that counts as none. A fit stops a little short of a bound."""
_LEVEL = 0.01
"""The chance that any item is called reverse-keyed if no item is related to its skills."""
_USEFUL = 0.2
"""The least correlation of an item with its skills at which it is worth giving."""


def slope_findings(cohort: Cohort, fitted: Description, parameters: Floats) -> Iterator[Finding]:
    """`fitted` has each item's effective sample size."""
    compiled = cohort.compiled
    census = cohort.census
    # The slopes of an item on which everybody has one score are arbitrary.
    varied = set(compress(census.items, np.count_nonzero(census.counts, axis=1) > 1))
    needs = np.array([slot.variant.item.q for slot in compiled.slots])[:, None] != 0
    needs[[slot.column not in varied for slot in compiled.slots]] = False
    slopes = effects(compiled, parameters) * needs
    if backward := list(compress(compiled.lattice.names, (slopes.sum(axis=0) < -_ZERO).any(axis=0))):
        yield (
            concern(
                "reversed_skill",
                f"The slopes of {listing(backward)} sum to less than zero, and the model does not allow "
                "reversing the skill: a higher level means lower scores. Check the key and the Q-matrix.",
                backward,
            )
        )
    # A slope that the model fixes says nothing of the responses.
    held = [
        slot.variant.design.model.slopes == "unit" or slot.variant.item.anchored for slot in compiled.slots
    ]
    doubtful = (needs & (slopes < _ZERO)).any(axis=(1, 2)) | (needs.any(axis=(1, 2)) & held)
    limits = _upper_limits(cohort, fitted, parameters, np.flatnonzero(doubtful).tolist())
    if falling := [item for item, limit in limits.items() if limit < 0]:
        yield (
            concern(
                "reversed_items",
                "These items' scores fall as their skills rise, which is a negative slope: "
                f"{listing(falling, 20)}. Check whether they are reverse-keyed, and their Q rows.",
                falling,
            )
        )
    rising = {slot.variant.item.name for slot in compress(compiled.slots, (slopes >= _ZERO).any(axis=(1, 2)))}
    if idle := [item for item, limit in limits.items() if 0 <= limit < _USEFUL and item not in rising]:
        yield (
            look(
                "flat_items",
                f"These items' scores do not rise with their skills: {listing(idle, 20)}. Check their key "
                "and their Q rows.",
                idle,
            )
        )


def _upper_limits(
    cohort: Cohort, fitted: Description, parameters: Floats, slots: list[int]
) -> dict[str, float]:
    """For these slots' items, an upper confidence limit of the correlation r between the score and the sum
    of the item's skills, in the expected counts: r + z / √n, with Bonferroni's z over all the items."""
    if not slots:
        return {}
    compiled = cohort.compiled
    designs = [slot.variant.design for slot in compiled.slots]
    sizes = [design.classes * len(design.regressors) * design.categories for design in designs]
    counts = np.split(cohort.patterns().statistics(parameters)[-sum(sizes) :], np.cumsum(sizes)[:-1])
    products: dict[str, Floats] = {}
    weights: dict[str, float] = {}
    for number in slots:
        name = compiled.slots[number].variant.item.name
        products[name] = products.get(name, 0) + _products(cohort, compiled.slots[number], counts[number])
        weights[name] = weights.get(name, 0) + counts[number].sum()
    z = NormalDist().inv_cdf(1 - _LEVEL / len(fitted.items))
    effective = {item.name: item.examinees for item in fitted.items if not item.anchored}
    limits = {}
    for name, ((skills, both), (_, scores)) in products.items():
        if min(skills, scores) > 0:
            examinees = min(weights[name], effective.get(name) or np.inf)
            limits[name] = both / np.sqrt(skills * scores) + z / np.sqrt(examinees)
    return limits


def _products(cohort: Cohort, slot: Slot, counts: Floats) -> Floats:
    """The 2 × 2 sums of squares and products of the skills' sum and the score, within the latent classes."""
    design = slot.variant.design
    skills = cell_abilities(cohort.compiled, design, slot.variant.item.q).sum(axis=1)
    values = np.array([np.repeat(skills, design.categories), np.tile(range(design.categories), len(skills))])
    products = np.zeros((2, 2))
    for weights in counts.reshape(design.classes, -1):
        centred = values - (values @ weights / max(weights.sum(), 1e-300))[:, None]
        products += (centred * weights) @ centred.T
    return products
