"""Each unit's working prior: the population's, with a tilt for every feature.

An examinee's posterior for one skill leans on the others. Under the population's prior a class that is strong
in algebra would therefore seem stronger in geometry than it is. So all of a unit's tilts are first fitted
together, by scoring steps on its likelihood with a few examinees of the population added to steady it. Each
figure is then estimated from there without those examinees, so it is not shrunk.

For a unit, π and V are the features' means and covariances under its prior, r an examinee's posterior means,
and J the information of one examinee about the tilts, V − E Cov(features | responses)."""

from dataclasses import dataclass, fields

import numpy as np

from gdmkit.base.engine import Floats
from gdmkit.data.crossings import Codes
from gdmkit.measures.breakdown.features import Features, diagonals, outer
from gdmkit.measures.breakdown.members import Members

_STEADYING = 5
"""The examinees of the population who are added to each unit."""
_MOST_PASSES = 40
_LONGEST_STEP = 3.0
"""In logits, or for a trait in reciprocals of the population's SD."""
_SETTLED = 0.15
"""A unit is left once another step would move no estimate by this share of its error."""
_TRAIT_SETTLED = 1.0
"""A trait's estimate is one step from its prior, which must be within this many errors of it."""
_LEAST_RELIABILITY = 0.02
_TINY = 1e-7


@dataclass
class Standing:
    """Of some units, under their priors. Each array is units × features, or × features again."""

    examinees: Floats
    """Their effective number, as a column."""
    prior_means: Floats
    prior_covariance: Floats
    means: Floats
    """Of r."""
    covariance: Floats
    information: Floats

    @property
    def prior_variances(self) -> Floats:
        return np.maximum(diagonals(self.prior_covariance), _TINY)

    @property
    def reliabilities(self) -> Floats:
        return np.maximum(diagonals(self.information) / self.prior_variances, _LEAST_RELIABILITY)

    @property
    def variances(self) -> Floats:
        """The unbiased variance of r."""
        return np.maximum(diagonals(self.covariance), 0) * self.examinees / np.maximum(self.examinees - 1, 1)

    def influences(self, information: Floats, covariance: Floats) -> tuple[Floats, Floats]:
        """A, such that the estimates move by A × the mean of r; and by how much fitting the other features
        inflates each one's variance.

        With D = diag(V) / diag(J), A = D + (V − D J)(J + V × steadying / n)⁻¹."""
        informations = np.maximum(diagonals(information), _TINY)
        gains = np.maximum(diagonals(covariance), _TINY) / informations
        leaks = covariance - gains[:, :, None] * information
        matrices = _solve(self.steadied(information, covariance), leaks.mT).mT
        matrices += gains[:, :, None] * np.eye(gains.shape[1])
        return matrices, np.maximum(variances_of(matrices, information) / (gains**2 * informations), 1)

    def steadied(self, information: Floats, covariance: Floats) -> Floats:
        return information + (_STEADYING / self.examinees)[:, :, None] * covariance

    def put(self, units: Codes, other: "Standing") -> None:
        for field in fields(self):
            getattr(self, field.name)[units] = getattr(other, field.name)


def variances_of(rows: Floats, covariance: Floats) -> Floats:
    """The diagonal of rows × covariance × rowsᵀ, for each unit."""
    return np.asarray((rows @ covariance * rows).sum(axis=2))


def fit_priors(members: Members, features: Features, parameters: Floats) -> Standing:
    """Every unit's standing under its last prior, under which `members` then hold their posteriors."""
    units = np.arange(len(members.weight), dtype=np.uint32)
    tilts = np.zeros((len(units), features.by_level.shape[1]))
    centre, spread = features.moments(tilts[:1])
    prior = (np.repeat(centre, len(units), axis=0), np.repeat(spread, len(units), axis=0))
    posterior = members.rescore(parameters, tilts, units)
    everyone = standing = _standing(members.effective, prior, posterior, features)
    for _ in range(_MOST_PASSES):
        steps, unsettled = _steps(standing, features, centre)
        units, tilts = units[unsettled], (tilts + steps)[unsettled]
        if not len(units):
            break
        posterior = members.rescore(parameters, tilts, units)
        standing = _standing(members.effective[units], features.moments(tilts), posterior, features)
        everyone.put(units, standing)
    return everyone


def _standing(
    examinees: Floats,
    prior: tuple[Floats, Floats],
    posterior: tuple[Floats, Floats, Floats],
    features: Features,
) -> Standing:
    prior_means, prior_covariance = prior
    means, covariance, posterior_covariance = posterior
    # The last term is 0 at the maximum. Far from it, it keeps a step in a rate's logit from overshooting.
    information = prior_covariance - posterior_covariance + outer((means - prior_means) * ~features.traits)
    information = _floored(information, prior_covariance + _TINY * np.eye(means.shape[1]))
    return Standing(examinees[:, None].copy(), prior_means, prior_covariance, means, covariance, information)


