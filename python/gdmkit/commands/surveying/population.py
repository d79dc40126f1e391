"""The groups' distributions under a set of weights, and the statistics and draws that follow from them."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gdmkit.base import engine
from gdmkit.base.engine import Floats
from gdmkit.base.errors import InputError
from gdmkit.base.problems import listing
from gdmkit.data.cohort import Cohort, Sample, recast
from gdmkit.data.describe import groups_of
from gdmkit.data.shards import Local
from gdmkit.data.small_groups import refuse_too_few, small_groups
from gdmkit.design.compiled import Compiled
from gdmkit.design.description import ALL
from gdmkit.estimation.refits import frozen, refit, regrouped
from gdmkit.estimation.schedule import Estimate, SearchOptions

_BATCH = 1 << 15


class Statistic(NamedTuple):
    skill: str
    name: str


def for_survey(cohort: Cohort, refit_items: bool) -> Cohort:
    """The responses under the model's items, with a distribution to estimate for each of their groups."""
    fitted, description = cohort.compiled.description, regrouped(cohort)
    refuse_too_few(cohort)
    present = {group.name for group in groups_of(cohort.census, 1)}
    small = small_groups(cohort.census, fitted.min_unit)
    if any(item.by_group for item in fitted.items) and present.difference(small) != set(
        fitted.group_names
    ).difference(small):
        raise InputError(
            f"The model gives the groups {listing(fitted.group_names)} item parameters of their own, but "
            f"the responses have the groups {listing(sorted(present))}. Give --group the column of "
            "the fit."
        )
    return recast(cohort, Compiled(description if refit_items else frozen(description)))


class Population:
    """By maximum likelihood: means of the posteriors would hide what the prior adds to the error."""

    def __init__(self, cohort: Cohort, sample: Sample, search: SearchOptions) -> None:
        self._cohort, self._sample, self._search = cohort, sample, search
        self._compiled, names = cohort.compiled, cohort.compiled.description.group_names
        self.groups = [ALL, *names] if len(names) > 1 else [ALL]
        frequencies = np.ones(len(sample.ids)) if sample.frequencies is None else sample.frequencies
        self.counts: Floats = (sample.scores.answered() > 0) * frequencies
        """The examinees that each row adds."""
        self.statistics = list(self._statistics(self._compiled.priors(self._compiled.parameters)))

    def fit(self, weights: Floats, near: Estimate | None = None) -> Estimate:
        start = self._compiled.parameters if near is None else near.parameters
        scaled = weights * (self._cohort.census.examinees / (weights @ self.counts))
        cohort = replace(self._cohort, shards=Local(replace(self._sample, weights=scaled)))
        return refit(cohort, start, self._search)

    def values(self, weights: Floats, parameters: Floats) -> Floats:
        """Groups × statistics, NaN for a group with no weight. The weights also set the groups' shares."""
        priors, groups = self._compiled.priors(parameters)[:-1], self._sample.groups
        if groups is not None:
            sizes = np.bincount(groups, weights * self.counts, len(priors) + 1)[:-1]
            with np.errstate(invalid="ignore"):
                priors = np.vstack(
                    [sizes @ priors / sizes.sum(), np.where(sizes[:, None] > 0, priors, np.nan)]
                )
        return np.column_stack(list(self._statistics(priors).values()))

    def _statistics(self, priors: Floats) -> dict[Statistic, Floats]:
        description, statistics = self._compiled.description, {}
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

    def plausible_values(self, parameters: Floats, count: int, seed: int) -> pl.DataFrame:
        """Each draw is a whole profile, so the skills of one draw keep their correlations."""
        sample, rows = self._sample, len(self._sample.ids)
        batches = []
        for start in range(0, rows, _BATCH):
            span = (start, min(start + _BATCH, rows))
            drawn = engine.plausible(self._compiled.engine, parameters, sample.responses, span, count, seed)
            batches.append(self._draws(drawn.reshape(-1, count).astype(np.int64)))
        groups = pl.repeat(ALL, rows, eager=True) if sample.labels is None else sample.labels
        return pl.DataFrame({"id": sample.ids, "group": groups}).hstack(pl.concat(batches))

    def _draws(self, profiles: NDArray[np.int64]) -> pl.DataFrame:
        description, lattice = self._compiled.description, self._compiled.lattice
        values = {}
        for k, name in enumerate(lattice.names):
            levels = lattice.level(k, profiles)
            values[name] = lattice.scores[k][levels] if description.continuous else levels
        if description.classes > 1 or not description.skills:
            values["class"] = profiles // lattice.size + 1
        table = pl.DataFrame(
            {f"{name}_pv{n}": draw for name, draws in values.items() for n, draw in enumerate(draws.T, 1)}
        )
        answered = pl.Series(profiles[:, 0] != engine.NONE)
        return pl.DataFrame([column.scatter((~answered).arg_true(), None) for column in table])
