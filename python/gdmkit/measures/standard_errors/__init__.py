"""Standard errors of a fit's parameters, rates and indices. See docs/standard-errors.md.

For the covariance of any parameters, or of a function of them, see `Covariance` and `covariance_of`."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from gdmkit.base.engine import Floats
from gdmkit.base.findings import Finding, look
from gdmkit.base.problems import counted, listing
from gdmkit.data.cohort import Cohort
from gdmkit.data.psus import psu_labels
from gdmkit.measures import performance
from gdmkit.measures.standard_errors import intervals
from gdmkit.measures.standard_errors.covariance import Covariance, Information, Method
from gdmkit.measures.standard_errors.directions import level_rates
from gdmkit.measures.standard_errors.sums import MOST_ITEM_PARAMETERS, Passes

__all__ = [
    "MOST_ITEM_PARAMETERS",
    "Covariance",
    "Errors",
    "covariance_of",
    "errors_from",
    "few_psus",
    "fitted_indices",
    "scored_indices",
    "standard_errors",
    "withheld_findings",
]

_AGREEMENT = 0.1
_LARGER_SAMPLE = 8
_ENOUGH_SAMPLED = 1_000_000
_QUICK_EFFORT = 0.5
_MOST_QUICKLY = 1500
"""For the intervals alone: the sample's size beside the usual one, and the most item parameters."""
_FEW_PSUS = 30


@dataclass(frozen=True)
class Errors:
    """Variances, with 0 for what is fixed and NaN for what the data do not determine."""

    method: str
    covariance: Covariance
    rates: Floats
    """Groups, and then all together, × the skills' levels end to end."""
    findings: list[Finding]

    @property
    def interval_method(self) -> str:
        psus = self.covariance.information.psus
        over = "" if psus is None else f" over {counted(len(psus), 'PSU')}"
        return f"delta method{over}, with the estimation of the parameters"

    def of_places(self, places: list[int]) -> Floats:
        """The variances of some places in the engine's parameter vector."""
        return self.covariance.of_parameters(places).diagonal()


def covariance_of(cohort: Cohort, parameters: Floats, method: Method = "sandwich") -> Covariance | None:
    """None if the model is too large.

    A large file is sampled. The observed information is the noisier matrix, so the sample is enough once
    the errors from it agree with those from the cross-products, which have the same expectation."""
    passes, psus = Passes(cohort, parameters), psu_labels(cohort)
    if not passes.affordable:
        return None
    effort = 1.0
    while True:
        information = Information(passes, psus, effort)
        share = information.sums.share
        if method == "cross-products" or share == 1 or share * cohort.census.examinees >= _ENOUGH_SAMPLED:
            return information.covariance(method)
        rough = _reported(information.covariance("cross-products"))
        covariance = information.covariance(method)
        both = np.array([rough, _reported(covariance)])
        ratios = np.sqrt(np.divide(*both[:, (both > 0).all(axis=0)]))
        if (abs(ratios - 1) > _AGREEMENT).sum() <= 0.01 * len(ratios):
            return covariance
        effort *= _LARGER_SAMPLE


def _rough_covariance(cohort: Cohort, parameters: Floats, method: Method) -> Covariance | None:
    passes = Passes(cohort, parameters)
    if passes.items > _MOST_QUICKLY or not passes.affordable:
        return None
    return Information(passes, psu_labels(cohort), _QUICK_EFFORT).covariance(method)


def _reported(covariance: Covariance) -> Floats:
    if covariance.information.passes.cohort.compiled.description.continuous:
        return covariance.of_items.diagonal()
    return np.concatenate([covariance.of_items.diagonal(), _rate_variances(covariance)[-1]])


def standard_errors(cohort: Cohort, parameters: Floats, method: Method, quickly: bool) -> Errors | None:
    """None if the model is too large. `quickly` is enough for the indices' intervals."""
    covariance = (_rough_covariance if quickly else covariance_of)(cohort, parameters, method)
    if covariance is None:
        return None
    rates = _rate_variances(covariance)
    findings = few_psus(covariance.information.psus)
    if not quickly:
        findings += _empty_findings(covariance, rates)
    return Errors(_method(covariance.information, method), covariance, rates, findings)


def errors_from(covariance: Covariance) -> Errors:
    """Of a part of the covariance, such as the link's."""
    return Errors("", covariance, _rate_variances(covariance), [])


