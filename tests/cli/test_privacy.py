"""IDs, names and paths stay in the files that docs/privacy.md lists, and a small group has no figures."""

import json
import re
from pathlib import Path

import gdmkit
import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests.support.files import run, says, small_test

PAGE = (Path(__file__).parents[2] / "docs" / "privacy.md").read_text("utf-8")
ID, NAME, FOLDER = "SSN7", "Pupil", "secret-folder"
FIT = {"threads": 1, "starts": 1}
RESPONSES, Q = small_test()


def listed(column):
    """The files that have a yes in a column of the page's table."""
    table = PAGE.partition("\n## ")[0]
    rows = [
        [cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines() if line[:2] == "| "
    ]
    at = rows[0].index(column)
    return {name for row in rows[1:] if row[at].startswith("yes") for name in re.findall(r"`(.+?)`", row[0])}


def content(path):
    return pl.read_parquet(path).write_csv().encode() if path.suffix == ".parquet" else path.read_bytes()


def marked():
    number = pl.int_range(pl.len())
    return RESPONSES.with_columns(
        id=pl.format(ID + "{}", number),
        name=pl.format(NAME + " Name{}", number),
        school=pl.when(number == 17).then(pl.lit("braille")).otherwise(pl.format("s{}", number % 2)),
        zone=number % 10,
        w=1 + number % 3 / 2,
    )


def test_marked_ids_and_names_are_only_where_the_page_says(tmp_path, monkeypatch):
    home = tmp_path / FOLDER
    home.mkdir()
    monkeypatch.chdir(home)
    responses = marked()
    responses[3, "id"] = f"={ID}3"
    responses.write_csv("r.csv")
    responses.write_csv("headless.csv", include_header=False)
    odd = pl.concat([responses, responses[4:6]]).with_columns(pl.col("E1").cast(pl.String)).drop("E8")
    odd[9, "E1"] = "x"
    odd.write_csv("odd.csv")
    stacked = responses.unpivot(
        Q["item"].to_list(), index=["id", "school"], variable_name="item", value_name="response"
    )
    pl.concat([stacked, stacked.head(1).with_columns(school=pl.lit("s1"))]).write_csv("long.csv")
    Path("short.csv").write_text(Path("r.csv").read_text().replace(f"{NAME} Name5,", f"{NAME}, Name5,"))
    Q.with_columns(remark=pl.lit("new")).write_csv("q.csv")
    inputs = set(home.iterdir())

    def fit(*words):
        return ("fit", *words, "--starts", 1, "--out", home / "fit")

    r, q = home / "r.csv", ("--q", home / "q.csv")
    succeeding = [
        fit(r, *q, "--group", "school", "--by", "zone", "--posteriors"),
        ("fit", r, *q, "--model", "dina", "--starts", 1, "--no-se", "--out", home / "dina"),
        ("check", r, *q, "--group", "school", "--statistics", "classical.csv"),
        ("score", home / "fit", home / "odd.csv", "--max-rejected", 1, "--out", home / "night"),
        ("report", home / "night"),
        ("diagnose", home / "fit", home / "odd.csv", "--max-rejected", 1, "--out", home / "fit"),
        ("survey", home / "fit", r, "--zone", "zone", "--plausible-values", 1, "--out", home / "fit"),
        ("report", home / "fit"),
        ("compare", home / "fit", home / "dina", "--out", home / "compared"),
        ("compare", home / "fit", home / "dina", "--forms", "--out", home / "forms"),
        ("cross-validate", r, *q, "--folds", 2, "--starts", 1, "--out", home / "folds"),
        ("fit", r, "--items", "E1:E8", "--model", "2pl", "--out", home / "trait"),
        ("fit", r, "--items", "E1:E8", "--anchor", home / "trait", "--out", home / "anchored"),
        ("fit", r, "--items", "E1:E8", "--model", "rasch", "--covariate", "school,name", "--out", "latent"),
        ("link", home / "anchored", home / "trait", "--out", home / "linked"),
        ("growth", home / "fit", r, r, "--out", home / "growth"),
        (
            "scale",
            home / "trait",
            "--mean",
            50,
            "--sd",
            10,
            "--performance",
            "Pass=50",
            "--out",
            "scaled.json",
        ),
        ("plan", home / "scaled.json", "--cui-draws", 100, "--out", home / "form"),
        ("plan", home / "fit", "--out", home / "plan"),
        ("build", home / "dina" / "items.csv", *q, "--model", "dina", "--out", "built.json"),
        ("simulate", home / "fit", "--examinees", 20, "--out", "simulated.csv"),
        ("verify", home / "night"),
    ]
    failing = [
        fit(r, "--model", "2pl"),
        fit(r, "--model", "2pl", "--items", "E1:name"),
        fit(r, "--model", "2pl", "--items", "id:E8", "--id", "zone"),
        fit(r, *q, "--weight", "name"),
        fit(r, *q, "--weight", "name", "--max-rejected", 2),
        fit(r, *q, "--frequency", "id", "--id", "zone"),
        fit("headless.csv", *q),
        fit("headless.csv", "--model", "2pl"),
        fit("short.csv", *q),
        fit("long.csv", *q, "--long"),
        fit("long.csv", *q, "--long", "--group", "school"),
        fit("long.csv", *q),
        fit(r, "--q", r),
        fit(r, *q, "--key", r),
        fit(r, *q, "--layout", r),
        fit(r, "--spec", r),
        ("score", "fit", "odd.csv", "--out", "night"),
        ("score", "fit", "headless.csv", "--out", "night"),
        ("score", "fit", "odd.csv", "--max-rejected", 1, "--fail-on", "look", "--out", "night"),
        ("growth", "fit", r, "odd.csv", "--max-rejected", 1, "--out", "growth"),
        ("score", r, r, "--out", "night"),
        ("survey", "fit", r, "--zone", "name", "--out", "fit"),
        ("build", r, "--out", "built.json"),
        ("feedback", "fit", "nobody"),
        ("feedback", "night", f"{ID}4"),
    ]
    faults = []
    for command in (*succeeding, *failing):
        result = run(*command)
        if (result.exit_code == 0) != (command in succeeding) or re.search(
            f"{ID}|{NAME}", result.output, re.I
        ):
            faults.append((command, result.exit_code, result.output[:600]))
    assert not faults, "\n".join(map(str, faults))

    def holding(mark):
        written = (path for path in home.rglob("*") if path.is_file() and path not in inputs)
        return {path.name for path in written if mark.encode() in content(path)}

    assert holding(ID) == listed("IDs")
    assert holding(NAME) == set()
    assert holding(FOLDER) == listed("Paths")
    assert holding("braille") <= listed("IDs") | {"summary.json", "report.html"}
    assert "braille" not in Path("fit/report.html").read_text("utf-8")
    for path in home.rglob("*.json"):
        assert FOLDER not in json.dumps(json.loads(path.read_text("utf-8")).get("findings"))


def test_kept_names_are_only_in_the_examinee_table_and_on_their_own_classs_page(tmp_path):
    gdmkit.fit(marked(), Q, by="school", keep="name", se=False, out=tmp_path, **FIT)
    gdmkit.report(tmp_path)
    gdmkit.feedback(tmp_path, by="school", name="name", out=tmp_path / "pages")
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert {path.name for path in files if b"Name17<" in path.read_bytes()} == {"braille.html"}
    holding = {path.name for path in files if NAME.encode() in path.read_bytes()}
    assert holding == {"examinees.csv", "braille.html", "s0.html", "s1.html"}
    assert "braille" not in (tmp_path / "report.html").read_text("utf-8")


def test_a_column_of_names_gets_one_line():
    with pytest.raises(gdmkit.InputError) as caught:
        gdmkit.fit(marked().select("id", "^E.$", pupil="name"), model="2pl")
    assert "\n" not in str(caught.value) and "--items" in str(caught.value) and NAME not in str(caught.value)


def grouped(*sizes):
    labels = np.repeat(list("abcd")[: len(sizes)], sizes)
    return RESPONSES.head(len(labels)).with_columns(g=pl.Series(labels))


def test_a_small_group_takes_the_pooled_distribution():
    responses = grouped(9, 150, 131, 10)
    fit = gdmkit.fit(responses, Q, group="g", **FIT)
    groupless = gdmkit.fit(responses.with_columns(pl.col("g").replace("a", None)), Q, group="g", **FIT)
    for name in ("items", "skills", "profiles", "indices", "confusion"):
        assert_frame_equal(getattr(fit, name), getattr(groupless, name))
    assert_frame_equal(fit.examinees.drop("group"), groupless.examinees.drop("group"))
    assert fit.examinees["group"].equals(responses["g"]) and gdmkit.feedback(fit, "p0").skills.height == 2
    assert fit.summary.groups == {"b": 150, "c": 131, "d": 10}
    assert fit.model._compiled.description.reference_group == "b"
    says(fit.summary.warnings, "1 group has fewer than 10")
    with pytest.raises(gdmkit.InputError, match="min_unit"):
        gdmkit.fit(responses, Q, group="g", reference_group="a")


def test_one_large_group_is_not_named_for_everybody():
    fit = gdmkit.fit(grouped(299, 1), Q, group="g", **FIT)
    assert set(fit.skills["group"]) == {"all"}
    assert not any("does not know" in text for text in fit.model.score(grouped(20, 1)).summary.warnings)


def test_the_model_keeps_min_unit_for_every_command(tmp_path):
    fit = gdmkit.fit(grouped(100, 100, 100), Q, group="g", min_unit=25, se=False, **FIT)
    night = grouped(100, 100, 24).with_columns(zone=pl.int_range(pl.len()) % 8)
    scores = fit.model.score(night, out=tmp_path)
    assert_frame_equal(scores.examinees, fit.examinees.head(224))
    assert scores.summary.groups == {"a": 100, "b": 100, "c": None}
    assert "group c" not in gdmkit.report(tmp_path).read_text("utf-8")
    checks, survey = gdmkit.diagnose(fit, night, irt=False), gdmkit.survey(fit, night, zone="zone")
    tables = (
        scores.indices,
        scores.confusion,
        checks.item_fit,
        checks.item_cells,
        checks.dif,
        survey.estimates,
    )
    for table in (*tables, survey.differences, gdmkit.check(night, Q, group="g", min_unit=25).groups):
        assert {"b"} <= set(table["group"]) <= {"all", "a", "b"}
    assert list(checks.model_fit.groups) == ["a", "b"] and checks.person_fit["lz"].null_count() == 0
    assert "c" in fit.model.score(night, min_unit=24).indices["group"]


def test_a_file_of_a_few_has_rows_and_sheets_but_no_figures(tmp_path):
    model = gdmkit.fit(RESPONSES, Q, se=False, **FIT).model
    scores = model.score(RESPONSES.head(9), out=tmp_path)
    assert scores.indices.is_empty() and scores.confusion.is_empty() and "mastery" not in repr(scores)
    assert (
        scores.examinees["profile"].null_count() == 0 and gdmkit.feedback(tmp_path, "p0").skills.height == 2
    )
    page = gdmkit.report(tmp_path).read_text("utf-8")
    assert "no figure about them" in page and "<svg" not in page
    with pytest.raises(gdmkit.InputError, match="min_unit"):
        gdmkit.diagnose(model, RESPONSES.head(9))
