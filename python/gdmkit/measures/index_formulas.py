"""The indices as functions of weighted sums over examinees, and their gradients for the delta method.

A formula takes the sums along the first axis of an array, in the order in which it unpacks them. They are
complex while they are differentiated. Below, P is an examinee's posterior for the labels of one target.

Sources: Wang, Song, Chen, Meng and Ding (2015), Journal of Educational Measurement 52, 457–476;
Cui, Gierl and Chang (2012), Journal of Educational Measurement 49, 19–38.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gdmkit.base.engine import Floats

Totals = NDArray[Any]
Formulas = Callable[[Totals], dict[str, Totals]]


def pattern_indices(totals: Totals) -> dict[str, Totals]:
    """For a profile or a class, Wang et al.'s τ = mean P(the label given) and γ = mean Σ P²."""
    classified, right, squared_posteriors, everybody = totals
    return {
        "accuracy": right / classified,
        "consistency": squared_posteriors / classified,
        "classified": classified / everybody,
    }


def skill_indices(totals: Totals) -> dict[str, Totals]:
    """τ and γ for a skill, and what follows from its expected confusion table.

    For each level the totals hold those given it, those expected at it, and those who are both."""
    assigned, true, right = np.split(totals[:-2], 3)
    squared_posteriors, everybody = totals[-2:]
    levels = len(true)
    classified = assigned.sum(axis=0)
    accuracy = right.sum(axis=0) / classified
    consistency = squared_posteriors / classified
    chance = (assigned * true).sum(axis=0) / classified**2
    commonest = np.take_along_axis(true, true.real.argmax(axis=0)[None], axis=0)[0]
    indices = {
        "accuracy": accuracy,
        "consistency": consistency,
        "classified": classified / everybody,
        "baseline_accuracy": commonest / classified,
        "kappa": (accuracy - chance) / np.where(chance.real < 1 - 1e-12, 1 - chance, np.nan),
        "error_variance": (1 - consistency) / 2,
    }
    if levels == 2:
        indices["sensitivity"] = right[1] / true[1]
        indices["specificity"] = right[0] / true[0]
    # Under any rule γ ≥ τ² + (1 − τ)² / (levels − 1). The bounds are the two roots in τ.
    discriminant = (levels - 1) * (levels * consistency - 1)
    spread = np.sqrt(np.where(discriminant.real < 1e-12, 0, discriminant))
    indices["accuracy_lower_bound"] = np.where(spread.real > 1, 0, 1 - spread) / levels
    indices["accuracy_upper_bound"] = (1 + spread) / levels
    return indices


def performance_indices(totals: Totals) -> dict[str, Totals]:
    """Those of a skill that suit a trait's performance levels, or the two sides of a cut."""
    wanted = ("accuracy", "consistency", "baseline_accuracy", "kappa", "sensitivity", "specificity")
    return {name: values for name, values in skill_indices(totals).items() if name in wanted}


def trait_indices(totals: Totals) -> dict[str, Totals]:
    """The share of a trait's variance that lies between the examinees' posterior means."""
    means, squared_means, variances, everybody = totals
    between = squared_means / everybody - (means / everybody) ** 2
    posterior_variance = variances / everybody
    return {"reliability": between / (between + posterior_variance)}


def retest_indices(totals: Totals) -> dict[str, Totals]:
    """Cui et al.'s P_a and P_c, from the model's chances over two sittings."""
    classified, right, classified_twice, alike, everybody = totals
    return {
        "accuracy": right / classified,
        "consistency": alike / classified_twice,
        "classified": classified / everybody,
    }


class Linearised(NamedTuple):
    """An index in each group."""

    estimates: Floats
    gradients: Floats
    """Groups × totals. An index is a ratio, so its gradient is orthogonal to the totals."""


def linearised(formulas: Formulas, totals: Floats) -> dict[str, Linearised]:
    """The indices of totals that are groups × sums."""
    # A complex step gives the derivative with no cancellation.
    step = 1e-20
    stepped = totals.T[:, None, :] + 1j * step * np.eye(totals.shape[1])[:, :, None]
    with np.errstate(all="ignore"):
        estimates = formulas(totals.T)
        return {
            name: Linearised(estimates[name], values.imag.T / step)
            for name, values in formulas(stepped).items()
        }
