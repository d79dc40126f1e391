"""The section of a report that comes from `select`: the marked Q-matrix and the graph of prerequisites."""

from graphlib import TopologicalSorter
from pathlib import Path

import polars as pl

from gdmkit.base import tables
from gdmkit.base.problems import counted
from gdmkit.commands.reporting import canvas
from gdmkit.commands.reporting.page import Block, Picture, Section, rest
from gdmkit.commands.selection.result import SelectionRecord
from gdmkit.io.result_tables import read_result
from gdmkit.results.text_table import Cell, Row, TextTable, number
from gdmkit.results.wording import p_value

_MOST_ITEMS = 200
_MARKS = {(1, 1): "●", (0, 1): "+", (1, 0): "−", (0, 0): ""}
"""By the entry before and after."""


def selection_of(folder: Path) -> SelectionRecord | None:
    path = folder / tables.SELECTION.name
    return SelectionRecord.read(path, "a result of `gdmkit select`") if path.is_file() else None


def proposal(record: SelectionRecord, folder: Path) -> Section:
    lead = f"`gdmkit select` proposed this from {counted(record.examinees, 'examinee')}."
    blocks: list[Block] = [" ".join([lead, *record.outline()]), record.figures()]
    if (held_out := record.held_out) and held_out.difference:
        blocks.append(
            f"The choice was made again without {held_out.examinees:,} of them. It changes their log "
            f"penalty by {number(held_out.difference, 4)}, with a standard error of "
            f"{number(held_out.se, 4)}. Above 0 is better."
        )
    blocks += [*record.notes, _marked_q(record)]
    if record.hierarchy.after:
        caption = "An arrow leads from a prerequisite to the skill that needs it. The orange ones are new."
        blocks.append(Picture(canvas.svg(_graph(record)), caption))
    pairs = read_result(tables.DECISIONS, folder).filter(what="hierarchy")
    if len(pairs):
        blocks.append(_prerequisites_tried(pairs))
    warnings = [finding for finding in record.findings if finding.severity != "note"]
    results = [" ".join(["A model was proposed.", *record.outline()])]
    return Section("selection", "The proposed model", blocks, warnings, results=results)


def _marked_q(record: SelectionRecord) -> TextTable:
    after = record.q.after or []
    before = record.q.before or after
    # Of a long test, the items that changed are sure to be shown.
    places = sorted(sorted(range(len(after)), key=lambda item: before[item] == after[item])[:_MOST_ITEMS])
    rows: list[Row] = []
    for item in places:
        model = record.item_models.after[item]
        entries = [
            Cell(
                _MARKS[old, new] or "·",
                "locked" if locked else "",
                marked=old != new,
                shade=float(old != new),
            )
            for old, new, locked in zip(before[item], after[item], record.locked[item], strict=True)
        ]
        rows.append(
            [record.items[item], Cell(model, marked=model != record.item_models.before[item]), *entries]
        )
    note = "● the item needs the skill; + an added entry; − a removed one. A model in bold is new."
    note += rest(len(rows), len(after), tables.Q_SELECTED.name)
    return TextTable(["item", "model", *record.skills], rows, "The Q-matrix", note, words=2)


@canvas.styled()
def _graph(record: SelectionRecord) -> canvas.Figure:
    """Each skill stands to the right of its prerequisites, and as near as it can to those that need it."""
    pairs = record.hierarchy.after
    needs = {skill: [first for first, then in pairs if then == skill] for skill in record.skills}
    steps: dict[str, int] = {}
    for skill in TopologicalSorter(needs).static_order():
        steps[skill] = max((steps[first] + 1 for first in needs[skill]), default=0)
    for skill in reversed(steps):
        steps[skill] = min((steps[then] - 1 for first, then in pairs if first == skill), default=steps[skill])
    columns = [
        [skill for skill in record.skills if steps[skill] == step] for step in range(max(steps.values()) + 1)
    ]
    height = max(map(len, columns))
    sheet = canvas.figure(0.3 + 0.45 * height, min(canvas.WIDTH, 2.2 * len(columns)))
    axes = sheet.subplots()
    axes.set(xlim=(-0.5, len(columns) - 0.5), ylim=(height - 0.5, -0.5))
    axes.set_axis_off()
    box = {"boxstyle": "round,pad=0.45", "facecolor": "white", "edgecolor": canvas.GREY}
    nodes = {
        skill: axes.text(
            step,
            row,
            canvas.short(skill, min(26, max(80 // len(columns), 8))),
            ha="center",
            va="center",
            bbox=box,
        )
        for step, column in enumerate(columns)
        for row, skill in enumerate(column)
    }
    for first, then in pairs:
        # An arrow that skips a step bends if it would run through what stands between.
        middle = (nodes[first].get_position()[1] + nodes[then].get_position()[1]) / 2
        bends = steps[then] - steps[first] > 1 and middle % 1 == 0
        arrow = {
            "arrowstyle": "-|>",
            "color": canvas.INK if (first, then) in record.hierarchy.before else canvas.ORANGE,
            "connectionstyle": f"arc3,rad={0.15 if bends else 0}",
            "shrinkA": 5,
            "shrinkB": 5,
        }
        axes.annotate("", (0, 0.5), (1, 0.5), xycoords=nodes[then], textcoords=nodes[first], arrowprops=arrow)
    return sheet


def _prerequisites_tried(decisions: pl.DataFrame) -> TextTable:
    rows: list[Row] = [
        [
            Cell(row["after"], marked=row["selected"]),
            number(row["bic_change"], 1),
            number(row["statistic"], 1),
            number(row["df"], 0),
            p_value(row["p"]),
        ]
        for row in decisions.iter_rows(named=True)
    ]
    header = ["prerequisite", "change in BIC", "likelihood ratio", "parameters saved", "p"]
    return TextTable(header, rows, "The prerequisites that were tried", "BIC chose those in bold.")
