"""The plots of a fit or a scoring."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from gdmkit.base.errors import InputError
from gdmkit.commands.reporting import canvas, population, spread
from gdmkit.commands.reporting.canvas import BLUE, GREY, INK, ORANGE, SERIES, Axes, Figure, short, styled
from gdmkit.commands.reporting.outcome import Outcome, Result, as_outcome, chosen
from gdmkit.design.description import ALL
from gdmkit.results.text import targets

_MOST_PANELS = 20


def group_label(group: str) -> str:
    return "everybody" if group == ALL else f"group {short(group)}"


def _rows(axes: Axes, labels: Sequence[str]) -> None:
    axes.set_yticks(range(len(labels)), labels, color=INK)
    axes.set_ylim(len(labels) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0)
    axes.grid(axis="x")


def _dots(axes: Axes, table: pl.DataFrame, places: Sequence[float], style: int) -> None:
    colour, marker = SERIES[style]
    estimate, lower, upper = table.select("estimate", "lower", "upper").to_numpy().astype(float).T
    axes.hlines(places, lower, upper, colors=colour, linewidth=1.3)
    axes.plot(estimate, places, marker, color=colour)


def _estimates(table: pl.DataFrame, groups: list[str], label: str, shares: bool) -> Figure:
    """Estimates with their intervals: the groups side by side if they are few, or else a panel a measure."""
    measures = table["measure"].unique(maintain_order=True).to_list()
    groups = [group for group in groups if group in table["group"]]
    table = table.filter(pl.col("group").is_in(groups))
    if len(groups) <= 5 and len(measures) > 1:
        measures = measures[: 2 * _MOST_PANELS]
        sheet = canvas.figure(0.7 + len(measures) * (0.14 + 0.11 * len(groups)) + 0.25 * (len(groups) > 1))
        axes = [sheet.subplots()]
        for at, group in enumerate(groups):
            rows = table.filter(pl.col("measure").is_in(measures), group=group)
            shift = (at - (len(groups) - 1) / 2) * 0.66 / len(groups)
            _dots(
                axes[0],
                rows,
                [measures.index(name) + shift for name in rows["measure"]],
                at + (len(groups) == 1),
            )
        _rows(axes[0], [short(name, 32) for name in measures])
        if len(groups) > 1:
            labels = list(map(group_label, groups))
            sheet.legend(
                axes[0].lines, labels, loc="outside upper right", ncols=canvas.legend_columns(labels)
            )
    else:
        measures = measures[:_MOST_PANELS]
        sheet, axes = canvas.panels(len(measures), 4, 0.5 + 0.18 * len(groups), sharex=True, sharey=True)
        for panel, name in zip(axes, measures, strict=True):
            rows = table.filter(measure=name)
            _dots(panel, rows, [groups.index(group) for group in rows["group"]], 1)
            _rows(panel, list(map(group_label, groups)))
            panel.set_title(short(name, 20))
    if shares:
        axes[0].set_xlim(-0.02, 1.02)
        axes[0].xaxis.set_major_formatter(canvas.PercentFormatter(1))
    sheet.supxlabel(label)
    return sheet


@styled()
def mastery(result: Result | Outcome) -> Figure:
    """Each group's share of masters of each skill, or in each level or class, with 95% intervals."""
    outcome = as_outcome(result)
    table = population.shares(outcome)
    if table.is_empty():
        raise InputError("This result has no mastery rates or classes. For a trait, use `means`.")
    masters = "class" not in outcome.columns and all(map(outcome.binary, outcome.summary.skills))
    label = "share who have mastered the skill" if masters else "share of examinees"
    return _estimates(table, population.shown_groups(outcome), label, shares=True)


@styled()
def means(result: Result | Outcome) -> Figure:
    """Each group's mean on each trait, or on each skill of many levels, with 95% intervals."""
    outcome = as_outcome(result)
    table = population.means(outcome)
    if table.is_empty():
        raise InputError("This result has no traits. For skills and classes, use `mastery`.")
    return _estimates(table, population.shown_groups(outcome), "mean", shares=False)


@styled()
def convergence(result: Result | Outcome) -> Figure:
    """How far the log-likelihood lay below its last value, pass by pass."""
    summary = as_outcome(result).summary
    if not summary.trace:
        raise InputError("This result has no iterations: it comes from scoring, not from a fit.")
    trace = np.array(summary.trace, dtype=float)
    gaps = np.nanmax(trace) - trace
    passes = np.flatnonzero(gaps > 0)
    sheet = canvas.figure(1.6)
    axes = sheet.subplots()
    axes.plot(passes + 1, np.log10(gaps[passes]), color=BLUE, marker="o" if len(passes) < 80 else "", ms=3)
    axes.xaxis.set_major_locator(canvas.MaxNLocator(integer=True))
    axes.yaxis.set_major_locator(canvas.MaxNLocator(5, integer=True))
    axes.yaxis.set_major_formatter(lambda power, _: f"{10.0**power:,g}")
    axes.set(xlabel="pass over the data", ylabel="still to gain")
    axes.grid(axis="y")
    return sheet


@styled()
def profiles(result: Result | Outcome, most: int = 12) -> Figure:
    """The commonest profiles: their levels, their estimated share and the share of rows assigned to them."""
    outcome = as_outcome(result)
    if "profile" not in outcome.columns or most < 1:
        raise InputError(
            "There are no profiles to show: they need classified skills, and `most` of 1 or more."
        )
    return draw_profiles(population.commonest(outcome, most), outcome.summary.skills)


