"""Findings agree with each other, in the summary, the model file, the report and the sheets."""

import json
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import gdmkit
import numpy as np
import polars as pl
import pytest
from gdmkit.base.findings import subjects_of
from gdmkit.commands.reporting import fit_sections, index_section
from gdmkit.commands.reporting.outcome import as_outcome
from gdmkit.io.marking import Marker
from gdmkit.measures.index_findings import weak_skills
from gdmkit.results.model_findings import hit_rates
from polars.testing import assert_frame_equal

from tests.support.files import run
from tests.support.pages import ITEMS, Page, Q, sitting

QUICK = {"se": False, "cui": False, "starts": 1}


def marks(folder):
    """The report's findings, as their marks and texts."""
    page = Page(gdmkit.report(folder))
    text = page.text("findings").removeprefix("Findings")
    for mark in ("Concern", "Look into", "Note", "Sound", "Result"):
        text = text.replace(f" {mark} ", f"\n{mark}\t")
    return [line.split("\t") for line in text.splitlines()[1:]]


def separate_skills(items, low, high, examinees=600):
    """Skill k has items[k] items of its own, which masters pass at high[k] and others at low[k]."""
    rng = np.random.default_rng(4)
    skill_of = np.repeat(range(len(items)), items)
    masters = rng.normal(size=(examinees, 1)) * 0.6 + 0.8 * rng.normal(size=(examinees, len(items))) > 0
    chances = np.where(masters, high, low)[:, skill_of]
    names = [f"i{j}" for j in range(len(skill_of))]
    responses = pl.DataFrame((rng.random(chances.shape) < chances).astype(int), names, orient="row")
    q = {"item": names} | {
        name: (skill_of == k).astype(int) for k, name in enumerate(("add", "carry", "rare"))
    }
    return responses.with_columns(id=pl.format("p{}", pl.int_range(examinees))), pl.DataFrame(q)


@pytest.fixture(scope="module")
def two_items(tmp_path_factory):
    """Two good items measure the skill `rare`, so its indices look well."""
    folder = tmp_path_factory.mktemp("two_items")
    responses, q = separate_skills([8, 8, 2], [0.2, 0.2, 0.05], [0.85, 0.85, 0.95])
    return gdmkit.fit(responses, q, model="dina", out=folder, **QUICK), responses, folder


def test_an_unidentified_skill_is_a_concern_and_nothing_about_it_is_sound(two_items):
    fit, _, folder = two_items
    stored = json.loads((folder / "model.json").read_text("utf-8"))["findings"]
    assert [(entry["code"], entry["subjects"]) for entry in stored if entry["severity"] == "concern"] == [
        ("unidentified", ["rare"])
    ]
    lines = marks(folder)
    assert [mark for mark, text in lines if "rare" in text] == ["Concern"]
    assert [mark for mark, text in lines if "classified correctly" in text] == ["Result"]
    assert all(warning in " ".join(text for _, text in lines) for warning in fit.summary.warnings)


def test_a_sheet_withholds_it_wherever_the_model_goes(two_items, tmp_path):
    fit, responses, folder = two_items
    first_format = json.loads((folder / "model.json").read_text("utf-8")) | {"findings": None}
    (tmp_path / "model.json").write_text(json.dumps(first_format))
    _, q = separate_skills([8, 8, 2], 0, 1)
    for result in (
        folder,
        fit.model.score(responses[:1], cui=False),
        gdmkit.score(tmp_path, responses[:1], cui=False),
        gdmkit.fit(responses, q, anchor=folder, **QUICK),
    ):
        sheet = gdmkit.feedback(result, "p0")
        assert sheet.skills["probability"].is_null().to_list() == [False, False, True]
        assert "rare withheld the test cannot tell" in " ".join(str(sheet).split())


def test_a_short_form_of_a_sound_bank_is_not_withheld():
    responses, q = separate_skills([8, 8, 8], 0.05, 0.95)
    bank = gdmkit.fit(responses, q, model="dina", **QUICK).model
    short = gdmkit.fit(responses.drop(q["item"][18:].to_list()), q[:18], anchor=bank, **QUICK)
    assert subjects_of(short.summary.findings, "unidentified") == []


