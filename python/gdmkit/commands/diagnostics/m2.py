"""M2: the test of overall fit on the first- and second-order margins of each group."""

from collections.abc import Callable
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from gdmkit.base import engine
from gdmkit.base.engine import Floats
from gdmkit.commands.diagnostics.curves import Curves, Places
from gdmkit.commands.diagnostics.margins import Margins
from gdmkit.commands.diagnostics.testing import FEWEST, UnavailableError, ratio
from gdmkit.data.cohort import Sample
from gdmkit.design.compiled import Compiled
from gdmkit.measures.sample_sizes import squared

_IN_A_GROUP, _IN_ALL, _TABLE = 5050, 50_000, 25_000_000
"""The most margins, and the most margins × distinct profiles."""
_SPARSE = 1.0
"""A margin is left out if a cell of its table expects fewer examinees."""
_SITTINGS = 20_000
"""The overlap of the margins' samples comes from this many of the patterns of missing responses."""
_RANK = 1e-7
_NONE = -1
"""The second score of a first-order margin. It indexes a last row of ones."""


class Overall(NamedTuple):
    m2: float
    df: int
    p: float
    margins: int
    rmsea2: float
    rmsea2_lower: float
    rmsea2_upper: float


class _Chosen(NamedTuple):
    """The margins of one group. `scores` and `slots` have a row for the first and for the second of each."""

    scores: Places
    slots: Places
    implied: Floats
    residuals: Floats
    examinees: Floats
    """The effective sample."""


def _choose(curves: Curves, margins: Margins) -> _Chosen:
    starts, single = curves.starts, margins.implied.diagonal()
    owners = np.arange(len(starts) - 1).repeat(np.diff(starts))
    effective = ratio(margins.weights**2, margins.squares).round(6)
    # Any one score of an item follows from the others. Without the commonest, the rest are least alike.
    commonest = [first + single[first:last].argmax() for first, last in pairwise(starts)]
    n = effective.diagonal()[owners]
    kept = np.setdiff1d(np.flatnonzero((n >= FEWEST) & (n * single >= _SPARSE)), commonest)
    a, b = (kept[side] for side in np.triu_indices(len(kept), 1))
    both, n = margins.implied[a, b], effective[owners[a], owners[b]]
    least = np.min([both, single[a] - both, single[b] - both, 1 - single[a] - single[b] + both], axis=0)
    paired = (owners[a] != owners[b]) & (n >= FEWEST) & (n * least >= _SPARSE)
    a, b = np.concatenate([kept, a[paired]]), np.concatenate([kept, b[paired]])
    slots, implied = np.array([owners[a], owners[b]]), margins.implied[a, b]
    residuals = margins.observed[a, b] / margins.weights[*slots] - implied
    return _Chosen(np.array([a, np.where(a == b, _NONE, b)]), slots, implied, residuals, effective[*slots])


def _whitened(covariance: Floats, columns: Floats) -> Floats:
    """The columns, solved for the covariance's Cholesky factor. numpy has no triangular solver."""
    covariance[np.diag_indices_from(covariance)] *= 1 + 1e-10
    try:
        factor = np.linalg.cholesky(covariance)
    except np.linalg.LinAlgError:
        raise UnavailableError("Some margins follow from the others, so they have no joint test.") from None
    for first in range(0, len(factor), 256):
        rows = slice(first, first + 256)
        columns[rows] = np.linalg.solve(
            factor[rows, rows], columns[rows] - factor[rows, :first] @ columns[:first]
        )
    return columns


def _basis(columns: Floats, lengths: Floats) -> Floats:
    """Orthonormal columns that span the same, up to what is negligible beside the lengths."""
    if not columns.size:
        return columns[:, :0]
    vectors, values, _ = np.linalg.svd(ratio(columns, lengths), full_matrices=False)
    return vectors[:, values > _RANK]


