"""The indices of classification accuracy and consistency, with the errors that they have when the model's
parameters are given. `standard_errors` has those that include the estimation of the parameters."""

from collections.abc import Mapping
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from gdmkit.base import engine
from gdmkit.base.engine import Floats
from gdmkit.base.tables import CONFUSION
from gdmkit.design.compiled import Compiled
from gdmkit.design.description import ALL
from gdmkit.design.scoring import engine_rule
from gdmkit.measures.classification import Sums
from gdmkit.measures.index_formulas import (
    Formulas,
    linearised,
    pattern_indices,
    performance_indices,
    retest_indices,
    skill_indices,
    trait_indices,
)

Z = 1.959963984540054
JOHNSON_SINHARAY = "johnson-sinharay"
KEYS = ("group", "target", "index", "method")
_SCHEMA = dict.fromkeys(KEYS, pl.String) | dict.fromkeys(("estimate", "se", "monte_carlo_se"), pl.Float64)


class Target(NamedTuple):
    """What is classified or measured: the profile, a class, a skill or a trait."""

    name: str
    place: int
    """In the engine's sums."""
    formulas: Formulas
    parts: Floats
    """The engine's outcomes × the entries of its vector z (see `wang.rs`) × the totals that they add to."""
    method: str = "wang"


def _pattern(name: str, place: int) -> Target:
    parts = np.zeros((2, 3, 4))
    parts[0, :, :3] = np.eye(3)
    parts[:, 0, -1] = 1
    return Target(name, place, pattern_indices, parts)


def _skill(name: str, place: int, levels: int) -> Target:
    parts = np.zeros((levels + 1, levels + 1, 3 * levels + 2))
    assigned, true, right = np.split(parts[:levels, :levels, :-2], 3, axis=2)
    for level in range(levels):
        assigned[level, :, level] = 1
        true[:, level, level] = 1
        right[level, level, level] = 1
    parts[:levels, levels, -2] = 1
    parts[:, :levels, -1] = 1
    return Target(name, place, skill_indices, parts)


def _trait(name: str, place: int) -> Target:
    return Target(name, place, trait_indices, np.roll(np.eye(4), -1, axis=1)[None], "eap")


def targets_of(compiled: Compiled) -> list[Target]:
    description, targets = compiled.description, []
    if not description.skills:
        targets.append(_pattern("profile", engine.CLASS))
    elif not description.continuous:
        targets.append(_pattern("profile", engine.PROFILE))
        if compiled.equivalence_classes < compiled.lattice.admissible.sum():
            targets.append(_pattern("equivalence_class", engine.EQUIVALENCE_CLASS))
    if description.classes > 1:
        targets.append(_pattern("class", engine.CLASS))
    for place, skill in enumerate(description.skills, engine.SKILLS):
        if description.continuous:
            targets.append(_trait(skill.name, place))
        else:
            targets.append(_skill(skill.name, place, len(skill.levels)))
    return targets


def performance_targets(compiled: Compiled) -> list[Target]:
    """Each trait's performance levels together, and then each cut. Their sums follow all the others."""
    description, targets = compiled.description, list[Target]()
    if (scale := description.scale) is None:
        return []
    for trait in description.skill_names:
        for name in scale.targets(trait):
            place = engine.SKILLS + len(description.skills) + len(targets)
            levels = len(scale.level_names) if name == trait else 2
            targets.append(_skill(name, place, levels)._replace(formulas=performance_indices))
    return targets


def by_label(compiled: Compiled, by_group: Mapping[int, Floats]) -> dict[str, Floats]:
    """The sums of everybody together, and then those of each of several groups."""
    names = compiled.description.group_names
    named = {name: by_group[g] for g, name in enumerate(names) if g in by_group and name != ALL}
    return {ALL: reduce(np.add, by_group.values())} | named


def _weights(sums: Sums) -> dict[int, Floats]:
    """Each group's sum of weights, and of their squares."""
    return {group: targets[engine.CLASS][:, :2, 0].sum(0) for group, targets in sums.targets.items()}


def counting_weights(sums: Sums) -> dict[int, Floats]:
    """The same, of the groups in which somebody counts."""
    return {group: of_group for group, of_group in _weights(sums).items() if of_group[0]}


def _small_sample(weights: Mapping[str, Floats]) -> Floats:
    """n / (n − 1) for each effective number of examinees: one examinee shows no variance."""
    total, squares = np.array(list(weights.values())).T
    with np.errstate(all="ignore"):
        return np.where(total**2 > squares * (1 + 1e-9), total**2 / (total**2 - squares), np.nan)


