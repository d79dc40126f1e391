"""A Q-matrix from the responses alone, and the number of skills by BIC."""

import logging

import numpy as np

from gdmkit.commands.selection.candidate import (
    Candidate,
    Entries,
    fitted_afresh,
    trial_search,
    with_models,
    with_q,
)
from gdmkit.commands.selection.decisions import Decision
from gdmkit.commands.selection.entries import FEWEST_ITEMS, LEAST_SHARE, PROMISING
from gdmkit.commands.selection.loadings import first_guesses, item_correlations
from gdmkit.commands.selection.screening import GATES, likely_models, screen
from gdmkit.data.cohort import recast
from gdmkit.design.compiled import Compiled
from gdmkit.design.description import Description, Skill

log = logging.getLogger("gdmkit")

_GUESSES_SWEPT = 2
_SWEEPS = 8


def unnamed_skills(description: Description, q: Entries) -> Description:
    skills = [Skill(name=f"skill_{number + 1}", levels=[0, 1]) for number in range(q.shape[1])]
    return with_q(description.model_copy(update={"skills": skills}), q)


def discover(one_skill: Candidate, counts: range, log_level: int) -> tuple[Candidate, list[Decision]]:
    """The best model with so many skills, and a decision for each number."""
    correlations = item_correlations(one_skill.cohort)
    best = {}
    bics = {}
    for count in counts:
        log.log(log_level, "Looking for a Q-matrix of %d skills", count)
        guesses = {q.tobytes(): q for q in map(_in_order, first_guesses(correlations, count))}
        fits = sorted((_fitted(one_skill, q) for q in guesses.values()), key=lambda fit: fit.bic)
        best[count] = min(map(_swept, fits[:_GUESSES_SWEPT]), key=lambda fit: fit.bic)
        # Under G-DINA a skill too many would pay for itself, by standing in for a conjunction of others.
        bics[count] = (
            best[count].refitted(with_models(best[count].description, likely_models(best[count]))).bic
        )
    chosen = min(bics, key=bics.__getitem__)
    decisions = [
        Decision("q", "skills", "1", str(count), bic_change=bic - one_skill.bic, selected=count == chosen)
        for count, bic in bics.items()
    ]
    winner = best[chosen]
    ordered = _in_order(winner.q)
    return (winner if (ordered == winner.q).all() else _fitted(one_skill, ordered)), decisions


def _in_order(q: Entries) -> Entries:
    """The skills in the order of their first items."""
    return q[:, np.lexsort(~q[::-1])]


def _fitted(one_skill: Candidate, q: Entries) -> Candidate:
    cohort = recast(one_skill.cohort, Compiled(unnamed_skills(one_skill.description, q)))
    fitted = fitted_afresh(cohort, trial_search(one_skill.search))
    return Candidate(cohort, fitted.estimate, fitted.size, one_skill.search)


def _swept(candidate: Candidate) -> Candidate:
    """Mends a rough Q-matrix in a few sweeps, each of which may change an entry of every item."""
    gated = np.array([[item.model in GATES] for item in candidate.description.items])
    seen = {candidate.q.tobytes()}
    for _ in range(_SWEEPS):
        screened = screen(candidate)
        charges = candidate.price * screened.parameters
        reach = np.minimum(screened.statistic / charges, screened.share / (PROMISING * LEAST_SHARE))
        # An entry is added if it reaches 1, and goes if it does not. Under a gate, if its loss reaches 1.
        merits = np.where(candidate.q, np.where(gated, -reach - 1, 1 - reach), reach - 1)
        q = candidate.q.copy()
        for item in np.argsort(-merits.max(axis=1), kind="stable"):
            needed = q[item] & ((q.sum(axis=0) <= FEWEST_ITEMS) | (q[item].sum() == 1))
            allowed = np.where(needed, 0, merits[item])
            if allowed.max() > 0:
                q[item, allowed.argmax()] ^= True
        if q.tobytes() in seen:
            break
        seen.add(q.tobytes())
        candidate = candidate.refitted(with_q(candidate.description, q))
    return candidate
