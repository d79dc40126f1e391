"""The section of a report that comes from `survey`."""

import polars as pl

from gdmkit.base import tables
from gdmkit.commands.reporting.checks import of_its_model, same_responses
from gdmkit.commands.reporting.outcome import Outcome
from gdmkit.commands.reporting.page import Section, interval, rest
from gdmkit.commands.reporting.regression_section import coefficients
from gdmkit.design.description import ALL
from gdmkit.io.folder import written_by
from gdmkit.io.result_tables import read_result
from gdmkit.results.record import RunRecord
from gdmkit.results.summary import InputRecord
from gdmkit.results.text_table import Row, TextTable, number
from gdmkit.results.wording import p_value

_MOST_ROWS = 40


class _Record(RunRecord):
    """What the report needs of survey.json."""

    method: str | None
    replicates: int | None
    inputs: list[InputRecord]


def _grid(table: pl.DataFrame, title: str, file: str) -> TextTable:
    rows: list[Row] = [
        [
            " less ".join("everybody" if row[n] == ALL else row[n] for n in ("group", "versus") if n in row),
            row["skill"],
            row["statistic"].replace("_", " "),
            interval(row["estimate"], row["lower"], row["upper"]),
            number(row["se"]),
            p_value(row.get("p")),
        ]
        for row in table.head(_MOST_ROWS).iter_rows(named=True)
    ]
    header = ["group", "skill", "figure", "estimate", "standard error", "p"]
    return TextTable(header, rows, title, rest(len(rows), len(table), file), words=3)


def replication(outcome: Outcome) -> Section | None:
    """The errors that follow the sample's design, if the folder has them for its own model and responses."""
    if (folder := outcome.folder) is None or not (path := folder / tables.SURVEY.name).is_file():
        return None
    record = _Record.read(path, "a result of `gdmkit survey`")
    if not (
        record.method and of_its_model(outcome, record.inputs) and same_responses(outcome, record.inputs)
    ):
        return None
    estimates = read_result(tables.SURVEY_ESTIMATES, folder)
    pairs = read_result(tables.SURVEY_DIFFERENCES, folder)
    pairs = pairs.filter(pl.col("versus") != ALL)
    text = f"These 95% intervals follow the sample's design, by {record.method} with {record.replicates} "
    text += "replicates. They are the ones to publish."
    grids = [
        _grid(estimates, "Estimates", "survey_estimates.csv"),
        _grid(pairs, "Differences between groups", "survey_differences.csv"),
    ]
    for file in (tables.SURVEY_REGRESSION, tables.REGRESSION):
        if file.name in written_by("survey", folder):
            grids.append(coefficients(read_result(file, folder), outcome.noun, "Regression", file.name))
    return Section("survey", "Errors from the survey's design", [text, *(g for g in grids if g.rows)])
