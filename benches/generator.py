"""Write a benchmark workload: responses.csv, responses.parquet, q.csv and the true skills in truth.parquet.

python benches/generator.py WORKLOAD FOLDER [--examinees N] [--seed 1]

It shares no code with gdmkit. A seed gives the same items whatever the number of examinees.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import polars as pl

BATCH = 100_000
MISSING = -1


@dataclass
class Examinees:
    skills: np.ndarray
    scores: np.ndarray
    background: dict[str, np.ndarray] = field(default_factory=dict)


@dataclass
class Design:
    q: np.ndarray
    draw: Callable[[int], Examinees]


def q_by_sizes(rng, skills, sizes):
    """A Q-matrix in which `sizes[m]` items need m skills. The items of one skill take the skills in turn."""
    rows = []
    for size, count in sizes.items():
        for number in range(count):
            needed = [number % skills] if size == 1 else rng.choice(skills, size, replace=False)
            rows.append(np.isin(np.arange(skills), needed))
    return np.array(rows, dtype=int)


def complex_q(rng, skills, items):
    """Each skill has two items to itself. Half of the rest need two skills, and half three."""
    rest = items - 2 * skills
    return q_by_sizes(rng, skills, {1: 2 * skills, 2: rest // 2, 3: rest - rest // 2})


def correlated_normals(rng, examinees, count, correlation):
    covariance = np.full((count, count), correlation) + (1 - correlation) * np.eye(count)
    return rng.multivariate_normal(np.zeros(count), covariance, examinees, method="cholesky")


def masters(rng, examinees, skills, advantage=0.0):
    """Mastery is a normal trait above a threshold. The rates run from 69% down to 31%."""
    thresholds = np.linspace(-0.5, 0.5, skills)
    return (correlated_normals(rng, examinees, skills, 0.6) + advantage > thresholds).astype(np.int8)


def successes(rng, chances):
    return (rng.random(chances.shape) < chances).astype(np.int8)


def logistic(logits):
    return 1 / (1 + np.exp(-logits))


def gdm(rng, q, draw_skills=None):
    """Binary items of the general diagnostic model, with skills scored -1 and 1."""
    slopes = q * rng.normal(1, 0.25, q.shape)
    intercepts = rng.normal(size=len(q))

    def draw(examinees):
        skills = draw_skills(examinees) if draw_skills else masters(rng, examinees, q.shape[1])
        return Examinees(skills, successes(rng, logistic((2 * skills - 1) @ slopes.T + intercepts)))

    return Design(q, draw)


def paper(rng):
    """After the recovery study of von Davier (2005): 36 items and four skills that mostly go together."""

    def draw_skills(examinees):
        general = rng.random((examinees, 1)) < 0.5
        return (general ^ (rng.random((examinees, 4)) < 1 / 6)).astype(np.int8)

    return gdm(rng, q_by_sizes(rng, 4, {0: 2, 1: 5, 2: 18, 3: 11}), draw_skills)


def toefl8(rng):
    """After the language test of that report: sections of 39 and 34 items, with four skills each."""
    q = np.zeros((73, 8), int)
    q[:39, :4] = q_by_sizes(rng, 4, {1: 27, 2: 11, 3: 1})
    q[39:, 4:] = q_by_sizes(rng, 4, {1: 24, 2: 10})
    return gdm(rng, q)


def skills14(rng):
    return gdm(rng, complex_q(rng, 14, 84))


def gated(rng, gate):
    """60 items and six skills. Success rises by `gate` of the share of an item's skills that are mastered."""
    q = complex_q(rng, 6, 60)
    guess = rng.uniform(0.1, 0.3, len(q))
    slip = rng.uniform(0.1, 0.3, len(q))

    def draw(examinees):
        skills = masters(rng, examinees, 6)
        share = skills @ q.T / q.sum(axis=1)
        return Examinees(skills, successes(rng, guess + (1 - slip - guess) * gate(share)))

    return Design(q, draw)


def dina6(rng):
    return gated(rng, np.floor)


def gdina6(rng):
    return gated(rng, np.square)


