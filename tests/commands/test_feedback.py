"""The sheet of one examinee."""

import gdmkit
import numpy as np
import polars as pl
import pytest
from gdmkit.commands.reporting.sheet import level_confidence

from tests.support.pages import ITEMS, Page, Q, sitting

TOO_ALIKE = "correlate too highly to be read separately"


@pytest.fixture(scope="module")
def fit():
    return gdmkit.fit(sitting(overlap=0), Q)


def test_it_gives_each_skills_probability_level_and_certainty(fit):
    row = fit.examinees.filter(pl.col("A_probability").is_between(0.06, 0.19), A_level=0).row(0, named=True)
    sheet, chance = gdmkit.feedback(fit, row["id"]), row["A_probability"]
    assert sheet.skills.select("skill", "level", "probability").rows() == [
        (skill, row[f"{skill}_level"], row[f"{skill}_probability"]) for skill in "AB"
    ]
    assert sheet.skills["confidence"][0] == 1 - chance
    assert f"A not yet mastered {chance:.0%} fairly sure ({1 - chance:.0%})" in " ".join(str(sheet).split())
    assert TOO_ALIKE not in " ".join(sheet.notes)


def test_it_says_when_skills_cannot_be_read_separately():
    notes = gdmkit.feedback(gdmkit.fit(sitting(overlap=5), Q), "p1").notes
    assert f"These skills {TOO_ALIKE}: 'A', 'B'." in " ".join(notes)


def test_the_command_writes_a_page_with_names_as_text(tmp_path, cli):
    responses = sitting().with_columns(pl.col("id").replace("p3", "<b>007"))
    gdmkit.fit(responses, Q.rename({"A": "<u>"}), out=tmp_path)
    done = cli("feedback", tmp_path, "<b>007", "--out", tmp_path / "sheet.html")
    assert done.stdout.startswith("Feedback for <b>007")
    page = Page(tmp_path / "sheet.html")
    assert not page.tags & {"b", "u"}
    assert "<b>007" in page.text()
    assert "<u>" in page.text()
    assert "<u>" not in gdmkit.feedback(tmp_path, "<b>007")._repr_html_()


def test_an_id_must_name_one_row(fit, tmp_path):
    scores = fit.model.score(sitting(40).with_columns(pl.col("id").replace("p7", "p1")))
    second = gdmkit.feedback(scores, "p1", occurrence=2)
    assert second.skills["probability"][0] == scores.examinees["A_probability"][7]
    for id, options, cause in (
        ("p7", {}, "No examinee has that ID"),
        ("p1", {}, "is on 2 rows"),
        ("p1", {"occurrence": 0}, "from 1 to 2"),
        ("p2", {"out": tmp_path / "sheet.pdf"}, "Name an .html file"),
    ):
        with pytest.raises(gdmkit.InputError, match=cause):
            gdmkit.feedback(scores, id, **options)


def test_it_says_what_was_not_answered(fit):
    row = pl.int_range(pl.len())
    asked = {item: row > (-1 if j % 3 == 0 else 1) for j, item in enumerate(ITEMS)}
    gaps = sitting(40).with_columns(pl.when(row != 0, given).then(item) for item, given in asked.items())
    scores = fit.model.score(gaps)
    assert gdmkit.feedback(scores, "p0").notes == ["No responses were recorded, so there is no result."]
    assert "No item on B was answered" in " ".join(gdmkit.feedback(scores, "p1").notes)


def test_a_trait_has_a_range_and_no_verdict():
    fit = gdmkit.fit(sitting(), items=ITEMS, model="2pl", se=False)
    mean, sd = fit.examinees.select("theta_mean", "theta_sd").row(0)
    text = str(gdmkit.feedback(fit, "p0"))
    assert f"{mean:.2f} ({mean - 1.96 * sd:.2f} to {mean + 1.96 * sd:.2f})" in text
    assert "mastered" not in text


@pytest.mark.parametrize("scores", [[-1, 0, 2], [0, 1, 2, 4, 5]])
def test_a_levels_confidence_is_exact_for_three_levels_and_never_overstated(scores):
    for chances in np.random.default_rng(1).dirichlet([0.2] * len(scores), 100):
        mean = chances @ scores
        sd = np.sqrt(chances @ (scores - mean) ** 2)
        found = np.array([level_confidence(scores, level, mean, sd) for level in range(len(scores))])
        assert (found <= chances + 1e-9).all()
        assert len(scores) > 3 or found == pytest.approx(chances, abs=1e-9)
