"""`check`: read and vet what `fit` would, and say what the fit would need."""

from contextlib import ExitStack
from pathlib import Path

import numpy as np
import polars as pl

from gdmkit.base import engine
from gdmkit.base.errors import InputError, catching_panics
from gdmkit.base.findings import announce, look
from gdmkit.base.gate import enforce
from gdmkit.base.problems import listing
from gdmkit.commands.calibration import search_options
from gdmkit.commands.checking import forecast
from gdmkit.commands.checking.classical import booklets, classical
from gdmkit.commands.checking.findings import Check, CheckSummary
from gdmkit.commands.fitting import prepared
from gdmkit.commands.scoring import input_records
from gdmkit.data.cohort import Cohort
from gdmkit.data.describe import in_order
from gdmkit.data.small_groups import min_unit_of, pooled_findings, small_groups
from gdmkit.data.units import with_units
from gdmkit.data.unscored import operational, unscored_findings
from gdmkit.design import budget
from gdmkit.design.description import ALL, Description
from gdmkit.estimation.identification import design_findings, size_findings
from gdmkit.io.folder import replacing_file
from gdmkit.io.writing import write_table
from gdmkit.measures.distractors import distractors
from gdmkit.measures.indices import Z
from gdmkit.measures.standard_errors.sums import Passes
from gdmkit.options.calls import call_of
from gdmkit.options.commands import CheckOptions, FitOptions
from gdmkit.options.declaration import taking
from gdmkit.results.scores import reserved_for
from gdmkit.results.summary import Seconds


@taking(CheckOptions)
def check(options: CheckOptions) -> Check:
    """Read and vet the input of a fit, describe it, and predict the fit's time and memory. Fit nothing.

    It takes what `fit` takes and refuses what `fit` refuses. `out` is vetted, but nothing is written
    there. `statistics` names a file for the table of classical item statistics, and `distractors` one for
    the table by option.
    """
    seconds = Seconds()
    inputs = [*options.inputs(), options.spec]
    with reserved_for(call_of("fit", options), options), ExitStack() as stack:
        named = {"items": options.statistics, "distractors": options.distractors}
        if options.statistics and options.distractors and _same(options.statistics, options.distractors):
            raise InputError("--statistics and --distractors name one file. Give each its own.")
        files = {
            name: stack.enter_context(replacing_file(path, inputs)) for name, path in named.items() if path
        }
        with catching_panics(), engine.threads(options.threads), prepared(options, seconds) as cohort:
            result = _check(cohort, options, seconds.read + seconds.fit)
        if options.distractors and result.distractors is None:
            raise InputError("--distractors needs raw options and their key. Add --key, or leave it out.")
        for name, file in files.items():
            result.summary.add_findings(write_table(getattr(result, name), file))
        enforce(options.fail_on, result.summary.findings)
    return result


def _same(first: Path, second: Path) -> bool:
    return first.expanduser().resolve() == second.expanduser().resolve()


def _check(whole: Cohort, options: FitOptions, reading: float) -> Check:
    cohort = with_units(operational(whole), options)
    compiled = cohort.compiled
    census = cohort.census
    description = compiled.description
    items, alpha, missing = classical(whole)
    by_option = distractors(cohort)
    findings = [
        *census.findings,
        *unscored_findings(whole),
        *pooled_findings(cohort),
        *by_option.findings,
        *size_findings(cohort),
    ]
    # The correlation of an item that is unrelated to the rest has a standard error of 1 / √n.
    negative = pl.col("item_rest") < -Z / pl.col("answered").sqrt()
    if backward := items.filter(negative)["item"].to_list():
        findings.append(
            look(
                "negative_item_rest",
                f"These items correlate negatively with the rest: {listing(backward, 20)}. Check their key.",
                backward,
            )
        )
    rows = sum(census.rows)
    profiles = int(compiled.lattice.admissible.sum())
    needs = budget.memory(description, rows, census.responses_per_row, options.threads)
    with_matrices = options.se and not options.bootstrap
    errors = Passes(cohort, compiled.parameters, estimated=with_matrices).rough_cost
    summary = CheckSummary(
        model=description.model,
        structure=description.structure,
        inputs=input_records(census, options, q=options.q),
        coding=description.coding.model_dump(),
        rows=rows,
        examinees=census.examinees,
        missing=missing,
        alpha=alpha,
        ignored_columns=census.ignored_columns,
        profiles=profiles,
        equivalence_classes=compiled.equivalence_classes,
        parameters=compiled.free_parameters,
        complete=compiled.equivalence_classes == profiles,
        identification=[finding.text for finding in design_findings(compiled)],
        predicted_seconds=forecast.seconds(
            cohort, search_options(options), options.bootstrap, reading, errors.multiplications
        ),
        predicted_bytes=round(sum(needs.values()) + errors.memory),
        available_bytes=round(budget.available()),
        findings=announce(findings),
    )
    return Check(summary, items, _skills(description), _groups(cohort), booklets(whole), by_option.table)


def _skills(description: Description) -> pl.DataFrame:
    needs = np.array([item.q for item in description.items]) != 0
    table = {
        "skill": pl.Series(description.skill_names, dtype=pl.String),
        "levels": np.array(description.shape, dtype=np.int64),
        "items": needs.sum(axis=0),
        "single_skill_items": needs[needs.sum(axis=1) == 1].sum(axis=0),
    }
    return pl.DataFrame(table)


def _groups(cohort: Cohort) -> pl.DataFrame:
    """Null stands for those with no label."""
    sizes = cohort.census.groups
    total = cohort.census.weight
    labels: list[str | None] = [*in_order(label for label in sizes if label is not None)]
    if None in sizes:
        labels.append(None)
    small = set(small_groups(cohort.census, min_unit_of(cohort)))
    rows = [
        (ALL if labels == [None] else label, round(sizes[label].examinees), sizes[label].weight / total)
        for label in labels
        if label not in small
    ]
    return pl.DataFrame(rows, {"group": pl.String, "examinees": pl.Int64, "share": pl.Float64}, orient="row")
