"""Files with a row a response, or a row an examinee and rater.

Time and memory follow the responses given, not the size of the item pool."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gdmkit.base import limits
from gdmkit.base.errors import InputError
from gdmkit.base.problems import SCREENFUL, quoted
from gdmkit.base.words import fold, stem, tidy
from gdmkit.design.marks import BAD, MISSING, Marks
from gdmkit.design.rows import is_mostly_unseen
from gdmkit.io.cells import Vocabulary, encode
from gdmkit.io.covariates import COVARIATE
from gdmkit.io.examinees import BACKGROUND
from gdmkit.io.item_columns import choose_items, refuse_respelled
from gdmkit.io.keyed import Forms
from gdmkit.io.marking import Marked, Marker
from gdmkit.io.reading import Job, RowPlaces, RowsRead
from gdmkit.io.selection import Selection, select_items
from gdmkit.io.shapes import long_columns
from gdmkit.io.sink import idle_rows
from gdmkit.io.table import Batch, Table, as_text

Indices = NDArray[np.uint32]
_BATCH = 100_000
_BYTES_A_RESPONSE = 50


@dataclass
class _Gathered:
    """Every response as numbers: an examinee's rows may lie anywhere, so all must be read first."""

    names: list[str] = field(default_factory=list)
    name_places: dict[str, int] = field(default_factory=dict)
    cell_places: dict[str, int] = field(default_factory=dict)
    items: list[Indices] = field(default_factory=list)
    cells: list[Indices] = field(default_factory=list)
    runs: list[pl.DataFrame] = field(default_factory=list)
    """The examinees' columns, once for each run of rows in which they stay the same."""
    run_starts: list[NDArray[np.int64]] = field(default_factory=list)
    places: RowPlaces = field(default_factory=RowPlaces)
    names_by_table: dict[str, set[int]] = field(default_factory=dict)

    def where(self, response: int, item: str | None = None) -> str:
        if item is None:
            return self.places.where(response)
        return f"{self.places.where(response, with_column=True)} (item {quoted(item)})"


def read_long(job: Job) -> RowsRead:
    criteria = None if job.coding.long else _criteria(job)
    job.limit_memory(_BYTES_A_RESPONSE * (len(criteria.places) if criteria else 1))
    gathered, ignored = _Gathered(), []
    for table in job.tables:
        ignored += _gather(job, table, criteria, gathered)
    job.problems.refuse()
    if not gathered.places.count:
        raise InputError(f"{job.origin} has no rows below its header.")
    selection = _selection(job, gathered, criteria)
    marker, uncounted = job.tools(selection)
    examinees, owners = _examinees(job, gathered)
    unused = len(selection.items)
    places = np.array([selection.places.get(fold(name), unused) for name in gathered.names], dtype=np.uint16)
    items = places[_joined(gathered.items)]
    forms = examinees["key-form"].to_numpy()[owners] if "key-form" in examinees else None
    marked = _marked(gathered, owners, items, selection.items, forms, marker)
    scores = job.screen.of_responses(marked, owners, items, gathered.places.fault)
    if marker.option_tally:
        marker.option_tally.add_responses(owners, items, marked.codes, marked.vocabulary, scores, examinees)
    del marked
    order = _ordered(job, gathered, owners, items, selection.items)
    job.problems.refuse()
    sorted_owners, item_places, scores = owners[order], items[order].astype(np.uint32), scores[order]
    if (idle := idle_rows(examinees)) is not None:
        uncounted.screen(item_places, scores, idle[sorted_owners])
    _send(job, examinees.height, sorted_owners, item_places, scores)
    ignored += [name for name in gathered.names if fold(name) not in selection.places]

    def where(examinee: int) -> str:
        return gathered.where(int(np.argmax(owners == examinee)))

    ignored = list(dict.fromkeys(ignored))
    examinees = job.examinees.covariates.taken(examinees)
    return RowsRead(selection, marker, uncounted.counts, examinees.height, examinees, ignored, where, [])


def _criteria(job: Job) -> Selection:
    """The items among the columns of files with a row for each examinee and rater."""
    if job.coding.trailing_not_reached:
        raise InputError(
            f"--trailing-not-reached needs a row an examinee, and {job.origin} has one for each rater. "
            "Give a code to --not-reached."
        )
    for table in job.tables:
        if absent := [facet for facet in job.coding.facets if table.find(facet) is None]:
            raise InputError(f"{table.origin} has no column {quoted(absent[0])}. Check --facet.")
    return choose_items(job.tables, job.examinees, job.coding, replace(job.wanted, facets=False))[0]


