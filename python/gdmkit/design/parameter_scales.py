"""The scale on which each item parameter is reported, and the way to it from the engine's value."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import inf

import numpy as np

from gdmkit.base.engine import Floats


@dataclass(frozen=True)
class ParameterScale:
    lowest: float = -inf
    highest: float = inf
    """The range of the reported value."""
    exponential: bool = False
    """The engine holds its logarithm."""
    shared: bool = False
    """It is divided by 1 + the sum over its term's scores. For one score that is the logistic function."""
    by_step: bool = False
    """Its term has a value for each step of a sequential item, and these share nothing."""


EFFECT = ParameterScale()
PROBABILITY = ParameterScale(0, 1)
FACTOR = ParameterScale(0, inf, exponential=True)
PROBABILITY_AS_LOG = ParameterScale(0, 1, exponential=True)
PROBABILITY_AS_LOGIT = ParameterScale(0, 1, exponential=True, shared=True)
LOWER_ASYMPTOTE = ParameterScale(0, 1, exponential=True, shared=True, by_step=True)


class ParameterScales:
    """The scales of one item's parameters. `by_kind` is keyed by a term's first word, as `penalty`."""

    def __init__(self, names: list[str], terms: list[str], by_kind: Mapping[str, ParameterScale]) -> None:
        self._names = names
        self.each = [by_kind.get(term.partition("_")[0], EFFECT) for term in terms]
        self._exponential = [at for at, scale in enumerate(self.each) if scale.exponential]
        by_term: dict[str, list[int]] = {}
        for at, term in enumerate(terms):
            if self.each[at].shared:
                by_term.setdefault(names[at] if self.each[at].by_step else term, []).append(at)
        self._shares = list(by_term.values())

    def is_tied(self, at: int) -> bool:
        """Whether this reported value depends on other parameters too."""
        return any(at in places and len(places) > 1 for places in self._shares)

    def reported(self, internal: Floats) -> Floats:
        if not self._exponential:
            return internal
        reported = internal.copy()
        reported[self._exponential] = np.exp(internal[self._exponential])
        for places in self._shares:
            reported[places] /= 1 + reported[places].sum()
        return reported

    def internal(self, reported: Floats) -> Floats:
        if not self._exponential:
            return reported
        internal = reported.astype(float)
        internal[self._exponential] = np.maximum(reported[self._exponential], 1e-300)
        for places in self._shares:
            internal[places] /= max(1 - reported[places].sum(), 1e-16)
        internal[self._exponential] = np.log(internal[self._exponential])
        return internal

    def jacobian(self, internal: Floats) -> Floats:
        """Of the reported values in the engine's."""
        reported = self.reported(internal)
        jacobian = np.eye(len(internal))
        jacobian[self._exponential, self._exponential] = reported[self._exponential]
        for places in self._shares:
            jacobian[np.ix_(places, places)] -= np.outer(reported[places], reported[places])
        return jacobian

    def variances(self, internal: Floats, covariance: Floats) -> Floats:
        """Of the reported values, by the delta method. NaN where the engine's value has none."""
        if not self._exponential:
            return covariance.diagonal()
        jacobian = self.jacobian(internal)
        variances = ((jacobian @ np.nan_to_num(covariance)) * jacobian).sum(axis=1)
        return np.where(np.isfinite(covariance.diagonal()), variances, np.nan)

    def can_hold(self, reported: Mapping[str, float]) -> bool:
        """Whether some values of the engine's give these, which may be only some of the item's."""
        values = [reported.get(name, 0.0) for name in self._names]
        if any(values[at] < 0 for at in self._exponential):
            return False
        return all(sum(values[at] for at in places) < 1 + 1e-9 for places in self._shares)
