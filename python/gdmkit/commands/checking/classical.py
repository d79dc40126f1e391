"""What the responses show without a model: classical item statistics, and the booklets."""

from typing import NamedTuple

import numpy as np
import polars as pl

from gdmkit.base import engine
from gdmkit.base.engine import Floats
from gdmkit.base.limits import CATEGORIES
from gdmkit.data.cohort import Cohort, Sample

_MOMENTS = 6
"""The weighted sums of 1, x, x², y, y² and xy."""
_FLAT = 1e-10
"""A variance this small is rounding."""


class Classical(NamedTuple):
    items: pl.DataFrame
    alpha: float | None
    missing: float
    """The share of the examinees × columns that hold no response."""


def classical(cohort: Cohort) -> Classical:
    compiled = cohort.compiled
    names = compiled.description.columns
    places = {name: place for place, name in enumerate(names)}
    # A column that some group has its own parameters for is still one column.
    columns = np.array([places[slot.column] for slot in compiled.slots])
    sums = np.zeros((len(names), 1 + CATEGORIES + 2 * _MOMENTS))
    np.add.at(sums, columns, np.sum(cohort.shards.gather(_sums), axis=0))
    answered, counts, with_rest, with_total = np.split(sums, np.cumsum([1, CATEGORIES, _MOMENTS]), axis=1)
    highest = np.array([slot.variant.item.categories - 1 for slot in compiled.slots[: len(names)]])
    with np.errstate(divide="ignore", invalid="ignore"):
        shares = counts / counts.sum(axis=1, keepdims=True)
        scores = np.arange(CATEGORIES)
        mean = shares @ scores
        variances, rest_variances, covariances = _centred(with_rest)
        defined = np.minimum(variances, rest_variances) > _FLAT
        table = {
            "item": names,
            "highest_score": highest,
            "answered": answered[:, 0].round().astype(np.int64),
            "missing": 1 - answered[:, 0].round() / cohort.census.examinees,
            "mean": mean,
            "sd": np.sqrt((shares * (scores - mean[:, None]) ** 2).sum(axis=1)),
            "difficulty": mean / highest,
            "item_rest": np.where(defined, covariances / np.sqrt(variances * rest_variances), np.nan),
        } | {f"score_{x}": np.where(x <= highest, shares[:, x], np.nan) for x in range(highest.max() + 1)}
        variances, totals, _ = _centred(with_total)
    # Those who answered everything may be a few able ones, whose alpha says little of the test.
    whole = with_total[0, 0] >= cohort.census.examinees / 2 and totals[0] > _FLAT
    alpha = float(len(names) / (len(names) - 1) * (1 - variances.sum() / totals[0])) if whole else None
    items = pl.DataFrame(table).fill_nan(None)
    return Classical(items, alpha, float(items["missing"].to_numpy().mean()))


def _centred(moments: Floats) -> tuple[Floats, Floats, Floats]:
    """Two variances and the covariance."""
    _, x, xx, y, yy, xy = (moments / moments[:, :1]).T
    return xx - x * x, yy - y * y, xy - x * y


def _sums(sample: Sample) -> Floats:
    """Slots × the examinees who answered, the weight of each score, and two sets of moments."""
    slots = sample.compiled.slots
    columns = len(sample.compiled.description.columns)
    highest = [slot.variant.item.categories - 1.0 for slot in slots]
    moments = engine.item_moments(sample.responses, highest, columns).reshape(2, len(slots), _MOMENTS)
    counts = answered = sample.responses.weighted_counts(len(slots)).reshape(len(slots), -1)
    if sample.weights is not None:
        counted = engine.Responses(sample.scores, None, np.sign(sample.weights), sample.frequencies)
        answered = counted.weighted_counts(len(slots)).reshape(len(slots), -1)
    return np.column_stack([answered.sum(axis=1), counts, *moments])


def booklets(cohort: Cohort) -> pl.DataFrame:
    """The sets of items that many examinees share, but for omissions; the most often given first."""
    totals: dict[tuple[int, ...], Floats] = {}
    for part in cohort.shards.gather(_booklets):
        for items, *sums in part:
            totals[tuple(items)] = totals.get(tuple(items), 0) + np.array(sums)
    names = cohort.compiled.description.columns
    rows = sorted(totals.items(), key=lambda pair: -pair[1][0])
    return pl.DataFrame(
        [
            (at, round(examinees), [names[item] for item in items], 1 - responses / examinees / len(items))
            for at, (items, (examinees, responses)) in enumerate(rows, 1)
        ],
        {"booklet": pl.Int64, "examinees": pl.Int64, "items": pl.List(pl.String), "omitted": pl.Float64},
        orient="row",
    )


def _booklets(sample: Sample) -> list[tuple[list[int], float, float]]:
    slots = sample.compiled.slots
    names = sample.compiled.description.columns
    responses = sample.responses
    if len(slots) > len(names):
        places = {name: place for place, name in enumerate(names)}
        scores = responses.renumbered([places[slot.column] for slot in slots], {})
        responses = engine.Responses(scores, None, sample.weights, sample.frequencies)
    return engine.booklets(responses, len(names))
