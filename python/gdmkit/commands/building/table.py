"""Reading a table of item parameters, with a row for each parameter or for each item."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from gdmkit.base.errors import InputError
from gdmkit.base.limits import CATEGORIES
from gdmkit.base.problems import Problems, quoted
from gdmkit.base.words import BLANKS, fold, number, whole
from gdmkit.commands.building import mirt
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
    r"d(\d+)": r"intercept_\1",
}
_ERROR = re.compile(r"(.*[ _.])?s\.?e\.?|se[ _.(].*", re.IGNORECASE)
_ROLES = ("item", "class", "group", "model", "unused_scores")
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
    unused: dict[str, list[int]] | None = None
    """By item, the scores that nobody had, if the table says."""
    population: Values = field(default_factory=dict)
    """The traits' means and covariances, in a table of mirt."""
    of_mirt: bool = False
    with_scoring: set[str] = field(default_factory=set)
    """The items to which mirt gave its scoring coefficients, ak."""

    @cached_property
    def items(self) -> list[str]:
        return list(dict.fromkeys(row.item for row in self.rows))

    @cached_property
    def classes(self) -> int:
        return 1 + max(row.latent for row in self.rows)

    @cached_property
    def groups(self) -> set[str]:
        return {row.group for row in self.rows if row.group is not None}


def read_published(source: Source, terms: Collection[str] = ()) -> Published:
    """`terms` are those of a user's designs, which keep their names even if they are called a or d."""
    sheet = mirt.in_usual_form(read_sheet(source, "the item parameters", ["item", "parameter", "estimate"]))
    if sheet.table.find("item") is None and sheet.table.row_names is not None:
        items = sheet.columns[sheet.table.row_names]
    else:
        (items,) = sheet.require(["item"], "item,parameter,estimate, or item and one for each parameter")
    classes, groups, models, unused = (sheet.column(role) or [""] * len(items) for role in _ROLES[1:])
    models = ["grm" if fold(model) == "graded" else model for model in models]
    published = Published(sheet.table.origin, [*map(_usual_name, sheet.table.columns)])
    problems = Problems()
    spelling: dict[str, str] = {}
    for at, name, cell in _entries(sheet, terms):
        where = sheet.table.where(sheet.rows[at])
        value = number(cell)
        latent = whole(classes[at] or "1")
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
            elif items[at] == mirt.POPULATION:
                values = published.population
            else:
                item = spelling.setdefault(fold(items[at]), items[at])
                values = published.rows.setdefault(Row(item, latent - 1, groups[at] or None), {})
                if models[at]:
                    published.models[item] = models[at].lower()
            if name in values:
                problems.add(f"{where}: {quoted(name)} of {quoted(items[at])} is given twice. Keep one.")
            values[name] = value
    problems.refuse()
    if not published.rows:
        raise InputError(f"{published.origin} holds no item parameter. Add columns such as guess and slip.")
    if sheet.table.find("unused_scores") is not None:
        names = (spelling.get(fold(item), item) for item in items)
        published.unused = {
            name: _scores(cell, sheet) for name, cell in zip(names, unused, strict=True) if cell
        }
    _drop_mirt_constants(published)
    return published


def _scores(cell: str, sheet: Sheet) -> list[int]:
    scores = [score for score in map(whole, cell.split()) if score is not None and 0 <= score < CATEGORIES]
    if len(scores) < len(cell.split()):
        raise InputError(f"{sheet.table.origin}: {quoted(cell)} is no list of unused scores, such as 0 3.")
    return scores


def _drop_mirt_constants(published: Published) -> None:
    published.of_mirt = any("u" in values or mirt.has_scoring(values) for values in published.rows.values())
    published.with_scoring = {row.item for row, values in published.rows.items() if mirt.has_scoring(values)}
    problems = Problems()
    for row, values in published.rows.items():
        if published.of_mirt or values.get("intercept_0") == 0:
            try:
                published.rows[row] = mirt.without_constants(values)
            except InputError as error:
                problems.add(f"{published.origin}: item {quoted(row.item)} {error}")
    problems.refuse()
    if published.of_mirt:  # Its slopes say which traits an item measures, in whichever shape the table is.
        published.columns = list(dict.fromkeys(name for values in published.rows.values() for name in values))


def _entries(sheet: Sheet, terms: Collection[str]) -> Iterator[tuple[int, str, str]]:
    """The row, the name and the text of each parameter that is given."""
    if sheet.table.find("parameter") is not None:
        names, cells = sheet.require(["parameter", "estimate"], "item,parameter,estimate")
        usual = (name if name in terms else _usual_name(name) for name in names)
        for at, (name, cell) in enumerate(zip(usual, cells, strict=True)):
            # An item without a slope has an empty difficulty.
            if cell or not name.startswith("difficulty"):
                yield at, name, cell
        return
    # A column of remarks holds no number. Any other is a parameter, so that none is passed over.
    columns = [
        (_usual_name(name), cells)
        for at, (name, cells) in enumerate(zip(sheet.table.columns, sheet.columns, strict=True))
        if name and at != sheet.table.row_names and fold(name) not in _ROLES and not _ERROR.fullmatch(name)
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
