"""The sections of a report that come from `diagnose`."""

from math import sqrt

import polars as pl

from gdmkit.description import ALL
from gdmkit.io.problems import counted
from gdmkit.reporting import item_charts
from gdmkit.reporting.canvas import svg
from gdmkit.reporting.checks import Checks
from gdmkit.reporting.page import (
    Block,
    Cell,
    Finding,
    Grid,
    Picture,
    Section,
    interval,
    opening,
    p_value,
    percent,
    rest,
    series,
    spelled,
)
from gdmkit.text import number

_MOST_ROWS, _FEWEST_ROWS, _MOST_PLOTS = 20, 5, 6
_NO_MISFIT = 5e-4
_CLOSE_FIT = 0.05
"""The usual limit of SRMSR and of RMSEA₂."""


def _leading(table: pl.DataFrame, file: str) -> tuple[pl.DataFrame, str]:
    """The flagged rows of a table that has them first, or else its worst few, and a note that says which."""
    flagged = int(table["flagged"].sum())
    shown = table.head(min(max(flagged, _FEWEST_ROWS), _MOST_ROWS))
    return shown, "Flagged rows are in bold." * bool(flagged) + rest(len(shown), flagged, file)


def _items(count: int, singular: str, plural: str) -> str:
    return f"{opening(spelled(count, 'item'))} {singular if count == 1 else plural}"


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
    pairs, note = _leading(checks.table("item_pairs"), "item_pairs.csv")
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


def item_fit(checks: Checks) -> Section:
    worst = item_charts.worst_items(checks)
    if worst["rmsd"][0] < _NO_MISFIT:
        text = "Every RMSD is 0, as it must be when a model has a parameter for each item in each class and "
        text += "is checked on the responses that it was fitted to. Judge it by the pairs of items instead."
        return Section("item-fit", "Item fit", [text])
    flagged = worst.filter("flagged")["item"].to_list()
    if flagged:
        finding = Finding(
            "caution",
            f"{_items(len(flagged), 'fits', 'fit')} poorly.",
            f"By RMSD: {series(flagged)}.",
        )
    else:
        finding = Finding(
            "good", "No item is flagged for misfit.", f"The largest RMSD is {number(worst['rmsd'][0])}."
        )
    shown, note = _leading(worst, "item_fit.csv")
    rows: list[list[str | Cell]] = [
        [
            Cell(row["item"], marked=bool(row["flagged"])),
            ("everybody" if row["group"] == ALL else row["group"]) * checks.grouped,
            number(row["examinees"], 0),
            *(number(row[name]) for name in ("rmsd", "md", "discrimination")),
        ]
        for row in shown.iter_rows(named=True)
    ]
    header = ["item", "in group", "examinees", "RMSD", "MD", "discrimination"]
    text = "RMSD is the typical gap between an item's observed and expected scores. MD is the mean gap: "
    text += "it is positive for an item that is easier than the model expects. An item is flagged if its "
    text += f"RMSD is above {checks.fit.large_rmsd:g}{' in any group' * checks.grouped}."
    caption = "The items that fit worst: observed against expected scores. Larger marks hold more examinees."
    if len(checks.table("item_splits")):
        caption += " Triangles split the examinees by a skill that the Q-matrix does not give the item: "
        caption += "if they lie far apart, the item may need it."
    blocks: list[Block] = [
        f"{finding.headline} {text}",
        Grid(header, rows, "The items that fit worst", note, words=2),
        Picture(svg(item_charts.item_fit(checks)), caption),
        Picture(
            svg(item_charts.item_quality(checks)),
            "Every item. Those low and to the right fit well and tell examinees apart.",
        ),
    ]
    return Section("item-fit", "Item fit", blocks, [finding])


def _needed(row: str, skills: list[str]) -> str:
    """The skills that a row of the Q-matrix names."""
    entries = [(skill, float(entry)) for skill, entry in zip(skills, row.split(), strict=True)]
    return (
        ", ".join(skill if entry == 1 else f"{skill} ({entry:g})" for skill, entry in entries if entry)
        or "none"
    )