def _free_directions(compiled: Compiled) -> Callable[[Floats], Floats]:
    """Turns derivatives for all the item parameters into those for the changes that are allowed."""
    size = len(compiled.items.values)
    free = np.flatnonzero((compiled.lower < compiled.upper)[:size])
    rows = np.zeros((len(compiled.items.equalities), size))
    for row, (terms, _) in zip(rows, compiled.items.equalities, strict=True):
        np.add.at(row, *map(list, zip(*terms, strict=True)))
    held = _basis(rows[:, free].T, np.linalg.norm(rows[:, free], axis=1))
    return lambda columns: columns[:, free] - columns[:, free] @ held @ held.T


def _prior_derivatives(curves: Curves, group: int) -> Floats:
    """Equivalence classes × the free parameters of a parametric distribution, by central differences."""
    compiled, parameters = curves.compiled, curves.compiled.parameters
    inside = np.minimum(parameters - compiled.lower, compiled.upper - parameters) > 1e-5
    places = np.arange(compiled.proportions(group).start, compiled.proportions(group + 1).start)
    columns = []
    for place in places[inside[places]]:
        step = 1e-6 * (np.arange(len(parameters)) == place)
        above, below = (compiled.engine.prior(parameters + sign * step, group) for sign in (1, -1))
        columns.append(curves.merged(above - below))
    return np.reshape(columns, (len(columns), len(curves.distinct))).T


