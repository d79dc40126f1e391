"""`feedback`: what the test says of one examinee, in words that the examinee can read."""

import textwrap
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from gdmkit.base.errors import InputError
from gdmkit.base.problems import counted, quoted
from gdmkit.commands.reporting import spread
from gdmkit.commands.reporting.outcome import Outcome, Result, as_outcome
from gdmkit.commands.reporting.page import percent, render, series
from gdmkit.io.folder import Place, replacing_file
from gdmkit.measures.index_findings import WEAK_KAPPA
from gdmkit.measures.indices import Z
from gdmkit.results.display import Displayed, Passage
from gdmkit.results.text_table import TextTable, number

_SURE = ((0.95, "very sure"), (0.8, "fairly sure"), (0.65, "not very sure"), (0, "unsure"))
_SCHEMA = {"skill": pl.String, "level": pl.Int64} | dict.fromkeys(
    ("probability", "mean", "sd", "confidence", "percent_correct"), pl.Float64
)


class _Line(NamedTuple):
    """A skill as it is shown. `bar` has the mark and the ends of the band, as shares of the scale."""

    skill: str
    result: str
    estimate: str
    sure: str
    points: str
    bar: tuple[float, float, float] | None = None


@dataclass(frozen=True, repr=False, eq=False)
class Feedback(Displayed):
    """One examinee's sheet. `print` shows it as text, a notebook as a table, and `write` makes a page."""

    id: str
    skills: pl.DataFrame
    """`skill, level, probability, mean, sd, confidence, percent_correct`."""
    notes: list[str]
    _lines: list[_Line]
    _header: list[str]

    def write(self, path: Place) -> None:
        """Write the sheet as one HTML file that prints on a page."""
        if Path(path).suffix.lower() not in (".html", ".htm"):
            raise InputError(f"Cannot write {path}: a feedback sheet is a page. Name an .html file.")
        page = render("feedback.html", id=self.id, lines=self._lines, header=self._header, notes=self.notes)
        with replacing_file(path) as new:
            new.write_text(page, "utf-8", "replace")

    def _passages(self) -> list[Passage]:
        table = TextTable(self._header, [line[:5] for line in self._lines])
        notes = (Passage(textwrap.wrap(note, 100)) for note in self.notes)
        return [Passage([f"Feedback for {self.id}"], table), *notes]


def _find(outcome: Outcome, wanted: str, occurrence: int | None) -> dict[str, Any]:
    rows = outcome.examinees.filter(id=wanted).collect(engine="streaming")
    if rows.is_empty():
        first = outcome.examinees.select("id").drop_nulls().head(1).collect()["id"]
        hint = "".join(f" IDs are text, as in the responses; the first is {quoted(one)}." for one in first)
        raise InputError(f"No examinee has the ID {quoted(wanted)}.{hint}")
    if occurrence is None and len(rows) == 1:
        occurrence = 1
    if occurrence is None or not 1 <= occurrence <= len(rows):
        raise InputError(
            f"The ID {quoted(wanted)} is on {counted(len(rows), 'row')}. Choose one with --occurrence, "
            f"from 1 to {len(rows)} in the order of the file."
        )
    return rows.row(occurrence - 1, named=True)


def level_confidence(scores: list[float], level: int, mean: float, sd: float) -> float:
    """A level's probability from the posterior's mean and SD: exact for three levels, else a lower bound."""
    if len(scores) == 3:
        chances = np.linalg.solve(np.vander(scores, increasing=True).T, [1, mean, sd**2 + mean**2])
        return float(np.clip(chances[level], 0, 1))
    # A parabola that is 1 at the level and 0 at its neighbours is at most 0 at every other level.
    here = scores[level]
    below = scores[level - 1] if level else 2 * here - scores[1]
    above = scores[level + 1] if level + 1 < len(scores) else 2 * here - below
    bound = -(sd**2 + (mean - below) * (mean - above)) / ((here - below) * (above - here))
    return float(np.clip(bound, 0, 1))


def _standing(outcome: Outcome, row: dict[str, Any], skill: str) -> dict[str, Any]:
    own: dict[str, Any] = {name: row.get(f"{skill}_{name}") for name in _SCHEMA} | {"skill": skill}
    level, scores = own["level"], outcome.scores(skill)
    if level is not None and outcome.binary(skill):
        own["confidence"] = own["probability"] if level else 1 - own["probability"]
    elif level is not None and scores:
        own["confidence"] = level_confidence(scores, level, own["mean"], own["sd"])
    return own


def _how_sure(confidence: float, exact: bool = True) -> str:
    words = next(words for least, words in _SURE if confidence >= least)
    if exact:
        return f"{words} ({percent(confidence)})"
    return (
        f"{words} (at least {int(100 * min(confidence, 0.99))}%)"
        if confidence >= _SURE[-2][0]
        else "see the range"
    )


