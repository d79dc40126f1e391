"""The item parameters: where each lies in the engine's vector, and what constrains it."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gdmkit.base.engine import Floats
from gdmkit.base.errors import InputError
from gdmkit.base.problems import listing
from gdmkit.design.description import Description, Fixed, Item, Selector, Values
from gdmkit.design.item_design import ItemDesign

_MOST_COEFFICIENT = 50.0


@dataclass
class Variant:
    """An item as all the groups take it, or as one group does that has parameters of its own."""

    item: Item
    design: ItemDesign
    group: str | None
    indices: list[list[int]]
    """For each latent class, the places of the form's named parameters."""
    own: list[str]
    """The names of the parameters that this variant reports."""

    def intercepts(self, latent: int) -> list[int]:
        return [self.indices[latent][at] for at in self.design.intercepts]

    def slopes(self, latent: int, skill: int) -> list[int]:
        return [self.indices[latent][at] for at in self.design.slopes.get(skill, ())]


class Equality(NamedTuple):
    terms: list[tuple[int, float]]
    value: float


class ItemParameters:
    """Lays out the item parameters. Those that the description holds no value for are NaN."""

    def __init__(self, description: Description, designs: list[ItemDesign]) -> None:
        self.description = description
        self.values: list[float] = []
        self.lower: list[float] = []
        self.upper: list[float] = []
        self.variants: list[Variant] = []
        self._equal: dict[int, int] = {}
        self._matched: set[int] = set()
        for item, design in zip(description.items, designs, strict=True):
            self._add_item(item, design)
        self._refuse_unmatched()
        self.severities = {facet: self._add_facet(facet) for facet in description.facets}
        self.coefficients = self._add_coefficients()
        """The places of a conditional model's regression coefficients: skills × the scaled terms."""
        self.equalities = self._binding(self._equalities())
        self.penalties = self._penalties()
        """The place, the mean and the SD of each parameter that has a normal prior."""

    def _penalties(self) -> list[tuple[int, float, float]]:
        if (prior := self.description.constraints.guess_prior) is None:
            return []
        guesses = {
            indices[at]
            for variant in self.variants
            for indices in variant.indices
            for at in variant.design.guesses
        }
        return [(index, *prior) for index in sorted(guesses) if not self.is_fixed(index)]

    def _add(self, value: float, lower: float, upper: float) -> int:
        self.values.append(value)
        self.lower.append(lower)
        self.upper.append(upper)
        return len(self.values) - 1

    def is_fixed(self, index: int) -> bool:
        return self.lower[index] == self.upper[index]

    def _add_facet(self, facet: str) -> dict[str, int]:
        anchored = set(self.description.constraints.anchored_levels.get(facet, ()))
        return {
            level: self._add(
                value, *((value, value) if level in anchored else (min(value, -50), max(value, 50)))
            )
            for level, value in self.description.facets[facet].items()
        }

    def _add_coefficients(self) -> slice:
        first, regression = len(self.values), self.description.regression
        if regression and self.description.conditional:
            for k in range(len(self.description.skills)):
                for term in regression.terms:
                    value = term.coefficients[k] * term.scale
                    self._add(value, min(value, -_MOST_COEFFICIENT), max(value, _MOST_COEFFICIENT))
        return slice(first, len(self.values))

    def _selects(self, selector: Selector, item: Item, name: str) -> bool:
        selected = selects(selector, item, name)
        if selected:
            self._matched.add(id(selector))
        return selected

    def _add_item(self, item: Item, design: ItemDesign) -> None:
        constraints, classes = self.description.constraints, range(self.description.classes)
        indices = [self._add_common(item, design, _stored(item, design, latent, {})) for latent in classes]
        self.variants.append(Variant(item, design, None, indices, design.names))
        reference = self.description.reference_group
        for group in self.description.group_names if constraints.free or item.by_group else ():
            rules = [
                rule
                for rule in constraints.free
                if group in rule.groups or not (rule.groups or group == reference)
            ]
            stored = item.by_group.get(group) or [{}] * len(classes)
            if len(stored) != len(classes):
                raise InputError(f"Item {item.name!r} needs parameters for each class in group {group!r}.")
            # A list, not a generator: every rule that matches is to be noted.
            freed = [
                name for name in design.names if [rule for rule in rules if self._selects(rule, item, name)]
            ]
            if own := [name for name in design.names if name in freed or name in stored[0]]:
                places = [
                    [
                        self._place(
                            item, design, at, value, item.anchored and name not in freed, common=False
                        )
                        if name in own
                        else indices[latent][at]
                        for at, (name, value) in enumerate(
                            zip(design.names, _stored(item, design, latent, stored[latent]), strict=True)
                        )
                    ]
                    for latent in classes
                ]
                self.variants.append(Variant(item, design, group, places, own))

    def _add_common(self, item: Item, design: ItemDesign, values: list[float]) -> list[int]:
        constraints = self.description.constraints
        if item.parameters or constraints.fixed or constraints.equal or design.model.slopes == "unit":
            return [self._place(item, design, at, value, item.anchored) for at, value in enumerate(values)]
        # The usual case, in bulk, since a small fit takes only milliseconds.
        self.values += values
        self.lower += [-limit for limit in design.limits[: len(values)]]
        self.upper += design.ceilings[: len(values)]
        return list(range(len(self.values) - len(values), len(self.values)))

    def _place(
        self, item: Item, design: ItemDesign, at: int, value: float, anchored: bool, common: bool = True
    ) -> int:
        """The index of one parameter, which is new unless it is equal to an earlier one."""
        constraints, name = self.description.constraints, design.names[at]
        fixed = [rule for rule in constraints.fixed if common and self._selects(rule, item, name)]
        equal = [n for n, rule in enumerate(constraints.equal) if common and self._selects(rule, item, name)]
        held = 1.0 if design.model.slopes == "unit" and name.startswith("slope_") else None
        if fixed or equal:
            _vet_rules(item, design, name, fixed, len(equal))
        if anchored:
            held = value
        elif fixed:
            held = _fixed_value(item, design, at, fixed[0].value)
        index = self._equal.get(equal[0]) if equal else None
        if index is None:
            # The bounds admit a stored value; NaN compares as false, and leaves them.
            index = self._add(value, min(-design.limits[at], value), max(design.ceilings[at], value))
        if equal:
            self._equal[equal[0]] = index
        if held is not None:
            if self.lower[index] == self.upper[index] != held:
                raise InputError(
                    f"`equal` ties {name} of item {item.name!r} to a parameter that is fixed or anchored at "
                    "another value. Take one of them out of it."
                )
            self.values[index] = self.lower[index] = self.upper[index] = held
        return index

    def _refuse_unmatched(self) -> None:
        constraints = self.description.constraints
        for key in ("fixed", "equal", "free"):
            for rule in getattr(constraints, key):
                if id(rule) not in self._matched:
                    names = list({name: None for variant in self.variants for name in variant.design.names})
                    raise InputError(
                        f"`{key}` selects no parameter with {rule.parameter!r}. The parameters are "
                        f"{listing(names)}."
                    )

    def intercepts(self, latent: int) -> list[int]:
        """The places of the intercepts of the items as all groups take them."""
        return [at for variant in self.variants if variant.group is None for at in variant.intercepts(latent)]

    def slopes(self, latent: int, skill: int) -> list[int]:
        """The places of one skill's slopes, of the items as all groups take them."""
        return [
            at for variant in self.variants if variant.group is None for at in variant.slopes(latent, skill)
        ]

    def _equalities(self) -> Iterator[Equality]:
        description, constraints = self.description, self.description.constraints
        for latent in range(description.classes):
            if constraints.mean_slope is not None:
                for slopes in [self.slopes(latent, k) for k in range(len(description.skills))] or [[]]:
                    yield _mean("slope", slopes, constraints.mean_slope)
            if constraints.mean_intercept is not None:
                yield _mean("intercept", self.intercepts(latent), constraints.mean_intercept)
        for levels in self.severities.values():
            # An anchored level fixes the facet's origin.
            if not any(map(self.is_fixed, levels.values())):
                yield Equality([(index, 1.0) for index in levels.values()], 0.0)

    def _binding(self, equalities: Iterable[Equality]) -> list[Equality]:
        """Those that fixed values and earlier ones do not imply, as happens when slopes are equal."""
        kept: list[Equality] = []
        basis: list[Floats] = []
        for equality in equalities:
            # The coefficients of the free parameters, and last the value that they must give.
            row = np.append(np.zeros(len(self.values)), equality.value)
            for index, weight in equality.terms:
                at, part = (-1, -weight * self.values[index]) if self.is_fixed(index) else (index, weight)
                row[at] += part
            for earlier in basis:
                row -= (row[:-1] @ earlier[:-1]) * earlier
            if (size := np.linalg.norm(row[:-1])) > 1e-9:
                kept.append(equality)
                basis.append(row / size)
            elif abs(row[-1]) > 1e-9:
                raise InputError(
                    f"--mean-slope or --mean-intercept asks for {equality.value:g}, but the model, the "
                    "anchor or another constraint already fixes that mean at another value. Leave it out."
                )
        return kept

    def engine_indices(self, variant: Variant, levels: list[str]) -> list[int]:
        """The places of all the columns of an item's design, when these levels of the facets score it."""
        if not levels and len(variant.indices) == 1:
            return variant.indices[0]
        shared = [self.severities[facet][level] for facet, level in zip(self.severities, levels, strict=True)]
        return [index for indices in variant.indices for index in (*indices, *shared)]


