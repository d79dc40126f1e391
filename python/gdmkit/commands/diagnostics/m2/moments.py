"""The model's margins in one stratum, with their derivatives and their covariance.

Items are independent given the profile c, so with T_ac the probability of score a, a margin is
m_ab = Σ_c π_c T_ac T_bc. One examinee's covariance of two margins is the probability of all their scores
together, less m m′. With gaps it is scaled by n_both / (n n′), where n_both answered the items of both."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from gdmkit.base.engine import Floats
from gdmkit.commands.diagnostics.m2.chosen import NO_SCORE, Chosen
from gdmkit.commands.diagnostics.m2.solving import PANEL, Columns, orthonormal
from gdmkit.commands.diagnostics.population import Population, Stratum

_PATTERNS = 512
"""The patterns of gaps that are multiplied at a time."""


class MarginModel:
    """What the strata share. Profiles are one of each equivalence class."""

    def __init__(self, population: Population) -> None:
        self.population = population
        self.curves = population.curves
        self.saturated = not population.compiled.family.names
        self.table = np.vstack([self.curves.table(self.curves.distinct), np.ones(len(self.curves.distinct))])
        """All the slots' scores and a row of ones × profiles."""

    @cached_property
    def slopes(self) -> list[Floats]:
        """For each slot, the derivatives of its probabilities: scores × parameters × profiles."""
        curves = self.curves
        slots = range(len(curves.designs))
        return [curves.derivatives(slot)[..., curves.cells(slot)[curves.distinct]] for slot in slots]

    @cached_property
    def _held(self) -> tuple[NDArray[np.intp], Floats]:
        """The item parameters that are not fixed, and a basis of the changes that equalities forbid."""
        compiled = self.population.compiled
        size = len(compiled.items.values)
        free = np.flatnonzero((compiled.lower < compiled.upper)[:size])
        rows = np.zeros((len(compiled.items.equalities), size))
        for row, (terms, _) in zip(rows, compiled.items.equalities, strict=True):
            np.add.at(row, *map(list, zip(*terms, strict=True)))
        return free, orthonormal(rows[:, free].T)

    def allowed(self, derivatives: Floats) -> Floats:
        """Turns derivatives for all the item parameters into those for the changes that are allowed."""
        free, forbidden = self._held
        columns = derivatives if len(free) == derivatives.shape[1] else derivatives[:, free]
        if forbidden.size:
            return columns - columns @ forbidden @ forbidden.T
        return columns

    def prior_derivatives(self, groups: list[int]) -> Floats:
        """Profiles × the free parameters of a parametric distribution, by central differences. Several
        groups move together, and the derivatives are those of their mixture."""
        compiled = self.population.compiled
        parameters = compiled.parameters
        inside = np.minimum(parameters - compiled.lower, compiled.upper - parameters) > 1e-5
        count = compiled.proportions(1).start - compiled.proportions(0).start
        sums = np.zeros((count, compiled.profiles))
        for group in groups:
            first = compiled.proportions(group).start
            for at in np.flatnonzero(inside[first : first + count]).tolist():
                step = np.zeros(len(parameters))
                step[first + at] = 1e-6
                above, below = (compiled.engine.prior(parameters + sign * step, group) for sign in (1, -1))
                sums[at] += self.population.examinees[group] * (above - below)
        return np.column_stack([self.curves.merged(row) for row in sums])


