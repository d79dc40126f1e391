"""Covariances from the sums of cross-products: of the whole matrix, or of the blocks on its diagonal."""

import numpy as np
from numpy.typing import NDArray

from gdmkit.base.engine import Floats
from gdmkit.design.compiled import Compiled
from gdmkit.measures.standard_errors.directions import Directions

_RIDGE = 1e-10


def _covariance(products: Floats, equalities: Floats) -> tuple[Floats, NDArray[np.bool_]]:
    """The covariance from the information (and its twin with squared weights), and which parameters it
    leaves undetermined. Those have a vast variance, which cancels in any function that is determined."""
    scales = 1 / np.sqrt(np.maximum(products[0].diagonal(), 1e-12))
    scaled = products * scales * scales[:, None] + _RIDGE * np.eye(len(scales))
    rows = equalities * scales
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    system = np.block([[scaled[0], rows.T], [rows, np.zeros((len(rows),) * 2)]])
    covariance = np.linalg.inv(system)[: len(scales), : len(scales)]
    undetermined = (covariance.diagonal() > 1e-4 / _RIDGE) | (products[0].diagonal() < 1e-8)
    if len(products) > 1:
        covariance = covariance @ scaled[1] @ covariance
    return covariance * scales * scales[:, None], undetermined


def _block(covariance: Floats, undetermined: NDArray[np.bool_], columns: list[int | None]) -> Floats:
    """The covariance of some columns: zero for a fixed parameter, NaN for an undetermined one."""
    places = [at for at, column in enumerate(columns) if column is not None]
    chosen = [column for column in columns if column is not None]
    block = np.zeros((len(columns),) * 2)
    block[np.ix_(places, places)] = covariance[np.ix_(chosen, chosen)]
    lost = np.array(places, dtype=int)[undetermined[chosen]]
    block[lost, lost] = np.nan
    return block


def solve_jointly(
    compiled: Compiled,
    products: Floats,
    columns: list[int | None],
    directions: list[Directions],
    slopes: list[Floats],
) -> tuple[list[Floats], list[Floats], Floats]:
    """The covariances of the slots and of the groups' directions, and the variances of the overall rates."""
    size = round(products.shape[1] ** 0.5)
    equalities = np.zeros((len(compiled.items.equalities), size))
    for row, (terms, _) in zip(equalities, compiled.items.equalities, strict=True):
        for index, weight in terms:
            if (column := columns[index]) is not None:
                row[column] += weight
    covariance, undetermined = _covariance(products.reshape(len(products), size, size), equalities)
    items = [
        _block(covariance, undetermined, [columns[index] for index in slot.indices])
        for slot in compiled.slots
    ]
    overall = np.zeros((len(slopes[0]), size))
    for group, own, slope in zip(compiled.description.groups, directions, slopes, strict=True):
        overall[:, own.columns] = group.share * slope
    groups = [covariance[np.ix_(own.columns, own.columns)] for own in directions]
    return items, groups, ((overall @ covariance) * overall).sum(axis=1)


def solve_separately(
    compiled: Compiled,
    products: Floats,
    columns: list[int | None],
    directions: list[Directions],
    slopes: list[Floats],
) -> tuple[list[Floats], list[Floats], Floats]:
    """The same from the diagonal blocks. A parameter that slots share has the information of them all."""
    sizes = [len(slot.indices) for slot in compiled.slots] + [len(own.columns) for own in directions]
    parts = np.split(products, np.cumsum(np.square(sizes)), axis=1)
    blocks = [part.reshape(len(products), size, size) for part, size in zip(parts, sizes, strict=False)]
    diagonal = np.zeros((len(products), len(columns)))
    for slot, block in zip(compiled.slots, blocks, strict=False):
        np.add.at(diagonal.T, slot.indices, block.diagonal(axis1=1, axis2=2).T)
    items = []
    for slot, block in zip(compiled.slots, blocks, strict=False):
        free = sorted({index for index in slot.indices if columns[index] is not None})
        picks = (np.array(slot.indices)[:, None] == free).astype(float)
        own = picks.T @ block @ picks
        own += (diagonal[:, free] - block.diagonal(axis1=1, axis2=2) @ picks)[:, None] * np.eye(len(free))
        places = [free.index(index) if index in free else None for index in slot.indices]
        items.append(_block(*_covariance(own, np.empty((0, len(free)))), places))
    groups = [_covariance(block, np.empty((0, block.shape[1])))[0] for block in blocks[len(items) :]]
    shares = [group.share for group in compiled.description.groups]
    overall = [
        share**2 * ((slope @ cov) * slope).sum(axis=1)
        for share, slope, cov in zip(shares, slopes, groups, strict=True)
    ]
    return items, groups, np.sum(overall, axis=0)
