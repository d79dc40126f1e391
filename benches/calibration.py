"""How often the diagnostics reject a true model, how often they find a planted fault, and what they cost.

    python benches/calibration.py [--samples 400] [--only WORD] [level | drift | power | cost]

The responses are drawn here, by code that shares nothing with gdmkit. Every fit is monotone, so with few
examinees many estimates lie at a bound.
"""

import argparse
import logging
import resource
import time
from typing import NamedTuple

import gdmkit
import numpy as np
import polars as pl

SINGLE, DOUBLE = np.eye(3, dtype=int), 1 - np.eye(3, dtype=int)
Q = np.vstack([SINGLE, DOUBLE] * 2 + [SINGLE])
ITEMS = [f"i{j + 1}" for j in range(len(Q))]
FAULTY, TWIN = 9, 3
"""The item that a fault is planted in, and another that needs the same skills, B and C."""
MODELS = {
    "dina": {"model": "dina"},
    "gdina": {"model": "gdina"},
    "hierarchy": {"model": "gdina", "hierarchy": ["A>B"]},
    "polytomous": {"model": "gdm"},
    "2pl": {"model": "2pl", "items": ITEMS},
}
QUICK = {"se": False, "cui": False, "starts": 1, "threads": 1}


class Design(NamedTuple):
    model: str
    groups: int
    size: int
    """Of a group."""
    traits: str = ""
    """Any of: missing, booklets, routed, adaptive, weights; forms (each group takes one booklet);
    unequal (the first group is 20 times as large); ungrouped (only `diagnose` is given the groups)."""

    def __str__(self):
        return f"{self.model} {self.groups}x{self.size} {self.traits}".strip()


LEVELS = [
    Design("gdina", 2, 60),
    Design("polytomous", 2, 500, "booklets weights"),
    Design("hierarchy", 5, 40, "missing unequal"),
    Design("2pl", 20, 25),
    Design("dina", 100, 30, "forms"),
    Design("dina", 500, 20, "ungrouped"),
    Design("dina", 2, 1500, "routed"),
    Design("gdina", 4, 150, "adaptive"),
    Design("gdina", 50, 25),
    Design("dina", 200, 25),
]
DRIFTS = [(Design("dina", 1, 200), 2000)]
"""A calibration, and the size of a later sitting."""
POWERS = [Design("dina", 2, 250), Design("dina", 40, 25), Design("dina", 2, 1500, "routed")]
FAULTS = ("dif", "drift", "q lacks", "q has", "pair", "random")


def q_matrix(entries=Q):
    return pl.DataFrame({"item": ITEMS} | dict(zip("ABC", entries.T, strict=True)))


def draw(rng, design, level=0.0, easier=0.0):
    """Scores and groups. The groups' abilities span two SDs, or one for two groups. `easier` shifts the
    faulty item's logit in the even and in the odd groups."""
    sizes = np.full(design.groups, design.size)
    if "unequal" in design.traits:
        sizes[0] *= 20
    groups = np.arange(design.groups).repeat(sizes)
    means = (np.arange(design.groups) + 0.5) * 2 / design.groups - 1
    ability = rng.normal(level + means[groups])
    skills = (ability[:, None] + rng.normal(size=(len(groups), 3)) > 0).astype(int)
    if design.model == "hierarchy":
        skills[:, 1] &= skills[:, 0]
    share = skills @ Q.T / Q.sum(axis=1)
    able = {"dina": share == 1, "2pl": 0.5 + ability[:, None] / 2, "polytomous": share}
    slopes = 3 + np.cos(np.arange(len(Q))) / 2
    logits = np.sin(np.arange(len(Q))) / 2 + (able.get(design.model, share**1.5) - 0.5) * slopes
    logits[:, FAULTY] += np.broadcast_to(easier, 2)[groups % 2]
    steps = np.array([0, 0.6, 1.2] if design.model == "polytomous" else [0, 1])
    gains = logits[..., None] * steps
    return (gains + rng.gumbel(size=gains.shape)).argmax(axis=2).astype(float), groups


