"""The benchmark workloads, and how a whole command is run and measured on one."""

import compileall
import json
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import gdmkit
import generator
import polars as pl
from gdmkit.base import engine

OPTIONS = {
    "paper": {},
    "toefl8": {},
    "dina6": {"model": "dina"},
    "gdina6": {"model": "gdina"},
    "mirt2": {"model": "2pl", "levels": "-4:4:15"},
    "booklets": {"group": "group", "weight": "weight"},
    "irt1": {"model": "2pl"},
    "guessing": {"model": "3pl"},
    "skills14": {},
    "regression": {"model": "2pl", "covariate": "x01:x30"},
}


class Run(NamedTuple):
    seconds: float
    megabytes: float
    output: str


def add_folder(parser):
    parser.add_argument(
        "--data",
        type=Path,
        default=Path(tempfile.gettempdir()) / "gdmkit-workloads",
        help="where the workloads are written, and kept for the next run",
    )


def workload(data, name, examinees=None):
    """The folder of a workload, which is written if it is not there."""
    folder = data / (f"{name}-{examinees}" if examinees else name)
    if not (folder / "truth.parquet").exists():
        generator.write(name, folder, examinees)
    return folder


def run(*command, env=None):
    """A command's wall time and peak resident memory. GNU time keeps this process's memory out of it."""
    begun = time.perf_counter()
    done = subprocess.run(["time", "-f", "%M", *map(str, command)], capture_output=True, text=True, env=env)
    seconds = time.perf_counter() - begun
    if done.returncode:
        sys.exit(done.stderr)
    return Run(seconds, int(done.stderr.split()[-1]) * 1024 / 1e6, done.stdout)


def at_each_width():
    """Names each vector width of this machine, while the commands that start meanwhile are held to it."""
    widest = engine.instructions()
    for width in ["AVX2", widest] if widest == "AVX-512" else [widest]:
        with mock.patch.dict(os.environ, GDMKIT_VECTORS=width):
            yield width


def flags_of(options):
    return [f"--{name}" if value is True else f"--{name}={value}" for name, value in options.items()]


def fit_once(folder, flags, checkout=None):
    """One `gdmkit fit` in a new process, of this gdmkit or a checkout's, into the folder's `out`."""
    out = folder / "out"
    # Another version's result may be there, which this one need not be able to replace.
    shutil.rmtree(out, ignore_errors=True)
    arguments = ["fit", folder / "responses.csv", "--q", folder / "q.csv", *flags, "--out", out]
    environment = os.environ | {"PYTHONPATH": str(checkout / "python")} if checkout else None
    whole = run(sys.executable, "-m", "gdmkit", *arguments, env=environment)
    summary = json.loads((out / "summary.json").read_text())
    search = {key: summary[key] for key in ("log_likelihood", "iterations")}
    return {"whole": whole.seconds, "megabytes": whole.megabytes} | summary["seconds"] | search


def fit(folder, options, repeats=1):
    """Medians over runs of `gdmkit fit`."""
    # As pip does for a wheel. An editable install may otherwise be compiled anew in every run.
    compileall.compile_dir(Path(gdmkit.__file__).parent, quiet=1)
    rows = [fit_once(folder, flags_of(options)) for _ in range(repeats)]
    return pl.DataFrame(rows).median().row(0, named=True)


def polars_alone(folder, repeats=1):
    """The seconds in which polars reads the responses and writes the last fit's examinee table."""
    (path,) = (folder / "out").glob("examinees.*")
    table = pl.read_parquet(path) if path.suffix == ".parquet" else pl.read_csv(path)
    write = table.write_parquet if path.suffix == ".parquet" else table.write_csv
    times = []
    for _ in range(repeats):
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            begun = time.perf_counter()
            pl.read_csv(folder / "responses.csv")
            write(Path(scratch) / path.name)
            times.append(time.perf_counter() - begun)
    return pl.Series(times).median()


def machine():
    name = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    version = run(sys.executable, "-m", "gdmkit", "--version").output.strip()
    return (
        f"{name[1] if name else platform.machine()}, {len(os.sched_getaffinity(0))} cores; {version}; "
        f"Python {platform.python_version()}, polars {pl.__version__}"
    )
