"""A model that has been fitted in the course of a selection, and the way from it to the next."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gdmkit.base.engine import Floats
from gdmkit.data.cohort import Cohort, Sample, recast
from gdmkit.design.compiled import Compiled
from gdmkit.design.description import Description, ModelName
from gdmkit.estimation.checkpoint import Checkpoint
from gdmkit.estimation.orientation import oriented
from gdmkit.estimation.refits import carried_over, refit
from gdmkit.estimation.schedule import Estimate, SearchOptions, estimate
from gdmkit.measures.classification import row_weights

Entries = NDArray[np.bool_]
"""Items × skills."""

_TRIAL_TOLERANCE = 1e-3
"""It leaves a log-likelihood about a millionth an examinee short, which decides nothing."""


class EffectiveSize(NamedTuple):
    examinees: float
    """Kish's (Σ w)² / Σ w²."""
    design_effect: float
    """Σ w² / Σ w: by how much the weights inflate a likelihood ratio."""


def effective_size(cohort: Cohort) -> EffectiveSize:
    total, squares = np.sum(cohort.shards.gather(_weight_sums), axis=0).tolist()
    return EffectiveSize(total**2 / squares, squares / total) if total else EffectiveSize(0, 1)


def _weight_sums(sample: Sample) -> tuple[float, float]:
    weights = row_weights(sample) * (sample.scores.answered() > 0)
    return weights.sum(), (weights if sample.weights is None else weights * sample.weights).sum()


@dataclass(frozen=True, eq=False)
class Candidate:
    cohort: Cohort
    estimate: Estimate
    size: EffectiveSize
    search: SearchOptions

    @property
    def compiled(self) -> Compiled:
        return self.cohort.compiled

    @property
    def description(self) -> Description:
        """It holds no estimates."""
        return self.cohort.compiled.description

    @cached_property
    def q(self) -> Entries:
        return entries_of(self.description)

    @cached_property
    def prior(self) -> Floats:
        """The share of each profile, over all the groups."""
        return np.asarray(self.compiled.priors(self.estimate.parameters)[-1])

    @property
    def mastery_rates(self) -> Floats:
        return np.asarray(self.prior @ self.compiled.lattice.combinations(range(self.q.shape[1])))

    @property
    def price(self) -> float:
        """What BIC charges for a parameter."""
        return math.log(self.size.examinees)

    @property
    def deviance(self) -> float:
        return -2 * self.estimate.log_likelihood / self.size.design_effect

    @property
    def bic(self) -> float:
        """That of the effective sample, so that unequal weights do not pass for evidence."""
        return self.deviance + self.price * self.compiled.free_parameters

    def refitted(self, description: Description) -> "Candidate":
        """Another model of the same items and skills, at the maximum next to this one."""
        only_items_differ = (
            description.model_copy(update={"items": self.description.items}) == self.description
        )
        compiled = Compiled(description, self.compiled if only_items_differ else None)
        cohort = recast(self.cohort, compiled)
        start = carried_over(self.compiled, self.estimate.parameters, compiled)
        return replace(self, cohort=cohort, estimate=refit(cohort, start, trial_search(self.search)))

    def finished(self) -> "Candidate":
        """At the user's tolerance."""
        return replace(self, estimate=refit(self.cohort, self.estimate.parameters, self.search))


def trial_search(search: SearchOptions) -> SearchOptions:
    return replace(search, starts=1, tolerance=max(search.tolerance, _TRIAL_TOLERANCE))


def fitted_afresh(cohort: Cohort, search: SearchOptions) -> Candidate:
    """As `fit` would, with no start from elsewhere."""
    fitted = estimate(cohort, search, Checkpoint())
    fitted = replace(fitted, parameters=oriented(cohort.compiled, fitted.parameters))
    return Candidate(cohort, fitted, effective_size(cohort), search)


def entries_of(description: Description) -> Entries:
    return np.array([item.q for item in description.items], dtype=bool)


def with_q(description: Description, q: Entries) -> Description:
    rows = q.astype(float).tolist()
    items = [item.model_copy(update={"q": row}) for item, row in zip(description.items, rows, strict=True)]
    return description.model_copy(update={"items": items})


def with_models(description: Description, models: Mapping[str, ModelName]) -> Description:
    items = [
        item.model_copy(update={"model": models.get(item.name, item.model)}) for item in description.items
    ]
    return description.model_copy(update={"items": items})
