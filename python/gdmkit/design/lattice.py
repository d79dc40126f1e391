"""The profiles of a model, with the last skill varying fastest, and the hierarchy that rules some out."""

from collections.abc import Sequence
from functools import cached_property
from math import prod

import numpy as np
from numpy.typing import NDArray

from gdmkit.base.errors import InputError
from gdmkit.design.description import Description


class Lattice:
    def __init__(self, description: Description) -> None:
        self.names, self.shape = description.skill_names, description.shape
        self.scores = [np.array(skill.levels) for skill in description.skills]
        self.size = prod(self.shape)
        self.prerequisites = closure(self.names, description.hierarchy)
        """Every pair of a skill and one that needs it, directly or by a chain."""
        self._combinations: dict[tuple[int, ...], NDArray[np.intp]] = {}

    def combinations(self, skills: Sequence[int]) -> NDArray[np.intp]:
        """Every combination of some skills' levels: combinations × skills."""
        shape = tuple(self.shape[k] for k in skills)
        if shape not in self._combinations:
            self._combinations[shape] = np.indices(shape).reshape(len(shape), prod(shape)).T
        return self._combinations[shape]

    def level(self, skill: int, profiles: NDArray[np.integer] | None = None) -> NDArray[np.integer]:
        """A skill's level in each of some profiles, or of all."""
        profiles = np.arange(self.size) if profiles is None else profiles
        return profiles // prod(self.shape[skill + 1 :]) % self.shape[skill]

    def allowed(self, skills: Sequence[int]) -> NDArray[np.bool_]:
        """For each combination of some skills' levels, whether the hierarchy admits it."""
        allowed = np.ones([self.shape[k] for k in skills], dtype=bool)
        if self.prerequisites:
            grids: Sequence[NDArray[np.intp]] = np.indices(allowed.shape, sparse=True)
            levels = dict(zip(skills, grids, strict=True))
            for first, then in self.prerequisites:
                if first in levels and then in levels:
                    allowed &= (levels[then] <= levels[first]) | (levels[first] == self.shape[first] - 1)
        return allowed.ravel()

    @cached_property
    def admissible(self) -> NDArray[np.bool_]:
        return self.allowed(range(len(self.shape)))


def closure(skills: list[str], hierarchy: list[tuple[str, str]]) -> set[tuple[int, int]]:
    pairs = {(skills.index(first), skills.index(then)) for first, then in hierarchy}
    for middle in range(len(skills)):
        pairs |= {(a, d) for a, b in pairs if b == middle for c, d in pairs if c == middle}
    if cycle := [repr(skills[a]) for a, b in sorted(pairs) if a == b]:
        raise InputError(f"The hierarchy has a cycle through {', '.join(cycle)}. Remove a --hierarchy in it.")
    return pairs
