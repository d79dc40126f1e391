"""Reading a table of item parameters, with a row for each parameter or for each item."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from gdmkit.base.errors import InputError
from gdmkit.base.problems import Problems, quoted
from gdmkit.base.words import BLANKS, fold, number, whole
from gdmkit.design.description import Values
from gdmkit.design.models import MODELS
from gdmkit.io.sources import Source
from gdmkit.io.tables import Sheet, read_sheet

_SYNONYMS = {
    r"g|guessing": "guess",
    r"s|slipping": "slip",
    r"a|discrimination": "slope",
    r"a_?(\d+)": r"slope_\1",
    r"b": "difficulty",
    r"(?:b|step)_?(\d+)": r"difficulty_\1",
    r"d": "intercept",
}
_ERROR = re.compile(r"(.*[ _.])?s\.?e\.?|se[ _.(].*", re.IGNORECASE)
_ROLES = ("item", "class", "group", "model")
_CLASSES = 1000


class Row(NamedTuple):
    item: str
    latent: int
    """The latent class, from 0."""
    group: str | None


@dataclass
class Published:
    origin: str
    columns: list[str]
    """The header, with parameters under their usual names."""
    rows: dict[Row, Values] = field(default_factory=dict)
    models: dict[str, str] = field(default_factory=dict)
    severities: dict[str, Values] = field(default_factory=dict)

    @cached_property
    def items(self) -> list[str]:
        return list(dict.fromkeys(row.item for row in self.rows))

    @cached_property
    def classes(self) -> int:
        return 1 + max(row.latent for row in self.rows)

    @cached_property
    def groups(self) -> set[str]:
        return {row.group for row in self.rows if row.group is not None}


def read_published(source: Source) -> Published:
    sheet = read_sheet(source, "the item parameters", ["item", "parameter", "estimate"])
    if sheet.table.find("item") is None and not sheet.table.columns[0]:
        items = sheet.columns[0]  # As R writes row names.
    else:
        (items,) = sheet.require(["item"], "item,parameter,estimate, or item and one for each parameter")
    classes, groups, models = (sheet.column(role) or [""] * len(items) for role in _ROLES[1:])
    published, problems = Published(sheet.table.origin, [*map(_usual_name, sheet.table.columns)]), Problems()
    spelling: dict[str, str] = {}
    for at, name, cell in _entries(sheet):
        where, value, latent = sheet.table.where(sheet.rows[at]), number(cell), whole(classes[at] or "1")
        if not items[at] or not name:
            problems.add(f"{where}: the item or the parameter has no name.")
        elif value is None or abs(value) > 1e6:
            problems.add(f"{where}: {quoted(cell)} is no value for {quoted(name)}. Write a plain number.")
        elif latent is None or not 1 <= latent <= _CLASSES:
            problems.add(f"{where}: {quoted(classes[at])} is no class. Number them from 1.")
        elif models[at] and models[at].lower() not in MODELS:
            problems.add(f"{where}: {quoted(models[at])} is no model. They are {', '.join(MODELS)}.")
        else:
            if name == "severity" and "|" in items[at]:
                facet, _, name = items[at].partition("|")
                values = published.severities.setdefault(facet, {})
            else:
                item = spelling.setdefault(fold(items[at]), items[at])
                values = published.rows.setdefault(Row(item, latent - 1, groups[at] or None), {})
                published.models |= {item: models[at].lower()} if models[at] else {}
            if name in values:
                problems.add(f"{where}: {quoted(name)} of {quoted(items[at])} is given twice. Keep one.")
            values[name] = value
    problems.refuse()
    if not published.rows:
        raise InputError(f"{published.origin} holds no item parameter. Add columns such as guess and slip.")
    return published


def _entries(sheet: Sheet) -> Iterator[tuple[int, str, str]]:
    """The row, the name and the text of each parameter that is given."""
    if sheet.table.find("parameter") is not None:
        names, cells = sheet.require(["parameter", "estimate"], "item,parameter,estimate")
        yield from zip(range(len(names)), map(_usual_name, names), cells, strict=True)
        return
    # A column of remarks holds no number. Any other is a parameter, so that none is passed over.
    columns = [
        (_usual_name(name), cells)
        for name, cells in zip(sheet.table.columns, sheet.columns, strict=True)
        if name and fold(name) not in _ROLES and not _ERROR.fullmatch(name)
        if any(re.match(r"[^\w]*\d", cell) for cell in cells)
    ]
    for at in range(len(sheet.rows)):
        for name, cells in columns:
            if cells[at].casefold() not in (*BLANKS, "-", "–", "—"):
                yield at, name, cells[at].replace("−", "-")


def _usual_name(name: str) -> str:
    """The name as items.csv has it. What follows the first `_` may be a skill, and keeps its letter case."""
    for pattern, usual in _SYNONYMS.items():
        if match := re.fullmatch(pattern, name, re.IGNORECASE):
            return match.expand(usual)
    kind, mark, rest = name.partition("_")
    return kind.lower() + mark + rest
