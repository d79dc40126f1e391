"""Reading a Q-matrix."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from gdmkit.base import limits
from gdmkit.base.errors import InputError
from gdmkit.base.findings import Finding, look, note
from gdmkit.base.problems import Problems, listing, quoted
from gdmkit.base.words import fold, is_excel_error, number, whole
from gdmkit.io.header import Expected
from gdmkit.io.names import compact, expand_ranges
from gdmkit.io.q_steps import rows_by_item, step_column
from gdmkit.io.sources import Source
from gdmkit.io.table import MissingHeaderError, Table
from gdmkit.io.tables import Sheet, open_table, whole_table

_WHAT = "the Q-matrix"
_NAME_HEADERS = ("item", "items", "item id", "item_id", "itemid", "item name", "item_name", "id", "name")
_TICKS = {"x", "×", "✓", "✔", "y", "yes"}
_MARKS = {*_TICKS, "n", "no", "-", "o"}
_LARGEST_ENTRY = 10**6
_GENERIC_SKILLS = ("skill", "skills", "attribute", "attributes", "dimension", "domain")
_FACT = re.compile(
    r"(item)?((max|maximum|highest|total)(points?|pts|scores?|marks?)?|points|pts|marks|points?possible|score|"
    r"pvalue|pval|pplus|(answer|correct)?key|correctanswer|difficulty|discrimination|(point)?biserial|"
    r"(n|num|numberof)(skills|attributes|cat|categories|options))|item(no|nr|number|position|type|format|weight)"
)
_FACT_OR_SKILL = re.compile(
    r"(no|nr|number|position|order|sequence|form|booklet|block|section|page|year|grade|level|dok|type|format|"
    r"weight|sum|mean|p|answer|correct|categories|options)"
)
"""Number is a skill in TIMSS. These are facts only where no item has a 0."""
_TELLING_ITEMS = 5


@dataclass(frozen=True)
class QMatrix:
    """Which skills each item needs. With no `items`, its rows are matched to the responses by position."""

    items: list[str] | None
    skills: list[str]
    entries: NDArray[np.float64]
    origin: str = _WHAT
    findings: tuple[Finding, ...] = ()
    steps: Mapping[int, NDArray[np.float64]] = field(default_factory=dict)
    """By an item's place, the rows of its steps if they are numbered. `entries` then has the largest."""

    @property
    def every_row(self) -> NDArray[np.float64]:
        return np.vstack([self.entries, *self.steps.values()])

    def transposed(self, evidence: str) -> InputError:
        return InputError(
            f"{self.origin} seems to be transposed: {evidence}. Give it a row an item and a column a skill."
        )


def read_q(source: Source, skill_columns: Sequence[str] = (), sequential: bool = False) -> QMatrix:
    """Read a table with item names in its first column, if it has any, and a column a skill."""
    sheet = whole_table(_open(source), _WHAT, keep_blank_rows=True)
    table = sheet.table
    names, others = _columns(sheet)
    step = step_column(sheet, names, sequential)
    others = [at for at in others if at != step]
    if skill_columns:
        chosen = expand_ranges(
            skill_columns, [table.columns[at] for at in others], "skill_columns", table.origin
        )
        used = [at for at in others if table.columns[at] in chosen]
    else:
        used = [at for at in others if not _describes_items(sheet, at, names)]
    if not used:
        raise InputError(
            f"{table.origin} has no skill. It needs item names and then a column for each skill. If "
            "columns with names such as points or total are skills, list them in the spec's skill_columns."
        )
    # With no names, a blank row of a frame is an item that needs no skill.
    blank_counts = names is None and not table.typed_by_hand
    rows = [
        row for row in range(len(sheet.rows)) if blank_counts or any(cells[row] for cells in sheet.columns)
    ]
    if not 0 < len(rows) <= limits.ITEMS:
        raise InputError(f"{table.origin} has {len(rows):,} items; the limit is from 1 to {limits.ITEMS:,}.")
    problems = Problems()
    by_item = [] if names is None or step is None else rows_by_item(sheet, names, step, rows, problems)
    first_rows = [item.rows[0] for item in by_item] or rows
    items = None if names is None else _item_names(sheet, names, first_rows, problems)
    # Beside a number or another mark, an x might mean "no".
    marks = {fold(cell) for at in used for cell in set(sheet.columns[at]) if _entry(cell) != 0}
    ticked = len(marks) == 1 and marks <= _TICKS
    entries = np.column_stack([_entries(sheet, at, rows, ticked, problems) for at in used])
    problems.refuse()
    of_items = [entries[np.searchsorted(rows, item.rows)] for item in by_item]
    steps = {place: of_items[place] for place, item in enumerate(by_item) if item.numbered}
    if of_items:
        entries = np.array([of_item.max(axis=0) for of_item in of_items])
    skills = [table.columns[at] if table.named else f"skill_{place + 1}" for place, at in enumerate(used)]
    findings = list(table.findings)
    if ignored := [table.columns[at] for at in others if at not in used]:
        text = f"{table.name}: not taken for skills: the columns {listing(ignored)}."
        findings.append(note("q_columns_ignored", text))
    if items and _ends_in_totals(items, entries):
        findings.append(
            note("rows_left_out", f"{table.name}: {quoted(items[-1])} is no item, and was left out.")
        )
        items, entries = items[:-1], entries[:-1]
    if not skill_columns:
        findings += _vet_codes(table, skills, entries)
    return QMatrix(items, skills, entries, table.origin, tuple(findings), steps)


def _ends_in_totals(items: list[str], entries: NDArray[np.float64]) -> bool:
    """Whether the last row counts the items of each skill."""
    named = compact(items[-1]) in ("total", "totals", "sum", "count")
    return named and len(items) > 2 and np.allclose(entries[-1], entries[:-1].sum(axis=0))


