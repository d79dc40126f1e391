"""The section of a report on an anchored fit's link."""

import polars as pl

from gdmkit.base.problems import counted
from gdmkit.base.tables import ANCHORS
from gdmkit.commands.reporting.checks import MOST_ROWS
from gdmkit.commands.reporting.outcome import Outcome
from gdmkit.commands.reporting.page import Block, Section, rest
from gdmkit.results.text_table import Cell, Row, TextTable, number
from gdmkit.results.wording import p_value

_STATES = {
    None: "used",
    "drifted": "drifted, and released",
    "kept": "drifted, but kept",
    "untested": "used untested",
    "released": "released by you",
    "not_listed": "not listed",
}


def link(outcome: Outcome) -> Section | None:
    table, summary = outcome.anchors, outcome.summary
    if table is None:
        return None
    lead = f"Anchored: {table['used'].sum():,} of {counted(len(summary.items), 'item')}."
    findings = outcome.findings("anchors_released", "drifted_anchors_kept", "unanchored_skill")
    sound = []
    if table["p"].count() and not table["flagged"].any():
        sound.append(f"No anchor has drifted. {lead}")
    means = [finding.text for finding in outcome.findings("linked_mean")]
    notes = [finding.text for finding in outcome.findings("anchors_untested", "link_error_unknown")]
    shown = table.sort("flagged", "effect_size", descending=True, nulls_last=True, maintain_order=True)
    rows: list[Row] = [
        [
            Cell(row["item"], marked=row["flagged"]),
            _STATES.get(row["reason"], row["reason"]),
            number(row["effect_size"]),
            number(row["difference"]),
            number(row["statistic"], 1),
            number(row["df"], 0),
            p_value(row["adjusted_p"]),
        ]
        for row in shown.head(max(MOST_ROWS, table.select(pl.sum("flagged")).item())).iter_rows(named=True)
    ]
    header = ["item", "anchor", "effect size", "difference", "statistic", "df", "adjusted p"]
    note = "The difference is positive for an item that has become easier."
    blocks: list[Block] = [
        f"{lead} Anchors keep the parameters of the old model, and so carry its scale. One has drifted if "
        "examinees with given skills no longer score as those parameters expect.",
        *means,
        *notes,
        TextTable(
            header, rows, "The common items", note + rest(len(rows), len(table), ANCHORS.name), words=2
        ),
    ]
    return Section("link", "The link", blocks, findings, sound, means)
