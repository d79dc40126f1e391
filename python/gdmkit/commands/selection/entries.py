"""The search of the Q-matrix: one entry at a time, and each by a refit."""

from statistics import NormalDist

import numpy as np

from gdmkit.base.engine import Floats
from gdmkit.commands.diagnostics.testing import ChiSquare
from gdmkit.commands.selection.candidate import Candidate, Entries, with_q
from gdmkit.commands.selection.decisions import Decision, row_text
from gdmkit.commands.selection.screening import GATES, screen
from gdmkit.commands.selection.trials import Trials
from gdmkit.commands.selection.wald import ItemCells

LEAST_SHARE = 0.05
"""What a new entry must explain of its item's variance between cells, as under a PVAF of .95. With enough
examinees BIC alone would give every item every skill."""
PROMISING = 0.35
"""A change is refitted if the screen shows this much of what it will have to reach."""
FEWEST_ITEMS = 3
"""That a skill needs for a model to be identified."""
_MOST_DRIFT = 0.05
"""How far a mastery rate may move for entries that matter only once the skills have moved."""
_LEVEL = 0.01
"""Of both tests that an expert's entry must fail before it goes."""

Entry = tuple[int, int]


class EntrySearch:
    """`given` is the expert's Q-matrix, and is empty for one that came from the responses."""

    def __init__(self, trials: Trials, given: Entries, locked: Entries) -> None:
        self._trials = trials
        self._given = given
        self._locked = locked
        self._gated = np.array([[item.model in GATES] for item in trials.current.description.items])
        self._rates = trials.current.mastery_rates
        self._tried: set[tuple[Entry, bytes]] = set()
        self._accepted: dict[Entry, int] = {}
        """The place among the decisions of each entry's last change."""
        self.withheld: set[Entry] = set()
        """Changes that the responses speak for, but that would cost a skill its meaning or identification."""

    def add(self, plain_only: bool = False) -> bool:
        """Adds entries, the most promising first. Under a gate it also removes them.

        A plain one explains enough of its item even before the refit."""
        changed = False
        while self._add_one(plain_only):
            changed = True
        return changed

    def _add_one(self, plain_only: bool) -> bool:
        current = self._trials.current
        screened = self._trials.screen()
        signs = np.where(current.q, -1, 1)
        gains = signs * screened.statistic
        reach = np.minimum(
            gains / (current.price * screened.parameters), signs * screened.share / LEAST_SHARE
        )
        promising = (reach > PROMISING) & (~current.q | self._gated) & ~self._locked
        plain = signs * screened.share >= LEAST_SHARE
        for entry in _ranked(
            promising & plain if plain_only else promising, gains - current.price * screened.parameters
        ):
            if not (candidate := self._trial(entry, reach[entry] > 1)):
                continue
            parameters = candidate.compiled.free_parameters - current.compiled.free_parameters
            test = ChiSquare(current.deviance - candidate.deviance, parameters)
            self._record(entry, candidate, test)
            if test.statistic <= current.price * max(parameters, 1):
                continue
            refitted = screen(candidate)
            if signs[entry] * refitted.share[entry] < LEAST_SHARE:
                continue
            if not plain[entry] and self._drifts(candidate):
                self.withheld.add(entry)
                continue
            self._note_accepted(entry, candidate)
            self._trials.accept(candidate, refitted)
            return True
        return False

    def _drifts(self, candidate: Candidate) -> bool:
        """Whether an expert's skill is turning into another. Where one ability lies behind the responses,
        each new entry makes the next look better, until the skills are only steps of that ability."""
        so_far, now = (
            np.abs(fit.mastery_rates - self._rates).max() for fit in (self._trials.current, candidate)
        )
        return bool(self._given.any() and now > max(so_far, _MOST_DRIFT))

    def remove(self) -> bool:
        """Removes idle entries, at most one from each item, since the tests of its others change with it."""
        trials = self._trials
        start = trials.current
        removable = start.q & ~self._locked & ~self._gated
        for prerequisite, skill in start.compiled.lattice.prerequisites:
            # Nobody has the skill without its prerequisite, so no response can tell that the item needs both.
            removable[:, prerequisite] &= ~(start.q & self._given)[:, [prerequisite, skill]].all(axis=1)
        if not removable.any():
            return False
        idle = {}
        for item, cells in trials.cells().items():
            for skill in np.flatnonzero(removable[item]).tolist():
                test = cells.test_of_skill(skill)
                if self._is_idle((item, skill), cells, test):
                    idle[item, skill] = test
        shortened = set()
        for entry in sorted(idle, key=lambda entry: idle[entry].statistic - start.price * idle[entry].df):
            if entry[0] not in shortened and (candidate := self._trial(entry, True)):
                self._record(entry, candidate, idle[entry])
                if candidate.bic < trials.current.bic:
                    self._note_accepted(entry, candidate)
                    trials.accept(candidate)
                    shortened.add(entry[0])
        return bool(shortened)

    def _is_idle(self, entry: Entry, cells: ItemCells, test: ChiSquare) -> bool:
        """Lack of evidence does not remove an expert's entry. Its effect must also be surely less than an
        equal part of the item's range."""
        if not self._given[entry]:
            return test.statistic < self._trials.current.price * test.df
        effect = cells.effect_of(entry[1])
        equal_part = (cells.predictors[-1] - cells.predictors[0]) / len(cells.design.skills)
        return test.p > _LEVEL and effect.estimate + NormalDist().inv_cdf(1 - _LEVEL) * effect.se < equal_part

    def _trial(self, entry: Entry, wanted: bool) -> Candidate | None:
        """The refit with this entry changed, unless that has been tried or is not allowed."""
        current = self._trials.current
        q = current.q.copy()
        q[entry] ^= True
        key = (entry, q[entry[0]].tobytes())
        if key in self._tried or not q[entry[0]].any():
            return None
        if self._keeps_skills(current.q, q):
            self._tried.add(key)
            candidate = current.refitted(with_q(current.description, q))
            if self._trials.stays_identified(candidate):
                self.withheld.discard(entry)
                return candidate
        if wanted:
            self.withheld.add(entry)
        return None

    def _keeps_skills(self, before: Entries, after: Entries) -> bool:
        """A skill keeps three items. An expert's also keeps an item that needs it alone, and half of the
        items that it was given, and those stay half of its items."""
        if (after.sum(axis=0) < np.minimum(before.sum(axis=0), FEWEST_ITEMS)).any():
            return False
        if not self._given.any():
            return True
        had_its_own, has_its_own = (q[q.sum(axis=1) == 1].any(axis=0) for q in (before, after))
        kept = (after & self._given).sum(axis=0)
        recognisable = 2 * kept >= np.maximum(self._given.sum(axis=0), after.sum(axis=0))
        return bool(recognisable.all() and (has_its_own >= had_its_own).all())

    def _record(self, entry: Entry, candidate: Candidate, test: ChiSquare) -> None:
        current = self._trials.current
        item = entry[0]
        decision = Decision(
            "q",
            current.description.items[item].name,
            before=row_text(current.q[item]),
            after=row_text(candidate.q[item]),
            statistic=test.statistic,
            df=test.df,
            p=test.p if test.df else None,
            bic_change=candidate.bic - current.bic,
        )
        self._trials.decisions.append(decision)

    def _note_accepted(self, entry: Entry, candidate: Candidate) -> None:
        """Marks the last decision. One that only undoes an earlier one leaves neither in the proposal."""
        decisions = self._trials.decisions
        if entry in self._accepted:
            undone = self._accepted.pop(entry)
            decisions[undone] = decisions[undone]._replace(selected=False)
        else:
            self._accepted[entry] = len(decisions) - 1
            decisions[-1] = decisions[-1]._replace(selected=True)
        verb = "gains" if candidate.q[entry] else "loses"
        self._trials.tell(f"{decisions[-1].subject} {verb} {candidate.description.skill_names[entry[1]]}")


def _ranked(chosen: Entries, merits: Floats) -> list[Entry]:
    entries = [(item, skill) for item, skill in np.argwhere(chosen).tolist()]
    return sorted(entries, key=lambda entry: -merits[entry])
