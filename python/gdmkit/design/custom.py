"""A user's own design for an item: a function h(q, a), or a matrix. Either is stored as a table of terms."""

from collections.abc import Mapping
from itertools import product
from typing import Any

import numpy as np

from gdmkit.base.errors import InputError
from gdmkit.design.description import Skill


def tabulate(item: str, design: Any, q: list[float], skills: list[Skill]) -> dict[str, list[float]]:
    """Each term's value at each combination of the levels of the skills that the item needs."""
    names = None
    if callable(design):
        # A skill that the item does not need stays at its lowest level.
        levels = [skill.levels if entry else skill.levels[:1] for skill, entry in zip(skills, q, strict=True)]
        rows = [design(np.array(q), np.array(scores)) for scores in product(*levels)]
        if all(isinstance(row, Mapping) for row in rows):
            keys = dict.fromkeys(name for row in rows for name in row)
            design = {name: [row.get(name, 0) for row in rows] for name in keys}
        else:
            design = [np.atleast_1d(row) for row in rows]
            names = [f"slope_{skill.name}" for skill in skills] if len(design[0]) == len(skills) else None
    elif hasattr(design, "columns"):
        design = {name: list(design[name]) for name in design.columns}
    try:
        if isinstance(design, Mapping):
            names, design = [str(name) for name in design], np.array(list(design.values()), dtype=float).T
        matrix = np.array(design, dtype=float)
        matrix = matrix[:, None] if matrix.ndim == 1 else matrix
    except (TypeError, ValueError, OverflowError):
        matrix = np.empty(0)
    if matrix.ndim != 2 or not matrix.size or not (np.abs(matrix) <= 1e6).all():
        raise InputError(
            f"The design of item {item!r} must be a function h(q, a), a matrix or a table of named columns, "
            "with a row of finite numbers for each combination of the levels of its skills."
        )
    names = names or (
        ["slope"] if matrix.shape[1] == 1 else [f"slope_{i + 1}" for i in range(matrix.shape[1])]
    )
    return {name: matrix[:, at].tolist() for at, name in enumerate(names)}
