"""The section of a report on the options of keyed items."""

import polars as pl

from gdmkit.base.tables import DISTRACTORS
from gdmkit.commands.reporting.outcome import Outcome
from gdmkit.commands.reporting.page import Block, Section, rest
from gdmkit.results.text_table import Cell, Row, TextTable, number

_FEWEST_ITEMS, _MOST_ITEMS = 3, 20
_MOST_OPTIONS = 8


def options(outcome: Outcome) -> Section | None:
    table = outcome.distractors
    if table is None:
        return None
    owner = ["item", "form"] if "form" in table.columns else ["item"]
    is_key = pl.col("score") == pl.col("score").max()
    lead = pl.col("option_rest").filter(is_key).max() - pl.col("option_rest").filter(~is_key).max()
    items = table.group_by(owner, maintain_order=True).agg(beaten=pl.col("flagged").any(), lead=lead)
    items = items.sort("beaten", "lead", descending=[True, False], nulls_last=True, maintain_order=True)
    beaten = int(items["beaten"].sum())
    items = items.head(min(max(beaten, _FEWEST_ITEMS), _MOST_ITEMS))
    # Free text has many answers. Those shown are the keys, the flagged and the commonest.
    share = pl.col("share") + (pl.col("score") > 0) + pl.col("flagged")
    listed = table.filter(share.rank("ordinal", descending=True).over(owner) <= _MOST_OPTIONS)
    rows: list[Row] = [
        [
            row["item"],
            row.get("form") or "",
            Cell(row["option"], "key" if row["score"] else "", marked=row["flagged"]),
            number(row["examinees"], 0),
            number(row["share"]),
            number(row["option_rest"]),
        ]
        for row in items.join(listed, owner, maintain_order="left_right").iter_rows(named=True)
    ]
    findings = outcome.findings("key_beaten")
    sound = [] if findings else ["On no item does a wrong option beat the key."]
    text = "Those who choose a key should do well on the other items, and those who choose a wrong option "
    text += (
        "should not. A wrong option is in bold if it goes with a high score beyond chance, and more than the "
    )
    text += "key does."
    header = ["item", "form", "option", "examinees", "share", "correlation with the rest"]
    note = rest(len(items), beaten, DISTRACTORS.name).strip() or f"{DISTRACTORS.name} has every item."
    blocks: list[Block] = [text, TextTable(header, rows, "The items whose key leads least", note, words=3)]
    return Section("options", "Keys and distractors", blocks, findings, sound)
