"""The minimum over b of (e − Δ b)ᵀ Σ⁻¹ (e − Δ b), summed over strata that share the items' columns of Δ."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from gdmkit.base.engine import Floats
from gdmkit.commands.diagnostics.testing import ChiSquare, UnavailableError, ratio

PANEL = 256
"""A covariance is held as panels of so many rows, each ending at the diagonal: half the whole matrix."""
_RANK = 1e-7
_JITTER = 1e-10
_PRECISION, _STEPS = 1e-14, 5000
_SINGULAR = "Some margins follow from the others, so they have no joint test."


class Columns(NamedTuple):
    """One stratum's, with a row for each margin."""

    distribution: Floats
    """Δ for the stratum's own parameters."""
    items: Floats
    """Δ for the item parameters."""
    residuals: Floats


def orthonormal(columns: Floats) -> Floats:
    """Orthonormal columns that span the same."""
    basis: Floats = columns @ _orthonormaliser(_triangle(columns), np.linalg.norm(columns, axis=0))
    return basis


def _triangle(columns: Floats) -> Floats:
    """R of the QR decomposition."""
    return np.asarray(np.linalg.qr(columns, mode="r"))


def _orthonormaliser(triangle: Floats, lengths: Floats) -> Floats:
    """T such that A T is an orthonormal basis of A = Q · triangle, less what is negligible beside the
    lengths of its columns."""
    scales = ratio(np.ones(len(lengths)), lengths)
    _, values, rows = np.linalg.svd(triangle * scales, full_matrices=False)
    transform: Floats = scales[:, None] * rows[values > _RANK].T / values[values > _RANK]
    return transform


def whitened(panels: list[Floats], columns: Columns) -> Columns:
    """L⁻¹ times the columns, for Σ = L Lᵀ. L overwrites Σ: numpy's own Cholesky would hold it three times."""
    stacked = np.column_stack(columns)
    inverses: list[Floats] = []
    first = 0
    for panel in panels:
        for earlier, inverse in zip(panels, inverses, strict=False):
            start = earlier.shape[1] - len(earlier)
            block = panel[:, start : earlier.shape[1]]
            block[:] = (block - panel[:, :start] @ earlier[:, :start].T) @ inverse.T
        done, square = np.split(panel, [first], axis=1)
        try:
            factor = np.linalg.cholesky(square + np.diag(_JITTER * square.diagonal()) - done @ done.T)
        except np.linalg.LinAlgError:
            raise UnavailableError(_SINGULAR) from None
        inverses.append(np.linalg.inv(factor))
        rows = slice(first, first + len(panel))
        stacked[rows] = inverses[-1] @ (stacked[rows] - done @ stacked[:first])
        first = rows.stop
    width = columns.distribution.shape[1]
    return Columns(stacked[:, :width], stacked[:, width:-1], stacked[:, -1])


class _Reduction:
    """Takes each stratum's distribution out of its other columns, and keeps of those only a triangle."""

    def __init__(self) -> None:
        self.triangle: list[Floats] = []
        self.squared_lengths: Floats | float = 0.0
        self.df = 0

    def add(self, columns: Columns) -> tuple[Floats, Floats]:
        """The basis of the distribution's columns, and what is left of the items' and the residuals."""
        basis = orthonormal(columns.distribution)
        # Column by column in memory, as LAPACK takes a matrix.
        rest = np.vstack([columns.items.T, columns.residuals]).T
        rest -= (rest.T @ basis @ basis.T).T
        self.triangle = [_triangle(np.vstack([*self.triangle, _triangle(rest)]))]
        self.squared_lengths += np.einsum("mp,mp->p", columns.items, columns.items)
        self.df += len(basis) - basis.shape[1]
        return basis, rest

    def item_transform(self) -> Floats:
        return _orthonormaliser(self.triangle[0][:, :-1], np.sqrt(np.asarray(self.squared_lengths)))


def least_squares(strata: Iterable[Columns]) -> ChiSquare:
    """For columns that have been whitened, so that Σ = I."""
    reduction = _Reduction()
    for columns in strata:
        reduction.add(columns)
    transform = reduction.item_transform()
    basis = reduction.triangle[0][:, :-1] @ transform
    residuals = reduction.triangle[0][:, -1]
    return ChiSquare(
        float(np.sum((residuals - basis @ (basis.T @ residuals)) ** 2)), reduction.df - transform.shape[1]
    )


def conjugate_gradients(strata: Iterable[tuple[Callable[[Floats], Floats], Columns]]) -> ChiSquare:
    """For strata that give the product of Σ with a vector, so that Σ is never formed.

    With P the projection off the columns of Δ, the minimum is eᵀ u where P Σ P u = P e."""
    reduction = _Reduction()
    covariances, bases, rests = [], [], []
    for covariance, columns in strata:
        basis, rest = reduction.add(columns)
        covariances.append(covariance)
        bases.append(basis)
        rests.append(rest)
    transform = reduction.item_transform()
    ends = np.cumsum([len(rest) for rest in rests])[:-1]

    def off_the_items(parts: list[Floats]) -> Floats:
        along = sum(part @ rest[:, :-1] for part, rest in zip(parts, rests, strict=True))
        change = transform @ (transform.T @ along)
        return np.concatenate([part - rest[:, :-1] @ change for part, rest in zip(parts, rests, strict=True)])

    def times(vector: Floats) -> Floats:
        parts = [
            covariance(part) for covariance, part in zip(covariances, np.split(vector, ends), strict=True)
        ]
        return off_the_items(
            [part - basis @ (part @ basis) for part, basis in zip(parts, bases, strict=True)]
        )

    remainder = off_the_items([rest[:, -1] for rest in rests])
    direction = remainder.copy()
    first = left = float(remainder @ remainder)
    statistic = 0.0
    for _ in range(_STEPS):
        if left <= _PRECISION * first:
            return ChiSquare(statistic, reduction.df - transform.shape[1])
        product = times(direction)
        step = left / float(direction @ product)
        statistic += step * left
        remainder -= step * product
        before, left = left, float(remainder @ remainder)
        direction = remainder + left / before * direction
    raise UnavailableError(_SINGULAR)
