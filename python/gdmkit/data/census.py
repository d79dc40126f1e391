"""Reads each shard's responses into the engine, and takes a census of them all."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gdmkit.base import engine, limits
from gdmkit.base.errors import InputError
from gdmkit.base.findings import Finding
from gdmkit.base.problems import Problems
from gdmkit.data.responses import Input, ResponseRows, read_responses
from gdmkit.data.shards import Part, Shards
from gdmkit.design.coding import Coding
from gdmkit.io.evidence import ShardEvidence, vet_whole
from gdmkit.io.examinees import ExamineeColumns
from gdmkit.io.identity import Distinctness, possible_ids, with_id
from gdmkit.io.item_columns import choose_items
from gdmkit.io.qmatrix import QMatrix
from gdmkit.io.ranges import count_categories
from gdmkit.io.response_tables import open_responses, vet_together
from gdmkit.io.screening import Tally
from gdmkit.io.selection import Wanted
from gdmkit.io.table import Batch, Request, Table


class Size(NamedTuple):
    """The examinees who count: those who answered something and have a weight."""

    examinees: float
    weight: float


@dataclass(frozen=True)
class Census:
    items: list[str]
    categories: list[int]
    counts: NDArray[np.int64]
    """Items × 64: how many rows have each score."""
    q_rows: dict[str, int]
    rows: list[int]
    """The number in each shard."""
    groups: dict[str | None, Size]
    """By label. None holds those with no label, and everybody if there is no group column."""
    weighted: bool
    id_column: str | None
    findings: list[Finding]
    ignored_columns: list[str]
    inputs: list[Input]
    tally: Tally
    coding: Coding
    """As a model records it, with the columns that the files settled."""
    background: list[str]
    """The names of the columns of `Sample.background`."""

    @property
    def examinees(self) -> int:
        return round(sum(size.examinees for size in self.groups.values()))

    @property
    def weight(self) -> float:
        return sum(size.weight for size in self.groups.values())

    @property
    def responses_per_row(self) -> float:
        return float(self.counts.sum() / max(sum(self.rows), 1))


class Read(NamedTuple):
    """One shard as it was read."""

    number: int
    responses: ResponseRows
    scores: engine.PackedScores


@dataclass(frozen=True)
class Reading:
    shards: Shards[Read]
    census: Census
    coding: Coding


def read(
    parts: Shards[Part],
    coding: Coding,
    *,
    q: QMatrix | None = None,
    items: Sequence[str] | None = None,
    known: Mapping[str, int] | None = None,
    carry: Sequence[str] = (),
) -> Reading:
    """Read responses; the keywords are those of `read_responses`."""
    wanted = Wanted(q, items, known, bool(coding.facets), None)
    if all(parts.gather(_is_whole)):
        shards = parts.map(_read, wanted, carry, None)
        return Reading(shards, shards.gather(_census)[0], coding)
    # The ID and the items are chosen once, from all the headers, so that the shards cannot disagree.
    opened = [entry for part in parts.gather(_headers, wanted) for entry in part]
    headers = [header for header, _ in opened]
    vet_together(headers, coding)
    coding = with_id(headers, [spreads for _, spreads in opened], coding)
    selection = choose_items(headers, ExamineeColumns(headers, coding, carry, Problems()), coding, wanted)[0]
    shards = parts.map(_read, replace(wanted, part=selection), carry, coding)
    census = _combined(shards.gather(_census), shards.gather(_evidence), coding, calibrating=known is None)
    if (coding.weight or coding.frequency) and any(shards.gather(_exceeds, census.categories)):
        # Only all the shards together show that a score in a row that does not count has no category.
        selection = replace(selection, highest=[count - 1 for count in census.categories])
        shards = parts.map(_read, replace(wanted, part=selection), carry, coding)
    return Reading(shards, census, coding)


def _is_whole(part: Part) -> bool:
    return part.whole


def _headers(part: Part, wanted: Wanted) -> list[tuple[Table, dict[str, Distinctness]]]:
    """The tables without their rows, which stay on the worker, and the columns that could be their ID."""
    tables = (table for sheets in open_responses(part.sources, part.coding, wanted) for table in sheets)
    return [(replace(table, read=_no_rows), possible_ids(table, part.coding, wanted)) for table in tables]


def _no_rows(_: Request) -> Iterator[Batch]:
    return iter(())


def _read(part: Part, wanted: Wanted, carry: Sequence[str], settled: Coding | None) -> Read:
    """`settled` is the coding of all the shards, of which each keeps its own layout."""
    coding = settled.model_copy(update={"layouts": part.coding.layouts}) if settled else part.coding
    scores = engine.PackedScores()
    responses = read_responses(
        part.sources,
        coding,
        scores,
        q=wanted.q,
        items=wanted.items,
        known=wanted.known,
        carry=carry,
        part=wanted.part,
    )
    return Read(part.number, responses, scores)


def _evidence(shard: Read) -> ShardEvidence:
    return shard.responses.evidence


def _exceeds(shard: Read, categories: list[int]) -> bool:
    return any(row[count:].any() for row, count in zip(shard.scores.counts(), categories, strict=False))


def _census(shard: Read) -> Census:
    read = shard.responses
    return Census(
        items=read.items,
        categories=read.categories,
        counts=read.counts,
        q_rows=dict(zip(read.items, read.q_rows or (), strict=False)),
        rows=[len(read.ids)],
        groups=_sizes(read),
        weighted=read.weights is not None,
        id_column=read.id_column,
        findings=read.findings,
        ignored_columns=read.ignored_columns,
        inputs=read.inputs,
        tally=read.tally,
        coding=read.coding,
        background=read.background.columns,
    )


def _sizes(read: ResponseRows) -> dict[str | None, Size]:
    counted = (read.answered > 0) if read.weights is None else (read.answered > 0) & (read.weights > 0)
    examinees = counted if read.frequencies is None else counted * read.frequencies
    weights = examinees if read.weights is None else examinees * read.weights
    if read.groups is None:
        return {None: Size(float(examinees.sum()), float(weights.sum()))}
    labels = read.groups.unique(maintain_order=True).to_list()
    codes = group_codes(read.groups, labels)
    sizes = zip(
        *(np.bincount(codes, column, len(labels)).tolist() for column in (examinees, weights)), strict=True
    )
    return {label: Size(*size) for label, size in zip(labels, sizes, strict=True)}


def group_codes(groups: pl.Series, labels: Sequence[str | None]) -> NDArray[np.uint16]:
    """Each examinee's place among the labels, or one past the last."""
    places = pl.Series(range(len(labels)), dtype=pl.UInt16)
    return (
        groups.replace_strict(pl.Series(labels, dtype=pl.String), places, default=len(labels))
        .cast(pl.UInt16)
        .to_numpy()
    )


