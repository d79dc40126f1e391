"""An item of one trait at any θ, and its parameters on another scale."""

from typing import NamedTuple

import numpy as np

from gdmkit.base.engine import Floats
from gdmkit.design.compiled import Compiled
from gdmkit.design.parameters import Variant


class Line(NamedTuple):
    """θ_base = slope · θ + intercept."""

    slope: float
    intercept: float


class TraitItem:
    """Under every IRT link the predictors are (R₀ + θ R₁) v + c, for the engine's values v. So the same
    curves on the base's scale have values that are linear in v, whatever the link."""

    def __init__(self, variant: Variant, compiled: Compiled) -> None:
        self.variant = variant
        self.design = design = variant.design
        self.values: Floats = compiled.parameters[variant.indices[0]]
        grid = compiled.lattice.scores[0]
        lowest, highest = design.regressors[design.cell[[0, -1]]]
        self._per_theta = (highest - lowest) / (grid[-1] - grid[0])
        self._at_zero = lowest - grid[0] * self._per_theta
        is_slope = self._per_theta.any(axis=0)
        self._at_zero[:, is_slope] = 0
        self._slopes = np.diag(is_slope.astype(float))
        # The change of the intercepts that does what a step of 1 up the trait does.
        self._step = (np.linalg.pinv(self._at_zero) @ self._per_theta).round(12)

    def rescaling(self, line: Line) -> Floats:
        """T, such that T v are the values on the base's scale."""
        stretched = np.eye(len(self.values)) - self._slopes + self._slopes / line.slope
        return np.asarray(stretched - line.intercept / line.slope * self._step)

    def rescaled(self, line: Line) -> Floats:
        return self.rescaling(line) @ self.values

    def in_constants(self, line: Line) -> Floats:
        """The derivatives of T v: parameters × the slope and the intercept."""
        in_slope = (line.intercept * self._step - self._slopes) / line.slope**2
        return np.column_stack([in_slope @ self.values, -self._step @ self.values / line.slope])

    def _regressors(self, thetas: Floats) -> Floats:
        return np.asarray(self._at_zero + thetas[:, None, None] * self._per_theta)

    def chances(self, values: Floats, thetas: Floats) -> Floats:
        """θ × scores."""
        predictors = self._regressors(thetas) @ values + self.design.constant[0]
        return self.design.link.probabilities(predictors, self.design.categories)

    def derivatives(self, values: Floats, thetas: Floats) -> Floats:
        """Of the chances: θ × scores × parameters."""
        regressors = self._regressors(thetas)
        predictors = regressors @ values + self.design.constant[0]
        of_logarithms = self.design.link.jacobian(predictors, self.design.categories) @ regressors
        return np.asarray(self.chances(values, thetas)[..., None] * of_logarithms)


class Pair(NamedTuple):
    """A common item in each calibration."""

    new: TraitItem
    base: TraitItem
