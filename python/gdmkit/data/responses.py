"""Reading response files: the scores go to a sink, and all else comes back as `ResponseRows`."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from threading import Event

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gdmkit.base import limits
from gdmkit.base.errors import InputError
from gdmkit.base.findings import Finding
from gdmkit.base.problems import Problems, counted, quoted
from gdmkit.design.coding import Coding
from gdmkit.io.examinees import ExamineeColumns
from gdmkit.io.fixed import FIXED_WIDTH
from gdmkit.io.long import read_long
from gdmkit.io.qmatrix import QMatrix
from gdmkit.io.ranges import count_categories, vet_scores
from gdmkit.io.reading import Job, RowsRead
from gdmkit.io.selection import Selection, Wanted
from gdmkit.io.sink import Sink
from gdmkit.io.sources import Input, Source, digest, expand_sources, path_of
from gdmkit.io.table import Table
from gdmkit.io.tables import open_table
from gdmkit.io.wide import read_wide, refuse_long

__all__ = [
    "Input",
    "ResponseRows",
    "Sink",
    "Source",
    "count_categories",
    "expand_sources",
    "read_responses",
    "vet_scores",
]


@dataclass(frozen=True)
class ResponseRows:
    """All that was read but the scores. Arrays and series of examinees are in input order."""

    items: list[str]
    categories: list[int]
    counts: NDArray[np.int64]
    """Items x 64: how many rows have each score, leaving out rows of weight or frequency 0."""
    answered: NDArray[np.uint32]
    ids: pl.Series
    numbered: bool
    """The IDs are row numbers from 1, because there is no ID column."""
    groups: pl.Series | None
    weights: NDArray[np.float64] | None
    frequencies: NDArray[np.float64] | None
    carried: pl.DataFrame
    id_column: str | None
    q_rows: list[int] | None
    findings: list[Finding]
    ignored_columns: list[str]
    inputs: list[Input]


def read_responses(
    sources: Sequence[Source],
    coding: Coding,
    sink: Sink,
    *,
    q: QMatrix | None = None,
    items: Sequence[str] | None = None,
    known: Mapping[str, int] | None = None,
    carry: Sequence[str] = (),
    part: Selection | None = None,
) -> ResponseRows:
    """Read and vet responses, appending their scores to an empty `sink`.

    The items are those of `q`, or of `items` (names and ranges `first:last`), or every column that no option
    names. `known` gives a saved model's items and their numbers of categories, and lifts the rules on the
    observed range. `carry` names further numeric columns to keep. With `part`, the items chosen for a whole
    data set, the sources are one shard of it, and the rules on the whole are left to the caller.
    """
    expanded = [
        source.collect() if isinstance(source, pl.LazyFrame) else source for source in expand_sources(sources)
    ]
    wanted = Wanted(q, items, known, bool(coding.facets), part)
    tables = open_tables(expanded, coding, wanted)
    problems = Problems()
    job = Job(
        tables,
        coding,
        wanted,
        ExamineeColumns(tables, coding, carry, known is not None, problems),
        sink,
        problems,
    )
    abandoned = Event()
    with ThreadPoolExecutor(1) as hasher:
        digests = [hasher.submit(digest, source, abandoned) for source in expanded]
        try:
            outcome = read_long(job) if coding.long else read_wide(job)
            inputs = [
                Input(table.origin, sha.result(), table.description)
                for table, sha in zip(tables, digests, strict=True)
            ]
        finally:
            abandoned.set()
    return _responses(job, outcome, inputs)


def open_tables(sources: Sequence[Source], coding: Coding, wanted: Wanted) -> list[Table]:
    if not sources:
        raise InputError("No responses were given. Name a response file.")
    roles = [name for name in (coding.id or "id", coding.group, coding.weight, coding.frequency) if name]
    names = [*roles, "item", "response", *(coding.facets if coding.long else wanted.names)]
    tables, seen = [], set()
    for at, source in enumerate(sources):
        what = "the response table" if len(sources) == 1 else f"response table {at + 1}"
        layout = coding.layouts[at % len(coding.layouts)] if coding.layouts else None
        tables.append(open_table(source, what, names, layout))
        if tables[-1].description.startswith(FIXED_WIDTH) and len(coding.layouts) not in (1, len(sources)):
            raise InputError(
                f"There are {len(coding.layouts)} layouts for {counted(len(sources), 'response file')}. "
                "Give --layout once for all the files, or once for each in the same order."
            )
        if not coding.long:
            refuse_long(tables[-1], wanted.names)
        if path := path_of(source):
            if path.resolve() in seen:
                raise InputError(
                    f"{path} is given twice, which would count its examinees twice. Name it once."
                )
            seen.add(path.resolve())
    return tables


def _responses(job: Job, outcome: RowsRead, inputs: list[Input]) -> ResponseRows:
    wanted, selection, frame, names = job.wanted, outcome.selection, outcome.examinees, job.examinees.names
    if not outcome.rows:
        if not wanted.part:
            raise InputError(f"{job.origin} has no rows below its header.")
        frame = pl.DataFrame(
            schema={role: pl.String if role in ("id", "group") else pl.Float64 for role in names}
        )
    calibrating = wanted.known is None and not wanted.part
    job.examinees.vet(frame)
    # A sink that was given only sparse rows, or none, need not know of the last items.
    counts = np.zeros((len(selection.items), limits.CATEGORIES), dtype=np.int64)
    tallied = job.sink.counts()
    counts[: len(tallied)] = tallied
    counts -= outcome.uncounted
    answered = job.sink.answered()
    findings = outcome.marker.findings(calibrating)
    findings += wanted.q.findings if wanted.q else ()
    if calibrating:
        _refuse_weightless(frame, names, answered)
        findings += vet_scores(selection.items, counts, job.coding, outcome.marker.where_highest)
    observed = count_categories(selection.items, counts, job.coding)
    return ResponseRows(
        items=selection.items,
        categories=[
            fixed or seen for fixed, seen in zip(job.fixed_categories(selection), observed, strict=True)
        ],
        counts=counts,
        answered=answered,
        ids=frame["id"]
        if "id" in names
        else pl.int_range(1, outcome.rows + 1, eager=True).cast(pl.String).alias("id"),
        numbered="id" not in names,
        groups=frame.get_column("group", default=None),
        weights=frame["weight"].to_numpy() if "weight" in names else None,
        frequencies=frame["frequency"].to_numpy() if "frequency" in names else None,
        carried=pl.DataFrame({name: frame[role] for role, name in names.items() if role.isdigit()}),
        id_column=names.get("id"),
        q_rows=selection.rows if wanted.q is not None and wanted.known is None else None,
        findings=[
            *(finding for table in job.tables for finding in table.findings),
            *selection.findings,
            *job.examinees.findings,
            *findings,
        ],
        ignored_columns=outcome.ignored,
        inputs=inputs,
    )


def _refuse_weightless(frame: pl.DataFrame, names: dict[str, str], answered: NDArray[np.uint32]) -> None:
    counting = answered > 0
    for role in ("weight", "frequency"):
        if role in names and counting.any():
            counting &= frame[role].to_numpy() > 0
            if not counting.any():
                raise InputError(
                    f"Every examinee who answered has a {role} of zero in {quoted(names[role])}. "
                    f"Check --{role}."
                )
