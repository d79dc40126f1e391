"""A fit's tables with their standard errors: by the sandwich or its like, or by the bootstrap."""

from typing import NamedTuple

import polars as pl

from gdmkit.base.engine import Floats
from gdmkit.base.findings import Finding
from gdmkit.commands.bootstrap import bootstrap
from gdmkit.data.cohort import Cohort
from gdmkit.design.description import Description
from gdmkit.measures.standard_errors import Errors, fitted_indices, standard_errors, withheld_findings
from gdmkit.measures.standard_errors.stored import with_item_errors
from gdmkit.options.commands import FitOptions
from gdmkit.results import parameter_tables
from gdmkit.results.summary import Summary


class WithErrors(NamedTuple):
    indices: pl.DataFrame
    """Without their intervals."""
    tables: dict[str, pl.DataFrame]
    """`items`, `skills` and `structure`."""
    description: Description
    findings: list[Finding]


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
        tables = _tables(cohort, parameters, None)
        tables = {name: refits.parameters(name, table) for name, table in tables.items()}
        if (covariance := refits.item_covariance) is not None:
            description = with_item_errors(description, cohort.compiled, parameters, covariance)
        return WithErrors(refits.indices(indices), tables, description, refits.findings)

    # Under --no-se the intervals still need the parameters' covariance, though a rougher one will do.
    phase = ("standard_errors", "Computing the standard errors") if options.se else ("score",)
    with summary.seconds.phase(*phase):
        errors = standard_errors(cohort, parameters, options.se_method, quickly=not options.se)
        indices = fitted_indices(indices, errors)
        if errors is None:
            summary.intervals = "none"
            return WithErrors(
                indices, _tables(cohort, parameters, None), description, withheld_findings(options.se)
            )
        summary.intervals = errors.interval_method
        if not options.se:
            return WithErrors(indices, _tables(cohort, parameters, None), description, errors.findings)
        summary.standard_errors = errors.method
        description = with_item_errors(description, cohort.compiled, parameters, errors.covariance.of_items)
        return WithErrors(indices, _tables(cohort, parameters, errors), description, errors.findings)


def _tables(cohort: Cohort, parameters: Floats, errors: Errors | None) -> dict[str, pl.DataFrame]:
    return {
        "items": parameter_tables.items_table(cohort.compiled, parameters, errors),
        "skills": parameter_tables.skills_table(cohort.compiled, parameters, errors),
        "structure": parameter_tables.structure_table(cohort.compiled, parameters, errors),
    }
