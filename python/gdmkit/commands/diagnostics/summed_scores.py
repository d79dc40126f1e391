"""S-X²: an item's scores among the examinees of each total, against what a model of one trait expects.

With L the likelihood of the points on the form's other items (Lord and Wingersky, 1984) and π the group's
distribution, the chance of score x given the total s is

    E_sx ∝ Σ_θ π(θ) P_x(θ) L(s − x | θ)

(Orlando and Thissen, 2000; for polytomous items, Kang and Chen, 2008). Totals, and then scores, are joined
until each count is large enough. A band of totals adds rᵀ V⁻¹ r, where r is its observed less its expected
counts and V is the sum of its examinees' multinomial covariances. For one total that is Pearson's
statistic."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gdmkit.base import engine
from gdmkit.base.engine import Floats
from gdmkit.commands.diagnostics.curves import Places
from gdmkit.commands.diagnostics.population import Population, groups_of_rows
from gdmkit.commands.diagnostics.testing import ratio, tail, whitener
from gdmkit.data.cohort import Sample
from gdmkit.design.compiled import Compiled
from gdmkit.design.description import ALL
from gdmkit.design.models import MODELS
from gdmkit.design.scoring import engine_scorer

_FEWEST = 50
"""The examinees that a form needs, and that a group needs on it to have a statistic of its own."""
_MOST_FORMS = 100
_LEAST_VARIANCE = 1.0
"""Of a count that is tested. It is about the least expected count."""
_RESPONSES_AT_ONCE = 1 << 22
SCHEMA = pl.Schema(
    {
        "group": pl.String(),
        "item": pl.String(),
        "s_x2": pl.Float64(),
        "s_x2_df": pl.Int64(),
        "s_x2_p": pl.Float64(),
    }
)


def has_one_trait(compiled: Compiled) -> bool:
    description = compiled.description
    return MODELS[description.model].family == "irt" and len(description.skills) == 1


class _Form(NamedTuple):
    """The examinees who answered just these slots."""

    slots: list[int]
    rows: Places


@dataclass
class _Sums:
    """Over the forms, for one response column in one row of the table."""

    statistic: float = 0
    cells: int = 0
    examinees: dict[int, float] = field(default_factory=dict)
    """By slot, the effective sample."""
    scores: dict[int, Floats] = field(default_factory=dict)
    """By slot, Dᵀ V⁻¹ r, where D is how the expected counts change with its parameters."""
    information: dict[int, Floats] = field(default_factory=dict)
    """By slot, Dᵀ V⁻¹ D."""


class _Totals(NamedTuple):
    """Each is groups × totals × the item's scores, and perhaps more."""

    residuals: Floats
    variances: Floats
    """Scores × scores."""
    slopes: Floats
    """Scores × the item's free parameters."""


def s_x2_table(population: Population) -> pl.DataFrame:
    """A row for everybody, and for each group, that has a statistic on an item."""
    compiled = population.compiled
    names = compiled.description.group_names
    sums: dict[tuple[str, str], _Sums] = {}
    answered = np.zeros(len(compiled.slots))
    for form in _forms(population.sample):
        groups, weights, by_slot = _compared(population, form)
        sizes = ratio(weights[0] ** 2, weights[1])
        rows = [(ALL, np.ones(len(groups), bool))]
        if len(names) > 1:
            rows += [(names[g], groups == g) for g in groups[sizes >= _FEWEST].tolist() if g < len(names)]
        for slot, totals in by_slot:
            answered[slot] += weights[0].sum() ** 2 / weights[1].sum()
            for name, members in rows:
                weight, squared = weights[:, members].sum(axis=1)
                unit = squared / weight
                scaled = (
                    part[members].sum(axis=0) / unit**power
                    for part, power in zip(totals, (1, 2, 1), strict=True)
                )
                of_row = sums.setdefault((name, compiled.slots[slot].column), _Sums())
                _add(of_row, slot, weight / unit, *scaled)
    tests = [(*row, *_test(population, of_row, answered)) for row, of_row in sums.items()]
    table = pl.DataFrame(
        [test for test in tests if test[-1] > 0], dict(list(SCHEMA.items())[:-1]), orient="row"
    )
    return table.with_columns(
        s_x2_p=pl.Series(tail(table["s_x2"].to_numpy(), table["s_x2_df"].to_numpy()), dtype=pl.Float64)
    )


