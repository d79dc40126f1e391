"""The indices of classification accuracy and consistency, each with an interval by the delta method."""

from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gdmkit import engine
from gdmkit.classification import Sums, engine_rule
from gdmkit.description import ALL
from gdmkit.design.compiled import Compiled
from gdmkit.engine import Floats
from gdmkit.io.problems import listing

Z = 1.959963984540054
_WEAK_KAPPA = 0.6
KEYS = ("group", "target", "index", "method")
_SCHEMA = dict.fromkeys(KEYS, pl.String) | dict.fromkeys(("estimate", "se"), pl.Float64)

Totals = NDArray[Any]
"""Outcomes × the entries of z × anything: the first moments. They are complex when differentiated."""
Formulas = Callable[[Totals], dict[str, Totals]]


def _pattern(m: Totals) -> dict[str, Totals]:
    return {
        "accuracy": m[0, 1] / m[0, 0],
        "consistency": m[0, 2] / m[0, 0],
        "classified": m[0, 0] / m[:, 0].sum(0),
    }


def _skill(m: Totals) -> dict[str, Totals]:
    table, everybody = m[:-1, :-1], m[:, :-1].sum((0, 1))
    total, assigned, true = table.sum((0, 1)), table.sum(1), table.sum(0)
    accuracy, chance = np.trace(table) / total, (assigned * true).sum(0) / total**2
    commonest = np.take_along_axis(true, true.real.argmax(0)[None], 0)[0]
    indices = {
        "accuracy": accuracy,
        "consistency": m[:-1, -1].sum(0) / total,
        "classified": total / everybody,
        "baseline_accuracy": commonest / total,
        "kappa": (accuracy - chance) / (1 - chance),
        "error_variance": (1 - m[:-1, -1].sum(0) / total) / 2,
    }
    if len(table) == 2:
        spread = 1 - 4 * indices["error_variance"]
        spread = np.sqrt(np.where(spread.real > 1e-12, spread, 0))
        indices |= {
            "sensitivity": table[1, 1] / true[1],
            "specificity": table[0, 0] / true[0],
            "accuracy_lower_bound": (1 - spread) / 2,
            "accuracy_upper_bound": (1 + spread) / 2,
        }
    return indices


def _trait(m: Totals) -> dict[str, Totals]:
    between = m[0, 2] / m[0, 0] - (m[0, 1] / m[0, 0]) ** 2
    return {"reliability": between / (between + m[0, 3] / m[0, 0])}


def _retest(m: Totals) -> dict[str, Totals]:
    return {"accuracy": m[0, 1] / m[0, 0], "consistency": m[0, 3] / m[0, 2], "classified": m[0, 0] / m[0, 4]}


def _delta(formulas: Formulas, moments: Floats) -> dict[str, tuple[Floats, Floats]]:
    """Each index and its standard error, from moments of groups × outcomes × (1 + z) × z.

    Every formula is a ratio of sums, so its gradient is orthogonal to them and needs no centring."""
    first, second = np.moveaxis(moments[:, :, 0], 0, -1), moments[:, :, 1:]
    outcomes, length, groups = first.shape
    with np.errstate(all="ignore"):
        estimates = formulas(first)
        gradients = {name: np.empty((groups, outcomes, length)) for name in estimates}
        for outcome in range(outcomes):
            # A complex step gives the derivative with no cancellation.
            stepped = first[:, :, None].repeat(length, axis=2).astype(complex)
            stepped[outcome] += 1e-20j * np.eye(length)[..., None]
            for name, values in formulas(stepped).items():
                gradients[name][:, outcome] = values.imag.T * 1e20
        variances = {name: np.einsum("goi,goij,goj->g", g, second, g) for name, g in gradients.items()}
        return {name: (estimates[name], np.sqrt(np.maximum(variances[name], 0))) for name in estimates}


def _targets(compiled: Compiled) -> list[tuple[str, int]]:
    """The name of each target of classification, and its place in the engine's sums."""
    description, targets = compiled.description, []
    if not description.skills:
        targets.append(("profile", engine.CLASS))
    elif not description.continuous:
        targets.append(("profile", engine.PROFILE))
        if compiled.equivalence_classes < compiled.lattice.admissible.sum():
            targets.append(("equivalence_class", engine.EQUIVALENCE_CLASS))
    if description.classes > 1:
        targets.append(("class", engine.CLASS))
    return targets + [(skill, engine.SKILLS + k) for k, skill in enumerate(description.skill_names)]


def _by_label(compiled: Compiled, by_group: Mapping[int, Floats]) -> dict[str, Floats]:
    names = compiled.description.group_names
    own = {name: by_group[g] for g, name in enumerate(names) if g in by_group and name != ALL}
    return {ALL: reduce(np.add, by_group.values())} | own


