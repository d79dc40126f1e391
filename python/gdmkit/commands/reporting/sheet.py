"""A feedback sheet: what the test says of one examinee, in words that the examinee can read."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gdmkit.base.engine import Floats
from gdmkit.base.findings import subjects_of, withheld_skills
from gdmkit.commands.reporting import spread
from gdmkit.commands.reporting.labels import Labels
from gdmkit.commands.reporting.outcome import Outcome
from gdmkit.design.scales import Scale
from gdmkit.measures.classification import EVEN
from gdmkit.measures.indices import Z
from gdmkit.results.text_table import number
from gdmkit.results.wording import percent

_NO_RESULT = {
    "no_responses": "No responses were recorded, so there is no result.",
    "too_few_responses": "Too few items were answered for a result.",
    "rejected": "The responses could not be read, so there is no result.",
}
_MISFIT = (
    "The responses of this sitting do not fit the test that they were scored as, so these results may be "
    "wrong. Do not rely on them before the form and its key have been checked."
)
_OUT_OF_REACH = "beyond what these items measure"
_SURE = ((0.95, "very sure"), (0.8, "fairly sure"), (0.65, "not very sure"), (0, "unsure"))
ON_A_SCALE = {"scale_score": int, "scale_se": float, "performance": str}


class Standing(NamedTuple):
    """A row of `Feedback.skills`. A two-level skill has a probability, and any other a mean and an SD."""

    skill: str
    level: int | None = None
    probability: float | None = None
    mean: float | None = None
    sd: float | None = None
    confidence: float | None = None
    """The probability of the level."""
    percent_correct: float | None = None
    scale_score: int | None = None
    scale_se: float | None = None
    performance: str | None = None


class Line(NamedTuple):
    """A skill as it is shown. `bar` has the mark and the ends of the band, as shares of the scale."""

    skill: str
    result: str
    estimate: str
    sure: str
    points: str
    bar: tuple[float, float, float] | None = None


class Sheet(NamedTuple):
    """It has a line for each skill, and then one for a latent class. Without a result it has none."""

    standings: list[Standing]
    lines: list[Line]
    notes: list[str]
    points: str = ""
    """Of the whole test."""
    next_steps: Sequence[tuple[str, str]] = ()
    """A skill's label, and what to do about it."""


def _three_chances(scores: list[float], mean: float, sd: float) -> Floats:
    """The probabilities of three levels, which their sum, mean and SD determine."""
    return np.linalg.solve(np.vander(scores, increasing=True).T, np.array([1, mean, sd**2 + mean**2]))


def level_confidence(scores: list[float], level: int, mean: float, sd: float) -> float:
    """A level's probability from the posterior's mean and SD: exact for three levels, else a lower bound."""
    if len(scores) == 3:
        return float(np.clip(_three_chances(scores, mean, sd)[level], 0, 1))
    # A parabola that is 1 at the level and 0 at its neighbours is at most 0 at every other level.
    here = scores[level]
    below = scores[level - 1] if level else 2 * here - scores[1]
    above = scores[level + 1] if level + 1 < len(scores) else 2 * here - below
    bound = -(sd**2 + (mean - below) * (mean - above)) / ((here - below) * (above - here))
    return float(np.clip(bound, 0, 1))


def _standing(outcome: Outcome, row: dict[str, Any], skill: str) -> Standing:
    points = row[f"{skill}_percent_correct"]
    if skill in withheld_skills(outcome.summary.findings):
        return Standing(skill, percent_correct=points)
    level, scores = row.get(f"{skill}_level"), outcome.scores(skill)
    confidence = None
    if outcome.binary(skill):
        probability = row[f"{skill}_probability"]
        if level is not None:
            confidence = probability if level else 1 - probability
        return Standing(skill, level, probability, confidence=confidence, percent_correct=points)
    mean, sd = row[f"{skill}_mean"], row[f"{skill}_sd"]
    if outcome.continuous:
        mean, sd = row.get(f"{skill}_estimate", mean), row.get(f"{skill}_se", sd)
        confidence = row.get(f"{skill}_performance_probability")
        scaled = (row.get(f"{skill}_{name}") for name in ON_A_SCALE)
        return Standing(skill, None, None, mean, sd, confidence, points, *scaled)
    if level is not None and scores:
        confidence = level_confidence(scores, level, mean, sd)
    return Standing(skill, level, mean=mean, sd=sd, confidence=confidence, percent_correct=points)


