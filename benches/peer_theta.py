"""Time theta-irt's fit of a workload, at its default stopping rule. `peers.py` runs it in that peer's Python.

python benches/peer_theta.py MODEL FOLDER
"""

import json
import sys
import time
from importlib import import_module
from pathlib import Path

import polars as pl


def main():
    theta = import_module("theta")
    model, folder = sys.argv[1], Path(sys.argv[2])
    items = pl.read_csv(folder / "q.csv")["item"].to_list()
    scores = pl.read_parquet(folder / "responses.parquet", columns=items).to_numpy().astype(float)
    # JAX compiles during the first fit, which therefore does not count.
    theta.fit(scores, model)
    begun = time.perf_counter()
    log_likelihood = float(theta.fit(scores, model).loglik_history[-1])
    seconds = time.perf_counter() - begun
    print(json.dumps({"peer": f"theta_{model}", "seconds": seconds, "log_likelihood": log_likelihood}))


if __name__ == "__main__":
    main()
