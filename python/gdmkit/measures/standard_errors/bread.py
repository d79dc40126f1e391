"""The inverse of an information matrix, where the constraints leave freedom and the data determine it.

The groups' directions are eliminated first. With H their square and G their rows over the items, K = H⁻¹ G
is how they make up for a change of the items, and the items keep the information S = H_items − Σ Gᵀ K.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gdmkit.base.engine import Floats
from gdmkit.measures.standard_errors.arrow import Arrow, Gradient

_NULL = 1e-6
"""The data do not determine a direction that has less of its parameters' information than this."""
_LEAST_INFORMATION = 0.01
_MOST_RATIO = 5.0
"""Under the model the observed information and the cross-products have one expectation. Where they differ
by more than this factor the likelihood is no parabola, as when a slope is on its way to infinity."""
_MOST_RATIO_OF_MANY = 25.0
"""With many examinees for each parameter a smaller observed information is no accident but misfit, for
which the sandwich must allow."""


class Face(NamedTuple):
    """What the equalities and the active bounds do to the item parameters."""

    free: Floats | None
    """An orthonormal basis of the directions that they leave free, if there are any such constraints."""
    releases: list[tuple[list[int], Floats]]
    """For each item at a bound: its columns, and the directions that leave its bounds and keep all else."""


def face_of(size: int, held: Sequence[tuple[dict[int, float], bool]], items: Sequence[list[int]]) -> Face:
    """`held` has each constraint's coefficients by column, and whether it is an equality."""
    if not held:
        return Face(None, [])
    holders: dict[int, list[int]] = {}
    for item, columns in enumerate(items):
        for column in columns:
            holders.setdefault(column, []).append(item)
    by_item: dict[int | None, list[Floats]] = {}
    for coefficients, equality in held:
        row = np.zeros(size)
        row[list(coefficients)] = list(coefficients.values())
        candidates = min((holders[column] for column in coefficients), key=len)
        by_item.setdefault(None if equality else candidates[0], []).append(row)
    # An item's bounds may repeat one another.
    normals = {item: _row_space(np.array(rows)) for item, rows in by_item.items()}
    left, values, right = np.linalg.svd(np.vstack(list(normals.values())))
    rank = int((values > 1e-9).sum())
    duals = right[:rank].T / values[:rank] @ left[:, :rank].T
    parts = np.split(duals, np.cumsum([len(rows) for rows in normals.values()])[:-1], axis=1)
    releases = [(items[item], part) for item, part in zip(normals, parts, strict=True) if item is not None]
    return Face(right[rank:].T, releases)


def _row_space(rows: Floats) -> Floats:
    _, values, right = np.linalg.svd(rows, full_matrices=False)
    return np.asarray(right[values > 1e-9 * values[0]])


class Axes(NamedTuple):
    """Of a matrix of cross-products B."""

    determined: Floats
    """Columns W with Wᵀ B W = I, so that W Wᵀ inverts B."""
    null: Floats
    """Directions without information, each as long as its standard error is at the least."""

    def inverse(self, observed: Floats | None, least_ratio: float = 1 / _MOST_RATIO) -> Floats:
        """Of B, or of the observed information in the directions that B determines."""
        if observed is None:
            return np.asarray(self.determined @ self.determined.T)
        relative = self.determined.T @ observed @ self.determined
        identity = np.eye(len(relative))
        if _is_positive(relative - least_ratio * identity) and _is_positive(
            _MOST_RATIO * identity - relative
        ):
            roots = self.determined @ _inverse_root(relative)
            return np.asarray(roots @ roots.T)
        ratios, vectors = np.linalg.eigh(relative)
        roots = self.determined @ vectors / np.sqrt(np.abs(ratios).clip(least_ratio, _MOST_RATIO))
        return np.asarray(roots @ roots.T)


def _is_positive(matrix: Floats) -> bool:
    """Whether all the eigenvalues are. This is far quicker than finding them."""
    try:
        np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        return False
    return True


def _inverse_root(matrix: Floats) -> Floats:
    return np.asarray(np.linalg.inv(np.linalg.cholesky(matrix)).T)


def _axes(products: Floats, sizes: Floats, basis: Floats | None = None) -> Axes:
    """`sizes` is the information in each direction before anything was eliminated."""
    scales = 1 / np.sqrt(np.maximum(sizes, _LEAST_INFORMATION))
    scaled = products * scales * scales[:, None]
    if _is_positive(scaled - _NULL * np.eye(len(scaled))):
        values, vectors = np.ones(len(scaled)), _inverse_root(scaled)
    else:
        values, vectors = np.linalg.eigh(scaled)
    vectors *= scales[:, None] / np.sqrt(np.maximum(values, _NULL))
    if basis is not None:
        vectors = basis @ vectors
    return Axes(vectors[:, values > _NULL], vectors[:, values <= _NULL])


