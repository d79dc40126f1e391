"""How often the diagnostics reject a true model, and how often they find a planted fault.

    python benches/calibration.py [--replications 200] [size | drift | power]

The responses are drawn here, by code that shares nothing with gdmkit.
"""

import argparse
import logging
from itertools import product

import gdmkit
import numpy as np
import polars as pl

EXAMINEES = 2000
SINGLE, DOUBLE = np.eye(3, dtype=int), 1 - np.eye(3, dtype=int)
Q = np.vstack([SINGLE, DOUBLE] * 3 + [SINGLE])
ITEMS = [f"i{j + 1}" for j in range(len(Q))]
MODELS = {
    "dina": {"model": "dina"},
    "gdina": {"model": "gdina"},
    "hierarchy": {"model": "gdina", "hierarchy": ["A>B"]},
    "polytomous": {"model": "gdm"},
    "2pl": {"model": "2pl", "items": ITEMS},
}
DESIGNS = ("complete", "missing", "booklets", "weights")
CONDITIONS = [
    *product(["dina", "gdina"], DESIGNS),
    *product(list(MODELS)[2:], ["complete", "booklets weights"]),
]
FAULTS = ("dif", "drift", "q", "pair", "random")
FAULTY = 3
"""The item that a fault is planted in. It needs the skills B and C."""


def q_matrix(entries=Q):
    return pl.DataFrame({"item": ITEMS} | dict(zip("ABC", entries.T, strict=True)))


def draw(rng, model, examinees=EXAMINEES, level=0.0, easier=0.0):
    """Scores and groups. The second group is abler. `easier` shifts the faulty item's logit in each group."""
    groups = np.arange(examinees) % 2
    ability = rng.normal(level + 0.6 * groups - 0.3)
    skills = (ability[:, None] + rng.normal(size=(examinees, 3)) > 0).astype(int)
    if model == "hierarchy":
        skills[:, 1] &= skills[:, 0]
    share = skills @ Q.T / Q.sum(axis=1)
    able = {"dina": share == 1, "2pl": 0.5 + ability[:, None] / 2, "polytomous": share}.get(model, share**1.5)
    logits = np.sin(np.arange(len(Q))) / 2 + (able - 0.5) * (3 + np.cos(np.arange(len(Q))) / 2)
    logits[:, FAULTY] += np.broadcast_to(easier, 2)[groups]
    steps = np.arange(3 if model == "polytomous" else 2)
    gains = logits[..., None] * steps * (0.6 if model == "polytomous" else 1)
    return (gains + rng.gumbel(size=gains.shape)).argmax(axis=2).astype(float), groups


def sitting(rng, scores, groups, design="complete"):
    """A table of responses, and the options that read it."""
    examinees, scores = len(scores), scores.copy()
    if "missing" in design:
        scores[rng.random(scores.shape) < 0.3] = np.nan
    if "booklets" in design:
        # Five blocks in a ring, three to a booklet.
        block = np.arange(len(Q)) * 5 // len(Q)
        scores[(block - rng.integers(5, size=(examinees, 1))) % 5 > 2] = np.nan
    table = pl.DataFrame(scores, ITEMS, orient="row").fill_nan(None).cast(pl.Int8).with_columns(group=groups)
    if "weights" in design:
        return table.with_columns(w=rng.lognormal(0, 0.6, examinees)), {"group": "group", "weight": "w"}
    return table, {"group": "group"}


def fitted(table, options, model="dina", q=Q):
    given = MODELS[model] | options | ({} if model == "2pl" else {"q": q_matrix(q)})
    return gdmkit.fit(table, se=False, cui=False, **given).model


