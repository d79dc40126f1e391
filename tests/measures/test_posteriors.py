"""Whole posteriors, and Johnson and Sinharay's indices, against plain sums and against CDM."""

import pickle

import gdmkit
import numpy as np
import polars as pl
import pytest
from gdmkit.measures import posteriors
from polars.testing import assert_frame_equal

from tests.measures.test_indices import CASES, decisions, sample, scored
from tests.support.brute_force import estimates
from tests.support.files import run, small_test
from tests.support.pages import Page

METHOD = "johnson-sinharay"
# `cdm.est.class.accuracy(version = 2)` of CDM 8.3-14: `Pa_est` and `Pc_est` of the MAP rows, after `din`
# and `gdina` had reached the log-likelihoods -42841.49 and -42738.56.
ECPE = {
    "dina": [(0.9118637, 0.8581246), (0.8614240, 0.8261674), (0.9067426, 0.8440534)],
    "gdina": [(0.8984806, 0.8321042), (0.8566690, 0.8107347), (0.9166074, 0.8543933)],
}


def plain_posteriors(name):
    truth, scores, groups, _ = sample(name)
    joint = truth.likelihood(scores) * np.array([truth.prior(group) for group in groups])
    return joint / joint.sum(axis=1, keepdims=True)


@pytest.mark.parametrize("name", ["dina", "ordinal", "hierarchy", "mixture", "lca"])
def test_posteriors_are_those_of_bayes_rule(name, monkeypatch):
    monkeypatch.setattr(posteriors, "_ENTRIES", 500)
    truth, expected = sample(name)[0], plain_posteriors(name)
    # The first examinee answered nothing.
    expected[0] = 0
    rows, places = np.nonzero(expected >= 1e-6)
    table = scored(name, "map", cui=False).posteriors
    assert table["id"].to_list() == [str(row + 1) for row in rows]
    profiles = truth.profiles[places].tolist()
    assert table["profile"].to_list() == [" ".join(map(str, p[1:])) or str(p[0] + 1) for p in profiles]
    assert table["probability"].to_numpy() == pytest.approx(expected[rows, places], rel=1e-9)
    if name in ("mixture", "lca"):
        assert table["class"].to_list() == [profile[0] + 1 for profile in profiles]


def test_the_file_agrees_with_the_examinee_table_and_goes_with_its_option(tmp_path):
    responses, q = small_test()
    responses = responses.with_columns(school=pl.int_range(pl.len()) % 3)
    for item in q["item"][2:]:
        responses[5, item] = None
    responses.write_csv(tmp_path / "r.csv")
    out, file = tmp_path / "fit", tmp_path / "fit" / "posteriors.parquet"
    fit = gdmkit.fit(
        tmp_path / "r.csv", q, group="school", starts=1, min_responses=3, posteriors=True, out=out
    )
    table = pl.read_parquet(file)
    assert_frame_equal(table, fit.posteriors)
    assert_frame_equal(table, pickle.loads(pickle.dumps(fit)).scan_posteriors().collect())
    assigned = fit.examinees.join(table, ["id", "profile"])
    assert len(assigned) == table["id"].n_unique() == len(responses) - 1
    assert assigned["probability"].to_numpy() == pytest.approx(assigned["profile_probability"].to_numpy())
    fit.write(tmp_path / "again")
    assert_frame_equal(pl.read_parquet(tmp_path / "again" / file.name), table)

    night = ("score", out, tmp_path / "r.csv", "--out", tmp_path / "night")
    assert run(*night, "--posteriors", "--threads", 1).exit_code == 0
    assert_frame_equal(pl.read_parquet(tmp_path / "night" / file.name), table)
    assert gdmkit.verify(tmp_path / "night", rerun=True).ok
    assert run(*night).exit_code == 0 and not (tmp_path / "night" / file.name).exists()
    assert "Johnson and Sinharay" in Page(gdmkit.report(out)).text("indices")


@pytest.mark.parametrize(("name", "rule"), [case for case in CASES if case[0] in ("dina", "mixture")])
def test_johnson_and_sinharays_indices_equal_their_definitions(name, rule):
    truth, (weights, decided), posterior = sample(name)[0], decisions(name, rule), plain_posteriors(name)
    expected = {}
    for group, of_group in weights.items():
        totals = of_group @ posterior
        for k, skill in enumerate(truth.skills, 1):
            # Each profile's chance of being given level 0, and level 1.
            rates = np.array([(of_group * (decided[skill][0] == x)) @ posterior / totals for x in (0, 1)])
            right = rates[truth.profiles[:, k], np.arange(len(totals))]
            classified = rates.sum(axis=0)
            expected[group, skill, "accuracy"] = totals @ right / (totals @ classified)
            expected[group, skill, "consistency"] = totals @ (rates**2).sum(axis=0) / (totals @ classified**2)
    table = scored(name, rule, cui=False).indices
    assert estimates(table, METHOD) == pytest.approx(expected, abs=1e-10)
    assert table.filter(method=METHOD)["se"].is_between(0.001, 0.1).all()


def test_skills_of_more_levels_have_no_such_indices():
    assert METHOD not in scored("ordinal", "map", cui=False).indices["method"]


@pytest.mark.parametrize("model", ECPE)
def test_on_ecpe_they_are_those_of_cdm(data, model):
    options = {"monotone": False, "starts": 1, "se": False, "cui": False, "tolerance": 1e-7}
    indices = gdmkit.fit(*data("ecpe"), model=model, **options).indices.filter(method=METHOD)
    assert indices["estimate"].to_numpy() == pytest.approx(np.ravel(ECPE[model]), abs=0.001)