def _line(outcome: Outcome, own: dict[str, Any], undetermined: bool) -> _Line:
    skill, level, scores = own["skill"], own["level"], outcome.scores(own["skill"])
    points = "" if own["percent_correct"] is None else f"{own['percent_correct']:.0f}%"
    if outcome.binary(skill):
        estimate, bar = percent(own["probability"]), (own["probability"], 0.0, own["probability"])
        result = "mastered" if level else "not yet mastered"
    else:
        mean, sd = own["mean"], own["sd"]
        least, most = (scores[0], scores[-1]) if scores else (mean - 4 * sd - 1, mean + 4 * sd + 1)
        low, high = max(mean - Z * sd, least), min(mean + Z * sd, most)
        estimate = f"{number(mean, 2)} ({number(low, 2)} to {number(high, 2)})"
        mark, start, end = ((value - least) / (most - least) for value in (mean, low, high))
        bar = (mark, start, end)
        result = f"level {level}" + (f" of 0 to {len(scores) - 1}" if scores else "")
    sure = "" if own["confidence"] is None else _how_sure(own["confidence"], len(scores or ()) <= 3)
    if outcome.continuous:
        result = ""
    elif level is None:
        result, sure = "undecided", "too close to call"
    elif undetermined:
        result, sure = "undetermined", "the test cannot tell"
    return _Line(skill, result, estimate, sure, points, bar)


def _correlation_notes(outcome: Outcome) -> list[str]:
    found, noun = spread.of_result(outcome), outcome.noun
    if len(outcome.summary.skills) > 1 and not found.among_skills:
        return [f"Too few took this sitting to show whether the {noun}s can be read separately."]
    if not (alike := found.too_alike):
        return []
    if len(alike) == len(found.among_skills):
        which = series(found.skills, 20)
    else:
        which = series((f"{a} with {b}" for a, b in alike), 8)
    return [
        f"These {noun}s correlate too highly to be read separately: {which}. They rise and fall together "
        "on this test, so a difference between them says little about where to work."
    ]


def _notes(outcome: Outcome, standings: list[dict[str, Any]]) -> list[str]:
    notes = _correlation_notes(outcome)
    if weak := [skill for skill, kappa in outcome.overall("kappa").items() if kappa < WEAK_KAPPA]:
        notes.append(f"This test measures {series(weak, 20)} too weakly to decide anything about one person.")
    if unasked := [own["skill"] for own in standings if own["percent_correct"] is None]:
        notes.append(
            f"No item on {series(unasked, 20)} was answered: the estimate rests on the other results alone."
        )
    if against := [
        o["skill"] for o in standings if o["probability"] is not None and (o["confidence"] or 1) < 0.5
    ]:
        reason = (
            "a cut-off other than 50% applies"
            if outcome.summary.settings.get("cutoff")
            else "the levels are chosen together, as the profile that fits best"
        )
        notes.append(f"For {series(against, 20)} the result goes against the probability, because {reason}.")
    if outcome.summary.converged is False:
        notes.append("The model's estimation was not finished, so these results are provisional.")
    if any(own["mean"] is not None for own in standings):
        notes.append("The range in brackets holds the true value about 95 times in 100.")
    if any(own["probability"] is not None for own in standings):
        notes.append(
            "A probability of mastery says how likely mastery is, given all the answers. It is not a mark."
        )
    return notes


def feedback(
    result: Result, id: str | int, *, occurrence: int | None = None, out: Place | None = None
) -> Feedback:
    """The sheet of one examinee: each skill's probability, its level and how sure that is.

    `result` is a Fit, Scores or their folder. `occurrence` chooses among the rows of an ID that repeats,
    from 1. `out` names an HTML file to write."""
    outcome = as_outcome(result)
    row, skills = _find(outcome, str(id), occurrence), outcome.summary.skills
    if row["status"] == "ok":
        standings = [_standing(outcome, row, skill) for skill in skills]
        tied = f"; {row.get('undetermined') or ''}; "
        lines = [_line(outcome, own, f"; {own['skill']}; " in tied) for own in standings]
        if "class" in row:
            lines.append(
                _Line("latent class", f"class {row['class']}", "", _how_sure(row["class_probability"]), "")
            )
        notes = _notes(outcome, standings)
    else:
        standings, lines, notes = [], [], ["No responses were recorded, so there is no result."]
    estimate = "probability of mastery" if all(map(outcome.binary, skills)) else "estimate"
    header = [outcome.noun * bool(skills), "result", estimate, "how sure we are", "points earned"]
    sheet = Feedback(str(id), pl.DataFrame(standings, _SCHEMA), notes, lines, header)
    if out is not None:
        sheet.write(out)
    return sheet
