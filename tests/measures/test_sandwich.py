"""The default errors: against a numerical Hessian, at bounds, in clusters, and in large runs."""

from itertools import product

import gdmkit
import numpy as np
import polars as pl
import pytest
from gdmkit.commands import fit_errors
from gdmkit.design.model_file import read_model
from gdmkit.measures.standard_errors import directions, sums
from gdmkit.measures.standard_errors.stored import stored_covariance
from polars.testing import assert_frame_equal
from scipy.special import expit, softmax

from tests.support.plain_models import without_difficulties

Q = np.array([[1, 0], [0, 1], [1, 1]] * 3)
NAMES = [f"i{j}" for j in range(len(Q))]
Q_FRAME = pl.DataFrame({"item": NAMES, "A": Q[:, 0], "B": Q[:, 1]})
PROFILES = np.array(list(product((0, 1), repeat=2)))
ABLE = (Q.sum(axis=1) == PROFILES @ Q.T).astype(float)


def schools(seed=0, count=60, size=20):
    """DINA responses in schools that differ, of two groups that share every school."""
    rng = np.random.default_rng(seed)
    priors = rng.dirichlet([3, 1.5, 1.5, 3], count)
    profiles = np.concatenate([rng.choice(4, size, p=prior) for prior in priors])
    scores = rng.random((len(profiles), len(Q))) < 0.2 + 0.62 * ABLE[profiles]
    return pl.DataFrame(scores.astype(int), NAMES, orient="row").with_columns(
        school=np.arange(len(profiles)) // size,
        group=rng.choice(["x", "y"], len(profiles)),
        weight=rng.lognormal(0, 0.4, len(profiles)),
    )


def fitted(responses, **options):
    return gdmkit.fit(responses, Q_FRAME, **{"model": "dina", "starts": 1, "cui": False} | options)


def derivatives(function, point, step=1e-5):
    steps = step * np.eye(len(point))
    return np.stack([function(point + h) - function(point - h) for h in steps], axis=-1) / (2 * step)


def numerical(log_likelihoods, point, weights, clusters=None):
    """The inverse of the observed information, and the sandwich."""
    bread = np.linalg.inv(-derivatives(lambda at: weights @ derivatives(log_likelihoods, at), point, 1e-4))
    totals = derivatives(log_likelihoods, point) * weights[:, None]
    factor = 1
    if clusters is not None:
        totals = np.array([totals[clusters == cluster].sum(axis=0) for cluster in np.unique(clusters)])
        factor = len(totals) / (len(totals) - 1)
    return bread, factor * bread @ totals.T @ totals @ bread


def likelihoods(scores, success):
    return np.exp(scores @ np.log(success).T + (1 - scores) @ np.log(1 - success).T)


def dina(responses, fit):
    """The examinees' log-likelihoods in guess, slip and the groups' log odds; and the estimate."""
    scores = responses.select(NAMES).to_numpy()
    groups = (responses["group"] == "y").to_numpy().astype(int)

    def log_likelihoods(point):
        guess, slip = point[:-6].reshape(-1, 2).T
        priors = softmax(np.c_[[0, 0], point[-6:].reshape(2, 3)], axis=1)
        return np.log((likelihoods(scores, np.where(ABLE, 1 - slip, guess)) * priors[groups]).sum(axis=1))

    priors = fit.profiles.filter(pl.col("group") != "all")["probability"].to_numpy().reshape(2, 4)
    return log_likelihoods, np.r_[fit.items["estimate"], np.log(priors[:, 1:] / priors[:, :1]).ravel()]


