"""`survey`: standard errors that follow the sampling design, and plausible values. See docs/surveys.md."""

import json
import logging
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import polars as pl

from gdmkit.base import engine
from gdmkit.base.engine import Floats
from gdmkit.base.errors import InputError, catching_panics
from gdmkit.base.findings import announce, concern, look, note
from gdmkit.base.problems import counted, listing
from gdmkit.base.tables import PLAUSIBLE_VALUES, SURVEY
from gdmkit.commands.model import Model, ModelLike, as_model
from gdmkit.commands.scoring import input_records, read_for
from gdmkit.commands.surveying.population import Population, for_survey
from gdmkit.commands.surveying.replicates import Replicates, replicates
from gdmkit.data.cohort import Cohort, Sample, sample_of
from gdmkit.data.shards import Local, Part
from gdmkit.data.small_groups import pooled_findings, under_min_unit
from gdmkit.data.unscored import operational
from gdmkit.estimation.schedule import SearchOptions
from gdmkit.io.audit import Call
from gdmkit.io.folder import replacing, reserved
from gdmkit.io.result_tables import write_tables
from gdmkit.options.calls import call_of
from gdmkit.options.coding import coding_of
from gdmkit.options.declaration import taking_model_and
from gdmkit.options.spec import settings
from gdmkit.options.surveying import SurveyOptions
from gdmkit.options.values import Place
from gdmkit.results.display import Displayed, Passage
from gdmkit.results.record import RunRecord
from gdmkit.results.text_table import TextTable, number

__all__ = ["Survey", "catching_panics", "survey"]

log = logging.getLogger("gdmkit")

_PAIRED_GROUPS = 100
"""Beyond so many groups, each is set only against all."""
_SHOWN = 40
_FIXED = 1e-12


@dataclass(frozen=True, repr=False, eq=False)
class Survey(Displayed):
    """The frames are the files' tables, and `summary` is survey.json; `print` shows the main rows."""

    estimates: pl.DataFrame
    differences: pl.DataFrame
    plausible_values: pl.DataFrame | None
    summary: dict[str, Any]
    _call: Call

    def write(self, out: Place) -> None:
        """Put the result into a folder, which may be the fit's."""
        with replacing(out, self._call) as folder:
            announce(write_tables(self, "survey", folder))
            (folder / SURVEY.name).write_text(json.dumps(self.summary, indent=1) + "\n", "utf-8")

    def _passages(self) -> list[Passage]:
        summary = self.summary
        heading = [f"{summary['model']}: {counted(summary['examinees'], 'examinee')}"]
        if summary["method"]:
            heading[0] += f"; {summary['method']} with {summary['replicates']} replicates, {summary['df']} df"
            heading.append(
                "The items were refitted in each replicate."
                if summary["settings"]["refit_items"]
                else "The items keep the model's parameters; --refit-items adds their sampling error."
            )
        pairs = self.differences.filter(pl.col("versus") != "all")
        closing = [f"Note: {text}" for text in summary["notes"]]
        if max(len(self.estimates), len(pairs)) > _SHOWN:
            closing.append(f"A table shows its first {_SHOWN} rows; the files have them all.")
        return [
            Passage(heading, _table(self.estimates)),
            Passage(["Differences between groups"] if len(pairs) else [], _table(pairs)),
            Passage(closing),
        ]


def _table(table: pl.DataFrame) -> TextTable:
    rows = [
        [cell if isinstance(cell, str) else number(cell, 4) for cell in row]
        for row in table.head(_SHOWN).rows()
    ]
    return TextTable(table.columns, rows)


@taking_model_and(SurveyOptions)
def survey(model: ModelLike, given: SurveyOptions) -> Survey:
    """Estimate each group's mastery rates or means, and their differences, with replication standard errors.

    The keywords are the options of `gdmkit survey`: the design is `zone` with `half`, or `replicate_weights`
    with `method`. `plausible_values` draws so many for each examinee, and `out` is a folder to write.
    """
    model = as_model(model)
    call = call_of("survey", given, model=model._path)
    also = [PLAUSIBLE_VALUES.name] if given.plausible_values else []
    with reserved(given.out, call, also), engine.threads(given.threads):
        log.info("Reading the responses")
        coding = coding_of(given, model._compiled.description.coding)
        cohort = read_for(
            under_min_unit(model._compiled, given),
            Local(Part(0, given.responses, coding, True)),
            coding,
            given.carried,
        )
        if not cohort.census.examinees:
            raise InputError("Nobody both answered an item and has a weight. Check --weight and --missing.")
        if given.replicate_weights and not cohort.census.weighted:
            raise InputError("Replicate weights need the full sample's weights too. Name them with --weight.")
        cohort = for_survey(operational(cohort), given.refit_items)
        result = _survey(cohort, sample_of(cohort), given, model, call)
        if given.out is not None:
            result.write(given.out)
    return result


