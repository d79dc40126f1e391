"""The tables of everybody, the groups and the units, with their errors."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gdmkit.base.engine import Floats
from gdmkit.base.findings import Finding, look, note
from gdmkit.base.problems import listing
from gdmkit.base.tables import CHANGES, TRANSITIONS, ResultFile
from gdmkit.commands.growth.errors import Covariances, covariances
from gdmkit.commands.growth.figures import Figures
from gdmkit.commands.growth.groups import Grouping
from gdmkit.commands.growth.item_scores import calibration_errors
from gdmkit.commands.growth.models import GrowthModel
from gdmkit.commands.growth.moments import Estimates
from gdmkit.commands.growth.units import Crossing, attendance, unit_estimates
from gdmkit.design.description import ALL
from gdmkit.measures.standard_errors import MOST_ITEM_PARAMETERS, few_psus


def population_tables(
    model: GrowthModel,
    parameters: Floats,
    grouping: Grouping,
    crossings: list[Crossing],
    measured: NDArray[np.bool_],
) -> tuple[pl.DataFrame, pl.DataFrame, list[Finding]]:
    """transitions.csv and changes.csv, and what is to be said of their errors."""
    layout, students = model.layout, model.groups[0].students
    errors, findings = _errors(model, parameters)
    distributions = [model.distribution(parameters, group) for group in range(len(model.groups))]
    pooled = grouping.pooled(distributions)
    labels = pl.Series([ALL, *grouping.names])
    moments = np.array([distribution.moments() for distribution in (pooled, *distributions)])[: len(labels)]
    codes = np.full(len(students.ids), len(model.groups))
    for code, members in enumerate(model.groups):
        codes[members.places] = code
    overall = attendance(students, (codes == len(model.groups)).astype(np.intp), 1)
    by_group = attendance(students, codes, len(grouping.names))
    blocks = [errors.moments[: len(labels), block.moments, block.moments] for block in layout.blocks]
    sizes = map(np.concatenate, zip(overall, by_group, strict=True))
    populations: list[tuple[str | None, pl.Series, Estimates]] = [
        (None, labels, Estimates(moments, blocks, *sizes))
    ]
    if crossings:
        items = model.items(parameters)
        of_units = unit_estimates(crossings, grouping.everybody, pooled, items, errors.of_calibration)
        populations += [(of.name, of.labels, units) for of, units in zip(crossings, of_units, strict=True)]
    transitions, changes = [], []
    for by, names, estimates in populations:
        figures = Figures(layout, estimates, measured, model.compiled.description.min_unit)
        transitions += _named(figures.transitions(), layout.lattice.names, names, by)
        changes += _named(figures.changes(), layout.lattice.names, names, by)
    tables = _stacked(TRANSITIONS, transitions, bool(crossings)), _stacked(CHANGES, changes, bool(crossings))
    of_groups = [parts[0] for parts in (transitions, changes) if parts]
    if any(table["suppressed"].any() for table in of_groups):
        text = "Some figures are empty, since fewer than `min_unit` examinees answered at their occasions."
        findings.append(note("few_at_occasion", text))
    if any((table["upper"].is_not_null() & table["se"].is_null()).any() for table in of_groups):
        text = "Some standard errors are empty: the data do not determine those estimates."
        findings.append(look("empty_errors", text))
    return *tables, findings


def _errors(model: GrowthModel, parameters: Floats) -> tuple[Covariances, list[Finding]]:
    students = model.groups[0].students
    findings = []
    if students.psus is not None:
        findings += few_psus(pl.Series(np.unique(students.psus[students.weights > 0])))
    if 0 < model.free_items.sum() <= MOST_ITEM_PARAMETERS:
        return covariances(model, parameters, np.flatnonzero(model.free_items), None), findings
    answered = np.logical_or.reduce(students.answered)
    places, calibration, lacking = calibration_errors(model.compiled, answered, MOST_ITEM_PARAMETERS)
    if lacking:
        text = (
            f"The standard errors take the parameters of {listing(lacking)} as known. They include an item's "
            f"calibration only if the model file has its errors, for up to {MOST_ITEM_PARAMETERS:,} "
            "parameters."
        )
        findings.append(note("items_taken_as_known", text, lacking))
    return covariances(model, parameters, places, calibration), findings


def _named(
    parts: list[pl.DataFrame], skills: list[str], labels: pl.Series, by: str | None
) -> list[pl.DataFrame]:
    """One table in the order of the files, or none if there are no parts."""
    if not parts:
        return []
    table = pl.concat(parts).sort("population", "skill", "occasion", maintain_order=True)
    names = {"group": labels.gather(table["population"]), "skill": pl.Series(skills).gather(table["skill"])}
    return [table.with_columns(**names, by=pl.lit(by, pl.String))]


def _stacked(file: ResultFile, parts: list[pl.DataFrame], with_units: bool) -> pl.DataFrame:
    schema = pl.Schema(file.schema if with_units else file.columns)
    return pl.concat([schema.to_frame(), *(part.select(*schema).cast(schema) for part in parts)])
