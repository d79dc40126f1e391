"""The estimates of a survey with their errors, and its plausible values."""

import logging
from collections.abc import Callable

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gdmkit.base.engine import Floats
from gdmkit.base.findings import Finding, concern, look, note
from gdmkit.base.problems import listing
from gdmkit.commands.surveying.estimator import Estimated, Estimator
from gdmkit.commands.surveying.inference import replication_errors, tables
from gdmkit.commands.surveying.population import Figures, figures, group_labels, statistic_names
from gdmkit.commands.surveying.replicates import Replicates
from gdmkit.data.cohort import Cohort, sample_of
from gdmkit.design.description import ALL
from gdmkit.measures.plausible import plausible_values
from gdmkit.measures.regression import regression_table, with_inference
from gdmkit.measures.standard_errors import covariance_of, few_psus

log = logging.getLogger("gdmkit")


class Analysis:
    """Estimates the population at once. `weights` are the full sample's, as in the file.

    On the data of the fit the estimates are those under the model's own items, even if each replicate refits
    them: the replicates then only say how far the estimates move."""

    def __init__(
        self, estimator: Estimator, weights: Floats, design: Replicates | None, of_the_fit: bool
    ) -> None:
        self._estimator = estimator
        self._weights = weights
        self._design = design
        self._compiled = estimator.population.compiled
        self._converged: list[bool] = []
        self.findings: list[Finding] = []
        refits = estimator.calibration is not None
        self._replicate = estimator.with_items_refitted if refits else estimator.with_items_held
        self._new_items = refits and not of_the_fit
        log.info("Estimating the distributions")
        self._full = self._fit(self._replicate if self._new_items else estimator.with_items_held, weights)
        centre = self._full
        if refits and of_the_fit and (design or not self._compiled.description.continuous):
            centre = self._fit(self._replicate, weights)
        self._figures = self._replicated(centre)

    @property
    def converged(self) -> bool:
        return all(self._converged)

    @property
    def log_likelihood(self) -> float:
        return self._full.log_likelihood

    def _fit(self, fit: Callable[[Floats], Estimated], weights: Floats) -> Estimated:
        estimated = fit(weights)
        self._converged.append(estimated.converged)
        return estimated

    def _replicated(self, centre: Estimated) -> Figures:
        """The full sample's figures, and then each replicate's."""
        design, counts = self._design, self._estimator.counts
        every = [figures(self._full, counts)]
        if design:
            every.append(every[0] if centre is self._full else figures(centre, counts))
            for replicate in range(design.count):
                log.debug("replicate %d of %d", replicate + 1, design.count)
                every.append(figures(self._fit(self._replicate, design.weights(replicate)), counts))
        parts = (np.array(part) for part in zip(*every, strict=True))
        return Figures(*(np.concatenate([part[:1], part[:1] + part[2:] - part[1:2]]) for part in parts))

    def tables(self) -> tuple[pl.DataFrame, pl.DataFrame]:
        """The estimates and the differences."""
        labels, values = group_labels(self._compiled.description), self._figures.statistics.copy()
        vanishing = np.asarray(np.isnan(values).any(axis=(0, 2)))
        alone = self._in_one_psu(len(labels)) & ~vanishing
        values[1:, alone] = np.nan
        if dropped := [label for label, lost in zip(labels, vanishing, strict=True) if lost]:
            text = f"A replicate drops all of the groups {listing(dropped)}, so they have no standard error."
            self.findings.append(look("group_dropped", text, dropped))
        if unvaried := [label for label, lost in zip(labels, alone, strict=True) if lost]:
            text = (
                f"Each of the groups {listing(unvaried)} lies in one PSU, such as one half of one zone. The "
                "replicates weight it all alike, so it has no standard error."
            )
            self.findings.append(look("group_in_one_psu", text, unvaried))
        estimates, differences = tables(labels, statistic_names(self._compiled), values, self._design)
        sets_the_scale = (pl.col("group") == ALL) & pl.concat_str("statistic", "skill", separator="_").is_in(
            self._held()
        )
        estimates = estimates.with_columns(pl.when(~sets_the_scale).then(pl.col("se", "lower", "upper")))
        if self._design and estimates.filter(~pl.col("group").is_in(dropped + unvaried))["se"].has_nulls():
            text = "A figure that is the same in every replicate, as one that fixes a scale is, has no error."
            if self._estimator.calibration:
                text += " --no-refit-items takes the scale as given, and so gives it one."
            self.findings.append(note("fixed_figure", text))
        return estimates, differences

    def _in_one_psu(self, count: int) -> NDArray[np.bool_]:
        """For all, and for each group."""
        groups = sample_of(self._estimator.population).groups
        if self._design is None or groups is None:
            return np.zeros(count, bool)
        counting = self._weights * self._estimator.counts > 0
        pairs = np.unique(self._design.psus[counting] * count + groups[counting])
        return np.append(False, np.bincount(pairs % count, minlength=count)[:-1] == 1)

    def _held(self) -> list[str]:
        """The means and SDs of everybody that fix the scale of the refits. Estimated again by the survey's
        groups they move a little, which is no sampling error."""
        if (calibration := self._estimator.calibration) is None:
            return []
        compiled = calibration.compiled
        if len(compiled.description.groups) > 1 or compiled.description.conditional:
            return []
        held = (compiled.lower == compiled.upper)[compiled.distribution(0, 0)]
        usual = compiled.description.continuous and compiled.description.classes == 1
        return [name for name, is_held in zip(compiled.family.names, held, strict=False) if usual and is_held]

    def regression(self, psus: pl.Series | None) -> pl.DataFrame | None:
        """With the design's errors, or else with the sandwich's over any `psus`."""
        cohort, parameters = self._full.cohort, self._full.parameters
        regression = cohort.compiled.description.regression
        if regression is None:
            return None
        if self._design is None:
            covariance = covariance_of(cohort, parameters)
            self.findings += few_psus(psus)
            table = regression_table(cohort.compiled, parameters, covariance)
            return with_inference(table, regression, None if psus is None else max(len(psus) - 1, 1))
        table = regression_table(cohort.compiled, parameters, None)
        errors = replication_errors(self._figures.regression, self._design)
        description = cohort.compiled.description
        lost = {
            s for f in self.findings if f.code in ("group_dropped", "group_in_one_psu") for s in f.subjects
        }
        of_lost = [f"{description.coding.group}={label}" for label in lost]
        unknown = pl.col("term").str.replace(r"^(residual_sd|constant_\d+):", "").is_in(of_lost)
        if description.reference_group in lost:
            unknown = ~pl.col("term").is_in([term.name for term in regression.terms])
        table = table.with_columns(se=pl.when(~unknown).then(pl.Series(errors, nan_to_null=True)))
        return with_inference(table, regression, self._design.df)

    def plausible_values(self, count: int, seed: int) -> pl.DataFrame:
        """Skills have no scale to keep, and their calibration is much of their error, so where the replicates
        refit the items the sets do too."""
        log.info("Drawing the plausible values")
        estimator = self._estimator
        fit = self._replicate
        if self._compiled.description.continuous and not self._new_items:
            fit = estimator.with_items_held

        def drawn(factors: Floats) -> tuple[Cohort, Floats]:
            estimated = self._fit(fit, self._weights * factors)
            return estimated.cohort, estimated.parameters

        if sample_of(estimator.population).frequencies is not None:
            text = "The examinees of a row with a frequency share one set of plausible values."
            self.findings.append(note("shared_plausible_values", text))
        return plausible_values(estimator.population, drawn, count, seed)

    def unfinished(self) -> list[Finding]:
        if self.converged:
            return []
        failed = self._converged.count(False)
        text = f"{failed} of the {len(self._converged)} fits did not converge. Raise --max-iterations."
        return [concern("not_converged", text)]
