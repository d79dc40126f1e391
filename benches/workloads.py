"""The benchmark workloads, and how a whole command is run and measured on one."""

import compileall
import json
import os
import platform
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import gdmkit
import polars as pl

TOOLS = Path(__file__).resolve().parents[2] / "shared" / "tools"

OPTIONS = {
    "paper": {},
    "toefl8": {},
    "dina6": {"model": "dina"},
    "gdina6": {"model": "gdina"},
    "mirt2": {"model": "2pl", "levels": "-4:4:15"},
    "booklets": {"group": "group", "weight": "weight"},
    "skills14": {},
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
        size = ["--examinees", str(examinees)] if examinees else []
        subprocess.run([sys.executable, TOOLS / "workloads.py", name, folder, *size], check=True)
    return folder


def run(*command):
    """A command's wall time and peak resident memory. GNU time keeps this process's memory out of it."""
    begun = time.perf_counter()
    done = subprocess.run(["time", "-f", "%M", *map(str, command)], capture_output=True, text=True)
    seconds = time.perf_counter() - begun
    if done.returncode:
        sys.exit(done.stderr)
    return Run(seconds, int(done.stderr.split()[-1]) * 1024 / 1e6, done.stdout)


def fit(folder, options, repeats=1):
    """Medians over runs of `gdmkit fit`, each in a new process. The result is left in the folder's `out`."""
    flags = [f"--{name}" if value is True else f"--{name}={value}" for name, value in options.items()]
    command = [
        sys.executable,
        "-m",
        "gdmkit",
        "fit",
        folder / "responses.csv",
        "--q",
        folder / "q.csv",
        *flags,
    ]
    # As pip does for a wheel. An editable install may otherwise be compiled anew in every run.
    compileall.compile_dir(Path(gdmkit.__file__).parent, quiet=1)
    rows = []
    for _ in range(repeats):
        whole = run(*command, "--out", folder / "out")
        summary = json.loads((folder / "out" / "summary.json").read_text())
        rows.append(
            {"whole": whole.seconds, "megabytes": whole.megabytes, **summary["seconds"]}
            | {key: summary[key] for key in ("log_likelihood", "iterations")}
        )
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