@pytest.mark.parametrize(
    ("options", "method"),
    [
        ({}, "sandwich,"),
        ({"se_method": "observed"}, "observed information,"),
        ({"weight": "weight"}, "sandwich,"),
        ({"weight": "weight", "psu": "school"}, "sandwich over 60 PSUs,"),
    ],
)
def test_the_errors_are_those_of_a_numerical_hessian(options, method):
    responses = schools()
    fit = fitted(responses, group="group", tolerance=1e-8, **options)
    assert fit.summary.standard_errors.startswith(method)
    weights = responses["weight"].to_numpy() if "weight" in options else np.ones(len(responses))
    log_likelihoods, point = dina(responses, fit)
    clusters = responses["school"].to_numpy() if "psu" in options else None
    covariance = numerical(log_likelihoods, point, weights, clusters)["se_method" not in options]
    assert fit.items["se"].to_numpy() == pytest.approx(np.sqrt(covariance.diagonal()[:-6]), rel=2e-3)
    slopes = derivatives(lambda at: softmax(np.r_[0, at[-3:]]) @ PROFILES, point)
    rates = fit.skills.filter(group="y", level=1)["se"].to_numpy()
    assert rates == pytest.approx(np.sqrt((slopes @ covariance @ slopes.T).diagonal()), rel=2e-3)


def traits(examinees, items=8, seed=1):
    rng = np.random.default_rng(seed)
    groups = rng.integers(2, size=examinees)
    logits = rng.normal(0.5 * groups)[:, None] * 1.3 + np.linspace(-1, 1, items)
    scores = (rng.random(logits.shape) < expit(logits)).astype(int)
    return scores, groups, pl.DataFrame(scores, orient="row").with_columns(group=groups)


def test_a_normal_trait_has_the_errors_of_a_numerical_hessian():
    scores, groups, responses = traits(600, items=6)
    fit = gdmkit.fit(responses, model="2pl", group="group", levels="-5:5:21", starts=1, tolerance=1e-8)
    grid = np.linspace(-5, 5, 21)

    def log_likelihoods(point):
        intercepts, slopes = point[:-2].reshape(-1, 2).T
        priors = softmax(-(np.array([grid, (grid - point[-2]) / point[-1]]) ** 2) / 2, axis=1)
        success = expit(intercepts + np.outer(grid, slopes))
        return np.log((likelihoods(scores, success) * priors[groups]).sum(axis=1))

    free = fit.structure.filter(group="1")
    items = without_difficulties(fit.items)
    point = np.r_[items["estimate"], free["estimate"]]
    _, covariance = numerical(log_likelihoods, point, np.ones(600))
    assert np.r_[items["se"], free["se"]] == pytest.approx(np.sqrt(covariance.diagonal()), rel=5e-3)
    slopes = derivatives(lambda at: -at[:-2:2] / at[1:-2:2], point)
    of_difficulties = np.sqrt((slopes @ covariance @ slopes.T).diagonal())
    assert fit.items.filter(parameter="b")["se"].to_numpy() == pytest.approx(of_difficulties, rel=5e-3)


def test_the_mastery_rates_of_ecpe_have_the_bootstrap_s_errors(data):
    """The figures are those of `--bootstrap 500`. The cross-products give .015, .028 and .012."""
    fit = gdmkit.fit(*data("ecpe"), starts=1, cui=False)
    assert fit.skills.filter(level=1)["se"].to_list() == pytest.approx([0.0254, 0.0351, 0.0218], rel=0.15)


def test_an_estimate_at_a_bound_has_an_error_that_reaches_inside():
    responses = schools(count=150)
    bounded, free = (fitted(responses, model="gdina", monotone=monotone) for monotone in (True, False))
    assert (bounded.items["estimate"].abs() < 1e-9).any()
    assert (bounded.items["se"] / free.items["se"]).is_between(0.7, 1.3).all(ignore_nulls=False)
    assert not [finding for finding in bounded.summary.findings if finding.code == "empty_errors"]


def test_a_prior_counts_as_data():
    responses = schools(count=5)
    plain, held = (fitted(responses, model="llm", prior=prior).items["se"] for prior in (0.01, 20))
    assert (held < plain.fill_null(np.inf)).all(ignore_nulls=False)


