"""Time gdmkit's reading of a clean CSV (vetted, hashed and packed for the engine) beside polars.read_csv.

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


def seconds(run):
    """Wall-clock and CPU time."""
    wall, cpu = time.perf_counter(), time.process_time()
    run()
    return time.perf_counter() - wall, time.process_time() - cpu


def compare(path, repeats):
    columns = pl.read_csv(path, n_rows=0).columns
    coding = Coding(**{name: name for name in ("group", "weight") if name in columns})
    parts = Local(Part(0, [path], coding, whole=True))
    pairs = [
        (seconds(lambda: pl.read_csv(path)), seconds(lambda: read(parts, coding))) for _ in range(repeats)
    ]
    print(f"Best of {repeats}, on {pl.thread_pool_size()} threads")
    for clock, bare, ours in zip(("wall", "CPU"), *np.min(pairs, axis=0), strict=True):
        print(f"{clock:>4}: polars.read_csv {bare:.3f} s, gdmkit {ours:.3f} s, ratio {ours / bare:.2f}")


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
        compare(path, options.repeats)


if __name__ == "__main__":
    main()
