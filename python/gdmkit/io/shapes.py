"""What a row of a response file stands for: an examinee, a response, or an examinee and a rater."""

from collections.abc import Sequence
from itertools import combinations
from statistics import median_low

import polars as pl

from gdmkit.base.errors import InputError
from gdmkit.base.problems import listing
from gdmkit.base.words import fold
from gdmkit.design.coding import Coding
from gdmkit.io.header import names_found
from gdmkit.io.names import background_columns, names_an_id, names_long_items, names_long_responses
from gdmkit.io.selection import Wanted
from gdmkit.io.table import Table

_SAMPLE = 50_000
_MOST_COLUMNS = 8
_REPEATS = 12
"""Where chance would repeat so many pairs of two columns' values, it repeats none once in 160,000 files."""


def has_rater_rows(table: Table, coding: Coding) -> bool:
    """Whether it has a row for each examinee and rater, and a column for each criterion."""
    return not coding.long and any(table.find(facet) is not None for facet in coding.facets)


def long_columns(table: Table, coding: Coding) -> tuple[int, int]:
    """The positions of the item and of the response."""
    names = coding.long_columns
    if not names or ("long_columns" in coding.inherited and None in map(table.find, names)):
        taken = {fold(name) for name in (coding.id, *coding.columns_named) if name}
        taken -= set(map(fold, coding.long_columns))
        free = [name for name in table.columns if fold(name) not in taken]
        names = [
            _only(["item"], list(filter(names_long_items, free))),
            _only(["response", "score"], list(filter(names_long_responses, free))),
        ]
    if absent := [name for name in (*names, *coding.facets) if table.find(name) is None]:
        raise InputError(
            f"{table.origin} has no column {listing(absent)}; its columns are {listing(table.columns)}. "
            "Name those of the item and the response with --long-columns ITEM,RESPONSE, and any others with "
            "--id and --facet. For a file with a column an item, leave out --long, or give --wide."
        )
    return table.find(names[0]) or 0, table.find(names[1]) or 0


def _only(usual: list[str], likely: list[str]) -> str:
    """The first of the usual names that is there, or else the one likely name."""
    present = [name for name in usual if name in map(fold, likely)]
    return (present or (likely if len(likely) == 1 else usual))[0]


def refuse_run_together(table: Table, named: Sequence[str]) -> None:
    """Refuse fixed-width text that was given with no layout. Its responses are one long cell of few signs."""
    if table.kind != "delimited" or len(table.columns) > 3:
        return
    if names_found(table.columns, set(map(fold, named))) > 1:
        return
    unknown = [at for at, name in enumerate(table.columns) if not names_an_id(name)]
    for cells in table.first_rows(unknown, 200) if unknown else ():
        texts = cells.drop_nulls().to_list()
        length = median_low(map(len, texts)) if texts else 0
        usual = [text for text in texts if len(text) == length]
        # An ID or a weight has places that never change, or that take every digit.
        like_items = sum(1 < len(set(place)) <= 7 for place in zip(*usual, strict=True))
        if length >= 8 and len(usual) > max(len(texts) / 2, 20) and like_items > length / 2:
            raise InputError(
                f"{table.origin} seems to have an examinee's responses in one run of characters, with "
                "nothing between them. Read it as fixed-width text, with --layout."
            )


def refuse_long(table: Table, coding: Coding, wanted: Wanted) -> None:
    """Refuse a long file that was given as a wide one."""
    asked = set(map(fold, wanted.names))
    columns = {fold(name) for name in table.columns} - asked
    if "item" in columns and columns & {"response", "score"}:
        is_long = True
    elif names_found(table.columns, asked) > (0 if wanted.items else 1):
        is_long = False
    else:
        taken = set(map(fold, coding.columns_named))
        free = [at for at, name in enumerate(table.columns) if fold(name) not in taken]
        free = [at for at in free if at != table.row_names and table.columns[at]]
        is_long = _is_named_long(table, free, bool(asked)) or _has_a_row_a_pair(table, free)
    if is_long:
        raise InputError(
            f"{table.origin} has the columns {listing(table.columns)}, and seems to hold a row a response. "
            "Read it with --long, or name its columns with --long-columns ITEM,RESPONSE and --id. If it has "
            "a column an item after all, name them with --items."
        )


def _is_named_long(table: Table, free: list[int], lacks_items: bool) -> bool:
    items = [at for at in free if names_long_items(table.columns[at])]
    if not items or not any(names_long_responses(table.columns[at]) for at in free):
        return False
    ids = [at for at in free if names_an_id(table.columns[at])]
    if lacks_items or (ids and len(free) == 3):
        return True
    # The criteria of an essay may be called task and outcome. In a long file the IDs recur.
    sample = table.first_rows([*ids, items[0]], _SAMPLE)
    return bool(ids) and any(2 * cells.n_unique() <= len(cells) for cells in sample[:, : len(ids)])


def _has_a_row_a_pair(table: Table, free: list[int]) -> bool:
    """Whether two columns, such as the examinee and the item, never have the same pair of values twice."""
    if not 3 <= len(free) <= _MOST_COLUMNS:
        return False
    sample = table.first_rows(free, _SAMPLE)
    background = background_columns([table.columns[at] for at in free])
    columns = [
        cells
        for at, cells in zip(free, sample, strict=False)
        if cells.n_unique() > 2 and (table.columns[at] not in background or names_an_id(table.columns[at]))
    ]
    for first, second in combinations(columns, 2):
        if first.n_unique() * second.n_unique() < len(first):
            continue
        pairs = pl.DataFrame([first, second]).drop_nulls()
        repeats = len(pairs) * (len(pairs) - 1) / 2 * _match(pairs[:, 0]) * _match(pairs[:, 1])
        if repeats >= _REPEATS and pairs.n_unique() == len(pairs):
            return True
    return False


def _match(cells: pl.Series) -> float:
    """The chance that two rows have the same value."""
    counts = cells.unique_counts().cast(pl.Float64)
    return float((counts * (counts - 1)).sum()) / max(len(cells) * (len(cells) - 1), 1)
