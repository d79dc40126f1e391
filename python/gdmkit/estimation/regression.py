"""A model with covariates has two forms.

In the *conditional* form, which is estimated, each group's distribution is that of an examinee at the
terms' centres, and the engine tilts it. In the *averaged* form, which is saved and which classifies, each
group's distribution is the mean of its examinees' priors, and the regression is only carried along. So
covariates enter nobody's result unless a command asks for the conditional form."""

from dataclasses import replace

import numpy as np

from gdmkit.base.engine import Floats
from gdmkit.base.errors import InputError
from gdmkit.base.findings import Finding, note
from gdmkit.data.cohort import Cohort
from gdmkit.data.covariates import with_values, without_covariates
from gdmkit.design.compiled import Compiled
from gdmkit.design.description import Description, Regression, Skill
from gdmkit.design.grids import takes_any_grid
from gdmkit.design.parameters import Variant
from gdmkit.design.regression import RegressionDesign
from gdmkit.estimation.integration import on_grid_of

_PROJECTION_STEPS = 20
_FARTHEST_MOVE = 15.0
"""Further out the items' intercepts could pass their limits."""
_EXACT = 1e-7


def refuse_unsuited(description: Description) -> None:
    if description.classes > 1 or not description.skills:
        raise InputError(
            "--covariate predicts traits and skills, and cannot take latent classes (--classes, or --model "
            "lca). Leave it out, or give a factor to --group."
        )
    if description.continuous and description.structure not in ("normal", "independent"):
        raise InputError(
            f"--covariate predicts the mean of a normal trait, and this model has --structure "
            f"{description.structure}. Use normal."
        )


def with_regression(cohort: Cohort) -> Cohort:
    """The examinees under the conditional model for the covariates that were read. It starts from what the
    model has of such a regression, and otherwise from coefficients of 0."""
    from gdmkit.data.terms import design_of

    description = cohort.compiled.description
    refuse_unsuited(description)
    design, findings = design_of(cohort)
    regression = None
    if design is None:
        cohort = cohort.changed(without_covariates)
    else:
        cohort, _ = with_values(cohort, design)
        regression = Regression.model_construct(**dict(design))
        if (saved := description.regression) and _names(saved) == _names(design):
            terms = [
                new.model_copy(update={"coefficients": old.coefficients})
                for new, old in zip(design.terms, saved.terms, strict=True)
            ]
            regression = regression.model_copy(update={"terms": terms})
            first = next(iter(saved.distributions.values()))
            groups = [
                group.model_copy(update={"classes": [saved.distributions.get(group.name, first)]})
                for group in description.groups
            ]
            description = description.model_copy(update={"groups": groups})
    compiled = Compiled(description.model_copy(update={"regression": regression}), like=cohort.compiled)
    return _with_findings(on_grid_of(cohort, compiled), findings)


def _names(design: RegressionDesign) -> list[str]:
    return [term.name for term in design.terms]


def conditional_form(description: Description) -> Description:
    """Of a model in its averaged form."""
    regression = description.regression
    assert regression is not None
    groups = [
        group.model_copy(update={"classes": [regression.distributions[group.name]]})
        for group in description.groups
    ]
    regression = regression.model_copy(update={"distributions": {}})
    return description.model_copy(update={"groups": groups, "regression": regression})


def averaged_form(cohort: Cohort, parameters: Floats) -> Description:
    """Of the cohort's model at these parameters. A model without covariates has only one form."""
    compiled = cohort.compiled
    description = compiled.described(parameters)
    if (regression := description.regression) is None or not description.conditional:
        return description
    zeros = [0.0] * len(description.skills)
    terms = [t.model_copy(update={"coefficients": zeros}) if t.withheld else t for t in regression.terms]
    distributions = {group.name: group.classes[0] for group in description.groups}
    groups = compiled.described(_fitted_to(compiled, parameters, mean_priors(cohort, parameters))).groups
    regression = regression.model_copy(update={"terms": terms, "distributions": distributions})
    return description.model_copy(update={"groups": groups, "regression": regression})


def mean_priors(cohort: Cohort, parameters: Floats) -> Floats:
    """Groups × profiles: the mean of the examinees' priors. A group with no examinees has its own."""
    compiled = cohort.compiled
    priors = compiled.priors(parameters)[:-1]
    if not compiled.description.conditional:
        return priors
    totals = cohort.patterns().prior_totals(compiled, parameters)[:-1]
    sizes = totals.sum(axis=1, keepdims=True)
    return np.where(sizes > 0, totals / np.maximum(sizes, 1e-300), priors)


def _fitted_to(compiled: Compiled, parameters: Floats, priors: Floats) -> Floats:
    """The parameters with each group's distribution as near to these as its family comes."""
    parameters = parameters.copy()
    lattice = compiled.lattice
    for group, prior in enumerate(priors):
        places = compiled.distribution(group, 0)
        if compiled.description.continuous:
            scores = np.array([points[lattice.level(k)] for k, points in enumerate(lattice.scores)])
            covariance = np.atleast_2d(np.cov(scores, aweights=prior, ddof=0))
            deviations = np.sqrt(covariance.diagonal())
            correlations = (covariance / np.outer(deviations, deviations))[np.tril_indices(len(scores), -1)]
            moments = np.concatenate([scores @ prior, deviations, correlations])
            parameters[places] = moments.clip(compiled.family.lower, compiled.family.upper)
        else:
            for _ in range(_PROJECTION_STEPS if compiled.family.names else 1):
                parameters = compiled.engine.update_group(parameters, group, prior * 1e6)
    return parameters


