"""`diagnose`: read, run every check and write."""

import logging
from collections import deque
from math import log
from typing import Any

import polars as pl

from gdmkit.base import engine
from gdmkit.base.errors import InputError
from gdmkit.base.findings import look, note, with_codes
from gdmkit.base.gate import enforce
from gdmkit.base.problems import counted
from gdmkit.base.tables import ITEM_FIT
from gdmkit.commands.diagnostics import ability, counts, margins, persons, summed_scores
from gdmkit.commands.diagnostics.cells import cells_of
from gdmkit.commands.diagnostics.dif import FEWEST_IN_A_GROUP
from gdmkit.commands.diagnostics.invariance import Invariance
from gdmkit.commands.diagnostics.items import ItemFit
from gdmkit.commands.diagnostics.m2 import M2
from gdmkit.commands.diagnostics.pairs import NO_PAIRS, Pairs
from gdmkit.commands.diagnostics.population import Population, populate
from gdmkit.commands.diagnostics.q_validation import NO_SUGGESTIONS, Validation, unneeded_skills
from gdmkit.commands.diagnostics.result import Diagnostics, IrtFit, Measure, ModelFit
from gdmkit.commands.diagnostics.routing import Routing
from gdmkit.commands.diagnostics.summed_scores import has_one_trait
from gdmkit.commands.diagnostics.testing import FEWEST, UnavailableError
from gdmkit.commands.model import ModelLike, as_model
from gdmkit.commands.scoring import input_records, open_parts, read_for
from gdmkit.data.cohort import Cohort, sample_of
from gdmkit.data.small_groups import pooled_findings, refuse_too_few, under_min_unit
from gdmkit.data.unscored import operational
from gdmkit.estimation.regression import under_group_prior
from gdmkit.io.folder import reserved
from gdmkit.options.calls import call_of
from gdmkit.options.coding import coding_of
from gdmkit.options.commands import DiagnoseOptions
from gdmkit.options.declaration import taking_model_and

_progress = logging.getLogger("gdmkit").info
Tables = dict[str, Any]

_SPARSE = 20
"""With fewer examinees for each distinct profile, the record calls a sample sparse."""


@taking_model_and(DiagnoseOptions)
def diagnose(model: ModelLike, chosen: DiagnoseOptions) -> Diagnostics:
    """Check a model against responses: its calibration sample, or a new sitting.

    The keywords are the options of `gdmkit diagnose`. With `out` the files are written too; see
    docs/diagnostics.md.
    """
    loaded = as_model(model)
    coding = coding_of(chosen, loaded._compiled.description.coding)
    call = call_of("diagnose", chosen, model=loaded._path)
    with (
        reserved(chosen.out, call),
        engine.threads(chosen.threads),
        open_parts(chosen.responses, coding) as parts,
    ):
        _progress("Reading the responses")
        given = read_for(under_min_unit(under_group_prior(loaded._compiled), chosen), parts, coding)
        _vet(given, chosen)
        _progress("Estimating the groups' distributions")
        population, converged = populate(given)
        cohort = population.cohort
        record = _record(cohort, chosen, inputs=input_records(cohort.census, chosen, model=loaded._path))
        call.note_hashes(record.inputs)
        record.add_findings([*cohort.census.findings, *pooled_findings(cohort)])
        if given.compiled.description.regression:
            text = (
                "The model has covariates. Its items are checked in each group's distribution as a whole, "
                "and the likelihood is that without them."
            )
            record.add_findings([note("covariates_averaged", text)])
        if not converged:
            text = "The groups' distributions have not converged, so the tests are rough."
            record.add_findings([look("refits_not_converged", text)])
        _note_pooled_groups(population, record)
        routing = Routing(population)
        tables = _check_items(population, routing, record)
        tables |= _check_margins(population, routing, record, chosen.seed)
        if has_one_trait(population.compiled):
            tables["item_fit"] = _with_s_x2(tables["item_fit"], population, record)
        tables |= _check_dimensions(cohort, record, chosen.irt)
        _progress("Checking the examinees")
        # With the saved distributions, so that nobody's statistic depends on who else sat the test.
        person_fit = persons.calibrate(operational(given), chosen.alpha, chosen.seed, population.new_sitting)
        result = Diagnostics(record, **tables, _persons=person_fit, _call=call, _threads=chosen.threads)
        if chosen.out is None:
            deque(result._counting_persons(), maxlen=0)
            enforce(chosen.fail_on, record.findings)
        else:
            result._write(chosen.out, chosen.fail_on)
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
    refuse_too_few(cohort)


def _criteria(cohort: Cohort, likelihood: float) -> dict[str, Any]:
    parameters = cohort.compiled.free_parameters
    return {
        "model": cohort.compiled.description.model,
        "log_likelihood": likelihood,
        "parameters": parameters,
        "bic": -2 * likelihood + parameters * log(cohort.census.examinees),
    }


def _record(cohort: Cohort, chosen: DiagnoseOptions, **others: Any) -> ModelFit:
    census = cohort.census
    names = cohort.compiled.description.group_names
    sizes = [round(census.groups[name].examinees) for name in names] if len(names) > 1 else [census.examinees]
    return ModelFit(
        examinees=census.examinees,
        sparse=census.examinees < _SPARSE * cohort.compiled.equivalence_classes,
        groups=dict(zip(names, sizes, strict=True)),
        alpha=chosen.alpha,
        min_effect=chosen.min_effect,
        pvaf=chosen.pvaf,
        **_criteria(cohort, cohort.log_likelihood()),
        **others,
    )


