"""The sections of a report on the fit and on the population."""

import polars as pl

from gdmkit.base.problems import counted
from gdmkit.commands.reporting import charts, population
from gdmkit.commands.reporting.canvas import svg
from gdmkit.commands.reporting.outcome import Outcome
from gdmkit.commands.reporting.page import Block, Picture, Section, interval
from gdmkit.design.description import ALL
from gdmkit.results.text_table import Row, TextTable, number
from gdmkit.results.wording import percent, series

_MOST_PROFILES, _MOST_ROWS = 10, 100


def convergence(outcome: Outcome) -> Section | None:
    summary, starts = outcome.summary, outcome.summary.starts
    if not outcome.fitted:
        return None
    findings = outcome.findings("not_converged", "one_start_best", "unstable")
    iterations = counted(summary.iterations or 0, "iteration")
    if not summary.converged:
        text = f"The fit stopped after {iterations} without converging, so every figure here may change."
    else:
        text = f"The fit converged in {iterations}."
    if starts and starts.tried > 1:
        text += f" {starts.reached_best} of {starts.tried} starts reached this maximum."
    sound = [text] if summary.converged and not findings else []
    if starts and starts.tried == 1:
        text += " It had one start; `--starts` searches for a better maximum."
    figures = {
        "log-likelihood": number(summary.log_likelihood, 2),
        "deviance": number(summary.deviance, 2),
        "log penalty": number(summary.log_penalty, 4),
        "parameters": number(summary.parameters, 0),
        "AIC": number(summary.aic, 1),
        "BIC": number(summary.bic, 1),
    }
    blocks: list[Block] = [text, TextTable(list(figures), [list(figures.values())], words=0)]
    if len(set(summary.trace)) > 2:
        caption = "How far the log-likelihood lay below its final value, on a logarithmic scale."
        blocks.append(Picture(svg(charts.convergence(outcome)), caption))
    return Section("convergence", "Convergence", blocks, findings, sound)


def estimates_grid(outcome: Outcome, table: pl.DataFrame, title: str) -> TextTable:
    """Groups by measures, the longer way down."""
    rows = table.select("group", "measure", "estimate", "lower", "upper").iter_rows()
    cells = {(group, measure): interval(*values) for group, measure, *values in rows}
    measures = table["measure"].unique(maintain_order=True).to_list()[:_MOST_ROWS]
    groups = [group for group in population.shown_groups(outcome) if group in table["group"]]
    sizes = outcome.summary.groups | {ALL: outcome.summary.examinees}
    lines: list[Row] = [
        ["examinees", *(f"{sizes[group]:,}" for group in groups)],
        *([measure, *(cells.get((group, measure), "") for group in groups)] for measure in measures),
    ]
    labels = [charts.group_label(group) if group == ALL else f"group {group}" for group in groups]
    note = ""
    if (count := len(population.present_groups(outcome)) - 1) > population.MOST_GROUPS:
        note = f"The {population.MOST_GROUPS} largest of {count:,} groups are shown; the folder has all."
    if len(groups) <= max(len(measures), 4):
        return TextTable(["", *labels], lines, title, note)
    turned = [
        [label, *line]
        for label, line in zip(labels, zip(*(line[1:] for line in lines), strict=True), strict=True)
    ]
    return TextTable(["", "examinees", *measures], turned, title, note)


def _group_gap(table: pl.DataFrame, form: str) -> str:
    """Where the groups, shown or not, lie furthest apart."""
    groups = table.drop_nulls("estimate").filter(pl.col("group") != ALL).sort("estimate", maintain_order=True)
    if groups["group"].n_unique() < 2:
        return ""
    gap = pl.col("estimate").max().over("measure") - pl.col("estimate").min().over("measure")
    widest = groups.filter(measure=groups.sort(gap, maintain_order=True)["measure"][-1])
    low, high = widest.row(0, named=True), widest.row(-1, named=True)
    return (
        f"The groups differ most in {low['measure']}: from {low['estimate']:{form}} in group {low['group']} "
        f"to {high['estimate']:{form}} in group {high['group']}."
    )


