"""One population's distribution over the occasions: a full joint table, or a Markov chain.

Either gives its moments and the examinees' posteriors. For the errors it also gives, along any changes of its
table, the slopes of the moments and each examinee's score, which is the slope of their log-likelihood."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gdmkit.base import engine
from gdmkit.base.engine import Floats
from gdmkit.commands.growth.moments import Block, Layout
from gdmkit.commands.growth.students import Members

_BATCH_CELLS = 1 << 21
_BATCH_ROWS = (16, 4096)


class Items(NamedTuple):
    """The model of one occasion, at the items' values."""

    model: engine.CoreModel
    parameters: Floats


class Posteriors(NamedTuple):
    """Of a batch of some members."""

    rows: slice
    moments: Floats
    scores: Floats
    profiles: list[Floats]
    """For each occasion, rows × profiles. A joint table gives them only if they are asked for."""


def _batch_size(cells: int) -> int:
    return int(np.clip(_BATCH_CELLS // cells, *_BATCH_ROWS))


def tilts(table: Floats, functions: Floats) -> Floats:
    """Cells × functions: the changes of a table as it is multiplied by exp(ε function) and normalised."""
    return table[:, None] * (functions - table @ functions)


@dataclass(frozen=True)
class Joint:
    layout: Layout
    table: Floats
    """The probability of each sequence of profiles, the last occasion's varying fastest."""

    @cached_property
    def _functions(self) -> Floats:
        """Cells × moments."""
        lattice, occasions = self.layout.lattice, self.layout.occasions
        profiles = np.unravel_index(np.arange(len(self.table)), (lattice.size,) * occasions)
        columns = []
        for block in self.layout.blocks:
            before, after = (lattice.level(block.skill, profiles[block.occasion + at]) for at in (-1, 0))
            columns.append(block.functions[before, after])
        return np.hstack(columns)

    def moments(self) -> Floats:
        return self.table @ self._functions

    @classmethod
    def mixed(cls, parts: Sequence[Self], shares: Sequence[float]) -> Self:
        return cls(parts[0].layout, np.average([part.table for part in parts], axis=0, weights=shares))

    def moment_changes(self) -> Floats:
        """Few changes of the table, that move every moment."""
        return tilts(self.table, self._functions)

    def moves(self, occupied: NDArray[np.bool_]) -> Floats:
        """For each pair of a skill's levels that no occupied cell has, the change of the table as some
        examinees are moved to it. Without them a share of 0 would have an error of 0."""
        lattice = self.layout.lattice
        skills = len(lattice.shape)
        table = self.table.reshape(lattice.shape * self.layout.occasions)
        columns = []
        for block in self.layout.blocks:
            axes = ((block.occasion - 1) * skills + block.skill, block.occasion * skills + block.skill)
            spread = np.broadcast_to(table.sum(axis=axes, keepdims=True), table.shape).ravel()
            # The hierarchy's empty cells are exactly 0.
            pairs = self._functions[:, block.moments]
            moved = (spread * (self.table > 0))[:, None] * pairs[:, ~pairs[occupied].any(axis=0)]
            columns.append(moved - np.outer(self.table, moved.sum(axis=0)))
        return np.hstack(columns)

    def slopes(self, changes: Floats) -> Floats:
        """Changes × moments."""
        return changes.T @ self._functions

    def posteriors(
        self, members: Members, items: Items, changes: Floats | None = None, profiles: bool = False
    ) -> Iterator[Posteriors]:
        occasions, size = self.layout.occasions, self.layout.lattice.size
        columns = [self.table[:, None], self.table[:, None] * self._functions]
        summed = np.hstack(columns if changes is None else [*columns, changes])
        for rows in members.batches(_batch_size(len(self.table))):
            by_occasion = members.occasions.likelihoods(*items, (rows.start, rows.stop))
            joint, *later = by_occasion.reshape(-1, occasions, size).swapaxes(0, 1)
            for likelihoods in later:
                joint = (joint[:, :, None] * likelihoods[:, None]).reshape(len(joint), -1)
            marginal, moments, scores = np.split(joint @ summed, [1, 1 + self.layout.size], axis=1)
            margins = []
            if profiles:
                joint *= self.table
                for at in range(occasions):
                    apart = joint.reshape(len(joint), size**at, size, -1)
                    margins.append(np.einsum("naib->ni", apart) / marginal)
            yield Posteriors(rows, moments / marginal, scores / marginal, margins)


@dataclass(frozen=True)
class Markov:
    """Its scores and slopes run over the changes of the table, and then over those of every transition."""

    layout: Layout
    table: Floats
    """The probability of each profile at the first occasion."""
    transitions: list[Floats]
    """For each block, P(level after | level before)."""

    def _margins(self, tables: Floats) -> list[Floats]:
        """For each skill, from anything × profiles to the same × its levels."""
        lattice = self.layout.lattice
        return [tables @ np.eye(levels)[lattice.level(k)] for k, levels in enumerate(lattice.shape)]

    @cached_property
    def _pairs(self) -> list[Floats]:
        """For each block, the shares before × after."""
        margins, pairs = self._margins(self.table), []
        for block, transition in zip(self.layout.blocks, self.transitions, strict=True):
            pairs.append(margins[block.skill][:, None] * transition)
            margins[block.skill] = pairs[-1].sum(axis=0)
        return pairs

    def moments(self) -> Floats:
        blocks = zip(self.layout.blocks, self._pairs, strict=True)
        return np.concatenate([block.of_pairs(pairs.ravel()) for block, pairs in blocks])

    @classmethod
    def mixed(cls, parts: Sequence[Self], shares: Sequence[float]) -> Self:
        """The chain with the mixture's moments."""
        transitions = []
        for of_block in zip(*(part._pairs for part in parts), strict=True):
            pairs = np.average(of_block, axis=0, weights=shares) + 1e-300
            transitions.append(pairs / pairs.sum(axis=1, keepdims=True))
        return cls(parts[0].layout, np.average([part.table for part in parts], 0, shares), transitions)

    def moment_changes(self) -> Floats:
        return tilts(self.table, self.layout.at_one_occasion())

    def moves(self, occupied: NDArray[np.bool_]) -> Floats:
        """None are needed, since no transition is ever left out of the changes."""
        return np.empty((len(self.table), 0))

    def _log_changes(self, block: Block, transition: Floats) -> Floats:
        """Levels before × after × the transition's parameters: the slopes of its logarithm."""
        if self.layout.continuous:
            functions = block.functions[:, :, [1, 3, 4]]
        else:
            functions = block.functions.reshape((block.levels,) * 4)[..., 1:].reshape(*transition.shape, -1)
        return np.asarray(functions - transition[:, None] @ functions)

    @cached_property
    def _of_transitions(self) -> list[Floats]:
        return list(map(self._log_changes, self.layout.blocks, self.transitions))

    def slopes(self, changes: Floats) -> Floats:
        counts = [changes.shape[1], *(slopes.shape[2] for slopes in self._of_transitions)]
        ends = np.cumsum(counts)
        margins = self._margins(np.pad(changes.T, [(0, ends[-1] - ends[0]), (0, 0)]))
        columns = []
        for at, block in enumerate(self.layout.blocks):
            pairs = margins[block.skill][:, :, None] * self.transitions[at]
            pairs[ends[at] : ends[at + 1]] += np.moveaxis(self._of_transitions[at], 2, 0) * self._pairs[at]
            margins[block.skill] = pairs.sum(axis=1)
            columns.append(block.of_pairs(pairs.reshape(len(pairs), -1)))
        return np.hstack(columns)

    @cached_property
    def fields(self) -> tuple[Floats, Floats]:
        """As the engine takes a chain."""
        return self.table, np.concatenate([transition.ravel() for transition in self.transitions])

    def posteriors(
        self, members: Members, items: Items, changes: Floats | None = None, profiles: bool = False
    ) -> Iterator[Posteriors]:
        occasions, size = self.layout.occasions, len(self.table)
        for rows in members.batches(_batch_size(occasions * size + len(self.fields[1]))):
            values = members.occasions.posteriors(*items, self.fields, (rows.start, rows.stop))
            ends = size * np.arange(1, occasions + 1)
            *margins, pairs = np.split(values.reshape(rows.stop - rows.start, -1), ends, axis=1)
            moments = np.hstack([block.of_pairs(pairs[:, block.pairs]) for block in self.layout.blocks])
            scores = [np.empty((len(pairs), 0))]
            if changes is not None:
                scores.append((margins[0] / self.table.clip(1e-300)) @ changes)
                for block, slopes in zip(self.layout.blocks, self._of_transitions, strict=True):
                    scores.append(pairs[:, block.pairs] @ slopes.reshape(block.levels**2, -1))
            yield Posteriors(rows, moments, np.hstack(scores), margins)


Distribution: TypeAlias = Joint | Markov


def mixture(parts: list[Distribution], shares: list[float]) -> Distribution:
    """Of distributions of one kind."""
    return parts[0] if len(parts) == 1 else type(parts[0]).mixed(parts, shares)  # type: ignore[arg-type]
