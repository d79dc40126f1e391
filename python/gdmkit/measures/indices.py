"""The indices of classification accuracy and consistency, each with an interval by the delta method."""

from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gdmkit.base import engine
from gdmkit.base.engine import Floats
from gdmkit.base.tables import CONFUSION
from gdmkit.design.compiled import Compiled
from gdmkit.design.description import ALL
from gdmkit.measures.classification import Sums, engine_rule

Z = 1.959963984540054
KEYS = ("group", "target", "index", "method")
_SCHEMA = dict.fromkeys(KEYS, pl.String) | dict.fromkeys(("estimate", "se", "monte_carlo_se"), pl.Float64)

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
    consistency, levels = m[:-1, -1].sum(0) / total, len(table)
    indices = {
        "accuracy": accuracy,
        "consistency": consistency,
        "classified": total / everybody,
        "baseline_accuracy": commonest / total,
        "kappa": (accuracy - chance) / np.where(chance.real < 1 - 1e-12, 1 - chance, np.nan),
        "error_variance": (1 - consistency) / 2,
    }
    if levels == 2:
        indices |= {"sensitivity": table[1, 1] / true[1], "specificity": table[0, 0] / true[0]}
    # Consistency is at least τ² + (1 − τ)² / (levels − 1), whatever the rule.
    spread = (levels - 1) * (levels * consistency - 1)
    spread = np.sqrt(np.where(spread.real < 1e-12, 0, spread))
    return indices | {
        "accuracy_lower_bound": np.where(spread.real > 1, 0, 1 - spread) / levels,
        "accuracy_upper_bound": (1 + spread) / levels,
    }


def _trait(m: Totals) -> dict[str, Totals]:
    between = m[0, 2] / m[0, 0] - (m[0, 1] / m[0, 0]) ** 2
    return {"reliability": between / (between + m[0, 3] / m[0, 0])}


def _retest(m: Totals) -> dict[str, Totals]:
    return {"accuracy": m[0, 1] / m[0, 0], "consistency": m[0, 3] / m[0, 2], "classified": m[0, 0] / m[0, 4]}


def _delta(formulas: Formulas, first: Floats, second: Floats) -> dict[str, tuple[Floats, Floats]]:
    """Each index by group, and its variances. `first` is groups × outcomes × z, and `second` has such a
    table of z × z for each source of variance.

    Every formula is a ratio of sums, so its gradient is orthogonal to them and needs no centring."""
    groups, outcomes, length = first.shape
    first = np.moveaxis(first, 0, -1)
    with np.errstate(all="ignore"):
        estimates = formulas(first)
        gradients = {name: np.zeros((groups, outcomes, length)) for name in estimates}
        stepped = first[:, :, None].repeat(length, axis=2).astype(complex)
        for outcome in np.flatnonzero(first.any(axis=(1, 2))):
            # A complex step gives the derivative with no cancellation.
            stepped[outcome].imag = 1e-20 * np.eye(length)[..., None]
            for name, values in formulas(stepped).items():
                gradients[name][:, outcome] = values.imag.T * 1e20
            stepped[outcome].imag = 0
        return {
            name: (estimates[name], np.einsum("goi,sgoij,goj->sg", slope, second, slope).clip(0))
            for name, slope in gradients.items()
        }


def _weights(sums: Sums) -> dict[int, Floats]:
    """Each group's sum of weights, and of their squares."""
    return {group: targets[engine.CLASS][:, :2, 0].sum(0) for group, targets in sums.targets.items()}


def _small_sample(weights: Mapping[str, Floats]) -> Floats:
    """n / (n − 1) for each effective number of examinees: one examinee shows no variance."""
    total, squares = np.array(list(weights.values())).T
    with np.errstate(all="ignore"):
        return np.where(total**2 > squares * (1 + 1e-9), total**2 / (total**2 - squares), np.nan)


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
    compiled: Compiled, labels: list[str], target: str, method: str, found: Mapping[str, tuple[Any, ...]]
) -> list[tuple[Any, ...]]:
    return [
        (label, target, index, method, *(column[g] for column in columns))
        for g, label in enumerate(labels)
        for index, columns in found.items()
        if index != "classified" or compiled.description.rule.indifference
    ]


def wang(compiled: Compiled, sums: Sums) -> pl.DataFrame:
    """The indices from the examinees' posteriors."""
    if not sums.targets:
        return pl.DataFrame(schema=_SCHEMA)
    rows, factors = [], _small_sample(_by_label(compiled, _weights(sums)))
    for target, place in _targets(compiled):
        by_label = _by_label(compiled, {group: targets[place] for group, targets in sums.targets.items()})
        moments = np.array(list(by_label.values()))
        is_trait = place >= engine.SKILLS and compiled.description.continuous
        formulas = _trait if is_trait else _skill if place >= engine.SKILLS else _pattern
        first, second = moments[:, :, 0], moments[None, :, :, 1:]
        found = {
            index: (estimates, np.sqrt(sampled * factors), [None] * len(factors))
            for index, (estimates, (sampled,)) in _delta(formulas, first, second).items()
        }
        rows += _rows(compiled, list(by_label), target, "eap" if is_trait else "wang", found)
    return pl.DataFrame(rows, _SCHEMA, orient="row")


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
    description, weights = compiled.description, _weights(sums)
    targets = [
        (name, at) for name, at in _targets(compiled) if at < engine.SKILLS or not description.continuous
    ]
    weights = {group: own for group, own in weights.items() if own[0]}
    if not (targets and weights):
        return pl.DataFrame(schema=_SCHEMA), True
    table, rule = np.zeros((len(description.groups) + 1, compiled.profiles)), engine_rule(description)
    for group, totals in sums.totals.items():
        table[group] = totals
    chances = engine.cui(compiled.engine, parameters, sittings, table.ravel(), rule, sampling)
    rows, factors = [], _small_sample(_by_label(compiled, weights))
    for target, place in targets:
        # The simulation's moments come first, then the examinees', which still lack one factor of weight.
        scaled = {g: chances[g][place] * [[[1]], [[own[1] / own[0]]]] for g, own in weights.items()}
        by_label = _by_label(compiled, scaled)
        moments = np.array(list(by_label.values()))
        first, second = moments[:, :1, 0], np.moveaxis(moments[:, :, None, 1:], 1, 0)
        found = {
            index: (estimates, np.sqrt(drawn + sampled * factors), np.sqrt(drawn))
            for index, (estimates, (drawn, sampled)) in _delta(_retest, first, second).items()
        }
        rows += _rows(compiled, list(by_label), target, "cui", found)
    exact = not any(group[engine.CLASS][0, 1:].any() for group in chances)
    return pl.DataFrame(rows, _SCHEMA, orient="row"), exact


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
        table.with_row_index("row")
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
    for k, skill in enumerate(description.skills if sums.targets and not description.continuous else ()):
        tables = {group: targets[engine.SKILLS + k][:, 0, :-1] for group, targets in sums.targets.items()}
        assigned = [*range(len(skill.levels)), *[None] * bool(description.rule.indifference)]
        for label, table in _by_label(compiled, tables).items():
            rows += [
                (label, skill.name, level, given, table[at, level] / table.sum())
                for level in range(len(skill.levels) if table.any() else 0)
                for at, given in enumerate(assigned)
            ]
    return pl.DataFrame(rows, CONFUSION.schema, orient="row")
