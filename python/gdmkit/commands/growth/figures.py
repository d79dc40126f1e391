"""transitions.csv and changes.csv, from the moments of groups or of units."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gdmkit.base.engine import Floats
from gdmkit.commands.growth.moments import Block, Estimates, Layout, delta_method
from gdmkit.measures.indices import Z

_WIDEST_SHARE = 0.5
"""No share can have a larger standard error, so the data do not determine one that does."""
_RAKINGS = 300


def _square(moments: Floats) -> Floats:
    levels = round(moments.shape[-1] ** 0.5)
    return moments.reshape(*moments.shape[:-1], levels, levels)


def _conditional(moments: Floats) -> Floats:
    table = _square(moments)
    return np.asarray(table / table.sum(axis=-1, keepdims=True)).reshape(moments.shape)


def _proper(shares: Floats) -> Floats:
    """Each table with no share below 0, and as nearly as may be the margins that it had."""
    tables = _square(shares).copy()
    improper = (shares < 0).any(axis=1)
    margins = [tables[improper].sum(axis=axis, keepdims=True).clip(1e-9) for axis in (2, 1)]
    raked = tables[improper].clip(1e-6)
    for _ in range(_RAKINGS if improper.any() else 0):
        for axis, margin in zip((2, 1), margins, strict=True):
            raked *= margin / margin.sum(axis=(1, 2), keepdims=True) / raked.sum(axis=axis, keepdims=True)
    tables[improper] = raked
    return tables.reshape(shares.shape)


def _score_interval(share: Floats, noise: Floats, examinees: Floats) -> tuple[Floats, Floats]:
    """Wilson's (1927) interval, with measurement's noise: p with (share − p)² ≤ z² (noise + p(1 − p)/n)."""
    weight = Z**2 / examinees
    middle = (share + weight / 2) / (1 + weight)
    reach = np.sqrt((middle**2 - (share**2 - Z**2 * noise) / (1 + weight)).clip(0))
    return (middle - reach).clip(0, 1), (middle + reach).clip(0, 1)


def _statistics(block: Block, layout: Layout, of_units: bool) -> dict[str, Callable[[Floats], Floats]]:
    """Each function takes the moments, and gives the statistic before and after along a last axis."""
    if layout.continuous:
        to_means, to_squares = np.eye(5)[:, :2], np.eye(5)[:, 2:4]
    else:
        scores = layout.lattice.scores[block.skill]
        to_means = np.column_stack([np.repeat(scores, block.levels), np.tile(scores, block.levels)])
        to_squares = to_means**2

    def share(level: int, moments: Floats) -> Floats:
        return np.stack([_square(moments)[..., level, :].sum(-1), _square(moments)[..., level].sum(-1)], -1)

    if block.levels == 2 and not layout.continuous:
        return {"mastery": partial(share, 1)}
    statistics: dict[str, Callable[[Floats], Floats]] = {"mean": lambda moments: moments @ to_means}
    # One scoring step gives a small unit's mean, but not its spread.
    if not of_units:
        statistics["sd"] = lambda moments: np.sqrt(moments @ to_squares - (moments @ to_means) ** 2)
    if not layout.continuous:
        statistics |= {f"level_{level}": partial(share, level) for level in range(block.levels)}
    return statistics


def _correlation(moments: Floats) -> Floats:
    x, y, xx, yy, xy = np.moveaxis(moments, -1, 0)
    return np.asarray((xy - x * y) / np.sqrt((xx - x * x) * (yy - y * y)))[..., None]


def _difference(statistic: Callable[[Floats], Floats], moments: Floats) -> Floats:
    return np.diff(statistic(moments))


class Figures:
    """The rows of some populations. A figure is empty if it would rest on fewer than `min_unit` examinees, or
    on an occasion at which no item measures its skill."""

    def __init__(
        self, layout: Layout, estimates: Estimates, measured: NDArray[np.bool_], min_unit: int
    ) -> None:
        self._layout = layout
        self._estimates = estimates
        self._measured = measured
        self._min_unit = min_unit

    def _blocks(self) -> Iterator[tuple[Block, Floats, Floats]]:
        for block, covariances in zip(self._layout.blocks, self._estimates.covariances, strict=True):
            moments = self._estimates.moments[:, block.moments]
            if not self._measured[block.occasion - 1 : block.occasion + 1, block.skill].all():
                moments = np.full(moments.shape, np.nan)
            yield block, moments if self._layout.continuous else _proper(moments), covariances

    def _rows(
        self, block: Block, enough: NDArray[np.bool_], keys: pl.DataFrame, **figures: Floats
    ) -> pl.DataFrame:
        """Each figure is populations × the rows of `keys`."""
        populations = pl.DataFrame({"population": np.arange(len(enough)), "suppressed": ~enough})
        rows = populations.with_columns(skill=block.skill, occasion=block.occasion + 1).join(
            keys, how="cross", maintain_order="left_right"
        )
        for name, values in figures.items():
            kept = np.where(enough[:, None] & np.isfinite(values), values, np.nan)
            rows = rows.with_columns(pl.Series(name, kept.ravel(), nan_to_null=True))
        return rows

    def transitions(self) -> list[pl.DataFrame]:
        parts = []
        estimates = self._estimates
        for block, shares, covariances in () if self._layout.continuous else self._blocks():
            examinees = estimates.effective[:, None].clip(1)
            base = shares if estimates.errors_at is None else estimates.errors_at[block.moments]
            variances = covariances.diagonal(axis1=1, axis2=2)
            # What measurement adds to the variance of a plain count is taken not to depend on the share.
            noise = (variances - base * (1 - base) / examinees).clip(0)
            if estimates.errors_at is not None:
                variances = noise + shares * (1 - shares) / examinees
            errors = np.sqrt(variances.clip(0))
            conditional, conditional_errors = delta_method(_conditional, shares, covariances)
            lower, upper = _score_interval(shares, noise, examinees)
            if estimates.errors_at is None:
                # Wilson's interval leans away from 0, and so does a joint table's estimate of a rare share.
                lower = np.minimum(lower, (shares - Z * errors).clip(0))
            before, after = np.divmod(np.arange(block.levels**2), block.levels)
            parts.append(
                self._rows(
                    block,
                    estimates.paired[:, block.occasion - 1] >= self._min_unit,
                    pl.DataFrame({"before": before, "after": after}),
                    proportion=shares,
                    se=np.where(np.isfinite(shares) & (errors <= _WIDEST_SHARE), errors, np.nan),
                    conditional=conditional,
                    conditional_se=np.where(conditional_errors <= _WIDEST_SHARE, conditional_errors, np.nan),
                    lower=lower,
                    upper=upper,
                )
            )
        return parts

    def changes(self) -> list[pl.DataFrame]:
        parts = []
        of_units = self._estimates.errors_at is not None
        for block, moments, covariances in self._blocks():
            enough = (
                self._estimates.seen[:, block.occasion - 1 : block.occasion + 1].min(axis=1) >= self._min_unit
            )
            for name, statistic in _statistics(block, self._layout, of_units).items():
                change, error = delta_method(partial(_difference, statistic), moments, covariances)
                limit = np.inf if name in ("mean", "sd") else 1
                before, after = np.split(statistic(moments), 2, axis=1)
                figures = _with_interval(change, error, limit)
                keys = pl.DataFrame({"statistic": [name]})
                parts.append(self._rows(block, enough, keys, before=before, after=after, **figures))
            if self._layout.continuous and not of_units:
                enough = self._estimates.paired[:, block.occasion - 1] >= self._min_unit
                figures = _with_interval(*delta_method(_correlation, moments, covariances), 1)
                empty = np.full((len(moments), 1), np.nan)
                keys = pl.DataFrame({"statistic": ["correlation"]})
                parts.append(self._rows(block, enough, keys, before=empty, after=empty, **figures))
        return parts


def _with_interval(estimate: Floats, error: Floats, limit: float) -> dict[str, Floats]:
    return {
        "estimate": estimate,
        "se": np.where(error <= limit, error, np.nan),
        "lower": (estimate - Z * error).clip(-limit, limit),
        "upper": (estimate + Z * error).clip(-limit, limit),
    }
