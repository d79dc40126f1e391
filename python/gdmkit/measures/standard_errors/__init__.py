"""Standard errors from the cross-products of the examinees' score vectors. See docs/standard-errors.md."""

from dataclasses import dataclass, replace

import numpy as np

from gdmkit.base import engine
from gdmkit.base.engine import Floats
from gdmkit.base.findings import Finding, look
from gdmkit.base.problems import listing
from gdmkit.data.cohort import Cohort, Sample
from gdmkit.design.compiled import Compiled
from gdmkit.measures.standard_errors.covariance import solve_jointly, solve_separately
from gdmkit.measures.standard_errors.directions import (
    Directions,
    group_directions,
    level_rates,
    rate_slopes,
    unknown_group,
)

_JOINT = 1500
"""The most parameters whose whole covariance is computed."""
_DIRECTIONS = 1 << 22
"""The most entries in all the groups' tables of profiles × parameters."""
_SAMPLE = 20_000
_EACH = 1000
"""The fewest examinees of a group, or responses to an item, that may stand for the rest."""
_PER_PARAMETER = 25


@dataclass(frozen=True)
class Errors:
    """Variances, with NaN or 0 for what is fixed or what the data do not determine."""

    method: str
    items: list[Floats]
    """For each slot, the covariance of its design's parameters."""
    structure: dict[int, float]
    """By place in the parameter vector."""
    rates: Floats
    """Groups, and then all together, × the skills' levels end to end."""
    findings: list[Finding]


def standard_errors(cohort: Cohort, parameters: Floats) -> Errors:
    compiled, weighted = cohort.compiled, cohort.census.weighted
    free = np.flatnonzero((compiled.lower < compiled.upper)[: len(compiled.items.values)])
    columns: list[int | None] = [None] * len(parameters)
    for column, index in enumerate(free.tolist()):
        columns[index] = column
    priors, structural = compiled.priors(parameters), compiled.free_parameters - len(free)
    exact = structural * compiled.profiles <= _DIRECTIONS and len(free) + structural <= _JOINT
    directions = group_directions(cohort, parameters, priors, len(free), exact)
    size = len(free) + sum(len(group.columns) for group in directions)
    joint = size <= _JOINT
    every = [*directions, unknown_group(cohort, directions, priors, _DIRECTIONS * joint)]
    sizes = _group_sizes(cohort)
    shares = _sampled_shares(cohort, sizes, directions, size * joint)
    request = engine.InformationRequest(
        1, columns, [group[:3] for group in every], weighted, size if joint else None
    )
    products = np.sum(cohort.shards.gather(_information, parameters, request, shares), axis=0)

    slopes = [rate_slopes(compiled, prior, group) for prior, group in zip(priors, directions, strict=False)]
    solve = solve_jointly if joint else solve_separately
    items, by_group, overall = solve(
        compiled, products.reshape(1 + weighted, -1), columns, directions, slopes
    )
    within = [((slope @ cov) * slope).sum(axis=1) for slope, cov in zip(slopes, by_group, strict=True)]
    variances, classes = np.array([*within, overall]), compiled.description.classes
    rates, proportions = variances[:, :-classes], variances[:, -classes:]
    rates[-1] += _between_groups(cohort, priors)
    variances[variances > 0.25] = np.nan
    structure = _structure(compiled, directions, by_group, proportions)
    lacking = dict.fromkeys(
        slot.variant.item.name
        for slot, cov in zip(compiled.slots, items, strict=True)
        if np.isnan(cov.diagonal()).any()
    )
    findings = [
        look(
            "empty_errors",
            f"Some standard errors of {subject} are empty: the data do not determine those estimates.",
            items_named,
        )
        for subject, items_named, empty in (
            (listing(lacking), list(lacking), bool(lacking)),
            ("mastery rates", [], np.isnan(rates).any()),
        )
        if empty
    ]
    if not joint:
        findings.append(
            look(
                "approximate_errors",
                f"With over {_JOINT:,} parameters the standard errors are taken item by item and group by "
                "group, and are too small, above all for mastery rates. Use --bootstrap for any that you "
                "publish.",
            )
        )
    share = 1 - (1 - shares) @ sizes / sizes.sum()
    return Errors(_method(weighted, share, exact, joint), items, structure, rates, findings)


