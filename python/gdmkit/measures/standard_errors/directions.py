"""The ways in which the groups' distributions can change, and how the reported rates change with them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations
from math import comb, prod
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from gdmkit.base import engine
from gdmkit.base.engine import Floats
from gdmkit.design.compiled import Compiled

MOST_INDICATORS = 1024
MOST_TABULATED = 1 << 25
"""The most entries in all the groups' tables of profiles × directions."""
_MOST_PRODUCTS = 256
EMPTY = 0.01
"""A class of profiles that expects fewer examinees is at its bound of 0, and is held there."""
_NO_TABLE = np.empty((0, 0))


@dataclass(frozen=True)
class Directions:
    """In direction d a group's log prior changes by f_d(profile) − `centre[d]`. The engine reads f from
    `indicators`, or else as a product of a row's factor and a column's, with the lattice seen as a matrix."""

    kind: Literal["saturated", "parametric", "products"]
    centre: Floats
    indicators: NDArray[np.uint32] | None = None
    rows: Floats = field(default_factory=_NO_TABLE.copy)
    columns: Floats = field(default_factory=_NO_TABLE.copy)
    parameters: dict[int, int] = field(default_factory=dict)
    """For the places of a parametric structure's parameters, their directions."""
    precisions: Floats = field(default_factory=_NO_TABLE.ravel().copy)
    """For traits with covariates, how each direction changes the precision: directions × traits × traits."""

    def __len__(self) -> int:
        return len(self.centre)

    def at(self, profiles: NDArray[np.intp]) -> Floats:
        """Profiles × directions, centred."""
        if self.indicators is not None:
            return np.asarray((self.indicators[profiles, None] == np.arange(len(self))) - self.centre)
        row, column = np.divmod(profiles, len(self.columns))
        return np.asarray(self.rows[row] * self.columns[column] - self.centre)

    def products(self, weights: Floats) -> Floats:
        """Σ weight × (f − centre)(f − centre)ᵀ over the profiles."""
        if self.indicators is None:
            values = self.at(np.arange(len(weights)))
            return np.asarray(values.T * weights @ values)
        sums = np.bincount(self.indicators, weights, len(self) + 1)[:-1]
        mixed = np.outer(sums - weights.sum() * self.centre / 2, self.centre)
        return np.asarray(np.diag(sums) - mixed - mixed.T)

    def margin_slopes(self, prior: Floats) -> list[Floats]:
        """For each axis of `prior`, the class first, the slope of each level's rate: levels × directions."""
        sums: list[NDArray[Any]]
        if self.indicators is not None:
            grids: Sequence[NDArray[np.intp]] = np.indices(prior.shape, sparse=True)
            cells = (grid * (len(self) + 1) + self.indicators.reshape(prior.shape) for grid in grids)
            sums = [
                np.bincount(cell.ravel(), prior.ravel(), levels * (len(self) + 1)).reshape(levels, -1)[:, :-1]
                for cell, levels in zip(cells, prior.shape, strict=True)
            ]
        else:
            matrix = prior.reshape(len(self.rows), len(self.columns))
            split = next(axis for axis in range(prior.ndim + 1) if prod(prior.shape[:axis]) == len(matrix))
            by_row = (matrix @ self.columns * self.rows).reshape(*prior.shape[:split], len(self))
            by_column = (matrix.T @ self.rows * self.columns).reshape(*prior.shape[split:], len(self))
            sums = _margins(by_row) + _margins(by_column)
        rates = _margins(prior[..., None])
        return [of_levels - rate * self.centre for of_levels, rate in zip(sums, rates, strict=True)]


def _margins(table: Floats) -> list[Floats]:
    """For each axis but the last, the sums over the others: levels × the last."""
    axes = range(table.ndim - 1)
    return [table.sum(axis=tuple(other for other in axes if other != axis)) for axis in axes]


def level_rates(compiled: Compiled, tables: Floats) -> Floats:
    """The sum of each row of profiles over each level of each skill."""
    table = tables.T.reshape(compiled.description.classes, *compiled.lattice.shape, len(tables))
    return np.vstack([np.empty((0, len(tables))), *_margins(table)[1:]]).T


def no_directions(compiled: Compiled) -> Directions:
    return Directions("saturated", np.empty(0), np.zeros(compiled.profiles, np.uint32))


def exact_directions(
    compiled: Compiled, parameters: Floats, priors: Floats, examinees: Floats
) -> list[Directions] | None:
    """A direction for each free parameter of each group, unless they are too many."""
    groups = range(len(compiled.description.groups))
    if not compiled.family.names:
        directions = [_saturated(compiled, priors[group], examinees[group]) for group in groups]
        return directions if max(map(len, directions)) <= MOST_INDICATORS else None
    free = (compiled.lower < compiled.upper)[len(compiled.items.values) :]
    if free.sum() * compiled.profiles > MOST_TABULATED:
        return None
    return [_parametric(compiled, parameters, priors[group], group) for group in groups]


