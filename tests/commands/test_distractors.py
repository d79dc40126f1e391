"""The table by option is mirt's and plain arithmetic's, and a wrong key is a concern."""

import gdmkit
import numpy as np
import polars as pl
import pytest
from gdmkit.base.findings import with_codes
from polars.testing import assert_frame_equal

from tests.support.files import run
from tests.support.pages import Page
from tests.support.two_years import sitting

ITEMS = [f"i{item:02}" for item in range(8)]
KEY = pl.DataFrame({"item": ITEMS, "key": "B"})


def chosen(examinees=1000):
    """B is right. A few cells are omitted, and a few missing."""
    rng = np.random.default_rng(1)
    scores = sitting(examinees, range(8)).to_numpy()
    cells = np.where(scores == 1, "B", rng.choice(list("ACD"), scores.shape))
    cells = np.where(rng.random(scores.shape) < 0.1, rng.choice(list("-."), scores.shape), cells)
    return pl.DataFrame(cells, schema=ITEMS, orient="row").with_columns(id=pl.int_range(pl.len()))


def check(responses, key=KEY, **options):
    return gdmkit.check(responses, key=key, omitted="-", missing=".", model="2pl", **options)


def test_sat12s_published_key_is_beaten(shared, tmp_path):
    folder = shared / "data" / "sat12"
    options = (folder / "responses.csv", "--key", folder / "key.csv", "--omitted", 8, "--model", "2pl")
    result = run("check", *options, "--distractors", tmp_path / "options.csv")
    assert "option 3 of item32 beats the key" in result.stderr and "beats the key" in result.stdout
    table = pl.read_csv(tmp_path / "options.csv")
    assert table.filter("flagged").select("item", "option").rows() == [("item32", 3)]
    reference = pl.read_csv(shared / "reference" / "more" / "sat12_classical_options.csv")
    reference = reference.select(
        "item",
        "option",
        "examinees",
        score=pl.col("keyed").cast(int),
        share="proportion",
        option_rest="point_biserial_rest",
    )
    assert_frame_equal(table[reference.columns], reference, abs_tol=1e-6)

    assert run("fit", *options, "--out", tmp_path / "fit").exit_code == 0
    assert_frame_equal(pl.read_csv(tmp_path / "fit" / "distractors.csv"), table)
    findings = Page(gdmkit.report(tmp_path / "fit")).text("findings")
    assert "Concern Check the key: option 3 of item32 beats the key" in findings
    assert "not clearly above 0 for item32" in findings

    key = pl.read_csv(folder / "key.csv").with_columns(key=pl.when(item="item32").then(3).otherwise("key"))
    for command in (gdmkit.check, gdmkit.fit):
        mended = command(folder / "responses.csv", key=key, omitted=8, model="2pl")
        assert not [text for text in mended.summary.warnings if "key" in text.lower()]


def test_weights_and_missing_responses_by_plain_arithmetic():
    responses = chosen().with_columns(w=pl.col("id") % 4, n=1 + pl.col("id") % 3)
    for item in ITEMS[1:]:
        responses[1, item] = "."
    table = check(responses, weight="w", frequency="n").distractors
    cells, weights = responses[ITEMS].to_numpy(), (responses["w"] * responses["n"]).to_numpy()
    given, right = cells != ".", cells == "B"
    assert len(table) == 8 * 5 and not table["flagged"].any()
    for item, option, score, examinees, share, option_rest, _ in table.rows():
        j = ITEMS.index(item)
        took = cells[:, j] == option
        rows = given[:, j] & (given.sum(axis=1) > 1)
        rest = (right.sum(axis=1) - right[:, j])[rows] / (given.sum(axis=1) - 1)[rows]
        covariance = np.cov(took[rows], rest, aweights=weights[rows])
        assert (score, examinees) == (option == "B", responses["n"].to_numpy()[took & (weights > 0)].sum())
        assert share == pytest.approx(weights[took].sum() / weights[given[:, j]].sum())
        assert option_rest == pytest.approx(covariance[0, 1] / np.sqrt(covariance.diagonal().prod()))

    stacked = responses.unpivot(ITEMS, index=["id", "w", "n"], variable_name="item", value_name="response")
    assert_frame_equal(check(stacked, long=True, weight="w", frequency="n").distractors, table)
    parts = [responses[:300], responses[300:]]
    assert_frame_equal(check(parts, weight="w", frequency="n").distractors, table)


def test_a_row_without_a_result_is_in_no_sum():
    responses = chosen()
    enough = pl.sum_horizontal(pl.col(ITEMS).is_in(list("ABCD"))) >= 7
    assert_frame_equal(
        check(responses, min_responses=7).distractors, check(responses.filter(enough)).distractors
    )


def test_the_wrong_key_of_one_form_is_found():
    responses = chosen(2000).with_columns(form=pl.format("f{}", pl.col("id") % 2))
    wrong = KEY.with_columns(key=pl.when(item="i03").then(pl.lit("C")).otherwise("key"))
    key = pl.concat([KEY.with_columns(form=pl.lit("f0")), wrong.with_columns(form=pl.lit("f1"))])
    result = check(responses, key, key_form="form")
    assert result.distractors.filter("flagged")[["item", "option", "form"]].rows() == [("i03", "B", "f1")]
    (beaten,) = with_codes(result.summary.findings, "key_beaten")
    assert "option B of i03 beats the key on form f1" in beaten.text


def test_rare_answers_in_words_are_not_written(tmp_path):
    names = pl.format("I am Pupil {}", "id")
    words = pl.when(i00="B").then(pl.lit("Paris")).when(i00="A").then(pl.lit("=Lyon")).otherwise(names)
    key = KEY.with_columns(key=pl.when(item="i00").then(pl.lit("Paris")).otherwise("key"))
    table = check(chosen().with_columns(i00=words), key, distractors=tmp_path / "options.csv").distractors
    assert table.filter(item="i00")["option"].to_list() == ["=Lyon", "Paris", "(other)"]
    assert table.filter(item="i00")["examinees"].sum() == 1000
    assert "i00,'=Lyon" in (tmp_path / "options.csv").read_text("utf-8")


def test_the_table_needs_a_key(tmp_path):
    assert gdmkit.check(sitting(100, range(8)), model="2pl").distractors is None
    with pytest.raises(gdmkit.InputError, match="Add --key"):
        gdmkit.check(sitting(100, range(8)), model="2pl", distractors=tmp_path / "options.csv")
    assert not list(tmp_path.iterdir())
