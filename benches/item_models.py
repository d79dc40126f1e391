"""What a pass costs under other item models than the 2PL, with three traits.

python benches/item_models.py [--examinees N]
"""

import argparse
import logging
import time

import numpy as np
import polars as pl
from gdmkit.base import engine
from gdmkit.commands.fitting import prepared
from gdmkit.design.starts import Starts
from gdmkit.options.commands import FitOptions
from gdmkit.results.summary import Seconds
from tables import show

ITEMS = [f"i{j}" for j in range(60)]
TRAITS = np.arange(len(ITEMS)) % 3
CROSS_LOADED = {"one": 1, "three": 3}


def q_matrix(cross_loaded):
    """The first items need a second trait."""
    q = np.eye(3, dtype=int)[TRAITS]
    q[np.arange(cross_loaded), (TRAITS[:cross_loaded] + 1) % 3] = 1
    return pl.DataFrame({"item": ITEMS} | dict(zip("xyz", q.T, strict=True)))


def microseconds(responses, cross_loaded, **options):
    """The least CPU time of a pass, for an examinee."""
    given = FitOptions(responses, q_matrix(cross_loaded), **options)
    with engine.threads(1), prepared(given, Seconds()) as cohort:
        parameters = Starts(cohort.compiled, cohort.counts()).draw(None)
        patterns = cohort.patterns()
        times = []
        for _ in range(3):
            begun = time.process_time()
            patterns.statistics(parameters)
            times.append(time.process_time() - begun)
    return 1e6 * min(times) / len(responses)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--examinees", type=int, default=50_000)
    examinees = parser.parse_args().examinees
    logging.getLogger("gdmkit").setLevel(logging.ERROR)
    rng = np.random.default_rng(1)
    abilities = rng.multivariate_normal(np.zeros(3), (np.eye(3) + 1) / 2, examinees)[:, TRAITS]
    logits = 1.3 * abilities + rng.normal(size=len(ITEMS))
    responses = pl.DataFrame((rng.logistic(size=logits.shape) < logits).astype(np.int8), ITEMS, orient="row")
    times = {
        "2pl": microseconds(responses, 0, model="2pl"),
        "3pl, each item of one trait": microseconds(responses, 0, model="3pl"),
    }
    for word, count in CROSS_LOADED.items():
        models = dict.fromkeys(ITEMS[:count], "3pl")
        times[f"2pl, and {word} 3pl of two traits"] = microseconds(
            responses, count, model="2pl", item_models=models
        )
    rows = [(name, cost, cost / times["2pl"]) for name, cost in times.items()]
    show(pl.DataFrame(rows, ["items", "µs an examinee", "over the 2pl"], orient="row"), "item_models")


if __name__ == "__main__":
    main()
