"""How an item's terms enter the predictors of its link: by score, cumulatively, with a guess, or by step.

A `table` is cells × (the terms, and last the offset). A facet's column follows those of the names."""

from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

import numpy as np

from gdmkit.base.engine import Floats, Link
from gdmkit.design.description import Item
from gdmkit.design.models import ItemModel

_UNUSED = -14.0
"""How far an unused score's logit lies below its neighbours': a probability under one in a million."""
_UNUSED_CHANCE = 5e-7
_BEYOND = 40.0
"""How far the cumulative logit of an unused lowest or highest score lies beyond the others."""


class Layout(NamedTuple):
    link: str
    names: dict[str, str]
    """Each parameter, with the term that it multiplies."""
    regressors: Floats
    """Cells × predictors × columns."""
    constant: Floats
    """Cells × predictors."""
    running_sums: bool = False
    """Each predictor is the sum of the logits of the steps up to its score."""
    stand_ins: tuple[int, ...] = ()
    """The predictors that only keep an unused score from occurring."""


def layout_of(item: Item, model: ItemModel, terms: list[str], table: Floats, facets: int) -> Layout:
    if model.graded and item.categories > 2:
        return _cumulative(item, terms, table, facets)
    layout = _by_score(item, model, terms, table, facets)
    return _with_guess(layout) if model.guesses else layout


@cache
def _scorings(categories: int) -> tuple[Floats, Floats]:
    """The scores, and each one's indicator."""
    return np.arange(categories, dtype=float), np.eye(categories)


def _by_score(item: Item, model: ItemModel, terms: list[str], table: Floats, facets: int) -> Layout:
    """log P(x) / P(0) = intercept_x + x · Σ slope · term, or a binary item's one predictor."""
    used = item.used
    scores, only = _scorings(item.categories)
    suffixes = {x: "" if item.categories == 2 else f"_{x}" for x in used[1:]}
    intercept = "probability" if model.family == "lca" else "intercept"
    one = np.ones(len(table))
    # Each column is a function of the cell times a function of the score.
    columns = [(intercept, suffix, one, only[x]) for x, suffix in suffixes.items() if model.intercept]
    for name, term in zip(terms, table.T, strict=False):
        if model.slopes == "by_category":
            columns += [(name, suffix, term, only[x]) for x, suffix in suffixes.items()]
        else:
            columns.append((name, "", term, scores))
    names = {name + suffix: name for name, suffix, _, _ in columns}
    by_cell, by_score = zip(*(column[2:] for column in columns), *[(one, -scores)] * facets, strict=True)
    design, constant = np.array(by_cell).T[:, None] * np.array(by_score).T, table[:, -1:] * scores
    if item.unused:
        between = np.array([np.interp(scores, used, row) for row in np.eye(len(used))]).T
        design, constant = between @ design[:, used], constant[:, used] @ between.T
        constant[:, item.unused] += _UNUSED
        design, constant = design - design[:, :1], constant - constant[:, :1]
    return Layout(model.link, names, design[:, 1:], constant[:, 1:], running_sums=True)


def _with_guess(binary: Layout) -> Layout:
    """A second predictor, the logit of the lower asymptote."""
    place = len(binary.names)
    regressors = np.pad(np.insert(binary.regressors, place, 0, axis=2), ((0, 0), (0, 1), (0, 0)))
    regressors[:, 1, place] = 1
    constant = np.pad(binary.constant, ((0, 0), (0, 1)))
    return Layout(binary.link, binary.names | {"guess": "guess"}, regressors, constant)


def _cumulative(item: Item, terms: list[str], table: Floats, facets: int) -> Layout:
    """logit P(X ≥ x) = intercept_x + Σ slope · term. An unused score takes the next used one's intercept."""
    lowest, *thresholds = item.used
    scores = np.arange(1, item.categories)
    following = np.searchsorted(thresholds, scores).clip(max=len(thresholds) - 1)
    # The logistic's slope is at most a quarter.
    shifts = 4 * _UNUSED_CHANCE * (np.array(thresholds)[following] - scores)
    shifts += _BEYOND * (scores <= lowest) - _BEYOND * (scores > thresholds[-1])
    regressors = np.full((len(table), len(scores), len(thresholds) + len(terms) + facets), -1.0)
    regressors[..., : len(thresholds)] = np.eye(len(thresholds))[following]
    regressors[..., len(thresholds) : len(thresholds) + len(terms)] = table[:, None, :-1]
    names = {f"intercept_{x}": "intercept" for x in thresholds} | {term: term for term in terms}
    stand_ins = tuple(x - 1 for x in scores.tolist() if x not in thresholds)
    return Layout("cumulative", names, regressors, table[:, -1:] + shifts, stand_ins=stand_ins)


def chained(item: Item, link: str, steps: Mapping[int, Layout]) -> Layout:
    """A sequential item from its estimated steps, each a binary item on the same cells. Any other step is
    passed by all, as the one after an unused score is, or by none."""
    count = Link(link).predictors(2)
    cells = len(next(iter(steps.values())).constant)
    names = {f"{name}_{x}": term for x, step in steps.items() for name, term in step.names.items()}
    regressors = np.zeros((cells, item.categories - 1, count, len(names)))
    constant = np.empty((cells, item.categories - 1, count))
    first = 0
    for x in range(1, item.categories):
        if x in steps:
            regressors[:, x - 1, :, first : first + len(steps[x].names)] = steps[x].regressors
            constant[:, x - 1] = steps[x].constant
            first += len(steps[x].names)
        else:
            passing = _UNUSED_CHANCE if x > item.used[-1] else 1 - _UNUSED_CHANCE
            constant[:, x - 1] = Link(link).invert(np.array([[1 - passing, passing]]))
    return Layout(
        f"sequential {link}", names, regressors.reshape(cells, -1, len(names)), constant.reshape(cells, -1)
    )


def step_items(item: Item) -> dict[int, Item]:
    """A sequential item's estimated steps, each as a binary item: those from a used score to a higher."""
    assert item.steps
    binary = {"categories": 2, "unused": [], "steps": None}
    return {x + 1: item.model_copy(update=binary | {"q": item.steps[x]}) for x in item.used[:-1]}
