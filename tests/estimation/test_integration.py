"""The default grid of a trait becomes as fine and as wide as the test and the examinees need."""

import gdmkit
import numpy as np
import polars as pl
import pytest

from tests.support.plain_models import estimates, expit, fit


def codes(result):
    return {finding.code for finding in result.summary.findings}


def grid(result):
    return list(result.summary.settings["levels"].values())


def scales(traits, items, examinees, slope=1.5, gap=0.5, deviation=1):
    """Responses of two groups to a scale for each trait, and the Q-matrix. The traits correlate .7."""
    rng = np.random.default_rng(1)
    group = np.arange(examinees) % 2
    covariance = deviation**2 * (0.7 + 0.3 * np.eye(traits))
    theta = rng.multivariate_normal(np.zeros(traits), covariance, examinees) + gap * group[:, None]
    chances = expit(slope * (theta[..., None] - np.linspace(-1.5, 1.5, items))).reshape(examinees, -1)
    names = [f"i{j}" for j in range(traits * items)]
    responses = pl.DataFrame((rng.random(chances.shape) < chances).astype(int), names, orient="row")
    columns = np.repeat(np.eye(traits, dtype=int), items, axis=1)
    return responses.with_columns(group=group), pl.DataFrame({"item": names} | dict(zip("ABCDEFGH", columns)))  # noqa: B905


def test_a_built_model_of_2000_items_gives_the_posterior_sd():
    names = [f"i{j}" for j in range(2000)]
    items = pl.DataFrame({"item": names, "b": 0.0})
    responses = pl.DataFrame([[j % 2 for j in range(2000)]], names, orient="row")
    scores = gdmkit.build(items, model="rasch").score(responses)
    assert scores.examinees["theta_sd"].item() == pytest.approx(501**-0.5, rel=0.002)
    assert "coarse_grid" not in codes(scores)


def test_a_saved_grid_that_is_too_coarse_is_named_for_the_responses_that_need_more():
    names = [f"i{j}" for j in range(600)]
    model = gdmkit.build(pl.DataFrame({"item": names, "b": 0.0}), model="rasch", levels="-6:6:61")
    responses = pl.DataFrame([[j % 2 for j in range(600)]], names, orient="row")
    assert "coarse_grid" in codes(model.score(responses))
    assert "coarse_grid" not in codes(model.score(responses[:, :50]))


@pytest.fixture(scope="module")
def two_traits():
    responses, q = scales(2, 60, 600, slope=2)
    return responses, q, fit(responses, q, model="2pl", group="group")


def test_a_refined_fit_is_that_of_a_very_fine_grid(two_traits):
    responses, q, refined = two_traits
    exact = fit(responses, q, model="2pl", group="group", levels="-5:5:81")
    coarse = fit(responses, q, model="2pl", group="group", levels="-5:5:21")
    assert "coarse_grid" in codes(coarse) - codes(refined) - codes(exact)
    assert len(grid(coarse)[0]) == 21 < len(grid(refined)[0])

    def gap(result):
        return (result.examinees["A_sd"] / exact.examinees["A_sd"] - 1).abs().max()

    assert gap(refined) < 0.01 < 0.2 < gap(coarse)
    assert refined.structure["estimate"].to_numpy() == pytest.approx(exact.structure["estimate"], abs=0.005)


def test_scoring_repeats_a_refined_fit_whatever_the_other_rows(two_traits):
    responses, _, refined = two_traits
    scores = refined.model.score(responses)
    assert scores.examinees.equals(refined.examinees)
    assert scores.summary.log_likelihood == pytest.approx(refined.summary.log_likelihood, rel=1e-12)
    alone = refined.model.score(responses[:1]).examinees
    assert alone["A_mean"][0] == pytest.approx(refined.examinees["A_mean"][0], abs=1e-10)


def test_fits_on_different_refined_grids_are_compared(two_traits):
    responses, q, refined = two_traits
    rasch = fit(responses, q, model="rasch", group="group")
    assert grid(rasch) != grid(refined)
    assert gdmkit.compare(rasch, refined).tests.select("df", "reason").row(0) == (118, None)


def test_a_grid_is_widened_for_a_wide_trait():
    responses, _ = scales(1, 30, 2000, slope=1, gap=3, deviation=2.5)
    widened = fit(responses, model="rasch", group="group")
    exact = fit(responses, model="rasch", group="group", levels="-20:20:201")
    assert "narrow_grid" in codes(fit(responses, model="rasch", group="group", levels="-6:6:61")) - codes(
        widened
    )
    for parameter in ("mean_theta", "sd_theta"):
        assert estimates(widened, parameter) == pytest.approx(estimates(exact, parameter), abs=0.01)


def test_an_ordinary_test_keeps_the_default_grid():
    responses, _ = scales(1, 40, 500)
    assert grid(fit(responses, model="2pl", group="group")) == [pytest.approx(np.linspace(-6, 6, 61))]


def test_traits_that_no_grid_can_integrate_are_refused():
    _, q = scales(7, 30, 2)
    items = q.select("item", intercept=0.0)
    with pytest.raises(gdmkit.InputError, match=r"too precisely for any grid.*two at a time"):
        gdmkit.build(items, q=q, model="rasch")
