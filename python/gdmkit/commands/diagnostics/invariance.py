"""DIF and drift: score tests that an item's parameters are the same in all groups, and still the model's."""

from typing import NamedTuple

import numpy as np
import polars as pl

from gdmkit.base import engine
from gdmkit.base.engine import Floats
from gdmkit.commands.diagnostics.counts import Counts
from gdmkit.commands.diagnostics.curves import Curves
from gdmkit.commands.diagnostics.items import Cells, shares_of_highest
from gdmkit.commands.diagnostics.testing import FEWEST, holm, ratio, tail
from gdmkit.data.cohort import Sample
from gdmkit.design.compiled import Compiled

_SAMPLE = 10_000
"""Variances come from a sample that leaves each item this many examinees in each group."""
_LEFT = 0.1
"""A change that the group's distribution can mimic to within this share of its information is not tested."""


class Evidence(NamedTuple):
    """Standard normal scores, whose mean is `slopes` times the change in the item's parameters."""

    scores: Floats
    slopes: Floats


class _Gaps(NamedTuple):
    """Groups × cells: the examinees, and the sum of their observed less expected scores."""

    examinees: Floats
    residuals: Floats


def _directions(compiled: Compiled) -> Floats:
    """Profiles × a constant and then the functions whose means every family of distributions matches."""
    lattice, profiles = compiled.lattice, np.arange(compiled.profiles)
    latent = profiles // lattice.size
    columns = [np.ones(len(profiles)), *(latent == m for m in range(1, compiled.description.classes))]
    for k, scores in enumerate(lattice.scores):
        standard = ((scores - scores.mean()) / scores.std())[lattice.level(k, profiles)]
        columns += [standard, standard**2][: len(scores) - 1]
    return np.column_stack(columns)


def _inverse_root(matrix: Floats, least: float) -> Floats:
    """Rows that make the identity of a covariance, for its eigenvalues above the least."""
    values, vectors = np.linalg.eigh(matrix)
    root: Floats = (vectors[:, values > least] / np.sqrt(values[values > least])).T
    return root


def _whitener(covariance: Floats) -> Floats:
    scales = ratio(np.ones(len(covariance)), np.sqrt(covariance.diagonal().clip(0)))
    return _inverse_root(covariance * scales * scales[:, None], 1e-8) * scales


def _evidence(gradient: Floats, own: Floats, crossed: Floats, others: Floats) -> Evidence:
    """Takes out of an item's score what the estimate of the distribution absorbs. Each matrix comes with
    the weights and with their squares, and the first of `others` is the identity."""
    regression = crossed[0]
    shared = regression @ crossed[1].T
    variance = own[1] - shared - shared.T + regression @ others[1] @ regression.T
    whitener = _whitener(own[1])
    whitener = _inverse_root(whitener @ variance @ whitener.T, _LEFT) @ whitener
    return Evidence(whitener @ gradient, whitener @ (own[0] - regression @ regression.T))


def _differences(groups: list[Evidence]) -> tuple[float, int, Floats]:
    """The chi-square that no common change explains, its degrees of freedom, and each group's part."""
    scores, slopes = (np.concatenate(parts) for parts in zip(*groups, strict=True))
    basis = slopes @ _whitener(slopes.T @ slopes).T
    squares = (scores - basis @ (basis.T @ scores)) ** 2
    owners = np.repeat(np.arange(len(groups)), [len(group.scores) for group in groups])
    return (
        squares.sum(),
        len(scores) - basis.shape[1],
        np.bincount(owners, squares, len(groups)).astype(float),
    )


def _common_change(groups: list[Evidence]) -> tuple[float, int]:
    """The rest of the chi-square: that of the change which the groups share."""
    between, df, _ = _differences(groups)
    scores = np.concatenate([group.scores for group in groups])
    return max(float(scores @ scores) - between, 0), len(scores) - df


def _two_samples(observed: Floats, expected: Floats, share: float) -> float:
    """What allows for the sampling error of the saved parameters, if the new sitting is this share of both.

    The variance is moved to the rates of both samples pooled: at the saved ones, a rate that was
    underestimated would have its error underestimated too."""
    gaps = observed - expected
    saved, pooled = (ratio(gaps**2, rates).sum() for rates in (expected, expected + share * gaps))
    return float((1 - share) * (pooled / saved if saved else 1))


