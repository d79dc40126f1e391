"""The description of a model to fit, from its blueprint and what the responses turned out to hold."""

from collections.abc import Iterable
from typing import TypeVar

import numpy as np

from gdmkit.base.engine import VERSION
from gdmkit.base.errors import InputError
from gdmkit.base.problems import listing
from gdmkit.base.records import validated
from gdmkit.base.words import fold, number
from gdmkit.data.anchors import common_items, near_matches
from gdmkit.data.census import Census
from gdmkit.data.small_groups import small_groups
from gdmkit.design.coding import Coding
from gdmkit.design.custom import tabulate
from gdmkit.design.description import (
    ALL,
    FORMAT_VERSION,
    GUESS_PRIOR,
    MIN_UNIT,
    Constraints,
    Description,
    Group,
    GuessPrior,
    Item,
    Selector,
    Values,
)
from gdmkit.design.models import MODELS
from gdmkit.options.commands import FitOptions
from gdmkit.options.item_kinds import ItemKinds
from gdmkit.options.model_options import ModelOptions, by_name, spelled

S = TypeVar("S", bound=Selector)


def describe(model_options: ModelOptions, spec: FitOptions, census: Census, coding: Coding) -> Description:
    answered = np.flatnonzero(census.counts.any(axis=1)).tolist()
    columns: dict[str, list[int]] = {}
    for place in answered:
        columns.setdefault(
            census.items[place].split("|")[0] if coding.facets else census.items[place], []
        ).append(place)
    min_unit = spec.min_unit or (model_options.anchor.min_unit if model_options.anchor else MIN_UNIT)
    _refuse_small_named_groups(spec, census, min_unit)
    groups = groups_of(census, min_unit)
    items = _items(model_options, spec, census, columns, {group.name for group in groups})
    ratings = [census.items[place] for place in answered] if coding.facets else []
    facets, anchored = _facets(ratings, coding.facets, model_options.anchor)
    constraints = _constraints(spec, list(columns), [group.name for group in groups])
    values = {
        "format_version": FORMAT_VERSION,
        "gdmkit_version": VERSION,
        **{key: getattr(model_options, key) for key in Description.model_fields.keys() & vars(model_options)},
        "items": items,
        "scale": model_options.scale,
        "facets": facets,
        "ratings": ratings,
        "groups": groups,
        "min_unit": min_unit,
        "constraints": constraints.model_copy(
            update={"anchored_levels": anchored, "guess_prior": _guess_prior(spec, items)}
        ),
        "coding": census.coding,
    }
    return validated(Description, values)


def in_order(labels: Iterable[str]) -> list[str]:
    """Labels sorted as numbers if they all are, and otherwise as text."""
    ordered = sorted(labels)
    return ordered if None in map(number, ordered) else sorted(ordered, key=lambda label: number(label) or 0)


def _refuse_small_named_groups(spec: FitOptions, census: Census, min_unit: int) -> None:
    named = {fold(name) for rule in spec.free for name in rule.groups} | {fold(spec.reference_group or "")}
    if small := [label for label in small_groups(census, min_unit) if fold(label) in named]:
        raise InputError(
            f"The group {listing(small)} has fewer than {min_unit} examinees (`min_unit`), and so no "
            "parameters of its own. Name another in --reference-group or `free`."
        )


def groups_of(census: Census, min_unit: int) -> list[Group]:
    """The groups that have a weight and `min_unit` examinees, in order, each with its share."""
    weights = {
        label: size.weight for label, size in census.groups.items() if label is not None and size.weight
    }
    if ALL in weights and len(weights) > 1:
        raise InputError(
            f"A group cannot be called {ALL!r}: the results use that label for everybody. Rename it."
        )
    if small := set(small_groups(census, min_unit)):
        weights = {label: weight for label, weight in weights.items() if label not in small}
        if len(weights) == 1:
            weights = {}  # A model's only group holds everybody, and so cannot bear one label.
    total = sum(weights.values())
    return [Group(name=name, share=weights[name] / total) for name in in_order(weights)] or [
        Group(name=ALL, share=1)
    ]


