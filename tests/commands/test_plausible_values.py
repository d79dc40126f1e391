"""Plausible values that an analyst can pool."""

import gdmkit
import numpy as np
import polars as pl
import pytest
from scipy import stats
from scipy.special import expit

from tests.support import covariates


def rasch(prefix, items=12, **options):
    table = pl.DataFrame(
        {"item": [f"{prefix}{j}" for j in range(items)], "intercept": np.linspace(-1.5, 1.5, items)}
    )
    return gdmkit.build(table, model="rasch", **options)


def answers(model, theta, rng):
    items = model.items.filter(parameter="intercept")
    scores = rng.random((len(theta), len(items))) < expit(theta[:, None] + items["estimate"].to_numpy())
    return pl.DataFrame(scores.astype(int), items["item"].to_list(), orient="row")


def values(survey, skill="theta"):
    return survey.plausible_values.select(f"^{skill}_pv.*$").to_numpy()


@pytest.mark.parametrize("levels", [None, "-4.5:4.5:13"])
def test_a_traits_values_are_continuous_and_keep_its_distribution(levels):
    rng, model = np.random.default_rng(1), rasch("i", levels=levels)
    found = gdmkit.survey(model, answers(model, rng.normal(size=6000), rng), plausible_values=10)
    drawn, (mean, sd) = values(found), found.estimates["estimate"]
    assert len(np.unique(drawn)) == drawn.size
    # Spread evenly over the coarse grid's cells, their SD would be .023 too large.
    assert drawn.std() == pytest.approx(sd, abs=0.01)
    for cut in (-1, 0, 0.01, 0.19, 1.25):
        assert (drawn >= cut).mean() == pytest.approx(stats.norm.sf(cut, mean, sd), abs=0.008)


def test_other_domains_and_sittings_get_other_random_numbers():
    rng, models = np.random.default_rng(2), (rasch("m"), rasch("r"))
    tables = [answers(model, rng.normal(size=4000), rng) for model in (*models, models[0])]
    pairs = zip((*models, models[0]), tables, strict=True)
    first, *others = (values(gdmkit.survey(model, table, plausible_values=2)) for model, table in pairs)
    for other in others:
        assert abs(np.corrcoef(first.ravel(), other.ravel())[0, 1]) < 0.04
    assert (values(gdmkit.survey(models[0], tables[0], plausible_values=2, threads=1)) == first).all()


def test_each_set_has_its_own_draw_of_the_population():
    """Then the variance between the sets is all that the measurement adds to that of a mean."""
    rng, model, examinees = np.random.default_rng(3), rasch("i", 3), 500
    table = answers(model, rng.normal(size=examinees), rng)
    drawn = values(gdmkit.survey(model, table, plausible_values=100))
    pooled = np.sqrt(drawn.var(axis=0, ddof=1).mean() / examinees + drawn.mean(axis=0).var(ddof=1))
    fit = gdmkit.fit(table, anchor=model, keep_drifted=True).structure.filter(parameter="mean_theta")
    assert pooled == pytest.approx(
        np.sqrt(fit["se"].item() ** 2 - (fit["link_se"].item() or 0) ** 2), rel=0.12
    )


def test_the_values_keep_the_covariates_effects():
    table, q = covariates.traits(4, 3000, items=6)
    fit = gdmkit.fit(table, q, model="rasch", se=False, cui=False)
    design = np.column_stack([np.ones(len(table)), table["ses", "girl"].to_numpy()])

    def slopes(survey):
        return np.linalg.lstsq(design, values(survey, "a"))[0].mean(axis=1)[1:]

    found = gdmkit.survey(fit, table, covariate=["ses", "girl"], plausible_values=20)
    expected = found.regression.filter(pl.col("term").is_in(["ses", "girl"]))
    np.testing.assert_allclose(slopes(found), expected["estimate"], atol=0.02)
    assert (
        np.abs(expected["estimate"].to_numpy() - covariates.TRAIT_EFFECTS[0]) < 3 * expected["se"].to_numpy()
    ).all()
    assert slopes(gdmkit.survey(fit, table, plausible_values=5))[0] < 0.7 * slopes(found)[0]
    assert not found.summary["settings"]["refit_items"]