class Invariance:
    """Takes each response column's counts, and then tests them all."""

    def __init__(self, curves: Curves) -> None:
        self._curves, self._compiled = curves, curves.compiled
        self._derivatives = [self._tested(slot) for slot in range(len(curves.designs))]
        self._gradients: dict[int, Floats] = {}
        self._examinees = np.zeros((len(curves.designs), len(curves.priors)))
        self._effective = np.zeros_like(self._examinees)
        self._gaps: dict[int, _Gaps] = {}
        self._totals: dict[int, tuple[Floats, Floats]] = {}
        self._slots: dict[int, list[int]] = {}

    def _tested(self, slot: int) -> Floats:
        """The derivatives for the item's own parameters, less the slopes that the model sets to 1."""
        design, derivatives = self._curves.designs[slot], self._curves.derivatives(slot)
        own = design.intercepts if design.model.slopes == "unit" else range(len(design.names))
        columns = [latent * design.regressors.shape[2] + at for latent in range(design.classes) for at in own]
        return np.ascontiguousarray(derivatives[:, columns])

    def add(self, counts: Counts, cells: Cells) -> None:
        shares = shares_of_highest(cells.observed.shape[1])
        self._gaps[counts.slot] = _Gaps(
            cells.observed.sum(axis=1), shares @ (cells.observed - cells.expected)
        )
        self._totals[counts.slot] = cells.observed.sum(axis=0), cells.expected.sum(axis=0)
        self._slots[counts.slot] = list(counts.by_cell)
        for slot, observed in counts.by_cell.items():
            scaled = observed / np.maximum(self._curves.by_cell[slot], 1e-100)
            self._gradients[slot] = np.einsum("gxc,xpc->gp", scaled, self._derivatives[slot])
            self._examinees[slot] = observed.sum(axis=(1, 2))

    def _gather(self, sample: Sample) -> list[dict[int, Evidence]]:
        """For each slot, the evidence of each group with enough examinees."""
        compiled, directions = self._compiled, _directions(self._compiled)
        smallest = np.min(self._examinees, where=self._examinees >= FEWEST, initial=10**9)
        products = engine.item_products(
            compiled.engine,
            compiled.parameters,
            sample.responses,
            min(1.0, _SAMPLE / round(smallest)),
            [derivatives.ravel() for derivatives in self._derivatives],
            directions.ravel(),
        )
        count, widths = directions.shape[1], [derivatives.shape[1] for derivatives in self._derivatives]
        ends = np.cumsum([2 * width * size for width in widths for size in (width, count)])
        found: list[dict[int, Evidence]] = [{} for _ in widths]
        for group, sums in products.items():
            *parts, last = np.split(sums, ends)
            others, centring = last.reshape(2, count, count), np.eye(count)[1:]
            effective = self._examinees[:, group] * others[0, 0, 0] / others[1, 0, 0]
            self._effective[:, group] = effective
            centring[:, 0] = -others[0, 0, 1:] / others[0, 0, 0]
            # A function that the examinees do not differ in leaves only rounding error.
            basis = _inverse_root(centring @ others[0] @ centring.T, 1e-9 * others[0, 0, 0]) @ centring
            for slot in np.flatnonzero(effective.round(6) >= FEWEST).tolist():
                own, crossed = (part.reshape(2, widths[slot], -1) for part in parts[2 * slot : 2 * slot + 2])
                gradient = self._gradients[slot][group]
                found[slot][group] = _evidence(gradient, own, crossed @ basis.T, basis @ others @ basis.T)
        return found

    def tables(self, sample: Sample, alpha: float, least: float) -> tuple[pl.DataFrame | None, pl.DataFrame]:
        """dif.csv, if there are groups, and drift.csv."""
        evidence, slots = self._gather(sample), sorted(self._slots)
        items = pl.Series("item", [self._compiled.slots[slot].column for slot in slots])
        drift = [self._drift(slot, evidence) for slot in slots]
        if len(self._compiled.description.groups) < 2:
            return None, _table([items], drift, alpha, least)
        groups, dif = zip(*(self._dif(slot, evidence[slot]) for slot in slots), strict=True)
        named = [items, pl.Series("group", groups, pl.String)]
        return _table(named, list(dif), alpha, least), _table([items], drift, alpha, least)

    def _drift(self, slot: int, evidence: list[dict[int, Evidence]]) -> list[float]:
        examinees, residuals = self._gaps[slot].examinees.sum(), self._gaps[slot].residuals.sum(axis=0)
        effects = np.array([np.abs(residuals).sum(), residuals.sum()]) / (examinees or np.nan)
        tests = [_common_change(list(evidence[own].values())) for own in self._slots[slot] if evidence[own]]
        statistic, df = np.sum([(0, 0), *tests], axis=0)
        now = self._effective[self._slots[slot]].sum()
        then = self._compiled.slots[slot].variant.item.examinees or np.inf
        return [*effects, statistic * _two_samples(*self._totals[slot], now / (now + then)), df]

    def _dif(self, slot: int, evidence: dict[int, Evidence]) -> tuple[str | None, list[float]]:
        description = self._compiled.description
        names, groups = description.group_names, [g for g in evidence if g < len(description.groups)]
        if len(groups) < 2:
            return None, [np.nan, np.nan, 0, 0]
        statistic, df, parts = _differences([evidence[group] for group in groups])
        if len(groups) == 2:
            focal = int(names[groups[1]] != description.reference_group)
        else:
            focal = int(parts.argmax())
        n, residuals = (table[groups] for table in self._gaps[slot])
        rest = np.delete(n, focal, axis=0).sum(axis=0)
        gaps = ratio(residuals[focal], n[focal]) - ratio(
            np.delete(residuals, focal, axis=0).sum(axis=0), rest
        )
        weights = ratio(n[focal] * rest, n[focal] + rest)
        effects = ratio(np.array([np.abs(gaps), gaps]) @ weights, weights.sum())
        return names[groups[focal]], [*effects, statistic, df]


def _table(names: list[pl.Series], rows: list[list[float]], alpha: float, least: float) -> pl.DataFrame:
    effect, difference, statistic, df = np.array(rows).T
    p = tail(statistic, df)
    adjusted = holm(p)
    numbers = {
        "effect_size": effect,
        "difference": difference,
        "statistic": np.where(df > 0, statistic, np.nan),
        "df": df.astype(np.int64),
        "p": p,
        "adjusted_p": adjusted,
        "flagged": (adjusted < alpha) & (effect >= least),
    }
    return pl.DataFrame(names).hstack(pl.DataFrame(numbers, nan_to_null=True))
