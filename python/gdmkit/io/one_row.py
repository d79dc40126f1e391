"""One examinee's responses, given as a dict. It is read as a table of one row is, but without polars."""

from collections.abc import Hashable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from gdmkit.base.errors import InputError
from gdmkit.base.problems import Problems, listing, quoted
from gdmkit.base.words import BLANKS, code, entry_for, fold, group_label, spelled, stem, tidy
from gdmkit.design.description import ALL, Description
from gdmkit.design.marks import (
    BAD,
    BLANK,
    CellRule,
    columns_by_section,
    credited,
    no_item,
    no_such_form,
    off_form,
    refuse_scored_already,
)
from gdmkit.design.rows import is_mostly_unseen
from gdmkit.io.names import respellings

ORIGIN = "The responses"
_KEPT_CELLS = 4096
_KEPT_HEADERS = 64


class _Cell(NamedTuple):
    code: str
    plain: int
    unlisted: int
    off_form: int


class _Item(NamedTuple):
    name: str
    categories: int
    keys: list[dict[str, int] | None]
    """By form, and last for a row that names none: the codes that earn points, if the form has the item."""
    options: set[str]
    """The codes in its keys."""
    offers_options: bool
    section: int | None


class _Header(NamedTuple):
    """What the keys of a dict stand for. The lists are of its items, in its order."""

    names: list[Hashable]
    columns: tuple[str, ...]
    items: list[_Item]
    roles: dict[str, Hashable]
    keyed: list[int]
    choices: list[int]
    """The places of the items that have a key, and of those among them that offer a few options."""
    options: set[str]
    sections: list[list[int]]
    scored: list[int]
    """The places of the items that count. `columns` has only those."""


class Row(NamedTuple):
    id: str | None
    group: str | None
    columns: tuple[str, ...]
    """Those that count, as the model spells them."""
    scores: bytes
    responses: int
    """How many of the scores are real answers."""


