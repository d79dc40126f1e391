"""How often the 95% intervals of `--by` hold a unit's true figure, and what `--by` and the class pages cost.

python benches/school.py coverage [--designs 0 1] [--seed 1]
python benches/school.py speed [--skills 4]     a million examinees in 20,000 classes
python benches/school.py pages                  4,000 sheets in 160 pages

A unit's true figure is that of the population from which its examinees are drawn. `slope` is that of the
estimates on the truth, which is 1 if they are not shrunk."""

import argparse
import logging
import resource
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import gdmkit
import numpy as np
import polars as pl
from tables import show
from workloads import machine, run

NODES, MASSES = np.polynomial.hermite_e.hermegauss(21)
MASSES /= MASSES.sum()


class Design(NamedTuple):
    size: int
    units: int
    items: int = 36
    kind: str = "skills"
    """`skills`, `levels` (three to a skill), `trait` or `traits`."""
    sample: str = ""
    """`weighted`, `in classes` (eight to a unit, with --psu), `misfit`, `booklets` or none."""
    skills: int = 4

    def __str__(self):
        return f"{self.kind}, {self.items} items, {self.units:,} of {self.size:,} {self.sample}".strip()


DESIGNS = [
    Design(25, 1600),
    Design(25, 160),
    Design(10, 2000),
    Design(25, 1600, items=16),
    Design(25, 1600, sample="misfit"),
    Design(25, 1600, sample="booklets"),
    Design(400, 400),
    Design(400, 400, items=16),
    Design(50, 800, sample="weighted"),
    Design(200, 400, sample="in classes"),
    Design(25, 1600, kind="levels", skills=2),
    Design(25, 1600, items=20, kind="trait", skills=1),
    Design(400, 400, items=20, kind="trait", skills=1),
    Design(25, 800, items=24, kind="traits", skills=2),
    Design(25, 800, items=48, skills=8),
    Design(400, 200, items=48, skills=8),
]


def logistic(x):
    return 1 / (1 + np.exp(-x))


