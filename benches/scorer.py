"""Time `Scorer.score` for one examinee of a 30-item test, and `score_array` for each of many.

python benches/scorer.py

The times are CPU time: the least of several rounds over 1,000 simulated examinees.
"""

import time

import gdmkit
import numpy as np
import polars as pl
from tables import show
from workloads import machine

ITEMS = [f"item{number:02}" for number in range(1, 31)]
EXAMINEES = 1000
ROUNDS = 7
ARRAY_COPIES = 100


def diagnostic(skills, **options):
    """A DINA model in which every item needs one skill or two."""
    needs = np.eye(skills, dtype=int)[np.arange(30) % skills]
    needs[15:] |= np.roll(needs[15:], 1, axis=1)
    q = pl.DataFrame({"item": ITEMS} | {f"skill{k + 1}": needs[:, k] for k in range(skills)})
    items = pl.DataFrame({"item": ITEMS, "guess": np.linspace(0.1, 0.3, 30), "slip": 0.1})
    return gdmkit.build(items, q, model="dina", **options)


def irt(**options):
    slopes = np.resize([0.8, 1.2, 1.6], 30)
    items = pl.DataFrame({"item": ITEMS, "slope": slopes, "intercept": np.linspace(-2, 2, 30)})
    return gdmkit.build(items, model="2pl", **options)


def as_options(scores):
    """Letters of which A is right, with the last three items left blank."""
    return dict(zip(ITEMS, [*("A" if score else "C" for score in scores[:-3]), "", "", ""], strict=True))


def as_scores(scores):
    return dict(zip(ITEMS, scores, strict=True))


def cases():
    key = pl.DataFrame({"item": ITEMS, "key": "A"})
    yield "DINA, 8 profiles", diagnostic(3), as_scores
    yield "DINA, 256 profiles", diagnostic(8), as_scores
    yield (
        "DINA, 256 profiles, key and trailing blanks",
        diagnostic(8, key=key, trailing_not_reached=True),
        as_options,
    )
    yield "2PL, 61 points", irt(), as_scores


def least_microseconds(work, count):
    times = []
    for _ in range(ROUNDS):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return 1e6 * min(times) / count


def microseconds(model, as_dict, scores):
    scorer = model.scorer()
    examinees = list(map(as_dict, scores.tolist()))
    array = np.tile(scores, (ARRAY_COPIES, 1))
    one = least_microseconds(lambda: [scorer.score(responses) for responses in examinees], len(examinees))
    return one, least_microseconds(lambda: scorer.score_array(array), len(array))


def main():
    scores = irt().simulate(EXAMINEES, seed=1).responses.select(ITEMS).to_numpy()
    rows = [(name, *microseconds(model, as_dict, scores)) for name, model, as_dict in cases()]
    print(machine(), end="\n\n")
    show(pl.DataFrame(rows, ["model", "score, µs", "score_array, µs a row"], orient="row"), "scorer")


if __name__ == "__main__":
    main()
