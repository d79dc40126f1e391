"""Whether the Q-matrix and the booklets can identify a model."""

from collections import Counter
from math import log

import numpy as np

from gdmkit.cohort import Cohort
from gdmkit.design.compiled import Compiled
from gdmkit.errors import InputError
from gdmkit.io.problems import listing

_HANDFUL = 30


def refuse_unlinked(cohort: Cohort) -> None:
    """Refuse sets of items that no chain of examinees, or of anchors, puts on one scale."""
    slots, names = cohort.compiled.slots, cohort.compiled.description.group_names
    sets = np.array(cohort.sittings.linked_items(len(slots)))
    exposure = cohort.sittings.exposure(len(names) + 1, len(slots)).reshape(-1, len(slots))
    given = np.flatnonzero(exposure.any(axis=0))
    # Slots that share a parameter are one item, whoever rates it or takes it; anchors all share the scale.
    firsts: dict[object, int] = {}
    for at in given if len(set(sets[given])) > 1 else ():
        variant = slots[at].variant
        shares = variant.group is None or len(variant.own) < len(variant.form.names)
        key = None if variant.item.anchored and shares else (variant.item.name, shares or variant.group)
        sets[sets == sets[at]] = sets[firsts.setdefault(key, at)]
    main = Counter(sets[given].tolist()).most_common(1)[0][0]
    if len(apart := given[sets[given] != main]):
        items = listing(dict.fromkeys(slots[at].column for at in apart))
        linked = exposure[:, sets == main].any(axis=1)
        groups = [name for g, name in enumerate(names) if exposure[g].any() and not linked[g]]
        whose = f", and with them the groups {listing(groups)}" if groups else ""
        raise InputError(
            f"These items are cut off from the rest{whose}: {items}. Their booklets share no item with the others, "
            "directly or by a chain, so nothing puts them on one scale. Fit them apart, or add common items."
        )


def design_warnings(compiled: Compiled) -> list[str]:
    """What the Q-matrix leaves undecided, whatever the data."""
    description, skills = compiled.description, compiled.description.skill_names
    needs = np.array([item.q for item in description.items]).reshape(len(description.items), -1) != 0
    warnings = []
    together: dict[bytes, list[str]] = {}
    for skill, column in zip(skills, needs.T, strict=True):
        together.setdefault(column.tobytes(), []).append(skill)
    for names in together.values():
        if len(names) > 1:
            warnings.append(
                f"The skills {listing(names)} always occur together, so no item tells them apart."
            )
    if few := [skill for skill, count in zip(skills, needs.sum(axis=0), strict=True) if count < 3]:
        warnings.append(
            f"The Q-matrix cannot identify the model: fewer than three items measure {listing(few)}."
        )
    admissible = int(compiled.lattice.admissible.sum())
    if compiled.equivalence_classes < admissible:
        warnings.append(
            f"The Q-matrix is incomplete, and cannot identify every profile: the {admissible:,} profiles form "
            f"{compiled.equivalence_classes:,} equivalence classes, within which {listing(confounded(compiled))} "
            "cannot be told apart. A class's probability is split equally under the saturated structure."
        )
    patterns = sum(log(slot.variant.item.categories) for slot in compiled.slots) + log(
        len(description.groups)
    )
    if log(compiled.free_parameters + 1) > patterns + 1e-9:
        warnings.append(
            f"The data cannot identify the model: it has {compiled.free_parameters:,} parameters, more than there "
            "are response patterns."
        )
    return warnings


def confounded(compiled: Compiled) -> list[str]:
    """The skills whose levels differ within some equivalence class."""
    lattice = compiled.lattice
    profiles = np.flatnonzero(lattice.admissible)
    _, firsts, classes = np.unique(compiled.equivalence[profiles], return_index=True, return_inverse=True)
    levels = (lattice.level(k, profiles) for k in range(len(lattice.names)))
    return [
        name
        for name, level in zip(lattice.names, levels, strict=True)
        if (level != level[firsts][classes]).any()
    ]


def size_warnings(cohort: Cohort) -> list[str]:
    census, names = cohort.census, cohort.compiled.description.group_names
    warnings = []
    if len(names) > 1 and (small := [name for name in names if census.groups[name].examinees < _HANDFUL]):
        warnings.append(
            f"These groups have fewer than {_HANDFUL} examinees, so their distributions are poorly estimated: "
            f"{listing(small)}."
        )
    if census.examinees < 2 * cohort.compiled.free_parameters:
        warnings.append(
            f"{census.examinees:,} examinees are few for {cohort.compiled.free_parameters:,} parameters, and the "
            "indices will look better than they are. Consider --prior, or a simpler --model or --structure."
        )
    return warnings