@styled()
def draw_profiles(table: pl.DataFrame, skills: list[str]) -> Figure:
    names = [short(skill, 20) for skill in skills]
    sheet = canvas.figure(0.75 + 0.25 * len(table) + 0.045 * max(map(len, names)))
    width = min(0.27 * len(skills) + 0.1, 4)
    left, right = sheet.subplots(1, 2, sharey=True, width_ratios=[width, canvas.WIDTH - width])
    levels = [profile.split() for profile in table["profile"]]
    if all(level in "01?" for profile in levels for level in profile):
        for level, marker, face in (("1", "o", BLUE), ("0", "o", "white"), ("?", "x", GREY)):
            marks = [(k, y) for y, row in enumerate(levels) for k, mark in enumerate(row) if mark == level]
            edge = BLUE if level == "1" else GREY
            left.plot(*np.reshape(marks, (-1, 2)).T, marker, ms=8, mfc=face, mec=edge, mew=0.8)
    else:
        for y, row in enumerate(levels):
            for k, level in enumerate(row):
                left.text(k, y, level, ha="center", va="center")
    left.set_xticks(range(len(skills)), names, rotation=50, ha="left", rotation_mode="anchor", color=INK)
    left.set(xlim=(-0.5, len(skills) - 0.5), ylim=(len(table) - 0.5, -0.5), yticks=[], frame_on=False)
    left.tick_params(top=False, bottom=False, labeltop=True, labelbottom=False)
    places, labels = np.arange(len(table)), {"estimated": "estimated share", "assigned": "share assigned"}
    shown = [column for column in labels if table[column].is_not_null().any()]
    for at, column in enumerate(shown):
        height = 0.76 / len(shown)
        shift = (at - (len(shown) - 1) / 2) * height
        right.barh(places + shift, table[column], height, color=(BLUE, "#a9c6e2")[at], label=labels[column])
    right.xaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
    right.xaxis.set_major_locator(canvas.MaxNLocator(8, steps=[1, 2, 5, 10]))
    right.grid(axis="x")
    if shown:
        right.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, borderpad=0)
    return sheet


@styled()
def accuracy(result: Result | Outcome) -> Figure:
    """The accuracy of each classification, beside the retest rate and the accuracy without the test."""
    outcome = as_outcome(result)
    rates = {
        "accuracy": outcome.leading_overall("accuracy"),
        "retest rate": outcome.leading_overall("consistency"),
        "accuracy without the test": outcome.overall("baseline_accuracy"),
    }
    names = [
        name for name in targets(outcome.summary, outcome.indices) if name in outcome.overall("accuracy")
    ]
    if not names:
        raise InputError("This result classifies nobody. For a trait, use `certainty`.")
    sheet = canvas.figure(0.8 + 0.26 * len(names))
    axes = sheet.subplots()
    gains = [
        (at, low, rates["accuracy"][n])
        for at, n in enumerate(names)
        if n in rates["accuracy"] and (low := rates["accuracy without the test"].get(n))
    ]
    places, lows, highs = np.reshape(gains, (-1, 3)).T
    axes.hlines(places, lows, highs, colors="#a9c6e2", linewidth=3)
    looks = (("o", BLUE, BLUE, 6.5), ("D", "none", ORANGE, 5), ("|", GREY, GREY, 10))
    for (label, values), (marker, face, edge, size) in zip(rates.items(), looks, strict=True):
        if points := [(values[name], at) for at, name in enumerate(names) if name in values]:
            axes.plot(*np.transpose(points), marker, mfc=face, mec=edge, ms=size, mew=1.2, label=label)
    _rows(axes, [short(name, 32) for name in names])
    axes.set_xlim(min(axes.get_xlim()[0], 0.48), 1.005)
    axes.xaxis.set_major_formatter(canvas.PercentFormatter(1))
    sheet.legend(loc="outside upper right", ncols=3)
    return sheet


@styled()
def certainty(result: Result | Outcome, skills: Sequence[str] | None = None) -> Figure:
    """How the examinees' probabilities of mastery are spread; for a trait, their means and uncertainties."""
    outcome = as_outcome(result)
    names = chosen(outcome.summary.skills, skills)
    columns = {name: pl.col(outcome.value(name)) for name in names}
    errors = {name: pl.col(f"{name}_sd") for name in names if outcome.continuous and not outcome.binary(name)}
    titles = [short(name, 20) for name in names]
    labels = ["probability of mastery" if outcome.binary(name) else "posterior mean" for name in names]
    wanted = list(columns.values())
    if "class" in outcome.columns and skills is None:
        wanted, titles = [*wanted, pl.col("class_probability")], [*titles, "class"]
        labels.append("probability of the assigned class")
    if not wanted:
        raise InputError("Name at least one skill.")
    values = spread.sample(outcome, [*wanted, *errors.values()])
    sheet, axes = canvas.panels(len(wanted) + len(errors), 4, 1.45)
    for panel, column, title, label in zip(axes, values.T, titles, labels, strict=False):
        counts, edges = np.histogram(column, 20, (0, 1) if label.startswith("probability") else None)
        panel.stairs(counts / max(len(column), 1), edges, fill=True, color="#5b97c9")
        panel.yaxis.set_major_formatter(canvas.PercentFormatter(1, 0))
        panel.yaxis.set_major_locator(canvas.MaxNLocator(4, steps=[1, 2, 5, 10]))
        panel.set(title=title, xlabel=label)
    for at, name in enumerate(errors, len(wanted)):
        canvas.density(axes[at], *spread.binned(values[:, names.index(name)], values[:, at]))
        axes[at].set(title=short(name, 20), xlabel="posterior mean", ylabel="posterior SD", ylim=(0, None))
    return sheet
