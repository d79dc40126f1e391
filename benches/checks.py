"""What the checks for the wrong file add to `score`, in CPU time on one thread.

python benches/checks.py [WORKLOAD]
"""

import argparse
import logging
import time
from contextlib import ExitStack
from statistics import median
from tempfile import TemporaryDirectory
from unittest import mock

import gdmkit
import polars as pl
from gdmkit.commands import scoring
from gdmkit.io.screening import Screen
from tables import show
from workloads import OPTIONS, add_folder, workload


def seconds(model, responses):
    """Those of a call of `score`, and the part of them that its checks took."""
    spent = []

    def timed(function):
        def call(*arguments):
            start = time.process_time()
            result = function(*arguments)
            spent.append(time.process_time() - start)
            return result

        return call

    with ExitStack() as stack:
        out = stack.enter_context(TemporaryDirectory())
        stack.enter_context(mock.patch.object(scoring, "check_form", timed(scoring.check_form)))
        stack.enter_context(mock.patch.object(Screen, "of_columns", timed(Screen.of_columns)))
        start = time.process_time()
        model.score(responses, threads=1, out=out)
        return time.process_time() - start, sum(spent)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workload", nargs="?", default="toefl8", help=", ".join(OPTIONS))
    parser.add_argument("--repeats", type=int, default=5, help="runs, of which the median counts")
    add_folder(parser)
    options = parser.parse_args()
    logging.getLogger("gdmkit").setLevel(logging.ERROR)
    folder = workload(options.data, options.workload)
    responses = folder / "responses.csv"
    quick = {"starts": 1, "se": False, "cui": False, "threads": 1}
    model = gdmkit.fit(responses, folder / "q.csv", **OPTIONS[options.workload], **quick).model
    runs = [seconds(model, responses) for _ in range(options.repeats)]
    whole, checks = map(median, zip(*runs, strict=True))
    show(pl.DataFrame([{"score s": whole, "checks s": checks, "added": checks / (whole - checks)}]), "checks")


if __name__ == "__main__":
    main()
