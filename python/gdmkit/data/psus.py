"""The sampled clusters, or primary sampling units. One may lie in several shards, and in several groups."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gdmkit.data.cohort import Cohort, Sample


def psu_labels(cohort: Cohort) -> pl.Series | None:
    """Those in which somebody counts, in order. None if the examinees were not sampled in clusters."""
    parts = [labels for labels in cohort.shards.gather(_labels) if labels is not None]
    return pl.concat(parts).unique().sort() if parts else None


def _labels(sample: Sample) -> pl.Series | None:
    return None if sample.psus is None else sample.psus.filter(counting(sample)).unique()


def counting(sample: Sample) -> NDArray[np.bool_]:
    """The rows that answered something, and have a weight."""
    counts = sample.scores.answered() > 0
    for factors in (sample.weights, sample.frequencies):
        if factors is not None:
            counts &= factors > 0
    return counts


def psu_codes(sample: Sample, labels: pl.Series) -> NDArray[np.intp]:
    """Each row's place among the labels. A row that does not count may be given the first."""
    assert sample.psus is not None
    places = pl.int_range(len(labels), eager=True)
    return sample.psus.replace_strict(labels, places, default=0).to_numpy().astype(np.intp)


def psus_by_group(cohort: Cohort, labels: pl.Series) -> NDArray[np.intp]:
    """How many clusters each group has examinees in, and last the unknown group."""
    pairs = np.unique(np.concatenate(cohort.shards.gather(_pairs, labels)))
    return np.bincount(pairs // len(labels), minlength=len(cohort.compiled.description.groups) + 1)


def groups_in_one_psu(cohort: Cohort, labels: pl.Series) -> list[str]:
    """Nothing shows how such a group's figures would vary over clusters."""
    names, counts = cohort.compiled.description.group_names, psus_by_group(cohort, labels)
    return [name for name, count in zip(names, counts, strict=False) if count < 2]


def _pairs(sample: Sample, labels: pl.Series) -> NDArray[np.intp]:
    groups = 0 if sample.groups is None else sample.groups.astype(np.intp)
    return np.unique((groups * len(labels) + psu_codes(sample, labels))[counting(sample)])
