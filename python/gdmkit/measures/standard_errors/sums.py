"""The passes over the examinees: whom they take, how finely, and what they give."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gdmkit.base import engine
from gdmkit.base.engine import Floats
from gdmkit.data.cohort import Cohort, Sample
from gdmkit.data.psus import psu_codes, psus_by_group
from gdmkit.design.scoring import engine_rule
from gdmkit.measures.indices import targets_of
from gdmkit.measures.standard_errors import directions as ways
from gdmkit.measures.standard_errors.arrow import Arrow, Layout
from gdmkit.measures.standard_errors.conditional import add_diagonals, add_precisions
from gdmkit.measures.standard_errors.directions import Directions
from gdmkit.measures.standard_errors.meat import BlockTotals, PsuMeat

MOST_ITEM_PARAMETERS = 4096
"""The cost of the inverse grows as their cube: at this many it is about half a minute."""
MOST_ENTRIES = 50_000_000
"""In all the groups' blocks of one matrix."""
_MOST_MIXED = 1500
"""The most directions, of all the groups together, that examinees of unknown group inform."""
_MOST_PSU_ENTRIES = 1 << 24

FEWEST_SAMPLED = 30_000
_SAMPLED_PER_PARAMETER = 80
_SAMPLED_PER_ITEM = 20_000
_SAMPLED_PER_GROUP = 4_000
_SAMPLED_PER_TERM = 1_000
"""Of those whom a regression's term sets apart, such as a rare level's."""

_EXACT_POSTERIORS = 1_000_000
"""With no more response patterns × profiles than this, the scores come from whole posteriors."""
_MANY_PATTERNS = 100_000
"""Over more, the noise of a coarser thinning averages out."""
_POINTS = 2_000_000
_MULTIPLICATIONS = 3e10
"""The posteriors' covariances may have this many steps in all, or as many as this work pays for."""
_FEWEST_POINTS = 8

_CUBES = 40
_SQUARES = 17
_OF_PROFILES = 50
"""Measured: the multiplications ÷ the item parameters cubed, and the most arrays of each size alive."""


class Cost(NamedTuple):
    multiplications: float
    memory: float
    """In bytes."""


class Sums(NamedTuple):
    share: float
    """Of the examinees, that they were taken from."""
    products: Arrow
    """Σ w v vᵀ, where v holds an examinee's scores and terms."""
    squared_products: Arrow
    """Σ w² v vᵀ."""
    observed: Arrow
    """Minus the Hessian. Its rows for the terms are those of `products`."""
    totals: dict[int, Floats]
    """By group, the sums of its terms."""
    gradients: dict[int, Floats]
    """By group, those × the item parameters and then its directions."""


