"""How often the default search ends below the maximum of 100 starts, and how often it calls a skill unstable.

With --data, also what it reaches on a folder's responses.csv and q.csv, such as the fraction data."""

import argparse
import logging
import time
from pathlib import Path

import gdmkit
import numpy as np
import polars as pl
from tables import show

ITEMS = 30
# The model, the skills, the examinees, and the chance of a guess and of a slip.
DESIGNS = [
    ("dina", 5, 1000, 0.2),
    ("gdm", 4, 1000, 0.2),
    ("gdina", 3, 1000, 0.2),
    ("gdina", 5, 2000, 0.2),
    ("gdina", 5, 200, 0.2),
    ("gdina", 5, 500, 0.3),
]


def sample(rng, model, skills, examinees, noise):
    """Skills that correlate .5, each with two items of its own. The other items need two or three."""
    q = np.zeros((ITEMS, skills), int)
    for item in range(ITEMS):
        needed = item % skills if item < 2 * skills else rng.choice(skills, rng.integers(2, 4), replace=False)
        q[item, needed] = 1
    mastered = rng.normal(size=(examinees, 1)) + rng.normal(size=(examinees, skills)) > 0
    share = mastered @ q.T / q.sum(axis=1)
    chances = noise + (1 - 2 * noise) * (share == 1 if model == "dina" else share)
    return (rng.random(chances.shape) < chances).astype(int), q


def timed(*inputs, **options):
    begun = time.process_time()
    summary = gdmkit.fit(*inputs, se=False, cui=False, threads=1, **options).summary
    return summary, time.process_time() - begun


def simulated(samples):
    rows = []
    for model, skills, examinees, noise in DESIGNS:
        for seed in range(samples):
            inputs = sample(np.random.default_rng(seed), model, skills, examinees, noise)
            plain, _ = timed(*inputs, model=model, starts=1)
            default, seconds = timed(*inputs, model=model)
            many, _ = timed(*inputs, model=model, starts=100, seed=2)
            best = max(default.log_likelihood, many.log_likelihood)
            rows.append(
                {
                    "design": f"{model}, {skills} skills, {examinees}, noise {noise}",
                    "one start falls short by 1": plain.log_likelihood < best - 1,
                    "the default does": default.log_likelihood < best - 1,
                    "unstable": any(finding.code == "unstable" for finding in default.findings),
                    "starts": default.starts.tried,
                    "seconds": seconds,
                }
            )
    return pl.DataFrame(rows).group_by("design", maintain_order=True).mean()


def real(folder):
    rows = []
    for model in ("gdm", "gdina", "acdm", "rrum"):
        for options in [{"starts": 1}, *({"seed": seed} for seed in range(1, 6))]:
            summary, seconds = timed(folder / "responses.csv", folder / "q.csv", model=model, **options)
            row = {"model": model, "options": str(options), "log_likelihood": summary.log_likelihood}
            rows.append(row | summary.starts.model_dump() | {"seconds": seconds})
    return pl.DataFrame(rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=20)
    parser.add_argument("--data", type=Path)
    arguments = parser.parse_args()
    logging.getLogger("gdmkit").setLevel(logging.ERROR)
    if arguments.samples:
        show(simulated(arguments.samples), "simulated")
    if arguments.data:
        show(real(arguments.data), "real")
