"""The check that choosing does no harm.

A fifth of the examinees are set aside. The given model is fitted to the others, the whole selection is made
on those alone, and both models then predict the fifth. Its examinees are dealt at random into parts, whole
clusters together, and the spread of the parts gives the standard error."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import polars as pl

from gdmkit.base import engine
from gdmkit.base.engine import Floats
from gdmkit.commands.selection.candidate import Candidate
from gdmkit.data.cohort import Cohort, Sample
from gdmkit.data.psus import psu_codes, psu_labels
from gdmkit.design.compiled import Compiled
from gdmkit.measures.classification import row_weights

FOLDS = 5
_PARTS = 50


class Prediction(NamedTuple):
    """Log-likelihoods for each held-out examinee. Nearer to 0 is better."""

    examinees: int
    given: float
    chosen: float
    se: float
    """Of their difference."""

    @property
    def is_harmful(self) -> bool:
        return self.given - self.chosen > 2 * self.se


@dataclass(frozen=True)
class Split:
    seed: int
    psus: pl.Series | None

    def parts(self, sample: Sample) -> Iterator[Floats]:
        """For each held-out part, how many examinees it has in each row."""
        rng = np.random.default_rng([self.seed, sample.number])
        rows = len(sample.ids)
        frequencies = np.ones(rows) if sample.frequencies is None else sample.frequencies
        if self.psus is None and sample.frequencies is not None:
            left = frequencies.astype(np.int64)
            for part in range(_PARTS):
                dealt = np.asarray(rng.binomial(left, 1 / (FOLDS * _PARTS - part)))
                left = left - dealt
                yield dealt.astype(float)
            return
        if self.psus is None:
            counting = (sample.scores.answered() > 0) & (row_weights(sample) > 0)
            places = np.ones(rows, np.int64)
            places[counting] = rng.permutation(np.count_nonzero(counting))
        else:
            places = np.random.default_rng(self.seed).permutation(len(self.psus))[
                psu_codes(sample, self.psus)
            ]
        places %= FOLDS * _PARTS
        for part in range(_PARTS):
            yield frequencies * (places == FOLDS * part)


def split_of(cohort: Cohort, seed: int) -> Split:
    return Split(seed, psu_labels(cohort))


def training_examinees(cohort: Cohort, split: Split) -> Cohort:
    return cohort.changed(_without_parts, split)


def _without_parts(sample: Sample, split: Split) -> Sample:
    frequencies = np.ones(len(sample.ids)) if sample.frequencies is None else sample.frequencies
    return replace(sample, frequencies=frequencies - sum(split.parts(sample)))


def predict(cohort: Cohort, split: Split, given: Candidate, chosen: Candidate) -> Prediction:
    models = [(candidate.compiled, candidate.estimate.parameters) for candidate in (given, chosen)]
    sums = np.sum(cohort.shards.gather(_sums_by_part, split, models), axis=0)
    examinees, weights, of_given, of_chosen = sums[sums[:, 0] > 0].T
    total = weights.sum()
    differences = of_chosen - of_given
    # The error of a ratio of two totals, by linearisation.
    residuals = differences - weights * differences.sum() / total
    se = np.sqrt(len(weights)) * residuals.std(ddof=1) / total
    return Prediction(
        round(examinees.sum()), float(of_given.sum() / total), float(of_chosen.sum() / total), float(se)
    )


def _sums_by_part(sample: Sample, split: Split, models: list[tuple[Compiled, Floats]]) -> Floats:
    """Each part's examinees, their weight, and their log-likelihood under each model."""
    weights = (sample.scores.answered() > 0) * (1.0 if sample.weights is None else sample.weights)
    sums = np.zeros((_PARTS, 2 + len(models)))
    for of_part, frequencies in zip(sums, split.parts(sample), strict=True):
        of_part[:2] = frequencies[weights > 0].sum(), (frequencies * weights).sum()
        responses = replace(sample, frequencies=frequencies).responses
        for place, (compiled, parameters) in enumerate(models if of_part[0] else (), 2):
            blocks = engine.Blocks(compiled.engine, responses, 1.0)
            of_part[place] = blocks.statistics(compiled.engine, parameters)[0]
    return sums
