"""The items' errors as a model file keeps them: each item's own covariance, and the errors that items share.

A calibration sample that happens to be able shifts every item alike. That part of the error does not
average out over a link's anchors, so the covariance between two items is kept too, as loadings on a few
common errors.
"""

from collections.abc import Sequence

import numpy as np

from gdmkit.base.engine import Floats
from gdmkit.design.compiled import Compiled
from gdmkit.design.description import Description, Item, ItemErrors
from gdmkit.design.parameters import Variant

_MOST_COMMON = 8
_LEAST_COMMON = 1.2
"""A common error is kept if it has this many times the variance that independent items would give it."""


def with_item_errors(
    description: Description,
    compiled: Compiled,
    parameters: Floats,
    covariance: Floats,
    inherited: Floats | None = None,
) -> Description:
    """`covariance` is of the engine's item parameters. An anchored item keeps its errors.

    The common errors of earlier calibrations keep their places. `inherited` has the parameters' loadings on
    them, which are part of `covariance`."""
    if description.classes > 1:
        return description
    variants = [
        variant
        for variant in compiled.items.variants
        if variant.group is None
        and not variant.item.anchored
        and np.isfinite(covariance.diagonal()[variant.indices[0]]).all()
    ]
    if not variants:
        return description
    places = [place for variant in variants for place in variant.indices[0]]
    ends = np.cumsum([len(variant.indices[0]) for variant in variants])
    blocks = [slice(end - len(variant.indices[0]), end) for variant, end in zip(variants, ends, strict=True)]
    matrix = covariance[np.ix_(places, places)]
    if inherited is None:
        inherited = np.zeros((len(covariance), common_errors(description.items)))
    earlier = inherited[places]
    loadings = np.hstack([earlier, _leading_errors(matrix - earlier @ earlier.T, blocks)])
    errors = {}
    for variant, block in zip(variants, blocks, strict=True):
        jacobian = variant.design.scales.jacobian(parameters[variant.indices[0]])
        errors[variant.item.name] = ItemErrors(
            parameters=variant.design.names,
            covariance=_rounded(jacobian @ matrix[block, block] @ jacobian.T),
            common=_rounded(jacobian @ loadings[block]),
        )
    items = [
        item.model_copy(update={"errors": errors.get(item.name, item.errors)}) for item in description.items
    ]
    return description.model_copy(update={"items": items})


def common_errors(items: Sequence[Item]) -> int:
    """How many shared errors these items of one model file load on."""
    return max((len(row) for item in items if item.errors for row in item.errors.common), default=0)


def error_roots(variants: Sequence[Variant], parameters: Floats, common: int) -> Floats:
    """L, such that L Lᵀ is the stored covariance of the engine's values of these items of one model file, end
    to end. Its first columns are the `common` errors. An item that has no errors has rows of 0."""
    size = sum(len(variant.design.names) for variant in variants)
    roots = np.zeros((size, common + size))
    start = 0
    for variant in variants:
        names, errors = variant.design.names, variant.item.errors
        if errors and set(errors.parameters) == set(names):
            order = [errors.parameters.index(name) for name in names]
            loadings = np.zeros((len(names), common))
            for padded, at in zip(loadings, order, strict=True):
                padded[: len(errors.common[at])] = errors.common[at]
            unshared = np.array(errors.covariance)[np.ix_(order, order)] - loadings @ loadings.T
            values, vectors = np.linalg.eigh(unshared)
            to_engine = np.linalg.pinv(variant.design.scales.jacobian(parameters[variant.indices[0]]))
            rows = roots[start : start + len(names)]
            rows[:, :common] = to_engine @ loadings
            rows[:, common + start :][:, : len(names)] = to_engine @ (vectors * np.sqrt(values.clip(0)))
        start += len(names)
    return roots


def _leading_errors(covariance: Floats, blocks: list[slice]) -> Floats:
    """The leading principal components, once each item's own covariance is made the identity."""
    whitened = covariance.copy()
    roots = []
    for block in blocks:
        values, vectors = np.linalg.eigh(covariance[block, block])
        varies = values > 1e-12 * values.max(initial=1e-12)
        lengths = np.sqrt(np.where(varies, values, 1))
        whitened[block] = (vectors * varies / lengths).T @ whitened[block]
        whitened[:, block] = whitened[:, block] @ (vectors * varies / lengths)
        roots.append(vectors * varies * lengths)
    values, vectors = np.linalg.eigh(whitened)
    leading = np.flatnonzero(values > _LEAST_COMMON)[::-1][:_MOST_COMMON]
    # The loadings serve only between items, so the pairs of different items must give all of λ − 1.
    within = sum((vectors[block, leading] ** 2).sum(axis=0) ** 2 for block in blocks)
    components = vectors[:, leading] * np.sqrt((values[leading] - 1) / np.maximum(1 - within, 0.5))
    loadings = np.vstack([root @ components[block] for root, block in zip(roots, blocks, strict=True)])
    return np.asarray(loadings * np.where(loadings.sum(axis=0) < 0, -1, 1))


def _rounded(matrix: Floats) -> list[list[float]]:
    return [[float(f"{value:.6g}") for value in row] for row in matrix.tolist()]


def stored_covariance(items: Sequence[Item]) -> Floats | None:
    """Of these items' parameters, end to end in the order of each one's `errors.parameters`. They must be of
    one model file. None if any has no errors."""
    errors = [item.errors for item in items if item.errors is not None]
    if len(errors) < len(items):
        return None
    rows = [row for of_item in errors for row in of_item.common]
    loadings = np.zeros((len(rows), max(map(len, rows), default=0)))
    for padded, row in zip(loadings, rows, strict=True):
        padded[: len(row)] = row
    covariance = loadings @ loadings.T
    start = 0
    for of_item in errors:
        block = slice(start, start + len(of_item.parameters))
        covariance[block, block] = of_item.covariance
        start = block.stop
    return np.asarray(covariance)
