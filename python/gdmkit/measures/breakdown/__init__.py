"""`--by`: each unit's rates and means, with the items taken as known. See docs/school-year.md."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from gdmkit.base import engine
from gdmkit.base.engine import Floats
from gdmkit.base.tables import BREAKDOWN
from gdmkit.data.cohort import Cohort
from gdmkit.data.crossings import Crossing
from gdmkit.design.description import Description
from gdmkit.measures.breakdown.complements import Flags, withheld_counts
from gdmkit.measures.breakdown.features import Features
from gdmkit.measures.breakdown.members import Members
from gdmkit.measures.breakdown.priors import Standing, fit_priors, of_squares, variances_of
from gdmkit.measures.breakdown.rates import rates
from gdmkit.measures.indices import Z
from gdmkit.measures.plain_counts import PlainCounts


class _Figure(NamedTuple):
    """One statistic of every unit that is shown."""

    axis: int
    statistic: str
    estimate: Floats
    se: Floats
    lower: Floats
    upper: Floats
    level: int | None = None


def breakdown(
    cohort: Cohort, parameters: Floats, counts: PlainCounts, withheld: list[str]
) -> pl.DataFrame | None:
    """`withheld` names the skills on which the model gives no result."""
    if not cohort.units.crossings:
        return None
    description = cohort.compiled.description
    features = Features(description, np.ascontiguousarray(cohort.compiled.priors(parameters)[-1]))
    if not features.list:  # One latent class.
        return pl.DataFrame(schema=BREAKDOWN.schema)
    tables = []
    uncounted = withheld_counts(cohort)
    for place, crossing in enumerate(cohort.units.crossings):
        members = Members(cohort, place, crossing.count, features)
        figures = list(_Estimator(members, features, fit_priors(members, features, parameters)).figures())
        of_units = counts.of(place, crossing.count)
        tables.append(_table(crossing, figures, description, of_units, uncounted[place], withheld))
    return pl.concat(tables)


class _Estimator:
    def __init__(self, members: Members, features: Features, standing: Standing) -> None:
        self._members = members
        self._features = features
        self._standing = standing
        self._information = standing.information
        self._influences, self._inflation = standing.influences(self._information, standing.prior_covariance)
        self._design = members.design(standing.means)
        self._df = np.full(len(standing.means), np.inf) if self._design is None else self._design.df
        self._design_effects = self._design_effect(self._influences)
        # One scoring step from the working prior. It is the estimate of a trait's mean, and starts a rate's.
        self._stepped = (
            standing.prior_means + (standing.means - standing.prior_means) / standing.reliabilities
        )

    def _design_effect(self, influences: Floats) -> Floats:
        """Beyond Kish's. A few PSUs can agree by chance, so clusters are never taken to help."""
        if self._design is None:
            return np.ones(influences.shape[:2])
        standing = self._standing
        simple = variances_of(influences, standing.covariance) / np.maximum(standing.examinees - 1, 1)
        ratios = (variances_of(influences, self._design.covariance) + 1e-12) / (np.maximum(simple, 0) + 1e-12)
        return np.maximum(ratios, np.where(np.isfinite(self._df), 1, 0.1)[:, None])

    def figures(self) -> Iterator[_Figure]:
        features = self._features
        shares = self._shares()
        for axis in (*range(1, len(features.shape)), 0):
            places = [place for place, feature in enumerate(features.list) if feature.axis == axis]
            if axis in features.standards:
                yield from self._trait(axis, places[0])
            elif axis and len(places) == 1:
                yield shares[places[0]]._replace(statistic="mastery")
            elif places:
                levels = _summing_to_one([shares[place] for place in places])
                if axis:
                    yield from self._scores(
                        axis, places, np.column_stack([share.estimate for share in levels])
                    )
                yield from levels

    def _shares(self) -> dict[int, _Figure]:
        """By feature. The standard error is that of a symmetric interval of the same length."""
        places = np.flatnonzero(~self._features.traits)
        count = len(self._df)
        units, of_feature = (grid.ravel() for grid in np.meshgrid(np.arange(count), places))
        critical = _t_critical(self._df)
        factors = np.sqrt(self._inflation * self._design_effects)[units, of_feature]
        solved = rates(
            self._members,
            units.astype(np.uint32),
            of_feature.astype(np.uint32),
            self._standing.prior_means[units, of_feature],
            self._stepped[units, of_feature],
            critical[units] * factors,
        )
        shares = {}
        by_feature = (values.reshape(len(places), count) for values in solved)
        for place, estimate, lower, upper in zip(places.tolist(), *by_feature, strict=True):
            axis, _, level = self._features.list[place]
            assert level is not None
            name = f"level_{level}" if axis else f"class_{level + 1}"
            shares[place] = _Figure(
                axis, name, estimate, (upper - lower) / (2 * critical), lower, upper, level
            )
        return shares

    def _scores(self, axis: int, places: list[int], shares: Floats) -> Iterator[_Figure]:
        """The mean and the SD of a skill's level scores, by the delta method."""
        scores = np.array(self._features.description.skills[axis - 1].levels)
        examinees = self._standing.examinees
        means = shares @ scores
        deviations = scores - means[:, None]
        variances = (shares * deviations**2).sum(axis=1)
        gradients = np.stack([deviations, deviations**2 - variances[:, None]], axis=1)
        influences = gradients @ self._influences[:, places]
        errors = np.sqrt(variances_of(influences, self._information).clip(0) / examinees)
        errors *= np.sqrt(self._design_effect(influences))
        critical = _t_critical(np.minimum(examinees[:, 0] - 1, self._df))
        margins = critical[:, None] * errors
        ends = (np.clip(means + side * margins[:, 0], scores[0], scores[-1]) for side in (-1, 1))
        yield _Figure(axis, "mean", means, errors[:, 0], *ends)
        # The variance of so few examinees falls short by the squared error of their mean.
        widest = np.ptp(scores) ** 2 / 4
        variances = np.minimum(variances + errors[:, 0] ** 2, widest)
        lower, upper = (np.sqrt(np.clip(variances + side * margins[:, 1], 0, widest)) for side in (-1, 1))
        yield _Figure(axis, "sd", np.sqrt(variances), (upper - lower) / (2 * critical), lower, upper)

    def _trait(self, axis: int, place: int) -> Iterator[_Figure]:
        """With a reliability ρ, r / ρ varies as the trait plus an error of the variance V (1 − ρ) / ρ."""
        standing, features = self._standing, self._features
        centre, unit = features.standards[axis]
        examinees = standing.examinees[:, 0]
        reliability = standing.reliabilities[:, place]
        observed = standing.variances[:, place] / reliability**2
        noise = standing.prior_variances[:, place] * (1 - reliability) / reliability
        design_effect = self._design_effects[:, place]
        mean = centre + unit * self._stepped[:, place]
        se = unit * np.sqrt(
            np.maximum(observed, noise) * self._inflation[:, place] * design_effect / examinees
        )
        margin = se * _t_critical(np.minimum(examinees - 1, self._df))
        yield _Figure(axis, "mean", mean, se, mean - margin, mean + margin)

        squares = (of_squares(matrix, features) for matrix in (self._information, standing.prior_covariance))
        inflation = standing.influences(*squares)[1][:, features.traits[:place].sum()]
        df = np.maximum((examinees - 1) / inflation / design_effect, 1)
        # The quantiles of χ² / df, by Wilson and Hilferty (1931).
        spread = 2 / (9 * df)
        quantiles = [(1 - spread + side * Z * np.sqrt(spread)).clip(0.05) ** 3 for side in (1, -1)]
        sd, lower, upper = (unit * np.sqrt((observed / ratio - noise).clip(0)) for ratio in (1, *quantiles))
        yield _Figure(axis, "sd", sd, (upper - lower) / (2 * Z), lower, upper)


