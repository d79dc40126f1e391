"""`--covariate`: the estimates against plain sums, the rules on the columns, and every command."""

import json
import pickle
from itertools import product

import gdmkit
import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy.special import expit

from tests.support import covariates as drawn

BOTH = ["ses", "girl"]
QUICK = {"cui": False, "starts": 1}
ROUGH = QUICK | {"se": False}


def codes(result):
    return {finding.code: finding for finding in result.summary.findings}


def estimates(fit):
    return dict(fit.regression.select("term", "estimate").iter_rows())


@pytest.fixture(scope="module")
def one_trait():
    table, q = drawn.traits(1, 600)
    return table, q, gdmkit.fit(table, q, model="rasch", covariate=BOTH, tolerance=1e-7)


@pytest.fixture(scope="module")
def two_skills():
    table, q = drawn.skills(2, 600)
    table = table.with_columns(weight=1 + pl.col("id") % 3)
    options = {"model": "dina", "covariate": BOTH, "group": "region", "weight": "weight", "tolerance": 1e-8}
    return table, q, gdmkit.fit(table, q, **options, starts=1)


def test_two_traits_in_two_groups_match_plain_sums():
    table, q = drawn.traits(3, 300, dimensions=2, items=8)
    table = table.with_columns(weight=1 + pl.col("id") % 3)
    options = {"group": "region", "weight": "weight", "levels": "-5:5:15", "tolerance": 1e-8}
    fit = gdmkit.fit(table, q, model="rasch", covariate=BOTH, **options, **QUICK)
    grid = np.array(list(product(*fit.summary.settings["levels"].values())))
    scores, z = table.select(q["item"].to_list()).to_numpy(), table[BOTH].to_numpy()
    south = (table["region"] == "south").to_numpy().astype(int)

    def function(x):
        intercepts, effects, means, spreads = x[:8], x[8:12].reshape(2, 2), x[12:14], x[14:].reshape(2, 3)
        a, b = np.moveaxis(grid - (z @ effects.T + np.outer(south, means))[:, None], 2, 0)
        first, second, correlation = spreads[south].T[..., None]
        a, b = a / first, b / second
        log_priors = -(a * a - 2 * correlation * a * b + b * b) / (2 - 2 * correlation**2)
        return drawn.log_likelihoods(scores, expit(grid[:, np.arange(8) % 2] + intercepts), log_priors)

    rows = [
        fit.items.filter(parameter="intercept"),
        fit.regression.filter(pl.col("term").is_in(BOTH)),
        fit.regression.filter(term="region=south"),
        fit.structure.filter(pl.col("parameter").str.contains("^(sd|correlation)")),
    ]
    found = pl.concat(part.select("estimate", "se") for part in rows)
    weights = table["weight"].to_numpy() / 2
    assert weights @ function(found["estimate"].to_numpy()) == pytest.approx(
        fit.summary.log_likelihood, abs=1e-4
    )
    gradient, covariance = drawn.sandwich(function, found["estimate"].to_numpy(), weights)
    # The reference group's mean is free in these sums but for the grid's ends.
    assert np.abs(gradient * np.sqrt(covariance.diagonal())).max() < 0.01
    np.testing.assert_allclose(found["se"], np.sqrt(covariance.diagonal()), rtol=0.01)


