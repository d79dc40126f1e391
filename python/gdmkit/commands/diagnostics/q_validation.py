"""PVAF (de la Torre and Chiu, 2016): how much of an item's variance each possible Q row accounts for.

With π the distribution and p_c the item's observed rate in profile c, a row q has the variance

    ς²(q) = Σ over the cells l of q of π_l (p_l − p̄)²,    PVAF(q) = ς²(q) / ς²(all skills).

The suggestion is the fewest skills whose PVAF exceeds the threshold. Chance alone adds to every variance,
so a row changes only as far as the tests of `q_evidence` bear it out."""

from collections import Counter
from math import prod
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gdmkit.base.engine import Floats
from gdmkit.base.findings import Finding, look
from gdmkit.commands.diagnostics.cells import shares_of_highest
from gdmkit.commands.diagnostics.counts import Counts
from gdmkit.commands.diagnostics.population import Population
from gdmkit.commands.diagnostics.q_evidence import Evidence, Sums, gather
from gdmkit.commands.diagnostics.testing import FEWEST, UnavailableError, ratio

_MARGINS = 3**15
"""The most cells of all the candidate rows together: fifteen skills of two levels."""
_SCHEMA = pl.Schema(
    dict.fromkeys(("item", "current", "suggested"), pl.String())
    | {"pvaf": pl.Float64(), "changed": pl.Boolean(), "current_pvaf": pl.Float64()}
)
NO_SUGGESTIONS = pl.DataFrame(schema=_SCHEMA)

Skills = NDArray[np.bool_]


class Suggestion(NamedTuple):
    q: list[float]
    pvaf: float | None = None
    current_pvaf: float | None = None


def _margins(table: Floats) -> Floats:
    """The table with a further first level on each axis, which holds the sum over that axis."""
    for axis in reversed(range(table.ndim)):
        table = np.concatenate([table.sum(axis=axis, keepdims=True), table], axis=axis)
    return table


def _variances(weights: Floats, deviations: Floats) -> Floats:
    """For each set of skills, the variance across its cells. `weights` are already margins."""
    parts = ratio(_margins(deviations) ** 2, weights)
    for axis in range(parts.ndim):
        whole, levels = np.split(parts, [1], axis=axis)
        parts = np.concatenate([whole, levels.sum(axis=axis, keepdims=True)], axis=axis)
    return parts.ravel()


def _place(skills: Skills) -> int:
    """A row's place among all the rows."""
    return int(np.ravel_multi_index(tuple(skills), [2] * len(skills)))


