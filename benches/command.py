"""Time the whole command and its phases, beside polars alone on the same input and output.

python benches/command.py [WORKLOAD ...]

It needs GNU time. Nothing else may run meanwhile.
"""

import argparse

import polars as pl
from tables import show
from workloads import OPTIONS, add_folder, fit, machine, polars_alone, workload


def beside_polars(name, options):
    folder = workload(options.data, name)
    ours = fit(folder, OPTIONS[name], options.repeats)
    phases = ("whole", "read", "fit", "standard_errors", "score", "cui")
    seconds = {phase: ours[phase] for phase in phases} | {"polars": polars_alone(folder, options.repeats)}
    return {"workload": name} | {f"{phase} s": value for phase, value in seconds.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workloads", nargs="*", default=list(OPTIONS), help=", ".join(OPTIONS))
    parser.add_argument("--repeats", type=int, default=15, help="runs, of which the median counts")
    add_folder(parser)
    options = parser.parse_args()
    print(machine(), end="\n\n")
    show(pl.DataFrame([beside_polars(name, options) for name in options.workloads]), "command")


if __name__ == "__main__":
    main()
