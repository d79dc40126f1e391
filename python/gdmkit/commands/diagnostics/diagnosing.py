"""`diagnose`: read, run every check and write."""

import logging
from collections import deque
from math import log
from typing import Any

import polars as pl

from gdmkit.base import engine
from gdmkit.base.errors import InputError
from gdmkit.base.findings import look
from gdmkit.commands.diagnostics import ability, counts, items, m2, margins, persons
from gdmkit.commands.diagnostics.curves import Curves
from gdmkit.commands.diagnostics.invariance import Invariance
from gdmkit.commands.diagnostics.pairs import NO_PAIRS, Pairs
from gdmkit.commands.diagnostics.population import repopulated
from gdmkit.commands.diagnostics.q_validation import PER_PROFILE, Validation
from gdmkit.commands.diagnostics.result import Diagnostics, IrtFit, Measure, ModelFit, check_folder
from gdmkit.commands.diagnostics.splits import split_rows
from gdmkit.commands.diagnostics.testing import UnavailableError
from gdmkit.commands.model import ModelLike, as_model
from gdmkit.commands.scoring import input_records, open_parts, read_for
from gdmkit.data.cohort import Cohort, sample_of
from gdmkit.options.coding import coding_of
from gdmkit.options.commands import DiagnoseOptions
from gdmkit.options.declaration import taking_model_and

_progress = logging.getLogger("gdmkit").info
Tables = dict[str, Any]


@taking_model_and(DiagnoseOptions)
def diagnose(model: ModelLike, chosen: DiagnoseOptions) -> Diagnostics:
    """Check a model against responses: its calibration sample, or a new sitting.

    The keywords are the options of `gdmkit diagnose`. With `out` the files are written too; see
    docs/diagnostics.md.
    """
    loaded = as_model(model)
    coding, inputs = coding_of(chosen, loaded._compiled.description.coding), [*chosen.inputs(), loaded._path]
    if chosen.out is not None:
        check_folder(chosen.out, inputs)
    with engine.threads(chosen.threads), open_parts(chosen.responses, coding) as parts:
        _progress("Reading the responses")
        given = read_for(loaded._compiled, parts, coding)
        _vet(given, chosen)
        _progress("Estimating the groups' distributions")
        cohort, converged = repopulated(given)
        record = _record(cohort, chosen, inputs=input_records(cohort.census, chosen, model=loaded._path))
        record.add_findings(cohort.census.findings)
        if not converged:
            text = "The groups' distributions have not converged, so the tests are rough."
            record.add_findings([look("refits_not_converged", text)])
        curves = Curves(cohort.compiled)
        tables = _check_items(cohort, curves, record) | _check_margins(cohort, curves, record)
        tables |= _check_dimensions(cohort, record, chosen.irt)
        _progress("Checking the examinees")
        # With the saved distributions, so that nobody's statistic depends on who else sat the test.
        person_fit = persons.calibrate(given, chosen.alpha, chosen.seed)
        result = Diagnostics(record, **tables, _persons=person_fit, _inputs=inputs, _threads=chosen.threads)
        if chosen.out is None:
            deque(result._counting_persons(), maxlen=0)
        else:
            result.write(chosen.out)
    return result


def _vet(cohort: Cohort, chosen: DiagnoseOptions) -> None:
    sample = sample_of(cohort)
    # A new sitting may lack a column that the model recorded, but not one that was asked for.
    for role, column in (
        ("group", sample.labels),
        ("weight", sample.weights),
        ("frequency", sample.frequencies),
    ):
        if (name := getattr(chosen, role)) and column is None:
            raise InputError(f"The responses have no column {name!r}. Check --{role}.")
    if not cohort.census.examinees:
        raise InputError(
            "Nobody both answered an item and has a weight, so there is nothing to diagnose. "
            "Check --weight and --missing."
        )


def _criteria(cohort: Cohort, likelihood: float) -> dict[str, Any]:
    parameters = cohort.compiled.free_parameters
    return {
        "model": cohort.compiled.description.model,
        "log_likelihood": likelihood,
        "parameters": parameters,
        "bic": -2 * likelihood + parameters * log(cohort.census.examinees),
    }


