"""The section of a report on whether the skills say more than one score does."""

from gdmkit.commands.diagnostics.result import IrtFit, ModelFit
from gdmkit.commands.diagnostics.verdicts import against_ability
from gdmkit.commands.reporting import clouds
from gdmkit.commands.reporting.canvas import svg
from gdmkit.commands.reporting.checks import Checks
from gdmkit.commands.reporting.outcome import Outcome
from gdmkit.commands.reporting.page import Block, Picture, Section, model_name
from gdmkit.commands.reporting.spread import Spread, alike_findings
from gdmkit.measures.correlations import TOO_ALIKE, alike_skills, too_alike
from gdmkit.results.text_table import Cell, Row, TextTable, number
from gdmkit.results.wording import opening, span, spelled

_MEASURED = {True: "the logit of its probability of mastery", False: "its posterior mean"}
_CODES = ("one_ability_better", "one_ability_close")
_MOST_NAMED = 6


def _comparison(checks: Checks, several: bool, classes: int) -> tuple[list[Block], list[str]]:
    """The blocks that set the model against one ability, and the verdict if it is sound."""
    fit, irt = checks.fit, checks.fit.irt
    if irt is None:
        if "irt" in fit.reasons and several:
            return [f"There is no comparison with one score. {fit.reasons['irt']}"], []
        return [], []
    subject, rival = against_ability(fit), irt.model.upper()
    texts = [finding.text for finding in checks.findings(*_CODES)]
    sound = []
    if not texts and fit.bic < irt.bic:
        better = f"better than a {rival} (BIC {number(fit.bic, 0)} against {number(irt.bic, 0)})."
        if several:
            sound.append(
                f"{opening(subject)} fit {better} The responses hold more than one score can describe."
            )
        else:
            sound.append(f"{opening(subject)} fits {better}")
    label = model_name(fit.model)
    if several:
        label += f", {subject}"
    elif classes > 1:
        label += f", {spelled(classes, 'class', 'classes')}"
    models: dict[str, ModelFit | IrtFit] = {label: fit, f"{model_name(irt.model)}, one ability": irt}
    rows: list[Row] = [
        [
            label,
            number(model.log_likelihood, 2),
            number(model.parameters, 0),
            Cell(number(model.bic, 1), marked=model.bic == min(fit.bic, irt.bic)),
        ]
        for label, model in models.items()
    ]
    note = "The lower BIC is the better."
    if not irt.converged:
        note += f" The {rival} has not converged."
    table = TextTable(["model", "log-likelihood", "parameters", "BIC"], rows, "Against one ability", note)
    return [*texts, *sound, table], sound


def _correlation_text(spread: Spread, noun: str) -> str:
    text = f"The {noun}s correlate {span(spread.among_skills.values(), 'z.2f')} with each other"
    if spread.with_ability:
        text += f", and {span(spread.with_ability.values(), 'z.2f')} with one ability"
    return f"{text}."


def _correlations(spread: Spread, note: str) -> TextTable:
    names = list(spread.logit)
    numbered = len(names) > _MOST_NAMED
    rows: list[Row] = []
    for at, y in enumerate(names, 1):
        values = [spread.correlations.get((x, y)) for x in names[:-1]]
        cells = ["" if r is None else Cell(number(r, 2), marked=too_alike(r), shade=r**4) for r in values]
        rows.append([f"{at}. {y}" if numbered else y, *cells])
    header = [str(at) if numbered else name for at, name in enumerate(names[:-1], 1)]
    return TextTable(["", *header], rows if numbered else rows[1:], "Correlations", note)


def one_score(outcome: Outcome | None, checks: Checks | None, spread: Spread) -> Section | None:
    several = len(spread.skills) > 1
    classes = outcome.summary.settings.get("classes", 1) if outcome else 1
    blocks, sound = _comparison(checks, several, classes) if checks else ([], [])
    noun = outcome.noun if outcome else "skill"
    alike = alike_findings(outcome) if outcome else alike_skills(spread.among_skills, continuous=False)
    results = []
    if spread.among_skills:
        text = _correlation_text(spread, noun)
        if alike or any(map(too_alike, spread.among_skills.values())):
            results.append(text)
        else:
            sound.append(f"No two {noun}s correlate as highly as {TOO_ALIKE:.2f}. {text}")
    elif several:
        blocks.append(f"The examinees are too few, or too alike, to show how the {noun}s correlate.")
    if spread.correlations:
        scales = {spread.logit[skill] for skill in spread.skills}
        measured = [words for logit, words in _MEASURED.items() if logit in scales]
        note = f"A {noun} is measured by {' or by '.join(measured)}. Values of {TOO_ALIKE:.2f} or more are "
        note += f"in bold. Each estimate borrows from the other {noun}s, so these are the correlations of "
        note += "what examinees are told, not of what they know."
        if checks is None and outcome and outcome.weighted and outcome.summary.skill_correlations is None:
            note += " Every row of the examinee table counts once here, whatever its weight."
        blocks.append(_correlations(spread, note))
    if spread.among_skills:
        caption = f"{noun.capitalize()} against {noun}; darker cells hold more examinees. "
        caption += "In a narrow band, the two rank examinees alike."
        if len(spread.skills) > clouds.MOST_SKILLS:
            caption += f" Only the {clouds.MOST_SKILLS} most correlated are shown."
        blocks.append(Picture(svg(clouds.skill_against_skill(spread)), caption))
    if spread.with_ability:
        caption = f"Each {noun} against the ability of the one-dimensional model. "
        caption += "The narrower the band, the less it adds to that one score."
        blocks.append(Picture(svg(clouds.skill_against_ability(spread)), caption))
    if not blocks:
        return None
    title = f"Do the {noun}s say more than one score?" if several else "Against one score"
    findings = [*(checks.findings(*_CODES) if checks else ()), *alike]
    return Section("one-score", title, blocks, findings, sound, results)