def test_two_skills_in_two_groups_match_plain_sums(two_skills):
    table, q, fit = two_skills
    scores, z = table.select(q["item"].to_list()).to_numpy(), table[BOTH].to_numpy()
    south, weights = (table["region"] == "south").to_numpy().astype(int), table["weight"].to_numpy() / 2
    regression = fit.model._compiled.description.regression
    centres = [term.centre for term in regression.terms]
    shares = np.array([group.probabilities for group in regression.distributions.values()])

    def log_priors(x, z, south):
        logits = np.column_stack([np.zeros(2), x[24:].reshape(2, 3)])
        return logits[south] + (z - centres) @ x[20:24].reshape(2, 2).T @ drawn.PROFILES.T

    def function(x):
        guess, slip = x[:20].reshape(10, 2).T
        chances = np.where(drawn.PROFILES[:, np.arange(10) % 2], 1 - slip, guess)
        return drawn.log_likelihoods(scores, chances, log_priors(x, z, south))

    found = pl.concat(
        part.select("estimate", "se")
        for part in (fit.items, fit.regression.filter(pl.col("term").is_in(BOTH)))
    )
    x = np.append(found["estimate"], np.log(shares[:, 1:] / shares[:, :1]))
    assert weights @ function(x) == pytest.approx(fit.summary.log_likelihood, abs=1e-4)
    gradient, covariance = drawn.sandwich(function, x, weights)
    assert np.abs(gradient).max() < 1e-3
    np.testing.assert_allclose(found["se"], np.sqrt(covariance.diagonal())[:24], rtol=2e-3)

    def constants(x):
        """The first skill's log odds at the origin in the north, and the south's difference."""
        priors = np.exp(log_priors(x, np.zeros((2, 2)), [0, 1]))
        odds = np.log(priors[:, 2:].sum(axis=1) / priors[:, :2].sum(axis=1))
        return np.array([odds[0], odds[1] - odds[0]])

    slopes = np.column_stack([constants(x + h) - constants(x - h) for h in 1e-6 * np.eye(len(x))]) / 2e-6
    rows = fit.regression.filter(pl.col("term").is_in(["constant", "region=south"]), skill="a")
    np.testing.assert_allclose(rows["estimate"], constants(x), atol=1e-6)
    np.testing.assert_allclose(rows["se"], np.sqrt((slopes @ covariance @ slopes.T).diagonal()), rtol=2e-3)
    # The rates are those of the population, and not of an examinee at the covariates' means.
    priors = np.exp(log_priors(x, z, south))
    rates = weights @ (priors / priors.sum(axis=1, keepdims=True)) @ drawn.PROFILES / weights.sum()
    np.testing.assert_allclose(fit.skills.filter(group="all", level=1)["proportion"], rates, atol=1e-6)


def test_covariates_enter_a_result_only_if_asked(two_skills, tmp_path):
    table, _, fit = two_skills
    fit.write(tmp_path)
    twins = table.head(1)[[0, 0]].with_columns(id=pl.Series([1, 2]), ses=pl.Series([-2.0, 3.0]))
    plain = gdmkit.score(tmp_path, twins.drop(BOTH), cui=False).examinees
    assert plain["a_probability"].n_unique() == 1
    assert plain["a_probability"][0] == pytest.approx(fit.examinees["a_probability"][0], abs=1e-12)
    asked = gdmkit.score(tmp_path, twins, scoring_prior="covariates")
    assert (
        asked.examinees["a_probability"][0] < plain["a_probability"][0] < asked.examinees["a_probability"][1]
    )
    assert "covariate_priors" in codes(asked)
    blank = gdmkit.score(tmp_path, twins.with_columns(ses=None), scoring_prior="covariates")
    assert "'ses' (2)" in codes(blank)["covariate_unknown"].text
    with pytest.raises(gdmkit.InputError, match="holds text"):
        gdmkit.score(tmp_path, twins.with_columns(ses=pl.lit("low")), scoring_prior="covariates")
    whole = gdmkit.score(tmp_path, table, scoring_prior="covariates", psu="school")
    assert whole.summary.log_likelihood == pytest.approx(fit.summary.log_likelihood, abs=1e-6)
    assert set(whole.indices["method"]) == {"wang", "johnson-sinharay"}


