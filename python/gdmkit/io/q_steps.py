"""A Q-matrix with a `step` column: a row for each step of a sequential item."""

from typing import NamedTuple

from gdmkit.base.errors import InputError
from gdmkit.base.problems import Problems, listing, quoted
from gdmkit.base.words import fold, whole
from gdmkit.io.tables import Sheet


class StepRows(NamedTuple):
    """One item's rows of the sheet, in the order of its steps."""

    rows: list[int]
    numbered: bool
    """Otherwise its one row has no step, and holds for all."""


def step_column(sheet: Sheet, names: int | None, sequential: bool) -> int | None:
    """Its place, under sequential items. Elsewhere `step` may be the name of a skill."""
    column = sheet.table.find("step")
    if column is None or column == names:
        return None
    if sequential:
        if names is None:
            raise InputError(f"{sheet.table.origin} has steps but no item names. Add a column `item`.")
        return column
    items = [] if names is None else [fold(name) for name in sheet.columns[names] if name]
    if len(set(items)) < len(items):
        raise InputError(
            f"{sheet.table.origin} has a row for each step of an item. Add --polytomous sequential, or give "
            "each item one row."
        )
    return None


def rows_by_item(
    sheet: Sheet, names: int, column: int, rows: list[int], problems: Problems
) -> list[StepRows]:
    by_item: dict[str, list[int]] = {}
    for row in rows:
        # A row with no name stays apart, and is refused as in any Q-matrix.
        by_item.setdefault(fold(sheet.columns[names][row]) or f"\0{row}", []).append(row)
    cells = sheet.columns[column]
    items = []
    for of_item in by_item.values():
        of_item.sort(key=lambda row: whole(cells[row]) or 0)
        steps = [cells[row] for row in of_item]
        if steps != [""] and list(map(whole, steps)) != list(range(1, len(steps) + 1)):
            problems.add(
                f"{sheet.table.where(sheet.rows[of_item[0]])}: the item "
                f"{quoted(sheet.columns[names][of_item[0]])} has the steps {listing(steps)}. Number them 1, "
                "2, … with one row each, or give it one row with no step."
            )
        items.append(StepRows(of_item, steps != [""]))
    return items
