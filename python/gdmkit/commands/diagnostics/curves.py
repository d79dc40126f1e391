"""The items' response probabilities over the profiles, and their derivatives."""

from math import prod

import numpy as np
from numpy.typing import NDArray

from gdmkit.base import engine
from gdmkit.base.engine import Floats
from gdmkit.design.compiled import Compiled

Places = NDArray[np.intp]


class Curves:
    """A model at its stored values. Cells and combinations run over the latent classes too."""

    def __init__(self, compiled: Compiled) -> None:
        self.compiled = compiled
        self.designs = [slot.variant.design for slot in compiled.slots]
        self.by_cell = [p.reshape(-1, p.shape[-1]).T for p in compiled.curves(compiled.parameters)]
        """For each slot, scores × cells."""
        self.starts = np.cumsum([0, *(design.categories for design in self.designs)])
        """Where each slot's scores start when all lie end to end."""
        self.priors = compiled.priors(compiled.parameters)
        equivalence = compiled.equivalence
        self._admissible = np.flatnonzero(equivalence != engine.NONE)
        _, first, self._classes = np.unique(
            equivalence[self._admissible], return_index=True, return_inverse=True
        )
        self.distinct: Places = self._admissible[first]
        """One profile of each equivalence class."""

    def merged(self, by_profile: Floats) -> Floats:
        """The sum over each equivalence class."""
        return np.bincount(self._classes, by_profile[self._admissible]).astype(float)

    def combinations(self, slot: int) -> Places:
        """Each profile's combination of latent class and levels of the slot's skills."""
        shape = (self.compiled.description.classes, *self.compiled.lattice.shape)
        sizes = [
            size if axis == 0 or axis - 1 in self.designs[slot].skills else 1
            for axis, size in enumerate(shape)
        ]
        return np.broadcast_to(np.arange(prod(sizes)).reshape(sizes), shape).ravel()

    def cells(self, slot: int) -> Places:
        """Each profile's cell."""
        return self.designs[slot].cells.astype(np.intp)[self.combinations(slot)]

    def cell_prior(self, slot: int) -> Floats:
        """Each cell's probability among all the groups together."""
        return totals(self.priors[-1], self.cells(slot), self.by_cell[slot].shape[1])

    def cell_weights(self, slot: int) -> Floats:
        """Each cell's share in the item's parameters: equal, or on the grid of a trait its probability."""
        cells = self.by_cell[slot].shape[1]
        return self.cell_prior(slot) if self.compiled.traits else np.full(cells, 1 / cells)

    def table(self, profiles: Places) -> Floats:
        """The slots' scores, end to end, × some profiles."""
        return np.vstack([p[:, self.cells(slot)[profiles]] for slot, p in enumerate(self.by_cell)])

    def derivatives(self, slot: int) -> Floats:
        """Of the probabilities: scores × the columns of the slot's design × cells."""
        design = self.designs[slot]
        predictors = design.predictors(self.compiled.parameters[self.compiled.slots[slot].indices])
        jacobian = design.link.jacobian(predictors, design.categories)
        of_logarithms = jacobian @ design.matrix.reshape(*predictors.shape, -1)
        derivatives: Floats = self.by_cell[slot][:, None] * of_logarithms.transpose(1, 2, 0)
        return derivatives


def totals(values: Floats, places: Places, size: int) -> Floats:
    """The sums of the last axis by place."""
    rows = prod(values.shape[:-1])
    cells = np.arange(rows)[:, None] * size + places
    sums = np.bincount(cells.ravel(), values.ravel(), rows * size)
    return sums.reshape(*values.shape[:-1], size).astype(float)