def test_a_function_of_the_parameters_has_a_covariance(monkeypatch):
    kept = []
    standard_errors = fit_errors.standard_errors
    monkeypatch.setattr(
        fit_errors, "standard_errors", lambda *a, **k: kept.append(standard_errors(*a, **k)) or kept[0]
    )
    fit = fitted(schools())
    first = len(fit.items)
    of_rates = kept[0].covariance.of_function(lambda p: p @ PROFILES, range(first + 1, first + 5))
    assert np.sqrt(of_rates.diagonal()) == pytest.approx(fit.skills.filter(level=1)["se"].to_numpy())
    guess_and_slip = kept[0].covariance.of_parameters([0, 1])
    of_sum = kept[0].covariance.of_function(lambda values: values.sum(keepdims=True), [0, 1])
    assert of_sum.item() == pytest.approx(guess_and_slip.sum())


def test_the_model_file_keeps_the_error_that_items_share(tmp_path):
    """The mean intercept errs by the sample's mean ability, however many items there are."""
    fits = [
        gdmkit.fit(traits(400, 20, seed)[2].drop("group"), model="2pl", starts=1, se=seed == 0)
        for seed in range(40)
    ]
    fits[0].model.save(tmp_path / "model.json")
    covariance = stored_covariance(read_model(tmp_path / "model.json").description.items)
    assert np.sqrt(covariance.diagonal()) == pytest.approx(
        without_difficulties(fits[0].items)["se"].to_numpy(), rel=1e-5
    )
    spread = np.std([fit.items.filter(parameter="intercept")["estimate"].mean() for fit in fits], ddof=1)
    intercepts = covariance[::2, ::2]
    assert np.sqrt(intercepts.mean()) == pytest.approx(spread, rel=0.3)
    assert np.sqrt(intercepts.trace()) / 20 < spread / 2


def test_copies_in_one_cluster_add_nothing():
    responses = schools(count=20).with_row_index("row")
    once = fitted(responses, psu="row", cui=True)
    thrice = fitted(pl.concat([responses] * 3), psu="row", cui=True)
    plain = fitted(responses)
    assert once.items["se"].to_numpy() == pytest.approx(
        plain.items["se"].to_numpy() * np.sqrt(400 / 399), rel=1e-4
    )
    assert thrice.items["se"].to_numpy() == pytest.approx(once.items["se"].to_numpy(), rel=1e-3)
    assert thrice.skills["se"].to_numpy() == pytest.approx(once.skills["se"].to_numpy(), rel=1e-3)
    scored = [once.model.score(frame).indices for frame in (responses, pl.concat([responses] * 3))]
    errors = [table.filter(pl.col("method") != "corrected")["se"].to_numpy() for table in scored]
    assert errors[1] == pytest.approx(errors[0], rel=0.01)


def test_the_bootstrap_resamples_the_clusters():
    responses = schools(count=80, size=30)
    plain, sandwich, resampled = (
        fitted(responses, **options)
        for options in ({}, {"psu": "school"}, {"psu": "school", "bootstrap": 60})
    )
    assert resampled.summary.standard_errors == "bootstrap of 60 refits over 80 PSUs"
    assert (sandwich.skills["se"] > 1.4 * plain.skills["se"]).all()
    assert resampled.skills["se"].to_numpy() == pytest.approx(sandwich.skills["se"].to_numpy(), rel=0.25)
    wang = [fit.indices.filter(method="wang")["se"] for fit in (resampled, sandwich)]
    assert (wang[0] / wang[1]).median() == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize("options", [{}, {"bootstrap": 3}])
def test_a_group_that_is_one_cluster_has_no_errors_of_its_own(options):
    fit = fitted(schools(count=8, size=60), group="school", psu="school", **options)
    assert fit.skills.filter(group="3")["se"].is_null().all()
    assert fit.indices.filter(group="3", method="wang")["se"].is_null().all()
    assert (fit.skills.filter(group="all")["se"] > 0.03).all(ignore_nulls=False)
    assert "few_psus" in [finding.code for finding in fit.summary.findings]


def test_a_row_without_its_cluster_is_refused():
    responses = schools(count=5).with_columns(school=pl.when(pl.int_range(pl.len()) != 7).then("school"))
    with pytest.raises(gdmkit.InputError, match="Every row needs its --psu"):
        fitted(responses, psu="school")


