"""The items among the columns of files that have a column an item."""

from collections.abc import Iterable, Sequence

from gdmkit.base.errors import InputError
from gdmkit.base.problems import Problems, listing, quoted
from gdmkit.base.words import entry_for, fold, stem
from gdmkit.design.coding import Coding
from gdmkit.io.examinees import ExamineeColumns
from gdmkit.io.names import background_columns, expand_ranges, respellings, words_of
from gdmkit.io.selection import Selection, Wanted, select_items
from gdmkit.io.table import Table, origin_of

_RATERS = {"rater", "scorer", "marker", "judge"}


def choose_items(
    tables: Sequence[Table], examinees: ExamineeColumns, coding: Coding, wanted: Wanted
) -> tuple[Selection, list[str]]:
    """The items among the columns of all the tables, and the columns that are left over."""
    taken = examinees.takes() | set(map(fold, coding.facets))
    q = wanted.q if tables[0].named and not wanted.items else None
    named = (q.items or ()) if q else () if wanted.items else (wanted.known or ())
    for item in named:
        if option := examinees.options.get(fold(item)):
            raise InputError(
                f"{option} names {quoted(item)}, which is an item. Give it a column that describes the "
                "examinees."
            )
    if q and (both := [item for item in q.items or () if fold(item) in taken]):
        raise InputError(
            f"{listing(both)} cannot be both an item of {q.origin} and a column that describes the "
            "examinees. Check --id, --group, --weight and --frequency, or leave the item out with --items."
        )
    asked = set(map(fold, wanted.names))
    spelling: dict[str, str] = {}
    for table in tables:
        for at, name in enumerate(table.columns):
            describes = at == table.row_names or name in table.constants
            if name and fold(name) not in taken and (not describes or fold(name) in asked):
                spelling.setdefault(fold(name), name)
    columns, origin = list(spelling.values()), origin_of(tables)
    # With no header the columns are V1, V2 and so on, which may be just what the items are called.
    by_name = all(table.named or (table.finds_header and wanted.are_among(columns)) for table in tables)
    selection = select_items(columns, wanted, origin, by_name)
    if wanted.part is None:
        if not wanted.items:
            if wanted.known is None and (wanted.q is None or wanted.q.items is None):
                _refuse_background(columns, coding, origin)
            if by_name:
                refuse_respelled([(table.origin, table.columns) for table in tables], selection, wanted)
        selection.sections = _sections(coding, columns, selection, origin)
    return selection, [name for name in columns if fold(name) not in selection.places]


def _refuse_background(columns: list[str], coding: Coding, origin: str) -> None:
    """With nothing to name the items every column is one, and each girl would get a point for `female`."""
    declared = coding.declared_categories()
    background = [name for name in background_columns(columns) if not entry_for(name, declared)]
    if not background:
        return
    others = [name for name in columns if name not in background]
    example = ""
    if len(others) > 1 and columns.index(others[-1]) - columns.index(others[0]) == len(others) - 1:
        example = f", such as --items {quoted(others[0] + ':' + others[-1])}"
    raters = [name for name in background if _RATERS.intersection(words_of(name))]
    hint = (
        f" For a row an examinee and rater, add --model facets --facet {quoted(raters[0])}." if raters else ""
    )
    raise InputError(
        f"{origin} has the columns {listing(background)}, which are named like facts about the examinees, "
        f"and would be taken for items. Name the items with --items{example}.{hint}"
    )


def refuse_respelled(
    sources: Iterable[tuple[str, Sequence[str]]], selection: Selection, wanted: Wanted
) -> None:
    """Refuse a source that lacks an item but has its name in another spelling, such as item1 for item01."""
    asked = set(map(fold, wanted.names))
    problems = Problems()
    for columns, origin in {tuple(columns): origin for origin, columns in sources}.items():
        present = set(map(fold, columns))
        absent = [item for item in selection.items if fold(item) not in present]
        others = [
            name for name in columns if absent and name and asked.isdisjoint({fold(name), fold(stem(name))})
        ]
        for item, other in respellings(absent, others):
            problems.add(
                f"{origin} lacks the item {quoted(item)} but has {quoted(other)}. Spell it alike "
                "everywhere; or, if they are two things, name the items with --items."
            )
        problems.refuse()


def _sections(coding: Coding, columns: list[str], selection: Selection, origin: str) -> list[list[int]]:
    """The items of each section. Its ends are columns, or with no header the items that they stand for."""
    places = {fold(item): place for place, item in enumerate(selection.items)} | selection.places
    items = [
        selection.items[places[fold(name)]] if fold(name) in selection.places else name for name in columns
    ]
    present, sections = set(map(fold, columns)), []
    for section in coding.sections:
        offered = columns if fold(section[0].partition(":")[0]) in present else items
        names = expand_ranges(section, offered, "--section", origin, lenient="sections" in coding.inherited)
        sections.append([places[fold(name)] for name in names if fold(name) in places])
    seen: set[int] = set()
    for members in sections:
        if shared := sorted(seen.intersection(members)):
            raise InputError(
                f"The items {listing(selection.items[item] for item in shared)} are in two sections. "
                "Give each --section its own."
            )
        seen.update(members)
    return [members for members in sections if members]
