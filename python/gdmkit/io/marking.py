"""From cells to scores. Each distinct cell is interpreted once, and a look-up table does the rest."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gdmkit.base import limits
from gdmkit.base.findings import Finding
from gdmkit.base.problems import SCREENFUL, Problems, quoted
from gdmkit.base.words import code, number, whole
from gdmkit.design.coding import Coding
from gdmkit.design.rows import is_mostly_unseen
from gdmkit.io.cells import BAD, MISSING, OMITTED, Codes, Marks, Vocabulary, encode
from gdmkit.io.excel_errors import UNCALCULATED, is_excel_error
from gdmkit.io.keyed import Forms, KeyedItems
from gdmkit.io.omissions import Omissions
from gdmkit.io.selection import Selection

_MOST_CODES = 10
"""A column with more kinds of cell that are no scores is no item."""
_RUN_TOGETHER = re.compile(r"[\d .]{6,}|[A-E .*]{6,}")


class Highest(NamedTuple):
    score: int
    where: str
    """The first cell that has it."""


class Meanings(NamedTuple):
    """What each cell of a vocabulary is on an item with no key, and on one whose key does not list it."""

    plain: Marks
    unlisted: Marks


class BadCell(NamedTuple):
    item: int
    place: int
    text: str
    complaint: str


class Marked(NamedTuple):
    scores: Marks
    responses: NDArray[np.uint16]
    """How many items each examinee answered."""
    unseen: NDArray[np.intp]
    """The examinees who chose mostly options that the calibration never saw."""
    faults: list[BadCell]
    """Those that --max-rejected may set aside. Any others are among the problems."""


class Marker:
    """Scores the cells of the items, and remembers what the findings and refusals will need."""

    def __init__(
        self,
        coding: Coding,
        selection: Selection,
        categories: Sequence[int | None],
        problems: Problems,
        advice: str = "",
    ) -> None:
        self._coding = coding
        self._problems = problems
        self._advice = advice
        self._keyed = KeyedItems(coding, selection.items)
        self.offers_options = self._keyed.among(coding.known_options.items if coding.known_options else ())
        self.omissions = Omissions(coding, len(selection.items), selection.sections)
        self._special = self.omissions.special
        self._categories = np.array([count or limits.CATEGORIES for count in categories], dtype=np.uint8)
        self._reported: set[tuple[int, str]] = set()
        self._tops = np.zeros(len(selection.items), dtype=np.uint8)
        self.highest: dict[int, Highest] = {}

    @property
    def blank(self) -> str | None:
        """R's spelling of a blank, if a reader may take it for one."""
        return "NA" if self._special["na"] == self._special[""] and "na" not in self._keyed.options else None

    def mark_columns(
        self, frame: pl.DataFrame, items: Sequence[int], forms: Forms, where: Callable[[int, int], str]
    ) -> Marked:
        """The scores, columns × rows, of a frame of `items`. `where` takes a column and a row."""
        codes, vocabulary = encode(frame)
        plain, unlisted = self.meanings(vocabulary)
        marks = codes.astype(np.uint8)
        if (
            not self._coding.every_key and (np.diff(plain) == 1).all()
        ):  # A clean file: the codes are only shifted.
            marks += plain[0]
        else:
            for at, item in enumerate(items):
                if item in self._keyed:
                    marks[at] = self._keyed.marks(item, codes[at], vocabulary, unlisted, forms)
                else:
                    plain.take(codes[at], out=marks[at], mode="clip")
        # Shifted so that what is no response wraps round to below the scores.
        tops = (marks + np.uint8(256 - OMITTED)).max(axis=1).astype(np.int64) - (256 - OMITTED)
        faults = []
        for at in np.flatnonzero(tops > self._tops[items]).tolist():
            faults += self._inspect(items[at], marks[at], codes[at], vocabulary, partial(where, at))
        answered = marks < BAD
        choices = np.flatnonzero(self.offers_options[items])
        unseen = self.unseen(vocabulary)[codes[choices]] & answered[choices]
        strange = np.flatnonzero(is_mostly_unseen(unseen.sum(axis=0), answered[choices].sum(axis=0)))
        responses = answered.view(np.uint8).sum(axis=0, dtype=np.uint16)
        return Marked(self.omissions.of_columns(marks, items), responses, strange, faults)

    def unseen(self, vocabulary: Vocabulary) -> NDArray[np.bool_]:
        """Which of the cells are none of the calibration's options."""
        known = set(self._coding.known_options.codes if self._coding.known_options else ())
        return np.array([cell not in known for cell in vocabulary.codes], dtype=bool)

    @property
    def chosen(self) -> dict[str, set[str]]:
        return self._keyed.chosen()

    def mark_cells(
        self,
        item: int,
        codes: Codes,
        vocabulary: Vocabulary,
        meanings: Meanings,
        forms: Forms,
        where: Callable[[int], str],
    ) -> tuple[Marks, list[BadCell]]:
        """The marks of one item's cells in a long file, for `omissions`. `where` takes a place in `codes`."""
        if item in self._keyed:
            marks = self._keyed.marks(item, codes, vocabulary, meanings.unlisted, forms)
        else:
            marks = meanings.plain[codes]
        return marks, self._inspect(item, marks, codes, vocabulary, where)

    def meanings(self, vocabulary: Vocabulary) -> Meanings:
        plain, unlisted = [], []
        for cell in vocabulary.codes:
            value = whole(cell)
            score = BAD if value is None else value - self._coding.lowest_score
            plain.append(self._special.get(cell, score if 0 <= score < limits.CATEGORIES else BAD))
            unlisted.append(self._special.get(cell, BAD if is_excel_error(cell) else 0))
        return Meanings(np.array(plain, dtype=np.uint8), np.array(unlisted, dtype=np.uint8))

    def _inspect(
        self, item: int, marks: Marks, codes: Codes, vocabulary: Vocabulary, where: Callable[[int], str]
    ) -> list[BadCell]:
        """Blank the cells that are no scores of the item, and note a new highest score.

        They are returned if their rows may be set aside, and otherwise reported, each kind once."""
        bad = np.flatnonzero((marks >= self._categories[item]) & (marks <= BAD))
        faults = []
        if len(bad) <= self._coding.max_rejected:
            for row in bad.tolist():
                cell = vocabulary.cells[codes[row]].strip()
                faults.append(BadCell(item, row, cell, self._complaint(item, cell)))
            marks[bad] = MISSING
            bad = bad[:0]
        rows = np.sort(bad[np.unique(codes[bad], return_index=True)[1]])[: SCREENFUL + 1].tolist()
        cells = [vocabulary.cells[codes[row]].strip() for row in rows]
        marks[bad] = MISSING
        if rows and item not in self._keyed and (other := _no_item(cells, bool((marks < BAD).any()))):
            self._report(item, "", where(rows[0]), other)
        else:
            for row, cell in zip(rows, cells, strict=True):
                self._report(item, cell, where(row), self._complaint(item, cell))
        top = int(marks.max(where=marks < BAD, initial=0))
        if top > self._tops[item]:
            self._tops[item] = top
            self.highest[item] = Highest(top, where(int(np.argmax(marks == top))))
        return faults

    def _report(self, item: int, kind: str, where: str, complaint: str) -> None:
        if (item, kind) not in self._reported:
            self._reported.add((item, kind))
            self._problems.add(f"{where}: {complaint}{self._advice}")

    def _complaint(self, item: int, cell: str) -> str:
        value, lowest = number(cell), self._coding.lowest_score
        shown = code(cell) if value is not None else quoted(cell)
        missing = f"If it means missing, add --missing{'=' if cell.startswith('-') else ' '}{shown}."
        if cell == UNCALCULATED:
            return "the formula has never been calculated. Open the workbook in a spreadsheet and save it."
        if is_excel_error(cell):
            return f"{shown} is a spreadsheet's error, and no response. Mend its formula. {missing}"
        if item in self._keyed and self._coding.form_keys:
            return (
                f"the key cannot score {shown}, since the row has no form or its form lacks the item. "
                f"Check --key and --key-form. {missing}"
            )
        if item in self._keyed:
            return (
                f"the key gives {shown} a score outside the item's range, 0 to {self._categories[item] - 1}."
            )
        if value is None:
            remedy = "Add the item to --key" if self._coding.every_key else "Score raw options with --key"
            return f"{shown} is not a score. {remedy}. {missing}"
        if not value.is_integer():
            return f"{cell} is not a whole number. Give such values their scores with --key. {missing}"
        if value < lowest:
            what = "a negative score" if lowest == 0 else f"below the lowest score, {lowest}"
            return f"{shown} is {what}. {missing} If it is the lowest category, add --lowest-score={shown}."
        if self._categories[item] == limits.CATEGORIES:
            return f"{shown} is too high a score; the limit is {limits.CATEGORIES} categories. {missing}"
        highest = lowest + int(self._categories[item]) - 1
        return f"{shown} is outside the item's range, {lowest} to {highest}. {missing}"

    def findings(self, calibrating: bool) -> list[Finding]:
        """What is to be said of keys and blanks."""
        findings = self._keyed.strange_options()
        if calibrating:
            findings += self._keyed.unchosen_keys()
        return findings + self.omissions.findings()


def _no_item(cells: list[str], has_scores: bool) -> str | None:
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
