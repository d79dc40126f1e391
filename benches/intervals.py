"""How often the 95% intervals of indices.csv hold the index's value in the population.

python benches/intervals.py [--replications 100] [--bootstrap 50] [--seed 1] [--out FOLDER]
"""

import argparse
import logging
from itertools import combinations, product
from pathlib import Path

import gdmkit
import numpy as np
import polars as pl
from tables import show

SKILLS = ["a", "b", "c"]
ROWS = [[1, 0, 0], [0, 1, 0], [0, 0, 1]] * 2 + [[1, 1, 0], [0, 1, 1], [1, 0, 1]] * 2
DESIGNS = [("dina", 12, 500, False), ("dina", 12, 2000, False), ("gdm", 24, 2000, True)]
"""The model, the items, the examinees, and whether they have weights."""
KEYS = ["group", "target", "index", "method"]
DRAWS = 10_000


def true_model(model, length):
    rng, q = np.random.default_rng(length), pl.DataFrame(ROWS * (length // 12), SKILLS, orient="row")
    names = pl.DataFrame({"item": [f"I{j + 1}" for j in range(length)]})
    values = dict(zip(("guess", "slip"), rng.uniform(0.1, 0.25, (2, length)), strict=True))
    if model == "gdina":
        rise = pl.Series(1 - values["slip"] - values["guess"]) / q.sum_horizontal() ** 2
        effects = {f"slope_{s}": q[s] * rise for s in SKILLS}
        effects |= {f"interaction_{s}:{t}": q[s] * q[t] * 2 * rise for s, t in combinations(SKILLS, 2)}
        values = {"intercept": values["guess"]} | effects
    if model == "gdm":
        slopes = {
            f"slope_{s}": q[s].replace(0, None) * pl.Series(rng.uniform(0.6, 1, length)) for s in SKILLS
        }
        values = slopes | {"intercept": rng.normal(0, 0.7, length)}
    profiles = pl.DataFrame(list(product((0, 1), repeat=3)), SKILLS, orient="row")
    profiles = profiles.with_columns(probability=np.array([0.2, 0.05, 0.07, 0.08, 0.1, 0.09, 0.11, 0.3]))
    q = names.hstack(q)
    return gdmkit.build(names.with_columns(**values), q, profiles=profiles, model=model), q


def coverage(model, length, examinees, weighted, replications=100, bootstrap=50, seed=1):
    """A row for each replication, kind of interval and index."""
    (true, q), rng, tables = true_model(model, length), np.random.default_rng(seed), []
    short = length <= 12
    truth = gdmkit.plan(true, cui_draws=None if short else 2_000_000).indices.select(*KEYS, truth="estimate")
    for _ in range(replications):
        options = {"seed": int(rng.integers(2**31)), "cui_draws": None if short else DRAWS, "weight": "w"}
        responses = true.simulate(examinees, options["seed"]).responses
        responses = responses.with_columns(w=rng.lognormal(0, 0.4 * weighted, examinees))
        results = {
            "parameters known": true.score(responses, **options),
            "fitted": gdmkit.fit(responses, q, model=model, se=False, **options),
        }
        if bootstrap:
            results["bootstrap"] = gdmkit.fit(responses, q, model=model, bootstrap=bootstrap, **options)
        tables += [result.indices.with_columns(intervals=pl.lit(name)) for name, result in results.items()]
    design = f"{model}, {length} items, {examinees:,}" + " weighted" * weighted
    covered = pl.col("truth").is_between("lower", "upper")
    return (
        pl.concat(tables)
        .join(truth, KEYS, maintain_order="left")
        .with_columns(design=pl.lit(design), covered=covered)
    )


def summary(results):
    main = pl.col("index").is_in(["accuracy", "consistency"])
    kind = pl.when(main).then(pl.col("method") + " " + pl.col("index")).otherwise(pl.lit("other"))
    table = results.with_columns(kind=kind)
    return table.pivot("kind", index=["design", "intervals"], values="covered", aggregate_function="mean")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--replications", type=int, default=100)
    parser.add_argument("--bootstrap", type=int, default=50, help="refits in each replication; 0 for none")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--out", type=Path, help="a folder for the tables as CSV")
    options = vars(parser.parse_args())
    logging.getLogger("gdmkit").setLevel(logging.ERROR)
    out = options.pop("out")
    results = pl.concat(coverage(*design, **options) for design in DESIGNS)
    by_index = results.group_by("design", "intervals", "target", "index", "method", maintain_order=True).agg(
        truth=pl.col("truth").first(),
        bias=(pl.col("estimate") - pl.col("truth")).mean(),
        sd=pl.col("estimate").std(),
        mean_se=pl.col("se").mean(),
        coverage=pl.col("covered").mean(),
    )
    show(by_index, "by_index", out)
    show(summary(results), "summary", out)


if __name__ == "__main__":
    main()
