"""A reporting scale: scale score = mean + sd · θ, rounded and clipped, with performance levels on it."""

from itertools import pairwise
from typing import Annotated, Self

from pydantic import Field, model_validator

from gdmkit.base.records import Record
from gdmkit.base.words import fold

_LARGEST = 10**9
_MOST_CUTS = 100
Score = Annotated[int, Field(ge=-_LARGEST, le=_LARGEST)]


class PerformanceLevel(Record):
    name: str = Field(min_length=1, max_length=200)
    cut: Score = Field(description="The least scale score that earns the level.")


class Scale(Record):
    """It holds for each trait of its model."""

    mean: float = Field(ge=-_LARGEST, le=_LARGEST, description="The scale score at θ = 0.")
    sd: float = Field(gt=0, le=_LARGEST, description="The scale points in a unit of θ.")
    range: tuple[Score, Score] | None = Field(default=None, description="The lowest and the highest score.")
    performance: list[PerformanceLevel] = Field(
        default=[], max_length=_MOST_CUTS, description="All the levels but the lowest, rising."
    )

    @property
    def level_names(self) -> list[str]:
        names = [level.name for level in self.performance]
        return [f"Below {names[0]}", *names] if names else []

    @property
    def thresholds(self) -> list[float]:
        """The θ at which each level begins. A half is rounded up, so that is half a point under its cut."""
        return [(level.cut - 0.5 - self.mean) / self.sd for level in self.performance]

    def targets(self, trait: str) -> list[str]:
        """What the indices call the trait's levels together, and then each cut."""
        cuts = [f"{trait}>={level.name}" for level in self.performance]
        return [trait, *cuts] if cuts else []

    @model_validator(mode="after")
    def _is_in_order(self) -> Self:
        if self.range and self.range[0] >= self.range[1]:
            raise ValueError(f"--range {self.range[0]}:{self.range[1]} must rise, as 200:800 does")
        for lower, higher in pairwise(self.performance):
            if lower.cut >= higher.cut:
                raise ValueError(
                    f"The cuts are out of order: {higher.name}={higher.cut} is not above "
                    f"{lower.name}={lower.cut}. Give --performance from the lowest level to the highest"
                )
        for level in self.performance:
            if self.range and not self.range[0] < level.cut <= self.range[1]:
                raise ValueError(
                    f"The cut {level.name}={level.cut} is off the scale {self.range[0]}:{self.range[1]}. "
                    "Give --performance a scale score above the lowest, and no higher than the highest"
                )
        names = list(map(fold, self.level_names))
        if len(set(names)) < len(names) or not all(names):
            raise ValueError("Each --performance level needs a name of its own")
        return self