def test_a_model_that_scores_with_covariates(two_skills, tmp_path):
    table, q, _ = two_skills
    fit = gdmkit.fit(
        table, q, model="dina", covariate=BOTH, scoring_prior="covariates", starts=1, out=tmp_path
    )
    assert_frame_equal(gdmkit.score(tmp_path, table).examinees, fit.examinees)
    assert_frame_equal(pickle.loads(pickle.dumps(fit)).scan_examinees().collect(), fit.examinees)
    assert fit.indices.filter(index="accuracy")["se"].is_between(0.001, 0.05).all()
    for refusing in (fit.model.scorer, lambda: gdmkit.plan(fit.model)):
        with pytest.raises(gdmkit.InputError, match="--scoring-prior covariates"):
            refusing()
    assert len(gdmkit.plan(fit.model, scoring_prior="group").indices)
    assert "covariates_averaged" in [
        finding.code for finding in gdmkit.diagnose(fit, table, irt=False).model_fit.findings
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"covariate": BOTH, "classes": 2}, "latent classes"),
        ({"covariate": BOTH, "structure": "saturated"}, "normal trait"),
        ({"covariate": "i1"}, "is an item"),
        ({"covariate": "sex"}, "--covariate names 'sex'"),
        ({"covariate": "name"}, "more than 500 different values"),
        ({"covariate": "stray"}, "row 8: --covariate 'stray' holds text among its numbers"),
        ({"covariate": "endless"}, "finite number"),
        ({"scoring_prior": "covariates"}, "needs a model with covariates"),
        (
            {"covariate": BOTH, "scoring_prior": "covariates", "estimator": "map"},
            "cannot take --estimator map",
        ),
    ],
)
def test_what_cannot_be_fitted_is_refused(one_trait, options, message):
    table, q, _ = one_trait
    table = table.with_columns(
        name=pl.format("pupil {}", "id"),
        stray=pl.col("ses").cast(pl.String).replace(str(table["ses"][7]), "refused"),
        endless=pl.col("ses") / pl.col("id"),
    )
    with pytest.raises(gdmkit.InputError, match=message) as error:
        gdmkit.fit(table, q, model="rasch", **options)
    assert "pupil" not in str(error.value)


def test_coefficients_are_in_the_covariates_own_units(one_trait):
    table, q, fit = one_trait
    changed = table.with_columns(ses=pl.col("ses") * 1000 + 2e9, girl=pl.col("girl") == 0)
    other = gdmkit.fit(changed, q, model="rasch", covariate=BOTH, tolerance=1e-7, **QUICK)
    assert other.summary.log_likelihood == pytest.approx(fit.summary.log_likelihood, abs=1e-3)
    before, after = (result.regression.filter(pl.col("term").is_in(BOTH)) for result in (fit, other))
    np.testing.assert_allclose(after["estimate"] * pl.Series([1000, -1]), before["estimate"], atol=1e-5)
    np.testing.assert_allclose(after["se"] * pl.Series([1000, 1]), before["se"], rtol=1e-3)
    assert codes(other)["covariate_origin"].subjects == ("ses",)
    mean = fit.structure.filter(parameter="population_mean_a")["estimate"].item()
    assert mean == pytest.approx(
        table[BOTH].to_numpy().mean(axis=0) @ before["estimate"].to_numpy(), abs=1e-3
    )


def test_a_missing_code_is_a_blank_unless_it_could_be_one_of_the_numbers(one_trait):
    table, q, _ = one_trait
    row = pl.col("id")
    table = table.with_columns(grade=7 + row % 3, books=row % 5)
    blank = table.with_columns(pl.when(row % 7 > 0).then("ses"), pl.when(row % 11 > 0).then("books"))
    coded = blank.with_columns(pl.col("ses").fill_null(99), pl.col("books").fill_null(-1))
    options = {"model": "rasch", "covariate": "ses,grade,books", "scoring_prior": "covariates"} | ROUGH
    expected = gdmkit.fit(blank, q, **options)
    fit = gdmkit.fit(coded, q, missing=[99, 9, -1], **options)
    assert_frame_equal(fit.regression, expected.regression)
    assert codes(fit)["covariate_missing"] == codes(expected)["covariate_missing"]
    assert codes(fit)["covariate_code"].subjects == ("grade",)
    assert_frame_equal(gdmkit.score(fit, coded).examinees, expected.examinees)


