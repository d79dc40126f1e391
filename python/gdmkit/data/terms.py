"""The terms of a latent regression, from what the covariates turn out to hold.

A number is one term, and a factor has an indicator for each level but its first. Blanks get an indicator.
A term that is constant, or that the groups and the terms before it determine, is dropped."""

from collections import Counter
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

import numpy as np
import polars as pl

from gdmkit.base import limits
from gdmkit.base.engine import Floats
from gdmkit.base.errors import InputError
from gdmkit.base.findings import Finding, look, note
from gdmkit.base.problems import listing, quoted
from gdmkit.base.words import fold, number
from gdmkit.data.cohort import Cohort, Sample
from gdmkit.data.covariates import Expander, blocks, rows_of, term_names
from gdmkit.data.describe import in_order
from gdmkit.data.psus import psu_codes, psu_labels
from gdmkit.design.regression import Covariate, RegressionDesign, RegressionTerm
from gdmkit.io.covariates import LARGEST, too_many_values

_COLLINEAR = 1e-5
"""A term with no more of its variance left is taken to be determined by the others, up to their rounding."""
_FAR_ORIGIN = 10
"""In SDs. A constant so far from the examinees, as at the birth year 0, would say nothing of them."""
_MOST_NUMERALS = 20
"""A column with more different numbers than this, and than texts, is one of numbers with a stray text."""
_EXAMINEES_A_TERM = 10
_MOST_IN_A_PSU = 0.5


@dataclass
class _Tally:
    """One column, among the examinees who count."""

    name: str
    blanks: float = 0
    lowest: float = np.inf
    highest: float = -np.inf
    at_lowest: float = 0
    at_highest: float = 0
    first_text: str = ""
    levels: Counter[str] = field(default_factory=Counter)
    codes: Counter[float] = field(default_factory=Counter)
    """How many have each number that `--missing` names. The other fields leave them out."""

    def __add__(self, other: "_Tally") -> "_Tally":
        both = (self, other)
        lowest, highest = min(self.lowest, other.lowest), max(self.highest, other.highest)
        return _Tally(
            self.name,
            self.blanks + other.blanks,
            lowest,
            highest,
            sum(part.at_lowest for part in both if part.lowest == lowest),
            sum(part.at_highest for part in both if part.highest == highest),
            self.first_text or other.first_text,
            self.levels + other.levels,
            self.codes + other.codes,
        )

    def could_hold(self, code: float) -> bool:
        """Whether it lies among the column's numbers, or a step beyond them and not alone below 0."""
        if self.lowest > self.highest:
            return True
        return self.lowest - 1 <= code <= self.highest + 1 and not code < 0 <= self.lowest


def design_of(cohort: Cohort) -> tuple[RegressionDesign | None, list[Finding]]:
    """With coefficients of 0. None if no term is left."""
    named = {number(cell) for cell in cohort.census.coding.missing}
    codes = sorted((code for code in named if code is not None and abs(code) <= LARGEST), key=abs)
    tallies = _tallies_of(cohort, codes)
    description, examinees = cohort.compiled.description, cohort.census.examinees
    drafts = _Drafts(examinees, description.min_unit, len(description.skills))
    for tally in tallies:
        drafts.add(tally, codes)
    if len(drafts.terms) > limits.TERMS:
        raise InputError(
            f"The covariates make {len(drafts.terms):,} terms, and the limit is {limits.TERMS:,}. Merge some "
            "levels, or give their principal components instead."
        )
    design, collinear = _standardised(cohort, drafts) if drafts.terms else (None, [])
    findings = drafts.findings(collinear, grouped=len(description.groups) > 1)
    unvaried = _in_one_psu(cohort, drafts) if design else set()
    if design and (alone := [term for term in design.terms if term.name in unvaried]):
        design = design.model_copy(update={"in_one_psu": tuple(term.name for term in alone)})
        text = (
            f"Each of the terms {term_names(alone)} sets apart examinees of one PSU only. Nothing shows how "
            "its coefficient would vary over PSUs, so it has no standard error."
        )
        findings.append(look("term_in_one_psu", text, dict.fromkeys(term.covariate for term in alone)))
    if design and examinees < _EXAMINEES_A_TERM * len(design.terms):
        text = (
            f"{examinees:,} examinees are few for {len(design.terms):,} terms. The regression will seem to "
            "explain more than it does, and its errors will be too small. Use fewer covariates."
        )
        findings.append(look("many_covariates", text))
    if design and (far := [term for term in design.terms if term.origin]):
        text = f"The constant holds at the mean of {term_names(far)}, since no examinee is near 0 there."
        findings.append(note("covariate_origin", text, [term.covariate for term in far]))
    return design, findings


