"""The section of a report on how far classifications and scores can be trusted."""

import polars as pl

from gdmkit.commands.reporting import charts
from gdmkit.commands.reporting.canvas import svg
from gdmkit.commands.reporting.fit_sections import estimates_grid
from gdmkit.commands.reporting.outcome import Outcome
from gdmkit.commands.reporting.page import (
    Block,
    Cell,
    Finding,
    Grid,
    Picture,
    Section,
    interval,
    percent,
    series,
    span,
)
from gdmkit.design.description import ALL
from gdmkit.measures.index_findings import WEAK_KAPPA
from gdmkit.results.text import INDICES, LEGEND, targets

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


def _trust_findings(outcome: Outcome) -> list[Finding]:
    accuracy, retest = outcome.overall("accuracy"), outcome.overall("consistency", "cui")
    skills, findings = [skill for skill in outcome.summary.skills if skill in accuracy], []
    weak = [skill for skill, kappa in outcome.overall("kappa").items() if kappa < WEAK_KAPPA]
    if skills:
        subject = "Each skill" if len(skills) > 1 else "The skill"
        right = span((accuracy[skill] for skill in skills), ".0%")
        headline = f"{subject} is classified correctly for {right} of examinees."
        detail = (
            f"The whole profile is right for {percent(accuracy['profile'])}. "
            if len(skills) > 1 and "profile" in accuracy
            else ""
        )
        if agreeing := [retest[skill] for skill in skills if skill in retest]:
            detail += f"A second sitting would agree on a skill for {span(agreeing, '.0%')}. "
        if classified := [share for skill, share in outcome.overall("classified").items() if skill in skills]:
            detail += (
                f"These figures are of the {span(classified, '.0%')} outside the region of indifference."
            )
        findings.append(Finding("plain" if weak else "good", headline, detail))
    if weak:
        headline = f"Too weakly measured to report for individuals: {series(weak)}."
        findings.append(
            Finding("problem", headline, f"The agreement with the true level is below κ = {WEAK_KAPPA}.")
        )
    if "class" in accuracy:
        detail = f"A second sitting would agree for {percent(retest['class'])}." if "class" in retest else ""
        findings.append(
            Finding(
                "plain", f"The latent class is right for {percent(accuracy['class'])} of examinees.", detail
            )
        )
    if reliability := outcome.overall("reliability", "eap"):
        low = min(reliability.values()) < _DEPENDABLE
        detail = f"Scores reported to individuals are commonly asked to reach {_DEPENDABLE}." * low
        headline = f"The scores have a reliability of {span(reliability.values())}."
        findings.append(Finding("caution" if low else "good", headline, detail))
    return findings


def _index_grid(outcome: Outcome, columns: dict[str, tuple[str, str]], title: str, note: str) -> Grid:
    rows = outcome.indices.filter(group=ALL).select("target", "index", "method", "estimate", "lower", "upper")
    cells = {row[:3]: interval(*row[3:]) for row in rows.iter_rows()}
    lines: list[list[str | Cell]] = [
        [target, *(cells.get((target, *key), "") for key in columns.values())]
        for target in targets(outcome.summary, outcome.indices)
    ]
    return Grid(["", *columns], [line for line in lines if any(line[1:])], title, note)


def _by_group(outcome: Outcome) -> list[Block]:
    index = "reliability" if outcome.continuous else "accuracy"
    named = pl.col("target").is_in(targets(outcome.summary, outcome.indices))
    table = outcome.indices.filter(named, pl.col("method") != "cui", index=index).rename(
        {"target": "measure"}
    )
    if len(outcome.summary.groups) < 2 or table.is_empty():
        return []
    return [estimates_grid(outcome, table, f"{index.capitalize()} by group")]


def indices(outcome: Outcome) -> Section | None:
    summary, settings = outcome.summary, outcome.summary.settings
    if outcome.indices.is_empty():
        return None
    text = f"The indices take the model as true. Their 95% intervals come from the {summary.intervals}."
    if summary.command == "fit" and not settings.get("bootstrap"):
        text += " They are therefore too narrow; a fit with `--bootstrap` allows for the parameters' error."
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
    note = " ".join(LEGEND.get(headline.header[at], "") for at in headline.kept)
    if summary.cui_draws:
        note += (
            f" Cui's indices were simulated with {summary.cui_draws:,} examinees, who retake the same items."
        )
    blocks.append(_index_grid(outcome, INDICES, "Indices", note))
    note = "Sensitivity is the share of masters classified as such; specificity is the same for non-masters."
    if outcome.overall("sensitivity"):
        blocks.append(_index_grid(outcome, _SKILL_INDICES, "Errors in each direction", note))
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
    return Section("indices", title, blocks, _trust_findings(outcome))
