"""`score` refuses another form, a shifted layout and a changed key, but no population that has moved."""

import json

import gdmkit
import numpy as np
import polars as pl
import pytest
from gdmkit.measures.spot_check import person_fit

from tests.support.files import run, says

QUICK = {"threads": 1, "cui": False}
ITEMS = [f"item{j + 1:02}" for j in range(36)]


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    gdmkit.demo(folder)
    return folder


@pytest.fixture(scope="module")
def model(demo):
    return gdmkit.load(demo)


def table(scores):
    return pl.DataFrame(np.asarray(scores, np.int8), ITEMS, orient="row")


def drawn(model, examinees, seed=2):
    return model.simulate(examinees, seed).responses.select(ITEMS).to_numpy(writable=True)


def miskeyed(scores):
    return (1 - scores) * (np.random.default_rng(1).random(scores.shape) < 1 / 3)


def codes(result):
    return {finding.code for finding in result.summary.findings if finding.severity != "note"}


def refusal(model, responses, **options):
    with pytest.raises(gdmkit.InputError, match="--accept-misfit") as caught:
        model.score(responses, **QUICK, **options)
    return str(caught.value)


def test_the_model_file_keeps_the_rates(demo):
    calibration = json.loads((demo / "model.json").read_text())["calibration"]
    rates = pl.read_csv(demo / "responses.csv").select(ITEMS).mean().row(0, named=True)
    assert calibration["converged"] and calibration["rates"] == pytest.approx(rates, abs=1e-4)
    assert calibration["misfitting"] is None


@pytest.mark.parametrize("examinees", [19, 400])
def test_a_shifted_layout_is_refused(model, examinees):
    says(refusal(model, table(np.roll(drawn(model, examinees), 1, axis=1))), "Out of line", "'item")


def test_changed_keys_are_named(model):
    scores = drawn(model, 1000)
    easiest = np.argsort(-scores.mean(axis=0))[:6]
    scores[:, easiest] = miskeyed(scores[:, easiest])
    message = refusal(model, table(scores))
    assert all(ITEMS[j] in message for j in easiest)


def test_half_under_another_key_fit_no_profile(model):
    scores = drawn(model, 1000)
    scores[::2] = miskeyed(scores[::2])
    says(refusal(model, table(scores)), "Too many rows fit no profile")


def test_a_model_without_a_record_of_its_calibration_is_checked_too(demo, model, tmp_path):
    stored = json.loads((demo / "model.json").read_text())
    (tmp_path / "model.json").write_text(json.dumps(stored | {"calibration": None}))
    bare, scores = gdmkit.load(tmp_path), drawn(model, 400)
    assert not codes(bare.score(table(scores), **QUICK))
    refusal(bare, table(np.roll(scores, 1, axis=1)))


def test_every_single_profile_passes(model):
    simulation = model.simulate(4000)
    for profile in simulation.truth["profile"].unique():
        alike = simulation.responses.filter(simulation.truth["profile"] == profile)
        assert "slight_drift" not in codes(model.score(alike, **QUICK))


@pytest.mark.parametrize("part", [slice(0, 300), slice(-300, None), slice(0, 1), slice(-5, None)])
def test_the_ablest_and_the_weakest_pass(model, part):
    scores = drawn(model, 3000)
    assert "misfit" not in codes(model.score(table(scores[np.argsort(scores.sum(axis=1))][part]), **QUICK))


def test_a_slight_drift_passes_with_a_finding(model):
    scores = drawn(model, 4000)
    middling = np.abs(scores.mean(axis=0) - 0.5).argmin()
    scores[:1100, middling] = 1
    findings = model.score(table(scores), **QUICK).summary.findings
    assert [(f.code, f.subjects) for f in findings if f.severity != "note"] == [
        ("slight_drift", (ITEMS[middling],))
    ]


def test_a_table_of_patterns_is_judged_by_its_counts():
    rng = np.random.default_rng(1)
    logits = rng.normal(size=(5000, 1)) + np.linspace(-2, 2, 8)
    patterns = pl.DataFrame((rng.logistic(size=logits.shape) < logits).astype(int)).group_by(pl.all()).len()
    for role in ("frequency", "weight"):
        model = gdmkit.fit(patterns, model="rasch", se=False, **{role: "len"}).model
        assert not codes(model.score(patterns)) & {"misfit", "slight_drift"}


def test_a_model_that_cannot_match_its_own_rates_takes_its_own_file(demo):
    equal = [{"parameter": "intercept"}]
    fit = gdmkit.fit(demo / "responses.csv", demo / "q.csv", equal=equal, se=False, starts=1, **QUICK)
    assert not codes(fit.model.score(demo / "responses.csv", **QUICK)) & {"misfit", "slight_drift"}


def test_accept_misfit_goes_on_and_every_sheet_says_so(demo, model, tmp_path):
    table(np.roll(drawn(model, 100), 1, axis=1)).write_csv(tmp_path / "shifted.csv")
    command = ("score", demo, tmp_path / "shifted.csv", "--no-cui", "--out", tmp_path / "o")
    assert run(*command).exit_code == 2 and not (tmp_path / "o").exists()
    accepted = run(*command, "--accept-misfit")
    assert accepted.exit_code == 0 and "do not fit the model file" in accepted.stderr
    for examinee in (1, 100):
        says(gdmkit.feedback(tmp_path / "o", examinee).notes[0], "do not fit", "may be wrong")
    assert run(*command, "--accept-misfit", "--fail-on", "concern").exit_code == 4


def test_an_unconverged_model_exits_3_and_its_sheets_say_so(demo, tmp_path):
    responses = demo / "responses.csv"
    early = gdmkit.fit(responses, demo / "q.csv", max_iterations=1, starts=1, se=False, **QUICK)
    early.model.save(tmp_path / "early.json")
    result = run("score", tmp_path / "early.json", responses, "--no-cui", "--out", tmp_path / "o")
    assert result.exit_code == 3 and "not converged" in result.stderr
    says(gdmkit.feedback(tmp_path / "o", 1).notes, "provisional")


@pytest.mark.parametrize("shift", [-1.5, 0, 1.5])
def test_person_fit_is_standard_normal_whatever_the_level(shift):
    rng = np.random.default_rng(1)
    logits = np.tile(np.linspace(-1.5, 1.5, 60), 4000)
    earned = rng.logistic(size=len(logits)) < logits + shift
    z = person_fit(np.repeat(np.arange(4000), 60), earned.astype(float), 1 / (1 + np.exp(-logits)))
    assert abs(z.mean()) < 0.1 and abs(z.std() - 1) < 0.05
