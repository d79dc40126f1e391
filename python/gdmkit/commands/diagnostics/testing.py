"""What the tests share."""

import numpy as np

from gdmkit.base import engine
from gdmkit.base.engine import Floats

FEWEST = 20
"""No test rests on an effective sample smaller than this."""


class UnavailableError(Exception):
    """A figure cannot be had. The message is the reason that the user reads."""


def ratio(numerator: Floats, denominator: Floats) -> Floats:
    """Zero where the denominator is."""
    zeros = np.zeros(np.broadcast_shapes(numerator.shape, denominator.shape))
    return np.divide(numerator, denominator, out=zeros, where=denominator > 0)


def tail(statistics: Floats, df: Floats) -> Floats:
    """Chi-square p-values; NaN where there is no degree of freedom."""
    return np.array(list(map(engine.chi_square_sf, statistics.tolist(), df.tolist())))


def holm(p: Floats) -> Floats:
    """Holm's adjustment over the tests that were made, which are those that are not NaN."""
    order = np.argsort(p, kind="stable")[: np.count_nonzero(~np.isnan(p))]
    adjusted = np.full(len(p), np.nan)
    adjusted[order] = np.maximum.accumulate(p[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return adjusted
