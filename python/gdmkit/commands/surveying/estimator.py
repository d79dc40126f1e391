"""The population under one set of weights after another: the full sample's, a replicate's or a draw's."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from gdmkit.base.engine import Floats
from gdmkit.base.errors import InputError
from gdmkit.base.problems import listing
from gdmkit.data.cohort import Cohort, recast, sample_of
from gdmkit.data.describe import groups_of
from gdmkit.data.shards import Local
from gdmkit.data.small_groups import refuse_too_few, small_groups
from gdmkit.design.compiled import Compiled
from gdmkit.design.description import Description
from gdmkit.estimation.integration import on_grid_of
from gdmkit.estimation.refits import frozen, refit, regrouped
from gdmkit.estimation.regression import with_regression, with_zero_constants
from gdmkit.estimation.schedule import SearchOptions


class Estimated(NamedTuple):
    cohort: Cohort
    """With the weights, and under the model, that the parameters belong to."""
    parameters: Floats
    converged: bool
    log_likelihood: float

    @property
    def description(self) -> Description:
        return self.cohort.compiled.described(self.parameters)


def with_frozen_items(cohort: Cohort) -> Cohort:
    """The responses under the model's items, with a distribution to estimate for each of their groups."""
    fitted = cohort.compiled.description
    refuse_too_few(cohort)
    present = {group.name for group in groups_of(cohort.census, 1)}
    small = small_groups(cohort.census, fitted.min_unit)
    if any(item.by_group for item in fitted.items) and present.difference(small) != set(
        fitted.group_names
    ).difference(small):
        raise InputError(
            f"The model gives the groups {listing(fitted.group_names)} item parameters of their own, but "
            f"the responses have the groups {listing(sorted(present))}. Give --group the column of "
            "the fit."
        )
    description = frozen(regrouped(cohort))
    # Frozen items need no reference group, but the regression's constant is that of one.
    if fitted.reference_group in description.group_names:
        constraints = description.constraints.model_copy(update={"reference_group": fitted.reference_group})
        description = description.model_copy(update={"constraints": constraints})
    return _with_covariates(cohort, description)


def with_free_items(cohort: Cohort) -> Cohort:
    """The responses under the model as it was fitted: its groups, constraints, anchors and covariates."""
    return _with_covariates(cohort, regrouped(cohort))


def _with_covariates(cohort: Cohort, description: Description) -> Cohort:
    """With a regression on those that were read, if any."""
    description = description.model_copy(update={"coding": cohort.census.coding})
    if sample_of(cohort).covariate_rows is None:
        return recast(cohort, Compiled(description.model_copy(update={"regression": None})))
    return with_regression(recast(cohort, Compiled(description)))


@dataclass
class Estimator:
    """Each fit starts from the full sample's."""

    population: Cohort
    """From `with_frozen_items`."""
    calibration: Cohort | None
    """The same examinees from `with_free_items`, if the items are refitted."""
    search: SearchOptions
    counts: Floats
    """The examinees that each row adds."""
    _of_population: Floats | None = None
    _of_calibration: Floats | None = None

    def with_items_held(self, weights: Floats) -> Estimated:
        estimated = self._fit(self.population, weights, self._of_population)
        if self._of_population is None:
            self._of_population = estimated.parameters
        return estimated

    def with_items_refitted(self, weights: Floats) -> Estimated:
        """The fit's own model gives the items, on its own scale. The population then follows under those."""
        assert self.calibration is not None
        calibrated = self._fit(self.calibration, weights, self._of_calibration)
        if self._of_calibration is None:
            self._of_calibration = calibrated.parameters
        cohort, parameters, _ = with_zero_constants(calibrated.cohort, calibrated.parameters)
        calibrated = calibrated._replace(cohort=cohort, parameters=parameters)
        if self.is_the_fits_population:
            return calibrated
        compiled = self.population.compiled
        items = frozen(calibrated.description)
        start = compiled.described(
            compiled.parameters if self._of_population is None else self._of_population
        )
        by_group = set(start.group_names)
        kept = [
            item.model_copy(update={"by_group": {g: v for g, v in item.by_group.items() if g in by_group}})
            for item in items.items
        ]
        compiled = Compiled(start.model_copy(update={"items": kept, "facets": items.facets}), like=compiled)
        estimated = self._fit(on_grid_of(self.population, compiled), weights, None)
        return estimated._replace(converged=calibrated.converged and estimated.converged)

    @property
    def is_the_fits_population(self) -> bool:
        """Whether the survey has the groups and the covariates of the model's own fit."""
        assert self.calibration is not None
        one, other = (
            _predictors(cohort.compiled.description) for cohort in (self.population, self.calibration)
        )
        return one == other

    def _fit(self, cohort: Cohort, weights: Floats, start: Floats | None) -> Estimated:
        scaled = weights * (cohort.census.examinees / (weights @ self.counts))
        cohort = replace(cohort, shards=Local(replace(sample_of(cohort), weights=scaled)))
        estimate = refit(cohort, cohort.compiled.parameters if start is None else start, self.search)
        return Estimated(cohort, estimate.parameters, estimate.converged, estimate.log_likelihood)


def _predictors(description: Description) -> tuple[object, ...]:
    terms = description.regression.terms if description.regression else []
    column = description.coding.group if len(description.groups) > 1 else None
    return column and column.casefold(), description.group_names, [term.name for term in terms]