def draw(design, seed):
    """The responses, Q and the truth. Units differ in ability, and in how well each skill was taught."""
    rng = np.random.default_rng(seed)
    skills, unit = design.skills, np.arange(design.size * design.units) // design.size
    names = [f"s{k + 1}" for k in range(skills)]
    general, taught = rng.normal(0, 0.53, (design.units, 1)), rng.normal(0, 0.6, (design.units, skills))
    ability, spread = general[unit] + rng.normal(0, 0.85, (len(unit), 1)), 0.85
    people = {"id": np.arange(len(unit)), "unit": unit}
    if design.sample == "in classes":
        people["classroom"] = np.arange(len(unit)) // 25
        ability += rng.normal(0, 0.5, (len(unit) // 25, 1))[people["classroom"]]
        spread = np.hypot(0.85, 0.5)
    if design.sample == "weighted":
        # The weak are drawn three times as often, and weigh a third as much.
        weak = rng.random((len(unit), 1)) < 0.75
        ability = general[unit] + np.abs(ability - general[unit]) * np.where(weak, -1, 1)
        people["weight"] = np.where(weak[:, 0], 1, 3)
    if design.kind.startswith("trait"):
        means, sds = general + taught / 2, rng.uniform(0.6, 1, (design.units, 1)) * np.ones(skills)
        standard = 0.8 * rng.normal(size=(len(unit), 1)) + 0.6 * rng.normal(size=(len(unit), skills))
        standing, truth = means[unit] + sds[unit] * standard, {"mean": means, "sd": sds}
    else:
        steps = 2 if design.kind == "levels" else 1
        offsets = np.linspace(0.5, -1.3, skills) + taught
        standing = rng.binomial(steps, logistic(1.6 * ability + offsets[unit])) / steps
        chances = logistic((1.6 * general + offsets)[:, :, None] + 1.6 * spread * NODES)
        truth = {"mastery": chances @ MASSES}
        if steps == 2:
            shares = np.array([(1 - chances) ** 2, 2 * chances * (1 - chances), chances**2]) @ MASSES
            means = shares[2] - shares[0]
            truth = {"mean": means, "sd": np.sqrt(shares[2] + shares[0] - means**2)}
            truth |= {f"level_{level}": share for level, share in enumerate(shares)}
    q = np.eye(skills, dtype=int)[np.arange(design.items) % skills]
    for item in range(2, design.items, 3) if design.kind == "skills" else ():
        q[item, (item + 1 + item // 12 % 3) % skills] = 1
    responses = pl.DataFrame(people).hstack(answers(design, standing, q, unit, rng))
    q = pl.DataFrame({"item": responses.columns[len(people) :]} | dict(zip(names, q.T, strict=True)))
    rows = [
        pl.DataFrame({"unit": np.arange(design.units), "skill": name, "statistic": statistic, "true": column})
        for statistic, values in truth.items()
        for name, column in zip(names, values.T, strict=True)
    ]
    return responses, q, pl.concat(rows).cast({"unit": pl.String}), standing


def answers(design, standing, q, unit, rng):
    columns = {}
    unmodelled = rng.normal(0, 0.4, len(unit)) if design.sample == "misfit" else 0
    for item, row in enumerate(q):
        share = standing @ row / row.sum()
        low, high = rng.uniform(-1.25, -0.3), rng.uniform(0.75, 2.2)
        if design.kind.startswith("trait"):
            logits = rng.uniform(0.9, 1.8) * share + rng.normal()
        elif design.sample == "misfit":
            logits = low + (high - low) * (share == 1) + unmodelled
        else:
            logits = low + (high - low) * share * (1.5 if design.kind == "levels" else 1)
        scores = pl.Series(rng.random(len(unit)) < logistic(logits)).cast(pl.UInt8)
        if design.sample == "booklets" and item >= 12:
            scores = scores.scatter(np.flatnonzero(unit % 2), None)
        columns[f"i{item + 1:02}"] = scores
    return pl.DataFrame(columns)


def coverage(design, seed):
    responses, q, truth, standing = draw(design, seed)
    options = {"weighted": {"weight": "weight"}, "in classes": {"psu": "classroom"}}.get(design.sample, {})
    if design.kind == "levels":
        options["levels"] = "-1,0,1"
    if design.kind.startswith("trait"):
        options["model"] = "2pl"
        # The fit's scale is that of these examinees.
        of_skill = pl.col("skill").str.slice(1).cast(int) - 1
        centre, unit = (pl.lit(pl.Series(f(standing, axis=0))).gather(of_skill) for f in (np.mean, np.std))
        truth = truth.with_columns(true=(pl.col("true") - centre * (pl.col("statistic") == "mean")) / unit)
    fit = gdmkit.fit(responses, q, by="unit", starts=1, se=False, cui=False, **options)
    table = fit.breakdown.join(truth, ["unit", "skill", "statistic"])
    true, estimate = pl.col("true"), pl.col("estimate")
    covered = true.is_between("lower", "upper")
    extreme = (true - 0.5).abs() > 0.35
    return table.group_by(pl.col("statistic").str.replace(r"_\d", ""), maintain_order=True).agg(
        design=pl.lit(str(design)),
        intervals=pl.len(),
        coverage=covered.mean(),
        **{"beyond .15 or .85": covered.filter(extreme & pl.col("assigned_share").is_not_null()).mean()},
        bias=(estimate - true).mean(),
        slope=pl.cov(estimate, true) / true.var(),
        rmse=((estimate - true) ** 2).mean().sqrt(),
        se=(pl.col("se") ** 2).mean().sqrt(),
    )


def timed(*arguments):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    whole = run(sys.executable, "-m", "gdmkit", *arguments)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return {"wall seconds": whole.seconds, "CPU seconds": cpu, "peak MB": whole.megabytes}


def speed(folder, skills, repeats):
    responses, q, *_ = draw(Design(50, 20_000, items=9 * skills, skills=skills), 1)
    responses.write_csv(folder / "responses.csv")
    gdmkit.fit(responses.head(20_000), q, starts=1, se=False, cui=False, out=folder / "fit")
    command = ["score", folder / "fit/model.json", folder / "responses.csv", "--out", folder / "scored"]
    rows = [
        {"command": " ".join(["score", *flags])} | timed(*command, *flags)
        for _ in range(repeats)
        for flags in ([], ["--by", "unit"])
    ]
    return pl.DataFrame(rows).group_by("command", maintain_order=True).median()


def pages(folder, repeats):
    responses, q, *_ = draw(Design(25, 160), 1)
    responses = responses.with_columns(school=pl.col("unit") // 4, name=pl.format("Pupil {}", "id"))
    gdmkit.fit(responses, q, by=["school", "unit"], keep="name", starts=1, se=False, out=folder / "fit")
    command = ["feedback", folder / "fit", "--by", "unit", "--name", "name", "--out", folder / "pages"]
    return pl.DataFrame([timed(*command) for _ in range(repeats)]).median()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("study", choices=["coverage", "speed", "pages"])
    parser.add_argument("--designs", type=int, nargs="+", default=range(len(DESIGNS)))
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--skills", type=int, default=4)
    parser.add_argument("--repeats", type=int, default=5, help="runs, of which the median counts")
    options = parser.parse_args()
    logging.getLogger("gdmkit").setLevel(logging.ERROR)
    if options.study == "coverage":
        table = pl.concat(coverage(DESIGNS[place], [options.seed, place]) for place in options.designs)
        show(table.select("design", pl.exclude("design")), "coverage")
        return
    print(machine(), end="\n\n")
    with tempfile.TemporaryDirectory() as scratch:
        if options.study == "speed":
            show(speed(Path(scratch), options.skills, options.repeats), "speed")
        else:
            show(pages(Path(scratch), options.repeats), "pages")


if __name__ == "__main__":
    main()
