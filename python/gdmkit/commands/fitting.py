"""`fit`: read, estimate, classify, assess and write."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl

from gdmkit.base import engine
from gdmkit.base.errors import InputError
from gdmkit.base.findings import Finding, announce, with_codes, withheld_skills
from gdmkit.base.gate import enforce
from gdmkit.base.words import fold
from gdmkit.commands.calibration import Calibration, calibrate, search_options
from gdmkit.commands.fit_errors import with_errors
from gdmkit.commands.form_check import known_form_of
from gdmkit.commands.model import Model, as_model
from gdmkit.commands.scoring import classify_and_assess, input_records, open_parts
from gdmkit.data.anchors import refuse_too_few, refuse_without_anchor
from gdmkit.data.census import read
from gdmkit.data.cohort import Cohort, encode
from gdmkit.data.describe import describe
from gdmkit.data.small_groups import pooled_findings
from gdmkit.data.units import reading_units, with_units
from gdmkit.data.unscored import operational, unscored_findings
from gdmkit.design.bank import banked_items, with_bank
from gdmkit.design.budget import refuse_too_large
from gdmkit.design.compiled import Compiled
from gdmkit.design.description import ALL, Description, Gap
from gdmkit.design.model_file import write_model
from gdmkit.design.models import MODELS
from gdmkit.estimation.bounds import monotone_by_default
from gdmkit.estimation.checkpoint import Checkpoint
from gdmkit.estimation.identification import design_findings, size_findings
from gdmkit.estimation.linkage import refuse_unlinked
from gdmkit.estimation.regression import with_regression
from gdmkit.estimation.schedule import SearchOptions
from gdmkit.io.audit import Call
from gdmkit.io.sources import path_of
from gdmkit.measures import indices
from gdmkit.measures.breakdown import breakdown
from gdmkit.measures.corrected import effective_examinees, with_corrected
from gdmkit.measures.correlations import alike_skills
from gdmkit.measures.distractors import distractors
from gdmkit.measures.gaps import GapStudy
from gdmkit.measures.index_findings import empty_indices, weak_skills
from gdmkit.measures.sample_sizes import with_sample_sizes
from gdmkit.measures.scoring_priors import changed_by_priors, pooling, under_shrinkages
from gdmkit.options.calls import call_of
from gdmkit.options.coding import coding_of
from gdmkit.options.commands import FitOptions
from gdmkit.options.declaration import taking
from gdmkit.options.model_options import draft
from gdmkit.options.spec import settings, to_toml
from gdmkit.results import model_findings
from gdmkit.results.remarks import estimate_findings
from gdmkit.results.scores import ExamineeTable, Scores, reserved_for, staging
from gdmkit.results.slopes import slope_findings
from gdmkit.results.summary import Seconds, Summary, summarise
from gdmkit.results.text import scores_html, scores_text

_IMPLIED = (
    "levels",
    "projection",
    "structure",
    "classes",
    "monotone",
    "rule",
    "scoring_prior",
    "estimator",
    "starts",
)
"""Options whose defaults follow from the others, so that a saved spec can be run with another --model."""


@dataclass(frozen=True, repr=False, eq=False)
class Fit(Scores):
    """A fitted model with its examinees' scores. The frames are as in the files; `print` shows a summary."""

    items: pl.DataFrame
    item_probabilities: pl.DataFrame | None
    """None unless the model classifies skills."""
    profiles: pl.DataFrame
    skills: pl.DataFrame
    structure: pl.DataFrame
    distractors: pl.DataFrame | None
    """None without a key."""
    anchors: pl.DataFrame | None
    """None without an anchor."""
    regression: pl.DataFrame | None
    """None without covariates."""
    _description: Description
    _implied: list[str]

    @cached_property
    def model(self) -> Model:
        return Model(Compiled(self._description))

    def _write_model(self, folder: Path) -> None:
        write_model(self._description, folder / "model.json")
        stated = {key: value for key, value in self.summary.settings.items() if key not in self._implied}
        (folder / "spec.toml").write_text(to_toml(stated), "utf-8")

    @property
    def _shares(self) -> pl.DataFrame:
        """Of each level. Those that `confusion` implies are drawn towards the priors that classified."""
        return self.confusion if self._description.continuous else self.skills

    def __repr__(self) -> str:
        return scores_text(self.summary, self.indices, self._shares, self.structure, self.regression)

    def _repr_html_(self) -> str:
        return scores_html(self.summary, self.indices, self._shares, self.structure, self.regression)


