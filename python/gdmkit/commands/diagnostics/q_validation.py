"""PVAF: how much of an item's variance across the profiles each possible Q row accounts for."""

from collections import Counter
from math import prod
from typing import NamedTuple

import numpy as np
import polars as pl

from gdmkit.base.engine import Floats
from gdmkit.base.findings import Finding, look
from gdmkit.commands.diagnostics.counts import Counts
from gdmkit.commands.diagnostics.curves import Curves
from gdmkit.commands.diagnostics.items import shares_of_highest
from gdmkit.commands.diagnostics.testing import FEWEST, ratio
from gdmkit.design.compiled import Compiled

_MARGINS = 3**15
"""The most cells of all the candidate rows together: fifteen skills of two levels."""
PER_PROFILE = 20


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


class Validation:
    """Takes each response column's counts. The ratings of one item are pooled."""

    def __init__(self, curves: Curves, threshold: float) -> None:
        self._compiled, self._threshold = curves.compiled, threshold
        self.reason = _obstacle(curves.compiled)
        self._left = Counter(s.variant.item.name for s in curves.compiled.slots if s.variant.group is None)
        self._sums: dict[str, Floats] = {}
        self._found: dict[str, Suggestion] = {}
        if not self.reason:
            self._prior = self._over_skills(curves.priors[-1])
            self._weights = _margins(self._prior)
            self._rows = np.indices([2] * self._prior.ndim).reshape(self._prior.ndim, -1).T

    def _over_skills(self, by_profile: Floats) -> Floats:
        summed: Floats = by_profile.reshape(-1, *self._compiled.lattice.shape).sum(axis=0)
        return summed

    def add(self, counts: Counts) -> None:
        if self.reason:
            return
        item, observed = self._compiled.slots[counts.slot].variant.item, counts.observed.sum(axis=0)
        sums = [observed.sum(axis=0), shares_of_highest(len(observed)) @ observed]
        pooled = self._sums.pop(item.name, 0) + np.array([self._over_skills(row) for row in sums])
        self._left[item.name] -= 1
        if self._left[item.name]:
            self._sums[item.name] = pooled
        else:
            self._found[item.name] = self._suggest(item.q, *pooled)

    def _suggest(self, q: list[float], examinees: Floats, points: Floats) -> Suggestion:
        if round(examinees.sum()) < FEWEST:
            return Suggestion(q)
        weights = self._prior * (examinees > 0)
        rates = ratio(points, examinees)
        mean = ratio((weights * rates).sum(), weights.sum())
        variances = _variances(self._weights, weights * (rates - mean))
        needed = np.array(q) != 0
        # An item that needs no skill still varies by chance, and a share of that says nothing.
        noise = (np.count_nonzero(weights) - 1) * mean * (1 - mean) / examinees.sum()
        if variances[-1] <= (1e-12 if needed.any() else max(4 * noise, 1e-12)):
            return Suggestion(q)
        pvaf, current = variances / variances[-1], int(np.ravel_multi_index(tuple(needed), [2] * len(q)))
        # Under a hierarchy several rows may tie, and then the present one stays.
        rank = np.lexsort((np.arange(len(pvaf)) != current, -pvaf.round(10), self._rows.sum(axis=1)))
        best = rank[np.argmax(pvaf[rank] > self._threshold)]
        row = [(entry or 1.0) * kept for entry, kept in zip(q, self._rows[best].tolist(), strict=True)]
        return Suggestion(row, min(float(pvaf[best]), 1), min(float(pvaf[current]), 1))

    def table(self) -> pl.DataFrame:
        items = [] if self.reason else self._compiled.description.items
        rows = [
            (item.name, _text(item.q), _text(found.q), found.pvaf, found.q != item.q, found.current_pvaf)
            for item in items
            for found in [self._found[item.name]]
        ]
        text = dict.fromkeys(("item", "current", "suggested"), pl.String)
        kinds = {**text, "pvaf": pl.Float64, "changed": pl.Boolean, "current_pvaf": pl.Float64}
        return pl.DataFrame(rows, kinds, orient="row")

    def matrix(self) -> pl.DataFrame | None:
        """The suggested Q-matrix."""
        if self.reason:
            return None
        description = self._compiled.description
        names = [item.name for item in description.items]
        entries = np.array([self._found[name].q for name in names]) + 0.0
        entries = entries.astype(np.int64) if (entries == entries.round()).all() else entries
        heading = "item" if "item" not in map(str.lower, description.skill_names) else "item name"
        return pl.DataFrame({heading: names} | dict(zip(description.skill_names, entries.T, strict=True)))

    def findings(self, sparse: bool) -> list[Finding]:
        if self.reason:
            return []
        findings = []
        if sparse:
            text = (
                f"The examinees are few for {self._compiled.equivalence_classes:,} distinct profiles, so "
                "chance raises each RMSD and PVAF suggests too many skills."
            )
            findings.append(look("sparse_profiles", text))
        for k, name in enumerate(self._compiled.lattice.names):
            if not any(suggestion.q[k] for suggestion in self._found.values()):
                text = f"No item of the suggested Q-matrix needs {name!r}. Drop that skill before fitting "
                findings.append(look("skill_not_needed", text + "with it.", [name]))
        return findings


def _obstacle(compiled: Compiled) -> str | None:
    shape = compiled.lattice.shape
    if len(shape) < 2:
        return "A model with fewer than two skills has no Q-matrix to validate."
    if prod(levels + 1 for levels in shape) > _MARGINS:
        return "PVAF tries every possible Q row, which is done for up to 15 skills of two levels."
    return None


def _text(row: list[float]) -> str:
    return " ".join(f"{entry:zg}" for entry in row)
