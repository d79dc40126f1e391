"""The design that items of one model, Q row and range of scores share."""

import operator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from gdmkit.base.engine import Floats, Link
from gdmkit.base.errors import InputError
from gdmkit.design.description import ALL, Description, Item
from gdmkit.design.lattice import Lattice
from gdmkit.design.layouts import chained, layout_of, step_items
from gdmkit.design.models import MODELS, OFFSET, ItemModel, RequiredSkills, Terms, all_effects
from gdmkit.design.parameter_scales import ParameterScales

_GUESS_LIMIT = 16.0
"""The logit of a guess of 1 − 1e-7."""


@dataclass(frozen=True)
class ItemDesign:
    """One latent class's design. The engine reads the properties, which repeat it for every class."""

    model: ItemModel
    link: Link
    categories: int
    classes: int
    skills: list[int]
    skill_names: list[str]
    levels: NDArray[np.intp]
    """Every combination of the levels of `skills`."""
    allowed: NDArray[np.bool_]
    cell: NDArray[np.uint32]
    """The cell of each combination."""
    names: list[str]
    """The item's own parameters. A column for each facet follows theirs."""
    terms: list[str]
    """For each name, the term that it multiplies: the name without its score."""
    regressors: Floats
    """Cells × the link's predictors × columns."""
    constant: Floats
    """Cells × the link's predictors."""
    running_sums: bool
    stand_ins: tuple[int, ...]
    """These two are as in `Layout`."""
    monotone: bool

    @cached_property
    def scales(self) -> ParameterScales:
        """Between the engine's values of one class's own parameters and those that users see."""
        return ParameterScales(self.names, self.terms, self.model.scales)

    @property
    def axes(self) -> list[int]:
        of_skills = [skill + 1 for skill in self.skills]
        return [0, *of_skills] if self.classes > 1 else of_skills

    @property
    def cells(self) -> NDArray[np.uint32]:
        if self.classes == 1:
            return self.cell
        return (np.arange(self.classes, dtype=np.uint32)[:, None] * len(self.regressors) + self.cell).ravel()

    @cached_property
    def cell_names(self) -> list[str]:
        """For each entry of `cells`: its class and its levels, as the tables give them."""
        names = []
        for latent in range(self.classes):
            for levels in self.levels.tolist():
                parts = [f"{skill}={level}" for skill, level in zip(self.skill_names, levels, strict=True)]
                if self.classes > 1:
                    parts.insert(0, f"class {latent + 1}")
                names.append(", ".join(parts) or ALL)
        return names

    @property
    def matrix(self) -> Floats:
        return self._for_each_class(self.regressors.reshape(self.constant.size, -1))

    @property
    def offset(self) -> Floats:
        return np.concatenate([self.constant.ravel()] * self.classes)

    def by_step(self, by_predictor: Floats) -> Floats:
        """From cells × predictors × anything to cells × scores above 0 × the same: the part that rises
        with the chance of the step up to that score."""
        if self.running_sums:
            return np.diff(by_predictor, axis=1, prepend=0)
        return by_predictor[:, :: 2 if self.model.guesses else 1]

    @cached_property
    def inequalities(self) -> Floats:
        """Rows of coefficients and a lower bound: no step up in a skill lowers a higher score's odds."""
        if not (self.monotone and self.skills):
            return np.empty(0)
        both = np.concatenate([self.regressors, -self.constant[..., None]], axis=2)
        steps = np.concatenate([self.steps(at) for at in range(len(self.skills))])
        rows = self.by_step(both[steps[:, 1]] - both[steps[:, 0]]).reshape(-1, both.shape[2])
        sizes = np.abs(rows[:, :-1]).max(axis=1, keepdims=True)
        rows = np.unique((rows / np.maximum(sizes, 1e-300))[sizes[:, 0] > 1e-12].round(12), axis=0)
        return np.column_stack([self._for_each_class(rows[:, :-1]), np.tile(rows[:, -1], self.classes)])

    def _for_each_class(self, matrix: Floats) -> Floats:
        return matrix if self.classes == 1 else np.kron(np.eye(self.classes), matrix).astype(float)

    def steps(self, at: int) -> NDArray[np.uint32]:
        """The cells before and after each admissible step up in one of the item's skills."""
        stride = int(np.prod(self.levels[-1, at + 1 :] + 1))
        before = np.flatnonzero(self.levels[:, at] < self.levels[-1, at])
        before = before[self.allowed[before] & self.allowed[before + stride]]
        return np.column_stack([self.cell[before], self.cell[before + stride]])

    @cached_property
    def limits(self) -> list[float]:
        """How far each column's parameter may go from 0: enough for a probability of 1e-7."""
        saturated = self.model.terms is all_effects and self.categories == 2
        if saturated or len(Link(self.model.link).inequalities(2)):
            return [np.inf] * self.regressors.shape[2]  # The engine bounds the probabilities themselves.
        ranges = list(
            zip(self.regressors.min(axis=0).T.tolist(), self.regressors.max(axis=0).T.tolist(), strict=True)
        )
        spans = [max(map(operator.sub, highs, lows)) for lows, highs in ranges]
        slopes = [min(32 / min(span, 2), 1e6) if span else 0 for span in spans]
        # Where the level scores lie to one side of 0, the intercepts must also make up for the slopes.
        away = sum(
            slope * max(*lows, -min(highs), 0) for slope, (lows, highs) in zip(slopes, ranges, strict=True)
        )
        limits = [slope or min(50.0 * (self.categories - 1) + away, 1e6) for slope in slopes]
        for at in self.guesses:
            limits[at] = _GUESS_LIMIT
        return limits

    @cached_property
    def ceilings(self) -> list[float]:
        """The upper limits. A model file holds no number above a million."""
        ceilings = list(self.limits)
        for at, scale in enumerate(self.scales.each):
            if scale.exponential and not scale.shared:
                ceilings[at] = 13.8
        return ceilings

    @cached_property
    def intercepts(self) -> list[int]:
        """Their places among the names."""
        return [at for at, term in enumerate(self.terms) if term == "intercept"]

    @cached_property
    def guesses(self) -> list[int]:
        """The places of the lower asymptotes, whose logits the engine holds."""
        return [at for at, term in enumerate(self.terms) if term == "guess" and self.model.guesses]

    @cached_property
    def slopes(self) -> dict[int, list[int]]:
        """For each of the item's skills, the places of its slopes among the names."""
        return {
            k: [at for at, term in enumerate(self.terms) if term == f"slope_{name}"]
            for k, name in zip(self.skills, self.skill_names, strict=True)
        }

    def predictors(self, values: Floats) -> Floats:
        """The cells of all the classes × the link's predictors, at a value for each column of `matrix`."""
        return (self.matrix @ values + self.offset).reshape(-1, self.constant.shape[1])

    def overshoot(self, predictors: Floats) -> float:
        """How far these cells × predictors lie beyond those that give probabilities from 0 to 1."""
        rows = self.link.inequalities(self.categories)
        return float((rows[:, -1] - predictors @ rows[:, :-1].T).max(initial=0))


