"""`growth`: who learnt what between occasions, net of misclassification. See docs/growth.md."""

import logging
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gdmkit.base import engine
from gdmkit.base.engine import Floats
from gdmkit.base.errors import GdmkitError, InputError
from gdmkit.base.findings import Finding, announce, concern, look, note
from gdmkit.base.gate import enforce
from gdmkit.base.problems import listing
from gdmkit.base.tables import GROWTH_ITEMS
from gdmkit.commands.growth.examinees import examinee_table
from gdmkit.commands.growth.grid import Arrangement, arrange
from gdmkit.commands.growth.groups import Grouping, grouping_of
from gdmkit.commands.growth.models import ChainModel, GrowthModel, JointModel
from gdmkit.commands.growth.moments import Layout
from gdmkit.commands.growth.result import Growth, GrowthRecord
from gdmkit.commands.growth.students import Students, read_occasions
from gdmkit.commands.growth.tables import population_tables
from gdmkit.commands.growth.units import crossing_of
from gdmkit.commands.model import Model, ModelLike, as_model
from gdmkit.commands.scoring import input_records
from gdmkit.data.small_groups import under_min_unit
from gdmkit.design.compiled import Compiled
from gdmkit.estimation.refits import frozen
from gdmkit.io.audit import Call
from gdmkit.io.folder import reserved
from gdmkit.options.calls import call_of
from gdmkit.options.declaration import taking_model_and
from gdmkit.options.growing import GrowthOptions
from gdmkit.options.spec import settings
from gdmkit.results.model_findings import for_scoring
from gdmkit.results.parameter_tables import items_table

__all__ = ["Growth", "growth"]

log = logging.getLogger("gdmkit")

F = TypeVar("F", bound=Callable[..., Any])


def _also_one_by_one(function: F) -> F:
    """The occasions may follow the model as they do on the command line, and not only as a list."""

    @wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        if len(arguments) > 2:
            arguments = (arguments[0], list(arguments[1:]))
        return function(*arguments, **keywords)

    return cast(F, call)


@_also_one_by_one
@taking_model_and(GrowthOptions)
def growth(model: ModelLike, options: GrowthOptions) -> Growth:
    """Estimate the transitions between levels of each skill, or the change in each trait, over occasions.

    `responses` is a list with a file or a frame for each occasion, in order, and examinees are paired by ID.
    The other keywords are the options of `gdmkit growth`; `out` is a folder to write.
    """
    model = as_model(model)
    _vet(model._compiled, options)
    call = call_of("growth", options, model=model._path)
    also = [GROWTH_ITEMS.name] if options.refit_items else []
    with reserved(options.out, call, also), engine.threads(options.threads):
        result = _growth(model, options, call)
        enforce(options.fail_on, result.findings)
        if options.out is not None:
            result.write(options.out)
    return result


def _vet(compiled: Compiled, options: GrowthOptions) -> None:
    description = compiled.description
    if len(options.responses) < 2:
        raise InputError("Name a response file for each occasion, two or more, the earliest first.")
    if description.classes > 1 or not description.skills:
        raise InputError("`growth` takes no model with latent classes. Fit one of skills or of traits.")
    if 0 < len(compiled.traits) < len(description.skills):
        raise InputError("`growth` takes no model that mixes skills and traits. Fit them apart.")


def _growth(model: Model, options: GrowthOptions, call: Call) -> Growth:
    log.info("Reading the responses")
    cohorts, findings = read_occasions(under_min_unit(model._compiled, options), options)
    compiled = cohorts[0].compiled
    description = compiled.description
    students = Students(cohorts)
    grouping = grouping_of(students, cohorts[0].census, description.min_unit)
    crossings = [crossing_of(students, names, description.min_unit) for names in options.crossings]
    measured = _measured(compiled, students.answered)
    if options.refit_items:
        _refuse_unlinked(compiled, students.answered)
    examinees = sum(int(np.count_nonzero(members.weights)) for members in grouping.fitted)
    arrangement = arrange(cohorts, len(grouping.fitted), examinees)
    findings += [*students.findings, *grouping.findings, *(f for of in crossings for f in of.findings)]
    findings += [finding for finding in for_scoring(model._compiled) if finding.severity != "note"]
    findings = announce([*findings, *_design_findings(arrangement, students, measured)])
    enforce(options.fail_on, findings)

    log.info("Estimating the distribution over the occasions")
    fitted, run, iterations = _fit(arrangement, grouping, options)
    parameters = run.parameters
    log.info("Computing the standard errors")
    transitions, changes, about_errors = population_tables(fitted, parameters, grouping, crossings, measured)
    log.info("Scoring the examinees")
    distributions = [fitted.distribution(parameters, group) for group in range(len(fitted.groups))]
    of_one_group = (fitted.free_parameters - fitted.free_items.sum()) / len(fitted.groups)
    priors = grouping.priors(distributions, of_one_group, description.rule.scoring_prior == "pooled")
    items = fitted.items(parameters)
    records = [record for cohort in cohorts[:-1] for record in input_records(cohort.census, GrowthOptions())]
    records += input_records(cohorts[-1].census, options, model=model._path)
    call.note_hashes(records)
    summary = GrowthRecord(
        findings=findings,
        model=description.model,
        distribution="joint" if arrangement.joint else "markov",
        occasions=len(cohorts),
        examinees=examinees,
        log_likelihood=run.log_likelihood,
        parameters=fitted.free_parameters,
        iterations=iterations,
        converged=run.converged,
        settings=settings(options),
        inputs=records,
    )
    summary.add_findings([*_convergence_findings(run), *about_errors])
    return Growth(
        summary,
        transitions,
        changes,
        examinee_table(fitted.layout, priors, items, measured),
        _items(fitted.compiled, items.parameters) if options.refit_items else None,
        call,
    )


