"""Refusals that list every problem at once, and the wording that they share."""

import difflib
from collections.abc import Iterable, Sequence
from typing import NamedTuple, NoReturn

from gdmkit.base.errors import InputError
from gdmkit.base.words import fold

SCREENFUL = 20


class RowFault(NamedTuple):
    """Why one row of a table cannot be read."""

    origin: str
    row: int
    reason: str
    column: str | None = None
    found: str | None = None

    def __str__(self) -> str:
        column = "" if self.column is None else f", column {quoted(self.column)}"
        return f"{self.origin}, row {self.row}{column}: {self.reason}"


class Problems:
    """Gathers what is wrong with an input, and stops the reading at a screenful."""

    def __init__(self, max_rejected: int = 0) -> None:
        self._found: list[str] = []
        self.max_rejected = max_rejected
        self._rejected: dict[tuple[str, int], RowFault] = {}

    @property
    def room(self) -> int:
        """No more faults of one kind than this need be looked for."""
        return max(SCREENFUL, self.max_rejected) + 1

    def add_row(self, fault: RowFault) -> None:
        """Up to `max_rejected` rows are set aside. The reader must still give such a row its place."""
        if not self.max_rejected:
            self.add(str(fault))
            return
        self._rejected.setdefault((fault.origin, fault.row), fault)
        if len(self._rejected) > self.max_rejected:
            refuse_rejected(list(self._rejected.values()), self.max_rejected)

    def rejected(self, origin: str) -> dict[int, RowFault]:
        """The first fault of each of a table's rows that are set aside."""
        return {row: fault for (of, row), fault in self._rejected.items() if of == origin}

    def add(self, problem: str) -> None:
        if len(self._found) == SCREENFUL:
            self._found.append("There are more problems; mend these first.")
            self.refuse()
        self._found.append(problem)

    def refuse(self) -> None:
        """Raise InputError if anything was found."""
        if self._found:
            raise InputError("\n".join(self._found))


def refuse_rejected(faults: Sequence[RowFault], max_rejected: int) -> NoReturn:
    lead = f"More rows cannot be read than --max-rejected {max_rejected} allows. Mend them, or raise it."
    raise InputError("\n".join([lead, *map(str, faults[:SCREENFUL])]))


def quoted(text: str) -> str:
    """A user's text, short and with control characters made visible."""
    return repr(text if len(text) <= 60 else text[:57] + "...")


def printable(text: str) -> str:
    """A text that UTF-8 can hold: the name of a file may have bytes of another encoding."""
    return text.encode(errors="backslashreplace").decode()


def listing(names: Iterable[str], most: int = 8) -> str:
    """The first few names, and how many more there are."""
    every = list(names)
    shown = ", ".join(quoted(name) for name in every[:most])
    return shown if len(every) <= most else f"{shown} and {len(every) - most:,} more"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def nearest(name: str, names: Sequence[str]) -> str:
    """A sentence that shows the names most like one that was not found."""
    spelling = {fold(other)[:100]: other for other in names if other}
    close = difflib.get_close_matches(fold(name)[:100], spelling, n=3, cutoff=0)
    return f"The nearest names are {listing(spelling[other] for other in close)}." if close else ""