def _against_probability(outcome: Outcome, standing: Standing) -> bool:
    """Whether another level is known to be more probable than the assigned one."""
    if standing.confidence is None or outcome.continuous:
        return False
    if standing.mean is None or standing.sd is None:
        return standing.confidence < 0.5 - EVEN
    scores = outcome.scores(standing.skill) or []
    if len(scores) != 3:
        return False
    return bool(standing.confidence < _three_chances(scores, standing.mean, standing.sd).max() - EVEN)


def _by_cutoff(outcome: Outcome, skill: str) -> bool:
    """Whether the user set a standard for the skill, which may ask for more or less than an even chance."""
    return skill in (outcome.summary.settings.get("cutoff") or ())


def _how_sure(confidence: float, exact: bool = True) -> str:
    words = next(words for least, words in _SURE if confidence >= least)
    if exact:
        return f"{words} ({percent(confidence)})"
    return (
        f"{words} (at least {int(100 * min(confidence, 0.99))}%)"
        if confidence >= _SURE[-2][0]
        else "see the range"
    )


def _scaled_line(scale: Scale, standing: Standing, points: str) -> Line:
    """An infinite estimate has no error, and a score only if the scale has a range."""
    score, error = standing.scale_score, standing.scale_se
    sure = "" if standing.confidence is None else _how_sure(standing.confidence)
    line = Line(standing.skill, standing.performance or "", _OUT_OF_REACH, sure, points)
    if score is None:
        return line
    low, high = score - Z * (error or 0), score + Z * (error or 0)
    least, most = scale.range or (min(low, scale.mean - 4 * scale.sd), max(high, scale.mean + 4 * scale.sd))
    low, high = max(low, least), min(high, most)
    mark, start, end = ((value - least) / (most - least) for value in (score, low, high))
    band = "" if error is None else f" ({low:z.0f} to {high:z.0f})"
    return line._replace(estimate=f"{score}{band}", bar=(mark, start, end))


def _line(outcome: Outcome, standing: Standing, undetermined: bool) -> Line:
    skill, level, scores = standing.skill, standing.level, outcome.scores(standing.skill)
    points = "" if standing.percent_correct is None else f"{standing.percent_correct:.0f}%"
    withheld = skill in withheld_skills(outcome.summary.findings)
    if outcome.summary.scale and not withheld:
        return _scaled_line(outcome.summary.scale, standing, points)
    if standing.probability is not None:
        estimate = percent(standing.probability)
        bar = (standing.probability, 0.0, standing.probability)
        result = "mastered" if level else "not yet mastered"
    elif standing.mean is not None and standing.sd is not None:
        mean, sd = standing.mean, standing.sd
        least, most = (scores[0], scores[-1]) if scores else (mean - 4 * sd - 1, mean + 4 * sd + 1)
        least, most = min(least, mean), max(most, mean)
        low, high = max(mean - Z * sd, least), min(mean + Z * sd, most)
        estimate = f"{number(mean, 2)} ({number(low, 2)} to {number(high, 2)})"
        mark, start, end = ((value - least) / (most - least) for value in (mean, low, high))
        bar = (mark, start, end)
        result = f"level {level}" + (f" of 0 to {len(scores) - 1}" if scores else "")
    elif withheld:
        return Line(skill, "withheld", "", "the test cannot tell", points)
    else:
        return Line(skill, "", _OUT_OF_REACH, "", points)
    sure = "" if standing.confidence is None else _how_sure(standing.confidence, len(scores or ()) <= 3)
    if outcome.continuous:
        result = ""
    elif level is None:
        result, sure = "undecided", "too close to call"
    elif undetermined:
        result, sure = "undetermined", "the test cannot tell"
    return Line(skill, result, estimate, sure, points, bar)


