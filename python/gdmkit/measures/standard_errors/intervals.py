"""The errors of the indices, with the estimation of the parameters and the sampling of clusters.

An index is a function of totals Σ w z(responses; θ). To first order its error is that of the totals at the
true θ, plus their gradient × the error of θ. Both are sums over the same examinees, so one sandwich has them.
"""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np
import polars as pl

from gdmkit.base import engine
from gdmkit.base.engine import Floats
from gdmkit.design.description import ALL
from gdmkit.design.scoring import engine_rule
from gdmkit.measures import indices
from gdmkit.measures.index_formulas import linearised, retest_indices
from gdmkit.measures.indices import KEYS, Target
from gdmkit.measures.standard_errors.covariance import Covariance

_SCHEMA = dict.fromkeys(KEYS, pl.String) | {"variance": pl.Float64}
_PAIRS_PER_PARAMETER = 15
_FEWEST_PAIRS = 5000
"""In each of two simulations of the gradients of `cui`."""
_OPTIMISM = 0.6
"""A fit judged on its own data shows fewer errors than the true model makes: in our simulations, by about
this share of them for each parameter per examinee."""
_PERFECT = {"baseline_accuracy": None, "classified": None, "error_variance": 0.0, "accuracy_lower_bound": 0.0}
"""An index's value for a test without error, where that is not 1."""


class _Totals(NamedTuple):
    """One group's."""

    values: Floats
    """The weight of its examinees, and then each target's other totals."""
    in_terms: Floats
    """Totals × the examinees' terms."""
    gradients: Floats
    """Totals × the item parameters and then the group's directions."""


def wang_variances(covariance: Covariance) -> pl.DataFrame:
    information = covariance.information
    identity = np.eye(information.passes.terms)
    groups = {
        group: _Totals(information.totals[group], identity, gradients)
        for group, gradients in information.sums.gradients.items()
    }
    targets = indices.targets_of(information.passes.cohort.compiled)
    return _variances(covariance, groups, targets)


def cui_variances(covariance: Covariance) -> pl.DataFrame:
    """These indices depend on the examinees only through the parameters and the groups' shares."""
    passes = covariance.information.passes
    compiled = passes.cohort.compiled
    targets = [
        target._replace(method="cui", formulas=retest_indices, parts=np.empty((0, 0, 5)))
        for target in indices.targets_of(compiled)
        if target.method == "wang"
    ]
    if not targets:
        return pl.DataFrame(schema=_SCHEMA)
    counts = np.array([len(directions) for directions in passes.directions])
    pairs = max(_PAIRS_PER_PARAMETER * (passes.items + counts.max()), _FEWEST_PAIRS)
    pairs = min(pairs, indices.default_draws(compiled, None))
    fewest = np.minimum(50 + 3 * counts, pairs)
    draws = np.maximum(pairs * passes.examinees / passes.examinees.sum(), fewest).astype(int).tolist()
    request = passes.request()._replace(targets=[target.place for target in targets], fine_step=0.0)
    # Fixed seeds let the estimates alone decide their errors.
    first, second = (
        engine.retest_gradients(compiled.engine, request, passes.cohort.sittings, draws, seed)
        for seed in (0, 1)
    )
    weight = np.eye(passes.terms)[0]
    means = {}
    noises = {}
    for group in first:
        totals, gradients = ((a + b) / 2 for a, b in zip(first[group], second[group], strict=True))
        in_terms = np.outer(totals / totals[0], weight)
        means[group] = _Totals(totals, in_terms, gradients)
        noises[group] = _Totals(totals, 0 * in_terms, gradients - first[group][1])
    # The simulation's noise in the gradients adds to every variance, and the two halves show how much.
    table = _variances(covariance, means, targets)
    noise = _variances(covariance, noises, targets)["variance"].to_numpy()
    return table.with_columns(
        variance=table["variance"] - np.minimum(noise, 0.75 * table["variance"].to_numpy())
    )


