"""The two models of growth as designs for the engine, whose search then serves both.

Where the joint table is small, each occasion's skills are further axes of the lattice, and each item has a
copy on every occasion with the same parameters. In the Markov chain the lattice is the first occasion's, and
a skill's transition is one more item, whose score is the level after; only its E-step is its own."""

import logging
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from gdmkit.base import engine
from gdmkit.base.engine import Floats
from gdmkit.base.errors import InputError
from gdmkit.commands.growth.distributions import Distribution, Items, Joint, Markov, tilts
from gdmkit.commands.growth.grid import Spread
from gdmkit.commands.growth.moments import Block, Layout
from gdmkit.commands.growth.students import Members
from gdmkit.design.compiled import Compiled
from gdmkit.design.description import Description
from gdmkit.design.lattice import Lattice
from gdmkit.design.scale import open_scales
from gdmkit.design.structures import build_family

log = logging.getLogger("gdmkit")

_STABILITY = 0.7
"""At the start: a trait's correlation with itself one occasion later, and a level's chance of staying."""
_REVIVAL = 0.01
_OCCUPIED = 0.02
"""A cell that expects fewer examinees is at its bound of 0."""
_MOST_CHANGES = 1024
_STEP = 1e-6


class GrowthModel(ABC):
    """The vector holds the item parameters, then any transitions, and then each group's table."""

    def __init__(
        self, compiled: Compiled, layout: Layout, groups: list[Members], of_table: Description
    ) -> None:
        """`of_table` has the skills and the structure of a group's table."""
        self.compiled = compiled
        self.layout = layout
        self.groups = groups
        self.lattice = Lattice(of_table)
        self.family = build_family(of_table, self.lattice)
        self.item_count = len(compiled.items.values)

    def _define(self, definition: engine.Definition, middle: Floats, table: Floats) -> None:
        """`middle` holds the starts, lower bounds and upper bounds of the transitions."""
        items, family = self.compiled.items, self.family
        of_items = np.array([items.values, items.lower, items.upper])
        answered = self.groups[0].students.answered.any(axis=0)
        idle = np.ones(self.item_count, bool)
        for slot in np.flatnonzero(answered):
            idle[self.compiled.slots[slot].indices] = False
        of_items[1:, idle] = of_items[0, idle]
        # The 1 is the share of a group's only latent class.
        of_group = np.column_stack([np.ones(3), [table, family.lower, family.upper]])
        self.start, self.lower, self.upper = np.hstack([of_items, middle, *[of_group] * len(self.groups)])
        self._definition = definition._replace(
            scores=[scores.tolist() for scores in self.lattice.scores],
            admissible=self.lattice.admissible,
            family=family.engine_name,
            terms=family.terms,
            group_shares=[1 / len(self.groups)] * len(self.groups),
        )
        self._build()

    def _build(self) -> None:
        self.engine = engine.CoreModel(self._definition._replace(lower=self.lower, upper=self.upper))

    def _table(self, group: int) -> slice:
        size = 1 + len(self.family.start)
        end = len(self.start) - (len(self.groups) - 1 - group) * size
        return slice(end - size + 1, end)

    def go_on_from(self, frozen: "GrowthModel", parameters: Floats) -> None:
        """Start at the estimate with frozen items, and keep the scale that free items leave open."""
        self.start[self.item_count :] = parameters[frozen.item_count :]
        for table in map(self._table, range(0 if self.family.names else len(self.groups))):
            self.start[table] += _REVIVAL * (self.family.start - self.start[table])
        if self.layout.continuous:
            origins, units = open_scales(self.compiled.items, 0)
            axes = len(self.lattice.shape)
            held = [*origins, *(axes + k for k in units)]
            if self.compiled.description.structure == "independent":
                # The first occasion's correlations come first.
                skills = len(self.layout.lattice.shape)
                held += range(2 * axes, 2 * axes + skills * (skills - 1) // 2)
            largest = int(np.argmax([group.weights.sum() for group in self.groups]))
            places = self._table(largest).start + np.array(held, np.intp)
            self.lower[places] = self.upper[places] = self.start[places]
            self._build()

    @property
    def free_items(self) -> NDArray[np.bool_]:
        return np.asarray(self.lower < self.upper)[: self.item_count]

    @property
    def free_parameters(self) -> int:
        sums_to_one = 0 if self.family.names else len(self.groups)
        return int((self.lower < self.upper).sum()) - len(self.compiled.items.equalities) - sums_to_one

    def items(self, parameters: Floats) -> Items:
        values = self.compiled.parameters.copy()
        values[: self.item_count] = parameters[: self.item_count]
        return Items(self.compiled.engine, values)

    def maximise(self, tolerance: float, max_iterations: int) -> engine.Em:
        run = engine.Em(self.engine, self.start, tolerance, 0)
        while run.running and run.iterations < max_iterations:
            run.advance(self.engine, self._statistics(run.point))
            log.debug("iteration %d, log-likelihood %.3f", run.iterations, run.log_likelihood)
        return run

    def changes(self, parameters: Floats, group: int) -> Floats:
        """Cells × the ways in which the estimate of a group's table is free to err."""
        distribution = self.distribution(parameters, group)
        table = distribution.table
        if self.family.names:
            places = np.arange(len(parameters))[self._table(group)]
            free = places[self.lower[places] < self.upper[places]]
            slopes = [self._slope(parameters, group, table, place) for place in free]
            return np.column_stack([np.empty((len(table), 0)), *slopes])
        is_occupied = table * np.count_nonzero(self.groups[group].weights) >= _OCCUPIED
        occupied = np.flatnonzero(is_occupied)
        if len(occupied) > _MOST_CHANGES:
            return tilts(table, self._margins_and_products())
        others = occupied[occupied != table.argmax()]
        changes = -np.tile(table[:, None], len(others))
        changes[others, np.arange(len(others))] += 1
        return np.hstack([changes, distribution.moves(is_occupied)])

    def _slope(self, parameters: Floats, group: int, table: Floats, place: int) -> Floats:
        moved = parameters.copy()
        moved[place] += _STEP
        try:
            return (self.engine.prior(moved, group) - table) / _STEP
        except InputError:  # The correlations are at the edge of those that are possible.
            return np.zeros(len(table))

    def _margins_and_products(self) -> Floats:
        margins = self.layout.at_one_occasion()
        return np.column_stack([margins, *(first * second for first, second in combinations(margins.T, 2))])

    @abstractmethod
    def _statistics(self, parameters: Floats) -> Floats: ...

    @abstractmethod
    def distribution(self, parameters: Floats, group: int) -> Distribution: ...


def _normal_start(means: Floats, deviations: Floats, correlations: Floats) -> Floats:
    return np.concatenate([means, deviations, correlations[np.tril_indices(len(correlations), -1)]])


class JointModel(GrowthModel):
    def __init__(
        self, compiled: Compiled, layout: Layout, groups: list[Members], spread: Spread | None
    ) -> None:
        description, occasions = compiled.description, range(layout.occasions)
        axes = {
            "skills": [
                s.model_copy(update={"name": f"{t} {s.name}"}) for t in occasions for s in description.skills
            ],
            "hierarchy": [(f"{t} {a}", f"{t} {b}") for t in occasions for a, b in description.hierarchy],
            "structure": "normal" if layout.continuous else "saturated",
            "continuous": layout.continuous,
        }
        super().__init__(compiled, layout, groups, description.model_copy(update=axes))
        skills = len(description.skills)
        once = {id(slot.variant.design): slot.variant.design for slot in compiled.slots}
        numbers = {key: number for number, key in enumerate(once)}
        # The first occasion's copy of an item bounds the parameters of them all.
        designs = [
            replace(design, skills=[t * skills + k for k in design.skills], monotone=False) if t else design
            for t in occasions
            for design in once.values()
        ]
        items = [
            (t * len(once) + numbers[id(slot.variant.design)], slot.indices)
            for t in occasions
            for slot in compiled.slots
        ]
        table = self.family.start
        if spread is not None:
            over_time = _STABILITY ** abs(np.subtract.outer(occasions, occasions))
            correlations = np.kron(over_time, spread.correlations).astype(float)
            table = _normal_start(spread.means.ravel(), spread.deviations.ravel(), correlations)
        self._define(compiled.definition._replace(designs=designs, items=items), np.empty((3, 0)), table)
        students = groups[0].students
        places = np.concatenate([group.places for group in groups])
        codes = np.arange(len(groups), dtype=np.uint16).repeat([len(group.places) for group in groups])
        scores = students.scores(list(occasions), places)
        self._blocks = engine.Blocks(
            self.engine, engine.Responses(scores, codes, students.weights[places], None), 1
        )

    def _statistics(self, parameters: Floats) -> Floats:
        return self._blocks.statistics(self.engine, parameters)

    def distribution(self, parameters: Floats, group: int) -> Joint:
        return Joint(self.layout, self.engine.prior(parameters, group))


@dataclass(frozen=True)
class _Transition:
    """The design of one skill's level after, as an item that needs that skill."""

    link: engine.Link
    categories: int
    axes: list[int]
    cells: NDArray[np.uint32]
    matrix: Floats
    offset: Floats
    inequalities: Floats


class ChainModel(GrowthModel):
    def __init__(
        self, compiled: Compiled, layout: Layout, groups: list[Members], spread: Spread | None
    ) -> None:
        description, definition = compiled.description, compiled.definition
        if layout.continuous:
            description = description.model_copy(update={"structure": "normal", "continuous": True})
        super().__init__(compiled, layout, groups, description)
        designs = [self._design(block) for block in layout.blocks[: len(description.skills)]]
        items = list(definition.items)
        starts: list[float] = []
        for block in layout.blocks * len(groups):
            first = self.item_count + len(starts)
            starts += self._start(block, spread)
            items.append(
                (len(definition.designs) + block.skill, list(range(first, self.item_count + len(starts))))
            )
        limits = np.full(len(starts), 1e4 if layout.continuous else 30.0)
        table = self.family.start
        if spread is not None:
            table = _normal_start(spread.means[0], spread.deviations[0], spread.correlations)
        definition = definition._replace(designs=[*definition.designs, *designs], items=items)
        self._define(definition, np.array([starts, -limits, limits]), table)

    def _design(self, block: Block) -> _Transition:
        """For a trait a normal regression on the grid: the logits are linear in y, y² and xy."""
        levels = block.levels
        matrix = np.eye(levels * (levels - 1))
        if self.layout.continuous:
            functions = block.functions[:, :, [1, 3, 4]]
            matrix = (functions[:, 1:] - functions[:, :1]).reshape(-1, 3)
        cells = np.arange(levels, dtype=np.uint32)
        offset = np.zeros(len(matrix))
        return _Transition(
            engine.Link("logit"), levels, [block.skill + 1], cells, matrix, offset, np.empty(0)
        )

    def _start(self, block: Block, spread: Spread | None) -> list[float]:
        if spread is None:
            logarithms = np.log(_STABILITY * np.eye(block.levels) + (1 - _STABILITY) / block.levels)
            return list((logarithms[:, 1:] - logarithms[:, :1]).ravel())
        means = spread.means[block.occasion - 1 : block.occasion + 1, block.skill]
        deviations = spread.deviations[block.occasion - 1 : block.occasion + 1, block.skill]
        slope = _STABILITY * deviations[1] / deviations[0]
        variance = deviations[1] ** 2 * (1 - _STABILITY**2)
        return [(means[1] - slope * means[0]) / variance, -0.5 / variance, slope / variance]

    def _chains(self, parameters: Floats) -> list[Markov]:
        cells = self.layout.blocks[-1].pairs.stop
        by_group = self.engine.probabilities(parameters)[-cells * len(self.groups) :].reshape(-1, cells)
        return [
            Markov(
                self.layout,
                self.engine.prior(parameters, group),
                [chances[block.pairs].reshape(block.levels, -1) for block in self.layout.blocks],
            )
            for group, chances in enumerate(by_group)
        ]

    def _statistics(self, parameters: Floats) -> Floats:
        items = self.items(parameters)
        by_group = [
            group.occasions.statistics(*items, chain.fields, bool(self.free_items.any()))
            for group, chain in zip(self.groups, self._chains(parameters), strict=True)
        ]
        log_likelihoods, totals, pairs, counts = zip(*by_group, strict=True)
        of_unknown_group = np.zeros(self.lattice.size)
        return np.concatenate([[sum(log_likelihoods)], *totals, of_unknown_group, sum(counts), *pairs])

    def distribution(self, parameters: Floats, group: int) -> Markov:
        return self._chains(parameters)[group]
