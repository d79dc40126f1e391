"""What a global search has found so far: all that it needs to go on, and so what a checkpoint keeps."""

import numpy as np
from pydantic import BaseModel, ConfigDict

from gdmkit.base.engine import Floats


class Peak(BaseModel):
    """Where a start ended on the probe."""

    model_config = ConfigDict(frozen=True, ser_json_bytes="base64", val_json_bytes="base64")

    start: int
    height: float
    """The log-likelihood, with the log density of any prior."""
    point: bytes

    @property
    def parameters(self) -> Floats:
        return np.frombuffer(self.point)


class Chain(BaseModel):
    """A fresh start, and the moves that followed from the highest peak that it had come to."""

    peak: Peak
    failures: int = 0
    """The moves since it last rose."""


class Progress(BaseModel):
    tried: int = 0
    passes: int = 0
    improved: int = 0
    """How many starts had been tried when the best peak was found."""
    heights: list[float] = []
    """Of every distinct peak. The first is the plain start's."""
    near: list[Peak] = []
    """The distinct peaks near the best, the highest first."""
    chains: dict[int, Chain] = {}
    """Those that go on, by their place in a round."""
    ended: list[float] = []
    """The heights at which the others ended."""

    def chains_at(self, heights: list[float], within: float) -> int:
        """How many chains have come to one of these peaks."""
        reached = [*self.ended, *(chain.peak.height for chain in self.chains.values())]
        return sum(any(abs(height - other) <= within for other in heights) for height in reached)
