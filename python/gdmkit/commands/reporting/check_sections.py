"""The sections of a report on the fit of the model and of the examinees."""

from gdmkit.base import tables
from gdmkit.base.problems import counted
from gdmkit.commands.diagnostics import verdicts
from gdmkit.commands.reporting.checks import Checks, leading
from gdmkit.commands.reporting.page import Block, Section, interval
from gdmkit.results.text_table import Cell, Row, TextTable, number
from gdmkit.results.wording import p_value


def _sound_fit(checks: Checks) -> list[str]:
    figures = verdicts.fit_figures(checks.fit)
    if not figures or checks.findings("poor_fit"):
        return []
    if verdicts.fits_exactly(checks.fit):
        return [f"The model fits the responses. {figures}"]
    inexact = "" if checks.fit.p is None else ", though not exactly"
    return [f"The model fits closely{inexact}. {figures}"]


def model_fit(checks: Checks) -> Section:
    fit, sound = checks.fit, _sound_fit(checks)
    figures: dict[str, str | Cell] = {
        "SRMSR": number(fit.srmsr, 4),
        "by chance": number(fit.srmsr_by_chance, 4),
        "M₂": number(fit.m2, 1),
        "df": number(fit.df, 0),
        "p": p_value(fit.p),
        "RMSEA₂": interval(fit.rmsea2, fit.rmsea2_lower, fit.rmsea2_upper, 4),
    }
    note = f"SRMSR is the typical error in the correlations of the {counted(fit.pairs or 0, 'pair')} of "
    note += "items given together; beside it is what sampling alone would give."
    if fit.rmsea2 is not None:
        note += " RMSEA₂ has its 90% interval."
    blocks: list[Block] = [*sound, *(finding.text for finding in checks.findings("poor_fit"))]
    blocks += [
        f"{name} is missing. {fit.reasons[key]}"
        for key, name in (("srmsr", "SRMSR"), ("m2", "M₂"))
        if key in fit.reasons
    ]
    if verdicts.fit_figures(fit):
        blocks.append(TextTable(list(figures), [list(figures.values())], note=note, words=0))
    pairs, note = leading(checks.table(tables.ITEM_PAIRS), "item_pairs.csv")
    rows: list[Row] = [
        [
            Cell(f"{pair['item_1']} and {pair['item_2']}", marked=bool(pair["flagged"])),
            number(pair["examinees"], 0),
            *(number(pair[name]) for name in ("observed", "expected")),
            number(pair["z"], 1),
            p_value(pair["adjusted_p"]),
        ]
        for pair in pairs.iter_rows(named=True)
    ]
    if rows:
        header = ["items", "examinees", "observed correlation", "expected", "z", "adjusted p"]
        blocks.append(TextTable(header, rows, "The pairs of items that fit worst", note))
    return Section("model-fit", "Model fit", blocks, checks.findings("poor_fit", "item_pairs"), sound)


def person_fit(checks: Checks) -> Section | None:
    if not checks.fit.persons_tested:
        return None
    findings = checks.findings("odd_patterns")
    sound = f"Odd response patterns are not much commoner than chance. {verdicts.person_figures(checks.fit)}"
    text = (
        f"{findings[0].text if findings else sound} A flag marks responses that are unlikely under the "
        "model, as guessing, haste or copying would make them. It proves none of these. The flags are in "
        "person_fit.csv."
    )
    return Section("person-fit", "Person fit", [text], findings, [] if findings else [sound])