def _group_sizes(cohort: Cohort) -> Floats:
    """The examinees of each group, and last those of unknown group."""
    census, names = cohort.census, cohort.compiled.description.group_names
    known = [census.groups[name].examinees for name in names] if len(names) > 1 else [census.examinees]
    return np.array([*known, max(census.examinees - sum(known), 0)], dtype=float)


def _sampled_shares(cohort: Cohort, sizes: Floats, directions: list[Directions], parameters: int) -> Floats:
    """The share of each group that is enough. Few of them differ, since each takes a pass over the file."""
    census = cohort.census
    responses = census.counts.sum(axis=1) * census.examinees / sum(census.rows)
    least = max(_SAMPLE, _PER_PARAMETER * parameters) / census.examinees
    least = max(least, _EACH / responses[responses > 0].min())
    needed = np.array([*(max(_EACH, _PER_PARAMETER * len(group.columns)) for group in directions), 0])
    doublings = np.ceil(np.log2(np.maximum(needed / np.maximum(sizes, 1) / least, 1)))
    return np.asarray(np.minimum(least * 2**doublings, 1))


def _information(
    sample: Sample, parameters: Floats, request: engine.InformationRequest, shares: Floats
) -> Floats:
    def of(part: Sample, share: float) -> Floats:
        own = request._replace(share=share)
        return engine.information(part.compiled.engine, parameters, part.responses, own)

    if sample.groups is None or len(set(shares)) == 1:
        return of(sample, shares[0])
    frequencies, by_row = 1.0 if sample.frequencies is None else sample.frequencies, shares[sample.groups]
    parts = (of(replace(sample, frequencies=frequencies * (by_row == s)), s) for s in np.unique(shares))
    return sum(parts, next(parts))


def _between_groups(cohort: Cohort, priors: Floats) -> Floats:
    """The variance that the overall rates owe to the groups' shares, which are estimates too."""
    levels = level_rates(cohort.compiled, priors)
    if len(levels) == 2:
        return np.zeros(levels.shape[1])
    weights, squares = np.sum(cohort.shards.gather(_group_weights), axis=0)
    return np.asarray(squares @ (levels[:-1] - levels[-1]) ** 2 / weights.sum() ** 2)


def _group_weights(sample: Sample) -> Floats:
    """Each known group's sum of weights, and of their squares."""
    assert sample.groups is not None
    groups = len(sample.compiled.description.groups)
    weights = (sample.scores.answered() > 0) * (1.0 if sample.weights is None else sample.weights)
    counted = weights if sample.frequencies is None else weights * sample.frequencies
    return np.array([np.bincount(sample.groups, w, groups)[:groups] for w in (counted, counted * weights)])


def _structure(
    compiled: Compiled, directions: list[Directions], covariances: list[Floats], proportions: Floats
) -> dict[int, float]:
    variances: dict[int, float] = {}
    for group, (own, covariance) in enumerate(zip(directions, covariances, strict=True)):
        variances |= dict(enumerate(proportions[group].tolist(), compiled.proportions(group).start))
        variances |= {index: float(covariance[at, at]) for index, at in own.parameters.items()}
    return {index: variance for index, variance in variances.items() if variance < 1e6}


def _method(weighted: bool, share: float, exact: bool, joint: bool) -> str:
    method = "sandwich of cross-products" if weighted else "cross-products"
    if not joint:
        method += ", item by item and group by group"
    else:
        method += ", items and " + ("distributions jointly" if exact else "the skills' margins jointly")
    return method + (f", from {share:.1%} of the examinees" if share < 1 else "")
