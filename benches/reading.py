"""Time gdmkit's reading of a clean CSV, vetting and hashing included, beside a bare polars.read_csv.

python benches/reading.py [--rows 1000000] [--items 73] [FILE]
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
from gdmkit.io.coding import Coding
from gdmkit.responses import read_responses


class Discard:
    """A sink that keeps nothing, so that only the reading is timed."""

    rows = items = 0

    def append_dense(self, scores):
        self.rows += scores.shape[0]
        self.items = scores.shape[1]

    def counts(self):
        counts = np.zeros((self.items, 64), dtype=np.int64)
        counts[:, :2] = 1
        return counts

    def answered(self):
        return np.ones(self.rows, dtype=np.uint32)


def write_responses(path, rows, items):
    scores = np.random.default_rng(1).integers(0, 2, (items, rows), dtype=np.uint8)
    frame = pl.DataFrame({f"I{item + 1:03}": column for item, column in enumerate(scores)})
    frame.with_row_index("id", offset=1).write_csv(path)


def seconds(run):
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def compare(path, repeats):
    columns = pl.read_csv(path, n_rows=0).columns
    coding = Coding(**{name: name for name in ("group", "weight") if name in columns})
    pairs = [
        (seconds(lambda: pl.read_csv(path)), seconds(lambda: read_responses([path], coding, Discard())))
        for _ in range(repeats)
    ]
    bare, ours = np.min(pairs, axis=0)
    print(f"polars.read_csv {bare:.3f} s, gdmkit {ours:.3f} s, ratio {ours / bare:.2f} (best of {repeats})")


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
