"""Rows of a sheet of responses that are no examinees: the points possible, a key, totals, a second header."""

import re
from collections.abc import Iterable, Iterator

import numpy as np
import polars as pl

from gdmkit.base.findings import Finding, look, note
from gdmkit.base.problems import quoted
from gdmkit.base.words import number
from gdmkit.io.names import words_of
from gdmkit.io.table import Batch, Request, Table

_LABEL = re.compile(
    r"((grand|class|item|column|overall) )?(totals?|averages?|avg|means|median|sums|sd|std dev|stdev)|"
    r"(class|item|overall) (mean|sum)|(standard deviation|out of|maximum|minimum|answers?|p values?)|"
    r"(answer|scoring|correct) (key|answers?|responses?)|(percent|proportion|number) correct|"
    r"((max|maximum|total|possible|available|highest|full) )+(points?|pts|scores?|marks?|possible)|"
    r"(points?|pts|marks?|score) (possible|available)|(max|maximum) (points?|marks?) (possible|available)"
)
_LABEL_OR_NAME = ("key", "max", "min", "sum", "mean", "points", "marks")
_EDGE = 8
"""So many rows at the top and at the bottom are looked at."""


class ExtraRows:
    """Leaves them out. They are told by their label: in the ID's column, or with no ID in the first."""

    def __init__(self, table: Table, request: Request, findings: list[Finding]) -> None:
        self._table = table
        self._request = request
        self._findings = findings

    def without(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        held, is_first = None, True
        for batch in batches:
            kept = self._without_headers(batch)
            if is_first and len(kept.rows):
                kept = self._trimmed(kept, range(min(_EDGE, len(kept.rows))))
            if len(kept.rows):
                if held:
                    yield held
                held, is_first = kept, False
        if held:
            last = len(held.rows) - 1
            held = self._trimmed(held, range(last, max(last - _EDGE, -1), -1))
            if len(held.rows):
                yield held

    def _without_headers(self, batch: Batch) -> Batch:
        """Files that were joined end to end repeat their header."""
        table = self._table
        names = {at: table.columns[at] for at in self._request.scores}
        if not (table.finds_header and table.named and any(len(name) > 1 for name in names.values())):
            return batch
        repeats = np.ones(len(batch.rows), dtype=bool)
        for at, name in names.items():
            if batch.column(at).dtype != pl.String or number(name) is not None:
                return batch
            repeats &= (batch.column(at).str.strip_chars() == name).fill_null(False).to_numpy()
            if not repeats.any():
                return batch
        text = f"{table.name}, row {batch.rows[repeats][0]}: the header is repeated, and was left out."
        self._findings.append(note("rows_left_out", text))
        return batch.only(~repeats)

    def _trimmed(self, batch: Batch, rows: range) -> Batch:
        kept = np.ones(len(batch.rows), dtype=bool)
        for row in rows:
            column = self._label_column(batch, row)
            label = "" if column is None else column[row].strip()
            words = " ".join(words_of(label))
            if column is None or not (_LABEL.fullmatch(words) or words in _LABEL_OR_NAME):
                break
            place = f"{self._table.name}, row {batch.rows[row]}"
            if words in _LABEL_OR_NAME and self._may_be_a_name(batch, column):
                text = (
                    f"{place} was read as an examinee, though it may hold a key or totals. If so, remove it."
                )
                self._findings.append(look("total_row", text))
                break
            text = f"{place}: {quoted(label)} is no examinee, and was left out."
            self._findings.append(note("rows_left_out", text))
            kept[row] = False
        return batch.only(kept)

    def _label_column(self, batch: Batch, row: int) -> pl.Series | None:
        for at in (self._request.id, 0):
            column = batch.cells.get_column(str(at), default=None)
            if column is not None and column[row] is not None and str(column[row]).strip():
                return column if column.dtype == pl.String else None
        return None

    def _may_be_a_name(self, batch: Batch, column: pl.Series) -> bool:
        """Max and Key are names too, where the others in the column have no digits and no ID is lacking."""
        if self._request.id is not None and column.name != str(self._request.id):
            return False
        sample = column.head(200).drop_nulls()
        return 2 * sample.str.contains(r"\d").sum() < len(sample)