def test_an_anchored_regression_is_on_the_anchors_scale_and_has_a_report(one_trait, tmp_path):
    table, q, base = one_trait
    anchor = gdmkit.scale(base, mean=500, sd=100)
    options = {"covariate": BOTH, "scoring_prior": "covariates", "tolerance": 1e-7} | QUICK
    fit = gdmkit.fit(table, q, anchor=anchor, out=tmp_path, **options)
    np.testing.assert_allclose(fit.regression["estimate"], base.regression["estimate"], atol=1e-3)
    # The link adds the error of the items, which holding them took away.
    np.testing.assert_allclose(fit.regression["se"][1:3], base.regression["se"][1:3], rtol=0.05)
    assert fit.regression["se"][0] > base.regression["se"][1]
    assert "scored with their own covariates" in gdmkit.report(tmp_path).read_text()


def test_factors_and_blanks_are_the_indicators_that_one_would_make(one_trait, tmp_path):
    table, q, _ = one_trait
    kind = pl.Series(["mid", "low", "high", None, "low", "mid"] * 100).scatter(
        [0, 1, 2], ["Ann Lee", "x", "x"]
    )
    table = table.with_columns(kind=kind, ses=pl.when(pl.col("id") % 9 > 0).then("ses"))
    by_hand = table.with_columns(
        pl.col("ses").fill_null(pl.col("ses").mean()),
        no_ses=pl.col("ses").is_null(),
        low=pl.col("kind").eq_missing("low"),
        mid=pl.col("kind").eq_missing("mid"),
        other=pl.col("kind").is_in(["Ann Lee", "x"]).fill_null(False),
        no_kind=pl.col("kind").is_null(),
    )
    options = {"model": "rasch", "tolerance": 1e-7} | ROUGH
    expected = gdmkit.fit(by_hand, q, covariate=["ses", "no_ses:no_kind"], **options)
    table.write_csv(tmp_path / "r.csv", null_value="NA", separator=";", decimal_comma=True)
    fit = gdmkit.fit(tmp_path / "r.csv", q, covariate="ses,kind", out=tmp_path / "out", **options)
    names = ["ses", "ses=(missing)", "kind=low", "kind=mid", "kind=(other)", "kind=(missing)"]
    assert list(estimates(fit)) == ["constant", *names, "residual_sd"]
    np.testing.assert_allclose(fit.regression["estimate"], expected.regression["estimate"], atol=1e-5)
    assert "'ses' (67), 'kind' (100)" in codes(fit)["covariate_missing"].text
    # Three examinees have the rare levels.
    assert estimates(fit)["kind=(other)"] is None
    stored = json.loads((tmp_path / "out/model.json").read_text())["regression"]["terms"][4]
    assert (stored["coefficients"], stored["centre"]) == ([0], 0)
    assert not any("Ann Lee" in path.read_text() for path in (tmp_path / "out").iterdir())

    long = table.unpivot(
        q["item"].to_list(), index=["id", "ses", "kind"], variable_name="item", value_name="score"
    )
    stacked = gdmkit.fit(long, q, long=True, covariate="ses,kind", **options)
    np.testing.assert_allclose(stacked.regression["estimate"], fit.regression["estimate"], atol=1e-5)


def test_constant_and_collinear_covariates_are_dropped_and_named(one_trait):
    table, q, _ = one_trait
    table = table.with_columns(
        year=2024, both=(pl.col("ses") - pl.col("girl") / 3).round(3), south=pl.col("region") == "south"
    )
    options = {"model": "rasch", "group": "region"} | ROUGH
    fit = gdmkit.fit(table, q, covariate=["year", *BOTH, "both", "south"], **options)
    dropped = [finding.subjects for finding in fit.summary.findings if finding.code == "covariate_dropped"]
    assert dropped == [("year",), ("both", "south")]
    assert_frame_equal(fit.regression, gdmkit.fit(table, q, covariate=BOTH, **options).regression)
    assert gdmkit.fit(table, q, covariate="year", **options).regression is None


def test_a_term_of_one_school_has_no_error(one_trait):
    table, _, fit = one_trait
    table = table.with_columns(pilot=pl.col("school") == 3)
    for options in ({"psu": "school"}, {"zone": "school"}):
        found = gdmkit.survey(fit, table, covariate=["ses", "pilot"], **options)
        assert found.regression.filter(pl.col("se").is_null())["term"].to_list() == ["pilot"]
        assert "term_in_one_psu" in [finding["code"] for finding in found.summary["findings"]]


