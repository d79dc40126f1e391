"""An item's cells, split by the skill outside its Q row that shows the most misfit.

A fitted item often matches each of its own cells exactly, so those alone would hide a wrong Q row."""

import numpy as np
import polars as pl

from gdmkit.commands.diagnostics.counts import Counts
from gdmkit.commands.diagnostics.curves import Curves
from gdmkit.commands.diagnostics.items import Cells, shares_of_highest
from gdmkit.commands.diagnostics.testing import ratio

_SCHEMA = pl.Schema(
    dict.fromkeys(("item", "cell", "skill"), pl.String())
    | {"level": pl.Int64()}
    | dict.fromkeys(("examinees", "observed", "expected"), pl.Float64())
)


def split_rows(curves: Curves, counts: Counts, cells: Cells) -> pl.DataFrame:
    """One column's rows of item_splits.csv."""
    lattice, own = curves.compiled.lattice, curves.designs[counts.slot].skills
    others = [k for k in range(len(lattice.shape)) if k not in own]
    if cells.banded or all(lattice.shape[k] != 2 for k in others):
        return pl.DataFrame(schema=_SCHEMA)
    observed, expected = counts.observed.sum(axis=0), counts.expected.sum(axis=0)
    shares = shares_of_highest(len(observed))
    by_cell = np.argsort(cells.places, kind="stable")
    rest = np.array([observed.sum(axis=0), shares @ observed, shares @ expected])[:, by_cell]
    splits = {}
    for k in others:
        # Summing each skill away in turn keeps the work in proportion to the profiles.
        table = rest.reshape(3, len(cells.names), lattice.shape[k], -1)
        rest = table.sum(axis=2)
        if lattice.shape[k] == 2:
            splits[k] = table.sum(axis=3)
    misfit = {k: round(ratio((o - e) ** 2, n).sum(), 9) for k, (n, o, e) in splits.items()}
    worst = max(misfit, key=misfit.__getitem__)
    (n, seen, implied), column = splits[worst], curves.compiled.slots[counts.slot].column
    rows = [
        (
            column,
            cells.names[at[0]],
            lattice.names[worst],
            at[1],
            n[at],
            seen[at] / n[at],
            implied[at] / n[at],
        )
        for at in map(tuple, np.argwhere(n > 1e-6).tolist())
    ]
    return pl.DataFrame(rows, _SCHEMA, orient="row")