def _variances(gradients: Floats, products: Floats) -> Floats:
    """The delta method, for gradients that are groups × outcomes × z and such tables of z × z."""
    with np.errstate(all="ignore"):
        return np.asarray(np.einsum("goi,goij,goj->g", gradients, products, gradients).clip(0))


def _rows(
    compiled: Compiled, labels: list[str], target: str, method: str, columns: Mapping[str, tuple[Any, ...]]
) -> list[tuple[Any, ...]]:
    """`columns` holds, for each index, its estimates, errors and Monte Carlo errors by group."""
    return [
        (label, target, index, method, *(column[group] for column in of_index))
        for group, label in enumerate(labels)
        for index, of_index in columns.items()
        if index != "classified" or compiled.description.rule.indifference
    ]


def wang(compiled: Compiled, sums: Sums) -> pl.DataFrame:
    """The indices from the examinees' posteriors."""
    if not sums.targets:
        return pl.DataFrame(schema=_SCHEMA)
    rows = []
    factors = _small_sample(by_label(compiled, _weights(sums)))
    for target in [*targets_of(compiled), *performance_targets(compiled)]:
        moments = by_label(compiled, {group: of[target.place] for group, of in sums.targets.items()})
        stacked = np.array(list(moments.values()))
        totals = np.tensordot(stacked[:, :, 0], target.parts, 2)
        columns = {}
        for name, index in linearised(target.formulas, totals).items():
            with np.errstate(invalid="ignore"):
                gradients = np.tensordot(index.gradients, target.parts, (1, 2))
            errors = np.sqrt(_variances(gradients, stacked[:, :, 1:]) * factors)
            columns[name] = (index.estimates, errors, [None] * len(errors))
        rows += _rows(compiled, list(moments), target.name, target.method, columns)
    return pl.DataFrame(rows, _SCHEMA, orient="row")


def johnson_sinharay(compiled: Compiled, sums: Sums) -> pl.DataFrame:
    """Johnson and Sinharay's (2018) indices of each two-level skill. `with_intervals` gives their errors.

    T(c, l) is the posterior total at profile c of those who are given level l, so T(c, l) / T(c) estimates
    the chance that someone of that profile is given it. Accuracy is Σ_c T(c, c's level) / N, and consistency
    is Σ_c Σ_l T(c, l)² / T(c) / N. With a region of indifference both are of those classified."""
    if not any(map(len, sums.assigned.values())):
        return pl.DataFrame(schema=_SCHEMA)
    description = compiled.description
    profiles = np.arange(compiled.profiles)
    has = np.array([compiled.lattice.level(k, profiles) == 1 for k in range(len(description.skills))])
    assigned = by_label(compiled, sums.assigned)
    rows = []
    for label, totals in by_label(compiled, sums.totals).items():
        masters, *undetermined = assigned[label].reshape(-1, *has.shape)
        classified = totals - sum(undetermined, np.zeros(has.shape))
        others = classified - masters
        divisors = np.where(totals > 0, totals, np.inf)
        counted = np.where(classified.sum(axis=1) > 1e-9 * totals.sum(), 1, np.nan)
        right = np.where(has, masters, others).sum(axis=1)
        alike = ((masters**2 + others**2) / divisors).sum(axis=1)
        estimates = {
            "accuracy": right / (counted * classified.sum(axis=1)),
            "consistency": alike / (counted * (classified**2 / divisors).sum(axis=1)),
        }
        rows += [
            (label, skill.name, index, JOHNSON_SINHARAY, values[k], None, None)
            for k, skill in enumerate(description.skills)
            if len(skill.levels) == 2
            for index, values in estimates.items()
        ]
    return pl.DataFrame(rows, _SCHEMA, orient="row")


def _with_borrowed_errors(table: pl.DataFrame) -> pl.DataFrame:
    """Johnson and Sinharay's accuracy is Wang's τ, and has its error. Their consistency is about
    τ² + (1 − τ)², whose slope in τ is 4τ − 2. A bootstrap has given both errors of their own."""
    of_tau = table.filter(index="accuracy", method="wang").select(
        "group", "target", tau="estimate", tau_se="se"
    )
    slope = pl.when(index="accuracy").then(1.0).otherwise((4 * pl.col("tau") - 2).clip(1))
    borrowed = pl.when(method=JOHNSON_SINHARAY).then(slope * pl.col("tau_se"))
    joined = table.join(of_tau, ["group", "target"], "left", maintain_order="left")
    return joined.with_columns(pl.col("se").fill_null(borrowed)).select(table.columns)