def design_key(item: Item) -> object:
    terms = item.terms and repr(item.terms)
    steps = item.steps and repr(item.steps)
    return item.model, item.categories, tuple(item.unused), tuple(item.q), steps, terms, item.unbounded


def build_design(item: Item, description: Description, lattice: Lattice) -> ItemDesign:
    model, skills = MODELS[item.model], [k for k, entry in enumerate(item.q) if entry]
    if item.categories > 2 and not (model.polytomous or item.steps):
        raise InputError(f"Item {item.name!r} has {item.categories} categories, but {item.model} takes two.")
    if item.terms and len(item.distinct_rows) > 1:
        raise InputError(
            f"Item {item.name!r} has a design, which holds for all its steps. Give its steps one Q row."
        )
    levels, allowed = lattice.combinations(skills), lattice.allowed(skills)
    parts = step_items(item) if item.steps else {0: item}
    names = {}
    tables = {}
    for x, part in parts.items():
        needed = [at for at, k in enumerate(skills) if part.q[k]]
        terms = _terms(part, description, lattice, [skills[at] for at in needed], levels[:, needed])
        offset = terms.pop(OFFSET, np.zeros(len(levels)))
        if lattice.prerequisites or item.terms or description.projection == "min" or not needed:
            terms = _independent(terms, allowed, model.intercept)
        names[x] = list(terms)
        tables[x] = np.array([*terms.values(), offset]).T + 0.0
    cell, firsts = _cells(np.hstack(list(tables.values())), allowed)
    facets = len(description.facets)
    layouts = {x: layout_of(part, model, names[x], tables[x][firsts], facets) for x, part in parts.items()}
    layout = chained(item, model.link, layouts) if item.steps else layouts[0]
    return ItemDesign(
        model=model,
        link=Link(layout.link),
        categories=item.categories,
        classes=description.classes,
        skills=skills,
        skill_names=[lattice.names[k] for k in skills],
        levels=levels,
        allowed=allowed,
        cell=cell,
        names=list(layout.names),
        terms=list(layout.names.values()),
        regressors=layout.regressors,
        constant=layout.constant,
        running_sums=layout.running_sums,
        stand_ins=layout.stand_ins,
        monotone=description.constraints.monotone and not item.unbounded,
    )


