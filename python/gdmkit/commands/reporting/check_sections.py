"""The sections of a report on the fit of the model and of the examinees."""

from math import sqrt

from gdmkit.base import tables
from gdmkit.base.problems import counted
from gdmkit.commands.reporting.checks import Checks, leading
from gdmkit.commands.reporting.page import (
    Block,
    Cell,
    Finding,
    Grid,
    Section,
    interval,
    opening,
    p_value,
    percent,
    series,
    spelled,
)
from gdmkit.results.text_table import number

_CLOSE_FIT = 0.05
"""The usual limit of SRMSR and of RMSEA₂."""


def _overall_finding(checks: Checks) -> Finding | None:
    fit = checks.fit
    figures = {
        name: value for name, value in (("SRMSR", fit.srmsr), ("RMSEA₂", fit.rmsea2)) if value is not None
    }
    if not figures:
        return None
    detail = series(f"{name} is {value:.3f}" for name, value in figures.items())
    detail += f"; up to {_CLOSE_FIT} counts as close."
    if fit.srmsr and fit.srmsr_by_chance and fit.srmsr > _CLOSE_FIT:
        # Few examinees take each pair of a matrix sample, so even the true model may exceed the limit.
        figures["SRMSR"] = beyond = sqrt(max(fit.srmsr**2 - fit.srmsr_by_chance**2, 0))
        detail += f" With sampling error taken out, SRMSR is {beyond:.3f}."
    close, exact = max(figures.values()) <= _CLOSE_FIT, fit.p is not None and fit.p >= fit.alpha
    if fit.p is not None:
        verdict = "does not reject" if exact else "rejects"
        test = f"{number(fit.m2, 1)} on {fit.df:,} df, p {'= ' * (fit.p >= 0.001)}{p_value(fit.p)}"
        detail += f" M₂ {verdict} an exact fit ({test})."
    if exact:
        return Finding("good", "The model fits the responses.", detail)
    if close:
        return Finding(
            "good", "The model fits closely" + ", though not exactly" * (fit.p is not None) + ".", detail
        )
    return Finding("caution", "The model does not fit closely.", detail)


def model_fit(checks: Checks) -> Section:
    fit = checks.fit
    findings = list(filter(None, [_overall_finding(checks)]))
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
    note += " RMSEA₂ has its 90% interval." * (fit.rmsea2 is not None)
    blocks: list[Block] = [f"{finding.headline} {finding.detail}" for finding in findings]
    blocks += [
        f"{name} is missing. {fit.reasons[key]}"
        for key, name in (("srmsr", "SRMSR"), ("m2", "M₂"))
        if key in fit.reasons
    ]
    if findings:
        blocks.append(Grid(list(figures), [list(figures.values())], note=note, words=0))
    pairs, note = leading(checks.table(tables.ITEM_PAIRS), "item_pairs.csv")
    rows: list[list[str | Cell]] = [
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
        blocks.append(Grid(header, rows, "The pairs of items that fit worst", note))
    if fit.pairs_flagged and rows:
        count, worst = fit.pairs_flagged, pairs.row(0, named=True)
        verb = "is" if count == 1 else "are"
        headline = f"{opening(spelled(count, 'pair'))} of items {verb} not related as the model expects."
        detail = f"The worst of {fit.pairs:,} is {worst['item_1']} with {worst['item_2']}: they correlate "
        findings.append(
            Finding("caution", headline, f"{detail}{worst['observed']:z.2f}, not {worst['expected']:z.2f}.")
        )
    return Section("model-fit", "Model fit", blocks, findings)


def person_fit(checks: Checks) -> Section | None:
    tested, flagged, alpha = checks.fit.persons_tested, checks.fit.persons_flagged, checks.fit.alpha
    if not tested:
        return None
    # Beyond three standard errors of chance, and by enough to matter in a large sample.
    excess = flagged / tested > alpha + max(3 * sqrt(alpha * (1 - alpha) / tested), alpha / 5)
    headline = (
        "Odd response patterns are commoner than chance."
        if excess
        else "Odd response patterns are not much commoner than chance."
    )
    detail = (
        f"Person fit flags {percent(flagged / tested, 1)} of {tested:,}, where {100 * alpha:g}% is expected."
    )
    text = f"{headline} {detail} A flag marks responses that are unlikely under the model, as guessing, "
    text += "haste or copying would make them. It proves none of these. The flags are in person_fit.csv."
    return Section(
        "person-fit", "Person fit", [text], [Finding("caution" if excess else "good", headline, detail)]
    )
