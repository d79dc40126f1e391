"""How often `score` refuses the right file, and how often the wrong one.

    python benches/nights.py DATA [--nights 200] [--seed 1]

DATA holds the folders `ecpe` and `timss11`. A night is a table, so no record length gives it away.
"""

import argparse
import logging
from functools import partial
from pathlib import Path

import gdmkit
import numpy as np
import polars as pl
from tables import show

MODELS = ("gdm", "gdina", "dina", "2pl")
QUICK = {"threads": 1, "cui": False}
FIT = QUICK | {"se": False, "starts": 1}


class Ecpe:
    def __init__(self, data):
        responses = pl.read_csv(data / "ecpe" / "responses.csv").drop("id")
        self.items, self.scores = responses.columns, responses.to_numpy()
        q = data / "ecpe" / "q.csv"
        self.models = {
            name: gdmkit.fit(responses, None if name == "2pl" else q, model=name, **FIT).model
            for name in MODELS
        }
        table = self.models["2pl"].items
        self.intercepts = table.filter(parameter="intercept")["estimate"].to_numpy()
        self.slopes = table.filter(pl.col("parameter").str.starts_with("slope"))["estimate"].to_numpy()

    def drawn(self, rng, examinees, shift=0.0, intercepts=None):
        """Responses from the test's own 2PL, which no model of skills fits exactly."""
        theta = rng.normal(shift, 1, (examinees, 1))
        logits = theta * self.slopes + (self.intercepts if intercepts is None else intercepts)
        return (rng.logistic(size=logits.shape) < logits).astype(np.int8)

    def real(self, rng, examinees=400):
        return self.scores[rng.choice(len(self.scores), examinees, replace=False)]

    def night(self, number, scores):
        return self.models[MODELS[number % len(MODELS)]], pl.DataFrame(scores, self.items, orient="row")


def size(rng, most=100_000):
    return round(np.exp(rng.uniform(0, np.log(most))))


def shifted_population(ecpe, rng, number):
    examinees = {0: 1, 1: 100_000}.get(number) or size(rng)
    return ecpe.night(number, ecpe.drawn(rng, examinees, rng.uniform(-1, 1)))


def quarter(ecpe, rng, number):
    order = np.argsort(ecpe.scores.sum(axis=1) + rng.random(len(ecpe.scores)))
    rows = np.array_split(order, 4)[-1 if number // len(MODELS) % 2 else 0]
    return ecpe.night(number, ecpe.scores[rows])


def timss_half(data, rng, number):
    """One half calibrates, and the other is scored."""
    responses = pl.read_csv(data / "timss11" / "responses.csv", infer_schema_length=None)
    first = rng.random(len(responses)) < 0.5
    options = {"model": ("gdm", "dina")[number % 2], "weight": "weight", "group": "female"}
    model = gdmkit.fit(responses.filter(first), data / "timss11" / "q.csv", **options, **FIT).model
    return model, responses.filter(~first)


class Taught:
    """A calibration in autumn, and nights after one of the four skills has been taught."""

    def __init__(self, rng):
        self.q = np.eye(4, dtype=int)[np.arange(32) % 4]
        self.q[16:] |= np.eye(4, dtype=int)[rng.integers(4, size=16)]
        self.guess, self.slip = rng.uniform(0.15, 0.4, 32), rng.uniform(0.1, 0.3, 32)
        q = pl.DataFrame({"item": [f"I{j}" for j in range(32)]}).hstack(pl.DataFrame(self.q, orient="row"))
        self.model = gdmkit.fit(self.drawn(rng, 3000, np.zeros(4)), q, **FIT).model

    def drawn(self, rng, examinees, gains):
        mastery = rng.normal(size=(examinees, 1)) + 0.7 * rng.normal(size=(examinees, 4)) + gains > 0.6
        share = mastery @ self.q.T / self.q.sum(axis=1)
        scores = rng.random(share.shape) < self.guess + (1 - self.slip - self.guess) * share
        return pl.DataFrame(scores.astype(np.int8), [f"I{j}" for j in range(32)], orient="row")

    def night(self, rng, number):
        return self.model, self.drawn(rng, size(rng), 2.5 * np.eye(4)[number % 4])


def slight_drift(ecpe, rng, number):
    intercepts = ecpe.intercepts.copy()
    intercepts[rng.choice(len(intercepts), 3, replace=False)] += rng.choice([-0.6, 0.6], 3)
    return ecpe.night(number, ecpe.drawn(rng, 5000, intercepts=intercepts))


def another_form(ecpe, rng, number):
    intercepts = rng.normal(ecpe.intercepts.mean(), ecpe.intercepts.std(), len(ecpe.items))
    return ecpe.night(number, ecpe.drawn(rng, 400, intercepts=intercepts))


def shifted_layout(ecpe, rng, number):
    return ecpe.night(number, np.roll(ecpe.real(rng), rng.choice([-2, -1, 1, 2]), axis=1))


def miskeyed(rng, scores):
    """Under another key of four options, a third of the wrong answers are right, and no right one is."""
    return (1 - scores) * (rng.random(scores.shape) < 1 / 3)


def changed_keys(ecpe, count, rng, number):
    scores = ecpe.real(rng)
    changed = rng.choice(len(ecpe.items), count, replace=False)
    scores[:, changed] = miskeyed(rng, scores[:, changed])
    return ecpe.night(number, scores)


def mixed_forms(ecpe, rng, number):
    scores = ecpe.real(rng)
    scores[:100] = miskeyed(rng, scores[:100])
    return ecpe.night(number, scores)


def outcome(model, responses):
    try:
        findings = model.score(responses, **QUICK).summary.findings
    except gdmkit.InputError as error:
        assert "--accept-misfit" in str(error), error
        return "refused"
    return "drift" if any(finding.code == "slight_drift" for finding in findings) else "clean"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--nights", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    logging.getLogger("gdmkit").setLevel(logging.ERROR)
    rng = np.random.default_rng(arguments.seed)
    ecpe = Ecpe(arguments.data)
    kinds = [
        ("right", "ECPE's 2PL, shifted up to 1 SD", 0.5, partial(shifted_population, ecpe)),
        ("right", "ECPE's top and bottom quarters", 0.16, partial(quarter, ecpe)),
        ("right", "halves of timss11", 0.1, partial(timss_half, arguments.data)),
        ("right", "one skill taught", 0.24, Taught(rng).night),
        ("drifted", "three items by 0.6 logits", 0.2, partial(slight_drift, ecpe)),
        ("wrong", "another form", 0.5, partial(another_form, ecpe)),
        ("wrong", "a shifted layout", 0.5, partial(shifted_layout, ecpe)),
        ("wrong", "six changed keys", 0.5, partial(changed_keys, ecpe, 6)),
        ("wrong", "one changed key", 0.5, partial(changed_keys, ecpe, 1)),
        ("wrong", "a quarter under another key", 0.5, partial(mixed_forms, ecpe)),
    ]
    rows = []
    for file, kind, share, make in kinds:
        outcomes = [outcome(*make(rng, number)) for number in range(round(share * arguments.nights))]
        counts = {name: outcomes.count(name) for name in ("refused", "drift")}
        rows.append({"file": file, "kind": kind, "nights": len(outcomes)} | counts)
    show(pl.DataFrame(rows), "nights")


if __name__ == "__main__":
    main()