def default_draws(compiled: Compiled, examinees: int | None) -> int:
    """As many as there are examinees, from 40,000 to 100,000. With many profiles or items fewer, down to an
    eighth of the examinees: a draw is classified twice. A plan has no examinees."""
    cheap = 6e7 / (compiled.profiles + 4 * min(len(compiled.slots), 200))
    if examinees is None:
        return int(np.clip(cheap, 2000, 100_000))
    return int(min(np.clip(examinees, 40_000, 100_000), max(cheap, examinees / 8, 200)))


def cui(
    compiled: Compiled, parameters: Floats, sittings: engine.Sittings, sums: Sums, sampling: engine.Sampling
) -> tuple[pl.DataFrame, bool]:
    """The indices for those sittings and the groups' mean posteriors, and whether they are exact."""
    description = compiled.description
    targets = [target for target in targets_of(compiled) if target.method == "wang"]
    weights = counting_weights(sums)
    if not (targets and weights):
        return pl.DataFrame(schema=_SCHEMA), True
    populations = np.zeros((len(description.groups) + 1, compiled.profiles))
    for group, posteriors in sums.totals.items():
        populations[group] = posteriors
    rule = engine_rule(description)
    chances = engine.cui(compiled.engine, parameters, sittings, populations.ravel(), rule, sampling)
    exact = not any(group[engine.CLASS][0, 1:].any() for group in chances)
    by_place = {group: dict(enumerate(chances[group])) for group in weights}
    return of_retests(compiled, targets, by_place, weights), exact


def of_retests(
    compiled: Compiled,
    targets: list[Target],
    chances: Mapping[int, Mapping[int, Floats]],
    weights: Mapping[int, Floats],
) -> pl.DataFrame:
    """The rows of `cui`, from the sums of each group and target (see `cui.rs`)."""
    if not weights:
        return pl.DataFrame(schema=_SCHEMA)
    rows = []
    factors = _small_sample(by_label(compiled, weights))
    for target in targets:
        # The simulation's moments come first, then the examinees', which still lack one factor of weight.
        scaled = {
            group: chances[group][target.place] * [[[1]], [[squares / total]]]
            for group, (total, squares) in weights.items()
        }
        moments = by_label(compiled, scaled)
        draws, examinees = np.split(np.array(list(moments.values())), 2, axis=1)
        columns = {}
        for name, index in linearised(retest_indices, draws[:, 0, 0]).items():
            simulation = _variances(index.gradients[:, None], draws[:, :, 1:])
            sampling_variance = _variances(index.gradients[:, None], examinees[:, :, 1:]) * factors
            columns[name] = (index.estimates, np.sqrt(simulation + sampling_variance), np.sqrt(simulation))
        rows += _rows(compiled, list(moments), target.name, "cui", columns)
    return pl.DataFrame(rows, _SCHEMA, orient="row")


def with_intervals(table: pl.DataFrame) -> pl.DataFrame:
    """The table with 95% intervals, each group's rows together, and null for what is undefined."""
    defined = pl.col("estimate").is_finite()
    estimate, error, drawn = (
        pl.when(defined & pl.col(name).is_finite()).then(name).otherwise(None)
        for name in ("estimate", "se", "monte_carlo_se")
    )
    least = pl.when(pl.col("index") == "kappa").then(-1.0).otherwise(0.0)
    # With no standard error, nothing narrows the index's whole range.
    estimate, reach = estimate.clip(least, 1.0), (Z * error).fill_null(2.0)
    return (
        _with_borrowed_errors(table)
        .with_row_index("row")
        .sort(pl.col("row").min().over("group"), pl.col("row").min().over("target"), "row")
        .select(
            *KEYS,
            estimate=estimate,
            lower=(estimate - reach).clip(least, 1.0),
            upper=(estimate + reach).clip(least, 1.0),
            se=error,
            monte_carlo_se=drawn,
        )
    )


def confusion(compiled: Compiled, sums: Sums) -> pl.DataFrame:
    """The expected share of examinees at each true level who are assigned each level, or none."""
    description, rows = compiled.description, []
    places = {name: place for place, name in enumerate(description.skill_names, engine.SKILLS)}
    if description.continuous:
        places = {
            target.name: target.place for target in performance_targets(compiled) if target.name in places
        }
    for skill, place in places.items() if sums.targets else ():
        tables = {group: targets[place][:, 0, :-1] for group, targets in sums.targets.items()}
        levels = next(iter(tables.values())).shape[1]
        assigned: list[int | None] = list(range(levels))
        if description.rule.indifference:
            assigned.append(None)
        for label, table in by_label(compiled, tables).items():
            rows += [
                (label, skill, level, given, table[at, level] / table.sum())
                for level in range(levels if table.any() else 0)
                for at, given in enumerate(assigned)
            ]
    return pl.DataFrame(rows, CONFUSION.schema, orient="row")