def _mastery_result(outcome: Outcome, shares: pl.DataFrame) -> str:
    overall = shares.filter(group=ALL).sort("estimate", maintain_order=True).select("measure", "estimate")
    masters = overall.filter(pl.col("measure").is_in(outcome.summary.skills)).rows()
    if len(masters) > 1:
        (hardest, least), (easiest, most) = masters[0], masters[-1]
        headline = f"Mastery runs from {percent(least)} for {hardest} to {percent(most)} for {easiest}."
    elif masters:
        headline = f"The share who have mastered {masters[0][0]} is {percent(masters[0][1])}."
    else:
        skills = pl.col("measure").str.replace(r",? (level )?\d+$", "")
        commonest = overall.reverse().filter(skills.is_first_distinct()).rows()
        named = series((f"{measure} ({percent(share)})" for measure, share in commonest), 4)
        headline = f"The commonest {'are' if len(commonest) > 1 else 'is'} {named}."
    return f"{headline} {_group_gap(shares, '.0%')}".strip()


def mastery(outcome: Outcome) -> Section | None:
    shares, means = population.shares(outcome), population.means(outcome)
    grouped = len(outcome.summary.groups) > 1
    results = []
    if outcome.fitted and outcome.continuous and not grouped and outcome.anchors is None:
        means = means.clear()  # The one group's mean only sets the scale.
    if shares.is_empty() and means.is_empty():
        return None
    if not outcome.fitted:
        source = "These are averages over the scored examinees. They lean towards the frozen model's own "
        source += "distribution, and have no intervals; `gdmkit fit --anchor` estimates them afresh."
    elif pl.concat([shares, means])["se"].is_null().all():
        source = "These are estimates for the population, not counts of classifications. They have no "
        source += "intervals, because the fit has no standard errors for them."
    else:
        source = "These are estimates for the population, not counts of classifications, with 95% intervals."
        if outcome.summary.settings.get("weight") and not outcome.summary.settings.get("psu"):
            source += " The intervals take the examinees as drawn one by one. For a sample of schools or "
            source += (
                "other clusters, fit with `--psu`, or take errors from the replicate weights with `gdmkit "
                "survey`."
            )
    blocks: list[Block] = [source]
    if len(shares):
        masters = shares["measure"].is_in(outcome.summary.skills).all()
        caption = "The share who have mastered each skill" if masters else "The share at each level or class"
        caption += ", by group." if grouped else "."
        blocks += [Picture(svg(charts.mastery(outcome)), caption), estimates_grid(outcome, shares, "Shares")]
        if len(reported := population.without_withheld(outcome, shares)):
            results.append(_mastery_result(outcome, reported))
    if len(means):
        caption = f"The mean{' of each group' if grouped else ''}, on the scale of the level scores."
        blocks += [Picture(svg(charts.means(outcome)), caption), estimates_grid(outcome, means, "Means")]
        if gap := _group_gap(population.without_withheld(outcome, means), "z.2f"):
            results.append(gap)
    subject = "Mastery" if "profile" in outcome.columns else "Means" if shares.is_empty() else "Classes"
    findings = outcome.findings("small_groups", "untested_groups")
    return Section(
        "mastery", f"{subject} by group" if grouped else subject, blocks, findings, results=results
    )


def profiles(outcome: Outcome) -> Section | None:
    summary = outcome.summary
    if "profile" not in outcome.columns or len(summary.skills) < 2 or not summary.examinees:
        return None
    table = population.commonest(outcome, _MOST_PROFILES)
    covered = float(table["estimated" if outcome.fitted else "assigned"].sum())
    text = f"The model has {summary.profiles:,} profiles."
    if len(table) < summary.profiles:
        text += f" The {len(table)} commonest hold {percent(covered)} of the examinees."
    if outcome.fitted:
        text += " The estimated share is the population's; the share assigned counts rows of the examinee "
        text += "table, without their weights." if outcome.weighted else "table."
    if summary.equivalence_classes < summary.profiles:
        text += f" The items cannot tell every profile apart: they form {summary.equivalence_classes:,} "
        text += "equivalence classes, and the data fix only each class's total."
    binary = all(map(outcome.binary, summary.skills))
    caption = "A filled circle is a mastered skill." if binary else "The numbers are levels, from 0."
    columns = table.select("profile", "estimated", "assigned", "accuracy")
    rows = [[profile, *map(number, values)] for profile, *values in columns.iter_rows()]
    note = "Accuracy is the mean probability that those assigned a profile do have it."
    blocks: list[Block] = [
        text,
        Picture(svg(charts.draw_profiles(table, summary.skills)), f"The commonest profiles. {caption}"),
        TextTable(["profile", "estimated share", "share assigned", "accuracy"], rows, note=note),
    ]
    return Section("profiles", "The commonest profiles", blocks, outcome.findings("incomplete_q"))
