"""Which origins and units of continuous traits the item parameters leave open."""

from typing import NamedTuple

import numpy as np

from gdmkit.base.engine import Floats
from gdmkit.design.parameters import ItemParameters


class Open(NamedTuple):
    """The skills that could be shifted, and stretched, with no change in any probability."""

    origins: list[int]
    units: list[int]


def open_scales(items: ItemParameters, latent: int) -> Open:
    description, constraints = items.description, items.description.constraints
    skills, units = range(len(description.skills)), []
    for k in skills if constraints.mean_slope is None else ():
        if not any(items.is_fixed(at) and items.values[at] for at in items.slopes(latent, k)):
            units.append(k)
    # A shift of the traits moves each intercept by the item's loadings times the shift.
    common = [variant for variant in items.variants if variant.group is None]
    pinned = [any(map(items.is_fixed, variant.intercepts(latent))) for variant in common]
    if not any(pinned) and constraints.mean_intercept is None:
        return Open(list(skills), units)
    loadings = np.array([variant.item.q for variant in common])
    # Free slopes have no values yet. Any that are in general position give the same ranks.
    general = np.random.default_rng(0).uniform(1, 2, len(items.values))
    for row, variant in zip(loadings, common, strict=True):
        for k in variant.design.skills:
            for at in variant.slopes(latent, k)[:1]:
                row[k] *= items.values[at] if items.is_fixed(at) else general[at]
    means = loadings.sum(axis=0, keepdims=True) * (constraints.mean_intercept is not None)
    return Open(_dependent(np.vstack([loadings[pinned], means])), units)


def _dependent(matrix: Floats) -> list[int]:
    """The columns that earlier ones span."""
    ranks = [0, *(np.linalg.matrix_rank(matrix[:, : k + 1]) for k in range(matrix.shape[1]))]
    return [k for k in range(matrix.shape[1]) if ranks[k + 1] == ranks[k]]
