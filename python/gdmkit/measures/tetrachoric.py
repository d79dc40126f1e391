"""The tetrachoric correlations of two-level skills, from a distribution of profiles.

Two skills are taken as cuts of a standard bivariate normal. With h = Φ⁻¹(P(first)) and k = Φ⁻¹(P(second)),
the correlation ρ solves

    P(both) = P(first) P(second) + 1/2π ∫₀^asin(ρ) exp(−(h² + k² − 2hk sin t) / (2 cos² t)) dt.
"""

from itertools import combinations
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from gdmkit.base.engine import Floats
from gdmkit.design.compiled import Compiled

PREFIX = "tetrachoric_"
"""Of their names in structure.csv."""
_NOBODY = 1e-9
_NODES = 32
_HALVINGS = 42
_cdf = np.vectorize(NormalDist().cdf, otypes=[float])
_quantile = np.vectorize(NormalDist().inv_cdf, otypes=[float])


class Fourfold(NamedTuple):
    """For some pairs of skills: the shares who master the first, the second and both."""

    first: Floats
    second: Floats
    both: Floats

    @property
    def least_alike(self) -> Floats:
        """The smaller of the shares with both skills and with neither."""
        return np.minimum(self.both, 1 - self.first - self.second + self.both)

    @property
    def least_unlike(self) -> Floats:
        """The smaller of the shares with one skill only."""
        return np.asarray(np.minimum(self.first, self.second) - self.both)

    def correlations(self) -> Floats:
        """1 or −1 where a cell is empty, and NaN where everybody has one level of a skill."""
        h, k = (cut[..., None] for cut in self._cuts())
        nodes, weights = np.polynomial.legendre.leggauss(_NODES)
        excess = self.both - self.first * self.second
        angles = np.zeros(excess.shape)
        for halving in range(_HALVINGS):
            t = angles[..., None] * (1 + nodes) / 2
            heights = np.exp(-(h**2 + k**2 - 2 * h * k * np.sin(t)) / (2 * np.cos(t) ** 2))
            integral = (heights * weights).sum(axis=-1) * angles / (4 * np.pi)
            angles += np.sign(excess - integral) * np.pi / 2 ** (halving + 2)
        no_unlike = self.least_unlike < _NOBODY
        no_alike = self.least_alike < _NOBODY
        inside = np.sin(angles).round(10) + 0.0
        return np.select([no_unlike & no_alike, no_unlike, no_alike], [np.nan, 1.0, -1.0], inside)

    def slopes(self) -> "Fourfold":
        """Of the correlations in each of the three shares. The slope of P(both) in ρ is the density."""
        h, k = self._cuts()
        rho = self.correlations()
        residual = np.sqrt(np.maximum(1 - rho**2, _NOBODY))
        exponent = (h**2 + k**2 - 2 * rho * h * k) / (2 * residual**2)
        in_both = 2 * np.pi * residual * np.exp(exponent.clip(max=100))
        with np.errstate(invalid="ignore"):
            return Fourfold(
                -_cdf((k - rho * h) / residual) * in_both, -_cdf((h - rho * k) / residual) * in_both, in_both
            )

    def _cuts(self) -> tuple[Floats, Floats]:
        h, k = _quantile(np.clip([self.first, self.second], _NOBODY, 1 - _NOBODY))
        return h, k


class SkillPairs:
    """Every pair of a model's two-level skills, in each latent class of each group."""

    def __init__(self, compiled: Compiled, priors: Floats) -> None:
        """`priors` is groups × the engine's profiles."""
        description, lattice = compiled.description, compiled.lattice
        skills = [k for k, levels in enumerate(lattice.shape) if levels == 2]
        self.pairs = list(combinations(skills, 2))
        self.names = [f"{PREFIX}{lattice.names[a]}:{lattice.names[b]}" for a, b in self.pairs]
        self.mastered = {k: lattice.level(k) == 1 for k in skills}
        """For each skill, the profiles that have it."""
        by_class = priors.reshape(len(priors), description.classes, lattice.size)
        self.proportions: Floats = by_class.sum(axis=2)
        self.within_class: Floats = by_class / np.maximum(self.proportions, 1e-300)[..., None]
        rates = {k: self.within_class.sum(axis=2, where=has) for k, has in self.mastered.items()}
        shares = np.empty((3, *self.proportions.shape, len(self.pairs)))
        for at, (a, b) in enumerate(self.pairs):
            both = self.within_class.sum(axis=2, where=self.mastered[a] & self.mastered[b])
            shares[..., at] = rates[a], rates[b], both
        self.fourfold = Fourfold(*shares)
        """Groups × classes × pairs."""
