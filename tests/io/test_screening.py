"""Rows that get no result, the counts of the examinee table, and what a fixed-width file gives away."""

from pathlib import Path

import gdmkit
import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests.support.files import here, run, says, small_test  # noqa: F401

QUICK = {"threads": 1, "cui": False}
FIT = QUICK | {"se": False, "starts": 1}
RESPONSES, Q = small_test()
ITEMS = Q["item"].to_list()
KEY = pl.DataFrame({"item": ITEMS, "key": list("ABCDABCD")})
LAYOUT = pl.DataFrame({"name": ["id", "E1:E8"], "start": [1, 5], "width": [4, 8]})


def options(responses):
    """The responses as letters: the key, or the letter after it."""
    letters = {item: {1: key, 0: "BCDA"["ABCD".index(key)]} for item, key in KEY.rows()}
    return responses.with_columns(pl.col(item).replace_strict(letters[item]) for item in ITEMS)


def lines():
    return [f"{row[0]:4}" + "".join(row[1:]) for row in options(RESPONSES).rows()]


def saved(rows, path, end="\n"):
    path.write_text("\n".join(rows) + end)
    return path


def long(responses):
    return responses.unpivot(index="id", variable_name="item", value_name="response")


@pytest.fixture(scope="module")
def model():
    return gdmkit.fit(RESPONSES, Q, **FIT).model


@pytest.fixture(scope="module")
def keyed(tmp_path_factory):
    path = saved(lines(), tmp_path_factory.mktemp("keyed") / "may.txt")
    return gdmkit.fit(path, Q, key=KEY, layout=LAYOUT, omitted="-", **FIT).model


def refusal(model, responses, **keywords):
    with pytest.raises(gdmkit.InputError) as caught:
        model.score(responses, **QUICK, **keywords)
    return str(caught.value)


def test_the_table_counts_answers_and_points(simulated):
    responses, q = simulated("questionnaire")
    table = gdmkit.fit(responses, q, model="gpcm", **FIT).examinees
    scores = pl.read_csv(responses).select(*pl.read_csv(q)["item"]).to_numpy().astype(float)
    given, ok = ~np.isnan(scores), (table["status"] == "ok").to_numpy()
    assert table.columns[-3:] == ["responses", "points", "points_possible"]
    assert table["responses"].to_list() == given.sum(axis=1).tolist()
    assert table["points"].drop_nulls().to_list() == np.nansum(scores, axis=1)[ok].tolist()
    assert table["points_possible"].drop_nulls().to_list() == (given @ np.nanmax(scores, axis=0))[ok].tolist()


@pytest.mark.parametrize("shape", [lambda table: table, long], ids=["wide", "long"])
def test_an_omit_code_is_no_answer(keyed, shape):
    rows = [["one", "A", *"-------"], ["none", *"--------"], ["three", "A", "B", "D", *[None] * 5]]
    responses = shape(pl.DataFrame(rows, dict.fromkeys(["id", *ITEMS], pl.String), orient="row"))

    def result(least):
        table = keyed.score(responses, long=shape is long, min_responses=least, **QUICK).examinees
        return table.select(
            "status", pl.col("profile").is_null(), "responses", "points", "points_possible"
        ).rows()

    absent = ("no_responses", True, 0, None, None)
    assert result(1) == [("ok", False, 1, 1, 8), absent, ("ok", False, 3, 2, 3)]
    assert result(3) == [("too_few_responses", True, 1, 1, 8), absent, ("ok", False, 3, 2, 3)]


def test_too_few_responses_count_nowhere_and_the_model_keeps_the_rule():
    sparse = pl.concat([RESPONSES, pl.DataFrame({"id": ["x", "y"], "E1": [1, 0]})], how="diagonal")
    fit, without = gdmkit.fit(sparse, Q, min_responses=2, **FIT), gdmkit.fit(RESPONSES, Q, **FIT)
    assert_frame_equal(fit.items, without.items)
    assert_frame_equal(fit.indices, without.indices)
    assert_frame_equal(fit.model.score(sparse, **QUICK).examinees, fit.examinees)
    says(gdmkit.feedback(fit, "x").notes, "Too few")


@pytest.mark.usefixtures("here")
def test_rejected_rows_keep_their_place_and_change_nobody_else(model):
    model.save("model.json")
    rows = Path("r.csv").read_text().splitlines()
    rows[3], rows[10], rows[20], rows[300] = (
        rows[3][:-1] + "x",
        rows[10] + ",1",
        rows[20][:-1] + "7",
        "p299,1",
    )
    saved(rows, Path("night.csv"))
    command = ("score", "model.json", "night.csv", "--no-cui", "--out", "o")
    assert run(*command).exit_code == 2
    over = run(*command, "--max-rejected", 3)
    assert over.exit_code == 2 and "--max-rejected 3" in over.stderr and not Path("o").exists()
    assert run(*command, "--max-rejected", 4, "--fail-on", "look").exit_code == 4
    assert run(*command, "--max-rejected", 4).exit_code == 0

    rejected = pl.read_csv("o/rejected.csv")
    assert rejected.drop("reason").rows() == [
        ("night.csv", 4, "p2", "E8", "x"),
        ("night.csv", 11, "p9", None, "10 fields"),
        ("night.csv", 21, "p19", "E8", "7"),
        ("night.csv", 301, "p299", None, "2 fields"),
    ]
    assert run("score", "model.json", "r.csv", "--no-cui", "--out", "clean").exit_code == 0
    table, clean = pl.read_csv("o/examinees.csv"), pl.read_csv("clean/examinees.csv")
    out = table["status"] == "rejected"
    assert table["id"].equals(clean["id"]) and table["id"].filter(out).equals(rejected["id"])
    assert_frame_equal(table.filter(~out), clean.filter(~out))
    assert set(table.filter(out).drop("id", "group", "status").null_count().row(0)) == {4}
    says(gdmkit.feedback("o", "p2").notes, "could not be read")
    assert run("verify", "o", "--rerun").exit_code == 0
    assert run("score", "model.json", "r.csv", "--no-cui", "--out", "o").exit_code == 0
    assert not Path("o/rejected.csv").exists()


