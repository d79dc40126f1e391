"""The rule from a cell to a score, for the readers of files and for the `Scorer` alike.

A *mark* is a score, or one of the things that a cell can be instead. A *code* is a cell as `words.code`
spells it."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gdmkit.base import limits
from gdmkit.base.errors import InputError
from gdmkit.base.problems import listing, quoted
from gdmkit.base.words import BLANKS, UNCALCULATED, code, is_excel_error, number, whole
from gdmkit.design.coding import Coding

Marks = NDArray[np.uint8]

# What a cell can be besides a score. Only MISSING reaches the engine.
BAD, OMITTED, NOT_REACHED, BLANK, MISSING = range(251, 256)
DECLARED = "<declared missing>"
"""Stands for a code that an SPSS file or its like declares missing, where a blank means something else."""

_MOST_CODES = 10
"""A column with more kinds of cell that are no scores is no item."""
_RUN_TOGETHER = re.compile(r"[\d .]{6,}|[A-E .*]{6,}")


def special_codes(coding: Coding) -> dict[str, int]:
    """What each code that is no response stands for."""
    special = dict.fromkeys(BLANKS, BLANK if coding.trailing_not_reached else MISSING)
    for cells, mark in (
        ([DECLARED, *coding.missing], MISSING),
        (coding.omitted, OMITTED),
        (coding.not_reached, NOT_REACHED),
    ):
        special |= dict.fromkeys(map(code, cells), mark)
    if special[""] == OMITTED and not coding.long:
        special[""] = BLANK
    return special


def credited(options: Mapping[str, int]) -> dict[str, int]:
    """The codes that earn points under one item's key. Any other is `CellRule.unlisted`."""
    return {code(option): score for option, score in options.items() if score}


def off_form(unlisted: Any) -> Marks:
    """The marks on an item that the row's form lacks: it can have no response."""
    return np.where(unlisted > BAD, MISSING, BAD).astype(np.uint8)


class Blanks(NamedTuple):
    """How many lay before the last item that was reached, and after it."""

    inner: int
    trailing: int


class CellRule:
    def __init__(self, coding: Coding) -> None:
        self._coding = coding
        self.special = special_codes(coding)
        self.scores = np.arange(256, dtype=np.uint8)
        """The score of each mark."""
        self.scores[OMITTED] = 0 if coding.omitted_as == "wrong" else MISSING
        self.scores[NOT_REACHED] = 0 if coding.not_reached_as == "wrong" else MISSING
        self.scores[BLANK] = MISSING

    def plain(self, cell: str) -> int:
        """The mark of a code on an item with no key."""
        value = whole(cell)
        score = BAD if value is None else value - self._coding.lowest_score
        return self.special.get(cell, score if 0 <= score < limits.CATEGORIES else BAD)

    def unlisted(self, cell: str) -> int:
        """The mark of a code that an item's key gives no credit."""
        return self.special.get(cell, BAD if is_excel_error(cell) else 0)

    def settle_blanks(self, marks: Marks, sections: Iterable[list[int]]) -> Blanks:
        """Blanks are omitted up to the last item reached in their section. Items run down `marks`."""
        at_the_end = NOT_REACHED if self._coding.trailing_not_reached else OMITTED
        inner = 0
        trailing = 0
        for columns in sections:
            part = marks[columns]
            blank = part == BLANK
            reached = np.logical_or.accumulate((part <= OMITTED)[::-1], axis=0)[::-1]
            part[blank] = at_the_end
            part[blank & reached] = OMITTED
            marks[columns] = part
            before = int(np.count_nonzero(blank & reached))
            inner += before
            trailing += int(np.count_nonzero(blank)) - before
        return Blanks(inner, trailing)

    def complaint(self, cell: str, keyed: bool, categories: int) -> str:
        """Why a cell is no score of an item."""
        value = number(cell)
        lowest = self._coding.lowest_score
        shown = code(cell) if value is not None else quoted(cell)
        missing = f"If it means missing, add --missing{'=' if cell.startswith('-') else ' '}{shown}."
        if cell == UNCALCULATED:
            return "the formula has never been calculated. Open the workbook in a spreadsheet and save it."
        if is_excel_error(cell):
            return f"{shown} is a spreadsheet's error, and no response. Mend its formula. {missing}"
        if keyed and self._coding.form_keys:
            return (
                f"the key cannot score {shown}, since the row has no form or its form lacks the item. "
                f"Check --key and --key-form. {missing}"
            )
        if keyed:
            return f"the key gives {shown} a score outside the item's range, 0 to {categories - 1}."
        if value is None:
            remedy = "Add the item to --key" if self._coding.every_key else "Score raw options with --key"
            return f"{shown} is not a score. {remedy}. {missing}"
        if not value.is_integer():
            return f"{cell} is not a whole number. Give such values their scores with --key. {missing}"
        if value < lowest:
            what = "a negative score" if lowest == 0 else f"below the lowest score, {lowest}"
            return f"{shown} is {what}. {missing} If it is the lowest category, add --lowest-score={shown}."
        if categories == limits.CATEGORIES:
            return f"{shown} is too high a score; the limit is {limits.CATEGORIES} categories. {missing}"
        return f"{shown} is outside the item's range, {lowest} to {lowest + categories - 1}. {missing}"


def columns_by_section(sections: Sequence[int | None]) -> list[list[int]]:
    """From each column's section. A stretch of columns that are in none is a section too."""
    named: dict[int, list[int]] = {}
    others = []
    for section, columns in groupby(range(len(sections)), sections.__getitem__):
        if section is None:
            others.append(list(columns))
        else:
            named.setdefault(section, []).extend(columns)
    return [*named.values(), *others]


def no_item(cells: list[str], has_scores: bool) -> str | None:
    """What to say of a column that seems to be no item. Its cells may be names or IDs, so none is shown."""
    if not has_scores and all(map(_RUN_TOGETHER.fullmatch, cells)):
        return (
            "the column holds no scores. If its cells are responses with nothing between them, read the file "
            "with --layout; if they are IDs, name the column with --id."
        )
    words = [cell for cell in cells if number(cell) is None and len(cell) > 1 and not is_excel_error(cell)]
    if words and (len(cells) > _MOST_CODES or not has_scores):
        return "the column holds text, which is not a score. Score raw options with --key."
    if len(cells) > _MOST_CODES:
        return (
            f"the column holds many numbers that are not scores, which are whole and have at most "
            f"{limits.CATEGORIES} categories. If they are IDs, name the column with --id."
        )
    return None


def refuse_scored_already(chosen: set[str], keyed: Collection[str]) -> None:
    """`chosen` has the codes of the answers to the keyed items, and `keyed` those of their keys."""
    if (
        chosen
        and chosen <= {"0", "1", "2"}
        and all(len(option) == 1 and option.isalpha() for option in keyed)
    ):
        raise InputError(
            f"The keys are letters, but the responses are only {listing(sorted(chosen))}, so they seem "
            "to be scored already. Leave out --key; --key '' takes back that of a model or a spec."
        )


def no_such_form(coding: Coding) -> str:
    return f"the key has no such form; it has {listing(coding.form_keys)}. Check --key and --key-form."
