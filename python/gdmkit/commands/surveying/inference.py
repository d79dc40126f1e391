"""From the figures of the full sample and of the replicates to the tables of a survey."""

from itertools import combinations

import numpy as np
import polars as pl

from gdmkit.base import engine
from gdmkit.base.engine import Floats
from gdmkit.commands.surveying.replicates import Replicates

_PAIRED_GROUPS = 100
"""Beyond so many groups, each is set only against all."""
_FIXED = 1e-12


def replication_errors(figures: Floats, design: Replicates | None) -> Floats:
    """`figures` is the full sample and then the replicates × anything. NaN for what no replicate moves."""
    if design is None:
        return np.full(figures.shape[1:], np.nan)
    errors = np.sqrt(design.factor * ((figures[1:] - figures[0]) ** 2).sum(axis=0))
    return np.where(errors > _FIXED, errors, np.nan)


def tables(
    labels: list[str], statistics: pl.DataFrame, values: Floats, design: Replicates | None
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The estimates and the differences. `values` is the full sample and then the replicates × groups ×
    statistics. Group 0 is all."""
    groups, named = pl.Series(labels), range(1, len(labels))
    pairs = [
        (later, first) for first, later in combinations(named if len(named) <= _PAIRED_GROUPS else (), 2)
    ]
    group, versus = np.array([*pairs, *((group, 0) for group in named)], dtype=int).reshape(-1, 2).T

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
    se = margin = p = replication_errors(figures, design)
    if design:
        margin = engine.t_critical(design.df) * se
        p = engine.t_tail(estimate / se, design.df)
    columns = {"estimate": estimate, "se": se, "lower": estimate - margin, "upper": estimate + margin, "p": p}
    return {name: pl.Series(column).fill_nan(None) for name, column in columns.items()}
