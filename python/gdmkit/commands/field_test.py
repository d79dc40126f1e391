"""Calibrates field-test items after the others, with those held fixed.

In one joint fit a poor new item would pull the operational items, and with them everybody's score."""

import logging

import polars as pl

from gdmkit.base.findings import look
from gdmkit.commands.anchoring.outcome import with_link_error
from gdmkit.commands.fit_errors import WithErrors
from gdmkit.data.cohort import Cohort, recast
from gdmkit.data.unscored import of_unscored
from gdmkit.design.compiled import Compiled
from gdmkit.design.description import Description
from gdmkit.design.starts import Starts
from gdmkit.design.unscored import rules_among, unscored_items
from gdmkit.estimation.refits import frozen, refit
from gdmkit.estimation.schedule import SearchOptions
from gdmkit.measures.sample_sizes import with_sample_sizes
from gdmkit.measures.standard_errors import Errors, errors_from, standard_errors
from gdmkit.measures.standard_errors.link_error import link_error
from gdmkit.measures.standard_errors.stored import common_errors, with_item_errors
from gdmkit.options.commands import FitOptions
from gdmkit.results.item_probabilities import item_probabilities_table
from gdmkit.results.parameter_tables import items_table
from gdmkit.results.remarks import estimate_findings
from gdmkit.results.slopes import slope_findings


def with_field_test(fitted: WithErrors, whole: Cohort, options: FitOptions) -> WithErrors:
    """The fit of the operational items, with the others of `whole` added to its model and its tables."""
    unscored = set(unscored_items(whole.compiled, whole.census.coding.unscored))
    logging.getLogger("gdmkit").info("Calibrating the unscored items")
    cohort = recast(whole, Compiled(_draft(fitted.description, whole.compiled, unscored)))
    start = Starts(cohort.compiled, cohort.counts()).draw(None)
    search = SearchOptions(tolerance=options.tolerance, max_iterations=options.max_iterations)
    estimate = refit(cohort, start, search)
    calibrated = with_sample_sizes(cohort.compiled.described(estimate.parameters), cohort)
    rules = {key: getattr(whole.compiled.description.constraints, key) for key in ("fixed", "equal", "free")}
    description = _joined(fitted.description, calibrated, unscored).model_copy(
        update={"constraints": fitted.description.constraints.model_copy(update=rules)}
    )

    # The errors are those of all the items together, so that they include that of the scale and of any link.
    compiled = Compiled(description)
    cohort = recast(whole, compiled)
    parameters = compiled.parameters
    errors = standard_errors(cohort, parameters, options.se_method, quickly=False) if options.se else None
    tables = _tables(compiled, errors)
    if errors:
        of_items, inherited = errors.covariance.of_items, None
        if link := link_error(errors.covariance.information, compiled, common_errors(description.items)):
            tables = with_link_error(tables, _tables(compiled, errors_from(link.covariance)))
            of_items, inherited = of_items + link.covariance.of_items, link.inherited
        with_errors = with_item_errors(description, compiled, parameters, of_items, inherited)
        description = _joined(description, with_errors, unscored)
    findings = [*slope_findings(cohort, description, parameters), *estimate_findings(cohort, parameters)]
    findings = of_unscored(findings, unscored)
    if not estimate.converged:
        text = "The unscored items have not converged. Raise --max-iterations."
        findings.append(look("refits_not_converged", text))
    return fitted._replace(
        description=description,
        tables=fitted.tables | {name: _merged(fitted.tables[name], table) for name, table in tables.items()},
        findings=[*fitted.findings, *findings],
    )


def _tables(compiled: Compiled, errors: Errors | None) -> dict[str, pl.DataFrame | None]:
    covariance = errors.covariance if errors else None
    return {
        "items": items_table(compiled, compiled.parameters, errors),
        "item_probabilities": item_probabilities_table(compiled, compiled.parameters, covariance),
    }


def _draft(fitted: Description, whole: Compiled, unscored: set[str]) -> Description:
    """All the items, of which only the unscored are free."""
    held = frozen(fitted)
    constraints = whole.description.constraints
    rules = {key: rules_among(getattr(constraints, key), whole, unscored) for key in ("fixed", "free")}
    means = {"mean_slope": None, "mean_intercept": None, "anchored_levels": held.constraints.anchored_levels}
    draft = _joined(held, whole.description, unscored)
    return draft.model_copy(update={"constraints": constraints.model_copy(update={**rules, **means})})


def _joined(operational: Description, whole: Description, unscored: set[str]) -> Description:
    """The first model with the unscored items of the second, and any raters that only they have."""
    kept = {item.name: item for item in operational.items}
    items = [item if item.name in unscored else kept[item.name] for item in whole.items]
    facets = {facet: levels | operational.facets[facet] for facet, levels in whole.facets.items()}
    return operational.model_copy(update={"items": items, "ratings": whole.ratings, "facets": facets})


def _merged(operational: pl.DataFrame | None, whole: pl.DataFrame | None) -> pl.DataFrame | None:
    """The first table's rows, and the second's for other items, in the order of the second."""
    if operational is None or whole is None:
        return whole
    added = whole.join(operational, "item", "anti", maintain_order="left")
    order = pl.Enum(whole["item"].unique(maintain_order=True))
    return pl.concat([operational, added], how="diagonal").sort(
        pl.col("item").cast(order), maintain_order=True
    )
