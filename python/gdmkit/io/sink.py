"""Where scores go as they are read."""

from collections import deque
from typing import Protocol

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gdmkit.base import limits
from gdmkit.design.marks import MISSING, Marks


class Sink(Protocol):
    """Takes the rows in input order, a batch at a time."""

    def append_dense(self, scores: NDArray[np.uint8]) -> None:
        """Rows x items, contiguous in either order, with 255 for missing."""

    def append_sparse(
        self, offsets: NDArray[np.uint64], items: NDArray[np.uint32], scores: NDArray[np.uint8]
    ) -> None:
        """Compressed rows, each with its items in ascending order."""

    def counts(self) -> NDArray[np.int64]:
        """Items x 64: how many rows have each score."""

    def answered(self) -> NDArray[np.uint32]:
        """The number of responses in each row."""


def idle_rows(examinees: pl.DataFrame) -> NDArray[np.bool_] | None:
    """The rows of weight or frequency 0, if there is such a column."""
    zeros = [examinees[role].to_numpy() == 0 for role in ("weight", "frequency") if role in examinees]
    return np.logical_or.reduce(zeros) if zeros else None


def _tops(marks: Marks) -> Marks:
    """Each item's highest score. Adding 1 wraps what is missing round to 0."""
    tops: Marks = (marks + np.uint8(1)).max(axis=1, initial=1) - np.uint8(1)
    return tops


class Uncounted:
    """The scores in rows of weight or frequency 0, which are classified but are no part of the data.

    Such a row may hold a score above any that counts. Its item has no category for it, so it becomes
    missing; until that is known, the batch waits here.
    """

    def __init__(self, sink: Sink, highest: list[int]) -> None:
        """Scores up to each item's `highest` are kept, whether or not a row that counts has them."""
        self.counts = np.zeros((len(highest), limits.CATEGORIES), dtype=np.int64)
        self._sink, self._highest = sink, np.array(highest, np.uint8)
        self._waiting: deque[tuple[Marks, NDArray[np.bool_], Marks]] = deque()

    def append(self, marks: Marks, idle: NDArray[np.bool_]) -> None:
        """Pass on scores, items x rows, of which the rows `idle` do not count."""
        np.maximum(self._highest, _tops(marks[:, ~idle] if idle.any() else marks), out=self._highest)
        self._waiting.append((marks, idle, _tops(marks[:, idle])))
        while self._waiting and (self._waiting[0][2] <= self._highest).all():
            self._release()

    def flush(self) -> None:
        while self._waiting:
            marks = self._waiting[0][0]
            marks[marks > self._highest[:, None]] = MISSING
            self._release()

    def _release(self) -> None:
        marks, idle, _ = self._waiting.popleft()
        scores = marks[:, idle]
        given = scores != MISSING
        np.add.at(self.counts, (np.nonzero(given)[0], scores[given]), 1)
        self._sink.append_dense(marks.T)

    def screen(self, items: NDArray[np.uint32], scores: Marks, idle: NDArray[np.bool_]) -> None:
        """The same for all the responses of a long file at once, in place."""
        counting = (scores != MISSING) & ~idle
        np.maximum.at(self._highest, items[counting], scores[counting])
        scores[scores > self._highest[items]] = MISSING
        idle = idle & (scores != MISSING)
        np.add.at(self.counts, (items[idle], scores[idle]), 1)
