"""How far two results agree on the same examinees."""

from typing import NamedTuple

import numpy as np
import polars as pl

from gdmkit.base import engine
from gdmkit.base.errors import InputError
from gdmkit.base.words import FORMULA
from gdmkit.commands.comparison.compared_fit import ComparedFit
from gdmkit.commands.reporting.spread import measure
from gdmkit.io.result_tables import RUN_AGAIN
from gdmkit.measures.correlations import Comoments

_WEIGHT = pl.col("weight")
_MOST_EXACT = 1_000_000
"""Examinees who change, beyond which the binomial is as good as normal."""


class Agreement(NamedTuple):
    first: str
    second: str
    target: str
    rows: int
    agreement: float | None
    kappa: float | None
    mcnemar_p: float | None


class CrossCount(NamedTuple):
    skill: str
    first: int | None
    second: int | None
    """The levels; None for one that is undetermined."""
    examinees: float
    first_result: str
    second_result: str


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
        self._two_forms = by_id
        self.weighted = weighed_by is not None and bool(weighed_by.summary.settings.get("weight"))
        """By sampling weights, and not only by frequencies."""
        one, other = self._side(first, "x", by_id), self._side(second, "y", by_id)
        same_ids = first.id_column == second.id_column
        if weighed_by is not None and (rows := weighed_by.rows_read) is not None:
            source = weighed_by if weighed_by.id_column == first.id_column else first
            one = _as_read(first, one, source).hstack(rows.drop("id"))
        else:
            one = one if by_id or same_ids else _as_read(first, one, first)
            one = one.with_columns(weight=pl.lit(1.0), frequency=pl.lit(1.0))
        if by_id:
            both = one.filter("x").join(other.filter("y"), "id", maintain_order="left")
        else:
            names = f"{first.name!r} or {second.name!r}"
            other = _in_order(other, one["id"], names) if same_ids else _as_read(second, other, second)
            both = one.hstack(other.drop("id")).filter("x", "y")
        self._both = both.filter(_WEIGHT > 0)

    def __len__(self) -> int:
        return len(self._both)

    @property
    def examinees(self) -> float:
        return float(self._both["frequency"].sum())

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
            labels = self._labels(n).drop_nulls(["x", "y"])
            tested = (
                self._two_forms and target in self._first.summary.skills and self._first.levels(target) == 2
            )
            p = _mcnemar_p(labels, self.weighted) if tested and len(labels) else None
            rows.append(Agreement(*self._names, target, len(labels), *_kappa(labels), p))
        return rows

    @property
    def _names(self) -> tuple[str, str]:
        return self._first.name, self._second.name

    def _labels(self, target: int) -> pl.DataFrame:
        return self._both.select(
            pl.col("^(weight|frequency|psu)$"), x=f"x_label{target}", y=f"y_label{target}"
        )

    def crosstab(self) -> list[CrossCount]:
        """For each skill, every combination of its levels. An undetermined level is listed if it occurs."""
        rows = []
        for n, skill in enumerate(self._targets):
            if skill not in self._first.summary.skills:
                continue
            cells = self._labels(n).group_by("x", "y").agg(_WEIGHT.sum())
            counts = {(x, y): weight for x, y, weight in cells.iter_rows()}
            seen = {level for pair in counts for level in pair}
            count = self._first.levels(skill) or max(seen - {None}, default=0) + 1
            levels: list[int | None] = list(range(count))
            if None in seen:
                levels.append(None)
            rows += [
                CrossCount(skill, x, y, counts.get((x, y), 0.0), *self._names) for x in levels for y in levels
            ]
        return rows

    def correlations(self) -> list[Correlation]:
        ours, theirs = self._first.summary.skills, self._second.summary.skills
        columns = [*(f"x{k}" for k in range(len(ours))), *(f"y{k}" for k in range(len(theirs)))]
        if not (ours and theirs):
            return []
        values = self._both.select(columns).to_numpy().T
        correlations = Comoments(len(columns)).add(values, self._both["weight"].to_numpy()).by_pair(columns)
        return [
            Correlation(*self._names, a, b, correlations.get((f"x{i}", f"y{j}")))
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


def _mcnemar_p(labels: pl.DataFrame, weighted: bool) -> float:
    """The test that as many are masters on x alone as on y alone (McNemar, 1947).

    For a simple random sample it is the exact binomial test. Otherwise (Σ w d)² is divided by the sum of
    its squares over the examinees or the clusters, with d = x − y, and taken as chi-square."""
    change = _WEIGHT * (pl.col("x").cast(pl.Int8) - pl.col("y").cast(pl.Int8))
    changed = labels.filter(pl.col("x") != pl.col("y")).with_columns(change=change)
    net = float(changed["change"].sum())
    if "psu" in changed.columns:
        variance = float(
            (changed.group_by("psu").agg(pl.col("change").sum()).sort("psu")["change"] ** 2).sum()
        )
    else:
        variance = float((changed["change"] ** 2 / changed["frequency"]).sum())
    if not variance:
        return 1.0
    if weighted or "psu" in changed.columns or variance > _MOST_EXACT:
        return engine.chi_square_sf(net**2 / variance, 1)
    trials = round(variance)
    fewer = np.arange(1, round((trials - abs(net)) / 2) + 1)
    log_chances = np.cumsum(np.log([1, *((trials - fewer + 1) / fewer)])) - trials * np.log(2)
    return min(2 * float(np.exp(log_chances).sum()), 1.0)
