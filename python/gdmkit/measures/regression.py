"""regression.csv, and the errors of the rates that a model with covariates implies."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from gdmkit.base import engine
from gdmkit.base.engine import Floats
from gdmkit.design.compiled import Compiled
from gdmkit.design.regression import RegressionDesign
from gdmkit.estimation.regression import at_origins
from gdmkit.measures.indices import targets_of
from gdmkit.measures.standard_errors.arrow import Gradient
from gdmkit.measures.standard_errors.covariance import Covariance

CONSTANT = "constant"
RESIDUAL_SD = "residual_sd"
POPULATION = "population_"
_SCHEMA = {"skill": pl.String, "term": pl.String, "estimate": pl.Float64, "se": pl.Float64}
_NORMAL_DF = 10**7
_FIXED = 1e-12


class _Figure(NamedTuple):
    """An estimate, with its gradient in the coefficients and in one group's directions."""

    skill: int
    name: str
    value: float
    in_coefficients: Floats
    in_directions: Floats


def regression_table(compiled: Compiled, parameters: Floats, covariance: Covariance | None) -> pl.DataFrame:
    """Of a conditional model, without the intervals."""
    description, regression = compiled.description, compiled.description.regression
    assert regression is not None
    scales = np.array([term.scale for term in regression.terms])
    coefficients = compiled.coefficients(parameters) / scales
    variances = np.zeros(coefficients.shape)
    if covariance:
        variances = compiled.coefficients(covariance.of_items.diagonal()) / scales**2
    constants, others = _of_groups(compiled, parameters, covariance)
    of_terms = [
        (k, term.name, None, 0.0) if term.withheld else (k, term.name, coefficients[k, at], variances[k, at])
        for k in range(len(description.skills))
        for at, term in enumerate(regression.terms)
    ]
    rows = [
        (description.skill_names[k], name, value, float(variance**0.5) if variance > _FIXED**2 else None)
        for k, name, value, variance in sorted([*constants, *of_terms, *others], key=lambda row: row[0])
    ]
    return pl.DataFrame(rows, _SCHEMA, orient="row")


_Row = tuple[int, str, float | None, float]


def _of_groups(
    compiled: Compiled, parameters: Floats, covariance: Covariance | None
) -> tuple[list[_Row], list[_Row]]:
    """The reference group's constants; and each other group's difference from them, and the residual SDs."""
    description = compiled.description
    reference = description.group_names.index(description.reference_group)
    figures = _of_traits if description.continuous else _of_skills
    of_reference = list(figures(compiled, parameters, reference, covariance))

    def variance(*parts: tuple[int, int, _Figure]) -> float:
        return float(covariance.variances(_gradient(covariance, parts))[0]) if covariance else 0.0

    rows = [(f.skill, f.name, f.value, variance((1, reference, f))) for f in of_reference]
    constants: list[_Row] = [row for row in rows if row[1] != RESIDUAL_SD]
    differences: list[_Row] = []
    deviations: list[_Row] = [row for row in rows if row[1] == RESIDUAL_SD]
    for group, label in enumerate(description.group_names):
        if group == reference:
            continue
        name = f"{description.coding.group or 'group'}={label}"
        for figure, base in zip(figures(compiled, parameters, group, covariance), of_reference, strict=True):
            if figure.name == RESIDUAL_SD:
                deviations.append(
                    (figure.skill, f"{RESIDUAL_SD}:{name}", figure.value, variance((1, group, figure)))
                )
                continue
            term = name if figure.name == CONSTANT else f"{figure.name}:{name}"
            of_difference = variance((1, group, figure), (-1, reference, base))
            differences.append((figure.skill, term, figure.value - base.value, of_difference))
    return constants, differences + deviations


def _gradient(covariance: Covariance, parts: tuple[tuple[int, int, _Figure], ...]) -> Gradient:
    """Of a sum of figures, each with its sign and its group."""
    passes = covariance.information.passes
    # The coefficients are the last of the shared columns.
    items = np.zeros((1, passes.items))
    groups = {}
    for sign, group, figure in parts:
        items[0, passes.items - figure.in_coefficients.size :] += sign * figure.in_coefficients.ravel()
        groups[group] = sign * np.append(np.zeros(passes.terms), figure.in_directions)[None]
    return passes.layout.gradient(items, groups)


def _of_traits(
    compiled: Compiled, parameters: Floats, group: int, covariance: Covariance | None
) -> Iterator[_Figure]:
    """The information is taken with the terms measured from their origins, so a mean there is a constant."""
    traits, first = len(compiled.description.skills), compiled.distribution(group, 0).start
    values = at_origins(compiled, parameters)
    directions = covariance.information.passes.directions[group] if covariance else None
    for at, name in enumerate([CONSTANT] * traits + [RESIDUAL_SD] * traits):
        slopes = np.empty(0)
        if directions is not None:
            slopes = (np.arange(len(directions)) == directions.parameters.get(first + at, -1)).astype(float)
        yield _Figure(at % traits, name, round(float(values[first + at]), 12) + 0.0, np.empty(0), slopes)