def q_matrix(checks: Checks) -> Section | None:
    table = checks.table("q_validation")
    skills = [measure.name for measure in checks.fit.measures if measure.name != checks.fit.ability]
    if len(skills) < 2:
        return None
    if table.is_empty():
        return Section(
            "q-matrix",
            "The Q-matrix",
            [f"It was not validated. {checks.fit.reasons.get('q_validation', '')}"],
        )
    changed = table.filter("changed").sort("current_pvaf", nulls_last=True, maintain_order=True)
    text = "PVAF is the share of the variance in an item's success rates that a set of skills accounts for. "
    text += f"The suggestion is the fewest skills that pass {checks.fit.pvaf:g}."
    if changed.is_empty():
        finding = Finding("good", "The data suggest no change to the Q-matrix.")
        return Section("q-matrix", "The Q-matrix", [f"{finding.headline} {text}"], [finding])
    headline = f"The data suggest other skills for {spelled(len(changed), 'item')}."
    advice = "Chance alone adds skills to an item that discriminates little or that few examinees took, so "
    advice += "these are for subject experts to judge. q_suggested.csv can be fitted and compared."
    rows = [
        [
            row["item"],
            *(_needed(row[name], skills) for name in ("current", "suggested")),
            number(row["current_pvaf"]),
            number(row["pvaf"]),
        ]
        for row in changed.head(_MOST_ROWS).iter_rows(named=True)
    ]
    header = ["item", "skills now", "suggested", "PVAF now", "PVAF suggested"]
    grid = Grid(header, rows, note=rest(len(rows), len(changed), "q_validation.csv"), words=3)
    finding = Finding("caution", headline, f"Have experts review {series(changed['item'])}.")
    return Section("q-matrix", "The Q-matrix", [f"{headline} {text} {advice}", grid], [finding])


def _shifts(checks: Checks, name: str, text: str) -> tuple[list[Block], list[str]]:
    """The table of DIF or of drift, and the flagged items."""
    table = checks.table(name).sort(
        "flagged", "effect_size", descending=True, nulls_last=True, maintain_order=True
    )
    shown, note = _leading(table, f"{name}.csv")
    rows: list[list[str | Cell]] = [
        [
            Cell(row["item"], marked=bool(row["flagged"])),
            row.get("group") or "",
            number(row["effect_size"]),
            number(row["difference"]),
            number(row["statistic"], 1),
            number(row["df"], 0),
            p_value(row["adjusted_p"]),
        ]
        for row in shown.iter_rows(named=True)
    ]
    text += f" An item is flagged if its adjusted p is below {checks.fit.alpha:g} and its effect size, "
    text += f"a share of its highest score, is at least {checks.fit.min_effect:g}."
    header = ["item", "group", "effect size", "difference", "statistic", "df", "adjusted p"]
    flagged = table.filter("flagged")["item"].to_list()
    blocks: list[Block] = [text, Grid(header, rows, "The largest effects", note, words=2)]
    if flagged:
        caption = "The flagged items with the largest effects: observed against expected scores."
        blocks.append(Picture(svg(item_charts.item_fit(checks, flagged[:_MOST_PLOTS], split=False)), caption))
    return blocks, flagged


def dif(checks: Checks) -> Section | None:
    if not checks.grouped:
        return None
    text = "An item shows DIF when examinees with the same skills score differently in different groups."
    blocks, flagged = _shifts(checks, "dif", text)
    if flagged:
        headline = f"{_items(len(flagged), 'behaves', 'behave')} differently across groups."
        finding = Finding("caution", headline, f"By size of effect: {series(flagged)}.")
    else:
        finding = Finding("good", "No item is flagged for DIF between the groups.")
    return Section("dif", "Differential item functioning", blocks, [finding])


def drift(checks: Checks, new_sitting: bool) -> Section | None:
    """A model cannot drift from the responses that it was fitted to."""
    if not new_sitting:
        return None
    text = "An item has drifted when examinees with given skills no longer score as the frozen model expects."
    blocks, flagged = _shifts(checks, "drift", text)
    if flagged:
        headline = f"{_items(len(flagged), 'has', 'have')} drifted from the frozen model."
        finding = Finding("problem", headline, f"By size of effect: {series(flagged)}.")
    else:
        finding = Finding("good", "No item has drifted from the frozen model.")
    return Section("drift", "Drift", blocks, [finding])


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
