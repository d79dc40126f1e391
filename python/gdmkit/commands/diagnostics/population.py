"""The frozen items, with the distributions of the groups that sat them."""

from gdmkit.data.cohort import Cohort, recast
from gdmkit.design.compiled import Compiled
from gdmkit.estimation.refits import frozen, refit, regrouped

_GAIN = 1.0
"""The log-likelihood that new distributions must gain to take the place of the model's own."""


def repopulated(cohort: Cohort) -> tuple[Cohort, bool]:
    """The cohort under a model whose groups are its own, and whether their estimates converged."""
    description = regrouped(cohort)
    held = recast(cohort, Compiled(frozen(description)))
    estimate = refit(held, held.compiled.parameters)
    if estimate.log_likelihood > held.log_likelihood() + _GAIN:
        groups = held.compiled.described(estimate.parameters).groups
        description = description.model_copy(update={"groups": groups})
    return recast(cohort, Compiled(description)), estimate.converged