def _rate_variances(covariance: Covariance) -> Floats:
    """The rates of everybody together also vary with the groups' shares."""
    passes = covariance.information.passes
    compiled = passes.cohort.compiled
    rates = level_rates(compiled, passes.priors)
    no_items = np.zeros((rates.shape[1], passes.items))
    weight = sum(
        totals[0] for group, totals in covariance.information.totals.items() if group < len(rates) - 1
    )
    variances = np.empty(rates.shape)
    together = {}
    for number, group in enumerate(compiled.description.groups):
        directions = passes.directions[number]
        prior = passes.priors[number].reshape(compiled.description.classes, *compiled.lattice.shape)
        slopes = np.vstack([np.empty((0, len(directions))), *directions.margin_slopes(prior)[1:]])
        rows = np.hstack([np.zeros((len(slopes), passes.terms)), slopes])
        variances[number] = covariance.variances(passes.layout.gradient(no_items, {number: rows}))
        together[number] = group.share * rows
        together[number][:, 0] = (rates[number] - rates[-1]) / weight
    variances[-1] = covariance.variances(passes.layout.gradient(no_items, together))
    # No proportion can vary more.
    return np.where(variances > 0.25, np.nan, variances)


def fitted_indices(table: pl.DataFrame, errors: Errors | None) -> pl.DataFrame:
    """The indices of a fit, with errors that include the estimation of the parameters, or with none."""
    if errors is None:
        return intervals.with_variances(table, None, ())
    passes = errors.covariance.information.passes
    description = passes.cohort.compiled.description
    of_levels = performance.is_of_levels(description)
    levels = performance.with_clusters(table.filter(of_levels), passes.cohort, passes.parameters)
    table = table.filter(~of_levels)
    variances = [intervals.wang_variances(errors.covariance)]
    if (table["method"] == "cui").any():
        variances.append(intervals.cui_variances(errors.covariance))
    by_skill = np.split(errors.rates[-1], np.cumsum(description.shape)[:-1])
    unknown = [
        skill
        for skill, rates in zip(description.skill_names, by_skill, strict=False)
        if np.isnan(rates).any()
    ]
    if unknown:
        unknown.append("profile")
    table = intervals.with_variances(table, pl.concat(variances), unknown)
    table = intervals.with_optimism(table, errors.covariance)
    return pl.concat([table, performance.with_estimation(levels, table, description)])


def scored_indices(
    cohort: Cohort, parameters: Floats, table: pl.DataFrame
) -> tuple[pl.DataFrame, str | None]:
    """The indices under given parameters. If the examinees were sampled in clusters their errors allow for
    that, and the method is named."""
    psus = psu_labels(cohort)
    if psus is None or psus.is_empty():
        return table, None
    information = Information(Passes(cohort, parameters, estimated=False), psus, _QUICK_EFFORT)
    variances = intervals.wang_variances(information.covariance("cross-products"))
    method = f"delta method over {counted(len(psus), 'PSU')}, with the parameters taken as known"
    of_levels = performance.is_of_levels(cohort.compiled.description)
    levels = performance.with_clusters(table.filter(of_levels), cohort, parameters)
    return pl.concat([intervals.with_design_effects(table.filter(~of_levels), variances), levels]), method


def _method(information: Information, method: Method) -> str:
    passes = information.passes
    if method == "cross-products":
        name = "cross-products" if information.independent else "sandwich of cross-products"
    else:
        name = "observed information" if method == "observed" and information.independent else "sandwich"
    if information.psus is not None:
        name += f" over {counted(len(information.psus), 'PSU')}"
    exact = passes.directions[0].kind != "products"
    name += ", items and " + (
        "distributions jointly" if exact else "the skills' margins and products jointly"
    )
    if information.sums.share < 1:
        name += f", from {information.sums.share:.1%} of the examinees"
    return name


def withheld_findings(with_errors: bool) -> list[Finding]:
    """Why `standard_errors` gave none."""
    if with_errors:
        text = (
            "There are no standard errors, and the indices' intervals are their whole range: the model has "
            f"over {MOST_ITEM_PARAMETERS:,} item parameters, or too many groups for its size. "
            "--bootstrap 50 gives them."
        )
    else:
        text = "The indices' intervals are their whole range: so large a model gets none under --no-se."
    return [look("no_errors", text)]


def few_psus(psus: pl.Series | None) -> list[Finding]:
    if psus is None or len(psus) >= _FEW_PSUS:
        return []
    text = (
        f"The standard errors rest on only {counted(len(psus), 'PSU')}, so they are rough, and "
        "intervals of 1.96 of them cover too seldom. One PSU gives none."
    )
    return [look("few_psus", text)]


def _empty_findings(covariance: Covariance, rates: Floats) -> list[Finding]:
    passes = covariance.information.passes
    compiled = passes.cohort.compiled
    lost = np.isnan(covariance.of_items.diagonal())
    items = list(dict.fromkeys(slot.variant.item.name for slot in compiled.slots if lost[slot.indices].any()))
    findings = []
    reason = "are empty: the data do not determine those estimates."
    if items:
        findings.append(look("empty_errors", f"Some standard errors of {listing(items)} {reason}", items))
    if np.isnan(rates).any():
        findings.append(look("empty_errors", f"Some standard errors of mastery rates {reason}"))
    if compiled.family.names and passes.directions[0].kind == "products":
        text = "On so many profiles only --bootstrap gives standard errors of --structure's parameters."
        findings.append(look("no_errors", text))
    return findings
