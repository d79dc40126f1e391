"""Which row of a text file or a sheet names the columns, and whether any does."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median_low

from gdmkit.base.errors import InputError
from gdmkit.base.words import BLANKS, code, fold, number, stem, tidy, whole
from gdmkit.io.names import background_columns
from gdmkit.io.table import MissingHeaderError, Table

HEAD_ROWS = 60
"""How far down a header is looked for."""
_SAMPLE = 200


@dataclass(frozen=True)
class Expected:
    """What is known of a table before it is opened."""

    names: Sequence[str] = ()
    """Names that its header is likely to hold."""
    complete: bool = True
    """They stand for all the columns that will be read."""
    header: bool = True
    width: int = 0
    """With no header, it has this many columns even if the last are empty."""
    sheets: Sequence[str] = ()
    sheets_typed: bool = False
    """They come from an option, and not from a model that was fitted to another workbook."""


def names_found(row: Sequence[str], wanted: set[str]) -> int:
    """How many of the wanted names, which are folded, a row holds."""
    return len(wanted.intersection(fold(name) for cell in set(row) for name in {cell, stem(cell)}))


def first_filled(rows: Sequence[Sequence[str]], origin: str) -> int:
    for at, row in enumerate(rows):
        if "".join(row).strip():
            return at
    raise InputError(f"{origin} is empty. It needs a row of column names and rows below it.")


def find_header(rows: Sequence[Sequence[str]], names: Sequence[str], origin: str) -> int:
    """The first row that holds the most of `names`; failing that, the first as full as the table's rows."""
    filled = [[at for at, cell in enumerate(row) if cell.strip()] for row in rows]
    # R and pandas leave the column of row names unnamed.
    filled = [[0, *cells] if cells[:1] == [1] else cells for cells in filled]
    candidates = [at for at, cells in enumerate(filled) if len(cells) > 1] or [first_filled(rows, origin)]
    wanted = {fold(name) for name in names}
    # Where the items are called by numbers, a row of scores holds some of their names.
    matches = {at: 0 if _repeats_a_number(rows[at]) else names_found(rows[at], wanted) for at in candidates}
    best = max(matches, key=matches.__getitem__)
    if matches[best] > 1:
        return best
    count = median_low(len(filled[at]) for at in candidates)
    width = median_low(filled[at][-1] + 1 for at in candidates)
    full = [at for at in candidates if len(filled[at]) >= 0.75 * count and filled[at][-1] + 1 >= 0.75 * width]
    # A single match proves little: a title may hold the word, and so may a cell further down.
    if matches[best] == 1 and _mostly_words(rows[best]) and filled[best][-1] + 1 >= width:
        return best
    return (full or candidates)[0]


def _repeats_a_number(row: Sequence[str]) -> bool:
    numbers = [cell for cell in row if cell.strip().isdigit()]
    return len(set(numbers)) < len(numbers)


def _mostly_words(row: Sequence[str]) -> bool:
    cells = [cell for cell in row if cell.strip()]
    return sum(number(cell) is None for cell in cells) > max(1, len(cells) / 2)


def header_names(row: Sequence[str]) -> list[str]:
    """A header's names, without the empty ones at its end."""
    names = [tidy(cell) for cell in row]
    while names and not names[-1]:
        names.pop()
    return names


def numbered_names(width: int) -> list[str]:
    """The names of columns that have none, as in R."""
    return [f"V{at + 1}" for at in range(width)]


def _like_a_response(cell: str) -> bool:
    return len(cell) == 1 or number(cell) is not None or fold(cell) in BLANKS


def refuse_scores_as_header(table: Table, items: Sequence[str], roles: Sequence[str]) -> None:
    """Refuse a header that could be an examinee: most of its cells are responses that others gave."""
    names = list(filter(None, table.columns))
    if 2 * sum(map(_like_a_response, names)) < len(names):
        return
    words = [name for name in names if not _like_a_response(name)]
    if background_columns(words) or names_found(words, set(map(fold, [*items, *roles]))):
        return
    wanted = set(map(fold, items))
    if wanted and names_found(names, wanted) == len(wanted):
        return
    sample = table.first_rows(range(len(table.columns)), _SAMPLE)
    # A column in which no value recurs is an ID, whose numbers prove nothing.
    columns = [cells for cells in sample if cells.n_unique() < len(cells) or len(cells) < 5]
    responses = {code(cell) for cells in columns for cell in cells.unique().drop_nulls()}
    numbers = [value for value in map(whole, names) if value is not None]
    counting = len(numbers) > 1 and numbers == list(range(numbers[0], numbers[0] + len(numbers)))
    if counting and str(numbers[-1]) not in responses:
        return
    if 2 * sum(code(name) in responses for name in names) >= len(names):
        raise MissingHeaderError(
            f"{table.origin}: the first row holds responses like the others, so the header seems to be "
            "missing. Add --no-header; or --header, if that row does name the columns."
        )


def starts_with_names(table: Table, names: Sequence[str]) -> bool:
    """Whether a table that was opened as having no header has one."""
    sample = table.first_rows(range(len(table.columns)), 20).fill_null("").rows()
    if not sample:
        return False
    words = [cell for cell in sample[0] if not _like_a_response(cell)]
    if names_found(words, set(map(fold, names))) > 1:
        return True
    below = [cell for row in sample[1:] for cell in row if cell]
    all_names = 2 * len(set(words) - set(below)) > len(sample[0]) > 2
    return all_names and 2 * sum(map(_like_a_response, below)) > len(below)
