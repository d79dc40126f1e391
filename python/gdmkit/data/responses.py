"""Reading response files: the scores go to a sink, and all else comes back as `ResponseRows`."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import compress
from threading import Event

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gdmkit.base import limits
from gdmkit.base.errors import InputError
from gdmkit.base.findings import Finding
from gdmkit.base.problems import Problems, quoted
from gdmkit.base.words import fold
from gdmkit.design.coding import Coding
from gdmkit.io.covariates import CovariateRows
from gdmkit.io.evidence import Content, ShardEvidence, content_of, refuse_copies, vet_whole
from gdmkit.io.examinees import BACKGROUND, ExamineeColumns
from gdmkit.io.identity import possible_ids, with_id, with_long_id
from gdmkit.io.long import read_long
from gdmkit.io.option_sums import OptionSums
from gdmkit.io.qmatrix import QMatrix
from gdmkit.io.ranges import count_categories
from gdmkit.io.reading import Job, RowsRead
from gdmkit.io.response_tables import open_responses, vet_together
from gdmkit.io.screening import Rejected, Screen, Screened, Tally
from gdmkit.io.selection import Selection, Wanted, unscored_among
from gdmkit.io.shapes import has_rater_rows, long_columns
from gdmkit.io.sink import Sink
from gdmkit.io.sources import Input, Source, digest, expand_sources, path_of
from gdmkit.io.table import Table
from gdmkit.io.weights import spread_of
from gdmkit.io.wide import read_wide

__all__ = ["Input", "ResponseRows", "Sink", "Source", "read_responses"]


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
    psus: pl.Series | None
    carried: pl.DataFrame
    background: pl.DataFrame
    """The columns of `Coding.background` as text, with null for a blank, named as the first file does."""
    covariates: CovariateRows | None
    id_column: str | None
    q_rows: list[int] | None
    findings: list[Finding]
    ignored_columns: list[str]
    inputs: list[Input]
    coding: Coding
    """As a model records it, with the columns that the files settled."""
    evidence: ShardEvidence
    screened: Screened
    tally: Tally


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
    opened = open_responses(expanded, coding, wanted)
    tables = [table for sheets in opened for table in sheets]
    stacked = coding.long or any(has_rater_rows(table, coding) for table in tables)
    if part is None:
        vet_together(tables, coding)
        coding = _with_id(tables, coding, wanted, stacked)
    screen = Screen(coding)
    # Nothing tells whose response a broken row of a long file was.
    problems = Problems() if stacked else screen.problems
    columns = ExamineeColumns(tables, coding, carry, problems)
    job = Job(tables, coding, wanted, columns, sink, problems, screen)
    abandoned = Event()
    with ThreadPoolExecutor(1) as hasher:
        digests = [hasher.submit(digest, source, abandoned) for source in expanded]

        def inputs() -> list[Input]:
            return list(map(_input, expanded, opened, (sha.result() for sha in digests)))

        try:
            if stacked and len(expanded) > 1:  # A copy would show as repeated responses.
                refuse_copies(_contents(inputs(), opened))
            outcome = read_long(job) if stacked else read_wide(job)
            records = inputs()
        finally:
            abandoned.set()
    return _responses(job, outcome, records, opened)


def _with_id(tables: Sequence[Table], coding: Coding, wanted: Wanted, stacked: bool) -> Coding:
    if not stacked:
        return with_id(tables, [possible_ids(table, coding, wanted) for table in tables], coding)
    taken = [tables[0].columns[at] for at in long_columns(tables[0], coding)] if coding.long else []
    return with_long_id(tables, coding, wanted, taken)


def _input(source: Source, tables: list[Table], sha256: str) -> Input:
    name = str(path_of(source) or tables[0].origin)
    sheets = "".join(f", sheet {quoted(table.sheet)}" for table in tables[1:] if table.sheet)
    return Input(name, sha256, tables[0].description + sheets)


def _contents(inputs: list[Input], opened: list[list[Table]]) -> list[Content]:
    """Parts with no rows are all alike."""
    filled = (any(table.rows for table in tables) for tables in opened)
    return list(map(content_of, compress(inputs, filled)))


def _recorded(coding: Coding, table: Table, selection: Selection, id_column: str | None) -> Coding:
    """The coding with all that a later file needs in order to be read as this one was."""
    columns = []
    if table.finds_header and not table.named and not (coding.long or has_rater_rows(table, coding)):
        places = selection.places
        stored = (name for name in table.columns if name not in table.constants)
        columns = [selection.items[places[fold(name)]] if fold(name) in places else name for name in stored]
    sections = [[selection.items[item] for item in section] for section in selection.sections]
    unscored = unscored_among(selection.items, coding)
    return coding.recorded(id=coding.id or id_column, columns=columns, sections=sections, unscored=unscored)


def _responses(job: Job, outcome: RowsRead, inputs: list[Input], opened: list[list[Table]]) -> ResponseRows:
    wanted, selection, frame, names = job.wanted, outcome.selection, outcome.examinees, job.examinees.names
    if not outcome.rows:
        if not wanted.part:
            raise InputError(f"{job.origin} has no rows below its header.")
        texts = ("id", "group", "psu", BACKGROUND)
        frame = pl.DataFrame(
            schema={role: pl.String if role.startswith(texts) else pl.Float64 for role in names}
        )
    calibrating = wanted.known is None and not wanted.part
    job.examinees.vet(frame, outcome.where)
    tally = _tally(job, outcome, opened)
    # A sink that was given only sparse rows, or none, need not know of the last items.
    counts = np.zeros((len(selection.items), limits.CATEGORIES), dtype=np.int64)
    tallied = job.sink.counts()
    counts[: len(tallied)] = tallied
    counts -= outcome.uncounted
    answered = job.sink.answered()
    findings = outcome.marker.findings(calibrating)
    findings += wanted.q.findings if wanted.q else ()
    weights = frame["weight"].to_numpy() if "weight" in names else None
    frequencies = frame["frequency"].to_numpy() if "frequency" in names else None
    evidence = ShardEvidence(
        highest=outcome.marker.highest,
        run_ends=outcome.marker.omissions.run_ends,
        notations=list(job.examinees.notations.values()),
        weights=None if weights is None else spread_of(weights, frequencies, answered, outcome.where),
        contents=[*_contents(inputs, opened), *outcome.contents],
    )
    if calibrating:
        _refuse_weightless(frame, names, answered)
    if not wanted.part:
        findings += tally.vet(job.coding)
        findings += vet_whole([evidence], selection.items, counts, job.coding, calibrating)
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
        weights=weights,
        frequencies=frequencies,
        psus=frame.get_column("psu", default=None),
        carried=pl.DataFrame({name: frame[role] for role, name in names.items() if role.isdigit()}),
        background=pl.DataFrame(
            {name: frame[role] for role, name in names.items() if role.startswith(BACKGROUND)}
        ),
        covariates=job.examinees.covariates.rows(),
        id_column=names.get("id"),
        q_rows=selection.rows if wanted.q is not None and wanted.known is None else None,
        findings=[
            *dict.fromkeys(finding for table in job.tables for finding in table.findings),
            *job.coding.findings,
            *selection.findings,
            *job.examinees.findings,
            *findings,
        ],
        ignored_columns=outcome.ignored,
        inputs=inputs,
        coding=_recorded(job.coding, job.tables[0], selection, names.get("id")),
        evidence=evidence,
        screened=job.screen.screened(),
        tally=tally,
    )


def _tally(job: Job, outcome: RowsRead, opened: list[list[Table]]) -> Tally:
    screen, ids = job.screen, outcome.examinees.get_column("id", default=None)
    return Tally(
        file_rows=screen.file_rows(opened),
        rejected=[
            Rejected(at, None if ids is None else ids[at], fault) for at, fault in screen.faults.items()
        ],
        too_few=screen.too_few,
        unseen=screen.unseen,
        first_unseen=screen.first_unseen,
        chosen=outcome.marker.chosen,
        records=[record for table in job.tables for record in table.records],
        options=outcome.marker.option_tally.sums if outcome.marker.option_tally else OptionSums(),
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
