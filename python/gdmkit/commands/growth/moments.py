"""What is estimated: for each skill and each two occasions in a row, the moments of its pair of levels.

For a skill these are the shares of the cells before × after. For a trait they are the means of x, y, x², y²
and xy, where x is its value before and y after. Every figure in the tables is a function of one such
block."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gdmkit.base.engine import Floats
from gdmkit.design.lattice import Lattice


class Block(NamedTuple):
    occasion: int
    """The later of the two, from 0."""
    skill: int
    functions: Floats
    """Levels before × levels after × moments."""
    moments: slice
    pairs: slice
    """Its places among all the moments, and among all the cells before × after."""

    @property
    def levels(self) -> int:
        return len(self.functions)

    def of_pairs(self, pairs: Floats) -> Floats:
        """From anything × its cells."""
        return pairs @ self.functions.reshape(self.levels**2, -1)


class Layout:
    """The blocks, by occasion and then by skill, as the engine lays out a chain's transitions."""

    def __init__(self, lattice: Lattice, occasions: int, continuous: bool) -> None:
        self.lattice = lattice
        self.occasions = occasions
        self.continuous = continuous
        self.blocks: list[Block] = []
        self.size = 0
        cells = 0
        for occasion in range(1, occasions):
            for skill, scores in enumerate(lattice.scores):
                x, y = np.meshgrid(scores, scores, indexing="ij")
                if continuous:
                    functions = np.stack([x, y, x * x, y * y, x * y], axis=2)
                else:
                    functions = np.eye(x.size).reshape(*x.shape, x.size)
                moments = slice(self.size, self.size + functions.shape[2])
                self.blocks.append(Block(occasion, skill, functions, moments, slice(cells, cells + x.size)))
                self.size = moments.stop
                cells += x.size

    def at_one_occasion(self) -> Floats:
        """Profiles × the functions of one skill's level that the moments hold."""
        columns = []
        for skill, scores in enumerate(self.lattice.scores):
            functions = (
                np.column_stack([scores, scores**2]) if self.continuous else np.eye(len(scores))[:, 1:]
            )
            columns.append(functions[self.lattice.level(skill)])
        return np.hstack(columns)


class Estimates(NamedTuple):
    """The moments of several populations, such as groups or classes."""

    moments: Floats
    """Populations × moments."""
    covariances: list[Floats]
    """For each block, populations × its moments × its moments. NaN where there is no error."""
    seen: Floats
    """Populations × occasions: the examinees who answered."""
    paired: Floats
    """Populations × later occasions: those who also answered at the one before."""
    effective: Floats
    """Each one's number of examinees, as far as their weights allow (Kish, 1965)."""
    errors_at: Floats | None = None
    """Everybody's moments, if the covariances are those that samples of everybody would have."""


def delta_method(
    function: Callable[[Floats], Floats], moments: Floats, covariances: Floats
) -> tuple[Floats, Floats]:
    """A function of each population's moments, and its standard errors.

    The derivatives are by the complex step (Squire and Trapp, 1998), which holds next to a share of 0 too."""
    step = 1e-30
    with np.errstate(all="ignore"):
        slopes = function(moments[:, None] + 1j * step * np.eye(moments.shape[1])).imag / step
        variances = (slopes * (covariances @ slopes)).sum(axis=1)
        return function(moments), np.sqrt(variances.clip(0))
