"""The parameter tables of the R package mirt, in gdmkit's terms.

mirt's predictor of score x is ak_x · (a1 θ_1 + a2 θ_2 + ...) + d_x, and a binary item has one d and the
asymptotes g and u. With ak_x = x, d_0 = 0 and u = 1 these are gdmkit's slopes, intercepts and guess. A graded
item has no ak, and its d_x are those of `grm`."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import combinations

import polars as pl

from gdmkit.base.errors import InputError
from gdmkit.base.problems import listing
from gdmkit.base.words import fold
from gdmkit.design.description import Values
from gdmkit.io.tables import Sheet

POPULATION = "GroupPars"
"""mirt lists the means and covariances of the traits like the parameters of an item of this name."""
_SCORING = re.compile(r"ak(\d+)")


def in_usual_form(sheet: Sheet) -> Sheet:
    """Any of mirt's tables as one with the columns item, parameter and estimate. Others stay as they are."""
    names = list(map(fold, sheet.table.columns))
    if {"item", "class", "name", "parnum", "value"} <= set(names):
        return _from_mod2values(sheet)
    if names[:2] == ["", "par"]:
        # coef(fit, as.data.frame = TRUE) calls its rows Item.a1.
        labels = [label.rpartition(".") for label in sheet.columns[0]]
        entries = zip(sheet.rows, labels, sheet.columns[1], strict=True)
        return _long(sheet, [(row, item, name, cell) for row, (item, _, name), cell in entries])
    if names[0] == "" and "means" in names and any(name.startswith("items.") for name in names):
        return _from_simplified(sheet, names.index("means"))
    return sheet


def _long(sheet: Sheet, entries: Sequence[tuple[int, str, str, str]]) -> Sheet:
    rows, *columns = map(list, zip(*entries, strict=True))
    return Sheet(replace(sheet.table, columns=["item", "parameter", "estimate"]), rows, columns)


def _from_mod2values(sheet: Sheet) -> Sheet:
    items, kinds, names, cells = sheet.require(["item", "class", "name", "value"], "of mod2values")
    if len(groups := set(sheet.column("group") or ())) > 1:
        raise InputError(
            f"{sheet.table.origin} has the groups {listing(sorted(groups))}. Keep one group's rows."
        )
    items = [POPULATION if kind == POPULATION else item for item, kind in zip(items, kinds, strict=True)]
    return _long(sheet, list(zip(sheet.rows, items, names, cells, strict=True)))


def _from_simplified(sheet: Sheet, means: int) -> Sheet:
    """All of coef(fit, simplify = TRUE), in which R repeats the means and covariances beside the items."""
    entries = [
        (row, item, name.removeprefix("items."), cell)
        for at, (row, item) in enumerate(zip(sheet.rows, sheet.columns[0], strict=True))
        for name, cells in zip(sheet.table.columns[1:means], sheet.columns[1:means], strict=True)
        if fold(cell := cells[at]) not in ("", "na")
    ]
    covariances = sheet.columns[means + 1 :]
    for k, row in enumerate(sheet.rows[: len(covariances)]):
        entries.append((row, POPULATION, f"MEAN_{k + 1}", sheet.columns[means][k]))
        entries += [(row, POPULATION, f"COV_{k + 1}{j + 1}", covariances[j][k]) for j in range(k + 1)]
    return _long(sheet, entries)


def has_scoring(values: Values) -> bool:
    return any(map(_SCORING.fullmatch, values))


def without_constants(values: Values) -> Values:
    """An item's parameters without those that mirt lists but holds fixed."""
    scoring = {name: int(match[1]) for name in values if (match := _SCORING.fullmatch(name))}
    if any(values[name] != score for name, score in scoring.items()) or values.get("intercept_0", 0):
        raise InputError("is a nominal item: its ak are not its scores, or its d0 is not 0.")
    if values.get("u", 1) != 1:
        raise InputError(f"has the upper asymptote u = {values['u']:g}, which no model here has.")
    return {name: value for name, value in values.items() if name not in (*scoring, "u", "intercept_0")}


def structure_of(population: Mapping[str, float], skills: Sequence[str]) -> pl.DataFrame:
    """The traits' means and covariances, as structure.csv has them."""
    values = {fold(name): value for name, value in population.items()}
    variances = [values.get(f"cov_{k}{k}", 1.0) for k in range(1, len(skills) + 1)]
    if min(variances) <= 0:
        raise InputError("The table gives a trait a variance that is not positive.")
    rows = [(f"mean_{skill}", values.get(f"mean_{k + 1}", 0.0)) for k, skill in enumerate(skills)]
    rows += [(f"sd_{skill}", variance**0.5) for skill, variance in zip(skills, variances, strict=True)]
    for j, k in combinations(range(len(skills)), 2):
        correlation = values.get(f"cov_{k + 1}{j + 1}", 0.0) / (variances[j] * variances[k]) ** 0.5
        rows.append((f"correlation_{skills[j]}:{skills[k]}", correlation))
    return pl.DataFrame(rows, ["parameter", "estimate"], orient="row")
