"""growth_examinees.csv: each student's chances of a gain and a loss, or their change in a trait."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gdmkit.base.engine import Floats
from gdmkit.commands.growth.distributions import Distribution, Items
from gdmkit.commands.growth.moments import Block, Layout
from gdmkit.commands.growth.students import Members
from gdmkit.design.description import ALL

_STATUSES = pl.Series(["no_responses", "one_occasion", "ok"])
"""By the number of the two occasions at which the student answered."""


def _two_figures(block: Block, continuous: bool, moments: Floats) -> Floats:
    if continuous:
        x, y, xx, yy, xy = moments.T
        return np.column_stack([y - x, np.sqrt((xx + yy - 2 * xy - (y - x) ** 2).clip(0))])
    before, after = np.divmod(np.arange(block.levels**2), block.levels)
    return np.asarray(moments @ np.column_stack([after > before, after < before])).clip(0, 1)


def examinee_table(
    layout: Layout, priors: list[tuple[Members, Distribution]], items: Items, measured: NDArray[np.bool_]
) -> pl.DataFrame:
    """A row for each student and later occasion. One who missed either occasion has no figures for it: they
    would tell what such students tend to do, and not what this one did."""
    students = priors[0][0].students
    skills, later = layout.lattice.names, layout.occasions - 1
    figures = np.full((len(skills), 2, len(students.ids), later), np.nan)
    for members, prior in priors:
        for batch in prior.posteriors(members, items):
            for block in layout.blocks:
                if measured[block.occasion - 1 : block.occasion + 1, block.skill].all():
                    values = _two_figures(block, layout.continuous, batch.moments[:, block.moments])
                    figures[block.skill][:, members.places[batch.rows], block.occasion - 1] = values.T
    answered = students.seen[:, :-1].astype(np.intp) + students.seen[:, 1:]
    figures[:, :, answered < 2] = np.nan
    rows = np.arange(len(students.ids)).repeat(later)
    columns = {
        "id": students.ids.gather(rows),
        "group": pl.repeat(ALL, len(rows), eager=True)
        if students.groups is None
        else students.groups.gather(rows),
        "occasion": pl.Series(np.tile(np.arange(2, later + 2), len(students.ids))),
        "status": _STATUSES.gather(answered.ravel()),
    }
    suffixes = ("change", "change_sd") if layout.continuous else ("gained_probability", "lost_probability")
    for skill, of_skill in zip(skills, figures, strict=True):
        for suffix, values in zip(suffixes, of_skill, strict=True):
            columns[f"{skill}_{suffix}"] = pl.Series(values.ravel(), nan_to_null=True)
    return pl.DataFrame(columns)
