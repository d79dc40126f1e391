"""The cognitive diagnostic index: an item's mean Kullback–Leibler divergence between pairs of profiles.

No table of pairs is made. The weight of a pair is 1 / distance = ∫ t^(distance − 1) dt over [0, 1], and
t^distance is a product over the skills, so the sum over pairs goes one skill at a time. The integrand is
a polynomial, for which Gauss's quadrature is exact."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import polars as pl

from gdmkit.base.engine import Floats
from gdmkit.design.compiled import Compiled
from gdmkit.design.item_design import ItemDesign

_ENTRIES = 1 << 21
"""The most probabilities in a batch of items."""


def by_axis(compiled: Compiled, design: ItemDesign, curves: Floats) -> Floats:
    """An item's probabilities as scores × classes × skills, with one level for a skill it does not need."""
    shape = [size if k in design.skills else 1 for k, size in enumerate(compiled.lattice.shape)]
    return np.moveaxis(curves[:, design.cell], -1, 0).reshape(design.categories, design.classes, *shape)


def cdi_table(compiled: Compiled) -> pl.DataFrame:
    """Each item's index for the profile, and for each skill among profiles that differ in it alone."""
    description, slots = compiled.description, compiled.slots
    targets = ["profile", "class", *description.skill_names]
    values = np.zeros((0 if description.continuous else len(slots), len(targets)))
    for places, probabilities, admissible in _batches(compiled) if len(values) else ():
        values[places] = _indices(probabilities, admissible, (description.classes, *compiled.lattice.shape))
    rows = [
        (slot.column, target, value, slot.variant.group)
        for slot, by_target in zip(slots, values.clip(0).tolist(), strict=False)
        for target, value in zip(targets, by_target, strict=True)
        if target != "class" or description.classes > 1
    ]
    schema = {"item": pl.String, "target": pl.String, "cdi": pl.Float64, "group": pl.String}
    table = pl.DataFrame(rows, schema, orient="row")
    return table if table["group"].is_not_null().any() else table.drop("group")


def _batches(compiled: Compiled) -> Iterator[tuple[list[int], Floats, Floats]]:
    """Slots of one form, their probabilities, and 1 for each admissible profile. Only the axes that the
    items or the hierarchy involve have all their levels."""
    lattice, curves = compiled.lattice, compiled.curves(compiled.parameters)
    ordered = sorted({skill for pair in lattice.prerequisites for skill in pair})
    allowed = lattice.allowed(ordered).reshape(
        [n if k in ordered else 1 for k, n in enumerate(lattice.shape)]
    )
    by_design: dict[int, list[int]] = {}
    for place, slot in enumerate(compiled.slots):
        by_design.setdefault(id(slot.variant.design), []).append(place)
    for places in by_design.values():
        design = compiled.slots[places[0]].variant.design
        admissible = np.ones_like(by_axis(compiled, design, curves[places[0]])[0]) * allowed
        size = max(_ENTRIES // (admissible.size * design.categories), 1)
        for start in range(0, len(places), size):
            batch = places[start : start + size]
            yield batch, np.array([by_axis(compiled, design, curves[at]) for at in batch]), admissible


def _indices(probabilities: Floats, admissible: Floats, shape: tuple[int, ...]) -> Floats:
    """Items × (the profile, then each axis)."""
    full = [axis for axis, size in enumerate(admissible.shape) if size > 1]
    others = np.array([size for axis, size in enumerate(shape) if axis not in full])
    # Without the axes of one level numpy's loops are longer. The first is that of the items, then scores.
    mask = admissible.squeeze()[None, None]
    p = (probabilities * admissible).reshape(*probabilities.shape[:2], *mask.shape[2:])
    log_p = np.log(np.maximum(p, 1e-300)) * mask

    def pairs(partners: Callable[[Floats], Floats]) -> tuple[Floats, float]:
        """The weighted sum of the divergences, and of the weights."""
        weights = partners(mask)
        divergences = p * (log_p * weights - partners(log_p))
        return divergences.reshape(len(p), -1).sum(axis=1), float((mask * weights).sum())

    indices = np.zeros((len(p), 1 + len(shape)))
    for at, axis in enumerate(full, 2):
        divergence, weight = pairs(partial(_neighbours, axis=at))
        indices[:, 1 + axis] = divergence / weight
    nodes, widths = np.polynomial.legendre.leggauss(len(shape) // 2 + 1)
    weights = 0.0
    for t, width in zip((nodes + 1) / 2, widths, strict=True):
        divergence, weight = pairs(partial(_everybody, t=t))
        rest = np.prod(1 + (others - 1) * t)
        indices[:, 0] += width * rest * divergence / t
        weights += width * (rest * weight - mask.sum()) / t
    indices[:, 0] /= weights or 1.0
    return indices


def _neighbours(table: Floats, axis: int) -> Floats:
    """For each profile, the sum over those that differ from it on this axis alone."""
    others: Floats = table.sum(axis, keepdims=True) - table
    return others


def _everybody(table: Floats, t: float) -> Floats:
    """For each profile, the sum over all profiles, weighted by t to the power of their distance."""
    for axis in range(2, table.ndim):
        table = table + t * _neighbours(table, axis)
    return table
