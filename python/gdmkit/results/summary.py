"""The figures and records of a run, which `summary.json` holds."""

import logging
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from math import log
from typing import Any

from pydantic import BaseModel

from gdmkit.base.findings import note
from gdmkit.data.cohort import Cohort
from gdmkit.data.small_groups import min_unit_of, small_groups
from gdmkit.design.scales import Scale
from gdmkit.results.record import RunRecord

_IN_PHASE = ContextVar("in_phase", default=False)


class Seconds(BaseModel):
    """Wall-clock time by phase. When results go to a folder, `score` includes writing the examinee table."""

    read: float = 0
    fit: float = 0
    standard_errors: float = 0
    score: float = 0
    cui: float = 0
    corrected: float = 0
    bootstrap: float = 0
    write: float = 0

    @contextmanager
    def phase(self, name: str, doing: str = "") -> Iterator[None]:
        """Time a phase and announce it, unless it is part of another, as a refit is of the bootstrap."""
        if doing and not _IN_PHASE.get():
            logging.getLogger("gdmkit").info(doing)
        start, before = time.perf_counter(), _IN_PHASE.set(True)
        try:
            yield
        finally:
            _IN_PHASE.reset(before)
        setattr(self, name, getattr(self, name) + time.perf_counter() - start)


class InputRecord(BaseModel):
    role: str
    name: str
    sha256: str
    description: str = ""


class StartsRecord(BaseModel):
    tried: int
    finished: int
    reached_best: int
    rivals: int = 0
    """The other maxima that were found within 10 of the best log-likelihood."""
    agreement: float = 1.0
    """The least share of the examinees whose profile one of them has in common with the best."""


class SkillCorrelation(BaseModel):
    x: str
    y: str
    correlation: float


class Summary(RunRecord):
    """What only a fit has is None after scoring with a saved model."""

    command: str
    model: str
    log_likelihood: float
    deviance: float
    log_penalty: float | None
    parameters: int | None = None
    aic: float | None = None
    bic: float | None = None
    examinees: int
    rows: int
    iterations: int | None = None
    converged: bool | None = None
    stalled: str | None = None
    """Why the search could not go on, if it could not."""
    starts: StartsRecord | None = None
    anchors: int | None = None
    """How many of the items carried the link."""
    prior: float | None = None
    standard_errors: str | None = None
    """The method."""
    intervals: str = "delta method, with the parameters taken as known"
    cui_draws: int | None = None
    """How many examinees `cui` simulated: 0 if it enumerated, None if it did not run."""
    changed_by_priors: int | None = None
    """How many examinees the pooled prior would classify otherwise. None without groups or without labels."""
    profiles: int
    equivalence_classes: int
    items: list[str]
    skills: list[str]
    scale: Scale | None = None
    groups: dict[str, int | None]
    """The examinees of each; None for fewer than `min_unit`."""
    skill_correlations: list[SkillCorrelation] | None = None
    """None in a folder of 0.1.0."""
    id_column: str | None = None
    """Empty if the rows were numbered. None in a folder that did not record it."""
    kept_columns: dict[str, str] = {}
    """Those that `keep` and `by` carry into the examinee table, each with its name there."""
    ignored_columns: list[str] = []
    seconds: Seconds
    settings: dict[str, Any]
    inputs: list[InputRecord]
    trace: list[float | None] = []
    """The log-likelihood of each pass over the whole file, also of those that were rejected."""

    def keep_changes(self, changed_by_priors: int | None) -> None:
        self.changed_by_priors = changed_by_priors
        if changed_by_priors:
            text = (
                f"The groups' priors change the profiles of {changed_by_priors:,} of the {self.examinees:,} "
                "examinees, so the same answers can earn another profile in another group. "
                "--scoring-prior pooled classifies everybody with one prior."
            )
            self.add_findings([note("group_priors", text)])

    def keep_correlations(self, correlations: Mapping[tuple[str, str], float]) -> None:
        self.skill_correlations = [
            SkillCorrelation(x=x, y=y, correlation=correlation)
            for (x, y), correlation in correlations.items()
        ]


def summarise(cohort: Cohort, log_likelihood: float, parameters: int | None = None, **others: Any) -> Summary:
    compiled, census, description = cohort.compiled, cohort.census, cohort.compiled.description
    deviance, names = -2 * log_likelihood, description.group_names
    sizes: dict[str, int | None] = {name: round(census.groups.get(name, (0, 0))[0]) for name in names}
    sizes |= {name: None for name in small_groups(census, min_unit_of(cohort)) if name in sizes}
    if parameters is not None:
        others |= {"aic": deviance + 2 * parameters, "bic": deviance + parameters * log(census.examinees)}
    return Summary(
        model=description.model,
        log_likelihood=log_likelihood,
        deviance=deviance,
        log_penalty=log_likelihood / census.examinees if census.examinees else None,
        parameters=parameters,
        examinees=census.examinees,
        rows=sum(census.rows),
        profiles=int(compiled.lattice.admissible.sum()),
        equivalence_classes=compiled.equivalence_classes,
        items=[item.name for item in description.items],
        skills=description.skill_names,
        scale=description.scale,
        groups=sizes if len(names) > 1 else {names[0]: census.examinees},
        id_column=census.id_column or "",
        kept_columns=dict(cohort.units.kept),
        ignored_columns=census.ignored_columns,
        **others,
    )