def _rows(
    compiled: Compiled, labels: list[str], target: str, method: str, found: dict[str, tuple[Floats, Floats]]
) -> list[tuple[Any, ...]]:
    if not compiled.description.rule.indifference:
        found.pop("classified", None)
    return [
        (label, target, index, method, estimates[g], errors[g])
        for g, label in enumerate(labels)
        for index, (estimates, errors) in found.items()
    ]


def wang(compiled: Compiled, sums: Sums) -> pl.DataFrame:
    rows = []
    for target, place in _targets(compiled) if sums.targets else ():
        moments = _by_label(compiled, {group: targets[place] for group, targets in sums.targets.items()})
        is_trait = place >= engine.SKILLS and compiled.description.continuous
        formulas = _trait if is_trait else _skill if place >= engine.SKILLS else _pattern
        found = _delta(formulas, np.array(list(moments.values())))
        rows += _rows(compiled, list(moments), target, "eap" if is_trait else "wang", found)
    return pl.DataFrame(rows, _SCHEMA, orient="row")


def default_draws(compiled: Compiled, responses: float) -> int:
    """100,000 examinees, or as many as cost no more when there are many profiles or responses."""
    return int(np.clip(1.5e8 / (compiled.profiles + 8 * responses), 1000, 100_000))


def cui(
    compiled: Compiled,
    parameters: Floats,
    sittings: engine.Sittings,
    populations: Mapping[int, Floats],
    sampling: engine.Sampling,
) -> tuple[pl.DataFrame, bool]:
    """The indices for those sittings, given each group's profile totals, and whether they are exact."""
    description = compiled.description
    targets = [
        (name, at) for name, at in _targets(compiled) if at < engine.SKILLS or not description.continuous
    ]
    table = np.zeros((len(description.groups) + 1, compiled.profiles))
    for group, totals in populations.items():
        table[group] = totals
    rows, exact = [], True
    if targets and table.any():
        sums = engine.cui(
            compiled.engine, parameters, sittings, table.ravel(), engine_rule(description), sampling
        )
        exact = not any(group[engine.CLASS][0, 1:].any() for group in sums)
        for target, place in targets:
            moments = _by_label(compiled, {g: own[place] for g, own in enumerate(sums) if table[g].any()})
            rows += _rows(
                compiled, list(moments), target, "cui", _delta(_retest, np.array(list(moments.values())))
            )
    return pl.DataFrame(rows, _SCHEMA, orient="row"), exact


def with_intervals(table: pl.DataFrame) -> pl.DataFrame:
    """The table with 95% intervals, each group's rows together, and null for what is undefined."""
    estimate, error = (pl.when(pl.col(name).is_finite()).then(name) for name in ("estimate", "se"))
    least = pl.when(pl.col("index") == "kappa").then(-1.0).otherwise(0.0)
    estimate = estimate.clip(least, 1.0)
    first_seen = [pl.int_range(pl.len()).alias("row")]
    return (
        table.with_columns(first_seen)
        .sort(pl.col("row").min().over("group"), pl.col("row").min().over("target"), "row")
        .select(
            *KEYS,
            estimate=estimate,
            lower=(estimate - Z * error).clip(least, 1.0),
            upper=(estimate + Z * error).clip(least, 1.0),
            se=error,
        )
    )


def confusion(compiled: Compiled, sums: Sums) -> pl.DataFrame:
    """The expected share of examinees at each true level who are assigned each level, or none."""
    description, rows = compiled.description, []
    for k, skill in enumerate(description.skills if sums.targets and not description.continuous else ()):
        tables = {group: targets[engine.SKILLS + k][:, 0, :-1] for group, targets in sums.targets.items()}
        assigned = [*range(len(skill.levels)), *[None] * bool(description.rule.indifference)]
        for label, table in _by_label(compiled, tables).items():
            rows += [
                (label, skill.name, level, given, table[at, level] / table.sum())
                for level in range(len(skill.levels) if table.any() else 0)
                for at, given in enumerate(assigned)
            ]
    schema = {
        "group": pl.String,
        "skill": pl.String,
        "level": pl.Int64,
        "assigned": pl.Int64,
        "proportion": pl.Float64,
    }
    return pl.DataFrame(rows, schema, orient="row")


def index_warnings(table: pl.DataFrame) -> list[str]:
    overall = table.filter(group=ALL, method="wang")
    kappas = overall.filter(pl.col("index") == "kappa", pl.col("estimate") < _WEAK_KAPPA)
    warnings = []
    if len(kappas):
        warnings.append(
            f"Too weakly measured to report for individuals: {listing(kappas['target'], 20)}. The expected agreement "
            f"with the true level is below κ = {_WEAK_KAPPA}; compare accuracy with baseline_accuracy in indices.csv."
        )
    if undefined := table.filter(pl.col("estimate").is_null())["index"].unique(maintain_order=True).to_list():
        warnings.append(
            f"Some values of {listing(undefined)} are empty: nobody in that group counts, is classified, or is "
            "expected at that level."
        )
    return warnings
