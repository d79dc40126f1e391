"""Holds a sample of each file's examinees against what the model expects of them.

Each examinee gets one profile, drawn from the posterior. If the model is right, the responses are then
independent given the drawn profiles, with the model's probabilities. That holds for any booklets or routing,
and the posterior follows a population that has moved. Only sums leave a shard."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import ceil

import numpy as np
from numpy.typing import NDArray

from gdmkit.base import engine
from gdmkit.base.engine import Floats
from gdmkit.data.cohort import Cohort, Sample
from gdmkit.design.compiled import Compiled

Indices = NDArray[np.intp]

_EXAMINEES = 2000
"""Enough to know a rate within .02, and a file is refused only for differences several times as large."""
_OF_EACH_FILE = 200
_OF_ALL_FILES = 10_000
_FOR_THE_PRIOR = 1000
_LEAST_FOR_A_PRIOR = 20
_PRIOR_STEPS = 4
_MISSING = 255
_LEAST_RESPONSES = 8
"""A row with fewer has no pattern to judge."""
_MISFIT = -2.326
"""The normal quantile of 1%."""
_SUREST = 0.02
"""No answer counts as surer than this, so that one slip on an item at its bound makes no misfit."""


@dataclass(frozen=True)
class Evidence:
    """Sums over sampled examinees. The arrays are by item, in shares of an item's points."""

    answered: Floats
    earned: Floats
    expected: Floats
    judged: float
    """The examinees who answered enough for their pattern to be judged."""
    misfitting: float

    def __add__(self, other: "Evidence") -> "Evidence":
        return Evidence(**{name: sums + getattr(other, name) for name, sums in vars(self).items()})


@dataclass(frozen=True)
class _Responses:
    """A place for each response given, slot by slot."""

    slots: Indices
    examinees: Indices
    earned: Floats
    expected: Floats


def spot_check(cohort: Cohort, parameters: Floats) -> dict[int, Evidence]:
    """The evidence of each file, by its number. It is the same on any threads and on a cluster."""
    census = cohort.census
    first_rows = np.cumsum([0, *census.rows]).tolist()
    of_shards = cohort.shards.gather(_of_shard, parameters, first_rows, census.tally.file_rows)
    return {number: evidence for of_shard in of_shards for number, evidence in of_shard.items()}


def _of_shard(
    sample: Sample, parameters: Floats, first_rows: list[int], file_rows: Sequence[int]
) -> dict[int, Evidence]:
    compiled = sample.compiled
    curves = [curve @ np.linspace(0, 1, curve.shape[2]) for curve in compiled.curves(parameters)]
    # Each array of rows is 80 MB in a census.
    frequencies = np.broadcast_to(1.0 if sample.frequencies is None else sample.frequencies, len(sample.ids))
    sizes = frequencies * (sample.scores.answered() > 0)
    if sample.weights is not None:
        sizes *= sample.weights
    least = min(_OF_EACH_FILE, ceil(_OF_ALL_FILES / len(file_rows)))
    evidence = {}
    for number, span in _files(first_rows[sample.number], len(sample.ids), file_rows):
        quota = max(ceil(_EXAMINEES * file_rows[number] / first_rows[-1]), least)
        rows, worth = _draw_rows(sizes[span], frequencies[span], quota, np.random.default_rng(number))
        responses = _responses(sample, parameters, curves, span.start + rows, number)
        evidence[number] = _evidence(compiled, responses, worth)
    return evidence


def _files(first_row: int, rows: int, file_rows: Sequence[int]) -> Iterator[tuple[int, slice]]:
    """The number of each file that has rows in a shard, and those rows."""
    start = -first_row
    for number, length in enumerate(file_rows):
        if length and 0 <= start < rows:
            yield number, slice(start, start + length)
        start += length


def _draw_rows(
    sizes: Floats, frequencies: Floats, quota: int, rng: np.random.Generator
) -> tuple[Indices, float]:
    """A stratified sample with probabilities in proportion to the sizes, and what each draw is worth.

    That is less than one examinee if weights have some drawn more than once (Kish's design effect)."""
    count = min(quota, round(frequencies.sum(where=sizes > 0)))
    if not count:
        return np.empty(0, np.intp), 1.0
    ends = np.cumsum(sizes)
    rows = np.searchsorted(ends, (np.arange(count) + rng.random(count)) * (ends[-1] / count))
    distinct, times = np.unique(rows, return_counts=True)
    return rows, float(count / (times * np.maximum(times / frequencies[distinct], 1)).sum())


