"""A page for each class."""

import gdmkit
import polars as pl
import pytest
from gdmkit.base.errors import InputError

from tests.support.pages import ITEMS, Page, Q, sitting

ROW = pl.int_range(pl.len())
QUICK = {"starts": 1, "se": False, "cui": False}
RESPONSES = sitting(300).with_columns(
    room=pl.format("r{}", ROW // 25), school=pl.format("s{}", ROW // 100), name=pl.format("Pupil {}.", ROW)
)
LABELS = pl.DataFrame(
    {"skill": ["a"], "label": ["<i>Adding"], "description": ["Adds <b>sums"], "Next steps": ["Count <u>on"]}
)


@pytest.fixture(scope="module")
def fit():
    return gdmkit.fit(RESPONSES, Q, by="room", keep=["school", "name"], **QUICK)


def pages_of(fit, responses, folder, **options):
    scores = gdmkit.score(fit, responses, keep=["room", "school", "name"], cui=False)
    return gdmkit.feedback(scores, by="room", name="name", out=folder, **options)


def test_a_page_has_the_grid_the_comparison_the_needs_and_the_sheets(fit, tmp_path, cli):
    fit.write(tmp_path / "fit")
    LABELS.write_csv(tmp_path / "labels.csv")
    options = ["--name", "name", "--title", "<s>Autumn", "--labels", tmp_path / "labels.csv"]
    done = cli("feedback", tmp_path / "fit", "--by", "room", *options, "--out", tmp_path / "pages")
    assert "12 pages with 300 sheets" in done.stdout
    page, everybody = Page(tmp_path / "pages" / "r5.html"), fit.examinees
    room = everybody.filter(room="r5")
    assert page.sections == ["students", "comparison", "needs", *(f"student-{n}" for n in range(1, 26))]
    assert page.source.count("Pupil 149.") >= 2 and "Pupil 150." not in page.source

    mastered = (pl.col("A_level") == 1) & (pl.col("A_probability") > 0.5)
    here, school, whole = (
        t.select(mastered.mean()).item() for t in (room, everybody.filter(school="s1"), everybody)
    )
    estimate = "{estimate:.0%} {lower:.0%} to {upper:.0%}".format(
        **fit.breakdown.filter(unit="r5").row(0, named=True)
    )
    row = f"<i>Adding {here:.0%} {round(25 * here)} of 25 {school:.0%} {whole:.0%} {estimate}"
    assert row in page.text("comparison")
    needy = room.filter(pl.col("A_probability") <= 0.2).sort("A_probability", maintain_order=True)["name"]
    assert f"Not yet mastered ({len(needy)}): {' '.join(needy)}" in page.text("needs")

    for place, student in enumerate(room.iter_rows(named=True), 1):
        sheet = page.text(f"student-{place}")
        assert sheet.count("Pupil") == 1 and f"<s>Autumn {student['name']} {student['id']}" in sheet
        assert "Adds <b>sums" in sheet and f"{student['points']} of 12" in sheet
        assert ("Count <u>on" in sheet) == (student["A_level"] == 0 or student["A_probability"] < 0.5)
    assert not page.tags & {"script", "s", "b", "u", "img"} and "://" not in page.source


def test_names_never_decide_a_path_and_old_pages_go(fit, tmp_path):
    odd = ["../../up", "/etc/x", "5A", "5a", "5 A", "5/A", "CON", "…", "é" * 300, "<script>", "NA", ".gdmkit"]
    responses = RESPONSES.with_columns(room=pl.lit(pl.Series(odd)).gather(ROW // 25), name=pl.lit("<script>"))
    folder = tmp_path / "a" / "b"
    pages_of(fit, RESPONSES, folder)
    (folder / "mine.html").write_text("mine")
    written = pages_of(fit, responses, folder)
    files = written.pages["file"].to_list()
    assert len({name.lower() for name in files}) == 12 and "none.html" in files and "CON.html" not in files
    assert set(tmp_path.rglob("*.html")) == {folder / name for name in (*files, "mine.html")}
    assert all("script" not in Page(folder / name).tags for name in files)
    with pytest.raises(InputError, match="gdmkit did not write it"):
        pages_of(fit, RESPONSES.with_columns(room=pl.lit("mine"), school=pl.lit("s")), folder)


def test_classes_of_one_name_in_two_schools_get_a_page_each(fit, tmp_path):
    written = pages_of(fit, RESPONSES.head(200).with_columns(room=pl.format("5{}", ROW // 50 % 2)), tmp_path)
    assert written.pages["file"].to_list() == ["s0_50.html", "s0_51.html", "s1_50.html", "s1_51.html"]
    assert [finding.code for finding in written.findings] == ["class_in_several_schools"]


def test_no_figure_tells_of_a_few_students(fit, tmp_path):
    responses = RESPONSES.head(150).with_columns(
        pl.when(ROW != 3).then(pl.col(ITEMS)),
        room=pl.when(ROW < 4).then(pl.lit("few")).otherwise(pl.col("school") + "a"),
    )
    pages_of(fit, responses, tmp_path)
    few, rest = Page(tmp_path / "few.html"), Page(tmp_path / "s0a.html")
    assert "this class" not in few.text() and "its school" in few.text("comparison")
    assert "No responses were recorded" in few.text("student-4")
    assert "its school" not in rest.text() and "this class everybody" in rest.text("comparison")


def test_a_scale_shows_scale_scores_and_performance_levels(tmp_path):
    rasch = gdmkit.fit(RESPONSES, model="rasch", items=ITEMS, **QUICK)
    model = gdmkit.scale(rasch.model, mean=500, sd=100, performance=["Basic=450", "Proficient=560"])
    scores = gdmkit.score(model, RESPONSES, by="room", cui=False)
    gdmkit.feedback(scores, by="room", out=tmp_path)
    page, room = Page(tmp_path / "r0.html"), scores.examinees.filter(room="r0")
    assert "{id} {theta_scale_score} {theta_performance}".format(**room.row(0, named=True)) in page.text(
        "students"
    )
    assert f"mean scale score {room['theta_scale_score'].mean():.0f}" in page.text("comparison")
    assert f"{500 + 100 * scores.breakdown['estimate'][0]:.0f} " in page.text("comparison")
    assert f"Below Basic ({len(room.filter(theta_performance='Below Basic'))})" in page.text("needs")


@pytest.mark.parametrize(
    ("options", "shown"),
    [({"q": Q, "levels": "-1,0,1"}, "A level 2"), ({"model": "lca", "classes": 2}, "latent class class 2")],
)
def test_levels_and_latent_classes_are_compared_too(options, shown, tmp_path):
    fitted = gdmkit.fit(RESPONSES, items=ITEMS, by="school", **options, **QUICK)
    gdmkit.feedback(fitted, by="school", out=tmp_path)
    assert shown in Page(tmp_path / "s0.html").text("comparison")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "either"),
        ({"id": "p1", "by": "room"}, "either"),
        ({"by": "room", "out": None}, "--out"),
        ({"by": "teacher"}, "again with --keep 'teacher'"),
        ({"by": "room", "labels": LABELS.with_columns(skill=pl.lit("C"))}, "no skill 'C'"),
        ({"by": "room", "labels": LABELS.rename({"label": "lable"})}, "'lable'"),
    ],
)
def test_what_cannot_make_pages_is_refused(fit, options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        gdmkit.feedback(fit, **{"out": tmp_path / "pages"} | options)
    assert not (tmp_path / "pages").exists()
