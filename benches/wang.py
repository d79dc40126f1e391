"""The simulation of Wang and colleagues (2015): how near each index comes to the rate that it estimates.

python benches/wang.py [--replications 200] [--examinees 1000] [--rule map] [--seed 1] [--out FOLDER]
"""

import argparse
import logging
import time
from functools import cache
from itertools import product
from pathlib import Path
from statistics import NormalDist
from typing import NamedTuple

import gdmkit
import numpy as np
import polars as pl
from tables import show

POOL = 300
DENSITY = {3: 0.5, 5: 0.3, 8: 0.1825}
NOISE = {"high": (0.05, 0.25), "low": (0.25, 0.45)}
INDICES = {
    "cui accuracy": ("accuracy", "cui"),
    "wang accuracy": ("accuracy", "wang"),
    "cui consistency": ("consistency", "cui"),
    "wang consistency": ("consistency", "wang"),
}
PUBLISHED = dict(zip(INDICES, (0.0239, 0.0236, 0.0225, 0.0619), strict=True))


class Condition(NamedTuple):
    skills: int
    quality: str
    selection: str
    correlation: float
    items: int


GRID = [Condition(*c) for c in product(DENSITY, NOISE, ("random", "cdi"), (0.0, 0.5), (5, 10, 15, 20))]


def population(profiles, correlation):
    """The probability of each profile when equally correlated normal traits are cut at 0."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(60)
    mastery = np.array([NormalDist().cdf(node * np.sqrt(correlation / (1 - correlation))) for node in nodes])
    mastered = profiles.sum(1, keepdims=True)
    return mastery**mastered * (1 - mastery) ** (profiles.shape[1] - mastered) @ weights / weights.sum()


@cache
def pool(skills, quality, seed):
    """Each item's Q row, guess, slip and cognitive diagnostic index."""
    rng, q = np.random.default_rng([seed, skills, quality == "high"]), np.zeros((POOL, skills), int)
    while (empty := ~q.any(1)).any():
        q[empty] = rng.random((empty.sum(), skills)) < DENSITY[skills]
    guess, slip = rng.uniform(*NOISE[quality], (2, POOL))
    items = pl.DataFrame({"item": [f"I{j + 1}" for j in range(POOL)], "guess": guess, "slip": slip})
    items = items.hstack(pl.DataFrame(q, [f"skill_{k + 1}" for k in range(skills)], orient="row"))
    return items.with_columns(gdmkit.plan(dina(items), "I1").cdi.filter(target="profile")["cdi"])


def dina(items, **options):
    q = items.select("item", pl.col("^skill_.*$"))
    return gdmkit.build(items["item", "guess", "slip"], q, model="dina", **options)


def criteria(given, true):
    """The hit rate, and the agreement of two replications, from replications × examinees of labels."""
    replications, examinees = given.shape
    counts = np.bincount((given * examinees + np.arange(examinees)).ravel())
    alike = (counts * (counts - 1)).sum() / (examinees * replications * (replications - 1))
    return {"accuracy": (given == true).mean(), "consistency": alike}


def simulate(condition, replications=200, examinees=1000, rule="map", seed=1):
    """A row for each target and index: its mean over the replications, and its criterion."""
    rng = np.random.default_rng([seed, GRID.index(condition)])
    items = pool(condition.skills, condition.quality, seed)
    order = np.argsort(-items["cdi"].to_numpy()) if condition.selection == "cdi" else rng.permutation(POOL)
    form, skills = items[order[: condition.items]], [f"skill_{k + 1}" for k in range(condition.skills)]
    profiles = np.array(list(product((0, 1), repeat=condition.skills)))
    prior = population(profiles, condition.correlation)
    model = dina(form, profiles=pl.DataFrame(profiles, skills).with_columns(probability=prior), rule=rule)

    true, patterns = profiles[rng.choice(len(profiles), examinees, p=prior)], 0
    for j, (q, guess, slip) in enumerate(
        zip(form[skills].to_numpy(), form["guess"], form["slip"], strict=True)
    ):
        success = np.where((true >= q).all(1), 1 - slip, guess)
        patterns |= (rng.random((replications, examinees), np.float32) < success).astype(np.int32) << j
    # With the parameters given, an index is a mean over examinees: all replications make one file of counts.
    distinct, rows, counts = np.unique(patterns, return_inverse=True, return_counts=True)
    scores = {item: (distinct >> j & 1).astype(np.uint8) for j, item in enumerate(form["item"])}
    result = model.score(pl.DataFrame(scores | {"n": counts}), frequency="n", seed=int(rng.integers(2**31)))
    levels = result.examinees[[f"{skill}_level" for skill in skills]].to_numpy()
    given, places = levels[rows], 2 ** np.arange(len(skills))
    rates = {"profile": criteria(given @ places, true @ places)}
    rates |= {skill: criteria(given[..., k], true[:, k]) for k, skill in enumerate(skills)}
    found = {row[:3]: row[3] for row in result.indices["target", "index", "method", "estimate"].rows()}
    return [
        condition._asdict()
        | {"target": target, "index": name, "estimate": found[target, *key], "criterion": own[key[0]]}
        for target, own in rates.items()
        for name, key in INDICES.items()
    ]


def deviations(results, *by):
    """Each index's mean absolute deviation from its criterion, for the profile and for the skills."""
    level = pl.when(pl.col("target") == "profile").then(pl.lit("profile")).otherwise(pl.lit("skill"))
    return (
        results.with_columns(level=level, deviation=(pl.col("estimate") - pl.col("criterion")).abs())
        .pivot("index", index=["level", *by], values="deviation", aggregate_function="mean")
        .sort("level", *by)
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--replications", type=int, default=200)
    parser.add_argument("--examinees", type=int, default=1000)
    parser.add_argument("--rule", choices=("map", "marginal", "mle"), default="map")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--out", type=Path, help="a folder for the tables as CSV, every condition's too")
    options = vars(parser.parse_args())
    logging.getLogger("gdmkit").setLevel(logging.ERROR)
    start, out = time.process_time(), options.pop("out")
    results = pl.DataFrame([row for condition in GRID for row in simulate(condition, **options)])
    for factor in Condition._fields:
        show(deviations(results, factor), f"by_{factor}", out)
    published = pl.DataFrame([{"level": "skill, published"} | PUBLISHED])
    show(pl.concat([deviations(results), published]), "summary", out)
    if out:
        results.write_csv(out / "conditions.csv")
    print(f"{len(GRID)} conditions in {time.process_time() - start:.0f} CPU seconds")


if __name__ == "__main__":
    main()
