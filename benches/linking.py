"""How often a link releases just the drifted anchors, and how often its 95% interval covers the true mean.

python benches/linking.py [--samples 400] [STUDY ...]

In each sample an old form of 20 items is calibrated on 500 examinees. A new form, with ten of those and ten
new items, is given to 2,000 abler ones: as it was, and in some studies with two anchors a logit easier.
"""

import argparse
import logging
import time
from collections import defaultdict
from functools import partial
from typing import NamedTuple

import gdmkit
import numpy as np
import polars as pl

OLD, NEW = range(20), range(10, 30)
DRIFTED = [10, 11]
METHODS = ("mean-mean", "mean-sigma", "haebara", "stocking-lord")
QUICK = {"starts": 1, "cui": False, "threads": 1}


def expit(x):
    return 1 / (1 + np.exp(-x))


class Trait:
    """A mean of 0.5 in the new year. `guess` makes a 3PL, which the model may or may not allow for."""

    truth = 0.5

    def __init__(self, rng, model, guess=0.0):
        self.rng, self.model, self.guess = rng, model, guess
        self.slopes = rng.lognormal(0.2, 0.2, 30)
        self.intercepts = -self.slopes * rng.permutation(np.linspace(-1.5, 1.5, 30))

    def draw(self, examinees, items, later, drift=0.0):
        logits = self.rng.normal(later * self.truth, 1, (examinees, 1)) * self.slopes + self.intercepts
        logits[:, DRIFTED] += drift
        scores = self.rng.random(logits.shape) < self.guess + (1 - self.guess) * expit(logits)
        return {"responses": frame(scores, items), "model": self.model}

    def estimate(self, fit):
        return fit.structure.filter(parameter="mean_theta").select("estimate", "se").row(0)


class Skills:
    """Two skills, whose mastery rates rise from a half to 0.7."""

    truth = 0.7

    def __init__(self, rng, model):
        self.rng, self.model = rng, model
        self.q = np.array([[1, 0], [0, 1], [1, 0], [0, 1], [1, 1]] * 6)
        self.intercepts, self.slopes = rng.uniform(-1.8, -0.8, 30), rng.uniform(2, 3, 30)

    def draw(self, examinees, items, later, drift=0.0):
        masters = self.rng.random((examinees, 2)) < (self.truth if later else 0.5)
        logits = self.intercepts + self.slopes * (masters @ self.q.T == self.q.sum(axis=1))
        logits[:, DRIFTED] += drift
        q = pl.DataFrame({"item": names(items), "A": self.q[items, 0], "B": self.q[items, 1]})
        scores = self.rng.random(logits.shape) < expit(logits)
        return {"responses": frame(scores, items), "q": q, "model": self.model}

    def estimate(self, fit):
        return fit.skills.filter(skill="A", level=1).select("proportion", "se").row(0)


class Study(NamedTuple):
    design: object
    drifts: tuple = (0.0, 1.0)
    separately: bool = False
    """The new form is calibrated alone, and `link` joins the models."""
    stored_errors: bool = True


STUDIES = {
    "2pl": Study(partial(Trait, model="2pl")),
    "link": Study(partial(Trait, model="2pl"), separately=True),
    "no-se": Study(partial(Trait, model="2pl"), drifts=(0.0,), stored_errors=False),
    "3pl": Study(partial(Trait, model="3pl", guess=0.2), drifts=(0.0,)),
    "2pl-on-guessing": Study(partial(Trait, model="2pl", guess=0.2), drifts=(0.0,)),
    "dina": Study(partial(Skills, model="dina"), drifts=(0.0,)),
}


def names(items):
    return [f"i{item:02}" for item in items]


def frame(scores, items):
    return pl.DataFrame(scores[:, items].astype(np.int8), schema=names(items), orient="row")


def links_of(study, design, old, sitting):
    """Each way to link: its name, and a function that gives anchors.csv, the estimate and its error."""

    def anchored():
        fit = gdmkit.fit(**sitting, anchor=old, **QUICK)
        return fit.anchors, *design.estimate(fit)

    def linked(method):
        link = gdmkit.link(alone, old, method=method)
        return link.anchors, link.summary.intercept, link.summary.intercept_se

    if not study.separately:
        return {"fit --anchor": anchored}
    alone = gdmkit.fit(**sitting, **QUICK).model
    return {f"link {method}": partial(linked, method) for method in METHODS}


def sample(name, seed):
    """For each link: its name, the drift, whether just the drifted anchors went, whether they all did, the
    error and its se."""
    study = STUDIES[name]
    design = study.design(np.random.default_rng([seed, list(STUDIES).index(name)]))
    old = gdmkit.fit(**design.draw(500, OLD, later=False), se=study.stored_errors, **QUICK).model
    for drift in study.drifts:
        sitting = design.draw(2000, NEW, later=True, drift=drift)
        for way, link in links_of(study, design, old, sitting).items():
            try:
                anchors, estimate, se = link()
            except gdmkit.InputError:
                yield way, drift, False, False, np.nan, np.nan
                continue
            released = set(anchors.filter(~pl.col("used"))["item"])
            drifted = set(names(DRIFTED if drift else []))
            yield way, drift, released == drifted, released >= drifted, estimate - design.truth, se or np.nan


def summarise(name, outcomes):
    by_link = defaultdict(list)
    for way, drift, *figures in outcomes:
        by_link[way, "two drifted" if drift else "none drifted"].append(figures)
    for (way, drift), rows in sorted(by_link.items()):
        right, found, error, se = np.array(rows).T
        print(
            f"{name:16}{way:20}{drift:14}released rightly {right.mean():.1%}, no drift missed "
            f"{found.mean():.1%}, bias {np.nanmean(error):+.3f}, "
            f"SD {np.nanstd(error):.3f}, se {np.nanmean(se):.3f}, covered "
            f"{np.mean(abs(error) < 1.96 * se):.1%}, refused or no se {np.isnan(se).sum()} of {len(rows)}"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", default=list(STUDIES), metavar="STUDY")
    parser.add_argument("--samples", type=int, default=400)
    arguments = parser.parse_args()
    logging.getLogger("gdmkit").setLevel(logging.ERROR)
    for name in arguments.studies:
        start = time.process_time()
        summarise(name, [row for seed in range(arguments.samples) for row in sample(name, seed)])
        print(f"{arguments.samples} samples in {time.process_time() - start:.0f} CPU seconds")


if __name__ == "__main__":
    main()
