"""Cells that are no response: missing, omitted or not reached."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gdmkit.base.errors import InputError
from gdmkit.base.findings import Finding, look, note
from gdmkit.base.problems import counted, listing
from gdmkit.design.coding import Coding
from gdmkit.design.marks import (
    BAD,
    BLANK,
    MISSING,
    NOT_REACHED,
    OMITTED,
    CellRule,
    Marks,
    columns_by_section,
)

_RUN = 3
"""So many blanks in a row look like time running out."""


@dataclass
class RunEnds:
    """By item: the rows that have a column for it, and those in which an inner run of blanks ends at it."""

    rows: NDArray[np.int64]
    ends: NDArray[np.int64]


def refuse_unnamed_sections(tallies: Sequence[RunEnds], items: Sequence[str]) -> None:
    """Where many runs of blanks end at one inner item, time ran out there, and they are not omissions."""
    rows = np.sum([tally.rows for tally in tallies], axis=0)
    ends = np.sum([tally.ends for tally in tallies], axis=0)
    if not ends.any():
        return
    shares = ends / np.maximum(rows, 1)
    usual = np.quantile(shares[rows > 0], 0.5, method="lower")
    if len(peaks := np.flatnonzero((ends >= 5 + 5 * usual * rows) & (shares >= 0.02))):
        names = [items[at] for at in peaks.tolist()]
        raise InputError(
            f"{int(ends[peaks].sum()):,} runs of blanks end at {listing(names)}, as if a "
            "separately timed part ended there, and --trailing-not-reached would take them as "
            "omitted. Name each part with --section FIRST:LAST, or the whole test if it is one. Mark items "
            "that a booklet lacks with a --missing code."
        )


class Omissions:
    """Scores what was omitted or not reached as the user chose."""

    def __init__(self, coding: Coding, items: int, sections: Sequence[Sequence[int]]) -> None:
        self._coding = coding
        self.rule = CellRule(coding)
        self._matter = set(self.rule.special.values()) != {MISSING}
        self._section_of = {item: number for number, section in enumerate(sections) for item in section}
        self.run_ends = RunEnds(np.zeros(items, np.int64), np.zeros(items, np.int64))
        self._inner = 0
        self._trailing = 0
        self._responses = 0
        self._absentees = 0

    def of_columns(self, marks: Marks, items: Sequence[int]) -> Marks:
        """The scores of marks, columns × rows, whose columns are in the order of the test."""
        if not self._matter:
            return marks
        absent = ~(marks < BAD).any(axis=0)
        self._absentees += int(np.isin(marks[:, absent], (OMITTED, NOT_REACHED)).any(axis=0).sum())
        marks[:, absent] = MISSING
        if BLANK in self.rule.special.values():
            coding = self._coding
            if (
                coding.trailing_not_reached
                and not coding.sections
                and coding.omitted_as != coding.not_reached_as
            ):
                self._tally_runs(marks, items)
            blanks = self.rule.settle_blanks(
                marks, columns_by_section(list(map(self._section_of.get, items)))
            )
            self._inner += blanks.inner
            self._trailing += blanks.trailing
            self._responses += int(np.count_nonzero(marks < BAD))
        return self.rule.scores[marks]

    def of_responses(self, marks: Marks, examinees: NDArray[np.uint32]) -> Marks:
        """The same for a long file, in which each mark has its examinee."""
        if not self._matter:
            return marks
        present = np.bincount(examinees[marks < BAD], minlength=int(examinees.max()) + 1) > 0
        absent = ~present[examinees] & (marks != MISSING)
        self._absentees += len(np.unique(examinees[absent]))
        marks[absent] = MISSING
        # A file with a row for each rater has blank cells, which `--omitted ''` makes omissions.
        marks[marks == BLANK] = OMITTED
        return self.rule.scores[marks]

    def _tally_runs(self, marks: Marks, items: Sequence[int]) -> None:
        if len(items) <= _RUN:
            return
        ends = marks[_RUN:] <= OMITTED
        for back in range(1, _RUN + 1):
            ends &= marks[_RUN - back : -back] == BLANK
        last_blanks = list(items[_RUN - 1 : -1])
        self.run_ends.rows[last_blanks] += marks.shape[1]
        self.run_ends.ends[last_blanks] += np.count_nonzero(ends, axis=1)

    def findings(self) -> list[Finding]:
        coding, findings = self._coding, []
        if self._absentees:
            text = (
                f"Taken as absent: {counted(self._absentees, 'examinee')} with nothing but codes for omitted "
                "or not reached."
            )
            findings.append(note("absentees", text))
        if not coding.trailing_not_reached:
            return findings
        wrong = 0
        if coding.omitted_as == "wrong":
            wrong += self._inner
        if coding.not_reached_as == "wrong":
            wrong += self._trailing
        if wrong > self._responses / 3:
            text = (
                f"--trailing-not-reached scored {counted(wrong, 'blank')} wrong, beside {self._responses:,} "
                "responses. If they are items that a booklet lacks, give a file per booklet, or mark them "
                "with a --missing code."
            )
            findings.append(look("many_blanks_wrong", text))
        text = (
            f"{counted(self._trailing, 'trailing blank')} taken as not reached ({coding.not_reached_as}), "
            f"and {counted(self._inner, 'earlier blank')} as omitted ({coding.omitted_as}). The order of the "
            "file's columns is taken for the order of the test."
        )
        return [*findings, note("trailing_blanks", text)]
