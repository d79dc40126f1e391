"""The examinees of the units, on their shards, and the sums over them by unit."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gdmkit.base import engine
from gdmkit.base.engine import Floats
from gdmkit.data.cohort import Cohort, Sample
from gdmkit.data.crossings import Codes
from gdmkit.data.psus import psu_codes, psu_labels
from gdmkit.measures.breakdown.features import Features, centred, outer

_BATCH = 1 << 16


@dataclass(frozen=True)
class _Shard:
    """Those who count in a unit, unit by unit."""

    sample: Sample
    rows: Codes
    units: Codes
    starts: Codes
    weights: Floats | None
    """With the frequencies."""
    squared_weights: Floats | None
    means: NDArray[np.float32]
    """Examinees × features, under their units' priors."""


class Design(NamedTuple):
    """What unequal weights or clusters do to the variance of a unit's mean of the posterior means."""

    covariance: Floats
    """Units × features × features."""
    df: Floats
    """One less than the unit's PSUs. Infinite if its examinees are taken one by one."""


class Members:
    def __init__(self, cohort: Cohort, crossing: int, units: int, features: Features) -> None:
        self._cohort = cohort
        self._features = features
        self._shards = cohort.shards.map(_members, crossing, units, len(features.with_squares()))
        self.weight, squares = np.sum(self._shards.gather(_weights), axis=0)
        self.effective: Floats = self.weight**2 / squares
        """Kish's effective number of examinees in each unit."""

    def rescore(self, parameters: Floats, tilts: Floats, units: Codes) -> None:
        """Takes the posteriors of these units' examinees anew."""
        features = self._features
        priors = (features.population, features.factors(tilts), features.with_squares())
        self._shards = self._shards.map(_rescored, parameters, priors, units)

    def moments(self, units: Codes) -> tuple[Floats, Floats]:
        """Each unit's mean and covariance matrix of the posterior means."""
        return centred(sum(self._shards.gather(_products, units, False), np.zeros(())))

    def rate_likelihoods(self, units: Codes, features: Codes, prior_rates: Floats, rates: Floats) -> Floats:
        """The log-likelihoods, their slopes and the informations, with weights that sum to `effective`."""
        parts = self._shards.gather(_rate_likelihoods, units, features, prior_rates, rates)
        return np.asarray(sum(parts, np.zeros(())).reshape(-1, 3).T * (self.effective / self.weight)[units])

    def design(self, means: Floats) -> Design | None:
        """By linearisation. None for a simple random sample."""
        count, width = means.shape
        psus = psu_labels(self._cohort)
        if psus is None and not self._cohort.census.weighted:
            return None
        everyone = np.arange(count, dtype=np.uint32)
        products = sum(self._shards.gather(_products, everyone, True), np.zeros(()))[
            :, : width + 1, : width + 1
        ]
        centres, spreads = centred(products)
        covariance = (spreads + outer(centres - means)) / np.maximum(self.effective - 1, 1)[:, None, None]
        df = np.full(count, np.inf)
        if psus is not None:
            keys, totals = map(np.concatenate, zip(*self._shards.gather(_psu_totals, psus), strict=True))
            keys, totals = _summed(keys, totals)
            units = keys // len(psus)
            residuals = (totals[:, 1 : width + 1] - totals[:, :1] * means[units]) / self.weight[units, None]
            between = np.zeros_like(covariance)
            for row, column in np.ndindex(width, width):
                between[:, row, column] = np.bincount(units, residuals[:, row] * residuals[:, column], count)
            sampled = np.bincount(units, minlength=count)
            # Within one PSU, as a class is within its school, there is nothing but the examinees to go by.
            several = sampled > 1
            df[several] = sampled[several] - 1
            covariance[several] = between[several] * (1 + 1 / df[several, None, None])
        return Design(covariance, df)


def _members(sample: Sample, crossing: int, count: int, features: int) -> _Shard:
    codes = sample.units[crossing]
    rows = pl.Series(codes).arg_sort().to_numpy().astype(np.uint32)
    starts = np.searchsorted(codes[rows], np.arange(count + 1)).astype(np.uint32)
    rows = rows[: starts[-1]]
    weights = squared = None if sample.frequencies is None else sample.frequencies[rows]
    if sample.weights is not None:
        weights = sample.weights[rows] * (1 if weights is None else weights)
        squared = sample.weights[rows] * weights
    means = np.empty((len(rows), features), np.float32)
    return _Shard(sample, rows, codes[rows], starts, weights, squared, means)


def _weights(shard: _Shard) -> Floats:
    count = len(shard.starts) - 1
    sums = [np.bincount(shard.units, weights, count) for weights in (shard.weights, shard.squared_weights)]
    return np.array(sums, float)


def _rescored(
    shard: _Shard,
    parameters: Floats,
    priors: tuple[Floats, Floats, list[tuple[int, list[float]]]],
    units: Codes,
) -> _Shard:
    """The factors are those of `units` alone."""
    places = np.full(len(shard.starts) - 1, engine.NONE, np.uint32)
    places[units] = np.arange(len(units))
    chosen = np.flatnonzero(places[shard.units] != engine.NONE)
    means, sample = shard.means.copy(), shard.sample
    for start in range(0, len(chosen), _BATCH):
        some = chosen[start : start + _BATCH]
        examinees = (shard.rows[some], places[shard.units[some]])
        flat = engine.unit_posteriors(sample.compiled.engine, parameters, sample.responses, priors, examinees)
        means[some] = flat.reshape(len(some), -1)
    return replace(shard, means=means)


def _products(shard: _Shard, units: Codes, squared: bool) -> Floats:
    weights = shard.squared_weights if squared else shard.weights
    side = shard.means.shape[1] + 1
    return engine.unit_products((shard.means, weights, shard.starts), units).reshape(-1, side, side)


def _rate_likelihoods(
    shard: _Shard, units: Codes, features: Codes, prior_rates: Floats, rates: Floats
) -> Floats:
    examinees = (shard.means, shard.weights, shard.starts)
    return engine.rate_likelihoods(examinees, units, features, prior_rates, rates)


def _psu_totals(shard: _Shard, psus: pl.Series) -> tuple[NDArray[np.int64], Floats]:
    """For each unit's part of each PSU, Σ weight and Σ weight × means."""
    keys = shard.units.astype(np.int64) * len(psus) + psu_codes(shard.sample, psus)[shard.rows]
    weights = np.ones(len(keys)) if shard.weights is None else shard.weights
    return _summed(keys, np.column_stack([weights, shard.means * weights[:, None]]))


def _summed(keys: NDArray[np.int64], values: Floats) -> tuple[NDArray[np.int64], Floats]:
    distinct, places = np.unique(keys, return_inverse=True)
    return distinct, np.column_stack([np.bincount(places, column, len(distinct)) for column in values.T])
