"""What the tests share."""

from math import ceil
from typing import NamedTuple

import numpy as np

from gdmkit.base import engine
from gdmkit.base.engine import Floats

FEWEST = 20
"""The least effective sample for a test."""
LEAST_INFORMATION = 0.25
"""A direction that holds less, in units of what one examinee can add, is no degree of freedom."""


class UnavailableError(Exception):
    """A figure cannot be had. The message is the reason that the user reads."""


class ChiSquare(NamedTuple):
    statistic: float
    df: int

    @property
    def p(self) -> float:
        """1 if there is nothing to test."""
        return engine.chi_square_sf(self.statistic, self.df) if self.df else 1.0


UNTESTED = ChiSquare(0.0, 0)


def ratio(numerator: Floats, denominator: Floats) -> Floats:
    """Zero where the denominator is."""
    zeros = np.zeros(np.broadcast_shapes(numerator.shape, denominator.shape))
    return np.divide(numerator, denominator, out=zeros, where=denominator > 0)


def tail(statistics: Floats, df: Floats) -> Floats:
    """Chi-square p-values; NaN where there is no degree of freedom."""
    return np.array(list(map(engine.chi_square_sf, statistics.tolist(), df.tolist())))


def holm(p: Floats) -> Floats:
    """Holm's (1979) adjustment over the tests that were made, which are those that are not NaN."""
    order = np.argsort(p, kind="stable")[: np.count_nonzero(~np.isnan(p))]
    adjusted = np.full(len(p), np.nan)
    adjusted[order] = np.maximum.accumulate(p[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return adjusted


def whitener(covariance: Floats, least: float = 1e-9) -> Floats:
    """W with W Σ Wᵀ = I. It has a row for each eigenvalue of Σ above this share of the largest."""
    values, vectors = np.linalg.eigh(covariance)
    kept = values > least * values.max(initial=0)
    rows: Floats = (vectors[:, kept] / np.sqrt(values[kept])).T
    return rows


def score_test(score: Floats, variance: Floats, ridge: Floats, nuisance: Floats | None = None) -> ChiSquare:
    """Rao's statistic sᵀ (V + R)⁻¹ s, for a score s with variance V.

    The ridge R is the most that one examinee adds to V. It is nothing beside many examinees, and where
    an outcome is rare it keeps two or three of them from passing for evidence. Changes of the parameters
    along the columns of `nuisance` are not tested."""
    rows = whitener(variance + ridge, 1e-14)
    if nuisance is not None:
        shifts = rows @ variance @ nuisance
        basis = shifts @ whitener(shifts.T @ shifts).T
        rows = rows - basis @ (basis.T @ rows)
    shares = np.linalg.eigvalsh(rows @ variance @ rows.T)
    informative = np.count_nonzero(shares > LEAST_INFORMATION / (1 + LEAST_INFORMATION))
    if not informative:
        return UNTESTED
    return ChiSquare(float(np.sum((rows @ score) ** 2)), max(int(informative), ceil(shares.sum() - 0.01)))
