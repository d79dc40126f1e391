"""Classifies examinees a batch at a time: their rows of the examinee table, and the sums for the indices."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gdmkit.base import engine
from gdmkit.base.engine import Floats
from gdmkit.base.findings import Finding
from gdmkit.base.tables import EXAMINEES
from gdmkit.data.cohort import Cohort, Sample
from gdmkit.data.tallies import tally_columns
from gdmkit.design.description import ALL, Description
from gdmkit.design.lattice import Lattice
from gdmkit.io.result_tables import write_batches
from gdmkit.measures.correlations import Comoments, standings

_BATCH = 1 << 15
EVEN = 1e-9
"""A probability so near to a half favours neither level."""


@dataclass
class Sums:
    """By the place of the group: the sum of the posteriors, and each target's moments (see `wang.rs`)."""

    totals: dict[int, Floats] = field(default_factory=dict)
    targets: dict[int, list[Floats]] = field(default_factory=dict)
    standings: Comoments | None = None
    """Of everybody's standings on the skills."""
    contrary_rows: int = 0
    """The rows in which a two-level skill was assigned its less probable level."""

    def add(self, group: int, totals: Floats, targets: list[Floats]) -> None:
        if group in self.totals:
            totals = totals + self.totals[group]
            targets = [a + b for a, b in zip(targets, self.targets[group], strict=True)]
        self.totals[group], self.targets[group] = totals, targets

    def add_rows(self, comoments: Comoments, contrary_rows: int) -> None:
        if self.standings is None:
            self.standings = comoments
        else:
            self.standings.merge(comoments)
        self.contrary_rows += contrary_rows


def profile_labels(lattice: Lattice, profiles: NDArray[np.integer]) -> pl.Series:
    levels = pl.DataFrame({str(k): lattice.level(k, profiles) for k in range(len(lattice.shape))})
    return levels.select(profile=pl.concat_str(pl.all(), separator=" ")).to_series()


def engine_rule(description: Description) -> engine.RuleArguments:
    rule = description.rule
    cutoffs = [rule.cutoffs.get(skill) for skill in description.skill_names]
    shrinkages = [1.0 if rule.scoring_prior == "pooled" else group.shrinkage for group in description.groups]
    return engine.RuleArguments(rule.method, cutoffs, rule.indifference, description.continuous, shrinkages)


def _scored(
    sample: Sample, parameters: Floats, sums: Sums | None
) -> Iterator[tuple[int, NDArray[np.uint32], Floats]]:
    """Each batch's first row, and its labels and numbers by column (see `score.rs`)."""
    description, rows = sample.compiled.description, len(sample.ids)
    rule, skills = engine_rule(description), len(description.skills)
    for start in range(0, max(rows, 1), _BATCH):
        stop = min(start + _BATCH, rows)
        labels, numbers, groups = engine.score(
            sample.compiled.engine, parameters, sample.responses, (start, stop), rule, True
        )
        labels, numbers = labels.reshape(3 + skills, -1), numbers.reshape(3 + 3 * skills, -1)
        if sums is not None:
            for group, (totals, targets) in groups.items():
                sums.add(group, totals, targets)
            answered = labels[0] != engine.NONE
            weights = row_weights(sample, slice(start, stop))
            _tally(sums, description, labels[3:, answered], numbers[3::3, answered], weights[answered])
        yield start, labels, numbers


def row_weights(sample: Sample, rows: slice = slice(None)) -> Floats:
    """What each row counts for, by its weight and its frequency."""
    weights = np.ones(len(range(len(sample.ids))[rows])) if sample.weights is None else sample.weights[rows]
    return weights if sample.frequencies is None else weights * sample.frequencies[rows]


def _tally(
    sums: Sums, description: Description, levels: NDArray[np.uint32], means: Floats, weights: Floats
) -> None:
    """`levels` and the posterior `means` are skills × examinees."""
    two_levels = np.array(description.shape, dtype=int) == 2
    levels, probabilities = levels[two_levels], means[two_levels]
    contrary = ((levels == 1) & (probabilities < 0.5 - EVEN)) | ((levels == 0) & (probabilities > 0.5 + EVEN))
    comoments = Comoments(len(means)).add(standings(means, two_levels), weights)
    sums.add_rows(comoments, int(contrary.any(axis=0).sum()))


