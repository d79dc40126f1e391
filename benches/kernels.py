"""Time one E-step of each workload at its estimate, on one thread and on two, and beside a bare prototype.

python benches/kernels.py [WORKLOAD ...]

The prototype does only toefl8, and needs rustc and AVX-512. Nothing else may run meanwhile.
"""

import argparse
import re
import subprocess
import tempfile
import timeit
from pathlib import Path

import polars as pl
from gdmkit.base import engine
from gdmkit.commands.fitting import effort_of, prepared
from gdmkit.estimation.checkpoint import Checkpoint
from gdmkit.estimation.schedule import estimate
from gdmkit.options.commands import FitOptions
from gdmkit.results.summary import Seconds
from tables import show
from workloads import OPTIONS, TOOLS, add_folder, machine, run, workload

REPEATS = 30


def nanoseconds(folder, options):
    """The least time for an examinee, on one thread and on two."""
    spec = FitOptions(folder / "responses.parquet", folder / "q.csv", **options)
    with prepared(spec, Seconds()) as cohort:
        parameters = estimate(cohort, effort_of(spec, cohort.compiled), Checkpoint()).parameters
        patterns, times = cohort.patterns(), []
        for threads in (1, 2):
            with engine.threads(threads):
                times.append(
                    min(timeit.repeat(lambda: patterns.statistics(parameters), number=1, repeat=REPEATS))
                )
        return [1e9 * seconds / cohort.census.examinees for seconds in times]


def prototype(folder):
    with tempfile.TemporaryDirectory() as scratch:
        program, flags = Path(scratch) / "floor", ["--edition=2021", "-Copt-level=3", "-Ctarget-cpu=native"]
        subprocess.run(["rustc", *flags, TOOLS / "floor.rs", "-o", program], check=True)
        return float(re.search(r"factorised (\d+) ns", run(program, folder).output)[1])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workloads", nargs="*", default=list(OPTIONS), help=", ".join(OPTIONS))
    add_folder(parser)
    options, rows = parser.parse_args(), []
    for name in options.workloads:
        folder = workload(options.data, name)
        one, two = nanoseconds(folder, OPTIONS[name])
        floor = prototype(folder) if name == "toefl8" and engine.instructions() == "AVX-512" else None
        rows.append((name, one, one / two, floor, floor and one / floor))
    print(machine(), end="\n\n")
    columns = ["workload", "ns an examinee", "gain from 2 threads", "prototype ns", "over prototype"]
    show(pl.DataFrame(rows, columns, orient="row"), "kernels")


if __name__ == "__main__":
    main()
