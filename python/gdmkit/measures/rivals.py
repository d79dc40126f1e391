"""How far the classifications at rival maxima of the likelihood agree with those at the best."""

from typing import NamedTuple

import numpy as np
import polars as pl

from gdmkit.base.engine import Floats
from gdmkit.base.findings import Finding, concern
from gdmkit.base.problems import counted, listing
from gdmkit.data.cohort import Cohort, Sample
from gdmkit.design.description import Description
from gdmkit.estimation.exploration import NEAR
from gdmkit.estimation.orientation import oriented
from gdmkit.measures.classification import batches

_STABLE = 0.9
"""The least share of the examinees whose level of a skill every rival must leave as it is."""


class Rivalry(NamedTuple):
    rivals: int = 0
    agreement: float = 1.0
    """The least share of the examinees whose profile a rival has in common with the best maximum."""
    findings: tuple[Finding, ...] = ()


def compare_rivals(cohort: Cohort, best: Floats, rivals: list[Floats]) -> Rivalry:
    """`best` is oriented already. Weights and frequencies count."""
    description = cohort.compiled.description
    targets = _targets(description)
    if not (rivals and targets):
        return Rivalry(len(rivals))
    turned = [oriented(cohort.compiled, rival) for rival in rivals]
    sums = np.sum(cohort.shards.gather(_agreeing, best, turned), axis=0)
    whole, *shares = (sums[:, 1:] / sums[:, :1]).min(axis=0).tolist()
    unstable = {name: share for name, share in zip(targets.values(), shares, strict=True) if share < _STABLE}
    if not unstable:
        return Rivalry(len(rivals), whole)
    text = (
        f"The data do not settle {listing(unstable, 20)}. The search found "
        f"{counted(len(rivals), 'rival solution')} within {NEAR:g} of the best log-likelihood, and one "
        f"classifies {1 - min(unstable.values()):.0%} of the examinees differently on one of these. More "
        "examinees, more items that need that skill alone, or a simpler model would settle it."
    )
    return Rivalry(len(rivals), whole, (concern("unstable", text, unstable),))


def _targets(description: Description) -> dict[str, str]:
    """What is classified, by its column in the examinee table."""
    targets = {} if description.continuous else {f"{skill}_level": skill for skill in description.skill_names}
    if description.classes > 1:
        targets["class"] = "class"
    return targets


def _agreeing(sample: Sample, best: Floats, rivals: list[Floats]) -> Floats:
    """For each rival, the weight of all who answered, of those alike on every target, and on each."""
    columns = list(_targets(sample.compiled.description))

    def labels(parameters: Floats) -> pl.DataFrame:
        chosen = pl.col(columns).fill_null(-1).cast(pl.Int16)
        return pl.concat(batch.select(chosen) for batch in batches(sample, parameters))

    weights = (sample.scores.answered() > 0).astype(float)
    for factor in (sample.weights, sample.frequencies):
        if factor is not None:
            weights *= factor
    at_best = labels(best)
    sums = []
    for rival in rivals:
        alike = (labels(rival) == at_best).to_numpy()
        sums.append([weights.sum(), weights[alike.all(axis=1)].sum(), *(weights[at].sum() for at in alike.T)])
    return np.array(sums)