def selects(selector: Selector, item: Item, name: str) -> bool:
    pattern = ".*".join(map(re.escape, selector.parameter.split("*")))
    return (not selector.items or item.name in selector.items) and bool(re.fullmatch(pattern, name, re.I))


def _mean(kind: str, indices: list[int], value: float) -> Equality:
    if not indices:
        raise InputError(f"--mean-{kind} does not suit a model with no {kind}s. Leave it out.")
    return Equality([(index, count / len(indices)) for index, count in Counter(indices).items()], value)


def _vet_rules(item: Item, design: ItemDesign, name: str, fixed: list[Fixed], equal: int) -> None:
    """Refuse the rules that select one parameter, if they cannot all hold."""
    if equal > 1 or len({rule.value for rule in fixed}) > 1:
        key = "equal" if equal > 1 else "fixed"
        raise InputError(f"Two `{key}` rules select {name} of item {item.name!r}. Keep it in one.")
    if item.anchored and any(rule.items for rule in fixed):
        raise InputError(f"`fixed` names item {item.name!r}, whose parameters --anchor fixes. Take it out.")
    if design.scales.is_tied(design.names.index(name)):
        raise InputError(
            f"The probabilities of the polytomous item {item.name!r} sum to 1, and cannot be fixed or made "
            "equal one by one. Take it out of `fixed` and `equal`."
        )


def _stored(item: Item, design: ItemDesign, latent: int, changes: Values) -> list[float]:
    if not item.parameters:
        return [np.nan] * len(design.names)
    values = item.parameters[latent] | changes if len(item.parameters) == design.classes else {}
    if values.keys() != set(design.names):
        raise InputError(
            f"Item {item.name!r} ({item.model}) needs the parameters {listing(design.names)} for each class, "
            f"but has {listing(list(values)) or 'none'}."
        )
    reported: Floats = np.array([values[name] for name in design.names])
    internal: list[float] = design.scales.internal(reported).tolist()
    return internal


def _fixed_value(item: Item, design: ItemDesign, at: int, value: float) -> float:
    name = design.names[at]
    scale = design.scales.each[at]
    if not scale.lowest <= value <= scale.highest:
        raise InputError(
            f"{name} of item {item.name!r} cannot be fixed at {value}. Give a value from 0 to 1."
        )
    return float(design.scales.internal(np.full(len(design.names), value))[at])
