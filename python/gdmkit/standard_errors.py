"""Standard errors from the cross-products of the examinees' score vectors, with a sandwich under weights."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gdmkit import engine
from gdmkit.cohort import Cohort, Sample
from gdmkit.design.compiled import Compiled
from gdmkit.engine import Floats

_JOINT = 1500
"""The most parameters whose whole covariance is computed."""
_DIRECTIONS = 1 << 22
"""The most entries in all the groups' tables of profiles × parameters."""
_SAMPLE = 20_000
_RIDGE = 1e-10


class Directions(NamedTuple):
    """The ways in which a group's log prior can change."""

    columns: list[int]
    matrix: Floats
    """Profiles × columns, to be taken less the centre."""
    centre: Floats
    parameters: dict[int, int]
    """For the parameters of a parametric structure, their places among the columns."""


@dataclass(frozen=True)
class Errors:
    """Variances, with NaN for what is fixed or what the data do not determine."""

    method: str
    items: list[Floats]
    """For each slot, the covariance of its design's parameters."""
    structure: dict[int, float]
    """By place in the parameter vector."""
    rates: Floats
    """Groups, and then all together, × the skills' levels end to end."""
    warnings: list[str]


def standard_errors(cohort: Cohort, parameters: Floats) -> Errors:
    compiled, census = cohort.compiled, cohort.census
    free = np.flatnonzero((compiled.lower < compiled.upper)[: len(compiled.items.values)])
    columns: list[int | None] = [None] * len(parameters)
    for column, index in enumerate(free.tolist()):
        columns[index] = column
    priors, groups = compiled.priors(parameters), len(compiled.description.groups)
    structural = compiled.free_parameters - len(free)
    exact = structural * compiled.profiles <= _DIRECTIONS and len(free) + structural <= _JOINT
    directions = _all_directions(cohort, parameters, priors, len(free), exact)
    size = len(free) + sum(len(group.columns) for group in directions[:groups])
    joint = size <= _JOINT
    mean_responses = census.counts.sum() / sum(census.rows)
    needed = max(_SAMPLE, 25 * size if joint else 2000 * len(compiled.slots) / mean_responses, 500 * groups)
    share = min(1.0, needed / census.examinees)
    unknown = _unknown_group(cohort, directions, priors, joint)
    request = engine.Request(
        share,
        columns,
        [group[:3] for group in (*directions, unknown)],
        census.weighted,
        size if joint else None,
    )
    products = np.sum(cohort.shards.gather(_information, parameters, request), axis=0).reshape(
        1 + census.weighted, -1
    )
    slopes = [_rate_slopes(compiled, prior, group) for prior, group in zip(priors, directions, strict=False)]
    solve = _solve_jointly if joint else _solve_separately
    items, by_group, overall = solve(compiled, products, columns, directions, slopes)
    rates = [
        ((slope @ np.nan_to_num(cov)) * slope).sum(axis=1)
        for slope, cov in zip(slopes, by_group, strict=True)
    ]
    # The groups' shares are estimates too.
    levels, shares = (
        level_rates(compiled, priors),
        np.array([group.share for group in compiled.description.groups]),
    )
    overall = overall + shares @ (levels[:-1] - levels[-1]) ** 2 / census.examinees
    rates = np.array([*rates, overall])
    rates[rates > 0.25] = np.nan
    structure = {
        index: float(cov[at, at]) if cov[at, at] < 1e6 else np.nan
        for group, cov in zip(directions, by_group, strict=True)
        for index, at in group.parameters.items()
    }
    lacking = [
        slot.column
        for slot, cov in zip(compiled.slots, items, strict=True)
        if any(columns[index] is not None and np.isnan(cov[at, at]) for at, index in enumerate(slot.indices))
    ]
    warnings = [
        f"Some standard errors of {len(lacking):,} items are empty: the data do not determine those parameters."
    ]
    warnings = warnings * bool(lacking) + [
        "Some standard errors of mastery rates are empty: the data do not determine those rates."
    ] * bool(np.isnan(rates).any())
    return Errors(_method(census.weighted, share, exact, joint), items, structure, rates, warnings)


def _method(weighted: bool, share: float, exact: bool, joint: bool) -> str:
    method = "sandwich of cross-products" if weighted else "cross-products"
    if not joint:
        method += ", item by item and group by group"
    else:
        method += ", items and " + ("distributions jointly" if exact else "the skills' margins jointly")
    return method + (f", from {share:.1%} of the examinees" if share < 1 else "")


def _information(sample: Sample, parameters: Floats, request: engine.Request) -> Floats:
    return engine.information(sample.compiled.engine, parameters, sample.responses, request)


def level_rates(compiled: Compiled, tables: Floats) -> Floats:
    """The sum of each row of profiles over each level of each skill."""
    tables = tables.reshape(len(tables), compiled.description.classes, *compiled.lattice.shape)
    axes = range(1, tables.ndim)
    sums = [tables.sum(axis=tuple(other for other in axes if other != axis)) for axis in axes[1:]]
    return np.concatenate([np.empty((len(tables), 0)), *sums], axis=1)


def _rate_slopes(compiled: Compiled, prior: Floats, directions: Directions) -> Floats:
    """Levels × directions: how each level's rate changes."""
    slopes = [
        level_rates(compiled, (prior * (column - centre))[None])[0]
        for column, centre in zip(directions.matrix.T, directions.centre, strict=True)
    ]
    return np.array(slopes).reshape(len(slopes), sum(compiled.lattice.shape)).T


