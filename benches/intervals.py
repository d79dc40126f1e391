"""How often the 95% intervals of indices.csv hold the index's value in the population.

python benches/intervals.py [--replications 400] [--intervals fit] [--designs 0 1] [--seed 1] [--out FOLDER]
"""

import argparse
import logging
from itertools import combinations, product
from pathlib import Path
from typing import NamedTuple

import gdmkit
import numpy as np
import polars as pl
from tables import show

SKILLS = ["a", "b", "c"]
ROWS = [[1, 0, 0], [0, 1, 0], [0, 0, 1]] * 2 + [[1, 1, 0], [0, 1, 1], [1, 0, 1]] * 2
KEYS = ["group", "target", "index", "method"]
DRAWS = 10_000
SCHOOL = 20


class Design(NamedTuple):
    model: str
    length: int
    examinees: int
    sample: str = ""
    """`weighted`, `in schools` or neither."""
    rule: dict | None = None

    def __str__(self):
        rule = "".join(f", {name} {value}" for name, value in (self.rule or {}).items())
        return f"{self.model}, {self.length} items, {self.examinees:,} {self.sample}".strip() + rule


DESIGNS = [
    Design("dina", 12, 500),
    Design("dina", 12, 2000),
    Design("gdm", 24, 2000, "weighted"),
    Design("gdina at bounds", 24, 1000),
    Design("dina", 12, 2000, "in schools"),
    Design("gdm", 24, 1000, rule={"cutoff": 0.7}),
]


def true_model(model, length):
    rng, q = np.random.default_rng(length), pl.DataFrame(ROWS * (length // 12), SKILLS, orient="row")
    names = pl.DataFrame({"item": [f"I{j + 1}" for j in range(length)]})
    values = dict(zip(("guess", "slip"), rng.uniform(0.1, 0.25, (2, length)), strict=True))
    if model == "gdina at bounds":
        # A DINA written as a G-DINA: the main effects of the items of two skills are 0.
        model, rise = "gdina", pl.Series(1 - values["slip"] - values["guess"])
        effects = {f"slope_{s}": q[s] * rise * (q.sum_horizontal() == 1) for s in SKILLS}
        effects |= {f"interaction_{s}:{t}": q[s] * q[t] * rise for s, t in combinations(SKILLS, 2)}
        values = {"intercept": values["guess"]} | effects
    elif model == "gdina":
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


def schools(true, seed):
    """A population in schools, which account for about 30% of the variance in the skills mastered."""
    drawn = true.simulate(500_000, seed)
    mastered = drawn.truth.select(pl.sum_horizontal("^.*_level$")).to_series().to_numpy()
    order = np.argsort(mastered + np.random.default_rng(seed).normal(0, 1.8, len(mastered)))
    return drawn.responses[order].with_columns(school=pl.int_range(pl.len()) // SCHOOL)


def some_schools(population, examinees, rng):
    chosen = rng.choice(len(population) // SCHOOL, examinees // SCHOOL, replace=False)
    return population[(chosen[:, None] * SCHOOL + np.arange(SCHOOL)).ravel()]


def coverage(design, replications=400, intervals=("score", "fit"), seed=1):
    """A row for each replication, kind of interval and index."""
    true, q = true_model(design.model, design.length)
    rng = np.random.default_rng(seed)
    short = design.length <= 12
    rule = design.rule or {}
    planned = gdmkit.plan(true, cui_draws=None if short else 2_000_000, **rule)
    truth = planned.indices.select(*KEYS, truth="estimate")
    population = schools(true, seed) if design.sample == "in schools" else None
    tables = []
    for _ in range(replications):
        options = {
            "seed": int(rng.integers(2**31)),
            "cui_draws": None if short else DRAWS,
            "threads": 1,
        } | rule
        if population is None:
            responses = true.simulate(design.examinees, options["seed"]).responses
        else:
            responses = some_schools(population, design.examinees, rng)
            options["psu"] = "school"
        if design.sample == "weighted":
            responses = responses.with_columns(w=rng.lognormal(0, 0.4, design.examinees))
            options["weight"] = "w"
        for name in intervals:
            if name == "score":
                result = true.score(responses, **options)
            else:
                refits = 50 if name == "bootstrap" else 0
                model = design.model.split()[0]
                result = gdmkit.fit(responses, q, model=model, starts=1, bootstrap=refits, **options)
            tables.append(result.indices.with_columns(intervals=pl.lit(name)))
    covered = pl.col("truth").is_between("lower", "upper")
    # What `corrected` estimates differs from sample to sample; benches/corrected.py measures it.
    results = (
        pl.concat(tables).filter(pl.col("method") != "corrected").join(truth, KEYS, maintain_order="left")
    )
    return results.with_columns(design=pl.lit(str(design)), covered=covered)


def summary(results):
    main = pl.col("index").is_in(["accuracy", "consistency"])
    kind = pl.when(main).then(pl.col("method") + " " + pl.col("index")).otherwise(pl.lit("other"))
    table = results.with_columns(kind=kind)
    return table.pivot("kind", index=["design", "intervals"], values="covered", aggregate_function="mean")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--replications", type=int, default=400)
    parser.add_argument(
        "--intervals", nargs="+", choices=["score", "fit", "bootstrap"], default=["score", "fit"]
    )
    parser.add_argument("--designs", nargs="+", type=int, default=range(len(DESIGNS)), help="counted from 0")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--out", type=Path, help="a folder for the tables as CSV")
    options = vars(parser.parse_args())
    logging.getLogger("gdmkit").setLevel(logging.ERROR)
    out = options.pop("out")
    designs = [DESIGNS[number] for number in options.pop("designs")]
    results = pl.concat(coverage(design, **options) for design in designs)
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