def _saturated(compiled: Compiled, prior: Floats, examinees: float) -> Directions:
    """Indicators of the equivalence classes, less the largest and those that are empty."""
    admissible = compiled.equivalence != engine.NONE
    classes = compiled.equivalence[admissible]
    totals = np.bincount(classes, prior[admissible])
    moves = totals * examinees > EMPTY
    moves[totals.argmax()] = False
    indicators = np.full(len(prior), moves.sum(), np.uint32)
    indicators[admissible] = np.where(moves, moves.cumsum() - 1, moves.sum())[classes]
    return Directions("saturated", totals[moves].astype(float), indicators)


def _parametric(compiled: Compiled, parameters: Floats, prior: Floats, group: int) -> Directions:
    """The derivatives of the log prior, by central differences, and indicators of the latent classes."""
    places = np.arange(compiled.proportions(group).stop, compiled.proportions(group + 1).start)
    inside = np.minimum(parameters - compiled.lower, compiled.upper - parameters) > 1e-5
    free = places[inside[places]].tolist()
    classes = compiled.description.classes
    table = np.empty((len(prior), len(free) + classes - 1))
    for direction, place in enumerate(free):
        step = np.zeros(len(parameters))
        step[place] = 1e-6
        above, below = (compiled.engine.prior(parameters + sign * step, group) for sign in (1, -1))
        table[:, direction] = np.log(np.maximum(above, 1e-300) / np.maximum(below, 1e-300)) / 2e-6
    table[:, len(free) :] = np.eye(classes)[:, 1:].repeat(compiled.lattice.size, axis=0)
    by_place = {place: direction for direction, place in enumerate(free)}
    directions = Directions("parametric", prior @ table, None, np.ones((1, table.shape[1])), table, by_place)
    if not (compiled.description.conditional and compiled.description.continuous):
        return directions
    values, traits = parameters[places], len(compiled.description.skills)
    steps = 1e-6 * np.eye(len(places))[inside[places]]
    changes = [precision_of(values + step, traits) - precision_of(values - step, traits) for step in steps]
    return replace(directions, precisions=np.ravel(changes) / 2e-6)


def precision_of(values: Floats, traits: int) -> Floats:
    """Of a normal distribution, from its means, SDs and correlations."""
    lower = np.zeros((traits, traits))
    lower[np.tril_indices(traits, -1)] = values[2 * traits :]
    deviations = values[traits : 2 * traits]
    return np.asarray(np.linalg.inv((np.eye(traits) + lower + lower.T) * np.outer(deviations, deviations)))


def product_directions(compiled: Compiled, priors: Floats) -> list[Directions]:
    """In place of too many parameters: within each latent class, each skill's levels and the products of
    two skills' scores, and of three if those are few. A wide grid has its score and the square as levels."""
    lattice, classes = compiled.lattice, compiled.description.classes
    skills = range(len(lattice.shape))
    centred = [(scores - scores.mean()) / scores.std() for scores in lattice.scores]
    terms: list[dict[int, Floats]] = [{}]
    for skill, scores in enumerate(centred):
        functions = np.eye(len(scores))[1:] if len(scores) <= 8 else [scores, scores**2]
        terms += [{skill: function} for function in functions]
    few = len(terms) + comb(len(skills), 2) + comb(len(skills), 3) <= _MOST_PRODUCTS
    for degree in (2, 3) if few and not compiled.description.continuous else (2,):
        terms += [{skill: centred[skill] for skill in subset} for subset in combinations(skills, degree)]

    # The first class's constant is no direction: the probabilities sum to 1.
    factors = [np.eye(classes).repeat(len(terms), axis=1)[:, 1:]]
    for skill, levels in enumerate(lattice.shape):
        factors.append(np.column_stack([term.get(skill, np.ones(levels)) for term in terms] * classes)[:, 1:])
    sizes = np.cumprod([1, *map(len, factors)])
    split = int(np.argmin(sizes + compiled.profiles // sizes))
    count = factors[0].shape[1]
    rows, columns = _by_combination(factors[:split], count), _by_combination(factors[split:], count)
    shared = Directions("products", np.empty(0), None, rows, columns)
    return [
        replace(shared, centre=(prior.reshape(len(rows), -1) @ columns * rows).sum(axis=0))
        for prior in priors[:-1]
    ]


def _by_combination(factors: list[Floats], count: int) -> Floats:
    table = np.ones((1, count))
    for factor in factors:
        table = (table[:, None] * factor).reshape(len(table) * len(factor), count)
    return table


def mixed_directions(compiled: Compiled, directions: list[Directions], priors: Floats) -> Directions:
    """Those of unknown group inform each group's directions in proportion to its part in their prior."""
    profiles = np.arange(compiled.profiles)
    mixture = np.maximum(priors[-1], 1e-300)
    table = np.hstack(
        [
            of_group.at(profiles) * (group.share * prior / mixture)[:, None]
            for of_group, group, prior in zip(directions, compiled.description.groups, priors, strict=False)
        ]
    )
    return Directions("products", np.zeros(table.shape[1]), None, np.ones((1, table.shape[1])), table)
