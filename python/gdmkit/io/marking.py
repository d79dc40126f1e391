"""From cells to scores. Each distinct cell is interpreted once, and a look-up table does the rest."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
import polars.selectors as cs
from numpy.typing import NDArray

from gdmkit.base import limits
from gdmkit.base.errors import InputError
from gdmkit.base.findings import Finding, look, note
from gdmkit.base.problems import SCREENFUL, Problems, counted, listing, quoted
from gdmkit.base.words import BLANKS, code, entry_for, fold, number, stem, whole
from gdmkit.design.coding import Coding
from gdmkit.io.table import as_text

Marks = NDArray[np.uint8]
Codes = NDArray[np.integer[Any]]

# What a cell can be besides a score. Only MISSING reaches a sink.
BAD, OMITTED, NOT_REACHED, BLANK, MISSING = range(251, 256)


@dataclass(frozen=True)
class Vocabulary:
    """The distinct cells of a batch."""

    cells: list[str]

    @cached_property
    def codes(self) -> list[str]:
        return [code(cell) for cell in self.cells]

    @cached_property
    def places(self) -> dict[str, list[int]]:
        places: dict[str, list[int]] = {}
        for place, cell in enumerate(self.codes):
            places.setdefault(cell, []).append(place)
        return places


def encode(frame: pl.DataFrame) -> tuple[Codes, Vocabulary]:
    """A frame's cells, columns x rows, as places in a vocabulary."""
    if (small := _encode_integers(frame)) is not None:
        return small
    cells = pl.concat([as_text(column).alias("") for column in frame.iter_columns()]).fill_null("")
    distinct = cells.unique()
    places = cells.cast(pl.Enum(distinct)).to_physical().to_numpy()
    return places.reshape(frame.width, frame.height), Vocabulary(distinct.to_list())


def _encode_integers(frame: pl.DataFrame) -> tuple[Codes, Vocabulary] | None:
    kinds = set(frame.dtypes)
    if not all(kind.is_integer() or kind.is_float() or kind in (pl.Boolean, pl.Null) for kind in kinds):
        return None
    if any(kind.is_float() for kind in kinds):
        frame = frame.with_columns(cs.float().fill_nan(None))
        if any(frame.select((cs.float() != cs.float().round()).any()).row(0)):
            return None
    null, nulls = np.iinfo(np.int16).min, sum(frame.null_count().row(0))
    try:
        frame = frame if kinds == {pl.Int16} else frame.cast(pl.Int16)
    except pl.exceptions.InvalidOperationError:
        return None
    values = (frame.fill_null(null) if nulls else frame).to_numpy(order="fortran", writable=True).T
    # With the nulls wrapped round to the top, the least value is that of a cell.
    highest, lowest = int(values.max()), int((values - np.int16(1)).min()) + 1
    lowest = min(lowest, highest)
    if highest - lowest > 2000 or lowest <= null + 1 or np.count_nonzero(values == null) != nulls:
        return None
    np.maximum(values, np.int16(lowest - 1), out=values)
    values -= np.int16(lowest - 1)
    return values, Vocabulary(["", *map(str, range(lowest, highest + 1))])