class M2:
    """Takes each group's margins, and keeps of them only a triangle as wide as the item parameters."""

    def __init__(self, sample: Sample, curves: Curves) -> None:
        self._sample, self._curves, self._free = sample, curves, _free_directions(curves.compiled)
        self._triangle: list[Any] = []
        self._squared_lengths: Floats | float = 0.0
        self._examinees = np.empty(0)
        self._absorbed = 0
        self._reason: str | None = None

    @cached_property
    def _table(self) -> Floats:
        return np.vstack([self._curves.table(self._curves.distinct), np.ones(len(self._curves.distinct))])

    @cached_property
    def _sittings(self) -> engine.Sittings:
        return squared(self._sample).responses.sittings()

    def add(self, margins: Margins) -> None:
        if self._reason is None and margins.group < len(self._curves.compiled.description.groups):
            try:
                self._add(margins.group, _choose(self._curves, margins))
            except UnavailableError as error:
                self._reason = str(error)

    def _refuse_too_large(self, size: int) -> None:
        profiles = len(self._curves.distinct)
        if size > _IN_A_GROUP:
            raise UnavailableError(
                f"M2 is computed for up to {_IN_A_GROUP:,} margins in a group (100 binary items on one "
                f"form), and this test has {size:,}."
            )
        if len(self._examinees) + size > _IN_ALL:
            raise UnavailableError(
                f"M2 is computed for up to {_IN_ALL:,} margins in all the groups together."
            )
        if size * profiles > _TABLE:
            raise UnavailableError(
                f"M2 is computed for up to {_TABLE:,} margins × profiles, "
                f"and this model has {size:,} × {profiles:,}."
            )

    def _add(self, group: int, chosen: _Chosen) -> None:
        curves, size = self._curves, len(chosen.implied)
        self._refuse_too_large(size)
        saturated = not curves.compiled.family.names
        # With as many profile probabilities as margins, the group has nothing to test.
        if not size or (saturated and len(curves.distinct) > size):
            return
        prior = curves.merged(curves.priors[group])
        products = self._table[chosen.scores[0]] * self._table[chosen.scores[1]]
        own = (
            products - chosen.implied[:, None] if saturated else products @ _prior_derivatives(curves, group)
        )
        covariance, derivatives = self._model_terms(chosen, prior, products)
        covariance *= self._overlap(group, chosen)
        columns = np.column_stack([own, self._free(derivatives), chosen.residuals])
        columns = _whitened(covariance, columns * np.sqrt(chosen.examinees)[:, None])
        own, rest = np.split(columns, [own.shape[1]], axis=1)
        basis = _basis(own, np.linalg.norm(own, axis=0))
        self._triangle = [
            np.linalg.qr(np.vstack([*self._triangle, rest - basis @ (basis.T @ rest)]), mode="r")
        ]
        self._squared_lengths += (rest[:, :-1] ** 2).sum(axis=0)
        self._examinees = np.append(self._examinees, chosen.examinees)
        self._absorbed += basis.shape[1]

    def _model_terms(self, chosen: _Chosen, prior: Floats, products: Floats) -> tuple[Floats, Floats]:
        """One examinee's covariance of the margins, and their derivatives for the item parameters."""
        curves, compiled = self._curves, self._curves.compiled
        products *= np.sqrt(prior)
        covariance = products @ products.T
        derivatives = np.zeros((len(covariance), len(compiled.items.values)))
        # Margins that share an item are not independent given the profile.
        for slot in np.unique(chosen.slots).tolist():
            rows = np.flatnonzero((chosen.slots == slot).any(axis=0))
            side = (chosen.slots[0, rows] != slot).astype(int)
            own, other = chosen.scores[side, rows], chosen.scores[1 - side, rows]
            partners, others = chosen.slots[1 - side, rows], self._table[other]
            compatible = (own[:, None] == own) & (partners[:, None] != partners)
            block = (others * self._table[own] * prior) @ others.T * compatible
            covariance[np.ix_(rows, rows)] = block + np.diag(chosen.implied[rows])
            slopes = curves.derivatives(slot)[..., curves.cells(slot)[curves.distinct]]
            for score in np.unique(own):
                part = (others[own == score] * prior) @ slopes[score - curves.starts[slot]].T
                np.add.at(derivatives, np.ix_(rows[own == score], compiled.slots[slot].indices), part)
        covariance -= chosen.implied[:, None] * chosen.implied
        return covariance, derivatives

    def _overlap(self, group: int, chosen: _Chosen) -> Floats | float:
        """n_ab / √(n_a n_b), in squared weights."""
        slots = len(self._curves.designs)
        answered, weights = engine.answered_items(self._sittings, group, slots, _SITTINGS)
        if len(weights) == 1:
            return 1.0
        answered, overlap = answered.reshape(-1, slots), np.zeros((len(chosen.implied),) * 2)
        for first in range(0, len(weights), 2048):
            some = answered[first : first + 2048]
            rows = (some[:, chosen.slots[0]] & some[:, chosen.slots[1]]) * np.sqrt(
                weights[first : first + 2048, None]
            )
            overlap += rows.T @ rows
        scales = ratio(np.ones(len(overlap)), np.sqrt(overlap.diagonal()))
        overlap *= scales
        overlap *= scales[:, None]
        np.fill_diagonal(overlap, 1)
        return overlap

    def result(self) -> Overall:
        if self._reason:
            raise UnavailableError(self._reason)
        df = 0
        if self._triangle:
            slopes, residuals = self._triangle[0][:, :-1], self._triangle[0][:, -1]
            basis = _basis(slopes, np.sqrt(np.asarray(self._squared_lengths)))
            df = len(self._examinees) - self._absorbed - basis.shape[1]
        if df <= 0:
            raise UnavailableError(
                "M2 has no degrees of freedom: the model has a parameter for each margin with enough data."
            )
        m2 = float(np.sum((residuals - basis @ (basis.T @ residuals)) ** 2))
        excess = max(m2 - df, 0), _noncentrality(m2, df, 0.05), _noncentrality(m2, df, 0.95)
        rmsea = np.sqrt(np.array(excess) / (df * self._examinees.mean())).tolist()
        return Overall(m2, df, engine.chi_square_sf(m2, df), len(self._examinees), *rmsea)


def _noncentrality(statistic: float, df: int, chance: float) -> float:
    """That under which the statistic is exceeded with this chance, or 0."""
    low, high = 0.0, statistic + 10 * statistic**0.5 + 10
    for _ in range(40):
        middle = (low + high) / 2
        low, high = (middle, high) if engine.chi_square_sf(statistic, df, middle) < chance else (low, middle)
    return low
