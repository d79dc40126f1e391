"""Rows that get no result: those that cannot be read, and those with too few responses.

Such a row keeps its place, but its scores reach no sink, so it counts in no estimate or index."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gdmkit.base.findings import Finding, look, note
from gdmkit.base.problems import Problems, RowFault, counted, refuse_rejected
from gdmkit.design.coding import Coding
from gdmkit.design.marks import MISSING, Marks
from gdmkit.design.rows import has_too_few
from gdmkit.io.line_lengths import RecordLength
from gdmkit.io.marking import Marked
from gdmkit.io.option_sums import OptionSums
from gdmkit.io.table import Batch, Table

Places = NDArray[np.intp]
_NOWHERE = np.empty(0, np.intp)
_SHOWN = 5


class SetAside(NamedTuple):
    """The scores of the examinees with too few responses, a place for each."""

    examinees: Places
    items: Places
    scores: Places


@dataclass(frozen=True)
class Screened:
    """What the examinee table needs of one shard's rows."""

    responses: NDArray[np.uint16]
    """The items that each examinee answered. A code for omitted or not reached is no answer."""
    rejected: Places
    set_aside: SetAside


class Rejected(NamedTuple):
    place: int
    """Among all the examinees, from 0."""
    id: str | None
    fault: RowFault


@dataclass(frozen=True)
class Tally:
    """What the screening of all the shards found."""

    file_rows: list[int]
    """The examinees of each file. Long files count as one."""
    rejected: list[Rejected]
    too_few: int
    unseen: int
    """The rows that have mostly options that the calibration never saw, and were not rejected."""
    first_unseen: RowFault | None
    chosen: dict[str, set[str]]
    """Some of the answers to each keyed item."""
    records: list[RecordLength]
    options: OptionSums
    """Empty unless a calibration has a key."""

    def __add__(self, later: "Tally") -> "Tally":
        before = sum(self.file_rows)
        items = self.chosen | later.chosen
        return Tally(
            file_rows=self.file_rows + later.file_rows,
            rejected=self.rejected + [row._replace(place=before + row.place) for row in later.rejected],
            too_few=self.too_few + later.too_few,
            unseen=self.unseen + later.unseen,
            first_unseen=self.first_unseen or later.first_unseen,
            chosen={item: self.chosen.get(item, set()) | later.chosen.get(item, set()) for item in items},
            records=self.records + later.records,
            options=self.options + later.options,
        )

    def vet(self, coding: Coding) -> list[Finding]:
        faults = [row.fault for row in self.rejected]
        if len(faults) > coding.max_rejected:
            refuse_rejected(faults, coding.max_rejected)
        findings = []
        if faults:
            places = "; ".join(map(place_of, faults[:_SHOWN])) + ("; ..." if len(faults) > _SHOWN else "")
            text = f"Rejected, and so without a result: {counted(len(faults), 'unreadable row')} ({places})."
            findings.append(look("rows_rejected", text))
        if self.too_few:
            text = (
                f"Without a result: {counted(self.too_few, 'examinee')} with fewer than "
                f"{coding.min_responses} responses."
            )
            findings.append(note("too_few_responses", text))
        return findings


def place_of(fault: RowFault) -> str:
    """As a finding gives it, with no path."""
    return f"{PurePath(fault.origin).name}, row {fault.row}"


