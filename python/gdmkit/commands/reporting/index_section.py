"""The section of a report on how far classifications and scores can be trusted."""

from typing import Any

import polars as pl

from gdmkit.base.findings import (
    Finding,
    withheld_skills,
)
from gdmkit.commands.reporting import charts
from gdmkit.commands.reporting.canvas import svg
from gdmkit.commands.reporting.fit_sections import estimates_grid
from gdmkit.commands.reporting.outcome import Outcome
from gdmkit.commands.reporting.page import Block, Picture, Section, interval
from gdmkit.design.description import ALL
from gdmkit.measures.index_findings import WEAK_KAPPA, kappas
from gdmkit.measures.indices import JOHNSON_SINHARAY
from gdmkit.results.text import INDICES, LEGEND, targets
from gdmkit.results.text_table import Row, TextTable
from gdmkit.results.wording import percent, series, span

_SKILL_INDICES = {
    "sensitivity": ("sensitivity", "wang"),
    "specificity": ("specificity", "wang"),
    "accuracy without the test": ("baseline_accuracy", "wang"),
}
_RULES = {
    "map": "Each examinee is assigned the most probable profile.",
    "marginal": "Each examinee is classified skill by skill.",
    "mle": "Each examinee is assigned the profile under which the responses are likeliest.",
}
_DEPENDABLE = 0.8
"""The reliability that is commonly asked of scores reported to individuals."""
_CODES = ("unidentified", "weak", "weak_in_sitting", "few_examinees", "empty_indices")
_DOUBTS = (
    "few_examinees",
    "small_groups",
    "incomplete_q",
    "one_start_best",
    "weak_in_sitting",
    "poor_fit",
    "untold_accuracy",
)
"""Beside the concerns, the findings under which no figure of this section is called sound."""


def _rate(row: dict[str, Any]) -> str:
    """An index, or its interval where the data cannot tell more."""
    if row["estimate"] is not None:
        return percent(row["estimate"])
    return f"between {row['lower']:.0%} and {row['upper']:.0%}"


def _lowest_group(rows: pl.DataFrame, form: str) -> str:
    """Of all the groups, shown or not."""
    groups = rows.filter(pl.col("group") != ALL).drop_nulls("estimate")
    if groups["group"].n_unique() < 2:
        return ""
    lowest = groups.sort("estimate", maintain_order=True).row(0, named=True)
    return (
        f"The lowest in any group is {lowest['estimate']:{form}}, for {lowest['target']} in group "
        f"{lowest['group']}."
    )


def _hit_rates(outcome: Outcome, skills: list[str]) -> str:
    """How often these skills are classified correctly; empty if the run cannot say."""
    accuracy = outcome.leading("accuracy")
    overall = accuracy.filter(group=ALL).drop_nulls("lower")
    rows = {row["target"]: row for row in overall.iter_rows(named=True)}
    known = [skill for skill in skills if skill in rows and rows[skill]["estimate"] is not None]
    sentences = []
    if known:
        subject = "Each skill" if len(known) > 1 else "The skill"
        if len(known) < len(outcome.summary.skills):
            subject = f"Each of {series(known)}" if len(known) > 1 else known[0]
        right = span((rows[skill]["estimate"] for skill in known), ".0%")
        sentences.append(f"{subject} is classified correctly for {right} of examinees.")
    for skill in skills:
        if skill in rows and skill not in known:
            sentences.append(f"The hit rate of {skill} lies {_rate(rows[skill])}.")
    if not sentences:
        return ""
    if len(skills) == len(outcome.summary.skills) > 1 and "profile" in rows:
        sentences.append(f"The whole profile is right for {_rate(rows['profile'])}.")
    retest = outcome.leading_overall("consistency")
    if agreeing := [retest[skill] for skill in skills if skill in retest]:
        sentences.append(f"A second sitting would agree on a skill for {span(agreeing, '.0%')}.")
    sentences.append(_lowest_group(accuracy.filter(pl.col("target").is_in(known)), ".0%"))
    if classified := [share for skill, share in outcome.overall("classified").items() if skill in skills]:
        sentences.append(
            f"These figures are of the {span(classified, '.0%')} outside the region of indifference."
        )
    return " ".join(filter(None, sentences))


def _class_rate(outcome: Outcome) -> list[str]:
    accuracy, retest = outcome.leading_overall("accuracy"), outcome.leading_overall("consistency")
    if "class" not in accuracy or "class" in withheld_skills(outcome.summary.findings):
        return []
    text = f"The latent class is right for {percent(accuracy['class'])} of examinees."
    if "class" in retest:
        text += f" A second sitting would agree for {percent(retest['class'])}."
    return [text]


def _reliability(outcome: Outcome, traits: list[str]) -> tuple[str, bool]:
    """What is said of the traits' reliabilities, and whether all are dependable."""
    rows = outcome.indices.filter(pl.col("target").is_in(traits), index="reliability")
    overall = rows.filter(group=ALL)["estimate"].drop_nulls().to_list()
    if not overall:
        return "", False
    sentences = [f"The scores have a reliability of {span(overall)}.", _lowest_group(rows, ".2f")]
    dependable = min(overall) >= _DEPENDABLE
    if not dependable:
        sentences.append(f"Scores reported to individuals are commonly asked to reach {_DEPENDABLE}.")
    return " ".join(filter(None, sentences)), dependable


