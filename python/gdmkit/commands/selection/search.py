"""One whole selection on one set of examinees: the order in which its parts take turns."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from gdmkit.commands.selection.candidate import Candidate, Entries, with_models
from gdmkit.commands.selection.decisions import Decision
from gdmkit.commands.selection.discovery import discover
from gdmkit.commands.selection.entries import Entry, EntrySearch
from gdmkit.commands.selection.item_models import choose_item_models
from gdmkit.commands.selection.prerequisites import PrerequisiteSearch
from gdmkit.commands.selection.trials import Trials
from gdmkit.design.description import Description, ModelName, Skill
from gdmkit.measures.standard_errors.covariance import Method


@dataclass(frozen=True)
class Brief:
    """What is to be chosen."""

    choose: list[str]
    locked: Entries
    skills: range | None
    """The numbers of skills to try, if no Q-matrix was given."""
    se_method: Method

    def starting_model(self, given: Description) -> Description:
        """Where the items' models are open, every binary item begins as G-DINA, which assumes nothing."""
        if "models" not in self.choose:
            return given
        models: dict[str, ModelName] = {item.name: "gdina" for item in given.items if item.categories == 2}
        skills = [Skill(name=name, levels=[0, 1]) for name in given.skill_names]
        return with_models(given, models).model_copy(update={"model": "gdina", "skills": skills})


class Choice(NamedTuple):
    chosen: Candidate
    decisions: list[Decision]
    withheld: list[Entry]
    lacked_errors: bool


def choose(given: Candidate, brief: Brief, log_level: int = logging.INFO) -> Choice:
    """Entries that are plainly missing come first, since they distort everything else, and an entry
    too many harms no test. Prerequisites come before removals, since they can make an entry look idle."""
    description = brief.starting_model(given.description)
    start = given if description == given.description else given.refitted(description)
    decisions: list[Decision] = []
    experts_q, locked = given.q, brief.locked
    if brief.skills:
        start, decisions = discover(start, brief.skills, log_level)
        experts_q = locked = np.zeros_like(start.q)
    trials = Trials(start, brief.se_method, log_level)
    entries = EntrySearch(trials, experts_q, locked)
    prerequisites = PrerequisiteSearch(trials)
    steps: list[Callable[[], bool]] = []
    if "q" in brief.choose:
        steps += [partial(entries.add, plain_only=True), entries.add, entries.remove]
    if "hierarchy" in brief.choose:
        steps.insert(1, prerequisites.add)
    changed = bool(steps)
    while changed:
        trials.tell("Trying changes")
        changes = [step() for step in steps]
        changed = any(changes)
    if "models" in brief.choose:
        trials.tell("Choosing each item's model")
        choose_item_models(trials)
    chosen = given if trials.current is given else trials.current.finished()
    return Choice(chosen, decisions + trials.decisions, sorted(entries.withheld), trials.lacked_errors)
