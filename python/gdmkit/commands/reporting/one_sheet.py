"""`feedback` with an ID: one examinee's sheet, as text or as a page."""

import textwrap
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from gdmkit.base.errors import InputError
from gdmkit.base.problems import counted
from gdmkit.commands.reporting.labels import Labels
from gdmkit.commands.reporting.outcome import Outcome
from gdmkit.commands.reporting.page import render
from gdmkit.commands.reporting.sheet import ON_A_SCALE, Sheet, header_of, model_notes, sheet_of, shown_id
from gdmkit.io.folder import Place, replacing_file
from gdmkit.results.display import Displayed, Passage
from gdmkit.results.text_table import TextTable

_SCHEMA = {"skill": str, "level": int} | dict.fromkeys(
    ("probability", "mean", "sd", "confidence", "percent_correct"), float
)


@dataclass(frozen=True, repr=False, eq=False)
class Feedback(Displayed):
    """One examinee's sheet. `print` shows it as text, a notebook as a table, and `write` makes a page."""

    id: str
    skills: pl.DataFrame
    """`skill, level, probability, mean, sd, confidence, percent_correct`, and with a scale `scale_score,
    scale_se, performance`. A trait's mean and SD are its estimate and error, if an estimator was named."""
    notes: list[str]
    _sheet: Sheet
    _header: list[str]
    _labels: Labels
    _name: str
    _facts: list[str]
    _title: str | None

    def write(self, path: Place) -> None:
        """Write the sheet as one HTML file that prints on a page."""
        if Path(path).suffix.lower() not in (".html", ".htm"):
            raise InputError(f"Cannot write {path}: a feedback sheet is a page. Name an .html file.")
        page = render(
            "feedback.html",
            name=self._name,
            facts=self._facts,
            title=self._title,
            sheet=self._sheet._replace(notes=self.notes),
            header=self._header,
            labels=self._labels,
        )
        with replacing_file(path) as new:
            new.write_text(page, "utf-8", "replace")

    def _passages(self) -> list[Passage]:
        sheet, labels = self._sheet, self._labels
        table = TextTable(self._header, [(labels[line.skill].label, *line[1:5]) for line in sheet.lines])
        described = (labels[line.skill] for line in sheet.lines)
        texts = [f"{label}: {description}" for label, description, _ in described if description]
        texts += [f"Next step for {label}: {step}" for label, step in sheet.next_steps]
        heading = [*filter(None, [self._title]), f"Feedback for {self._name}"]
        return [Passage(heading, table), *(Passage(textwrap.wrap(text, 100)) for text in texts + self.notes)]


def _find(outcome: Outcome, wanted: str, occurrence: int | None) -> dict[str, Any]:
    rows = outcome.examinees.filter(id=wanted).collect(engine="streaming")
    if rows.is_empty():
        raise InputError("No examinee has that ID. IDs are text, as in the responses, so 007 is not 7.")
    if occurrence is None and len(rows) == 1:
        occurrence = 1
    if occurrence is None or not 1 <= occurrence <= len(rows):
        raise InputError(
            f"That ID is on {counted(len(rows), 'row')}. Choose one with --occurrence, "
            f"from 1 to {len(rows)} in the order of the file."
        )
    return rows.row(occurrence - 1, named=True)


def one_sheet(
    outcome: Outcome, id: str, occurrence: int | None, name: str | None, title: str | None, labels: Labels
) -> Feedback:
    """`name` is a column of the examinee table."""
    row = _find(outcome, id, occurrence)
    sheet = sheet_of(outcome, row, labels, model_notes(outcome, labels))
    table = pl.DataFrame(sheet.standings, _SCHEMA | ON_A_SCALE, orient="row")
    if not outcome.summary.scale:
        table = table.drop(ON_A_SCALE)
    heading, *facts = filter(None, [name and row[name], shown_id(outcome, id)])
    return Feedback(id, table, sheet.notes, sheet, header_of(outcome), labels, heading, facts, title)
