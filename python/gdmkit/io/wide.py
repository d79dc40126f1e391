"""Files with a row an examinee, streamed to the sink."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from gdmkit.base.errors import InputError
from gdmkit.base.findings import note
from gdmkit.base.memory import examinee_bytes
from gdmkit.base.problems import listing
from gdmkit.base.words import fold
from gdmkit.design.marks import MISSING, Marks
from gdmkit.io.evidence import Content, Fingerprint
from gdmkit.io.extra_rows import ExtraRows
from gdmkit.io.item_columns import choose_items
from gdmkit.io.marking import Marker
from gdmkit.io.reading import Job, RowPlaces, RowsRead
from gdmkit.io.selection import Selection
from gdmkit.io.sink import idle_rows
from gdmkit.io.table import Batch, Table, batch_rows
from gdmkit.io.weights import like_frequencies


def read_wide(job: Job) -> RowsRead:
    job.limit_examinees(job.rows)
    selection, ignored = choose_items(job.tables, job.examinees, job.coding, job.wanted)
    items = [_items_of(table, selection, job) for table in job.tables]
    marker, uncounted = job.tools(selection)
    frames, places = [], RowPlaces()
    contents: list[Content] = []
    for table, its_items in zip(job.tables, items, strict=True):
        fingerprint = Fingerprint(table.origin, list(its_items.values()))
        for batch, marks, examinees in _marked(job, table, its_items, marker):
            if not places.count:
                job.limit_memory(examinee_bytes(np.count_nonzero(marks != MISSING) / marks.shape[1]))
                _look_at_weights(job, examinees, marks)
            if len(job.tables) > 1 or job.wanted.part:
                fingerprint.add(marks, examinees)
            idle = idle_rows(examinees)
            for rows, scores in _widened(marks, list(its_items.values()), len(selection.items)):
                if idle is None:
                    job.sink.append_dense(scores.T)
                else:
                    uncounted.append(scores, idle[rows])
            frames.append(job.examinees.covariates.taken(examinees))
            places.add(table, batch.rows)
            job.limit_examinees(places.count)
        contents += fingerprint.contents()
    job.problems.refuse()
    uncounted.flush()
    everyone = pl.concat(frames, rechunk=False) if frames else pl.DataFrame()
    return RowsRead(
        selection, marker, uncounted.counts, places.count, everyone, ignored, places.where, contents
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
        names = [selection.items[item] for item in sorted(set(places.values()) - set(items.values()))]
        text = f"Taken as not given in {table.name}, which lacks them: the items {listing(names)}."
        selection.findings.append(note("items_absent", text, names))
    return items


def _marked(
    job: Job, table: Table, items: dict[int, int], marker: Marker
) -> Iterator[tuple[Batch, Marks, pl.DataFrame]]:
    """The rows of the examinees, with their scores, columns × rows, and their other columns."""
    positions = job.examinees.positions(table)
    columns = list(items)
    request = job.request(positions, columns, blank=marker.blank)
    # A row of totals or of points possible may have its label in the first column, and no ID.
    label = 0 if table.finds_header and 0 not in request.columns else None
    if label is not None:
        request = replace(request, labels=[label, *request.labels])

    def where(batch: Batch, at: int, row: int) -> str:
        return table.where(batch.rows[row], columns[at])

    batches = table.batches(request, "responses")
    # With only items in it, a blank row is an examinee who answered nothing.
    if table.typed_by_hand and positions:
        batches = (batch.without_blank_rows(label, job.problems.rejected(table.origin)) for batch in batches)
    for batch in ExtraRows(table, request, job.examinees.findings).without(batches):
        examinees = job.examinees.read(table, batch, positions)
        forms = examinees["key-form"].to_numpy() if "key-form" in examinees else None
        cells = batch.cells[[str(at) for at in columns]]
        marked = marker.mark_columns(cells, [*items.values()], forms, partial(where, batch))
        scores = job.screen.of_columns(table, batch, items, marked)
        if marker.option_tally:
            marker.option_tally.add_columns(
                [*items.values()], marked.codes, marked.vocabulary, scores, examinees
            )
        yield batch, scores, examinees


def _widened(marks: Marks, places: list[int], items: int) -> Iterator[tuple[slice, Marks]]:
    """Some rows, and their scores on all the items. A booklet's few columns may lie in a large pool."""
    if places == list(range(items)):
        yield slice(None), marks
        return
    step = 4 * batch_rows(items)
    for first in range(0, marks.shape[1], step):
        some = marks[:, first : first + step]
        scores = np.full((items, some.shape[1]), MISSING, dtype=np.uint8)
        scores[places] = some
        yield slice(first, first + step), scores


def _look_at_weights(job: Job, examinees: pl.DataFrame, marks: Marks) -> None:
    if "weight" in examinees and "frequency" not in examinees:
        weights, column = examinees["weight"].to_numpy(), job.examinees.names["weight"]
        if np.isfinite(weights).all():
            job.examinees.findings += like_frequencies(column, weights[:5000], marks[:, :5000])
