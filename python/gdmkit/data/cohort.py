"""Examinees as a compiled model numbers their items and groups, and the sums that are taken over them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Concatenate, NamedTuple, ParamSpec

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gdmkit.base import engine
from gdmkit.base.engine import Floats
from gdmkit.base.errors import InputError
from gdmkit.base.findings import Finding, look
from gdmkit.base.problems import counted, listing
from gdmkit.base.words import fold
from gdmkit.data.census import Census, Read, Reading, group_codes
from gdmkit.data.crossings import Units
from gdmkit.data.shards import Local, Shards
from gdmkit.design.compiled import Compiled
from gdmkit.design.groups import freed_without_a_group
from gdmkit.io.covariates import CovariateRows
from gdmkit.io.screening import Screened

P = ParamSpec("P")
Pass = tuple[Floats, NDArray[np.uint32]]
"""The parameters of an E-step, and the profiles that it may leave out."""

_NO_PROFILES = np.zeros(0, np.uint32)
_SKETCH = 256
"""How many of its least hashes each shard reports."""


@dataclass(frozen=True)
class Sample:
    """One shard's examinees, in input order. The items of `scores` are the model's slots."""

    number: int
    compiled: Compiled
    scores: engine.PackedScores
    groups: NDArray[np.uint16] | None
    """The place of each examinee's group; one past the last if it is unknown."""
    weights: Floats | None
    """Rescaled to sum to the number of examinees."""
    frequencies: Floats | None
    ids: pl.Series
    labels: pl.Series | None
    """The groups as they were given."""
    carried: pl.DataFrame
    psus: pl.Series | None = None
    """The sampled clusters."""
    screened: Screened | None = None
    """Of examinees who were read. Its items are slots, or -1 for one that the model lacks."""
    background: pl.DataFrame = field(default_factory=pl.DataFrame)
    """The columns of `Coding.background`, as text."""
    kept: pl.DataFrame = field(default_factory=pl.DataFrame)
    """Those of them that the examinee table carries, as it names them."""
    units: Sequence[NDArray[np.uint32]] = ()
    """For each `--by`, the place of each row's unit; one past the last if the row counts in none."""
    covariate_rows: CovariateRows | None = None
    """The columns of `Coding.covariates`, until they give way to `covariates`."""
    covariates: engine.Covariates | None = None
    """The values of a regression's terms."""

    def __getstate__(self) -> dict[str, object]:
        return _without_caches(self)

    @cached_property
    def responses(self) -> engine.Responses:
        return engine.Responses(self.scores, self.groups, self.weights, self.frequencies, self.covariates)


class Packed(NamedTuple):
    model: engine.CoreModel
    blocks: engine.Blocks


class Patterns:
    """A share of the distinct response patterns, ready for E-steps."""

    def __init__(self, shards: Shards[Sample], share: float) -> None:
        self._shards = shards.map(_pack, share)

    def count(self) -> float:
        """Roughly how many there are. The figure does not depend on how the file is cut into shards."""
        sketches = self._shards.gather(_sketch)
        least = sorted({chance for sketch in sketches for chance in sketch})[:_SKETCH]
        return len(least) / least[-1] if least and least[-1] else len(least)

    def statistics(self, parameters: Floats) -> Floats:
        """The log-likelihood, each group's profile totals and the items' counts, end to end."""
        return self._of_passes([(parameters, _NO_PROFILES)])[0]

    def prior_totals(self, compiled: Compiled, parameters: Floats) -> Floats:
        """Under a conditional model, the sums of the examinees' priors: the groups and the unknown one ×
        profiles. They follow the counts, and the sums for the coefficients follow them."""
        groups, coefficients = len(compiled.description.groups) + 1, compiled.coefficients(parameters)
        end = -coefficients.size - groups * len(coefficients) ** 2
        return self.statistics(parameters)[end - groups * compiled.profiles : end].reshape(groups, -1)

    def statistics_for(self, runs: Sequence[engine.Em]) -> list[Floats]:
        """Those that each search wants next, in one exchange with a cluster."""
        return self._of_passes([(run.point, run.dormant) for run in runs])

    def _of_passes(self, passes: list[Pass]) -> list[Floats]:
        by_shard = self._shards.gather(_statistics, passes)
        return [sum(others, first) for first, *others in zip(*by_shard, strict=True)]


