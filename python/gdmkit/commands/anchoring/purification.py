"""An anchored fit tests its anchors by `diagnose`'s test of drift, and fits again without each that fails."""

import logging
from dataclasses import dataclass, replace
from math import ceil

import numpy as np
import polars as pl

from gdmkit.base.engine import Floats
from gdmkit.commands.anchoring.rule import ALPHA, MIN_EFFECT, Purification
from gdmkit.commands.diagnostics.cells import cells_of
from gdmkit.commands.diagnostics.counts import by_column
from gdmkit.commands.diagnostics.invariance import Invariance
from gdmkit.commands.diagnostics.population import Population
from gdmkit.commands.model import as_model
from gdmkit.data.anchors import common_items
from gdmkit.data.cohort import Cohort, recast
from gdmkit.data.subsample import subsample
from gdmkit.design.compiled import Compiled
from gdmkit.design.starts import Starts
from gdmkit.estimation.bounds import monotone_by_default
from gdmkit.estimation.checkpoint import Checkpoint
from gdmkit.estimation.integration import on_fine_grid, on_grid_of
from gdmkit.estimation.linkage import refuse_unlinked
from gdmkit.estimation.refits import refit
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
    with_all = latest = Compiled(cohort.compiled.described(fitted.parameters), like=cohort.compiled)
    # Short of the maximum every anchor may look drifted. And a rating's drift may be its rater's.
    while fitted.converged and not description.facets:
        log.info("Testing the anchors")
        worst = purification.release_worst(_tests(on_grid_of(cohort, latest), base, options.seed))
        if worst is None:
            break
        log.info("Fitting again without the anchor %s", worst)
        counts = cohort.counts()
        cohort = recast(cohort, _released(latest, worst, counts[worst], options))
        refuse_unlinked(cohort)
        again = refit(cohort, Starts(cohort.compiled, counts).draw(None), search)
        fitted = replace(again, iterations=fitted.iterations + again.iterations)
        latest = Compiled(cohort.compiled.described(fitted.parameters), like=cohort.compiled)
    if purification.drifted and not options.levels:
        cohort, fitted = on_fine_grid(cohort, fitted, search, Checkpoint(), options.threads)
    return cohort, fitted, Anchors(base, purification.table(), purification.drifted, with_all)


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


def _released(compiled: Compiled, name: str, counts: Floats, options: FitOptions) -> Compiled:
    """The model in which this anchor is a new item. All else keeps its values."""
    description = compiled.description
    items = list(description.items)
    at = [item.name for item in items].index(name)
    scores = range(items[at].categories)
    used = [x for x in scores if counts[x]]
    used = used if len(used) > 1 else [*used, abs(used[0] - 1)]
    afresh = {"anchored": False, "parameters": [], "by_group": {}, "examinees": None, "errors": None}
    items[at] = items[at].model_copy(update=afresh | {"unused": [x for x in scores if x not in used]})
    if options.monotone is not None:
        return Compiled(description.model_copy(update={"items": items}))
    items = [item.model_copy(update={"unbounded": False}) for item in items]
    constraints = description.constraints.model_copy(update={"monotone": False})
    return monotone_by_default(description.model_copy(update={"items": items, "constraints": constraints}))
