"""`survey`: standard errors that follow the sampling design, and plausible values. See docs/surveys.md."""

import json
import logging
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from gdmkit.base import engine
from gdmkit.base.errors import InputError, catching_panics
from gdmkit.base.findings import announce
from gdmkit.base.problems import counted
from gdmkit.base.tables import PLAUSIBLE_VALUES, REGRESSION, SURVEY, SURVEY_REGRESSION
from gdmkit.base.words import fold
from gdmkit.commands.form_check import digest_of
from gdmkit.commands.model import Model, ModelLike, as_model
from gdmkit.commands.scoring import input_records, read_for
from gdmkit.commands.surveying.analysis import Analysis
from gdmkit.commands.surveying.estimator import Estimator, with_free_items, with_frozen_items
from gdmkit.commands.surveying.replicates import replicates
from gdmkit.data.cohort import Cohort, Sample, sample_of
from gdmkit.data.psus import psu_labels
from gdmkit.data.shards import Local, Part
from gdmkit.data.small_groups import pooled_findings, under_min_unit
from gdmkit.data.unscored import operational
from gdmkit.design.coding import Coding
from gdmkit.design.compiled import Compiled
from gdmkit.estimation.schedule import SearchOptions
from gdmkit.io.audit import Call
from gdmkit.io.folder import replacing, reserved, written_by
from gdmkit.io.result_tables import write_tables
from gdmkit.options.calls import call_of
from gdmkit.options.coding import coding_of
from gdmkit.options.declaration import taking_model_and
from gdmkit.options.spec import settings
from gdmkit.options.surveying import SurveyOptions
from gdmkit.options.values import Place
from gdmkit.results.display import Displayed, Passage
from gdmkit.results.record import RunRecord
from gdmkit.results.text import regression_rows
from gdmkit.results.text_table import TextTable, number

__all__ = ["Survey", "catching_panics", "survey"]

log = logging.getLogger("gdmkit")

_SHOWN = 40


@dataclass(frozen=True, repr=False, eq=False)
class Survey(Displayed):
    """The frames are the files' tables, and `summary` is survey.json; `print` shows the main rows."""

    estimates: pl.DataFrame
    differences: pl.DataFrame
    regression: pl.DataFrame | None
    plausible_values: pl.DataFrame | None
    summary: dict[str, Any]
    _call: Call

    def write(self, out: Place) -> None:
        """Put the result into a folder, which may be the fit's."""
        unused = REGRESSION if REGRESSION.name in written_by("fit", out) else SURVEY_REGRESSION
        with replacing(out, self._call) as folder:
            announce(write_tables(self, "survey", folder, but=[unused]))
            (folder / SURVEY.name).write_text(json.dumps(self.summary, indent=1) + "\n", "utf-8")

    def _passages(self) -> list[Passage]:
        summary = self.summary
        heading = [f"{summary['model']}: {counted(summary['examinees'], 'examinee')}"]
        if summary["method"]:
            heading[0] += f"; {summary['method']} with {summary['replicates']} replicates, {summary['df']} df"
            heading.append(
                "The items were refitted in each replicate, so the errors include the calibration's."
                if summary["settings"]["refit_items"]
                else "The items keep the model's parameters; --refit-items adds their sampling error."
            )
        pairs = self.differences.filter(pl.col("versus") != "all")
        closing = [f"Note: {text}" for text in summary["notes"]]
        if max(len(self.estimates), len(pairs)) > _SHOWN:
            closing.append(f"A table shows its first {_SHOWN} rows; the files have them all.")
        return [
            Passage(heading, _table(self.estimates)),
            Passage(["Differences between groups"] if len(pairs) else [], _table(pairs)),
            *([] if self.regression is None else [Passage([], regression_rows(self.regression))]),
            Passage(closing),
        ]


def _table(table: pl.DataFrame) -> TextTable:
    rows = [
        [cell if isinstance(cell, str) else number(cell, 4) for cell in row]
        for row in table.head(_SHOWN).rows()
    ]
    return TextTable(table.columns, rows)


