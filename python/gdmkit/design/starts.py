"""Starting values: the designs' nearest fit to curves that rise with the skills and match the mean scores."""

import math
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from gdmkit.base.engine import Floats
from gdmkit.design.compiled import Compiled
from gdmkit.design.item_design import ItemDesign
from gdmkit.design.parameters import Variant
from gdmkit.design.structures import is_grid


class Starts:
    """`counts` holds how many examinees have each score, for each item by name."""

    def __init__(self, compiled: Compiled, counts: Mapping[str, NDArray[np.floating]]) -> None:
        self.compiled = compiled
        by_design: dict[int, list[Variant]] = {}
        for variant in compiled.items.variants:
            by_design.setdefault(id(variant.design), []).append(variant)
        # Designs that differ only in which skills they need are solved together.
        alike: dict[object, tuple[list[Variant], Floats]] = {}
        for variants in by_design.values():
            design = variants[0].design
            abilities = cell_abilities(compiled, design, variants[0].item.q)
            arrays = [
                (array.shape, array.tobytes()) for array in (design.regressors, design.constant, abilities)
            ]
            alike.setdefault((design.link, design.categories, *arrays), ([], abilities))[0].extend(variants)
        self._batches = [_Batch(variants, abilities, counts) for variants, abilities in alike.values()]

    def draw(self, rng: np.random.Generator | None) -> Floats:
        """A random start or, without a generator, the regular one."""
        compiled = self.compiled
        start: Floats = compiled.parameters.copy()
        for batch in self._batches:
            start[batch.indices] = batch.draw(rng)
        np.copyto(start, compiled.parameters, where=~np.isnan(compiled.parameters))
        return start.clip(compiled.lower, compiled.upper, out=start)

    def moved(self, parameters: Floats, rng: np.random.Generator) -> Floats:
        """A start that keeps most of a maximum, and draws one part of it afresh: one or two skills, a
        latent class, a fifth of the items, or the distribution of the profiles."""
        compiled = self.compiled
        description = compiled.description
        variants = compiled.items.variants
        start = parameters.copy()
        fresh = self.draw(rng)
        parts = ["items", "profiles"]
        if len(description.skills) > 1:
            parts += ["skill", "skill", "skills"]
        if description.classes > 1:
            parts += ["class", "class"]
        part = parts[rng.integers(len(parts))]
        redrawn: list[list[int]] = []
        forgotten = 0.5  # The share of the distributions that goes back to its start.
        if part == "items":
            chosen = rng.choice(len(variants), math.ceil(len(variants) / 5), replace=False)
            redrawn = [indices for at in chosen for indices in variants[at].indices]
        elif part == "class":
            latent = rng.integers(description.classes)
            redrawn = [variant.indices[latent] for variant in variants]
        elif part == "profiles":
            forgotten = 1.0
        else:
            skills = set(rng.choice(len(description.skills), 1 if part == "skill" else 2, replace=False))
            needing = [variant for variant in variants if skills.intersection(variant.design.skills)]
            redrawn = [indices for variant in needing for indices in variant.indices]
            if not compiled.family.names:
                self._level_out(start, tuple(skills))
                forgotten = 0.1
        places = [index for indices in redrawn for index in indices]
        start[places] = fresh[places]
        distributions = slice(compiled.items.coefficients.start, None)
        start[distributions] += forgotten * (fresh - start)[distributions]
        return start

    def _level_out(self, parameters: Floats, skills: tuple[int, ...]) -> None:
        """Makes these skills' levels equally likely in each saturated distribution, whatever the others'."""
        compiled = self.compiled
        admissible = compiled.lattice.admissible.reshape(compiled.lattice.shape)
        for group, latent in np.ndindex(len(compiled.description.groups), compiled.description.classes):
            places = compiled.distribution(group, latent)
            levelled = parameters[places].reshape(admissible.shape).sum(skills, keepdims=True) * admissible
            parameters[places] = levelled.ravel() / levelled.sum()


class _Batch:
    """Items with the same design and the same abilities in its cells."""

    def __init__(
        self, variants: list[Variant], abilities: Floats, counts: Mapping[str, NDArray[np.floating]]
    ) -> None:
        design = variants[0].design
        self.design = design
        self.indices = np.array([variant.indices for variant in variants])
        observed = np.array([counts[variant.item.name][: design.categories] for variant in variants])
        observed = observed / np.maximum(observed.sum(axis=1, keepdims=True), 1e-300) + 0.005
        self.odds = np.log(observed[:, 1:] / observed[:, :1])[:, None, None]
        self.abilities = abilities
        regressors = design.regressors[..., : len(design.names)].reshape(design.constant.size, -1)
        weights = np.ones(design.constant.shape)
        if not design.running_sums:
            # The targets bend under these links, and should be met where the examinees are.
            weights *= np.exp(-(abilities**2).sum(axis=1, keepdims=True) / 2).clip(1e-6)
            weights[:, list(design.stand_ins)] = 0
        weighted = regressors.T * weights.ravel()
        self.solver = np.linalg.solve(weighted @ regressors + 1e-9 * np.eye(len(design.names)), weighted).T

    def draw(self, rng: np.random.Generator | None) -> Floats:
        """Items × classes × parameters."""
        design = self.design
        items, classes, _ = self.indices.shape
        slopes = np.ones((items, classes, len(design.skills)))
        shifts = np.linspace(-1, 1, classes)[:, None] * (classes > 1)
        if rng is not None:
            slopes = rng.lognormal(0, 0.6, slopes.shape)
            shifts = rng.uniform(0, 1) * shifts + rng.normal(0, 0.7, (items, classes, 1))
        steps = np.arange(1, design.categories) / np.sqrt(design.categories - 1)
        logits = self.odds + (slopes @ self.abilities.T + shifts)[..., None] * steps
        predictors = design.link.start(logits.reshape(-1, design.categories - 1))
        targets = predictors.reshape(items, classes, -1) - design.constant.ravel()
        fitted: Floats = targets @ self.solver
        return fitted


def cell_abilities(compiled: Compiled, design: ItemDesign, q: list[float]) -> Floats:
    """Cells × skills: each skill's standardised level, averaged over the cell."""
    abilities = np.empty(design.levels.shape)
    for at, skill in enumerate(design.skills):
        scores = compiled.lattice.scores[skill]
        if not (compiled.description.continuous or is_grid(scores)):
            scores = 2 * (scores - scores[0]) / (scores[-1] - scores[0]) - 1
        abilities[:, at] = scores[design.levels[:, at]] * np.copysign(len(design.skills) ** -0.5, q[skill])
    if len(design.regressors) == len(abilities):
        return abilities
    sums = np.zeros((len(design.regressors), len(design.skills)))
    np.add.at(sums, design.cell[design.allowed], abilities[design.allowed])
    return sums / np.bincount(design.cell[design.allowed])[:, None]
