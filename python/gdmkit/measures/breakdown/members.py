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
    products: Floats
    """Σ weight × E(f fᵀ | responses) of the features f, for each unit that was last rescored."""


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
        self._shards = cohort.shards.map(_members, crossing, units, len(features.list))
        self.weight, squares = np.sum(self._shards.gather(_weights), axis=0)
        self.effective: Floats = self.weight**2 / squares
        """Kish's effective number of examinees in each unit."""

    def rescore(self, parameters: Floats, tilts: Floats, units: Codes) -> tuple[Floats, Floats, Floats]:
        """Takes the posteriors of these units' examinees anew. Gives each unit's mean and covariance matrix
        of the posterior means, and its mean posterior covariance matrix."""
        features = self._features
        for_engine = [(axis, values.tolist()) for axis, values, _ in features.list]
        priors = (features.population, features.factors(tilts), for_engine)
        self._shards = self._shards.map(_rescored, parameters, priors, units)
        means, covariance = centred(sum(self._shards.gather(_products, units, False), np.zeros(())))
        seconds = sum(self._shards.gather(_posterior_products), np.zeros(())) / self.weight[units, None, None]
        return means, covariance, seconds - covariance - outer(means)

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
        centres, spreads = centred(sum(self._shards.gather(_products, everyone, True), np.zeros(())))
        covariance = (spreads + outer(centres - means)) / np.maximum(self.effective - 1, 1)[:, None, None]
        df = np.full(count, np.inf)
        if psus is not None:
            keys, totals = map(np.concatenate, zip(*self._shards.gather(_psu_totals, psus), strict=True))
            keys, totals = _summed(keys, totals)
            units = keys // len(psus)
            residuals = (totals[:, 1:] - totals[:, :1] * means[units]) / self.weight[units, None]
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
    return _Shard(sample, rows, codes[rows], starts, weights, squared, means, np.empty(0))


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
    population, factors, features = priors
    products = np.zeros((len(units), len(features), len(features)))
    for start in range(0, len(chosen), _BATCH):
        some = chosen[start : start + _BATCH]
        theirs = places[shard.units[some]]
        span = slice(theirs[0], theirs[-1] + 1)
        of_examinees, of_units = engine.unit_posteriors(
            sample.compiled.engine,
            parameters,
            sample.responses,
            (population, factors[span], features),
            (shard.rows[some], theirs - theirs[0], None if shard.weights is None else shard.weights[some]),
        )
        means[some] = of_examinees.reshape(len(some), -1)
        products[span] += of_units.reshape(-1, *products.shape[1:])
    return replace(shard, means=means, products=products)


def _posterior_products(shard: _Shard) -> Floats:
    return shard.products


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