def model_notes(outcome: Outcome, labels: Labels) -> list[str]:
    """What holds for everybody whom the model scores, whoever else was in the file."""
    findings = outcome.summary.findings
    notes = [finding.text for finding in outcome.findings("hit_rates")]
    if withheld := withheld_skills(findings):
        notes.append(f"No result is given for {labels.series(withheld)}, which this test cannot pin down.")
    notes += [finding.text for finding in spread.alike_findings(outcome)]
    if weak := [skill for skill in subjects_of(findings, "weak") if skill not in withheld]:
        notes.append(
            f"This test measures {labels.series(weak)} too weakly to decide anything about one person."
        )
    if outcome.findings("not_converged"):
        notes.append("The model's estimation was not finished, so these results are provisional.")
    return notes


def _notes(outcome: Outcome, standings: list[Standing], contrary: list[str], labels: Labels) -> list[str]:
    notes = []
    reported = [s for s in standings if s.probability is not None or s.mean is not None]
    if unasked := [standing.skill for standing in reported if standing.percent_correct is None]:
        notes.append(
            f"No item on {labels.series(unasked)} was answered: the estimate rests on the other results "
            "alone."
        )
    if undecided := [skill for skill in contrary if not _by_cutoff(outcome, skill)]:
        notes.append(
            f"The result on {labels.series(undecided)} is undecided: the profile that fits best as a whole "
            "points one way, and the skill's own probability the other."
        )
    if by_cutoff := [skill for skill in contrary if _by_cutoff(outcome, skill)]:
        notes.append(
            f"For {labels.series(by_cutoff)} the result goes against the probability, because a cut-off "
            "other than 50% applies."
        )
    if any(standing.mean is not None for standing in standings):
        notes.append("The range in brackets holds the true value about 95 times in 100.")
    if any(standing.probability is not None for standing in standings):
        notes.append(
            "A probability of mastery says how likely mastery is, given all the answers. It is not a mark."
        )
    return notes


def falls_short(outcome: Outcome, standing: Standing, line: Line) -> bool:
    """Whether there is more to learn: the skill has a result, and that is not surely its highest level."""
    if line.result == "withheld":
        return False
    if scale := outcome.summary.scale:
        return not scale.performance or standing.performance != scale.level_names[-1]
    top = len(outcome.scores(standing.skill) or (0, 1)) - 1
    return standing.level != top or line.result == "undetermined"


def misfit_notes(outcome: Outcome) -> list[str]:
    return [_MISFIT] if outcome.findings("misfit") else []


def header_of(outcome: Outcome) -> list[str]:
    skills = outcome.summary.skills
    estimate = "probability of mastery" if all(map(outcome.binary, skills)) else "estimate"
    if outcome.summary.scale:
        estimate = "scale score"
    return [outcome.noun if skills else "", "result", estimate, "how sure we are", "points earned"]


def shown_id(outcome: Outcome, id: str | None) -> str:
    """The ID; or `row 17`, which nobody takes for the student whose ID is 17."""
    return f"row {id}" if outcome.summary.id_column == "" else id or "no ID"


def sheet_of(outcome: Outcome, row: dict[str, Any], labels: Labels, about_model: list[str]) -> Sheet:
    """`about_model` is what `model_notes` gives."""
    if row["status"] != "ok":
        return Sheet([], [], [*misfit_notes(outcome), _NO_RESULT[row["status"]]])
    tied = f"; {row.get('undetermined') or ''}; "
    standings, lines, contrary = [], [], []
    for skill in outcome.summary.skills:
        standing = _standing(outcome, row, skill)
        undetermined = f"; {skill}; " in tied
        if not undetermined and _against_probability(outcome, standing):
            contrary.append(skill)
            if not _by_cutoff(outcome, skill):
                standing = standing._replace(level=None, confidence=None)
        standings.append(standing)
        lines.append(_line(outcome, standing, undetermined))
    if "class" in withheld_skills(outcome.summary.findings):
        lines.append(Line("latent class", "withheld", "", "the test cannot tell", ""))
    elif "class" in row:
        lines.append(
            Line("latent class", f"class {row['class']}", "", _how_sure(row["class_probability"]), "")
        )
    steps = [
        (labels[line.skill].label, labels[line.skill].next_step)
        for standing, line in zip(standings, lines, strict=False)
        if labels[line.skill].next_step and falls_short(outcome, standing, line)
    ]
    points = f"{row['points']} of {row['points_possible']}" if row.get("points_possible") else ""
    notes = [*misfit_notes(outcome), *about_model, *_notes(outcome, standings, contrary, labels)]
    return Sheet(standings, lines, notes, points, steps)
