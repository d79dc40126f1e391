"""The statistics of the groups' distributions, by maximum likelihood: means of the posteriors would hide what
the prior adds to the error."""

from typing import NamedTuple

import numpy as np
import polars as pl

from gdmkit.base.engine import Floats
from gdmkit.commands.surveying.estimator import Estimated
from gdmkit.data.cohort import sample_of
from gdmkit.design.compiled import Compiled
from gdmkit.design.description import ALL, Description
from gdmkit.estimation.regression import mean_priors
from gdmkit.measures.regression import regression_table


class Statistic(NamedTuple):
    skill: str
    name: str


class Figures(NamedTuple):
    """Of one set of weights."""

    statistics: Floats
    """Groups × statistics. Group 0 is all, and one with no weight has NaN."""
    regression: Floats
    """The estimates of regression.csv."""


def group_labels(description: Description) -> list[str]:
    names = description.group_names
    return [ALL, *names] if len(names) > 1 else [ALL]


def statistic_names(compiled: Compiled) -> pl.DataFrame:
    names = list(_statistics(compiled.description, compiled.priors(compiled.parameters)))
    return pl.DataFrame(names, ["skill", "statistic"], orient="row")


def figures(estimated: Estimated, counts: Floats) -> Figures:
    """The weights also set the groups' shares. `counts` are the examinees that each row adds."""
    cohort, parameters = estimated.cohort, estimated.parameters
    sample, description = sample_of(cohort), cohort.compiled.description
    priors = mean_priors(cohort, parameters)
    if sample.groups is not None:
        assert sample.weights is not None
        sizes = np.bincount(sample.groups, sample.weights * counts, len(priors) + 1)[:-1]
        with np.errstate(invalid="ignore"):
            priors = np.vstack([sizes @ priors / sizes.sum(), np.where(sizes[:, None] > 0, priors, np.nan)])
    regression = np.empty(0)
    if description.conditional:
        regression = regression_table(cohort.compiled, parameters, None)["estimate"].to_numpy()
    return Figures(np.column_stack(list(_statistics(description, priors).values())), regression)


def _statistics(description: Description, priors: Floats) -> dict[Statistic, Floats]:
    statistics = {}
    table = priors.reshape(len(priors), description.classes, *description.shape)

    def margin(axis: int) -> Floats:
        return np.asarray(table.sum(axis=tuple(a for a in range(1, table.ndim) if a != axis)))

    for k, skill in enumerate(description.skills):
        shares, scores = margin(k + 2), np.array(skill.levels)
        if len(scores) == 2 and not description.continuous:
            statistics[Statistic(skill.name, "mastery")] = shares[:, 1]
            continue
        means = statistics[Statistic(skill.name, "mean")] = shares @ scores
        statistics[Statistic(skill.name, "sd")] = np.sqrt(
            (shares * (scores - means[:, None]) ** 2).sum(axis=1)
        )
        if not description.continuous:
            statistics |= {Statistic(skill.name, f"level_{n}"): share for n, share in enumerate(shares.T)}
    if description.classes > 1 or not description.skills:
        statistics |= {Statistic("class", f"class_{n}"): share for n, share in enumerate(margin(1).T, 1)}
    return statistics
