"""Time gdmkit's reading of a clean CSV (vetted, hashed and packed for the engine) beside polars.read_csv.

The same responses are also read with one space between the cells, and in columns that runs of spaces align.
Every ratio is to polars on the CSV.

python benches/reading.py [--rows 1000000] [--items 73] [FILE]
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
from gdmkit.data.census import read
from gdmkit.data.shards import Local, Part
from gdmkit.design.coding import Coding


def write_responses(path, rows, items):
    scores = np.random.default_rng(1).integers(0, 2, (items, rows), dtype=np.uint8)
    frame = pl.DataFrame({f"I{item + 1:03}": column for item, column in enumerate(scores)})
    frame.with_row_index("id", offset=1).write_csv(path)


def write_spaced(path, folder):
    frame = pl.read_csv(path, infer_schema=False).fill_null("NA")
    frame.write_csv(folder / "spaces.dat", separator=" ")
    widths = {name: max(frame[name].str.len_chars().max(), 2) for name in frame.columns}
    aligned = frame.select(pl.col(name).str.pad_start(width) for name, width in widths.items())
    aligned.write_csv(folder / "aligned.dat", separator=" ", quote_style="never")
    return {"one space": folder / "spaces.dat", "runs of spaces": folder / "aligned.dat"}


def seconds(run, *arguments):
    """Wall-clock and CPU time."""
    wall, cpu = time.perf_counter(), time.process_time()
    run(*arguments)
    return time.perf_counter() - wall, time.process_time() - cpu


def compare(path, others, repeats):
    columns = pl.read_csv(path, n_rows=0).columns
    coding = Coding(**{name: name for name in ("group", "weight") if name in columns})
    files = {"commas": path} | others

    def read_file(file):
        read(Local(Part(0, [file], coding, whole=True)), coding)

    rounds = [
        [seconds(pl.read_csv, path), *(seconds(read_file, file) for file in files.values())]
        for _ in range(repeats)
    ]
    bare, *ours = np.min(rounds, axis=0)
    print(f"Best of {repeats}, on {pl.thread_pool_size()} threads")
    print(f"polars.read_csv: wall {bare[0]:.3f} s, CPU {bare[1]:.3f} s")
    for name, (wall, cpu) in zip(files, ours, strict=True):
        print(
            f"{name:>15}: wall {wall:.3f} s ({wall / bare[0]:.2f}×), CPU {cpu:.3f} s ({cpu / bare[1]:.2f}×)"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", nargs="?", type=Path, help="a CSV to read instead of a simulated one")
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--items", type=int, default=73)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path = options.file or Path(folder) / "responses.csv"
        if options.file is None:
            write_responses(path, options.rows, options.items)
        compare(path, write_spaced(path, Path(folder)), options.repeats)


if __name__ == "__main__":
    main()
