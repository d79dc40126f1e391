"""The plots of one measure against another: skill, ability and form."""

from collections.abc import Iterable, Sequence
from itertools import combinations, product
from pathlib import Path
from typing import NamedTuple, TypeAlias

from gdmkit.base.errors import InputError
from gdmkit.commands.diagnostics import Diagnostics
from gdmkit.commands.reporting import canvas, spread
from gdmkit.commands.reporting.canvas import GREY, INK, ORANGE, Axes, Figure, short, styled
from gdmkit.commands.reporting.checks import Checks, Diagnosed, as_checks, has_checks
from gdmkit.commands.reporting.outcome import Outcome, Result, as_outcome, chosen
from gdmkit.commands.reporting.paired import Measure, Scale, paired
from gdmkit.commands.reporting.spread import Bins, Spread
from gdmkit.measures.correlations import Comoments, too_alike
from gdmkit.results.scores import Scores

Form: TypeAlias = Result | Outcome | list[Result | Outcome] | tuple[Result | Outcome, ...]

MOST_SKILLS = 8
_MOST_PANELS = 24


class _Cloud(NamedTuple):
    bins: Bins | None
    correlation: float | None
    even: tuple[float | None, float | None]
    """On each axis, the value at which mastery is as likely as not."""


def _draw(axes: Axes, cloud: _Cloud) -> None:
    bins, correlation, even = cloud
    if bins is not None:
        canvas.density(axes, *bins)
    for value, line in zip(even, (axes.axvline, axes.axhline), strict=True):
        if value is not None:
            line(value, color=GREY, linewidth=0.5, linestyle=(0, (3, 3)))
    if correlation is not None:
        look = {"color": ORANGE, "weight": "bold"} if too_alike(correlation) else {"color": INK}
        label = axes.text(0.04, 0.97, f"r = {correlation:z.2f}", look, transform=axes.transAxes, va="top")
        label.set(size=8, bbox={"facecolor": "white", "alpha": 0.85, "linewidth": 0, "pad": 1})
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(canvas.MaxNLocator(4, steps=[1, 2, 5, 10]))


def _of_spread(measures: Spread, x: str, y: str) -> _Cloud:
    across, up = (0.0 if measures.logit[name] else None for name in (x, y))
    return _Cloud(measures.bins.get((x, y)), measures.correlations.get((x, y)), (across, up))


def _of_examinees(x: Measure, y: Measure) -> _Cloud:
    values = paired(x, y)
    correlation = Comoments(2).add(values).by_pair("xy").get(("x", "y"))
    return _Cloud(spread.binned(*values), correlation, (x.even, y.even))


def _labels(labels: Iterable[str]) -> str:
    return ", or ".join(dict.fromkeys(labels))


def _usual_labels(measures: Spread, names: list[str]) -> str:
    return _labels(spread.LOGIT if measures.logit[name] else "posterior mean" for name in names)


def _outcome(result: Result | Diagnosed | Checks | Spread | Outcome) -> Outcome:
    if isinstance(result, Diagnostics | Checks | Spread):
        raise InputError(
            "This plot needs each examinee's results. Give it a fit or a scoring, or its folder."
        )
    return as_outcome(result)


def _spread(result: Result | Diagnosed | Spread) -> Spread:
    if isinstance(result, Spread):
        return result
    if isinstance(result, Diagnostics):
        return spread.of_checks(as_checks(result))
    if not isinstance(result, Scores) and has_checks(Path(str(result)).expanduser()):
        return spread.of_checks(as_checks(result))
    return spread.of_examinees(as_outcome(result))


@styled()
def skill_against_skill(
    result: Result | Diagnosed | Spread, skills: Sequence[str] | None = None, *, scale: Scale = "logit"
) -> Figure:
    """Every pair of skills, with its correlation. Of more than eight, the most correlated, unless named.

    `scale` is `logit`, `probability`, or `raw` for the percent correct on each skill's items."""
    outcome = None if scale == "logit" else _outcome(result)
    measures = _spread(result) if outcome is None else spread.of_examinees(outcome)
    names = chosen(measures.skills, skills)
    if len(names) < 2:
        raise InputError("A plot of skill against skill needs two skills or more.")
    if skills is None and len(names) > MOST_SKILLS:
        pairs = sorted(measures.among_skills, key=lambda pair: -abs(measures.correlations[pair]))
        names = chosen(
            names, list(dict.fromkeys([*(n for pair in pairs for n in pair), *names]))[:MOST_SKILLS]
        )
    rescaled = [Measure(outcome, name, scale) for name in names] if outcome else []
    size = len(names) - 1
    width = min(canvas.WIDTH, 1.2 + 1.9 * size)
    sheet = canvas.figure(0.9 * width, width)
    grid, most = sheet.add_gridspec(size, size), int(11 * (width - 1) / size) + 1
    for a, b in combinations(range(len(names)), 2):
        axes = sheet.add_subplot(grid[b - 1, a])
        if rescaled:
            _draw(axes, _of_examinees(rescaled[a], rescaled[b]))
        else:
            _draw(axes, _of_spread(measures, names[a], names[b]))
        if b == size:
            axes.set_xlabel(short(names[a], most))
        else:
            axes.set_xticks([])
        if a == 0:
            axes.set_ylabel(short(names[b], most))
        else:
            axes.set_yticks([])
    label = _labels(measure.label for measure in rescaled) or _usual_labels(measures, names)
    sheet.supxlabel(label, color=GREY)
    sheet.align_labels()
    return sheet


