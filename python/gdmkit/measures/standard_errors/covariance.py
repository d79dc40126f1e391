"""The covariance of a fit's parameters, and of functions of them."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Literal

import numpy as np
import polars as pl

from gdmkit.base import engine
from gdmkit.base.engine import Floats
from gdmkit.measures.standard_errors.arrow import Arrow, Block, Gradient
from gdmkit.measures.standard_errors.bread import Bread, CrossProducts, Face, face_of
from gdmkit.measures.standard_errors.meat import ExamineeMeat, Meat, Product
from gdmkit.measures.standard_errors.sums import Passes

Method = Literal["sandwich", "observed", "cross-products"]

_VAST = 1e6
"""A parameter of larger variance is not determined."""


def _whole(a: Floats, b: Floats) -> Floats:
    return a @ b.T


def _diagonal(a: Floats, b: Floats) -> Floats:
    return np.asarray(np.einsum("ij,ij->i", a, b))


def _marked(covariance: Floats, lost: Floats) -> Floats:
    covariance[np.diag_indices(len(covariance))] += np.where(covariance.diagonal() > _VAST, np.nan, lost)
    return covariance


class Information:
    """What the passes over the examinees gave, from which each method's covariance follows."""

    def __init__(self, passes: Passes, psus: pl.Series | None, effort: float = 1) -> None:
        self.passes = passes
        self.psus = psus
        self.sums = passes.sums(effort)
        self.totals = self.sums.totals
        """By group, the sums of the terms that the meat is of."""
        self.independent = psus is None and not passes.cohort.census.weighted
        """The examinees are a simple random sample, so that an information matrix can be its own meat."""
        prior = passes.prior_information()
        self._meats: list[Meat] = [ExamineeMeat(self.sums.squared_products)]
        if psus is not None:
            meat, self.totals = passes.psu_totals(psus)
            self._meats = [meat]
        if prior is not None:
            self._meats.append(ExamineeMeat(prior))
        self._observed = with_prior(self.sums.observed, prior)
        self.cross_products = CrossProducts(with_prior(self.sums.products, prior), _face(passes))

    def covariance(self, method: Method) -> "Covariance":
        """With weights or clusters every method is a sandwich, and `method` chooses only its bread."""
        if method == "cross-products":
            return Covariance(self, self.cross_products.bread, self._meats)
        examinees = self.sums.share * self.passes.cohort.census.examinees
        bread = self.cross_products.observed_bread(self._observed, examinees)
        if method == "observed" and self.independent:
            return Covariance(self, bread, [ExamineeMeat(self._observed)], bread.items)
        return Covariance(self, bread, self._meats)


def with_prior(arrow: Arrow, prior: Arrow | None) -> Arrow:
    if prior is None:
        return arrow
    pairs = zip(arrow.blocks, prior.blocks, strict=True)
    return Arrow(arrow.items + prior.items, [Block(a.matrix + b.matrix, a.terms) for a, b in pairs])


def _face(passes: Passes) -> Face:
    compiled, columns = passes.cohort.compiled, passes.columns
    held = []
    for terms, equality in engine.held_constraints(compiled.engine, passes.parameters):
        coefficients: dict[int, float] = {}
        for place, coefficient in terms:
            if (column := columns[place]) is not None:
                coefficients[column] = coefficients.get(column, 0) + coefficient
        if any(coefficients.values()):
            held.append((coefficients, equality))
    items = [[c for place in slot.indices if (c := columns[place]) is not None] for slot in compiled.slots]
    return face_of(passes.items, held, items)