@pytest.mark.parametrize("kind", ["sound", "weak", "alike"])
def test_a_sheet_is_the_same_alone_as_in_any_batch(kind):
    if kind == "alike":
        responses, q = sitting(overlap=5), Q
    else:
        responses, q = separate_skills(
            [6, 6, 6],
            [0.15, 0.15, 0.4 if kind == "weak" else 0.15],
            [0.85, 0.85, 0.6 if kind == "weak" else 0.85],
            3000,
        )
    fit = gdmkit.fit(responses, q, **QUICK)
    sheet = str(gdmkit.feedback(fit, "p0"))
    assert ("too weakly" in sheet, "correlate too highly" in sheet) == (kind == "weak", kind == "alike")
    alike = responses.filter(fit.examinees["profile"] == fit.examinees["profile"][0])
    for batch in (responses[:1], responses[:3], alike):
        assert str(gdmkit.feedback(fit.model.score(batch, cui=False), "p0")) == sheet


def test_a_level_against_its_probability_is_counted_and_undecided():
    fit = gdmkit.fit(sitting(3000), Q, **QUICK)
    against = {
        skill: (pl.col(f"{skill}_level") == 1) != (pl.col(f"{skill}_probability") > 0.5) for skill in "AB"
    }
    rows = fit.examinees.filter(pl.any_horizontal(against.values()))
    assert len(rows) > 1
    assert any(note.startswith(f"For {len(rows)} examinees") for note in fit.summary.notes)
    for row in rows.with_columns(**against).head(4).iter_rows(named=True):
        sheet = gdmkit.feedback(fit, row["id"])
        assert sheet.skills["level"].is_null().to_list() == [row["A"], row["B"]]
        assert "undecided" in str(sheet)
    strict = fit.model.score(sitting(), cutoff="A=0.9", cui=False)
    assert not any("undecided" in note for note in strict.summary.notes)
    near = strict.examinees.filter(pl.col("A_probability").is_between(0.6, 0.89))["id"][0]
    assert gdmkit.feedback(strict, near).skills["level"][0] == 0


def test_the_range_of_the_groups_is_of_all_of_them(tmp_path):
    """The two that differ most are the smallest of 32, and a report shows the 30 largest."""
    responses = sitting(1500).with_columns(g=pl.format("g{}", pl.int_range(1500) % 30))
    best, worst = (responses[:35].with_columns(g=pl.lit(name)) for name in ("best", "worst"))
    extremes = [best.with_columns(pl.col(ITEMS) * 0 + 1), worst.with_columns(pl.col(ITEMS) * 0)]
    gdmkit.fit(pl.concat([responses, *extremes]), Q, group="g", out=tmp_path, **QUICK)
    page = Page(gdmkit.report(tmp_path))
    assert "from 0% in group worst to 100% in group best" in page.text("findings")
    assert "The 30 largest of 32 groups are shown" in page.text("mastery")


def test_the_skills_correlations_are_weighted_wherever_they_stand(tmp_path):
    responses = sitting().with_columns(w=pl.col("w") * (1 + 5 * (pl.col("i0") == pl.col("i1"))))
    fit = gdmkit.fit(responses, Q, weight="w", **QUICK)
    chances = fit.examinees["A_probability", "B_probability"].to_numpy().T
    covariance = np.cov(np.log(chances / (1 - chances)), aweights=responses["w"])
    expected = pytest.approx(covariance[0, 1] / np.sqrt(covariance[0, 0] * covariance[1, 1]), abs=1e-9)
    assert fit.summary.skill_correlations[0].correlation == expected
    assert gdmkit.compare(fit, fit).correlations["correlation"][1] == expected


