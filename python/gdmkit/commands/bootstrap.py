"""Standard errors from refits to resampled examinees or clusters, for the indices and for the parameters."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from gdmkit.base.engine import Floats
from gdmkit.base.findings import Finding, look
from gdmkit.base.problems import counted
from gdmkit.commands.scoring import classify_and_assess
from gdmkit.data.cohort import Cohort, Sample
from gdmkit.data.psus import groups_in_one_psu, psu_codes, psu_labels
from gdmkit.design.compiled import Compiled
from gdmkit.design.description import ALL
from gdmkit.estimation.refits import refit
from gdmkit.estimation.schedule import SearchOptions
from gdmkit.measures.classification import Sums
from gdmkit.measures.indices import KEYS
from gdmkit.measures.standard_errors import MOST_ITEM_PARAMETERS, few_psus
from gdmkit.options.commands import FitOptions
from gdmkit.results import parameter_tables
from gdmkit.results.item_probabilities import item_probabilities_table
from gdmkit.results.summary import Seconds

log = logging.getLogger("gdmkit")

_ENOUGH = 50
"""With this many refits a standard error is itself known to a tenth."""
_UNMOVED = 1e-9
_OF_ITEMS = {"items": "estimate", "item_probabilities": "probability", "regression": "estimate"}
_OF_GROUPS = {"skills": "proportion", "structure": "estimate"}
"""The tables that get errors, each with the column of its estimates."""


@dataclass(frozen=True)
class Bootstrap:
    refits: list[dict[str, pl.DataFrame]]
    """The tables of each refit, by name."""
    item_parameters: list[Floats]
    """Of each refit, as the engine holds them."""
    share_variances: Floats | None
    """Of the profiles' shares, laid out as the priors are."""
    psus: int | None
    unvaried: list[str]
    """The groups that lie in one cluster."""
    findings: list[Finding]

    @property
    def method(self) -> str:
        method = f"bootstrap of {len(self.refits)} refits"
        return method if self.psus is None else f"{method} over {counted(self.psus, 'PSU')}"

    @property
    def item_covariance(self) -> Floats | None:
        if len(self.refits) < 2 or len(self.item_parameters[0]) > MOST_ITEM_PARAMETERS:
            return None
        deviations = np.array(self.item_parameters) - self.item_parameters[0]
        return np.atleast_2d(np.cov(deviations, rowvar=False))

    def indices(self, table: pl.DataFrame) -> pl.DataFrame:
        """The indices with their standard deviation over the refits as `se`. A refit may lack a group."""
        drawn = pl.concat([table.clear(), *(tables["indices"] for tables in self.refits)])
        drawn = drawn.filter(pl.col("estimate").is_finite(), ~pl.col("group").is_in(self.unvaried))
        spreads = drawn.group_by(KEYS).agg(se=pl.col("estimate").std())
        return (
            table.drop("se").join(spreads, on=KEYS, how="left", maintain_order="left").select(table.columns)
        )

    def with_errors(self, tables: Mapping[str, pl.DataFrame | None]) -> dict[str, pl.DataFrame | None]:
        """Likewise for the tables of the parameters. What no refit moved has no standard error."""
        changed = dict(tables)
        for name, column in (_OF_ITEMS | _OF_GROUPS).items():
            if (table := tables.get(name)) is not None and len(self.refits) > 1:
                changed[name] = self._with_spread(name, column, table)
        return changed

    def _with_spread(self, name: str, column: str, table: pl.DataFrame) -> pl.DataFrame:
        spread = np.std([tables[name][column].to_numpy() for tables in self.refits], 0, ddof=1)
        if name in _OF_GROUPS:
            spread[table["group"].is_in(self.unvaried).to_numpy()] = 0
        return table.with_columns(se=pl.Series(np.where(spread > _UNMOVED, spread, np.nan), nan_to_null=True))