class Moments:
    """e, Δ and Σ of one stratum. The rows of e and Δ are multiplied by √n, so that Σ is one examinee's."""

    def __init__(self, model: MarginModel, stratum: Stratum, chosen: Chosen) -> None:
        self._model = model
        self._stratum = stratum
        self._chosen = chosen
        self._prior = model.curves.merged(stratum.prior)
        self._centred = model.table[chosen.scores[0]] * model.table[chosen.scores[1]]
        """Margins × profiles: each margin in the profile, less the stratum's."""
        self._implied = self._centred @ self._prior
        self._centred -= self._implied[:, None]

    def _with_slot(self, slot: int) -> tuple[NDArray[np.intp], ...]:
        """The margins that hold a slot, its score in each, their other scores, and the slots of those."""
        chosen = self._chosen
        rows = np.flatnonzero((chosen.slots == slot).any(axis=0))
        side = (chosen.slots[0, rows] != slot).astype(int)
        return rows, chosen.scores[side, rows], chosen.scores[1 - side, rows], chosen.slots[1 - side, rows]

    def columns(self, scales: Floats | float = 1.0) -> Columns:
        model = self._model
        compiled = model.population.compiled
        by_parameter = np.zeros((len(compiled.items.values), len(self._implied)))
        for slot in np.unique(self._chosen.slots).tolist():
            rows, scores, others, _ = self._with_slot(slot)
            slopes = model.slopes[slot][scores - model.curves.starts[slot]]
            parts = np.matvec(slopes, model.table[others] * self._prior)
            for index, part in zip(compiled.slots[slot].indices, parts.T, strict=True):
                by_parameter[index, rows] += part
        distribution = self._centred
        if not model.saturated:
            distribution = distribution @ model.prior_derivatives(self._stratum.groups)
        roots = np.sqrt(self._chosen.examinees) * scales
        by_parameter *= roots
        residuals = self._chosen.observed - self._implied
        return Columns(distribution * roots[:, None], model.allowed(by_parameter.T), residuals * roots)

    def covariance(self, answered: NDArray[np.bool_], weights: Floats) -> list[Floats]:
        """Σ, in panels. `answered` is slots × patterns of gaps, and `weights` their squared weights."""
        table = self._model.table
        spans = [slice(first, first + PANEL) for first in range(0, len(self._implied), PANEL)]
        panels = [(self._centred[rows] * self._prior) @ self._centred[: rows.stop].T for rows in spans]
        # Margins that share an item are not independent given the profile.
        for slot in np.unique(self._chosen.slots).tolist():
            margins, scores, others, partners = self._with_slot(slot)
            compatible = (scores[:, None] == scores) & (partners[:, None] != partners)
            together = (table[others] * table[scores] * self._prior) @ table[others].T * compatible
            implied = self._implied[margins]
            block = together + np.diag(implied) - np.outer(implied, implied)
            for rows, panel in zip(spans, panels, strict=True):
                start, stop = margins.searchsorted([rows.start, rows.stop])
                panel[margins[start:stop, None] - rows.start, margins[:stop]] = block[start:stop, :stop]
        if len(weights) > 1:
            sums = ((answered * weights) @ answered.T)[*self._chosen.slots]
            scales = 1 / np.sqrt(sums.clip(1e-100))
            for rows, panel in zip(spans, panels, strict=True):
                overlap = self._overlap(rows, answered, weights)
                overlap *= scales[rows, None]
                overlap *= scales[: rows.stop]
                np.fill_diagonal(overlap[:, rows], 1)
                panel *= overlap
        return panels

    def _overlap(self, rows: slice, answered: NDArray[np.bool_], weights: Floats) -> Floats:
        """n_both, for a panel."""
        first, second = self._chosen.slots[:, : rows.stop]
        overlap = np.zeros((len(first[rows]), len(first)))
        for start in range(0, len(weights), _PATTERNS):
            some = answered[:, start : start + _PATTERNS]
            both = (some[first] & some[second]).astype(float)
            overlap += (both[rows] * weights[start : start + _PATTERNS]) @ both.T
        return overlap

    def without_gaps(self) -> tuple[Callable[[Floats], Floats], Columns]:
        """The product of Σ with a vector, and the columns, both scaled to bring Σ near the identity.

        Σ u is the covariance of the margins with f = Σ u_a x_a + Σ u_ab x_a x_b. Given the profile, and
        with residuals r = x − T, f is a constant, a part Σ g_a r_a, and a part Σ u_ab r_a r_b. The three
        are uncorrelated, so each gives a term that costs scores² × profiles."""
        chosen = self._chosen
        prior = self._prior
        singles = np.count_nonzero(chosen.scores[1] == NO_SCORE)
        kept = chosen.scores[0, :singles]
        a, b = kept.searchsorted(chosen.scores[:, singles:])
        table = self._model.table[kept]
        same_item = (chosen.slots[0, :singles, None] == chosen.slots[0, :singles]).astype(float)
        left, right = np.nonzero(same_item)
        within = table[left] * ((left == right)[:, None] - table[right])
        fourth_moments = (within * prior) @ within.T
        firsts = left.searchsorted(np.arange(singles))

        variances = within[left == right].clip(1e-3)
        diagonal = [variances @ prior / singles, ((variances * prior) @ variances.T)[a, b]]
        scales = 1 / np.sqrt(np.concatenate(diagonal))

        def times(vector: Floats) -> Floats:
            u = vector * scales
            square = np.zeros((singles, singles))
            square[a, b] = u[singles:]
            square[b, a] = u[singles:]
            g = u[:singles, None] + square @ table
            linear = table * (g - same_item @ (table * g)) * prior
            crossed = linear @ table.T
            quadratic = fourth_moments * square[np.ix_(right, right)]
            quadratic = np.add.reduceat(np.add.reduceat(quadratic, firsts, axis=0), firsts, axis=1)
            given = np.concatenate([linear.sum(axis=1), (crossed + crossed.T + quadratic)[a, b]])
            product: Floats = scales * (given + self._centred @ (u @ self._centred * prior))
            return product

        return times, self.columns(scales)
