"""Scoring with a frozen model."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from threading import Event
from typing import Any

import polars as pl

from gdmkit.base import engine
from gdmkit.base.engine import Floats
from gdmkit.base.errors import InputError
from gdmkit.base.findings import Finding, look, note, subjects_of, withheld_skills
from gdmkit.base.gate import enforce
from gdmkit.base.problems import printable
from gdmkit.base.tables import EXAMINEES, POSTERIORS
from gdmkit.commands.form_check import check_form, expecting
from gdmkit.data.census import Census, read
from gdmkit.data.cohort import Cohort, encode
from gdmkit.data.shards import Local, Part, Shards
from gdmkit.data.small_groups import (
    min_unit_of,
    too_few_in_all,
    under_min_unit,
    withheld_findings,
    without_small_groups,
)
from gdmkit.data.units import reading_units, with_units
from gdmkit.data.unscored import operational, unscored_findings
from gdmkit.design.coding import Coding
from gdmkit.design.compiled import Compiled
from gdmkit.design.groups import unknown_group_findings
from gdmkit.design.ratings import with_ratings
from gdmkit.estimation.integration import grid_findings
from gdmkit.estimation.regression import covariates_to_score_with, for_scoring
from gdmkit.io.sources import Source, digest, path_of
from gdmkit.measures import indices, performance
from gdmkit.measures.breakdown import breakdown
from gdmkit.measures.classification import Sums, classify
from gdmkit.measures.corrected import effective_examinees, with_corrected
from gdmkit.measures.correlations import FEWEST_EXAMINEES
from gdmkit.measures.index_findings import contrary_findings, empty_indices, weak_in_sitting
from gdmkit.measures.posteriors import write_posteriors
from gdmkit.measures.scoring_priors import changed_by_priors
from gdmkit.measures.standard_errors import scored_indices
from gdmkit.options.calls import call_of
from gdmkit.options.coding import coding_of
from gdmkit.options.commands import ClassifyingOptions, ScoreOptions
from gdmkit.options.declaration import is_empty
from gdmkit.options.model_options import idle_rule_findings, under_rule
from gdmkit.options.reading import CodingOptions
from gdmkit.options.spec import settings
from gdmkit.results import model_findings
from gdmkit.results.remarks import cutoff_findings
from gdmkit.results.scores import ExamineeTable, Scores, part_paths, reserved_for, staging
from gdmkit.results.summary import InputRecord, Seconds, summarise

_ENOUGH_TO_JUDGE = 100
"""Fewer examinees, such as one classroom, can have a κ of 0 however good the test."""


@contextmanager
def open_parts(
    responses: list[Source], coding: Coding, scheduler: object = None, out: Path | None = None
) -> Iterator[Shards[Part]]:
    """The responses, as one part in this process or as many on a cluster whose workers write to `out`."""
    if scheduler is None:
        yield Local(Part(0, responses, coding, whole=True))
        return
    from gdmkit.data.cluster import cluster_parts

    with cluster_parts(responses, coding, scheduler, out) as parts:
        yield parts


def read_for(
    compiled: Compiled,
    parts: Shards[Part],
    coding: Coding,
    carry: Sequence[str] = (),
    items: Sequence[str] = (),
) -> Cohort:
    """New responses to a saved model's items. The cohort's model has a slot for each rating in them."""
    description = compiled.description
    reading = read(
        parts,
        coding,
        items=items or None,
        known={item.name: item.categories for item in description.items},
        carry=carry,
    )
    return encode(reading, with_ratings(compiled, reading.census.items))


def input_records(census: Census, options: CodingOptions, **others: Any) -> list[InputRecord]:
    """A hash of everything that was read."""
    records = [("responses", *source) for source in census.inputs]
    sources: list[tuple[str, Any]] = [
        ("key", options.key),
        *(("layout", layout) for layout in options.layout),
    ]
    for role, source in (*sources, *others.items()):
        if source is not None and not is_empty(source):
            records.append(
                (role, str(path_of(source) or f"a table given as {role}"), digest(source, Event()), "")
            )
    return [
        InputRecord(role=role, name=printable(name), sha256=sha256, description=description)
        for role, name, sha256, description in records
    ]


@dataclass(frozen=True)
class Classified:
    sums: Sums
    indices: pl.DataFrame
    """Without their intervals."""
    cui_draws: int | None
    findings: list[Finding]
    correlations: dict[tuple[str, str], float]


def classify_and_assess(
    cohort: Cohort, parameters: Floats, options: ClassifyingOptions, folder: Path | None, seconds: Seconds
) -> Classified:
    """Classify everybody, writing their rows if there is a folder, and compute the indices."""
    compiled, census = cohort.compiled, cohort.census
    with seconds.phase("score", "Classifying the examinees"):
        paths = part_paths(EXAMINEES, cohort, folder, options.format) if folder else None
        sums, findings = classify(cohort, parameters, paths)
        table, draws = indices.wang(compiled, sums), None
        if folder and options.posteriors:
            paths = part_paths(POSTERIORS, cohort, folder, "parquet")
            cohort.shards.gather(write_posteriors, parameters, paths)
    # These indices simulate examinees, who would have no covariates.
    simulates = options.cui and not compiled.description.conditional
    if compiled.description.conditional:
        findings += _by_covariates(options)
    if simulates and (compiled.description.classes > 1 or not compiled.description.continuous):
        with seconds.phase("cui", "Computing the model-based indices"):
            draws = options.cui_draws or indices.default_draws(compiled, census.examinees)
            sampling = engine.Sampling(draws, options.seed, always=options.cui_draws is not None)
            retest, exact = indices.cui(compiled, parameters, cohort.sittings, sums, sampling)
            table, draws = pl.concat([table, retest]), 0 if exact else draws
    if simulates and compiled.description.has_levels:
        with seconds.phase("cui", "Computing the model-based indices"):
            draws = options.cui_draws or performance.default_draws(compiled, census.examinees)
            sampling = engine.Sampling(draws, options.seed, always=True)
            table = pl.concat([table, performance.cui(compiled, parameters, cohort.sittings, sums, sampling)])
    table = pl.concat([table, indices.johnson_sinharay(compiled, sums)])
    findings += cutoff_findings(compiled)
    findings += idle_rule_findings(options, compiled.description)
    findings += contrary_findings(compiled.description, sums.contrary_rows)
    correlations = {}
    if sums.standings is not None and census.examinees >= FEWEST_EXAMINEES:
        correlations = sums.standings.by_pair(compiled.description.skill_names)
    if not census.examinees:
        findings.append(
            look("nobody_counts", "Nobody both answered an item and has a weight, so there are no indices.")
        )
    return Classified(sums, table, draws, findings, correlations)


def _by_covariates(options: ClassifyingOptions) -> list[Finding]:
    if options.cui_draws:
        raise InputError("--scoring-prior covariates gives no `cui` indices, so leave out --cui-draws.")
    text = (
        "The covariates enter each examinee's result (--scoring-prior covariates), so the same answers can "
        "earn another result with another background. There are no `cui` or corrected indices under this "
        "prior, and `wang` takes the regression for true."
    )
    return [note("covariate_priors", text)]


def score(compiled: Compiled, options: ScoreOptions, model_path: Path | None) -> Scores:
    description, seconds = compiled.description, Seconds()
    call = call_of("score", options, model=model_path)
    rule = under_rule(description, options).rule
    if rule != description.rule:
        compiled = Compiled(description.model_copy(update={"rule": rule}))
    compiled = under_min_unit(compiled, options)
    converged = description.calibration.converged if description.calibration else None
    coding = expecting(coding_of(options, description.coding), description, options.accept_misfit)
    coding = reading_units(coding, options).with_covariates(covariates_to_score_with(compiled.description))
    with (
        reserved_for(call, options),
        engine.threads(options.threads),
        open_parts(options.responses, coding, options.scheduler, options.out) as parts,
    ):
        with seconds.phase("read", "Reading the responses"):
            cohort = read_for(compiled, parts, coding, items=options.items)
            about_items = unscored_findings(cohort)
            cohort = with_units(operational(cohort), options)
            compiled = cohort.compiled
            parameters = compiled.parameters
        with seconds.phase("score"):
            form_findings = check_form(cohort, options.accept_misfit)
            scored = for_scoring(cohort)
            by_covariates = scored is not cohort
            scoring = scored.compiled.parameters if by_covariates else parameters
            log_likelihood = float(scored.patterns().statistics(scoring)[0])
        with staging(options.out, call) as folder:
            classified = classify_and_assess(scored, scoring, options, folder, seconds)
            summary = summarise(
                cohort,
                log_likelihood,
                command="score",
                converged=converged,
                cui_draws=classified.cui_draws,
                seconds=seconds,
                settings=settings(options)
                | coding.model_dump(
                    exclude={"key", "form_keys", "layouts", "facets", "columns"}, exclude_none=True
                )
                | {
                    "facet": coding.facets,
                    "min_unit": min_unit_of(cohort),
                    "levels": {skill.name: skill.levels for skill in description.skills},
                }
                | {"rule": rule.method, "cutoff": rule.cutoffs, "indifference": rule.indifference}
                | {"scoring_prior": rule.scoring_prior, "estimator": rule.estimator},
                inputs=input_records(cohort.census, options, model=model_path, spec=options.spec),
            )
            table, method = scored_indices(scored, scoring, classified.indices)
            summary.intervals = method or summary.intervals
            examinees_by_group = effective_examinees(compiled, classified.sums)
            gaps = [] if by_covariates else description.gaps
            table = with_corrected(indices.with_intervals(table), gaps, examinees_by_group)
            table = without_small_groups(table, cohort)
            confusion = without_small_groups(indices.confusion(compiled, classified.sums), cohort)
            call.note_hashes(summary.inputs)
            examinees = ExamineeTable(scored, scoring, options, call)
            about_model = model_findings.for_scoring(compiled)
            with seconds.phase("score"):
                counts = classified.sums.plain_counts
                by_unit = breakdown(cohort, parameters, counts, withheld_skills(about_model))
            result = Scores(summary, table, confusion, examinees, by_unit)
            summary.keep_correlations(classified.correlations)
            if not (too_few_in_all(cohort) or by_covariates):
                summary.keep_changes(changed_by_priors(cohort, parameters))
            weak_here = []
            if cohort.census.examinees >= _ENOUGH_TO_JUDGE:
                weak_here = weak_in_sitting(table, subjects_of(about_model, "weak"))
            summary.add_findings(
                [
                    *scored.census.findings,
                    *unknown_group_findings(description, cohort.unknown_groups),
                    *about_items,
                    *form_findings,
                    *withheld_findings(cohort),
                    *grid_findings(cohort, parameters),
                    *classified.findings,
                    *about_model,
                    *weak_here,
                    *empty_indices(table),
                ]
            )
            if folder:
                result._write_rest(folder, [])
            enforce(options.fail_on, summary.findings)
    return result
