"""The plot of item_probabilities.csv."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from gdmkit.base.errors import InputError
from gdmkit.base.problems import listing
from gdmkit.commands.reporting import canvas
from gdmkit.commands.reporting.canvas import GREY, INK, Axes, Figure, short, styled
from gdmkit.commands.reporting.outcome import Outcome, Result, as_outcome
from gdmkit.design.description import ALL
from gdmkit.measures.indices import Z

_PLACES = 56
"""In a row of the plot. A cell takes one, and so does the gap after an item."""
_MOST_ROWS = 3
_SHADES = ("#5b97c9", "#a9c6e2", "#dce9f5")


class _Bars(NamedTuple):
    """An item, as all the groups take it or as one does."""

    name: str
    cells: list[str]
    chances: pl.DataFrame
    """The rows of its scores above 0."""


def first_items(table: pl.DataFrame) -> list[str]:
    """As many as fill a few rows."""
    cells = table.filter(score=0).group_by("item", maintain_order=True).agg(places=pl.len() + 1)
    cells = cells.filter(pl.col("places") <= _PLACES)
    return cells.filter(pl.col("places").cum_sum() <= _MOST_ROWS * _PLACES - 8)["item"].to_list()


def _pattern(cell: str, skills: list[str]) -> str:
    """The levels in the order of the skills, with a dot for a skill that the item does not need."""
    if cell == ALL:
        return "·" * len(skills)
    latent = re.match(r"class (\d+)(?:, |$)", cell)
    levels = [re.search(rf"(?:^|, ){re.escape(skill)}=(\d+)(?:, |$)", cell) for skill in skills]
    marks = [level[1] if level else "·" for level in levels]
    text = ("" if max(map(len, marks)) == 1 else " ").join(marks)
    return f"{latent[1]}: {text}" if latent else text


def _rows(table: pl.DataFrame) -> list[list[_Bars]]:
    rows: list[list[_Bars]] = []
    room = 0
    keys = [name for name in ("item", "group") if name in table.columns]
    for key, chances in table.filter(pl.col("score") > 0).group_by(keys, maintain_order=True):
        cells = chances["cell"].unique(maintain_order=True).to_list()
        if len(cells) > room:
            rows.append([])
            room = _PLACES
        rows[-1].append(_Bars(", ".join(filter(None, key)), cells, chances))
        room -= len(cells) + 1
    return rows


def _draw(axes: Axes, row: list[_Bars], skills: list[str]) -> None:
    """An item's scores are stacked, the highest at the bottom."""
    parts = []
    start = 0
    for name, cells, chances in row:
        places = {cell: place for place, cell in enumerate(cells, start)}
        parts.append(chances.with_columns(place=pl.col("cell").replace_strict(places)))
        axes.text(
            start + (len(cells) - 1) / 2, 1.04, short(name, max(2 * len(cells) + 2, 8)), ha="center", size=6.5
        )
        for cell, place in places.items():
            pattern = _pattern(cell, skills)
            axes.text(place, -0.04, pattern, ha="center", va="top", rotation=90, size=6, family="monospace")
        start += len(cells) + 1
    bars = (
        pl.concat(parts)
        .sort("place", "score", descending=[False, True])
        .with_columns(
            top=pl.col("probability").cum_sum().over("place"), layer=pl.int_range(pl.len()).over("place")
        )
    )
    x, top, height, margin = bars.select("place", "top", "probability", Z * pl.col("se")).to_numpy().T
    colours = [_SHADES[layer % len(_SHADES)] for layer in bars["layer"]]
    axes.vlines(x, top - height, top, colors=colours, linewidth=6.5 * _PLACES / max(start, _PLACES))
    highest = (bars["layer"] == 0).to_numpy() & np.isfinite(margin)
    lower, upper = np.clip([top - margin, top + margin], 0, 1)[:, highest]
    axes.vlines(x[highest], lower, upper, colors=INK, linewidth=0.9)
    axes.set(xlim=(-1, max(start, _PLACES)), ylim=(0, 1), xticks=[], yticks=[0, 0.5, 1])
    axes.grid(axis="y")


@styled()
def item_probabilities(result: Result | Outcome, items: Sequence[str] | None = None) -> Figure:
    """Items' chances of success at each combination of their skills' levels, with 95% intervals.

    By default it shows the first items, as many as fill a few rows. With more than two scores, the darkest
    bar is the highest score's and has the interval, and the lower scores lie on top of it."""
    outcome = as_outcome(result)
    table = outcome.item_probabilities
    if table is None:
        raise InputError("This result has no item probabilities. They come from a fit of a model of skills.")
    names = first_items(table) if items is None else [items] if isinstance(items, str) else list(items)
    if unknown := [str(name) for name in names if name not in table["item"]]:
        known = table["item"].unique(maintain_order=True)
        raise InputError(f"There is no item {listing(unknown)}. The table has {listing(known)}.")
    if not names:
        raise InputError("There is no item to plot: by default those of very many cells are left out.")
    skills = outcome.summary.skills
    rows = _rows(table.filter(pl.col("item").is_in(names)))
    sheet = canvas.figure(0.3 + len(rows) * (1.35 + 0.055 * len(skills)))
    for axes, row in zip(sheet.subplots(len(rows), squeeze=False).flat, rows, strict=True):
        _draw(axes, row, skills)
    most = max(110 // len(skills), 8)
    sheet.supxlabel(f"levels of {', '.join(short(skill, most) for skill in skills)}", color=GREY, size=7.5)
    sheet.supylabel("probability")
    return sheet