def _fit(
    arrangement: Arrangement, grouping: Grouping, options: GrowthOptions
) -> tuple[GrowthModel, engine.Em, int]:
    """The model, its last run, and the iterations of all its runs."""
    description, joint, spread = arrangement
    kind = JointModel if joint else ChainModel
    compiled = Compiled(frozen(description))
    layout = Layout(compiled.lattice, len(options.responses), spread is not None)
    fitted = kind(compiled, layout, grouping.fitted, spread)
    run = fitted.maximise(options.tolerance, options.max_iterations)
    if not np.isfinite(run.log_likelihood):
        raise GdmkitError(f"The fit could not begin: {run.stalled}.")
    if not options.refit_items:
        return fitted, run, run.iterations
    refitted = kind(Compiled(description), layout, grouping.fitted, spread)
    refitted.go_on_from(fitted, run.parameters)
    second = refitted.maximise(options.tolerance, options.max_iterations)
    return refitted, second, run.iterations + second.iterations


def _items(compiled: Compiled, parameters: Floats) -> pl.DataFrame:
    return items_table(compiled, parameters, None).drop("se")


def _needs(compiled: Compiled) -> NDArray[np.bool_]:
    """Slots × skills."""
    skills = range(len(compiled.description.skills))
    return np.array([[k in slot.variant.design.skills for k in skills] for slot in compiled.slots])


def _measured(compiled: Compiled, answered: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Occasions × skills: whether an item that needs the skill was answered."""
    return np.asarray(answered @ _needs(compiled))


def _refuse_unlinked(compiled: Compiled, answered: NDArray[np.bool_]) -> None:
    """Free items hold the occasions on one scale only through those that they share, or that are anchored."""
    anchored = np.array([slot.variant.item.anchored for slot in compiled.slots])
    for name, needs in zip(compiled.description.skill_names, _needs(compiled).T, strict=True):
        given = answered[(answered & needs).any(axis=1)] & needs
        given[:, anchored] = given[:, anchored].any(axis=1, keepdims=True)
        if len(given) and not np.linalg.matrix_power(given @ given.T, len(given)).all():
            raise InputError(
                f"The occasions share no item of {listing([name])}, so refitted items could not tell growth "
                "from an easier form. Leave out --refit-items."
            )


def _design_findings(
    arrangement: Arrangement, students: Students, measured: NDArray[np.bool_]
) -> list[Finding]:
    findings = []
    if not arrangement.joint:
        text = (
            "The joint distribution over the occasions is too large for these data, so it is taken to be a "
            "Markov chain: each skill's level depends only on its own level at the occasion before."
        )
        findings.append(note("markov_chain", text))
    names = arrangement.description.skill_names
    if lacking := [
        name for name, by_occasion in zip(names, measured.T, strict=True) if not by_occasion.all()
    ]:
        text = f"At some occasion no item measures {listing(lacking)}, so the figures that need it are empty."
        findings.append(look("skill_not_measured", text, lacking))
    seen = students.seen[students.weights > 0]
    if partly := int((~seen.all(axis=1)).sum()):
        text = (
            f"{partly:,} of the {len(seen):,} examinees missed an occasion. They count, on the assumption "
            "that their absence tells nothing beyond their other responses."
        )
        if partly > len(seen) / 2:
            findings.append(look("few_paired", f"{text} Check that the files write the IDs alike."))
        else:
            findings.append(note("missed_occasions", text))
    return findings


def _convergence_findings(run: engine.Em) -> list[Finding]:
    if run.converged:
        return []
    remedy = f"It stalled: {run.stalled}." if run.stalled else "Raise --max-iterations."
    return [concern("not_converged", f"The fit has not converged. {remedy}")]
