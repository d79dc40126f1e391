"""From responses to an estimate: the search, the skills' directions, the rival maxima and the grid."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from gdmkit.base.findings import Finding, concern, look
from gdmkit.data.cohort import Cohort
from gdmkit.estimation.checkpoint import Checkpoint
from gdmkit.estimation.integration import grid_findings, on_fine_grid
from gdmkit.estimation.orientation import oriented
from gdmkit.estimation.regression import with_zero_constants
from gdmkit.estimation.schedule import Estimate, SearchOptions, estimate
from gdmkit.measures.rivals import compare_rivals
from gdmkit.options.commands import FitOptions
from gdmkit.options.selecting import SelectOptions
from gdmkit.results.summary import StartsRecord

if TYPE_CHECKING:
    from gdmkit.commands.anchoring.purification import Anchors


class Calibration(NamedTuple):
    cohort: Cohort
    """Under the model that was estimated, whose grid may be finer than that of the one given."""
    estimate: Estimate
    starts: StartsRecord
    findings: list[Finding]
    anchors: "Anchors | None" = None


def search_options(options: FitOptions | SelectOptions) -> SearchOptions:
    return SearchOptions(options.starts, options.seed, options.tolerance, options.max_iterations)


def calibrate(cohort: Cohort, options: FitOptions, checkpoint: Checkpoint) -> Calibration:
    search = search_options(options)
    fitted = estimate(cohort, search, checkpoint)
    fitted = replace(fitted, parameters=oriented(cohort.compiled, fitted.parameters))
    rivalry = compare_rivals(cohort, fitted.parameters, fitted.rivals)
    starts = StartsRecord(
        tried=fitted.tried,
        finished=fitted.finished,
        reached_best=fitted.reached,
        rivals=rivalry.rivals,
        agreement=rivalry.agreement,
    )
    if not options.levels:
        cohort, fitted = on_fine_grid(cohort, fitted, search, checkpoint, options.threads)
    anchors = None
    if options.anchor is not None:
        from gdmkit.commands.anchoring.purification import purified

        cohort, fitted, anchors = purified(cohort, fitted, options, search)
    cohort, parameters, about_origin = with_zero_constants(cohort, fitted.parameters)
    fitted = replace(fitted, parameters=parameters)
    findings = [
        *about_origin,
        *_search_findings(fitted, starts),
        *rivalry.findings,
        *grid_findings(cohort, fitted.parameters),
    ]
    return Calibration(cohort, fitted, starts, findings, anchors)


def _search_findings(fitted: Estimate, starts: StartsRecord) -> Iterator[Finding]:
    if fitted.stalled:
        yield concern(
            "not_converged",
            f"The fit has not converged. It stalled after {fitted.iterations} iterations, because "
            f"{fitted.stalled}. Try --prior 1 or more --starts, and please report it.",
        )
    elif not fitted.converged:
        yield concern(
            "not_converged",
            f"The fit has not converged after {fitted.iterations} iterations. Raise --max-iterations.",
        )
    if starts.tried > 1 and starts.reached_best == 1:
        yield look(
            "one_start_best",
            f"Only one of {starts.tried} starts reached the best maximum, so a better one may exist. Give "
            "--starts more than that.",
        )
