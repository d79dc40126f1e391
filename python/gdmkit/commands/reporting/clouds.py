"""The plots of one measure against another: skill, ability and form."""

from collections.abc import Sequence
from itertools import combinations
from pathlib import Path

import numpy as np
import polars as pl

from gdmkit.base.errors import InputError
from gdmkit.commands.diagnostics import Diagnostics
from gdmkit.commands.reporting import canvas, spread
from gdmkit.commands.reporting.canvas import GREY, INK, ORANGE, Axes, Figure, short, styled
from gdmkit.commands.reporting.checks import Checks, Diagnosed, as_checks, has_checks
from gdmkit.commands.reporting.outcome import Result, as_outcome, chosen
from gdmkit.commands.reporting.spread import Bins, Spread
from gdmkit.measures.correlations import Comoments, too_alike
from gdmkit.results.scores import Scores

MOST_SKILLS = 8


def _cloud(axes: Axes, bins: Bins | None, correlation: float | None, cuts: tuple[bool, bool]) -> None:
    """`cuts` says which axes are logits, on which 0 is an even chance."""
    if bins is not None:
        canvas.density(axes, *bins)
    for cut, line in zip(cuts, (axes.axvline, axes.axhline), strict=True):
        if cut:
            line(0, color=GREY, linewidth=0.5, linestyle=(0, (3, 3)))
    if correlation is not None:
        look = {"color": ORANGE, "weight": "bold"} if too_alike(correlation) else {"color": INK}
        label = axes.text(0.04, 0.97, f"r = {correlation:z.2f}", look, transform=axes.transAxes, va="top")
        label.set(size=8, bbox={"facecolor": "white", "alpha": 0.85, "linewidth": 0, "pad": 1})
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(canvas.MaxNLocator(4, steps=[1, 2, 5, 10]))


def _scale(logit: bool) -> str:
    return "logit of the probability of mastery" if logit else "posterior mean"


def _scales(logits: Sequence[bool]) -> str:
    return ", or ".join(_scale(logit) for logit in (True, False) if logit in logits)


def _spread(result: Result | Diagnosed | Spread) -> Spread:
    if isinstance(result, Spread):
        return result
    if isinstance(result, Diagnostics):
        return spread.of_checks(as_checks(result))
    if not isinstance(result, Scores) and has_checks(Path(str(result)).expanduser()):
        return spread.of_checks(as_checks(result))
    return spread.of_examinees(as_outcome(result))


@styled()
def skill_against_skill(result: Result | Diagnosed | Spread, skills: Sequence[str] | None = None) -> Figure:
    """Every pair of skills, with its correlation. Of more than eight, the most correlated, unless named."""
    measures = _spread(result)
    names = chosen(measures.skills, skills)
    if len(names) < 2:
        raise InputError("A plot of skill against skill needs two skills or more.")
    if skills is None and len(names) > MOST_SKILLS:
        pairs = sorted(measures.among_skills, key=lambda pair: -abs(measures.correlations[pair]))
        names = chosen(
            names, list(dict.fromkeys([*(n for pair in pairs for n in pair), *names]))[:MOST_SKILLS]
        )
    size = len(names) - 1
    width = min(canvas.WIDTH, 1.2 + 1.9 * size)
    sheet = canvas.figure(0.9 * width, width)
    grid, most = sheet.add_gridspec(size, size), int(11 * (width - 1) / size) + 1
    for a, b in combinations(range(len(names)), 2):
        axes, pair = sheet.add_subplot(grid[b - 1, a]), (names[a], names[b])
        _cloud(
            axes,
            measures.bins.get(pair),
            measures.correlations.get(pair),
            (measures.logit[pair[0]], measures.logit[pair[1]]),
        )
        if b == size:
            axes.set_xlabel(short(names[a], most))
        else:
            axes.set_xticks([])
        if a == 0:
            axes.set_ylabel(short(names[b], most))
        else:
            axes.set_yticks([])
    sheet.supxlabel(_scales([measures.logit[name] for name in names]), color=GREY)
    sheet.align_labels()
    return sheet


@styled()
def skill_against_ability(result: Diagnosed | Checks | Spread, skills: Sequence[str] | None = None) -> Figure:
    """Each skill against the ability of a one-dimensional IRT model. It needs the result of `diagnose`."""
    measures = result if isinstance(result, Spread) else spread.of_checks(as_checks(result))
    names = chosen(measures.skills, skills)
    if measures.ability is None or not names:
        raise InputError("These diagnostics have no skill with a one-dimensional ability to set it against.")
    sheet, axes = canvas.panels(len(names), 4, 1.9 if len(names) < 4 else 1.7)
    for panel, name in zip(axes, names, strict=True):
        pair = (name, measures.ability)
        bins = measures.bins.get(pair)
        turned = bins and Bins(bins.counts.T, (*bins.extent[2:], *bins.extent[:2]))
        _cloud(panel, turned, measures.correlations.get(pair), (False, measures.logit[name]))
        panel.set_title(short(name, 20))
    sheet.supxlabel("one-dimensional ability")
    sheet.supylabel("logit of mastery" if any(measures.logit[name] for name in names) else _scale(False))
    return sheet


@styled()
def form_against_form(
    first: Result,
    second: Result,
    *,
    names: tuple[str, str] = ("first", "second"),
    skills: Sequence[str] | None = None,
) -> Figure:
    """Each skill on one form against the same skill on another, for the IDs that took both.

    An ID that repeats within a form, or has no responses on one, is left out."""
    one, other = as_outcome(first), as_outcome(second)
    shared = chosen([skill for skill in one.summary.skills if skill in other.summary.skills], skills)
    if not shared:
        raise InputError("The two forms have no skill of the same name.")
    sides = [
        form.examinees.filter(pl.col("id").is_unique(), status="ok").select(
            "id", *(spread.measure(form, skill).alias(f"{side}{k}") for k, skill in enumerate(shared))
        )
        for side, form in (("x", one), ("y", other))
    ]
    paired = sides[0].join(sides[1], "id").collect()
    if paired.is_empty():
        raise InputError("No ID has responses on both forms. Give both the same --id column.")
    sheet, axes = canvas.panels(len(shared), 4, 1.9)
    for k, (panel, skill) in enumerate(zip(axes, shared, strict=True)):
        values = np.array([paired[f"x{k}"], paired[f"y{k}"]])
        correlation = Comoments(2).add(values).by_pair("xy").get(("x", "y"))
        bins = spread.binned(*values)
        _cloud(panel, bins, correlation, (one.binary(skill), other.binary(skill)))
        panel.set_title(short(skill, 20))
    sheet.supxlabel(f"{short(names[0])}: {_scales([one.binary(skill) for skill in shared])}")
    sheet.supylabel(short(names[1]))
    return sheet
