"""Which column is the examinees' ID, where no option says so."""

from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from gdmkit.base import limits
from gdmkit.base.errors import InputError
from gdmkit.base.problems import listing
from gdmkit.base.words import fold
from gdmkit.design.coding import Coding
from gdmkit.io.names import ROW_NAMES, names_a_person, names_an_id
from gdmkit.io.selection import Wanted
from gdmkit.io.table import Table, origin_of

_SAMPLE = 20_000
_DISTINCT = 0.9


class Distinctness(NamedTuple):
    """Of a column's first rows."""

    rows: int
    distinct: int
    counting: bool
    """It counts the rows of the whole file from 0 or 1, as R and pandas do where there is no ID."""


def _is_settled(table: Table, coding: Coding) -> bool:
    if coding.id is None:
        return table.find("id") is not None
    return "id" not in coding.inherited or table.find(coding.id) is not None


def _unused(table: Table, coding: Coding, wanted: Wanted) -> dict[str, int]:
    # To keep a column does not stop it from being the ID.
    kept_ids = [name for name in coding.background if names_a_person(name) and not coding.long]
    taken = {fold(name) for name in (*coding.columns_named, *wanted.names) if name not in kept_ids}
    return {name: at for at, name in enumerate(table.columns) if name and fold(name) not in taken}


def possible_ids(table: Table, coding: Coding, wanted: Wanted) -> dict[str, Distinctness]:
    """The columns of a file with a row an examinee that could be its ID."""
    if _is_settled(table, coding):
        return {}
    unused = _unused(table, coding, wanted)
    columns = {name: at for name, at in unused.items() if names_an_id(name)}
    if table.row_names is not None:
        columns[ROW_NAMES] = table.row_names
    spreads = {name: _spread(table, at, name == ROW_NAMES) for name, at in columns.items()}
    unnamed = table.finds_header and not table.named and len(table.columns) > 1
    if unnamed and unused.get("V1") == 0 and _holds_no_scores(table):
        spreads["V1"] = _spread(table, 0, False)
    return spreads


def _spread(table: Table, at: int, may_count: bool) -> Distinctness:
    sample, rows, start = [], 0, None
    for frame in table.texts([at]):
        cells = frame.to_series()
        if rows < _SAMPLE:
            sample.append(cells)
        if may_count and len(filled := cells.drop_nulls()):
            if start is None:
                start = int(filled[0] != "0")
            numbers = pl.int_range(start, start + len(filled), eager=True)
            may_count = filled.cast(pl.Int64, strict=False).equals(numbers)
            start += len(filled)
        rows += len(cells)
        if rows >= _SAMPLE and not may_count:
            break
    if not sample:
        return Distinctness(0, 0, may_count)
    cells = pl.concat(sample)
    # A spreadsheet may have any number of blank rows below its table.
    filled_rows = cells.is_not_null().arg_true()
    return Distinctness(
        filled_rows[-1] + 1 if len(filled_rows) else 0, cells.drop_nulls().n_unique(), may_count
    )


def _holds_no_scores(table: Table) -> bool:
    """Whether the first column of a file with no header is plainly an ID."""
    sample = table.first_rows([0], 200)
    cells = sample.to_series().drop_nulls() if sample.width else pl.Series([], dtype=pl.String)
    if len(cells) < 10 or cells.n_unique() < len(cells):
        return False
    numbers = cells.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    if numbers.has_nulls():
        return True
    return bool((numbers % 1 == 0).all() and ((numbers >= limits.CATEGORIES).any() or numbers.is_sorted()))


def with_id(tables: Sequence[Table], spreads: Sequence[dict[str, Distinctness]], coding: Coding) -> Coding:
    """The coding with the one column that differs in nine rows of ten and is named like an ID."""
    if any(_is_settled(table, coding) for table in tables):
        return coding
    if all(table.find("id") is not None for table in tables):
        return coding.model_copy(update={"id": None})
    by_name: dict[str, list[Distinctness]] = {}
    spelling: dict[str, str] = {}
    for columns in spreads:
        for name, spread in columns.items():
            by_name.setdefault(spelling.setdefault(fold(name), name), []).append(spread)
    names = [
        name
        for name, parts in by_name.items()
        if sum(part.distinct for part in parts) >= max(_DISTINCT * sum(part.rows for part in parts), 1)
        and not all(part.counting for part in parts)
    ]
    return _with_one_of(names, tables, coding)


def with_long_id(tables: Sequence[Table], coding: Coding, wanted: Wanted, taken: Sequence[str]) -> Coding:
    """The same for files in which an examinee has several rows, so that only the name can tell."""
    table = tables[0]
    if _is_settled(table, coding):
        return coding
    if table.find("id") is not None:
        return coding.model_copy(update={"id": None})
    unused = [
        name
        for name, at in _unused(table, coding, wanted).items()
        if name not in taken and at != table.row_names
    ]
    names = list(filter(names_a_person, unused)) or list(filter(names_an_id, unused))
    return _with_one_of(names or (unused if len(unused) == 1 else []), tables, coding)


def _with_one_of(names: Sequence[str], tables: Sequence[Table], coding: Coding) -> Coding:
    if len(names) > 1:
        hint = f" The unnamed first column is called {ROW_NAMES}." if ROW_NAMES in names else ""
        raise InputError(
            f"{origin_of(tables)} has the columns {listing(names)}, each of which could be the examinees' "
            f"ID. Name one with --id.{hint}"
        )
    if not names:
        return coding
    return coding.model_copy(update={"id": names[0], "inherited": coding.inherited - {"id"}})