def batches(sample: Sample, parameters: Floats, sums: Sums | None = None) -> Iterator[pl.DataFrame]:
    """The rows of the examinee table, in input order. The sums, if given, grow as they are made."""
    for start, labels, numbers in _scored(sample, parameters, sums):
        yield _rows(sample, start, labels, numbers)


def _rows(sample: Sample, start: int, labels: NDArray[np.uint32], numbers: Floats) -> pl.DataFrame:
    description, rows = sample.compiled.description, labels.shape[1]

    def label(values: NDArray[np.uint32]) -> pl.Series:
        given = pl.Series(values.astype(np.int64))
        return given.scatter(np.flatnonzero(values == engine.NONE), None)

    def number(values: Floats) -> pl.Series:
        return pl.Series(values, nan_to_null=True)

    silent = labels[0] == engine.NONE
    status, counts = tally_columns(sample, start, ~silent)
    columns = {
        "id": sample.ids.slice(start, rows),
        "group": pl.repeat(ALL, rows, eager=True)
        if sample.labels is None
        else sample.labels.slice(start, rows),
        "status": status,
    }
    classified = bool(description.skills) and not description.continuous
    levels = [label(row) for row in labels[3:]] if classified else []
    if classified:
        columns |= {
            "profile": _profiles(sample, labels[0], levels),
            "profile_probability": number(numbers[0]),
            "accuracy": number(numbers[0]),
            "consistency": number(numbers[1]),
            "undetermined": _undetermined(description.skill_names, np.where(silent, 0, labels[1])),
        }
    if description.classes > 1 or not description.skills:
        columns |= {"class": label(labels[2]) + 1, "class_probability": number(numbers[2])}
    for k, skill in enumerate(description.skills):
        mean, sd, percent = map(number, numbers[3 + 3 * k : 6 + 3 * k])
        figures = {"level": levels[k]} if classified else {}
        figures |= {"probability": mean} if len(skill.levels) == 2 else {"mean": mean, "sd": sd}
        columns |= {
            f"{skill.name}_{suffix}": column
            for suffix, column in (figures | {"percent_correct": percent}).items()
        }
    return pl.DataFrame(columns | counts)


def _profiles(sample: Sample, profiles: NDArray[np.uint32], levels: list[pl.Series]) -> pl.Series:
    if sample.compiled.description.rule.indifference:
        text = pl.DataFrame({str(k): level.cast(pl.String).fill_null("?") for k, level in enumerate(levels)})
        names = text.select(pl.concat_str(pl.all(), separator=" ")).to_series()
    else:
        distinct, places = np.unique(profiles, return_inverse=True)
        names = profile_labels(sample.compiled.lattice, distinct).gather(places)
    return names.scatter(np.flatnonzero(profiles == engine.NONE), None)


def _undetermined(skills: list[str], masks: NDArray[np.uint32]) -> pl.Series:
    distinct, places = np.unique(masks, return_inverse=True)
    names = (
        "; ".join(skill for k, skill in enumerate(skills) if mask >> k & 1) for mask in distinct.tolist()
    )
    return pl.Series([name or None for name in names], dtype=pl.String).gather(places)


def _classify(sample: Sample, parameters: Floats, paths: list[Path] | None) -> tuple[Sums, list[Finding]]:
    if paths is not None:
        sums = Sums()
        return sums, write_batches(EXAMINEES, batches(sample, parameters, sums), paths[sample.number])
    return sums_of(sample, parameters), []


def sums_of(sample: Sample, parameters: Floats) -> Sums:
    sums = Sums()
    for _ in _scored(sample, parameters, sums):
        pass
    return sums


def classify(
    cohort: Cohort, parameters: Floats, paths: list[Path] | None = None
) -> tuple[Sums, list[Finding]]:
    """The sums and any findings. With `paths`, each shard writes its rows to its own as it goes."""
    total, findings = Sums(), []
    for sums, of_shard in cohort.shards.gather(_classify, parameters, paths):
        for group in sums.totals:
            total.add(group, sums.totals[group], sums.targets[group])
        if sums.standings is not None:
            total.add_rows(sums.standings, sums.contrary_rows)
        findings += of_shard
    return total, list(dict.fromkeys(findings))
