"""What to warn of in the estimates and in a rule."""

from collections.abc import Iterable, Iterator
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from gdmkit.base.engine import Floats
from gdmkit.base.findings import Finding, look
from gdmkit.base.problems import listing
from gdmkit.data.cohort import Cohort
from gdmkit.design.compiled import Compiled

Flags = NDArray[np.bool_]

_NONE = 1e-6
"""An effect, or a distance from a bound, that counts as zero."""
_EDGE = 0.02
"""The share of a group that may lie on an end point of a grid."""


def estimate_findings(cohort: Cohort, parameters: Floats) -> list[Finding]:
    return list(_bound_findings(cohort.compiled, parameters))


def cutoff_findings(compiled: Compiled) -> list[Finding]:
    names, cutoffs = compiled.lattice.names, compiled.description.rule.cutoffs
    return [
        look(
            "cutoffs_against_hierarchy",
            f"The cut-off of {names[first]!r} is above that of {names[then]!r}, which needs it, so some "
            "examinees may get a profile that the hierarchy rules out, with an accuracy of 0.",
            [names[first], names[then]],
        )
        for first, then in sorted(compiled.lattice.prerequisites)
        if cutoffs.get(names[first], 0.5) > cutoffs.get(names[then], 0.5)
    ]


def _items(compiled: Compiled, flags: Iterable[object]) -> list[str]:
    """The items of the flagged slots."""
    return list(dict.fromkeys(slot.variant.item.name for slot in compress(compiled.slots, flags)))


def _bound_findings(compiled: Compiled, parameters: Floats) -> Iterator[Finding]:
    free = compiled.lower < compiled.upper
    touching = free & (np.minimum(parameters - compiled.lower, compiled.upper - parameters) < _NONE)
    if bounded := _items(compiled, _extreme(compiled, parameters, free, touching)):
        yield (
            look(
                "items_at_bound",
                f"A bound decided estimates of {listing(bounded, 20)}: a probability has run to 0 or 1. "
                "--prior keeps estimates off the bounds.",
                bounded,
            )
        )
    description = compiled.description
    if held := dict.fromkeys(
        name
        for group, latent in np.ndindex(len(description.groups), description.classes)
        for name in compress(compiled.family.names, touching[compiled.distribution(group, latent)])
    ):
        yield look(
            "structure_at_bound",
            f"A bound decided {listing(held)} in structure.csv. Consider fewer skills, groups or classes.",
        )
    if compiled.family.engine_name == "normal" and (narrow := _cut_off(compiled, parameters)):
        yield (
            look(
                "narrow_grid",
                f"The grid of {listing(narrow)} is too narrow: over {_EDGE:.0%} of a group lies on an end "
                "point, which distorts means and variances. Widen it, and keep its step.",
                narrow,
            )
        )
    if prior := description.constraints.prior:
        yield (
            look(
                "prior_used",
                f"A prior of strength {prior:g} was used. It decides the estimates that few responses bear "
                "on, and the log-likelihood is below its maximum.",
            )
        )


def _extreme(compiled: Compiled, parameters: Floats, free: Flags, touching: Flags) -> Iterator[bool]:
    traits = set(compiled.traits)
    for slot, curves in zip(compiled.slots, compiled.curves(parameters), strict=True):
        used = np.delete(curves, slot.variant.item.unused, axis=2)
        # At the ends of a wide grid every item is certain; there a score must be hopeless throughout.
        wide = traits.intersection(slot.variant.design.skills) or len(used[0]) > 16
        extreme = used.max(axis=1).min() < 1e-3 if wide else used.min() < 1e-5
        yield bool(touching[slot.indices].any() or (extreme and free[slot.indices].any()))


def _cut_off(compiled: Compiled, parameters: Floats) -> list[str]:
    groups, lattice = len(compiled.description.groups), compiled.lattice
    priors = compiled.priors(parameters)[:groups].reshape(groups, -1, *lattice.shape)
    ends = {k: np.moveaxis(priors.take([0, -1], k + 2), k + 2, 1) for k in compiled.traits}
    return [
        lattice.names[k] for k, end in ends.items() if end.reshape(groups, 2, -1).sum(axis=2).max() > _EDGE
    ]
