"""Wald tests of an item's cells, with the covariance of all the model's parameters behind them.

For contrasts C of the cells' predictors η, with covariance V,

    W = (C η)ᵀ (C V Cᵀ)⁻ (C η),    on as many degrees of freedom as C V Cᵀ has rank.

See de la Torre and Lee (2013) for an item's model, and Ma and de la Torre (2020) for an entry of Q."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gdmkit.base.engine import Floats
from gdmkit.commands.diagnostics.testing import ChiSquare, whitener
from gdmkit.commands.selection.candidate import Candidate
from gdmkit.design.item_design import ItemDesign
from gdmkit.measures.standard_errors import covariance_of
from gdmkit.measures.standard_errors.covariance import Method

_UNKNOWN = 25.0
"""The variance of a cell that the data do not determine: more than its whole range."""
_FLOOR = 1e-4
"""A probability is kept this far from 0 and 1, where its logarithm or logit would have no error."""


class Effect(NamedTuple):
    """What mastering a skill adds to the predictor, on average over the examinees."""

    estimate: float
    se: float


@dataclass(frozen=True)
class ItemCells:
    design: ItemDesign
    predictors: Floats
    """Each cell's, for the highest score. Under G-DINA they are the chances of success."""
    covariance: Floats
    shares: Floats
    """Of the examinees, in each cell."""

    def _steps(self, skill: int) -> Floats:
        """A contrast for each pair of cells that differ in this skill alone."""
        before, after = np.eye(len(self.predictors))[self.design.steps(self.design.skills.index(skill)).T]
        return np.asarray(after - before)

    def test_of_skill(self, skill: int) -> ChiSquare:
        return _wald(self._steps(skill), self.predictors, self.covariance)

    def effect_of(self, skill: int) -> Effect:
        steps = self._steps(skill)
        weights = np.abs(steps) @ self.shares
        contrast = weights @ steps / weights.sum()
        variance = contrast @ self.covariance @ contrast
        return Effect(float(contrast @ self.predictors), float(np.sqrt(max(variance, 0))))

    def test_of_model(self, reduced: ItemDesign) -> ChiSquare:
        """Of a G-DINA item: whether its chances, under the reduced model's link, follow that design."""
        chances = self.predictors.clip(_FLOOR, 1 - _FLOOR)
        linked = reduced.link.invert(np.column_stack([1 - chances, chances]))
        slopes = 1 / (chances * reduced.link.jacobian(linked, 2)[:, 1, 0])
        allowed = self.design.allowed
        regressors = np.empty((len(chances), reduced.regressors.shape[2]))
        regressors[self.design.cell[allowed]] = reduced.regressors[reduced.cell[allowed], 0]
        axes, sizes, _ = np.linalg.svd(regressors)
        contrasts = axes[:, np.count_nonzero(sizes > 1e-9) :].T
        return _wald(contrasts, linked[:, 0], self.covariance * slopes * slopes[:, None])


def _wald(contrasts: Floats, values: Floats, covariance: Floats) -> ChiSquare:
    rows = whitener(contrasts @ covariance @ contrasts.T, 1e-13)
    return ChiSquare(float(np.sum((rows @ contrasts @ values) ** 2)), len(rows))


def cells_of_items(candidate: Candidate, method: Method) -> dict[int, ItemCells] | None:
    """Of the items that need several skills, by their places. None if the model is too large."""
    compiled = candidate.compiled
    parameters = candidate.estimate.parameters
    if candidate.q.sum(axis=1).max() < 2:
        return {}
    covariance = covariance_of(candidate.cohort, parameters, method)
    if covariance is None:
        return None
    prior = candidate.prior.reshape(compiled.lattice.shape)
    cells = {}
    for place, slot in enumerate(compiled.slots):
        design = slot.variant.design
        if len(design.skills) < 2:
            continue
        regressors = design.regressors[:, -1]
        matrix = covariance.of_function(regressors.dot, slot.indices)
        unknown = np.flatnonzero(np.isnan(matrix.diagonal()))
        matrix[unknown] = matrix[:, unknown] = 0
        matrix[unknown, unknown] = _UNKNOWN
        others = tuple(np.flatnonzero(~candidate.q[place]))
        shares = np.bincount(design.cell, prior.sum(axis=others).ravel()).astype(float)
        predictors = regressors @ parameters[slot.indices] + design.constant[:, -1]
        cells[place] = ItemCells(design, predictors, matrix, shares)
    return cells
