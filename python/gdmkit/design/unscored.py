"""Field-test items, which count in nobody's result: the model without them."""

from collections.abc import Collection, Iterable
from typing import TypeVar

from gdmkit.base.errors import InputError
from gdmkit.base.problems import listing
from gdmkit.base.words import fold
from gdmkit.design.compiled import Compiled
from gdmkit.design.description import Selector
from gdmkit.design.parameters import selects

S = TypeVar("S", bound=Selector)


def unscored_items(compiled: Compiled, names: Iterable[str]) -> list[str]:
    """Those of the model's items that are named."""
    named = set(map(fold, names))
    return [item.name for item in compiled.description.items if fold(item.name) in named]


def rules_among(rules: Iterable[S], compiled: Compiled, items: Collection[str]) -> list[S]:
    """What these constraints say of some of the model's items."""
    variants = [variant for variant in compiled.items.variants if variant.item.name in items]
    return [
        rule.model_copy(update={"items": [name for name in rule.items if name in items]})
        for rule in rules
        if any(selects(rule, variant.item, name) for variant in variants for name in variant.design.names)
    ]


def without_unscored(compiled: Compiled, names: Iterable[str] | None = None) -> Compiled:
    """The model of the items that count. By default the others are those that it recorded."""
    description = compiled.description
    unscored = set(unscored_items(compiled, description.coding.unscored if names is None else names))
    if not unscored:
        return compiled
    items = [item for item in description.items if item.name not in unscored]
    for k, skill in enumerate(description.skill_names):
        if not any(item.q[k] for item in items) and any(item.q[k] for item in description.items):
            raise InputError(
                f"--unscored names every item that needs the skill {listing([skill])}, so nobody could get a "
                "result on it. Score some of them."
            )
    kept = {item.name for item in items}
    constraints = description.constraints
    rules = {
        key: rules_among(getattr(constraints, key), compiled, kept) for key in ("fixed", "equal", "free")
    }
    ratings = [rating for rating in description.ratings if rating.split("|")[0] in kept]
    facets = description.facets
    if not all(item.parameters for item in items):
        # A rater of field-test items alone cannot be estimated from the others.
        used = [{rating.split("|")[at] for rating in ratings} for at in range(1, len(facets) + 1)]
        facets = {
            facet: {level: severity for level, severity in severities.items() if level in levels}
            for (facet, severities), levels in zip(facets.items(), used, strict=True)
        }
    changes = {"items": items, "ratings": ratings, "facets": facets}
    changes["constraints"] = constraints.model_copy(update=rules)
    return Compiled(description.model_copy(update=changes), like=compiled)
