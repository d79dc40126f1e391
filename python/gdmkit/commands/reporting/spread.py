"""How examinees spread over pairs of measures: correlations, and counts in bins that do not grow with N."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np
import polars as pl

from gdmkit.base import tables
from gdmkit.base.engine import Floats
from gdmkit.base.findings import Finding
from gdmkit.commands.reporting.checks import Checks
from gdmkit.commands.reporting.outcome import Outcome
from gdmkit.measures.correlations import FEWEST_EXAMINEES, SUREST, Comoments, alike_skills

_SAMPLE, _BINS = 50_000, 48
LOGIT = "logit of the probability of mastery"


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


def measure(outcome: Outcome, skill: str) -> pl.Expr:
    """The logit of a two-level skill's probability, or any other's posterior mean."""
    value = pl.col(outcome.value(skill))
    if not outcome.binary(skill):
        return value
    probability = value.clip(SUREST, 1 - SUREST)
    return (probability / (1 - probability)).log()


def batches(outcome: Outcome, columns: Sequence[pl.Expr]) -> Iterator[Floats]:
    """Examinees × columns, a batch at a time, of those who answered."""
    named = [column.cast(pl.Float64).alias(str(at)) for at, column in enumerate(columns)]
    for batch in outcome.examinees.filter(status="ok").select(named).drop_nulls().collect_batches():
        yield batch.to_numpy()


def sample(outcome: Outcome, columns: Sequence[pl.Expr]) -> Floats:
    """A seeded sample of the examinees."""
    rng, share = np.random.default_rng(1), _SAMPLE / max(outcome.summary.rows, 1)
    kept = (values[rng.random(len(values)) < share] for values in batches(outcome, columns))
    return np.concatenate([np.empty((0, len(columns))), *kept])


def _correlations(outcome: Outcome) -> dict[tuple[str, str], float]:
    """The run's own. A folder of 0.1.0 has only its examinee table, in which every row counts once."""
    summary = outcome.summary
    if summary.skill_correlations is not None:
        return {(pair.x, pair.y): pair.correlation for pair in summary.skill_correlations}
    if len(summary.skills) < 2 or summary.examinees < FEWEST_EXAMINEES:
        return {}
    comoments = Comoments(len(summary.skills))
    for values in batches(outcome, [measure(outcome, skill) for skill in summary.skills]):
        comoments.add(values.T)
    return comoments.by_pair(summary.skills)


def alike_findings(outcome: Outcome) -> list[Finding]:
    """The model's finding on skills that cannot be read separately, which a fit of 0.1.0 did not record."""
    if outcome.fitted and outcome.summary.skill_correlations is None:
        return alike_skills(_correlations(outcome), outcome.continuous)
    return outcome.findings("skills_alike")


def binned(x: Floats, y: Floats) -> Bins:
    counts, across, up = np.histogram2d(x, y, _BINS)
    return Bins(counts, (across[0], across[-1], up[0], up[-1]))


def of_examinees(outcome: Outcome) -> Spread:
    skills = outcome.summary.skills
    logit = {skill: outcome.binary(skill) for skill in skills}
    if len(skills) < 2:
        return Spread(logit, {}, {})
    values = sample(outcome, [measure(outcome, skill) for skill in skills])
    pairs = {(skills[a], skills[b]): (a, b) for a, b in combinations(range(len(skills)), 2)}
    return Spread(
        logit,
        _correlations(outcome),
        {pair: binned(values[:, a], values[:, b]) for pair, (a, b) in pairs.items()},
    )


def of_checks(checks: Checks) -> Spread:
    """From the diagnostics, which know the weights and the one-dimensional ability."""
    widths, bins = {measure.name: measure.bin_width for measure in checks.fit.measures}, {}
    for (x, y), cells in checks.table(tables.SKILL_BINS).group_by("x", "y"):
        centres, steps = cells.select("x_value", "y_value").to_numpy(), np.array([widths[x], widths[y]])
        places = np.rint((centres - centres.min(0)) / steps).astype(int)
        counts = np.zeros(places.max(0) + 1)
        counts[places[:, 0], places[:, 1]] = cells["examinees"]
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
