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
from gdmkit.design.examinee_columns import ResultColumns, Texts, Wholes
from gdmkit.design.lattice import Lattice
from gdmkit.design.scoring import engine_scorer
from gdmkit.io.result_tables import write_batches
from gdmkit.measures.correlations import Comoments, standings
from gdmkit.measures.plain_counts import PlainCounts

_BATCH = 1 << 15
EVEN = 1e-9
"""A probability so near to a half favours neither level."""


@dataclass
class Sums:
    """By the place of the group: the sum of the posteriors, and each target's moments (see `wang.rs`)."""

    totals: dict[int, Floats] = field(default_factory=dict)
    targets: dict[int, list[Floats]] = field(default_factory=dict)
    assigned: dict[int, Floats] = field(default_factory=dict)
    """For each skill, the sum of the posteriors of those who are called masters, and of the undetermined."""
    standings: Comoments | None = None
    """Of everybody's standings on the skills."""
    contrary_rows: int = 0
    """The rows in which a two-level skill was assigned its less probable level."""
    plain_counts: PlainCounts = field(default_factory=PlainCounts)

    def add(self, group: int, totals: Floats, targets: list[Floats], assigned: Floats) -> None:
        if group in self.totals:
            totals = totals + self.totals[group]
            targets = [a + b for a, b in zip(targets, self.targets[group], strict=True)]
            assigned = assigned + self.assigned[group]
        self.totals[group] = totals
        self.targets[group] = targets
        self.assigned[group] = assigned

    def add_rows(self, comoments: Comoments, contrary_rows: int) -> None:
        if self.standings is None:
            self.standings = comoments
        else:
            self.standings.merge(comoments)
        self.contrary_rows += contrary_rows


def profile_labels(lattice: Lattice, profiles: NDArray[np.integer]) -> pl.Series:
    levels = pl.DataFrame({str(k): lattice.level(k, profiles) for k in range(len(lattice.shape))})
    return levels.select(profile=pl.concat_str(pl.all(), separator=" ")).to_series()


def _scored(
    sample: Sample, parameters: Floats, sums: Sums | None, estimates: bool = True
) -> Iterator[tuple[int, NDArray[np.uint32], Floats]]:
    """Each batch's first row, and its labels and numbers by column (see `row.rs`)."""
    description, rows = sample.compiled.description, len(sample.ids)
    scorer = engine_scorer(sample.compiled, parameters, estimates)
    skills = len(description.skills)
    for start in range(0, max(rows, 1), _BATCH):
        stop = min(start + _BATCH, rows)
        labels, numbers, groups = scorer.rows(sample.responses, (start, stop))
        if sums is not None:
            for group, of_group in groups.items():
                sums.add(group, *of_group)
            answered = labels[0] != engine.NONE
            weights = row_weights(sample, slice(start, stop))
            levels = labels[3 : 3 + skills, answered]
            means = numbers[3 : 3 + 3 * skills : 3, answered]
            _tally(sums, description, levels, means, weights[answered])
            percents = numbers[5 : 3 + 3 * skills : 3]
            sums.plain_counts.add_rows(sample, slice(start, stop), weights, labels[2 : 3 + skills], percents)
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
    columns = ResultColumns(sample.compiled.description)
    for start, labels, numbers in _scored(sample, parameters, sums):
        rows = labels.shape[1]
        status, counts = tally_columns(sample, start, labels[0] != engine.NONE)
        group = (
            pl.repeat(ALL, rows, eager=True) if sample.labels is None else sample.labels.slice(start, rows)
        )
        results = {name: _series(column) for name, column in columns.of_many(labels, numbers).items()}
        counts |= sample.kept.slice(start, rows).to_dict()
        yield pl.DataFrame(
            {"id": sample.ids.slice(start, rows), "group": group, "status": status} | results | counts
        )


def _series(column: Floats | Wholes | Texts) -> pl.Series:
    if isinstance(column, Texts):
        return pl.Series(column.distinct, dtype=pl.String).gather(column.places)
    if isinstance(column, Wholes):
        return pl.Series(column.values, nan_to_null=True).cast(pl.Int64)
    return pl.Series(column, nan_to_null=True)


def _classify(sample: Sample, parameters: Floats, paths: list[Path] | None) -> tuple[Sums, list[Finding]]:
    if paths is not None:
        sums = Sums()
        file = EXAMINEES.with_texts(sample.kept.columns)
        return sums, write_batches(file, batches(sample, parameters, sums), paths[sample.number])
    return sums_of(sample, parameters), []


def sums_of(sample: Sample, parameters: Floats) -> Sums:
    sums = Sums()
    for _ in _scored(sample, parameters, sums, estimates=sample.compiled.description.has_levels):
        pass
    return sums


def classify(
    cohort: Cohort, parameters: Floats, paths: list[Path] | None = None
) -> tuple[Sums, list[Finding]]:
    """The sums and any findings. With `paths`, each shard writes its rows to its own as it goes."""
    total, findings = Sums(), []
    for sums, of_shard in cohort.shards.gather(_classify, parameters, paths):
        for group in sums.totals:
            total.add(group, sums.totals[group], sums.targets[group], sums.assigned[group])
        if sums.standings is not None:
            total.add_rows(sums.standings, sums.contrary_rows)
        total.plain_counts.merge(sums.plain_counts)
        findings += of_shard
    return total, list(dict.fromkeys(findings))