class Marker:
    """Scores the cells of the items, and remembers what the warnings and refusals will need."""

    def __init__(
        self,
        coding: Coding,
        items: list[str],
        categories: Sequence[int | None],
        problems: Problems,
        advice: str = "",
    ) -> None:
        self._coding, self._items, self._problems, self._advice = coding, items, problems, advice
        keys = {fold(item): options for item, options in (coding.key or {}).items()}
        self._options = [entry_for(item, keys) for item in items]
        self._keys = [
            options and {code(cell): score for cell, score in options.items()} for options in self._options
        ]
        self._categories = np.array([count or limits.CATEGORIES for count in categories], dtype=np.uint8)
        self._chosen: list[set[str]] = [set() for _ in items]
        self._reported: set[tuple[str, str]] = set()
        self._blanks = np.zeros(3, dtype=np.int64)
        self._special = _special_codes(coding)
        self.highest = np.zeros(len(items), dtype=np.uint8)
        self.where_highest: dict[int, tuple[int, str]] = {}
        """Each item's highest score, if above 1, and where it first occurs."""

    @property
    def blank(self) -> str | None:
        """R's spelling of a blank, if a reader may take it for one."""
        keyed = any(key and "na" in key for key in self._keys)
        return "NA" if self._special["na"] == self._special[""] and not keyed else None

    def mark_columns(
        self, frame: pl.DataFrame, items: Sequence[int], where: Callable[[int, int], str]
    ) -> Marks:
        """The scores, columns x rows, of a frame of `items`. `where` takes a column and a row."""
        codes, vocabulary = encode(frame)
        plain, keyed = self.tables(vocabulary)
        marks = codes.astype(np.uint8)
        if not self._coding.key and (np.diff(plain) == 1).all():  # A clean file: the codes are only shifted.
            marks += plain[0]
        else:
            for at, item in enumerate(items):
                table = self._keyed_table(item, codes[at], vocabulary, keyed) if self._keys[item] else plain
                table.take(codes[at], out=marks[at], mode="clip")
        # Shifted so that what is no response wraps round to below the scores.
        tops = (marks + np.uint8(256 - OMITTED)).max(axis=1).astype(np.int64) - (256 - OMITTED)
        for at in np.flatnonzero(tops > self.highest[items]).tolist():
            self._inspect(items[at], marks[at], codes[at], vocabulary, lambda row, at=at: where(at, row))  # type: ignore[misc]
        return self._resolved(marks)

    def mark_cells(
        self,
        item: int,
        codes: Codes,
        vocabulary: Vocabulary,
        tables: tuple[Marks, Marks],
        where: Callable[[int], str],
    ) -> Marks:
        """The scores of one item's cells in a long file. `where` takes a place in `codes`."""
        marks = (self._keyed_table(item, codes, vocabulary, tables[1]) if self._keys[item] else tables[0])[
            codes
        ]
        self._inspect(item, marks, codes, vocabulary, where)
        return self._resolved(marks)

    def tables(self, vocabulary: Vocabulary) -> tuple[Marks, Marks]:
        """What each cell is on an item with no key, and on one whose key does not list it."""
        plain, keyed = [], []
        for cell in vocabulary.codes:
            value = whole(cell)
            score = BAD if value is None else value - self._coding.lowest_score
            plain.append(self._special.get(cell, score if 0 <= score < limits.CATEGORIES else BAD))
            keyed.append(self._special.get(cell, 0))
        return np.array(plain, dtype=np.uint8), np.array(keyed, dtype=np.uint8)

    def _keyed_table(self, item: int, codes: Codes, vocabulary: Vocabulary, unlisted: Marks) -> Marks:
        table = unlisted.copy()
        for option, score in (self._keys[item] or {}).items():
            if score:
                table[vocabulary.places.get(option, [])] = score
        chosen = np.flatnonzero(np.bincount(codes))
        self._chosen[item].update(vocabulary.codes[at] for at in chosen[table[chosen] < BAD][:1000])
        return table

    def _inspect(
        self, item: int, marks: Marks, codes: Codes, vocabulary: Vocabulary, where: Callable[[int], str]
    ) -> None:
        """Report the cells that are no scores of the item, each kind once, and note a new highest score."""
        bad = np.flatnonzero((marks >= self._categories[item]) & (marks <= BAD))
        for row in np.sort(bad[np.unique(codes[bad], return_index=True)[1]])[: SCREENFUL + 1].tolist():
            cell = vocabulary.cells[codes[row]].strip()
            if (self._items[item], cell) not in self._reported:
                self._reported.add((self._items[item], cell))
                self._problems.add(f"{where(row)}: {self._complaint(item, cell)}{self._advice}")
        marks[bad] = MISSING
        top = int(marks.max(where=marks < BAD, initial=0))
        if top > self.highest[item]:
            self.highest[item] = top
            self.where_highest[item] = (top, where(int(np.argmax(marks == top))))

    def _complaint(self, item: int, cell: str) -> str:
        value, lowest = number(cell), self._coding.lowest_score
        shown = code(cell) if value is not None else quoted(cell)
        missing = f"If it means missing, add --missing{'=' if cell.startswith('-') else ' '}{shown}."
        if self._keys[item]:
            return (
                f"the key gives {shown} a score outside the item's range, 0 to {self._categories[item] - 1}."
            )
        if value is None:
            remedy = "Add the item to --key" if self._coding.key else "Score raw options with --key"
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

    def _resolved(self, marks: Marks) -> Marks:
        """Score what was omitted or not reached as the user chose."""
        coding = self._coding
        if BLANK in self._special.values():
            self._classify_blanks(marks)
        elif not (coding.omitted or coding.not_reached):
            return marks
        table = np.arange(256, dtype=np.uint8)
        table[OMITTED] = 0 if coding.omitted_as == "wrong" else MISSING
        table[NOT_REACHED] = 0 if coding.not_reached_as == "wrong" else MISSING
        table[BLANK] = MISSING
        return table[marks]

    def _classify_blanks(self, marks: Marks) -> None:
        """Blanks are omitted up to the last item reached. A row with nothing else stays without responses."""
        reached = np.logical_or.accumulate((marks <= OMITTED)[::-1], axis=0)[::-1]
        blank = (marks == BLANK) & reached[0]
        inner, trailing = blank & reached, blank & ~reached
        self._blanks += [np.count_nonzero(cells) for cells in (inner, trailing, marks < BAD)]
        marks[inner] = OMITTED
        marks[trailing] = NOT_REACHED if self._coding.trailing_not_reached else OMITTED

    def findings(self, calibrating: bool) -> list[Finding]:
        """What is to be said of keys and blanks."""
        findings = self._strange_options() + (self._unchosen_keys() if calibrating else [])
        coding, (inner, trailing, given) = self._coding, self._blanks.tolist()
        if not coding.trailing_not_reached:
            return findings
        wrong = inner * (coding.omitted_as == "wrong") + trailing * (coding.not_reached_as == "wrong")
        if wrong > given / 3:
            findings.append(
                look(
                    "many_blanks_wrong",
                    f"--trailing-not-reached scored {counted(wrong, 'blank')} wrong, beside {given:,} "
                    "responses. If they are items that a booklet lacks, give a file per booklet, or mark "
                    "them with a --missing code.",
                )
            )
        return [
            *findings,
            note(
                "trailing_blanks",
                f"{counted(trailing, 'trailing blank')} taken as not reached ({coding.not_reached_as}), "
                f"and {counted(inner, 'earlier blank')} as omitted ({coding.omitted_as}). The order of the "
                "file's columns is taken for the order of the test.",
            ),
        ]

    def _unchosen_keys(self) -> list[Finding]:
        chosen: dict[str, set[str]] = {}
        keys: dict[str, dict[str, int]] = {}
        for item, options, codes in zip(self._items, self._options, self._chosen, strict=True):
            if options and codes:
                name = stem(item) if self._coding.facets else item
                chosen.setdefault(name, set()).update(codes)
                keys[name] = options
        unchosen = [
            (item, option)
            for item, options in keys.items()
            for option, score in options.items()
            if score and code(option) not in chosen[item]
        ]
        if not unchosen:
            return []
        shown = ", ".join(f"{quoted(option)} of {quoted(item)}" for item, option in unchosen[:8])
        more = f" and {len(unchosen) - 8:,} more" if len(unchosen) > 8 else ""
        text = f"Nobody chose the keyed option {shown}{more}. Check --key."
        return [look("unchosen_key", text, dict(unchosen))]

    def _strange_options(self) -> list[Finding]:
        """Codes such as * or 9, which a key scores wrong although they look like no option of the test."""
        keyed = {option for key in self._keys for option in key or ()}
        if any(len(option) > 1 for option in keyed):
            return []  # Short answers: any text may be a wrong one.
        chosen = set().union(*self._chosen)
        if chosen and chosen <= {"0", "1", "2"} and all(option.isalpha() for option in keyed):
            raise InputError(
                f"The keys are letters, but the responses are only {listing(sorted(chosen))}, so they seem "
                "to be scored already. Leave out --key; --key '' takes back that of a model or a spec."
            )
        near = {chr(max(ord(option) + step, 0)) for option in keyed if option for step in range(-3, 4)}
        strange = sorted(
            cell for cell in chosen - keyed if cell not in near or not cell.isalnum() or cell == "0"
        )
        if not strange:
            return []
        return [
            look(
                "unkeyed_codes",
                f"The codes {listing(strange)} are in no item's key and were scored wrong. "
                "If they mean something else, give them to --missing, --omitted or --not-reached.",
            )
        ]


def _special_codes(coding: Coding) -> dict[str, int]:
    """What each code that is no response stands for."""
    special = dict.fromkeys(BLANKS, BLANK if coding.trailing_not_reached else MISSING)
    for cells, mark in (
        (coding.missing, MISSING),
        (coding.omitted, OMITTED),
        (coding.not_reached, NOT_REACHED),
    ):
        special |= dict.fromkeys(map(code, cells), mark)
    if special[""] == OMITTED and not coding.long:
        special[""] = BLANK
    return special
