"""An anchored fit tests its anchors by `diagnose`'s test of drift, and fits again without each that fails."""

import logging
from dataclasses import dataclass, replace
from math import ceil

import numpy as np
import polars as pl

from gdmkit.base.engine import Floats
from gdmkit.commands.anchoring.rule import ALPHA, MIN_EFFECT, NO_TESTS, Purification
from gdmkit.commands.diagnostics.cells import cells_of
from gdmkit.commands.diagnostics.counts import by_column
from gdmkit.commands.diagnostics.invariance import Invariance
from gdmkit.commands.diagnostics.population import Population
from gdmkit.commands.model import as_model
from gdmkit.data.anchors import common_items
from gdmkit.data.cohort import Cohort, recast
from gdmkit.data.subsample import subsample
from gdmkit.design.compiled import Compiled
from gdmkit.design.description import Item
from gdmkit.design.starts import Starts
from gdmkit.estimation.bounds import monotone_by_default
from gdmkit.estimation.checkpoint import Checkpoint
from gdmkit.estimation.integration import on_fine_grid, on_grid_of
from gdmkit.estimation.linkage import refuse_unlinked
from gdmkit.estimation.refits import refit
from gdmkit.estimation.regression import averaged_form
from gdmkit.estimation.schedule import Estimate, SearchOptions
from gdmkit.options.commands import FitOptions

log = logging.getLogger("gdmkit")

_RESPONSES = 30_000
"""A large file is tested on a sample with so many responses to each anchor: the least effect that is flagged
is then ten standard errors."""
_MOST_EXAMINEES = 500_000


@dataclass(frozen=True)
class Anchors:
    base: Compiled
    """The anchor model."""
    table: pl.DataFrame
    """anchors.csv."""
    drifted: list[str]
    with_all: Compiled
    """The estimate before any was released."""

    @property
    def used(self) -> int:
        return int(self.table["used"].sum())


def purified(
    cohort: Cohort, fitted: Estimate, options: FitOptions, search: SearchOptions
) -> tuple[Cohort, Estimate, Anchors]:
    """`fitted` is the estimate with every anchor."""
    base = as_model(options.anchor)._compiled
    description = cohort.compiled.description
    common = common_items([item.name for item in description.items], base.description, options)
    purification = Purification(description, common, options)
    trials = _Trials(cohort, fitted, base, options, search)
    with_all = trials.with_all
    if description.conditional:
        with_all = Compiled(averaged_form(cohort, fitted.parameters), like=with_all)
    purification.run(trials.test)
    cohort, fitted = trials.fit(purification.anchors)
    if purification.drifted and not options.levels:
        cohort, fitted = on_fine_grid(cohort, fitted, search, Checkpoint(), options.threads)
    return cohort, fitted, Anchors(base, purification.table(), purification.drifted, with_all)


class _Trials:
    """Fits on some of the anchors. Each starts from the one before."""

    def __init__(
        self, cohort: Cohort, fitted: Estimate, base: Compiled, options: FitOptions, search: SearchOptions
    ) -> None:
        self._cohort = cohort
        self._base = base
        self._options = options
        self._search = search
        self.with_all = Compiled(cohort.compiled.described(fitted.parameters), like=cohort.compiled)
        self._latest = self.with_all.description
        self._iterations = fitted.iterations
        every = tuple(item.name for item in self._latest.items if item.anchored)
        self._fits = {every: (cohort.compiled, fitted)}

    def fit(self, anchors: list[str]) -> tuple[Cohort, Estimate]:
        if tuple(anchors) in self._fits:
            compiled, fitted = self._fits[tuple(anchors)]
            cohort = self._cohort if compiled is self._cohort.compiled else recast(self._cohort, compiled)
            return cohort, replace(fitted, iterations=self._iterations)
        log.info("Fitting again on %d anchors", len(anchors))
        counts = self._cohort.counts()
        cohort = recast(self._cohort, self._model(set(anchors), counts))
        refuse_unlinked(cohort)
        fitted = refit(cohort, Starts(cohort.compiled, counts).draw(None), self._search)
        self._iterations += fitted.iterations
        self._latest = cohort.compiled.described(fitted.parameters)
        self._fits[tuple(anchors)] = cohort.compiled, fitted
        return cohort, fitted

    def test(self, anchors: list[str]) -> pl.DataFrame:
        cohort, fitted = self.fit(anchors)
        # Short of the maximum every anchor may look drifted. And a rating's drift may be its rater's.
        if not fitted.converged or self._latest.facets:
            return NO_TESTS
        log.info("Testing the anchors")
        estimated = Compiled(averaged_form(cohort, fitted.parameters), like=cohort.compiled)
        return _tests(on_grid_of(cohort, estimated), self._base, self._options.seed)

    def _model(self, anchors: set[str], counts: dict[str, Floats]) -> Compiled:
        items = []
        for first, latest in zip(self.with_all.description.items, self._latest.items, strict=True):
            if first.name in anchors:
                items.append(first)
            else:
                items.append(_as_new(latest, counts[latest.name]) if latest.anchored else latest)
        if self._options.monotone is not None:
            return Compiled(self._latest.model_copy(update={"items": items}), like=self.with_all)
        items = [item.model_copy(update={"unbounded": False}) for item in items]
        constraints = self._latest.constraints.model_copy(update={"monotone": False})
        return monotone_by_default(
            self._latest.model_copy(update={"items": items, "constraints": constraints})
        )


def _as_new(anchor: Item, counts: Floats) -> Item:
    """It keeps its model and its Q row, and has parameters for the scores that it has now."""
    scores = range(anchor.categories)
    used = [x for x in scores if counts[x]]
    used = used if len(used) > 1 else [*used, abs(used[0] - 1)]
    afresh = {"anchored": False, "parameters": [], "by_group": {}, "examinees": None, "errors": None}
    return anchor.model_copy(update=afresh | {"unused": [x for x in scores if x not in used]})


def _tests(cohort: Cohort, base: Compiled, seed: int) -> pl.DataFrame:
    """The anchors' rows of drift.csv. The cohort's model holds the estimate."""
    compiled, census = cohort.compiled, cohort.census
    anchors = {
        slot.column: number
        for number, slot in enumerate(compiled.slots)
        if slot.variant.item.anchored and slot.variant.group is None
    }
    rarest = min(row.sum() for item, row in zip(census.items, census.counts, strict=True) if item in anchors)
    size = min(ceil(_RESPONSES * sum(census.rows) / rarest), _MOST_EXAMINEES)
    population = Population(subsample(cohort, size, seed), _prior_of(base, compiled), new_sitting=True)
    invariance = Invariance(population)
    for counts in by_column(population.sample, population.curves, population.priors):
        invariance.add(counts, cells_of(population.curves, counts))
    return invariance.drift_of(list(anchors.values()), ALPHA, MIN_EFFECT)


def _prior_of(base: Compiled, compiled: Compiled) -> Floats:
    """The distribution in the anchor's calibration, on a grid that may be another."""
    prior = base.priors(base.parameters)[-1].reshape(-1, *base.lattice.shape)
    for axis, (old, new) in enumerate(zip(base.lattice.scores, compiled.lattice.scores, strict=True), 1):
        weights = np.array([np.interp(new, old, point) for point in np.eye(len(old))])
        prior = np.moveaxis(np.tensordot(prior, weights, (axis, 0)), -1, axis)
    return np.asarray(prior.ravel() / prior.sum())