@taking_model_and(SurveyOptions)
def survey(model: ModelLike, given: SurveyOptions) -> Survey:
    """Estimate each group's mastery rates or means, and their differences, with replication standard errors.

    The keywords are the options of `gdmkit survey`: the design is `zone` with `half`, or `replicate_weights`
    with `method`. `covariate` adds a latent regression, `plausible_values` draws so many for each examinee,
    and `out` is a folder to write.
    """
    model = as_model(model)
    call = call_of("survey", given, model=model._path)
    also = [PLAUSIBLE_VALUES.name] if given.plausible_values else []
    with reserved(given.out, call, also), engine.threads(given.threads):
        result = _survey(model, given, call)
        if given.out is not None:
            result.write(given.out)
    return result


def _survey(model: Model, given: SurveyOptions, call: Call) -> Survey:
    log.info("Reading the responses")
    description = model._compiled.description
    coding = coding_of(given, description.coding)
    of_model = description.regression.columns if description.regression else []
    inherits = not given.covariate and "covariate" not in given.taken_back
    covariates = of_model if inherits else given.covariate
    cohort = _read(under_min_unit(model._compiled, given), given, coding, covariates)
    census, sample = cohort.census, sample_of(cohort)
    if not census.examinees:
        raise InputError("Nobody both answered an item and has a weight. Check --weight and --missing.")
    if given.replicate_weights and not census.weighted:
        raise InputError("Replicate weights need the full sample's weights too. Name them with --weight.")
    of_the_fit = description.calibration is not None and description.calibration.digest == digest_of(cohort)
    refits = (of_the_fit and not given.covariate) if given.refit_items is None else given.refit_items
    if refits and given.covariate and not given.carried:
        raise InputError("--refit-items with --covariate needs a design. Without one, use `fit --covariate`.")

    counts = (sample.scores.answered() > 0).astype(np.float64)
    if sample.frequencies is not None:
        counts *= sample.frequencies
    weights = np.ones(len(sample.ids)) if sample.weights is None else sample.weights
    weights = np.asarray(weights * (census.weight / census.examinees), np.float64)
    design = replicates(given, sample.carried, weights, counts)
    if design and covariates:
        cohort = cohort.changed(_in_psus, pl.Series(design.psus).cast(pl.String))
    population = with_frozen_items(cohort)
    calibration = None
    if refits:
        calibration = cohort
        if (
            covariates
            or of_model
            or given.min_unit
            or fold(coding.group or "") != fold(description.coding.group or "")
        ):
            update = {"group": description.coding.group, "inherited": coding.inherited | {"group"}}
            calibration = _read(model._compiled, given, coding.model_copy(update=update), of_model)
        calibration = with_free_items(calibration)
    findings = announce(
        [*population.census.findings, *pooled_findings(population), *(design.findings if design else ())]
    )

    search = SearchOptions(tolerance=given.tolerance, max_iterations=given.max_iterations)
    analysis = Analysis(Estimator(population, calibration, search, counts), weights, design, of_the_fit)
    estimates, differences = analysis.tables()
    # Without a design, the fit's own table says more of the fit's own regression.
    regression = None if refits and not design else analysis.regression(psu_labels(population))
    draws = analysis.plausible_values(given.plausible_values, given.seed) if given.plausible_values else None
    findings += announce([*analysis.unfinished(), *analysis.findings])
    records = input_records(census, given, model=model._path)
    call.note_hashes(records)
    summary = RunRecord(findings=findings).model_dump(mode="json") | {
        "model": description.model,
        "examinees": census.examinees,
        "method": design and design.method,
        "replicates": design and design.count,
        "variance_factor": design and design.factor,
        "df": design and design.df,
        "log_likelihood": analysis.log_likelihood,
        "converged": analysis.converged,
        "settings": settings(given.replaced(refit_items=refits, covariate=covariates)),
        "inputs": [record.model_dump() for record in records],
    }
    return Survey(estimates, differences, regression, draws, summary, call)


def _read(compiled: Compiled, given: SurveyOptions, coding: Coding, covariates: list[str]) -> Cohort:
    coding = coding.with_covariates(covariates)
    try:
        return operational(
            read_for(compiled, Local(Part(0, given.responses, coding, True)), coding, given.carried)
        )
    except InputError as error:
        if covariates is given.covariate or "--covariate names" not in str(error):
            raise
        hint = "The model was fitted with that covariate. To go without, add --covariate '' --no-refit-items."
        raise InputError(f"{error}\n{hint}") from error


def _in_psus(sample: Sample, psus: pl.Series) -> Sample:
    return replace(sample, psus=psus)
