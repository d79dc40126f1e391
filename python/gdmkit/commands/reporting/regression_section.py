"""The section of a report that comes from `--covariate`."""

import polars as pl

from gdmkit.base import tables
from gdmkit.commands.reporting.outcome import Outcome
from gdmkit.commands.reporting.page import Section, interval, rest
from gdmkit.results.text_table import Row, TextTable, number
from gdmkit.results.wording import p_value

_MOST_ROWS = 60
_CODES = ("covariate_dropped", "covariate_missing", "many_covariates", "term_in_one_psu")


def coefficients(table: pl.DataFrame, noun: str, title: str, file: str) -> TextTable:
    rows: list[Row] = [
        [skill, term, interval(estimate, lower, upper), number(error), p_value(p)]
        for skill, term, estimate, error, lower, upper, p in table.head(_MOST_ROWS).iter_rows()
    ]
    header = [noun, "term", "estimate", "standard error", "p"]
    return TextTable(header, rows, title, rest(len(rows), len(table), file), words=2)


def regression(outcome: Outcome) -> Section | None:
    if outcome.regression is None:
        return None
    text = "A coefficient is the change in a skill's log odds for one unit of the term, with the other terms "
    text += "and skills held."
    if outcome.continuous:
        text = "A coefficient is the change in a trait's mean for one unit of the term, with the others held."
    if outcome.summary.settings.get("scoring_prior") == "covariates":
        text += " The covariates also enter each examinee's result."
    else:
        text += " The covariates enter nobody's own result."
    grid = coefficients(outcome.regression, outcome.noun, "Coefficients", tables.REGRESSION.name)
    return Section("regression", "What goes with the results", [text, grid], outcome.findings(*_CODES))