def rejections(model, design, seed):
    """Under a true model: M2's verdict, the shares of items and examinees rejected, and any false flags."""
    rng = np.random.default_rng(seed)
    table, options = sitting(rng, *draw(rng, model), design)
    found = gdmkit.diagnose(fitted(table, options, model), table, irt=False, seed=seed)
    fit = found.model_fit
    return {
        "M2": fit.p < 0.05,
        "M2 / df": fit.m2 / fit.df,
        "DIF": (found.dif["p"] < 0.05).mean(),
        "person": fit.persons_flagged / fit.persons_tested,
        "any DIF flag": found.dif["flagged"].any(),
        "any pair flag": fit.pairs_flagged > 0,
    }


def false_drift(sizes, design, seed):
    """Under DINA with no drift: what a second sitting of abler examinees shows."""
    rng = np.random.default_rng(seed)
    model = fitted(*sitting(rng, *draw(rng, "dina", sizes[0]), design))
    table, _ = sitting(rng, *draw(rng, "dina", sizes[1], level=0.5), design)
    drift = gdmkit.diagnose(model, table, irt=False).drift
    return {
        "drift": (drift["p"] < 0.05).mean(),
        "statistic / df": drift["statistic"].sum() / drift["df"].sum(),
        "any drift flag": drift["flagged"].any(),
    }


def detections(fault, design, seed):
    """Under DINA with one fault: the share of what was planted that is flagged, and of all else."""
    rng = np.random.default_rng(seed)
    scores, groups = draw(rng, "dina", easier=[0, -1] if fault == "dif" else 0)
    q, planted = Q.copy(), np.arange(len(Q)) == FAULTY
    if fault == "q":
        q[FAULTY] = [0, 1, 0]
    elif fault == "pair":
        copies = rng.random(len(scores)) < 0.3
        scores[copies, FAULTY] = scores[copies, FAULTY + 6]
    elif fault == "random":
        planted = np.arange(len(scores)) < len(scores) // 20
        scores[planted] = rng.integers(2, size=scores[planted].shape)
    table, options = sitting(rng, scores, groups, design)
    model = fitted(table, options, q=q)
    if fault == "drift":
        table, _ = sitting(rng, *draw(rng, "dina", level=0.5, easier=1), design)
    found = gdmkit.diagnose(model, table, irt=False, seed=seed)
    if fault == "pair":
        pairs = found.item_pairs.filter("flagged").select("item_1", "item_2").rows()
        hit = (ITEMS[FAULTY], ITEMS[FAULTY + 6]) in pairs
        return {"found": hit, "others": (len(pairs) - hit) / (found.model_fit.pairs - 1)}
    if fault == "q":
        flags = found.q_validation["changed"].to_numpy()
        return {"found": found.q_validation["suggested"][FAULTY] == "0 1 1", "others": flags[~planted].mean()}
    flags = getattr(found, "person_fit" if fault == "random" else fault)["flagged"].to_numpy()
    return {"found": flags[planted].mean(), "others": flags[~planted].mean()}


def rates(study, subject, design, seeds):
    return pl.DataFrame([study(subject, design, seed) for seed in seeds]).mean().row(0, named=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("study", nargs="?", choices=["size", "drift", "power"])
    parser.add_argument("--replications", type=int, default=200, help="drift and power take a quarter")
    arguments = parser.parse_args()
    logging.getLogger("gdmkit").setLevel(logging.ERROR)
    quarter = max(arguments.replications // 4, 1)
    studies = {
        "size": (rejections, CONDITIONS, arguments.replications),
        "drift": (false_drift, list(product([(2000, 2000), (500, 8000)], DESIGNS)), quarter),
        "power": (detections, list(product(FAULTS, DESIGNS)), quarter),
    }
    for name in [arguments.study] if arguments.study else studies:
        study, conditions, count = studies[name]
        for number, (subject, design) in enumerate(conditions):
            found = rates(study, subject, design, range(number * count, (number + 1) * count))
            figures = "  ".join(f"{key} {value:.3f}" for key, value in found.items())
            print(f"{subject!s:<14}{design:<18}{figures}", flush=True)


if __name__ == "__main__":
    main()
