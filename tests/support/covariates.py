"""Examinees whose traits or skills depend on covariates, and the likelihood of such a model by plain sums."""

from itertools import product

import numpy as np
import polars as pl
from scipy.special import expit, logsumexp

TRAIT_EFFECTS = np.array([[0.5, -0.3], [0.2, 0.4]])
SKILL_EFFECTS = np.array([[0.9, -0.5], [0.3, 0.7]])
"""Each is skills × the covariates `ses` and `girl`."""
PROFILES = np.array(list(product((0, 1), repeat=2)))


def _background(rng, examinees):
    region = rng.integers(2, size=examinees)
    return pl.DataFrame(
        {
            "id": np.arange(examinees),
            "region": np.array(["north", "south"])[region],
            "school": np.arange(examinees) % 40,
            "ses": (rng.normal(1, 1, examinees) + 0.5 * region).round(3),
            "girl": rng.integers(2, size=examinees),
        }
    )


def _with_items(table, scores, skills):
    names = [f"i{j + 1}" for j in range(scores.shape[1])]
    needs = np.arange(len(names)) % skills
    q = pl.DataFrame({"item": names} | {"ab"[k]: (needs == k).astype(int) for k in range(skills)})
    return table.hstack(pl.DataFrame(scores.astype(int), names, orient="row")), q


def traits(seed, examinees, dimensions=1, items=12):
    """The responses to Rasch items and their Q-matrix. The residuals have an SD of 1, and correlate .4."""
    rng = np.random.default_rng(seed)
    table = _background(rng, examinees)
    residuals = rng.multivariate_normal([0, 0], [[1, 0.4], [0.4, 1]], examinees)
    theta = table["ses", "girl"].to_numpy() @ TRAIT_EFFECTS.T + residuals
    logits = theta[:, np.arange(items) % dimensions] + np.linspace(-1.5, 0.5, items)
    return _with_items(table, rng.random(logits.shape) < expit(logits), dimensions)


def skills(seed, examinees, items=10):
    """Two skills, with items whose guess and slip are .2."""
    rng = np.random.default_rng(seed)
    table = _background(rng, examinees)
    logits = table["ses", "girl"].to_numpy() @ SKILL_EFFECTS.T @ PROFILES.T + [0, -1.5, -1.2, -1.7]
    drawn = PROFILES[(logits + rng.gumbel(size=logits.shape)).argmax(axis=1)]
    chances = 0.2 + 0.6 * drawn[:, np.arange(items) % 2]
    return _with_items(table, rng.random(chances.shape) < chances, 2)


def log_likelihoods(scores, chances, log_priors):
    """Each examinee's, from the items' chances by profile and priors that need not be normalised."""
    of_items = scores @ np.log(chances).T + (1 - scores) @ np.log(1 - chances).T
    return logsumexp(of_items + log_priors, axis=1) - logsumexp(log_priors, axis=1)


def sandwich(function, estimate, weights):
    """The gradient of Σ weights × function, and the sandwich covariance, by central differences."""
    steps = 1e-4 * np.eye(len(estimate))
    scores = np.column_stack([function(estimate + step) - function(estimate - step) for step in steps]) / 2e-4
    totals = [weights @ function(estimate + step) + weights @ function(estimate - step) for step in steps]
    centre = weights @ function(estimate)
    hessian = np.diag(np.array(totals) - 2 * centre) / 1e-8
    for i, j in zip(*np.triu_indices(len(steps), 1), strict=True):
        both = sum(weights @ function(estimate + sign * (steps[i] + steps[j])) for sign in (1, -1))
        hessian[i, j] = hessian[j, i] = (both - totals[i] - totals[j] + 2 * centre) / 2e-8
    bread = np.linalg.inv(hessian)
    return weights @ scores, bread @ (scores.T * weights**2 @ scores) @ bread
