"""When two names, or two response codes, are the same however they were typed."""

import math
import re
import unicodedata
from collections.abc import Mapping
from typing import TypeVar

T = TypeVar("T")

BLANKS = ("", ".", "na", "n/a", "nan")
FORMULA = r"\s*[=+\-@]|[\t\r]"
"""How a text starts that a spreadsheet would run."""
UNCALCULATED = "#UNCALCULATED!"
"""A formula that a program wrote and no spreadsheet has opened has no value."""

_PROTECTED = re.compile(rf"^'(?={FORMULA})")
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?", re.ASCII)
_EXCEL_ERROR = re.compile(r"#(n/a|nv|[a-z_/0]+[!?])", re.IGNORECASE)
_WITH_ZEROS = re.compile(r"^\s*(-?\d+)[.,]0+\s*$")
_TRUTH = {"true": "1", "false": "0"}


def unprotected(text: str) -> str:
    """A text without the apostrophe that keeps a spreadsheet from running it."""
    return _PROTECTED.sub("", text)


def tidy(name: str) -> str:
    """A name as it is shown."""
    return unprotected(name.strip())


def fold(name: str) -> str:
    """A name as it is compared."""
    return unicodedata.normalize("NFC", " ".join(tidy(name).split())).casefold()


def stem(name: str) -> str:
    """The item of a column named `item|rater`."""
    return name.partition("|")[0].strip()


def entry_for(name: str, by_folded_name: Mapping[str, T]) -> T | None:
    """What a key or a list of highest scores holds for a column, or else for its item."""
    return by_folded_name.get(fold(name), by_folded_name.get(fold(stem(name))))


def number(cell: str) -> float | None:
    """The finite number that a cell spells as `1`, `1.0`, `1,0` or `TRUE`."""
    text = cell.strip().casefold()
    text = _TRUTH.get(text, text)
    if not _NUMBER.fullmatch(text):
        return None
    value = float(text.replace(",", "."))
    return value if math.isfinite(value) else None


def whole(cell: str) -> int | None:
    """The whole number that a cell spells."""
    value = number(cell)
    return int(value) if value is not None and value.is_integer() else None


def code(cell: str) -> str:
    """A response code as it is compared: `9`, `09` and `9.0` are one, and so are `a` and `A`."""
    value = number(cell)
    if value is None or abs(value) >= 1e15:
        return fold(cell)
    return str(int(value)) if value.is_integer() else repr(value)


def is_excel_error(cell: str) -> bool:
    """Such as #N/A, #REF! or #DIV/0!, also in a CSV that was saved from a sheet."""
    return bool(_EXCEL_ERROR.fullmatch(cell.strip()))


def group_label(cell: str) -> str | None:
    """The group that a cell names, if any. pandas writes the group 1 as 1.0 once any value is missing."""
    text = unicodedata.normalize("NFC", _WITH_ZEROS.sub(r"\1", cell))
    return None if fold(text) in BLANKS or is_excel_error(text) else tidy(text)


def spelled(cell: object) -> str | None:
    """A value from Python as the cell of a file; None for a blank."""
    if cell is None or (isinstance(cell, float) and math.isnan(cell)):
        return None
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return cell.decode() if isinstance(cell, bytes) else str(cell)
