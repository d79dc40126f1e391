"""S-X², infit and outfit are their formulas, keep their level, and find an item that misfits."""

from itertools import product

import gdmkit
import numpy as np
import polars as pl
import pytest
from gdmkit.commands.diagnostics import summed_scores
from polars.testing import assert_frame_equal
from scipy.stats import chi2

from tests.support.pages import Page
from tests.support.plain_models import GRID, example, normal
from tests.support.two_years import QUICK, sitting

COLUMNS = ["s_x2", "s_x2_df", "s_x2_p", "infit", "outfit"]


def item_fit(model, responses, **options):
    return gdmkit.diagnose(model, responses, irt=False, **options).item_fit


@pytest.mark.parametrize(("model", "categories", "items"), [("2pl", 2, 7), ("3pl", 2, 7), ("grm", 3, 5)])
def test_the_statistics_by_enumerating_every_pattern(model, categories, items, monkeypatch):
    # So that no totals are joined, as in the published statistic.
    monkeypatch.setattr(summed_scores, "_LEAST_VARIANCE", 1e-9)
    truth = example(model, [[1]] * items, [GRID], {"all": normal([GRID])}, categories=categories)
    responses = truth.draw(1000)
    fit = truth.fit(responses, starts=1)
    table = item_fit(fit, responses)
    fitted = truth.as_reported(fit)
    curves = [fitted.curves(item, None) for item in truth.names]
    scores = responses[truth.names].to_numpy()

    def joint(patterns):
        return fitted.priors["all"] * np.prod([c[:, x].T for c, x in zip(curves, patterns.T, strict=True)], 0)

    patterns = np.array(list(product(range(categories), repeat=items)))
    chances = joint(patterns).sum(axis=1)
    posteriors = joint(scores) / joint(scores).sum(axis=1, keepdims=True)
    for j, row in enumerate(table.rows(named=True)):
        mean = curves[j] @ np.arange(categories)
        variance = curves[j] @ np.arange(categories) ** 2 - mean**2
        squares = posteriors * (scores[:, [j]] - mean) ** 2
        assert row["infit"] == pytest.approx(squares.sum() / (posteriors * variance).sum())
        assert row["outfit"] == pytest.approx((squares / variance).sum() / len(scores))
        statistic, df = 0, -len(fitted.items[row["item"], 0, None].keys() - {"b", "b_1", "b_2"})
        for total in range(1, items * (categories - 1)):
            of_total = patterns.sum(axis=1) == total
            observed = np.bincount(scores[scores.sum(axis=1) == total, j], minlength=categories)
            expected = np.bincount(patterns[of_total, j], chances[of_total], categories)
            expected *= observed.sum() / expected.sum()
            possible = expected > 0
            statistic += ((observed - expected)[possible] ** 2 / expected[possible]).sum()
            df += possible.sum() - 1
        assert [row[name] for name in COLUMNS[:3]] == pytest.approx([statistic, df, chi2.sf(statistic, df)])


def test_a_true_model_has_statistics_near_their_df_with_booklets_groups_and_weights():
    parts = [
        sitting(1500, items, mean, seed=seed, highest=2).with_columns(g=pl.lit(seed))
        for seed, (items, mean) in enumerate([(range(10), 0), (range(5, 15), 0.7)])
    ]
    responses = pl.concat(parts, how="diagonal").with_columns(w=1 + pl.int_range(pl.len()) % 5)
    fit = gdmkit.fit(responses, model="gpcm", group="g", weight="w", se=False, **QUICK)
    table = item_fit(fit, responses)
    assert table["s_x2"].null_count() == 0
    for _, rows in table.group_by("group"):
        df = rows["s_x2_df"].sum()
        assert rows["s_x2"].sum() == pytest.approx(df, abs=3 * (2 * df) ** 0.5)
    assert table.select(pl.all_horizontal(pl.col("infit", "outfit").is_between(0.85, 1.15)).all()).item()


def test_the_error_of_a_small_calibration_is_no_misfit_on_a_large_sitting():
    fit = gdmkit.fit(sitting(300, range(15)), model="2pl", se=False, **QUICK)
    table = item_fit(fit, sitting(6000, range(15), seed=1))
    assert table["s_x2"].sum() < 1.5 * table["s_x2_df"].sum()


def test_an_item_of_chance_responses_misfits_a_rasch_model(tmp_path):
    responses = sitting(1000, range(10)).with_columns(i03=pl.int_range(pl.len()) % 2)
    gdmkit.fit(responses, model="rasch", out=tmp_path, **QUICK)
    table = item_fit(tmp_path, responses, out=tmp_path)
    worst = table.sort("s_x2_p").row(0, named=True)
    assert worst["item"] == "i03" and worst["s_x2_p"] < 1e-10 and min(worst["infit"], worst["outfit"]) > 1.2
    assert f"i03 {worst['s_x2']:.1f} {worst['s_x2_df']} < 0.001" in Page(gdmkit.report(tmp_path)).text(
        "item-fit"
    )

    counted = responses.group_by(pl.all()).len("n")
    assert_frame_equal(item_fit(tmp_path, counted, frequency="n")[COLUMNS], table[COLUMNS])


def test_no_s_x2_without_a_common_form():
    responses = sitting(400, range(20))
    given = np.random.default_rng(0).random(responses.shape) < 0.7
    responses = responses.select(
        pl.when(pl.Series(given[:, j])).then(c) for j, c in enumerate(responses.columns)
    )
    result = gdmkit.diagnose(gdmkit.fit(responses, model="2pl", se=False, **QUICK), responses, irt=False)
    assert result.item_fit["s_x2"].is_null().all() and result.item_fit["infit"].is_not_null().all()
    assert "same set of items" in result.model_fit.reasons["s_x2"]
