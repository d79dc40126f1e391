"""The sections of a report on single items: their fit, their Q rows, DIF and drift."""

from typing import NamedTuple

import polars as pl

from gdmkit.base import tables
from gdmkit.commands.diagnostics.verdicts import skills_of
from gdmkit.commands.reporting import item_charts
from gdmkit.commands.reporting.canvas import svg
from gdmkit.commands.reporting.checks import MOST_ROWS, Checks, leading
from gdmkit.commands.reporting.page import Block, Picture, Section, rest
from gdmkit.design.description import ALL
from gdmkit.results.text_table import Cell, Row, TextTable, number
from gdmkit.results.wording import p_value, span

_MOST_PLOTS = 6
_NO_MISFIT = 5e-4


class _Shift(NamedTuple):
    file: tables.ResultFile
    title: str
    meaning: str
    sound: str


_SHIFTS = {
    "dif": _Shift(
        tables.DIF,
        "Differential item functioning",
        "An item shows DIF when examinees with the same skills score differently in different groups.",
        "No item is flagged for DIF between the groups.",
    ),
    "drift": _Shift(
        tables.DRIFT,
        "Drift",
        "An item has drifted when examinees with given skills no longer score as the frozen model expects.",
        "No item has drifted from the frozen model.",
    ),
}


def item_fit(checks: Checks) -> Section:
    worst = item_charts.worst_items(checks)
    if (largest := worst["rmsd"][0]) < _NO_MISFIT:
        text = "Every RMSD is 0, as it must be when a model has a parameter for each item in each class and "
        text += "is checked on the responses that it was fitted to. Judge it by the pairs of items instead."
        return Section("item-fit", "Item fit", [text])
    findings = checks.findings("poor_items")
    sound = []
    if not findings:
        chance = ", but of too few examinees to tell from chance" if largest > checks.fit.large_rmsd else ""
        sound.append(f"No item is flagged for misfit. The largest RMSD is {largest:.3f}{chance}.")
    shown, note = leading(worst, tables.ITEM_FIT.name)
    rows: list[Row] = []
    for row in shown.iter_rows(named=True):
        group = "everybody" if row["group"] == ALL else row["group"]
        rows.append(
            [
                Cell(row["item"], marked=bool(row["flagged"])),
                group if checks.grouped else "",
                number(row["examinees"], 0),
                *(number(row[name]) for name in ("rmsd", "md", "discrimination")),
            ]
        )
    header = ["item", "in group", "examinees", "RMSD", "MD", "discrimination"]
    text = "RMSD is the typical gap between an item's observed and expected scores. MD is the mean gap: "
    text += "it is positive for an item that is easier than the model expects. An item is flagged if its "
    text += f"RMSD is above {checks.fit.large_rmsd:g}{' in any group' if checks.grouped else ''}"
    text += ", unless the examinees are so few that chance could explain it."
    caption = "The items that fit worst: observed against expected scores. Larger marks hold more examinees."
    if len(checks.table(tables.ITEM_SPLITS)):
        caption += " Triangles split the examinees by a skill that the Q-matrix does not give the item: "
        caption += "if they lie far apart, the item may need it."
    blocks: list[Block] = [
        f"{findings[0].text if findings else sound[0]} {text}",
        TextTable(header, rows, "The items that fit worst", note, words=2),
        *_by_totals(checks),
        Picture(svg(item_charts.item_fit(checks)), caption),
        Picture(
            svg(item_charts.item_quality(checks)),
            "Every item. Those low and to the right fit well and tell examinees apart.",
        ),
    ]
    return Section("item-fit", "Item fit", blocks, findings, sound)


