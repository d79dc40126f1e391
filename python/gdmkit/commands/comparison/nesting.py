"""The likelihood-ratio test, and whether its chi-square distribution holds for two fits."""

import logging
from typing import NamedTuple

import numpy as np

from gdmkit.base import engine
from gdmkit.base.engine import Floats, Link
from gdmkit.base.findings import subjects_of
from gdmkit.base.problems import counted
from gdmkit.base.words import fold
from gdmkit.commands.comparison.compared_fit import ComparedFit
from gdmkit.commands.comparison.null_samples import bootstrap_p
from gdmkit.design.compiled import Compiled, Slot
from gdmkit.design.grids import regridded, takes_any_grid
from gdmkit.estimation.bounds import at_monotone_bound, least_step
from gdmkit.results.summary import Summary

log = logging.getLogger("gdmkit")

_SHORTFALL = 0.1
"""How far a converged log-likelihood may lie below its maximum."""
_SAME = 1e-5
_NO_GUESS = -20.0
"""A logit below that of any guess but 0."""
_WITHIN = {
    "independent": ("loglinear", "saturated"),
    "loglinear": ("saturated",),
    "higher-order": ("saturated",),
    "normal": ("saturated",),
}
"""The structures of which each is a regular special case."""


class LikelihoodRatio(NamedTuple):
    restricted: str
    general: str
    statistic: float | None = None
    df: int | None = None
    p: float | None = None
    reason: str | None = None
    """Why there is no p, why it is conservative, or that it is from a bootstrap."""


def likelihood_ratio(
    first: ComparedFit, second: ComparedFit, samples: int = 0, seed: int = 1
) -> LikelihoodRatio:
    """With `samples`, a bootstrap takes the place of a chi-square test that does not hold exactly."""
    small, large = sorted((first, second), key=lambda fit: fit.summary.parameters or 0)
    df = (large.summary.parameters or 0) - (small.summary.parameters or 0)
    gain = large.summary.log_likelihood - small.summary.log_likelihood
    assert small.compiled and large.compiled
    if df == 0:
        return LikelihoodRatio(small.name, large.name, reason="They have the same number of parameters.")
    obstacle = _obstacle(small, large)
    irregular = _not_nested(_on_grid_of(small, large), large.compiled) or _irregular(small, large)
    if not (obstacle or irregular) and gain < -_SHORTFALL:
        obstacle = "The general model fits worse, so it missed its maximum. Raise its --starts."
    if obstacle:
        return LikelihoodRatio(small.name, large.name, reason=obstacle)
    statistic = max(2 * gain, 0.0)
    # The bound can only lower the general model's likelihood, and so the statistic.
    conservative = at_monotone_bound(large.compiled)
    if any(fit.compiled and fit.compiled.description.regression for fit in (small, large)):
        if irregular:
            why = f"{irregular} --bootstrap cannot draw from a model with covariates."
            return LikelihoodRatio(small.name, large.name, reason=why)
    elif samples and (irregular or conservative):
        return _bootstrapped(small, large, statistic, samples, seed)
    if irregular:
        return LikelihoodRatio(small.name, large.name, reason=f"{irregular} --bootstrap 199 tests them.")
    reason = "The general model is at a monotone bound, so p is conservative." if conservative else None
    return LikelihoodRatio(small.name, large.name, statistic, df, engine.chi_square_sf(statistic, df), reason)


def _bootstrapped(
    small: ComparedFit, large: ComparedFit, statistic: float, samples: int, seed: int
) -> LikelihoodRatio:
    log.info("Bootstrapping %s against %s", small.name, large.name)
    p, unconverged = bootstrap_p(small, large, statistic, samples, seed)
    reason = f"p is from a parametric bootstrap of {counted(samples, 'sample')}"
    reason += f", and can be no less than {1 / (samples + 1):.2g}."
    if unconverged:
        reason += f" In {unconverged} of them a fit did not converge."
    return LikelihoodRatio(small.name, large.name, statistic, None, p, reason)


