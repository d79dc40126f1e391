"""The indices of performance levels that need more than the posteriors' sums: those of two sittings, and
the errors from sampled clusters and from estimated parameters.

An examinee's true level is that of the true θ, rounded as an estimate is."""

from itertools import combinations

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gdmkit.base import engine
from gdmkit.base.engine import Floats
from gdmkit.data.cohort import Cohort, Sample
from gdmkit.data.psus import psu_codes, psu_labels
from gdmkit.design.compiled import Compiled
from gdmkit.design.description import Description
from gdmkit.design.examinee_columns import ScalePlaces
from gdmkit.design.scoring import engine_scorer, thresholds
from gdmkit.measures import indices
from gdmkit.measures.classification import Sums, row_weights

_BATCH = 1 << 15
_FEWEST_DRAWS, _ENOUGH_DRAWS = 50, 5000
"""For a small group."""


def default_draws(compiled: Compiled, examinees: int | None) -> int:
    """Several traits are estimated by a search for each examinee, which costs more."""
    draws = indices.default_draws(compiled, examinees)
    return draws if len(compiled.description.skills) == 1 else draws // 4


def cui(
    compiled: Compiled, parameters: Floats, sittings: engine.Sittings, sums: Sums, sampling: engine.Sampling
) -> pl.DataFrame:
    """Cui, Gierl and Chang's (2012) indices. Examinees are drawn from each group's mean posterior, and sit
    its forms four times. Every sitting is scored as a real one is."""
    weights = indices.counting_weights(sums)
    everybody = sum(total for total, _ in weights.values())
    fewest = int(np.clip(sampling.draws // max(len(weights), 1), _FEWEST_DRAWS, _ENOUGH_DRAWS))
    scorer = engine_scorer(compiled, parameters)
    targets = indices.performance_targets(compiled)
    true_levels = _true_levels(compiled.description)
    chances = {}
    for group, (total, _) in weights.items():
        count = max(round(sampling.draws * total / everybody), fewest)
        drawn, profiles = scorer.sit_four_times(sittings, (group, sums.totals[group]), count, sampling.seed)
        spans = [(start, min(start + _BATCH, 4 * count)) for start in range(0, 4 * count, _BATCH)]
        labels = np.hstack([scorer.rows(drawn, span)[0] for span in spans])
        moments = []
        for k, of_points in enumerate(true_levels):
            given = labels[ScalePlaces.of(compiled.description, k).level].reshape(count, 4).T
            issued = given != engine.NONE
            true = of_points[:, compiled.lattice.level(k, profiles)]
            for classes, truth in _decisions(np.where(issued, given, 0), true):
                moments.append(_moments(classes, issued, truth, total / count))
        chances[group] = dict(zip((target.place for target in targets), moments, strict=True))
    return indices.of_retests(compiled, targets, chances, weights)


def _true_levels(description: Description) -> list[Floats]:
    """For each trait, levels × points: what a point of the grid counts for in each true level."""
    assert description.scale is not None
    tables = []
    for skill in description.skills:
        above = [threshold.weights for threshold in thresholds(description.scale, skill.levels)]
        tables.append(-np.diff(above, axis=0, prepend=1, append=0))
    return tables


def _decisions(given: NDArray[np.integer], true: Floats) -> list[tuple[NDArray[np.integer], Floats]]:
    """The levels given, and the chances of the true ones, levels × examinees; then the same at each cut."""
    decisions = [(given, true)]
    for cut in range(1, len(true)):
        sides = np.array([true[:cut].sum(axis=0), true[cut:].sum(axis=0)])
        decisions.append(((given >= cut).astype(np.intp), sides))
    return decisions


def _moments(given: NDArray[np.integer], issued: NDArray[np.bool_], true: Floats, weight: float) -> Floats:
    """The sums that `cui.rs` describes, from the labels of four sittings × examinees."""
    right = np.take_along_axis(true, given, axis=0) * issued

    def shares(first: int, second: int) -> Floats:
        both = issued[first] & issued[second]
        pair = [first, second]
        alike = both & (given[first] == given[second])
        return np.array([issued[pair].mean(0), right[pair].mean(0), both, alike, np.ones(len(both))])

    pairs = [shares(*pair) for pair in combinations(range(4), 2)]
    mean = np.mean(pairs, axis=0)
    # The first and the last pair have no sitting in common, and so share only their examinee.
    shared = pairs[0] @ pairs[-1].T
    moments = np.zeros((2, 6, 5))
    moments[0, 0] = weight * mean.sum(axis=1)
    moments[0, 1:] = weight**2 * mean @ mean.T
    moments[1, 1:] = weight * (shared + shared.T) / 2
    return moments


def is_of_levels(description: Description) -> pl.Expr:
    """The rows of the indices that are about performance levels."""
    scale = description.scale
    names = [name for trait in description.skill_names for name in scale.targets(trait)] if scale else []
    return pl.col("target").is_in(names) & (pl.col("method") != "eap")


def with_clusters(levels: pl.DataFrame, cohort: Cohort, parameters: Floats) -> pl.DataFrame:
    """The levels' rows, each with the design effect that sampled clusters give its target's accuracy."""
    psus = psu_labels(cohort) if len(levels) else None
    if psus is None or psus.is_empty():
        return levels
    compiled = cohort.compiled
    parts = pl.concat(cohort.shards.gather(_accuracy_totals, parameters, psus))
    labels = indices.by_label(compiled, {group: np.zeros(1) for group in parts["group"].unique()})
    numbers = {name: number for number, name in enumerate(compiled.description.group_names)}
    right, weight, count = pl.col("right"), pl.col("weight"), pl.len()
    residuals = right - weight * right.sum() / weight.sum()
    variance = (residuals**2).sum() / weight.sum() ** 2 * len(psus) / max(len(psus) - 1, 1)
    clustered = pl.concat(
        (parts.filter(group=numbers[label]) if at else parts)
        .group_by("target", "psu", maintain_order=True)
        .agg(right.sum(), weight.sum())
        .group_by("target")
        .agg(variance=pl.when(count > 1).then(variance))
        .with_columns(group=pl.lit(label))
        for at, label in enumerate(labels)
    )
    effects = (
        levels.filter(index="accuracy", method="wang")
        .join(clustered, ["group", "target"])
        .select("group", "target", effect=pl.col("variance") / (pl.col("se") ** 2).clip(1e-300))
    )
    simulated = pl.col("monte_carlo_se").fill_null(0) ** 2
    error = ((pl.col("se") ** 2 - simulated).clip(0) * pl.col("effect") + simulated).sqrt()
    joined = levels.join(effects, ["group", "target"], "left", maintain_order="left")
    return joined.with_columns(se=error).select(levels.columns)


def _accuracy_totals(sample: Sample, parameters: Floats, psus: pl.Series) -> pl.DataFrame:
    """By group, cluster and target: the weight of the examinees, and of those expected to be right."""
    description = sample.compiled.description
    assert description.scale is not None
    scorer = engine_scorer(sample.compiled, parameters)
    rows = len(sample.ids)
    groups = np.zeros(rows, np.uint16) if sample.groups is None else sample.groups
    units = pl.DataFrame({"group": groups, "psu": psu_codes(sample, psus), "weight": row_weights(sample)})
    totals = []
    for start in range(0, max(rows, 1), _BATCH):
        labels, numbers, _ = scorer.rows(sample.responses, (start, min(start + _BATCH, rows)))
        for k, trait in enumerate(description.skill_names):
            places = ScalePlaces.of(description, k)
            issued = labels[places.level] != engine.NONE
            decisions = _decisions(labels[places.level, issued], numbers[places.chances][:, issued])
            for target, (given, true) in zip(description.scale.targets(trait), decisions, strict=True):
                right = pl.Series(np.take_along_axis(true, given[None], axis=0)[0])
                totals.append(
                    units.slice(start, _BATCH)
                    .filter(pl.Series(issued))
                    .with_columns(right=right * pl.col("weight"), target=pl.lit(target))
                    .filter(pl.col("weight") > 0)
                    .group_by("group", "psu", "target", maintain_order=True)
                    .sum()
                )
    return pl.concat(totals)


def with_estimation(levels: pl.DataFrame, others: pl.DataFrame, description: Description) -> pl.DataFrame:
    """The levels' rows with the error of a fit's parameters, which `others` has in each reliability ρ.

    The rate of wrong levels grows as the error of measurement, √(1 − ρ), and so errs relatively by half as
    much as 1 − ρ does."""
    if description.scale is None:
        return levels
    traits = {name: trait for trait in description.skill_names for name in description.scale.targets(trait)}
    relative = others.filter(index="reliability").select(
        "group", trait="target", relative=pl.col("se") / (2 * (1 - pl.col("estimate")))
    )
    return (
        levels.with_columns(trait=pl.col("target").replace(traits))
        .join(relative, ["group", "trait"], "left", maintain_order="left")
        .with_columns(se=(pl.col("se") ** 2 + (pl.col("relative") * (1 - pl.col("estimate"))) ** 2).sqrt())
        .select(levels.columns)
    )
