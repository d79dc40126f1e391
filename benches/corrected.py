"""The corrected hit rate and retest rate, and the groups' scoring priors, against known profiles.

python benches/corrected.py [--samples 20] [--designs WORD ...] [--seed 1] [--out FOLDER]

The data are drawn here, with no code of gdmkit's. Every examinee sits twice, and the fit to the first
sitting classifies both. Each figure is a mean over the samples of the estimate less the real rate.
"""

import argparse
import json
import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import gdmkit
import numpy as np
import polars as pl
from tables import show


@dataclass
class World:
    """The truth of one sample. Under continuous abilities there are no true levels."""

    q: np.ndarray
    sit: Callable[[], np.ndarray]
    levels: np.ndarray | None
    options: dict
    columns: dict = field(default_factory=dict)


def random_q(rng, skills=5):
    """Two items for each skill alone, ten for two skills and ten for three."""
    rows = [np.isin(range(skills), rng.choice(skills, size, replace=False)) for size in [2] * 10 + [3] * 10]
    return np.vstack([np.tile(np.eye(skills), (2, 1)), rows]).astype(int)


def traits(rng, examinees, skills, correlation=0.5):
    common = np.sqrt(correlation) * rng.normal(size=(examinees, 1))
    return common + np.sqrt(1 - correlation) * rng.normal(size=(examinees, skills))


def binary(rng, success):
    return lambda: (rng.random(success.shape) < success).astype(float)


def gdina(rng, examinees, guess):
    q, levels = random_q(rng), traits(rng, examinees, 5) > 0
    success = guess + (1 - 2 * guess) * (levels @ q.T / q.sum(1)) ** 1.5
    return World(q, binary(rng, success), levels, {"model": "gdina"})


def dina(rng, examinees, skills, hierarchy=False, **options):
    q, levels = random_q(rng, skills), traits(rng, examinees, skills) > 0
    if hierarchy:
        levels[:, 1] &= levels[:, 0]
        levels[:, 2] &= levels[:, 1]
        options["hierarchy"] = ["skill_1>skill_2", "skill_2>skill_3"]
    guess, slip = rng.uniform(0.1, 0.3, (2, len(q)))
    success = np.where(levels @ q.T == q.sum(1), 1 - slip, guess)
    return World(q, binary(rng, success), levels, {"model": "dina"} | options)


def schools(rng, kind):
    """DINA, with four skills and 100 groups of 40."""
    q = np.eye(4, dtype=int)[np.arange(30) % 4]
    q[np.arange(15, 30), rng.integers(4, size=15)] = 1
    school = np.arange(4000) % 100
    levels = traits(rng, 4000, 4) + (kind == "shifted") * rng.normal(0, 0.7, (100, 1))[school] > 0
    if kind == "arbitrary":
        distributions = rng.dirichlet(np.full(16, 0.5), 100).cumsum(1)[school]
        levels = (rng.random((4000, 1)) > distributions).sum(1)[:, None] >> np.arange(4) & 1
    success = np.where(levels @ q.T == q.sum(1), 0.8, 0.25)
    return World(q, binary(rng, success), levels, {"model": "dina", "group": "school"}, {"school": school})


def partial_credit(rng, logits, highest):
    """For each logit of a step, a score from 0 to the item's highest."""
    scores = np.arange(highest.max() + 1)
    gains = np.where(scores <= highest[:, None], logits[..., None] * scores, -np.inf)
    return (gains + rng.gumbel(size=gains.shape)).argmax(axis=2).astype(float)


