"""The monotone bounds that a fit gets by default, and whether a model's constraints can all hold."""

from collections.abc import Collection
from itertools import compress

import numpy as np

from gdmkit.base import engine
from gdmkit.base.engine import Floats
from gdmkit.base.errors import InputError
from gdmkit.base.problems import listing
from gdmkit.design.compiled import Compiled, Slot
from gdmkit.design.description import Description
from gdmkit.design.item_design import ItemDesign
from gdmkit.design.models import MODELS

_ROUNDING = 1e-6


def monotone_by_default(description: Description) -> Compiled:
    """The model with monotone items wherever skills are classified. The default gives way to what the
    user states: a nominal item, an own design, and values that `fixed` or an anchor holds."""
    if description.continuous or not description.skills:
        return Compiled(description)
    unordered = {
        item.name for item in description.items if item.terms or MODELS[item.model].slopes == "by_category"
    }
    compiled = _monotone_but_for(description, unordered)
    if not (_stated_constraints(description) or any(item.anchored for item in description.items)):
        return compiled
    if (point := _feasible_point(compiled)) is None:
        held = {_name(slot) for slot in compiled.slots if any(map(compiled.items.is_fixed, slot.indices))}
        compiled = _monotone_but_for(description, unordered | held)
        return Compiled(description) if _feasible_point(compiled) is None else compiled
    falling = {
        _name(slot)
        for slot in compiled.slots
        if least_step(slot.variant.design, point[slot.indices]) < -_ROUNDING
    }
    return _monotone_but_for(description, unordered | falling) if falling else compiled


def _name(slot: Slot) -> str:
    return slot.variant.item.name


def _monotone_but_for(description: Description, unbounded: Collection[str]) -> Compiled:
    if len(unbounded) == len(description.items):
        return Compiled(description)
    items = [
        item.model_copy(update={"unbounded": True}) if item.name in unbounded else item
        for item in description.items
    ]
    constraints = description.constraints.model_copy(update={"monotone": True})
    return Compiled(description.model_copy(update={"items": items, "constraints": constraints}))


def least_step(design: ItemDesign, values: Floats) -> float:
    """The slack of an item's tightest monotone bound: 0 at a bound, and infinite if it has none."""
    rows = design.inequalities.reshape(-1, len(values) + 1)
    return float((rows[:, :-1] @ values - rows[:, -1]).min(initial=np.inf))


def at_monotone_bound(compiled: Compiled) -> bool:
    """Whether a monotone bound holds any estimate of a fitted model."""
    free = compiled.lower < compiled.upper
    for slot in compiled.slots:
        rows = slot.variant.design.inequalities.reshape(-1, len(slot.indices) + 1)
        rows = rows[(rows[:, :-1] * free[slot.indices]).any(axis=1)]
        if (rows[:, :-1] @ compiled.parameters[slot.indices] - rows[:, -1] < _ROUNDING).any():
            return True
    return False


def _stated_constraints(description: Description) -> list[str]:
    constraints = description.constraints
    given = {
        "`fixed`": bool(constraints.fixed),
        "`equal`": bool(constraints.equal),
        "--mean-slope": constraints.mean_slope is not None,
        "--mean-intercept": constraints.mean_intercept is not None,
    }
    return list(compress(given, given.values()))


def _feasible_point(compiled: Compiled) -> Floats | None:
    """Parameters that meet every condition in which something is free. The engine passes over the others."""
    try:
        return engine.Em(compiled.engine, np.nan_to_num(compiled.parameters), 1e-4, 0).point
    except InputError:
        return None


def refuse_contradictions(compiled: Compiled) -> None:
    options = " and ".join(_stated_constraints(compiled.description))
    if not options:
        return
    demands = "keep every probability between 0 and 1"
    if compiled.description.constraints.monotone:
        demands += " and obey --monotone"
    if (point := _feasible_point(compiled)) is None:
        raise InputError(f"No item parameters can satisfy {options}, and also {demands}. Relax one.")
    if broken := dict.fromkeys(_name(slot) for slot in compiled.slots if _breaks(slot, point[slot.indices])):
        raise InputError(f"Under {options}, the items {listing(broken)} cannot {demands}. Relax it.")


def _breaks(slot: Slot, values: Floats) -> bool:
    design = slot.variant.design
    slack = min(least_step(design, values), -design.overshoot(design.predictors(values)))
    return not slot.variant.item.anchored and bool(slack < -_ROUNDING)