def _obstacle(small: ComparedFit, large: ComparedFit) -> str | None:
    """Why neither the chi-square distribution nor a bootstrap gives a test."""
    descriptions = [fit.compiled.description for fit in (small, large) if fit.compiled]
    if any(description.coding.weight for description in descriptions):
        return "Under sampling weights the statistic is not chi-square, nor can samples be drawn alike."
    if any(description.coding.psu for description in descriptions):
        return "In a sample of clusters the statistic is not chi-square, nor can samples be drawn alike."
    if not (small.summary.converged and large.summary.converged):
        return "A fit has not converged."
    one, other = ({fold(item.name): item.categories for item in d.items} for d in descriptions)
    if any(other.get(name, categories) != categories for name, categories in one.items()):
        return "They give an item different numbers of scores."
    return None


def _irregular(small: ComparedFit, large: ComparedFit) -> str | None:
    """Why nested models' statistic is not chi-square on the difference in their parameters."""
    descriptions = [fit.compiled.description for fit in (small, large) if fit.compiled]
    summaries = [small.summary, large.summary]
    if any(description.constraints.prior for description in descriptions):
        return "With --prior the estimates do not maximise the likelihood."
    if any(fit.compiled and fit.compiled.items.penalties for fit in (small, large)):
        return "With a prior on guessing the estimates do not maximise the likelihood. See --guess-prior."
    layouts = {
        (summary.equivalence_classes, description.structure, len(description.groups))
        for summary, description in zip(summaries, descriptions, strict=True)
    }
    if len(layouts) > 1 and any(map(_unidentified, summaries)):
        return "The items cannot tell some profiles apart, so the degrees of freedom are not known."
    if small.compiled and at_monotone_bound(small.compiled):
        return (
            "The restricted model is at a monotone bound, where the statistic is not chi-square, as it would "
            "be with --no-monotone."
        )
    return None


def _unidentified(summary: Summary) -> bool:
    return summary.equivalence_classes < summary.profiles


def _on_grid_of(fit: ComparedFit, other: ComparedFit) -> Compiled:
    """A fit's model, on the other's grid if both only integrate a normal distribution, and well enough."""
    assert fit.compiled and other.compiled
    one = fit.compiled.description
    interchangeable = all(
        takes_any_grid(compiled.description) and compiled.family.engine_name == "normal"
        for compiled in (fit.compiled, other.compiled)
    )
    distorted = subjects_of([*fit.summary.findings, *other.summary.findings], "coarse_grid", "narrow_grid")
    grids = {skill.name: skill for skill in other.compiled.description.skills}
    if distorted or not interchangeable or grids.keys() != set(one.skill_names):
        return fit.compiled
    return Compiled(regridded(one, [grids[name] for name in one.skill_names]))


def _not_nested(small: Compiled, large: Compiled) -> str | None:
    one = small.description
    other = large.description
    shapes = [dict(zip(d.skill_names, d.shape, strict=True)) for d in (one, other)]
    levels = [{skill.name: skill.levels for skill in d.skills} for d in (one, other)]
    if one.classes != other.classes:
        return "They differ in the number of classes, for which the statistic is not chi-square."
    if shapes[0] != shapes[1] or one.continuous != other.continuous:
        return "They differ in their skills or levels."
    if _prerequisites(small) != _prerequisites(large):
        return "A hierarchy puts probabilities on their bound of 0, where the statistic is not chi-square."
    same_scores = levels[0] == levels[1] or set(one.shape) == {2}
    if one.continuous and not (levels[0] == levels[1] and one.structure == other.structure):
        return "Their traits differ in grid or structure."
    within = one.structure == other.structure or other.structure in _WITHIN.get(one.structure, ())
    if not (within and (same_scores or other.structure == "saturated" or one.structure == "independent")):
        return f"The structure {one.structure} is no regular special case of the other's, {other.structure}."
    if len(one.groups) > 1 and fold(one.coding.group or "") != fold(other.coding.group or ""):
        return "They differ in their groups."
    if not _terms(small) <= _terms(large):
        return "Each has covariates that the other lacks."
    if _guessed(large) - _guessed(small):
        return "No guessing is a guess on its bound of 0, where the statistic is not chi-square."
    if not _reproduces(large, small):
        return "Neither model is a special case of the other."
    return None


