"""What `--covariate` adds to a fit's result. The rest is made under the averaged form of its model."""

import logging
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import polars as pl

from gdmkit.base.engine import Floats
from gdmkit.base.findings import Finding, look
from gdmkit.base.problems import listing
from gdmkit.commands.bootstrap import Bootstrap, resampled
from gdmkit.commands.fit_errors import WithErrors, tables_of
from gdmkit.data.cohort import Cohort
from gdmkit.data.covariates import without_covariates
from gdmkit.data.psus import groups_in_one_psu, psu_labels
from gdmkit.design.compiled import Compiled
from gdmkit.design.description import Description, Rule
from gdmkit.estimation.integration import on_grid_of
from gdmkit.estimation.refits import refit
from gdmkit.estimation.regression import averaged_form, conditional_form, with_zero_constants
from gdmkit.estimation.schedule import SearchOptions
from gdmkit.measures.regression import with_inference
from gdmkit.measures.standard_errors import fitted_indices, standard_errors, withheld_findings
from gdmkit.measures.standard_errors.stored import with_item_errors
from gdmkit.options.commands import FitOptions
from gdmkit.results.summary import Summary
from gdmkit.results.text import IS_TETRACHORIC

if TYPE_CHECKING:
    from gdmkit.commands.anchoring.purification import Anchors


class Conditional(NamedTuple):
    """The model that was estimated."""

    cohort: Cohort
    parameters: Floats

    @property
    def rule(self) -> Rule:
        return self.cohort.compiled.description.rule

    @property
    def classifies(self) -> bool:
        return self.rule.scoring_prior == "covariates"

    def averaged(self) -> Cohort:
        """The examinees under the averaged form, whose compiled parameters are the estimate."""
        description = averaged_form(self.cohort, self.parameters)
        if self.classifies:
            rule = self.rule.model_copy(update={"scoring_prior": "group"})
            description = description.model_copy(update={"rule": rule})
        cohort = self.cohort if self.classifies else self.cohort.changed(without_covariates)
        return on_grid_of(cohort, Compiled(description, like=self.cohort.compiled))

    def for_scoring(self, averaged: Cohort, saved: Description) -> tuple[Cohort, Floats] | None:
        """The examinees and the parameters under the saved model's conditional form, if that classifies."""
        if not self.classifies:
            return None
        compiled = Compiled(conditional_form(self.with_rule(saved)), like=averaged.compiled)
        return on_grid_of(averaged, compiled), compiled.parameters

    def with_rule(self, description: Description) -> Description:
        return description.model_copy(update={"rule": self.rule})


def with_regression_errors(
    averaged: WithErrors,
    conditional: Conditional,
    indices: pl.DataFrame,
    anchors: "Anchors | None",
    options: FitOptions,
    summary: Summary,
) -> WithErrors:
    """The items, the structure, the rates and the regression take their errors from the conditional model.
    The indices and the profiles keep those of the averaged one, which classified."""
    cohort, parameters = conditional
    # A region of indifference would leave its examinees out of the terms that give the rates' errors.
    rule = conditional.rule if conditional.classifies else Rule()
    cohort = on_grid_of(
        cohort, Compiled(cohort.compiled.description.model_copy(update={"rule": rule}), like=cohort.compiled)
    )
    wanted = options.se and not options.bootstrap
    result = averaged._replace(covariance=None, of_items=None)
    with summary.seconds.phase("standard_errors" if options.se else "score"):
        errors = None
        if wanted or conditional.classifies:
            errors = standard_errors(cohort, parameters, options.se_method, quickly=not wanted)
        if conditional.classifies:
            result = result._replace(indices=fitted_indices(indices, errors))
            summary.intervals = errors.interval_method if errors else "none"
        if wanted:
            summary.standard_errors = errors.method if errors else None
            kept = [finding for finding in averaged.findings if finding.code != "empty_errors"]
            result = result._replace(findings=kept + (errors.findings if errors else withheld_findings(True)))
        if wanted and errors:
            result = result._replace(covariance=errors.covariance, of_items=errors.covariance.of_items)
        result = result._replace(tables=tables_of(cohort, parameters, errors if wanted else None))
    if options.bootstrap:
        with summary.seconds.phase("bootstrap"):
            refits = _bootstrap(cohort, parameters, options)
        result = result._replace(tables=refits.with_errors(result.tables), of_items=refits.item_covariance)
    if result.of_items is not None:
        description = with_item_errors(result.description, cohort.compiled, parameters, result.of_items)
        result = result._replace(description=description)
    if anchors:
        from gdmkit.commands.anchoring.outcome import linked

        with summary.seconds.phase("standard_errors"):
            result = linked(result, anchors, cohort, parameters, options)._replace(findings=result.findings)
    tables = _merged(averaged.tables, result.tables, cohort)
    findings = list(dict.fromkeys(result.findings))
    if result.of_items is not None:
        findings += _undetermined(tables["regression"], cohort.compiled.description)
    return result._replace(
        tables=tables, findings=findings, description=conditional.with_rule(result.description)
    )


