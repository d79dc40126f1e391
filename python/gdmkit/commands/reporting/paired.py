"""Examinees' values in one result against those in another, paired by ID."""

from typing import Literal, NamedTuple, get_args

import polars as pl

from gdmkit.base.engine import Floats
from gdmkit.base.errors import InputError
from gdmkit.base.problems import listing
from gdmkit.commands.reporting import spread
from gdmkit.commands.reporting.outcome import Outcome

Scale = Literal["logit", "probability", "raw"]


class Measure(NamedTuple):
    """A skill or a trait of a result, as one axis of a plot."""

    outcome: Outcome
    skill: str
    scale: Scale

    @property
    def values(self) -> pl.Expr:
        if self.scale not in get_args(Scale):
            raise InputError(f"There is no scale {self.scale!r}. The scales are {listing(get_args(Scale))}.")
        if self.scale == "raw":
            return pl.col(f"{self.skill}_percent_correct")
        if self.scale == "probability":
            return pl.col(self.outcome.value(self.skill))
        return spread.measure(self.outcome, self.skill)

    @property
    def label(self) -> str:
        if self.scale == "raw":
            return "percent correct"
        if not self.outcome.binary(self.skill):
            return "posterior mean"
        return "probability of mastery" if self.scale == "probability" else spread.LOGIT

    @property
    def even(self) -> float | None:
        """The value at which mastery is as likely as not."""
        if self.scale == "raw" or not self.outcome.binary(self.skill):
            return None
        return 0.5 if self.scale == "probability" else 0.0


def paired(x: Measure, y: Measure) -> Floats:
    """2 × examinees. Between two results, an ID that repeats or has no responses in one is left out."""
    if x.outcome is y.outcome:
        return spread.sample(x.outcome, [x.values, y.values]).T
    first, second = (
        measure.outcome.examinees.filter(pl.col("id").is_unique(), status="ok").select(
            "id", measure.values.alias(side)
        )
        for side, measure in (("x", x), ("y", y))
    )
    both = first.join(second, "id", maintain_order="left").collect()
    if both.is_empty():
        raise InputError("No ID has responses in both results. Give both the same --id column.")
    return both.select("x", "y").drop_nulls().to_numpy().T
