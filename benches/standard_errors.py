"""How often an estimate ± 1.96 standard errors holds the true value.

python benches/standard_errors.py [--replications 300] [--seed 1] [--out FOLDER]
"""

import argparse
import logging
from itertools import product
from pathlib import Path

import gdmkit
import numpy as np
import polars as pl
from intervals import true_model
from tables import show

DESIGNS = [("dina", 12, 500), ("dina", 12, 2000), ("gdina", 24, 2000), ("gdm", 24, 2000), ("2pl", 24, 2000)]
"""The model, the items and the examinees."""


def truth_of(model, length):
    """The model that draws the data, and its Q-matrix."""
    if model == "2pl":
        rng, names = np.random.default_rng(length), [f"I{j + 1}" for j in range(length)]
        items = {"item": names, "slope": rng.uniform(0.7, 1.7, length), "intercept": rng.normal(0, 1, length)}
        traits = [("x", "mean_theta", 0.0), ("y", "mean_theta", 0.5), ("y", "sd_theta", 1.2)]
        groups = pl.DataFrame(traits, ["group", "parameter", "estimate"], orient="row")
        return gdmkit.build(pl.DataFrame(items), model=model, profiles=groups), None
    return true_model(model, length)


def sample(true, examinees, weighted, rng):
    """A weighted sample takes those high on the first skill twice as often as the others, by and large."""
    drawn = true.simulate(examinees * (1 + 3 * weighted), int(rng.integers(2**31)))
    if not weighted:
        return drawn.responses
    high = drawn.truth.select(pl.col("^(a_level|theta)$") > 0).to_series().to_numpy()
    chance = (1 + high) * rng.uniform(0.15, 0.5, len(high))
    return drawn.responses.with_columns(weight=1 / chance).filter(rng.random(len(high)) < chance)[:examinees]


def estimates(items, skills, structure):
    """The three tables as one. A continuous trait has its mean and SD in place of the rates."""
    kind, name = ("mastery rates", "skill") if structure.is_empty() else ("mean and SD", "parameter")
    others = skills.filter(level=1).rename({"proportion": "estimate"}) if structure.is_empty() else structure
    return pl.concat(
        [
            items.select("estimate", "se", kind=pl.lit("item parameters"), name=pl.concat_str(pl.nth(0, 1))),
            others.select("estimate", "se", kind=pl.lit(kind), name=pl.concat_str("group", name)),
        ]
    )


def true_values(true, model):
    values = {item + name: value for item, name, value in true.items.rows()}
    if model == "2pl":
        return values | {"ymean_theta": 0.5, "ysd_theta": 1.2}
    levels = np.array([profile.split() for profile in true.profiles["profile"]], int)
    rates = true.profiles["probability"].to_numpy() @ levels
    return values | {f"all{skill}": rate for skill, rate in zip("abc", rates, strict=True)}


def coverage(model, length, examinees, weighted, replications=300, seed=1):
    """A row for each replication and estimate. One that is fixed is left out; an empty `se` is a miss."""
    (true, q), rng, tables = truth_of(model, length), np.random.default_rng(seed), []
    options = {"group": "group" if model == "2pl" else None, "weight": "weight" if weighted else None}
    for _ in range(replications):
        fit = gdmkit.fit(sample(true, examinees, weighted, rng), q, model=model, cui=False, **options)
        tables.append(estimates(fit.items, fit.skills, fit.structure))
    error = pl.col("estimate") - pl.col("name").replace_strict(true_values(true, model), default=None)
    return (
        pl.concat(tables)
        .with_columns(
            design=pl.lit(f"{model}, {length} items, {examinees:,}"),
            sample=pl.lit("weighted" if weighted else "equal"),
            covered=(error.abs() <= 1.96 * pl.col("se")).fill_null(False),
        )
        .filter(error.is_not_null())
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--replications", type=int, default=300)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--out", type=Path, help="a folder for the tables as CSV")
    options = vars(parser.parse_args())
    logging.getLogger("gdmkit").setLevel(logging.ERROR)
    out = options.pop("out")
    results = pl.concat(coverage(*design, w, **options) for design, w in product(DESIGNS, (False, True)))
    by_estimate = results.group_by("design", "sample", "kind", "name", maintain_order=True).agg(
        coverage=pl.col("covered").mean(), se_over_sd=pl.col("se").mean() / pl.col("estimate").std()
    )
    show(by_estimate, "by_estimate", out)
    summary = by_estimate.group_by("design", "sample", "kind", maintain_order=True).agg(
        pl.col("coverage", "se_over_sd").mean(), lowest_coverage=pl.col("coverage").min()
    )
    show(summary, "summary", out)


if __name__ == "__main__":
    main()