@taking(FitOptions)
def fit(options: FitOptions) -> Fit:
    """Calibrate a model, classify the examinees, and say how far the classifications can be trusted.

    `responses` is a path, a polars or pandas frame, a numpy array, or a list of these; `q` is one. The
    keywords are the options of `gdmkit fit` and the keys of a spec file, which they override. With `out`
    the result is written as it is made; without, see `Fit.write`.
    """
    anchor = None if options.anchor is None else as_model(options.anchor)
    anchor_path = anchor._path if anchor else None
    seconds, call = Seconds(), call_of("fit", options.replaced(anchor=anchor_path or anchor))
    with (
        reserved_for(call, options),
        engine.threads(options.threads),
        prepared(options.replaced(anchor=anchor), seconds) as whole,
    ):
        cohort = with_units(operational(whole), options)
        options = options.replaced(anchor=anchor_path or anchor)
        records = input_records(cohort.census, options, q=options.q, anchor=anchor_path, spec=options.spec)
        call.note_hashes(records)
        checkpoint = Checkpoint(options.out, _fingerprint(cohort, search_options(options)))
        if options.resume:
            checkpoint.resume()
        findings = announce(
            [
                *cohort.census.findings,
                *unscored_findings(whole),
                *pooled_findings(cohort),
                *distractors(cohort).findings,
            ]
        )
        enforce(options.fail_on, findings)
        with seconds.phase("fit", "Fitting the model"):
            calibration = calibrate(cohort, options.replaced(anchor=anchor), checkpoint)
        try:
            summary = _summary(calibration, options, seconds=seconds, inputs=records, findings=findings)
            with staging(options.out, call) as folder:
                return _result(calibration, whole, options, summary, call, folder)
        except KeyboardInterrupt:
            checkpoint.save()
            raise


@contextmanager
def prepared(options: FitOptions, seconds: Seconds) -> Iterator[Cohort]:
    """The responses with the model compiled for them, once all that can be refused has been."""
    if not options.responses:
        raise InputError("No responses were given. Name a response file, or give `responses` in the spec.")
    if specs := [str(source) for source in options.responses if str(path_of(source)).endswith(".toml")]:
        raise InputError(f"{specs[0]} is a spec, and holds no responses. Give it with --spec.")
    if options.anchor is None:
        refuse_without_anchor(options)
    with seconds.phase("read", "Reading the responses"):
        model_options = draft(
            options, None if options.anchor is None else as_model(options.anchor)._compiled.description
        )
        coding = reading_units(coding_of(options), options).with_covariates(options.covariate)
    with open_parts(options.responses, coding, options.scheduler, options.out) as parts:
        with seconds.phase("read"):
            reading = read(parts, coding, q=model_options.q, items=options.items or None)
            description, census = describe(model_options, options, reading.census, coding), reading.census
            rows_here = 0 if options.scheduler else sum(census.rows)
            refuse_too_large(description, rows_here, census.responses_per_row, options.threads)
        with seconds.phase("fit"):
            compiled = monotone_by_default(description) if options.monotone is None else Compiled(description)
        with seconds.phase("read"):
            cohort = encode(reading, compiled)
            del reading
            if options.covariate:
                cohort = with_regression(cohort)
            if fault := cohort.compiled.description.prior_fault():
                raise InputError(f"{fault}.")
            scored = operational(cohort)
            refuse_unlinked(scored)
            if model_options.anchor:
                anchors = {item.name for item in scored.compiled.description.items if item.anchored}
                refuse_too_few(description, model_options.anchor, anchors, options)
                if options.keep_bank:
                    banked_items(description, model_options.anchor)  # Refuses too large a bank.
            del scored
        yield cohort


def _fingerprint(cohort: Cohort, search: SearchOptions) -> str:
    data = [source.sha256 for source in cohort.census.inputs]
    return hashlib.sha256(
        f"{data}{search}{cohort.compiled.description.model_dump_json()}".encode()
    ).hexdigest()


def _summary(calibration: Calibration, options: FitOptions, **others: Any) -> Summary:
    cohort = calibration.cohort
    fitted = calibration.estimate
    description = cohort.compiled.description
    partly_monotone = any(item.unbounded for item in description.items)
    drifted = calibration.anchors.drifted if calibration.anchors else []
    resolved: dict[str, Any] = {
        "model": description.model,
        "polytomous": description.polytomous,
        "levels": {skill.name: skill.levels for skill in description.skills},
        "projection": description.projection,
        "structure": description.structure,
        "classes": description.classes,
        "monotone": None if partly_monotone else description.constraints.monotone,
        "rule": description.rule.method,
        "scoring_prior": description.rule.scoring_prior,
        "estimator": description.rule.estimator,
        "starts": calibration.starts.tried,
        "designs": {
            item.name: item.terms
            for item in description.items
            if item.terms and not item.anchored and item.name not in drifted
        },
    }
    unscored = set(map(fold, description.coding.unscored))
    resolved["designs"] |= {
        name: design for name, design in options.designs.items() if fold(name) in unscored
    }
    if any(MODELS[item.model].guesses for item in description.items):
        resolved["guess_prior"] = description.constraints.guess_prior or "none"
    return summarise(
        cohort,
        fitted.log_likelihood,
        cohort.compiled.free_parameters,
        command="fit",
        iterations=fitted.iterations,
        converged=fitted.converged,
        stalled=fitted.stalled,
        starts=calibration.starts,
        anchors=calibration.anchors.used if calibration.anchors else None,
        prior=description.constraints.prior,
        settings=settings(options.replaced(**resolved)),
        trace=fitted.trace,
        **others,
    )