def test_threads_and_the_order_of_the_rows_change_no_error():
    responses = schools()
    one = fitted(responses, group="group", cui=True, threads=1)
    two = fitted(responses.reverse(), group="group", cui=True, threads=2)
    assert_frame_equal(one.items, two.items)
    assert_frame_equal(*(fit.indices.filter(pl.col("method") != "corrected") for fit in (one, two)))


def errors_of(fit):
    return np.r_[fit.items["se"], fit.skills["se"]]


def test_products_stand_in_for_many_profiles(monkeypatch, simulated):
    responses, q = simulated("language")
    whole = gdmkit.fit(responses, q, starts=1, cui=False, prior=1)
    monkeypatch.setattr(directions, "MOST_INDICATORS", 0)
    rough = gdmkit.fit(responses, q, starts=1, cui=False, prior=1)
    assert "margins and products" in rough.summary.standard_errors
    assert errors_of(rough) == pytest.approx(errors_of(whole), rel=0.1)


def test_a_sample_stands_in_for_a_large_file_with_a_small_group_and_a_rare_item(monkeypatch):
    _, _, responses = traits(60_000, items=24)
    row = pl.int_range(pl.len())
    responses = responses.with_columns(group=row < 60, column_1=pl.when(row % 8 == 0).then("column_1"))
    options = {"model": "2pl", "group": "group", "levels": "-4:4:15", "starts": 1}
    whole = gdmkit.fit(responses, **options)
    monkeypatch.setattr(sums, "FEWEST_SAMPLED", 1000)
    monkeypatch.setattr(sums, "_SAMPLED_PER_ITEM", 4000)
    rough = gdmkit.fit(responses, **options)
    assert "% of the" in rough.summary.standard_errors
    assert "% of the" not in whole.summary.standard_errors
    assert errors_of(rough) == pytest.approx(errors_of(whole), rel=0.1, nan_ok=True)


def test_a_pool_in_which_each_examinee_answers_a_few_items():
    """The engine gives each of them rows of their own. A response carries an information of about 1 / 6."""
    scores, _, _ = traits(3000, items=120)
    given = np.random.default_rng(2).random(scores.shape).argsort(axis=1) < 15
    fit = gdmkit.fit(np.where(given, scores, np.nan), model="rasch", starts=1, se_method="cross-products")
    intercepts = fit.items.filter(parameter="intercept")
    assert intercepts["se"].to_numpy() == pytest.approx(2.45 / np.sqrt(given.sum(axis=0)), rel=0.2)


def test_a_model_too_large_for_its_matrix_gets_no_errors_rather_than_small_ones(monkeypatch):
    monkeypatch.setattr(sums, "MOST_ITEM_PARAMETERS", 10)
    fit = fitted(schools())
    for table in (fit.items, fit.skills, fit.indices.filter(method="wang")):
        assert table["se"].is_null().all()
    assert "--bootstrap" in next(
        finding.text for finding in fit.summary.findings if finding.code == "no_errors"
    )


@pytest.mark.parametrize("rule", [{}, {"cutoff": 0.7, "indifference": 0.1}, {"rule": "mle"}])
def test_the_indices_errors_are_their_spread_over_fresh_samples(rule):
    rng = np.random.default_rng(3)
    items = Q_FRAME.select("item", guess=rng.uniform(0.1, 0.3, len(Q)), slip=rng.uniform(0.1, 0.3, len(Q)))
    true = gdmkit.build(items, Q_FRAME, model="dina")
    tables = [
        fitted(true.simulate(800, seed).responses, cui=True, se=False, **rule).indices for seed in range(30)
    ]
    ratios = (
        pl.concat(tables)
        .filter(pl.col("method") != "corrected", pl.col("index") != "baseline_accuracy")
        .group_by("target", "index", "method")
        .agg(ratio=pl.col("se").mean() / pl.col("estimate").std())
        .group_by("method")
        .agg(pl.col("ratio").median())
    )
    assert ratios["ratio"].to_list() == pytest.approx([1.05] * 3, abs=0.25)
