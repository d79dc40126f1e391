"""The findings that follow from the tests of `diagnose`. docs/findings.md gives their rules."""

from collections.abc import Callable
from math import sqrt
from typing import TYPE_CHECKING

import polars as pl

from gdmkit.base import tables
from gdmkit.base.findings import Finding, concern, look
from gdmkit.design.models import MODELS
from gdmkit.results.text_table import number
from gdmkit.results.wording import opening, p_value, percent, series, spelled

if TYPE_CHECKING:
    from gdmkit.commands.diagnostics.result import ModelFit

_CLOSE_FIT = 0.05
"""The usual limit of SRMSR and of RMSEA₂."""
_STRONG_EVIDENCE = 6
"""A smaller difference in BIC or AIC does not decide between two models."""


def verdicts(fit: "ModelFit", table: Callable[[tables.ResultFile], pl.DataFrame]) -> list[Finding]:
    findings = [
        *_one_ability(fit),
        *_model_fit(fit),
        *_pairs(fit, table(tables.ITEM_PAIRS)),
        *_persons(fit),
    ]
    if items := _flagged(table(tables.ITEM_FIT), "rmsd"):
        text = f"{_items(items, 'fits', 'fit')} poorly. By RMSD: {series(items)}."
        findings.append(look("poor_items", text, items))
    changed = table(tables.Q_VALIDATION).filter("changed")
    if items := changed.sort("current_pvaf", nulls_last=True, maintain_order=True)["item"].to_list():
        text = f"The data suggest other skills for {spelled(len(items), 'item')}. "
        findings.append(look("q_rows", f"{text}Have experts review {series(items)}.", items))
    if has_dif_table(fit) and (items := _flagged(table(tables.DIF), "effect_size")):
        text = f"{_items(items, 'behaves', 'behave')} differently across groups. "
        findings.append(look("dif", f"{text}By size of effect: {series(items)}.", items))
    if items := _flagged(table(tables.DRIFT), "effect_size"):
        text = f"{_items(items, 'has', 'have')} drifted from the frozen model. "
        findings.append(concern("drift", f"{text}By size of effect: {series(items)}.", items))
    return findings


def has_dif_table(fit: "ModelFit") -> bool:
    return len(fit.groups) > 1 and "dif" not in fit.reasons


def _flagged(table: pl.DataFrame, size: str) -> list[str]:
    """The items that are flagged in any group, the worst first."""
    flagged = table.filter("flagged").sort(size, descending=True, nulls_last=True, maintain_order=True)
    return flagged["item"].unique(maintain_order=True).to_list()


def _items(items: list[str], singular: str, plural: str) -> str:
    return f"{opening(spelled(len(items), 'item'))} {singular if len(items) == 1 else plural}"


def skills_of(fit: "ModelFit") -> list[str]:
    return [measure.name for measure in fit.measures if measure.name != fit.ability]


def against_ability(fit: "ModelFit") -> str:
    """What the model has in place of one score."""
    if (count := len(skills_of(fit))) < 2:
        return "this model"
    return spelled(count, "dimension" if MODELS[fit.model].family == "irt" else "skill")


def _one_ability(fit: "ModelFit") -> list[Finding]:
    """With few examinees BIC prefers one ability even to a true model of skills, so AIC must agree."""
    if (irt := fit.irt) is None or fit.bic <= irt.bic - _STRONG_EVIDENCE:
        return []
    rival = f"A {irt.model.upper()}"
    figures = f"(BIC {number(irt.bic, 0)} against {number(fit.bic, 0)})"
    aic_lead = 2 * (irt.log_likelihood - fit.log_likelihood + fit.parameters - irt.parameters)
    if min(fit.bic - irt.bic, aic_lead) >= _STRONG_EVIDENCE:
        text = (
            f"{rival} fits better than {against_ability(fit)} {figures}. One continuous ability describes "
            "these responses better than this model does."
        )
        return [concern("one_ability_better", text)]
    if fit.bic - irt.bic >= _STRONG_EVIDENCE:
        text = f"{rival} is preferred to {against_ability(fit)} by BIC alone, and not by AIC {figures}."
    elif irt.model == fit.model and irt.parameters == fit.parameters:
        return []  # The model is that one ability.
    else:
        text = f"{rival} fits about as well as {against_ability(fit)} {figures}."
    return [
        look("one_ability_close", f"{text} The responses do not show that more than one score is needed.")
    ]


def _srmsr_beyond_chance(fit: "ModelFit") -> float | None:
    """Few examinees take each pair of a matrix sample, so even the true model may exceed the limit."""
    if fit.srmsr is None:
        return None
    return sqrt(max(fit.srmsr**2 - (fit.srmsr_by_chance or 0) ** 2, 0))


def fits_exactly(fit: "ModelFit") -> bool:
    return fit.p is not None and fit.p >= fit.alpha


def fit_figures(fit: "ModelFit") -> str:
    """The figures of the whole model's fit in words; empty if it has none."""
    figures = {"SRMSR": fit.srmsr, "RMSEA₂": fit.rmsea2}
    text = series(f"{name} is {value:.3f}" for name, value in figures.items() if value is not None)
    if not text:
        return ""
    text += f"; up to {_CLOSE_FIT} counts as close."
    if fit.srmsr_by_chance and (fit.srmsr or 0) > _CLOSE_FIT:
        text += f" With sampling error taken out, SRMSR is {_srmsr_beyond_chance(fit):.3f}."
    if fit.p is not None:
        verdict = "does not reject" if fits_exactly(fit) else "rejects"
        p = f"= {p_value(fit.p)}" if fit.p >= 0.001 else p_value(fit.p)
        text += f" M₂ {verdict} an exact fit ({number(fit.m2, 1)} on {fit.df:,} df, p {p})."
    return text


def _model_fit(fit: "ModelFit") -> list[Finding]:
    if fits_exactly(fit) or max(_srmsr_beyond_chance(fit) or 0, fit.rmsea2 or 0) <= _CLOSE_FIT:
        return []
    return [look("poor_fit", f"The model does not fit closely. {fit_figures(fit)}")]


def _pairs(fit: "ModelFit", pairs: pl.DataFrame) -> list[Finding]:
    flagged = pairs.filter("flagged")
    if not fit.pairs_flagged or flagged.is_empty():
        return []
    worst, count = flagged.row(0, named=True), fit.pairs_flagged
    text = (
        f"{opening(spelled(count, 'pair'))} of items {'is' if count == 1 else 'are'} not related as the "
        f"model expects. The worst of {fit.pairs:,} is {worst['item_1']} with {worst['item_2']}: they "
        f"correlate {worst['observed']:z.2f}, not {worst['expected']:z.2f}."
    )
    items = dict.fromkeys(item for pair in flagged.select("item_1", "item_2").iter_rows() for item in pair)
    return [look("item_pairs", text, items)]


def person_figures(fit: "ModelFit") -> str:
    share = percent(fit.persons_flagged / fit.persons_tested, 1)
    return f"Person fit flags {share} of {fit.persons_tested:,}, where {100 * fit.alpha:g}% is expected."


def _persons(fit: "ModelFit") -> list[Finding]:
    if not fit.persons_tested:
        return []
    # Beyond three standard errors of chance, and by enough to matter in a large sample.
    margin = max(3 * sqrt(fit.alpha * (1 - fit.alpha) / fit.persons_tested), fit.alpha / 5)
    if fit.persons_flagged / fit.persons_tested <= fit.alpha + margin:
        return []
    return [look("odd_patterns", f"Odd response patterns are commoner than chance. {person_figures(fit)}")]
