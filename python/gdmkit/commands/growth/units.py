"""`--by`: the moments of each school or class, not shrunk towards everybody's.

A unit's distribution is taken to be everybody's, tilted along the moments. Its estimate is one step of Fisher
scoring from no tilt: m + Gᵀ I⁻¹ Σ w s, where s is a member's score, G the slopes of the moments m, and I the
information that such examinees give. The mean posteriors of a class fall short of its own moments by the
share of the information that is missing, and I⁻¹ puts that share back. A likelihood is linear in the
profiles' probabilities, so the step has no bias from the unit's being small."""

from typing import NamedTuple

import numpy as np
import polars as pl

from gdmkit.base.engine import Floats
from gdmkit.base.findings import Finding, look, note
from gdmkit.base.problems import counted
from gdmkit.commands.growth.distributions import Distribution, Items
from gdmkit.commands.growth.errors import inverse_roots
from gdmkit.commands.growth.moments import Estimates, Layout
from gdmkit.commands.growth.students import Members, Places, Students
from gdmkit.data.units import sorted_by_labels

_RIDGE = 1e-8
_BATCH = 512


class Crossing(NamedTuple):
    """The units of one `--by`."""

    name: str
    labels: pl.Series
    codes: Places
    """Each student's unit; one past the last for those who count in none."""
    findings: list[Finding]


def crossing_of(students: Students, columns: list[str], min_unit: int) -> Crossing:
    name = ",".join(columns)
    table = students.units(columns)
    table.columns = [str(place) for place in range(table.width)]
    counting = students.weights > 0
    units = sorted_by_labels(table.filter(pl.Series(counting)).drop_nulls().unique(), table.columns)
    numbered = table.join(units.with_row_index("code"), table.columns, "left", maintain_order="left")
    codes = np.where(counting, numbered["code"].fill_null(len(units)).to_numpy(), len(units)).astype(np.intp)
    sizes = np.bincount(codes[counting], minlength=len(units) + 1)
    findings = []
    if sizes[-1]:
        text = f"--by {name} leaves out {counted(sizes[-1], 'examinee')}, for whom it is blank."
        findings.append(look("no_unit", text))
    if small := int((sizes[:-1] < min_unit).sum()):
        text = (
            f"--by {name} gives no figures for {counted(small, 'unit')} with fewer than {min_unit} examinees"
        )
        findings.append(note("units_suppressed", f"{text} (`min_unit`)."))
    return Crossing(name, units.select(pl.concat_str(pl.all(), separator=",")).to_series(), codes, findings)


def attendance(students: Students, codes: Places, count: int) -> tuple[Floats, Floats, Floats]:
    """The three counts of `Estimates`, for the populations that `codes` number."""

    def totals(values: Floats) -> Floats:
        return np.bincount(codes, values, count + 1)[:count].astype(float)

    seen = students.seen & (students.weights > 0)[:, None]
    paired = seen[:, :-1] & seen[:, 1:]
    return (
        np.column_stack(list(map(totals, seen.T))),
        np.column_stack(list(map(totals, paired.T))),
        totals(students.weights) ** 2 / totals(students.weights**2).clip(1e-300),
    )


def unit_estimates(
    crossings: list[Crossing], everybody: list[Members], pooled: Distribution, items: Items, of_items: Floats
) -> list[Estimates]:
    """`of_items` is the covariance that the items' error gives the moments."""
    students = everybody[0].students
    changes = pooled.moment_changes()
    slopes = pooled.slopes(changes)
    # Those who were seen at the same occasions are taken to give the same information.
    _, patterns = np.unique(np.packbits(students.seen, axis=1), axis=0, return_inverse=True)
    information = np.zeros((patterns.max() + 1, len(slopes), len(slopes)))
    totals = [np.zeros((len(crossing.labels) + 1, len(slopes))) for crossing in crossings]
    for members in everybody:
        for batch in pooled.posteriors(members, items, changes):
            places = members.places[batch.rows]
            weighted = students.weights[places, None] * batch.scores
            for pattern in np.unique(patterns[places]):
                alike = patterns[places] == pattern
                information[pattern] += weighted[alike].T @ batch.scores[alike]
            for crossing, total in zip(crossings, totals, strict=True):
                np.add.at(total, crossing.codes[places], weighted)
    # In these coordinates an average examinee's information is the identity.
    basis = inverse_roots(information.sum(axis=0) / students.weights.sum()).determined
    information = (
        basis.T @ information @ basis / np.bincount(patterns, students.weights).clip(1e-300)[:, None, None]
    )
    estimates = []
    for crossing, total in zip(crossings, totals, strict=True):
        count = len(crossing.labels)
        weights = np.zeros((2, count + 1, len(information)))
        for power, table in enumerate(weights, 1):
            np.add.at(table, (crossing.codes, patterns), students.weights**power)
        steps, covariances = _scoring_steps(
            pooled.layout, total[:count] @ basis, weights[:, :count], information, basis.T @ slopes
        )
        for block, covariance in zip(pooled.layout.blocks, covariances, strict=True):
            covariance += of_items[block.moments, block.moments]
        moments = pooled.moments()
        sizes = attendance(students, crossing.codes, count)
        estimates.append(Estimates(moments + steps, covariances, *sizes, errors_at=moments))
    return estimates


def _scoring_steps(
    layout: Layout, scores: Floats, weights: Floats, information: Floats, slopes: Floats
) -> tuple[Floats, list[Floats]]:
    """`weights` holds the sums of the weights and of their squares, each as units × patterns."""
    steps = np.empty((len(scores), layout.size))
    covariances = [np.empty((len(scores), *[block.functions.shape[2]] * 2)) for block in layout.blocks]
    for start in range(0, len(scores), _BATCH):
        units = slice(start, start + _BATCH)
        bread, meat = np.tensordot(weights[:, units], information, 1)
        ridge = _RIDGE * weights[0, units].sum(axis=1)[:, None, None] * np.eye(len(slopes))
        to_moments = np.linalg.solve(bread + ridge, slopes)
        steps[units] = np.vecmat(scores[units], to_moments)
        scattered = meat @ to_moments
        for block, covariance in zip(layout.blocks, covariances, strict=True):
            covariance[units] = to_moments[..., block.moments].mT @ scattered[..., block.moments]
    return steps, covariances
