"""Opening the sources of responses, and refusing the options that none of them can use."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import polars as pl

from gdmkit.base.errors import InputError
from gdmkit.base.problems import counted, listing
from gdmkit.base.words import fold
from gdmkit.design.coding import Coding, Layout
from gdmkit.io.header import Expected, refuse_scores_as_header, starts_with_names
from gdmkit.io.parts import partition_of
from gdmkit.io.selection import Wanted
from gdmkit.io.shapes import has_rater_rows, refuse_long, refuse_run_together
from gdmkit.io.sources import Source, path_of
from gdmkit.io.table import Batch, Request, Table, origin_of
from gdmkit.io.tables import open_tables


def open_responses(sources: Sequence[Source], coding: Coding, wanted: Wanted) -> list[list[Table]]:
    """The tables of each source."""
    if not sources:
        raise InputError("No responses were given. Name a response file.")
    opened, seen = [], set[Path]()
    for at, source in enumerate(sources):
        what = "the response table" if len(sources) == 1 else f"response table {at + 1}"
        layout = coding.layouts[at % len(coding.layouts)] if coding.layouts else None
        tables = _tables_of(source, what, layout, coding, wanted)
        if tables[0].kind == "fixed" and len(coding.layouts) not in (1, len(sources)):
            raise InputError(
                f"There are {len(coding.layouts)} layouts for {counted(len(sources), 'response file')}. "
                "Give --layout once for all the files, or once for each in the same order."
            )
        if path := path_of(source):
            if path.resolve() in seen:
                raise InputError(
                    f"{path} is given twice, which would count its examinees twice. Name it once."
                )
            seen.add(path.resolve())
            tables = [_with_constants(table, partition_of(path)) for table in tables]
        for table in tables:
            if not (coding.long or has_rater_rows(table, coding) or wanted.part):
                refuse_long(table, coding, wanted)
        opened.append(tables)
    return opened


def _tables_of(
    source: Source, what: str, layout: Layout | None, coding: Coding, wanted: Wanted
) -> list[Table]:
    roles = [coding.id or "id", *coding.columns_named]
    items = [] if coding.long else wanted.names
    described = len({fold(name) for name in (coding.id, *coding.columns_named) if name})
    expected = Expected(
        [*roles, *items, "item", "response"],
        complete=bool(items),
        header=coding.header is not False,
        width=len(coding.columns) or (0 if coding.long or wanted.items else wanted.count + described),
        sheets=coding.worksheets,
        sheets_typed=bool(coding.worksheets) and "worksheets" not in coding.inherited,
    )
    tables = open_tables(source, what, expected, layout, coding.ragged)
    if not tables[0].finds_header:
        return tables
    items = [*items, *coding.keyed_items]
    if not (coding.long or wanted.items):
        refuse_run_together(tables[0], [*roles, *items])
    if coding.header is False:
        if not starts_with_names(tables[0], [*roles, *items]):
            return [_as_recorded(table, coding, wanted) for table in tables]
        if "header" not in coding.inherited:
            raise InputError(f"{tables[0].origin}: the first row names the columns. Leave out --no-header.")
        # A model that was fitted to files with no header also scores one that names its items.
        tables = open_tables(source, what, replace(expected, header=True))
    if coding.header is None:
        for table in tables:
            refuse_scores_as_header(table, items, roles)
    return list(map(_with_all_names, tables))


def _with_all_names(table: Table) -> Table:
    """A column that has cells but no name is called as with no header, unless it is alone the row names."""
    unnamed = [at for at, name in enumerate(table.columns) if not name]
    if unnamed in ([], [0]):
        return table
    sample = table.first_rows(unnamed, 1000)
    filled = {at for at, cells in zip(unnamed, sample, strict=False) if cells.count()}
    if 1 not in filled:  # pandas leaves several first columns unnamed for an index of several levels.
        filled.discard(0)
    free = {at for at in filled if table.find(f"V{at + 1}") is None}
    return replace(
        table, columns=[f"V{at + 1}" if at in free else name for at, name in enumerate(table.columns)]
    )


def _as_recorded(table: Table, coding: Coding, wanted: Wanted) -> Table:
    """A table with no header, under the names that its columns had when the model was fitted."""
    asked = {fold(end) for name in wanted.items or () for end in name.split(":")}
    if not coding.columns or not asked <= set(map(fold, coding.columns)):
        return table
    if len(table.columns) == len(coding.columns):
        return replace(table, columns=coding.columns, named=True)
    if wanted.items:
        return table
    raise InputError(
        f"{table.origin} has {counted(len(table.columns), 'column')} and no header, and the model was fitted "
        f"to files of {len(coding.columns):,}. Say which columns hold its items with --items, as in V2:V29."
    )


def _with_constants(table: Table, partition: dict[str, str | None]) -> Table:
    """The table with a column for each of the partition's keys that it lacks."""
    values = {name: value for name, value in partition.items() if table.find(name) is None}
    if not values:
        return table
    read = partial(_read_with_constants, table, dict(enumerate(values.values(), len(table.columns))))
    return replace(table, columns=[*table.columns, *values], read=read, constants=list(values))


def _read_with_constants(table: Table, values: dict[int, str | None], request: Request) -> Iterator[Batch]:
    labels = [at for at in request.labels if at not in values]
    scores = [at for at in request.scores if at not in values]
    stored = replace(request, labels=labels if labels or scores else [0], scores=scores)
    for batch in table.read(stored):
        kept = batch.without_blank_rows() if table.typed_by_hand and labels else batch
        constants = (pl.lit(values[at], pl.String).alias(str(at)) for at in request.columns if at in values)
        yield Batch(kept.cells.with_columns(constants), kept.rows)


def vet_together(tables: Sequence[Table], coding: Coding) -> None:
    """Refuse tables that cannot be read as one, and an option that none of them can use."""
    origin = origin_of(tables)
    if coding.worksheets and "worksheets" not in coding.inherited:
        sheets = {fold(table.sheet) for table in tables if table.sheet}
        if absent := [name for name in coding.worksheets if fold(name) not in sheets]:
            raise InputError(
                f"--worksheet names {listing(absent)}, and {origin} has no such sheet with cells."
            )
    typed = coding.header is False and "header" not in coding.inherited
    if typed and all(table.named and not table.typed_by_hand for table in tables):
        raise InputError(f"--no-header is for text and sheets, and the columns of {origin} have names.")
    unnamed = [table for table in tables if table.finds_header and not table.named]
    for table in unnamed:
        if len(table.columns) != len(unnamed[0].columns):
            raise InputError(
                f"{table.origin} has {counted(len(table.columns), 'column')} and {unnamed[0].origin} has "
                f"{len(unnamed[0].columns):,}, so with no header they cannot be matched. Give each a header."
            )
