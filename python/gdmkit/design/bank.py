"""A bank that grows: a linked model with the old model's items that its own form lacks."""

from collections.abc import Collection
from typing import TypeVar

from gdmkit.base import limits
from gdmkit.base.errors import InputError
from gdmkit.base.words import fold
from gdmkit.design.coding import Coding
from gdmkit.design.compiled import Compiled
from gdmkit.design.description import Description, Item, Selector

S = TypeVar("S", bound=Selector)


def banked_items(description: Description, base: Description) -> list[Item]:
    """The base's items that the model lacks, as anchors."""
    given = {fold(item.name) for item in description.items}
    groups = set(description.group_names)
    items = [
        item.model_copy(
            update={
                "anchored": True,
                "by_group": {group: values for group, values in item.by_group.items() if group in groups},
            }
        )
        for item in base.items
        if fold(item.name) not in given
    ]
    if len(given) + len(items) > limits.ITEMS:
        raise InputError(
            f"With --keep-bank the model would have {len(given) + len(items):,} items, and the limit is "
            f"{limits.ITEMS:,}. Leave it out."
        )
    return items


def with_bank(description: Description, base: Description) -> Description:
    """The model must be on the base's scale."""
    banked = banked_items(description, base)
    given = {fold(item.name): item.name for item in description.items}

    def for_the_form(rules: list[S]) -> list[S]:
        """A rule that names no item meant those of the form."""
        return [rule.model_copy(update={"items": rule.items or list(given.values())}) for rule in rules]

    constraints = description.constraints
    facets, anchored_levels = {}, {}
    for (facet, levels), known in zip(description.facets.items(), base.facets.values(), strict=True):
        facets[facet] = known | levels
        anchored_levels[facet] = [level for level in facets[facet] if level in known]
    old_ratings = (rating.partition("|") for rating in base.ratings)
    ratings = [f"{given.get(fold(item), item)}|{levels}" for item, _, levels in old_ratings]
    if banked:
        constraints = constraints.model_copy(
            update={key: for_the_form(getattr(constraints, key)) for key in ("fixed", "equal", "free")}
            | {"mean_slope": None, "mean_intercept": None}
        )
    return description.model_copy(
        update={
            "items": [*description.items, *banked],
            "facets": facets,
            "ratings": list(dict.fromkeys([*description.ratings, *ratings])),
            "constraints": constraints.model_copy(update={"anchored_levels": anchored_levels}),
            "coding": _with_keys(description.coding, base.coding, banked),
        }
    )


def without_bank(compiled: Compiled, given: Collection[str]) -> Compiled:
    """A fit's model of the items that were `given` to it."""
    description = compiled.description
    banked = {fold(item.name) for item in description.items if item.anchored and item.name not in given}
    if not banked:
        return compiled
    coding = description.coding
    key = coding.key and {item: options for item, options in coding.key.items() if fold(item) not in banked}
    changes = {
        "items": [item for item in description.items if fold(item.name) not in banked],
        "ratings": [rating for rating in description.ratings if fold(rating.partition("|")[0]) not in banked],
        "coding": coding.model_copy(update={"key": key}),
    }
    return Compiled(description.model_copy(update=changes), like=compiled)


def _with_keys(coding: Coding, base: Coding, banked: list[Item]) -> Coding:
    """A model that reads raw options can then read those of an old form too."""
    if not (coding.key and base.key):
        return coding
    wanted = {fold(item.name) for item in banked} - set(map(fold, coding.key))
    special = set(map(fold, [*coding.missing, *coding.omitted, *coding.not_reached]))
    keys = {
        item: options
        for item, options in base.key.items()
        if fold(item) in wanted and special.isdisjoint(map(fold, options))
    }
    return coding.model_copy(update={"key": coding.key | keys})
