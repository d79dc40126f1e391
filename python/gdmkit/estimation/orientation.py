"""Which way each skill points and which class is first, where the likelihood does not say."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from gdmkit.base.engine import Floats
from gdmkit.design.compiled import Compiled
from gdmkit.design.item_design import ItemDesign

_EXACT = 1e-7

Relabel = Callable[[Floats, Sequence[int]], Floats]
"""Reorders a table of classes × the levels of some skills × anything."""


def effects(compiled: Compiled, parameters: Floats) -> Floats:
    """Slots × classes × skills: what a step up adds to the predictor, a score point and on average."""
    effects = np.zeros((len(compiled.slots), compiled.description.classes, len(compiled.lattice.names)))
    by_design: dict[int, list[int]] = {}
    for number, slot in enumerate(compiled.slots):
        by_design.setdefault(id(slot.variant.design), []).append(number)
    for numbers in by_design.values():
        design = compiled.slots[numbers[0]].variant.design
        values = parameters[[compiled.slots[number].indices for number in numbers]]
        steps = _mean_steps(design)
        values = values.reshape(len(numbers), design.classes, -1)
        effects[np.array(numbers)[:, None], :, design.skills] = (values @ steps[:-1] + steps[-1]).swapaxes(
            1, 2
        )
    return effects


def _mean_steps(design: ItemDesign) -> Floats:
    """The design's columns and the constant × the item's skills."""
    columns = np.concatenate([design.regressors, design.constant[..., None]], axis=2)
    top = design.by_step(columns).sum(axis=1) / (design.categories - 1)
    if design.allowed.all():  # The steps then telescope.
        highest = design.levels[-1]
        ends = ((design.levels == highest) * 1.0 - (design.levels == 0)) * (
            (highest + 1) / highest / len(design.cell)
        )
        means: Floats = top[design.cell].T @ ends
        return means
    steps = (design.steps(at) for at in range(len(design.skills)))
    return np.array([(top[step[:, 1]] - top[step[:, 0]]).sum(axis=0) / max(len(step), 1) for step in steps]).T


def oriented(compiled: Compiled, parameters: Floats) -> Floats:
    """Reverses each skill whose slopes sum below zero, and orders the classes by expected score, as far
    as that leaves every probability and constraint as it was."""
    ordered = {skill for pair in compiled.lattice.prerequisites for skill in pair}
    totals = effects(compiled, parameters).sum(axis=0)
    backward = [(latent, k) for latent, k in np.argwhere(totals < 0).tolist() if k not in ordered]
    # Skills that share a slope can only turn together.
    together = _reversed(compiled, parameters, backward) if len(backward) > 1 else None
    if together is not None:
        parameters = together
    else:
        for pair in backward:
            if (turned := _reversed(compiled, parameters, [pair])) is not None:
                parameters = turned
    if compiled.description.classes > 1:
        parameters = _sorted(compiled, parameters)
    return (
        _rising_trait(compiled, parameters) if compiled.family.engine_name == "higher-order" else parameters
    )


def _flip(turning: list[tuple[int, int]], table: Floats, skills: Sequence[int]) -> Floats:
    table = table.copy()
    for latent, skill in turning:
        if skill in skills:
            table[latent] = np.flip(table[latent], skills.index(skill))
    return table


def _reversed(compiled: Compiled, parameters: Floats, turning: list[tuple[int, int]]) -> Floats | None:
    """The same model with these skills of these classes reversed, if there is one."""
    new = parameters.copy()
    flip = partial(_flip, turning)
    if compiled.description.conditional:
        compiled.coefficients(new)[[skill for _, skill in turning]] *= -1
    for variant in compiled.items.variants:
        design = variant.design
        indices = np.array(variant.indices)
        rows = design.regressors[design.cell[design.allowed], :, : len(design.names)].reshape(
            -1, len(design.names)
        )
        old = _predictors(design, parameters[indices])
        changes = (flip(old, design.skills) - old).reshape(design.classes, len(design.cell), -1)[
            :, design.allowed
        ]
        for places, change in zip(indices, changes, strict=True):
            free = compiled.lower[places] < compiled.upper[places]
            if change.any():
                new[places[free]] = (
                    parameters[places[free]] + np.linalg.lstsq(rows[:, free], change.ravel())[0]
                )
    for group, prior in enumerate(compiled.priors(parameters)[:-1]):
        target = flip(prior.reshape(-1, *compiled.lattice.shape), range(len(compiled.lattice.shape))).ravel()
        for _ in range(100):
            new = compiled.engine.update_group(new, group, target * 1e6)
            if np.abs(compiled.engine.prior(new, group) - target).max() < _EXACT / 10:
                break
        else:
            return None
    return new if _equivalent(compiled, parameters, new, flip) else None


def _sorted(compiled: Compiled, parameters: Floats) -> Floats:
    new = parameters.copy()
    order = np.argsort(_class_scores(compiled, parameters), kind="stable")
    blocks = [np.array(variant.indices) for variant in compiled.items.variants]
    for group in range(len(compiled.description.groups)):
        proportions = compiled.proportions(group)
        last = compiled.distribution(group, len(order) - 1)
        blocks += [np.r_[proportions], np.arange(proportions.stop, last.stop).reshape(len(order), -1)]
    for indices in blocks:
        new[indices] = parameters[indices[order]]
    return new if _equivalent(compiled, parameters, new, lambda table, _: table[order]) else parameters


def _class_scores(compiled: Compiled, parameters: Floats) -> Floats:
    lattice = compiled.lattice
    classes = compiled.description.classes
    within = compiled.priors(parameters)[-1].reshape(classes, *lattice.shape)
    scores = np.zeros(classes)
    for slot, curves in zip(compiled.slots, compiled.curves(parameters), strict=True):
        design = slot.variant.design
        if slot.variant.group is None:
            others = tuple(k + 1 for k in range(len(lattice.shape)) if k not in design.skills)
            shares = within.sum(axis=others).reshape(classes, -1)
            expected = (curves @ np.arange(design.categories))[:, design.cell]
            scores += (expected * shares).sum(axis=1) / shares.sum(axis=1)
    return scores


def _rising_trait(compiled: Compiled, parameters: Floats) -> Floats:
    """The higher-order trait is symmetric, so its slopes can always sum to a positive number."""
    parameters = parameters.copy()
    description = compiled.description
    slopes = np.cumsum([0, *description.shape[:-1]])
    for group, latent in np.ndindex(len(description.groups), description.classes):
        values = parameters[compiled.distribution(group, latent)]
        values[slopes] *= np.copysign(1, values[slopes].sum())
    return parameters


def _predictors(design: ItemDesign, values: Floats) -> Floats:
    """Classes × the levels of each skill × predictors, less the facets' part."""
    by_cell = np.moveaxis(design.regressors[..., : len(design.names)] @ values.T, -1, 0) + design.constant
    shape: NDArray[np.intp] = design.levels[-1] + 1
    predictors: Floats = (by_cell[:, design.cell] * design.allowed[:, None]).reshape(
        design.classes, *shape, -1
    )
    return predictors


def _equivalent(compiled: Compiled, old: Floats, new: Floats, relabel: Relabel) -> bool:
    """Whether the new item parameters are the old ones relabelled, and all meet the constraints."""
    gaps = [np.abs(new.clip(compiled.lower, compiled.upper) - new).max()]
    gaps += [abs(sum(w * new[i] for i, w in terms) - value) for terms, value in compiled.items.equalities]
    for variant in compiled.items.variants:
        design = variant.design
        indices = np.array(variant.indices)
        target = relabel(_predictors(design, old[indices]), design.skills)
        gaps.append(np.abs(_predictors(design, new[indices]) - target).max())
    return bool(max(gaps) < _EXACT)
