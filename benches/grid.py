"""Five traits of 20 items each and two groups .5 apart: the gaps on the chosen grid, on the first one, and of
each scale alone."""

import logging

import gdmkit
import numpy as np
import polars as pl
from tables import show

TRAITS = "ABCDE"
ITEMS = 20
EXAMINEES = 2000


def gaps(responses, q, **options):
    fit = gdmkit.fit(responses, q, model="2pl", group="group", se=False, **options)
    return fit.structure.filter(pl.col("parameter").str.starts_with("mean"), group="1")["estimate"]


if __name__ == "__main__":
    logging.getLogger("gdmkit").setLevel(logging.ERROR)
    rng = np.random.default_rng(1)
    group = np.arange(EXAMINEES) % 2
    correlations = 0.7 + 0.3 * np.eye(len(TRAITS))
    theta = rng.multivariate_normal(np.zeros(len(TRAITS)), correlations, EXAMINEES) + 0.5 * group[:, None]
    logits = 1.5 * (theta[..., None] - np.linspace(-1.5, 1.5, ITEMS)).reshape(EXAMINEES, -1)
    names = [f"{trait}{item}" for trait in TRAITS for item in range(ITEMS)]
    scores = (rng.logistic(size=logits.shape) < logits).astype(int)
    responses = pl.DataFrame(scores, names, orient="row").with_columns(group=group)
    q = pl.DataFrame({"item": names} | {trait: [int(name[0] == trait) for name in names] for trait in TRAITS})
    table = {
        "trait": list(TRAITS),
        "default": gaps(responses, q),
        "-3.5:3.5:8": gaps(responses, q, levels="-3.5:3.5:8"),
        "alone": [gaps(responses, q.filter(pl.col(trait) == 1)["item", trait]).item() for trait in TRAITS],
    }
    show(pl.DataFrame(table), "gaps")
