"""Reduced, seeded versions of the studies under benches/."""

from importlib import import_module
from pathlib import Path

import polars as pl
import pytest


@pytest.fixture
def study(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benches")
    return import_module


@pytest.mark.parametrize(("design", "rmse"), [("random", 0.065), ("bifactor", 0.068)])
def test_the_recovery_study_gives_the_published_figures(study, shared, design, rmse):
    found = study("recovery").recover(design, replications=15, paper=shared / "paper")
    assert found.figures["mean RMSE, item parameters"] == pytest.approx(rmse, abs=0.005)
    assert found.parameters["standardised_residual"].std() == pytest.approx(1, abs=0.3)
    assert found.profiles["rmse"].mean() == pytest.approx(found.profiles["published_rmse"].mean(), abs=0.001)
    if design == "random":
        assert found.figures["mean κ"] == pytest.approx(0.911, abs=0.01)
        assert found.figures["all four skills right"] == pytest.approx(0.864, abs=0.01)
        assert found.figures["three or more right"] == pytest.approx(0.965, abs=0.01)


def test_the_recovery_study_runs_on_a_design_of_our_own(study):
    recovery = study("recovery").recover("random", replications=10)
    assert recovery.parameters["standardised_residual"].std() == pytest.approx(1.1, abs=0.3)
    assert recovery.figures["mean RMSE, item parameters"] < 0.075
    hit_rate = recovery.figures["all four skills right"]
    assert recovery.figures["wang accuracy of the profile"] == pytest.approx(hit_rate, abs=0.01)


def test_every_index_but_wangs_consistency_is_near_its_criterion(study):
    wang = study("wang")
    conditions = [c for c in wang.GRID if (c.skills, c.items) == (5, 10)]
    results = pl.DataFrame([row for c in conditions for row in wang.simulate(c, replications=10)])
    assert len(wang.GRID) == 96
    for row in wang.deviations(results).iter_rows(named=True):
        assert max(row["cui accuracy"], row["wang accuracy"], row["cui consistency"]) < 0.01
        assert row["wang consistency"] > 0.03


def test_the_intervals_of_a_known_model_cover_as_they_should(study):
    intervals = study("intervals")
    known = intervals.coverage(intervals.Design("dina", 12, 500), replications=30, intervals=["score"])
    assert known.filter(method="wang")["covered"].mean() == pytest.approx(0.95, abs=0.04)
    assert known.filter(method="cui")["covered"].mean() > 0.9


@pytest.mark.parametrize("sample", ["", "weighted"])
def test_the_standard_errors_give_intervals_that_cover(study, sample):
    errors = study("standard_errors")
    results = errors.coverage(errors.Design("gdm", 24, 1000, sample), replications=40)
    assert len(results) == 40 * (24 + 36 + 3)
    assert 0.93 <= results["covered"].mean() <= 0.97
