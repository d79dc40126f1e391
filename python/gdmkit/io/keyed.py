"""Scoring raw options by a key, or by one key for each form."""

from collections.abc import Iterable
from heapq import nlargest

import numpy as np
from numpy.typing import NDArray

from gdmkit.base.findings import Finding, look
from gdmkit.base.problems import listing, quoted
from gdmkit.base.words import code, entry_for, fold, stem
from gdmkit.design.coding import Coding
from gdmkit.design.marks import BAD, Marks, credited, off_form, refuse_scored_already
from gdmkit.design.rows import MOST_OPTIONS
from gdmkit.io.cells import Codes, Vocabulary

Forms = NDArray[np.uint16] | None
"""Each row's place among the key's forms, or one past the last if it names none."""


class KeyedItems:
    """Marks the cells of the items that the key lists, and remembers which options were chosen."""

    def __init__(self, coding: Coding, items: list[str]) -> None:
        self._items = [stem(item) for item in items] if coding.facets else items
        keys = [{fold(item): options for item, options in key.items()} for key in coding.every_key]
        self._options = [[entry_for(item, key) for key in keys] for item in items]
        """By item and form: the score of each option, or None if the form lacks the item."""
        self._chosen: dict[tuple[int, int], set[str]] = {}
        self.options = {code(cell) for forms in self._options for options in forms for cell in options or ()}

    def __contains__(self, item: int) -> bool:
        return any(self._options[item])

    def among(self, names: Iterable[str]) -> NDArray[np.bool_]:
        """For each item, whether it is keyed and one of these."""
        folded = set(map(fold, names))
        return np.array(
            [at in self and fold(item) in folded for at, item in enumerate(self._items)], dtype=bool
        )

    def chosen(self) -> dict[str, set[str]]:
        """Enough of each item's answers to tell whether it offers a few options."""
        chosen: dict[str, set[str]] = {}
        for (item, _), codes in sorted(self._chosen.items()):
            chosen.setdefault(self._items[item], set()).update(nlargest(MOST_OPTIONS + 1, codes, key=len))
        return chosen

    def marks(self, item: int, codes: Codes, vocabulary: Vocabulary, unlisted: Marks, forms: Forms) -> Marks:
        """`unlisted` says what each cell is if the key does not list it."""
        if forms is None:
            return self._table(item, 0, codes, vocabulary, unlisted)[codes]
        # A row whose form lacks the item can have no response to it.
        marks = off_form(unlisted)[codes]
        for form, options in enumerate(self._options[item]):
            if options:
                rows = forms == form
                marks[rows] = self._table(item, form, codes[rows], vocabulary, unlisted)[codes[rows]]
        return marks

    def _table(self, item: int, form: int, codes: Codes, vocabulary: Vocabulary, unlisted: Marks) -> Marks:
        table = unlisted.copy()
        for option, score in credited(self._options[item][form] or {}).items():
            table[vocabulary.places.get(option, [])] = score
        present = np.flatnonzero(np.bincount(codes))
        chosen = self._chosen.setdefault((item, form), set())
        chosen.update(vocabulary.codes[at] for at in present[table[present] < BAD][:1000])
        return table

    def unchosen_keys(self) -> list[Finding]:
        chosen: dict[tuple[str, int], set[str]] = {}
        keys: dict[tuple[str, int], dict[str, int]] = {}
        for (item, form), codes in sorted(self._chosen.items()):
            if codes:
                chosen.setdefault((self._items[item], form), set()).update(codes)
                keys[self._items[item], form] = self._options[item][form] or {}
        unchosen = [
            (name, option)
            for (name, form), options in keys.items()
            for option, score in options.items()
            if score and code(option) not in chosen[name, form]
        ]
        if not unchosen:
            return []
        shown = ", ".join(f"{quoted(option)} of {quoted(item)}" for item, option in unchosen[:8])
        more = f" and {len(unchosen) - 8:,} more" if len(unchosen) > 8 else ""
        text = f"Nobody chose the keyed option {shown}{more}. Check --key."
        return [look("unchosen_key", text, dict(unchosen))]

    def strange_options(self) -> list[Finding]:
        """Codes such as * or 9, which a key scores wrong although they look like no option of the test."""
        keyed = self.options
        if any(len(option) > 1 for option in keyed):
            return []  # Short answers: any text may be a wrong one.
        chosen = set[str]().union(*self._chosen.values())
        refuse_scored_already(chosen, keyed)
        near = {chr(max(ord(option) + step, 0)) for option in keyed if option for step in range(-3, 4)}
        strange = sorted(
            cell for cell in chosen - keyed if cell not in near or not cell.isalnum() or cell == "0"
        )
        if not strange:
            return []
        text = (
            f"The codes {listing(strange)} are in no item's key and were scored wrong. "
            "If they mean something else, give them to --missing, --omitted or --not-reached."
        )
        return [look("unkeyed_codes", text)]
