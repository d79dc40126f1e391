"""A result to compare, and what tells whether two are of the same data or are two forms of a test."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl

from gdmkit.base.errors import InputError
from gdmkit.base.problems import listing
from gdmkit.base.words import code, fold
from gdmkit.commands.fitting import Fit
from gdmkit.commands.reporting.outcome import Outcome, Result, as_outcome
from gdmkit.commands.scoring import read_for
from gdmkit.data.cohort import Cohort, Sample
from gdmkit.data.shards import Local, Part
from gdmkit.design.bank import without_bank
from gdmkit.design.coding import Coding
from gdmkit.design.compiled import Compiled
from gdmkit.design.model_file import read_model
from gdmkit.design.unscored import without_unscored
from gdmkit.measures.classification import row_weights
from gdmkit.results.scores import Scores
from gdmkit.results.summary import Summary


@dataclass(frozen=True)
class ComparedFit:
    name: str
    result: Result
    outcome: Outcome
    compiled: Compiled | None
    """None for the folder of a scoring, which holds no model."""

    @property
    def summary(self) -> Summary:
        return self.outcome.summary

    @property
    def hashes(self) -> list[str]:
        return [record.sha256 for record in self.summary.inputs if record.role == "responses"]

    @property
    def columns(self) -> dict[str, str]:
        """The response columns, by folded name."""
        names = self.compiled.description.columns if self.compiled else self.summary.items
        return {fold(name): name for name in names}

    @property
    def id_column(self) -> str | None:
        """The folded name of the ID column: empty for row numbers, and None if that is not known."""
        if self.summary.id_column is not None:
            return fold(self.summary.id_column)
        return None if self.compiled is None else fold(self.compiled.description.coding.id or "")

    @property
    def numbered(self) -> bool:
        """Whether the IDs are known to be mere row numbers."""
        return self.id_column == ""

    def levels(self, skill: str) -> int | None:
        """How many levels of a skill are assigned: 0 for a trait, None for an unknown number above two."""
        if self.outcome.continuous:
            return 0
        if self.compiled:
            return self.compiled.description.shape[self.summary.skills.index(skill)]
        return 2 if self.outcome.binary(skill) else None

    @property
    def min_unit(self) -> int:
        if self.compiled:
            return self.compiled.description.min_unit
        return int(self.summary.settings.get("min_unit", 1))

    @cached_property
    def cohort(self) -> Cohort | None:
        """The responses of the run, or None if they are gone."""
        return self.result._examinees.cohort if isinstance(self.result, Scores) else self.read_again()

    def read_again(self) -> Cohort | None:
        """Into this process. None unless the files are still those of the run."""
        if self.compiled is None or not (sources := self.summary.settings.get("responses")):
            return None
        coding = self.compiled.description.coding
        try:
            cohort = read_for(self.compiled, Local(Part(0, sources, coding, whole=True)), coding)
        except InputError:
            return None
        return cohort if [source.sha256 for source in cohort.census.inputs] == self.hashes else None

    @cached_property
    def rows_read(self) -> pl.DataFrame | None:
        """Each row in the run's order: its `id`, its `weight` with its `frequency`, and any `psu`."""
        return None if self.cohort is None else pl.concat(self.cohort.shards.gather(_rows))


def _rows(sample: Sample) -> pl.DataFrame:
    frequencies = np.ones(len(sample.ids)) if sample.frequencies is None else sample.frequencies
    rows = pl.DataFrame({"id": sample.ids, "weight": row_weights(sample), "frequency": frequencies})
    return rows if sample.psus is None else rows.with_columns(psu=sample.psus.cast(pl.String))