def _note_pooled_groups(population: Population, record: ModelFit) -> None:
    if population.pooled:
        names = population.compiled.description.group_names
        text = (
            f"{counted(len(population.pooled), 'group')} are too small for distributions of their own in the "
            "tests, so those that took the same items share one. The test of DIF lets their skills differ."
        )
        record.add_findings([note("pooled_groups", text, [names[group] for group in population.pooled])])


def _check_items(population: Population, routing: Routing, record: ModelFit) -> Tables:
    _progress("Checking the items")
    sample = population.sample
    curves = population.curves
    item_fit = ItemFit(population, record.alpha)
    invariance = Invariance(population)
    try:
        validation = Validation(population, record.pvaf)
    except UnavailableError as error:
        validation = None
        record.reasons["q_validation"] = str(error)

    # A group is described under its own distribution, and tested under its stratum's.
    for_tests = counts.by_column(sample, curves, population.priors)
    for described in counts.by_column(sample, curves, curves.priors):
        tested = next(for_tests) if population.pooled else described
        cells = cells_of(curves, described)
        item_fit.add(described, cells)
        invariance.add(tested, cells)
        routing.add(tested)
        if validation:
            validation.add(tested)

    suggestions, suggested = validation.tables(record.alpha) if validation else (NO_SUGGESTIONS, None)
    if suggested is not None:
        record.add_findings(unneeded_skills(suggested))
    dif, drift = invariance.tables(record.alpha, record.min_effect)
    if dif is not None and dif["p"].is_null().all():
        record.reasons["dif"] = (
            f"No item has the same parameters, and at least {FEWEST_IN_A_GROUP} examinees, in two groups."
        )
    if drift["p"].is_null().all():
        record.reasons["drift"] = f"No item has the {FEWEST} examinees that a test of drift needs."
    return item_fit.tables() | {
        "q_validation": suggestions,
        "q_suggested": suggested,
        "dif": dif,
        "drift": drift,
    }


def _check_margins(population: Population, routing: Routing, record: ModelFit, seed: int) -> Tables:
    _progress("Checking the pairs of items")
    m2 = M2(population)
    together = margins.NO_MARGINS
    try:
        for place, of_stratum in enumerate(margins.by_stratum(population)):
            m2.add(place, of_stratum)
            routing.add_margins(place, of_stratum)
            together = together.plus(of_stratum)
        routed = routing.detected()
        pairs = Pairs(population, together).fit(record.alpha, routing.residual_variances if routed else None)
    except UnavailableError as error:
        record.reasons |= dict.fromkeys(("srmsr", "m2"), str(error))
        return {"item_pairs": NO_PAIRS}
    record.srmsr = pairs.srmsr
    record.srmsr_by_chance = pairs.by_chance
    record.pairs = pairs.pairs
    record.pairs_flagged = pairs.flagged
    if routed:
        text = (
            "Which items an examinee answered depends on their skills, as in a routed or adaptive test. "
            "M2, SRMSR and the pairs allow for that."
        )
        record.add_findings([note("routed_items", text)])
    try:
        overall = m2.routed_result(together, seed) if routed else m2.result()
        for name, value in overall._asdict().items():
            setattr(record, name, value)
    except UnavailableError as error:
        record.reasons["m2"] = str(error)
    return {"item_pairs": pairs.worst}


def _with_s_x2(item_fit: pl.DataFrame, population: Population, record: ModelFit) -> pl.DataFrame:
    if with_codes(record.findings, "routed_items"):
        tests = pl.DataFrame(schema=summed_scores.SCHEMA)
        record.reasons["s_x2"] = "The totals of a routed or adaptive test tell which items were given."
    elif (tests := summed_scores.s_x2_table(population)).is_empty():
        record.reasons["s_x2"] = (
            "Too few examinees answered one and the same set of items, or it is too short."
        )
    return item_fit.join(tests, ["group", "item"], "left", maintain_order="left").select(*ITEM_FIT.schema)


def _check_dimensions(cohort: Cohort, record: ModelFit, irt: bool) -> Tables:
    _progress("Comparing the skills with one ability")
    cohorts = [cohort]
    try:
        if not irt:
            raise UnavailableError("The comparison with one ability was switched off.")
        rival, estimate = ability.fit_ability(cohort)
        record.irt = IrtFit(**_criteria(rival, estimate.log_likelihood), converged=estimate.converged)
        record.ability = rival.compiled.description.skill_names[0]
        if not estimate.converged:
            text = "The IRT model has not converged, so its BIC is too high."
            record.add_findings([look("refits_not_converged", text)])
        cohorts.append(rival)
    except UnavailableError as error:
        record.reasons["irt"] = str(error)
    axes = [axis for fitted in cohorts for axis in ability.axes_of(fitted.compiled.description)]
    record.measures = [Measure(name=axis.name, scale=axis.scale, bin_width=axis.bin_width) for axis in axes]
    correlations, bins = ability.relate(list(map(sample_of, cohorts)), axes)
    return {"skill_correlations": correlations, "skill_bins": bins}
