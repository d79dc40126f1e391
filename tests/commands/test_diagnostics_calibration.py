"""A small run of benches/calibration.py: the tests hold their level, and find what is planted."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import gdmkit
import numpy as np
import pytest

study = SimpleNamespace(**runpy.run_path(Path(__file__).parents[2] / "benches" / "calibration.py"))


@pytest.mark.parametrize(
    ("model", "design"),
    [("dina", "missing"), ("gdina", "booklets"), ("hierarchy", "weights"), ("2pl", "booklets weights")],
)
def test_a_true_model_is_rejected_at_the_stated_level(model, design):
    found = study.rates(study.rejections, model, design, range(8))
    # Three standard errors: of 8 chi-squares on about 400 df, of 168 items and of 16,000 examinees.
    assert found["M2 / df"] == pytest.approx(1, abs=0.075)
    assert found["DIF"] == pytest.approx(0.05, abs=0.0499)
    assert found["person"] == pytest.approx(0.05, abs=0.0055)


@pytest.mark.parametrize("fault", ["dif", "drift", "q", "pair"])
def test_a_planted_fault_is_found_and_little_else(fault):
    found = study.rates(study.detections, fault, "missing weights", range(2))
    assert found["found"] == 1
    assert found["others"] <= 0.025


def test_random_responders_are_found():
    found = study.detections("random", "complete", 1)
    assert found["found"] > 0.55
    assert found["others"] < 0.05


def test_an_abler_population_is_not_drift_even_after_a_small_calibration():
    found = study.rates(study.false_drift, (500, 8000), "complete", range(8))
    # Three standard errors of 8 chi-squares on 42 df.
    assert found["statistic / df"] == pytest.approx(1, abs=0.23)
    assert found["any drift flag"] <= 1 / 8


def test_with_many_profiles_chance_raises_rmsd_but_flags_only_a_wrong_item():
    rng, q = np.random.default_rng(1), np.vstack([np.eye(9, dtype=int)] * 4)
    mastered = (rng.random((1000, 9)) < 0.5) @ q.T
    mastered[:, 0] &= mastered[:, 1]
    scores = (rng.random(mastered.shape) < 0.1 + 0.8 * mastered).astype(int)
    model = gdmkit.fit(scores, q, model="dina", structure="independent", se=False, cui=False).model
    found = gdmkit.diagnose(model, scores, irt=False)
    assert found.model_fit.sparse
    assert (found.item_fit["rmsd"] > 0.1).mean() > 0.5
    assert found.item_fit["flagged"].arg_true().to_list() == [0]


def test_groups_that_the_fit_lacked_show_dif_and_not_their_ability():
    rng = np.random.default_rng(2)
    table, _ = study.sitting(rng, *study.draw(rng, "dina", 4000, easier=[0, -0.7]))
    dif = gdmkit.diagnose(study.fitted(table, {}), table, group="group", irt=False).dif
    (row,) = dif.filter("flagged").iter_rows(named=True)
    assert (row["item"], row["group"], row["df"]) == ("i4", "1", 2)
    assert row["difference"] == pytest.approx(-row["effect_size"])
    assert 0.06 < row["effect_size"] < 0.14


def test_an_item_with_parameters_for_each_group_fits_and_has_no_dif_test():
    rng = np.random.default_rng(3)
    table, options = study.sitting(rng, *study.draw(rng, "dina", easier=[0, -1.5]))
    found = gdmkit.diagnose(study.fitted(table, options | {"free": ["i4"]}), table, irt=False)
    assert found.dif.filter(item="i4")["p"].item() is None
    assert found.item_fit.filter(item="i4")["md"].abs().max() < 1e-3
    assert found.model_fit.p > 0.01
