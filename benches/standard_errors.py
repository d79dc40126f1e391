"""How often an estimate ± 1.96 standard errors holds the true value, and what a large run's shortcuts do.

python benches/standard_errors.py [--replications 400] [--designs 0 1] [--seed 1] [--out FOLDER]
python benches/standard_errors.py --large toefl8 booklets [--data FOLDER]
"""

import argparse
import logging
from pathlib import Path
from unittest.mock import patch

import gdmkit
import numpy as np
import polars as pl
import workloads
from gdmkit.measures.standard_errors import directions, sums
from intervals import Design, schools, some_schools, true_model
from tables import show

OF_A_TRAIT = ("2pl", "3pl", "grm")
DESIGNS = [
    Design("dina", 12, 500),
    Design("dina", 12, 2000, "in schools"),
    Design("gdina", 24, 2000, "weighted"),
    Design("gdina at bounds", 24, 1000),
    Design("gdm", 24, 2000),
    Design("2pl", 24, 2000, "weighted"),
    Design("3pl", 24, 2000),
    Design("grm", 8, 500),
]


def truth_of(model, length):
    """The model that draws the data, and its Q-matrix."""
    if model in OF_A_TRAIT:
        rng, names = np.random.default_rng(length), [f"I{j + 1}" for j in range(length)]
        items = {"item": names, "slope": rng.uniform(0.7, 1.7, length), "intercept": rng.normal(0, 1, length)}
        if model == "3pl":
            items["guess"] = 1 / (1 + np.exp(-rng.normal(-1.4, 0.5, length)))
        if model == "grm":
            middle = items.pop("intercept")
            items |= {"intercept_1": middle + 1.2, "intercept_2": middle, "intercept_3": middle - 1.2}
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
    structure = structure.filter(~pl.col("parameter").str.starts_with("tetrachoric_"))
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
    if model in OF_A_TRAIT:
        return values | {"ymean_theta": 0.5, "ysd_theta": 1.2}
    levels = np.array([profile.split() for profile in true.profiles["profile"]], int)
    rates = true.profiles["probability"].to_numpy() @ levels
    return values | {f"all{skill}": rate for skill, rate in zip("abc", rates, strict=True)}


def coverage(design, replications=400, seed=1):
    """A row for each replication and estimate. One that is fixed is left out; an empty `se` is a miss."""
    true, q = truth_of(design.model, design.length)
    rng = np.random.default_rng(seed)
    model = design.model.split()[0]
    weighted = design.sample == "weighted"
    population = schools(true, seed) if design.sample == "in schools" else None
    options = {
        "group": "group" if model in OF_A_TRAIT else None,
        "weight": "weight" if weighted else None,
        "psu": None if population is None else "school",
    }
    tables = []
    for _ in range(replications):
        if population is None:
            responses = sample(true, design.examinees, weighted, rng)
        else:
            responses = some_schools(population, design.examinees, rng)
        fit = gdmkit.fit(responses, q, model=model, cui=False, starts=1, threads=1, **options)
        tables.append(estimates(fit.items, fit.skills, fit.structure))
    error = pl.col("estimate") - pl.col("name").replace_strict(true_values(true, model), default=None)
    covered = (error.abs() <= 1.96 * pl.col("se")).fill_null(False)
    return (
        pl.concat(tables)
        .with_columns(design=pl.lit(str(design)), covered=covered)
        .filter(error.is_not_null())
    )


def shortcuts(folder, options):
    """The errors by default, and with a further shortcut, over those of everybody's whole posteriors."""

    def errors():
        fit = gdmkit.fit(folder / "responses.parquet", folder / "q.csv", cui=False, starts=1, **options)
        return fit.summary.standard_errors, {"items": fit.items["se"], "mastery rates": fit.skills["se"]}

    with patch.multiple(sums, FEWEST_SAMPLED=1e12, _EXACT_POSTERIORS=1e12, _FEWEST_POINTS=1000):
        _, whole = errors()
    runs = {"default": errors()}
    with patch.object(directions, "MOST_INDICATORS", 0):
        runs["margins and products"] = errors()
    rows = []
    for shortcut, (method, by_kind) in runs.items():
        for kind, rough in by_kind.items():
            ratios = rough / whole[kind]
            within = ((ratios - 1).abs() <= 0.1).fill_null(False).mean()
            rows.append((folder.name, shortcut, method, kind, ratios.min(), ratios.max(), within))
    return pl.DataFrame(
        rows, ["workload", "run", "method", "kind", "least", "most", "within 10%"], orient="row"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--replications", type=int, default=400)
    parser.add_argument("--designs", nargs="+", type=int, default=range(len(DESIGNS)), help="counted from 0")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--large", nargs="+", choices=workloads.OPTIONS, help="study these workloads instead")
    parser.add_argument("--out", type=Path, help="a folder for the tables as CSV")
    workloads.add_folder(parser)
    given = parser.parse_args()
    logging.getLogger("gdmkit").setLevel(logging.ERROR)
    if given.large:
        tables = [
            shortcuts(workloads.workload(given.data, name), workloads.OPTIONS[name]) for name in given.large
        ]
        show(pl.concat(tables), "shortcuts", given.out)
        return
    results = pl.concat(coverage(DESIGNS[number], given.replications, given.seed) for number in given.designs)
    by_estimate = results.group_by("design", "kind", "name", maintain_order=True).agg(
        coverage=pl.col("covered").mean(), se_over_sd=pl.col("se").mean() / pl.col("estimate").std()
    )
    show(by_estimate, "by_estimate", given.out)
    summary = by_estimate.group_by("design", "kind", maintain_order=True).agg(
        pl.col("coverage", "se_over_sd").mean(), lowest_coverage=pl.col("coverage").min()
    )
    show(summary, "summary", given.out)


if __name__ == "__main__":
    main()