def _variances(
    covariance: Covariance,
    groups: Mapping[int, _Totals],
    targets: list[Target],
) -> pl.DataFrame:
    passes = covariance.information.passes
    compiled = passes.cohort.compiled
    by_label = indices.by_label(compiled, {group: totals.values for group, totals in groups.items()})
    values = np.array(list(by_label.values()))
    names = []
    slopes = []
    first = 1
    for target in targets:
        columns = [*range(first, first + target.parts.shape[2] - 1), 0]
        first += len(columns) - 1
        for name, index in linearised(target.formulas, values[:, columns]).items():
            names.append((target.name, name, target.method))
            slopes.append(np.zeros(values.shape))
            slopes[-1][:, columns] = np.where(np.isfinite(index.gradients), index.gradients, np.nan)

    rows = []
    numbers = {name: number for number, name in enumerate(compiled.description.group_names)}
    for label, of_label in zip(by_label, np.stack(slopes, axis=1), strict=True):
        items = np.zeros((len(names), passes.items))
        by_group = {}
        for group in groups if label == ALL else [numbers[label]]:
            of_items, of_directions = np.split(of_label @ groups[group].gradients, [passes.items], axis=1)
            items += of_items
            by_group[group] = np.hstack([of_label @ groups[group].in_terms, of_directions])
        variances = covariance.held_variances(passes.layout.gradient(items, by_group))
        examinees = passes.examinees[list(by_group)].sum()
        variances *= examinees / max(examinees - 1, 1)
        rows += [(label, *name, variance) for name, variance in zip(names, variances, strict=True)]
    return pl.DataFrame(rows, _SCHEMA, orient="row")


def with_optimism(table: pl.DataFrame, covariance: Covariance) -> pl.DataFrame:
    """The indices with the square of their likely bias added to that of `se`."""
    information = covariance.information
    passes = information.passes
    description = passes.cohort.compiled.description
    of_items = information.cross_products.item_parameters
    # Each group's first term is 1.
    weight, squares = (
        sum(block.corner.diagonal()[: block.terms : passes.terms].sum() for block in products.blocks)
        for products in (information.sums.products, information.sums.squared_products)
    )
    examinees = weight**2 / squares
    own_shares = 1 - np.array(engine_rule(description).shrinkages)
    directions = np.array([len(of_group) for of_group in passes.directions[:-1]]) * own_shares
    sizes = np.maximum(passes.examinees[:-1] * examinees / passes.examinees.sum(), 1)
    loads = dict(
        zip(description.group_names, (of_items / examinees + directions / sizes).tolist(), strict=True)
    )
    loads[ALL] = float((of_items + directions.sum()) / examinees)
    load = pl.col("group").replace_strict(loads, return_dtype=pl.Float64).clip(upper_bound=1)
    perfect = pl.col("index").replace_strict(_PERFECT, default=1.0, return_dtype=pl.Float64)
    bias = (_OPTIMISM * load * (perfect - pl.col("estimate"))).fill_null(0)
    return table.with_columns(se=(pl.col("se") ** 2 + bias**2).sqrt())


def with_variances(
    table: pl.DataFrame, variances: pl.DataFrame | None, unknown: Collection[str]
) -> pl.DataFrame:
    """The indices with these variances, and that of any simulation, in `se`. An `se` that was undefined
    stays so, and the targets that are `unknown` get none."""
    error = (pl.col("variance") + pl.col("monte_carlo_se").fill_null(0) ** 2).sqrt()
    known = pl.col("se").is_finite() & ~pl.col("target").is_in(list(unknown))
    variances = pl.DataFrame(schema=_SCHEMA) if variances is None else variances
    joined = table.join(variances, on=KEYS, how="left", maintain_order="left")
    return joined.with_columns(se=pl.when(known).then(error)).select(table.columns)


def with_design_effects(table: pl.DataFrame, clustered: pl.DataFrame) -> pl.DataFrame:
    """The same under given parameters, from the `wang` variances of a sample of clusters. The sampling
    variance of `cui` grows as that of the target's `wang` accuracy does."""
    effects = (
        table.filter(index="accuracy", method="wang")
        .join(clustered, on=KEYS)
        .select("group", "target", effect=pl.col("variance") / (pl.col("se") ** 2).clip(1e-300))
    )
    sampled = (pl.col("se") ** 2 - pl.col("monte_carlo_se") ** 2).clip(0)
    of_cui = table.filter(method="cui").join(effects, on=["group", "target"])
    return with_variances(
        table, pl.concat([clustered, of_cui.select(*KEYS, variance=sampled * pl.col("effect"))]), ()
    )
