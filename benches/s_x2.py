"""The share of the items that S-X² rejects at the 5% level under a true model.

python benches/s_x2.py [--samples 400] [DESIGN ...]

Each sample has new items. The statistic is `diagnose`'s, without its other tests.
"""

import argparse
import logging

import gdmkit
import numpy as np
import polars as pl
from gdmkit.commands.diagnostics.population import populate
from gdmkit.commands.diagnostics.summed_scores import s_x2_table
from gdmkit.commands.scoring import open_parts, read_for

DESIGNS = {
    "2pl": {"items": 20, "examinees": 1000},
    "3pl": {"items": 15, "examinees": 1000, "model": "3pl", "guess": 0.2},
    "rasch": {"items": 10, "examinees": 200, "model": "rasch"},
    "gpcm": {"items": 8, "examinees": 500, "model": "gpcm", "highest": 3},
    "booklets": {"items": 15, "examinees": 1000, "booklets": True},
    "new-sitting": {"items": 15, "examinees": 500, "later": 2000},
}


def sample(seed, items, examinees, model="2pl", guess=0.0, highest=1, booklets=False, later=0):
    """The items' p-values. With `booklets`, two weighted groups take ten items each."""
    rng = np.random.default_rng(seed)
    slopes = np.ones(items) if model == "rasch" else rng.lognormal(0.2, 0.2, items)
    difficulties = rng.uniform(-1.5, 1.5, items)

    def draw(count, mean):
        groups = np.arange(count) % 2 * booklets
        logits = slopes * (rng.normal(mean + 0.5 * groups)[:, None] - difficulties)
        scores = rng.binomial(highest, guess + (1 - guess) / (1 + np.exp(-logits))).astype(float)
        if not booklets:
            return pl.DataFrame(scores, orient="row")
        scores[groups == 0, 10:] = scores[groups == 1, :-10] = np.nan
        return pl.DataFrame(scores, orient="row").with_columns(g=groups, w=rng.lognormal(0, 0.4, count))

    responses = draw(examinees, 0)
    roles = {"group": "g", "weight": "w"} if booklets else {}
    compiled = gdmkit.fit(responses, model=model, starts=1, se=False, threads=1, **roles).model._compiled
    coding = compiled.description.coding
    with open_parts([draw(later, 0.5) if later else responses], coding) as parts:
        population, _ = populate(read_for(compiled, parts, coding))
    return s_x2_table(population).filter(group="all")["s_x2_p"].to_list()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("designs", nargs="*", default=list(DESIGNS), metavar="DESIGN")
    parser.add_argument("--samples", type=int, default=400)
    arguments = parser.parse_args()
    logging.getLogger("gdmkit").setLevel(logging.ERROR)
    for name in arguments.designs:
        p = np.concatenate([sample(seed, **DESIGNS[name]) for seed in range(arguments.samples)])
        print(f"{name:12} rejected {np.mean(p < 0.05):.1%} of {len(p):,} items", flush=True)


if __name__ == "__main__":
    main()
