"""The recovery study of von Davier (2005): simulate from his two designs, fit, and compare with the truth.

python benches/recovery.py [--replications 40] [--seed 1] [--paper FOLDER] [--out FOLDER]

The report's tables are not part of gdmkit. Without them, true parameters are drawn for designs like his.
"""

import argparse
import logging
import time
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import gdmkit
import numpy as np
import polars as pl
from generator import q_by_sizes
from tables import show

EXAMINEES = 2880
SKILLS = [f"skill_{k}" for k in range(1, 5)]
PARAMETERS = [*(f"slope_{k}" for k in range(1, 5)), "intercept"]
PUBLISHED = {
    "random": {
        "mean RMSE, item parameters": 0.065,
        **{f"κ, {skill}": kappa for skill, kappa in zip(SKILLS, (0.931, 0.877, 0.922, 0.916), strict=True)},
        "mean κ": 0.911,
        "all four skills right": 0.864,
        "three or more right": 0.965,
    },
    "bifactor": {"mean RMSE, item parameters": 0.068},
}


@dataclass
class Recovery:
    figures: dict[str, float]
    parameters: pl.DataFrame
    profiles: pl.DataFrame


def errors(truth, estimates, published):
    """The columns that describe estimates, which are replications × parameters."""
    bias = estimates.mean(0) - truth
    return {
        "truth": truth,
        "bias": bias,
        "standardised_residual": bias / (estimates.std(0, ddof=1) / np.sqrt(len(estimates))),
        "rmse": np.sqrt(((estimates - truth) ** 2).mean(0)),
        "published_rmse": pl.Series(published).fill_nan(None),
    }


def kappas(true, given):
    chance = true.mean(0) * given.mean(0) + (1 - true.mean(0)) * (1 - given.mean(0))
    return ((true == given).mean(0) - chance) / (1 - chance)


def published_tables(design, paper):
    return [pl.read_csv(paper / f"{name}.csv") for name in (f"{design}_truth", f"{design}_rmse", "profiles")]


def drawn_tables(design):
    """Tables like the report's, with true parameters of our own and no published RMSEs."""
    rng = np.random.default_rng(2005)
    if design == "random":
        q = q_by_sizes(rng, 4, {0: 2, 1: 5, 2: 18, 3: 11})
    else:
        q = np.column_stack([np.ones(36), q_by_sizes(rng, 3, {1: 36})])
    slopes = np.where(q == 1, rng.normal(1, 0.25, q.shape), np.nan)
    truth = pl.DataFrame(np.column_stack([slopes, rng.normal(size=36)]), PARAMETERS)
    levels = np.array(list(product((0, 1), repeat=4)))
    examinees_by_skills_mastered = np.array([750, 150, 30, 150, 750])
    profiles = pl.DataFrame(levels, SKILLS).with_columns(
        pl.Series("probability", examinees_by_skills_mastered[levels.sum(axis=1)] / EXAMINEES),
        pl.lit(None, pl.Float64).alias(f"rmse_{design}"),
    )
    return truth.with_columns(item=pl.Series(f"I{j:02}" for j in range(1, 37))), truth.clear(36), profiles


def recover(design, replications=40, seed=1, paper=None):
    truth, published, profiles = published_tables(design, paper) if paper else drawn_tables(design)
    values, counts = truth[PARAMETERS].to_numpy(), (profiles["probability"] * EXAMINEES).round().cast(int)
    free, true = ~np.isnan(values), profiles[SKILLS].to_numpy().repeat(counts, axis=0)
    success = 1 / (1 + np.exp(-(2 * true - 1) @ np.nan_to_num(values[:, :4]).T - values[:, 4]))
    items = truth["item"].to_list()
    q = pl.DataFrame({"item": items} | dict(zip(SKILLS, free.T.astype(int), strict=False)))
    names = [(items[j], PARAMETERS[k].replace("_", "_skill_")) for j, k in np.argwhere(free)]
    labels = profiles.select(pl.concat_str(SKILLS, separator=" ")).to_series().to_list()

    rng, estimates, shares, agreement = np.random.default_rng(seed), [], [], []
    for _ in range(replications):
        responses = pl.DataFrame((rng.random(success.shape) < success).astype(np.uint8), items)
        fit = gdmkit.fit(responses, q, se=False, cui=False)
        by_name = {(item, name): value for item, name, value in fit.items[:, :3].rows()}
        by_label = dict(fit.profiles["profile", "probability"].rows())
        estimates.append([by_name[name] for name in names])
        shares.append([by_label[label] for label in labels])
        given = fit.examinees[[f"{skill}_level" for skill in SKILLS]].to_numpy()
        right, tau = (
            (given == true).sum(1),
            fit.indices.filter(target="profile", index="accuracy", method="wang")["estimate"],
        )
        agreement.append([*kappas(true, given), (right == 4).mean(), (right >= 3).mean(), tau.item()])

    parameters = pl.DataFrame(names, ["item", "parameter"], orient="row").with_columns(
        **errors(values[free], np.array(estimates), published[PARAMETERS].to_numpy()[free])
    )
    rates = errors(counts.to_numpy() / EXAMINEES, np.array(shares), profiles[f"rmse_{design}"])
    *by_skill, four, three, tau = np.mean(agreement, axis=0)
    figures = {
        "mean RMSE, item parameters": parameters["rmse"].mean(),
        "mean absolute bias": parameters["bias"].abs().mean(),
        "share of standardised residuals beyond ±2": (parameters["standardised_residual"].abs() > 2).mean(),
        "mean RMSE, profile probabilities": rates["rmse"].mean(),
        **{f"κ, {skill}": kappa for skill, kappa in zip(SKILLS, by_skill, strict=True)},
        "mean κ": np.mean(by_skill),
        "all four skills right": four,
        "wang accuracy of the profile": tau,
        "three or more right": three,
    }
    return Recovery(figures, parameters, pl.DataFrame({"profile": labels} | rates))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--replications", type=int, default=40)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--paper", type=Path, help="the folder of the report's tables")
    parser.add_argument("--out", type=Path, help="a folder for the tables as CSV")
    options = parser.parse_args()
    if options.paper and not (options.paper / "profiles.csv").is_file():
        parser.error(f"the report's tables are not in {options.paper}")
    logging.getLogger("gdmkit").setLevel(logging.ERROR)
    start, rows = time.process_time(), []
    for design, figures in PUBLISHED.items():
        recovery = recover(design, options.replications, options.seed, options.paper)
        show(recovery.parameters, f"{design}_parameters", options.out)
        show(recovery.profiles, f"{design}_profiles", options.out)
        published = {"mean RMSE, profile probabilities": recovery.profiles["published_rmse"].mean()}
        if options.paper:
            published |= figures
        rows += [(design, name, value, published.get(name)) for name, value in recovery.figures.items()]
    show(
        pl.DataFrame(rows, ["design", "figure", "gdmkit", "published"], orient="row"), "summary", options.out
    )
    print(f"{2 * options.replications} fits in {time.process_time() - start:.1f} CPU seconds")


if __name__ == "__main__":
    main()
