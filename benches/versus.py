"""Time this checkout against another, turn by turn, so that a change in the machine's speed hits both alike.

python benches/versus.py OTHER [WORKLOAD ...] [--seconds 240] [--ours='OPTIONS'] [--theirs='OPTIONS']

OTHER is a checkout with its engine compiled. It needs GNU time. Nothing else may run meanwhile.
"""

import argparse
import compileall
import shlex
import time
from pathlib import Path

import polars as pl
from tables import show
from workloads import OPTIONS, add_folder, fit_once, flags_of, machine, workload

THIS = Path(__file__).resolve().parents[1]
FEWEST_PAIRS = 2


def pairs_of_runs(folder, sides, seconds):
    """For each side a row for each run. The sides take turns to go first, until the time is used."""
    runs = {side: [] for side in sides}
    order = list(sides)
    begun = time.perf_counter()
    pairs = 0
    while pairs < FEWEST_PAIRS or (time.perf_counter() - begun) * (pairs + 1) / pairs < seconds:
        for side in order:
            checkout, flags = sides[side]
            runs[side].append(fit_once(folder, flags, checkout))
        order.reverse()
        pairs += 1
    return pl.DataFrame(runs["ours"]), pl.DataFrame(runs["theirs"])


def compared(name, ours, theirs):
    """Medians. A ratio is ours over theirs; the range of the pairs' ratios shows the noise."""
    row = {"workload": name, "pairs": len(ours)}
    for phase in ("fit", "whole"):
        ratios = ours[phase] / theirs[phase]
        row[f"{phase} s"] = ours[phase].median()
        row[f"their {phase} s"] = theirs[phase].median()
        row[f"{phase} ratio"] = f"{ratios.median():.2f} ({ratios.min():.2f} to {ratios.max():.2f})"
    row["MB"] = round(ours["megabytes"].median())
    row["their MB"] = round(theirs["megabytes"].median())
    row["log-likelihood gain"] = ours["log_likelihood"][0] - theirs["log_likelihood"][0]
    return row


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("other", type=Path, help="the top folder of the other checkout")
    in_first_release = [name for name in OPTIONS if name not in ("guessing", "regression")]
    parser.add_argument("workloads", nargs="*", default=in_first_release, help=", ".join(OPTIONS))
    parser.add_argument("--seconds", type=float, default=240, help="for all the workloads together")
    parser.add_argument("--ours", type=shlex.split, default=[], help="further options of this side's fits")
    parser.add_argument("--theirs", type=shlex.split, default=[], help="further options of the other's")
    add_folder(parser)
    options = parser.parse_intermixed_args()
    other = options.other.resolve()
    for checkout in (THIS, other):
        # Otherwise Python would find the installed gdmkit, and time it on both sides.
        if not any(checkout.glob("python/gdmkit/_core*.so")):
            parser.error(f"{checkout} has no compiled engine; run its scripts/demo")
        compileall.compile_dir(checkout / "python", quiet=1)
    folders = {name: workload(options.data, name) for name in options.workloads}

    end = time.perf_counter() + options.seconds
    rows = []
    for name, folder in folders.items():
        flags = flags_of(OPTIONS[name])
        sides = {"ours": (THIS, flags + options.ours), "theirs": (other, flags + options.theirs)}
        share = (end - time.perf_counter()) / (len(folders) - len(rows))
        rows.append(compared(name, *pairs_of_runs(folder, sides, share)))
    print(machine(), end="\n\n")
    show(pl.DataFrame(rows), "versus")


if __name__ == "__main__":
    main()