def _counts(sample: Sample) -> Floats:
    """How many examinees each row stands for."""
    counts = np.ones(len(sample.ids)) if sample.frequencies is None else sample.frequencies
    return counts if sample.weights is None else counts * (sample.weights > 0)


def _forms(sample: Sample) -> list[_Form]:
    """The commonest sets of answered items. Totals can be compared only within one."""
    answered = sample.scores.answered()
    counts = _counts(sample)
    rows = np.flatnonzero((answered > 2) & (counts > 0))
    slots = len(sample.compiled.slots)
    marks = np.random.default_rng(0).integers(2**64, size=slots, dtype=np.uint64)
    hashes = np.full(len(rows), marks.sum())
    incomplete = np.flatnonzero(answered[rows] < slots)
    step = _RESPONSES_AT_ONCE // int(answered.max())
    for first in range(0, len(incomplete), step):
        some = incomplete[first : first + step]
        offsets, items, _ = engine.sparse_rows(sample.responses, rows[some])
        hashes[some] = np.add.reduceat(marks[items], offsets[:-1].astype(np.intp))
    places = np.unique(hashes, return_inverse=True)[1]
    sizes = np.bincount(places, counts[rows])
    forms = []
    for place in np.argsort(-sizes, kind="stable")[:_MOST_FORMS]:
        if sizes[place] >= _FEWEST:
            members = rows[places == place]
            forms.append(_Form(engine.sparse_rows(sample.responses, members[:1])[1].tolist(), members))
    return forms