@dataclass(frozen=True)
class Passes:
    cohort: Cohort
    parameters: Floats
    estimated: bool = True
    """If not, the parameters are given, and only the indices' terms are summed."""

    @cached_property
    def columns(self) -> list[int | None]:
        """For each place in the parameter vector, its column if it is a free item parameter."""
        compiled = self.cohort.compiled
        free = (compiled.lower < compiled.upper) & self.estimated
        free[len(compiled.items.values) :] = False
        return [
            column if is_free else None
            for column, is_free in zip((free.cumsum() - 1).tolist(), free, strict=True)
        ]

    @cached_property
    def items(self) -> int:
        return len(self.columns) - self.columns.count(None)

    @cached_property
    def terms(self) -> int:
        """The weight, and then each target's totals but its last, which is that weight again."""
        return 1 + sum(target.parts.shape[2] - 1 for target in targets_of(self.cohort.compiled))

    @cached_property
    def priors(self) -> Floats:
        return self.cohort.compiled.priors(self.parameters)

    @cached_property
    def examinees(self) -> Floats:
        """Of each group, and last of unknown group."""
        census, names = self.cohort.census, self.cohort.compiled.description.group_names
        known = [census.examinees]
        if len(names) > 1:
            known = [round(census.groups[name].examinees) if name in census.groups else 0 for name in names]
        return np.array([*known, max(census.examinees - sum(known), 0)], dtype=float)

    @cached_property
    def directions(self) -> list[Directions]:
        """Of each group, and last of the unknown one."""
        compiled = self.cohort.compiled
        if not self.estimated:
            return [ways.no_directions(compiled)] * len(self.priors)
        known = ways.exact_directions(compiled, self.parameters, self.priors, self.examinees)
        if known is None or self._entries(known) > MOST_ENTRIES:
            known = ways.product_directions(compiled, self.priors)
        count = sum(map(len, known))
        mixed = (
            count + self.terms * len(known) <= _MOST_MIXED
            and count * compiled.profiles <= ways.MOST_TABULATED
        )
        if self.examinees[-1] and mixed:
            return [*known, ways.mixed_directions(compiled, known, self.priors)]
        return [*known, ways.no_directions(compiled)]

    def _entries(self, directions: list[Directions]) -> int:
        return sum((self.terms + len(d)) * (self.items + self.terms + len(d)) for d in directions)

    @property
    def affordable(self) -> bool:
        return self.items <= MOST_ITEM_PARAMETERS and self._entries(self.directions[:-1]) <= MOST_ENTRIES

    @property
    def rough_cost(self) -> Cost:
        """Of the errors, as far as it is known before the fit."""
        if self.items > MOST_ITEM_PARAMETERS:
            return Cost(0, 0)
        census = self.cohort.census
        enough = max(FEWEST_SAMPLED, _SAMPLED_PER_PARAMETER * self.items, _SAMPLED_PER_ITEM / self._answered)
        steps = min(enough, sum(census.rows)) * (1 + _FEWEST_POINTS)
        width = self._answered * self.items + self.terms
        return Cost(
            steps * width**2 / 2 + _CUBES * self.items**3,
            8.0 * (_SQUARES * self.items**2 + _OF_PROFILES * self.cohort.compiled.profiles),
        )

    @property
    def _answered(self) -> float:
        """The share of the items in a row."""
        census = self.cohort.census
        return census.responses_per_row / len(census.items)

    @cached_property
    def layout(self) -> Layout:
        return Layout(self.items, self.terms, [len(of_group) for of_group in self.directions])

    @cached_property
    def _whole_file(self) -> tuple[float, Floats]:
        """The number of response patterns, and each group's posterior totals."""
        patterns = self.cohort.patterns()
        totals = patterns.statistics(self.parameters)[1 : 1 + self.priors.size].reshape(self.priors.shape)
        shares = np.array([group.share for group in self.cohort.compiled.description.groups])
        of_unknown = shares[:, None] * self.priors[:-1] / np.maximum(self.priors[-1], 1e-300) * totals[-1]
        return patterns.count(), totals[:-1] + of_unknown

    def request(self, share: float = 1.0) -> engine.InformationRequest:
        compiled, census = self.cohort.compiled, self.cohort.census
        patterns = max(min(self._whole_file[0], share * census.examinees), 1)
        fine_step = 1 / 2048 if compiled.profiles <= 4096 and patterns <= _MANY_PATTERNS else 1 / 512
        if patterns * compiled.profiles <= _EXACT_POSTERIORS:
            fine_step = 1e-12
        tabulated = max(len(of_group) if of_group.indicators is None else 0 for of_group in self.directions)
        of_items = self.items - (compiled.items.coefficients.stop - compiled.items.coefficients.start)
        width = self._answered * max(of_items, 0) + self.terms + tabulated
        regression = compiled.description.regression
        points = max(min(_POINTS, _MULTIPLICATIONS / (width**2 / 2)) / patterns, _FEWEST_POINTS)
        # Under covariates the priors are thinned too, and the information is the small difference of
        # two spreads. So neither is thinned if all the profiles can be afforded.
        if compiled.description.conditional and compiled.profiles <= points:
            points = 1 / fine_step
        return engine.InformationRequest(
            parameters=self.parameters,
            columns=self.columns,
            directions=self.directions,
            rule=engine_rule(compiled.description),
            targets=[target.place for target in targets_of(compiled)],
            fine_step=fine_step,
            coarse_step=max(1 / points, fine_step),
            origins=regression.origins if regression and compiled.description.continuous else (),
        )

    def _shares(self, effort: float) -> Floats:
        """The share of each group that is enough. Few of them differ, since each takes a pass."""
        census = self.cohort.census
        counts = np.array([len(of_group) for of_group in self.directions])
        responses = census.counts.sum(axis=1) * census.examinees / sum(census.rows)
        enough = max(FEWEST_SAMPLED, _SAMPLED_PER_PARAMETER * (self.items + counts.max()))
        least = effort * max(enough / census.examinees, _SAMPLED_PER_ITEM / responses[responses > 0].min())
        description = self.cohort.compiled.description
        if description.regression and description.conditional and description.regression.rarest:
            least = max(least, effort * _SAMPLED_PER_TERM / description.regression.rarest)
        needed = effort * np.maximum(_SAMPLED_PER_GROUP, _SAMPLED_PER_PARAMETER * counts)
        doublings = np.ceil(np.log2(np.maximum(needed / np.maximum(self.examinees, 1) / least, 1)))
        shares = least * 2 ** np.where(self.examinees > 0, doublings, 0)
        return np.where(shares < 0.7, shares, 1.0)

    def sums(self, effort: float) -> Sums:
        """`effort` multiplies the size of a large file's sample."""
        layout, shares = self.layout, self._shares(effort)
        share = float(1 - (1 - shares) @ self.examinees / self.examinees.sum())
        observed, products = layout.zero(), layout.zero()
        squared = layout.zero() if self.cohort.census.weighted else products
        totals: dict[int, Floats] = {}
        gradients: dict[int, Floats] = {}
        own_terms = np.s_[self.items : self.items + self.terms]
        for of_shard in self.cohort.shards.gather(_information, self.request(share), shares):
            for derivatives, *cross_products in of_shard:
                for arrow, part in zip(
                    (observed, products, squared), (derivatives, *cross_products), strict=False
                ):
                    layout.add(arrow, *part)
                for group, matrix in derivatives[1].items():
                    totals[group] = totals.get(group, 0) + cross_products[0][1][group][0, own_terms]
                    gradients[group] = gradients.get(group, 0) + np.delete(
                        matrix[: self.terms], own_terms, axis=1
                    )
        observed.items[:] *= -1
        conditional = self.cohort.compiled.description.conditional
        for block, of_products in zip(observed.blocks, products.blocks, strict=True):
            block.border[:] *= -1
            block.border[: block.terms] = of_products.border[: block.terms]
            of_directions = -block.directions
            block.corner[:] = of_products.corner
            if conditional:
                block.directions[:] = of_directions
        if not conditional:
            self._add_curvature(observed)
        elif self.estimated and self.directions[0].indicators is not None:
            imagined = np.array([self._imagined(group) for group in range(len(self.priors))])
            add_diagonals(observed, layout, self.directions, self.cohort, self.parameters, imagined)
        elif self.estimated and self.cohort.compiled.description.continuous:
            add_precisions(observed, products, layout, self.directions, self.cohort.compiled, self.parameters)
        return Sums(share, products, squared, observed, totals, gradients)

    def _imagined(self, group: int) -> Floats:
        """The examinees that --prior adds to each profile."""
        compiled = self.cohort.compiled
        admissible = self.priors[group] > 0
        strength = 0 if compiled.family.engine_name == "normal" else compiled.description.constraints.prior
        return np.asarray(strength * admissible / admissible.sum())

    def _add_curvature(self, observed: Arrow) -> None:
        """Among a group's directions, minus the Hessian is the cross-products + Σ (expected − posterior
        total) f fᵀ over the profiles. In a saturated distribution that sum is 0 at the maximum, and what is
        left of it holds back the profiles that are still on their way to 0."""
        for group, directions in enumerate(self.directions[:-1]):
            if len(directions) and directions.kind != "products":
                totals = self._whole_file[1][group] + self._imagined(group)
                gaps = totals.sum() * self.priors[group] - totals
                if directions.indicators is not None:
                    signs = np.sign(np.bincount(directions.indicators, gaps, len(directions) + 1))
                    gaps *= np.append(signs[:-1], 0)[directions.indicators]
                self.layout.add_to_directions(observed, group, directions.products(gaps))

    def prior_information(self) -> Arrow | None:
        """A prior counts as data, in the bread and in the meat."""
        compiled = self.cohort.compiled
        strength = compiled.description.constraints.prior
        if not (self.estimated and (strength or compiled.items.penalties)):
            return None
        arrow = self.layout.zero()
        arrow.items[:] = engine.prior_information(compiled.engine, self.request(), strength)
        for group, directions in enumerate(self.directions[:-1]):
            if strength and directions.kind != "products":
                self.layout.add_to_directions(arrow, group, directions.products(self._imagined(group)))
        return arrow

    def psu_totals(self, labels: pl.Series) -> tuple[PsuMeat, dict[int, Floats]]:
        """The meat, and each group's sums of its terms. They are of everybody.

        Clusters that are too many to keep apart are dealt into some thousands, which adds no bias."""
        layout = self.layout
        width = self.items + self.terms + max(map(len, self.directions))
        groups_in_each = psus_by_group(self.cohort, labels).sum() / len(labels)
        count = int(min(len(labels), max(_MOST_PSU_ENTRIES / width / groups_in_each, 1000)))
        shards = self.cohort.shards.gather(_unit_totals, self.request(), labels, count)
        units, places = np.unique(np.concatenate([units for units, _ in shards]), return_inverse=True)
        summed = np.zeros((len(units), width))
        np.add.at(summed, places, np.vstack([totals for _, totals in shards]))
        groups, psus = np.divmod(units, count)
        items = np.zeros((count, self.items))
        np.add.at(items, psus, summed[:, : self.items])

        totals = {}
        rows: dict[int, list[tuple[NDArray[np.intp], Floats]]] = {}
        counting = summed[:, self.items] > 0
        for group in np.unique(groups[counting]).tolist():
            chosen = np.flatnonzero(counting & (groups == group))
            of_group = summed[chosen, self.items : self.items + len(layout.columns[group])]
            totals[group] = of_group[:, : self.terms].sum(axis=0)
            for block, widened in layout.by_block({group: of_group}).items():
                rows.setdefault(block, []).append((psus[chosen], widened))
        return PsuMeat(items, {block: _by_psu(parts) for block, parts in rows.items()}), totals