def booklets(rng):
    """Five skills, ten groups and weights. A booklet is two neighbours among 15 blocks of 12 items.

    Every fourth item is scored 0 to 2, and 3% of the responses are omitted."""
    q = rng.permutation(complex_q(rng, 5, 180))
    slopes = q * rng.normal(0.7, 0.15, q.shape)
    first_step = rng.normal(size=180)
    second_step = rng.normal(size=180)
    second_step[np.arange(180) % 4 > 0] = -np.inf

    def draw(examinees):
        group = rng.integers(1, 11, examinees)
        skills = masters(rng, examinees, 5, advantage=(group[:, None] - 5.5) / 9)
        scores = np.full((examinees, 180), MISSING, np.int8)
        given = (12 * rng.integers(15, size=(examinees, 1)) + np.arange(24)) % 180
        rise = np.take_along_axis((2 * skills - 1) @ slopes.T, given, axis=1)
        one = first_step[given] + rise
        log_odds = np.stack([np.zeros_like(one), one, one + second_step[given] + rise], axis=2)
        answers = (log_odds + rng.gumbel(size=log_odds.shape)).argmax(axis=2)
        answers[rng.random(answers.shape) < 0.03] = MISSING
        np.put_along_axis(scores, given, answers, axis=1)
        return Examinees(
            skills, scores, {"group": group, "weight": rng.lognormal(0, 0.4, examinees).round(4)}
        )

    return Design(q, draw)


def mirt2(rng):
    """39 and 34 items of the 2PL, on two traits that correlate .8."""
    q = np.eye(2, dtype=int).repeat([39, 34], axis=0)
    slopes = q * rng.normal(1.2, 0.25, q.shape)
    intercepts = rng.normal(size=len(q))

    def draw(examinees):
        theta = correlated_normals(rng, examinees, 2, 0.8)
        return Examinees(theta, successes(rng, logistic(theta @ slopes.T + intercepts)))

    return Design(q, draw)


def one_trait(rng, slopes, intercepts, guess=0.0, effects=()):
    """The 2PL or the 3PL. The trait is standard normal about its regression on normal covariates."""

    def draw(examinees):
        covariates = rng.normal(size=(examinees, len(effects))).round(3)
        theta = (covariates @ effects + rng.normal(size=examinees))[:, None]
        scores = successes(rng, guess + (1 - guess) * logistic(theta * slopes + intercepts))
        return Examinees(theta, scores, {f"x{n:02}": column for n, column in enumerate(covariates.T, 1)})

    return Design(np.ones((len(slopes), 1), int), draw)


def irt1(rng):
    return one_trait(rng, rng.lognormal(0.2, 0.25, 60), rng.normal(size=60))


def guessing(rng):
    slopes = rng.lognormal(0.4, 0.25, 60)
    difficulties = rng.normal(0.2, 0.9, 60)
    return one_trait(rng, slopes, -slopes * difficulties, guess=rng.uniform(0.12, 0.28, 60))


def regression(rng):
    """30 covariates explain a third of the trait's variance."""
    return one_trait(
        rng, rng.lognormal(0, 0.25, 40), rng.normal(size=40), effects=np.linspace(-0.22, 0.22, 30)
    )


WORKLOADS = {
    "paper": (paper, 2_880),
    "toefl8": (toefl8, 50_000),
    "dina6": (dina6, 200_000),
    "gdina6": (gdina6, 200_000),
    "mirt2": (mirt2, 200_000),
    "booklets": (booklets, 200_000),
    "skills14": (skills14, 20_000),
    "irt1": (irt1, 200_000),
    "guessing": (guessing, 200_000),
    "regression": (regression, 100_000),
    "census": (toefl8, 10_000_000),
}


def write(name, folder, examinees=None, seed=1):
    """truth.parquet comes last, so a folder that has it is whole."""
    make, usual = WORKLOADS[name]
    examinees = examinees or usual
    design = make(np.random.default_rng(seed))
    items = [f"I{j:03}" for j in range(1, len(design.q) + 1)]
    skills = [f"skill_{k}" for k in range(1, design.q.shape[1] + 1)]
    folder.mkdir(parents=True, exist_ok=True)
    pl.DataFrame({"item": items}).hstack(pl.DataFrame(design.q, skills, orient="row")).write_csv(
        folder / "q.csv"
    )
    truths = []
    with (folder / "responses.csv").open("wb") as file:
        for first in range(0, examinees, BATCH):
            batch = design.draw(min(BATCH, examinees - first))
            ids = {"id": first + 1 + np.arange(len(batch.scores))}
            scores = pl.DataFrame(batch.scores, items, orient="row").select(pl.all().replace(MISSING, None))
            responses = pl.DataFrame(ids | batch.background).hstack(scores)
            responses.write_csv(file, include_header=first == 0)
            truths.append(pl.DataFrame(ids).hstack(pl.DataFrame(batch.skills, skills, orient="row")))
    pl.scan_csv(folder / "responses.csv", schema=responses.schema).sink_parquet(folder / "responses.parquet")
    pl.concat(truths).write_parquet(folder / "truth.parquet")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--examinees", type=int)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    write(options.workload, options.folder, options.examinees, options.seed)


if __name__ == "__main__":
    main()
