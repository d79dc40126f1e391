"""The estimators solve their equations, and the levels' probabilities and indices are the real ones."""

from itertools import product

import gdmkit
import numpy as np
import polars as pl
import pytest

from tests.support.traits import SCALE, Form

ESTIMATORS = ["eap", "map", "mle", "wle", "summed"]


@pytest.mark.parametrize("estimator", ["map", "mle", "wle"])
def test_the_higher_of_a_3pl_likelihoods_peaks_is_taken(estimator):
    slope = np.array([3, 2.5, 2, 1, 2, 3.5, 4, 3, 4])
    form = Form(slope, -slope * np.array([-2, -1.8, -1.5, 0, -1, 1.4, 1.5, 1.7, 1.6]), np.full(9, 0.15))
    patterns = np.array(list(product((0, 1), repeat=9)))
    theta = np.linspace(-9, 6, 7501)
    criterion = form.log_likelihood(patterns, theta)
    if estimator == "map":
        criterion -= theta**2 / 2
    if estimator == "wle":
        knowing, success = form.knowing(theta), form.success(theta)
        information = slope**2 * knowing**2 * (1 - success) / success
        term = (information * slope * (1 - 2 * knowing)).sum(axis=1) / (2 * information.sum(axis=1))
        criterion += (term.cumsum() - term / 2) * (theta[1] - theta[0])
    rises = np.diff(criterion, axis=1) > 0
    assert ((rises[:, :-1] & ~rises[:, 1:]).sum(axis=1) > 1).sum() >= 10
    best = theta[criterion.argmax(axis=1)]
    expected = np.where(np.isin(best, theta[[0, -1]]), np.nan, best)
    estimates = form.model(estimator=estimator).scorer().score_array(patterns)["theta_estimate"]
    np.testing.assert_allclose(estimates, expected, atol=1.1e-3)


@pytest.mark.parametrize("crossed", [False, True])
@pytest.mark.parametrize("estimator", ["map", "mle", "wle"])
def test_two_traits_are_at_the_maximum_of_their_criterion(estimator, crossed):
    rng = np.random.default_rng(1)
    slopes = rng.uniform(0.8, 1.8, (24, 2)) * np.tile([[1, 0], [0, 1], [1, crossed]], (8, 1))
    intercepts = rng.normal(size=24)
    table = pl.DataFrame(slopes, ["slope_a", "slope_b"]).select(pl.all().replace(0, None))
    table = table.with_columns(item=pl.format("i{}", pl.int_range(24)), intercept=intercepts)
    scores = rng.logistic(size=(200, 24)) < rng.normal(size=(200, 2)) @ slopes.T + intercepts
    result = gdmkit.build(table, model="2pl", estimator=estimator).scorer().score_array(scores)
    theta = np.column_stack([result["a_estimate"], result["b_estimate"]])
    finite = np.isfinite(theta).all(axis=1)
    assert finite.all() if estimator != "mle" else finite.mean() > 0.8

    success = 1 / (1 + np.exp(-(theta[finite] @ slopes.T + intercepts)))
    variances = success * (1 - success)
    information = np.einsum("nj,jk,jl->nkl", variances, slopes, slopes)
    gradient = (scores[finite] - success) @ slopes
    if estimator == "map":
        gradient -= theta[finite]
        information += np.eye(2)
    covariance = np.linalg.inv(information)
    if estimator == "wle":  # Under the 2PL it maximises L √det I.
        leverages = np.einsum("jk,nkl,jl->nj", slopes, covariance, slopes) * variances
        gradient += (leverages * (0.5 - success)) @ slopes
    assert abs(gradient).max() < 1e-3
    np.testing.assert_allclose(result["b_se"][finite], covariance[:, 1, 1] ** 0.5, rtol=1e-3)


@pytest.mark.parametrize(("points", "tolerance"), [(61, 2e-4), (25, 5e-3)])
def test_a_levels_probability_is_the_integral_of_the_posterior(points, tolerance):
    """The cuts lie between the points of the grid, and with 25 those are over a posterior SD apart."""
    form = Form.drawn(20, guess=0)
    rng = np.random.default_rng(2)
    scores = form.responses(rng.normal(size=200), rng).to_numpy()
    model = gdmkit.scale(form.model(levels=f"-6:6:{points}"), estimator="wle", **SCALE)
    result = model.scorer().score_array(scores)
    theta = np.arange(-6, 6, 0.005) + 0.0025
    posterior = np.exp(form.log_likelihood(scores, theta) - theta**2 / 2)
    true = np.array(["Below Basic", "Basic", "Proficient"])[np.digitize(500 + 100 * theta, [449.5, 539.5])]
    expected = (posterior * (result["theta_performance"][:, None] == true)).sum(axis=1) / posterior.sum(
        axis=1
    )
    np.testing.assert_allclose(result["theta_performance_probability"], expected, atol=tolerance)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_the_indices_of_levels_are_the_real_rates(estimator):
    """On a scale so coarse that rounding moves each cut by a quarter of an SD."""
    form = Form.drawn(24)
    rng = np.random.default_rng(3)
    theta = rng.normal(size=50_000)
    cuts = {"Pass": 4, "Merit": 7}
    model = gdmkit.scale(form.model(), mean=5, sd=2, range="1:9", performance=cuts, estimator=estimator)
    result = model.score(form.responses(theta, rng))
    first = result.examinees["theta_scale_score"].to_numpy()
    second = model.scorer().score_array(form.responses(theta, rng).to_numpy())["theta_scale_score"]
    true = np.floor(5 + 2 * theta + 0.5)
    for target, edges in (("theta", [4, 7]), ("theta>=Pass", [4]), ("theta>=Merit", [7])):
        given = np.digitize(first, edges)
        rows = result.indices.filter(target=target).select("index", "method", "estimate").iter_rows()
        claimed = {(index, method): estimate for index, method, estimate in rows}
        right = np.mean(given == np.digitize(true, edges))
        assert claimed["accuracy", "wang"] == pytest.approx(right, abs=0.005)
        assert claimed["accuracy", "cui"] == pytest.approx(right, abs=0.005)
        alike = np.mean(given == np.digitize(second, edges))
        assert claimed["consistency", "cui"] == pytest.approx(alike, abs=0.005)
    table = np.histogram2d(np.digitize(true, [4, 7]), np.digitize(first, [4, 7]), 3)[0] / len(theta)
    np.testing.assert_allclose(result.confusion["proportion"], table.ravel(), atol=0.005)
    chance = table.sum(axis=0) @ table.sum(axis=1)
    kappa = result.indices.filter(target="theta", index="kappa")["estimate"].item()
    assert kappa == pytest.approx((table.trace() - chance) / (1 - chance), abs=0.01)


def test_clusters_widen_the_intervals_of_levels_as_their_totals_say():
    form = Form.drawn(12, guess=0)
    rng = np.random.default_rng(4)
    school = np.arange(1200) // 30
    responses = form.responses(0.8 * rng.normal(size=40)[school] + 0.6 * rng.normal(size=1200), rng)
    model = gdmkit.scale(form.model(), mean=50, sd=10, performance="Pass=55")
    result = model.score(responses.with_columns(school=school), psu="school", cui=False)
    means = result.examinees["theta_performance_probability"].to_numpy().reshape(40, 30).mean(axis=1)
    errors = result.indices.filter(index="accuracy")["se"]
    np.testing.assert_allclose(errors, [means.std(ddof=1) / 40**0.5] * 2, rtol=1e-6)
