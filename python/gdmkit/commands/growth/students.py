"""The occasions' responses, read under one model and paired by ID."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gdmkit.base import engine
from gdmkit.base.engine import Floats
from gdmkit.base.errors import InputError
from gdmkit.base.findings import Finding, look, note
from gdmkit.base.problems import counted
from gdmkit.commands.form_check import check_form, expecting
from gdmkit.data.census import read
from gdmkit.data.cohort import Cohort, Sample, encode, sample_of
from gdmkit.data.shards import Local, Part
from gdmkit.data.units import unit_labels
from gdmkit.data.unscored import operational, unscored_findings
from gdmkit.design.compiled import Compiled
from gdmkit.design.ratings import with_ratings
from gdmkit.io.names import expand_ranges
from gdmkit.options.coding import coding_of
from gdmkit.options.growing import GrowthOptions

Places = NDArray[np.intp]

_BATCH = 1 << 15


def read_occasions(compiled: Compiled, options: GrowthOptions) -> tuple[list[Cohort], list[Finding]]:
    """A cohort for each occasion, all under one model, and what the reading found."""
    description = compiled.description
    coding = coding_of(options, description.coding)
    if coding.frequency:
        raise InputError(
            "Growth pairs examinees by ID, so a row cannot stand for several. Give --frequency ''."
        )
    coding = coding.with_background("--by", [name for names in options.crossings for name in names])
    if not options.refit_items:
        coding = expecting(coding, description, options.accept_misfit)
    known = {item.name: item.categories for item in description.items}
    readings = []
    for number, source in enumerate(options.responses):
        of_file = coding
        if len(coding.layouts) == len(options.responses):
            of_file = coding.model_copy(update={"layouts": [coding.layouts[number]]})
        readings.append(read(Local(Part(0, [source], of_file, whole=True)), of_file, known=known))
        compiled = with_ratings(compiled, readings[-1].census.items)
    cohorts = [encode(reading, compiled) for reading in readings]
    findings = unscored_findings(cohorts[0])
    cohorts = list(map(operational, cohorts))
    for number, cohort in enumerate(cohorts, 1):
        _vet_ids(cohort, number)
        of_occasion = list(cohort.census.findings)
        if not options.refit_items:
            try:
                of_occasion += check_form(cohort, options.accept_misfit)
            except InputError as error:
                raise InputError(f"Occasion {number}: {error}") from None
        findings += [f.model_copy(update={"text": f"Occasion {number}: {f.text}"}) for f in of_occasion]
    hashes = [[source.sha256 for source in cohort.census.inputs] for cohort in cohorts]
    if any(before == after for before, after in pairwise(hashes)):
        findings.append(
            look("same_occasion", "Two occasions in a row have the same responses, byte for byte.")
        )
    return cohorts, findings


def _vet_ids(cohort: Cohort, number: int) -> None:
    if cohort.census.id_column is None:
        raise InputError(
            f"Occasion {number} has no column of IDs, and growth never pairs rows by their order. Name it "
            "with --id."
        )
    if not cohort.census.examinees:
        raise InputError(
            f"Nobody at occasion {number} both answered an item and has a weight. Check --weight and "
            "--missing."
        )
    sample = sample_of(cohort)
    ids = _ids(sample)
    if len(blank := np.flatnonzero(ids.is_null().to_numpy() & (sample.scores.answered() > 0))):
        raise InputError(
            f"Occasion {number} has {counted(len(blank), 'row')} with responses and no ID, first the "
            f"examinee in place {blank[0] + 1:,}. Give each an ID, or take them out."
        )
    if len(repeats := (ids.is_not_null() & ~ids.is_first_distinct()).arg_true()):
        first = (ids == ids[repeats[0]]).arg_true()[0]
        raise InputError(
            f"Occasion {number} repeats an ID in {counted(len(repeats), 'row')}, first in places "
            f"{first + 1:,} and {repeats[0] + 1:,} among its examinees. Keep one row for each examinee."
        )


def _ids(sample: Sample) -> pl.Series:
    return sample.ids.str.strip_chars().replace("", None)


class Students:
    """Everybody of any occasion, in the order in which they first appear."""

    def __init__(self, cohorts: list[Cohort]) -> None:
        self._cohorts = cohorts
        self._samples = [sample_of(cohort) for cohort in cohorts]
        self.findings: list[Finding] = []
        by_occasion = [_ids(sample) for sample in self._samples]
        self.ids = pl.concat(by_occasion).drop_nulls().unique(maintain_order=True).alias("id")
        self._rows = [self._rows_among(ids) for ids in by_occasion]
        self.seen: NDArray[np.bool_] = np.column_stack(
            [
                (rows >= 0) & (sample.scores.answered()[rows] > 0)
                for sample, rows in zip(self._samples, self._rows, strict=True)
            ]
        )
        """Students × occasions: whether they answered an item."""
        self.weights = self._weights()
        """They sum to the number of those who count."""
        self._refuse_unpaired()
        self.groups = self._first_given([sample.labels for sample in self._samples], "--group")
        psus = self._first_given([sample.psus for sample in self._samples], "--psu")
        self.psus = None if psus is None else psus.rank("dense").fill_null(0).to_numpy().astype(np.intp)

    def _rows_among(self, ids: pl.Series) -> Places:
        """Each student's row, or -1."""
        numbered = ids.alias("id").to_frame().with_row_index("row")
        rows = self.ids.to_frame().join(numbered, "id", "left", maintain_order="left")["row"]
        return rows.cast(pl.Int64).fill_null(-1).to_numpy().astype(np.intp)

    def _first_given(self, columns: list[pl.Series | None], option: str) -> pl.Series | None:
        """Each student's value at the first occasion that has one."""
        aligned = [
            column.gather(pl.Series(rows).replace(-1, None)).alias(str(number))
            for number, (column, rows) in enumerate(zip(columns, self._rows, strict=True))
            if column is not None
        ]
        if not aligned:
            return None
        table = pl.DataFrame(aligned)
        first = table.select(pl.coalesce(pl.all())).to_series()
        if moved := table.select(pl.any_horizontal(pl.all().ne(first).fill_null(False)).sum()).item():
            text = f"{option} differs between occasions for {counted(moved, 'examinee')}; the first counts."
            self.findings.append(note("first_value_counts", text))
        return first

    def _weights(self) -> Floats:
        # Each file's weights were rescaled on their own, so they are taken back to what the file said.
        given = [
            None
            if sample.weights is None
            else pl.Series(sample.weights * (cohort.census.weight / cohort.census.examinees)).round_sig_figs(
                12
            )
            for sample, cohort in zip(self._samples, self._cohorts, strict=True)
        ]
        first = self._first_given(given, "--weight")
        weights = self.seen.any(axis=1) * (1.0 if first is None else first.to_numpy())
        return np.asarray(weights * (np.count_nonzero(weights) / (weights.sum() or 1)))

    def _refuse_unpaired(self) -> None:
        seen = self.seen[self.weights > 0]
        for later in range(1, seen.shape[1]):
            if not (seen[:, later - 1] & seen[:, later]).any():
                raise InputError(
                    f"Occasions {later} and {later + 1} have no ID in common among those who answered and "
                    "have a weight. Check --id, and that both files write the IDs alike, leading zeros too."
                )

    def units(self, names: list[str]) -> pl.DataFrame:
        """Each student's label in these columns of `--by`."""
        labels = {}
        for name in names:
            columns: list[pl.Series | None] = []
            for sample in self._samples:
                spelled = expand_ranges([name], sample.background.columns, "--by", "the responses")
                if len(spelled) > 1:
                    raise InputError("--by takes names, and no range. Put commas between those to cross.")
                columns.append(unit_labels(sample.background[spelled[0]]))
            labels[name] = self._first_given(columns, f"--by {name}")
        return pl.DataFrame(labels)

    def _given(self, occasion: int, students: Places) -> tuple[Places, NDArray[np.uint32], NDArray[np.uint8]]:
        """For each response of these students: their place among them, the item and the score."""
        rows = self._rows[occasion][students]
        present = np.flatnonzero(rows >= 0)
        offsets, items, scores = engine.sparse_rows(self._samples[occasion].responses, rows[present])
        return present.repeat(np.diff(offsets).astype(np.intp)), items, scores

    def scores(self, occasions: list[int], students: Places) -> engine.PackedScores:
        """A row for each of these students, in which each further occasion's items follow the last one's."""
        slots = len(self._cohorts[0].compiled.slots)
        packed = engine.PackedScores()
        for start in range(0, len(students), _BATCH):
            batch = students[start : start + _BATCH]
            parts = [self._given(occasion, batch) for occasion in occasions]
            places = np.concatenate([places for places, _, _ in parts])
            items = np.concatenate([items + number * slots for number, (_, items, _) in enumerate(parts)])
            scores = np.concatenate([scores for _, _, scores in parts])
            order = np.argsort(places, kind="stable")
            offsets = np.r_[0, np.bincount(places, minlength=len(batch)).cumsum()]
            packed.append_sparse(offsets.astype(np.uint64), items[order], scores[order])
        return packed

    @cached_property
    def answered(self) -> NDArray[np.bool_]:
        """Occasions × slots: whether anybody with a weight answered it."""
        slots = len(self._cohorts[0].compiled.slots)
        return np.array([sample.responses.weighted_counts(slots).any(axis=1) for sample in self._samples])


@dataclass(frozen=True)
class Members:
    """Some of the students, such as a group's."""

    students: Students
    places: Places

    @cached_property
    def weights(self) -> Floats:
        return self.students.weights[self.places]

    @cached_property
    def scores(self) -> list[engine.PackedScores]:
        return [self.students.scores([at], self.places) for at in range(self.students.seen.shape[1])]

    @cached_property
    def occasions(self) -> engine.Occasions:
        return engine.Occasions([engine.Responses(of, None, self.weights, None) for of in self.scores])

    def batches(self, size: int) -> Iterator[slice]:
        for start in range(0, len(self.places), size):
            yield slice(start, min(start + size, len(self.places)))