def _merged(averaged: dict[str, Any], conditional: dict[str, Any], cohort: Cohort) -> dict[str, Any]:
    description, psus = cohort.compiled.description, psu_labels(cohort)
    assert description.regression is not None
    df = None if psus is None else max(len(psus) - 1, 1)
    structure = [
        conditional["structure"].filter(~IS_TETRACHORIC),
        averaged["structure"].filter(IS_TETRACHORIC),
    ]
    tables = averaged | conditional
    tables["structure"] = pl.concat(structure)
    tables["regression"] = with_inference(conditional["regression"], description.regression, df)
    if description.rule.indifference:
        tables["skills"] = averaged["skills"]
    return tables


def _undetermined(table: pl.DataFrame, description: Description) -> list[Finding]:
    regression = description.regression
    assert regression is not None
    terms = {
        t.name: t.covariate for t in regression.terms if not (t.withheld or t.name in regression.in_one_psu)
    }
    lost = table.filter(pl.col("se").is_null(), pl.col("term").is_in(list(terms)))["term"]
    if lost.is_empty():
        return []
    names = lost.unique(maintain_order=True).to_list()
    text = (
        f"The data do not determine some coefficients of {listing(names)}, as when everybody at one level "
        "seems to have a skill, so their errors are empty. Merge that level with another."
    )
    return [look("empty_errors", text, dict.fromkeys(terms[name] for name in names))]


def _bootstrap(cohort: Cohort, parameters: Floats, options: FitOptions) -> Bootstrap:
    """Of the same samples as the averaged model's."""
    psus = psu_labels(cohort)
    refits, item_parameters = [], []
    for replicate in range(options.bootstrap):
        logging.getLogger("gdmkit").debug(
            "refit %d of %d, with the covariates", replicate + 1, options.bootstrap
        )
        sample = resampled(cohort, psus, options.seed, replicate)
        if not len(sample.sittings):
            continue
        estimate = refit(sample, parameters, SearchOptions(tolerance=options.tolerance))
        sample, estimated, _ = with_zero_constants(sample, estimate.parameters)
        refits.append(tables_of(_with_shares(sample), estimated, None))
        item_parameters.append(estimated[: len(cohort.compiled.items.values)])
    unvaried = [] if psus is None else groups_in_one_psu(cohort, psus)
    return Bootstrap(refits, item_parameters, None, None if psus is None else len(psus), unvaried, [])


def _with_shares(sample: Cohort) -> Cohort:
    """The overall rates vary with the groups' shares in a replicate."""
    description = sample.compiled.description
    sizes = np.zeros(len(description.groups) + 1)
    for group, _, weight in sample.sittings.to_list():
        sizes[group] += weight
    if sizes[:-1].any():
        shares = (sizes[:-1] / sizes[:-1].sum()).tolist()
        groups = [g.model_copy(update={"share": s}) for g, s in zip(description.groups, shares, strict=True)]
        description = description.model_copy(update={"groups": groups})
    return on_grid_of(sample, Compiled(description, like=sample.compiled))