def _compared(population: Population, form: _Form) -> tuple[Places, Floats, Iterator[tuple[int, _Totals]]]:
    """The groups that took the form, each one's Σw and Σw², and each slot's residuals."""
    sample, curves, compiled = population.sample, population.curves, population.compiled
    step = max(_RESPONSES_AT_ONCE // len(form.slots), 1)
    parts = (form.rows[first : first + step] for first in range(0, len(form.rows), step))
    by_part = [engine.sparse_rows(sample.responses, rows)[2].reshape(len(rows), -1).T for rows in parts]
    scores: NDArray[np.uint8] = np.concatenate(by_part, axis=1)
    groups, places = np.unique(groups_of_rows(sample)[form.rows], return_inverse=True)
    shape = len(groups), 1 + sum(curves.designs[slot].categories - 1 for slot in form.slots)
    cells = places * shape[1] + scores.sum(axis=0, dtype=np.intp)
    weights = np.ones(len(cells)) if sample.weights is None else sample.weights[form.rows]
    counted = weights * _counts(sample)[form.rows]
    examinees, squares = (
        np.bincount(cells, factors, shape[0] * shape[1]).reshape(*shape, 1, 1)
        for factors in (counted, counted * weights)
    )
    scorer = engine_scorer(compiled, compiled.parameters)
    priors = population.priors[groups]

    def by_slot() -> Iterator[tuple[int, _Totals]]:
        for slot, column in zip(form.slots, scores, strict=True):
            count = curves.designs[slot].categories
            observed = np.bincount(cells * count + column, counted, examinees.size * count)
            others = scorer.points_likelihood([other for other in form.slots if other != slot])
            rest = others.reshape(-1, compiled.profiles)
            free = np.flatnonzero(_estimated(population, slot))
            # The probabilities and then their derivatives: scores × (1 + parameters) × profiles.
            both = np.concatenate([curves.by_cell[slot][:, None], curves.derivatives(slot)[:, free]], axis=1)
            joint = np.zeros((*shape, count, 1 + len(free)))
            for x, of_score in enumerate(both[..., curves.cells(slot)]):
                joint[:, x : x + len(rest), x] = rest @ (priors[:, None] * of_score).mT
            totals = joint.sum(axis=2, keepdims=True)
            relative = ratio(joint, totals[..., :1])
            chances = relative[..., :1]
            slopes = relative[..., 1:] - chances * relative[..., 1:].sum(axis=2, keepdims=True)
            residuals = observed.reshape(*shape, count) - (examinees * chances)[..., 0]
            variances = squares * chances * (np.eye(count) - chances.mT)
            yield slot, _Totals(residuals, variances, examinees * slopes)

    return groups, np.array([examinees.sum(axis=(1, 2, 3)), squares.sum(axis=(1, 2, 3))]), by_slot()


def _estimated(population: Population, slot: int) -> NDArray[np.bool_]:
    """Which columns of a slot's design some calibration estimated for the item itself."""
    compiled = population.compiled
    variant, indices = compiled.slots[slot].variant, compiled.slots[slot].indices
    design = variant.design
    free: NDArray[np.bool_] = compiled.lower[indices] < compiled.upper[indices]
    if variant.item.anchored:
        free = np.ones(len(indices), bool)
    own = np.arange(design.regressors.shape[2]) < len(design.names)
    if design.model.slopes == "unit":
        own = np.isin(np.arange(len(own)), design.intercepts)
    return free & np.tile(own, design.classes)


def _add(
    sums: _Sums, slot: int, examinees: float, residuals: Floats, variances: Floats, slopes: Floats
) -> None:
    """The arrays are those of `_Totals` for some groups together, in units of the effective sample."""
    starts = _bands(np.diagonal(variances, axis1=1, axis2=2))
    if not starts:
        return
    variances = np.add.reduceat(variances, starts)
    cells = _cells(np.diagonal(variances, axis1=1, axis2=2))
    both = cells @ np.add.reduceat(np.concatenate([residuals[..., None], slopes], axis=2), starts)
    products = (both.mT @ np.linalg.pinv(cells @ variances @ cells.mT, hermitian=True) @ both).sum(axis=0)
    sums.statistic += float(products[0, 0])
    sums.cells += int(cells.any(axis=2).sum())
    sums.examinees[slot] = sums.examinees.get(slot, 0) + examinees
    sums.scores[slot] = sums.scores.get(slot, 0) + products[1:, 0]
    sums.information[slot] = sums.information.get(slot, 0) + products[1:, 1:]


def _bands(variances: Floats) -> list[int]:
    """The first total of each band in which two scores vary enough. The rest at the top joins the last."""
    starts = []
    first = 0
    running = np.zeros(variances.shape[1])
    for total, of_scores in enumerate(variances):
        running += of_scores
        if np.count_nonzero(running >= _LEAST_VARIANCE) > 1:
            starts.append(first)
            first = total + 1
            running[:] = 0
    return starts


def _cells(variances: Floats) -> Floats:
    """Bands × cells × scores. A rare score joins the next below that is not, or else the lowest such. The
    counts of a band sum to its examinees, so its first cell says nothing more, and is left out."""
    places = np.cumsum(variances >= _LEAST_VARIANCE, axis=1)
    return np.asarray(places[:, None] == np.arange(2, variances.shape[1] + 1)[:, None], float)


def _test(population: Population, sums: _Sums, answered: Floats) -> tuple[float, int]:
    """The statistic and its degrees of freedom.

    Parameters that were estimated from these responses cost a degree each, or a group its share of them. The
    error of those from another calibration lies along D, so that part of r is left to the test of drift, and
    its degrees with it. Published parameters count as exact."""
    statistic, fitted = sums.statistic, 0.0
    for slot, examinees in sums.examinees.items():
        item = population.compiled.slots[slot].variant.item
        if not (population.new_sitting or item.anchored):
            share = examinees / max(item.examinees or 0, answered[slot])
            fitted += len(sums.scores[slot]) * min(share, 1)
        elif item.examinees:
            along = whitener(sums.information[slot]) @ sums.scores[slot]
            statistic -= float(along @ along)
            fitted += len(along)
    return max(statistic, 0.0), sums.cells - round(fitted)
