"""A small run of benches/calibration.py: the tests hold their level, and find what is planted."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import gdmkit
import numpy as np
import polars as pl
import pytest
from gdmkit.base import engine

study = SimpleNamespace(**runpy.run_path(Path(__file__).parents[2] / "benches" / "calibration.py"))
Design = study.Design
FAULTY = study.ITEMS[study.FAULTY]


def checked(design, seed, **drawn):
    rng = np.random.default_rng(seed)
    table, options = study.sitting(rng, design, *study.draw(rng, design, **drawn))
    return study.diagnosed(study.fitted(design, table, options), table, options, seed)


def assert_chi_square(statistics, df):
    """The sum is within 3.3 standard errors of its mean: the test fails one time in a thousand."""
    assert abs(np.sum(statistics) - np.sum(df)) < 3.3 * np.sqrt(2 * np.sum(df))


def assert_nothing_flagged(samples):
    """Each kind of flag has a chance of at most 5% in a sample, so one sample in a few may have it."""
    for table in ("item_fit", "item_pairs", "dif", "drift", "q_validation"):
        frames = [getattr(checks, table) for checks in samples if getattr(checks, table) is not None]
        assert sum(frame["changed" if table == "q_validation" else "flagged"].any() for frame in frames) <= 1


@pytest.mark.parametrize(
    "design",
    [
        Design("dina", 200, 25, "ungrouped"),
        Design("gdina", 60, 25, "missing"),
        Design("2pl", 30, 50, "booklets weights"),
        Design("hierarchy", 30, 50, "adaptive"),
    ],
    ids=str,
)
def test_many_small_groups_of_unlike_ability_show_no_dif(design):
    samples = [checked(design, seed) for seed in range(3)]
    dif = pl.concat(checks.dif for checks in samples)
    # On so many df, the statistics' mean must be right to 15% or better.
    assert dif["df"].sum() > 1000
    assert_chi_square(dif["statistic"].to_numpy(), dif["df"].to_numpy())
    assert_nothing_flagged(samples)
    assert "pooled_groups" in [finding.code for finding in samples[0].model_fit.findings]


def test_small_groups_that_took_different_forms_are_tested_form_by_form():
    samples = [checked(Design("dina", 60, 40, "forms"), seed) for seed in range(2)]
    fits = [checks.model_fit for checks in samples]
    assert [fit.margins for fit in fits] == [5 * 45] * 2
    assert_chi_square([fit.m2 for fit in fits], [fit.df for fit in fits])
    assert_nothing_flagged(samples)


def test_the_dif_test_of_two_groups_rejects_one_item_in_twenty():
    rng = np.random.default_rng(1)
    q = np.tile(study.Q, (8, 1))
    p = []
    for _ in range(5):
        groups = np.arange(1600) % 2
        mastered = rng.normal(groups - 0.5)[:, None] + rng.normal(size=(1600, 3)) > 0
        scores = (rng.random((1600, len(q))) < np.where(mastered @ q.T == q.sum(axis=1), 0.7, 0.35)).astype(
            int
        )
        table = pl.DataFrame(scores).with_columns(group=groups)
        named = pl.DataFrame(q).insert_column(0, pl.Series("item", table.columns[:-1]))
        model = gdmkit.fit(table, named, model="dina", group="group", **study.QUICK).model
        p += gdmkit.diagnose(model, table, irt=False).dif["p"].to_list()
    # 600 tests: a level of 2% or of 10% would fall outside, and so would p-values that are not uniform.
    assert 0.027 < np.mean(np.array(p) < 0.05) < 0.075
    assert np.abs(np.sort(p) - np.linspace(0, 1, len(p))).max() < 1.63 / np.sqrt(len(p))


@pytest.mark.parametrize(
    "design",
    [
        Design("gdina", 2, 60),
        Design("polytomous", 2, 700, "booklets weights"),
        Design("dina", 2, 2000, "routed"),
    ],
    ids=str,
)
def test_a_true_model_is_not_rejected(design):
    samples = [checked(design, seed) for seed in range(4)]
    fits = [checks.model_fit for checks in samples]
    assert_chi_square([fit.m2 for fit in fits], [fit.df for fit in fits])
    assert all(fit.srmsr < 1.15 * fit.srmsr_by_chance for fit in fits)
    assert_nothing_flagged(samples)
    tested = sum(fit.persons_tested for fit in fits)
    margin = 0.005 + 3 * np.sqrt(0.05 * 0.95 / tested)
    assert sum(fit.persons_flagged for fit in fits) / tested == pytest.approx(0.05, abs=margin)
    assert ("routed_items" in [finding.code for finding in fits[0].findings]) == ("routed" in design.traits)


def test_m2_of_a_small_adaptive_test_is_withheld_and_the_pairs_are_not():
    fit = checked(Design("gdina", 1, 500, "adaptive"), 1).model_fit
    assert (fit.m2, fit.rmsea2, fit.pairs_flagged) == (None, None, 0)
    assert "adaptive" in fit.reasons["m2"]
    assert fit.srmsr < 1.2 * fit.srmsr_by_chance


@pytest.mark.parametrize("fault", ["dif", "drift", "q lacks", "pair"])
@pytest.mark.parametrize(
    "design", [Design("dina", 80, 25, "missing weights"), Design("dina", 2, 2000, "routed")], ids=str
)
def test_a_planted_fault_is_found_and_little_else(design, fault):
    shares = study.detections(design, fault, 1)
    assert shares["found"] == 1
    assert shares["others"] <= 1 / 14


@pytest.mark.parametrize("design", [Design("dina", 2, 250), Design("gdina", 1, 6000)], ids=str)
def test_a_skill_too_many_is_dropped(design):
    assert study.detections(design, "q has", 1) == {"found": True, "others": 0}


def test_random_responders_are_found():
    shares = study.detections(Design("dina", 1, 2000), "random", 1)
    assert shares["found"] > 0.4
    assert shares["others"] < 0.05


def test_a_large_abler_sitting_after_a_small_calibration_shows_nothing():
    design = Design("dina", 1, 300)
    samples = []
    for seed in range(6):
        rng = np.random.default_rng(seed)
        model = study.fitted(design, *study.sitting(rng, design, *study.draw(rng, design)))
        later = design._replace(size=6000)
        samples.append(study.diagnosed(model, *study.sitting(rng, later, *study.draw(rng, later, 0.5)), seed))
    drift = pl.concat(checks.drift for checks in samples)
    assert_chi_square(drift["statistic"].to_numpy(), drift["df"].to_numpy())
    assert_chi_square(*zip(*((checks.model_fit.m2, checks.model_fit.df) for checks in samples), strict=True))
    assert_nothing_flagged(samples)


def test_few_examinees_for_many_profiles_leave_a_true_q_matrix_alone():
    rng = np.random.default_rng(1)
    q = np.eye(4, dtype=int)[np.arange(40) % 4]
    q[np.arange(20, 40), rng.integers(4, size=20)] = 1
    changed = disputed = 0
    for _ in range(4):
        mastered = 1.5 * rng.normal(size=(420, 1)) + rng.normal(size=(420, 4)) > 0
        scores = (rng.random((420, 40)) < 0.35 + 0.4 * mastered @ q.T / q.sum(axis=1)).astype(int)
        rows = gdmkit.diagnose(gdmkit.fit(scores, q, **study.QUICK).model, scores, irt=False).q_validation
        disputed += (rows["current_pvaf"] < 0.95).sum()
        changed += rows["changed"].sum()
    assert disputed > 40
    assert changed <= 1


def test_with_many_profiles_chance_raises_rmsd_but_flags_only_a_wrong_item():
    rng = np.random.default_rng(1)
    q = np.vstack([np.eye(9, dtype=int)] * 4)
    mastered = (rng.random((1000, 9)) < 0.5) @ q.T
    mastered[:, 0] &= mastered[:, 1]
    scores = (rng.random(mastered.shape) < 0.1 + 0.8 * mastered).astype(int)
    model = gdmkit.fit(scores, q, model="dina", structure="independent", **study.QUICK).model
    checks = gdmkit.diagnose(model, scores, irt=False)
    assert checks.model_fit.sparse
    assert (checks.item_fit["rmsd"] > 0.1).mean() > 0.5
    assert checks.item_fit["flagged"].arg_true().to_list() == [0]
    assert checks.q_validation.filter("changed")["suggested"].to_list() == ["1 1 0 0 0 0 0 0 0"]


def test_groups_that_the_fit_lacked_show_dif_and_not_their_ability():
    dif = checked(Design("dina", 2, 3000, "ungrouped"), 2, easier=[0, -0.7]).dif
    (row,) = dif.filter("flagged").iter_rows(named=True)
    assert (row["item"], row["group"], row["df"]) == (FAULTY, "1", 2)
    assert row["p"] == pytest.approx(engine.chi_square_sf(row["statistic"], 2))
    assert row["difference"] == pytest.approx(-row["effect_size"])
    assert 0.06 < row["effect_size"] < 0.14


def test_groups_too_small_for_a_test_of_dif_get_the_reason():
    rng, design = np.random.default_rng(1), Design("dina", 60, 8, "ungrouped")
    table, options = study.sitting(rng, design, *study.draw(rng, design))
    checks = study.diagnosed(study.fitted(design, table, options | {"min_unit": 1}), table, options, 1)
    assert checks.dif["p"].is_null().all()
    assert "at least 10 examinees" in checks.model_fit.reasons["dif"]


def test_an_item_with_parameters_for_each_group_fits_and_has_no_dif_test():
    rng = np.random.default_rng(3)
    design = Design("dina", 2, 1000)
    table, options = study.sitting(rng, design, *study.draw(rng, design, easier=[0, -1.5]))
    checks = gdmkit.diagnose(study.fitted(design, table, options | {"free": [FAULTY]}), table, irt=False)
    assert checks.dif.filter(item=FAULTY)["p"].item() is None
    assert checks.item_fit.filter(item=FAULTY)["md"].abs().max() < 1e-3
    assert checks.model_fit.p > 0.01