@dataclass(frozen=True)
class Cohort:
    compiled: Compiled
    census: Census
    shards: Shards[Sample]
    units: Units = field(default_factory=Units)

    def __getstate__(self) -> dict[str, object]:
        return _without_caches(self)

    @cached_property
    def sittings(self) -> engine.Sittings:
        """Who answered which items."""
        if isinstance(self.shards, Local):
            sample: Sample = self.shards.value
            return sample.responses.sittings()
        return engine.Sittings([sitting for part in self.shards.gather(_sittings) for sitting in part])

    @property
    def unknown_groups(self) -> list[str]:
        """The labels in the responses for which the model has no distribution."""
        known = self.compiled.description.group_names
        return [label for label in self.census.groups if label is not None and label not in known]

    @cached_property
    def _slot_counts(self) -> Floats:
        return np.asarray(np.sum(self.shards.gather(_counts), axis=0))

    def counts(self) -> dict[str, Floats]:
        """For each item of the description, the weight of those with each score."""
        counts: dict[str, Floats] = {}
        for slot, row in zip(self.compiled.slots, self._slot_counts, strict=True):
            counts[slot.variant.item.name] = counts.get(slot.variant.item.name, 0) + row
        return counts

    def log_likelihood(self) -> float:
        """Under the parameters that the model holds."""
        return float(self.patterns().statistics(self.compiled.parameters)[0])

    def patterns(self, share: float = 1.0) -> Patterns:
        return Patterns(self.shards, share)

    def changed(
        self, change: Callable[Concatenate[Sample, P], Sample], *args: P.args, **kwargs: P.kwargs
    ) -> "Cohort":
        """The cohort with each shard changed, as for a replicate. The census stays."""
        return replace(self, shards=self.shards.map(change, *args, **kwargs))


def encode(reading: Reading, compiled: Compiled) -> Cohort:
    census = reading.census
    census = replace(census, findings=census.findings + _groupless_findings(census, compiled))
    scale = census.examinees / census.weight if census.weight else 1.0
    first_rows = np.cumsum([0, *census.rows]).tolist()
    return Cohort(
        compiled, census, reading.shards.map(_encode, compiled, scale, first_rows, census.background)
    )


def _groupless_findings(census: Census, compiled: Compiled) -> list[Finding]:
    known = compiled.description.group_names
    groupless = round(sum(size.examinees for label, size in census.groups.items() if label not in known))
    if not groupless or len(known) == 1:
        return []
    lead = f"The group of {counted(groupless, 'examinee')} is missing or unknown"
    if not (freed := freed_without_a_group(compiled, lead).items):
        return []
    return [
        look(
            "groupless_responses",
            f"{lead}, so their responses to {listing(freed)} are left out: those items differ by group.",
            freed,
        )
    ]