def _summing_to_one(levels: list[_Figure]) -> list[_Figure]:
    """Each was estimated against the rest, so their sum is a little off."""
    total = np.maximum(sum(level.estimate for level in levels), 1e-12)
    return [
        level._replace(
            estimate=(share := level.estimate / total),
            lower=np.minimum(level.lower, share),
            upper=np.maximum(level.upper, share),
        )
        for level in levels
    ]


def _t_critical(df: Floats) -> Floats:
    distinct, places = np.unique(np.maximum(np.round(df, 1), 1), return_inverse=True)
    return np.array([engine.t_critical(value) if value < np.inf else Z for value in distinct])[places]


def _table(
    crossing: Crossing,
    figures: list[_Figure],
    description: Description,
    counts: list[Floats],
    uncounted: Flags,
    withheld: list[str],
) -> pl.DataFrame:
    """`counts` is as `PlainCounts.of` gives it, and `uncounted` as `withheld_counts` does."""
    names = ["class", *description.skill_names]
    columns = ("estimate", "se", "lower", "upper", "assigned_share")
    values = np.full((len(crossing.labels), len(figures), len(columns)), np.nan)
    suppressed = np.repeat(~crossing.shown[:, None], len(figures), axis=1)
    for place, figure in enumerate(figures):
        answered, assigned = counts[figure.axis][:, 0], counts[figure.axis][:, 1:]
        share = np.full(crossing.count, np.nan)
        if figure.level is not None:
            np.divide(assigned[:, figure.level], assigned.sum(axis=1), out=share, where=assigned.any(axis=1))
        share[uncounted] = np.nan
        too_few = answered < description.min_unit
        of_units = np.column_stack([figure.estimate, figure.se, figure.lower, figure.upper, share])
        of_units[too_few | (names[figure.axis] in withheld)] = np.nan
        values[crossing.shown, place] = of_units
        suppressed[crossing.shown, place] = too_few
    of_unit, of_figure = np.indices(suppressed.shape).reshape(2, -1)
    table = {
        "by": pl.repeat(crossing.name, len(of_unit), eager=True),
        "unit": crossing.labels.gather(of_unit),
        "examinees": crossing.examinees[of_unit],
        "skill": pl.Series([names[figure.axis] for figure in figures]).gather(of_figure),
        "statistic": pl.Series([figure.statistic for figure in figures]).gather(of_figure),
    }
    table |= {name: pl.Series(values[:, :, k].ravel(), nan_to_null=True) for k, name in enumerate(columns)}
    return pl.DataFrame(table | {"suppressed": suppressed.ravel()}, BREAKDOWN.schema)