def _of_skills(
    compiled: Compiled, parameters: Floats, group: int, covariance: Covariance | None
) -> Iterator[_Figure]:
    """The log odds of each step up for an examinee at the terms' origins, whatever their other skills."""
    lattice, regression = compiled.lattice, compiled.description.regression
    assert regression is not None
    levels = np.array([lattice.level(k) for k in range(len(lattice.shape))])
    logarithms = compiled.coefficients(parameters) @ regression.origins @ levels
    prior = compiled.engine.prior(parameters, group) * np.exp((logarithms - logarithms.max()).clip(-400))
    prior /= prior.sum()
    slopes = None
    if covariance:
        directions = covariance.information.passes.directions[group]
        slopes = directions.margin_slopes(prior.reshape(1, *lattice.shape))[1:]
    for k, count in enumerate(lattice.shape):
        rates = np.bincount(levels[k], prior, count).clip(1e-300)
        mean_levels = np.array([np.bincount(levels[k], prior * other, count) for other in levels]) / rates
        in_directions = np.empty((count, 0)) if slopes is None else slopes[k] / rates[:, None]
        for level in range(1, count):
            yield _Figure(
                k,
                CONSTANT if count == 2 else f"{CONSTANT}_{level}",
                float(np.log(rates[level] / rates[level - 1])),
                np.outer(mean_levels[:, level] - mean_levels[:, level - 1], regression.origins),
                in_directions[level] - in_directions[level - 1],
            )


def with_inference(table: pl.DataFrame, design: RegressionDesign, df: int | None) -> pl.DataFrame:
    """With 95% intervals and two-sided p, by Student's t if the errors rest on so many degrees of freedom."""
    table = table.with_columns(pl.when(~pl.col("term").is_in(list(design.in_one_psu))).then("se"))
    estimates, errors = (table[name].to_numpy() for name in ("estimate", "se"))
    margins = engine.t_critical(df or _NORMAL_DF) * errors
    p = engine.t_tail(estimates / errors, df or _NORMAL_DF)
    p[table["term"].str.starts_with(RESIDUAL_SD).to_numpy()] = np.nan
    columns = {"lower": estimates - margins, "upper": estimates + margins, "p": p}
    return table.with_columns(pl.Series(name, values, nan_to_null=True) for name, values in columns.items())


def population_variances(covariance: Covariance) -> Floats:
    """Groups, and then all together, × the rates of the skills' levels end to end, or the traits' means and
    then their SDs: those of the population, averaged over the covariates.

    At the maximum such a mean of the priors is that of the posteriors, whose sums are among the terms of the
    indices. So the variance holds that of the covariates' sample too, and of the groups' shares."""
    information = covariance.information
    passes = information.passes
    compiled = passes.cohort.compiled
    present, everybody = list(information.sums.gradients), len(compiled.description.groups)
    rows = {}
    for row in {*present, everybody}:
        groups = present if row == everybody else [row]
        slopes = _slopes(compiled, np.sum([information.totals[group] for group in groups], axis=0))
        items, by_group = np.zeros((len(slopes), passes.items)), {}
        for group in groups:
            gradients = slopes @ information.sums.gradients[group]
            items += gradients[:, : passes.items]
            by_group[group] = np.hstack([slopes, gradients[:, passes.items :]])
        rows[row] = covariance.variances(passes.layout.gradient(items, by_group))
    return np.array([rows.get(row, np.nan * rows[everybody]) for row in range(everybody + 1)])


def _slopes(compiled: Compiled, totals: Floats) -> Floats:
    """Of those figures in the totals of the terms, of which the first is the weight (see `terms.rs`)."""
    means = totals / totals[0]
    of_means = np.eye(len(totals)) / totals[0]
    of_means[:, 0] -= means / totals[0]
    rates, deviations = [], []
    first = 1
    for target in targets_of(compiled):
        if compiled.description.continuous:
            mean, squared, variance = first + np.arange(3)
            deviation = np.sqrt(means[squared] + means[variance] - means[mean] ** 2)
            rates.append(of_means[mean])
            of_variance = of_means[squared] + of_means[variance] - 2 * means[mean] * of_means[mean]
            deviations.append(of_variance / (2 * deviation))
        elif target.place >= engine.SKILLS:
            levels = compiled.lattice.shape[target.place - engine.SKILLS]
            rates += list(of_means[first + levels : first + 2 * levels])
        first += target.parts.shape[2] - 1
    return np.array(rates + deviations)


def population_rows(averaged: Compiled, variances: Floats | None) -> pl.DataFrame:
    """For structure.csv: each group's means and SDs of the traits, averaged over the covariates."""
    names = averaged.family.names[: 2 * len(averaged.description.skills)]
    rows = [
        (
            group.name,
            POPULATION + name,
            group.classes[0].parameters[name],
            None if variances is None or not variances[number, at] > _FIXED else variances[number, at] ** 0.5,
        )
        for number, group in enumerate(averaged.description.groups)
        for at, name in enumerate(names)
    ]
    schema = {"group": pl.String, "parameter": pl.String, "estimate": pl.Float64, "se": pl.Float64}
    return pl.DataFrame(rows, schema, orient="row")