def _by_totals(checks: Checks) -> list[Block]:
    """S-X², infit and outfit, which a model of one trait has."""
    table = checks.table(tables.ITEM_FIT).filter(group=ALL)
    if "s_x2" not in table.columns:
        return []
    excess = (pl.col("s_x2") - pl.col("s_x2_df")) / pl.col("s_x2_df").sqrt()
    ordered = table.sort(
        excess, (pl.col("infit") - 1).abs(), descending=True, nulls_last=True, maintain_order=True
    )
    rejected = pl.col("s_x2_p") < checks.fit.alpha / pl.col("s_x2_p").count()
    ordered = ordered.with_columns(flagged=rejected.fill_null(False))
    shown, note = leading(ordered, tables.ITEM_FIT.name)
    rows: list[Row] = [
        [
            Cell(row["item"], marked=row["flagged"]),
            number(row["s_x2"], 1),
            number(row["s_x2_df"], 0),
            p_value(row["s_x2_p"]),
            number(row["infit"], 2),
            number(row["outfit"], 2),
        ]
        for row in shown.iter_rows(named=True)
    ]
    text = (
        f"Infit runs from {span(table['infit'])} and outfit from {span(table['outfit'])}; both are 1 under "
    )
    text += "the model. "
    if reason := checks.fit.reasons.get("s_x2"):
        text += f"S-X² was not computed. {reason}"
    else:
        text += "S-X² compares an item's scores with the model's among the examinees of each total. At "
        text += (
            f"Bonferroni's level it rejects {ordered['flagged'].sum():,} of {table['s_x2'].count():,}. With "
        )
        text += "many examinees it rejects any model, so judge the size of a misfit by its RMSD."
    header = ["item", "S-X²", "df", "p", "infit", "outfit"]
    return [text, TextTable(header, rows, "S-X² and the mean squares of the worst items", note)]


def _needed(row: str, skills: list[str]) -> str:
    """The skills that a row of the Q-matrix names."""
    entries = [(skill, float(entry)) for skill, entry in zip(skills, row.split(), strict=True)]
    names = (skill if entry == 1 else f"{skill} ({entry:g})" for skill, entry in entries if entry)
    return ", ".join(names) or "none"


def q_matrix(checks: Checks) -> Section | None:
    table, skills = checks.table(tables.Q_VALIDATION), skills_of(checks.fit)
    if len(skills) < 2:
        return None
    if table.is_empty() or "q_validation" in checks.fit.reasons:
        text = f"It was not validated. {checks.fit.reasons.get('q_validation', '')}"
        return Section("q-matrix", "The Q-matrix", [text])
    changed = table.filter("changed").sort("current_pvaf", nulls_last=True, maintain_order=True)
    text = "PVAF is the share of the variance in an item's success rates that a set of skills accounts for. "
    text += f"The suggestion is the fewest skills that pass {checks.fit.pvaf:g}."
    if changed.is_empty():
        sound = "The data suggest no change to the Q-matrix."
        return Section("q-matrix", "The Q-matrix", [f"{sound} {text}"], sound=[sound])
    findings = checks.findings("q_rows", "skill_not_needed")
    advice = "These are for subject experts to judge. q_suggested.csv can be fitted and compared."
    rows = [
        [
            row["item"],
            *(_needed(row[name], skills) for name in ("current", "suggested")),
            number(row["current_pvaf"]),
            number(row["pvaf"]),
        ]
        for row in changed.head(MOST_ROWS).iter_rows(named=True)
    ]
    header = ["item", "skills now", "suggested", "PVAF now", "PVAF suggested"]
    shown = TextTable(header, rows, note=rest(len(rows), len(changed), tables.Q_VALIDATION.name), words=3)
    return Section("q-matrix", "The Q-matrix", [f"{text} {advice}", shown], findings)


def shifts(checks: Checks, name: str) -> Section:
    """The section on `dif` or on `drift`."""
    file, title, text, sound = _SHIFTS[name]
    if reason := checks.fit.reasons.get(name):
        return Section(name, title, [f"{text} It was not tested. {reason}"])
    table = checks.table(file).sort(
        "flagged", "effect_size", descending=True, nulls_last=True, maintain_order=True
    )
    shown, note = leading(table, file.name)
    rows: list[Row] = [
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
    blocks: list[Block] = [text, TextTable(header, rows, "The largest effects", note, words=2)]
    if not (findings := checks.findings(name)):
        return Section(name, title, blocks, sound=[sound])
    caption = "The flagged items with the largest effects: observed against expected scores."
    plot = item_charts.item_fit(checks, findings[0].subjects[:_MOST_PLOTS], split=False)
    return Section(name, title, [*blocks, Picture(svg(plot), caption)], findings)
