"""A class beside its school and everybody: plain counts of what the students' sheets say."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

import polars as pl

from gdmkit.base.findings import withheld_skills
from gdmkit.commands.reporting.outcome import Outcome
from gdmkit.commands.reporting.sheet import Sheet
from gdmkit.results.text_table import number
from gdmkit.results.wording import percent

LATENT_CLASS = "latent class"


@dataclass
class Tally:
    students: int = 0
    """Those with a result."""
    results: Counter[tuple[str, str]] = field(default_factory=Counter)
    """By the skill and the result."""
    scores: dict[str, tuple[int, float]] = field(default_factory=dict)
    """By the trait: how many have a score, and their sum."""

    def add(self, sheet: Sheet) -> None:
        self.students += bool(sheet.lines)
        self.results.update(line[:2] for line in sheet.lines)
        for standing in sheet.standings:
            score = standing.mean if standing.scale_score is None else standing.scale_score
            if score is not None:
                count, total = self.scores.get(standing.skill, (0, 0.0))
                self.scores[standing.skill] = count + 1, total + score


class Measure(NamedTuple):
    """A row of the comparison."""

    skill: str
    name: str
    result: str | None
    """What is counted. None for a mean."""
    statistic: str | None
    """Its name in breakdown.csv."""


class Figure(NamedTuple):
    text: str = ""
    share: float | None = None
    aside: str = ""


def measures_of(outcome: Outcome, everybody: Tally) -> list[Measure]:
    scale, measures = outcome.summary.scale, []
    withheld = withheld_skills(outcome.summary.findings)
    for skill in (skill for skill in outcome.summary.skills if skill not in withheld):
        if outcome.continuous:
            measures.append(Measure(skill, "mean scale score" if scale else "mean", None, "mean"))
            levels = scale.level_names if scale else []
            measures += [Measure(skill, level, level, None) for level in levels]
        elif outcome.binary(skill):
            measures.append(Measure(skill, "mastered", "mastered", "mastery"))
        else:
            top = len(outcome.scores(skill) or ()) - 1
            measures += [
                Measure(skill, f"level {level}", f"level {level} of 0 to {top}", f"level_{level}")
                for level in range(top + 1)
            ]
    classes = [
        result for skill, result in everybody.results if skill == LATENT_CLASS and result != "withheld"
    ]
    for result in sorted(classes, key=lambda result: (len(result), result)):
        measures.append(Measure(LATENT_CLASS, result, result, result.replace(" ", "_")))
    return measures


def counted_figure(outcome: Outcome, measure: Measure, tally: Tally, with_count: bool) -> Figure:
    if measure.result is None:
        count, total = tally.scores.get(measure.skill, (0, 0))
        return Figure(_score(outcome, total / count) if count else "")
    count = tally.results[measure.skill, measure.result]
    share = count / tally.students
    return Figure(percent(share), share, f"{count} of {tally.students}" if with_count else "")


def _score(outcome: Outcome, value: float) -> str:
    return number(value, 0 if outcome.summary.scale else 2)


class Estimates:
    """The classes' figures in breakdown.csv, if the run made them for these columns."""

    def __init__(self, outcome: Outcome, columns: list[str]) -> None:
        self._outcome = outcome
        self._order: list[int] = []
        self._figures: dict[tuple[str, ...], tuple[float, ...]] = {}
        if (table := outcome.breakdown) is None:
            return
        for by in table["by"].unique():
            if sorted(by.split(",")) == sorted(columns):
                self._order = [columns.index(name) for name in by.split(",")]
                rows = table.filter(pl.col("estimate").is_not_null(), by=by)
                rows = rows.select("unit", "skill", "statistic", "estimate", "lower", "upper")
                self._figures = {row[:3]: row[3:] for row in rows.iter_rows()}

    def of(self, labels: tuple[str | None, ...], measure: Measure) -> Figure:
        unit = ",".join(labels[place] or "" for place in self._order)
        skill = "class" if measure.skill == LATENT_CLASS else measure.skill
        values = self._figures.get((unit, skill, measure.statistic or ""))
        if values is None:
            return Figure()
        if measure.result is None:
            scale = self._outcome.summary.scale
            scores = [scale.mean + scale.sd * value for value in values] if scale else values
            estimate, lower, upper = (_score(self._outcome, score) for score in scores)
        else:
            estimate, lower, upper = (f"{value:.0%}" for value in values)
        return Figure(estimate, aside=f"{lower} to {upper}")
