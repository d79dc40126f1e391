"""The item parameters: where each lies in the engine's vector, and what constrains it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gdmkit.description import Description, Item, Selector, Values
from gdmkit.design.form import Form
from gdmkit.engine import Floats
from gdmkit.errors import InputError
from gdmkit.io.problems import listing


@dataclass
class Variant:
    """An item as all the groups take it, or as one group does that has parameters of its own."""

    item: Item
    form: Form
    group: str | None
    indices: list[list[int]]
    """For each latent class, the places of the form's named parameters."""
    own: list[str]
    """The names of the parameters that this variant reports."""


class Equality(NamedTuple):
    terms: list[tuple[int, float]]
    value: float


class ItemParameters:
    """Lays out the item parameters. Those that the description holds no value for are NaN."""

    def __init__(self, description: Description, forms: list[Form]) -> None:
        self.description = description
        self.values: list[float] = []
        self.lower: list[float] = []
        self.upper: list[float] = []
        self.variants: list[Variant] = []
        self._equal: dict[int, int] = {}
        self._matched: set[int] = set()
        for item, form in zip(description.items, forms, strict=True):
            self._add_item(item, form)
        self._refuse_unmatched()
        self.severities = {
            facet: {level: self._add(value, -50, 50) for level, value in levels.items()}
            for facet, levels in description.facets.items()
        }
        self.equalities = [equality for equality in self._equalities() if self._binds(equality)]

    def _add(self, value: float, lower: float, upper: float) -> int:
        self.values.append(value)
        self.lower.append(lower)
        self.upper.append(upper)
        return len(self.values) - 1

    def _selects(self, selector: Selector, item: Item, name: str) -> bool:
        pattern = ".*".join(map(re.escape, selector.parameter.split("*")))
        selected = (not selector.items or item.name in selector.items) and re.fullmatch(pattern, name, re.I)
        if selected:
            self._matched.add(id(selector))
        return bool(selected)

    def _add_item(self, item: Item, form: Form) -> None:
        constraints, classes = self.description.constraints, range(self.description.classes)
        indices = [
            [self._place(item, form, at, value) for at, value in enumerate(_stored(item, form, latent, {}))]
            for latent in classes
        ]
        self.variants.append(Variant(item, form, None, indices, form.names))
        reference = constraints.reference_group or self.description.groups[0].name
        for group in self.description.group_names if constraints.free or item.by_group else ():
            rules = [
                rule
                for rule in constraints.free
                if group in rule.groups or not (rule.groups or group == reference)
            ]
            stored = item.by_group.get(group) or [{}] * len(classes)
            if len(stored) != len(classes):
                raise InputError(f"Item {item.name!r} needs parameters for each class in group {group!r}.")
            own = [
                n
                for n in form.names
                if any([self._selects(rule, item, n) for rule in rules]) or n in stored[0]
            ]
            if own:
                freed = [
                    [
                        self._place(item, form, at, value, group)
                        if form.names[at] in own
                        else indices[latent][at]
                        for at, value in enumerate(_stored(item, form, latent, stored[latent]))
                    ]
                    for latent in classes
                ]
                self.variants.append(Variant(item, form, group, freed, own))

    def _place(self, item: Item, form: Form, at: int, value: float, group: str | None = None) -> int:
        """The index of one parameter, which is new unless it is equal to an earlier one."""
        constraints, name = self.description.constraints, form.names[at]
        fixed = [rule.value for rule in constraints.fixed if self._selects(rule, item, name)]
        equal = [number for number, rule in enumerate(constraints.equal) if self._selects(rule, item, name)]
        if len(equal) > 1 or len(set(fixed)) > 1:
            raise InputError(
                f"{name} of item {item.name!r} is in two constraints of one kind. Keep it in one."
            )
        held = None
        if item.anchored and (group is None or group in item.by_group):
            held = value
        elif fixed and group is None:
            held = _fixed_value(item, form, at, fixed[0])
        elif form.model.slopes == "unit" and name.startswith("slope_"):
            held = 1.0
        index = self._equal.get(equal[0]) if equal and group is None else None
        if index is None:
            limit = max(form.limits[at], abs(value)) if value == value else form.limits[at]
            index = self._add(value, -limit, limit)
        if equal and group is None:
            self._equal[equal[0]] = index
        if held is not None:
            if self.lower[index] == self.upper[index] != held:
                raise InputError(
                    f"{name} of item {item.name!r} is both fixed and equal to another fixed value."
                )
            self.values[index] = self.lower[index] = self.upper[index] = held
        return index

    def _refuse_unmatched(self) -> None:
        constraints = self.description.constraints
        for key in ("fixed", "equal", "free"):
            for rule in getattr(constraints, key):
                if id(rule) not in self._matched:
                    names = list({name: None for variant in self.variants for name in variant.form.names})
                    raise InputError(
                        f"`{key}` selects no parameter with {rule.parameter!r}. The parameters are {listing(names)}."
                    )

    def named(self, prefix: str, latent: int, skill: str | None = None) -> list[int]:
        """The places of the intercepts, or of one skill's slopes, of the items as all groups take them."""
        pattern = re.compile(re.escape(prefix if skill is None else f"{prefix}_{skill}") + r"(_\d+)?")
        others = {f"{prefix}_{name}" for name in self.description.skill_names if name != skill}
        return [
            index
            for variant in self.variants
            if variant.group is None
            for name, index in zip(variant.form.names, variant.indices[latent], strict=True)
            if pattern.fullmatch(name) and name not in others
        ]

    def _equalities(self) -> Iterator[Equality]:
        constraints = self.description.constraints
        means = [("slope", skill, constraints.mean_slope) for skill in self.description.skill_names]
        for prefix, skill, value in (*means, ("intercept", None, constraints.mean_intercept)):
            for latent in range(self.description.classes if value is not None else 0):
                if not (indices := self.named(prefix, latent, skill)):
                    raise InputError(
                        f"--mean-{prefix} does not suit a model with no {prefix}s. Leave it out."
                    )
                yield Equality([(index, 1 / len(indices)) for index in indices], value or 0.0)
        for levels in self.severities.values():
            yield Equality([(index, 1.0) for index in levels.values()], 0.0)

    def _binds(self, equality: Equality) -> bool:
        if any(self.lower[index] < self.upper[index] for index, _ in equality.terms):
            return True
        if abs(sum(weight * self.values[index] for index, weight in equality.terms) - equality.value) > 1e-9:
            raise InputError("A mean is asked of parameters that are all fixed otherwise. Leave it out.")
        return False

    def engine_indices(self, variant: Variant, levels: list[str]) -> list[int]:
        """The places of all the columns of an item's design, when these levels of the facets score it."""
        shared = [self.severities[facet][level] for facet, level in zip(self.severities, levels, strict=True)]
        return [index for indices in variant.indices for index in (*indices, *shared)]


def _stored(item: Item, form: Form, latent: int, changes: Values) -> list[float]:
    if not item.parameters:
        return [np.nan] * len(form.names)
    values = item.parameters[latent] | changes if len(item.parameters) == form.classes else {}
    if values.keys() != set(form.names):
        raise InputError(
            f"Item {item.name!r} ({item.model}) needs the parameters {listing(form.names)} for each class, "
            f"but has {listing(list(values)) or 'none'}."
        )
    reported: Floats = np.array([values[name] for name in form.names])
    internal: list[float] = form.internal(reported).tolist()
    return internal


def _fixed_value(item: Item, form: Form, at: int, value: float) -> float:
    name = form.names[at]
    if form.model.scale == "probability" and len(form.names) > 1:
        raise InputError(
            f"The probabilities of the polytomous item {item.name!r} cannot be fixed one by one."
        )
    is_probability = form.link != "logit" and name in ("guess", "slip", "intercept", "baseline")
    if (value < 0 and form.model.scale != "linear") or (
        (is_probability or form.model.scale == "probability") and not 0 <= value <= 1
    ):
        raise InputError(
            f"{name} of item {item.name!r} cannot be fixed at {value}. Give a value from 0 to 1."
        )
    return float(form.internal(np.array([value]))[0])