def _survey(cohort: Cohort, sample: Sample, given: SurveyOptions, model: Model, call: Call) -> Survey:
    census = cohort.census
    population = Population(
        cohort, sample, SearchOptions(tolerance=given.tolerance, max_iterations=given.max_iterations)
    )
    weights = np.ones(len(sample.ids)) if sample.weights is None else sample.weights
    weights = weights * (census.weight / census.examinees)
    design = replicates(given, sample.carried, weights, population.counts)
    findings = announce([*census.findings, *pooled_findings(cohort), *(design.findings if design else ())])
    log.info("Estimating the distributions")
    full = population.fit(weights)
    values, unfinished = [population.values(weights, full.parameters)], int(not full.converged)
    for replicate in range(design.count if design else 0):
        assert design
        log.debug("replicate %d of %d", replicate + 1, design.count)
        replicate_weights = design.weights(replicate)
        refitted = population.fit(replicate_weights, full)
        values.append(population.values(replicate_weights, refitted.parameters))
        unfinished += not refitted.converged
    estimates, differences = _tables(population, np.array(values), design)
    if unfinished:
        findings += announce(
            [
                concern(
                    "not_converged",
                    f"{unfinished} of the {len(values)} fits did not converge. Raise --max-iterations.",
                )
            ]
        )
    if vanishing := [
        g for g, lost in zip(population.groups, np.stack(values, 1), strict=True) if np.isnan(lost).any()
    ]:
        findings += announce(
            [
                look(
                    "group_dropped",
                    f"A replicate drops all of the groups {listing(vanishing)}, so they have no standard "
                    "error.",
                    vanishing,
                )
            ]
        )
    draws = None
    if design and estimates.filter(~pl.col("group").is_in(vanishing))["se"].has_nulls():
        findings.append(
            note(
                "fixed_figure",
                "A figure that is the same in every replicate, as one that fixes a scale is, has no error.",
            )
        )
    if given.plausible_values:
        log.info("Drawing the plausible values")
        draws = population.plausible_values(full.parameters, given.plausible_values, given.seed)
        if sample.frequencies is not None:
            findings.append(
                note(
                    "shared_plausible_values",
                    "The examinees of a row with a frequency share one set of plausible values.",
                )
            )
    records = input_records(census, given, model=model._path)
    call.note_hashes(records)
    summary = RunRecord(findings=findings).model_dump(mode="json") | {
        "model": cohort.compiled.description.model,
        "examinees": census.examinees,
        "method": design and design.method,
        "replicates": design and design.count,
        "variance_factor": design and design.factor,
        "df": design and design.df,
        "converged": not unfinished,
        "settings": settings(given),
        "inputs": [record.model_dump() for record in records],
    }
    return Survey(estimates, differences, draws, summary, call)


def _tables(
    population: Population, values: Floats, design: Replicates | None
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """`values` is the full sample and then the replicates × groups × statistics. Group 0 is all."""
    groups, named = pl.Series(population.groups), range(1, len(population.groups))
    pairs = [
        (later, first) for first, later in combinations(named if len(named) <= _PAIRED_GROUPS else (), 2)
    ]
    group, versus = np.array([*pairs, *((group, 0) for group in named)], dtype=int).reshape(-1, 2).T
    statistics = pl.DataFrame(population.statistics, ["skill", "statistic"], orient="row")

    def table(keys: dict[str, pl.Series], figures: Floats) -> pl.DataFrame:
        rows = pl.DataFrame(keys).join(statistics, how="cross", maintain_order="left_right")
        return rows.with_columns(**_inference(figures.reshape(len(values), len(rows)), design))

    estimates = table({"group": groups}, values).drop("p")
    share = ~pl.col("statistic").is_in(["mean", "sd"])
    return (
        estimates.with_columns(
            pl.when(share).then(pl.col(end).clip(0, 1)).otherwise(end) for end in ("lower", "upper")
        ),
        table(
            {"group": groups.gather(group), "versus": groups.gather(versus)},
            values[:, group] - values[:, versus],
        ),
    )


def _inference(figures: Floats, design: Replicates | None) -> dict[str, pl.Series]:
    estimate = figures[0]
    se = margin = p = np.full(len(estimate), np.nan)
    if design:
        se = np.sqrt(design.factor * ((figures[1:] - estimate) ** 2).sum(axis=0))
        se = np.where(se > _FIXED, se, np.nan)
        margin = engine.t_critical(design.df) * se
        p = engine.t_tail(estimate / se, design.df)
    columns = {"estimate": estimate, "se": se, "lower": estimate - margin, "upper": estimate + margin, "p": p}
    return {name: pl.Series(column).fill_nan(None) for name, column in columns.items()}
