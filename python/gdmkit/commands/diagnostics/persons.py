"""Person fit: each examinee's lz, against its distribution in examinees who are drawn from the model.

    lz = Σ_j (log p_j(x_j) − E log p_j) / √(Σ_j Var log p_j)    (Drasgow, Levine and Williams, 1985)

over the items answered, at the most probable profile. It is not normal, so with B drawn examinees of about
the same test length, p = (1 + those with an lz as low) / (1 + B)."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from gdmkit.base import engine
from gdmkit.base.engine import Floats
from gdmkit.commands.diagnostics.curves import Curves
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
        strata = np.searchsorted(self.longest, lengths)
        p = np.full(len(lz), np.nan)
        for stratum, reference in enumerate(self.references):
            members = (strata == stratum) & (lengths > 0)
            p[members] = (reference.searchsorted(lz[members] + _TIE) + 1) / (len(reference) + 1)
        return p

    def batches(self) -> Iterator[pl.DataFrame]:
        """The rows of person_fit.csv."""
        sample = self.sample
        compiled = sample.compiled
        answered = sample.scores.answered()
        for start in range(0, len(answered), BATCH):
            stop = min(start + BATCH, len(answered))
            rows = slice(start, stop)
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


def _predictive(curves: Curves, slot: int) -> Floats:
    """An item's probabilities for examinees outside its calibration, who fit a little worse than those in
    it. Each score gains one examinee in each cell (Laplace's rule), or fewer if cells share parameters."""
    p = curves.by_cell[slot]
    design = curves.designs[slot]
    calibration = curves.compiled.slots[slot].variant.item.examinees
    if not calibration:
        return p
    added = curves.cell_weights(slot) * design.classes * len(design.names) / (len(p) - 1)
    examinees = calibration * curves.cell_prior(slot)
    smoothed: Floats = (examinees * p + added + 1e-12) / (examinees + len(p) * (added + 1e-12))
    return smoothed


def calibrate(cohort: Cohort, alpha: float, seed: int, new_sitting: bool) -> PersonFit:
    compiled = cohort.compiled
    curves = Curves(compiled)
    tables = (
        [_predictive(curves, slot) for slot in range(len(curves.designs))] if new_sitting else curves.by_cell
    )
    source = np.concatenate([p.T.ravel() for p in tables])
    draws = min(max(_WORK // compiled.profiles, _FEWEST_DRAWS), _DRAWS)
    lengths, lz = engine.conforming_fit(
        compiled.engine, compiled.parameters, source, cohort.sittings, draws, seed
    )
    longest = []
    closed = 0
    for length, below in enumerate(np.bincount(lengths).cumsum().tolist()):
        if min(below - closed, len(lz) - below) >= _STRATUM:
            longest.append(length)
            closed = below
    strata = np.searchsorted(longest, lengths)
    references = [np.sort(lz[strata == stratum]) for stratum in range(len(longest) + 1)]
    return PersonFit(sample_of(cohort), alpha, longest, references)