def _floored(information: Floats, covariance: Floats) -> Floats:
    """With a least reliability in every direction, where few examinees can leave none, or less than none."""
    # Elimination finds the few that fall short, at a tenth of the cost of everybody's eigenvalues.
    excess = information - _LEAST_RELIABILITY * covariance
    short = np.zeros(len(excess), bool)
    while excess.shape[1]:
        short |= excess[:, 0, 0] < _TINY
        pivots = np.where(short, np.inf, excess[:, 0, 0])
        excess = excess[:, 1:, 1:] - outer(excess[:, 0, 1:]) / pivots[:, None, None]
    root = np.linalg.cholesky(covariance[short])
    whitener = np.linalg.inv(root)
    reliabilities, directions = np.linalg.eigh(whitener @ information[short] @ whitener.mT)
    directions = root @ directions
    information[short] = directions * np.maximum(reliabilities, _LEAST_RELIABILITY)[:, None] @ directions.mT
    return information


def _steps(standing: Standing, features: Features, centre: Floats) -> tuple[Floats, np.ndarray]:
    """The change of each unit's tilts, by level, and whether it is worth another pass."""
    traits, examinees = features.traits, standing.examinees
    information, covariance = standing.information, standing.prior_covariance
    gradient = (
        standing.means - standing.prior_means + _STEADYING / examinees * (centre - standing.prior_means)
    )
    steps = _solve(standing.steadied(information, covariance), gradient[:, :, None])
    moves = (covariance @ steps)[:, :, 0]
    # What the step would add to an estimate that takes the other features' tilts as known.
    leaks = moves - (information @ steps)[:, :, 0] / standing.reliabilities
    errors = np.sqrt(standing.prior_variances / standing.reliabilities / examinees) + 1 / examinees
    unsettled = (np.abs(leaks) > _SETTLED * errors) | (traits & (np.abs(moves) > _TRAIT_SETTLED * errors))
    longest = np.maximum(np.abs(steps).max(axis=1) / _LONGEST_STEP, 1)
    by_level = steps[:, :, 0] / longest @ features.by_level
    if not traits.any():
        return by_level, unsettled.any(axis=1)
    of_spreads, spread_unsettled = _spread_steps(standing, features, standing.prior_means + moves / longest)
    return by_level + of_spreads, unsettled.any(axis=1) | spread_unsettled


def of_squares(matrices: Floats, features: Features) -> Floats:
    """The covariances of the centred squares of normal traits, from those of the traits."""
    return np.asarray(2 * matrices[:, features.traits][:, :, features.traits] ** 2)


def _spread_steps(standing: Standing, features: Features, means: Floats) -> tuple[Floats, np.ndarray]:
    """Likewise for the tilts of (θ − the unit's mean)², which set the traits' SDs."""
    traits, examinees = features.traits, standing.examinees
    information, covariance = (
        of_squares(m, features) for m in (standing.information, standing.prior_covariance)
    )
    variances = standing.prior_variances[:, traits]
    gradient = (standing.variances - diagonals(standing.information))[:, traits]
    gradient += _STEADYING / examinees * (1 - variances)
    steps = _solve(standing.steadied(information, covariance), gradient[:, :, None])
    errors = variances / standing.reliabilities[:, traits] * np.sqrt(2 / examinees)
    unsettled = np.abs(covariance @ steps)[:, :, 0] > _TRAIT_SETTLED * errors
    # The variance is concave in the step's direction, so a rise is damped: the precision must stay positive.
    rise = np.maximum(2 * steps[:, :, 0] * variances, 0).sum(axis=1, keepdims=True)
    steps = np.maximum(steps[:, :, 0] / (1 + rise), -1 / variances)
    by_level = np.zeros((len(steps), features.by_level.shape[1]))
    for step, place in zip(steps.T, np.flatnonzero(traits), strict=True):
        axis, values, _ = features.list[place]
        by_level[:, features.levels_of(axis)] = step[:, None] * (values - means[:, place, None]) ** 2
    return by_level, np.asarray(unsettled.any(axis=1))


def _solve(matrices: Floats, right: Floats) -> Floats:
    """The levels of a skill sum to 1, and some may be empty, so a matrix can be singular."""
    return np.asarray(np.linalg.solve(matrices + 10 * _TINY * np.eye(matrices.shape[1]), right))
