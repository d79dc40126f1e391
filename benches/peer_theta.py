"""Time theta-irt's fit of a workload, at its default stopping rule. `peers.py` runs it in that peer's Python.

python benches/peer_theta.py MODEL FOLDER
"""

import json
import sys
import time
from importlib import import_module
from pathlib import Path

import numpy as np
import polars as pl


def log_likelihood_of(fitted, scores):
    """On an even grid. Its own figure, by Gauss-Hermite quadrature, is too high by up to 1 on these tests."""
    grid = np.linspace(-6, 6, 121)
    prior = np.exp(-(grid**2) / 2)
    slopes, difficulties, guesses = (np.asarray(values)[:, None] for values in (fitted.a, fitted.b, fitted.c))
    right = guesses + (1 - guesses) / (1 + np.exp(-slopes * (grid - difficulties)))
    likelihoods = np.exp(scores @ np.log(right) + (1 - scores) @ np.log1p(-right))
    return float(np.log(likelihoods @ prior / prior.sum()).sum())


def main():
    theta = import_module("theta")
    model, folder = sys.argv[1], Path(sys.argv[2])
    items = pl.read_csv(folder / "q.csv")["item"].to_list()
    scores = pl.read_parquet(folder / "responses.parquet", columns=items).to_numpy().astype(float)
    # JAX compiles during the first fit, which therefore does not count.
    theta.fit(scores, model)
    begun = time.perf_counter()
    fitted = theta.fit(scores, model)
    seconds = time.perf_counter() - begun
    log_likelihood = log_likelihood_of(fitted, scores)
    print(json.dumps({"peer": f"theta_{model}", "seconds": seconds, "log_likelihood": log_likelihood}))


if __name__ == "__main__":
    main()