def _tallies_of(cohort: Cohort, codes: list[float]) -> list[_Tally]:
    factors = set().union(*cohort.shards.gather(_with_texts))
    first, *others = cohort.shards.gather(_tallies, factors, codes)
    for other in others:
        if other.keys() != first.keys():
            names = [listing(tally.name for tally in part.values()) for part in (first, other)]
            raise InputError(
                f"One file has {names[0]} in a range of --covariate, and another {names[1]}. Name the "
                "columns one by one."
            )
    return [reduce(_Tally.__add__, (other[key] for other in others), tally) for key, tally in first.items()]


def _with_texts(sample: Sample) -> set[str]:
    return {fold(column.name) for column in rows_of(sample).columns if column.texts}


def _tallies(sample: Sample, factors: set[str], codes: list[float]) -> dict[str, _Tally]:
    columns = rows_of(sample).columns
    tallies = [_Tally(column.name, first_text=column.first_text) for column in columns]
    of_numbers = np.array([fold(column.name) not in factors for column in columns])
    stored = {code: np.array([column.stored(code) for column in columns]) for code in codes}
    for block in blocks(sample):
        counting = block.examinees > 0
        if not counting.any():
            continue
        cells, examinees = block.cells[counting], block.examinees[counting]
        blanks, coded = examinees @ np.isnan(cells), {}
        for code, of_columns in stored.items():
            is_code = (cells == of_columns) & of_numbers
            coded[code] = examinees @ is_code
            cells[is_code] = np.nan
        ends = np.fmin.reduce(cells), np.fmax.reduce(cells)
        at_lowest, at_highest = (examinees @ (cells == end) for end in ends)
        for at, column in enumerate(columns):
            part = _Tally(column.name, blanks[at], codes=Counter({code: n[at] for code, n in coded.items()}))
            if fold(column.name) in factors:
                given = ~np.isnan(cells[:, at])
                distinct, places = np.unique(cells[given, at], return_inverse=True)
                for label, count in zip(
                    column.labels(distinct), np.bincount(places, examinees[given]), strict=True
                ):
                    part.levels[label] += count
            elif not np.isnan(ends[0][at]):
                part.lowest, part.highest = (float(end[at]) + (column.offset or 0) for end in ends)
                part.at_lowest, part.at_highest = at_lowest[at], at_highest[at]
            tallies[at] += part
            _vet_levels(tallies[at])
    return {fold(tally.name): tally for tally in tallies}


def _vet_levels(tally: _Tally) -> None:
    numerals = sum(number(label) is not None for label in tally.levels)
    if numerals > max(_MOST_NUMERALS, len(tally.levels) - numerals):
        raise InputError(
            f"{tally.first_text or 'In one file'}: --covariate {quoted(tally.name)} holds text among its "
            "numbers. Leave such cells blank, or give their code to --missing."
        )
    if len(tally.levels) > limits.LEVELS:
        raise too_many_values(tally.name)