def compared_fits(results: Sequence[Result], names: Sequence[str] | None) -> list[ComparedFit]:
    """By default a folder goes by its path and a result in memory by its model, numbered if they repeat."""
    outcomes = [as_outcome(result) for result in results]
    if names is None:
        usual = [str(outcome.folder or outcome.summary.model) for outcome in outcomes]
        counts = Counter(usual)
        names = [f"{name} ({n})" if counts[name] > 1 else name for n, name in enumerate(usual, 1)]
    elif isinstance(names, str) or not len(names) == len(set(map(str, names))) == len(results):
        raise InputError(f"`names` needs a different name for each of the {len(results)} results.")
    return [
        ComparedFit(str(name), result, outcome, _compiled(result, outcome))
        for name, result, outcome in zip(names, results, outcomes, strict=True)
    ]


def _compiled(result: Result, outcome: Outcome) -> Compiled | None:
    """Of the items that the result's likelihood is of."""
    if isinstance(result, Scores) and not isinstance(result, Fit):
        return result._examinees.cohort.compiled
    if not outcome.fitted:
        return None
    whole = result.model._compiled if isinstance(result, Fit) else read_model(Path(result))
    return without_bank(without_unscored(whole), outcome.summary.items)


def _treatment(coding: Coding) -> dict[str, object]:
    """The options that decide which scores and weights a file yields."""
    blanks = coding.trailing_not_reached
    return {
        "--weight": fold(coding.weight or ""),
        "--frequency": fold(coding.frequency or ""),
        "--missing": set(map(code, coding.missing)),
        "--key": (coding.key, coding.form_keys),
        "--no-header": coding.header is False,
        "--worksheet": list(map(fold, coding.worksheets)),
        "--long-columns": list(map(fold, coding.long_columns)),
        "--section": coding.sections,
        "--layout": coding.layouts,
        "--lowest-score": coding.lowest_score,
        "--trailing-not-reached": blanks,
        "--omitted": (set(map(code, coding.omitted)), (coding.omitted or blanks) and coding.omitted_as),
        "--not-reached": (
            set(map(code, coding.not_reached)),
            (coding.not_reached or blanks) and coding.not_reached_as,
        ),
    }


def difference(first: ComparedFit, second: ComparedFit) -> str | None:
    """Why two results' likelihoods cannot be compared, if they cannot."""
    if not (first.outcome.fitted and second.outcome.fitted and first.compiled and second.compiled):
        return f"{(second if first.outcome.fitted else first).name!r} was scored, not fitted"
    if first.hashes != second.hashes:
        return "they read different responses, or the same in another format or order"
    names = first.columns | second.columns
    if odd := [names[key] for key in sorted(first.columns.keys() ^ second.columns.keys())]:
        return f"only one has the items {listing(odd, 4)}"
    one, other = (_treatment(compiled.description.coding) for compiled in (first.compiled, second.compiled))
    if options := [option for option in one if one[option] != other[option]]:
        return f"they differ in {' and '.join(options)}"
    if first.summary.examinees != second.summary.examinees:
        return "they count different examinees"
    return None


def look_like_forms(first: ComparedFit, second: ComparedFit) -> bool:
    """Whether each has mostly items of its own, and they may share examinees and what they measure."""
    common = len(first.columns.keys() & second.columns.keys())
    paired = first.hashes == second.hashes or not (first.numbered or second.numbered)
    skills = first.summary.skills, second.summary.skills
    one_ability = any(fit.outcome.continuous and len(fit.summary.skills) == 1 for fit in (first, second))
    related = all(skills) and (one_ability or not set(skills[0]).isdisjoint(skills[1]))
    return 2 * common <= min(len(first.columns), len(second.columns)) and paired and related


def by_form(fits: list[ComparedFit]) -> list[list[ComparedFit]]:
    """Two results are a form each. More go together by their files, or in one file by their items."""
    if len(fits) == 2:
        return [fits[:1], fits[1:]]
    one_file = all(fit.hashes == fits[0].hashes for fit in fits)
    forms: dict[frozenset[str], list[ComparedFit]] = {}
    for fit in fits:
        forms.setdefault(frozenset(fit.columns if one_file else fit.hashes), []).append(fit)
    return list(forms.values())