def test_a_fit_rejects_a_bad_weight_and_numbers_rows_that_have_no_id():
    responses = RESPONSES.drop("id").with_columns(w=pl.Series(["1", "-2", None] + ["1"] * 297))
    fit = gdmkit.fit(responses, Q, weight="w", max_rejected=2, **FIT)
    assert fit.rejected.select("id", "column").rows() == [("2", "w"), ("3", "w")]
    assert fit.summary.examinees == 298
    assert "max_rejected" not in fit.model._compiled.description.model_dump_json()
    assert gdmkit.diagnose(fit, responses, max_rejected=2, irt=False).model_fit.examinees == 298


def test_bad_responses_of_a_long_file_reject_their_examinee_once(model):
    responses = long(RESPONSES).with_columns(pl.col("response").cast(pl.String))
    responses[5, "response"] = responses[305, "response"] = "?"
    scores = model.score(responses, long=True, max_rejected=1, **QUICK)
    assert scores.rejected.select("row", "id", "found").rows() == [(6, "p5", "?")]
    assert scores.examinees["status"].to_list() == ["ok"] * 5 + ["rejected"] + ["ok"] * 294


def test_odd_lines_are_rejected_before_they_are_scored(keyed, tmp_path):
    rows = lines()
    rows[7], rows[8], rows[9] = rows[7][:6] + rows[7][7:], rows[8] + "A", "p9"
    scores = keyed.score(saved(rows, tmp_path / "june.txt"), max_rejected=3, **QUICK)
    assert scores.rejected["row"].to_list() == [8, 9, 10] and scores.summary.examinees == 297


@pytest.mark.parametrize("shape", [lambda table: table, long], ids=["wide", "long"])
def test_a_row_of_other_options_is_refused(keyed, shape):
    responses = options(RESPONSES).head(30)
    for item, digit in zip(ITEMS, "12341234", strict=True):
        responses[4, item] = digit
    responses[5, "E1"] = "*"
    responses, keywords = shape(responses), {"long": shape is long}
    says(refusal(keyed, responses, **keywords), "row 5", "never saw", "A B C D")
    scores = keyed.score(responses, max_rejected=1, **keywords, **QUICK)
    assert scores.rejected["id"].to_list() == ["p4"]
    accepted = keyed.score(responses, accept_misfit=True, **keywords, **QUICK)
    says(gdmkit.feedback(accepted, "p4").notes, "do not fit")


def test_a_simulation_has_the_options_of_the_calibration():
    responses = RESPONSES.with_columns(pl.col(ITEMS).replace_strict({1: "A", 0: "B"}))
    model = gdmkit.fit(responses, Q, key=KEY.with_columns(key=pl.lit("A")), **FIT).model
    assert model.score(model.simulate(50).responses, **QUICK).summary.examinees == 50


@pytest.mark.parametrize("count", [1, 300])
@pytest.mark.parametrize("change", [lambda row: row[:4] + "A" + row[4:], lambda row: row[:-1]])
def test_another_record_length_is_refused(keyed, tmp_path, change, count):
    path = saved(map(change, lines()[:count]), tmp_path / "june.txt")
    says(refusal(keyed, path), "june.txt", "calibration had 12", "--accept-misfit")


def test_padding_and_a_new_layout_are_no_other_record_length(keyed, tmp_path):
    clean = keyed.score(saved(lines(), tmp_path / "a.txt"), **QUICK).examinees
    padded = saved((row.ljust(80) for row in lines()), tmp_path / "b.txt")
    assert_frame_equal(keyed.score(padded, **QUICK).examinees, clean)
    moved = saved((row[:4] + "A" + row[4:] for row in lines()), tmp_path / "c.txt")
    layout = LAYOUT.with_columns(start=pl.Series([1, 6]))
    assert_frame_equal(keyed.score(moved, layout=layout, **QUICK).examinees, clean)


def test_an_upload_that_ends_inside_a_line_is_refused(keyed, tmp_path):
    rows = lines()[:3]
    assert keyed.score(saved(rows, tmp_path / "whole.txt", end=""), **QUICK).summary.examinees == 3
    says(refusal(keyed, saved([*rows, lines()[3][:7]], tmp_path / "cut.txt", end="")), "row 4", "cut short")
