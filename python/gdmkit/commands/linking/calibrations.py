"""The two models of a link: what they share, their errors, and the test of drift between them."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from gdmkit.base.engine import Floats
from gdmkit.base.errors import InputError
from gdmkit.base.words import fold
from gdmkit.commands.anchoring.rule import ALPHA, MIN_EFFECT
from gdmkit.commands.diagnostics.cells import shares_of_highest
from gdmkit.commands.diagnostics.invariance import ItemTest, table_of_tests
from gdmkit.commands.diagnostics.testing import UNTESTED, ChiSquare, whitener
from gdmkit.design.compiled import Compiled
from gdmkit.design.grids import takes_any_grid
from gdmkit.measures.linking.constants import Constants, Population, constants
from gdmkit.measures.linking.items import Pair, TraitItem
from gdmkit.measures.standard_errors.stored import common_errors, error_roots


class Calibration:
    """One of the models. Its items go by their folded names."""

    def __init__(self, compiled: Compiled, role: str) -> None:
        _refuse_other_models(compiled, role)
        self.compiled = compiled
        self.description = compiled.description
        common = [variant for variant in compiled.items.variants if variant.group is None]
        self.items = {fold(variant.item.name): TraitItem(variant, compiled) for variant in common}
        self.population = Population(compiled.lattice.scores[0], compiled.priors(compiled.parameters)[-1])
        self.common_errors = common_errors(self.description.items)

    def item(self, name: str) -> TraitItem:
        return self.items[fold(name)]

    def roots(self, names: Sequence[str]) -> Floats:
        """See `error_roots`."""
        variants = [self.item(name).variant for name in names]
        return error_roots(variants, self.compiled.parameters, self.common_errors)

    def form_of(self, name: str) -> object:
        """Equal for two items whose parameters mean the same."""
        design, item = self.item(name).design, self.item(name).variant.item
        slope = f"slope_{self.description.skill_names[0]}"
        names = [parameter.replace(slope, "slope", 1) for parameter in design.names]
        graded = design.model.graded and item.categories > 2
        return names, item.categories, item.q, item.steps, graded, design.model.slopes


def _refuse_other_models(compiled: Compiled, role: str) -> None:
    description = compiled.description
    faults = {
        "has skills or classes, and no continuous trait": not description.continuous,
        "has several traits": len(description.skills) > 1,
        "is a mixture": description.classes > 1,
        "has facets": description.facets,
        "has designs of your own": not takes_any_grid(description),
    }
    for fault, holds in faults.items():
        if holds:
            raise InputError(
                f"`gdmkit link` takes IRT models of one trait, and {role} {fault}. Link it with its "
                "responses, by `gdmkit fit --anchor`."
            )


class Calibrations:
    def __init__(self, new: Calibration, base: Calibration) -> None:
        self.new = new
        self.base = base
        self.fixed_unit = any(item.design.model.slopes == "unit" for item in new.items.values())

    def pairs(self, anchors: Sequence[str]) -> list[Pair]:
        return [Pair(self.new.item(name), self.base.item(name)) for name in anchors]

    def constants(self, method: str, anchors: Sequence[str]) -> Constants:
        return constants(method, self.pairs(anchors), self.base.population, self.fixed_unit)

    def has_errors(self, name: str) -> bool:
        return all(model.item(name).variant.item.errors for model in (self.new, self.base))

    def tests(self, anchors: Sequence[str]) -> pl.DataFrame:
        """The anchors' rows of drift.csv, by Wald's test of d = T v_new − v_base (Lord, 1980). Its covariance
        has the errors of both calibrations, and that of the link which they give. The link is Haebara's, so
        that every method has the same anchors."""
        link = self.constants("haebara", anchors)
        of_new, of_base = self.new.roots(anchors), self.base.roots(anchors)
        of_link = np.hstack([link.in_new @ of_new, link.in_base @ of_base])
        thetas, weights = self.new.population
        thetas = link.line.slope * thetas + link.line.intercept
        rows = []
        start = 0
        for name, (new, base) in zip(anchors, self.pairs(anchors), strict=True):
            block = slice(start, start + len(new.values))
            start = block.stop
            rescaled = new.rescaled(link.line)
            gaps = new.chances(rescaled, thetas) - base.chances(base.values, thetas)
            gaps = gaps @ shares_of_highest(new.design.categories)
            test = UNTESTED
            if self.has_errors(name) and len(anchors) > 1:
                roots = np.hstack([new.rescaling(link.line) @ of_new[block], -of_base[block]])
                roots += new.in_constants(link.line) @ of_link
                standardised = whitener(roots @ roots.T) @ (rescaled - base.values)
                test = ChiSquare(float(standardised @ standardised), len(standardised))
            rows.append(ItemTest(float(weights @ np.abs(gaps)), float(weights @ gaps), test))
        return table_of_tests(
            [pl.Series("item", anchors)], rows, ALPHA, MIN_EFFECT, passing=len(self.new.items) - len(anchors)
        )
