"""By the delta method, the variances of the profiles' shares and of the tetrachoric correlations."""

import numpy as np

from gdmkit.base.engine import Floats
from gdmkit.measures.standard_errors.covariance import Covariance
from gdmkit.measures.standard_errors.directions import EMPTY, Directions
from gdmkit.measures.tetrachoric import SkillPairs

MOST_PROFILES = 4096
_AT_ONCE = 256
_ROUNDING = 1e-14
"""A smaller variance is that of something which the structure fixes."""


def _variances(covariance: Covariance, groups: dict[int, Floats]) -> Floats:
    """Of functions with these rows of slopes in some groups' terms and directions."""
    passes = covariance.information.passes
    no_items = np.zeros((len(next(iter(groups.values()))), passes.items))
    return covariance.variances(passes.layout.gradient(no_items, groups))


def share_variances(covariance: Covariance) -> Floats | None:
    """Groups, and then all together, × profiles. None for a grid, or if the profiles are too many."""
    passes = covariance.information.passes
    compiled, priors = passes.cohort.compiled, passes.priors
    description = compiled.description
    if description.continuous or compiled.profiles > MOST_PROFILES or passes.directions[0].kind == "products":
        return None
    groups = description.groups
    weight = sum(totals[0] for group, totals in covariance.information.totals.items() if group < len(groups))
    variances = np.empty(priors.shape)
    for start in range(0, compiled.profiles, _AT_ONCE):
        profiles = np.arange(start, min(start + _AT_ONCE, compiled.profiles))
        together = {}
        for number, group in enumerate(groups):
            slopes = priors[number, profiles, None] * passes.directions[number].at(profiles)
            rows = np.hstack([np.zeros((len(profiles), passes.terms)), slopes])
            variances[number, profiles] = _variances(covariance, {number: rows})
            # Everybody's shares also vary with the sizes of the groups.
            together[number] = group.share * rows
            together[number][:, 0] = (priors[number, profiles] - priors[-1, profiles]) / weight
        if len(groups) > 1:
            variances[-1, profiles] = _variances(covariance, together)
        else:
            variances[-1, profiles] = variances[0, profiles]
    if not compiled.family.names:
        examinees = np.append(passes.examinees[:-1], passes.examinees.sum())
        variances[priors * examinees[:, None] <= EMPTY] = np.nan
    return np.where(variances > 0.25, np.nan, variances)


def _weighted_sum(directions: Directions, weights: Floats) -> Floats:
    """Σ weight × f over the profiles, for weights that sum to 0."""
    if directions.indicators is not None:
        return np.asarray(np.bincount(directions.indicators, weights, len(directions) + 1)[:-1], float)
    by_row = weights.reshape(len(directions.rows), -1) @ directions.columns
    return np.asarray((by_row * directions.rows).sum(axis=0))


def tetrachoric_variances(covariance: Covariance, skills: SkillPairs) -> Floats:
    """Groups × classes × pairs. A table with an empty cell is at a bound, and has none."""
    passes, fourfold = covariance.information.passes, skills.fourfold
    examinees = passes.examinees[:-1, None, None] * skills.proportions[..., None]
    inside = np.minimum(fourfold.least_alike, fourfold.least_unlike) * examinees > EMPTY
    slopes = np.where(inside, fourfold.slopes(), 0)
    variances = np.full(inside.shape, np.nan)
    for group, latent in np.argwhere(inside.any(axis=2)).tolist():
        directions, prior = passes.directions[group], skills.within_class[group, latent]
        weights = np.zeros(skills.within_class.shape[1:])
        rows = np.zeros((len(skills.pairs), passes.terms + len(directions)))
        for at, (a, b) in enumerate(skills.pairs):
            first, second = skills.mastered[a], skills.mastered[b]
            in_first, in_second, in_both = slopes[:, group, latent, at]
            in_profile = in_first * first + in_second * second + in_both * (first & second)
            weights[latent] = prior * (in_profile - (prior * in_profile).sum())
            rows[at, passes.terms :] = _weighted_sum(directions, weights.ravel())
        variances[group, latent] = _variances(covariance, {group: rows})
    return np.where(inside & (variances > _ROUNDING) & (variances < 1), variances, np.nan)
