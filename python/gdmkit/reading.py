"""Reads each shard's responses into the engine, and takes a census of them all."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gdmkit import engine
from gdmkit.errors import InputError
from gdmkit.io import QMatrix, limits
from gdmkit.io.coding import Coding
from gdmkit.responses import Input, Responses, count_categories, read_responses, vet_scores
from gdmkit.shards import Part, Shards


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
    warnings: list[str]
    notes: list[str]
    ignored_columns: list[str]
    inputs: list[Input]

    @property
    def examinees(self) -> int:
        return round(sum(size.examinees for size in self.groups.values()))

    @property
    def weight(self) -> float:
        return sum(size.weight for size in self.groups.values())


class Read(NamedTuple):
    """One shard as it was read."""

    number: int
    responses: Responses
    scores: engine.Scores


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
    shards = parts.map(_read, q, items, known, carry)
    censuses = shards.gather(_census)
    whole = all(parts.gather(_is_whole))
    return Reading(shards, censuses[0] if whole else _combined(censuses, coding, known), coding)


def _is_whole(part: Part) -> bool:
    return part.whole


def _read(
    part: Part,
    q: QMatrix | None,
    items: Sequence[str] | None,
    known: Mapping[str, int] | None,
    carry: Sequence[str],
) -> Read:
    scores = engine.Scores()
    responses = read_responses(
        part.sources, part.coding, scores, q=q, items=items, known=known, carry=carry, part=not part.whole
    )
    return Read(part.number, responses, scores)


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
        warnings=read.warnings,
        notes=read.notes,
        ignored_columns=read.ignored_columns,
        inputs=read.inputs,
    )


def _sizes(read: Responses) -> dict[str | None, Size]:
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


def _combined(censuses: list[Census], coding: Coding, known: Mapping[str, int] | None) -> Census:
    """The census of several shards, with the rules that need the whole."""
    categories = {
        item: size for census in censuses for item, size in zip(census.items, census.categories, strict=True)
    }
    places = {item: place for place, item in enumerate(categories)}
    counts = np.zeros((len(places), limits.CATEGORIES), dtype=np.int64)
    groups: dict[str | None, Size] = {}
    for census in censuses:
        counts[[places[item] for item in census.items]] += census.counts
        for label, size in census.groups.items():
            groups[label] = Size(*np.add(groups.get(label, (0, 0)), size).tolist())
    if len(groups.keys() - {None}) > limits.GROUPS:
        raise InputError(f"There are more than {limits.GROUPS:,} groups. Check --group.")
    if known is None and not any(size.weight for size in groups.values()):
        raise InputError("Nobody both answered an item and has a weight. Check --weight and --missing.")

    def every(field: str) -> list[str]:
        return list(dict.fromkeys(text for census in censuses for text in getattr(census, field)))

    items = list(places)
    return Census(
        items=items,
        categories=count_categories(items, counts, coding) if known is None else list(categories.values()),
        counts=counts,
        q_rows={item: row for census in censuses for item, row in census.q_rows.items()},
        rows=[rows for census in censuses for rows in census.rows],
        groups=groups,
        weighted=any(census.weighted for census in censuses),
        id_column=censuses[0].id_column,
        warnings=every("warnings") + (vet_scores(items, counts, coding) if known is None else []),
        notes=every("notes"),
        ignored_columns=every("ignored_columns"),
        inputs=list(dict.fromkeys(source for census in censuses for source in census.inputs)),
    )
