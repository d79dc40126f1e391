"""What is estimated for a unit: functions of one skill each, and their moments under the unit's prior."""

from typing import NamedTuple

import numpy as np

from gdmkit.base.engine import Floats
from gdmkit.design.description import Description

_AT_A_TIME = 1024
"""Of units and of profiles, so that no array has all of both."""


class Feature(NamedTuple):
    axis: int
    """0 for the latent class, and k + 1 for skill k."""
    values: Floats
    """At each level."""
    level: int | None = None
    """The level that it indicates. None for a trait."""


class Features:
    """Mastery of a two-level skill, every level of another skill or class, and a trait in standard units."""

    def __init__(self, description: Description, population: Floats) -> None:
        self.description = description
        self.population = population
        self.shape = (description.classes, *description.shape)
        self.firsts = np.cumsum([0, *self.shape])
        """Where each axis begins among the levels of all."""
        self.standards: dict[int, tuple[float, float]] = {}
        """By axis, the population's mean and SD of a trait."""
        self.list = [feature for axis in range(len(self.shape)) for feature in self._of_axis(axis)]
        self.traits = np.array([feature.level is None for feature in self.list])
        self.by_level = np.zeros((len(self.list), self.firsts[-1]))
        for row, feature in zip(self.by_level, self.list, strict=True):
            row[self.levels_of(feature.axis)] = feature.values

    def _of_axis(self, axis: int) -> list[Feature]:
        count = self.shape[axis]
        if axis and self.description.continuous:
            scores = np.array(self.description.skills[axis - 1].levels)
            shares = np.moveaxis(self.population.reshape(self.shape), axis, 0).reshape(count, -1).sum(axis=1)
            mean = float(shares @ scores)
            sd = max(float(np.sqrt(shares @ (scores - mean) ** 2)), 1e-3 * np.ptp(scores))
            self.standards[axis] = mean, sd
            return [Feature(axis, (scores - mean) / sd)]
        if count == 1:
            return []
        levels = [1] if axis and count == 2 else range(count)
        return [Feature(axis, np.eye(count)[level], level) for level in levels]

    def levels_of(self, axis: int) -> slice:
        return slice(self.firsts[axis], self.firsts[axis + 1])

    def factors(self, tilts: Floats) -> Floats:
        """Units × levels: exp(tilts), scaled so that each axis has 1 for its largest."""
        largest = np.maximum.reduceat(tilts, self.firsts[:-1], axis=1)
        return np.asarray(np.exp(np.maximum(tilts - np.repeat(largest, self.shape, axis=1), -100)))

    def moments(self, tilts: Floats) -> tuple[Floats, Floats]:
        """Each unit's means and covariance matrix, if its prior is the population's times exp(tilts)."""
        side = len(self.list) + 1
        rows, columns = np.triu_indices(side)
        logs = np.log(self.factors(tilts))
        sums = np.zeros((len(tilts), len(rows)))
        possible = np.flatnonzero(self.population)
        for start in range(0, len(possible), _AT_A_TIME):
            profiles = possible[start : start + _AT_A_TIME]
            has_level = np.zeros((self.firsts[-1], len(profiles)))
            levels = self.firsts[:-1, None] + np.unravel_index(profiles, self.shape)
            np.put_along_axis(has_level, levels, 1, axis=0)
            values = np.vstack([np.ones(len(profiles)), self.by_level @ has_level])
            products = (values[rows] * values[columns] * self.population[profiles]).T
            for first in range(0, len(tilts), _AT_A_TIME):
                units = slice(first, first + _AT_A_TIME)
                sums[units] += np.exp(logs[units] @ has_level) @ products
        matrices = np.empty((len(tilts), side, side))
        matrices[:, rows, columns] = matrices[:, columns, rows] = sums
        return centred(matrices)


def centred(products: Floats) -> tuple[Floats, Floats]:
    """The means and covariances, from each unit's Σ weight × z zᵀ, where z begins with 1."""
    moments = products[:, 1:] / products[:, :1, :1]
    means = moments[:, :, 0]
    return means, moments[:, :, 1:] - outer(means)


def outer(vectors: Floats) -> Floats:
    return vectors[:, :, None] * vectors[:, None, :]


def diagonals(matrices: Floats) -> Floats:
    return np.diagonal(matrices, axis1=1, axis2=2)