def _encode(
    shard: Read, compiled: Compiled, scale: float, first_rows: list[int], background: list[str]
) -> Sample:
    read, names = shard.responses, compiled.description.group_names
    groups = None
    if len(names) > 1:
        unknown = np.full(len(read.ids), len(names), np.uint16)
        groups = unknown if read.groups is None else group_codes(read.groups, names)
    columns = {item: number for number, item in enumerate(read.items)}
    common = {slot.column: number for number, slot in enumerate(compiled.slots) if slot.variant.group is None}
    group_slots: dict[tuple[int, int], int | None] = {}
    for number, slot in enumerate(compiled.slots):
        if slot.variant.group is not None and slot.column in columns:
            group_slots[columns[slot.column], names.index(slot.variant.group)] = number
            # With no group there is no telling which parameters apply, so the response is left out.
            group_slots[columns[slot.column], len(names)] = None
    targets, scores = [common.get(item) for item in read.items], shard.scores
    if group_slots or targets != list(range(len(targets))):
        scores = engine.Responses(scores, groups, None, None).renumbered(targets, group_slots)
    aside = read.screened.set_aside
    slots = np.array([-1 if target is None else target for target in targets], np.intp)
    screened = replace(read.screened, set_aside=aside._replace(items=slots[aside.items]))
    ids, first = read.ids, first_rows[shard.number]
    if read.numbered and first:
        ids = pl.int_range(first + 1, first + len(ids) + 1, eager=True).cast(pl.String)
    weights = None if read.weights is None else read.weights * scale
    frequencies = None if read.frequencies is None else np.ascontiguousarray(read.frequencies)
    return Sample(
        shard.number,
        compiled,
        scores,
        groups,
        weights,
        frequencies,
        ids,
        read.groups,
        read.carried,
        read.psus,
        screened,
        _as_named(read.background, background),
        covariate_rows=read.covariates,
    )


def _as_named(columns: pl.DataFrame, names: list[str]) -> pl.DataFrame:
    """The files of another shard may spell the columns in another letter case."""
    spelled = {fold(name): name for name in columns.columns}
    if len(spelled) != len(names) or any(fold(name) not in spelled for name in names):
        raise InputError(
            f"One file has {listing(names)} in a range of columns, and another {listing(columns.columns)}. "
            "Name the columns one by one."
        )
    return pl.DataFrame({name: columns[spelled[fold(name)]] for name in names})


def sample_of(cohort: Cohort) -> Sample:
    """The examinees, who are all in this process."""
    assert isinstance(cohort.shards, Local)
    sample: Sample = cohort.shards.value
    return sample


def recast(cohort: Cohort, compiled: Compiled) -> Cohort:
    """The same examinees under another model of the same response columns, or of some of them."""
    return replace(cohort.changed(_renumbered, compiled), compiled=compiled)


def _renumbered(sample: Sample, compiled: Compiled) -> Sample:
    names, scores = compiled.description.group_names, sample.scores
    groups = sample.groups
    if names != sample.compiled.description.group_names:
        groups = group_codes(sample.labels, names) if sample.labels is not None and len(names) > 1 else None
    places = {(slot.column, slot.variant.group): place for place, slot in enumerate(compiled.slots)}
    columns = [slot.column for slot in sample.compiled.slots]
    group_slots: dict[tuple[int, int], int | None] = {
        (old, number): places[column, name]
        for number, name in enumerate(names)
        for old, column in enumerate(columns)
        if (column, name) in places
    }
    common = [places.get((column, None)) for column in columns]
    screened = sample.screened
    if group_slots or common != list(range(len(common))):
        scores = engine.Responses(scores, groups, None, None).renumbered(common, group_slots)
        if screened:
            slots = np.array([-1 if slot is None else slot for slot in (*common, None)], np.intp)
            aside = screened.set_aside
            screened = replace(screened, set_aside=aside._replace(items=slots[aside.items]))
    return replace(sample, compiled=compiled, scores=scores, groups=groups, screened=screened)


def _without_caches(value: "Sample | Cohort") -> dict[str, object]:
    """For pickling: the engine's views of the scores are made again when they are needed."""
    return {field.name: getattr(value, field.name) for field in fields(value)}


def _pack(sample: Sample, share: float) -> Packed:
    return Packed(sample.compiled.engine, engine.Blocks(sample.compiled.engine, sample.responses, share))


def _sketch(packed: Packed) -> list[float]:
    return packed.blocks.sketch


def _statistics(packed: Packed, passes: list[Pass]) -> list[Floats]:
    return packed.blocks.statistics_of_each(packed.model, passes)


def _sittings(sample: Sample) -> list[tuple[int, list[list[int]], float]]:
    return sample.responses.sittings().to_list()


def _counts(sample: Sample) -> Floats:
    return sample.responses.weighted_counts(len(sample.compiled.slots))