def adaptively(rng, scores, length=10):
    """Who is given what, if the next item is one whose skills the responses so far leave most in doubt."""
    given = np.zeros(scores.shape, bool)
    for _ in range(length):
        doubt = -np.abs((given * (scores - 0.5)) @ Q) @ Q.T / Q.sum(axis=1)
        # Those who do well get the items of two skills.
        doubt += np.sign((given * (scores - 0.5)).sum(axis=1))[:, None] * Q.sum(axis=1) / 2
        priority = np.where(given, -np.inf, doubt + rng.normal(0, 0.3, scores.shape))
        given[np.arange(len(scores)), priority.argmax(axis=1)] = True
    return given


def sitting(rng, design, scores, groups):
    """A table of responses, and the options that read it."""
    scores = scores.copy()
    if "missing" in design.traits:
        scores[rng.random(scores.shape) < 0.3] = np.nan
    if "booklets" in design.traits or "forms" in design.traits:
        # Five blocks in a ring, three to a booklet.
        block = np.arange(len(Q)) * 5 // len(Q)
        booklets = (
            groups * 5 // design.groups if "forms" in design.traits else rng.integers(5, size=len(scores))
        )
        scores[(block - booklets[:, None]) % 5 > 2] = np.nan
    if "routed" in design.traits:
        high = scores[:, :6].sum(axis=1) >= 3
        scores[high, 6:9] = np.nan
        scores[~high, 9:] = np.nan
    if "adaptive" in design.traits:
        scores[~adaptively(rng, scores)] = np.nan
    table = pl.DataFrame(scores, ITEMS, orient="row").fill_nan(None).cast(pl.Int8).with_columns(group=groups)
    options = {"group": "group"} if design.groups > 1 else {}
    if "weights" in design.traits:
        return table.with_columns(w=rng.lognormal(0, 0.6, len(table))), options | {"weight": "w"}
    return table, options


def fitted(design, table, options, q=Q):
    given = MODELS[design.model] | options
    if design.model != "2pl":
        given["q"] = q_matrix(q)
    if "ungrouped" in design.traits:
        del given["group"]
    return gdmkit.fit(table, **QUICK, **given).model


def diagnosed(model, table, options, seed):
    """With no least effect, so that the tests alone decide the flags."""
    return gdmkit.diagnose(model, table, irt=False, min_effect=0, seed=seed, threads=1, **options)


def alarms(checks):
    """M2's verdict and its standardised value, whether anything is flagged, and the share of examinees."""
    fit = checks.model_fit
    return {
        "M2 given": fit.m2 is not None,
        "M2": None if fit.m2 is None else fit.p < 0.05,
        "M2 z": None if fit.m2 is None else (fit.m2 - fit.df) / (2 * fit.df) ** 0.5,
        "any pair": fit.pairs_flagged > 0,
        "SRMSR / chance": fit.srmsr / fit.srmsr_by_chance,
        "any item": checks.item_fit["flagged"].any(),
        "any Q row": checks.q_validation["changed"].any(),
        "person": fit.persons_flagged / fit.persons_tested,
    }


def false_alarms(design, seed):
    """Under a true model, on the responses that it was fitted to."""
    rng = np.random.default_rng(seed)
    table, options = sitting(rng, design, *draw(rng, design))
    checks = diagnosed(fitted(design, table, options), table, options, seed)
    dif = checks.dif
    return {"DIF": (dif["p"] < 0.05).mean(), "any DIF": dif["flagged"].any()} | alarms(checks)


def false_drift(design, later, seed):
    """Under a true model, on a later sitting of abler examinees."""
    rng = np.random.default_rng(seed)
    model = fitted(design, *sitting(rng, design, *draw(rng, design)))
    design = design._replace(size=later)
    checks = diagnosed(model, *sitting(rng, design, *draw(rng, design, level=0.5)), seed)
    drift = checks.drift
    return {"drift": (drift["p"] < 0.05).mean(), "any drift": drift["flagged"].any()} | alarms(checks)


