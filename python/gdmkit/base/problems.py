"""Refusals that list every problem at once, and the wording that they share."""

import difflib
from collections.abc import Iterable, Sequence

from gdmkit.base.errors import InputError
from gdmkit.base.words import fold

SCREENFUL = 20


class Problems:
    """Gathers what is wrong with an input, and stops the reading at a screenful."""

    def __init__(self) -> None:
        self._found: list[str] = []

    def add(self, problem: str) -> None:
        if len(self._found) == SCREENFUL:
            self._found.append("There are more problems; mend these first.")
            self.refuse()
        self._found.append(problem)

    def refuse(self) -> None:
        """Raise InputError if anything was found."""
        if self._found:
            raise InputError("\n".join(self._found))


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
