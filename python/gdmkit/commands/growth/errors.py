"""The errors of the groups' moments: a sandwich of the examinees' scores, and the items' error.

In a group s is an examinee's score for its distribution, t that for the items, A = Σ w s sᵀ, B = Σ w s tᵀ,
and G the slopes of the moments. With the items given, an examinee moves the moments by w Gᵀ A⁻¹ s. An error
in the items moves them by J = −Gᵀ A⁻¹ B. The two are uncorrelated even where the items were calibrated on
these examinees (Parke, 1986), so the covariance is that of the first plus J Σ Jᵀ. Σ comes from the model
file, or for refitted items from their scores net of the distributions, t − Bᵀ A⁻¹ s."""

from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import numpy as np

from gdmkit.base.engine import Floats
from gdmkit.commands.growth.distributions import Distribution, Items, mixture
from gdmkit.commands.growth.item_scores import ItemScores
from gdmkit.commands.growth.models import GrowthModel
from gdmkit.commands.growth.students import Members, Places

_PER_PARAMETER = 5
"""A group with fewer examinees for each parameter cannot tell its own A, and takes its share of
everybody's."""
_SINGULAR = 1e-9
"""The least eigenvalue, of a matrix with a unit diagonal, that the data are taken to determine."""


class Roots(NamedTuple):
    """Of the inverse of an information matrix: columns R, with R Rᵀ the inverse."""

    determined: Floats
    open: Floats
    """For the directions that the data leave open, as if their information were just enough to count."""


def inverse_roots(information: Floats) -> Roots:
    scales = np.sqrt(information.diagonal()).clip(1e-150)
    values, vectors = np.linalg.eigh(information / scales / scales[:, None])
    roots = vectors / scales[:, None] / np.sqrt(values.clip(_SINGULAR))
    return Roots(roots[:, values > _SINGULAR], roots[:, values <= _SINGULAR])


class _Scatter:
    """The covariance of a sum of terms that add to 0: one for each examinee, or for each sampled cluster."""

    def __init__(self, size: int) -> None:
        self._products = np.zeros((size, size))
        self._by_psu: dict[int, Floats] = {}

    def add(self, terms: Floats, psus: Places | None) -> None:
        if psus is None:
            self._products += terms.T @ terms
            return
        labels, which = np.unique(psus, return_inverse=True)
        totals = np.zeros((len(labels), terms.shape[1]))
        np.add.at(totals, which, terms)
        for label, total in zip(labels.tolist(), totals, strict=True):
            self._by_psu[label] = self._by_psu.get(label, 0) + total

    def covariance(self) -> Floats:
        if not self._by_psu:
            return self._products
        totals = np.array(list(self._by_psu.values()))
        if len(totals) == 1:
            return np.full(self._products.shape, np.nan)
        totals -= totals.mean(axis=0)
        return np.asarray(totals.T @ totals * len(totals) / (len(totals) - 1))


@dataclass(frozen=True)
class _Linearised:
    """One population, along some changes of its distribution."""

    distribution: Distribution
    changes: Floats
    to_moments: Floats
    """A⁻¹ G."""
    to_items: Floats
    """A⁻¹ B."""
    item_slopes: Floats
    """J."""
    item_information: Floats
    """Σ w t tᵀ − Bᵀ A⁻¹ B."""
    undetermined: Floats
    """A covariance that is vast for the moments that the data leave open."""

    def part(self, share: float) -> "_Linearised":
        """That of a share of its examinees."""
        return replace(
            self, to_moments=self.to_moments / share, item_information=self.item_information * share
        )


def _linearised(
    groups: list[Members], distribution: Distribution, changes: Floats, items: Items, of_items: ItemScores
) -> _Linearised:
    slopes = distribution.slopes(changes)
    size = len(slopes)
    products = np.zeros((size + of_items.count,) * 2)
    for members in groups:
        for batch in distribution.posteriors(members, items, changes, profiles=of_items.count > 0):
            scores = (
                np.hstack([batch.scores, of_items.of(members, batch)]) if of_items.count else batch.scores
            )
            scores = scores * np.sqrt(members.weights[batch.rows, None])
            products += scores.T @ scores
    crossed = products[:size, size:]
    roots = inverse_roots(products[:size, :size])
    to_moments, to_items = (roots.determined @ (roots.determined.T @ right) for right in (slopes, crossed))
    left_open = roots.open.T @ slopes
    return _Linearised(
        distribution,
        changes,
        to_moments,
        to_items,
        item_slopes=-to_moments.T @ crossed,
        item_information=products[size:, size:] - crossed.T @ to_items,
        undetermined=left_open.T @ left_open,
    )


