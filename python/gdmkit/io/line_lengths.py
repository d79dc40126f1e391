"""The lengths of fixed-width lines. One that lost or gained a character has every later response shifted."""

from collections import Counter
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gdmkit.base.findings import Finding, look
from gdmkit.base.problems import SCREENFUL, Problems, counted
from gdmkit.design.coding import Layout

_USUAL = 0.9
"""The share of the lines that makes one length the file's."""


class LineLengths:
    def __init__(self, path: Path, items: Layout, layout_end: int) -> None:
        self._path = path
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
        kinds = sizes.group_by("length", "filled").agg(pl.len(), pl.col("row").head(SCREENFUL + 1))
        for length, filled, count, first_rows in kinds.rows():
            self._counts[length, filled] += count
            self._rows[length, filled] = [*self._rows.get((length, filled), ()), *first_rows][: SCREENFUL + 1]
        unseen = ~pl.col("line").str.len_chars().is_in(self._with_blanks)
        spaced = lines.to_frame().filter(unseen, text.str.contains(" ", literal=True))
        blank = pl.any_horizontal(
            text.str.slice(field.start - 1, field.width) == " " * field.width for field in self._items
        )
        self._with_blanks.update(spaced.filter(blank)["line"].str.len_chars().unique())

    def vet(self, problems: Problems) -> list[Finding]:
        """Add a problem for each line of an odd length."""
        lengths: Counter[int] = Counter()
        for (length, _), count in self._counts.items():
            lengths[length] += count
        if len(lengths) < 2:
            return []
        usual, count = lengths.most_common(1)[0]
        if count < _USUAL * lengths.total():
            return self._uneven(problems)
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
        for row, length in sorted(odd):
            problems.add(
                f"{self._path}, row {row}: the line has {counted(length, 'character')} and most have "
                f"{usual}, so its responses may be shifted. Mend it, or accept such lines with --ragged."
            )
        return []

    def _uneven(self, problems: Problems) -> list[Finding]:
        """With no usual length, only a line that goes on past the layout stands out."""
        beyond = [kind for kind in self._counts if kind[1] > self._layout_end]
        share = sum(self._counts[kind] for kind in beyond) / self._counts.total()
        rows = sorted(row for kind in beyond for row in self._rows[kind])
        fault = f"unlike most, the line goes on past column {self._layout_end}, where the layout ends."
        if 0 < share <= 1 - _USUAL:
            for row in rows:
                problems.add(f"{self._path}, row {row}: {fault} Mend it, or accept such lines with --ragged.")
        elif 0 < share < 0.5:
            text = f"{self._path.name}, row {rows[0]}: {fault} If a character was inserted, it is shifted."
            return [look("long_line", text)]
        return []
