"""How far two results agree on the same examinees."""

from typing import NamedTuple

import numpy as np
import polars as pl

from gdmkit.base.engine import Floats
from gdmkit.commands.comparison.compared_fit import ComparedFit
from gdmkit.commands.reporting.spread import measure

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

    def __init__(self, first: ComparedFit, second: ComparedFit, weights: Floats | None, by_id: bool) -> None:
        self._first, self._second = first, second
        self._targets = _targets(first, second)
        one, other = self._side(first, "x", by_id), self._side(second, "y", by_id)
        one = one.with_columns(weight=pl.lit(1.0) if weights is None else pl.Series(weights))
        if by_id:
            both = one.filter("x").join(other.filter("y"), "id", maintain_order="left")
        else:
            both = one.hstack(other).filter("x", "y")
        self._both = both.filter(_WEIGHT > 0)

    def __len__(self) -> int:
        return len(self._both)

    def _side(self, fit: ComparedFit, side: str, by_id: bool) -> pl.DataFrame:
        """The column `side` says whether a row can be used. Labels are numbered by target."""
        usable = pl.col("status") == "ok"
        return fit.outcome.examinees.select(
            *["id"] * by_id,
            (usable & pl.col("id").is_unique() if by_id else usable).alias(side),
            *(label.alias(f"{side}_label{n}") for n, label in enumerate(self._targets.values())),
            *(measure(fit.outcome, s).alias(f"{side}{k}") for k, s in enumerate(fit.summary.skills)),
        ).collect()

    def agreement(self) -> list[Agreement]:
        found = []
        for n, target in enumerate(self._targets):
            labels = self._both.select(_WEIGHT, x=f"x_label{n}", y=f"y_label{n}").drop_nulls()
            found.append(Agreement(self._first.name, self._second.name, target, len(labels), *_kappa(labels)))
        return found

    def correlations(self) -> list[Correlation]:
        shares = self._both["weight"].to_numpy() / (self._both["weight"].sum() or 1)
        scores = [
            {skill: _standard(self._both[f"{side}{k}"].to_numpy(), shares) for k, skill in enumerate(skills)}
            for side, skills in (("x", self._first.summary.skills), ("y", self._second.summary.skills))
        ]
        names = self._first.name, self._second.name
        return [
            Correlation(*names, a, b, None if x is None or y is None else float(np.clip(x @ y, -1, 1)))
            for a, x in scores[0].items()
            for b, y in scores[1].items()
        ]


def _standard(values: Floats, shares: Floats) -> Floats | None:
    """A unit vector whose products with others are weighted correlations, or None for a constant."""
    if not len(values) or np.ptp(values) == 0:
        return None
    centred: Floats = (values - shares @ values) * np.sqrt(shares)
    return centred / float(np.linalg.norm(centred))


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
