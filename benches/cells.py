"""How often a cell's probability or a profile's share ± 1.96 standard errors holds the true value.

python benches/cells.py [--replications 400] [--designs 0 1] [--seed 1] [--out FOLDER]
"""

import argparse
import logging
from pathlib import Path
from unittest.mock import patch

import gdmkit
import numpy as np
import polars as pl
from gdmkit.measures.gaps import GapStudy
from gdmkit.results.item_probabilities import item_probabilities_table
from intervals import Design, true_model
from standard_errors import sample
from tables import show

DESIGNS = [
    Design("dina", 12, 500),
    Design("gdina", 24, 2000, "weighted"),
    Design("gdina at bounds", 24, 1000),
    Design("gdm", 24, 2000),
]


def figures(cells, profiles):
    cells = cells.filter(score=1)
    return pl.concat(
        [
            cells.select("probability", "se", kind=pl.lit("cells"), name=pl.concat_str("item", "cell")),
            profiles.select("probability", "se", kind=pl.lit("profiles"), name="profile"),
        ]
    )


def coverage(design, replications, seed):
    """A row for each replication and figure. An empty `se` is a miss."""
    true, q = true_model(design.model, design.length)
    cells = item_probabilities_table(true._compiled, true._compiled.parameters, None)
    truth = figures(cells, true.profiles.with_columns(se=pl.lit(None, pl.Float64)))
    rng = np.random.default_rng(seed)
    weighted = design.sample == "weighted"
    options = {"model": design.model.split()[0], "weight": "weight" if weighted else None}
    tables = []
    for _ in range(replications):
        responses = sample(true, design.examinees, weighted, rng)
        fit = gdmkit.fit(responses, q, cui=False, starts=1, threads=1, **options)
        tables.append(figures(fit.item_probabilities, fit.profiles))
    table = pl.concat(tables).join(truth.select("name", true="probability"), "name")
    covered = (pl.col("probability") - pl.col("true")).abs() <= 1.96 * pl.col("se")
    return table.with_columns(design=pl.lit(str(design)), covered=covered.fill_null(False))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--replications", type=int, default=400)
    parser.add_argument("--designs", nargs="+", type=int, default=range(len(DESIGNS)), help="counted from 0")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--out", type=Path, help="a folder for the table as CSV")
    given = parser.parse_args()
    logging.getLogger("gdmkit").setLevel(logging.ERROR)
    # The corrected indices take most of a fit's time, and bear on no figure here.
    with patch.object(GapStudy, "gaps", return_value=([], [])):
        results = pl.concat(coverage(DESIGNS[at], given.replications, given.seed) for at in given.designs)
    by_figure = results.group_by("design", "kind", "name", maintain_order=True).agg(pl.col("covered").mean())
    summary = by_figure.group_by("design", "kind", maintain_order=True).agg(
        coverage=pl.col("covered").mean(), lowest=pl.col("covered").min(), highest=pl.col("covered").max()
    )
    show(summary, "coverage", given.out)


if __name__ == "__main__":
    main()