def booklets(rng, examinees):
    """A GDM of four skills. Each takes two of five blocks of 12 items, of which a third score 0 to 2.
    There are two groups and 3% omissions, and the weights are higher for the able."""
    q = np.vstack([random_q(rng, 4), random_q(rng, 4), np.eye(4, dtype=int)])[rng.permutation(60)]
    group, ability = rng.integers(2, size=examinees), traits(rng, examinees, 4)
    levels = ability + 0.4 * group[:, None] > 0.2
    logits = (2 * levels - 1) @ (q * rng.normal(0.8, 0.2, q.shape) / np.sqrt(q.sum(1, keepdims=True))).T
    logits += rng.normal(0, 0.7, 60)
    given = (np.arange(60) // 12 - rng.integers(5, size=(examinees, 1))) % 5 < 2
    given &= rng.random(given.shape) > 0.03
    columns = {"group": group, "weight": rng.lognormal(0.3 * ability.mean(1), 0.4)}

    def sit():
        return np.where(given, partial_credit(rng, logits, 1 + (np.arange(60) % 3 == 0)), np.nan)

    return World(q, sit, levels, {"group": "group", "weight": "weight"}, columns)


def three_levels(rng, examinees):
    q = np.vstack([np.eye(3, dtype=int)] * 6 + [1 - np.eye(3, dtype=int)] * 3)
    levels = np.digitize(traits(rng, examinees, 3), [-0.5, 0.5])
    logits = (levels - 1) @ (q * rng.normal(1.2, 0.25, q.shape)).T + rng.normal(0, 0.7, len(q))
    return World(q, binary(rng, 1 / (1 + np.exp(-logits))), levels, {"levels": "-1,0,1"})


def continuous(rng, examinees, skills, correlation):
    """A 2PL with a trait for each skill, classified by a GDM."""
    q = np.vstack([random_q(rng, skills), np.eye(skills, dtype=int)])
    slopes = q * rng.uniform(0.8, 1.8, (len(q), 1)) / q.sum(1, keepdims=True)
    logits = traits(rng, examinees, skills, correlation) @ slopes.T + rng.normal(0, 0.7, len(q))
    return World(q, binary(rng, 1 / (1 + np.exp(-logits))), None, {})


DESIGNS = {
    "G-DINA, good items, 200": partial(gdina, examinees=200, guess=0.15),
    "G-DINA, good items, 500": partial(gdina, examinees=500, guess=0.15),
    "G-DINA, weak items, 200": partial(gdina, examinees=200, guess=0.28),
    "G-DINA, weak items, 500": partial(gdina, examinees=500, guess=0.28),
    "G-DINA, weak items, 2,000": partial(gdina, examinees=2000, guess=0.28),
    "G-DINA, weak items, 15,000": partial(gdina, examinees=15_000, guess=0.28),
    "DINA, 5 skills, 4,000": partial(dina, examinees=4000, skills=5),
    "DINA, 8 skills, 4,000": partial(dina, examinees=4000, skills=8),
    "DINA, 8 skills, log-linear, 500": partial(dina, examinees=500, skills=8, structure="loglinear"),
    "DINA, a hierarchy, 300": partial(dina, examinees=300, skills=5, hierarchy=True),
    "DINA, indifference .2, 300": partial(dina, examinees=300, skills=5, indifference=0.2),
    "DINA, 100 groups of 40, alike": partial(schools, kind="alike"),
    "DINA, 100 groups of 40, shifted": partial(schools, kind="shifted"),
    "DINA, 100 groups of 40, arbitrary": partial(schools, kind="arbitrary"),
    "GDM, polytomous weighted booklets, 600": partial(booklets, examinees=600),
    "GDM, polytomous weighted booklets, 3,000": partial(booklets, examinees=3000),
    "GDM, three levels, 500": partial(three_levels, examinees=500),
    "One continuous ability, 300": partial(continuous, examinees=300, skills=4, correlation=1),
    "One continuous ability, 3,000": partial(continuous, examinees=3000, skills=4, correlation=1),
    "Four continuous abilities, r = .5, 3,000": partial(
        continuous, examinees=3000, skills=4, correlation=0.5
    ),
    "Six continuous abilities, r = .7, 3,000": partial(continuous, examinees=3000, skills=6, correlation=0.7),
    "Eight continuous abilities, r = .7, 3,000": partial(
        continuous, examinees=3000, skills=8, correlation=0.7
    ),
}


def q_of(world):
    q = pl.DataFrame(world.q, [f"skill_{k + 1}" for k in range(world.q.shape[1])], orient="row")
    return q.insert_column(0, pl.Series("item", [f"I{j + 1}" for j in range(len(q))]))


def sitting(world):
    scores = pl.DataFrame(world.sit(), [f"I{j + 1}" for j in range(len(world.q))], nan_to_null=True)
    return scores.cast(pl.Int8).with_columns(**world.columns)


def levels_of(scores):
    return scores.examinees.select("^.*_level$").to_numpy().astype(float)


def agreement(first, second, weights):
    """The share alike for the profile and for each skill, among those with a level in both."""
    difference = first - second
    difference = np.column_stack([np.abs(difference).sum(1), difference])
    return weights @ (difference == 0) / (weights @ np.isfinite(difference))


def under_own_priors(model, responses):
    """The levels that the model would give with no shrinking."""
    with TemporaryDirectory() as folder:
        model.save(path := Path(folder) / "model.json")
        document = json.loads(path.read_text())
        for group in document["groups"]:
            group["shrinkage"] = 0
        path.write_text(json.dumps(document))
        return levels_of(gdmkit.score(path, responses, cui=False, threads=1))


def trial(world, seed):
    """A row for each index and target: its estimates, and the real rate."""
    first = sitting(world)
    fit = gdmkit.fit(first, q_of(world), se=False, starts=1, threads=1, seed=seed, **world.options)
    labels, weights = levels_of(fit), world.columns.get("weight", np.ones(len(first)))

    def classified(responses, **options):
        return levels_of(fit.model.score(responses, cui=False, threads=1, **options))

    real = {("consistency", "cui"): agreement(labels, classified(sitting(world)), weights)}
    others = {}
    if world.levels is not None:
        real["accuracy", "wang"] = agreement(labels, world.levels, weights)
    if "school" in world.columns:
        others["pooled"] = agreement(classified(first, scoring_prior="pooled"), world.levels, weights)[0]
        others["own"] = agreement(under_own_priors(fit.model, first), world.levels, weights)[0]
    overall = fit.indices.filter(pl.col("target") != "equivalence_class", group="all")
    return pl.concat(
        overall.filter(index=index, method="corrected").with_columns(
            real=rates,
            claimed=overall.filter(index=index, method=method)["estimate"],
            seconds=fit.summary.seconds.corrected,
            **{name: pl.lit(others.get(name), pl.Float64) for name in ("pooled", "own")},
        )
        for (index, method), rates in real.items()
    )


def study(design, samples, seed=1):
    trials = (trial(DESIGNS[design](np.random.default_rng([seed, n])), n + 1) for n in range(samples))
    middle = pl.col("estimate").fill_null((pl.col("lower") + pl.col("upper")) / 2)
    return pl.concat(trials).with_columns(design=pl.lit(design), error=middle - pl.col("real"))


def summary(trials, index):
    profile, real = pl.col("target") == "profile", pl.col("real")
    covered, excess = real.is_between("lower", "upper"), pl.col("claimed") - real
    by_design = trials.filter(index=index).group_by("design", maintain_order=True)
    return by_design.agg(
        real=real.filter(profile).mean(),
        uncorrected=excess.filter(profile).mean(),
        corrected=pl.col("error").filter(profile).mean(),
        interval_only=pl.col("estimate").is_null().filter(profile).mean(),
        covered=covered.filter(profile).mean(),
        skills_uncorrected=excess.filter(~profile).mean(),
        skills_corrected=pl.col("error").filter(~profile).mean(),
        skills_covered=covered.filter(~profile).mean(),
        seconds=pl.col("seconds").median(),
    )


def priors(trials):
    grouped = trials.filter(pl.col("own").is_not_null(), index="accuracy", target="profile")
    return grouped.group_by("design", maintain_order=True).agg(
        pl.col("own", "pooled").mean(), shrunk=pl.col("real").mean()
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=20)
    parser.add_argument("--designs", nargs="*", default=[""], help="those whose name has one of these words")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--out", type=Path)
    args = parser.parse_args()
    logging.getLogger("gdmkit").setLevel(logging.ERROR)
    chosen = [design for design in DESIGNS if any(word in design for word in args.designs)]
    trials = pl.concat(study(design, args.samples, args.seed) for design in chosen)
    show(summary(trials, "accuracy"), "hit_rate", args.out)
    show(summary(trials, "consistency"), "retest_rate", args.out)
    show(priors(trials), "scoring_priors", args.out)


if __name__ == "__main__":
    main()
