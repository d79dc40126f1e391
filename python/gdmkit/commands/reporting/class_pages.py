"""`feedback --by`: a page for each class, for its teacher, and on it a sheet for each student."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import polars as pl

from gdmkit.base.findings import Finding
from gdmkit.base.problems import counted
from gdmkit.commands.reporting.class_figures import Estimates, Figure, Tally, counted_figure, measures_of
from gdmkit.commands.reporting.labels import Label, Labels
from gdmkit.commands.reporting.outcome import Outcome
from gdmkit.commands.reporting.page import render, require
from gdmkit.commands.reporting.rosters import Roster, Rosters, rosters
from gdmkit.commands.reporting.sheet import (
    Line,
    Sheet,
    Standing,
    falls_short,
    header_of,
    misfit_notes,
    model_notes,
    sheet_of,
    shown_id,
)
from gdmkit.io.audit import Call
from gdmkit.io.folder import Place, replacing, reserved
from gdmkit.results.display import Displayed, Passage
from gdmkit.results.text_table import number
from gdmkit.results.wording import opening

_FAIRLY_SURE = 0.8
_USUAL_MIN_UNIT = 10
_OPEN = ("undecided", "undetermined")


@dataclass(frozen=True, repr=False, eq=False)
class ClassPages(Displayed):
    """The pages that were written."""

    folder: Path
    pages: pl.DataFrame
    """`unit, students, file`."""
    findings: list[Finding]

    def _passages(self) -> list[Passage]:
        pages, sheets = counted(len(self.pages), "page"), counted(int(self.pages["students"].sum()), "sheet")
        return [Passage([f"Wrote {pages} with {sheets} into {self.folder}."])]


class _Mark(NamedTuple):
    """A cell of the grid. `kind` is a class of the style sheet."""

    kind: str
    text: str
    aside: str = ""


class _Student(NamedTuple):
    anchor: str
    name: str
    facts: list[str]
    sheet: Sheet
    marks: list[_Mark]


class _Need(NamedTuple):
    label: Label
    lists: list[tuple[str, list[_Student]]]
    """Under a heading each."""


def class_pages(
    outcome: Outcome,
    by: Sequence[str],
    out: Place,
    call: Call,
    name: str | None,
    title: str | None,
    labels: Labels,
) -> ClassPages:
    require("jinja2")
    examinees = outcome.examinees.collect()
    classes = rosters(outcome, examinees, by)
    with (
        reserved(out, call, also=[roster.file for roster in classes.classes]),
        replacing(out, call) as folder,
    ):
        logging.getLogger("gdmkit").info("Writing the pages")
        writer = _Writer(outcome, examinees, classes, name, labels)
        for roster in classes.classes:
            (folder / roster.file).write_text(writer.page(roster, title), "utf-8", "replace")
    rows = [
        (",".join(label or "" for label in one.labels), len(one.rows), one.file) for one in classes.classes
    ]
    pages = pl.DataFrame(rows, {"unit": str, "students": int, "file": str}, orient="row")
    return ClassPages(Path(out), pages, classes.findings)


class _Writer:
    def __init__(
        self, outcome: Outcome, examinees: pl.DataFrame, classes: Rosters, name: str | None, labels: Labels
    ) -> None:
        self._outcome = outcome
        self._examinees = examinees
        self._classes = classes
        self._name = name
        self._labels = labels
        self._notes = model_notes(outcome, labels)
        self._min_unit = outcome.summary.settings.get("min_unit") or _USUAL_MIN_UNIT
        self._everybody = Tally()
        self._schools: dict[tuple[str, ...] | None, Tally] = defaultdict(Tally)
        # The sheets are made again for the pages, so that only one class's are ever in memory.
        for roster in classes.classes:
            for student in self._students(roster):
                self._everybody.add(student.sheet)
                self._schools[roster.school].add(student.sheet)
        self._measures = measures_of(outcome, self._everybody)
        self._estimates = Estimates(outcome, classes.columns)

    def _students(self, roster: Roster) -> Iterator[_Student]:
        outcome = self._outcome
        for place, row in enumerate(self._examinees[roster.rows].iter_rows(named=True), 1):
            sheet = sheet_of(outcome, row, self._labels, self._notes)
            name, *facts = filter(None, [self._name and row[self._name], shown_id(outcome, row["id"])])
            marks = [_mark(outcome, *pair) for pair in zip(sheet.standings, sheet.lines, strict=False)]
            marks += [_Mark("plain", line.result) for line in sheet.lines[len(marks) :]]
            yield _Student(f"student-{place}", name, facts, sheet, marks)

    def page(self, roster: Roster, title: str | None) -> str:
        outcome, classes, labels = self._outcome, self._classes, self._labels
        students = list(self._students(roster))
        named = dict(zip(classes.school_columns, roster.school or (), strict=False))
        named |= {
            column: label or "not given" for column, label in zip(classes.columns, roster.labels, strict=True)
        }
        *school, heading = (f"{opening(column.replace('_', ' '))} {label}" for column, label in named.items())
        measured = max((student.sheet.lines for student in students), key=len)
        tally = Tally()
        for student in students:
            tally.add(student.sheet)
        tallies = self._compared(roster, tally)
        comparison = [
            (
                measure,
                [counted_figure(outcome, measure, one, one is tally) for one in tallies.values()],
                self._estimates.of(roster.labels, measure) if "this class" in tallies else Figure(),
            )
            for measure in self._measures
        ]
        return render(
            "class.html",
            title=title,
            heading=heading,
            school=school,
            students=students,
            namesakes=Counter(student.name for student in students),
            skills=[labels[line.skill] for line in measured],
            kinds={mark.kind for student in students for mark in student.marks},
            continuous=outcome.continuous,
            binary=any(map(outcome.binary, outcome.summary.skills)),
            compared=list(tallies),
            comparison=comparison if tallies else [],
            min_unit=self._min_unit,
            too_small=tally.students < self._min_unit,
            weighted=outcome.weighted,
            needs=list(self._needs(students)),
            warnings=misfit_notes(outcome),
            notes=self._notes,
            header=header_of(outcome),
            labels=labels,
        )

    def _compared(self, roster: Roster, tally: Tally) -> dict[str, Tally]:
        """The teacher knows the class's results, so a wider figure must not give away a few others'."""
        tallies = {"this class": tally} if tally.students >= self._min_unit else {}
        wider = {"everybody": self._everybody}
        if roster.school and self._schools[roster.school].students < self._everybody.students:
            column = self._classes.school_columns[-1]
            wider = {
                "its school" if "sch" in column.lower() else f"its {column}": self._schools[roster.school]
            } | wider
        known = tally.students
        for name, others in wider.items():
            if others.students - known >= self._min_unit:
                tallies[name] = others
                known = others.students
        return tallies

    def _needs(self, students: list[_Student]) -> Iterator[_Need]:
        outcome = self._outcome
        scale = outcome.summary.scale
        with_results = [student for student in students if student.sheet.lines]
        if not with_results or (outcome.continuous and not (scale and scale.performance)):
            return
        for place, skill in enumerate(outcome.summary.skills):
            if with_results[0].sheet.lines[place].result == "withheld":
                continue
            lists: dict[str, list[_Student]] = defaultdict(list)
            doubtful = []
            for student in sorted(with_results, key=lambda student: _rank(student.sheet.standings[place])):
                standing, line = student.sheet.standings[place], student.sheet.lines[place]
                if line.result in _OPEN or not line.result or (outcome.binary(skill) and _unsure(standing)):
                    doubtful.append(student)
                elif falls_short(outcome, standing, line):
                    lists[opening(line.result)].append(student)
            if doubtful:
                lists["Worth checking"] = doubtful
            yield _Need(self._labels[skill], list(lists.items()))


def _rank(standing: Standing) -> tuple[float, float]:
    """The neediest first."""
    values = (standing.scale_score, standing.probability, standing.mean, 0)
    return standing.level or 0, next(value for value in values if value is not None)


def _unsure(standing: Standing) -> bool:
    return standing.percent_correct is None or (standing.confidence or 0) < _FAIRLY_SURE


def _mark(outcome: Outcome, standing: Standing, line: Line) -> _Mark:
    if line.result == "withheld":
        return _Mark("withheld", "withheld")
    if outcome.continuous:
        scale = outcome.summary.scale
        score = standing.scale_score if scale else number(standing.mean, 2)
        kind = "plain"
        if scale and standing.performance:
            kinds = {scale.level_names[0]: "no", scale.level_names[-1]: "yes"}
            kind = "performance " + kinds.get(standing.performance, "between")
        return _Mark(kind, "" if score is None else str(score), line.result)
    probability = "" if standing.probability is None else f"{min(max(standing.probability, 0.01), 0.99):.0%}"
    if line.result in _OPEN:
        return _Mark("open", "?", probability)
    faint = " faint" if _unsure(standing) else ""
    if standing.probability is not None:
        return (
            _Mark("yes" + faint, "●", probability)
            if standing.level
            else _Mark("no" + faint, "○", probability)
        )
    kind = "no" if standing.level == 0 else "between" if falls_short(outcome, standing, line) else "yes"
    return _Mark(kind + faint, str(standing.level))
