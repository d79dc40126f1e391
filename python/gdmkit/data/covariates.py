"""From the covariates as they were read to the terms of a regression, and to the engine's values of them."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gdmkit.base import engine
from gdmkit.base.engine import Floats
from gdmkit.base.errors import InputError
from gdmkit.base.findings import Finding, look
from gdmkit.base.memory import refuse_beyond
from gdmkit.base.problems import listing, quoted
from gdmkit.base.words import fold
from gdmkit.data.cohort import Cohort, Sample
from gdmkit.data.shards import Local
from gdmkit.design.regression import RegressionDesign, RegressionTerm
from gdmkit.io.covariates import LARGEST, Cells, CovariateColumn, CovariateRows

_BLOCK = 1 << 19
"""The cells that are worked on at a time."""


class CovariateBlock(NamedTuple):
    """Some rows of a shard."""

    rows: slice
    cells: Cells
    examinees: Floats
    """How many each row adds: none if it has no response or no weight."""
    weights: Floats


def rows_of(sample: Sample) -> CovariateRows:
    assert sample.covariate_rows is not None
    return sample.covariate_rows


def blocks(sample: Sample, width: int = 0, release: bool = False) -> Iterator[CovariateBlock]:
    """`width` is that of what is made of them. With `release`, the cells are let go as they are passed."""
    read = rows_of(sample)
    frequencies = 1.0 if sample.frequencies is None else sample.frequencies
    examinees: Floats = np.where(sample.scores.answered() > 0, frequencies, 0.0)
    weights: Floats = examinees if sample.weights is None else examinees * sample.weights
    examinees = examinees * (weights > 0)
    size = max(_BLOCK // max(width, len(read.columns)), 256)
    first = 0
    for number in range(len(read.chunks)):
        chunk = read.chunks.pop(0) if release else read.chunks[number]
        for start in range(0, len(chunk), size):
            cells = chunk[start : start + size]
            rows = slice(first, first + len(cells))
            yield CovariateBlock(rows, cells, examinees[rows], weights[rows])
            first = rows.stop


@dataclass
class _Factor:
    column: CovariateColumn
    place: int
    levels: set[str]
    terms: dict[tuple[str, str | None], int]
    """The place of each among the design's, by its kind and level."""


class Expander:
    """Turns a shard's cells into the centred and scaled terms of a design.

    A blank, or a level that the design does not know, takes the terms' centres unless it has a term."""

    def __init__(self, design: RegressionDesign, read: CovariateRows) -> None:
        places = {fold(column.name): place for place, column in enumerate(read.columns)}
        terms = design.terms
        self._centres = np.array([term.centre for term in terms])
        self._scales = np.array([term.scale for term in terms])
        self._places = np.array([places[fold(term.covariate)] for term in terms], np.intp)
        self._columns = read.columns
        self._blanks = [at for at, term in enumerate(terms) if term.kind == "missing"]
        self._codes = [
            (places[fold(covariate.name)], code)
            for covariate in design.covariates
            for code in covariate.missing
            if fold(covariate.name) in places
        ]
        self._factors: dict[str, _Factor] = {}
        levels = {covariate.name: covariate.levels for covariate in design.covariates}
        for at, term in enumerate(terms):
            place = int(self._places[at])
            column = read.columns[place]
            if (known := levels[term.covariate]) is not None:
                factor = self._factors.setdefault(term.covariate, _Factor(column, place, set(known), {}))
                factor.terms[term.kind, term.level] = at
            elif column.texts:
                raise InputError(
                    f"{column.first_text}: the covariate {quoted(column.name)} holds text, but the model "
                    "takes it as a number. Mend the cell, or give its code to --missing."
                )
        offsets = np.array([read.columns[place].offset or 0.0 for place in self._places])
        self._shifts = self._centres - offsets * [term.kind == "number" for term in terms]
        self._uncovered = {
            term.covariate: int(place)
            for term, place in zip(terms, self._places, strict=True)
            if levels[term.covariate] is None
        }
        for at in self._blanks:
            self._uncovered.pop(terms[at].covariate, None)
        self.at_centres: Counter[str] = Counter()
        """By covariate, the rows whose value had no term."""

    def __call__(self, cells: Cells) -> Floats:
        cells = cells.copy() if self._codes else cells
        for place, code in self._codes:
            cells[cells[:, place] == self._columns[place].stored(code), place] = np.nan
        values = cells[:, self._places].astype(float)
        values[:, self._blanks] = np.isnan(values[:, self._blanks])
        for name, factor in self._factors.items():
            self._fill(name, factor, cells[:, factor.place], values)
        values -= self._shifts
        values /= self._scales
        if (blank := np.isnan(values)).any():
            values[blank] = 0
            counts = np.isnan(cells[:, list(self._uncovered.values())]).sum(axis=0).tolist()
            self.at_centres += Counter(dict(zip(self._uncovered, counts, strict=True)))
        return values

    def _fill(self, name: str, factor: _Factor, cells: Cells, values: Floats) -> None:
        distinct, places = np.unique(cells, return_inverse=True)
        given = ~np.isnan(distinct)
        keys: list[tuple[str, str | None]] = [
            ("level", label) if label in factor.levels else ("other", None)
            for label in factor.column.labels(distinct[given])
        ]
        keys += [("missing", None)] * int((~given).sum())
        table = np.array([[key == term for term in factor.terms] for key in keys], float)
        unknown = np.array([key[0] != "level" and key not in factor.terms for key in keys])
        columns = list(factor.terms.values())
        table[unknown] = self._centres[columns]
        values[:, columns] = table[places]
        if count := int(unknown[places].sum()):
            self.at_centres[name] += count