class _Drafts:
    """The terms before their means and SDs are known. Their `centre` and `scale` span their range."""

    def __init__(self, examinees: int, min_unit: int, skills: int) -> None:
        self._examinees = examinees
        self._min_unit = min_unit
        self._skills = skills
        self.covariates: list[Covariate] = []
        self.terms: list[RegressionTerm] = []
        self.set_apart: list[float] = []
        """By each term: the examinees who do not have its most common value, as far as its ends tell."""
        self.spans_zero: list[bool] = []
        self._constant: list[str] = []
        self._blanks: dict[str, float] = {}
        self._merged: list[str] = []
        self._codes_kept: list[str] = []

    def add(self, tally: _Tally, codes: list[float]) -> None:
        _vet_levels(tally)
        tally, missing = self._with_codes_settled(tally, [] if tally.levels else codes)
        before, given = len(self.terms), self._examinees - tally.blanks
        levels = None
        if tally.levels:
            # A rare label may be a person's, and its coefficient a figure about that person.
            levels = in_order(label for label, count in tally.levels.items() if count >= self._min_unit)
            for label in levels[1:]:
                self._add_indicator(tally, "level", tally.levels[label], label)
            if levels and (rare := given - sum(tally.levels[label] for label in levels)):
                self._add_indicator(tally, "other", rare)
            if len(levels) < len(tally.levels):
                self._merged.append(tally.name)
        elif tally.lowest < tally.highest:
            common = tally.lowest if tally.at_lowest >= tally.at_highest else tally.highest
            others = given - max(tally.at_lowest, tally.at_highest)
            fields = {"kind": "number", "centre": common, "scale": tally.highest - tally.lowest}
            self._add_term(tally, others, tally.lowest <= 0 <= tally.highest, **fields)
        if len(self.terms) == before:
            self._constant.append(tally.name)
        if tally.blanks and given:
            self._blanks[tally.name] = tally.blanks
            self._add_indicator(tally, "missing", tally.blanks)
        self.covariates.append(Covariate(name=tally.name, levels=levels, missing=missing))

    def _with_codes_settled(self, tally: _Tally, codes: list[float]) -> tuple[_Tally, list[float]]:
        """`--missing 9` is about responses, and 9 may be a real grade; 99 among ages up to 15 is no age.
        Also returns the codes that stand for a blank."""
        missing = []
        for code in codes:
            count = tally.codes[code]
            if not tally.could_hold(code):
                missing.append(code)
                tally = replace(tally, blanks=tally.blanks + count)
            elif count:
                self._codes_kept.append(tally.name)
                tally += _Tally(tally.name, 0, code, code, count, count)
        return tally, missing

    def _add_indicator(self, tally: _Tally, kind: str, count: float, level: str | None = None) -> None:
        rest = self._examinees - count
        fields = {"kind": kind, "level": level, "centre": float(count > rest), "scale": 1.0}
        self._add_term(tally, min(count, rest), True, **fields)

    def _add_term(self, tally: _Tally, set_apart: float, spans_zero: bool, **fields: Any) -> None:
        withheld = bool(set_apart < self._min_unit)
        zeros = [0.0] * self._skills
        self.terms.append(
            RegressionTerm(covariate=tally.name, withheld=withheld, coefficients=zeros, **fields)
        )
        self.set_apart.append(set_apart)
        self.spans_zero.append(spans_zero)

    def findings(self, collinear: list[RegressionTerm], grouped: bool) -> list[Finding]:
        findings = []
        if constant := self._constant:
            text = f"Dropped from the regression, as constant: the covariates {listing(constant, 20)}."
            findings.append(look("covariate_dropped", text, constant))
        if collinear:
            text = (
                f"Dropped from the regression, as collinear with {'the groups and ' if grouped else ''}the "
                f"terms before them: {term_names(collinear)}."
            )
            findings.append(look("covariate_dropped", text, dict.fromkeys(t.covariate for t in collinear)))
        if self._blanks:
            counts = [f"{quoted(name)} ({count:,.0f})" for name, count in self._blanks.items()]
            more = f" and {len(counts) - 20:,} more" if len(counts) > 20 else ""
            text = (
                f"Some examinees have no value of the covariates {', '.join(counts[:20])}{more}. They are "
                "kept, and the regression gives them an indicator, `=(missing)`."
            )
            findings.append(look("covariate_missing", text, self._blanks))
        if kept := list(dict.fromkeys(self._codes_kept)):
            text = (
                f"The covariates {listing(kept, 20)} hold a code of --missing that is close to their other "
                "numbers, so it is taken as a number. If it means missing there, blank those cells."
            )
            findings.append(look("covariate_code", text, kept))
        if self._merged:
            text = (
                f"The levels of {listing(self._merged, 20)} that have fewer than {self._min_unit} examinees "
                "(`min_unit`) are taken together, as `=(other)`."
            )
            findings.append(note("levels_merged", text, self._merged))
        if withheld := [term for term in self.terms if term.withheld and term not in collinear]:
            text = (
                f"The terms {term_names(withheld)} set apart fewer than {self._min_unit} examinees "
                "(`min_unit`), so their coefficients are not written."
            )
            findings.append(note("coefficients_withheld", text, dict.fromkeys(t.covariate for t in withheld)))
        return findings


