"""What a selection starts from: the responses under the given model, and the entries that are locked."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from gdmkit.base.errors import InputError
from gdmkit.base.problems import listing, nearest
from gdmkit.base.words import fold
from gdmkit.commands.fitting import prepared
from gdmkit.commands.selection.candidate import Entries, with_models
from gdmkit.commands.selection.discovery import unnamed_skills
from gdmkit.commands.selection.entries import FEWEST_ITEMS
from gdmkit.data.cohort import Cohort, recast
from gdmkit.design.compiled import Compiled
from gdmkit.design.description import Description, ModelName
from gdmkit.design.models import MODELS
from gdmkit.estimation.bounds import monotone_by_default
from gdmkit.options.commands import FitOptions
from gdmkit.options.model_options import by_name
from gdmkit.options.selecting import SelectOptions
from gdmkit.results.summary import Seconds

MOST_SKILLS = 15
"""The screen holds a table of items × profiles."""


@contextmanager
def given_model(options: SelectOptions) -> Iterator[Cohort]:
    """With no Q-matrix it is one skill, which every item needs."""
    kinds = [options.model or "gdina", *options.item_models.values()]
    if others := [kind for kind in kinds if MODELS[kind].family not in ("gdm", "diagnostic")]:
        raise InputError(f"select chooses among models of skills, and {others[0]} has none. Leave it out.")
    reading = options.as_options_of(FitOptions).replaced(model=options.model)
    # Which items are polytomous shows only once they are read, so they are read under a model that takes any.
    if options.skills:
        reading = reading.replaced(model="lca", classes=2, item_models={}, structure=None, monotone=None)
    elif options.model is None:
        reading = reading.replaced(model="gdm", levels=options.levels or {"*": [0.0, 1.0]})
    with prepared(reading, Seconds()) as cohort:
        description = cohort.compiled.description
        if options.skills:
            description = _one_skill(description, options)
        description = _with_item_models(description, options)
        _refuse_unsuited(description, options)
        compiled = monotone_by_default(description) if options.monotone is None else Compiled(description)
        yield recast(cohort, compiled)


def _one_skill(description: Description, options: SelectOptions) -> Description:
    constraints = description.constraints.model_copy(update={"monotone": bool(options.monotone)})
    update = {"classes": 1, "structure": options.structure or "saturated", "constraints": constraints}
    return unnamed_skills(description.model_copy(update=update), np.ones((len(description.items), 1), bool))


def _with_item_models(description: Description, options: SelectOptions) -> Description:
    models: dict[str, ModelName] = {
        item.name: options.model or ("gdina" if item.categories == 2 else "gdm") for item in description.items
    }
    names = list(dict.fromkeys([*models, *options.item_models]))
    models |= by_name(options.item_models, names, "item_models", "item")
    return with_models(description, models).model_copy(update={"model": options.model or "gdina"})


def _refuse_unsuited(description: Description, options: SelectOptions) -> None:
    items = description.items
    if wider := [skill.name for skill in description.skills if len(skill.levels) > 2]:
        raise InputError(
            f"select takes skills of two levels, and {listing(wider)} have more. Check --levels."
        )
    if options.model is None and any(skill.levels != [0, 1] for skill in description.skills):
        raise InputError("G-DINA, which select starts from, has the levels 0,1. Add --model gdm.")
    if weighted := [item.name for item in items if not set(item.q) <= {0, 1}]:
        raise InputError(
            f"select takes a Q-matrix of 0 and 1, and the rows of {listing(weighted)} hold others."
        )
    if "hierarchy" in options.parts and (odd := [name for name in description.skill_names if ">" in name]):
        raise InputError(f"A prerequisite is written A>B, so it cannot name {listing(odd)}. Rename it in Q.")
    skills = options.skills[1] if options.skills else len(description.skills)
    if skills > MOST_SKILLS:
        raise InputError(f"select takes up to {MOST_SKILLS} skills, and not {skills}.")
    if options.skills and len(items) < (needed := max(2 * skills + 1, FEWEST_ITEMS)):
        raise InputError(
            f"It takes {needed} items to identify {skills} skills, not {len(items)}. Lower --skills."
        )


def locked_entries(locks: list[str], items: list[str], skills: list[str]) -> Entries:
    locked = np.zeros((len(items), len(skills)), bool)
    rows = {fold(name): place for place, name in enumerate(items)}
    columns = {fold(name): place for place, name in enumerate(skills)}
    for lock in locks:
        named = np.zeros_like(locked)
        if fold(lock) in rows:
            named[rows[fold(lock)]] = True
        if fold(lock) in columns:
            named[:, columns[fold(lock)]] = True
        # A name may hold a colon itself.
        for colon in [at for at, letter in enumerate(lock) if letter == ":" and not named.any()]:
            first, second = fold(lock[:colon].strip()), fold(lock[colon + 1 :].strip())
            if first in rows and second in columns:
                named[rows[first], columns[second]] = True
            elif first in rows and second in rows:
                named[rows[first] : rows[second] + 1] = True
        if not named.any():
            hint = nearest(lock, [*items, *skills])
            raise InputError(
                f"--lock names {lock!r}, which is no item, skill, ITEM:SKILL or range. {hint}".strip()
            )
        locked |= named
    return locked
