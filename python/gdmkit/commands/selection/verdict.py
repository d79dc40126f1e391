"""Whether a choice stands: the selection on everybody, its check on held-out examinees, and the findings."""

import logging
from collections.abc import Iterator
from typing import NamedTuple

from gdmkit.base.errors import InputError
from gdmkit.base.findings import Finding, concern, look, note
from gdmkit.base.problems import counted, listing
from gdmkit.commands.selection.candidate import Candidate, fitted_afresh
from gdmkit.commands.selection.decisions import Decision
from gdmkit.commands.selection.held_out import FOLDS, Prediction, Split, predict, training_examinees
from gdmkit.commands.selection.search import Brief, Choice, choose
from gdmkit.design.compiled import Compiled
from gdmkit.estimation.identification import design_findings

log = logging.getLogger("gdmkit")

_FEWEST_HELD_OUT = 50
_FEWEST_HELD_OUT_PSUS = 5
_EXAMINEES_A_PARAMETER = 2
_ROUNDING = 1.0
"""Of BIC, between two fits of one model."""
_SURELY_REJECTED = 0.001


class Verdict(NamedTuple):
    proposed: Candidate
    decisions: list[Decision]
    prediction: Prediction | None
    findings: list[Finding]


def judge(given: Candidate, brief: Brief, split: Split) -> Verdict:
    if reason := _too_few(given, brief, split):
        if brief.skills:
            raise InputError(f"{reason} No Q-matrix can be found from so few.")
        return Verdict(given, [], None, [look("too_few_to_select", f"{reason} The given model is kept.")])
    choice = choose(given, brief)
    findings = list(_search_findings(choice))
    is_worse = choice.chosen.bic > given.bic + _ROUNDING and not brief.skills
    if is_worse:
        text = (
            f"The given model is kept: the search ended {choice.chosen.bic - given.bic:,.1f} above its BIC."
        )
        findings.append(note("given_model_best", text))
    keeps_given = is_worse or not (brief.skills or _is_changed(given, choice))

    log.info("Checking on a fifth of the examinees, who are held out")
    trained = fitted_afresh(training_examinees(given.cohort, split), given.search)
    rehearsed = trained if keeps_given else choose(trained, brief, logging.DEBUG).chosen
    prediction = predict(given.cohort, split, trained, rehearsed)
    if prediction.is_harmful:
        keeps_given = not brief.skills
        findings.append(_harm(prediction, keeps_given))
    if keeps_given:
        decisions = [decision._replace(selected=False) for decision in choice.decisions]
        return Verdict(given, decisions, prediction, [*findings, *_model_findings(given)])
    findings += [*_choice_findings(choice, brief), *_model_findings(choice.chosen)]
    return Verdict(choice.chosen, choice.decisions, prediction, findings)


def _is_changed(given: Candidate, choice: Choice) -> bool:
    return choice.chosen.description != given.description


def _too_few(given: Candidate, brief: Brief, split: Split) -> str | None:
    """Why the examinees are too few to decide, if they are."""
    if split.psus is not None and len(split.psus) < FOLDS * _FEWEST_HELD_OUT_PSUS:
        return (
            f"{counted(len(split.psus), 'PSU')} cannot show that a choice does no harm: it takes "
            f"{FOLDS * _FEWEST_HELD_OUT_PSUS}."
        )
    parameters = len(Compiled(brief.starting_model(given.description)).items.values)
    needed = max(FOLDS * _FEWEST_HELD_OUT, round(_EXAMINEES_A_PARAMETER * parameters * FOLDS / (FOLDS - 1)))
    if round(given.size.examinees) >= needed:
        return None
    who = "effective examinees" if given.cohort.census.weighted else "examinees"
    return (
        f"{given.size.examinees:,.0f} {who} are too few to decide. To choose among {parameters:,} item "
        f"parameters, and to check the choice on others, takes {needed:,}."
    )


def _harm(prediction: Prediction, keeps_given: bool) -> Finding:
    rival = "the given model" if keeps_given else "one skill"
    outcome = "The given model is kept." if keeps_given else "Do not rely on this Q-matrix."
    return look(
        "selection_harms",
        f"A choice made without {counted(prediction.examinees, 'examinee')} predicts them worse than {rival} "
        f"does. Their log penalty is {prediction.chosen:.4f} against {prediction.given:.4f}, and the "
        f"difference has a standard error of {prediction.se:.4f}. {outcome}",
    )


def _search_findings(choice: Choice) -> Iterator[Finding]:
    description = choice.chosen.description
    if choice.withheld:
        items = [description.items[item].name for item, _ in choice.withheld]
        skills = [description.skill_names[skill] for _, skill in choice.withheld]
        entries = [f"{item}:{skill}" for item, skill in zip(items, skills, strict=True)]
        yield look(
            "changes_withheld",
            f"The responses speak for changing the entries {listing(entries)} of Q, but these stay. That "
            "would cost a skill its meaning, or the model its identification.",
            dict.fromkeys(items),
        )
    if choice.lacked_errors:
        yield look(
            "no_wald_tests",
            "The model is too large for Wald tests, so no entry of Q was removed and no item simplified.",
        )


def _choice_findings(choice: Choice, brief: Brief) -> Iterator[Finding]:
    rejected = [
        decision.after
        for decision in choice.decisions
        if decision.what == "hierarchy" and decision.selected
        if decision.p is not None and decision.p < _SURELY_REJECTED
    ]
    if rejected:
        yield note(
            "inexact_prerequisites",
            f"BIC prefers {listing(rejected)}, but some examinees do have the skill without its prerequisite "
            f"(p < {_SURELY_REJECTED}). The proposed model gives nobody such a profile.",
        )
    if brief.skills:
        skills = choice.chosen.description.skill_names
        yield note(
            "unnamed_skills",
            "These skills come from the responses alone. They mean nothing until an expert reads the items.",
            skills,
        )
        if len(brief.skills) > 1 and len(skills) == brief.skills[-1]:
            yield look(
                "most_skills_best",
                f"{len(skills)} skills are the most that were tried, so more may fit better. Widen --skills.",
            )


def _model_findings(proposed: Candidate) -> Iterator[Finding]:
    yield from design_findings(proposed.compiled)
    if not proposed.estimate.converged:
        yield concern(
            "not_converged", "The fit of the proposed model has not converged. Raise --max-iterations."
        )
