"""Seeded data sets shaped like real ones, for the `simulated` fixture. They share no code with gdmkit.

    python tests/support/simulated.py FOLDER

tests/references/peers holds what other programs get on them, so **a set must never change**: add another.
numpy's `RandomState` is used because its draws are the same in every version.
"""

import sys
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl
import pytest

SINGLE = np.eye(3, dtype=int)
DOUBLE = 1 - SINGLE


def _q_frame(items, skills, entries):
    return pl.DataFrame({"item": items} | dict(zip(skills, np.transpose(entries), strict=True)))


def _responses(columns, items, scores):
    """Scores of -1 are missing."""
    ids = {"id": np.arange(1, len(scores) + 1)}
    table = pl.DataFrame(scores.astype(np.int64), items).select(pl.all().replace(-1, None))
    return pl.DataFrame(ids | columns).hstack(table)


def _mastery(rng, ability):
    return ability[:, None] + 0.9 * rng.normal(size=(len(ability), 3)) > [0.3, 0, -0.3]


def _partial_credit(rng, logits, highest):
    """A score of 0 to `highest` for each logit, which is that of the mean step."""
    scores = np.arange(highest.max() + 1)
    gains = logits[..., None] * scores + 0.3 * scores * (highest[:, None] - scores)
    gains = np.where(scores <= highest[:, None], gains, -np.inf)
    return (gains + rng.gumbel(size=gains.shape)).argmax(axis=2)


def language():
    """2,000 examinees, 28 binary items and three skills. No model but the saturated ones is quite true."""
    rng = np.random.RandomState(1)
    items = [f"E{n}" for n in range(1, 29)]
    q = np.vstack([DOUBLE[2], SINGLE[1], DOUBLE[1], *[SINGLE, SINGLE, DOUBLE] * 2, SINGLE, DOUBLE, SINGLE[2]])
    share = _mastery(rng, rng.normal(size=2000)) @ q.T / q.sum(axis=1)
    guess, slip = rng.uniform(0.15, 0.4, 28), rng.uniform(0.08, 0.2, 28)
    scores = rng.uniform(size=share.shape) < guess + (1 - slip - guess) * share**1.5
    return _responses({}, items, scores), _q_frame(items, ["grammar", "cohesion", "vocabulary"], q)


def booklets():
    """2,400 weighted examinees in 20 zones of two schools. Each takes two of five blocks of DINA items."""
    rng = np.random.RandomState(2)
    items = [f"M{n}" for n in range(1, 46)]
    q = np.vstack([SINGLE, SINGLE, DOUBLE] * 5)
    school = np.arange(2400) // 60
    female, booklet = rng.randint(2, size=2400), rng.randint(5, size=2400)
    ability = 0.4 * rng.normal(size=40)[school] + 0.3 * female + rng.normal(size=2400)
    able = _mastery(rng, ability) @ q.T == q.sum(axis=1)
    guess, slip = rng.uniform(0.1, 0.3, (2, 45))
    scores = rng.uniform(size=able.shape) < np.where(able, 1 - slip, guess)
    given = (np.arange(45) // 9 - booklet[:, None]) % 5 < 2
    columns = {
        "booklet": booklet + 1,
        "female": female,
        "weight": rng.lognormal(0, 0.3, 2400).round(3),
        "jk_zone": school // 2 + 1,
        "jk_rep": school % 2,
    }
    responses = _responses(columns, items, np.where(given, scores, -1))
    return responses, _q_frame(items, ["data", "geometry", "number"], q)


def questionnaire():
    """One trait, 11 items of two or three scores, three weighted groups, omissions and 20 empty rows."""
    rng = np.random.RandomState(3)
    items = [f"I{n}" for n in range(1, 12)]
    group = rng.randint(3, size=2000)
    trait = np.array([0, 0.4, -0.3])[group] + np.array([1, 0.8, 1.2])[group] * rng.normal(size=2000)
    logits = trait[:, None] * rng.uniform(0.8, 1.6, 11) + rng.uniform(-0.7, 0.7, 11)
    scores = _partial_credit(rng, logits, highest=np.array([1, 1, 1, 2, 2, 2, 2, 2, 1, 2, 2]))
    scores[rng.uniform(size=scores.shape) < 0.05] = -1
    scores[::100] = -1
    columns = {"group": np.array([2, 3, 5])[group], "weight": rng.lognormal(4, 0.4, 2000).round(2)}
    return _responses(columns, items, scores), _q_frame(items, ["trait"], np.ones((11, 1), int))


def traits():
    """1,500 examinees and two traits that correlate .5, with eight 2PL items each."""
    rng = np.random.RandomState(4)
    items = [f"T{n}" for n in range(1, 17)]
    q = np.repeat(np.eye(2, dtype=int), 8, axis=0)
    theta = np.sqrt(0.5) * (rng.normal(size=(1500, 1)) + rng.normal(size=(1500, 2)))
    logits = theta @ q.T * rng.uniform(0.9, 1.8, 16) + rng.uniform(-1, 1, 16)
    scores = rng.logistic(size=logits.shape) < logits
    return _responses({}, items, scores), _q_frame(items, ["reading", "listening"], q)


SETS = {draw.__name__: draw for draw in (language, booklets, questionnaire, traits)}


def write(name, folder):
    """Write a set into a folder, and return the paths of its responses and its Q-matrix."""
    paths = folder / "responses.csv", folder / "q.csv"
    folder.mkdir(parents=True, exist_ok=True)
    for table, path in zip(SETS[name](), paths, strict=True):
        table.write_csv(path)
    return paths


@pytest.fixture(scope="session")
def simulated(tmp_path_factory):
    """The responses and the Q-matrix of a set, by name: `gdmkit.fit(*simulated("language"))`."""
    return cache(lambda name: write(name, tmp_path_factory.mktemp(name)))


if __name__ == "__main__":
    for name in SETS:
        write(name, Path(sys.argv[1]) / name)
