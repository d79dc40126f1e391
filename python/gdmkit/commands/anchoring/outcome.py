"""What the link adds to an anchored fit's result: its error and its findings."""

from typing import Any

import numpy as np
import polars as pl

from gdmkit.base.engine import Floats
from gdmkit.base.findings import Finding, note
from gdmkit.base.problems import listing
from gdmkit.base.words import fold
from gdmkit.commands.anchoring.linked_mean import linked_means
from gdmkit.commands.anchoring.purification import Anchors
from gdmkit.commands.anchoring.rule import UNTESTED, drift_findings
from gdmkit.commands.fit_errors import WithErrors, tables_of
from gdmkit.data.cohort import Cohort
from gdmkit.design.compiled import Compiled
from gdmkit.design.description import Description
from gdmkit.measures.standard_errors import covariance_of, errors_from
from gdmkit.measures.standard_errors.expected import with_expected_errors
from gdmkit.measures.standard_errors.link_error import link_error
from gdmkit.measures.standard_errors.stored import common_errors, with_item_errors
from gdmkit.options.commands import FitOptions

_SHOWING_THE_PART = ("structure", "skills")


def linked(
    errors: WithErrors, anchors: Anchors, cohort: Cohort, parameters: Floats, options: FitOptions
) -> WithErrors:
    """`errors` take the anchors as exact."""
    base = anchors.base.description
    tables = errors.tables | {
        name: errors.tables[name].with_columns(link_se=pl.lit(None, pl.Float64)) for name in _SHOWING_THE_PART
    }
    description = errors.description
    findings = [*errors.findings, *drift_findings(anchors.table), *_untested(anchors, description)]
    if errors.of_items is not None:
        used = {fold(item.name) for item in description.items if item.anchored}
        wanted = {item.name for item in base.items if fold(item.name) in used}
        base = with_expected_errors(base, wanted, cohort.census)
        description = _with_errors_of(description, base)
        common = common_errors(base.items)
        covariance = errors.covariance or covariance_of(cohort, parameters, options.se_method)
        compiled = Compiled(description, like=cohort.compiled)
        link = link_error(covariance.information, compiled, common) if covariance else None
        of_items, inherited = errors.of_items, np.zeros((len(errors.of_items), common))
        if link:
            tables = with_link_error(tables, tables_of(cohort, parameters, errors_from(link.covariance)))
            of_items, inherited = of_items + link.covariance.of_items, link.inherited
        description = with_item_errors(description, cohort.compiled, parameters, of_items, inherited)
        findings += _taken_as_exact(description, all_of_them=link is None)
    findings += linked_means(Compiled(description, like=cohort.compiled), anchors, tables)
    return errors._replace(tables=tables, description=description, findings=findings)


def _with_errors_of(description: Description, base: Description) -> Description:
    errors = {fold(item.name): item.errors for item in base.items}
    items = [
        item.model_copy(update={"errors": errors[fold(item.name)]}) if item.anchored else item
        for item in description.items
    ]
    return description.model_copy(update={"items": items})


def with_link_error(tables: dict[str, Any], of_link: dict[str, Any]) -> dict[str, Any]:
    """The two calibrations are of different examinees, so their variances add."""
    tables = dict(tables)
    for name, part in of_link.items():
        if part is not None:
            link_se = pl.lit(part["se"])
            table = tables[name].with_columns(se=(pl.col("se") ** 2 + link_se.fill_null(0) ** 2).sqrt())
            if name in _SHOWING_THE_PART:
                table = table.with_columns(link_se=pl.when(pl.col("se").is_not_null()).then(link_se))
            tables[name] = table
    return tables


def _untested(anchors: Anchors, description: Description) -> list[Finding]:
    items = anchors.table.filter(reason=UNTESTED)["item"].to_list()
    if not items:
        return []
    why = "too few examinees answered them, or the fit has not converged"
    if description.facets:
        why = "a rating's drift may be its item's or its rater's, and `gdmkit diagnose` tests each rating"
    return [
        note("anchors_untested", f"The anchors {listing(items)} were not tested for drift: {why}.", items)
    ]


def _taken_as_exact(description: Description, all_of_them: bool) -> list[Finding]:
    items = [item.name for item in description.items if item.anchored and (all_of_them or not item.errors)]
    exact = [f"the anchors {listing(items)}"] if items else []
    if description.constraints.anchored_levels:
        exact.append("the anchored severities")
    if not exact:
        return []
    text = f"The standard errors take {' and '.join(exact)} as exact, since their errors are not known."
    return [note("link_error_unknown", text, items)]