def _open(source: Source) -> Table:
    try:
        table = open_table(source, _WHAT, Expected(["item"]))
        if not (table.finds_header and _lacks_header(table)):
            return table
    except MissingHeaderError:
        pass
    return open_table(source, _WHAT, Expected(header=False))


def _lacks_header(table: Table) -> bool:
    """Whether the first row is an item's. Skills may be called by numbers, but then these rise."""
    first, *rest = table.columns
    cells = (
        [cell for cell in table.columns if cell] if number(first) is not None else list(filter(None, rest))
    )
    entries = [value for value in map(number, cells) if value is not None]
    if not cells or len(entries) < len(cells) or fold(first) in _NAME_HEADERS:
        return False
    if len(entries) < 2 or entries != sorted(set(entries)):
        return True
    if not first:  # R and pandas leave the column of row names unnamed.
        return False
    below = table.first_rows(range(1, len(table.columns)), limits.ITEMS)
    largest = max((number(cell) or 0 for column in below for cell in column.unique().drop_nulls()), default=1)
    return entries[-1] <= max(largest, 1)


def _vet_codes(table: Table, skills: list[str], entries: NDArray[np.float64]) -> list[Finding]:
    """Columns with no 0 that stand beside binary ones, or alone under a generic name, are suspect."""
    binary = np.isin(entries, (0, 1)).all(axis=0)
    full = ~binary & (entries > 0).all(axis=0)
    coded = full & (entries % 1 == 0).all(axis=0)
    generic = np.array([fold(skill) in _GENERIC_SKILLS for skill in skills])
    odd = (full & binary.any() & (binary | full).all()) | (coded & generic)
    if not (codes := [skill for skill, is_odd in zip(skills, odd, strict=True) if is_odd]):
        return []
    advice = (
        "If it holds a fact about the items, or the numbers of their skills, remove it and give each skill a "
        "column of 0 and 1. If it is a skill, list the skills in the spec's skill_columns."
    )
    if len(entries) >= _TELLING_ITEMS:
        raise InputError(
            f"{table.origin}: the column {listing(codes)} would be a skill that every item needs, to "
            f"differing degrees. {advice}"
        )
    text = f"{table.name}: the column {listing(codes)} was read as a skill that every item needs. {advice}"
    return [look("q_column_of_codes", text, codes)]


def _columns(sheet: Sheet) -> tuple[int | None, list[int]]:
    """The column of item names, and the others that hold anything."""
    table = sheet.table
    used = [at for at, name in enumerate(table.columns) if name or any(sheet.columns[at])]
    unnamed = used and (used[0] == table.row_names or not table.columns[used[0]])
    if (unnamed and _only_numbers_rows(sheet, used)) or (
        table.finds_header and not table.named and _counts_rows(sheet.columns[0], 4)
    ):
        used.pop(0)
    names = table.find("item")
    if names is None and used and _holds_names(sheet, used[0]):
        names = used[0]
    return names, [at for at in used if at != names]


def _describes_items(sheet: Sheet, at: int, names: int | None) -> bool:
    """Whether a column holds remarks or a fact about the items, such as their points."""
    name, cells = compact(sheet.table.columns[at]), sheet.columns[at]
    if names is not None:
        cells = [cell for cell, item in zip(cells, sheet.columns[names], strict=True) if item]
    if _FACT.fullmatch(name) or (
        _FACT_OR_SKILL.fullmatch(name) and 0 not in map(_entry, cells) and _differs(cells)
    ):
        return True
    if names is None or any(map(is_excel_error, cells)):
        return False
    return _holds_remarks(cells) or (at < names and _holds_names(sheet, at))


def _differs(cells: list[str]) -> bool:
    """From a general skill, which has 1 throughout."""
    return any(_entry(cell) != 1 and fold(cell) not in _TICKS for cell in cells)


def _holds_remarks(cells: list[str]) -> bool:
    """Words only, and no marks such as x or yes, which might mean 1."""
    if any(number(cell) is not None for cell in cells):
        return False
    return any(len(cell) > 4 for cell in cells) or (all(cells) and _MARKS.isdisjoint(map(fold, cells)))


def _counts_rows(cells: list[str], least: int = 0) -> bool:
    cells = list(filter(None, cells))
    counting = ([str(row + first) for row in range(len(cells))] for first in (0, 1))
    return len(cells) >= least and cells in counting


def _only_numbers_rows(sheet: Sheet, used: list[int]) -> bool:
    """Whether an unnamed first column, as R and pandas write, adds nothing."""
    return _counts_rows(sheet.columns[used[0]]) or (len(used) > 1 and _holds_names(sheet, used[1]))


def _holds_names(sheet: Sheet, at: int) -> bool:
    header, cells = sheet.table.columns[at], [cell for cell in sheet.columns[at] if cell]
    if not header or at == sheet.table.row_names or fold(header) in _NAME_HEADERS:
        return True
    words = [cell for cell in cells if number(cell) is None and fold(cell) not in _TICKS]
    if 2 * sum(not is_excel_error(word) for word in words) > len(cells):
        return True
    if len(cells) > 2 and cells == [str(row + 1) for row in range(len(cells))] and sheet.table.find("item"):
        return True
    # Items that are called by their numbers: no skill has another whole entry for every item.
    has_names = sheet.table.named or sheet.table.finds_header
    return has_names and len(set(cells)) == len(cells) > 4 and None not in map(whole, cells)


def _item_names(sheet: Sheet, at: int, rows: list[int], problems: Problems) -> list[str]:
    first: dict[str, int] = {}
    for row in rows:
        name, where = sheet.columns[at][row], sheet.table.where(sheet.rows[row])
        if not name or is_excel_error(name):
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
