"""The corrected hit rate and retest rate, against known profiles and real second sittings."""

import json
from importlib import import_module
from pathlib import Path

import gdmkit
import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal


@pytest.fixture
def bench(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benches")
    return import_module("corrected")


def rows(result, method="corrected", **others):
    return result.indices.filter(group="all", method=method, **others)


def codes(result):
    return {finding.code: finding for finding in result.summary.findings}


def sample(bench, design, seed=1):
    world = bench.DESIGNS[design](np.random.default_rng(seed))
    return world, bench.sitting(world), bench.q_of(world)


@pytest.mark.parametrize(
    ("design", "samples", "within"),
    [
        ("G-DINA, good items, 200", 4, 0.05),
        ("G-DINA, weak items, 500", 4, 0.05),
        ("DINA, 8 skills, 4,000", 1, 0.02),
        ("DINA, a hierarchy, 300", 4, 0.02),
        ("GDM, polytomous weighted booklets, 3,000", 2, 0.02),
    ],
)
def test_the_corrected_accuracy_is_the_real_hit_rate(bench, design, samples, within):
    (found,) = bench.summary(bench.study(design, samples), "accuracy").iter_rows(named=True)
    assert abs(found["corrected"]) < within
    assert abs(found["skills_corrected"]) < 0.02
    assert found["skills_covered"] >= 0.8


@pytest.mark.parametrize("design", ["DINA, 5 skills, 4,000", "One continuous ability, 3,000"])
def test_the_corrected_consistency_is_the_real_retest_rate(bench, design):
    trials = bench.study(design, 2).filter(index="consistency")
    assert trials.group_by("target").agg(pl.col("error").mean())["error"].abs().max() < 0.02


def test_continuous_abilities_are_named_as_the_source_of_the_retest_rate(bench):
    _, responses, q = sample(bench, "Four continuous abilities, r = .5, 3,000")
    fit = gdmkit.fit(responses, q, se=False, starts=1)
    assert codes(fit)["continuous_retest"].severity == "note"
    gaps = rows(fit, "cui", index="consistency")["estimate"] - rows(fit, index="consistency")["estimate"]
    assert gaps.min() > 0.02


@pytest.mark.parametrize(("skills", "given"), [(10, None), (8, 40)], ids=["many skills", "scattered"])
def test_a_retest_rate_that_needs_too_many_traits_is_withheld_in_every_sitting(
    bench, skills, given, tmp_path
):
    rng = np.random.default_rng(1)
    q = np.tile(np.eye(skills, dtype=int), (12 if given else 6, 1))
    logits = 2 * bench.traits(rng, 20_000 if given else 3000, skills, 0.3) @ q.T + rng.normal(size=len(q))
    responses = (rng.logistic(size=logits.shape) < logits).astype(float)
    if given:
        responses[rng.random(responses.shape).argsort(axis=1) >= given] = np.nan
    fit = gdmkit.fit(responses, q, se=False, starts=1, out=tmp_path)
    for result in (fit, gdmkit.score(tmp_path / "model.json", responses[:500])):
        assert rows(result, index="consistency").drop_nulls("lower").is_empty()
        assert rows(result, index="accuracy").drop_nulls("lower").height == skills + 1
        assert "no_retest_rate" in codes(result)
        assert "continuous_retest" not in codes(result)


def test_many_true_skills_keep_their_retest_rate(bench):
    world = bench.dina(np.random.default_rng(1), 4000, 9)
    trial = bench.trial(world, 1).filter(index="consistency", target="profile")
    assert trial["estimate"].item() == pytest.approx(trial["real"].item(), abs=0.03)


@pytest.mark.parametrize("kind", ["alike", "arbitrary"])
def test_many_small_groups_do_not_lower_the_hit_rate_or_flatter_it(bench, kind):
    trials = bench.study(f"DINA, 100 groups of 40, {kind}", 2)
    (rates,) = bench.priors(trials).iter_rows(named=True)
    assert rates["shrunk"] > max(rates["own"], rates["pooled"]) - 0.005
    assert abs(rates["own"] - rates["pooled"]) > 0.015
    assert abs(bench.summary(trials, "accuracy")["corrected"].item()) < 0.02


def test_where_the_data_cannot_tell_only_the_interval_is_given(bench):
    world, responses, q = sample(bench, "G-DINA, weak items, 200")
    fit = gdmkit.fit(responses, q, model="gdina", se=False, starts=1, cui=False)
    (row,) = rows(fit, target="profile").iter_rows(named=True)
    assert (row["index"], row["estimate"]) == ("accuracy", None)
    assert row["lower"] < (bench.levels_of(fit) == world.levels).all(axis=1).mean() < row["upper"]
    assert "profile" in codes(fit)["untold_accuracy"].subjects
    assert f"{row['lower']:.2f} to {row['upper']:.2f}" in repr(fit)


def test_an_unidentified_skill_has_no_corrected_indices_in_any_sitting():
    rng = np.random.default_rng(4)
    mastery = 0.6 * rng.normal(size=(1000, 1)) + 0.8 * rng.normal(size=(1000, 3)) > 0
    skills = np.repeat([0, 1, 2], [8, 8, 2])
    success = np.where(
        skills == 2, np.where(mastery[:, skills], 0.7, 0.35), np.where(mastery[:, skills], 0.85, 0.2)
    )
    responses = (rng.random(success.shape) < success).astype(int)
    fit = gdmkit.fit(responses, np.eye(3, dtype=int)[skills], model="dina", se=False, starts=1)
    hit_rate = (fit.examinees.select("^.*_level$").to_numpy() == mastery).all(axis=1).mean()
    for result in (fit, fit.model.score(responses)):
        assert rows(result, target="skill_3")["estimate", "lower", "upper"].rows() == [(None, None, None)] * 2
        assert codes(result)["no_corrected_indices"].subjects == ("skill_3",)
        assert rows(result, target="skill_1")["estimate"].is_not_null().all()
        (profile,) = rows(result, target="profile", index="accuracy").iter_rows(named=True)
        assert profile["estimate"] is None
        assert profile["lower"] < hit_rate < profile["upper"]


def test_score_plan_and_an_anchored_fit_apply_the_gaps_of_the_model_file(bench, tmp_path):
    world, responses, q = sample(bench, "G-DINA, good items, 500")
    fit = gdmkit.fit(responses, q, model="gdina", se=False, starts=1, out=tmp_path / "fit")
    stored = json.loads((tmp_path / "fit" / "model.json").read_text())["gaps"]
    sizes = [gap["size"] for gap in stored if gap["index"] == "accuracy"]
    assert sizes[0] > 0.02

    def gaps(result):
        return (
            rows(result, "wang", index="accuracy")["estimate"] - rows(result, index="accuracy")["estimate"]
        ).to_list()

    later = bench.sitting(world)
    for result in (fit, gdmkit.score(tmp_path / "fit", later), gdmkit.plan(tmp_path / "fit", cui_draws=2000)):
        assert gaps(result) == pytest.approx(sizes)
    anchored = gdmkit.fit(later, q, anchor=tmp_path / "fit", se=False, cui=False)
    assert np.greater_equal(gaps(anchored), np.array(sizes) - 1e-6).all()


def test_threads_the_order_of_rows_and_frequencies_change_nothing(bench):
    _, responses, q = sample(bench, "GDM, polytomous weighted booklets, 600")
    counted = responses.with_columns(count=np.arange(600) % 3)
    repeated = counted[np.repeat(np.arange(600), counted["count"])].drop("count").reverse()
    options = {"group": "group", "weight": "weight", "se": False, "starts": 1, "cui": False}
    one = gdmkit.fit(counted, q, frequency="count", threads=1, **options)
    assert_frame_equal(rows(one), rows(gdmkit.fit(repeated, q, threads=3, **options)), abs_tol=2e-6)


def test_a_large_sample_needs_no_sampler_and_a_middling_one_is_judged_on_a_part(bench):
    for examinees, sampled in ((12_000, True), (40_000, False)):
        world = bench.dina(np.random.default_rng(1), examinees, skills=5)
        trials = bench.trial(world, 1).filter(index="accuracy")
        assert (trials["claimed"] != trials["estimate"]).any() == sampled
        assert (trials["estimate"] - trials["real"]).abs().max() < 0.01


def test_latent_classes_are_corrected_too():
    rng = np.random.default_rng(1)
    errors = []
    for _ in range(4):
        classes = rng.integers(2, size=300)
        responses = rng.random((300, 12)) < np.where(classes[:, None], 0.63, 0.37)
        fit = gdmkit.fit(responses.astype(int), model="lca", classes=2, se=False, starts=2)
        same = ((fit.examinees["class"] - 1).to_numpy() == classes).mean()
        (row,) = rows(fit, target="class", index="accuracy").iter_rows(named=True)
        errors.append((row["lower"] + row["upper"]) / 2 - max(same, 1 - same))
    assert abs(np.mean(errors)) < 0.04
