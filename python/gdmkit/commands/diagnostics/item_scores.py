"""The score of each item's parameters in each group, free of the group's distribution of profiles.

For an examinee let s be the gradient of the log-likelihood for the item's parameters, and u the posterior
mean of `Population.directions` less its prior mean. With B the regression of s on u in the stratum,

    t = s − B u.

The likelihood is linear in the profiles' probabilities. So the mean of t is 0 in every group whose
distribution differs from the stratum's along those directions, however far (Neyman's C(α), 1959). No
group's own distribution is needed, and the choice of items may rest on earlier responses."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gdmkit.base import engine
from gdmkit.base.engine import Floats
from gdmkit.commands.diagnostics.counts import Counts
from gdmkit.commands.diagnostics.curves import Places, totals
from gdmkit.commands.diagnostics.population import PER_PARAMETER, Population
from gdmkit.commands.diagnostics.testing import FEWEST, whitener

_SAMPLE = 10_000
"""Variances come from a sample that leaves each item this many examinees in each group."""
_RARE = 0.01
"""A rarer score counts as this rare in the choice of directions, or an estimate at a bound would rule it."""


class Scores(NamedTuple):
    """One slot's sums, for the G groups that answered it and its d tested directions. The directions are
    scaled so that one examinee of unit weight adds at most about the identity to a variance."""

    groups: Places
    examinees: Floats
    """G: the effective sample."""
    design_effects: Floats
    score: Floats
    """G × d: Σ w t."""
    variance: Floats
    """G × d × d: Σ w² t tᵀ as the model expects it."""
    square: Floats
    """G × d × d: Σ w² t tᵀ as it was observed."""
    slopes: Floats
    """G × d × d: how the mean of `score` follows a change in the parameters."""

    def of(self, chosen: NDArray[np.bool_]) -> "Scores":
        """Those of some of the groups."""
        return Scores._make(by_group[chosen] for by_group in self)


def _derivatives(population: Population, slot: int) -> Floats:
    """Of the probabilities: scores × tested directions × cells. The directions span the item's own
    parameters, less the slopes that the model sets to 1."""
    curves = population.curves
    design = curves.designs[slot]
    p = curves.by_cell[slot][:, None]
    tested = design.intercepts if design.model.slopes == "unit" else range(len(design.names))
    columns = [latent * design.regressors.shape[2] + at for latent in range(design.classes) for at in tested]
    gradients = curves.derivatives(slot)[:, columns] / np.maximum(p, _RARE)
    gradients -= (p * gradients).sum(axis=0)
    cells = curves.cell_weights(slot)
    # What one examinee of each kind could add, whatever the score.
    most = np.einsum("xac,xbc->ab", gradients * cells, gradients) * len(columns) / (len(p) - 1)
    scales = np.sqrt(most.diagonal()).clip(1e-100)
    derivatives: Floats = (whitener(most / scales / scales[:, None], 1e-12) / scales) @ (p * gradients)
    return derivatives


class ItemScores:
    """Takes each response column's counts under the strata's priors."""

    def __init__(self, population: Population) -> None:
        self._population = population
        slots = len(population.curves.designs)
        self.derivatives = [_derivatives(population, slot) for slot in range(slots)]
        self.cell_examinees: dict[int, Floats] = {}
        """For each slot, the weight in each cell of those who answered it."""
        self.everybody = np.zeros_like(population.priors)
        self._gradients: dict[int, Floats] = {}
        self._examinees = np.zeros((slots, len(population.priors)))

    def add(self, counts: Counts) -> None:
        curves = self._population.curves
        self.everybody = counts.everybody
        for slot, by_profile in counts.by_slot.items():
            p = curves.by_cell[slot]
            observed = totals(by_profile, curves.cells(slot), p.shape[1])
            scaled = observed / np.maximum(p, 1e-100)
            self._gradients[slot] = np.einsum("gxc,xdc->gd", scaled, self.derivatives[slot])
            self._examinees[slot] = observed.sum(axis=(1, 2))
            self.cell_examinees[slot] = observed.sum(axis=(0, 1))

    def _products(self, directions: Floats) -> tuple[Places, list[Floats]]:
        """The groups, and the engine's sums for each slot and last for the directions, each by group."""
        population = self._population
        smallest = np.min(self._examinees, where=self._examinees >= FEWEST / 2, initial=10**9)
        products = engine.item_products(
            population.evaluated,
            population.sample.responses,
            min(1.0, _SAMPLE / round(smallest)) if smallest < 10**9 else 1.0,
            [derivatives.ravel() for derivatives in self.derivatives],
            directions.ravel(),
        )
        groups = sorted(products)
        widths = np.array([derivatives.shape[1] for derivatives in self.derivatives])
        ends = np.cumsum(widths * (3 * widths + 2 * directions.shape[1]))
        return np.array(groups), np.split(np.array([products.pop(group) for group in groups]), ends, axis=1)

    def _bases(self, groups: Places, products: Floats) -> Floats:
        """G × k × (1 + k): from a constant and the directions to u, orthonormal in the group's stratum."""
        population = self._population
        count = population.directions.shape[1]
        bases = np.zeros((len(groups), count, count + 1))
        for stratum in population.strata:
            members = np.isin(groups, stratum.groups)
            # Without the regression the tests only err towards not flagging.
            if population.examinees[stratum.groups].sum() < PER_PARAMETER * count * population.design_effect:
                continue
            centring = np.column_stack([-stratum.prior @ population.directions, np.eye(count)])
            moments = products[members].sum(axis=0)
            covariance = centring @ moments @ centring.T
            # A function that the examinees do not differ in leaves only rounding error.
            if covariance.trace() > 1e-6 * moments[0, 0]:
                rows = whitener(covariance, 1e-7) @ centring
                bases[members, : len(rows)] = rows
        return bases

    def by_slot(self) -> Iterator[Scores]:
        population = self._population
        directions = np.column_stack([np.ones(population.compiled.profiles), population.directions])
        count = directions.shape[1]
        groups, (*of_slots, of_directions) = self._products(directions)
        of_directions = of_directions.reshape(len(groups), 2, count, count)
        bases = self._bases(groups, of_directions[:, 0])
        u = np.matvec(bases, self.everybody[groups] @ directions)
        uu, uu_squared = (bases @ of_directions[:, power] @ bases.mT for power in range(2))
        pools = [np.isin(groups, pool) for pool in population.pools]
        for slot, sums in enumerate(of_slots):
            width = self.derivatives[slot].shape[1]
            ss, ss_squared, seen = (
                sums[:, : 3 * width**2].reshape(len(groups), 3, width, width).swapaxes(0, 1)
            )
            crossed = sums[:, 3 * width**2 :].reshape(len(groups), 2, width, count).swapaxes(0, 1)
            su, su_squared = crossed @ bases.mT
            examinees = self._examinees[slot, groups]
            answered = examinees > 0
            regression = su.copy()
            for pool in pools:
                regression[pool] = su[pool].sum(axis=0)
                # The groups that were not given the item would dilute it.
                if not answered[pool].all():
                    rows = whitener(uu[pool & answered].sum(axis=0), 1e-7)
                    regression[pool] = regression[pool] @ rows.T @ rows
            shared = regression @ su_squared.mT
            absorbed = shared + shared.mT - regression @ uu_squared @ regression.mT
            design_effects = population.design_effects[groups]
            scores = Scores(
                groups=groups,
                examinees=examinees / design_effects,
                design_effects=design_effects,
                score=self._gradients[slot][groups] - np.matvec(regression, u),
                variance=ss_squared - absorbed,
                square=seen - absorbed,
                slopes=ss - regression @ su.mT,
            )
            yield scores.of(answered)