class Validation:
    """Takes each response column's counts under the strata's priors. The ratings of one item are pooled."""

    def __init__(self, population: Population, threshold: float) -> None:
        compiled = population.compiled
        shape = compiled.lattice.shape
        if len(shape) < 2:
            raise UnavailableError("A model with fewer than two skills has no Q-matrix to validate.")
        if any(len(item.distinct_rows) > 1 for item in compiled.description.items):
            raise UnavailableError(
                "PVAF suggests a Q row for an item, and these items have one for each step."
            )
        if prod(levels + 1 for levels in shape) > _MARGINS:
            raise UnavailableError(
                "PVAF tries every possible Q row, which is done for up to 15 skills of two levels."
            )
        self._population = population
        self._threshold = threshold
        self._left = Counter(slot.variant.item.name for slot in compiled.slots if slot.variant.group is None)
        self._unfinished: dict[str, Floats] = {}
        self._current: dict[str, Suggestion] = {}
        self._disputed: dict[str, tuple[Floats, Sums]] = {}
        """The items whose rows PVAF alone would change, with the PVAF of every row."""
        self._prior = self._over_skills(population.curves.priors[-1])
        self._weights = _margins(self._prior)
        self._rows = np.indices([2] * len(shape)).reshape(len(shape), -1).T.astype(bool)
        self._sizes = self._rows.sum(axis=1)

    def _over_skills(self, by_profile: Floats) -> Floats:
        summed: Floats = by_profile.reshape(-1, *self._population.compiled.lattice.shape).sum(axis=0)
        return summed

    def add(self, counts: Counts) -> None:
        item = self._population.compiled.slots[counts.slot].variant.item
        observed = counts.observed.sum(axis=0)
        expected = counts.expected.sum(axis=0)
        shares = shares_of_highest(len(observed))
        examinees = observed.sum(axis=0)
        variances = shares**2 @ expected - ratio((shares @ expected) ** 2, examinees)
        of_column = Sums(examinees, shares @ observed, shares @ (observed - expected), variances)
        pooled = self._unfinished.pop(item.name, 0) + np.array(of_column)
        self._left[item.name] -= 1
        if self._left[item.name]:
            self._unfinished[item.name] = pooled
            return
        needed = np.array(item.q) != 0
        pvaf = self._pvaf(needed, Sums(*pooled))
        if pvaf is None:
            self._current[item.name] = Suggestion(item.q)
            return
        self._current[item.name] = _suggestion(item.q, needed, pvaf)
        if (self._fewest(pvaf, needed, np.ones_like(needed)) != needed).any():
            self._disputed[item.name] = pvaf, Sums(*pooled)

    def _pvaf(self, needed: Skills, sums: Sums) -> Floats | None:
        """That of every row, if the item varies."""
        examinees = self._over_skills(sums.examinees)
        if round(examinees.sum()) < FEWEST:
            return None
        weights = self._prior * (examinees > 0)
        rates = ratio(self._over_skills(sums.points), examinees)
        mean = ratio((weights * rates).sum(), weights.sum())
        variances = _variances(self._weights, weights * (rates - mean))
        # An item that needs no skill still varies by chance, and a share of that says nothing.
        noise = (np.count_nonzero(weights) - 1) * mean * (1 - mean) / examinees.sum()
        if variances[-1] <= (1e-12 if needed.any() else max(4 * noise, 1e-12)):
            return None
        shares: Floats = variances / variances[-1]
        return shares

    def _fewest(self, pvaf: Floats, needed: Skills, allowed: Skills) -> Skills:
        """The fewest of the allowed skills whose PVAF exceeds the threshold, or else the present row."""
        passing = np.flatnonzero((pvaf > self._threshold) & ~self._rows[:, ~allowed].any(axis=1))
        if not len(passing):
            return needed
        # Under a hierarchy several rows may tie, and then the present one stays.
        rank = np.lexsort((passing != _place(needed), -pvaf[passing].round(10), self._sizes[passing]))
        skills: Skills = self._rows[passing[rank[0]]]
        return skills

    def _borne_out(self, needed: Skills, pvaf: Floats, evidence: Evidence, alpha: float) -> Skills:
        q = np.array([item.q for item in self._population.compiled.description.items])
        # Bonferroni's level, over a test for each item and one for each skill that it lacks.
        level = alpha / (len(q) + np.count_nonzero(q == 0))
        allowed = needed.copy()
        allowed[[k for k, p in evidence.missing_p.items() if p < level]] = True
        # The variance that the other skills add is chance, so it is left out of the whole.
        skills = self._fewest(ratio(pvaf, pvaf[_place(allowed)]), needed, allowed)
        if (allowed != needed).any() or evidence.misfit_p < level:
            return skills if (skills != needed).any() else self._fewest(pvaf, needed, allowed)
        dropped = ~skills[needed]
        if dropped.any() and evidence.idle(dropped, self._threshold, alpha, int(np.count_nonzero(q))):
            return skills
        return needed

    def tables(self, alpha: float) -> tuple[pl.DataFrame, pl.DataFrame]:
        """q_validation.csv and q_suggested.csv."""
        description = self._population.compiled.description
        evidence = gather(self._population, {name: sums for name, (_, sums) in self._disputed.items()})
        rows, entries = [], []
        for item in description.items:
            best = self._current[item.name]
            if item.name in evidence:
                pvaf, _ = self._disputed[item.name]
                skills = self._borne_out(np.array(item.q) != 0, pvaf, evidence[item.name], alpha)
                best = _suggestion(item.q, skills, pvaf)
            rows.append(
                (item.name, _text(item.q), _text(best.q), best.pvaf, best.q != item.q, best.current_pvaf)
            )
            entries.append(best.q)
        q = np.array(entries) + 0.0
        q = q.astype(np.int64) if (q == q.round()).all() else q
        heading = "item" if "item" not in map(str.lower, description.skill_names) else "item name"
        names = [item.name for item in description.items]
        suggested = pl.DataFrame({heading: names} | dict(zip(description.skill_names, q.T, strict=True)))
        return pl.DataFrame(rows, _SCHEMA, orient="row"), suggested


def unneeded_skills(suggested: pl.DataFrame) -> list[Finding]:
    findings = []
    for skill in suggested.columns[1:]:
        if (suggested[skill] == 0).all():
            text = (
                f"No item of the suggested Q-matrix needs {skill!r}. Drop that skill before fitting with it."
            )
            findings.append(look("skill_not_needed", text, [skill]))
    return findings


def _suggestion(q: list[float], skills: Skills, pvaf: Floats) -> Suggestion:
    row = [(entry or 1.0) * kept for entry, kept in zip(q, skills.tolist(), strict=True)]
    return Suggestion(row, min(float(pvaf[_place(skills)]), 1), min(float(pvaf[_place(np.array(q) != 0)]), 1))


def _text(row: list[float]) -> str:
    return " ".join(f"{entry:zg}" for entry in row)
