"""How examinees spread over pairs of measures: correlations, and counts in bins that do not grow with N."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np
import polars as pl

from gdmkit.base import tables
from gdmkit.base.engine import Floats
from gdmkit.commands.reporting.checks import Checks, own_checks, same_responses
from gdmkit.commands.reporting.outcome import Outcome

TOO_ALIKE = 0.8
"""Between two measures that correlate so highly, an examinee's difference is mostly error."""
_SAMPLE, _BINS, _FEWEST = 50_000, 48, 30
_LEAST_PROBABILITY = 1e-12


def alike(correlation: float) -> bool:
    """As it is printed, so that no 0.80 goes unmarked."""
    return round(abs(correlation), 2) >= TOO_ALIKE


class Bins(NamedTuple):
    counts: Floats
    """Bins of x by bins of y."""
    extent: tuple[float, float, float, float]


@dataclass(frozen=True)
class Spread:
    logit: dict[str, bool]
    """For each measure: whether it is the logit of a probability, and not a posterior mean."""
    correlations: dict[tuple[str, str], float]
    """Of each pair, in the measures' order, that has one."""
    bins: dict[tuple[str, str], Bins]
    ability: str | None = None

    @property
    def skills(self) -> list[str]:
        return [name for name in self.logit if name != self.ability]

    @property
    def among_skills(self) -> dict[tuple[str, str], float]:
        return {pair: r for pair, r in self.correlations.items() if self.ability not in pair}

    @property
    def with_ability(self) -> dict[str, float]:
        return {x: r for (x, y), r in self.correlations.items() if y == self.ability}

    @property
    def too_alike(self) -> list[tuple[str, str]]:
        pairs = self.among_skills
        return sorted((pair for pair in pairs if alike(pairs[pair])), key=lambda p: -abs(pairs[p]))


def measure(outcome: Outcome, skill: str) -> pl.Expr:
    """The logit of a two-level skill's probability, or any other's posterior mean."""
    value = pl.col(outcome.value(skill))
    if not outcome.binary(skill):
        return value
    probability = value.clip(_LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
    return (probability / (1 - probability)).log()


def batches(outcome: Outcome, columns: Sequence[pl.Expr]) -> Iterator[Floats]:
    """Examinees × columns, a batch at a time, of those who answered."""
    named = [column.cast(pl.Float64).alias(str(at)) for at, column in enumerate(columns)]
    for batch in outcome.examinees.filter(status="ok").select(named).drop_nulls().collect_batches():
        yield batch.to_numpy()


def sample(outcome: Outcome, columns: Sequence[pl.Expr]) -> tuple[Floats, Floats]:
    """A seeded sample of the examinees, and the correlations among all of them: NaN where undefined."""
    rng, share = np.random.default_rng(1), _SAMPLE / max(outcome.summary.rows, 1)
    kept, products = [np.empty((0, len(columns)))], np.zeros((len(columns) + 1,) * 2)
    origin = None
    for values in filter(len, batches(outcome, columns)):
        kept.append(values[rng.random(len(values)) < share])
        # From the first examinee, so that a constant column has a variance of exactly 0.
        origin = values[0] if origin is None else origin
        extended = np.column_stack([np.ones(len(values)), values - origin])
        products += extended.T @ extended
    count, sums = products[0, 0], products[0, 1:]
    with np.errstate(all="ignore"):
        scatter = products[1:, 1:] - np.outer(sums, sums) / count
        correlations = scatter / np.sqrt(np.outer(scatter.diagonal(), scatter.diagonal()))
    return np.concatenate(kept), np.where(count >= _FEWEST, correlations, np.nan)


def binned(x: Floats, y: Floats) -> Bins:
    counts, across, up = np.histogram2d(x, y, _BINS)
    return Bins(counts, (across[0], across[-1], up[0], up[-1]))


def of_examinees(outcome: Outcome) -> Spread:
    """From the examinee table, in which every row counts once."""
    skills = outcome.summary.skills
    logit = {skill: outcome.binary(skill) for skill in skills}
    if len(skills) < 2:
        return Spread(logit, {}, {})
    values, matrix = sample(outcome, [measure(outcome, skill) for skill in skills])
    pairs = {(skills[a], skills[b]): (a, b) for a, b in combinations(range(len(skills)), 2)}
    return Spread(
        logit,
        {pair: float(matrix[at]) for pair, at in pairs.items() if np.isfinite(matrix[at])},
        {pair: binned(values[:, a], values[:, b]) for pair, (a, b) in pairs.items()},
    )


def of_checks(checks: Checks) -> Spread:
    """From the diagnostics, which know the weights and the one-dimensional ability."""
    widths, bins = {measure.name: measure.bin_width for measure in checks.fit.measures}, {}
    for (x, y), own in checks.table(tables.SKILL_BINS).group_by("x", "y"):
        centres, steps = own.select("x_value", "y_value").to_numpy(), np.array([widths[x], widths[y]])
        places = np.rint((centres - centres.min(0)) / steps).astype(int)
        counts = np.zeros(places.max(0) + 1)
        counts[places[:, 0], places[:, 1]] = own["examinees"]
        (left, bottom), (right, top) = centres.min(0) - steps / 2, centres.max(0) + steps / 2
        bins[x, y] = Bins(counts, (left, right, bottom, top))
    correlations = (
        checks.table(tables.SKILL_CORRELATIONS).drop_nulls("correlation").select("x", "y", "correlation")
    )
    return Spread(
        {measure.name: measure.scale == "logit" for measure in checks.fit.measures},
        {(x, y): r for x, y, r in correlations.iter_rows()},
        bins,
        checks.fit.ability,
    )


def of_result(outcome: Outcome) -> Spread:
    """From the folder's diagnostics if they are of its model and responses, or else from the examinees."""
    checks = own_checks(outcome)
    current = checks and same_responses(outcome, checks.fit.inputs)
    return of_checks(checks) if checks and current else of_examinees(outcome)