def _standardised(cohort: Cohort, drafts: _Drafts) -> tuple[RegressionDesign | None, list[RegressionTerm]]:
    """The design with each term centred and scaled, and the terms that were dropped from it."""
    draft = RegressionDesign(covariates=drafts.covariates, terms=drafts.terms)
    parts = cohort.shards.gather(_moments, draft)
    weights, sums, products = (np.sum(moments, axis=0) for moments in zip(*parts, strict=True))
    means = sums.sum(axis=0) / weights.sum()
    products /= weights.sum()
    group_sums = sums / np.sqrt(np.maximum(weights, 1e-300) * weights.sum())[:, None]
    # So far a blank number stood at the draft's centre. It moves to the mean of the others.
    moves = np.eye(len(means))
    numbers = {
        term.covariate: at
        for at, term in enumerate(draft.terms)
        if term.kind == "number" and not term.withheld
    }
    for at, term in enumerate(draft.terms):
        if term.kind == "missing" and (of_number := numbers.get(term.covariate)) is not None:
            moves[of_number, at] = means[of_number] / (1 - term.centre - means[at])
    covariance = moves @ (products - np.outer(means, means)) @ moves.T
    within = moves @ (products - group_sums.T @ group_sums) @ moves.T
    means = moves @ (means + [term.centre * (term.kind == "missing") for term in draft.terms])
    means -= [term.centre * (term.kind == "missing") for term in draft.terms]
    kept = _independent(within, covariance.diagonal())
    collinear = [term for at, term in enumerate(draft.terms) if at not in set(kept)]
    if not kept:
        return None, collinear

    # A term that is withheld stays 0 for all the others, who then do not depend on its coefficient. Its
    # scale must not tell how few they are.
    withheld = np.array([term.withheld for term in draft.terms])
    centres = np.where(withheld, 0, means)
    deviations = np.where(
        withheld, cohort.census.examinees**-0.5, np.sqrt(covariance.diagonal().clip(1e-300))
    )
    terms = []
    for at in kept:
        term = draft.terms[at]
        centre, scale = term.centre + term.scale * centres[at], term.scale * deviations[at]
        far = not drafts.spans_zero[at] and abs(centre) > _FAR_ORIGIN * scale
        fields = {"centre": centre, "scale": scale, "origin": centre if far else 0}
        terms.append(term.model_copy(update={name: float(value) for name, value in fields.items()}))
    about_centres = (covariance + np.outer(means - centres, means - centres)) / np.outer(
        deviations, deviations
    )
    design = RegressionDesign(
        covariates=draft.covariates,
        terms=terms,
        cross_products=about_centres[np.ix_(kept, kept)].tobytes(),
        rarest=min((drafts.set_apart[at] for at in kept if not withheld[at]), default=LARGEST),
    )
    return design, collinear


def _moments(sample: Sample, draft: RegressionDesign) -> tuple[Floats, Floats, Floats]:
    """Each group's weight and sums of the terms, and the terms' cross-products."""
    expander = Expander(draft, rows_of(sample))
    groups, size = len(sample.compiled.description.groups) + 1, len(draft.terms)
    weights, sums, products = np.zeros(groups), np.zeros((groups, size)), np.zeros((size, size))
    for block in blocks(sample, size):
        roots = np.sqrt(block.weights)
        values = expander(block.cells) * roots[:, None]
        products += values.T @ values
        if sample.groups is None:
            weights[0] += block.weights.sum()
            sums[0] += roots @ values
        else:
            weights += np.bincount(sample.groups[block.rows], block.weights, groups)
            np.add.at(sums, sample.groups[block.rows], values * roots[:, None])
    return weights, sums, products


def _in_one_psu(cohort: Cohort, drafts: _Drafts) -> set[str]:
    pairs = zip(drafts.terms, drafts.set_apart, strict=True)
    terms = [
        term
        for term, count in pairs
        if count <= _MOST_IN_A_PSU * cohort.census.examinees and not term.withheld
    ]
    if not terms or (labels := psu_labels(cohort)) is None:
        return set()
    ends = np.array(
        cohort.shards.gather(_psu_ends, RegressionDesign(covariates=drafts.covariates, terms=terms), labels)
    )
    alone = ends[:, 0].min(axis=0) == ends[:, 1].max(axis=0)
    return {term.name for term, is_alone in zip(terms, alone, strict=True) if is_alone}


def _psu_ends(sample: Sample, draft: RegressionDesign, labels: pl.Series) -> tuple[Floats, Floats]:
    """For each term, the first and the last cluster in which it differs from its most common value."""
    expander, codes = Expander(draft, rows_of(sample)), psu_codes(sample, labels)
    first, last = np.full(len(draft.terms), np.inf), np.full(len(draft.terms), -np.inf)
    for block in blocks(sample, len(draft.terms)):
        differs = (np.abs(expander(block.cells)) > 1e-6) & (block.weights > 0)[:, None]
        first = np.minimum(first, np.where(differs, codes[block.rows, None], np.inf).min(axis=0))
        last = np.maximum(last, np.where(differs, codes[block.rows, None], -np.inf).max(axis=0))
    return first, last


def _independent(within: Floats, variances: Floats) -> list[int]:
    """The terms that those before them do not determine, by Cholesky's factors of their covariance."""
    factors = np.zeros(within.shape)
    kept: list[int] = []
    for at in range(len(within)):
        known = factors[: len(kept)]
        residuals = within[at] - known[:, at] @ known
        if residuals[at] > _COLLINEAR * variances[at] > 0:
            factors[len(kept)] = residuals / np.sqrt(residuals[at])
            kept.append(at)
    return kept