def _panels(
    pairs: list[tuple[Measure, Measure]], titles: list[str], across: str = "", up: str = ""
) -> Figure:
    """`across` and `up` go before the names of the scales."""
    sheet, axes = canvas.panels(len(pairs), 4, 1.9)
    for panel, (x, y), title in zip(axes, pairs, titles, strict=True):
        _draw(panel, _of_examinees(x, y))
        panel.set_title(title)
    sheet.supxlabel(across + _labels(x.label for x, _ in pairs))
    sheet.supylabel(up + _labels(y.label for _, y in pairs), wrap=True)
    return sheet


@styled()
def skill_against_ability(
    result: Result | Diagnosed | Checks | Spread,
    skills: Sequence[str] | None = None,
    *,
    ability: Result | None = None,
    scale: Scale = "logit",
) -> Figure:
    """Each skill against the ability of a one-dimensional IRT model.

    That is the one in the result of `diagnose`; or beside a fit or a scoring, it is the result `ability`,
    paired by ID. Only then can `scale` be `probability` or `raw`."""
    if ability is not None:
        outcome, trait = _outcome(result), as_outcome(ability)
        if not (trait.continuous and len(trait.summary.skills) == 1):
            raise InputError("`ability` must be the result of a one-dimensional IRT model, such as a 2pl.")
        names = _skills_of(outcome, skills)
        x = Measure(trait, trait.summary.skills[0], scale)
        pairs = [(x, Measure(outcome, name, scale)) for name in names]
        return _panels(pairs, [short(name, 20) for name in names], "one-dimensional ability: ")
    if scale != "logit":
        raise InputError(
            "Diagnostics hold only logits. For another scale, give a fit, and a 2pl as `ability`."
        )
    if isinstance(result, Scores):
        raise InputError("Give a 2pl as `ability` beside this fit, or the result of `gdmkit diagnose`.")
    measures = result if isinstance(result, Spread) else spread.of_checks(as_checks(result))
    names = chosen(measures.skills, skills)
    if measures.ability is None or not names:
        raise InputError("These diagnostics have no skill with a one-dimensional ability to set it against.")
    sheet, axes = canvas.panels(len(names), 4, 1.9 if len(names) < 4 else 1.7)
    for panel, name in zip(axes, names, strict=True):
        bins, correlation, even = _of_spread(measures, name, measures.ability)
        turned = bins and Bins(bins.counts.T, (*bins.extent[2:], *bins.extent[:2]))
        _draw(panel, _Cloud(turned, correlation, (None, even[0])))
        panel.set_title(short(name, 20))
    sheet.supxlabel("one-dimensional ability")
    sheet.supylabel("logit of mastery" if any(measures.logit[name] for name in names) else "posterior mean")
    return sheet


def _skills_of(outcome: Outcome, skills: Sequence[str] | None) -> list[str]:
    if not (names := chosen(outcome.summary.skills, skills)):
        raise InputError("This plot needs at least one skill.")
    return names


@styled()
def skill_against_score(
    result: Result, skills: Sequence[str] | None = None, *, scale: Scale = "probability"
) -> Figure:
    """Each skill against the percent correct on its items. `scale` is `probability` or `logit`."""
    outcome = as_outcome(result)
    names = _skills_of(outcome, skills)
    pairs = [(Measure(outcome, name, "raw"), Measure(outcome, name, scale)) for name in names]
    return _panels(pairs, [short(name, 20) for name in names])


def _form(results: Form, scale: Scale) -> dict[str, Measure]:
    """Of several results with a skill of one name, the first."""
    measures: dict[str, Measure] = {}
    for result in results if isinstance(results, list | tuple) else [results]:
        outcome = as_outcome(result)
        for skill in outcome.summary.skills:
            measures.setdefault(skill, Measure(outcome, skill, scale))
    return measures


@styled()
def form_against_form(
    first: Form,
    second: Form,
    *,
    names: tuple[str, str] = ("first", "second"),
    skills: Sequence[str] | None = None,
    scale: Scale = "logit",
) -> Figure:
    """Each skill on one form against the same skill on another, for the IDs that took both.

    A form is a result, or a list of them. If no name is in both, as with an ability and skills, each of
    the one's is set against each of the other's. `scale` is `logit`, `probability` or `raw`."""
    one, other = _form(first, scale), _form(second, scale)
    if shared := [skill for skill in one if skill in other]:
        pairs = [(skill, skill) for skill in chosen(shared, skills)]
    else:
        wanted = chosen([*one, *other], skills)
        across, up = ([skill for skill in form if skill in wanted] or list(form) for form in (one, other))
        pairs = list(product(across, up))[:_MOST_PANELS]
    if not pairs:
        raise InputError("A plot of form against form needs a skill or an ability on each.")
    titles = [short(x, 20) if x == y else f"{short(y, 20)}\nagainst {short(x, 14)}" for x, y in pairs]
    across_label, up_label = (f"{short(name, 40)}: " for name in names)
    return _panels([(one[x], other[y]) for x, y in pairs], titles, across_label, up_label)