def _record(cohort: Cohort, chosen: DiagnoseOptions, **others: Any) -> ModelFit:
    census, names = cohort.census, cohort.compiled.description.group_names
    sizes = [round(census.groups[name].examinees) for name in names] if len(names) > 1 else [census.examinees]
    return ModelFit(
        examinees=census.examinees,
        sparse=census.examinees < PER_PROFILE * cohort.compiled.equivalence_classes,
        groups=dict(zip(names, sizes, strict=True)),
        alpha=chosen.alpha,
        min_effect=chosen.min_effect,
        pvaf=chosen.pvaf,
        **_criteria(cohort, cohort.log_likelihood()),
        **others,
    )


def _check_items(cohort: Cohort, curves: Curves, record: ModelFit) -> Tables:
    _progress("Checking the items")
    sample, validation, invariance = sample_of(cohort), Validation(curves, record.pvaf), Invariance(curves)
    fit: dict[int, pl.DataFrame] = {}
    by_cell: dict[int, pl.DataFrame] = {}
    splits: dict[int, pl.DataFrame] = {}
    for column in counts.by_column(sample, curves):
        cells = items.cells_of(curves, column)
        by_cell[column.slot] = items.cell_rows(curves, column.slot, cells)
        splits[column.slot] = split_rows(curves, column, cells)
        fit[column.slot] = items.fit_rows(curves, column, cells, splits[column.slot])
        validation.add(column)
        invariance.add(column, cells)
    if validation.reason:
        record.reasons["q_validation"] = validation.reason
    record.add_findings(validation.findings(record.sparse))
    dif, drift = invariance.tables(sample, record.alpha, record.min_effect)
    return {
        "item_fit": items.by_group(curves, fit),
        "item_cells": items.by_group(curves, by_cell),
        "item_splits": pl.concat(splits[slot] for slot in sorted(splits)),
        "q_validation": validation.table(),
        "q_suggested": validation.matrix(),
        "dif": dif,
        "drift": drift,
    }


def _check_margins(cohort: Cohort, curves: Curves, record: ModelFit) -> Tables:
    _progress("Checking the pairs of items")
    pairs, test = Pairs(curves), m2.M2(sample_of(cohort), curves)
    try:
        for own in margins.by_group(sample_of(cohort), curves):
            pairs.add(own)
            test.add(own)
        record.srmsr, record.srmsr_by_chance, record.pairs, record.pairs_flagged, worst = pairs.fit(
            record.alpha
        )
    except UnavailableError as error:
        record.reasons |= dict.fromkeys(("srmsr", "m2"), str(error))
        return {"item_pairs": NO_PAIRS}
    try:
        for name, value in test.result()._asdict().items():
            setattr(record, name, value)
    except UnavailableError as error:
        record.reasons["m2"] = str(error)
    return {"item_pairs": worst}


def _check_dimensions(cohort: Cohort, record: ModelFit, irt: bool) -> Tables:
    _progress("Comparing the skills with one ability")
    cohorts = [cohort]
    try:
        if not irt:
            raise UnavailableError("The comparison with one ability was switched off.")
        rival, found = ability.fit_ability(cohort)
        record.irt = IrtFit(**_criteria(rival, found.log_likelihood), converged=found.converged)
        record.ability = rival.compiled.description.skill_names[0]
        if not found.converged:
            text = "The IRT model has not converged, so its BIC is too high."
            record.add_findings([look("refits_not_converged", text)])
        cohorts.append(rival)
    except UnavailableError as error:
        record.reasons["irt"] = str(error)
    axes = [axis for own in cohorts for axis in ability.axes_of(own.compiled.description)]
    record.measures = [Measure(name=axis.name, scale=axis.scale, bin_width=axis.bin_width) for axis in axes]
    correlations, bins = ability.relate(list(map(sample_of, cohorts)), axes)
    return {"skill_correlations": correlations, "skill_bins": bins}
