"""`--keep` and `--by`: the columns that go into the examinee table, and the units that they make."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from gdmkit.base.errors import InputError
from gdmkit.base.findings import Finding, look, note
from gdmkit.base.problems import counted, listing, quoted
from gdmkit.base.tables import EXAMINEES
from gdmkit.base.words import fold, group_label
from gdmkit.data.cohort import Cohort, Sample
from gdmkit.data.crossings import Crossing, Units
from gdmkit.data.describe import in_order
from gdmkit.data.psus import counting
from gdmkit.design.coding import Coding
from gdmkit.io.names import expand_ranges
from gdmkit.options.classifying import BreakdownOptions


def reading_units(coding: Coding, options: BreakdownOptions) -> Coding:
    by = [name for columns in options.crossings for name in columns]
    return coding.with_background("--by", by).with_background("--keep", options.keep)


def kept_name(column: str, skills: Iterable[str]) -> str:
    """What the examinee table calls a column, which must not pass for a result."""
    of_a_skill = EXAMINEES.type_of(column) and any(column.startswith(f"{skill}_") for skill in skills)
    return f"{column}_kept" if of_a_skill or column in EXAMINEES.schema else column


def unit_labels(cells: pl.Series) -> pl.Series:
    """As groups are read: NA is no label, and 7.0 is 7."""
    distinct = cells.unique().drop_nulls()
    labels = list(map(group_label, distinct))
    if labels == distinct.to_list():
        return cells
    return cells.replace(distinct, pl.Series(labels, dtype=pl.String))


def sorted_by_labels(table: pl.DataFrame, columns: Sequence[str]) -> pl.DataFrame:
    keys = [table[name].cast(pl.Enum(in_order(table[name].unique().drop_nulls()))) for name in columns]
    return table.sort([pl.lit(key) for key in keys], nulls_last=True, maintain_order=True)


def with_units(cohort: Cohort, options: BreakdownOptions) -> Cohort:
    """The cohort with the columns to carry and each examinee's units."""
    if not (options.keep or options.by):
        return cohort
    census, description = cohort.census, cohort.compiled.description
    spelled = {fold(name): name for name in census.background}
    crossed: dict[tuple[str, ...], None] = {}
    for names in options.crossings:
        columns = expand_ranges(names, census.background, "--by", "the responses")
        if census.id_column and fold(census.id_column) in map(fold, columns):
            raise InputError(f"--by names {quoted(census.id_column)}, the examinees' ID. Name their class.")
        if any(fold(name) not in spelled for name in names):
            raise InputError(
                "--by takes names, and no range. Repeat it, or put commas between those to cross."
            )
        crossed[tuple(columns)] = None
    asked = {name for columns in crossed for name in columns}
    asked |= set(expand_ranges(options.keep, census.background, "--keep", "the responses"))
    # The ID and the group are in the table already.
    present = {("id", fold(census.id_column or "")), ("group", fold(census.coding.group or ""))}
    names_in_table = {
        name: kept_name(name, description.skill_names)
        for name in census.background
        if name in asked and (name, name) not in present
    }
    findings = []
    if renamed := {name: new for name, new in names_in_table.items() if name != new}:
        if taken := [new for new in renamed.values() if new in names_in_table]:
            raise InputError(f"Two kept columns would be called {listing(taken)}. Rename one.")
        text = f"In the examinee table the columns {listing(renamed)} are {listing(renamed.values())}."
        findings.append(note("kept_renamed", f"{text} Their own names belong to results."))
    crossings, codes = [], []
    for columns_crossed in crossed:
        crossing, numbered, about = _crossing(cohort, list(columns_crossed))
        crossings.append(crossing)
        codes.append((crossing.columns, numbered))
        findings += about
    return replace(
        cohort.changed(_with_units, names_in_table, codes),
        census=replace(census, findings=census.findings + findings),
        units=Units(names_in_table, crossings),
    )


def _crossing(cohort: Cohort, columns: list[str]) -> tuple[Crossing, pl.DataFrame, list[Finding]]:
    """Also the labels of the units that are shown."""
    places = [str(place) for place in range(len(columns))]
    sizes = pl.concat(cohort.shards.gather(_sizes, columns)).group_by(places).agg(pl.col("examinees").sum())
    table = sorted_by_labels(sizes.drop_nulls(), places)
    examinees = table["examinees"].to_numpy().astype(np.int64)
    min_unit = cohort.compiled.description.min_unit
    labels = table.select(pl.concat_str(places, separator=",")).to_series()
    crossing = Crossing(columns, labels, examinees, examinees >= min_unit)
    findings = []
    if outside := round(sizes["examinees"].sum() - examinees.sum()):
        text = f"--by {crossing.name} leaves out {counted(outside, 'examinee')}, for whom it is blank."
        findings.append(look("no_unit", text))
    if small := len(table) - crossing.count:
        text = (
            f"--by {crossing.name} gives no figures for {counted(small, 'unit')} with fewer than {min_unit} "
            "examinees (`min_unit`)."
        )
        findings.append(note("units_suppressed", text))
    return crossing, table.filter(pl.Series(crossing.shown)).select(places), findings


def _labels(sample: Sample, columns: list[str]) -> pl.DataFrame:
    return pl.DataFrame({str(k): unit_labels(sample.background[name]) for k, name in enumerate(columns)})


def _sizes(sample: Sample, columns: list[str]) -> pl.DataFrame:
    labels = _labels(sample, columns)
    examinees = counting(sample) * (1.0 if sample.frequencies is None else sample.frequencies)
    return (
        labels.with_columns(pl.Series("examinees", examinees))
        .group_by(labels.columns)
        .agg(pl.col("examinees").sum())
    )


def _with_units(sample: Sample, names: dict[str, str], shown: list[tuple[list[str], pl.DataFrame]]) -> Sample:
    units = []
    for columns, labels in shown:
        numbered = _labels(sample, columns).join(
            labels.with_row_index("code"), labels.columns, "left", maintain_order="left"
        )
        codes = numbered["code"].fill_null(len(labels)).to_numpy()
        units.append(np.where(counting(sample), codes, len(labels)).astype(np.uint32))
    kept = pl.DataFrame({new: sample.background[name] for name, new in names.items()})
    return replace(sample, kept=kept, units=units)
