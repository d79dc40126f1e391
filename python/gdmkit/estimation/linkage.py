"""Whether the constraints put every booklet, group and rater on one fixed scale."""

from collections import Counter
from collections.abc import Hashable, Iterable
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from gdmkit.base.errors import InputError
from gdmkit.base.problems import listing
from gdmkit.data.cohort import Cohort
from gdmkit.design.compiled import Compiled, Slot
from gdmkit.design.scale import open_scales
from gdmkit.estimation.bounds import refuse_contradictions

Taken = NDArray[np.bool_]
"""Groups × slots: whether anybody who counts answered. The last row is for those of unknown group."""


def taken(cohort: Cohort) -> Taken:
    groups = len(cohort.compiled.description.groups)
    slots = len(cohort.compiled.slots)
    return cohort.sittings.exposure(groups + 1, slots).reshape(-1, slots) > 0


def refuse_unlinked(cohort: Cohort) -> None:
    compiled = cohort.compiled
    given = taken(cohort)
    refuse_contradictions(compiled)
    _refuse_open_scales(compiled)
    _refuse_cut_off(cohort, given)
    if compiled.description.constraints.free:
        _refuse_idle_parameters(compiled, given)
    if len(compiled.description.groups) > 1:
        for skill in compiled.traits:
            _refuse_drifting_groups(compiled, given[:-1], skill)
    _refuse_nested_facets(compiled, given[:-1])


def _refuse_open_scales(compiled: Compiled) -> None:
    description = compiled.description
    anchored = any(item.anchored for item in description.items)
    if not description.continuous or (compiled.family.engine_name == "normal" and not anchored):
        return
    origins, units = open_scales(compiled.items, 0)
    if not (origins or units):
        return
    names = listing(description.skill_names[k] for k in sorted({*origins, *units}))
    if anchored:
        raise InputError(
            f"The anchored items that were answered leave the scale of {names} unfixed, so it would not be "
            "the anchor's. Include anchored items that measure it."
        )
    needs = []
    if origins:
        several = len(description.skills) > 1
        needs.append("a `fixed` intercept on each dimension" if several else "--mean-intercept 0")
    if units:
        needs.append("--mean-slope 1")
    raise InputError(
        f"--structure {description.structure} on a fine grid leaves the scale of {names} unfixed: the "
        f"distribution can move along the grid. Fix the scale with {' and '.join(needs)}, or use --structure "
        "normal, or give a few --levels for located classes."
    )


def _refuse_cut_off(cohort: Cohort, given: Taken) -> None:
    """Refuse sets of items that no chain of examinees, or of anchors, puts on one scale."""
    slots = cohort.compiled.slots
    names = cohort.compiled.description.group_names
    sets = cohort.sittings.linked_items(len(slots))
    answered = np.flatnonzero(given.any(axis=0)).tolist()
    if len({sets[at] for at in answered}) == 1:
        return
    description = cohort.compiled.description
    equivalent = description.coding.equivalent_groups
    links = [(sets[at], _identity(slots[at])) for at in answered]
    # The forms that one population took are linked by its distribution. Latent classes are not: each form
    # could number them in its own way.
    if equivalent and description.classes == 1:
        populations = given[:-1] if len(names) > 1 else given.any(axis=0, keepdims=True)
        links += [(sets[at], ("group", group)) for group, at in np.argwhere(populations).tolist()]
    roots = _roots(links)
    main = Counter(roots[sets[at]] for at in answered).most_common(1)[0][0]
    if apart := [at for at in answered if roots[sets[at]] != main]:
        items = listing(dict.fromkeys(slots[at].column for at in apart))
        linked = np.delete(given, apart, axis=1)
        groups = [name for g, name in enumerate(names) if given[g].any() and not linked[g].any()]
        whose = f", and with them the groups {listing(groups)}" if groups else ""
        unfreed = " that --free does not name" if description.constraints.free else ""
        if description.classes > 1:
            remedy = "--equivalent-groups cannot match latent classes across forms."
        elif groups:
            remedy = "--equivalent-groups links only forms that one --group took."
        else:
            remedy = "If the forms went at random to one population, add --equivalent-groups."
        raise InputError(
            f"These items are cut off from the rest{whose}: {items}. Their booklets share no item with the "
            "others, directly or by a chain, so nothing puts them on one scale. Fit them apart, or add "
            f"common items{unfreed}. {remedy}"
        )


def _identity(slot: Slot) -> Hashable:
    """Slots that share a parameter are one item, whoever rates or takes it. Anchors share one scale."""
    variant = slot.variant
    shares = variant.group is None or len(variant.own) < len(variant.design.names)
    return None if variant.item.anchored and shares else (variant.item.name, shares or variant.group)