def _by_psu(parts: list[tuple[NDArray[np.intp], Floats]]) -> BlockTotals:
    psus = np.unique(np.concatenate([psus for psus, _ in parts]))
    totals = np.zeros((len(psus), parts[0][1].shape[1]))
    for present, rows in parts:
        totals[np.searchsorted(psus, present)] += rows
    return BlockTotals(psus, totals)


def _information(
    sample: Sample, request: engine.InformationRequest, shares: Floats
) -> list[list[tuple[Floats, dict[int, Floats]]]]:
    model = sample.compiled.engine
    if sample.groups is None or len(set(shares)) == 1:
        return [engine.information(model, request, sample.responses, shares[0])]
    frequencies = 1.0 if sample.frequencies is None else sample.frequencies
    parts = []
    for share in np.unique(shares):
        part = replace(sample, frequencies=frequencies * (shares[sample.groups] == share))
        parts.append(engine.information(model, request, part.responses, share))
    return parts


def _unit_totals(
    sample: Sample, request: engine.InformationRequest, labels: pl.Series, count: int
) -> tuple[NDArray[np.intp], Floats]:
    """A unit is the part of a cluster that lies in one group."""
    groups = 0 if sample.groups is None else sample.groups.astype(np.intp)
    units, places = np.unique(groups * count + psu_codes(sample, labels) % count, return_inverse=True)
    return units, engine.unit_totals(
        sample.compiled.engine, request, sample.responses, places.astype(np.uint32)
    )
