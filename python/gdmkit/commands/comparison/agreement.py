"""How far two results agree on the same examinees."""

from typing import NamedTuple

import polars as pl

from gdmkit.base.errors import InputError
from gdmkit.base.words import FORMULA
from gdmkit.commands.comparison.compared_fit import ComparedFit
from gdmkit.commands.reporting.spread import measure
from gdmkit.io.result_tables import RUN_AGAIN
from gdmkit.measures.correlations import Comoments

_WEIGHT = pl.col("weight")


class Agreement(NamedTuple):
    first: str
    second: str
    target: str
    rows: int
    agreement: float | None
    kappa: float | None


class Correlation(NamedTuple):
    first: str
    second: str
    first_skill: str
    second_skill: str
    correlation: float | None


class Pair:
    """The examinees who answered in both results, matched by ID or by row."""

    def __init__(
        self, first: ComparedFit, second: ComparedFit, weighed_by: ComparedFit | None, by_id: bool
    ) -> None:
        """`weighed_by` is a result of the first's responses, which has them at hand for their weights."""
        self._first, self._second = first, second
        self._targets = _targets(first, second)
        one, other = self._side(first, "x", by_id), self._side(second, "y", by_id)
        same_ids = first.id_column == second.id_column
        if weighed_by is not None and (rows := weighed_by.rows_read) is not None:
            source = weighed_by if weighed_by.id_column == first.id_column else first
            one = _as_read(first, one, source).with_columns(rows["weight"])
        else:
            one = one if by_id or same_ids else _as_read(first, one, first)
            one = one.with_columns(weight=pl.lit(1.0))
        if by_id:
            both = one.filter("x").join(other.filter("y"), "id", maintain_order="left")
        else:
            names = f"{first.name!r} or {second.name!r}"
            other = _in_order(other, one["id"], names) if same_ids else _as_read(second, other, second)
            both = one.hstack(other.drop("id")).filter("x", "y")
        self._both = both.filter(_WEIGHT > 0)

    def __len__(self) -> int:
        return len(self._both)

    def _side(self, fit: ComparedFit, side: str, by_id: bool) -> pl.DataFrame:
        """The column `side` says whether a row can be used. Labels are numbered by target."""
        usable = pl.col("status") == "ok"
        return fit.outcome.examinees.select(
            "id",
            (usable & pl.col("id").is_unique() if by_id else usable).alias(side),
            *(label.alias(f"{side}_label{n}") for n, label in enumerate(self._targets.values())),
            *(measure(fit.outcome, s).alias(f"{side}{k}") for k, s in enumerate(fit.summary.skills)),
        ).collect()

    def agreement(self) -> list[Agreement]:
        rows = []
        for n, target in enumerate(self._targets):
            labels = self._both.select(_WEIGHT, x=f"x_label{n}", y=f"y_label{n}").drop_nulls()
            rows.append(Agreement(self._first.name, self._second.name, target, len(labels), *_kappa(labels)))
        return rows

    def correlations(self) -> list[Correlation]:
        ours, theirs = self._first.summary.skills, self._second.summary.skills
        columns = [*(f"x{k}" for k in range(len(ours))), *(f"y{k}" for k in range(len(theirs)))]
        if not (ours and theirs):
            return []
        values = self._both.select(columns).to_numpy().T
        correlations = Comoments(len(columns)).add(values, self._both["weight"].to_numpy()).by_pair(columns)
        return [
            Correlation(self._first.name, self._second.name, a, b, correlations.get((f"x{i}", f"y{j}")))
            for i, a in enumerate(ours)
            for j, b in enumerate(theirs)
        ]


def _as_read(fit: ComparedFit, table: pl.DataFrame, source: ComparedFit) -> pl.DataFrame:
    """A fit's examinees in the order in which `source` read them, if its responses are at hand."""
    rows = source.rows_read
    return table if rows is None else _in_order(table, rows["id"], repr(fit.name))


def _in_order(table: pl.DataFrame, ids: pl.Series, name: str) -> pl.DataFrame:
    """The table's rows in the order of these IDs: a user may have sorted it in a spreadsheet."""
    # As a CSV file reads back.
    ids, present = (column.str.replace(f"^'({FORMULA})", "${1}") for column in (ids, table["id"]))
    if present.equals(ids):
        return table
    if ids.is_unique().all() and present.sort().equals(ids.sort()):
        return ids.to_frame().join(table.with_columns(present), "id", nulls_equal=True, maintain_order="left")
    raise InputError(
        f"The examinee table of {name} was changed after the run, and its rows cannot be paired by ID. "
        f"{RUN_AGAIN}"
    )


def _targets(first: ComparedFit, second: ComparedFit) -> dict[str, pl.Expr]:
    """What both classify into the same categories, with the label of each examinee."""
    skills = first.summary.skills
    targets = {
        skill: pl.col(f"{skill}_level").cast(pl.UInt32)
        for skill in skills
        if skill in second.summary.skills and _same_levels(first.levels(skill), second.levels(skill))
    }
    if len(targets) == len(skills) == len(second.summary.skills) > 1:
        # From the levels, because the two Q-matrices may order the skills differently.
        targets = {"profile": pl.concat_str(targets.values(), separator=" ")} | targets
    classes = [fit.compiled.description.classes if fit.compiled else 0 for fit in (first, second)]
    if all("class" in fit.outcome.columns for fit in (first, second)) and (
        classes[0] == classes[1] or 0 in classes
    ):
        targets["class"] = pl.col("class").cast(pl.UInt32)
    return targets


def _same_levels(one: int | None, other: int | None) -> bool:
    return one == other != 0 or (None in (one, other) and not {one, other} & {0, 2})


def _kappa(labels: pl.DataFrame) -> tuple[float | None, float | None]:
    """The share of weight on which x and y agree, and Cohen's κ."""
    if labels.is_empty():
        return None, None
    cells = labels.group_by("x", "y").agg(_WEIGHT.sum()).sort("x", "y").with_columns(_WEIGHT / _WEIGHT.sum())
    observed = float(cells.filter(pl.col("x") == pl.col("y"))["weight"].sum())
    if len(cells) == 1 and observed:
        return observed, None
    x, y = (cells.group_by(label=side).agg(_WEIGHT.sum().alias(side)) for side in "xy")
    chance = x.join(y, "label").sort("label").select(pl.col("x").dot("y")).item()
    return observed, (observed - chance) / (1 - chance)
