"""Matrices and gradients over the free item parameters, which all share, and the groups' own columns.

A group's own columns are its examinees' terms of the indices (see `terms.rs`) and its directions. No
examinee joins two groups, so a matrix of sums over them is an arrow: a square for the items, and a block
of rows for each group. Examinees of unknown group do join them, and then all the groups are one block.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gdmkit.base.engine import Floats


class Gradient(NamedTuple):
    """Of some functions, a row for each: in the item parameters, and in the own columns of some blocks."""

    items: Floats
    blocks: dict[int, Floats]


@dataclass(frozen=True)
class Block:
    """Its own columns × the items' and then its own. The terms come first, and the directions last."""

    matrix: Floats
    terms: int

    @property
    def border(self) -> Floats:
        """Own columns × items."""
        return self.matrix[:, : -len(self.matrix)]

    @property
    def corner(self) -> Floats:
        """Own columns × own columns."""
        return self.matrix[:, -len(self.matrix) :]

    @property
    def directions_by_items(self) -> Floats:
        return self.border[self.terms :]

    @property
    def directions(self) -> Floats:
        return self.corner[self.terms :, self.terms :]


@dataclass(frozen=True)
class Arrow:
    items: Floats
    blocks: list[Block]


class Layout:
    """Where each of the engine's groups, the unknown one last, has its columns."""

    def __init__(self, items: int, terms: int, directions: list[int]) -> None:
        self.items = items
        self.terms = terms
        self.block: list[int] = list(range(len(directions)))
        self.columns: list[NDArray[np.intp]] = [np.arange(terms + count) for count in directions]
        self._shapes = [(terms, count) for count in directions]
        if directions[-1]:
            first = terms * len(directions)
            starts = [*np.cumsum([0, *directions[:-2]]), 0]
            self.block = [0] * len(directions)
            self.columns = [
                np.r_[group * terms + np.arange(terms), first + start + np.arange(count)]
                for group, (start, count) in enumerate(zip(starts, directions, strict=True))
            ]
            self._shapes = [(first, directions[-1])]

    def zero(self) -> Arrow:
        blocks = [
            Block(np.zeros((terms + count, self.items + terms + count)), terms)
            for terms, count in self._shapes
        ]
        return Arrow(np.zeros((self.items, self.items)), blocks)

    def add(self, arrow: Arrow, items: Floats, groups: Mapping[int, Floats]) -> None:
        """Adds sums as the engine gives them."""
        arrow.items[:] += items
        for group, matrix in groups.items():
            block, columns = arrow.blocks[self.block[group]], self.columns[group]
            block.border[columns] += matrix[:, : self.items]
            block.corner[np.ix_(columns, columns)] += matrix[:, self.items :]

    def add_to_directions(self, arrow: Arrow, group: int, square: Floats) -> None:
        columns = self.columns[group][self.terms :]
        arrow.blocks[self.block[group]].corner[np.ix_(columns, columns)] += square

    def by_block(self, groups: Mapping[int, Floats]) -> dict[int, Floats]:
        """Rows over some groups' terms and directions, as rows over their blocks' own columns."""
        blocks: dict[int, Floats] = {}
        for group, rows in groups.items():
            block = self.block[group]
            if block not in blocks:
                blocks[block] = np.zeros((len(rows), sum(self._shapes[block])))
            blocks[block][:, self.columns[group]] += rows
        return blocks

    def gradient(self, items: Floats, groups: Mapping[int, Floats]) -> Gradient:
        return Gradient(items, self.by_block(groups))
