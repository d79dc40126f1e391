"""What only all the responses together can show. On a cluster each shard gathers its share of it."""

import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gdmkit.base.errors import InputError
from gdmkit.base.findings import Finding
from gdmkit.design.coding import Coding
from gdmkit.design.marks import Marks
from gdmkit.io.marking import Highest
from gdmkit.io.omissions import RunEnds, refuse_unnamed_sections
from gdmkit.io.parts import partition_of
from gdmkit.io.ranges import vet_scores
from gdmkit.io.sources import Input
from gdmkit.io.weights import Notation, WeightSpread, refuse_dominant, refuse_thousands

_TELLING_ROWS = 20
"""Two tables of fewer rows may be alike by chance."""


class Content(NamedTuple):
    """A source, and something that only a copy of it shares."""

    origin: str
    fingerprint: object


def content_of(source: Input) -> Content:
    """Two small partitions of a folder may have the same bytes."""
    return Content(source.name, (source.sha256, *partition_of(Path(source.name)).items()))


class Fingerprint:
    """Of a table's examinees and scores, in whatever format they were saved."""

    def __init__(self, origin: str, items: Sequence[int]) -> None:
        self._origin = origin
        self._checksums = dict.fromkeys(items, 0)
        self._examinees = 0
        self._rows = 0
        self._varied = False

    def add(self, marks: Marks, examinees: pl.DataFrame) -> None:
        for (item, checksum), scores in zip(self._checksums.items(), marks, strict=True):
            self._checksums[item] = zlib.crc32(np.ascontiguousarray(scores).data, checksum)
        if examinees.width:
            self._examinees += int(examinees.hash_rows().to_numpy().astype(np.uint32).sum(dtype=np.uint64))
        self._rows += marks.shape[1]
        self._varied = self._varied or len(np.unique(marks[:, :200].T, axis=0)) >= _TELLING_ROWS / 2

    def contents(self) -> list[Content]:
        if self._rows < _TELLING_ROWS or not self._varied:
            return []
        return [
            Content(self._origin, (self._rows, self._examinees, hash(frozenset(self._checksums.items()))))
        ]


def refuse_copies(contents: Iterable[Content]) -> None:
    first: dict[object, int] = {}
    every = list(contents)
    for at, (origin, fingerprint) in enumerate(every):
        if (other := first.setdefault(fingerprint, at)) != at:
            raise InputError(
                f"{origin} is a copy of {every[other].origin}, which would count its examinees twice. "
                "Leave one out."
            )


@dataclass(frozen=True)
class ShardEvidence:
    highest: dict[int, Highest]
    run_ends: RunEnds
    notations: list[Notation]
    weights: WeightSpread | None
    contents: list[Content]


def vet_whole(
    evidence: Sequence[ShardEvidence],
    items: list[str],
    counts: NDArray[np.int64],
    coding: Coding,
    calibrating: bool,
) -> list[Finding]:
    refuse_copies(content for part in evidence for content in part.contents)
    refuse_thousands([notation for part in evidence for notation in part.notations])
    refuse_dominant([part.weights for part in evidence if part.weights])
    refuse_unnamed_sections([part.run_ends for part in evidence], items)
    if not calibrating:
        return []
    highest: dict[int, Highest] = {}
    for part in evidence:
        for item, top in part.highest.items():
            if item not in highest or top.score > highest[item].score:
                highest[item] = top
    return vet_scores(items, counts, coding, highest)
