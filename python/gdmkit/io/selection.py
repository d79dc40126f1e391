"""Which of the response columns are the items, and in what order."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from gdmkit.base import limits
from gdmkit.base.errors import InputError
from gdmkit.base.findings import Finding, note
from gdmkit.base.problems import Problems, counted, listing, nearest, quoted
from gdmkit.base.words import fold, stem, whole
from gdmkit.design.coding import Coding
from gdmkit.io.names import expand_ranges
from gdmkit.io.qmatrix import QMatrix


@dataclass(frozen=True)
class Wanted:
    """What the caller says of the items. See `read_responses`."""

    q: QMatrix | None
    items: Sequence[str] | None
    known: Mapping[str, int] | None
    facets: bool
    part: "Selection | None"
    """The items of the whole data set, if only one shard of it is read."""

    @property
    def names(self) -> list[str]:
        """Names that a header is likely to hold."""
        ends = [end for name in self.items or () for end in {name, *name.split(":")}]
        return [*(self.known or ()), *(self.q.items or () if self.q else ()), *ends]

    @property
    def count(self) -> int:
        """How many items there are, or 0 if nothing says."""
        return len(self.known or ()) or (len(self.q.entries) if self.q else 0)

    def are_among(self, columns: Sequence[str]) -> bool:
        """Whether Q or the model names the items, and each is one of these columns."""
        items = list(self.known or ()) or (self.q and self.q.items) or []
        return bool(items) and set(map(fold, items)) <= set(map(fold, columns))


@dataclass
class Selection:
    """The items of the result, and the place among them of each column, by folded name."""

    items: list[str] = field(default_factory=list)
    places: dict[str, int] = field(default_factory=dict)
    rows: list[int] = field(default_factory=list)
    """Each item's place among the names that were asked for: its row of Q, or of the model."""
    findings: list[Finding] = field(default_factory=list)
    sections: list[list[int]] = field(default_factory=list)
    """The items of each separately timed part."""
    highest: list[int] | None = None
    """For a shard, each item's highest score in the rows of all shards that count, once that is known."""

    def add(self, item: str, column: str | None, row: int) -> None:
        if column is not None:
            self.places[fold(column)] = len(self.items)
        self.items.append(item)
        self.rows.append(row)


def unscored_among(items: Sequence[str], coding: Coding) -> list[str]:
    """The items that --unscored names. With facets, a name stands for all the item's ratings."""
    if not coding.unscored:
        return []
    names = list(dict.fromkeys(map(stem, items))) if coding.facets else items
    unscored = expand_ranges(coding.unscored, names, "--unscored", "the test", "unscored" in coding.inherited)
    if set(unscored) >= set(names):
        raise InputError("--unscored names every item, so nothing is left to score. Name fewer.")
    return unscored


def select_items(columns: list[str], wanted: Wanted, origin: str, named: bool = True) -> Selection:
    """Choose among the columns that no other option names. An array's are not `named`."""
    if wanted.part:
        return replace(wanted.part, findings=[*wanted.part.findings])
    q = wanted.q
    offered = _with_stems(columns, wanted)
    chosen = None
    if wanted.items:
        chosen = expand_ranges(wanted.items, offered, "--items", origin, lenient=wanted.known is not None)
    if wanted.known is not None:
        selection = _for_model(columns, chosen, wanted, origin, named)
    elif q is None:
        selection = _by_name(offered if chosen is None else chosen, columns, wanted)[0]
    elif q.items is None or not named:
        selection = _by_position(offered if chosen is None else chosen, columns, q, wanted, origin)
    else:
        selection = _for_q(columns, chosen, q, wanted, origin)
    if not selection.items:
        raise InputError(f"{origin} has no item column. Name the items with --q or --items.")
    if len(selection.items) > limits.ITEMS:
        raise InputError(
            f"{origin} has {len(selection.items):,} items; the limit is {limits.ITEMS:,}. "
            "Choose some with --items."
        )
    if q is not None and wanted.known is None:
        _refuse_idle_skills(q, selection.rows)
    return selection


def _with_stems(columns: list[str], wanted: Wanted) -> list[str]:
    """The names by which columns are chosen: with facets, the part before the bar."""
    asked = {fold(name) for name in wanted.names}
    names = [
        stem(column)
        if wanted.facets or (fold(column) not in asked and fold(stem(column)) in asked)
        else column
        for column in columns
    ]
    return list({fold(name): name for name in names}.values())


def _by_name(names: Sequence[str], columns: list[str], wanted: Wanted) -> tuple[Selection, list[str]]:
    """The columns of each name, spelled as the name is, and the names that have none."""
    exact = {fold(column): column for column in columns}
    asked = {fold(name) for name in names}
    rated: dict[str, list[str]] = {}
    if wanted.facets or wanted.known is None:
        for column in columns:
            if "|" in column and fold(column) not in asked:
                rated.setdefault(fold(stem(column)), []).append(column)
    selection, absent = Selection(), []
    for row, name in enumerate(names):
        plain = exact.get(fold(name))
        ratings = rated.get(fold(name), []) if wanted.facets or plain is None else []
        if plain is None and not ratings:
            absent.append(name)
        if plain is not None or not (ratings or wanted.facets):
            selection.add(name, plain, row)
        for column in ratings:
            selection.add("|".join([name, *map(str.strip, column.split("|")[1:])]), column, row)
    return selection, absent