def test_frequencies_booklets_and_threads(one_trait):
    table, q, _ = one_trait
    odd = pl.col("id") % 2 == 1
    table = table.with_columns(pl.when(odd).then("i1"), pl.when(~odd).then("i2"), count=1 + pl.col("id") % 2)
    options = {"model": "2pl", "covariate": BOTH, "tolerance": 1e-7} | QUICK
    fit = gdmkit.fit(table, q, frequency="count", threads=1, **options)
    assert_frame_equal(
        gdmkit.fit(table, q, frequency="count", threads=3, **options).regression,
        fit.regression,
        check_exact=True,
    )
    repeated = gdmkit.fit(pl.concat([table, table.filter(odd)]).drop("id"), q, **options)
    assert_frame_equal(repeated.regression, fit.regression, abs_tol=1e-4)


def test_the_bootstrap_agrees_with_the_sandwich(one_trait):
    table, q, fit = one_trait
    booted = gdmkit.fit(table, q, model="rasch", covariate=BOTH, bootstrap=40, **QUICK)
    for name in ("regression", "structure", "items"):
        np.testing.assert_allclose(getattr(booted, name)["se"], getattr(fit, name)["se"], rtol=0.4)


def test_the_other_commands(one_trait, tmp_path):
    table, q, fit = one_trait
    options = {"model": "rasch", "covariate": BOTH}
    plain = gdmkit.fit(table, q, model="rasch", **ROUGH)
    test = gdmkit.compare([plain, fit]).tests.row(0, named=True)
    assert test["df"] == 2
    assert test["statistic"] == pytest.approx(2 * (fit.summary.log_likelihood - plain.summary.log_likelihood))
    assert gdmkit.check(table, q, **options).summary.parameters == fit.summary.parameters
    held_out = [
        gdmkit.cross_validate(table, q, model="rasch", folds=2, covariate=c).log_penalty for c in ([], BOTH)
    ]
    assert held_out[1] > held_out[0]
    with pytest.raises(gdmkit.InputError, match="select cannot take --covariate"):
        gdmkit.select(table, q, covariate=BOTH)
    truth = fit.model.simulate(4000).truth["a"]
    spread = fit.structure.filter(parameter="population_sd_a")["estimate"].item()
    assert truth.std() == pytest.approx(spread, rel=0.05)

    linked = gdmkit.link(fit.model, plain.model)
    scores = [
        gdmkit.score(model, table, scoring_prior="covariates").examinees["a_mean"]
        for model in (fit, linked.model)
    ]
    np.testing.assert_allclose(
        scores[1], linked.summary.slope * scores[0] + linked.summary.intercept, atol=1e-6
    )

    fit.write(tmp_path)
    gdmkit.survey(tmp_path, table, zone="school", out=tmp_path)
    assert_frame_equal(pl.read_csv(tmp_path / "regression.csv"), fit.regression, abs_tol=1e-5)
    replicated = pl.read_csv(tmp_path / "survey_regression.csv")
    np.testing.assert_allclose(replicated["estimate"], fit.regression["estimate"], atol=1e-4)
    np.testing.assert_allclose(replicated["se"], fit.regression["se"], rtol=0.35)
    page = gdmkit.report(tmp_path).read_text()
    assert "What goes with the results" in page and "residual_sd" in page


def test_the_anchors_error_reaches_the_constant(one_trait):
    _, q, base = one_trait
    table, _ = drawn.traits(9, 600)
    options = {"anchor": base.model, "release": "i12", "keep_drifted": True, "covariate": BOTH}
    fit = gdmkit.fit(table, q, **options, **QUICK)
    link = fit.structure.filter(parameter="mean_a").row(0, named=True)
    constant = fit.regression.filter(term="constant").row(0, named=True)
    assert 0 < link["link_se"] < constant["se"] == pytest.approx(link["se"])
    assert constant["upper"] - constant["estimate"] == pytest.approx(1.96 * constant["se"], rel=0.01)
