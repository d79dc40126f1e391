"""Field-test items are calibrated, and change nobody's result in any command."""

import gdmkit
import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests.support.scorers import assert_scores_alike, assert_tables_alike
from tests.support.traits import Form

FORM = Form.drawn(14, guess=0)
TRIED = ["i04", "i05", "i14"]
OPTIONS = {"group": "sex", "min_responses": 3, "starts": 1, "cui_draws": 200}
Q = pl.DataFrame({"item": FORM.items, "a": [1, 0] * 7, "b": [0, 1] * 7})


@pytest.fixture(scope="module")
def responses():
    """Item i14 is keyed wrongly. Row 1 has only unscored items, and row 2 too few of the others."""
    rng = np.random.default_rng(1)
    scores = FORM.responses(rng.normal(size=1500), rng).to_numpy().astype(float)
    scores[:, -1] = 1 - scores[:, -1]
    scores[0, ~np.isin(FORM.items, TRIED)] = np.nan
    scores[1, [0, 1, 2, 5, 6, 7, 8, 9, 11]] = np.nan
    table = pl.DataFrame(scores, FORM.items, nan_to_null=True).cast(pl.Int64)
    return table.with_columns(sex=pl.int_range(pl.len()) % 2).with_row_index("id")


@pytest.fixture(scope="module")
def fit(responses):
    return gdmkit.fit(responses, model="2pl", unscored="i04:i05,i14", estimator="summed", **OPTIONS)


def assert_same_results(fit, without):
    for table in ("examinees", "indices", "skills"):
        assert_frame_equal(getattr(fit, table), getattr(without, table))
    assert_frame_equal(fit.items.filter(~pl.col("item").is_in(TRIED)), without.items, check_row_order=False)
    assert fit.summary.log_likelihood == pytest.approx(without.summary.log_likelihood)
    assert fit.items["item"].unique(maintain_order=True).to_list() == FORM.items


def test_a_fit_is_that_of_the_other_items_and_calibrates_these(fit, responses):
    assert_same_results(fit, gdmkit.fit(responses.drop(TRIED), model="2pl", estimator="summed", **OPTIONS))
    assert fit.examinees["status"][:3].to_list() == ["no_responses", "too_few_responses", "ok"]
    slopes = fit.items.filter(pl.col("item").is_in(TRIED), parameter="slope_theta")
    assert (abs(slopes["estimate"] - FORM.slope[[3, 4, 13]] * [1, 1, -1]) < 2.5 * slopes["se"]).all()
    assert slopes["se"].max() < 0.25
    about = {finding.code: finding for finding in fit.summary.findings}
    assert about["poor_unscored_items"].subjects == ("i14",) and "reversed_items" not in about


def test_a_model_of_skills_with_constraints_likewise(responses):
    def fitted(table, q, **options):
        equal = {"items": ["i01", "i03", *options.get("unscored", [])[1:2]], "parameter": "slip"}
        return gdmkit.fit(table, q, model="dina", equal=equal, free="i02", **OPTIONS | options)

    fit = fitted(responses, Q, unscored=TRIED)
    assert_same_results(fit, fitted(responses.drop(TRIED), Q.filter(~pl.col("item").is_in(TRIED))))
    slips = fit.items.filter(pl.col("item").is_in(["i01", "i05"]), parameter="slip")["estimate"]
    assert slips[0] == pytest.approx(slips[1]) and "i05" in fit.item_probabilities["item"]
    assert_frame_equal(fit.model.score(responses, cui=False).examinees, fit.examinees)


def test_no_later_command_counts_them(fit, responses, tmp_path):
    fit.write(tmp_path)
    flipped = responses.with_columns(pl.col(TRIED) ^ 1)
    stacked = flipped.unpivot(FORM.items, index=["id", "sex"], variable_name="item", value_name="response")
    assert_frame_equal(gdmkit.score(tmp_path, flipped).examinees, fit.examinees)
    assert_frame_equal(gdmkit.score(tmp_path, stacked, long=True).examinees, fit.examinees)
    groupless = [gdmkit.score(tmp_path, table.drop("sex")) for table in (flipped, flipped.drop(TRIED))]
    assert_frame_equal(*(result.examinees for result in groupless))

    scorer = gdmkit.Scorer.load(tmp_path)
    assert_scores_alike([scorer.score(row) for row in flipped[:20].iter_rows(named=True)], fit.examinees[:20])
    arrays = scorer.score_array(flipped[scorer.items].to_numpy(), flipped["sex"].to_numpy())
    assert_tables_alike(arrays, fit.examinees)

    draws = [gdmkit.survey(tmp_path, table, plausible_values=1) for table in (responses, flipped)]
    assert_frame_equal(*(survey.plausible_values for survey in draws))
    checks = [gdmkit.diagnose(tmp_path, table) for table in (responses, flipped)]
    assert_frame_equal(*(diagnosis.person_fit.select("responses", "lz") for diagnosis in checks))
    assert set(checks[0].item_fit["item"]) == set(FORM.items)
    assert gdmkit.plan(tmp_path, cui_draws=100).conversion["points"].max() == 11


def test_a_field_test_beside_anchors_joins_the_bank_and_its_key_is_no_concern(responses):
    anchor = Form(*(values[:9] for values in FORM)).model()
    raw = responses.drop("i01", "sex").with_columns(pl.col("^i\\d+$").replace_strict({0: "A", 1: "B"}))
    key = pl.DataFrame({"item": FORM.items[1:], "key": "B"})
    fit = gdmkit.fit(raw, key=key, anchor=anchor, keep_bank=True, unscored=TRIED, starts=1)
    assert fit.summary.anchors == 6
    assert fit.model.items["item"].unique(maintain_order=True).to_list() == [*FORM.items[1:], "i01"]
    assert fit.distractors.filter("flagged")["item"].to_list() == ["i14"]
    assert {finding.severity for finding in fit.summary.findings if "i14" in finding.subjects} == {
        "look",
        "note",
    }


def test_scoring_can_change_the_list(fit, responses):
    for unscored, most in (("", 14), ("i01", 13)):
        assert fit.model.score(responses, unscored=unscored).examinees["points_possible"].max() == most
    built = FORM.model(unscored="i13:i14")
    assert built.scorer().score(dict.fromkeys(FORM.items, 1))["points"] == 12


def test_fits_that_score_other_items_are_not_ranked(fit, responses):
    every = gdmkit.fit(responses, model="2pl", se=False, **OPTIONS)
    with pytest.raises(gdmkit.InputError, match="items"):
        gdmkit.compare(fit, every)


@pytest.mark.parametrize(
    ("unscored", "words"),
    [("i15", "i15.*lacks"), ("i01:i14", "every item"), (FORM.items[::2], "needs the skill 'a'")],
)
def test_a_bad_list_is_refused(unscored, words, responses):
    with pytest.raises(gdmkit.InputError, match=words):
        gdmkit.fit(responses.drop("sex"), Q, unscored=unscored)
