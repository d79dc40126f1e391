"""Reading a scoring key."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from gdmkit.base import limits
from gdmkit.base.errors import InputError
from gdmkit.base.findings import Finding, note
from gdmkit.base.problems import Problems, listing, quoted
from gdmkit.base.words import code, fold, is_excel_error, number, whole
from gdmkit.design.coding import Key
from gdmkit.io.names import compact, words_of
from gdmkit.io.sources import Source
from gdmkit.io.tables import Sheet, read_sheet

_FORM = "item,key or item,option,score"
_BETWEEN_KEYS = re.compile(r"\s*[|;]\s*|\s+or\s+")
_FORMS = re.compile(r"(test|exam)?(form|version|booklet|book|variant)(id|no|number|code)?")
_ANSWERS = {
    "key",
    "keys",
    "answer",
    "answers",
    "ans",
    "alt",
    "alternate",
    "alternative",
    "also",
    "accept",
    "accepted",
}
_FACTS = re.compile(
    r"standard|skill|domain|strand|topic|objective|content|level|dok|difficulty|type|format|section|part|"
    r"position|order|grade|category|subscale|passage|options|choices|alternatives|page|remark|note|comment"
)
_POINTS = re.compile(
    r"(max|maximum|item)?(points?|pts|marks?|weight|credit|value)(possible)?|max(imum)?(score)?"
)
_COUNTED = re.compile(r"include|included|inclusion|use|used|scored|operational|active")
_NOT_COUNTED = re.compile(r"exclude|excluded|drop|dropped|omit|unscored|fieldtest|pilot|reverse|reversed")
_NO = ("", "0", "n", "no")


class KeyFile(NamedTuple):
    """A key for everybody, or one for each form."""

    key: Key | None
    form_keys: dict[str, Key]
    findings: list[Finding]


class _KeyedOption(NamedTuple):
    where: str
    item: str
    option: str
    score: int
    row: int
    """Its place in the sheet."""


def read_key(source: Source) -> Key:
    """A table `item,key` or `item,option,score`, as the score of each option of each item."""
    return read_keys(source, by_form=False).key or {}


def read_keys(source: Source, by_form: bool | None) -> KeyFile:
    """With `by_form`, its column `form` divides it; with None, it does so if there is one."""
    sheet = read_sheet(source, "the key", ["item", "key", "option", "score"])
    by_option = sheet.column("option") is not None
    entries = _entries(sheet, by_option)
    used = {"item", "option" if by_option else "key", "score"}
    further = [
        at for at, name in enumerate(sheet.table.columns) if fold(name) not in used and any(sheet.columns[at])
    ]
    forms = next((at for at in further if _FORMS.fullmatch(compact(sheet.table.columns[at]))), None)
    if by_form and forms is None:
        raise InputError(f"--key-form needs a key with a column form, and {sheet.table.origin} has none.")
    key, form_keys = None, {}
    if forms is not None and by_form is not False:
        further.remove(forms)
        form_keys = _by_form(sheet, entries, forms)
    else:
        if forms is not None and _differ(_by_form(sheet, entries, forms).values()):
            raise InputError(
                f"{sheet.table.origin}: an item's key differs by {quoted(sheet.table.columns[forms])}. "
                "Name the column of the responses that holds each examinee's form with --key-form."
            )
        key = _key(entries, sheet)
    problems = Problems()
    for at in further:
        if at != forms and (remedy := _remedy(sheet, at, entries, by_option, bool(form_keys))):
            name = quoted(sheet.table.columns[at]) if sheet.table.columns[at] else str(at + 1)
            problems.add(f"{sheet.table.origin}: the column {name} could change a score. {remedy}")
    problems.refuse()
    findings = list(sheet.table.findings)
    if names := [sheet.table.columns[at] for at in further if sheet.table.columns[at]]:
        findings.append(
            note("columns_passed_over", f"{sheet.table.name}: not used: the columns {listing(names)}.")
        )
    return KeyFile(key, form_keys, findings)


def _entries(sheet: Sheet, by_option: bool) -> list[_KeyedOption]:
    items, cells, *_ = sheet.require(["item", "option", "score"] if by_option else ["item", "key"], _FORM)
    scores = sheet.column("score") or ["1"] * len(items)
    problems, entries = Problems(), []
    for row, (item, cell, points) in enumerate(zip(items, cells, scores, strict=True)):
        where, score = sheet.table.where(sheet.rows[row]), whole(points)
        options = [cell] if by_option else _BETWEEN_KEYS.split(cell)
        if not item or not all(options):
            problems.add(
                f"{where}: the item or its key is blank. An item that is scored already needs no row."
            )
        elif is_excel_error(item) or is_excel_error(cell):
            problems.add(f"{where}: the item or its key is a spreadsheet's error. Mend its formula.")
        elif score is None or not 0 <= score < limits.CATEGORIES:
            problems.add(
                f"{where}: {quoted(points)} is not a score. "
                f"Write a whole number from 0 to {limits.CATEGORIES - 1}."
            )
        else:
            entries += [_KeyedOption(where, item, option, score, row) for option in options]
    problems.refuse()
    return entries


def _key(entries: list[_KeyedOption], sheet: Sheet) -> Key:
    problems = Problems()
    key: Key = {}
    spelling: dict[str, str] = {}
    given: dict[tuple[str, str], int] = {}
    for where, item, option, score, _ in entries:
        if given.setdefault((fold(item), code(option)), score) != score:
            problems.add(f"{where}: option {quoted(option)} of {quoted(item)} has two scores. Keep one.")
        key.setdefault(spelling.setdefault(fold(item), item), {})[option] = score
    problems.refuse()
    for item, credit in key.items():
        if not any(credit.values()):
            problems.add(
                f"{sheet.table.origin}: no option of {quoted(item)} earns a point. Add its right answer."
            )
    problems.refuse()
    return key


def _by_form(sheet: Sheet, entries: list[_KeyedOption], column: int) -> dict[str, Key]:
    """A row with no form is on every form."""
    forms = sheet.columns[column]
    return {
        form: _key([entry for entry in entries if code(forms[entry.row]) in ("", label)], sheet)
        for label, form in {code(form): form for form in forms if form}.items()
    }


def _differ(keys: Iterable[Key]) -> bool:
    """Whether some item has another key on another form."""
    first: dict[str, dict[str, int]] = {}
    for key in keys:
        for item, options in key.items():
            credit = {code(option): score for option, score in options.items() if score}
            if first.setdefault(fold(item), credit) != credit:
                return True
    return False


def _remedy(sheet: Sheet, at: int, entries: list[_KeyedOption], by_option: bool, by_form: bool) -> str | None:
    """What to do about a further column, unless it holds remarks or facts about the items."""
    name, cells = sheet.table.columns[at], sheet.columns[at]
    kind = compact(name)
    if _POINTS.fullmatch(kind):
        highest: dict[str, int] = {}
        for entry in entries:
            highest[fold(entry.item)] = max(entry.score, highest.get(fold(entry.item), 0))
        if any(
            cells[e.row] and number(cells[e.row]) not in (e.score, highest[fold(e.item)]) for e in entries
        ):
            return "If the right answer earns that many points, call it score; if not, remove it."
        return None
    said_no = [code(cell) in _NO for cell in cells]
    if (_COUNTED.fullmatch(kind) and any(said_no)) or (_NOT_COUNTED.fullmatch(kind) and not all(said_no)):
        return "Choose the items with --items, give each option its score, and remove the column."
    if by_option or _COUNTED.fullmatch(kind) or _NOT_COUNTED.fullmatch(kind):
        return None
    if not by_form and _divides(cells, entries):
        return "If it names the form, call it form and add --key-form; if not, remove it."
    if _holds_answers(name, cells, entries):
        return (
            "Join an item's right answers with a bar in the column key, as in B|D. Give another form's key "
            "rows of its own, with a column form and --key-form."
        )
    return None


def _divides(cells: list[str], entries: list[_KeyedOption]) -> bool:
    """Whether many items recur with other keys under a column's other values, as under years or forms."""
    labels: dict[str, set[str]] = {}
    options: dict[str, set[str]] = {}
    for entry in entries:
        labels.setdefault(fold(entry.item), set()).add(cells[entry.row])
        options.setdefault(fold(entry.item), set()).add(code(entry.option))
    recurring = [item for item in labels if len(labels[item]) > 1 and len(options[item]) > 1]
    return all(cells) and len(recurring) > max(1, len(labels) / 3)


def _holds_answers(name: str, cells: list[str], entries: list[_KeyedOption]) -> bool:
    keyed: dict[int, set[str]] = {}
    for entry in entries:
        keyed.setdefault(entry.row, set()).add(code(entry.option))
    given = {row: set(map(code, _BETWEEN_KEYS.split(cell))) for row, cell in enumerate(cells) if cell}
    if all(options <= keyed[row] for row, options in given.items()) or _FACTS.search(compact(name)):
        return False
    known, further = set[str]().union(*keyed.values()), set[str]().union(*given.values())
    if _ANSWERS.intersection(words_of(name)) or compact(name).startswith(("key", "correct", "altkey")):
        # The wording of the right answer may stand beside its letter.
        return max(map(len, known)) > 1 or any(len(option) == 1 for option in further)
    if all(option.isalpha() and len(option) == 1 for option in known):
        return further <= known | set("abcde")
    return further <= known and len(given) < len(cells)
