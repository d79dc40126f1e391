"""Measure how the cost of the whole command grows, and what the largest runs need.

python benches/scaling.py [examinees] [items] [skills] [sparse] [twenty] [census]

It needs GNU time. Nothing else may run meanwhile.
"""

import argparse

import numpy as np
import polars as pl
from tables import show
from workloads import add_folder, fit, machine, polars_alone, workload


def simulated(data, examinees, items, skills, given=None):
    """An additive test whose items need one to three skills. Each examinee gets `given` at random."""
    folder = data / f"additive-{examinees}-{items}-{skills}-{given or items}"
    if (folder / "q.csv").exists():
        return folder
    rng, names = np.random.default_rng(1), [f"I{item + 1}" for item in range(items)]
    q = np.zeros((items, skills), int)
    for item, row in enumerate(q):
        row[item % skills if item < 2 * skills else rng.choice(skills, rng.integers(2, 4), replace=False)] = 1
    traits = 0.75 * rng.normal(size=(examinees, 1)) + 0.65 * rng.normal(size=(examinees, skills))
    slopes, intercepts = q * rng.normal(1, 0.25, q.shape), rng.normal(size=items)
    folder.mkdir(parents=True, exist_ok=True)
    if given:
        chosen = np.array([rng.choice(items, given, replace=False) for _ in range(examinees)])
        logits = np.einsum("nk,njk->nj", np.sign(traits), slopes[chosen]) + intercepts[chosen]
        columns = {
            "id": np.arange(examinees).repeat(given),
            "item": pl.Series(names).gather(chosen.ravel()),
            "response": (rng.logistic(size=logits.shape) < logits).ravel().astype(np.int8),
        }
    else:
        scores = rng.logistic(size=(examinees, items)) < np.sign(traits) @ slopes.T + intercepts
        columns = dict(zip(names, scores.T.astype(np.int8), strict=True))
    pl.DataFrame(columns).write_csv(folder / "responses.csv")
    pl.DataFrame({"item": names} | {f"S{k + 1}": column for k, column in enumerate(q.T)}).write_csv(
        folder / "q.csv"
    )
    return folder


def row(label, folder, options=None, repeats=3):
    result = fit(folder, options or {}, repeats)
    return (
        {"case": label, "whole s": result["whole"], "MB": round(result["megabytes"])}
        | {f"{phase} s": result[phase] for phase in ("read", "fit", "standard_errors", "score", "cui")}
        | {"iterations": int(result["iterations"])}
    )


def examinees(data):
    return [row(f"{n:,} examinees", workload(data, "toefl8", n)) for n in (20_000, 200_000, 2_000_000)]


def items(data):
    return [row(f"{n} items", simulated(data, 50_000, n, 8)) for n in (40, 160, 640)]


def skills(data):
    return [row(f"{n} skills", simulated(data, 50_000, 80, n)) for n in (4, 8, 12)]


def sparse(data):
    pools = {pool: simulated(data, 200_000, pool, 5, given=30) for pool in (200, 2000)}
    return [row(f"30 of {pool:,} items", folder, {"long": True}) for pool, folder in pools.items()]


def twenty(data):
    return [row("20 skills", simulated(data, 10_000, 120, 20), {"structure": "loglinear"}, repeats=1)]


def census(data):
    folder = workload(data, "census")
    return [row("census", folder, {"format": "parquet"}, repeats=1) | {"polars s": polars_alone(folder)}]


STUDIES = {study.__name__: study for study in (examinees, items, skills, sparse, twenty, census)}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("studies", nargs="*", default=list(STUDIES), help=", ".join(STUDIES))
    add_folder(parser)
    options = parser.parse_args()
    print(machine(), end="\n\n")
    for name in options.studies:
        show(pl.DataFrame(STUDIES[name](options.data)), name)


if __name__ == "__main__":
    main()