def _all_directions(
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
    return (classes[:, None] == kept).astype(float)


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


def _unknown_group(cohort: Cohort, directions: list[Directions], priors: Floats, joint: bool) -> Directions:
    """Those of unknown group inform each group in proportion to its part in their prior."""
    groups, columns = cohort.compiled.description.groups, [c for group in directions for c in group.columns]
    present = len(groups) > 1 and cohort.census.groups.get(None, (0, 0))[1]
    if not (present and joint and len(columns) * priors.shape[1] <= _DIRECTIONS):
        return Directions([], np.empty((priors.shape[1], 0)), np.empty(0), {})
    parts = [
        (own.matrix - own.centre) * (group.share * prior / np.maximum(priors[-1], 1e-300))[:, None]
        for own, group, prior in zip(directions, groups, priors, strict=False)
    ]
    return Directions(columns, np.ascontiguousarray(np.hstack(parts)), np.zeros(len(columns)), {})


def _covariance(products: Floats, equalities: Floats) -> tuple[Floats, Floats]:
    """The covariance from the information (and its twin with squared weights), and which parameters it
    leaves undetermined. Those have a vast variance, which cancels in any function that is determined."""
    scales = 1 / np.sqrt(np.maximum(products[0].diagonal(), 1e-12))
    scaled = products * scales * scales[:, None]
    rows = equalities * scales
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    system = np.block(
        [[scaled[0] + _RIDGE * np.eye(len(scales)), rows.T], [rows, np.zeros((len(rows),) * 2)]]
    )
    covariance = np.linalg.inv(system)[: len(scales), : len(scales)]
    undetermined = (covariance.diagonal() > 1e-4 / _RIDGE) | (products[0].diagonal() < 1e-8)
    if len(products) > 1:
        covariance = covariance @ scaled[1] @ covariance
    return covariance * scales * scales[:, None], undetermined


def _block(covariance: Floats, undetermined: Floats, columns: list[int | None]) -> Floats:
    """The covariance of some columns: zero for a fixed parameter, NaN for an undetermined one."""
    places = [at for at, column in enumerate(columns) if column is not None]
    chosen = [column for column in columns if column is not None]
    block = np.zeros((len(columns),) * 2)
    block[np.ix_(places, places)] = covariance[np.ix_(chosen, chosen)]
    lost = np.array(places, dtype=int)[undetermined[chosen]]
    block[lost, lost] = np.nan
    return block


def _solve_jointly(
    compiled: Compiled,
    products: Floats,
    columns: list[int | None],
    directions: list[Directions],
    slopes: list[Floats],
) -> tuple[list[Floats], list[Floats], Floats]:
    """The covariances of the slots and of the groups' directions, and the variances of the overall rates."""
    size = round(products.shape[1] ** 0.5)
    equalities = np.zeros((len(compiled.items.equalities), size))
    for row, (terms, _) in zip(equalities, compiled.items.equalities, strict=True):
        for index, weight in terms:
            if (column := columns[index]) is not None:
                row[column] += weight
    covariance, undetermined = _covariance(products.reshape(len(products), size, size), equalities)
    items = [
        _block(covariance, undetermined, [columns[index] for index in slot.indices])
        for slot in compiled.slots
    ]
    overall = np.zeros((len(slopes[0]), size))
    for group, own, slope in zip(compiled.description.groups, directions, slopes, strict=True):
        overall[:, own.columns] = group.share * slope
    groups = [covariance[np.ix_(own.columns, own.columns)] for own in directions]
    return items, groups, ((overall @ covariance) * overall).sum(axis=1)


def _solve_separately(
    compiled: Compiled,
    products: Floats,
    columns: list[int | None],
    directions: list[Directions],
    slopes: list[Floats],
) -> tuple[list[Floats], list[Floats], Floats]:
    """The same from the diagonal blocks. A parameter that slots share has the information of them all."""
    sizes = [len(slot.indices) for slot in compiled.slots] + [len(own.columns) for own in directions]
    parts = np.split(products, np.cumsum(np.square(sizes)), axis=1)
    blocks = [part.reshape(len(products), size, size) for part, size in zip(parts, sizes, strict=False)]
    diagonal = np.zeros((len(products), len(columns)))
    for slot, block in zip(compiled.slots, blocks, strict=False):
        np.add.at(diagonal, (slice(None), slot.indices), block.diagonal(axis1=1, axis2=2))
    items = []
    for slot, block in zip(compiled.slots, blocks, strict=False):
        free = sorted({index for index in slot.indices if columns[index] is not None})
        picks = (np.array(slot.indices)[:, None] == free).astype(float)
        own = picks.T @ block @ picks
        own += (diagonal[:, free] - block.diagonal(axis1=1, axis2=2) @ picks)[:, None] * np.eye(len(free))
        places = [free.index(index) if index in free else None for index in slot.indices]
        items.append(_block(*_covariance(own, np.empty((0, len(free)))), places))
    groups = [_covariance(block, np.empty((0, block.shape[1])))[0] for block in blocks[len(items) :]]
    shares = [group.share for group in compiled.description.groups]
    overall = [
        share**2 * ((slope @ cov) * slope).sum(axis=1)
        for share, slope, cov in zip(shares, slopes, groups, strict=True)
    ]
    return items, groups, np.sum(overall, axis=0)