class Covariance:
    """A variance is 0 for what is fixed, and NaN for what the data do not determine.

    A bound at which an estimate lies is held: over samples, that gives the other estimates their real
    spread. Only the item itself is given the variance that it would have without the bound, since its true
    value may lie inside."""

    def __init__(
        self, information: Information, bread: Bread, meats: list[Meat], of_items: Floats | None = None
    ) -> None:
        self.information = information
        self._passes = information.passes
        self._bread = bread
        self._meats = meats
        meat = np.sum([meat.of_items(bread.regressions) for meat in meats], axis=0)
        self._held = bread.items @ meat @ bread.items if of_items is None else of_items
        self._releases = information.cross_products.releases(meat)

    @cached_property
    def of_items(self) -> Floats:
        """Of all the item parameters in the engine's vector."""
        columns = self._passes.columns[: len(self._passes.cohort.compiled.items.values)]
        free = [place for place, column in enumerate(columns) if column is not None]
        among_free = self._held + self._releases @ self._releases.T
        lost = self.information.cross_products.undetermined(Gradient(np.eye(len(free)), {}))
        matrix = np.zeros((len(columns), len(columns)))
        matrix[np.ix_(free, free)] = _marked(among_free, lost)
        return matrix

    def variances(self, gradient: Gradient) -> Floats:
        variances = self._propagated(gradient, _diagonal, released=True).clip(0)
        return np.asarray(variances + self.information.cross_products.undetermined(gradient))

    def held_variances(self, gradient: Gradient) -> Floats:
        """With the bounds held, and also the directions that the data do not determine."""
        return np.asarray(self._propagated(gradient, _diagonal, released=False).clip(0))

    def matrix(self, gradient: Gradient) -> Floats:
        matrix = self._propagated(gradient, _whole, released=True)
        return _marked(matrix, self.information.cross_products.undetermined(gradient))

    def _propagated(self, gradient: Gradient, product: Product, released: bool) -> Floats:
        split = self._bread.split(gradient)
        covariance = product(split.items @ self._held, split.items)
        if released:
            covariance += product(gradient.items @ self._releases, gradient.items @ self._releases)
        parts = [
            part
            for meat in self._meats
            for part in meat.of_blocks(split.blocks, self._bread.regressions, product)
        ]
        if parts:
            mixed = product(sum(with_items for _, with_items in parts) @ self._bread.items, split.items)
            covariance += sum(within for within, _ in parts) + mixed + mixed.T
        return covariance

    def of_parameters(self, places: Sequence[int]) -> Floats:
        """The covariance of these places in the engine's parameter vector. Only the diagonal holds NaN."""
        return self.matrix(self.gradient(places))

    def of_function(self, function: Callable[[Floats], Floats], places: Sequence[int]) -> Floats:
        """The covariance of a function of the values at these places, by the delta method."""
        values = self._passes.parameters[list(places)]
        steps = 1e-6 * np.eye(len(values))
        jacobian = (
            np.column_stack([function(values + step) - function(values - step) for step in steps]) / 2e-6
        )
        gradient = self.gradient(places)
        blocks = {block: jacobian @ rows for block, rows in gradient.blocks.items()}
        return self.matrix(Gradient(jacobian @ gradient.items, blocks))

    def gradient(self, places: Sequence[int]) -> Gradient:
        """How the values at these places change in each direction."""
        passes, compiled = self._passes, self._passes.cohort.compiled
        items = np.zeros((len(places), passes.items))
        groups: dict[int, Floats] = {}
        first = compiled.proportions(0).start
        for row, place in enumerate(places):
            if (column := passes.columns[place]) is not None:
                items[row, column] = 1
            elif place >= first:
                group = (place - first) // (compiled.proportions(1).start - first)
                if group not in groups:
                    groups[group] = np.zeros((len(places), len(passes.layout.columns[group])))
                groups[group][row, passes.terms :] = self._distribution_slopes(group, place)
        return passes.layout.gradient(items, groups)

    def _distribution_slopes(self, group: int, place: int) -> Floats:
        compiled = self._passes.cohort.compiled
        directions, proportions = self._passes.directions[group], compiled.proportions(group)
        if place >= proportions.stop and compiled.family.names:
            return np.asarray(np.arange(len(directions)) == directions.parameters.get(place, -1), float)
        prior = self._passes.priors[group].reshape(compiled.description.classes, *compiled.lattice.shape)
        of_classes = directions.margin_slopes(prior)[0] if len(prior) > 1 else np.zeros((1, len(directions)))
        if place < proportions.stop:
            return np.asarray(of_classes[place - proportions.start])
        profile = place - proportions.stop
        latent = profile // compiled.lattice.size
        within_class = directions.at(np.array([profile]))[0] - of_classes[latent] / prior[latent].sum()
        return np.asarray(self._passes.parameters[place] * within_class)
