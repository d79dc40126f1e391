"""The search for prerequisites: one pair of skills at a time, by BIC."""

import math
from itertools import permutations

import numpy as np

from gdmkit.base import engine
from gdmkit.commands.selection.candidate import Candidate
from gdmkit.commands.selection.decisions import Decision
from gdmkit.commands.selection.trials import Trials
from gdmkit.design.lattice import closure

_MOST_EXCEPTIONS = 0.5
"""The masters of B who lack A, beside what independent skills would give. A pair with more is no
prerequisite, though BIC would take it where the profiles are many and the examinees few."""
_PATIENCE = 3
"""The search ends once so many pairs in a row have failed."""

Pair = tuple[str, str]


class PrerequisiteSearch:
    """The prerequisites that were given stay."""

    def __init__(self, trials: Trials) -> None:
        self._trials = trials
        self._given = trials.current.description.hierarchy
        self._tried: set[Pair] = set()

    def add(self) -> bool:
        changed = False
        while self._add_one():
            changed = True
        return changed

    def _add_one(self) -> bool:
        trials = self._trials
        current = trials.current
        exceptions = _exceptions(current)
        pairs = sorted(exceptions, key=exceptions.__getitem__)[:_PATIENCE]
        for pair in pairs:
            plausible = exceptions[pair] < _MOST_EXCEPTIONS
            # The likeliest pair is tried in any case, so that the record shows the evidence against it.
            if pair in self._tried or not (plausible or pair == pairs[0]):
                continue
            self._tried.add(pair)
            hierarchy = self._reduced([*current.description.hierarchy, pair])
            candidate = current.refitted(current.description.model_copy(update={"hierarchy": hierarchy}))
            trials.decisions.append(_decision(pair, current, candidate))
            if plausible and candidate.bic < current.bic and trials.stays_identified(candidate):
                trials.tell(f"{pair[0]} is a prerequisite of {pair[1]}")
                trials.accept(candidate)
                direct = set(map(pair_text, hierarchy))
                trials.decisions = [
                    row._replace(selected=row.after in direct) if row.what == "hierarchy" else row
                    for row in trials.decisions
                ]
                return True
        return False

    def _reduced(self, pairs: list[Pair]) -> list[Pair]:
        """Without the new pairs that a chain of others implies."""
        skills = self._trials.current.description.skill_names
        whole = closure(skills, pairs)
        return [
            pair
            for pair in pairs
            if pair in self._given or closure(skills, [other for other in pairs if other != pair]) != whole
        ]


def pair_text(pair: Pair) -> str:
    return ">".join(pair)


def _exceptions(candidate: Candidate) -> dict[Pair, float]:
    """P(B without A) / (P(B) P(not A)), for each pair A, B that the hierarchy leaves open."""
    lattice = candidate.compiled.lattice
    skills = range(len(lattice.names))
    mastered = lattice.combinations(skills)
    rates = candidate.mastery_rates
    joint = (1 - mastered).T * candidate.prior @ mastered
    shares = joint / np.maximum(np.outer(1 - rates, rates), 1e-12)
    return {
        (lattice.names[first], lattice.names[then]): float(shares[first, then])
        for first, then in permutations(skills, 2)
        if not {(first, then), (then, first)} & lattice.prerequisites
    }


def _decision(pair: Pair, general: Candidate, restricted: Candidate) -> Decision:
    statistic = max(restricted.deviance - general.deviance, 0)
    df = general.compiled.free_parameters - restricted.compiled.free_parameters
    of_items = len(general.compiled.items.values) - len(restricted.compiled.items.values)
    # Under another structure the model with the prerequisite is no special case of the one without.
    nested = general.description.structure == "saturated"
    return Decision(
        "hierarchy",
        pair[1],
        before=" ".join(map(pair_text, general.description.hierarchy)),
        after=pair_text(pair),
        statistic=statistic,
        df=df,
        p=boundary_p(statistic, df - of_items, of_items) if nested else None,
        bic_change=restricted.bic - general.bic,
    )


def boundary_p(statistic: float, bounded: int, free: int) -> float:
    """The tail of Σ_i C(m, i) 2^−m χ²(free + i), for m probabilities that the null puts at 0.

    Each of those is estimated at its bound half of the time, and then adds nothing (Self and Liang, 1987).
    The weights are exact if the estimates are uncorrelated."""
    p = 0.0
    for inside in range(bounded + 1):
        weight = math.comb(bounded, inside) / 2**bounded
        p += weight * (engine.chi_square_sf(statistic, free + inside) if free + inside else statistic == 0)
    return min(p, 1.0)
