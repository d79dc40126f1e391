"""The lengths of fixed-width lines. One that lost or gained a character has every later response shifted."""

from collections import Counter
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gdmkit.base.findings import Finding, look
from gdmkit.base.problems import Problems, RowFault, counted
from gdmkit.design.coding import Layout
from gdmkit.io.text import TextFile

_USUAL = 0.9
"""The share of the lines that makes one length the file's."""


class RecordLength(NamedTuple):
    """How long a file's lines are, as far as they agree."""

    name: str
    lines: int
    lengths: list[int]
    """With and without trailing blanks."""
    trailing_blanks: bool


class LineLengths:
    def __init__(self, file: TextFile, items: Layout, layout_end: int, problems: Problems) -> None:
        self._path = file.path
        self._unfinished = file.ends_inside_a_line
        self._problems = problems
        self._items_end = max(field.end for field in items)
        self._last = (0, 0)
        """The row and the length of the last line."""
        self._odd: dict[int, RowFault] = {}
        self._items = items
        self._layout_end = layout_end
        self._counts: Counter[tuple[int, int]] = Counter()
        """By the length of a line, and its length without trailing blanks."""
        self._rows: dict[tuple[int, int], list[int]] = {}
        self._with_blanks: set[int] = set()
        """The lengths of the lines that have a blank item before their last character."""

    def add(self, lines: pl.Series, rows: NDArray[np.intp]) -> None:
        text = pl.col("line").str.strip_chars_end(" ")
        sizes = lines.to_frame().select(
            length=pl.col("line").str.len_chars(), filled=text.str.len_chars(), row=pl.Series(rows)
        )
        if len(rows):
            self._last = (int(rows[-1]), len(lines[-1]))
        kinds = sizes.group_by("length", "filled").agg(pl.len(), pl.col("row").head(self._problems.room))
        for length, filled, count, first_rows in kinds.rows():
            self._counts[length, filled] += count
            self._rows[length, filled] = [*self._rows.get((length, filled), ()), *first_rows][
                : self._problems.room
            ]
        unseen = ~pl.col("line").str.len_chars().is_in(self._with_blanks)
        spaced = lines.to_frame().filter(unseen, text.str.contains(" ", literal=True))
        blank = pl.any_horizontal(
            text.str.slice(field.start - 1, field.width) == " " * field.width for field in self._items
        )
        self._with_blanks.update(spaced.filter(blank)["line"].str.len_chars().unique())

    def vet(self) -> list[Finding]:
        """Add a problem for each line of an odd length."""
        findings = self._find_odd()
        row, length = self._last
        longest = max((length for length, _ in self._counts), default=0)
        if self._unfinished and length < min(longest, self._items_end):
            self._report(row, length, "the file ends inside this line, as if it had been cut short.")
        for row in sorted(self._odd):
            self._problems.add_row(self._odd[row])
        return findings

    def records(self) -> list[RecordLength]:
        lines = self._counts.total()
        if not lines:
            return []
        whole: Counter[int] = Counter()
        filled: Counter[int] = Counter()
        for (with_blanks, without), count in self._counts.items():
            whole[with_blanks] += count
            filled[without] += count
        lengths = {length for length, count in (*whole.items(), *filled.items()) if count >= _USUAL * lines}
        if max(filled) == self._items_end:  # Lines differ only by responses that are blank.
            lengths.add(self._items_end)
        short = min(filled) < max(lengths, default=0)
        return [RecordLength(self._path.name, lines, sorted(lengths), short)]

    def _report(self, row: int, length: int, reason: str) -> None:
        reason += " Mend it, or accept such lines with --ragged."
        self._odd[row] = RowFault(str(self._path), row, reason, found=counted(length, "character"))

    def _find_odd(self) -> list[Finding]:
        lengths: Counter[int] = Counter()
        for (length, _), count in self._counts.items():
            lengths[length] += count
        if len(lengths) < 2:
            return []
        usual, count = lengths.most_common(1)[0]
        if count < _USUAL * lengths.total():
            return self._uneven()
        padded = any(filled < length <= usual for length, filled in self._counts)
        has_blanks = any(length <= usual for length in self._with_blanks)
        trimmed = has_blanks and not padded
        odd = [
            (row, length)
            for (length, filled), rows in self._rows.items()
            # Where no response is blank, a space after a whole line cannot be one.
            if (length > usual and (filled != usual or padded or self._with_blanks))
            or (length < usual and not trimmed)
            for row in rows
        ]
        for row, length in odd:
            reason = f"the line has {counted(length, 'character')} and most have {usual}, so its responses"
            self._report(row, length, f"{reason} may be shifted.")
        return []

    def _uneven(self) -> list[Finding]:
        """With no usual length, only a line that goes on past the layout stands out."""
        beyond = [kind for kind in self._counts if kind[1] > self._layout_end]
        share = sum(self._counts[kind] for kind in beyond) / self._counts.total()
        rows = sorted(row for kind in beyond for row in self._rows[kind])
        fault = f"unlike most, the line goes on past column {self._layout_end}, where the layout ends."
        if 0 < share <= 1 - _USUAL:
            for kind in beyond:
                for row in self._rows[kind]:
                    self._report(row, kind[0], fault)
        elif 0 < share < 0.5:
            text = f"{self._path.name}, row {rows[0]}: {fault} If a character was inserted, it is shifted."
            return [look("long_line", text)]
        return []