def bootstrap(cohort: Cohort, parameters: Floats, spec: FitOptions) -> Bootstrap:
    psus = psu_labels(cohort)
    refits = []
    item_parameters = []
    shares = []
    unconverged = 0
    for replicate in range(spec.bootstrap):
        log.debug("refit %d of %d", replicate + 1, spec.bootstrap)
        sample = resampled(cohort, psus, spec.seed, replicate)
        if not len(sample.sittings):
            continue
        # A refit starts at the estimate and keeps its labels. Ordering its classes anew could swap them.
        estimate = refit(sample, parameters, SearchOptions(tolerance=spec.tolerance))
        options = spec.replaced(seed=spec.seed + replicate + 1)
        classified = classify_and_assess(sample, estimate.parameters, options, None, Seconds())
        compiled = _with_shares(cohort.compiled, classified.sums)
        tables = {
            "indices": classified.indices,
            "items": parameter_tables.items_table(compiled, estimate.parameters, None).select("estimate"),
            "skills": parameter_tables.skills_table(compiled, estimate.parameters, None),
            "structure": parameter_tables.structure_table(compiled, estimate.parameters, None),
        }
        if (cells := item_probabilities_table(compiled, estimate.parameters, None)) is not None:
            tables["item_probabilities"] = cells.select("probability")
        if not compiled.description.continuous:
            shares.append(compiled.priors(estimate.parameters))
        refits.append(tables)
        item_parameters.append(estimate.parameters[: len(compiled.items.values)])
        unconverged += not estimate.converged
    findings = few_psus(psus)
    if unconverged:
        text = f"{unconverged} of the bootstrap's {len(refits)} refits did not converge."
        findings.append(look("refits_not_converged", text))
    if len(refits) < _ENOUGH:
        findings.append(
            look(
                "few_refits",
                f"So few refits give rough standard errors. Raise --bootstrap to {_ENOUGH} or more.",
            )
        )
    unvaried = [] if psus is None else groups_in_one_psu(cohort, psus)
    of_shares = _share_variances(cohort.compiled, shares, unvaried)
    return Bootstrap(
        refits, item_parameters, of_shares, None if psus is None else len(psus), unvaried, findings
    )


def _share_variances(compiled: Compiled, shares: list[Floats], unvaried: list[str]) -> Floats | None:
    if len(shares) < 2:
        return None
    variances = np.var(shares, axis=0, ddof=1)
    variances[np.isin([*compiled.description.group_names, ALL], unvaried)] = 0
    return np.where(variances > _UNMOVED**2, variances, 0)


def resampled(cohort: Cohort, psus: pl.Series | None, seed: int, replicate: int) -> Cohort:
    if psus is None:
        return cohort.changed(_resampled, seed, replicate)
    return cohort.changed(_resampled_psus, psus, seed, replicate)


def _resampled(sample: Sample, seed: int, replicate: int) -> Sample:
    """Each examinee counts a Poisson number of times, which shards can draw apart."""
    rng = np.random.default_rng([seed, replicate, sample.number])
    counts = rng.poisson(1 if sample.frequencies is None else sample.frequencies, len(sample.ids))
    return replace(sample, frequencies=counts.astype(float))


def _resampled_psus(sample: Sample, psus: pl.Series, seed: int, replicate: int) -> Sample:
    """G − 1 of the G clusters are drawn with replacement (Rao and Wu, 1988). Every shard draws the same."""
    drawn = np.random.default_rng([seed, replicate]).integers(len(psus), size=len(psus) - 1)
    counts = np.bincount(drawn, minlength=len(psus))[psu_codes(sample, psus)].astype(float)
    return replace(sample, frequencies=counts if sample.frequencies is None else counts * sample.frequencies)


def _with_shares(compiled: Compiled, sums: Sums) -> Compiled:
    """The model with the groups' shares in this replicate: the overall mastery rates vary with them."""
    groups = compiled.description.groups
    weights = [float(np.sum(sums.totals.get(number, 0))) for number in range(len(groups))]
    if len(groups) == 1 or not any(weights):
        return compiled
    shared = [g.model_copy(update={"share": w / sum(weights)}) for g, w in zip(groups, weights, strict=True)]
    return Compiled(compiled.description.model_copy(update={"groups": shared}))
