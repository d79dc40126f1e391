"""How often growth's intervals hold the truth, and what a large run takes.

python benches/growth.py coverage [--replications 400] [--designs 0 1] [--seed 1] [--out FOLDER]
python benches/growth.py large [--students 100000] [--data FOLDER]

The students are drawn here, by plain formulas. Abler ones learn more, and so do some classes, which the
Markov chain does not allow for.
"""

import argparse
import logging
import resource
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple
from unittest.mock import patch

import gdmkit
import numpy as np
import polars as pl
from gdmkit.measures.gaps import GapStudy
from tables import show

CLASS = 25
POPULATION = 400_000


class Design(NamedTuple):
    skills: int
    """0 for one trait."""
    occasions: int
    students: int
    items: str = "known"
    """Or `calibrated` on the first occasion, or `refitted`."""
    forgetting: float = 0.1
    classes: bool = False

    def __str__(self):
        what = f"{self.skills} skills, {self.forgetting:.0%} forgetting" if self.skills else "a trait"
        who = f"classes of {CLASS}" if self.classes else f"{self.students:,} students"
        return f"{what}, {self.occasions} occasions, {who}, {self.items} items"


DESIGNS = [
    Design(2, 2, 1000),
    Design(2, 2, 1000, "calibrated"),
    Design(2, 2, 1000, "refitted"),
    Design(4, 2, 2000, forgetting=0.02),
    Design(4, 3, 2000, forgetting=0.02),
    Design(0, 2, 1000),
    Design(3, 2, 1000, forgetting=0.02, classes=True),
    Design(0, 2, 1000, classes=True),
]


def logistic(x):
    return 1 / (1 + np.exp(-x))