def _combined(
    censuses: list[Census], evidence: list[ShardEvidence], coding: Coding, calibrating: bool
) -> Census:
    """The census of several shards, which have the same items and roles, with the rules on the whole."""
    first, counts = censuses[0], np.sum([census.counts for census in censuses], axis=0)
    rows = [rows for census in censuses for rows in census.rows]
    groups: dict[str | None, Size] = {}
    for census in censuses:
        for label, size in census.groups.items():
            groups[label] = Size(*np.add(groups.get(label, (0, 0)), size).tolist())
    if not any(rows):
        raise InputError("The input has no rows below its headers.")
    if len(groups.keys() - {None}) > limits.GROUPS:
        raise InputError(f"There are more groups than the limit, {limits.GROUPS:,}. Check --group.")
    if calibrating and not any(size.weight for size in groups.values()):
        raise InputError("Nobody both answered an item and has a weight. Check --weight and --missing.")

    tally = reduce(add, (census.tally for census in censuses))

    def every(field: str) -> list[Any]:
        return list(dict.fromkeys(entry for census in censuses for entry in getattr(census, field)))

    return replace(
        first,
        categories=count_categories(first.items, counts, coding) if calibrating else first.categories,
        counts=counts,
        rows=rows,
        tally=tally,
        groups=groups,
        findings=every("findings")
        + tally.vet(coding)
        + vet_whole(evidence, first.items, counts, coding, calibrating),
        coding=first.coding.recorded(layouts=coding.layouts),
        ignored_columns=every("ignored_columns"),
        inputs=[source for census in censuses for source in census.inputs],
    )
