"""A simple random sample of a cohort's examinees, brought into this process."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gdmkit.base import engine
from gdmkit.base.engine import Floats
from gdmkit.data.census import Size
from gdmkit.data.cohort import Cohort, Sample
from gdmkit.data.shards import Local


class _Rows(NamedTuple):
    """Scores, groups and weights, with nothing that names an examinee."""

    sparse: tuple[NDArray[np.uint64], NDArray[np.uint32], NDArray[np.uint8]]
    groups: NDArray[np.uint16]
    weights: Floats


def subsample(cohort: Cohort, size: int, seed: int) -> Cohort:
    """At most `size` of the examinees who count, one to a row, with weights that average 1.

    The draw depends neither on how the file is cut into shards nor on whether rows carry frequencies."""
    firsts = np.cumsum([0, *cohort.shards.gather(_count)])
    everybody = int(firsts[-1])
    chosen = np.arange(min(size, everybody))
    if size < everybody:
        chosen = np.sort(np.random.default_rng(seed).choice(everybody, size, replace=False))
    parts = cohort.shards.gather(_chosen_rows, chosen, firsts)
    scores = engine.PackedScores()
    for part in parts:
        scores.append_sparse(*part.sparse)
    weights = np.concatenate([part.weights for part in parts])
    sample = Sample(
        number=0,
        compiled=cohort.compiled,
        scores=scores,
        groups=np.concatenate([part.groups for part in parts]),
        weights=weights / weights.mean(),
        frequencies=None,
        ids=pl.int_range(len(chosen), eager=True),
        labels=None,
        carried=pl.DataFrame(),
    )
    census = replace(cohort.census, rows=[len(chosen)], groups={None: Size(len(chosen), len(chosen))})
    return Cohort(cohort.compiled, census, Local(sample))


def _examinees_by_row(sample: Sample) -> NDArray[np.int64]:
    counts = sample.scores.answered() > 0
    if sample.weights is not None:
        counts &= sample.weights > 0
    return (counts if sample.frequencies is None else counts * sample.frequencies).astype(np.int64)


def _count(sample: Sample) -> int:
    return int(_examinees_by_row(sample).sum())


def _chosen_rows(sample: Sample, chosen: NDArray[np.int64], firsts: NDArray[np.int64]) -> _Rows:
    first, stop = firsts[sample.number : sample.number + 2]
    here = chosen[(chosen >= first) & (chosen < stop)] - first
    rows = np.searchsorted(np.cumsum(_examinees_by_row(sample)), here, side="right")
    return _Rows(
        engine.sparse_rows(sample.responses, rows),
        np.zeros(len(rows), np.uint16) if sample.groups is None else sample.groups[rows],
        np.ones(len(rows)) if sample.weights is None else sample.weights[rows],
    )
