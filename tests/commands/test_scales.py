"""A scale reaches every result, and what makes no scale is refused."""

import json
import pickle
from itertools import product
from pathlib import Path

import gdmkit
import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests.support.files import run
from tests.support.scorers import assert_scores_alike, assert_tables_alike
from tests.support.traits import SCALE, Form

FORM = Form.drawn(12, guess=0)
QUICK = {"starts": 1, "cui_draws": 200}
STORED = Path(__file__).parents[1] / "design" / "stored_models"


@pytest.fixture(scope="module")
def responses():
    """The first two rows are all wrong and all right, and the third is empty."""
    rng = np.random.default_rng(1)
    scores = FORM.responses(rng.normal(0.4, 1, 600), rng).to_numpy().astype(float)
    scores[rng.random(scores.shape) < 0.05] = np.nan
    scores[:3] = [[0], [1], [np.nan]]
    return pl.DataFrame(scores, FORM.items, nan_to_null=True).cast(pl.Int64)


@pytest.fixture(scope="module")
def scaled():
    return gdmkit.scale(FORM.model(), estimator="wle", **SCALE)


@pytest.mark.parametrize("estimator", [None, "eap", "map", "mle", "wle", "summed"])
def test_the_level_follows_the_rounded_and_clipped_score(estimator, responses):
    model = gdmkit.scale(
        FORM.model(), mean=20, sd=6, range=(10, 30), performance={"A": 18, "B": 23.5}, estimator=estimator
    )
    table = model.score(responses, cui=False).examinees
    assert ("theta_estimate" in table.columns) == bool(estimator)
    theta, error = table.select(["theta_estimate", "theta_se"] if estimator else ["theta_mean", "theta_sd"])
    if estimator == "mle":
        assert theta[:2].null_count() == error[:2].null_count() == 2
        theta = theta.fill_null(pl.Series((table["points"] > 0) * 200.0 - 100))
    expected = (20 + 6 * theta + 0.5).floor().clip(10, 30).cast(int)
    assert table["theta_scale_score"].to_list() == expected.to_list()
    levels = pl.Series(["Below A", "A", "B"]).gather((expected >= 18).cast(int) + (expected >= 24).cast(int))
    assert table["theta_performance"].to_list() == levels.to_list()
    np.testing.assert_allclose(table["theta_scale_se"], 6 * error)

    scorer = pickle.loads(pickle.dumps(model.scorer()))
    assert_scores_alike([scorer.score(row) for row in responses[:60].iter_rows(named=True)], table[:60])
    assert_tables_alike(scorer.score_array(responses.to_numpy()), table)


def test_an_anchored_fit_inherits_the_scale_and_reports_it(scaled, responses, tmp_path):
    new = responses.rename({"i11": "new1", "i12": "new2"}).with_columns(sex=pl.int_range(pl.len()) % 2)
    fit = gdmkit.fit(new, anchor=scaled, group="sex", out=tmp_path, **QUICK)
    assert fit.summary.scale.performance[1].cut == 540 and fit.summary.settings["estimator"] == "wle"
    assert_frame_equal(gdmkit.score(tmp_path, new, cui=False).examinees, fit.examinees)
    levels = fit.indices.filter(pl.col("index") != "reliability")
    assert set(levels["target"]) == {"theta", "theta>=Basic", "theta>=Proficient"}
    assert set(levels["group"]) == {"all", "0", "1"} and set(levels["method"]) == {"wang", "cui"}
    assert levels["se"].is_between(0.002, 0.08).all() and not levels["se"].has_nulls()

    row = fit.examinees.row(9, named=True)
    sheet = gdmkit.feedback(tmp_path, 10, out=tmp_path / "sheet.html")
    low = row["theta_scale_score"] - 1.96 * row["theta_scale_se"]
    for text in (str(sheet), (tmp_path / "sheet.html").read_text("utf-8")):
        assert f"{row['theta_scale_score']} ({low:.0f} to" in text and row["theta_performance"] in text
    assert sheet.skills["confidence"].item() == pytest.approx(row["theta_performance_probability"], abs=1e-5)

    page = gdmkit.report(tmp_path).read_text("utf-8")
    right = fit.indices.filter(group="all", target="theta", index="accuracy", method="wang")[
        "estimate"
    ].item()
    assert f"The performance level is right for {right:.0%}" in page
    assert "Proficient at 540" in page and "Conversion table" in page and "expected points" in page


def test_a_sheet_says_where_the_estimate_is_infinite(responses):
    result = FORM.model().score(responses, estimator="mle", cui=False)
    assert "beyond what these items measure" in str(gdmkit.feedback(result, 2))
    assert f"{result.examinees['theta_estimate'][9]:.2f} (" in str(gdmkit.feedback(result, 10))


