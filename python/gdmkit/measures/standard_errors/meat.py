"""The covariance of the examinees' sums: from their cross-products, or from the totals of sampled clusters.

The items' scores are taken less Σ Kᵀ × each block's scores, for the regressions K of a `Bread`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from gdmkit.base.engine import Floats
from gdmkit.measures.standard_errors.arrow import Arrow

Product = Callable[[Floats, Floats], Floats]
"""a bᵀ, or only its diagonal."""


class Meat(Protocol):
    def of_items(self, regressions: list[Floats]) -> Floats: ...

    def of_blocks(
        self, loadings: dict[int, Floats], regressions: list[Floats], product: Product
    ) -> list[tuple[Floats, Floats]]:
        """Parts of the covariance of Σ loadings × each block's sums: with itself, and with the items'."""


@dataclass(frozen=True)
class ExamineeMeat:
    products: Arrow

    def of_items(self, regressions: list[Floats]) -> Floats:
        pairs = zip(self.products.blocks, regressions, strict=True)
        halves = [
            block.directions_by_items - block.directions @ regression / 2 for block, regression in pairs
        ]
        mixed = np.vstack(regressions).T @ np.vstack(halves)
        return np.asarray(self.products.items - mixed - mixed.T)

    def of_blocks(
        self, loadings: dict[int, Floats], regressions: list[Floats], product: Product
    ) -> list[tuple[Floats, Floats]]:
        parts = []
        for number, rows in loadings.items():
            block = self.products.blocks[number]
            with_own = rows @ block.corner
            with_items = rows @ block.border - with_own[:, block.terms :] @ regressions[number]
            parts.append((product(with_own, rows), with_items))
        return parts


class BlockTotals(NamedTuple):
    psus: NDArray[np.intp]
    """The clusters that have examinees in the block."""
    totals: Floats
    """Those × the block's own columns."""


class PsuMeat:
    """G / (G − 1) × Σ t tᵀ over the totals t of G clusters (Binder, 1983)."""

    def __init__(self, items: Floats, blocks: dict[int, BlockTotals]) -> None:
        self._items = items
        self._blocks = blocks
        self._adjusted = items

    def of_items(self, regressions: list[Floats]) -> Floats:
        adjusted = self._items.copy()
        for block, (psus, totals) in self._blocks.items():
            adjusted[psus] -= totals[:, totals.shape[1] - len(regressions[block]) :] @ regressions[block]
        self._adjusted = (adjusted - adjusted.mean(axis=0)) * _small_sample(len(adjusted))
        return np.asarray(self._adjusted.T @ self._adjusted)

    def of_blocks(
        self, loadings: dict[int, Floats], regressions: list[Floats], product: Product
    ) -> list[tuple[Floats, Floats]]:
        """For the regressions that `of_items` was last given."""
        present = [(self._blocks[block], rows) for block, rows in loadings.items() if block in self._blocks]
        if not present:
            return []
        # A group's own figures rest on the clusters that it has examinees in.
        psus = np.unique(np.concatenate([block.psus for block, _ in present]))
        influences = np.zeros((len(present[0][1]), len(psus)))
        for block, rows in present:
            influences[:, np.searchsorted(psus, block.psus)] += rows @ block.totals.T
        influences *= _small_sample(len(psus))
        return [(product(influences, influences), influences @ self._adjusted[psus])]


def _small_sample(psus: int) -> float:
    return float(np.sqrt(psus / (psus - 1))) if psus > 1 else np.nan
