"""A 3PL test in plain numpy, for the tests of estimators and scales."""

from typing import NamedTuple

import gdmkit
import numpy as np
import polars as pl

SCALE = {"mean": 500, "sd": 100, "range": "200:800", "performance": ["Basic=450", "Proficient=540"]}


class Form(NamedTuple):
    slope: np.ndarray
    intercept: np.ndarray
    guess: np.ndarray

    @classmethod
    def drawn(cls, items, seed=0, slopes=(0.8, 2), guess=0.2):
        rng = np.random.default_rng(seed)
        slope = rng.uniform(*slopes, items)
        return cls(slope, slope * rng.normal(size=items), np.full(items, guess))

    @property
    def items(self):
        return [f"i{number:02}" for number in range(1, len(self.slope) + 1)]

    def model(self, **options):
        table = pl.DataFrame({"item": self.items} | self._asdict())
        if self.guess.any():
            return gdmkit.build(table, model="3pl", **options)
        return gdmkit.build(table.drop("guess"), model="2pl", **options)

    def knowing(self, theta):
        return 1 / (1 + np.exp(-(np.outer(theta, self.slope) + self.intercept)))

    def success(self, theta):
        return self.guess + (1 - self.guess) * self.knowing(theta)

    def responses(self, theta, rng):
        chances = self.success(theta)
        return pl.DataFrame((rng.random(chances.shape) < chances).astype(np.int8), self.items)

    def log_likelihood(self, scores, theta):
        """Examinees × values of θ."""
        log_failure = np.log1p(-self.guess) - np.logaddexp(0, np.outer(theta, self.slope) + self.intercept)
        return scores @ np.log(self.success(theta)).T + (1 - scores) @ log_failure.T
