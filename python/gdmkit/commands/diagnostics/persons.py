"""Person fit: each examinee's lz, against its distribution in examinees who are drawn from the model."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from gdmkit.base import engine
from gdmkit.base.engine import Floats
from gdmkit.data.cohort import Cohort, Sample, sample_of
from gdmkit.design.description import ALL

BATCH = 1 << 15
_DRAWS, _FEWEST_DRAWS, _WORK = 40_000, 4000, 1 << 28
_STRATUM = 2000
"""Tests of neighbouring lengths are pooled until they have this many draws."""
_TIE = 1e-9


@dataclass(frozen=True)
class PersonFit:
    sample: Sample
    alpha: float
    longest: list[int]
    """The most responses in each stratum but the last."""
    references: list[Floats]
    """Each stratum's simulated statistics, sorted."""

    def _p(self, lengths: np.ndarray, lz: Floats) -> Floats:
        strata, p = np.searchsorted(self.longest, lengths), np.full(len(lz), np.nan)
        for stratum, reference in enumerate(self.references):
            own = (strata == stratum) & (lengths > 0)
            p[own] = (reference.searchsorted(lz[own] + _TIE) + 1) / (len(reference) + 1)
        return p

    def batches(self) -> Iterator[pl.DataFrame]:
        """The rows of person_fit.csv."""
        sample, compiled, answered = self.sample, self.sample.compiled, self.sample.scores.answered()
        for start in range(0, len(answered), BATCH):
            rows = slice(start, stop := min(start + BATCH, len(answered)))
            lz = engine.person_fit(compiled.engine, compiled.parameters, sample.responses, (start, stop))
            p = self._p(answered[rows], lz)
            yield pl.DataFrame(
                {
                    "id": sample.ids[rows],
                    "group": pl.repeat(ALL, len(p), eager=True)
                    if sample.labels is None
                    else sample.labels[rows],
                    "responses": answered[rows].astype(np.int64),
                    "lz": pl.Series(lz, nan_to_null=True),
                    "p": pl.Series(p, nan_to_null=True),
                    "flagged": p < self.alpha,
                }
            )


def calibrate(cohort: Cohort, alpha: float, seed: int) -> PersonFit:
    compiled = cohort.compiled
    draws = min(max(_WORK // compiled.profiles, _FEWEST_DRAWS), _DRAWS)
    lengths, lz = engine.conforming_fit(compiled.engine, compiled.parameters, cohort.sittings, draws, seed)
    longest, closed = [], 0
    for length, below in enumerate(np.bincount(lengths).cumsum().tolist()):
        if min(below - closed, len(lz) - below) >= _STRATUM:
            longest.append(length)
            closed = below
    strata = np.searchsorted(longest, lengths)
    references = [np.sort(lz[strata == stratum]) for stratum in range(len(longest) + 1)]
    return PersonFit(sample_of(cohort), alpha, longest, references)
