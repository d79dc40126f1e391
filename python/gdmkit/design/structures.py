"""The parameters of a distribution of profiles: their names, starts and bounds."""

from dataclasses import dataclass, field
from itertools import combinations
from typing import NamedTuple

import numpy as np

from gdmkit.base.engine import Floats, Term
from gdmkit.design.description import Description
from gdmkit.design.lattice import Lattice


class Parameter(NamedTuple):
    name: str
    start: float
    lower: float
    upper: float


@dataclass(frozen=True)
class Family:
    """One distribution, in the engine's order. A saturated one has no names."""

    engine_name: str
    names: list[str]
    start: Floats
    lower: Floats
    upper: Floats
    terms: list[Term] = field(default_factory=list)


def is_grid(scores: Floats) -> bool:
    """Whether the levels are fine and wide enough to stand for a standard normal trait."""
    return len(scores) > 8 and scores[0] <= -2 and scores[-1] >= 2


def build_family(description: Description, lattice: Lattice) -> Family:
    if description.structure == "saturated" or not description.skills:
        free = lattice.admissible.astype(float)
        return Family("saturated", [], free / free.sum(), np.zeros(lattice.size), free)
    terms: dict[str, Term] = {}
    independent = description.structure == "independent"
    if description.structure == "normal" or (independent and description.continuous):
        name, parameters = "normal", _normal(lattice, description.continuous, independent)
    elif description.structure == "higher-order":
        name, parameters = "higher-order", _higher_order(lattice)
    else:
        terms = _main_effects(lattice) | (_products(lattice) if description.structure == "loglinear" else {})
        name, parameters = "loglinear", [Parameter(term, 0, -50, 50) for term in terms]
    names, *columns = zip(*parameters, strict=True)
    start, lower, upper = np.array(columns, dtype=float)
    return Family(name, list(names), start, lower, upper, list(terms.values()))


def _by_level(prefix: str, lattice: Lattice, skill: int) -> dict[int, str]:
    name, levels = f"{prefix}_{lattice.names[skill]}", lattice.shape[skill]
    return {level: name if levels == 2 else f"{name}_{level}" for level in range(1, levels)}


def _main_effects(lattice: Lattice) -> dict[str, Term]:
    return {
        name: [(skill, [float(other == level) for other in range(levels)])]
        for skill, levels in enumerate(lattice.shape)
        for level, name in _by_level("main", lattice, skill).items()
    }


def _products(lattice: Lattice) -> dict[str, Term]:
    # A product with a two-level prerequisite only repeats the main effects.
    implied = {frozenset(pair) for pair in lattice.prerequisites if lattice.shape[pair[0]] == 2}
    return {
        "product_" + ":".join(lattice.names[k] for k in pair): [(k, lattice.scores[k].tolist()) for k in pair]
        for pair in combinations(range(len(lattice.shape)), 2)
        if frozenset(pair) not in implied
    }


def _normal(lattice: Lattice, continuous: bool, independent: bool) -> list[Parameter]:
    means, deviations = [], []
    for name, scores in zip(lattice.names, lattice.scores, strict=True):
        middle, half = (scores[0] + scores[-1]) / 2, (scores[-1] - scores[0]) / 2
        mean, deviation = (0.0, 1.0) if continuous or is_grid(scores) else (middle, half)
        means.append(Parameter(f"mean_{name}", mean, middle - 50 * half, middle + 50 * half))
        # Two points cannot show a spread apart from a mean.
        bounds = (deviation, deviation) if len(scores) == 2 else (np.diff(scores).min() / 20, 100 * half)
        deviations.append(Parameter(f"sd_{name}", deviation, *bounds))
    pairs = [(first, name) for k, name in enumerate(lattice.names) for first in lattice.names[:k]]
    correlation = (0.0, 0.0, 0.0) if independent else (0.5, -0.9999, 0.9999)
    return [*means, *deviations, *(Parameter(f"correlation_{a}:{b}", *correlation) for a, b in pairs)]


def _higher_order(lattice: Lattice) -> list[Parameter]:
    parameters = []
    for skill, (name, levels) in enumerate(zip(lattice.names, lattice.shape, strict=True)):
        parameters.append(Parameter(f"slope_{name}", 1 / (levels - 1), -12, 12))
        limit = 50 * levels
        parameters += [
            Parameter(name, 0, -limit, limit) for name in _by_level("intercept", lattice, skill).values()
        ]
    return parameters
