"""Estimators and performance levels: the indices against the real rates, their intervals, and the time.

python benches/scales.py rates
python benches/scales.py coverage [--samples 400]
python benches/scales.py speed [--examinees 1000000]

Nothing else may run during `speed`.
"""

import argparse
import logging
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import gdmkit
import numpy as np
import polars as pl
from tables import show
from workloads import machine

ESTIMATORS = ["eap", "map", "mle", "wle", "summed"]
CUTS = {"Basic": 450, "Proficient": 540}
SCALE = {"mean": 500, "sd": 100, "range": "200:800", "performance": CUTS}
INDICES = [("accuracy", "wang"), ("accuracy", "cui"), ("consistency", "cui")]
ITEMS = [f"item{number:02}" for number in range(1, 41)]
SLOPES = np.random.default_rng(1).uniform(0.8, 2, 40)
INTERCEPTS = SLOPES * np.random.default_rng(2).normal(size=40)
GUESS = 0.2


def true_model(items=40, **options):
    table = pl.DataFrame({"item": ITEMS, "slope": SLOPES, "intercept": INTERCEPTS, "guess": GUESS})
    return gdmkit.build(table.head(items), model="3pl", **options)


def sitting(theta, rng):
    success = GUESS + (1 - GUESS) / (1 + np.exp(-(theta[:, None] * SLOPES + INTERCEPTS)))
    return pl.DataFrame((rng.random(success.shape) < success).astype(np.int8), ITEMS)


def real_rates(model, theta, first, second):
    """The hit rate and the retest rate of all the levels together."""
    scorer = model.scorer()
    scores = [
        scorer.score_array(table[scorer.items].to_numpy())["theta_scale_score"] for table in (first, second)
    ]
    given, again, true = (
        np.digitize(values, list(CUTS.values())) for values in (*scores, 500.5 + 100 * theta)
    )
    return np.mean(given == true), np.mean(given == again)


def claimed(result):
    rows = result.indices.filter(group="all", target="theta")
    return [rows.filter(index=index, method=method).row(0, named=True) for index, method in INDICES]


def rates(_):
    rng = np.random.default_rng(3)
    theta = rng.normal(size=50_000)
    few = sitting(rng.normal(size=500), rng)
    skewed = (rng.gamma(4, size=50_000) - 4) / 2
    cases = [("the true model", true_model(), theta, estimator) for estimator in ESTIMATORS]
    cases += [
        ("calibrated on 500", gdmkit.fit(few, model="3pl", se=False), theta, "wle"),
        ("a 2PL fitted", gdmkit.fit(sitting(theta, rng), model="2pl", se=False), theta, "wle"),
        ("θ skewed", true_model(), skewed, "wle"),
        ("θ higher by 0.5", true_model(), theta + 0.5, "wle"),
    ]
    rows = []
    for name, calibrated, true, estimator in cases:
        model = gdmkit.scale(calibrated, estimator=estimator, **SCALE)
        first, second = sitting(true, rng), sitting(true, rng)
        right, alike = real_rates(model, true, first, second)
        wang, cui, consistency = (row["estimate"] for row in claimed(model.score(first, accept_misfit=True)))
        rows.append((name, estimator, right, wang, cui, alike, consistency))
    names = ["case", "estimator", "hit rate", "wang", "cui", "retest rate", "cui consistency"]
    show(pl.DataFrame(rows, names, orient="row"), "rates")


def coverage(options):
    """Of the rates under the true parameters, in samples of 600."""
    rng = np.random.default_rng(4)
    theta = rng.normal(size=1_000_000)
    model = gdmkit.scale(true_model(), estimator="wle", **SCALE)
    right, alike = real_rates(model, theta, sitting(theta, rng), sitting(theta, rng))
    anchor = gdmkit.scale(true_model(20), estimator="wle", **SCALE)
    school = np.arange(600) // 12
    covered = {}
    for seed in range(options.samples):
        given = {"cui_draws": 2000, "seed": seed, "quiet": True}
        alone = sitting(rng.normal(size=600), rng)
        nested = sitting(0.5 * rng.normal(size=50)[school] + 0.75**0.5 * rng.normal(size=600), rng)
        results = {
            "score": model.score(alone, **given),
            "score, 50 schools": model.score(nested.with_columns(school=school), psu="school", **given),
            "fit, 20 anchors and 20 new items": gdmkit.fit(alone, anchor=anchor, starts=1, **given),
        }
        for name, result in results.items():
            pairs = zip(claimed(result), (right, right, alike), strict=True)
            covered.setdefault(name, []).append([row["lower"] <= real <= row["upper"] for row, real in pairs])
    rows = [(name, *np.mean(hits, axis=0)) for name, hits in covered.items()]
    show(pl.DataFrame(rows, ["run", *map(" ".join, INDICES)], orient="row"), "coverage")


def speed(options):
    """`score` from a Parquet file to a Parquet file, and `score_array` alone. The least of three runs."""
    print(machine(), end="\n\n")
    rng = np.random.default_rng(5)
    responses = sitting(rng.normal(size=options.examinees), rng)
    scores = responses.to_numpy()
    rows = []
    with TemporaryDirectory() as folder:
        path, out = Path(folder) / "responses.parquet", Path(folder) / "out"
        responses.write_parquet(path)
        models = {
            "eap, unnamed and with no scale": true_model(),
            "wle, with no scale": true_model(estimator="wle"),
        }
        models |= {name: gdmkit.scale(true_model(), estimator=name, **SCALE) for name in options.estimators}
        for name, model in models.items():
            command = _least_seconds(model.score, path, out=out, format="parquet")
            rows.append((name, *command, *_least_seconds(model.scorer().score_array, scores)))
    names = ["estimator", "score s", "score CPU s", "score_array s", "score_array CPU s"]
    show(pl.DataFrame(rows, names, orient="row"), "speed")


def _least_seconds(work, *arguments, **keywords):
    times = []
    for _ in range(3):
        wall, cpu = time.perf_counter(), time.process_time()
        work(*arguments, **keywords)
        times.append((time.perf_counter() - wall, time.process_time() - cpu))
    return np.min(times, axis=0)


def main():
    studies = {study.__name__: study for study in (rates, coverage, speed)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("study", choices=studies)
    parser.add_argument("--samples", type=int, default=400)
    parser.add_argument("--examinees", type=int, default=1_000_000)
    parser.add_argument("--estimators", nargs="*", default=ESTIMATORS, help="those to time with a scale")
    options = parser.parse_args()
    logging.getLogger("gdmkit").setLevel(logging.ERROR)
    studies[options.study](options)


if __name__ == "__main__":
    main()
