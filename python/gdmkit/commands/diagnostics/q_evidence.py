"""Whether the responses speak against an item's Q row by more than chance.

All three tests take the item's residuals x − E x, in shares of the highest score, summed with posterior
weights over the cells of its row. The sums are the scores of a change in each cell's log odds.

- A skill is missing if the cells, split by that skill, differ: a score test with the whole cells free.
- The row is wrong as it stands if the whole cells misfit, as when DINA asks for a skill too many.
- Skills are idle if they show no effect, and the variance between the cells that goes with them is
  surely under the share that PVAF lets go."""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gdmkit.base import engine
from gdmkit.base.engine import Floats
from gdmkit.commands.diagnostics.cells import quantiles
from gdmkit.commands.diagnostics.curves import Places, totals
from gdmkit.commands.diagnostics.population import Population
from gdmkit.commands.diagnostics.testing import ratio, score_test

_BANDS = 4
"""A skill with more levels is cut into so many bands."""
_CELLS = 64
"""A row with more cells is not tested."""
_SAMPLE = 4000
"""Variances come from a sample that leaves each item this many examinees."""


class Sums(NamedTuple):
    """An item's, over those who answered it, by profile or by cell. Points are shares of the highest."""

    examinees: Floats
    points: Floats
    residuals: Floats
    variances: Floats
    """Those of the residuals, were the profiles known."""


class Evidence(NamedTuple):
    """One item's, in units of the effective sample."""

    bands: Places
    """Cells × the skills of the row: each cell's band."""
    prior: Floats
    sums: Sums
    variance: Floats
    """Cells × cells: that of the residuals."""
    missing_p: dict[int, float]
    """For each skill outside the row."""
    misfit_p: float

    def idle(self, dropped: NDArray[np.bool_], pvaf: float, alpha: float, entries: int) -> bool:
        """Whether some of the row's skills can go. The bound is Bonferroni's over the entries of Q."""
        sums = self.sums
        rates = ratio(sums.points, sums.examinees)
        kept = self.bands[:, ~dropped]
        alike = (kept[:, None] == kept).all(axis=2) * self.prior
        contrasts = np.sqrt(self.prior)[:, None] * (
            np.eye(len(rates)) - ratio(alike, alike.sum(axis=1)[:, None])
        )
        lost = np.sum((contrasts @ rates) ** 2)
        between = self.prior @ (rates - self.prior @ rates) ** 2
        # By the delta method from log odds, with one examinee added so that no rate is certain.
        slopes = contrasts * (sums.variances + 1) / (sums.examinees + 2)
        noise = np.linalg.eigvalsh(slopes @ np.linalg.solve(self.variance + np.eye(len(rates)), slopes.T))
        if noise[-1] < 1e-15:
            return True
        scale = noise @ noise / noise.sum()
        if engine.chi_square_sf(lost / scale, noise.sum() / scale) < alpha:
            return False
        most = (lost**0.5 + NormalDist().inv_cdf(1 - alpha / entries) * noise[-1] ** 0.5) ** 2
        return bool(most < (1 - pvaf) * between)


def _bands(population: Population) -> list[Places]:
    """For each skill, its band in each profile."""
    lattice = population.compiled.lattice
    profiles = np.arange(population.compiled.profiles)
    bands = []
    for k, count in enumerate(lattice.shape):
        levels = lattice.level(k, profiles)
        if count > _BANDS:
            edges = quantiles(
                levels.astype(float), population.curves.priors[-1], np.arange(1, _BANDS) / _BANDS
            )
            levels = edges.searchsorted(levels)
        bands.append(levels.astype(np.intp))
    return bands


def gather(population: Population, by_profile: dict[str, Sums]) -> dict[str, Evidence]:
    """The evidence on some items. The ratings of one item are pooled."""
    compiled = population.compiled
    bands = _bands(population)
    counts = [int(of_skill.max()) + 1 for of_skill in bands]
    slots: dict[str, list[int]] = {}
    for number, slot in enumerate(compiled.slots):
        if slot.variant.item.name in by_profile:
            slots.setdefault(slot.variant.item.name, []).append(number)
    skills = {
        name: np.flatnonzero(compiled.slots[of_item[0]].variant.item.q) for name, of_item in slots.items()
    }

    cells = [np.empty(0, np.uint32)] * len(compiled.slots)
    for name in list(slots):
        if np.prod([counts[k] for k in skills[name]]) > _CELLS:
            del slots[name]
            continue
        places = np.zeros(compiled.profiles, np.intp)
        for k in skills[name]:
            places = places * counts[k] + bands[k]
        for number in slots[name]:
            cells[number] = places.astype(np.uint32)
    if not slots:
        return {}

    fewest = min(by_profile[name].examinees.sum() for name in slots)
    levels = [of_skill.astype(np.uint32) for of_skill in bands]
    share = min(1.0, _SAMPLE / round(fewest))
    flat = engine.split_variances(population.evaluated, population.sample.responses, share, cells, levels)
    sides = np.array([(int(places.max()) + 1) * max(counts) if len(places) else 0 for places in cells])
    variances = np.split(flat, np.cumsum(len(bands) * sides**2))

    evidence = {}
    unit = population.design_effect
    for name, of_item in slots.items():
        side = sides[of_item[0]]
        sums = np.array(by_profile[name]) / unit
        squares = np.sum([variances[number] for number in of_item], axis=0) / unit**2
        squares = squares.reshape(len(bands), side, side)
        inflation = population.inflation(of_item[0], sums[0].sum())
        places = cells[of_item[0]].astype(np.intp)
        whole = np.eye(side // max(counts)).repeat(max(counts), axis=0)
        missing_p = {}
        for k in np.setdiff1d(np.arange(len(bands)), skills[name]).tolist():
            residuals = totals(sums[2], places * max(counts) + bands[k], side) / np.sqrt(inflation)
            missing_p[k] = score_test(residuals, squares[k], np.eye(side), whole).p
        by_cell = Sums(*totals(sums, places, whole.shape[1]))
        variance = whole.T @ squares[0] @ whole
        shape = [counts[k] for k in skills[name]]
        evidence[name] = Evidence(
            bands=np.indices(shape).reshape(len(shape), len(variance)).T,
            prior=totals(population.curves.priors[-1], places, len(variance)),
            sums=by_cell,
            variance=variance / inflation,
            missing_p=missing_p,
            misfit_p=score_test(by_cell.residuals / np.sqrt(inflation), variance, np.eye(len(variance))).p,
        )
    return evidence