def _for_q(
    columns: list[str], chosen: list[str] | None, q: QMatrix, wanted: Wanted, origin: str
) -> Selection:
    items = q.items or []
    have = {fold(name) for column in columns for name in (column, stem(column))}
    if sum(fold(skill) in have for skill in q.skills) > max(1, sum(fold(item) in have for item in items)):
        raise q.transposed(f"its columns ({listing(q.skills, 3)}) are items of {origin}")
    problems = Problems()
    rows = list(range(len(items)))
    if chosen is not None:
        in_q = {fold(item): row for row, item in enumerate(items)}
        for name in chosen:
            if fold(name) not in in_q:
                problems.add(f"--items names {quoted(name)}, which {q.origin} lacks. {nearest(name, items)}")
        rows = sorted(in_q[fold(name)] for name in chosen if fold(name) in in_q)
    selection, absent = _by_name([items[row] for row in rows], columns, wanted)
    selection.rows = [rows[row] for row in selection.rows]
    spare = [column for column in columns if fold(column) not in selection.places] or columns
    if len(absent) == len(rows) > 3:
        problems.add(
            f"{origin} lacks every item that {q.origin} names ({listing(absent, 4)}). "
            + _why_none(absent, spare)
        )
    else:
        for name in absent:
            problems.add(
                f"{q.origin} names the item {quoted(name)}, which {origin} lacks. {nearest(name, spare)} "
                "Mend the name, or leave the item out with --items."
            )
    problems.refuse()
    return selection


def _why_none(items: list[str], columns: list[str]) -> str:
    if len(columns) < 3:
        return (
            "It has too few columns to hold them. A fixed-width file needs --layout, and a long one --long."
        )
    if None not in map(whole, items):
        return (
            f"Q numbers its items, and the responses call theirs {listing(columns, 4)}. Use the same names "
            "in both, or drop the numbers from Q to match its rows by position."
        )
    return (
        f"{nearest(items[0], columns)} Use the same names in both. A file with no header needs --no-header."
    )


def _by_position(names: list[str], columns: list[str], q: QMatrix, wanted: Wanted, origin: str) -> Selection:
    if len(names) != len(q.entries):
        if len(names) == len(q.skills):
            raise q.transposed(f"it has {len(q.skills)} columns, and {origin} has as many items")
        raise InputError(
            "Items without names are matched by position, "
            f"but {q.origin} has {counted(len(q.entries), 'row')} "
            f"and {origin} has {counted(len(names), 'item column')} ({listing(names)}). "
            "Name any other column with --id, --group or --weight, or choose the items with --items."
        )
    numbers = [number for number in map(whole, names) if number is not None]
    if q.items is None and not wanted.items and len(numbers) == len(names) and numbers != sorted(numbers):
        raise InputError(
            f"The items of {origin} are numbered out of order ({listing(names)}), and {q.origin} names none, "
            "so its rows may follow the numbers or the columns. Put the names in a column of Q called item."
        )
    selection = _by_name(names, columns, wanted)[0]
    if q.items is not None:
        selection.items = [q.items[row] for row in selection.rows]
    text = f"The rows of the Q-matrix were matched to the columns by position: {listing(names)}."
    selection.findings.append(note("matched_by_position", text))
    return selection


def _for_model(
    columns: list[str], chosen: list[str] | None, wanted: Wanted, origin: str, named: bool
) -> Selection:
    known = list(wanted.known or ())
    if chosen is not None:
        keep = {fold(name) for name in chosen}
        columns = [column for column in columns if keep & {fold(column), fold(stem(column))}]
    if not named:
        if len(columns) != len(known):
            raise InputError(
                f"{origin} has {counted(len(columns), 'column')} with no names, and the model has "
                f"{counted(len(known), 'item')}. Give a column for each item, name any other with --id, "
                "or give the columns names."
            )
        selection = _by_name(columns, columns, wanted)[0]
        selection.items = known
        text = f"The columns were matched to the model's items by position: {listing(columns)}."
        selection.findings.append(note("matched_by_position", text))
        return selection
    selection, absent = _by_name(known, columns, wanted)
    if len(absent) == len(known):
        raise InputError(
            f"{origin} has no item that the model knows ({listing(known, 4)}); "
            f"it has {listing(columns) or 'no other column'}. Use the model's item names."
        )
    if absent:
        text = f"Taken as not given, because the responses lack them: the items {listing(absent)}."
        selection.findings.append(note("items_absent", text, absent))
    return selection


def _refuse_idle_skills(q: QMatrix, rows: list[int]) -> None:
    needed = np.count_nonzero(q.entries[rows], axis=0)
    if idle := [skill for skill, used in zip(q.skills, needed, strict=True) if not used]:
        raise InputError(
            f"{q.origin}: no item needs the skill {listing(idle)}. Remove its column, "
            "or mark the items that need it."
        )
