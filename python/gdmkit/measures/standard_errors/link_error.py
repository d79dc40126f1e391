"""What the error of the anchors' calibration adds to the covariance of an anchored fit.

The free parameters ψ solve U(ψ, γ̂) = 0 at the anchors' saved values γ̂. To first order U changes by
−H_ψγ (γ̂ − γ), where H is the observed information. So with Σ the covariance of γ̂, which comes from other
examinees, the sandwich gains the meat H_ψγ Σ H_γψ (Gong and Samaniego, 1981)."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gdmkit.base.engine import Floats
from gdmkit.design.compiled import Compiled
from gdmkit.measures.standard_errors.arrow import Arrow, Block
from gdmkit.measures.standard_errors.covariance import Covariance, Information, with_prior
from gdmkit.measures.standard_errors.directions import Directions
from gdmkit.measures.standard_errors.meat import Product
from gdmkit.measures.standard_errors.stored import error_roots
from gdmkit.measures.standard_errors.sums import Passes


class LinkError(NamedTuple):
    covariance: Covariance
    """The link's part alone."""
    inherited: Floats
    """The engine's item parameters × the anchor's common errors: the new items' loadings on them."""


@dataclass(frozen=True)
class _PassesWithAnchors(Passes):
    """They take the derivatives in the anchors' parameters too."""

    anchors: frozenset[int] = frozenset()
    of_groups: list[Directions] = field(default_factory=list)

    @cached_property
    def columns(self) -> list[int | None]:
        usual = Passes(self.cohort, self.parameters).columns
        taken = np.array([column is not None or place in self.anchors for place, column in enumerate(usual)])
        numbers = (taken.cumsum() - 1).tolist()
        return [number if is_taken else None for number, is_taken in zip(numbers, taken, strict=True)]

    @cached_property
    def directions(self) -> list[Directions]:
        return self.of_groups


@dataclass(frozen=True)
class _AnchorMeat:
    """The rows of −H_ψγ L, where L Lᵀ = Σ. It serves one bread, whose regressions it has been given."""

    items: Floats
    """Those of the free item parameters, less Σ Kᵀ × each block's."""
    directions: list[Floats]
    """Those of each block's directions."""

    def of_items(self, regressions: list[Floats]) -> Floats:
        return self.items @ self.items.T

    def of_blocks(
        self, loadings: dict[int, Floats], regressions: list[Floats], product: Product
    ) -> list[tuple[Floats, Floats]]:
        if not loadings:
            return []
        influences = np.zeros((len(next(iter(loadings.values()))), self.items.shape[1]))
        for block, rows in loadings.items():
            directions = self.directions[block]
            influences += rows[:, rows.shape[1] - len(directions) :] @ directions
        return [(product(influences, influences), influences @ self.items.T)]


def link_error(information: Information, compiled: Compiled, common: int) -> LinkError | None:
    """`compiled` is the fitted model with its anchors' errors, which load on `common` shared errors. An
    anchor that has none counts as exact. None if no anchor has any, or if the model is too large."""
    passes = information.passes
    places, roots = _anchor_roots(compiled, passes.parameters, common)
    widened = _PassesWithAnchors(
        passes.cohort, passes.parameters, anchors=frozenset(places), of_groups=passes.directions
    )
    if not (places and widened.affordable):
        return None
    sums = widened.sums(1.0)
    observed = sums.observed
    free_places = [place for place, column in enumerate(passes.columns) if column is not None]
    free, anchors = (
        np.array([widened.columns[at] for at in chosen], np.intp) for chosen in (free_places, places)
    )
    among_free = Arrow(
        observed.items[np.ix_(free, free)],
        [Block(np.hstack([block.border[:, free], block.corner]), block.terms) for block in observed.blocks],
    )
    # Bread and meat are of the same examinees, so that the noise of a large file's sample cancels.
    bread = information.cross_products.observed_bread(
        with_prior(among_free, passes.prior_information()), sums.share * passes.cohort.census.examinees
    )
    directions = [-block.directions_by_items[:, anchors] @ roots for block in observed.blocks]
    pairs = zip(bread.regressions, directions, strict=True)
    items = -observed.items[np.ix_(free, anchors)] @ roots - sum(k.T @ rows for k, rows in pairs)
    inherited = np.zeros((len(passes.cohort.compiled.items.values), common))
    inherited[free_places] = bread.items @ items[:, :common]
    return LinkError(Covariance(information, bread, [_AnchorMeat(items, directions)]), inherited)


def _anchor_roots(compiled: Compiled, parameters: Floats, common: int) -> tuple[list[int], Floats]:
    """The places of the anchors' parameters that have an error, and L."""
    variants = [
        variant
        for variant in compiled.items.variants
        if variant.group is None and variant.item.anchored and variant.item.errors
    ]
    roots = error_roots(variants, parameters, common)
    # Parameters that are tied share a place.
    rows = {place: row for row, place in enumerate(at for variant in variants for at in variant.indices[0])}
    rows = {place: row for place, row in rows.items() if roots[row].any()}
    return list(rows), roots[list(rows.values())]