def test_a_survey_without_groups_is_reported(tmp_path):
    responses = sitting().with_columns(zone=pl.int_range(800) // 100)
    gdmkit.fit(responses, Q, out=tmp_path, **QUICK)
    row = gdmkit.survey(tmp_path, responses, zone="zone", out=tmp_path).estimates.row(0, named=True)
    assert "{lower:.3f}–{upper:.3f}".format(**row) in Page(gdmkit.report(tmp_path)).text("survey")


@pytest.mark.parametrize("weight", [None, "w"])
def test_compare_pairs_a_sorted_table_by_id_and_refuses_a_cut_one(tmp_path, weight):
    sitting().write_csv(tmp_path / "r.csv")
    folders = [tmp_path / "gdm", tmp_path / "dina"]
    for folder in folders:
        gdmkit.fit(tmp_path / "r.csv", Q, model=folder.name, weight=weight, out=folder, **QUICK)
    before = gdmkit.compare(*folders)
    path = folders[0] / "examinees.csv"
    table = pl.read_csv(path, infer_schema=False).sort("profile")
    table.write_csv(path)
    after = gdmkit.compare(*folders)
    assert_frame_equal(after.agreement, before.agreement, rel_tol=1e-9)
    assert_frame_equal(after.correlations, before.correlations, rel_tol=1e-9)
    table.with_columns(pl.col("id").replace("p1", "p2")).write_csv(path)
    with pytest.raises(gdmkit.InputError, match="changed after the run"):
        gdmkit.compare(*folders)
    table[:300].write_csv(path)
    for command in (lambda: gdmkit.compare(*folders), lambda: gdmkit.report(folders[0])):
        with pytest.raises(gdmkit.InputError, match="has 300 rows, but the run wrote 800"):
            command()


def test_a_fault_of_ours_is_not_blamed_on_the_folder(two_items, monkeypatch):
    monkeypatch.setattr(fit_sections, "convergence", lambda outcome: outcome.indices["no such column"])
    with pytest.raises(pl.exceptions.ColumnNotFoundError):
        run("report", two_items[2])


def test_the_warnings_of_an_old_summary_still_withhold(two_items, tmp_path):
    fit, *_ = two_items
    fit.write(tmp_path)
    summary = json.loads((tmp_path / "summary.json").read_text("utf-8")) | {"format_version": 1}
    del summary["findings"], summary["skill_correlations"]
    (tmp_path / "summary.json").write_text(json.dumps(summary))
    assert gdmkit.feedback(tmp_path, "p0").skills["level"].is_null().to_list() == [False, False, True]


def test_clean_samples_draw_no_concern():
    """A small run of benches/false_alarms.py."""
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(Path(__file__).parents[2] / "benches")
        study = import_module("false_alarms")
    findings = set().union(*(study.findings_of(name, 1, diagnose=True) for name in study.DESIGNS))
    assert [code for _, severity, code in findings if severity == "concern"] == []


def test_a_fault_of_ours_is_not_blamed_on_the_responses(monkeypatch):
    monkeypatch.setattr(Marker, "mark_columns", lambda *_: np.zeros(2) + np.zeros(3))
    with pytest.raises(ValueError, match="broadcast") as caught:
        gdmkit.fit(sitting(), Q)
    assert not isinstance(caught.value, gdmkit.InputError)


def test_the_corrected_rates_lead_and_decide_what_is_weak():
    """Skill A has a corrected hit rate, far below wang's, and B only an interval."""
    fit = gdmkit.fit(sitting(), Q, **QUICK)
    rows = {"target": ["A", "B"], "estimate": [0.7, None], "lower": [0.68, 0.6], "upper": [0.72, 0.95]}
    corrected = pl.DataFrame(rows | {"group": "all", "index": "accuracy", "method": "corrected"})
    table = pl.concat([fit.indices.filter(pl.col("method") != "corrected"), corrected], how="diagonal")
    assert subjects_of(weak_skills(table), "weak") == ["A"]
    fit.summary.findings = hit_rates(table, ["A", "B"])
    fit = replace(fit, indices=table)
    assert "right for 60% to 95% of examinees" in gdmkit.feedback(fit, "p0").notes[0]
    section = index_section.indices(as_outcome(fit), [])
    assert not section.sound
    assert section.results[0].startswith(
        "A is classified correctly for 70% of examinees. The hit rate of B lies between 60% and 95%."
    )


@pytest.mark.parametrize(
    ("kappa", "upper", "weak"), [(0.55, 0.59, True), (0.55, 0.65, False), (0.3, 1.0, True)]
)
def test_sampling_error_excuses_a_low_kappa_but_not_a_very_low_one(kappa, upper, weak):
    keys = {"group": ["all"], "target": "A", "index": "kappa", "method": "wang"}
    assert bool(weak_skills(pl.DataFrame(keys | {"estimate": kappa, "upper": upper}))) == weak
