"""What a result says of each group as a whole: its shares of masters, levels and classes, or its means."""

import numpy as np
import polars as pl

from gdmkit.base.findings import withheld_skills
from gdmkit.commands.reporting.outcome import Outcome
from gdmkit.design.description import ALL
from gdmkit.measures.indices import Z

MOST_GROUPS, _MOST_LEVELS = 30, 7
_SCHEMA = {"group": pl.String, "measure": pl.String, "estimate": pl.Float64, "se": pl.Float64}


def present_groups(outcome: Outcome) -> list[str]:
    """Everybody, and then each group that has examinees."""
    sizes = outcome.summary.groups
    return [ALL, *(group for group, size in sizes.items() if size and len(sizes) > 1)]


def shown_groups(outcome: Outcome) -> list[str]:
    """Everybody, and then the largest groups in their own order."""
    _, *groups = present_groups(outcome)
    largest = set(sorted(groups, key=lambda group: -(outcome.summary.groups[group] or 0))[:MOST_GROUPS])
    return [ALL, *(group for group in groups if group in largest)]


def without_withheld(outcome: Outcome, table: pl.DataFrame) -> pl.DataFrame:
    """The shares or means that a finding may rest on."""
    withheld = withheld_skills(outcome.summary.findings)
    return table.filter(~pl.col("measure").str.replace(r", level \d+$", "").is_in(withheld))


def _levels(outcome: Outcome) -> pl.DataFrame:
    if outcome.fitted:
        return outcome.skills
    shares = outcome.confusion.group_by("group", "skill", "level", maintain_order=True)
    return shares.agg(pl.col("proportion").sum()).with_columns(se=None)


def _by_mean(outcome: Outcome) -> list[str]:
    """The skills that have too many levels to list."""
    highest = dict(_levels(outcome).group_by("skill").agg(pl.col("level").max()).iter_rows())
    return [s for s in outcome.summary.skills if outcome.continuous or highest.get(s, 0) >= _MOST_LEVELS]


def _finished(outcome: Outcome, parts: list[pl.DataFrame], least: float, most: float) -> pl.DataFrame:
    table = pl.concat(
        [pl.DataFrame(schema=_SCHEMA), *(p.select(*_SCHEMA).cast(pl.Schema(_SCHEMA)) for p in parts)]
    )
    margin = Z * pl.col("se")
    return table.filter(pl.col("group").is_in(present_groups(outcome))).with_columns(
        lower=(pl.col("estimate") - margin).clip(least, most),
        upper=(pl.col("estimate") + margin).clip(least, most),
    )


def _posterior_means(outcome: Outcome, columns: dict[str, pl.Expr]) -> list[pl.DataFrame]:
    """Means over the examinee table, for a result that has no fitted distribution."""
    means = [column.mean().alias(str(at)) for at, column in enumerate(columns.values())]
    answered = outcome.examinees.filter(status="ok")
    table = answered.select(pl.lit(ALL).alias("group"), *means).collect(engine="streaming")
    if len(outcome.summary.groups) > 1:
        table = pl.concat([table, answered.group_by("group").agg(means).collect(engine="streaming")])
    return [
        table.select("group", measure=pl.lit(name), estimate=str(at), se=None).drop_nulls("estimate")
        for at, name in enumerate(columns)
    ]


def _classes(outcome: Outcome) -> list[pl.DataFrame]:
    if "class" not in outcome.columns:
        return []
    if not outcome.fitted:
        count = outcome.examinees.select(pl.col("class").max()).collect(engine="streaming").item() or 0
        return _posterior_means(
            outcome, {f"class {c}": pl.col("class") == c for c in range(1, int(count) + 1)}
        )
    if "class" not in outcome.profiles.columns:
        return []
    totals = outcome.profiles.group_by("group", "class", maintain_order=True).agg(pl.col("probability").sum())
    errors = outcome.structure.filter(parameter="proportion").select("group", "class", "se")
    table = totals.join(errors, ["group", "class"], "left", maintain_order="left")
    return [table.with_columns(measure=pl.format("class {}", "class"), estimate="probability")]


def shares(outcome: Outcome) -> pl.DataFrame:
    """`group, measure, estimate, se, lower, upper` for masters, the levels of other skills, and classes."""
    parts = _classes(outcome)
    for skill in outcome.summary.skills:
        if skill not in _by_mean(outcome):
            rates = _levels(outcome).filter(skill=skill).rename({"proportion": "estimate"})
            if outcome.binary(skill):
                parts.append(rates.filter(level=1).with_columns(measure="skill"))
            else:
                parts.append(rates.with_columns(measure=pl.format("{}, level {}", "skill", "level")))
    return _finished(outcome, parts, 0, 1)


def means(outcome: Outcome) -> pl.DataFrame:
    """The same columns for the mean of each trait, and of each skill of many levels."""
    skills, parts = _by_mean(outcome), []
    if not outcome.fitted and skills:
        parts = _posterior_means(outcome, {skill: pl.col(outcome.value(skill)) for skill in skills})
    for skill in skills if outcome.fitted else ():
        scores, rows = np.array(outcome.scores(skill)), []
        # With covariates, `mean_` is the regression's constant.
        name = f"mean_{skill}" if outcome.regression is None else f"population_mean_{skill}"
        normal = outcome.structure.filter(parameter=name)
        # In a mixture the group's mean is no single parameter, and has no standard error.
        errors = {} if "class" in normal.columns else dict(normal.select("group", "se").iter_rows())
        for (group,), rates in outcome.skills.filter(skill=skill).group_by("group", maintain_order=True):
            rows.append((group, skill, float(rates["proportion"].to_numpy() @ scores), errors.get(group)))
        parts.append(pl.DataFrame(rows, _SCHEMA, orient="row"))
    return _finished(outcome, parts, -np.inf, np.inf)


def commonest(outcome: Outcome, most: int) -> pl.DataFrame:
    """`profile, assigned, accuracy, estimated`: the shares of the commonest profiles, by either count."""
    table = (
        outcome.examinees.filter(status="ok")
        .group_by("profile")
        .agg(assigned=pl.len(), accuracy=pl.col("profile_probability").mean())
        .collect(engine="streaming")
        .with_columns(pl.col("assigned") / pl.col("assigned").sum())
    )
    if not outcome.fitted:
        return table.sort("assigned", "profile", descending=True).head(most).with_columns(estimated=None)
    fitted = outcome.profiles.filter(group=ALL).group_by("profile").agg(estimated=pl.col("probability").sum())
    # Rounded, so that the profiles of an equivalence class keep their order.
    first = fitted.sort(pl.col("estimated").round(12), "profile", descending=True).head(most)
    return first.join(table, "profile", "left", maintain_order="left").with_columns(
        pl.col("assigned").fill_null(0)
    )
