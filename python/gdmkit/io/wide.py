"""Files with a row an examinee, streamed to the sink."""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from gdmkit.base.errors import InputError
from gdmkit.base.findings import note
from gdmkit.base.memory import examinee_bytes
from gdmkit.base.problems import listing
from gdmkit.base.words import fold
from gdmkit.io.examinees import ExamineeColumns
from gdmkit.io.marking import MISSING, Marker, Marks
from gdmkit.io.reading import Job, RowsRead
from gdmkit.io.selection import Selection, Wanted, select_items
from gdmkit.io.sink import idle_rows
from gdmkit.io.sources import reading
from gdmkit.io.table import Table, batch_rows, origin_of


def choose_items(
    tables: Sequence[Table], examinees: ExamineeColumns, wanted: Wanted
) -> tuple[Selection, list[str]]:
    """The items among the columns of all the tables, and the columns that are left over."""
    taken = examinees.takes()
    if wanted.q and not wanted.items and (both := [n for n in wanted.q.items or () if fold(n) in taken]):
        raise InputError(
            f"{listing(both)} cannot be both an item of {wanted.q.origin} and a column that describes the "
            "examinees. Check --id, --group, --weight and --frequency, or leave the item out with --items."
        )
    spelling: dict[str, str] = {}
    for table in tables:
        for name in filter(None, table.columns):
            spelling.setdefault(fold(name), name)
    columns = [name for folded, name in spelling.items() if folded not in taken]
    selection = select_items(columns, wanted, origin_of(tables), all(table.named for table in tables))
    return selection, [name for name in columns if fold(name) not in selection.places]


def read_wide(job: Job) -> RowsRead:
    job.limit_examinees(job.rows)
    selection, ignored = choose_items(job.tables, job.examinees, job.wanted)
    items = [_items_of(table, selection, job) for table in job.tables]
    marker, uncounted = job.tools(selection)
    frames, rows = [], 0
    for table, its_items in zip(job.tables, items, strict=True):
        for marks, examinees in _batches(job, table, its_items, len(selection.items), marker):
            if not rows:
                job.limit_memory(examinee_bytes(np.count_nonzero(marks != MISSING) / marks.shape[1]))
            if (idle := idle_rows(examinees)) is not None:
                uncounted.append(marks, idle)
            else:
                job.sink.append_dense(marks.T)
            frames.append(examinees)
            rows += marks.shape[1]
            job.limit_examinees(rows)
    job.problems.refuse()
    uncounted.flush()
    everyone = pl.concat(frames, rechunk=False) if frames else pl.DataFrame()
    return RowsRead(selection, marker, uncounted.counts, rows, everyone, ignored)


def refuse_long(table: Table, names: list[str]) -> None:
    """Refuse a long file that was given as a wide one."""
    columns = {fold(name) for name in table.columns}
    if "item" in columns and columns & {"response", "score"} and "item" not in map(fold, names):
        raise InputError(
            f"{table.origin} has the columns {listing(table.columns)}, so it seems to hold a row a response. "
            "Read it with --long."
        )


def _items_of(table: Table, selection: Selection, job: Job) -> dict[int, int]:
    """The item in each column that holds one, in the file's order."""
    places = selection.places
    items = {at: places[fold(name)] for at, name in enumerate(table.columns) if fold(name) in places}
    if not items:
        raise InputError(
            f"{table.origin} has none of the items ({listing(selection.items, 4)}); its columns are "
            f"{listing(table.columns)}. Use the same names in every file, or leave this one out."
        )
    if len(items) < len(places) and len(job.tables) <= 100:
        absent = sorted(set(places.values()) - set(items.values()))
        names = [selection.items[item] for item in absent]
        selection.findings.append(
            note(
                "items_absent",
                f"Taken as not given in {table.origin}, which lacks them: the items {listing(names)}.",
                names,
            )
        )
    return items


def _batches(
    job: Job, table: Table, items: dict[int, int], count: int, marker: Marker
) -> Iterator[tuple[Marks, pl.DataFrame]]:
    """The scores, items x rows, and the examinees' columns."""
    positions = job.examinees.positions(table)
    columns, places = list(items), list(items.values())
    request = job.request(positions, columns, blank=marker.blank)
    in_order = places == list(range(count))
    with reading(table.origin, "responses"):
        for batch in table.read(request):
            # With only items in it, a blank row is an examinee who answered nothing.
            kept = batch.without_blank_rows() if table.typed_by_hand and positions else batch
            if not len(kept.rows):
                continue
            examinees = job.examinees.read(table, kept, positions)
            marks = marker.mark_columns(
                kept.cells[[str(at) for at in columns]],
                places,
                lambda at, row, rows=kept.rows: table.where(rows[row], columns[at]),  # type: ignore[misc]
            )
            if in_order:
                yield marks, examinees
                continue
            # A booklet's few columns may be spread over a large pool, so they are widened in steps.
            step = 4 * batch_rows(count)
            for first in range(0, marks.shape[1], step):
                some = marks[:, first : first + step]
                scores = np.full((count, some.shape[1]), MISSING, dtype=np.uint8)
                scores[places] = some
                yield scores, examinees.slice(first, step)
