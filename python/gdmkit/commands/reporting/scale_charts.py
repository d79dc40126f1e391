"""The plots of a form of one trait: its information, and what each total of points converts to."""

import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from gdmkit.base.errors import InputError
from gdmkit.base.forks import refuse_after_fork
from gdmkit.base.tables import CONVERSION, INFORMATION
from gdmkit.commands.model import ModelLike, as_model
from gdmkit.commands.planning import Plan
from gdmkit.commands.reporting import canvas
from gdmkit.commands.reporting.canvas import BLUE, GREY, ORANGE, SERIES, Figure, short, styled
from gdmkit.design.compiled import Compiled
from gdmkit.design.scales import Scale
from gdmkit.design.unscored import without_unscored
from gdmkit.estimation.regression import under_group_prior
from gdmkit.io.result_tables import read_result
from gdmkit.measures.conversion import conversion_table, information_table

_SHOWN = 2 / 3
"""Of the grid, whose ends hold nobody."""


class FormTables(NamedTuple):
    conversion: pl.DataFrame | None
    information: pl.DataFrame | None
    scale: Scale | None


def tables_of(form: Compiled) -> FormTables:
    form = under_group_prior(form)
    return FormTables(conversion_table(form), information_table(form), form.description.scale)


def _as_tables(form: Plan | ModelLike | FormTables) -> FormTables:
    refuse_after_fork()
    if isinstance(form, FormTables):
        return form
    if isinstance(form, Plan):
        return FormTables(form.conversion, form.information, form._scale)
    if (
        isinstance(form, str | os.PathLike)
        and ((folder := Path(form).expanduser()) / CONVERSION.name).is_file()
    ):
        curves = read_result(INFORMATION, folder) if (folder / INFORMATION.name).is_file() else None
        return FormTables(read_result(CONVERSION, folder), curves, None)
    return tables_of(without_unscored(as_model(form)._compiled))


@styled()
def information(form: Plan | ModelLike | FormTables) -> Figure:
    """The test information, the standard error and the points expected along the trait, with any cuts.

    `form` is a plan, its folder, or a model."""
    _, table, scale = _as_tables(form)
    if table is None:
        raise InputError("An information curve needs a one-dimensional IRT model that is no mixture.")
    margin = round(len(table) * (1 - _SHOWN) / 2)
    thetas, told, errors, points = table.select("theta", "information", "se", "expected_points").to_numpy().T
    mean, sd = (scale.mean, scale.sd) if scale else (0, 1)
    shown = slice(margin, len(table) - margin)
    sheet, axes = canvas.panels(3, 3, 1.9, sharex=True)
    curves = {"information": told, "standard error": sd * errors, "expected points": points}
    for panel, (title, values) in zip(axes, curves.items(), strict=True):
        panel.plot(mean + sd * thetas[shown], values[shown], color=BLUE)
        panel.set(title=title, xlabel="scale score" if scale else "θ", ylim=(0, None))
        panel.grid(axis="y")
        for level in scale.performance if scale else ():
            panel.axvline(level.cut, color=ORANGE, linewidth=0.8, linestyle="--")
    # Far from the items the error grows without limit.
    axes[1].set_ylim(0, min(axes[1].get_ylim()[1], 5 * sd * np.nanmin(errors, initial=np.inf)))
    for level in scale.performance if scale else ():
        place = axes[0].get_xaxis_transform()
        axes[0].text(
            level.cut, 0.03, short(level.name, 18), transform=place, rotation=90, ha="right", size=7.5
        )
    return sheet


@styled()
def conversion(form: Plan | ModelLike | FormTables) -> Figure:
    """The score that each total of points earns, with its standard error, and how common the total is.

    `form` is a plan, its folder, or a model."""
    table = _as_tables(form).conversion
    if table is None:
        raise InputError("A conversion table needs a one-dimensional IRT model.")
    scaled = table["scale_score"].is_not_null().any()
    columns = ("scale_score", "scale_se") if scaled else ("theta", "se")
    sheet, (left, right) = canvas.panels(2, 2, 2.1, sharex=True)
    for at, ((name,), rows) in enumerate(table.group_by("performance", maintain_order=True)):
        colour, marker = SERIES[1 + at % (len(SERIES) - 1)]
        points, scores, errors, shares = (
            rows.select("points", *columns, "proportion").cast(pl.Float64).to_numpy().T
        )
        left.vlines(points, scores - errors, scores + errors, colors=GREY, linewidth=0.6)
        left.plot(points, scores, marker, color=colour, ms=3, label=short(name or "", 24))
        right.bar(points, shares, 0.85, color=colour)
    left.set(title=f"{'scale score' if scaled else 'θ'} ± standard error", xlabel="points")
    left.xaxis.set_major_locator(canvas.MaxNLocator(integer=True))
    right.set(title="share of the population", xlabel="points")
    right.yaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
    if labels := table["performance"].drop_nulls().unique(maintain_order=True).to_list():
        names = [short(label, 24) for label in labels]
        sheet.legend(left.lines, names, loc="outside upper right", ncols=canvas.legend_columns(names))
    return sheet
