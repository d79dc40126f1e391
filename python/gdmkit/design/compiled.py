"""A description compiled for the engine, and the way back from a parameter vector to a description."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gdmkit.base import engine
from gdmkit.base.engine import Floats
from gdmkit.base.errors import InputError
from gdmkit.base.problems import listing
from gdmkit.design.description import Description, Distribution, Item, Values
from gdmkit.design.item_design import ItemDesign, build_design, design_key
from gdmkit.design.lattice import Lattice
from gdmkit.design.parameters import ItemParameters, Variant
from gdmkit.design.scale import open_scales
from gdmkit.design.structures import build_family, is_grid


class Slot(NamedTuple):
    """An item of the engine: a response column, as all the groups take it or as one does."""

    column: str
    variant: Variant
    indices: list[int]
    """The places in the parameter vector of its design's columns."""


class Compiled:
    """The vector holds the item parameters, which end with the coefficients of a conditional model, and
    then, for each group, its class proportions and each class's distribution. The engine's first items are
    the response columns, and groups' own follow."""

    def __init__(self, description: Description, like: "Compiled | None" = None) -> None:
        """`like` differs in nothing but its items, so that the designs that both have need no building."""
        self.description, self.lattice = description, Lattice(description)
        built = like._designs if like else {}
        designs: dict[object, ItemDesign] = {}
        keys = [design_key(item) for item in description.items]
        for key, item in zip(keys, description.items, strict=True):
            if key not in designs:
                designs[key] = built.get(key) or build_design(item, description, self.lattice)
        self._designs: dict[object, ItemDesign] = designs
        self.items = ItemParameters(description, [designs[key] for key in keys])
        self.slots = self._slots()
        self.family = build_family(description, self.lattice)
        groups = [self._group(group) for group in range(len(description.groups))]
        items = np.array([self.items.values, self.items.lower, self.items.upper])
        self.parameters, self.lower, self.upper = np.concatenate([items, *groups], axis=1)
        """The description's values: NaN for items that have none yet, and the start for such groups."""
        numbers = {id(design): number for number, design in enumerate(designs.values())}
        self.definition = engine.Definition(
            classes=description.classes,
            scores=[skill.levels for skill in description.skills],
            admissible=self.lattice.admissible,
            designs=list(designs.values()),
            items=[(numbers[id(slot.variant.design)], slot.indices) for slot in self.slots],
            family=self.family.engine_name,
            terms=self.family.terms,
            group_shares=[group.share for group in description.groups],
            lower=self.lower,
            upper=self.upper,
            equalities=[tuple(equality) for equality in self.items.equalities],  # type: ignore[misc]
            penalties=self.items.penalties,
            regression=self._tilt(),
        )
        self.engine = engine.CoreModel(self.definition)

    def __reduce__(self) -> tuple[Callable[[Description], "Compiled"], tuple[Description]]:
        return Compiled, (self.description,)

    def _tilt(self) -> engine.Tilt | None:
        description, regression = self.description, self.description.regression
        if not (regression and description.conditional):
            return None
        return engine.Tilt(
            len(regression.terms), description.continuous, np.frombuffer(regression.cross_products)
        )

    def coefficients(self, parameters: Floats) -> Floats:
        """Of a conditional model: skills × the scaled terms."""
        return parameters[self.items.coefficients].reshape(len(self.description.skills), -1)

    def _slots(self) -> list[Slot]:
        variants: dict[str, list[Variant]] = {}
        for variant in self.items.variants:
            variants.setdefault(variant.item.name, []).append(variant)
        slots = []
        for column in self.description.columns:
            item, *levels = column.split("|") if self.description.facets else [column]
            slots += [Slot(column, v, self.items.engine_indices(v, levels)) for v in variants[item]]
        return sorted(slots, key=lambda slot: slot.variant.group is not None)

    def _group(self, number: int) -> Floats:
        """The values, lower bounds and upper bounds of one group's parameters."""
        description, family, classes = self.description, self.family, self.description.classes
        group = description.groups[number]
        proportions = np.array([[1 / classes], [float(classes == 1)], [1.0]]).repeat(classes, axis=1)
        distributions = [np.array([family.start, family.lower, family.upper]) for _ in range(classes)]
        if group.name == description.reference_group:
            for latent, distribution in enumerate(distributions):
                held = self._scale_setters(latent)
                distribution[1:, held] = distribution[0, held]
        if group.classes:
            if len(group.classes) != classes or abs(sum(c.proportion for c in group.classes) - 1) > 1e-6:
                raise InputError(f"Group {group.name!r} needs {classes} classes whose proportions sum to 1.")
            proportions[0] = [stored.proportion for stored in group.classes]
            for distribution, stored in zip(distributions, group.classes, strict=True):
                distribution[0] = self._stored(group.name, stored)
        if description.regression and description.continuous:
            # The constant and the residual SD set the scale, so what holds it here need not be 0 and 1.
            (distribution,) = distributions
            if not group.classes:
                distribution[0, : len(self.lattice.scores)] = [
                    (s[0] + s[-1]) / 2 for s in self.lattice.scores
                ]
            held = np.flatnonzero(distribution[1] == distribution[2]).tolist()
            distribution[1:, held] = distribution[0, held]
        return np.concatenate([proportions, *distributions], axis=1)

    def _stored(self, group: str, stored: Distribution) -> Floats:
        if names := self.family.names:
            if stored.parameters.keys() != set(names):
                raise InputError(
                    f"The distribution of group {group!r} needs the parameters {listing(names)}."
                )
            return np.array([stored.parameters[name] for name in names])
        if len(stored.probabilities) != self.lattice.size or abs(sum(stored.probabilities) - 1) > 1e-6:
            raise InputError(
                f"Group {group!r} needs {self.lattice.size} profile probabilities that sum to 1."
            )
        return np.array(stored.probabilities)

    def _scale_setters(self, latent: int) -> list[int]:
        """The reference group's means and deviations that nothing else fixes."""
        if self.family.engine_name != "normal":
            return []
        traits, (origins, units) = self.traits, open_scales(self.items, latent)
        return [k for k in origins if k in traits] + [
            len(self.lattice.names) + k for k in units if k in traits
        ]

    @property
    def traits(self) -> list[int]:
        """The skills whose levels are a grid for a continuous trait, and so do not fix its scale."""
        return [
            k
            for k, scores in enumerate(self.lattice.scores)
            if self.description.continuous or is_grid(scores)
        ]

    @property
    def profiles(self) -> int:
        """The size of the engine's lattice: latent classes × skill profiles."""
        return self.description.classes * self.lattice.size

    @cached_property
    def equivalence(self) -> NDArray[np.uint32]:
        """The equivalence class of each of the engine's profiles, or `engine.NONE`."""
        return self.engine.equivalence_classes()

    @cached_property
    def equivalence_classes(self) -> int:
        """How many sets of skill profiles the items can tell apart."""
        return int(self.equivalence[: self.lattice.size][self.lattice.admissible].max()) + 1

    def proportions(self, group: int) -> slice:
        classes = self.description.classes
        start = len(self.items.values) + group * classes * (1 + len(self.family.start))
        return slice(start, start + classes)

    def distribution(self, group: int, latent: int) -> slice:
        start = self.proportions(group).stop + latent * len(self.family.start)
        return slice(start, start + len(self.family.start))

    @cached_property
    def free_parameters(self) -> int:
        free, classes = self.lower < self.upper, self.description.classes
        count = int(free[: len(self.items.values)].sum()) - len(self.items.equalities)
        most = int(self.lattice.admissible.sum()) - 1
        for group in range(len(self.description.groups)):
            count += (
                classes
                - 1
                + sum(min(most, int(free[self.distribution(group, m)].sum())) for m in range(classes))
            )
        return count

    def priors(self, parameters: Floats) -> Floats:
        """Groups × the engine's profiles. A last row holds the mixture of the groups."""
        priors = np.array([self.engine.prior(parameters, g) for g in range(len(self.description.groups))])
        return np.vstack([priors, np.array([group.share for group in self.description.groups]) @ priors])

    def curves(self, parameters: Floats) -> list[Floats]:
        """For each slot, the probability of each score: classes × cells × categories."""
        shapes = [
            (d.classes, len(d.regressors), d.categories) for d in (slot.variant.design for slot in self.slots)
        ]
        parts = np.split(self.engine.probabilities(parameters), np.cumsum(np.prod(shapes, axis=1))[:-1])
        return [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]

    def described(self, parameters: Floats) -> Description:
        """The description with these values."""
        items: dict[str, Item] = {}
        for variant in self.items.variants:
            name, values = variant.item.name, [_values(variant, parameters[at]) for at in variant.indices]
            if variant.group is None:
                items[name] = variant.item.model_copy(update={"parameters": values, "by_group": {}})
            else:
                items[name].by_group[variant.group] = values
        facets = {
            facet: {level: float(parameters[index]) for level, index in levels.items()}
            for facet, levels in self.items.severities.items()
        }
        groups = [
            group.model_copy(update={"classes": self._distributions(parameters, number)})
            for number, group in enumerate(self.description.groups)
        ]
        update: dict[str, object] = {"items": list(items.values()), "facets": facets, "groups": groups}
        if (regression := self.description.regression) and self.description.conditional:
            terms = [
                term.model_copy(update={"coefficients": (scaled / term.scale).tolist()})
                for term, scaled in zip(regression.terms, self.coefficients(parameters).T, strict=True)
            ]
            update["regression"] = regression.model_copy(update={"terms": terms})
        return self.description.model_copy(update=update)

    def _distributions(self, parameters: Floats, group: int) -> list[Distribution]:
        distributions = []
        for latent, proportion in enumerate(parameters[self.proportions(group)].tolist()):
            values = parameters[self.distribution(group, latent)].tolist()
            if names := self.family.names:
                distributions.append(
                    Distribution(proportion=proportion, parameters=dict(zip(names, values, strict=True)))
                )
            else:
                distributions.append(Distribution(proportion=proportion, probabilities=values))
        return distributions


def _values(variant: Variant, internal: Floats) -> Values:
    reported = zip(variant.design.names, variant.design.scales.reported(internal).tolist(), strict=True)
    return {name: value for name, value in reported if name in variant.own}