class Test:
    """Nine items a skill, a third of which need a second skill too; or 20 items of one trait."""

    def __init__(self, skills):
        rng = np.random.default_rng(skills)
        count = 9 * skills or 20
        self.names = [f"i{j + 1}" for j in range(count)]
        self.slopes = np.eye(skills or 1)[np.arange(count) % (skills or 1)]
        if skills:
            second = np.arange(count) >= 6 * skills
            self.slopes[second] += np.roll(self.slopes[second], 1, axis=1)
        columns = [f"s{k + 1}" for k in range(skills)] or ["theta"]
        self.q = pl.DataFrame(
            {"item": self.names} | dict(zip(columns, self.slopes.T.astype(int), strict=True))
        )
        self.slopes *= rng.uniform(0.9, 1.4, (count, 1)) / self.slopes.sum(axis=1, keepdims=True)
        self.intercepts = rng.normal(0, 0.3 if skills else 1, count)
        table = {"item": self.names, "intercept": self.intercepts}
        table |= {f"slope_{name}": slopes for name, slopes in zip(columns, self.slopes.T, strict=True)}
        self.kind = "gdm" if skills else "2pl"
        self.model = gdmkit.build(pl.DataFrame(table), self.q, model=self.kind)

    def sit(self, rng, standings):
        scores = rng.random((len(standings), len(self.names))) < logistic(
            standings @ self.slopes.T + self.intercepts
        )
        ids = np.arange(len(standings))
        return pl.DataFrame(scores.astype(np.int8), self.names).with_columns(id=ids, classroom=ids // CLASS)


def draw(rng, design, effects):
    """Occasions × students × skills, as −1 and 1, or a trait's values. `effects` are their classes'."""
    ability = 0.5 * effects[:, :1] + 0.85 * rng.normal(size=(len(effects), 1))
    if not design.skills:
        return np.array(
            [ability, 0.4 + 0.9 * ability + 0.25 * effects[:, 1:2] + 0.45 * rng.normal(size=ability.shape)]
        )
    shape = len(effects), design.skills
    masters = [rng.random(shape) < logistic(1.6 * ability + np.linspace(0.3, -1.3, design.skills))]
    for _ in range(design.occasions - 1):
        learning = logistic(-0.4 + 0.6 * ability + 0.6 * effects[:, 1:])
        masters.append(rng.random(shape) < np.where(masters[-1], 1 - design.forgetting, learning))
    return 2.0 * np.array(masters) - 1


def true_figures(design, standings):
    """The transitions and the changes, in the order of their tables' rows."""
    before, after = np.moveaxis(standings[:-1], 0, -1), np.moveaxis(standings[1:], 0, -1)
    cells = np.stack([(before == a) & (after == b) for a in (-1, 1) for b in (-1, 1)], axis=-1).mean(axis=-4)
    change = (after - before).mean(axis=-3) / (2 if design.skills else 1)
    return cells.ravel() if design.skills else np.empty(0), change.ravel()


def effects_of(rng, design, count):
    return rng.normal(size=(count, 1 + (design.skills or 1)))


def replication(rng, design, test, truth):
    effects = effects_of(rng, design, design.students)
    if design.classes:
        # A class's figures are those of the students whom such a class would draw.
        effects = effects[: design.students // CLASS]
        figures = [true_figures(design, draw(rng, design, np.tile(one, (4000, 1)))) for one in effects]
        truth = list(map(np.concatenate, zip(*figures, strict=True)))
        effects = effects.repeat(CLASS, axis=0)
    files = [test.sit(rng, standings) for standings in draw(rng, design, effects)]
    files = [file.filter(rng.random(len(file)) > 0.05) for file in files]
    model = test.model
    if design.items == "calibrated":
        model = gdmkit.fit(files[0], test.q, model=test.kind, starts=1, cui=False, threads=1)
    by = "classroom" if design.classes else None
    result = gdmkit.growth(
        model, files, refit_items=design.items == "refitted", by=by, threads=1, accept_misfit=True
    )
    cell = pl.format("{} to {}", "before", "after")
    transitions = result.transitions.with_columns(estimate="proportion", figure=cell)
    changes = result.changes.filter(pl.col("statistic").is_in(["mastery", "mean"])).with_columns(
        figure="statistic"
    )
    tables = [table.drop_nulls("by") if by else table for table in (transitions, changes)]
    columns = "figure", "skill", "occasion", "estimate", "se", "lower", "upper"
    return pl.concat(
        table.select(*columns, true=true) for table, true in zip(tables, truth, strict=True) if len(true)
    )


def coverage(design, replications, seed):
    rng, test = np.random.default_rng(seed), Test(design.skills)
    truth = true_figures(design, draw(rng, design, effects_of(rng, design, POPULATION)))
    # Each sample has many classes.
    count = replications // 10 if design.classes else replications
    table = pl.concat(replication(rng, design, test, truth) for _ in range(count))
    error = pl.col("estimate") - pl.col("true")
    return table.group_by("figure", maintain_order=True).agg(
        true=pl.col("true").mean(),
        bias=error.mean(),
        sd=error.std(),
        se=pl.col("se").mean(),
        by_se=(error.abs() <= 1.96 * pl.col("se")).fill_null(False).mean(),
        by_interval=pl.col("true").is_between("lower", "upper").fill_null(False).mean(),
    )


def large(students, folder):
    """The whole command on eight skills and three occasions, with a model that has its items' errors."""
    design = Design(8, 3, students, forgetting=0.02)
    rng, test = np.random.default_rng(1), Test(design.skills)
    standings = draw(rng, design, effects_of(rng, design, students))
    paths = [folder / f"occasion{number + 1}.csv" for number in range(design.occasions)]
    for path, of_occasion in zip(paths, standings, strict=True):
        test.sit(rng, of_occasion).write_csv(path)
    with patch.object(GapStudy, "gaps", return_value=([], [])):
        gdmkit.fit(paths[0], test.q, starts=1, cui=False).model.save(folder / "model.json")
    start = time.perf_counter()
    command = ["growth", folder / "model.json", *paths, "--out", folder / "growth"]
    subprocess.run([sys.executable, "-m", "gdmkit", *command], check=True)
    wall, usage = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    errors = pl.read_csv(folder / "growth/transitions.csv")["proportion"] - true_figures(design, standings)[0]
    print(f"{wall:.1f} s, {usage.ru_utime + usage.ru_stime:.1f} CPU s, {usage.ru_maxrss / 1024:.0f} MB")
    print(f"The largest error of a transition's share is {errors.abs().max():.4f}.")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("study", choices=["coverage", "large"])
    parser.add_argument("--replications", type=int, default=400)
    parser.add_argument("--designs", nargs="+", type=int, default=range(len(DESIGNS)), help="counted from 0")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--students", type=int, default=100_000)
    parser.add_argument("--data", type=Path, help="a folder in which to keep the large run's files")
    parser.add_argument("--out", type=Path, help="a folder for the tables as CSV")
    given = parser.parse_args()
    logging.getLogger("gdmkit").setLevel(logging.ERROR)
    if given.study == "large":
        with TemporaryDirectory() as scratch:
            large(given.students, given.data or Path(scratch))
        return
    # The corrected indices take most of a fit's time, and bear on no figure here.
    with patch.object(GapStudy, "gaps", return_value=([], [])):
        for at in given.designs:
            print(DESIGNS[at], end="\n\n")
            show(coverage(DESIGNS[at], given.replications, given.seed), f"growth_{at}", given.out)


if __name__ == "__main__":
    main()