def with_values(cohort: Cohort, design: RegressionDesign) -> tuple[Cohort, list[Finding]]:
    """The examinees with the engine's values of the terms in place of the cells, and what a saved model's
    design makes of cells that it has no term for."""
    # In this process the cells give way chunk by chunk, so that the two are never whole together.
    here = isinstance(cohort.shards, Local)
    if here:
        cells = sum(chunk.nbytes for chunk in rows_of(cohort.shards.gather(_itself)[0]).chunks)
        remedy = "What would fit: fewer covariates or levels, or a cluster (--scheduler)."
        further = 4 * sum(cohort.census.rows) * len(design.terms) - cells
        refuse_beyond(further, f"A regression on {len(design.terms):,} terms", remedy)
    expanded = cohort.shards.map(_expanded, design, here)
    counts = sum(expanded.gather(_at_centres), Counter[str]())
    findings = []
    if counts:
        shown = ", ".join(f"{quoted(name)} ({count:,})" for name, count in counts.most_common(20))
        text = (
            f"Some rows have a blank or a new level in a covariate that had none when the model was fitted: "
            f"{shown}. They take that covariate's mean."
        )
        findings.append(look("covariate_unknown", text, counts))
    return replace(cohort, shards=expanded.map(_sample)), findings


def _itself(sample: Sample) -> Sample:
    return sample


def _expanded(sample: Sample, design: RegressionDesign, release: bool) -> tuple[Sample, Counter[str]]:
    expander = Expander(design, rows_of(sample))
    covariates = engine.Covariates(len(sample.ids), len(design.terms))
    for block in blocks(sample, len(design.terms), release):
        covariates.append(np.ascontiguousarray(expander(block.cells).clip(-LARGEST, LARGEST), np.float32))
    return replace(sample, covariates=covariates, covariate_rows=None), expander.at_centres


def _at_centres(expanded: tuple[Sample, Counter[str]]) -> Counter[str]:
    return expanded[1]


def _sample(expanded: tuple[Sample, Counter[str]]) -> Sample:
    return expanded[0]


def without_covariates(sample: Sample) -> Sample:
    return replace(sample, covariates=None, covariate_rows=None)


def term_names(terms: list[RegressionTerm]) -> str:
    return listing((term.name for term in terms), 20)
