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
from gdmkit.data.census import group_codes
from gdmkit.data.cohort import Cohort, Sample
from gdmkit.data.describe import groups_of
from gdmkit.data.shards import Local
from gdmkit.design.compiled import Compiled
from gdmkit.design.description import ALL, Constraints
from gdmkit.estimation.checkpoint import Checkpoint
from gdmkit.estimation.schedule import Estimate, SearchOptions, estimate

_BATCH = 1 << 15


class Statistic(NamedTuple):
    skill: str
    name: str


def regrouped(cohort: Cohort, sample: Sample, refit_items: bool) -> tuple[Cohort, Sample]:
    """The responses under the model's items, with a distribution to estimate for each of their groups."""
    description, groups = cohort.compiled.description, groups_of(cohort.census)
    names, constraints = [group.name for group in groups], description.constraints
    if any(item.by_group for item in description.items) and names != description.group_names:
        raise InputError(
            f"The model gives the groups {listing(description.group_names)} item parameters of their own, "
            f"but the responses have the groups {listing(names)}. Give --group the column of the fit."
        )
    if refit_items:
        items = description.items
        if constraints.reference_group not in names:
            constraints = constraints.model_copy(update={"reference_group": None})
    else:
        items = [item.model_copy(update={"anchored": True}) for item in description.items]
        levels = {facet: list(severities) for facet, severities in description.facets.items()}
        constraints = Constraints(prior=constraints.prior, anchored_levels=levels)
    compiled = Compiled(
        description.model_copy(update={"groups": groups, "items": items, "constraints": constraints})
    )
    codes = group_codes(sample.labels, names) if sample.labels is not None and len(names) > 1 else None
    sample = replace(sample, compiled=compiled, groups=codes)
    return Cohort(compiled, cohort.census, Local(sample)), sample


class Population:
    """By maximum likelihood: means of the posteriors would hide what the prior adds to the error."""

    def __init__(self, cohort: Cohort, sample: Sample, search: SearchOptions) -> None:
        self._cohort, self._sample, self._effort = cohort, sample, search
        self._compiled, names = cohort.compiled, cohort.compiled.description.group_names
        self.groups = [ALL, *names] if len(names) > 1 else [ALL]
        frequencies = np.ones(len(sample.ids)) if sample.frequencies is None else sample.frequencies
        self.counts: Floats = (sample.scores.answered() > 0) * frequencies
        """The examinees that each row adds."""
        self.statistics = list(self._statistics(self._compiled.priors(self._compiled.parameters)))

    def fit(self, weights: Floats, near: Estimate | None = None) -> Estimate:
        start = self._compiled.parameters
        if near is not None:
            # Not quite there: EM cannot bring back a probability of 0, which a replicate may need.
            start = start + 0.95 * (near.parameters - start)
        scaled = weights * (self._cohort.census.examinees / (weights @ self.counts))
        cohort = replace(self._cohort, shards=Local(replace(self._sample, weights=scaled)))
        return estimate(cohort, self._effort, Checkpoint(), start)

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
        description, found = self._compiled.description, {}
        table = priors.reshape(len(priors), description.classes, *description.shape)

        def margin(axis: int) -> Floats:
            return np.asarray(table.sum(axis=tuple(a for a in range(1, table.ndim) if a != axis)))

        for k, skill in enumerate(description.skills):
            shares, scores = margin(k + 2), np.array(skill.levels)
            if len(scores) == 2 and not description.continuous:
                found[Statistic(skill.name, "mastery")] = shares[:, 1]
                continue
            means = found[Statistic(skill.name, "mean")] = shares @ scores
            found[Statistic(skill.name, "sd")] = np.sqrt(
                (shares * (scores - means[:, None]) ** 2).sum(axis=1)
            )
            if not description.continuous:
                found |= {Statistic(skill.name, f"level_{n}"): share for n, share in enumerate(shares.T)}
        if description.classes > 1 or not description.skills:
            found |= {Statistic("class", f"class_{n}"): share for n, share in enumerate(margin(1).T, 1)}
        return found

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
