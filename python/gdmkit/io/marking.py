"""From cells to scores. Each distinct cell is interpreted once, and a look-up table does the rest."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gdmkit.base import limits
from gdmkit.base.findings import Finding
from gdmkit.base.problems import SCREENFUL, Problems
from gdmkit.base.words import fold, stem
from gdmkit.design.coding import Coding
from gdmkit.design.marks import BAD, MISSING, OMITTED, Marks, no_item
from gdmkit.design.rows import is_mostly_unseen
from gdmkit.io.cells import Codes, Vocabulary, encode
from gdmkit.io.keyed import Forms, KeyedItems
from gdmkit.io.omissions import Omissions
from gdmkit.io.option_sums import OptionTally
from gdmkit.io.selection import Selection, unscored_among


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
    """How many of the items that count each examinee answered."""
    unseen: NDArray[np.intp]
    """The examinees who chose mostly options that the calibration never saw."""
    faults: list[BadCell]
    """Those that --max-rejected may set aside. Any others are among the problems."""
    codes: Codes
    """Each cell's place in the vocabulary."""
    vocabulary: Vocabulary


class Marker:
    """Scores the cells of the items, and remembers what the findings and refusals will need."""

    def __init__(
        self,
        coding: Coding,
        selection: Selection,
        categories: Sequence[int | None],
        problems: Problems,
        advice: str = "",
        by_option: bool = False,
    ) -> None:
        self._coding = coding
        self._problems = problems
        self._advice = advice
        self._keyed = KeyedItems(coding, selection.items)
        self.option_tally = OptionTally(selection.items, self._keyed) if by_option else None
        self.offers_options = self._keyed.among(coding.known_options.items if coding.known_options else ())
        unscored = set(map(fold, unscored_among(selection.items, coding)))
        names = (stem(item) if coding.facets else item for item in selection.items)
        self.unscored = np.array([fold(name) in unscored for name in names], dtype=bool)
        self.omissions = Omissions(coding, len(selection.items), selection.sections)
        self._rule = self.omissions.rule
        self._categories = np.array([count or limits.CATEGORIES for count in categories], dtype=np.uint8)
        self._reported: set[tuple[int, str]] = set()
        self._tops = np.zeros(len(selection.items), dtype=np.uint8)
        self.highest: dict[int, Highest] = {}

    @property
    def blank(self) -> str | None:
        """R's spelling of a blank, if a reader may take it for one."""
        special = self._rule.special
        return "NA" if special["na"] == special[""] and "na" not in self._keyed.options else None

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
        unscored = np.flatnonzero(self.unscored[items])
        answered[unscored] = False
        responses = answered.view(np.uint8).sum(axis=0, dtype=np.uint16)
        # Somebody who answered nothing that counts is absent.
        marks[np.ix_(unscored, responses == 0)] = MISSING
        return Marked(self.omissions.of_columns(marks, items), responses, strange, faults, codes, vocabulary)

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
        plain = list(map(self._rule.plain, vocabulary.codes))
        unlisted = list(map(self._rule.unlisted, vocabulary.codes))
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
        if rows and item not in self._keyed and (other := no_item(cells, bool((marks < BAD).any()))):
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
        return self._rule.complaint(cell, item in self._keyed, int(self._categories[item]))

    def findings(self, calibrating: bool) -> list[Finding]:
        """What is to be said of keys and blanks."""
        findings = self._keyed.strange_options()
        if calibrating:
            findings += self._keyed.unchosen_keys()
        return findings + self.omissions.findings()
