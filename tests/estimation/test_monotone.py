"""Items are monotone by default, the default gives way to what a user states, and wrong keys are named."""

import gdmkit
import numpy as np
import polars as pl
import pytest

from tests.support.plain_models import Q2, estimates, example, fit, warned

TRUTH = example("gdm", Q2)
REVERSED = TRUTH.draw(400).with_columns(i1=1 - pl.col("i1"), i3=1 - pl.col("i3"))


def slopes(result):
    """Of i1 and i3, which are reverse-keyed."""
    return estimates(result, "slope_A")[:2]


def test_nobody_is_a_sure_master_with_no_points(data):
    result = fit(*data("fraction"), model="gdina", starts=1)
    for skill in result.summary.skills:
        pointless = result.examinees.filter(pl.col(f"{skill}_percent_correct") == 0)
        assert pointless[f"{skill}_probability"].max() < 0.95


@pytest.mark.parametrize(
    ("options", "bounded"),
    [
        ({}, True),
        ({"model": "2pl", "levels": "-1,0,1", "structure": "saturated"}, True),
        ({"monotone": False}, False),
        ({"model": "gdm-nominal"}, False),
        ({"model": "2pl"}, False),
        ({"model": "2pl", "monotone": True}, True),
    ],
)
def test_where_the_bound_holds(options, bounded):
    result = fit(REVERSED, TRUTH.q_frame, **options)
    assert slopes(result) == pytest.approx([0, 0], abs=1e-4) if bounded else slopes(result).max() < -0.5
    assert result.summary.settings["monotone"] == bounded
    assert warned(result, "reverse-keyed", ": 'i1', 'i3'.")


@pytest.mark.parametrize(
    "options",
    [
        {"item_models": {"i1": "gdm-nominal"}},
        {"designs": {"i1": {"slope_A": [-1, 1]}}},
        {"fixed": {"items": ["i1"], "parameter": "slope_A", "value": -1}},
    ],
)
def test_the_default_leaves_out_only_the_item_that_the_user_states(options):
    stated, other = slopes(fit(REVERSED, TRUTH.q_frame, **options))
    assert stated < -0.5
    assert other == pytest.approx(0, abs=1e-4)


def test_constraints_that_no_monotone_model_meets_do_not_make_the_default_fail():
    assert estimates(fit(REVERSED, TRUTH.q_frame, mean_slope=-1), "slope_A").mean() == pytest.approx(-1)
    fixed = {"items": ["i1"], "parameter": "guess", "value": 0.9}
    tied = [fixed, {"items": ["i2"], "parameter": "slip", "value": 0.5}]
    equal = {"items": ["i1", "i2"], "parameter": "slip"}
    assert estimates(fit(REVERSED, TRUTH.q_frame, model="dina", fixed=tied, equal=equal), "slip")[0] == 0.5


def test_an_anchor_keeps_its_negative_slopes():
    anchor = fit(REVERSED, TRUTH.q_frame.filter(pl.col("item") != "i3"), monotone=False)
    anchored, new = slopes(fit(REVERSED, TRUTH.q_frame, anchor=anchor.model))
    assert anchored == slopes(anchor)[0] < 0
    assert new == pytest.approx(0, abs=1e-4)


@pytest.mark.parametrize("monotone", [None, False])
def test_a_written_spec_keeps_a_stated_bound_and_no_default_one(tmp_path, monotone):
    REVERSED.write_csv(tmp_path / "responses.csv")
    TRUTH.q_frame.write_csv(tmp_path / "q.csv")
    first = fit(tmp_path / "responses.csv", tmp_path / "q.csv", monotone=monotone, out=tmp_path / "fit")
    spec = tmp_path / "fit" / "spec.toml"
    assert slopes(gdmkit.fit(spec=spec, out="")).tolist() == slopes(first).tolist()
    assert gdmkit.fit(spec=spec, out="", model="lca", classes=2, starts=1).summary.converged


@pytest.mark.parametrize("monotone", [None, False])
def test_a_main_effect_that_is_truly_zero_is_not_called_reverse_keyed(monotone):
    truth = example("dina", priors={"all": np.array([1, 0, 0, 0, 1, 0, 1, 1]) / 4})
    for seed in range(8):
        responses = truth.draw(1000, seed)
        result = fit(responses, truth.q_frame, model="gdina", hierarchy="A>B>C", monotone=monotone)
        assert not warned(result, "their key") and not warned(result, "reverse-keyed")


def test_an_item_of_pure_noise_is_named_but_not_as_reverse_keyed():
    responses = TRUTH.draw(1000)
    # Each examinee passes it once and fails it once.
    result = fit(pl.concat([responses.with_columns(i1=score) for score in (0, 1)]), TRUTH.q_frame)
    assert warned(result, "do not rise", ": 'i1'.")
    assert not warned(result, "reverse-keyed")