def _selection(job: Job, gathered: _Gathered, criteria: Selection | None) -> Selection:
    wanted = job.wanted
    if criteria and wanted.items:  # They were chosen among the columns, where a range has its meaning.
        wanted = replace(wanted, items=[criteria.items[place] for place in criteria.places.values()])
    selection = select_items(gathered.names, wanted, job.origin)
    if not wanted.items and not criteria:
        stems = Selection(list(wanted.known or dict.fromkeys(map(stem, selection.items))))
        sources = (
            (origin, [stem(gathered.names[place]) for place in sorted(places)])
            for origin, places in gathered.names_by_table.items()
        )
        refuse_respelled(sources, stems, wanted)
    return selection


def _joined(parts: list[Indices]) -> Indices:
    joined = np.concatenate(parts)
    parts.clear()
    return joined


def _gather(job: Job, table: Table, criteria: Selection | None, gathered: _Gathered) -> list[str]:
    """Read one table, and return the columns that it does not use."""
    answers: dict[int, str | int]
    """For each column of responses, its item, or the column that names the item of each row."""
    if criteria is None:
        item, answer = long_columns(table, job.coding)
        answers = {answer: item}
    else:
        places = {at: criteria.places.get(fold(name)) for at, name in enumerate(table.columns)}
        answers = {at: criteria.items[place] for at, place in places.items() if place is not None}
    facets = [table.find(facet) or 0 for facet in job.coding.facets]
    naming = [item for item in answers.values() if isinstance(item, int)]
    positions = job.examinees.positions(table)
    request = job.request(positions, list(answers), [*naming, *facets])
    for batch in table.batches(request, "responses"):
        kept = batch.without_blank_rows()
        if not len(kept.rows):
            continue
        runs, starts = _runs(job, table, kept, positions)
        for answer, name in answers.items():
            gathered.runs.append(runs)
            gathered.run_starts.append(gathered.places.count + starts)
            names = (
                kept.column(name) if isinstance(name, int) else pl.repeat(name, len(kept.rows), eager=True)
            )
            gathered.items.append(
                _item_places(job, table, kept, [names, *map(kept.column, facets)], gathered)
            )
            codes, vocabulary = encode(kept.column(answer).to_frame())
            known = gathered.cell_places
            cells = [known.setdefault(cell, len(known)) for cell in vocabulary.cells]
            gathered.cells.append(np.array(cells, dtype=np.uint32)[codes[0]])
            gathered.places.add(table, kept.rows, answer)
    return [name for at, name in enumerate(table.columns) if name and at not in request.columns]


def _runs(
    job: Job, table: Table, batch: Batch, positions: dict[str, int]
) -> tuple[pl.DataFrame, NDArray[np.int64]]:
    """The examinees' columns in each row where they change, and those rows."""
    frame = job.examinees.read(table, batch, positions)
    for row in frame["id"].is_null().arg_true()[: SCREENFUL + 1]:
        job.problems.add(
            f"{table.where(batch.rows[row], positions['id'])}: the ID is blank. Each response needs one."
        )
    changes = frame.select(pl.any_horizontal(pl.all().ne_missing(pl.all().shift()))).to_series()
    return frame.filter(changes), np.flatnonzero(changes.to_numpy())


def _item_places(
    job: Job, table: Table, batch: Batch, naming: list[pl.Series], gathered: _Gathered
) -> Indices:
    parts = [as_text(column).fill_null("") for column in naming]
    # No name holds NUL, so it can join an item to its facets until they have been vetted.
    labels = parts[0] if len(parts) == 1 else pl.select(pl.concat_str(parts, separator="\0")).to_series()
    distinct = labels.unique(maintain_order=True)
    codes = labels.cast(pl.Enum(distinct)).to_physical().to_numpy()
    places = []
    for label in distinct.to_list():
        words = [tidy(word) for word in label.split("\0")]
        name = "|".join(words)
        if not all(words) or (len(words) > 1 and name.count("|") >= len(words)):
            row = batch.rows[labels.index_of(label) or 0]
            job.problems.add(
                f"{table.where(row)}: {quoted(name)} has a blank item or facet, or a bar in one. Mend it."
            )
        places.append(gathered.name_places.setdefault(fold(name), len(gathered.names)))
        if places[-1] == len(gathered.names):
            gathered.names.append(name)
        if len(gathered.names) > 10 * limits.ITEMS:
            raise InputError(f"{table.origin} has far more items than the limit, {limits.ITEMS:,}.")
    gathered.names_by_table.setdefault(table.origin, set()).update(places)
    return np.array(places, dtype=np.uint32).take(codes)


