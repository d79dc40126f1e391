"""How often `select` mends a Q-matrix, spares a sound one, and finds prerequisites, item models and skills.

Five skills, 30 items and 2,000 examinees, with a guess and a slip of .15. `level` is the share of samples in
which a true prerequisite has p < .05. `large` times 200,000 examinees, 60 items and six skills.
`gdina` gives the samples of `wrong` to R's GDINA too, and needs Rscript."""

import argparse
import logging
import resource
import subprocess
import tempfile
import time
from itertools import combinations, permutations
from pathlib import Path
from typing import NamedTuple

import gdmkit
import numpy as np
import polars as pl
from tables import show

KINDS = ("dina", "dino", "additive")
KIND_OF = {"dina": "dina", "dino": "dino", "acdm": "additive", "llm": "additive", "rrum": "additive"}
NOISE = 0.15


class Sample(NamedTuple):
    responses: np.ndarray
    q: np.ndarray
    kinds: np.ndarray
    wrong_q: np.ndarray
    """A tenth of its entries are flipped."""


def sample(seed, examinees=2000, skills=5, items=30, kinds=KINDS, correlation=0.5, planted=False):
    """A third of the items need one skill, a third two and a third three. With `planted`, nobody has the
    second skill without the first."""
    rng = np.random.default_rng(seed)
    q = np.zeros((items, skills), int)
    for size, third in enumerate(np.array_split(range(items), 3), 1):
        rows = list(combinations(range(skills), size))
        for place, item in enumerate(third):
            q[item, rows[place % len(rows)]] = 1
    general = rng.normal(size=(examinees, 1)) * correlation**0.5
    mastered = general + rng.normal(size=(examinees, skills)) * (1 - correlation) ** 0.5 > 0
    if planted:
        mastered[:, 1] &= mastered[:, 0]
    kinds = rng.choice(kinds, items)
    responses = np.empty((examinees, items), np.uint8)
    for item, (row, kind) in enumerate(zip(q, kinds, strict=True)):
        share = mastered @ row / row.sum()
        able = {"dina": share == 1, "dino": share > 0, "additive": share}[kind]
        responses[:, item] = rng.random(examinees) < NOISE + (1 - 2 * NOISE) * able
    while True:
        wrong_q = q.copy()
        wrong_q.flat[rng.choice(q.size, q.size // 10, replace=False)] ^= 1
        if wrong_q.any(axis=1).all():
            return Sample(responses, q, kinds, wrong_q)


def selected(*inputs, threads=1, **options):
    begun = time.process_time()
    record = gdmkit.select(*inputs, threads=threads, **options).selection
    return record, np.array(record.q.after), time.process_time() - begun


def true_kinds(record, drawn):
    right = [
        KIND_OF.get(model) == kind for model, kind in zip(record.item_models.after, drawn.kinds, strict=True)
    ]
    return np.mean(right, where=drawn.q.sum(axis=1) > 1)


def mending(q, drawn):
    wrong = drawn.wrong_q != drawn.q
    return {
        "wrong entries mended": (q == drawn.q)[wrong].mean(),
        "sound entries changed": (q != drawn.q)[~wrong].mean(),
    }


def wrong(seed, threads=1, **design):
    drawn = sample(seed, **design)
    record, q, seconds = selected(drawn.responses, drawn.wrong_q, threads=threads)
    return mending(q, drawn) | {"true kinds": true_kinds(record, drawn), "seconds": seconds}


def sound(seed, **design):
    drawn = sample(seed, **design)
    record, q, seconds = selected(drawn.responses, drawn.q)
    untouched = (q == drawn.q).all() and not record.hierarchy.after
    return {"untouched": float(untouched), "true kinds": true_kinds(record, drawn), "seconds": seconds}


def planted(seed, **design):
    drawn = sample(seed, planted=True, **design)
    record, q, seconds = selected(drawn.responses, drawn.q)
    found = record.hierarchy.after == [("skill_1", "skill_2")]
    return {"found, and no other": float(found), "entries changed": (q != drawn.q).mean(), "seconds": seconds}


def entries_found(q, truth):
    """The share of entries that are right under the best naming of the skills; 0 if their number is wrong."""
    if q.shape != truth.shape:
        return 0.0
    return max((q[:, order] == truth).mean() for order in permutations(range(truth.shape[1])))


def from_nothing(seed, kind, **design):
    drawn = sample(seed, kinds=[kind], **design)
    _, q, seconds = selected(drawn.responses, skills="2:6", choose="q")
    return {"five skills": float(q.shape[1] == 5), "entries": entries_found(q, drawn.q), "seconds": seconds}


def level(seed, **design):
    """On 15 items and three skills, for speed."""
    drawn = sample(seed, skills=3, items=15, planted=True, **design)
    decisions = gdmkit.select(drawn.responses, drawn.q, choose="hierarchy", starts=1, threads=1).decisions
    return {"p < .05": float(decisions.filter(after="skill_1>skill_2")["p"].item() < 0.05)}


def large(seed, **design):
    begun = time.perf_counter()
    figures = wrong(seed, threads=None, **design | {"examinees": 200_000, "skills": 6, "items": 60})
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
    return figures | {"wall seconds": time.perf_counter() - begun, "peak MB": peak}


def beside_gdina(seed, **design):
    drawn = sample(seed, **design)
    _, q, seconds = selected(drawn.responses, drawn.wrong_q)
    proposals = [("select", seconds, q)]
    with tempfile.TemporaryDirectory() as folder:
        np.savetxt(Path(folder) / "responses.csv", drawn.responses, "%d", ",")
        np.savetxt(Path(folder) / "q.csv", drawn.wrong_q, "%d", ",")
        command = ["Rscript", Path(__file__).with_suffix(".R"), folder]
        for line in subprocess.check_output(command, text=True).splitlines():
            method, seconds, *entries = line.split(",")
            proposals.append((method, float(seconds), np.array(entries, int).reshape(q.shape)))
    return [
        {"method": method} | mending(q, drawn) | {"Q right": float((q == drawn.q).all()), "seconds": seconds}
        for method, seconds, q in proposals
    ]


STUDIES = {
    "wrong": wrong,
    "sound": sound,
    "planted": planted,
    "dina": lambda seed, **design: from_nothing(seed, "dina", **design),
    "acdm": lambda seed, **design: from_nothing(seed, "additive", **design),
    "level": level,
    "large": large,
}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "studies", nargs="*", default=list(STUDIES)[:5], help=f"{', '.join(STUDIES)} or gdina"
    )
    parser.add_argument("--samples", type=int, default=50)
    parser.add_argument("--first-seed", type=int, default=1)
    parser.add_argument("--examinees", type=int, default=2000)
    parser.add_argument("--correlation", type=float, default=0.5, help="of the skills, tetrachoric")
    arguments = parser.parse_args()
    logging.getLogger("gdmkit").setLevel(logging.ERROR)
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.samples)
    design = {"examinees": arguments.examinees, "correlation": arguments.correlation}
    for name in arguments.studies:
        if name == "gdina":
            rows = pl.DataFrame([row for seed in seeds for row in beside_gdina(seed, **design)])
            show(rows.group_by("method", maintain_order=True).mean(), name)
        else:
            show(pl.DataFrame([STUDIES[name](seed, **design) for seed in seeds]).mean(), name)
