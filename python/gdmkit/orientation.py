"""Which way each skill points and which class is first, where the likelihood does not say; and what to
warn of in the estimates."""

import numpy as np
from numpy.typing import NDArray

from gdmkit.design.compiled import Compiled
from gdmkit.design.form import Form
from gdmkit.engine import Floats
from gdmkit.io.problems import listing

_EXACT = 1e-7


def effects(compiled: Compiled, parameters: Floats) -> Floats:
    """Slots × skills: how the predictor of the top score changes with a step up, averaged over the steps."""
    effects, steps = np.zeros((len(compiled.slots), len(compiled.lattice.names))), {}
    for row, slot in zip(effects, compiled.slots, strict=True):
        form = slot.variant.form
        if id(form) not in steps:
            steps[id(form)] = _mean_steps(form)
        values = parameters[slot.indices].reshape(form.classes, -1).sum(axis=0) / form.classes
        row[form.skills] = steps[id(form)][:, :-1] @ values + steps[id(form)][:, -1]
    return effects


def _mean_steps(form: Form) -> Floats:
    top = np.column_stack([form.design[:, -1], form.constant[:, -1]]) / (form.categories - 1)
    steps = [form.steps(at) for at in range(len(form.skills))]
    means = [(top[step[:, 1]] - top[step[:, 0]]).sum(axis=0) / max(len(step), 1) for step in steps]
    return np.array(means).reshape(len(steps), top.shape[1])


def oriented(compiled: Compiled, parameters: Floats) -> Floats:
    """Reverses each skill whose slopes sum below zero, and orders the classes by expected score, as far
    as that leaves every probability and constraint as it was."""
    shape = (compiled.description.classes, *compiled.lattice.shape)
    for skill in np.flatnonzero(effects(compiled, parameters).sum(axis=0) < 0).tolist():
        parameters = _relabelled(compiled, parameters, skill + 1, np.arange(shape[skill + 1])[::-1])
    if shape[0] > 1:
        parameters = _relabelled(
            compiled, parameters, 0, np.argsort(_class_scores(compiled, parameters), kind="stable")
        )
    return parameters


def _class_scores(compiled: Compiled, parameters: Floats) -> Floats:
    lattice, classes = compiled.lattice, compiled.description.classes
    within = compiled.priors(parameters)[-1].reshape(classes, *lattice.shape)
    scores = np.zeros(classes)
    for slot, curves in zip(compiled.slots, compiled.curves(parameters), strict=True):
        form = slot.variant.form
        others = tuple(k + 1 for k in range(len(lattice.shape)) if k not in form.skills)
        shares = within.sum(axis=others).reshape(classes, -1)
        scores += ((curves @ np.arange(form.categories))[:, form.cell] * shares).sum(axis=1) / shares.sum(
            axis=1
        )
    return scores


def _relabelled(compiled: Compiled, parameters: Floats, axis: int, order: NDArray[np.intp]) -> Floats:
    """The parameters under which one axis's levels come in this order, or the old ones if there are none."""
    shape = (compiled.description.classes, *compiled.lattice.shape)
    if (order == np.arange(len(order))).all():
        return parameters

    def predictors(form: Form, values: Floats) -> Floats:
        by_cell = (form.matrix @ values + form.offset).reshape(-1, form.categories - 1)
        return by_cell[form.cells].reshape(*(shape[axis] for axis in form.axes), -1)

    new, targets = parameters.copy(), []
    moved = [slot for slot in compiled.slots if axis in slot.variant.form.axes]
    for slot in moved:
        form, indices = slot.variant.form, np.array(slot.indices)
        old = predictors(form, parameters[indices])
        targets.append(old.take(order, form.axes.index(axis)))
        free = (compiled.lower < compiled.upper)[indices]
        if axis == 0:
            new[indices] = parameters[indices].reshape(form.classes, -1)[order].ravel()
        else:
            rows = form.matrix.reshape(-1, form.categories - 1, len(indices))[form.cells].reshape(
                -1, len(indices)
            )
            new[indices[free]] = (
                parameters[indices[free]] + np.linalg.lstsq(rows[:, free], (targets[-1] - old).ravel())[0]
            )
    for group, prior in enumerate(compiled.priors(parameters)[:-1]):
        target = np.ascontiguousarray(prior.reshape(shape).take(order, axis)).ravel()
        for _ in range(200):
            if np.abs(compiled.engine.prior(new, group) - target).max() < _EXACT / 10:
                break
            new = compiled.engine.update_group(new, group, target * 1e6)
        else:
            return parameters
    same = all(
        np.abs(predictors(slot.variant.form, new[slot.indices]) - target).max() < _EXACT
        for slot, target in zip(moved, targets, strict=True)
    )
    means = all(
        abs(sum(w * new[i] for i, w in terms) - value) < _EXACT for terms, value in compiled.items.equalities
    )
    return (
        new
        if same and means and (np.abs(new.clip(compiled.lower, compiled.upper) - new) < _EXACT).all()
        else parameters
    )


def estimate_warnings(compiled: Compiled, parameters: Floats) -> list[str]:
    warnings, slopes = [], effects(compiled, parameters)
    names = [slot.variant.item.name for slot in compiled.slots]
    signs = np.sign([slot.variant.item.q for slot in compiled.slots]).reshape(slopes.shape)
    slopes = slopes * signs
    if backward := [
        name for name, total in zip(compiled.lattice.names, slopes.sum(axis=0), strict=True) if total < 0
    ]:
        warnings.append(
            f"The slopes of {listing(backward)} sum to less than zero, and the model does not allow reversing the "
            "skill: a higher level means lower scores. Check the key and the Q-matrix, or add --monotone."
        )
    if falling := dict.fromkeys(name for name, row in zip(names, slopes, strict=True) if (row < -1e-6).any()):
        warnings.append(
            f"These items have a negative slope, so that more of a skill lowers the score: {listing(falling, 20)}. "
            "Check whether they are reverse-keyed, and their Q rows."
        )
    if bounded := dict.fromkeys(
        name for name, flag in zip(names, _at_bound(compiled, parameters), strict=True) if flag
    ):
        warnings.append(
            f"A bound decided estimates of {listing(bounded, 20)}: a probability has run to 0 or 1. "
            "--prior keeps estimates off the bounds."
        )
    if prior := compiled.description.constraints.prior:
        warnings.append(
            f"A prior of strength {prior:g} was used. It decides the estimates that few responses bear on, "
            "and the log-likelihood is below its maximum."
        )
    return warnings


def _at_bound(compiled: Compiled, parameters: Floats) -> list[bool]:
    free = compiled.lower < compiled.upper
    touching = free & (np.minimum(parameters - compiled.lower, compiled.upper - parameters) < 1e-6)
    flags = []
    for slot, curves in zip(compiled.slots, compiled.curves(parameters), strict=True):
        used = np.delete(curves, slot.variant.item.unused, axis=2)
        # At the ends of a wide grid every item is certain; there a score must be hopeless throughout.
        wide = compiled.description.continuous or len(used[0]) > 16
        extreme = used.max(axis=1).min() < 1e-4 if wide else used.min() < 1e-5
        flags.append(bool(touching[slot.indices].any() or (extreme and free[slot.indices].any())))
    return flags