def _items(
    model_options: ModelOptions,
    spec: FitOptions,
    census: Census,
    columns: dict[str, list[int]],
    groups: set[str],
) -> list[Item]:
    names = list(dict.fromkeys([*columns, *census.items]))
    kinds = ItemKinds(model_options, spec.item_models, names)
    designs = by_name(spec.designs, names, "designs", "item")
    anchors = {fold(item.name): item for item in model_options.anchor.items} if model_options.anchor else {}
    if model_options.anchor:
        for name, reason in common_items(list(columns), model_options.anchor, spec).items():
            if reason:
                del anchors[fold(name)]
    if both := [name for name in spec.designs if fold(name) in anchors]:
        raise InputError(f"`designs` names {listing(both)}, whose designs --anchor fixes. Take them out.")
    observed = (census.counts > 0).tolist()
    items = []
    for name, places in columns.items():
        row = census.q_rows[census.items[places[0]]] if model_options.q else None
        categories = max(census.categories[place] for place in places)
        used = [x for x in range(categories) if any(observed[place][x] for place in places)]
        if anchor := anchors.get(fold(name)):
            items.append(_anchored(anchor, name, kinds, row, used[-1], groups))
            continue
        # An item on which everybody has one score keeps a second, whose probability runs to its floor.
        used = used if len(used) > 1 else [*used, abs(used[0] - 1)]
        fields = kinds.fields(name, row, categories)
        terms = tabulate(name, designs[name], fields["q"], model_options.skills) if name in designs else None
        items.append(Item(**fields, unused=[x for x in range(categories) if x not in used], terms=terms))
    if model_options.anchor and not any(item.anchored for item in items):
        raise InputError(
            f"Nobody answered the anchor's items ({listing(item.name for item in anchors.values())}), so "
            f"nothing links the two scales. {near_matches(list(columns), model_options.anchor)}"
            "Check --anchor and the item names."
        )
    if idle := [
        skill.name for k, skill in enumerate(model_options.skills) if not any(item.q[k] for item in items)
    ]:
        raise InputError(
            f"Nobody answered an item that needs the skill {listing(idle)}. Remove its column from Q, or "
            "check --missing and --items."
        )
    _refuse_binary_models([item for item in items if item.categories > 2 and not item.steps])
    return items


def _refuse_binary_models(polytomous: list[Item]) -> None:
    if refused := [item for item in polytomous if not MODELS[item.model].polytomous]:
        model = refused[0].model
        takers = ", ".join(name for name, model in MODELS.items() if model.polytomous)
        suited = "gpcm, pcm, grm" if MODELS[model].family == "irt" else "gdm"
        raise InputError(
            f"The model {model} is for binary items, but these have scores above 1: "
            f"{listing(item.name for item in refused)}. Give them a model of their own with --polytomous "
            f"({suited} or sequential), or change --model or `item_models`. The models that take them are "
            f"{takers}."
        )


def _guess_prior(spec: FitOptions, items: list[Item]) -> GuessPrior | None:
    if spec.guess_prior == "none" or not any(MODELS[item.model].guesses for item in items):
        return None
    return spec.guess_prior or GUESS_PRIOR


def _anchored(
    anchor: Item, name: str, kinds: ItemKinds, row: int | None, highest: int, groups: set[str]
) -> Item:
    q = kinds.fields(name, row, anchor.categories)["q"]
    steps = kinds.step_rows(name, row, anchor.categories)
    if steps and anchor.steps and steps != anchor.steps:
        raise InputError(
            f"The steps of item {name!r} have the Q rows {steps} here, but {anchor.steps} in the anchor. "
            "Make them agree."
        )
    if q != anchor.q:
        raise InputError(
            f"Item {name!r} has the Q row {q} here, but {anchor.q} in the anchor. Make them agree."
        )
    if highest >= anchor.categories:
        raise InputError(
            f"Item {name!r} has a score of {highest}, but at most {anchor.categories - 1} in the anchor."
        )
    by_group = {group: values for group, values in anchor.by_group.items() if group in groups}
    return anchor.model_copy(
        update={"name": name, "anchored": True, "unbounded": False, "by_group": by_group}
    )


def _facets(
    ratings: list[str], facets: list[str], anchor: Description | None
) -> tuple[dict[str, Values], dict[str, list[str]]]:
    """Each level's severity, and the levels that keep the anchor's."""
    if odd := [rating for rating in ratings if rating.count("|") != len(facets)]:
        raise InputError(
            f"With --facet, a response column is named {'|'.join(['item', *facets])}, unlike {listing(odd)}. "
            "Rename them, or give a row for each rating with --long."
        )
    severities, anchored = {}, {}
    for at, facet in enumerate(facets):
        known = list(anchor.facets.values())[at] if anchor else {}
        levels = in_order({rating.split("|")[at + 1] for rating in ratings})
        severities[facet] = {level: known.get(level, 0.0) for level in levels}
        if kept := [level for level in levels if level in known]:
            anchored[facet] = kept
    return severities, anchored


def _constraints(spec: FitOptions, items: list[str], groups: list[str]) -> Constraints:
    def respelled(key: str, rule: S) -> S:
        update = {
            "items": [spelled(name, items, f"`{key}`", "item that was answered") for name in rule.items]
        }
        if hasattr(rule, "groups"):
            update["groups"] = [spelled(name, groups, "`free`", "group") for name in rule.groups]
        return rule.model_copy(update=update)

    if spec.free and len(groups) < 2:
        raise InputError(
            "--free gives groups item parameters of their own, but there is one group of `min_unit` "
            "examinees or more. Add --group."
        )
    return Constraints(
        monotone=bool(spec.monotone),
        fixed=[respelled("fixed", rule) for rule in spec.fixed],
        equal=[respelled("equal", rule) for rule in spec.equal],
        free=[respelled("free", rule) for rule in spec.free],
        mean_slope=spec.mean_slope,
        mean_intercept=spec.mean_intercept,
        prior=spec.prior,
        reference_group=spelled(spec.reference_group or groups[0], groups, "--reference-group", "group"),
    )