class Covariances(NamedTuple):
    moments: Floats
    """Everybody together and then each group, × moments × moments."""
    of_calibration: Floats
    """The part of everybody's that is the items' error."""


def covariances(
    model: GrowthModel, parameters: Floats, places: Places, calibration: Floats | None
) -> Covariances:
    """`places` are the item parameters that have an error, and `calibration` their covariance. Without one
    they were estimated here."""
    items = model.items(parameters)
    of_items = ItemScores(model.compiled, items.parameters, places)
    refitted = calibration is None and of_items.count > 0
    weights = np.array([members.weights.sum() for members in model.groups])
    shares = weights / weights.sum()
    distributions = [model.distribution(parameters, group) for group in range(len(shares))]
    moments = np.array([distribution.moments() for distribution in distributions])
    overall, net_scores = _Scatter(model.layout.size), _Scatter(of_items.count if refitted else 0)
    information = np.zeros((of_items.count, of_items.count))
    given_items, item_slopes, undetermined = [], [], []

    @cache
    def everybody() -> _Linearised:
        pooled = mixture(distributions, list(shares))
        return _linearised(model.groups, pooled, pooled.moment_changes(), items, of_items)

    for group, (members, distribution) in enumerate(zip(model.groups, distributions, strict=True)):
        changes = model.changes(parameters, group)
        departure = moments[group] - shares @ moments
        parameter_count = len(distribution.slopes(changes))
        if len(shares) > 1 and np.count_nonzero(members.weights) < _PER_PARAMETER * parameter_count:
            linear, mean_influence = everybody().part(shares[group]), departure / weights[group]
        else:
            linear, mean_influence = _linearised([members], distribution, changes, items, of_items), 0
        scatter = _Scatter(model.layout.size)
        for batch in linear.distribution.posteriors(members, items, linear.changes, profiles=refitted):
            counting = members.weights[batch.rows] > 0
            weight = members.weights[batch.rows, None][counting]
            psus = members.students.psus
            psus = None if psus is None else psus[members.places[batch.rows][counting]]
            influence = batch.scores[counting] @ linear.to_moments - mean_influence
            scatter.add(weight * influence, psus)
            # Everybody's moments also vary with the groups' shares.
            overall.add(weight * (shares[group] * influence + departure / weights.sum()), psus)
            if refitted:
                net = of_items.of(members, batch) - batch.scores @ linear.to_items
                net_scores.add(weight * net[counting], psus)
        information += linear.item_information
        given_items.append(scatter.covariance() + linear.undetermined)
        item_slopes.append(linear.item_slopes)
        undetermined.append(shares[group] ** 2 * linear.undetermined)
    if calibration is None:
        inverse = _constrained_inverse(model, places, information)
        calibration = inverse @ net_scores.covariance() @ inverse
    slopes = np.array([np.tensordot(shares, item_slopes, 1), *item_slopes])
    of_calibration = slopes @ calibration @ slopes.mT
    sampling = np.array([overall.covariance() + sum(undetermined), *given_items])
    return Covariances(sampling + of_calibration, of_calibration[0])


def _constrained_inverse(model: GrowthModel, places: Places, information: Floats) -> Floats:
    """Of the items' information with their priors', within the model's equalities."""
    size = model.item_count
    precisions = np.zeros(size)
    for place, _, deviation in model.compiled.items.penalties:
        precisions[place] += deviation**-2
    rows = np.zeros((len(model.compiled.items.equalities), size))
    for row, equality in zip(rows, model.compiled.items.equalities, strict=True):
        for place, weight in equality.terms:
            row[place] += weight
    basis = np.eye(len(places))
    if len(rows) and len(places):
        basis = np.linalg.svd(rows[:, places])[2][np.linalg.matrix_rank(rows[:, places]) :].T
    roots = basis @ inverse_roots(basis.T @ (information + np.diag(precisions[places])) @ basis).determined
    return np.asarray(roots @ roots.T)
