"""Whether the Q-matrix and the responses can identify a model."""

from collections.abc import Iterator
from itertools import compress
from math import log

import numpy as np
from numpy.typing import NDArray

from gdmkit.base.findings import Finding, concern, look, note
from gdmkit.base.problems import listing
from gdmkit.data.cohort import Cohort
from gdmkit.design.compiled import Compiled
from gdmkit.design.scale import open_scales
from gdmkit.estimation.linkage import taken

_HANDFUL = 30

Requirements = NDArray[np.bool_]
"""Items × skills. A sequential item whose steps differ in their skills has a row for each step."""


def design_findings(compiled: Compiled) -> list[Finding]:
    """What the Q-matrix and the structure leave undecided, whatever the data."""
    description = compiled.description
    rows = [(row, item.anchored) for item in description.items for row in item.distinct_rows]
    needs = np.array([row for row, _ in rows]) != 0
    anchored = np.array([anchored for _, anchored in rows])
    findings = [
        *_q_findings(compiled, needs, anchored),
        *_scale_findings(compiled, needs, anchored),
        *_count_findings(compiled),
    ]
    if description.polytomous and all(item.categories == 2 for item in description.items):
        text = f"No item has more than two scores, so --polytomous {description.polytomous} applies to none."
        findings.append(note("no_polytomous_items", text))
    return findings


def _alike(skills: list[str], needs: Requirements) -> list[list[str]]:
    """The sets of two or more skills that the same items need."""
    together: dict[bytes, list[str]] = {}
    for skill, column in zip(skills, needs.T, strict=True):
        together.setdefault(column.tobytes(), []).append(skill)
    return [names for names in together.values() if len(names) > 1]


def _q_findings(compiled: Compiled, needs: Requirements, anchored: NDArray[np.bool_]) -> Iterator[Finding]:
    description = compiled.description
    skills = compiled.description.skill_names
    # Parameters that an anchor gives need no identifying.
    estimated = ~anchored
    unsettled = needs[estimated].any(axis=0) | ~needs.any(axis=0)
    for names in _alike(skills, needs):
        yield concern(
            "unidentified",
            f"The skills {listing(names)} always occur together, so the Q-matrix cannot tell them apart.",
            names,
        )
    if few := list(compress(skills, unsettled & (needs.sum(axis=0) < 3))):
        yield concern(
            "unidentified",
            f"The Q-matrix cannot identify the model: fewer than three items measure {listing(few)}.",
            few,
        )
    models = {item.model for item in description.items}
    admissible = int(compiled.lattice.admissible.sum())
    if compiled.equivalence_classes < admissible:
        saturated = description.structure == "saturated"
        split = " A class's probability is split equally among them." if saturated else ""
        yield (
            look(
                "incomplete_q",
                f"The Q-matrix is incomplete, and cannot identify every profile: the {admissible:,} profiles "
                f"form {compiled.equivalence_classes:,} equivalence classes, whose profiles differ in "
                f"{listing(confounded(compiled))} but cannot be told apart.{split}",
                confounded(compiled),
            )
        )
    elif models in ({"dina"}, {"dino"}) and estimated.any() and not description.hierarchy:
        # Besides one item that needs each skill alone, the skills' columns must differ.
        alone = (needs & (needs.sum(axis=1, keepdims=True) == 1)).argmax(axis=0)
        for names in _alike(skills, np.delete(needs, alone, axis=0)):
            yield (
                concern(
                    "unidentified",
                    f"The Q-matrix cannot identify the model: but for one item each, {listing(names)} always "
                    "occur together. Add an item that needs only some of them.",
                    names,
                )
            )


