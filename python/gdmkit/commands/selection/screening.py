"""What every entry of Q is worth, from one pass of expected counts and with no refit.

Take the examinees' posteriors for their profiles. An item's scores then have a sum of squares between the
cells of its Q row, as in PVAF (de la Torre and Chiu, 2016), and an entry is worth the part that goes with its
skill. The posteriors lean towards the present model, so this understates what a refit would gain."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gdmkit.base import engine
from gdmkit.base.engine import Floats
from gdmkit.commands.diagnostics.testing import ratio
from gdmkit.commands.selection.candidate import Candidate
from gdmkit.data.cohort import Sample
from gdmkit.design.description import ModelName
from gdmkit.design.models import MODELS, all_effects

GATES = ("dina", "dino")
"""Under these an entry has no parameter, so that a row with it and one without are not nested."""

_ENTRIES = 1 << 23
"""The most counts that one pass makes."""


class Screen(NamedTuple):
    """Each is items × skills, and compares the row that has the entry with the row that lacks it."""

    statistic: Floats
    """The gain in the sum of squares, over the variance within the cells. Under a gate it can be negative."""
    share: Floats
    """That gain, as a share of the better row's sum of squares."""
    parameters: Floats
    """How many the entry costs. Under a gate it counts as one."""


def screen(candidate: Candidate) -> Screen:
    examinees, points, squares = _expected_sums(candidate)
    items = candidate.description.items
    saturated = np.array([MODELS[item.model].terms is all_effects for item in items])
    gated = np.array([item.model in GATES for item in items])
    conjunctive = np.array([item.model == "dina" for item in items])
    count, skills = candidate.q.shape
    # A profile's number has a bit for each skill, and so has a row.
    bits = 1 << np.arange(skills)[::-1]
    rows = candidate.q @ bits
    of_mean = ratio(points.sum(axis=1) ** 2, examinees.sum(axis=1))
    gains, between, parameters = np.empty((3, count, skills))
    for skill, bit in enumerate(bits.tolist()):
        shape = (count, 1 << skill, 2, bit)
        sizes, totals = (_by_cell(table, rows | bit).reshape(shape) for table in (examinees, points))
        means = ratio(totals, sizes)
        between[:, skill] = (means * totals).sum(axis=(1, 2, 3)) - of_mean
        # Each pair of cells that differ in this skill alone.
        weights = ratio(sizes.prod(axis=2), sizes.sum(axis=2)).reshape(count, -1)
        steps = np.diff(means, axis=2).reshape(count, -1)
        of_each_step = (weights * steps.clip(0) ** 2).sum(axis=1)
        of_one_step = ratio((weights * steps).sum(axis=1).clip(0) ** 2, weights.sum(axis=1))
        gains[:, skill] = np.where(saturated, of_each_step, of_one_step)
        parameters[:, skill] = np.where(saturated, np.count_nonzero(weights, axis=1).clip(1), 1)
        if gated.any():
            with_it, without = (
                _gate_squares(examinees, points, gate, conjunctive) for gate in (rows | bit, rows & ~bit)
            )
            gains[gated, skill] = (with_it - without)[gated]
            between[gated, skill] = np.maximum(with_it, without)[gated]
    within = ratio((squares.sum(axis=1) - of_mean)[:, None] - between, examinees.sum(axis=1)[:, None])
    return Screen(ratio(gains, within) / candidate.size.design_effect, ratio(gains, between), parameters)


def likely_models(candidate: Candidate) -> dict[str, ModelName]:
    """For each G-DINA item, the model that the same sums of squares would give the least BIC."""
    examinees, points, squares = _expected_sums(candidate)
    mastered = candidate.compiled.lattice.combinations(range(candidate.q.shape[1]))
    models = {}
    for place, item in enumerate(candidate.description.items):
        needed = mastered[:, candidate.q[place]]
        if item.model != "gdina" or needed.shape[1] < 2:
            continue
        cells = needed @ (1 << np.arange(needed.shape[1]))
        terms: dict[ModelName, ArrayLike] = {
            "gdina": np.eye(cells.max() + 1)[cells, 1:],
            "dina": needed.all(axis=1),
            "dino": needed.any(axis=1),
            "acdm": needed,
        }
        bics = {}
        for model, columns in terms.items():
            design = np.column_stack([np.ones(len(cells)), columns])
            moments = points[place] @ design
            explained = moments @ np.linalg.lstsq(design.T * examinees[place] @ design, moments)[0]
            residual = max(squares[place].sum() - explained, 1e-9)
            deviance = examinees[place].sum() * np.log(residual) / candidate.size.design_effect
            bics[model] = deviance + candidate.price * design.shape[1]
        models[item.name] = min(bics, key=bics.__getitem__)
    return models


def _by_cell(table: Floats, rows: NDArray[np.int64]) -> Floats:
    """Items × profiles, with each cell's sum at its profile that has no skill outside the row."""
    items, profiles = table.shape
    places = (np.arange(profiles) & rows[:, None]) + profiles * np.arange(items)[:, None]
    return np.asarray(np.bincount(places.ravel(), table.ravel(), table.size), float)


def _gate_squares(
    examinees: Floats, points: Floats, rows: NDArray[np.int64], conjunctive: NDArray[np.bool_]
) -> Floats:
    """The sum of squares between those who have what the item needs and the others."""
    mastered = np.arange(examinees.shape[1]) & rows[:, None]
    able = np.where(conjunctive[:, None], mastered == rows[:, None], mastered > 0)
    sizes, totals = (
        np.array([(table * side).sum(axis=1) for side in (~able, able)]) for table in (examinees, points)
    )
    step = np.diff(ratio(totals, sizes), axis=0)[0].clip(0)
    return np.asarray(ratio(sizes.prod(axis=0), sizes.sum(axis=0)) * step**2)


def _expected_sums(candidate: Candidate) -> Floats:
    """Those who answered, their scores and the squares of those: 3 × items × profiles."""
    return np.asarray(np.sum(candidate.cohort.shards.gather(_sums, candidate.estimate.parameters), axis=0))


def _sums(sample: Sample, parameters: Floats) -> Floats:
    compiled = sample.compiled
    priors = compiled.priors(parameters)
    categories = [item.categories for item in compiled.description.items]
    at_once = max(_ENTRIES // (priors.size * max(categories)), 1)
    sums = []
    for first in range(0, len(categories), at_once):
        of_items = categories[first : first + at_once]
        flat = engine.expected_counts(
            (compiled.engine, parameters, priors.ravel()), sample.responses, (first, first + len(of_items))
        )
        counts = flat.reshape(len(priors), -1, compiled.profiles).sum(axis=0)[:-1]
        scores = np.concatenate([np.arange(count) for count in of_items])[:, None]
        starts = np.flatnonzero(scores == 0)
        sums.append([np.add.reduceat(counts * scores**power, starts) for power in range(3)])
    return np.concatenate(sums, axis=1)
