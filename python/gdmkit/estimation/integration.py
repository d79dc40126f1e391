"""Refits on a finer or wider grid where the default is not enough for the traits, and says where a grid that
was given is too coarse."""

import heapq
import logging
from collections.abc import Iterator
from dataclasses import replace
from itertools import compress

from gdmkit.base.engine import Floats
from gdmkit.base.findings import Finding, concern
from gdmkit.base.problems import listing
from gdmkit.data.cohort import Cohort, Sample
from gdmkit.design import grids
from gdmkit.design.budget import refuse_too_large
from gdmkit.design.compiled import Compiled
from gdmkit.estimation.checkpoint import Checkpoint
from gdmkit.estimation.schedule import Estimate, SearchOptions, estimate

log = logging.getLogger("gdmkit")

_REFITS = 3
"""A coarse grid distorts the slopes from which the next is chosen, so one refit may not be enough."""
_HANDFUL = 30
"""The mean and SD of fewer examinees may be anywhere, and do not widen a grid."""
_FORMS = 1000
"""Of the forms of an adaptive test, only so many of the longest are looked at."""


def on_fine_grid(
    cohort: Cohort, fitted: Estimate, search: SearchOptions, checkpoint: Checkpoint, threads: int | None
) -> tuple[Cohort, Estimate]:
    """The cohort and the estimate on a grid that is fine and wide enough. The model file keeps that grid,
    so scoring needs to know nothing of the other rows."""
    description = cohort.compiled.description
    if not grids.takes_any_grid(description):
        return cohort, fitted
    # For one trait it costs little to suit all the items at once, and so any later form.
    for_any_form = len(description.skills) == 1 and not description.facets
    forms = grids.whole_test(cohort.compiled) if for_any_form else longest_forms(cohort)
    least_share = _HANDFUL / cohort.census.examinees
    for refit in range(_REFITS):
        skills = grids.better_grid(cohort.compiled, fitted.parameters, forms, least_share)
        if skills is None:
            break
        description = grids.regridded(cohort.compiled.described(fitted.parameters), skills)
        refuse_too_large(description, 0, 0, threads)
        log.info("Fitting again on a grid of %s points", " × ".join(map(str, description.shape)))
        cohort = on_grid_of(cohort, Compiled(description))
        finer = estimate(cohort, search, checkpoint, cohort.compiled.parameters, f"grid{refit}")
        fitted = replace(finer, iterations=fitted.iterations + finer.iterations)
    return cohort, fitted


def on_grid_of(cohort: Cohort, compiled: Compiled) -> Cohort:
    """The same examinees under a model of the same slots and groups."""
    return replace(cohort.changed(_under, compiled), compiled=compiled)


def _under(sample: Sample, compiled: Compiled) -> Sample:
    return replace(sample, compiled=compiled)


def longest_forms(cohort: Cohort) -> list[grids.Form]:
    forms = {tuple(map(tuple, runs)) for _, runs, _ in cohort.sittings.to_list()}
    return list(heapq.nlargest(_FORMS, forms, key=lambda form: (sum(length for _, length in form), form)))


def grid_findings(cohort: Cohort, parameters: Floats) -> Iterator[Finding]:
    compiled = cohort.compiled
    description = compiled.description

    def too_coarse(forms: list[grids.Form]) -> list[str]:
        fineness = grids.fineness(description, grids.posterior_deviations(compiled, parameters, forms))
        return list(compress(description.skill_names, fineness < grids.LEAST_FINENESS))

    if not (description.continuous and too_coarse(grids.whole_test(compiled))):
        return
    if coarse := too_coarse(longest_forms(cohort)):
        yield concern(
            "coarse_grid",
            f"The grid of {listing(coarse)} is too coarse for these items: its points are over two "
            "posterior SDs apart, which distorts the SDs, means and correlations. `fit` chooses a finer "
            "one if --levels is left out, and with --anchor it keeps a saved model's items.",
            coarse,
        )