def _cells(table: Floats, allowed: NDArray[np.bool_]) -> tuple[NDArray[np.uint32], list[int]]:
    """Combinations of levels with the same terms share a cell. Each one's cell, and each cell's first."""
    numbers: dict[bytes, int] = {}
    cell = np.zeros(len(table), np.uint32)
    firsts: list[int] = []
    for at in np.flatnonzero(allowed).tolist():
        number = numbers.setdefault(table[at].tobytes(), len(firsts))
        if number == len(firsts):
            firsts.append(at)
        cell[at] = number
    return cell, firsts


def _terms(
    item: Item, description: Description, lattice: Lattice, skills: list[int], levels: NDArray[np.intp]
) -> Terms:
    if item.terms is not None:
        if not MODELS[item.model].takes_design:
            takers = ", ".join(name for name, model in MODELS.items() if model.takes_design)
            raise InputError(
                f"Item {item.name!r} has a design, which {item.model} cannot take. These can: {takers}."
            )
        if any(len(term) != len(levels) for term in item.terms.values()):
            raise InputError(
                f"The design of item {item.name!r} needs a row for each of the {len(levels)} combinations of "
                "the levels of the skills that its Q row names."
            )
        if OFFSET in item.terms or any(name.startswith("intercept") for name in item.terms):
            raise InputError(
                f"The design of item {item.name!r} gets its intercepts by itself. Leave that column out, and "
                "name the others."
            )
        if MODELS[item.model].guesses and "guess" in item.terms:
            raise InputError(f"Item {item.name!r} has a guess already. Rename that column of its design.")
        return {name: np.array(term) for name, term in item.terms.items()}
    scores = np.empty(levels.shape)
    for at, skill in enumerate(skills):
        scores[:, at] = lattice.scores[skill][levels[:, at]]
    within = {
        (skills.index(a), skills.index(b)) for a, b in lattice.prerequisites if a in skills and b in skills
    }
    names, q = [lattice.names[k] for k in skills], np.array([item.q[k] for k in skills])
    return MODELS[item.model].terms(RequiredSkills(names, q, scores, description.projection, within))


def _independent(terms: Terms, allowed: NDArray[np.bool_], intercept: bool) -> Terms:
    """The terms that earlier ones do not already span on the profiles that can occur."""
    basis, kept = np.full((int(intercept), allowed.sum()), allowed.sum() ** -0.5), {}
    for name, term in terms.items():
        rest = term[allowed] - (basis @ term[allowed]) @ basis
        if np.linalg.norm(rest) > 1e-8 * np.linalg.norm(term[allowed]):
            basis, kept[name] = np.vstack([basis, rest / np.linalg.norm(rest)]), term
    return kept
