"""Latent regression on PISA 2009, against TAM, mirt and poLCA, and errors that were recomputed plainly."""

import gdmkit
import numpy as np
import polars as pl
import pytest

TERMS = ["female", "hisei", "migra"]
OPTIONS = {"covariate": TERMS, "items": "M192Q01:M603Q02", "cui": False}


@pytest.fixture(scope="module")
def pisa(shared):
    def reference(name):
        return pl.read_csv(shared / "reference" / "more" / f"pisamath_{name}.csv")

    return shared / "data" / "pisamath" / "responses.csv", reference


def assert_matches(table, expected, error):
    """The coefficients within 0.002, and their errors within 3%."""
    rows = expected.filter(parameter="beta").drop_nulls(error).join(table, "term", suffix="_found")
    assert set(TERMS) <= set(rows["term"])
    np.testing.assert_allclose(rows["estimate_found"], rows["estimate"], atol=0.002)
    np.testing.assert_allclose(rows["se_found"], rows[error], rtol=0.03)


@pytest.mark.parametrize("model", ["rasch", "2pl"])
def test_a_trait(pisa, model):
    responses, reference = pisa
    expected, target = reference(f"regression_{model}"), reference("regression_fits").filter(fit=model)
    for error, options in (("se", {"se_method": "observed"}), ("se_school", {"psu": "idschool"})):
        fit = gdmkit.fit(responses, model=model, **OPTIONS, **options)
        assert fit.summary.log_likelihood == pytest.approx(target["plain_log_likelihood"].item(), abs=0.01)
        assert fit.summary.parameters == target["parameters"].item()
        assert_matches(fit.regression, expected, error)
        assert fit.regression.filter(term="constant").select("estimate", "se").row(0) == (0, None)
        variance = fit.regression.filter(term="residual_sd")["estimate"].item() ** 2
        assert variance == pytest.approx(expected.filter(parameter="variance")["estimate"].item(), abs=0.002)
        intercepts, found = (table.filter(parameter="intercept") for table in (expected, fit.items))
        np.testing.assert_allclose(found["estimate"], intercepts["estimate"], atol=0.002)
        np.testing.assert_allclose(found["se"], intercepts[error], rtol=0.03)


def test_frozen_items(pisa):
    responses, reference = pisa
    expected = reference("regression_fixed_items")
    items = expected.filter(pl.col("parameter").is_in(["slope", "intercept"]))
    model = gdmkit.build(
        items.pivot("parameter", index="term", values="estimate").rename({"term": "item"}), model="2pl"
    )
    found = gdmkit.survey(model, responses, covariate=TERMS, psu="idschool")
    assert found.summary["log_likelihood"] == pytest.approx(-3706.293453, abs=0.01)
    assert_matches(found.regression, expected, "se_school")

    options = {"anchor": model, "keep_drifted": True, "se_method": "observed", "scoring_prior": "covariates"}
    fit = gdmkit.fit(responses, **OPTIONS, **options)
    assert_matches(fit.regression.with_columns(pl.col("se")), expected, "se")
    scores = reference("regression_eap")
    rows = fit.examinees[scores["id"] - 1]
    np.testing.assert_allclose(rows["theta_mean"], scores["eap"], atol=0.001)
    np.testing.assert_allclose(rows["theta_sd"], scores["eap_se"], atol=0.001)


def test_one_skill(pisa):
    responses, reference = pisa
    expected = reference("skill_regression")
    q = expected.filter(parameter="guess").select(item="term", math=1)
    fit = gdmkit.fit(responses, q, model="dina", se_method="cross-products", **OPTIONS)
    assert fit.summary.log_likelihood == pytest.approx(-3740.574306, abs=0.01)
    assert fit.summary.parameters == 26
    assert_matches(fit.regression, expected, "se")
