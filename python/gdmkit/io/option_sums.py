"""The sums behind the table by option. They are taken as the cells are read, since only scores are kept.

An examinee's *rest* is the mean score on the other items that they answered."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gdmkit.base.words import number
from gdmkit.design.marks import MISSING, Marks
from gdmkit.io.cells import Codes, Vocabulary
from gdmkit.io.keyed import Forms, KeyedItems

Floats = NDArray[np.float64]
OTHER = "(other)"
_MOST_ANSWERS = 1000
"""An item's further wrong answers are taken together, so that free text cannot fill the memory."""


class Answer(NamedTuple):
    code: str
    score: int


@dataclass
class ItemSums:
    """Of one item on one form."""

    answers: dict[Answer, Floats] = field(default_factory=dict)
    """The examinees and Σw; and over those who have a rest, Σw and Σ w rest."""
    squares: Floats = field(default_factory=lambda: np.zeros(2))
    """Over all who have a rest: Σw² and Σ w rest²."""

    def add(self, answer: Answer, sums: Floats) -> None:
        if len(self.answers) >= _MOST_ANSWERS and not answer.score and answer not in self.answers:
            answer = Answer(OTHER, 0)
        self.answers[answer] = self.answers.get(answer, 0) + sums


@dataclass
class OptionSums:
    items: dict[tuple[str, int], ItemSums] = field(default_factory=dict)
    """By the item's name and the place of the key's form."""
    spellings: dict[str, str] = field(default_factory=dict)
    """How the codes that are no numbers were written."""

    def spell(self, code: str, cell: str) -> None:
        self.spellings[code] = min(cell, self.spellings.get(code, cell))

    def __add__(self, other: "OptionSums") -> "OptionSums":
        both = OptionSums()
        for part in (self, other):
            for key, sums in part.items.items():
                together = both.items.setdefault(key, ItemSums())
                together.squares += sums.squares
                for answer, of_answer in sums.answers.items():
                    together.add(answer, of_answer)
            for code, cell in part.spellings.items():
                both.spell(code, cell)
        return both


class _Examinees(NamedTuple):
    """A value for each. None stands for all 1."""

    points: Floats
    per_other: Floats
    """1 / the number of the other items answered, or 0."""
    counts: Floats | None
    weights: Floats | None
    rest_weights: Floats | None
    squared_weights: Floats | None

    def of(self, rows: NDArray[np.intp]) -> "_Examinees":
        return _Examinees._make(None if values is None else values[rows] for values in self)


def _examinees(frame: pl.DataFrame, points: Floats, answered: NDArray[np.intp]) -> _Examinees:
    has_rest = answered > 1
    per_other = has_rest / np.maximum(answered - 1, 1)
    if "weight" not in frame and "frequency" not in frame:
        rest_weights = None if (answered != 1).all() else has_rest.astype(float)
        return _Examinees(points, per_other, None, None, rest_weights, rest_weights)
    # A weight that is no number is refused once all are read.
    weights, frequencies = (
        np.nan_to_num(frame[role].to_numpy(), posinf=0, neginf=0) if role in frame else np.ones(len(frame))
        for role in ("weight", "frequency")
    )
    weighed = weights * frequencies
    rest_weights = weighed * has_rest
    return _Examinees(
        points, per_other, frequencies * (weights > 0), weighed, rest_weights, rest_weights * weights
    )


class OptionTally:
    """Takes the cells with their final scores, so that a row which gets no result is in no sum."""

    def __init__(self, items: Sequence[str], keyed: KeyedItems) -> None:
        self._items = items
        self._keyed = keyed
        self.sums = OptionSums()

    @np.errstate(over="ignore", invalid="ignore")
    def add_columns(
        self, items: Sequence[int], codes: Codes, vocabulary: Vocabulary, scores: Marks, frame: pl.DataFrame
    ) -> None:
        """`codes` and `scores` are the items × the rows of `frame`, which has the examinees' columns."""
        given = scores != MISSING
        answered = given.sum(axis=0)
        points = scores.sum(axis=0, dtype=float) - MISSING * (len(items) - answered)
        examinees = _examinees(frame, points, answered)
        forms = frame["key-form"].to_numpy() if "key-form" in frame else None
        for at, item in enumerate(items):
            if item not in self._keyed:
                continue
            if forms is None and given[at].all():
                self._add(item, 0, codes[at], vocabulary, scores[at], examinees)
                continue
            for form, rows in _by_form(np.flatnonzero(given[at]), forms):
                self._add(item, form, codes[at, rows], vocabulary, scores[at, rows], examinees.of(rows))

    @np.errstate(over="ignore", invalid="ignore")
    def add_responses(
        self,
        owners: NDArray[np.uint32],
        items: NDArray[np.uint16],
        codes: Codes,
        vocabulary: Vocabulary,
        scores: Marks,
        frame: pl.DataFrame,
    ) -> None:
        """The same for a long file. `owners` has each response's row of `frame`."""
        given = np.flatnonzero((scores != MISSING) & (items < len(self._items)))
        points = np.bincount(owners[given], scores[given], len(frame)).astype(float)
        examinees = _examinees(frame, points, np.bincount(owners[given], minlength=len(frame)))
        forms = frame["key-form"].to_numpy()[owners] if "key-form" in frame else None
        ends = np.cumsum(np.bincount(items[given]))
        for item, of_item in enumerate(np.split(given[np.argsort(items[given], kind="stable")], ends)[:-1]):
            for form, rows in _by_form(of_item, forms) if item in self._keyed else ():
                its_examinees = examinees.of(owners[rows].astype(np.intp))
                self._add(item, form, codes[rows], vocabulary, scores[rows], its_examinees)

    def _add(
        self, item: int, form: int, codes: Codes, vocabulary: Vocabulary, scores: Marks, examinees: _Examinees
    ) -> None:
        places = codes.astype(np.intp)
        rests = (examinees.points - scores) * examinees.per_other
        weighted = rests if examinees.rest_weights is None else rests * examinees.rest_weights
        rows = np.bincount(places)
        factors = (examinees.counts, examinees.weights, examinees.rest_weights, weighted)
        by_cell = np.array([rows if f is None else np.bincount(places, f) for f in factors], dtype=float).T
        of_cell = np.zeros(len(rows), np.uint8)
        of_cell[places] = scores
        sums = self.sums.items.setdefault((self._items[item], form), ItemSums())
        squared = len(places) if examinees.squared_weights is None else examinees.squared_weights.sum()
        sums.squares += (squared, (weighted * rests).sum())
        for place in np.flatnonzero(by_cell[:, 0] > 0).tolist():
            answer = Answer(vocabulary.codes[place], int(of_cell[place]))
            sums.add(answer, by_cell[place])
            if answer in sums.answers and number(answer.code) is None:
                self.sums.spell(answer.code, vocabulary.cells[place].strip())


def _by_form(rows: NDArray[np.intp], forms: Forms) -> list[tuple[int, NDArray[np.intp]]]:
    if forms is None:
        return [(0, rows)] if len(rows) else []
    return [(form, rows[forms[rows] == form]) for form in np.unique(forms[rows]).tolist()]