def test_the_conversion_table_is_that_of_every_pattern(scaled, tmp_path):
    plan = gdmkit.plan(scaled, "i01:i08", cui_draws=200, out=tmp_path)
    form = Form(*(values[:8] for values in FORM))
    patterns = np.array(list(product((0, 1), repeat=8)))
    theta = np.linspace(-6, 6, 61)
    joint = np.exp(form.log_likelihood(patterns, theta) - theta**2 / 2)
    by_total = np.eye(9)[patterns.sum(axis=1)].T @ joint
    means = by_total @ theta / by_total.sum(axis=1)
    np.testing.assert_allclose(plan.conversion["theta"], means, atol=1e-9)
    np.testing.assert_allclose(plan.conversion["proportion"], by_total.sum(axis=1) / joint.sum(), atol=1e-9)
    assert plan.conversion["scale_score"].to_list() == np.round(500 + 100 * means).tolist()
    success = form.success(plan.information["theta"].to_numpy())
    np.testing.assert_allclose(plan.information["information"], (success * (1 - success)) @ form.slope**2)
    assert [finding.code for finding in plan.findings if "conversion" in finding.code] == [
        "conversion_differs"
    ]

    for source in (plan, tmp_path):
        dots = gdmkit.plots.conversion(source).axes[0].lines
        assert [y for line in dots for y in line.get_ydata()] == plan.conversion["scale_score"].to_list()
        curve = gdmkit.plots.information(source).axes[0].lines[0].get_ydata()
        assert curve.max() == pytest.approx(plan.information["information"].max(), rel=1e-4)


def test_under_rasch_the_conversion_table_holds_the_estimators_scores(responses):
    rasch = gdmkit.build(pl.DataFrame({"item": FORM.items, "intercept": FORM.intercept}), model="rasch")
    model = gdmkit.scale(rasch, estimator="wle", **SCALE)
    table = gdmkit.plan(model, cui_draws=100).conversion
    scored = model.score(responses.drop_nulls(), cui=False, accept_misfit=True).examinees
    columns = ["scale_score", "scale_se", "performance"]
    ours = scored.select(pl.col(f"theta_{name}").alias(name) for name in columns)
    assert_frame_equal(ours, table[scored["points"]].select(columns))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"performance": ["Proficient=540", "Basic=450"]}, "out of order"),
        ({"performance": ["Basic=450", "Proficient=450"]}, "out of order"),
        ({"performance": "Basic=200"}, "off the scale"),
        ({"performance": "Basic=801"}, "off the scale"),
        ({"performance": "Basic=4500", "range": None}, "off the scale"),
        ({"performance": "450"}, "Basic=450"),
        ({"performance": ["Basic=450", "basic=500"]}, "name of its own"),
        ({"range": "800:200"}, "must rise"),
        ({"range": "800"}, "no range"),
        ({"range": "2000:8000", "performance": None}, "one score"),
        ({"sd": 0}, "--sd"),
        ({"mean": None}, "needs --mean"),
        ({"estimator": "warm"}, "wle"),
    ],
)
def test_a_bad_scale_is_refused(change, words, scaled, tmp_path):
    with pytest.raises(gdmkit.InputError, match=words):
        gdmkit.scale(scaled, **SCALE | change, out=tmp_path / "scaled.json")
    assert not list(tmp_path.iterdir())


def test_a_model_that_cannot_have_them_is_refused_a_scale_or_an_estimator(responses):
    with pytest.raises(gdmkit.InputError, match="needs a continuous trait"):
        gdmkit.scale(STORED / "dina.json", **SCALE)
    with pytest.raises(gdmkit.InputError, match="--estimator is for continuous traits"):
        gdmkit.plan(STORED / "dina.json", estimator="eap")
    q = pl.DataFrame({"item": FORM.items, "a": [1, 0] * 6, "b": [0, 1] * 6})
    with pytest.raises(gdmkit.InputError, match="summed needs one dimension"):
        gdmkit.fit(responses, q, model="2pl", estimator="summed")
    with pytest.raises(gdmkit.InputError, match="cannot take a mixture"):
        gdmkit.fit(responses, model="rasch", classes=2, estimator="wle")


def test_a_rule_is_refused_for_a_trait_unless_it_was_recorded(responses, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    responses.write_csv("r.csv")
    refused = run("fit", "r.csv", "--model", "2pl", "--rule", "mle", "--out", "fit")
    assert refused.exit_code == 2 and "--estimator mle" in refused.stderr

    Path("old.toml").write_text('responses = "r.csv"\nmodel = "2pl"\nrule = "mle"\nstarts = 1\n')
    fit = gdmkit.fit(spec="old.toml", out="fit")
    assert json.loads(Path("fit/model.json").read_text("utf-8"))["rule"]["method"] == "mle"
    scored = gdmkit.score("fit", "r.csv")
    assert_frame_equal(scored.examinees, gdmkit.fit("r.csv", model="2pl", starts=1).examinees)
    for result in (fit, scored):
        assert "rule_without_skills" in [finding.code for finding in result.summary.findings]
    assert gdmkit.verify("fit", rerun=True).ok
    assert run("score", "fit", "r.csv", "--rule", "mle", "--out", "night").exit_code == 2
