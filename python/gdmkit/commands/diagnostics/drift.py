"""The score test that an item's parameters are still the saved ones.

The sum T of the examinees' scores (see `item_scores`) has the variance V of this sitting, and that of the
saved parameters' own error:

    Var T = V + A V Aᵀ,    A = (I_now I_then⁻¹)^(1/2).

I is the item's information were the profiles known, now and in the calibration. It is taken direction by
direction, because an abler sitting says more of a slip than the calibration did, and less of a guess."""

import numpy as np

from gdmkit.base.engine import Floats
from gdmkit.commands.diagnostics.curves import totals
from gdmkit.commands.diagnostics.item_scores import ItemScores, Scores
from gdmkit.commands.diagnostics.population import Population
from gdmkit.commands.diagnostics.testing import FEWEST, UNTESTED, ChiSquare, ratio, score_test


def common_change(
    population: Population, sums: ItemScores, slot: int, scores: Scores, then: float
) -> ChiSquare:
    """`then` is the effective sample of the calibration, or infinity."""
    if round(scores.examinees.sum(), 6) < FEWEST:
        return UNTESTED
    weights = scores.examinees * scores.design_effects
    unit = np.average(scores.design_effects, weights=weights)
    now = weights.sum() / unit
    # At the rates of both samples together: a rate that was underestimated would have too small an error.
    share = now / (now + then)
    variance = ((1 - share) * scores.variance + share * scores.square).sum(axis=0) / unit**2
    ridge = np.eye(len(variance))
    if np.isfinite(then):
        root = _information_ratio(population, sums, slot, now, then)
        variance = variance + root @ variance @ root.T
        ridge += root @ root @ root.T @ root.T
    return score_test(scores.score.sum(axis=0) / unit, variance, ridge)


def _information_ratio(
    population: Population, sums: ItemScores, slot: int, now: float, then: float
) -> Floats:
    """A. The calibration is taken to have given the item to the same share of each cell."""
    p = population.curves.by_cell[slot]
    derivatives = sums.derivatives[slot]
    by_cell = np.einsum("xac,xbc->abc", derivatives / np.maximum(p, 1e-100)[:, None], derivatives)
    both = np.array([population.calibration_prior, sums.everybody.sum(axis=0)])
    saved, present = totals(both, population.curves.cells(slot), p.shape[1])
    answered = sums.cell_examinees[slot]
    earlier = saved * ratio(answered, present)
    information_now = by_cell @ (now * answered / answered.sum())
    information_then = by_cell @ (then * ratio(earlier, earlier.sum()))
    factor = np.linalg.cholesky(information_then + 0.01 * np.eye(len(by_cell)))
    inverse = np.linalg.inv(factor)
    values, vectors = np.linalg.eigh(inverse @ information_now @ inverse.T)
    root: Floats = factor @ (vectors * np.sqrt(values.clip(0))) @ vectors.T @ inverse
    return root
