"""The section of a report on whether the skills say more than one score does."""

from gdmkit.commands.reporting import clouds
from gdmkit.commands.reporting.canvas import svg
from gdmkit.commands.reporting.checks import Checks
from gdmkit.commands.reporting.outcome import Outcome
from gdmkit.commands.reporting.page import (
    Block,
    Cell,
    Finding,
    Grid,
    Picture,
    Section,
    model_name,
    opening,
    series,
    span,
    spelled,
)
from gdmkit.commands.reporting.spread import TOO_ALIKE, Spread, alike
from gdmkit.results.text_table import number

_MEASURED = {True: "the logit of its probability of mastery", False: "its posterior mean"}
_CLOSE_BIC = 6
"""A smaller difference is no strong evidence for either model."""


def _subject(outcome: Outcome | None, spread: Spread, model: str) -> tuple[str, bool]:
    """What the model has in place of one score, and whether that takes a plural."""
    classes = outcome.summary.settings.get("classes", 1) if outcome else 1
    if len(spread.skills) > 1:
        return spelled(len(spread.skills), outcome.noun if outcome else "skill"), True
    if classes > 1:
        return spelled(classes, "class", "classes"), True
    return f"this {model_name(model)}", False


def _comparison(outcome: Outcome | None, checks: Checks, spread: Spread) -> tuple[list[Block], list[Finding]]:
    fit, irt = checks.fit, checks.fit.irt
    if irt is None or fit.bic is None:
        if "irt" in fit.reasons and len(spread.skills) > 1:
            return [f"There is no comparison with one score. {fit.reasons['irt']}"], []
        return [], []
    (subject, plural), name = _subject(outcome, spread, fit.model), irt.model.upper()
    ours, theirs = number(fit.bic, 0), number(irt.bic, 0)
    if abs(fit.bic - irt.bic) < _CLOSE_BIC:
        headline = f"A {name} fits about as well as {subject} (BIC {theirs} against {ours})."
        finding = Finding(
            "caution", headline, "The responses do not show that more than one score is needed."
        )
    elif irt.bic < fit.bic:
        headline = f"A {name} fits better than {subject} (BIC {theirs} against {ours})."
        detail = "One continuous ability describes these responses better than this model does."
        finding = Finding("problem", headline, detail)
    else:
        verb = "fit" if plural else "fits"
        headline = f"{opening(subject)} {verb} better than a {name} (BIC {ours} against {theirs})."
        finding = Finding("good", headline, "The responses hold more than one score can describe." * plural)
    rows: list[list[str | Cell]] = [
        [
            label,
            number(own.log_likelihood, 2),
            number(own.parameters, 0),
            Cell(number(own.bic, 1), marked=best),
        ]
        for label, own, best in (
            (model_name(fit.model) + f", {subject}" * plural, fit, fit.bic <= irt.bic),
            (f"{model_name(irt.model)}, one ability", irt, irt.bic < fit.bic),
        )
    ]
    note = "The lower BIC is the better." + f" The {name} has not converged." * (not irt.converged)
    grid = Grid(["model", "log-likelihood", "parameters", "BIC"], rows, "Against one ability", note)
    return [f"{finding.headline} {finding.detail}", grid], [finding]


def _correlation_finding(spread: Spread, noun: str) -> Finding:
    pairs, closest = spread.among_skills, spread.too_alike
    detail = f"They correlate {span(pairs.values(), 'z.2f')} with each other"
    if spread.with_ability:
        detail += f", and {span(spread.with_ability.values(), 'z.2f')} with one ability"
    if not closest:
        return Finding("good", f"No two {noun}s correlate as highly as {TOO_ALIKE:.2f}.", f"{detail}.")
    if len(closest) == len(pairs):
        return Finding("caution", f"The {noun}s correlate too highly to be read separately.", f"{detail}.")
    named = series((f"{a} with {b} ({pairs[a, b]:.2f})" for a, b in closest), 3)
    return Finding(
        "caution",
        f"Some {noun}s correlate too highly to be read separately.",
        f"{detail}. The closest: {named}.",
    )


def _correlations(spread: Spread, note: str) -> Grid:
    names = list(spread.logit)
    numbered = len(names) > 6
    rows: list[list[str | Cell]] = []
    for at, y in enumerate(names):
        values = [spread.correlations.get((x, y)) for x in names[:-1]]
        cells = ["" if r is None else Cell(number(r, 2), marked=alike(r), shade=r**4) for r in values]
        rows += [[f"{at + 1}. " * numbered + y, *cells]] * (at > 0 or numbered)
    header = [str(at + 1) if numbered else name for at, name in enumerate(names[:-1])]
    return Grid(["", *header], rows, "Correlations", note)


def one_score(outcome: Outcome | None, checks: Checks | None, spread: Spread) -> Section | None:
    blocks, findings = _comparison(outcome, checks, spread) if checks else ([], [])
    noun = outcome.noun if outcome else "skill"
    if spread.among_skills:
        findings.append(_correlation_finding(spread, noun))
    elif len(spread.skills) > 1:
        blocks.append(f"The examinees are too few, or too alike, to show how the {noun}s correlate.")
    if spread.correlations:
        scales = {spread.logit[skill] for skill in spread.skills}
        measured = [words for logit, words in _MEASURED.items() if logit in scales]
        note = f"A {noun} is measured by {' or by '.join(measured)}. Values of {TOO_ALIKE:.2f} or more are "
        note += f"in bold. Each estimate borrows from the other {noun}s, so these are the correlations of "
        note += "what examinees are told, not of what they know."
        if checks is None and outcome and outcome.weighted:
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
    title = f"Do the {noun}s say more than one score?" if len(spread.skills) > 1 else "Against one score"
    return Section("one-score", title, blocks, findings) if blocks else None
