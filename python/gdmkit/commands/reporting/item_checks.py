"""The sections of a report on single items: their fit, their Q rows, DIF and drift."""

from typing import NamedTuple

from gdmkit.base import tables
from gdmkit.commands.reporting import item_charts
from gdmkit.commands.reporting.canvas import svg
from gdmkit.commands.reporting.checks import MOST_ROWS, Checks, leading
from gdmkit.commands.reporting.page import (
    Block,
    Cell,
    Finding,
    Grid,
    Picture,
    Section,
    Tone,
    opening,
    p_value,
    rest,
    series,
    spelled,
)
from gdmkit.design.description import ALL
from gdmkit.results.text_table import number

_MOST_PLOTS = 6
_NO_MISFIT = 5e-4


class _Shift(NamedTuple):
    title: str
    meaning: str
    tone: Tone
    verbs: tuple[str, str]
    """What is said of one flagged item, and of more."""
    none: str


_SHIFTS = {
    "dif": _Shift(
        "Differential item functioning",
        "An item shows DIF when examinees with the same skills score differently in different groups.",
        "caution",
        ("behaves differently across groups.", "behave differently across groups."),
        "No item is flagged for DIF between the groups.",
    ),
    "drift": _Shift(
        "Drift",
        "An item has drifted when examinees with given skills no longer score as the frozen model expects.",
        "problem",
        ("has drifted from the frozen model.", "have drifted from the frozen model."),
        "No item has drifted from the frozen model.",
    ),
}


def _items(count: int, singular: str, plural: str) -> str:
    return f"{opening(spelled(count, 'item'))} {singular if count == 1 else plural}"


def item_fit(checks: Checks) -> Section:
    worst = item_charts.worst_items(checks)
    if (largest := worst["rmsd"][0]) < _NO_MISFIT:
        text = "Every RMSD is 0, as it must be when a model has a parameter for each item in each class and "
        text += "is checked on the responses that it was fitted to. Judge it by the pairs of items instead."
        return Section("item-fit", "Item fit", [text])
    flagged = worst.filter("flagged")["item"].to_list()
    if flagged:
        headline = f"{_items(len(flagged), 'fits', 'fit')} poorly."
        finding = Finding("caution", headline, f"By RMSD: {series(flagged)}.")
    else:
        chance = ", but of too few examinees to tell from chance" * (largest > checks.fit.large_rmsd)
        finding = Finding(
            "good", "No item is flagged for misfit.", f"The largest RMSD is {largest:.3f}{chance}."
        )
    shown, note = leading(worst, "item_fit.csv")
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
    text += f"RMSD is above {checks.fit.large_rmsd:g}{' in any group' * checks.grouped}"
    text += ", unless the examinees are so few that chance could explain it."
    caption = "The items that fit worst: observed against expected scores. Larger marks hold more examinees."
    if len(checks.table(tables.ITEM_SPLITS)):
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
    table = checks.table(tables.Q_VALIDATION)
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
        for row in changed.head(MOST_ROWS).iter_rows(named=True)
    ]
    header = ["item", "skills now", "suggested", "PVAF now", "PVAF suggested"]
    grid = Grid(header, rows, note=rest(len(rows), len(changed), "q_validation.csv"), words=3)
    finding = Finding("caution", headline, f"Have experts review {series(changed['item'])}.")
    if checks.fit.sparse:
        detail = "With so many profiles, chance alone makes PVAF suggest more skills."
        finding = Finding("caution", "The examinees are too few to validate the Q-matrix.", detail)
    return Section("q-matrix", "The Q-matrix", [f"{finding.headline} {text} {advice}", grid], [finding])


def shifts(checks: Checks, name: str) -> Section:
    """The section on `dif` or on `drift`."""
    title, text, tone, verbs, none = _SHIFTS[name]
    table = checks.table(tables.DIF if name == "dif" else tables.DRIFT).sort(
        "flagged", "effect_size", descending=True, nulls_last=True, maintain_order=True
    )
    shown, note = leading(table, f"{name}.csv")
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
        finding = Finding(tone, _items(len(flagged), *verbs), f"By size of effect: {series(flagged)}.")
    else:
        finding = Finding("good", none)
    return Section(name, title, blocks, [finding])
