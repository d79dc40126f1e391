"""The cases that are apt to cost far more than a plain one. item_models.py has one more.

python benches/cliffs.py [scattered] [threads] [refits] [diagnose]

It needs GNU time. Nothing else may run meanwhile.
"""

import argparse
import logging
import os
import sys
import timeit
from functools import partial
from pathlib import Path

import gdmkit
import numpy as np
import polars as pl
from gdmkit.commands.bootstrap import resampled
from gdmkit.commands.fitting import prepared
from gdmkit.estimation.refits import refit
from gdmkit.options.commands import FitOptions
from gdmkit.results.summary import Seconds
from scaling import simulated
from tables import show
from workloads import OPTIONS, add_folder, fit, fit_once, machine, run, workload


def estimated(folder, **options):
    """The cohort, its estimate, and the seconds of a fit from one start."""
    inputs = folder / "responses.csv", folder / "q.csv"
    result = gdmkit.fit(*inputs, starts=1, se=False, cui=False, **options)
    with prepared(FitOptions(*inputs, **options), Seconds()) as cohort:
        return cohort, result.model._compiled.parameters, result.summary.seconds.fit


def scattered(options):
    """200,000 examinees answer 30 items each, of five skills."""
    rows = []
    for pool in (30, 200, 2000):
        long = pool > 30
        folder = simulated(options.data, 200_000, pool, 5, given=30 if long else None)
        cohort, parameters, seconds = estimated(folder, long=long)
        patterns = cohort.patterns()
        least = min(timeit.repeat(partial(patterns.statistics, parameters), number=1, repeat=30))
        rows.append({"pool": pool, "ns a pattern": 1e9 * least / patterns.count(), "fit s": seconds})
    return pl.DataFrame(rows).with_columns(ratio=pl.nth(1) / pl.nth(1).first())


def threads(options):
    """700 examinees and 13 skills."""
    folder = simulated(options.data, 700, 65, 13)
    rows = []
    for label, search in {"the default search": {}, "one start": {"starts": 1}}.items():
        one, two = (fit(folder, search | {"threads": count}, repeats=3)["fit"] for count in (1, 2))
        rows.append({"fit": label, "one thread s": one, "two threads s": two, "gain": one / two})
    return pl.DataFrame(rows)


def refits(options):
    """The passes over the whole file of five bootstrap refits."""
    rows = []
    for name in ("dina6", "gdina6", "mirt2", "irt1", "guessing", "booklets", "toefl8"):
        cohort, parameters, _ = estimated(workload(options.data, name), **OPTIONS[name])
        passes = [len(refit(resampled(cohort, None, 1, number), parameters).trace) for number in range(5)]
        rows.append({"workload": name, "mean passes": np.mean(passes), "most": max(passes)})
    return pl.DataFrame(rows)


def diagnose(options):
    """5,000 examinees, 95 items and five skills."""
    folder = simulated(options.data, 5000, 95, 5)
    rows = []
    for checkout in [None, *options.versus]:
        fit_once(folder, [], checkout)
        environment = os.environ | {"PYTHONPATH": str(checkout / "python")} if checkout else None
        arguments = "diagnose", folder / "out", folder / "responses.csv", "--out", folder / "out"
        runs = [run(sys.executable, "-m", "gdmkit", *arguments, env=environment) for _ in range(3)]
        seconds, megabytes, _ = sorted(runs)[1]
        rows.append({"checkout": str(checkout or "this"), "whole s": seconds, "MB": round(megabytes)})
    return pl.DataFrame(rows)


STUDIES = {study.__name__: study for study in (scattered, threads, refits, diagnose)}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("studies", nargs="*", default=list(STUDIES), help=", ".join(STUDIES))
    parser.add_argument(
        "--versus", type=Path, nargs=1, default=[], help="a checkout whose `diagnose` to time too"
    )
    add_folder(parser)
    options = parser.parse_args()
    logging.getLogger("gdmkit").setLevel(logging.ERROR)
    print(machine(), end="\n\n")
    for name in options.studies:
        show(STUDIES[name](options), name)


if __name__ == "__main__":
    main()
