"""A unit's rate by maximum likelihood, and the interval of the rates that a likelihood ratio does not reject.

The log-likelihood is concave in the rate. Every unit's equations are solved together, by Newton's method
within a bracket, so that a step is one exchange with a cluster."""

from collections.abc import Callable

import numpy as np

from gdmkit.base.engine import Floats
from gdmkit.data.crossings import Codes
from gdmkit.measures.breakdown.members import Members

_MOST_STEPS = 50
_PRECISION = 0.01
"""A step of this share of a standard error is the last. It leaves about the square of that."""

_Equation = Callable[[np.ndarray, Floats], tuple[Floats, Floats]]
"""For some of the rates and a value of each: Newton's step, and the standard error there."""


def rates(
    members: Members, units: Codes, features: Codes, prior_rates: Floats, starts: Floats, criticals: Floats
) -> tuple[Floats, Floats, Floats]:
    """The estimates, and the ends at which the likelihood ratio's root reaches `criticals`."""
    best = np.empty(len(units))
    curvatures = np.empty(len(units))

    def likelihoods(some: np.ndarray, at: Floats) -> tuple[Floats, Floats, Floats]:
        value, slope, information = members.rate_likelihoods(
            units[some], features[some], prior_rates[some], at
        )
        return value, slope, np.maximum(information, 1e-12)

    def to_maximum(some: np.ndarray, at: Floats) -> tuple[Floats, Floats]:
        value, slope, information = likelihoods(some, at)
        step = np.clip(at + slope / information, 0, 1) - at
        best[some] = value + step * (slope - step * information / 2)
        curvatures[some] = information
        return step, _scale(information)

    zeros, ones = np.zeros(len(units)), np.ones(len(units))
    estimates = _roots(to_maximum, np.clip(starts, 0.001, 0.999), zeros, ones)

    def end(side: int) -> Floats:
        def to_end(some: np.ndarray, at: Floats) -> tuple[Floats, Floats]:
            # The root of the ratio is nearly straight in the rate.
            value, slope, information = likelihoods(some, at)
            root = np.sqrt(np.maximum(2 * (best[some] - value), 1e-12))
            step = side * (criticals[some] - root) * root / np.maximum(-side * slope, 1e-12)
            return np.clip(at + step, 0, 1) - at, _scale(information)

        room = 1 - estimates if side > 0 else estimates
        guesses = estimates + side * np.minimum(criticals / np.sqrt(curvatures), 0.7 * room)
        return _roots(to_end, guesses, *((estimates, ones) if side > 0 else (zeros, estimates)))

    return estimates, end(-1), end(1)


def _scale(information: Floats) -> Floats:
    return np.minimum(information**-0.5, 0.25)


def _roots(equation: _Equation, starts: Floats, lowest: Floats, highest: Floats) -> Floats:
    """A step that leaves the bracket is replaced by bisection. 0 and 1 themselves are tried, once."""
    roots, below, above = starts.copy(), lowest.copy(), highest.copy()
    untried = np.array([below == 0, above == 1])
    some = np.flatnonzero(below < above)
    for _ in range(_MOST_STEPS):
        if not len(some):
            break
        at = roots[some]
        step, error = equation(some, at)
        below[some] = np.where(step > 0, at, below[some])
        above[some] = np.where(step < 0, at, above[some])
        untried[:, some] &= [step <= 0, step >= 0]
        low, high, then = below[some], above[some], at + step
        done = np.abs(step) <= _PRECISION * error
        inside = (low < then) & (then < high)
        inside |= (untried[0, some] & (then <= 0)) | (untried[1, some] & (then >= 1))
        roots[some] = np.where(inside | done, np.clip(then, low, high), (low + high) / 2)
        some = some[~done]
    return roots