class Screen:
    """Takes the examinees in input order, and blanks the scores of those who get no result."""

    def __init__(self, coding: Coding) -> None:
        self._coding = coding
        self.problems = Problems(coding.max_rejected)
        self._count = 0
        self._responses: list[NDArray[np.uint16]] = [np.empty(0, np.uint16)]
        self._set_aside = [SetAside(_NOWHERE, _NOWHERE, _NOWHERE)]
        self.faults: dict[int, RowFault] = {}
        """By the place of a rejected examinee."""
        self.rows_by_origin: Counter[str] = Counter()
        self.too_few = 0
        self.unseen = 0
        self.first_unseen: RowFault | None = None

    def of_columns(self, table: Table, batch: Batch, columns: dict[int, int], marked: Marked) -> Marks:
        """`columns` has the item in each of the table's columns that `marked` holds."""
        names = {item: table.columns[at] for at, item in columns.items()}
        for cell in marked.faults:
            row = int(batch.rows[cell.place])
            self.problems.add_row(RowFault(table.origin, row, cell.complaint, names[cell.item], cell.text))
        unseen = self._unseen(marked, lambda at, reason: RowFault(table.origin, int(batch.rows[at]), reason))
        for fault in unseen.values():
            self.problems.add_row(fault)
        by_row = self.problems.rejected(table.origin)
        rejected = np.flatnonzero(np.isin(batch.rows, list(by_row))).tolist() if by_row else []
        first = self._count
        too_few = self._admit(marked, {at: by_row[int(batch.rows[at])] for at in rejected})
        self.rows_by_origin[table.origin] += len(batch.rows)

        scores, few = marked.scores, np.flatnonzero(too_few)
        scores[:, rejected] = MISSING
        examinees, places = np.nonzero(scores[:, few].T != MISSING)
        items = np.array(list(columns.values()))[places]
        self._set_aside.append(
            SetAside(first + few[examinees], items, scores[places, few[examinees]].astype(np.intp))
        )
        scores[:, few] = MISSING
        return scores

    def of_responses(
        self,
        marked: Marked,
        owners: NDArray[np.uint32],
        items: NDArray[np.uint16],
        fault_at: Callable[[int, str, str | None], RowFault],
    ) -> Marks:
        """The same for all of a long file, in which one bad response rejects its examinee.

        `fault_at` takes a response's place, the reason and the cell."""
        faults: dict[int, RowFault] = {}
        for cell in marked.faults:
            faults.setdefault(int(owners[cell.place]), fault_at(cell.place, cell.complaint, cell.text))
        first_responses = np.unique(owners, return_index=True)[1] if len(marked.unseen) else _NOWHERE
        faults = self._unseen(marked, lambda at, reason: fault_at(first_responses[at], reason, None)) | faults
        too_few = self._admit(marked, faults)

        scores = marked.scores
        if faults:
            scores[np.isin(owners, list(faults))] = MISSING
        if too_few.any():
            aside = too_few[owners] & (scores != MISSING)
            self._set_aside.append(
                SetAside(*(values[aside].astype(np.intp) for values in (owners, items, scores)))
            )
            scores[aside] = MISSING
        return scores

    def _unseen(self, marked: Marked, fault_at: Callable[[int, str], RowFault]) -> dict[int, RowFault]:
        """The examinees to reject for their options. If none may be, they count against the file."""
        options = self._coding.known_options
        if options is None or not len(marked.unseen):
            return {}
        if self._coding.rejects_unseen:
            return {
                at: fault_at(at, options.complaint) for at in marked.unseen[: self.problems.room].tolist()
            }
        self.unseen += len(marked.unseen)
        self.first_unseen = self.first_unseen or fault_at(int(marked.unseen[0]), options.complaint)
        return {}

    def _admit(self, marked: Marked, faults: dict[int, RowFault]) -> NDArray[np.bool_]:
        """Count the next examinees, and say which have too few responses."""
        responses = marked.responses
        responses[list(faults)] = 0
        too_few: NDArray[np.bool_] = has_too_few(responses, self._coding.min_responses)
        self.faults |= {self._count + at: faults[at] for at in sorted(faults)}
        self.too_few += int(too_few.sum())
        self._responses.append(responses)
        self._count += len(responses)
        return too_few

    def file_rows(self, opened: Sequence[Sequence[Table]]) -> list[int]:
        if not self.rows_by_origin and self._count:
            return [self._count]
        return [sum(self.rows_by_origin[table.origin] for table in tables) for tables in opened]

    def screened(self) -> Screened:
        set_aside = SetAside(*map(np.concatenate, zip(*self._set_aside, strict=True)))
        return Screened(np.concatenate(self._responses), np.array(list(self.faults), np.intp), set_aside)
