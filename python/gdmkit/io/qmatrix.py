"""Reading a Q-matrix."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from gdmkit.base import limits
from gdmkit.base.errors import InputError
from gdmkit.base.findings import Finding, look
from gdmkit.base.problems import Problems, listing, quoted
from gdmkit.base.words import fold, number, whole
from gdmkit.io.sources import Source
from gdmkit.io.tables import Sheet, read_sheet

_NAME_HEADERS = ("item", "items", "item id", "item_id", "itemid", "item name", "item_name", "id", "name")
_TICKS = {"x", "×", "✓", "✔", "y", "yes"}
_LARGEST_ENTRY = 10**6
_GENERIC_SKILLS = ("skill", "skills", "attribute", "attributes", "dimension", "domain")


@dataclass(frozen=True)
class QMatrix:
    """Which skills each item needs. With no `items`, its rows are matched to the responses by position."""

    items: list[str] | None
    skills: list[str]
    entries: NDArray[np.float64]
    origin: str = "the Q-matrix"
    findings: tuple[Finding, ...] = ()


def read_q(source: Source) -> QMatrix:
    """Read a table with item names in its first column, if it has any, and a column a skill."""
    sheet = read_sheet(source, "the Q-matrix", ["item"], keep_blank_rows=True)
    table = sheet.table
    names, used, ignored = _columns(sheet)
    if not used:
        raise InputError(
            f"{table.origin} has no skill. It needs item names and then a column for each skill."
        )
    if table.typed_by_hand and all(whole(table.columns[at]) in (0, 1) for at in used):
        raise InputError(f"{table.origin}: the header seems to be missing. Put a row of skill names first.")
    # With no names, a blank row of a frame is an item that needs no skill.
    blank_counts = names is None and not table.typed_by_hand
    rows = [
        row for row in range(len(sheet.rows)) if blank_counts or any(cells[row] for cells in sheet.columns)
    ]
    if not 0 < len(rows) <= limits.ITEMS:
        raise InputError(f"{table.origin} has {len(rows):,} items; the limit is from 1 to {limits.ITEMS:,}.")
    problems = Problems()
    items = None if names is None else _item_names(sheet, names, rows, problems)
    # Beside a number or another mark, an x might mean "no".
    marks = {fold(cell) for at in used for cell in set(sheet.columns[at]) if _entry(cell) != 0}
    ticked = len(marks) == 1 and marks <= _TICKS
    entries = np.column_stack([_entries(sheet, at, rows, ticked, problems) for at in used])
    problems.refuse()
    skills = [table.columns[at] if table.named else f"skill_{place + 1}" for place, at in enumerate(used)]
    findings = (
        [look("q_columns_ignored", f"{table.origin}: not taken for skills: the columns {listing(ignored)}.")]
        if ignored
        else []
    )
    if codes := _like_codes(skills, entries):
        findings.append(
            look(
                "q_column_of_codes",
                f"{table.origin}: the column {listing(codes)} was read as a skill that every item needs, to "
                "differing degrees. If it numbers the items, their keys or their skills, give each skill a "
                "column of 0 and 1 instead, and remove it.",
                codes,
            )
        )
    return QMatrix(items, skills, entries, table.origin, (*table.findings, *findings))


def _like_codes(skills: list[str], entries: NDArray[np.float64]) -> list[str]:
    """The columns of whole numbers from 1 that stand beside binary ones, or alone under a generic name."""
    binary = np.isin(entries, (0, 1)).all(axis=0)
    coded = ~binary & ((entries >= 1) & (entries % 1 == 0)).all(axis=0)
    return [
        skill
        for skill, odd in zip(skills, coded, strict=True)
        if odd and (binary.any() or fold(skill) in _GENERIC_SKILLS)
    ]


def _columns(sheet: Sheet) -> tuple[int | None, list[int], list[str]]:
    """The column of item names, those of the skills, and the names of any others."""
    headers = sheet.table.columns
    used = [at for at, name in enumerate(headers) if name or any(sheet.columns[at])]
    if used and not headers[used[0]] and _only_numbers_rows(sheet, used):
        used.pop(0)
    names = sheet.table.find("item")
    if names is None and used and _holds_names(sheet, used[0]):
        names = used[0]
    if names is None:
        return None, used, []
    others = [at for at in used if at != names]
    ignored = [
        at for at in others if _holds_remarks(sheet.columns[at]) or (at < names and _holds_names(sheet, at))
    ]
    return names, [at for at in others if at not in ignored], [headers[at] for at in ignored]


def _holds_remarks(cells: list[str]) -> bool:
    """Words only, and longer than a mark such as x or yes, which might mean 1."""
    return any(len(cell) > 4 for cell in cells) and all(number(cell) is None for cell in cells)


def _only_numbers_rows(sheet: Sheet, used: list[int]) -> bool:
    """Whether an unnamed first column, as R and pandas write, adds nothing."""
    cells = [cell for cell in sheet.columns[used[0]] if cell]
    if any(cells == [str(row + first) for row in range(len(cells))] for first in (0, 1)):
        return True
    return len(used) > 1 and _holds_names(sheet, used[1])


def _holds_names(sheet: Sheet, at: int) -> bool:
    header, cells = sheet.table.columns[at], [cell for cell in sheet.columns[at] if cell]
    if not header or fold(header) in _NAME_HEADERS:
        return True
    if 2 * sum(number(cell) is None for cell in cells) > len(cells):
        return True
    if len(cells) > 2 and cells == [str(row + 1) for row in range(len(cells))] and sheet.table.find("item"):
        return True
    # Items that are called by their numbers: no skill has another whole entry for every item.
    return sheet.table.named and len(set(cells)) == len(cells) > 4 and None not in map(whole, cells)


def _item_names(sheet: Sheet, at: int, rows: list[int], problems: Problems) -> list[str]:
    first: dict[str, int] = {}
    for row in rows:
        name, where = sheet.columns[at][row], sheet.table.where(sheet.rows[row])
        if not name:
            problems.add(f"{where}: the item has no name. Name it, or remove the row.")
        elif (other := first.setdefault(fold(name), row)) != row:
            problems.add(
                f"{where}: the item {quoted(name)} is also in row {sheet.rows[other]}. Keep one row."
            )
    return [sheet.columns[at][row] for row in rows]


@lru_cache(maxsize=256)
def _entry(cell: str) -> float | None:
    value = number(cell) if cell else 0.0
    return None if value is None or not 0 <= value <= _LARGEST_ENTRY else value


def _entries(sheet: Sheet, at: int, rows: list[int], ticked: bool, problems: Problems) -> NDArray[np.float64]:
    if not sheet.table.columns[at]:
        problems.add(f"{sheet.table.origin}: column {at + 1} has entries but no name. Name the skill.")
    cells = ["1" if ticked and _entry(cell) != 0 else cell for cell in sheet.columns[at]]
    for row in rows:
        if _entry(cells[row]) is None:
            problems.add(
                f"{sheet.table.where(sheet.rows[row], at)}: "
                f"{quoted(cells[row])} is not an entry of a Q-matrix. "
                f"Write 1, or another number up to {_LARGEST_ENTRY:,}, where the item needs the skill, "
                "and 0 or nothing elsewhere."
            )
    return np.array([_entry(cells[row]) or 0.0 for row in rows])
