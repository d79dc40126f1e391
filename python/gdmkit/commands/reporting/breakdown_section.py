"""The section of a report that comes from `--by`. It names no unit that is too small for figures."""

import numpy as np
import polars as pl

from gdmkit.base.problems import counted
from gdmkit.base.tables import BREAKDOWN
from gdmkit.commands.reporting import canvas
from gdmkit.commands.reporting.canvas import BLUE, Figure, short, styled
from gdmkit.commands.reporting.outcome import Outcome
from gdmkit.commands.reporting.page import Block, Picture, Section, interval, rest
from gdmkit.results.text_table import Cell, Row, TextTable

_MOST_ROWS = 40
_MOST_MEASURES = 8
_MOST_DRAWN = 120


def _measures(table: pl.DataFrame) -> pl.DataFrame:
    """The rows with a figure, of the statistics that say where a unit stands."""
    statistic = pl.col("statistic")
    name = pl.when(pl.col("skill") == "class", statistic.str.starts_with("class_"))
    measure = name.then(statistic.str.replace("_", " ")).otherwise("skill")
    leading = statistic.is_in(["mastery", "mean"]) | statistic.str.starts_with("class_")
    return table.filter(leading).drop_nulls("estimate").with_columns(measure=measure)


@styled()
def _ranked(table: pl.DataFrame, measures: list[str]) -> Figure:
    sheet, axes = canvas.panels(len(measures), 4, 1.9)
    for panel, name in zip(axes, measures, strict=True):
        rows = table.filter(measure=name).sort("estimate", maintain_order=True)
        ranks = np.unique(np.linspace(0, len(rows) - 1, _MOST_DRAWN).round().astype(int))
        estimate, lower, upper = rows[ranks].select("estimate", "lower", "upper").to_numpy().T
        panel.vlines(ranks, lower, upper, colors="#9dbfde", linewidth=min(1.5, 70 / len(ranks)))
        panel.plot(ranks, estimate, "o", color=BLUE, markersize=3.5 if len(ranks) < 30 else 1.5)
        panel.set(xticks=[], title=short(name, 20))
        panel.margins(x=max(0.04, 0.5 / len(ranks)))
        if rows["statistic"][0] != "mean":
            panel.set_ylim(-0.02, 1.02)
            panel.yaxis.set_major_formatter(canvas.PercentFormatter(1))
    return sheet


def _grid(table: pl.DataFrame, by: str, measures: list[str], count: int) -> TextTable:
    units = table.select("unit", "examinees").unique(maintain_order=True).head(_MOST_ROWS)
    figures = {
        (row["unit"], row["measure"]): row for row in table.join(units, "unit", "semi").iter_rows(named=True)
    }
    with_counts = table["assigned_share"].is_not_null().any()
    rows: list[Row] = []
    for unit, examinees in units.iter_rows():
        cells: list[str | Cell] = [unit, f"{examinees:,}"]
        for name in measures:
            figure = figures.get((unit, name), {})
            estimate = interval(figure.get("estimate"), figure.get("lower"), figure.get("upper"), 2)
            share = figure.get("assigned_share")
            cells.append(
                estimate if share is None else Cell(estimate.text, f"{estimate.aside} ({share:.2f})")
            )
        rows.append(cells)
    header = [by, "examinees", *measures]
    note = "Each estimate has its 95% interval."
    if with_counts:
        note += " In brackets is the plain count: the share who were classified so."
    return TextTable(header, rows, note=note + rest(len(rows), count, BREAKDOWN.name))


def by_unit(outcome: Outcome) -> Section | None:
    if outcome.breakdown is None:
        return None
    blocks: list[Block] = [
        "Each unit's figures are estimated from its own examinees. They allow for misclassification, which a "
        "plain count does not, and are not shrunk towards the whole. The highest and the lowest of many "
        "small units owe their places partly to chance."
    ]
    for (by,), everything in outcome.breakdown.group_by("by", maintain_order=True):
        table = _measures(everything)
        units, shown = everything["unit"].n_unique(), table["unit"].n_unique()
        text = f"By {by} there {'is' if units == 1 else 'are'} {counted(units, 'unit')}."
        if shown < units:
            text += f" Too small for figures, and not named here: {units - shown:,}."
        every_measure = table["measure"].unique(maintain_order=True).to_list()
        measures = every_measure[:_MOST_MEASURES]
        if len(measures) < len(every_measure):
            text += f" {BREAKDOWN.name} has the skills beyond the first {len(measures)}."
        blocks.append(text)
        if shown > 1:
            caption = f"The units by {by}, from the lowest to the highest, with 95% intervals."
            if shown > _MOST_DRAWN:
                caption += f" {_MOST_DRAWN} are drawn, at even steps of rank."
            blocks.append(Picture(canvas.svg(_ranked(table, measures)), caption))
        if shown:
            blocks.append(_grid(table, by, measures, shown))
    names = outcome.breakdown["by"].unique(maintain_order=True).to_list()
    return Section("breakdown", f"Results by {'; '.join(names) or 'unit'}", blocks)
