"""Fit ECPE on each kernel, and optionally require the results that another machine got."""

import argparse
import json
import platform
import sys
from pathlib import Path

import gdmkit
import polars as pl
from gdmkit.base import engine

ECPE = Path(__file__).resolve().parents[2] / "shared/data/ecpe"
MODELS = ["gdm", "dina", "gdina"]
TOLERANCE = 1e-8


def read(folder: Path) -> tuple[float, pl.Series]:
    summary = json.loads((folder / "summary.json").read_text(encoding="utf-8"))
    return summary["log_likelihood"], pl.read_csv(folder / "examinees.csv")["profile"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--like", type=Path, help="the other machine's output folder")
    given = parser.parse_args()

    print(platform.machine(), *platform.libc_ver(), engine.instructions())
    for model in MODELS:
        gdmkit.fit(ECPE / "responses.csv", ECPE / "q.csv", model=model, out=given.out / model)
        if given.like:
            likelihood, profiles = read(given.out / model)
            expected, expected_profiles = read(given.like / model)
            gap, changed = abs(likelihood / expected - 1), (profiles != expected_profiles).sum()
            print(f"  {model}: log-likelihoods differ by {gap:.1e} relative, {changed} profiles differ")
            if gap > TOLERANCE or changed:
                sys.exit("The fits differ.")


if __name__ == "__main__":
    main()