@dataclass(frozen=True)
class Bread:
    items: Floats
    """S⁻¹."""
    directions: list[Floats]
    """Each block's H⁻¹."""
    regressions: list[Floats]
    """Each block's K."""

    def split(self, gradient: Gradient) -> Gradient:
        """To first order the functions are `blocks` × each block's sums + `items` × S⁻¹ (the items' scores
        less Σ Kᵀ × each block's scores)."""
        items = gradient.items.copy()
        blocks = {}
        for block, rows in gradient.blocks.items():
            terms = rows.shape[1] - len(self.directions[block])
            items -= rows[:, terms:] @ self.regressions[block]
            blocks[block] = np.hstack([rows[:, :terms], rows[:, terms:] @ self.directions[block]])
        return Gradient(items, blocks)


class CrossProducts:
    """The cross-products of the scores, which decide what the data determine whatever the bread is."""

    def __init__(self, products: Arrow, face: Face) -> None:
        self._face = face
        self._block_axes = [_axes(block.directions, block.directions.diagonal()) for block in products.blocks]
        inverses = [axes.inverse(None) for axes in self._block_axes]
        regressions, self._information = _eliminated(products, inverses)
        if (free := face.free) is None:
            self._item_axes = _axes(self._information, products.items.diagonal())
        else:
            sizes = (products.items @ free * free).sum(axis=0)
            self._item_axes = _axes(free.T @ self._information @ free, sizes, free)
        self.bread = Bread(self._item_axes.inverse(None), inverses, regressions)

    @property
    def item_parameters(self) -> int:
        """How many the data determine, once the constraints have had their share."""
        return int(self._item_axes.determined.shape[1])

    def observed_bread(self, observed: Arrow, examinees: float) -> Bread:
        pairs = zip(self._block_axes, observed.blocks, strict=True)
        inverses = [axes.inverse(block.directions) for axes, block in pairs]
        regressions, information = _eliminated(observed, inverses)
        ratio = np.clip(
            np.sqrt(examinees / max(self.item_parameters, 1)) / 2, _MOST_RATIO, _MOST_RATIO_OF_MANY
        )
        return Bread(self._item_axes.inverse(information, 1 / ratio), inverses, regressions)

    def undetermined(self, gradient: Gradient) -> Floats:
        """NaN for each function that changes in a direction without information, and 0 for the others."""
        touched = [self._item_axes, *(self._block_axes[block] for block in gradient.blocks)]
        if not any(axes.null.size for axes in touched):
            return np.zeros(len(gradient.items))
        parts = [(self.bread.split(gradient).items, self._item_axes)]
        for block, rows in gradient.blocks.items():
            axes = self._block_axes[block]
            parts.append((rows[:, rows.shape[1] - len(axes.null) :], axes))
        lost = sum(((rows @ axes.null) ** 2).sum(axis=1) for rows, axes in parts)
        kept = sum(((rows @ axes.determined) ** 2).sum(axis=1) for rows, axes in parts)
        return np.where(lost > 100 * kept + 1e-12, np.nan, 0.0)

    def releases(self, meat: Floats) -> Floats:
        """R, such that R Rᵀ is the covariance that each item would gain if it alone could leave its bounds.

        An estimate at a bound is no maximum in that direction, so the cross-products measure it. `meat` is
        the covariance of the items' scores, from which comes the effect of the weights and clusters."""
        roots = [np.empty((len(meat), 0))]
        for columns, leaving in self._face.releases:
            directions = leaving - self.bread.items @ (self._information @ leaving)
            values, vectors = np.linalg.eigh(directions.T @ self._information @ directions)
            directions = directions @ vectors
            spreads = (meat @ directions * directions).sum(axis=0)
            design_effects = np.where(values > _NULL, spreads.clip(0) / np.maximum(values, _NULL), 1)
            root = np.zeros(directions.shape)
            root[columns] = directions[columns] * np.sqrt(design_effects / np.maximum(values, _NULL**2))
            roots.append(root)
        return np.hstack(roots)


def _eliminated(information: Arrow, inverses: list[Floats]) -> tuple[list[Floats], Floats]:
    """Each block's K, and S."""
    borders = [block.directions_by_items for block in information.blocks]
    regressions = [inverse @ border for inverse, border in zip(inverses, borders, strict=True)]
    return regressions, information.items - np.vstack(borders).T @ np.vstack(regressions)