def at_origins(compiled: Compiled, parameters: Floats) -> Floats:
    """The parameters with each group's means moved to where the terms have their origins: the constants."""
    regression = compiled.description.regression
    assert regression is not None
    parameters = parameters.copy()
    if compiled.description.continuous:
        moves = compiled.coefficients(parameters) @ regression.origins
        for group in range(len(compiled.description.groups)):
            parameters[compiled.distribution(group, 0)][: len(moves)] += moves
    return parameters


def with_zero_constants(cohort: Cohort, parameters: Floats) -> tuple[Cohort, Floats, list[Finding]]:
    """The same estimate on the scale in which the reference group's constants are 0, where nothing else
    fixes a trait's origin. The search holds its mean at the terms' centres instead, since that is nearly
    independent of the coefficients and keeps the examinees in mid-grid. So the grid moves too."""
    compiled = cohort.compiled
    description = compiled.description
    if not (description.conditional and description.continuous):
        return cohort, parameters, []
    first = compiled.distribution(description.group_names.index(description.reference_group), 0).start
    means = slice(first, first + len(description.skills))
    held = compiled.lower[means] == compiled.upper[means]
    moves = -at_origins(compiled, parameters)[means] * held
    if not moves.any():
        return cohort, parameters, []
    findings = []
    if (moved := _moved(compiled, parameters, moves)) is None:
        moved = _with_origins_at_centres(compiled.described(parameters))
        text = "The constant holds at the covariates' means, since the items' scale cannot be moved to 0."
        findings.append(note("covariate_origin", text))
    cohort = on_grid_of(cohort, Compiled(moved))
    return cohort, cohort.compiled.parameters, findings


def _with_origins_at_centres(description: Description) -> Description:
    regression = description.regression
    assert regression is not None
    terms = [term.model_copy(update={"origin": term.centre}) for term in regression.terms]
    return description.model_copy(update={"regression": regression.model_copy(update={"terms": terms})})


def _moved(compiled: Compiled, parameters: Floats, moves: Floats) -> Description | None:
    """The same model with `moves` added to the traits. None if a constraint on the intercepts forbids it."""
    if not takes_any_grid(compiled.description) or np.abs(moves).max() > _FARTHEST_MOVE:
        return None
    moved = parameters.copy()
    intercepts = [
        (variant.intercepts(0), _moved_intercepts(compiled, variant, parameters, moves))
        for variant in compiled.items.variants
    ]
    for places, values in intercepts:
        moved[places] = values
    gaps = [np.abs(moved[places] - values).max(initial=0) for places, values in intercepts]
    gaps += [abs(sum(w * moved[i] for i, w in terms) - value) for terms, value in compiled.items.equalities]
    gaps.append(np.abs(moved - parameters)[compiled.lower == compiled.upper].max())
    if max(gaps) > _EXACT:
        return None
    for group in range(len(compiled.description.groups)):
        moved[compiled.distribution(group, 0)][: len(moves)] += moves
    skills = [
        Skill(name=skill.name, levels=[level + move for level in skill.levels])
        for skill, move in zip(compiled.description.skills, moves.tolist(), strict=True)
    ]
    return compiled.described(moved).model_copy(update={"skills": skills})


def _moved_intercepts(compiled: Compiled, variant: Variant, parameters: Floats, moves: Floats) -> Floats:
    """Every predictor of a trait's item is linear in the trait, so its intercepts can take up the move."""
    design = variant.design
    values = parameters[variant.indices[0]]
    cells = design.cell.reshape([compiled.lattice.shape[k] for k in design.skills])

    def predictors(cell: int) -> Floats:
        return np.asarray(design.regressors[cell, :, : len(values)] @ values + design.constant[cell])

    change = np.zeros(design.constant.shape[1])
    for axis, k in enumerate(design.skills):
        highest, grid = cells.take(-1, axis).ravel()[0], compiled.lattice.scores[k]
        change -= moves[k] * (predictors(highest) - predictors(cells.ravel()[0])) / (grid[-1] - grid[0])
    of_intercepts = design.regressors[cells.ravel()[0]][:, design.intercepts]
    return np.asarray(values[design.intercepts] + np.linalg.lstsq(of_intercepts, change)[0])


def under_group_prior(compiled: Compiled) -> Compiled:
    """A saved model, for a command that reads no covariates and gives nobody a result."""
    description = compiled.description
    if description.rule.scoring_prior != "covariates":
        return compiled
    rule = description.rule.model_copy(update={"scoring_prior": "group"})
    return Compiled(description.model_copy(update={"rule": rule}), like=compiled)


def covariates_to_score_with(description: Description) -> list[str]:
    by_covariates = description.rule.scoring_prior == "covariates"
    return description.regression.columns if description.regression and by_covariates else []


def for_scoring(cohort: Cohort) -> Cohort:
    """New examinees under the form of a saved model that its scoring prior asks for."""
    description = cohort.compiled.description
    if not (description.regression and covariates_to_score_with(description)):
        return cohort
    cohort, findings = with_values(cohort, description.regression)
    compiled = Compiled(conditional_form(description), like=cohort.compiled)
    return _with_findings(on_grid_of(cohort, compiled), findings)


def _with_findings(cohort: Cohort, findings: list[Finding]) -> Cohort:
    return replace(cohort, census=replace(cohort.census, findings=[*cohort.census.findings, *findings]))
