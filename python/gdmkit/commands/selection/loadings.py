"""First guesses at a Q-matrix, from a factor analysis of the items' correlations.

An item's expected score is roughly linear in the skills, so its loadings, suitably rotated, show its row."""

import numpy as np

from gdmkit.base import engine
from gdmkit.base.engine import Floats
from gdmkit.commands.diagnostics.testing import ratio
from gdmkit.commands.selection.candidate import Entries
from gdmkit.commands.selection.entries import FEWEST_ITEMS
from gdmkit.data.cohort import Cohort, Sample

_FEWEST_PAIRED = 20
_SALIENT = 0.35
"""A loading makes an entry if it is this share of its item's largest."""
_LONGEST_ROW = 4
_ITERATIONS = 30


def item_correlations(cohort: Cohort) -> Floats:
    """Each over those who answered both items. NaN on the diagonal, and where too few did."""
    categories = [item.categories for item in cohort.compiled.description.items]
    table = np.sum(cohort.shards.gather(_cross_table), axis=0)
    scores = np.concatenate([np.arange(count) for count in categories])
    starts = np.flatnonzero(scores == 0)

    def total(row_power: int, column_power: int) -> Floats:
        products = table * np.outer(scores**row_power, scores**column_power)
        return np.asarray(np.add.reduceat(np.add.reduceat(products, starts), starts, axis=1))

    examinees = total(0, 0)
    means = ratio(total(1, 0), examinees)
    variances = (ratio(total(2, 0), examinees) - means**2).clip(0)
    correlations = ratio(ratio(total(1, 1), examinees) - means * means.T, np.sqrt(variances * variances.T))
    correlations[examinees < _FEWEST_PAIRED] = np.nan
    np.fill_diagonal(correlations, np.nan)
    return correlations


def _cross_table(sample: Sample) -> Floats:
    description = sample.compiled.description
    groups = range(len(description.groups) + 1)
    table = sum(engine.cross_table(sample.compiled.engine, sample.responses, group) for group in groups)
    return np.reshape(table, (sum(item.categories for item in description.items), -1))


def first_guesses(correlations: Floats, skills: int) -> list[Entries]:
    loadings = _principal_axes(correlations, skills)
    rotations = [_promax(loadings), _through_purest_items(loadings)]
    # Hard conjunctive items, or easy disjunctive ones, can make a factor that crowds out a skill's.
    one_too_many = _through_purest_items(_principal_axes(correlations, skills + 1))
    rotations += [np.delete(one_too_many, factor, axis=1) for factor in range(skills + 1)]
    return [_salient(rotated) for rotated in rotations]


def _principal_axes(correlations: Floats, factors: int) -> Floats:
    """Iterated. The communalities, and the pairs that booklets keep apart, are filled in as it goes."""
    unknown = np.isnan(correlations)
    filled = np.where(unknown, np.nan_to_num(correlations).sum() / max((~unknown).sum(), 1), correlations)
    for _ in range(_ITERATIONS):
        values, vectors = np.linalg.eigh(filled)
        loadings: Floats = (vectors * np.sqrt(values.clip(1e-6)))[:, : -factors - 1 : -1]
        filled[unknown] = (loadings @ loadings.T).clip(-1, 1)[unknown]
    return loadings * np.where(loadings.sum(axis=0) < 0, -1, 1)


def _promax(loadings: Floats) -> Floats:
    """Varimax (Kaiser, 1958), and from it the oblique rotation of Hendrickson and White (1964)."""
    directions = ratio(loadings, np.linalg.norm(loadings, axis=1, keepdims=True))
    rotated = directions
    for _ in range(_ITERATIONS):
        left, _, right = np.linalg.svd(directions.T @ (rotated**3 - rotated * (rotated**2).mean(axis=0)))
        rotated = directions @ left @ right
    oblique = directions @ np.linalg.lstsq(directions, rotated**3)[0]
    signed_largest = oblique[np.abs(oblique).argmax(axis=0), np.arange(oblique.shape[1])]
    return ratio(oblique * np.sign(signed_largest), np.abs(signed_largest))


def _through_purest_items(loadings: Floats) -> Floats:
    """The loadings as mixtures of those of the items that need one skill each.

    Scaled to a first loading of 1, all lie in a simplex with those items at its corners. Each corner in
    turn is the item farthest from the span of the corners before it."""
    general = loadings[:, :1]
    # The direction of a weak item is mostly noise.
    rest = ratio(loadings, general) * (general > np.median(general) / 2)
    corners = []
    for _ in range(loadings.shape[1]):
        lengths = np.linalg.norm(rest, axis=1)
        corners.append(int(lengths.argmax()))
        axis = rest[corners[-1]] / max(lengths.max(), 1e-12)
        rest = rest - np.outer(rest @ axis, axis)
    return np.asarray(loadings @ np.linalg.pinv(loadings[corners]))


def _salient(loadings: Floats) -> Entries:
    """Every item gets a skill, and every skill the items that it needs."""
    in_row = np.argsort(np.argsort(-loadings, axis=1, kind="stable"), axis=1)
    in_column = np.argsort(np.argsort(-loadings, axis=0, kind="stable"), axis=0)
    large = (loadings > _SALIENT * loadings.max(axis=1, keepdims=True)) & (in_row < _LONGEST_ROW)
    return np.asarray(large | (in_row == 0) | (in_column < FEWEST_ITEMS))