def _scale_findings(
    compiled: Compiled, needs: Requirements, anchored: NDArray[np.bool_]
) -> Iterator[Finding]:
    description = compiled.description
    skills = compiled.description.skill_names
    items = compiled.items
    if anchored.any() and (new := list(compress(skills, needs[anchored].sum(axis=0) == 0))):
        yield look(
            "unanchored_skill",
            f"No anchored item measures {listing(new)}, so the levels need not mean what the anchor's do.",
            new,
        )
    if not (traits := compiled.traits):
        return
    if compiled.family.engine_name != "normal":
        origins, units = open_scales(items, 0)
        if loose := [skills[k] for k in traits if k in origins or k in units]:
            yield (
                look(
                    "loose_scale",
                    f"Only the ends of the grid fix the scale of {listing(loose)}, so slopes and intercepts "
                    "are barely identified. Consider --structure normal, or --mean-slope 1 with "
                    "--mean-intercept 0.",
                    loose,
                )
            )
    if description.structure == "independent" or any(
        items.is_fixed(i) for k in traits for i in items.slopes(0, k)
    ):
        return
    # Another trait can be added to one unless the items that lack the latter pin all the others down.
    loadings = needs[:, traits] * np.random.default_rng(0).uniform(1, 2, (len(needs), len(traits)))
    ranks = [np.linalg.matrix_rank(loadings * ~needs[:, [k]]) for k in traits]
    if turning := [skills[k] for k, rank in zip(traits, ranks, strict=True) if rank < len(traits) - 1]:
        yield (
            concern(
                "unidentified",
                f"The Q-matrix cannot identify the model: it leaves {listing(turning)} free to rotate, so "
                "slopes and correlations are arbitrary. Give each dimension items of its own or, for a "
                "bifactor model, use --structure independent.",
                turning,
            )
        )


def _count_findings(compiled: Compiled) -> Iterator[Finding]:
    description = compiled.description
    if description.structure == "higher-order" and len(description.skills) < 3:
        yield look(
            "unidentified_structure",
            "Fewer than three skills cannot identify a higher-order trait. Use --structure saturated.",
        )
    patterns = sum(log(slot.variant.item.categories) for slot in compiled.slots) + log(
        len(description.groups)
    )
    if log(compiled.free_parameters + 1) > patterns + 1e-9:
        yield (
            concern(
                "unidentified",
                f"The data cannot identify the model: it has {compiled.free_parameters:,} parameters, more "
                "than there are response patterns.",
                description.skill_names,
            )
        )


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


def size_findings(cohort: Cohort) -> list[Finding]:
    census = cohort.census
    names = cohort.compiled.description.group_names
    findings = []
    if weightless := [name for name in cohort.unknown_groups if not census.groups[name].weight]:
        findings.append(
            look(
                "weightless_groups",
                f"Nobody in the groups {listing(weightless)} both answered and has a weight, so the model "
                "lacks them. Their examinees take the mixture of its groups.",
                weightless,
            )
        )
    if len(names) > 1 and (small := [name for name in names if census.groups[name].examinees < _HANDFUL]):
        findings.append(
            look(
                "small_groups",
                f"These groups have fewer than {_HANDFUL} examinees, so their distributions are poorly "
                f"estimated: {listing(small)}.",
                small,
            )
        )
    if len(names) > 1:
        needs = np.array([slot.variant.item.q for slot in cohort.compiled.slots]) != 0
        for skill, measured in zip(
            cohort.compiled.lattice.names, (taken(cohort)[:-1] @ needs).T, strict=True
        ):
            if untested := list(compress(names, ~measured)):
                findings.append(
                    look(
                        "untested_groups",
                        f"The groups {listing(untested)} answered no item of {skill!r}, so their estimates "
                        "for that skill say nothing about them.",
                        untested,
                    )
                )
    if census.examinees < 2 * cohort.compiled.free_parameters:
        findings.append(
            look(
                "few_examinees",
                f"{census.examinees:,} examinees are few for {cohort.compiled.free_parameters:,} "
                "parameters, so `wang` and `cui` will look too good. Consider --prior, or a "
                "simpler --model or --structure.",
            )
        )
    return findings