def _result(
    calibration: Calibration,
    whole: Cohort,
    options: FitOptions,
    summary: Summary,
    call: Call,
    folder: Path | None,
) -> Fit:
    """`whole` has the unscored items too."""
    cohort, seconds = calibration.cohort, summary.seconds
    parameters, conditional = calibration.estimate.parameters, None
    with seconds.phase("score"):
        if cohort.compiled.description.conditional:
            from gdmkit.commands.regression import Conditional, with_regression_errors

            conditional = Conditional(cohort, parameters)
            cohort = conditional.averaged()
            parameters = cohort.compiled.parameters
        pooled = pooling(cohort, parameters)
        cohort = under_shrinkages(cohort, pooled.shrinkages)
    compiled = cohort.compiled
    description = with_sample_sizes(compiled.described(parameters), cohort)
    # The stored values are the model: scoring with the saved file then repeats this run to the last bit.
    parameters = Compiled(description).parameters
    under_covariates = conditional.for_scoring(cohort, description) if conditional else None
    scored, scoring_parameters = under_covariates or (cohort, parameters)
    examinee_table = ExamineeTable(scored, scoring_parameters, options, call)
    classified = classify_and_assess(scored, scoring_parameters, options, folder, seconds)
    summary.cui_draws = classified.cui_draws
    errors = with_errors(cohort, parameters, description, classified.indices, options, summary)
    if calibration.anchors:
        from gdmkit.commands.anchoring.outcome import linked

        with seconds.phase("standard_errors"):
            errors = linked(errors, calibration.anchors, cohort, parameters, options)
    if conditional:
        errors = with_regression_errors(
            errors, conditional, classified.indices, calibration.anchors, options, summary
        )
    if len(whole.compiled.description.items) > len(description.items):
        from gdmkit.commands.field_test import with_field_test

        with seconds.phase("fit"):
            errors = with_field_test(errors, whole, options)
    description = errors.description
    if calibration.anchors and options.keep_bank:
        description = with_bank(description, calibration.anchors.base.description)
    table = indices.with_intervals(errors.indices)
    known_form = known_form_of(cohort, parameters, bool(summary.converged))
    by_option = distractors(cohort)
    about_model = [
        *calibration.findings,
        *by_option.findings,
        *design_findings(compiled),
        *size_findings(cohort),
        *estimate_findings(cohort, parameters),
        *slope_findings(cohort, description, parameters),
        *alike_skills(classified.correlations, description.continuous),
    ]
    anchor = calibration.anchors.base if calibration.anchors else None
    if anchor:
        about_model += model_findings.inherited(anchor, description.skill_names)
        about_model += with_codes(errors.findings, "drifted_anchors_kept")
    with seconds.phase("corrected", "Estimating the real hit rate"):
        examinees = effective_examinees(compiled, classified.sums)
        study = GapStudy(cohort, parameters, table, examinees.get(ALL, 0), pooled.likeness, options.seed)
        inherited = anchor.description.gaps if anchor else []
        gaps: list[Gap] = []
        about_gaps: list[Finding] = []
        if not under_covariates:
            gaps, about_gaps = study.gaps(withheld_skills(about_model), inherited)
        table = with_corrected(table, gaps, examinees)
    about_model += [
        *weak_skills(table),
        *model_findings.hit_rates(table, description.skill_names),
        *about_gaps,
    ]
    about_model = list(dict.fromkeys(about_model))
    summary.keep_changes(None if under_covariates else changed_by_priors(cohort, parameters))
    summary.keep_correlations(classified.correlations)
    summary.add_findings([*about_model, *errors.findings, *empty_indices(table), *classified.findings])
    with seconds.phase("score"):
        by_unit = breakdown(cohort, parameters, classified.sums.plain_counts, withheld_skills(about_model))
    result = Fit(
        breakdown=by_unit,
        summary=summary,
        indices=table,
        confusion=indices.confusion(compiled, classified.sums),
        _examinees=examinee_table,
        _description=description.model_copy(
            update={"gaps": gaps, "findings": about_model, "calibration": known_form}
        ),
        distractors=by_option.table,
        anchors=calibration.anchors.table if calibration.anchors else None,
        _implied=[key for key in _IMPLIED if getattr(options, key) in (None, {})],
        regression=errors.tables.get("regression"),
        **{name: table for name, table in errors.tables.items() if name != "regression"},
    )
    if folder:
        result._write_rest(folder, [])
    enforce(options.fail_on, summary.findings)
    return result
