"""The plots of items' fit."""

import re
from collections.abc import Sequence
from typing import Any

import polars as pl

from gdmkit.base import tables
from gdmkit.base.errors import InputError
from gdmkit.base.problems import listing
from gdmkit.commands.diagnostics.testing import FEWEST
from gdmkit.commands.reporting import canvas
from gdmkit.commands.reporting.canvas import BLUE, GREY, INK, ORANGE, SERIES, Axes, Figure, short, styled
from gdmkit.commands.reporting.charts import group_label
from gdmkit.commands.reporting.checks import Checks, Diagnosed, as_checks
from gdmkit.design.description import ALL

MOST_ITEMS, _FEWEST_ITEMS, _MOST_GROUPS = 12, 3, 4
_LEVEL = re.compile(r"(.*?)=(\d+)(?:, |$)")


def worst_items(checks: Checks) -> pl.DataFrame:
    """Each item's row of `item_fit` in the group that it fits worst: the flagged first, then by RMSD."""
    table = checks.table(tables.ITEM_FIT).sort(
        "flagged", "rmsd", descending=True, nulls_last=True, maintain_order=True
    )
    return table.unique("item", keep="first", maintain_order=True)


def _name_cells(axes: Axes, cells: list[str]) -> None:
    levels = [_LEVEL.findall(re.sub(r"^class (\d+)", r"class=\1", cell)) for cell in cells]
    if not all(levels):
        banded = cells[0].startswith("band")
        axes.set_xticks(*(([], []) if banded else (range(len(cells)), [short(cell, 9) for cell in cells])))
        axes.set_xlabel("bands, by rising expected score" if banded else "", color=GREY, size=7.5)
        return
    labels = ["".join(level for _, level in cell) for cell in levels]
    size = 7.5 if len(cells) <= 16 else 4.5
    axes.set_xticks(range(len(cells)), labels, size=size, rotation=90 if sum(map(len, labels)) > 20 else 0)
    most = max(40 // len(levels[0]), 8)
    axes.set_xlabel(", ".join(short(skill, most) for skill, _ in levels[0]), color=GREY, size=7.5)


def _mark_split(axes: Axes, split: pl.DataFrame, cells: list[str]) -> None:
    """Marks each cell's examinees with and without one more skill."""
    for level, marker in ((1, "^"), (0, "v")):
        points = split.filter(level=level)
        places = [cells.index(cell) + 0.2 for cell in points["cell"]]
        axes.plot(places, points["observed"], marker, mfc="none", mec=INK, mew=0.8)
    key = f"△ with, ▽ without {short(split['skill'][0], 16)}"
    axes.text(0.99, 0.05, key, transform=axes.transAxes, ha="right", va="bottom", size=7, color=GREY)


@styled()
def item_fit(result: Diagnosed | Checks, items: Sequence[str] | None = None, *, split: bool = True) -> Figure:
    """Items' observed against expected scores in each cell, by group. It needs the result of `diagnose`.

    By default it shows the flagged items, from three to twelve, the worst first. `split` also marks those
    with and without the skill outside the item's Q row that shows the most misfit."""
    checks = as_checks(result)
    worst = worst_items(checks)
    count = min(max(int(worst["flagged"].sum()), _FEWEST_ITEMS), MOST_ITEMS)
    names = (
        worst["item"].head(count).to_list() if items is None else [items] if isinstance(items, str) else items
    )
    if (unknown := [str(name) for name in names if name not in worst["item"]]) or not names:
        raise InputError(
            f"There is no item {listing(unknown)}. The diagnostics have {listing(worst['item'])}."
        )
    weighed = [
        (pl.col(name) * pl.col("score")).sum() / pl.col("score").max() for name in ("observed", "expected")
    ]
    table = (
        checks.table(tables.ITEM_CELLS)
        .filter(pl.col("item").is_in(names))
        .drop_nulls("observed")
        .group_by("item", "group", "cell", maintain_order=True)
        .agg(pl.col("examinees").first(), *weighed)
    )
    splits = checks.table(tables.ITEM_SPLITS).filter(
        pl.col("item").is_in(names), pl.col("examinees") >= FEWEST
    )
    groups = list(checks.fit.groups) if checks.grouped else [ALL]
    few = len(groups) <= _MOST_GROUPS
    sheet, axes = canvas.panels(len(names), 3, 1.85, sharey=True)
    legend: dict[str, Any] = {}
    for panel, name in zip(axes, names, strict=True):
        of_item = table.filter(item=name)
        fit = worst.filter(item=name).row(0, named=True)
        cells = of_item.filter(group=ALL)["cell"].to_list()
        for at, group in enumerate(groups if few else dict.fromkeys([ALL, fit["group"]])):
            rows = of_item.filter(pl.col("cell").is_in(cells), group=group)
            if rows.is_empty():
                continue
            places, (colour, marker) = [cells.index(cell) for cell in rows["cell"]], SERIES[at + 1]
            (legend["expected"],) = panel.plot(places, rows["expected"], "_-", color=INK, lw=1, ms=9)
            areas = 5 + 55 * rows["examinees"].to_numpy() / rows["examinees"].to_numpy().max()
            dots = panel.scatter(
                places, rows["observed"], areas, colour, marker=marker, alpha=0.8, lw=0, zorder=3
            )
            label = group_label(group) if few or group == ALL else "the group that fits worst"
            legend[f"observed, {label}" if checks.grouped else "observed"] = dots
        if split and name in splits["item"]:
            _mark_split(panel, splits.filter(item=name), cells)
        where = f" in {short(fit['group'], 10)}" if not few and fit["group"] != ALL else ""
        panel.set_title(short(name, 14), weight="bold")
        panel.set_title(f"RMSD {fit['rmsd']:.3f}{where}", loc="right", size=7.5, color=GREY)
        panel.set(ylim=(-0.05, 1.05), xlim=(-0.5, len(cells) - 0.5), yticks=[0, 0.5, 1])
        panel.grid(axis="y")
        _name_cells(panel, cells or [""])
    sheet.supylabel("share of the highest score")
    sheet.legend(
        legend.values(), legend.keys(), loc="outside upper right", ncols=canvas.legend_columns(legend)
    )
    return sheet


@styled()
def item_quality(result: Diagnosed | Checks) -> Figure:
    """Every item's misfit, in its worst group, against its discrimination. It needs `diagnose`."""
    checks = as_checks(result)
    table = worst_items(checks).drop_nulls(["rmsd", "discrimination"])
    sheet = canvas.figure(2.4)
    axes = sheet.subplots()
    for flagged, colour, marker in ((False, BLUE, "o"), (True, ORANGE, "D")):
        points = table.filter(pl.col("flagged").fill_null(False) == flagged)
        axes.plot(
            points["discrimination"],
            points["rmsd"],
            marker,
            color=colour,
            alpha=0.7,
            mew=0,
            rasterized=len(points) > 2000,
        )
    top, taken = 1.08 * axes.get_ylim()[1], list[tuple[float, float]]()
    named = pl.concat([table.head(3), table.bottom_k(1, by="discrimination")])
    for item, x, y in named.select("item", "discrimination", "rmsd").iter_rows():
        # A name that would overprint another is left out.
        if all(abs(x - a) > 0.12 or abs(y - b) > 0.06 * top for a, b in taken):
            axes.annotate(short(item, 16), (x, y), (4, 2), textcoords="offset points", size=7.5)
            taken.append((x, y))
    label = "RMSD in the worst group" if checks.grouped else "RMSD"
    # An item whose masters do worse has a negative discrimination.
    left = 1.1 * table["discrimination"].to_numpy().min(initial=0)
    axes.set(xlabel="discrimination", ylabel=label, xlim=(left, 1.03), ylim=(0, top))
    axes.grid()
    return sheet
