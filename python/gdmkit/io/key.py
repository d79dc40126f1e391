"""Reading a scoring key."""

import re

from gdmkit.base import limits
from gdmkit.base.problems import Problems, quoted
from gdmkit.base.words import code, fold, whole
from gdmkit.design.coding import Key
from gdmkit.io.sources import Source
from gdmkit.io.tables import read_sheet

_FORM = "item,key or item,option,score"
_BETWEEN_KEYS = re.compile(r"\s*[|;]\s*|\s+or\s+")


def read_key(source: Source) -> Key:
    """Read a table `item,key` or `item,option,score` as the score of each option of each item."""
    sheet = read_sheet(source, "the key", ["item", "key", "option", "score"])
    by_option = sheet.column("option") is not None
    items, cells, *_ = sheet.require(["item", "option", "score"] if by_option else ["item", "key"], _FORM)
    scores = sheet.column("score") or ["1"] * len(items)
    problems = Problems()
    key: Key = {}
    spelling: dict[str, str] = {}
    given: dict[tuple[str, str], int] = {}
    for row, item, cell, points in zip(sheet.rows, items, cells, scores, strict=True):
        where, score = sheet.table.where(row), whole(points)
        options = [cell] if by_option else _BETWEEN_KEYS.split(cell)
        if not item or not all(options):
            problems.add(
                f"{where}: the item or its key is blank. An item that is scored already needs no row."
            )
        elif score is None or not 0 <= score < limits.CATEGORIES:
            problems.add(
                f"{where}: {quoted(points)} is not a score. "
                f"Write a whole number from 0 to {limits.CATEGORIES - 1}."
            )
        else:
            for option in options:
                if given.setdefault((fold(item), code(option)), score) != score:
                    problems.add(
                        f"{where}: option {quoted(option)} of {quoted(item)} has two scores. Keep one."
                    )
                key.setdefault(spelling.setdefault(fold(item), item), {})[option] = score
    problems.refuse()
    for item, credit in key.items():
        if not any(credit.values()):
            problems.add(
                f"{sheet.table.origin}: no option of {quoted(item)} earns a point. Add its right answer."
            )
    problems.refuse()
    return key
