"""How often latent regression's intervals, and Rubin's rules on plausible values, hold the truth.

python benches/regression.py [--replications 400] [--designs 0 1] [--seed 1] [--out FOLDER]
python benches/regression.py --large [--examinees 1000000] [--covariates 200] [--data FOLDER]

--large measures the time and memory of a whole fit. It needs GNU time.
"""

import argparse
import logging
from functools import partial
from itertools import product
from pathlib import Path
from unittest.mock import patch

import gdmkit
import generator
import numpy as np
import polars as pl
import workloads
from gdmkit.measures.gaps import GapStudy
from scipy import stats
from tables import show

TERMS = ["ses", "girl"]
TRAIT_EFFECTS = np.array([0.5, -0.3])
SKILL_EFFECTS = np.array([[0.9, -0.5], [0.3, 0.7]])
PROFILES = np.array(list(product((0, 1), repeat=2)))
SETS = 20
QUICK = {"cui": False, "starts": 1}


def with_items(table, scores):
    return table.hstack(pl.DataFrame(scores, [f"i{j}" for j in range(scores.shape[1])], orient="row"))


def background(rng, examinees):
    return pl.DataFrame({"ses": rng.normal(size=examinees), "girl": rng.integers(2, size=examinees)})


def of_trait(rng, table, residuals, items, slopes=1.0):
    theta = table[TERMS].to_numpy() @ TRAIT_EFFECTS + residuals
    logits = theta[:, None] * slopes + np.linspace(-1.5, 1.5, items)
    return with_items(table, generator.successes(rng, generator.logistic(logits)))


def skill_priors(covariates):
    odds = np.exp(covariates @ SKILL_EFFECTS.T @ PROFILES.T + [0, -1.0, -0.6, -0.4])
    return odds / odds.sum(axis=1, keepdims=True)


def of_skills(rng, examinees):
    """The second skill has only three items."""
    table = background(rng, examinees)
    logits = np.log(skill_priors(table.to_numpy()))
    profiles = PROFILES[(logits + rng.gumbel(size=logits.shape)).argmax(axis=1)]
    return with_items(table, generator.successes(rng, 0.2 + 0.6 * profiles[:, NEEDS]))


NEEDS = np.array([0] * 7 + [1] * 3)
Q = pl.DataFrame({"item": [f"i{j}" for j in range(10)], "a": 1 - NEEDS, "b": NEEDS})
_GRID = np.array(list(product(stats.norm.ppf((np.arange(2000) + 0.5) / 2000), (0, 1))))
RATES = skill_priors(_GRID).mean(axis=0) @ PROFILES


def covered(rows, truth):
    """By an interval, or else by 1.96 errors. An empty one is a miss."""
    if "lower" in rows.columns:
        return ((rows["lower"].to_numpy() <= truth) & (truth <= rows["upper"].to_numpy())).tolist()
    return (np.abs(rows["proportion"].to_numpy() - truth) <= 1.96 * rows["se"].to_numpy()).tolist()


def coefficients(result, truth):
    return {"coefficients": covered(result.regression.filter(pl.col("term").is_in(TERMS)), np.ravel(truth))}


def few(rng):
    table = of_trait(rng, background(rng, 150), rng.normal(size=150), 12)
    return coefficients(gdmkit.fit(table, model="rasch", covariate=TERMS, **QUICK), TRAIT_EFFECTS)


def in_schools(rng):
    """A quarter of the residual variance, and half that of `ses`, lies between the schools."""
    school = np.arange(1000) // 20
    table = background(rng, 1000).with_columns(school=school, weight=rng.uniform(1, 4, 50)[school])
    table = table.with_columns(ses=(pl.col("ses") + rng.normal(size=50)[school]) / 2**0.5)
    residuals = 0.5 * rng.normal(size=50)[school] + 0.75**0.5 * rng.normal(size=1000)
    table = of_trait(rng, table, residuals, 12, np.linspace(0.7, 1.5, 12))
    options = {"model": "2pl", "psu": "school", "weight": "weight"}
    return coefficients(gdmkit.fit(table, covariate=TERMS, **options, **QUICK), TRAIT_EFFECTS)


def many_groups(rng):
    group = np.arange(600) // 30
    table = background(rng, 600).with_columns(group=group)
    table = of_trait(rng, table, np.linspace(0, 1, 20)[group] + rng.normal(size=600), 16)
    return coefficients(
        gdmkit.fit(table, model="rasch", group="group", covariate=TERMS, **QUICK), TRAIT_EFFECTS
    )


def rough(rng):
    """The residuals are skewed, and the slopes only average 1."""
    residuals = (rng.gamma(4, size=600) - 4) / 2
    table = of_trait(rng, background(rng, 600), residuals, 12, rng.permutation(np.linspace(0.7, 1.3, 12)))
    return coefficients(gdmkit.fit(table, model="rasch", covariate=TERMS, **QUICK), TRAIT_EFFECTS)


