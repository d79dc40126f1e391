"""The parametric bootstrap of a likelihood ratio (McLachlan, 1987, Applied Statistics 36, 318–324).

Samples are drawn from the restricted fit, and both models are fitted to each. With T the statistic,
p = (1 + the number of samples whose T is as large as the observed one) / (1 + samples)."""

import logging
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gdmkit.base import engine
from gdmkit.base.errors import InputError
from gdmkit.base.words import fold
from gdmkit.commands.comparison.compared_fit import ComparedFit
from gdmkit.data.cohort import Cohort, Sample, sample_of
from gdmkit.data.shards import Local
from gdmkit.design.marks import MISSING
from gdmkit.estimation.checkpoint import Checkpoint
from gdmkit.estimation.refits import refit
from gdmkit.estimation.schedule import Estimate, SearchOptions, estimate

log = logging.getLogger("gdmkit")

_CELLS = 1 << 23
"""Responses in a batch."""
_TIE = 0.02
"""Statistics this close differ only by where their fits stopped."""


class Bootstrapped(NamedTuple):
    p: float
    unconverged: int
    """The samples in which a fit did not converge."""


def bootstrap_p(
    restricted: ComparedFit, general: ComparedFit, statistic: float, samples: int, seed: int
) -> Bootstrapped:
    fits = (restricted, general)
    cohorts = [fitted_cohort(fit) for fit in fits]
    as_large = 0
    unconverged = 0
    for number in range(samples):
        log.debug("sample %d of %d", number + 1, samples)
        drawn = null_sample(cohorts, np.random.default_rng([seed, number]))
        small, large = (_fitted(cohort, fit, seed) for cohort, fit in zip(drawn, fits, strict=True))
        as_large += max(2 * (large.log_likelihood - small.log_likelihood), 0) >= statistic - _TIE
        unconverged += not (small.converged and large.converged)
    return Bootstrapped((1 + as_large) / (1 + samples), unconverged)


def fitted_cohort(fit: ComparedFit) -> Cohort:
    """A fit's examinees, in this process and under its estimates."""
    cohort = fit.cohort
    if cohort is not None and not isinstance(cohort.shards, Local):
        cohort = fit.read_again()
    if cohort is None or fit.compiled is None:
        raise InputError(
            f"--bootstrap needs the responses of {fit.name!r}, and they have moved or changed or were in no "
            "file. Fit it again."
        )
    return Cohort(fit.compiled, cohort.census, Local(replace(sample_of(cohort), compiled=fit.compiled)))


def _fitted(cohort: Cohort, fit: ComparedFit, seed: int) -> Estimate:
    """A sample must be searched as well as the real responses were, or p would be too small."""
    settings, starts = fit.summary.settings, fit.summary.starts
    search = SearchOptions(1, seed, settings["tolerance"], settings["max_iterations"])
    several_maxima = cohort.compiled.description.classes > 1 or (starts and starts.rivals)
    if several_maxima and starts:
        return estimate(cohort, replace(search, starts=starts.tried), Checkpoint())
    return refit(cohort, cohort.compiled.parameters, search)


def null_sample(cohorts: list[Cohort], rng: np.random.Generator) -> list[Cohort]:
    """Responses drawn from the first cohort's model, as each cohort's own model numbers them.

    Every examinee keeps their group and the items that they answered."""
    samples = [sample_of(cohort) for cohort in cohorts]
    null = samples[0]
    columns = [fold(column) for column in null.compiled.description.columns]
    places = {column: place for place, column in enumerate(columns)}
    counts = np.ones(len(null.ids), int) if null.frequencies is None else null.frequencies.astype(int)
    rows = np.arange(len(counts)).repeat(counts)
    packed = [engine.PackedScores() for _ in samples]
    size = max(_CELLS // max(len(sample.compiled.slots) for sample in samples), 1)
    for start in range(0, len(rows), size):
        batch = rows[start : start + size]
        drawn = _drawn(null, batch, rng)
        for sample, scores in zip(samples, packed, strict=True):
            slots = sample.compiled.slots
            real = sample.scores.dense(batch[0], batch[-1] + 1, len(slots)).reshape(-1, len(slots))
            by_slot = drawn[:, [places[fold(slot.column)] for slot in slots]]
            scores.append_dense(np.where(real[batch - batch[0]] == MISSING, np.uint8(MISSING), by_slot))
    return [
        replace(cohort, shards=Local(_one_to_a_row(sample, rows, scores)))
        for cohort, sample, scores in zip(cohorts, samples, packed, strict=True)
    ]


def _drawn(null: Sample, rows: NDArray[np.intp], rng: np.random.Generator) -> NDArray[np.uint8]:
    """Examinees × response columns."""
    compiled, description = null.compiled, null.compiled.description
    groups = np.zeros(len(rows), int) if null.groups is None else null.groups[rows]
    priors = compiled.priors(compiled.parameters)
    profiles = np.empty(len(rows), np.uint32)
    for group in np.unique(groups):
        members = groups == group
        profiles[members] = rng.choice(
            compiled.profiles, members.sum(), p=priors[group] / priors[group].sum()
        )
    seed = int(rng.integers(2**63))
    scores = engine.simulate(compiled.engine, compiled.parameters, profiles, seed).reshape(len(rows), -1)
    columns = description.columns
    for place, slot in enumerate(compiled.slots[len(columns) :], len(columns)):
        members = groups == description.group_names.index(str(slot.variant.group))
        scores[members, columns.index(slot.column)] = scores[members, place]
    return scores[:, : len(columns)]


def _one_to_a_row(sample: Sample, rows: NDArray[np.intp], scores: engine.PackedScores) -> Sample:
    groups = None if sample.groups is None else sample.groups[rows]
    ids = sample.ids.gather(rows)
    return Sample(0, sample.compiled, scores, groups, None, None, ids, None, sample.carried.clear())