def _roots(pairs: Iterable[tuple[Hashable, Hashable]]) -> dict[Hashable, Hashable]:
    """For each first member of the pairs, a label shared by those that chains of second members join."""
    parents: dict[Hashable, Hashable] = {}
    firsts: dict[Hashable, Hashable] = {}

    def root(node: Hashable) -> Hashable:
        while parents.setdefault(node, node) != node:
            parents[node] = parents[parents[node]]
            node = parents[node]
        return node

    for node, link in pairs:
        parents[root(node)] = root(firsts.setdefault(link, node))
    return {node: root(node) for node in parents}


def _refuse_idle_parameters(compiled: Compiled, given: Taken) -> None:
    used = {at for number in np.flatnonzero(given.any(axis=0)) for at in compiled.slots[number].indices}
    for variant in compiled.items.variants:
        if any(at not in used and not compiled.items.is_fixed(at) for at in variant.indices[0]):
            who = f"group {variant.group!r}" if variant.group else "a group that keeps the common parameters"
            raise InputError(
                f"--free cannot apply to item {variant.item.name!r}: nobody in {who} answered it. In a spec, "
                "`free` can name the `groups` that get their own; leave out one that answered it."
            )


def _refuse_drifting_groups(compiled: Compiled, given: Taken, skill: int) -> None:
    """A group's mean needs a chain of common intercepts to a fixed scale, and its variance one of slopes."""
    description = compiled.description
    items = compiled.items
    measuring = [(at, slot.variant) for at, slot in enumerate(compiled.slots) if slot.variant.item.q[skill]]
    took = given[:, [at for at, _ in measuring]].any(axis=1)
    origins, units = open_scales(items, 0)
    # A user's terms have no slope by name, but tie a unit as one does.
    slopes = [v.slopes(0, skill) or {*v.indices[0]} - {*v.intercepts(0)} for _, v in measuring]
    kinds = (("intercept", [v.intercepts(0) for _, v in measuring], origins), ("slope", slopes, units))
    for kind, places, unheld in kinds:
        pairs = [(at, index) for (at, _), of_item in zip(measuring, places, strict=True) for index in of_item]
        slots, indices = np.array(pairs, dtype=int).reshape(-1, 2).T
        known = compiled.lower == compiled.upper
        reached = np.zeros(len(given), bool)
        if skill in unheld or not known[indices].any():
            reached[description.group_names.index(description.reference_group)] = True
        before = -1
        while before < reached.sum():
            before = int(reached.sum())
            known[indices[given[reached][:, slots].any(axis=0)]] = True
            reached |= given[:, slots[known[indices]]].any(axis=1)
        if adrift := list(compress(description.group_names, took & ~reached)):
            raise InputError(
                f"The scale of {description.skill_names[skill]!r} is unfixed in the groups "
                f"{listing(adrift)}: no chain of common {kind}s ties them to the reference group or to fixed "
                "ones. Free fewer parameters, add common items, or choose another --reference-group."
            )


def _refuse_nested_facets(compiled: Compiled, given: Taken) -> None:
    """A rater's severity cannot be told from the difficulty of items that only that rater scores."""
    description = compiled.description
    slots = compiled.slots
    answered = np.flatnonzero(given.any(axis=0)).tolist() if description.facets else []
    parts = {at: slots[at].column.split("|") for at in answered}
    anchored = description.constraints.anchored_levels
    for place, facet in enumerate(description.facets, 1):
        ties: dict[str, list[tuple[Hashable, Hashable]]] = {
            "item": [
                (parts[at][place], not slots[at].variant.item.anchored and parts[at][0]) for at in parts
            ],
            "group": [(parts[at][place], g) for at in parts for g in np.flatnonzero(given[:, at]).tolist()],
        }
        for at, other in enumerate(description.facets, 1):
            if other != facet:
                known = anchored.get(other, ())
                ties[other] = [
                    (rating[place], rating[at] not in known and rating[at]) for rating in parts.values()
                ]
        for other, pairs in ties.items():
            roots = _roots([*pairs, *((level, None) for level in anchored.get(facet, ()))])
            main = Counter(roots.values()).most_common(1)[0][0]
            if apart := [str(level) for level, root in roots.items() if root != main]:
                raise InputError(
                    f"These levels of {facet!r} share no {other} with the others, directly or by a chain: "
                    f"{listing(apart)}. Their severities cannot be told from the effects of the {other}s, "
                    "which leaves the scale unfixed. Add ratings that link them, or leave out --facet "
                    f"{facet}."
                )
