"""The ways in which the groups' distributions can change, and how the reported rates change with them."""

from typing import NamedTuple

import numpy as np

from gdmkit.base import engine
from gdmkit.base.engine import Floats
from gdmkit.data.cohort import Cohort
from gdmkit.design.compiled import Compiled


class Directions(NamedTuple):
    """The ways in which a group's log prior can change."""

    columns: list[int]
    matrix: Floats
    """Profiles × columns, to be taken less the centre."""
    centre: Floats
    parameters: dict[int, int]
    """For the parameters of a parametric structure, their places among the columns."""


def level_rates(compiled: Compiled, tables: Floats) -> Floats:
    """The sum of each row of profiles over each level of each skill."""
    tables = tables.reshape(len(tables), compiled.description.classes, *compiled.lattice.shape)
    axes = range(1, tables.ndim)
    sums = [tables.sum(axis=tuple(other for other in axes if other != axis)) for axis in axes[1:]]
    return np.concatenate([np.empty((len(tables), 0)), *sums], axis=1)


def rate_slopes(compiled: Compiled, prior: Floats, directions: Directions) -> Floats:
    """How each level's rate, and then each latent class's proportion, changes in each direction."""
    classes = compiled.description.classes
    slopes = np.empty((sum(compiled.lattice.shape) + classes, len(directions.columns)))
    for slope, column, centre in zip(slopes.T, directions.matrix.T, directions.centre, strict=True):
        change = (prior * (column - centre)).reshape(1, classes, -1)
        slope[:] = np.hstack([level_rates(compiled, change), change.sum(axis=2)])
    return slopes


def group_directions(
    cohort: Cohort, parameters: Floats, priors: Floats, first: int, exact: bool
) -> list[Directions]:
    compiled, directions = cohort.compiled, []
    margins = None if exact else _margins(compiled, skills=True)
    for group, prior in enumerate(priors[:-1]):
        places: dict[int, int] = {}
        if margins is not None:
            matrix = margins
        elif compiled.family.names:
            matrix, places = _parametric(compiled, parameters, group)
        else:
            matrix = _saturated(compiled, prior, cohort.census.examinees)
        directions.append(
            Directions(list(range(first, first + matrix.shape[1])), matrix, prior @ matrix, places)
        )
        first += matrix.shape[1]
    return directions


def _margins(compiled: Compiled, skills: bool) -> Floats:
    """Indicators of the latent classes and, with `skills`, of the skills' levels, each but the lowest.
    A wide grid has its score and the square instead."""
    lattice, classes = compiled.lattice, compiled.description.classes
    profiles = np.arange(compiled.profiles)
    functions = [(profiles // lattice.size, np.eye(classes)[:, 1:])]
    for k, scores in enumerate(lattice.scores if skills else ()):
        table = np.eye(len(scores))[:, 1:] if len(scores) <= 8 else np.column_stack([scores, scores**2])
        functions.append((lattice.level(k, profiles).astype(np.min_scalar_type(len(scores))), table))
    matrix, first = np.empty((len(profiles), sum(table.shape[1] for _, table in functions))), 0
    for levels, table in functions:
        matrix[:, first : first + table.shape[1]] = table[levels]
        first += table.shape[1]
    return matrix


def _saturated(compiled: Compiled, prior: Floats, examinees: int) -> Floats:
    """Indicators of the equivalence classes, less the largest and those whose probability has run to 0."""
    classes, admissible = compiled.equivalence, compiled.equivalence != engine.NONE
    totals = np.bincount(classes[admissible], prior[admissible])
    kept = np.setdiff1d(np.flatnonzero(totals * examinees > 0.01), totals.argmax())
    return np.asarray(classes[:, None] == kept, float)


def _parametric(compiled: Compiled, parameters: Floats, group: int) -> tuple[Floats, dict[int, int]]:
    """The derivatives of the log prior, by central differences."""
    places = np.arange(compiled.proportions(group).stop, compiled.proportions(group + 1).start)
    inside = np.minimum(parameters - compiled.lower, compiled.upper - parameters) > 1e-5
    places, columns = places[inside[places]].tolist(), []
    for place in places:
        step = np.zeros(len(parameters))
        step[place] = 1e-6
        above, below = (compiled.engine.prior(parameters + sign * step, group) for sign in (1, -1))
        columns.append(np.log(np.maximum(above, 1e-300) / np.maximum(below, 1e-300)) / 2e-6)
    matrix = np.column_stack([*columns, _margins(compiled, skills=False)])
    return np.ascontiguousarray(matrix), {place: at for at, place in enumerate(places)}


def unknown_group(cohort: Cohort, directions: list[Directions], priors: Floats, room: int) -> Directions:
    """Those of unknown group inform each group in proportion to its part in their prior, if that takes no
    more than `room` entries."""
    groups, columns = cohort.compiled.description.groups, [c for group in directions for c in group.columns]
    present = len(groups) > 1 and cohort.census.groups.get(None, (0, 0))[1]
    if not (present and len(columns) * priors.shape[1] <= room):
        return Directions([], np.empty((priors.shape[1], 0)), np.empty(0), {})
    parts = [
        (own.matrix - own.centre) * (group.share * prior / np.maximum(priors[-1], 1e-300))[:, None]
        for own, group, prior in zip(directions, groups, priors, strict=False)
    ]
    return Directions(columns, np.ascontiguousarray(np.hstack(parts)), np.zeros(len(columns)), {})