def _terms(compiled: Compiled) -> set[str]:
    regression = compiled.description.regression
    return {fold(term.name) for term in regression.terms} if regression else set()


def _guessed(compiled: Compiled) -> set[str]:
    """The items with a lower asymptote that is free or above 0."""
    return {
        fold(slot.column)
        for slot in compiled.slots
        for at in slot.variant.design.guesses
        if compiled.upper[slot.indices[at]] > _NO_GUESS
    }


def _prerequisites(compiled: Compiled) -> set[tuple[str, str]]:
    names = compiled.lattice.names
    return {(names[first], names[then]) for first, then in compiled.lattice.prerequisites}


def _reproduces(large: Compiled, small: Compiled) -> bool:
    """Whether some item parameters of one model, within its constraints, give the other's fitted curves.

    Estimates are in general position, so this holds only if the one model contains the other. It needs no
    list of models, and so covers Q-matrices, users' designs, links and constraints alike."""
    values = np.where(large.lower == large.upper, large.lower, np.nan)
    # An item's intercept would absorb a rater's severity, so the severities are taken over.
    for facet, places in large.items.severities.items():
        for level, index in places.items():
            values[index] = small.description.facets.get(facet, {}).get(level, 0.0)
    slots = [{(fold(s.column), s.variant.group): s for s in compiled.slots} for compiled in (small, large)]
    for column, group in dict.fromkeys([*slots[1], *slots[0]]):
        given, slot = (known.get((column, group)) or known[column, None] for known in slots)
        if not _solve(slot, large, given, small, values):
            return False
    return all(
        abs(sum(weight * values[index] for index, weight in terms) - value) < _SAME
        for terms, value in large.items.equalities
    )


def _solve(slot: Slot, large: Compiled, given: Slot, small: Compiled, values: Floats) -> bool:
    """Fill in the slot's values that are not yet known, so that it gives the other's curves if it can."""
    design = slot.variant.design
    other = given.variant.design
    if design.categories != other.categories:
        return False
    places = [large.lattice.names.index(small.lattice.names[k]) for k in other.skills]
    skills = sorted({*design.skills, *places})
    levels = large.lattice.combinations(skills)[large.lattice.allowed(skills)]

    def rows(item: Slot, needed: list[int]) -> tuple[Floats, Floats]:
        """A design and its offset, with a row for each class, combination of levels and score."""
        its = item.variant.design
        combination = np.zeros(len(levels), dtype=int)
        for k in needed:
            combination = combination * large.lattice.shape[k] + levels[:, skills.index(k)]
        cells = its.cells.reshape(its.classes, -1)[:, combination].ravel()
        steps = its.link.predictors(its.categories)
        chosen = (cells[:, None].astype(int) * steps + np.arange(steps)).ravel()
        return its.matrix[chosen], its.offset[chosen]

    matrix, offset = rows(given, places)
    target = _relinked(
        matrix @ small.parameters[given.indices] + offset, other.link, design.link, design.categories
    )
    matrix, offset = rows(slot, design.skills)
    indices, columns = np.unique(slot.indices, return_inverse=True)
    matrix = matrix @ np.eye(len(indices))[columns]
    unknown = np.isnan(values[indices])
    rest = target - offset - matrix[:, ~unknown] @ values[indices[~unknown]]
    values[indices[unknown]] = np.linalg.lstsq(matrix[:, unknown], rest)[0]
    same_curves = np.abs(matrix @ values[indices] + offset - target).max() < _SAME
    return bool(same_curves) and least_step(design, values[slot.indices]) > -_SAME


def _relinked(predictors: Floats, link: Link, new: Link, categories: int) -> Floats:
    """The predictors that give the same probabilities under another link, cell after cell."""
    if link == new:
        return predictors
    chances = link.probabilities(predictors.reshape(-1, link.predictors(categories)), categories)
    return new.invert(chances.clip(1e-7, 1 - 1e-7)).ravel()
