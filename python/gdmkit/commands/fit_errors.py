"""A fit's tables with their standard errors: by the sandwich or its like, or by the bootstrap."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from gdmkit.base.engine import Floats
from gdmkit.base.findings import Finding
from gdmkit.commands.bootstrap import bootstrap
from gdmkit.data.cohort import Cohort
from gdmkit.design.compiled import Compiled
from gdmkit.design.description import Description
from gdmkit.estimation.regression import at_origins, averaged_form
from gdmkit.measures.regression import population_rows, population_variances, regression_table
from gdmkit.measures.standard_errors import (
    Covariance,
    Errors,
    fitted_indices,
    standard_errors,
    withheld_findings,
)
from gdmkit.measures.standard_errors.derived import share_variances
from gdmkit.measures.standard_errors.stored import with_item_errors
from gdmkit.options.commands import FitOptions
from gdmkit.results import parameter_tables
from gdmkit.results.item_probabilities import item_probabilities_table
from gdmkit.results.summary import Summary


class WithErrors(NamedTuple):
    indices: pl.DataFrame
    """Without their intervals."""
    tables: dict[str, Any]
    """The frames of the parameters, by their names in a `Fit`."""
    description: Description
    findings: list[Finding]
    covariance: Covariance | None = None
    """None without standard errors, and from the bootstrap."""
    of_items: Floats | None = None
    """The covariance of the engine's item parameters, by either method."""


def with_errors(
    cohort: Cohort,
    parameters: Floats,
    description: Description,
    indices: pl.DataFrame,
    options: FitOptions,
    summary: Summary,
) -> WithErrors:
    """The summary is told the methods."""
    if options.bootstrap:
        with summary.seconds.phase("bootstrap", "Bootstrapping"):
            refits = bootstrap(cohort, parameters, options)
        summary.intervals = summary.standard_errors = refits.method
        tables = refits.with_errors(tables_of(cohort, parameters, None))
        tables["profiles"] = parameter_tables.profiles_with_errors(
            cohort.compiled, parameters, refits.share_variances
        )
        if (covariance := refits.item_covariance) is not None:
            description = with_item_errors(description, cohort.compiled, parameters, covariance)
        return WithErrors(refits.indices(indices), tables, description, refits.findings, None, covariance)

    # Under --no-se the intervals still need the parameters' covariance, though a rougher one will do.
    phase = ("standard_errors", "Computing the standard errors") if options.se else ("score",)
    with summary.seconds.phase(*phase):
        errors = standard_errors(cohort, parameters, options.se_method, quickly=not options.se)
        indices = fitted_indices(indices, errors)
        if errors is None:
            summary.intervals = "none"
            return WithErrors(
                indices, tables_of(cohort, parameters, None), description, withheld_findings(options.se)
            )
        summary.intervals = errors.interval_method
        if not options.se:
            return WithErrors(indices, tables_of(cohort, parameters, None), description, errors.findings)
        summary.standard_errors = errors.method
        description = with_item_errors(description, cohort.compiled, parameters, errors.covariance.of_items)
        tables, of_items = tables_of(cohort, parameters, errors), errors.covariance.of_items
        return WithErrors(indices, tables, description, errors.findings, errors.covariance, of_items)


def tables_of(cohort: Cohort, parameters: Floats, errors: Errors | None) -> dict[str, Any]:
    compiled = cohort.compiled
    covariance = errors.covariance if errors else None
    of_items = {
        "items": parameter_tables.items_table(compiled, parameters, errors),
        "item_probabilities": item_probabilities_table(compiled, parameters, covariance),
    }
    if compiled.description.conditional:
        return of_items | _conditional_tables(cohort, parameters, errors)
    of_shares = share_variances(covariance) if covariance else None
    return of_items | {
        "profiles": parameter_tables.profiles_with_errors(compiled, parameters, of_shares),
        "skills": parameter_tables.skills_table(compiled, parameters, errors),
        "structure": parameter_tables.structure_table(compiled, parameters, errors),
    }


def _conditional_tables(cohort: Cohort, parameters: Floats, errors: Errors | None) -> dict[str, Any]:
    compiled = cohort.compiled
    averaged = Compiled(averaged_form(cohort, parameters), like=compiled)
    variances = population_variances(errors.covariance) if errors else None
    structure = parameter_tables.structure_table(compiled, at_origins(compiled, parameters), errors)
    of_rates = None
    if compiled.description.continuous:
        structure = pl.concat([structure, population_rows(averaged, variances)])
    elif errors and variances is not None:
        of_rates = replace(errors, rates=np.where(variances > 0.25, np.nan, variances))
    return {
        "skills": parameter_tables.skills_table(averaged, averaged.parameters, of_rates),
        "structure": structure,
        "regression": regression_table(compiled, parameters, errors.covariance if errors else None),
    }