def skills(rng):
    fit = gdmkit.fit(of_skills(rng, 1000), Q, model="dina", covariate=TERMS, **QUICK)
    return coefficients(fit, SKILL_EFFECTS) | {"mastery rates": covered(fit.skills.filter(level=1), RATES)}


def pooled(estimates, variances, truth):
    """Rubin's rules, for sets × figures."""
    between = (1 + 1 / SETS) * estimates.var(axis=0, ddof=1)
    total = variances.mean(axis=0) + between
    margin = stats.t.isf(0.025, (SETS - 1) * (total / between) ** 2) * np.sqrt(total)
    return (np.abs(estimates.mean(axis=0) - truth) <= margin).tolist()


def pooled_shares(flags, truth):
    """`flags` is examinees × sets × figures."""
    shares = flags.mean(axis=0)
    return pooled(shares, shares * (1 - shares) / len(flags), truth)


def draws(model, table, rng, **options):
    found = gdmkit.survey(model, table, plausible_values=SETS, seed=int(rng.integers(2**31)), **options)
    return found.plausible_values.drop("id", "group").to_numpy().reshape(len(table), -1, SETS).swapaxes(1, 2)


def values_of_a_trait(rng):
    items = pl.DataFrame({"item": [f"i{j}" for j in range(6)], "intercept": np.linspace(-1.5, 1.5, 6)})
    table = of_trait(rng, background(rng, 500), rng.normal(size=500), 6)
    values = draws(gdmkit.build(items, model="rasch"), table, rng, covariate=TERMS)
    design = np.column_stack([np.ones(500), table[TERMS].to_numpy()])
    slopes, squares = np.linalg.lstsq(design, values[..., 0])[:2]
    variances = np.outer(squares / 497, np.linalg.inv(design.T @ design).diagonal())
    above = stats.norm.sf(0.75, [0, TRAIT_EFFECTS[1]], (1 + TRAIT_EFFECTS[0] ** 2) ** 0.5).mean()
    return {
        "coefficients": pooled(slopes.T[:, 1:], variances[:, 1:], TRAIT_EFFECTS),
        "share above a cut": pooled_shares(values > 0.75, above),
    }


def values_of_skills(rng, fitted):
    table = of_skills(rng, 1000)
    if fitted:
        model = gdmkit.fit(table, Q, model="dina", se=False, **QUICK)
    else:
        model = gdmkit.build(Q.select("item", guess=0.2, slip=0.2), Q, model="dina")
    return {"mastery rates": pooled_shares(draws(model, table, rng), RATES)}


DESIGNS = {
    "Rasch, 150 examinees": few,
    "2PL, 50 weighted schools": in_schools,
    "Rasch, 20 groups of 30": many_groups,
    "Rasch that fits roughly": rough,
    "DINA, 1,000 examinees": skills,
    "Rubin's rules: a trait, 6 known items": values_of_a_trait,
    "Rubin's rules: skills, known items": partial(values_of_skills, fitted=False),
    "Rubin's rules: skills, the fit's own data": partial(values_of_skills, fitted=True),
}


def coverage(number, replications, seed):
    name, design = list(DESIGNS.items())[number]
    samples = [design(np.random.default_rng([seed, number, sample])) for sample in range(replications)]
    shares = {figure: np.mean([sample[figure] for sample in samples], axis=0) for figure in samples[0]}
    return [{"design": name, "of": figure, "least": c.min(), "most": c.max()} for figure, c in shares.items()]


def large(options):
    count = options.covariates
    effects = np.linspace(-1.2, 1.2, count) / count**0.5
    generator.WORKLOADS["covariates"] = (
        lambda rng: generator.one_trait(
            rng, rng.lognormal(0, 0.25, 40), rng.normal(size=40), effects=effects
        ),
        options.examinees,
    )
    folder = workloads.workload(options.data / f"of-{count}", "covariates", options.examinees)
    print(workloads.machine())
    show(pl.DataFrame([workloads.fit(folder, {"model": "2pl", "covariate": f"x01:x{count:02}"})]), "large")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--replications", type=int, default=400)
    parser.add_argument("--designs", type=int, nargs="*", default=range(len(DESIGNS)))
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--out", type=Path)
    parser.add_argument("--large", action="store_true")
    parser.add_argument("--examinees", type=int, default=1_000_000)
    parser.add_argument("--covariates", type=int, default=200)
    workloads.add_folder(parser)
    options = parser.parse_args()
    if options.large:
        return large(options)
    logging.getLogger("gdmkit").setLevel("ERROR")
    # The real hit rate takes most of a small fit's time, and has no bearing here.
    with patch.object(GapStudy, "gaps", return_value=([], [])):
        for number in options.designs:
            show(
                pl.DataFrame(coverage(number, options.replications, options.seed)),
                f"coverage-{number}",
                options.out,
            )


if __name__ == "__main__":
    main()