def _examinees(job: Job, gathered: _Gathered) -> tuple[pl.DataFrame, Indices]:
    """A row an examinee in order of first appearance, and the examinee of each response."""
    runs, starts = pl.concat(gathered.runs), np.concatenate(gathered.run_starts)
    gathered.runs.clear()
    first = runs.select(pl.int_range(pl.len(), dtype=pl.UInt32).alias("run"), "id")
    firsts = first.select(pl.col("run").first().over("id")).to_series().to_numpy()
    is_first = firsts == np.arange(len(firsts))
    owners = (np.cumsum(is_first, dtype=np.uint32) - np.uint32(1))[firsts]
    examinees = runs.filter(pl.Series(is_first))
    job.limit_examinees(examinees.height)
    for role in runs.columns[1:]:
        # Such a column may be written on only one of an examinee's rows.
        if (role == "group" or role.startswith((BACKGROUND, COVARIATE))) and runs[role].has_nulls():
            stated = runs.group_by("id", maintain_order=True).agg(pl.col(role).drop_nulls().first())
            examinees = examinees.with_columns(stated[role])
        for run in (runs[role] != examinees[role].gather(owners)).arg_true()[: SCREENFUL + 1]:
            job.problems.add(
                f"{gathered.where(starts[run])}: "
                f"{quoted(job.examinees.names[role])} differs from an earlier row of "
                "this ID. Give an examinee one value."
            )
    return examinees, np.repeat(owners, np.diff(starts, append=gathered.places.count))


def _marked(
    gathered: _Gathered,
    owners: Indices,
    items: NDArray[np.uint16],
    names: list[str],
    forms: Forms,
    marker: Marker,
) -> Marked:
    vocabulary, cells = Vocabulary(list(gathered.cell_places)), _joined(gathered.cells)
    meanings = marker.meanings(vocabulary)
    marks = np.full(len(items), MISSING, dtype=np.uint8)
    ends = np.cumsum(np.bincount(items, minlength=len(names)))[: len(names)]

    def where(responses: NDArray[np.intp], name: str, at: int) -> str:
        return gathered.where(int(responses[at]), name)

    faults = []
    for item, responses in enumerate(np.split(np.argsort(items, kind="stable"), ends)[:-1]):
        locate: Callable[[int], str] = partial(where, responses, names[item])
        its_forms = None if forms is None else forms[responses]
        marks[responses], bad = marker.mark_cells(
            item, cells[responses], vocabulary, meanings, its_forms, locate
        )
        faults += [cell._replace(place=int(responses[cell.place])) for cell in bad]

    def count(flags: NDArray[np.bool_]) -> NDArray[np.intp]:
        return np.bincount(owners[flags], minlength=int(owners.max()) + 1)

    answered = marks < BAD
    strange = np.empty(0, np.intp)
    if marker.offers_options.any():
        choices = answered & np.append(marker.offers_options, False)[items]
        unseen = choices & marker.unseen(vocabulary)[cells]
        strange = np.flatnonzero(is_mostly_unseen(count(unseen), count(choices)))
    if marker.unscored.any():
        unscored = np.append(marker.unscored, False)[items]
        answered &= ~unscored
        # Somebody who answered nothing that counts is absent.
        marks[unscored & (count(answered) == 0)[owners]] = MISSING
    counts = count(answered).astype(np.uint16)
    return Marked(marker.omissions.of_responses(marks, owners), counts, strange, faults, cells, vocabulary)


def _ordered(
    job: Job,
    gathered: _Gathered,
    owners: Indices,
    items: NDArray[np.uint16],
    names: list[str],
) -> NDArray[np.intp]:
    """The responses to the chosen items, by examinee and then by item. A repeated pair is a problem."""
    pairs = owners.astype(np.int64) << 16 | items
    order = np.argsort(pairs, kind="stable")
    order = order[items[order] < len(names)]
    pairs = pairs[order]
    for at in np.flatnonzero(pairs[1:] == pairs[:-1])[: SCREENFUL + 1]:
        earlier, later = order[at : at + 2].tolist()
        job.problems.add(
            f"{gathered.where(later)}: the pair of this ID and the item "
            f"{quoted(names[items[later]])} is repeated from {gathered.where(earlier)}. "
            "Keep one, or name the column that tells them apart with --facet."
        )
    return order


def _send(job: Job, count: int, owners: Indices, items: Indices, scores: Marks) -> None:
    given = scores != MISSING
    items, scores = items[given], scores[given]
    offsets = np.r_[0, np.cumsum(np.bincount(owners[given], minlength=count))].astype(np.uint64)
    for first in range(0, count, _BATCH):
        some = offsets[first : first + _BATCH + 1]
        job.sink.append_sparse(some - some[0], items[some[0] : some[-1]], scores[some[0] : some[-1]])
