"""The score test that an item's parameters are the same in all the groups (after Glas, 1998).

With T_g the sum of the examinees' scores t in group g (see `item_scores`) and V_g its variance,

    y_g = (V_g + I)^(−1/2) T_g,    Q = ‖P y‖²,

where P takes out the change that all the groups could share. The identity is the most that one examinee
adds to V_g, so a cell with few examinees counts for little. With large groups Q is Rao's chi-square.

With small groups its mean and its tail are not a chi-square's, and over many groups a small error in
either rejects. So each examinee's product with themself is taken out of Q, which leaves a sum U over
pairs of examinees whose mean is 0 at any size. With Λ the covariance of P y, U has the cumulants

    κ₂ = 2 tr Λ²,    κ₃ ≤ 4 (tr Λ² + tr Λ³),

the bound being that of a rare outcome. U / a + ν is referred to the chi-square on ν degrees of freedom
that has those three moments (Pearson, 1959)."""

from typing import NamedTuple

import numpy as np

from gdmkit.base.engine import Floats
from gdmkit.commands.diagnostics.item_scores import Scores
from gdmkit.commands.diagnostics.testing import LEAST_INFORMATION, UNTESTED, ChiSquare, whitener

FEWEST_IN_A_GROUP = 10


class Differences(NamedTuple):
    test: ChiSquare
    by_group: Floats
    """Each group's part in Q."""


def differences(scores: Scores) -> Differences:
    # Where the item has drifted in all the groups, the model's variance is not that of the responses.
    weights = scores.examinees * scores.design_effects**2
    excess = (scores.square - scores.variance).sum(axis=0)
    variance = scores.variance + np.multiply.outer(weights / weights.sum(), excess)

    units = scores.design_effects[:, None]
    values, vectors = np.linalg.eigh(variance)
    information = values.clip(0) / units**2
    roots = vectors.mT / (units * np.sqrt(information + 1))[:, :, None]
    y = np.matvec(roots, scores.score)
    shares = information / (information + 1)

    slopes = roots @ scores.slopes
    common = slopes @ whitener((slopes.mT @ slopes).sum(axis=0)).T
    residuals = y - common @ np.matvec(common.mT, y).sum(axis=0)
    by_group = (residuals**2).sum(axis=1)
    squares = roots @ scores.square @ roots.mT
    with_themselves = np.einsum("gaa->", squares) - np.sum(common * (squares @ common))

    second, third = _traces(shares.ravel(), common.reshape(shares.size, common.shape[2]))
    if second < LEAST_INFORMATION**2:
        return Differences(UNTESTED, by_group)
    scale = (second + third) / (2 * second)
    df = max(round(second / scale**2), 1)
    scale = max(scale, (second / df) ** 0.5)
    return Differences(ChiSquare(max((by_group.sum() - with_themselves) / scale + df, 0), df), by_group)


def _traces(diagonal: Floats, basis: Floats) -> tuple[float, float]:
    """tr Λ² and tr Λ³, for Λ = P D P with D diagonal and P = I − basis basisᵀ."""
    first, second, third = ((basis.T * diagonal**power) @ basis for power in (1, 2, 3))
    return (
        float(np.sum(diagonal**2) + np.trace(first @ first - 2 * second)),
        float(np.sum(diagonal**3) + np.trace(3 * first @ second - 3 * third - first @ first @ first)),
    )
