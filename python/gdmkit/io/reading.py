"""What the wide and the long reader share."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gdmkit.base import limits
from gdmkit.base.errors import InputError
from gdmkit.base.memory import refuse_beyond
from gdmkit.base.problems import Problems, RowFault
from gdmkit.base.words import entry_for
from gdmkit.design.coding import Coding
from gdmkit.design.marks import DECLARED, MISSING, special_codes
from gdmkit.io.evidence import Content
from gdmkit.io.examinees import ExamineeColumns
from gdmkit.io.marking import Marker
from gdmkit.io.screening import Screen
from gdmkit.io.selection import Selection, Wanted
from gdmkit.io.sink import Sink, Uncounted
from gdmkit.io.table import Request, Table, origin_of


@dataclass(frozen=True)
class Job:
    """One call of `read_responses`."""

    tables: Sequence[Table]
    coding: Coding
    wanted: Wanted
    examinees: ExamineeColumns
    sink: Sink
    problems: Problems
    screen: Screen

    @property
    def origin(self) -> str:
        return origin_of(self.tables)

    def fixed_categories(self, selection: Selection) -> list[int | None]:
        """Each item's number of categories, where the model, the key or the spec gives it."""
        if self.wanted.known is not None:
            known = list(self.wanted.known.values())
            return [known[row] for row in selection.rows]
        declared = self.coding.declared_categories()
        return [entry_for(item, declared) for item in selection.items]

    def tools(self, selection: Selection) -> tuple[Marker, Uncounted]:
        wanted, categories = self.wanted, self.fixed_categories(selection)
        unnamed = wanted.q is None and not wanted.items and wanted.known is None and not self.coding.long
        advice = " If the column is no item, name the items with --items." if unnamed else ""
        by_option = wanted.known is None and bool(self.coding.every_key)
        marker = Marker(self.coding, selection, categories, self.problems, advice, by_option)
        highest = selection.highest or [limits.CATEGORIES if wanted.part else 1] * len(categories)
        return marker, Uncounted(self.sink, [n or top for n, top in zip(categories, highest, strict=True)])

    def request(
        self, roles: dict[str, int], scores: list[int], labels: Sequence[int] = (), blank: str | None = None
    ) -> Request:
        codes = [*self.coding.omitted, *self.coding.not_reached, *self.coding.missing]
        declared = None if special_codes(self.coding)[""] == MISSING else DECLARED
        labels = [*roles.values(), *labels]
        return Request(labels, scores, blank, roles.get("id"), self.problems, codes, declared)

    @property
    def rows(self) -> int:
        """At most so many."""
        return sum(table.rows for table in self.tables)

    def limit_memory(self, bytes_a_row: float) -> None:
        remedy = "What would fit: fewer rows at a time, or a cluster (--scheduler)."
        bytes_a_row += 4 * self.examinees.covariates.count
        refuse_beyond(self.rows * bytes_a_row, f"{self.origin}, with {self.rows:,} rows,", remedy)

    def limit_examinees(self, count: int) -> None:
        if count > limits.EXAMINEES:
            raise InputError(
                f"{self.origin} has more than {limits.EXAMINEES:,} examinees, the limit on one machine. "
                "Merge equal rows and give --frequency, or split the file and use --scheduler."
            )


@dataclass(frozen=True)
class RowsRead:
    """What a reader found, besides the scores that it gave to the sink."""

    selection: Selection
    marker: Marker
    uncounted: NDArray[np.int64]
    rows: int
    examinees: pl.DataFrame
    ignored: list[str]
    where: Callable[[int], str]
    """The file and the row of an examinee."""
    contents: list[Content]


class RowPlaces:
    """The file and the row of each of the rows that were read, which are counted from 0."""

    def __init__(self) -> None:
        self.count = 0
        self._firsts: list[int] = []
        self._batches: list[tuple[Table, range | NDArray[np.int64], int | None]] = []

    def add(self, table: Table, rows: NDArray[np.int64], column: int | None = None) -> None:
        regular = rows[-1] - rows[0] + 1 == len(rows)
        self._firsts.append(self.count)
        self._batches.append((table, range(rows[0], rows[-1] + 1) if regular else rows, column))
        self.count += len(rows)

    def where(self, place: int, with_column: bool = False) -> str:
        table, row, column = self._find(place)
        return table.where(row, column if with_column else None)

    def fault(self, place: int, reason: str, found: str | None) -> RowFault:
        table, row, column = self._find(place)
        name = None if column is None or found is None else table.columns[column]
        return RowFault(table.origin, row, reason, name, found)

    def _find(self, place: int) -> tuple[Table, int, int | None]:
        batch = bisect_right(self._firsts, place) - 1
        table, rows, column = self._batches[batch]
        return table, int(rows[place - self._firsts[batch]]), column
