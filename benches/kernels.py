"""Time one E-step of each workload at its estimate, on one thread and on two.

python benches/kernels.py [WORKLOAD ...]

Nothing else may run meanwhile.
"""

import argparse
import timeit

import gdmkit
import polars as pl
from gdmkit.base import engine
from gdmkit.commands.fitting import prepared
from gdmkit.options.commands import FitOptions
from gdmkit.results.summary import Seconds
from tables import show
from workloads import OPTIONS, add_folder, machine, workload

REPEATS = 30


def nanoseconds(folder, options):
    """The least time for an examinee, on one thread and on two."""
    inputs = folder / "responses.parquet", folder / "q.csv"
    parameters = gdmkit.fit(*inputs, starts=1, se=False, cui=False, **options).model._compiled.parameters
    with prepared(FitOptions(*inputs, **options), Seconds()) as cohort:
        patterns, times = cohort.patterns(), []
        for threads in (1, 2):
            with engine.threads(threads):
                times.append(
                    min(timeit.repeat(lambda: patterns.statistics(parameters), number=1, repeat=REPEATS))
                )
        return [1e9 * seconds / cohort.census.examinees for seconds in times]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workloads", nargs="*", default=list(OPTIONS), help=", ".join(OPTIONS))
    add_folder(parser)
    options, rows = parser.parse_args(), []
    for name in options.workloads:
        folder = workload(options.data, name)
        one, two = nanoseconds(folder, OPTIONS[name])
        rows.append((name, one, one / two))
    print(machine(), end="\n\n")
    columns = ["workload", "ns an examinee", "gain from 2 threads"]
    show(pl.DataFrame(rows, columns, orient="row"), "kernels")


if __name__ == "__main__":
    main()