def _verdicts(outcome: Outcome, diagnosed: list[Finding]) -> tuple[list[str], list[str]]:
    """What is sound, and what is a mere result. Neither speaks of a skill that is withheld."""
    findings = [*outcome.summary.findings, *diagnosed]
    withheld = withheld_skills(findings)
    skills = [skill for skill in outcome.summary.skills if skill not in withheld]
    if outcome.continuous:
        text, high = _reliability(outcome, skills)
    else:
        text = _hit_rates(outcome, skills)
        estimated = outcome.leading_overall("accuracy")
        kappa = kappas(outcome.indices)
        high = all(skill in estimated and kappa.get(skill, 0) >= WEAK_KAPPA for skill in skills)
    if not text:
        return [], _class_rate(outcome)
    if high and not any(finding.severity == "concern" or finding.code in _DOUBTS for finding in findings):
        return [text], _class_rate(outcome)
    return [], [text, *_class_rate(outcome)]


def _index_grid(outcome: Outcome, columns: dict[str, tuple[str, str]], title: str, note: str) -> TextTable:
    rows = outcome.indices.filter(group=ALL).select("target", "index", "method", "estimate", "lower", "upper")
    cells = {row[:3]: interval(*row[3:]) for row in rows.iter_rows()}
    lines: list[Row] = [
        [target, *(cells.get((target, *key), "") for key in columns.values())]
        for target in targets(outcome.summary, outcome.indices)
    ]
    return TextTable(["", *columns], [line for line in lines if any(line[1:])], title, note)


def _by_group(outcome: Outcome) -> list[Block]:
    index = "reliability" if outcome.continuous else "accuracy"
    rows = outcome.indices.filter(index=index) if outcome.continuous else outcome.leading(index)
    table = rows.filter(pl.col("target").is_in(targets(outcome.summary, outcome.indices)))
    table = table.rename({"target": "measure"})
    if table["group"].n_unique() < 2:
        return []
    return [estimates_grid(outcome, table, f"{index.capitalize()} by group")]


def indices(outcome: Outcome, diagnosed: list[Finding]) -> Section | None:
    summary, settings = outcome.summary, outcome.summary.settings
    if outcome.indices.is_empty():
        return None
    text = f"The indices take the model as true. Their 95% intervals come from the {summary.intervals}."
    if summary.intervals == "none":
        text = "The indices take the model as true. Their error is unknown, so no interval narrows them."
    elif outcome.fitted and summary.intervals.endswith("taken as known"):
        text += " They are therefore too narrow; a new fit allows for the parameters' error."
    if "profile" in outcome.columns:
        text = f"{_RULES.get(settings.get('rule', ''), '')} {text}"
        if cutoffs := settings.get("cutoff"):
            text += f" The cut-offs are {series(f'{cut:g} for {skill}' for skill, cut in cutoffs.items())}."
        if width := settings.get("indifference"):
            text += f" A probability within {width:g} of the cut-off is left unclassified."
    blocks: list[Block] = [text]
    if outcome.overall("accuracy"):
        caption = "How often a classification is right, and how often a second sitting would repeat it."
        if outcome.overall("baseline_accuracy"):
            caption += " The bar is what the test adds to giving everybody the commonest level."
        blocks.append(Picture(svg(charts.accuracy(outcome)), caption))
    headline = _index_grid(outcome, INDICES, "", "")
    note = " ".join(LEGEND.get(name, "") for name in headline.filled().header)
    if summary.cui_draws:
        note += (
            f" Cui's indices were simulated with {summary.cui_draws:,} examinees, who retake the same items."
        )
    blocks.append(_index_grid(outcome, INDICES, "Indices", note))
    note = "Sensitivity is the share of masters classified as such; specificity is the same for non-masters."
    if outcome.continuous:
        note = "Sensitivity is the share above a cut who are placed above it; specificity is the same below."
    if outcome.overall("sensitivity"):
        blocks.append(_index_grid(outcome, _SKILL_INDICES, "Errors in each direction", note))
    if outcome.overall("accuracy", JOHNSON_SINHARAY):
        columns = {index: (index, JOHNSON_SINHARAY) for index in ("accuracy", "consistency")}
        note = "They estimate what Cui's indices do, from the posteriors and with no simulation."
        blocks.append(_index_grid(outcome, columns, "Johnson and Sinharay's indices", note))
    blocks += _by_group(outcome)
    if outcome.continuous:
        caption = "The examinees' scores, and how uncertain a score is at each place on the scale."
    else:
        caption = "The share of examinees at each value. A sure test leaves few in the middle."
    blocks.append(Picture(svg(charts.certainty(outcome)), caption))
    title = (
        "How far the scores can be trusted"
        if outcome.continuous
        else "How far the classifications can be trusted"
    )
    return Section("indices", title, blocks, outcome.findings(*_CODES), *_verdicts(outcome, diagnosed))