class RowReader:
    def __init__(self, description: Description) -> None:
        coding = description.coding
        self._coding = coding
        self._facets = bool(description.facets)
        self.rule = CellRule(coding)
        self._scores = self.rule.scores.tobytes()
        self._known_options = description.calibration.options if description.calibration else None
        self._known_codes = set(self._known_options.codes if self._known_options else ())
        self._offering = set(map(fold, self._known_options.items if self._known_options else ()))
        self._keys = [{fold(item): options for item, options in key.items()} for key in coding.every_key]
        self._forms = {code(form): place for place, form in enumerate(coding.form_keys)}
        self._sections = {fold(name): at for at, section in enumerate(coding.sections) for name in section}
        self._unscored = set(map(fold, coding.unscored))
        self._items = {fold(item.name): item for item in description.items}
        roles = {"id": coding.id or "id", "group": coding.group, "form": coding.key_form}
        self._roles = {fold(name): role for role, name in roles.items() if name}
        # Each distinct cell, name and header is interpreted once.
        self._cell = lru_cache(_KEPT_CELLS, typed=True)(self._interpret_cell)
        self._fold = lru_cache(len(description.columns) + _KEPT_CELLS)(lambda name: fold(str(name)))
        self._item = lru_cache(len(description.columns) + _KEPT_CELLS)(self._interpret_name)
        self.header = lru_cache(_KEPT_HEADERS)(self._interpret_header)

    def read(self, responses: Mapping[Any, Any]) -> Row:
        if not isinstance(responses, Mapping):
            kind = type(responses).__name__
            raise InputError(f"Give one examinee as a dict from item names to responses, not as a {kind}.")
        if self._facets:
            responses = self._by_rating(responses)
        header = self.header(tuple(responses))
        try:
            cells = [self._cell(responses[name]) for name in header.names]
        except TypeError:
            raise InputError(f"{ORIGIN} hold a list or a dict where a number or a text belongs.") from None
        marks = self._marks(header, cells, responses)
        faults = [at for at, mark in enumerate(marks) if header.items[at].categories <= mark <= BAD]
        if faults:
            self._refuse(header, faults, responses)
        if header.keyed:
            self._vet_options(header, cells, marks)
        if BLANK in marks:
            self.rule.settle_blanks(np.frombuffer(marks, np.uint8), header.sections)
        if self._unscored:
            marks = bytearray([marks[at] for at in header.scored])
        answers = len([mark for mark in marks if mark < BAD])
        roles = header.roles
        return Row(
            spelled(responses[roles["id"]]) if "id" in roles else "1",
            label_of(responses[roles["group"]]) if "group" in roles else ALL,
            header.columns,
            bytes(marks.translate(self._scores)),
            answers,
        )

    def _marks(self, header: _Header, cells: list[_Cell], responses: Mapping[Any, Any]) -> bytearray:
        marks = bytearray([cell.plain for cell in cells])
        form = self._form(header, responses) if self._forms else 0
        for at in header.keyed:
            cell = cells[at]
            key = header.items[at].keys[form]
            marks[at] = cell.off_form if key is None else key.get(cell.code, cell.unlisted)
        return marks

    def _form(self, header: _Header, responses: Mapping[Any, Any]) -> int:
        if "form" not in header.roles:
            raise InputError(f"{ORIGIN} have no column {quoted(self._coding.key_form or '')}. Add it.")
        form = code(spelled(responses[header.roles["form"]]) or "")
        if form not in self._forms and form not in BLANKS:
            raise InputError(f"{_where(header.roles['form'])}: {no_such_form(self._coding)}")
        return self._forms.get(form, len(self._forms))

    def _refuse(self, header: _Header, faults: list[int], responses: Mapping[Any, Any]) -> None:
        problems = Problems()
        for at in faults:
            name = header.names[at]
            cell = (spelled(responses[name]) or "").strip()
            keyed = at in header.keyed
            complaint = self.rule.complaint(cell, keyed, header.items[at].categories)
            if not keyed:
                complaint = no_item([cell], has_scores=False) or complaint
            problems.add(f"{_where(name)}: {complaint}")
        problems.refuse()

    def _vet_options(self, header: _Header, cells: list[_Cell], marks: bytearray) -> None:
        chosen = {cells[at].code for at in header.keyed if marks[at] < BAD}
        refuse_scored_already(chosen, header.options)
        if self._known_options is None or chosen <= self._known_codes:
            return
        answers = [cells[at].code for at in header.choices if marks[at] < BAD]
        if is_mostly_unseen(sum(answer not in self._known_codes for answer in answers), len(answers)):
            raise InputError(f"These responses do not fit the model file: {self._known_options.complaint}")

    def _by_rating(self, responses: Mapping[Any, Any]) -> Mapping[Any, Any]:
        """One rater's row, which names the rater in a column, as a row with a column for each rating."""
        names = {self._fold(name): name for name in responses}
        if not all(fold(facet) in names for facet in self._coding.facets):
            return responses
        levels = [tidy(spelled(responses[names[fold(facet)]]) or "") for facet in self._coding.facets]
        return {
            "|".join([str(name), *levels]) if folded in self._items else name: responses[name]
            for folded, name in names.items()
        }

    def _interpret_cell(self, cell: object) -> _Cell:
        text = code(spelled(cell) or "")
        unlisted = self.rule.unlisted(text)
        return _Cell(text, self.rule.plain(text), unlisted, int(off_form(unlisted)))

    def _interpret_name(self, name: str) -> _Item | None:
        item = self._items.get(fold(stem(name) if self._facets else name))
        if item is None:
            return None
        levels = name.split("|")[1:] if self._facets else []
        column = "|".join([item.name, *map(str.strip, levels)])
        keys = [entry_for(column, key) for key in self._keys]
        return _Item(
            column,
            item.categories,
            [*(credited(options) if options else None for options in keys), None],
            {code(option) for options in keys for option in options or ()},
            fold(item.name) in self._offering,
            self._sections.get(fold(column)),
        )

    def _interpret_header(self, names: tuple[Hashable, ...]) -> _Header:
        folded = dict(zip(map(self._fold, names), names, strict=True))
        if len(folded) < len(names):
            twice = [str(name) for name in names if folded[self._fold(name)] != name]
            raise InputError(f"{ORIGIN}: two columns are named {listing(twice)}. Rename or remove one.")
        roles = {role: folded[name] for name, role in self._roles.items() if name in folded}
        by_name = {name: self._item(str(name)) for name in names if name not in roles.values()}
        by_item = {name: item for name, item in by_name.items() if item}
        items = list(by_item.values())
        if len(items) < len(by_name) or not items:
            self._vet_others([str(name) for name in by_name if name not in by_item], items)
        keyed = [at for at, item in enumerate(items) if item.options]
        stems = (stem(item.name) if self._facets else item.name for item in items)
        scored = [at for at, name in enumerate(stems) if fold(name) not in self._unscored]
        return _Header(
            names=list(by_item),
            columns=tuple(items[at].name for at in scored),
            scored=scored,
            items=items,
            roles=roles,
            keyed=keyed,
            choices=[at for at in keyed if items[at].offers_options],
            options=set[str]().union(*(item.options for item in items)),
            sections=columns_by_section([item.section for item in items]),
        )

    def _vet_others(self, others: list[str], items: Sequence[_Item]) -> None:
        """A name that is no item's is ignored, unless it is one's in another spelling."""
        known = [item.name for item in self._items.values()]
        if not items:
            raise InputError(
                f"{ORIGIN} have no item that the model knows ({listing(known, 4)}); they have "
                f"{listing(others) or 'no other column'}. Use the model's item names."
            )
        given = {stem(item.name) if self._facets else item.name for item in items}
        problems = Problems()
        for item, other in respellings([name for name in known if name not in given], others):
            problems.add(f"{ORIGIN} lack the item {quoted(item)} but have {quoted(other)}. Spell it alike.")
        problems.refuse()


def label_of(group: object) -> str | None:
    return group_label(spelled(group) or "")


def _where(name: object) -> str:
    return f"{ORIGIN}, column {quoted(str(name))}"