def detections(design, fault, seed):
    """With one fault: the share of what was planted that is flagged, and of all else."""
    rng = np.random.default_rng(seed)
    scores, groups = draw(rng, design, easier=[0.75, -0.75] if fault == "dif" else 0)
    q = Q.copy()
    planted = np.arange(len(Q)) == FAULTY
    if fault.startswith("q"):
        q[FAULTY] = [0, 1, 0] if fault == "q lacks" else [1, 1, 1]
    elif fault == "pair":
        copies = rng.random(len(scores)) < 0.3
        scores[copies, FAULTY] = scores[copies, TWIN]
    elif fault == "random":
        planted = np.arange(len(scores)) % 20 == 0
        scores[planted] = rng.integers(2, size=scores[planted].shape)
    table, options = sitting(rng, design, scores, groups)
    model = fitted(design, table, options, q)
    if fault == "drift":
        table, _ = sitting(rng, design, *draw(rng, design, level=0.5, easier=-1))
    checks = diagnosed(model, table, options, seed)
    if fault == "pair":
        pairs = checks.item_pairs.filter("flagged").select("item_1", "item_2").rows()
        hit = (ITEMS[TWIN], ITEMS[FAULTY]) in pairs
        fit = checks.model_fit
        return {"found": hit, "others": (len(pairs) - hit) / (fit.pairs - 1), "M2": alarms(checks)["M2"]}
    if fault.startswith("q"):
        rows = checks.q_validation
        return {
            "found": rows["suggested"][FAULTY] == "0 1 1",
            "others": rows["changed"].filter(~planted).mean(),
        }
    flags = getattr(checks, "person_fit" if fault == "random" else fault)["flagged"].to_numpy()
    return {"found": flags[planted].mean(), "others": flags[~planted].mean()}


def rates(study, *condition, seeds):
    samples = [study(*condition, seed) for seed in seeds]
    return pl.DataFrame(samples, infer_schema_length=None).mean().row(0, named=True)


def cost(items=95, skills=5, examinees=5000):
    """The CPU time of `diagnose` at its defaults on one long form, and the peak memory of the process."""
    rng = np.random.default_rng(1)
    q = np.eye(skills, dtype=int)[np.arange(items) % skills]
    q[np.arange(40, items), rng.integers(skills, size=items - 40)] = 1
    mastered = rng.normal(size=(examinees, 1)) + rng.normal(size=(examinees, skills)) > 0
    scores = (rng.random((examinees, items)) < 0.2 + 0.6 * mastered @ q.T / q.sum(axis=1)).astype(int)
    model = gdmkit.fit(scores, q, **QUICK).model
    start = time.process_time()
    fit = gdmkit.diagnose(model, scores, threads=1).model_fit
    seconds = time.process_time() - start
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"{items} items: {seconds:.2f} s, {megabytes:.0f} MB; M2 {fit.m2:.2f} on {fit.df} df")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("study", nargs="?", choices=["level", "drift", "power", "cost"])
    parser.add_argument("--samples", type=int, default=400, help="power takes a sixteenth")
    parser.add_argument("--only", default="", help="the conditions whose names hold this")
    arguments = parser.parse_args()
    logging.getLogger("gdmkit").setLevel(logging.ERROR)
    if arguments.study in (None, "cost"):
        cost()
    studies = {
        "level": (false_alarms, [(design,) for design in LEVELS], arguments.samples),
        "drift": (false_drift, DRIFTS, arguments.samples),
        "power": (detections, [(d, fault) for d in POWERS for fault in FAULTS], -(-arguments.samples // 16)),
    }
    for name, (study, conditions, count) in studies.items():
        for number, condition in enumerate(conditions):
            label = ", ".join(map(str, condition))
            if arguments.study in (None, name) and arguments.only in label:
                shares = rates(study, *condition, seeds=range(number * count, (number + 1) * count))
                figures = "  ".join(
                    f"{key} {value:.3f}" for key, value in shares.items() if value is not None
                )
                print(f"{label:<36}{figures}", flush=True)


if __name__ == "__main__":
    main()