def _responses(
    sample: Sample, parameters: Floats, curves: list[Floats], rows: Indices, seed: int
) -> _Responses:
    compiled = sample.compiled
    scores = np.empty((len(rows), len(compiled.slots)), np.uint8)
    for at, row in enumerate(rows.tolist()):
        scores[at] = sample.scores.dense(row, row + 1, len(compiled.slots))
    packed = engine.PackedScores()
    packed.append_dense(scores)
    drawn = engine.Responses(packed, None if sample.groups is None else sample.groups[rows], None, None)
    parameters = _following(compiled, parameters, drawn, len(rows))
    profiles = engine.plausible(compiled.engine, parameters, drawn, (0, len(rows)), False, seed)
    classes, *levels = np.nan_to_num(profiles).astype(np.intp).reshape(-1, 1 + len(compiled.lattice.shape)).T

    slots, examinees = np.nonzero(scores.T != _MISSING)
    earned = scores[examinees, slots].astype(float)
    expected = np.empty(len(slots))
    starts = np.searchsorted(slots, np.arange(len(compiled.slots) + 1))
    for number in np.flatnonzero(np.diff(starts)).tolist():
        design = compiled.slots[number].variant.design
        span = slice(starts[number], starts[number + 1])
        takers = examinees[span]
        combinations = np.zeros(len(takers), np.intp)
        for k in design.skills:
            combinations = combinations * compiled.lattice.shape[k] + levels[k][takers]
        expected[span] = curves[number][classes[takers], design.cell[combinations]]
        earned[span] /= design.categories - 1
    return _Responses(slots, examinees, earned, expected)


def _following(compiled: Compiled, parameters: Floats, responses: engine.Responses, rows: int) -> Floats:
    """The parameters after a few EM steps for the groups' distributions, with the items frozen.

    Under the calibration's prior, a skill that has since been taught would be drawn too low."""
    groups = len(compiled.description.groups)
    blocks = engine.Blocks(compiled.engine, responses, min(_FOR_THE_PRIOR / max(rows, 1), 1))
    # One examinee's worth, so that a profile that nobody had in the calibration can appear.
    floor = np.tile(compiled.lattice.admissible, compiled.description.classes).astype(float)
    floor /= floor.sum()
    for _ in range(_PRIOR_STEPS):
        totals = blocks.statistics(compiled.engine, parameters)[1 : 1 + groups * compiled.profiles]
        for group, of_group in enumerate(totals.reshape(groups, -1)):
            if of_group.sum() >= _LEAST_FOR_A_PRIOR:
                parameters = compiled.engine.update_group(parameters, group, of_group + floor)
    return parameters


def _evidence(compiled: Compiled, responses: _Responses, worth: float) -> Evidence:
    places = {item.name: place for place, item in enumerate(compiled.description.items)}
    items = np.array([places[slot.variant.item.name] for slot in compiled.slots])[responses.slots]
    judged = np.bincount(responses.examinees) >= _LEAST_RESPONSES
    misfitting = judged & (person_fit(responses.examinees, responses.earned, responses.expected) < _MISFIT)

    def by_item(values: Floats | None) -> Floats:
        return np.asarray(worth * np.bincount(items, values, len(places)), dtype=np.float64)

    return Evidence(
        answered=by_item(None),
        earned=by_item(responses.earned),
        expected=by_item(responses.expected),
        judged=worth * int(judged.sum()),
        misfitting=worth * int(misfitting.sum()),
    )


def person_fit(examinees: Indices, earned: Floats, expected: Floats) -> Floats:
    """For each examinee, whether the points were earned on the items that should be easy: N(0, 1) if so.

    All of an examinee's logits η are first moved by the δ that explains the total, so that nobody misfits for
    being abler or weaker than every profile. With p = logistic(η + δ), w = p (1 − p) and η̄ = Σ w η / Σ w,

        z = Σ (x − p) (η − η̄) / √(Σ w (η − η̄)²),

    which is l_z with the correction of Snijders (2001) for an estimated δ. The variance of a polytomous
    score, as a share of its points, is at most w, so such items make the statistic cautious."""

    def total(values: Floats) -> Floats:
        return np.bincount(examinees, values).astype(float)

    expected = np.clip(expected, _SUREST, 1 - _SUREST)
    odds = expected / (1 - expected)
    responses = np.bincount(examinees)
    points = np.clip(total(earned), 0.25, responses - 0.25)
    factors = np.ones(len(responses))
    p = expected
    for _ in range(4):  # Newton's steps for δ, on the logit of the total, which is nearly linear in it.
        sums = total(p)
        slope = (sums - total(p * p)) * responses / (sums * (responses - sums))
        gap = np.log(points * (responses - sums) / (sums * (responses - points)))
        factors *= np.exp(np.clip(gap / slope, -3, 3))
        moved = odds * factors[examinees]
        p = moved / (1 + moved)
    logits = np.log(odds)
    variances = p * (1 - p)
    logits -= (total(variances * logits) / total(variances))[examinees]
    z: Floats = total((earned - p) * logits) / np.sqrt(total(variances * logits**2) + 1e-9)
    return z
