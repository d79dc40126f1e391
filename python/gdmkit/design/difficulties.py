"""The difficulties of an IRT item of one trait: the points b at which a logit, slope · (θ − b), is 0."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gdmkit.base.engine import Floats
from gdmkit.design.description import Item
from gdmkit.design.item_design import ItemDesign


class Threshold(NamedTuple):
    """A logit. Its intercept and its slope are each a weighted sum of the item's parameters."""

    suffix: str
    """Its score, as in `b_2`. A binary item has none."""
    intercept: Floats
    slope: Floats

    def difficulty(self, values: Floats) -> float | None:
        """None for a flat curve."""
        intercept, slope = float(self.intercept @ values), float(self.slope @ values)
        return -intercept / slope + 0.0 if abs(intercept) < 1e6 * abs(slope) else None

    def gradient(self, values: Floats) -> Floats:
        slope = self.slope @ values
        gradient: Floats = (self.slope * (self.intercept @ values) / slope - self.intercept) / slope
        return gradient


def thresholds(item: Item, design: ItemDesign) -> list[Threshold]:
    """The logit of P(X ≥ x) of a graded item, of each step of a sequential one, and otherwise of each score
    against the used one below it. Under the 3PL it is the logit of success without guessing."""
    if design.model.family != "irt" or len(design.skills) != 1 or item.terms:
        return []
    (skill,) = design.skills
    slope = f"slope_{design.skill_names[0]}"
    names = np.array(design.names)

    def only(name: str) -> Floats:
        indicator: Floats = (names == name).astype(float)
        return indicator

    if item.steps:
        return [
            Threshold(f"_{x}", only(f"intercept_{x}"), row[skill] * only(f"{slope}_{x}"))
            for x, row in enumerate(item.steps, 1)
            if f"{slope}_{x}" in design.names
        ]
    rise = item.q[skill] * only(slope)
    if item.categories == 2:
        return [Threshold("", only("intercept"), rise)]
    if design.model.graded:
        return [Threshold(f"_{x}", only(f"intercept_{x}"), rise) for x in item.used[1:]]
    return [
        Threshold(f"_{x}", only(f"intercept_{x}") - only(f"intercept_{below}"), (x - below) * rise)
        for below, x in pairwise(item.used)
    ]
