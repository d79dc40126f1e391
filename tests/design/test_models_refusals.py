"""Options that contradict each other, or leave a scale unfixed, are refused before any estimation."""

import gdmkit
import polars as pl
import pytest

from tests.support.plain_models import GRID, Q2, example, fit, normal

TRUTH = example("gdm", Q2, priors={"x": [0.25] * 4, "y": [0.25] * 4})
RESPONSES, Q = TRUTH.draw(100), TRUTH.q_frame
IRT = {"model": "2pl", "levels": "-4:4:9"}


def refusal(monkeypatch, responses, q=None, **options):
    monkeypatch.setattr("gdmkit.commands.fitting.calibrate", lambda *_: pytest.fail("the fit began"))
    with pytest.raises(gdmkit.InputError) as caught:
        fit(responses, q, **options)
    return str(caught.value)


def rule(parameter, value=None, *items):
    return {"items": items, "parameter": parameter} | ({} if value is None else {"value": value})


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"q": None}, "needs a Q-matrix"),
        ({"model": "lca"}, "Add --classes"),
        ({"model": "lca", "classes": 2, "monotone": True}, "--monotone cannot apply"),
        ({"model": "lca", "classes": 2, "structure": "normal"}, "--structure cannot apply"),
        ({"model": "lca", "classes": 2, "levels": "0,1"}, "--levels cannot apply"),
        ({"model": "lca", "classes": 2, "mean_slope": 1}, "no slopes"),
        ({"model": "dina", "levels": "-1,1"}, "always have the levels 0,1"),
        ({"model": "dina", "projection": "min"}, "--projection min suits"),
        ({"model": "dina", "q": Q.with_columns(A=pl.col("A") * 2)}, "entries other than 0 and 1"),
        ({"model": "dina", "mean_intercept": 0}, "no intercepts"),
        ({"projection": "min", "levels": "-1,1"}, "negative"),
        ({"projection": "min", "q": Q.with_columns(A=pl.col("A") / 2)}, "whole numbers"),
        ({"levels": "1,0"}, "each higher than the last"),
        ({"levels": {"C": [0, 1]}}, "'C', which is no skill"),
        ({"levels": "0:1:2000"}, "What would fit"),
        ({"model": "facets"}, "--facet"),
        ({"facet": "rater"}, "--model facets"),
        ({"item_models": {"i1": "2pl"}}, "one kind of skill"),
        ({"hierarchy": "A"}, "quote it"),
        ({"hierarchy": "A>C"}, "'C', which is no skill"),
        (IRT | {"hierarchy": "A>B"}, "continuous traits"),
        (IRT | {"structure": "saturated"}, "leaves the scale of 'A', 'B' unfixed"),
        (IRT | {"structure": "loglinear", "mean_slope": 1, "mean_intercept": 0}, "scale of 'B' unfixed"),
        ({"model": "rasch", "structure": "higher-order"}, "unfixed"),
        (IRT | {"mean_slope": 0}, "unfixed"),
        ({"model": "rasch", "mean_slope": 2}, "already fixes"),
        ({"model": "acdm", "mean_slope": 2}, "satisfy --mean-slope"),
        ({"mean_slope": -1, "monotone": True}, "obey --monotone"),
        ({"fixed": rule("slope_A", -1, "i1"), "monotone": True}, "'i1' cannot"),
        ({"fixed": rule("slope_*", 0.8, "i11"), "model": "acdm"}, "between 0 and 1"),
        ({"fixed": rule("*", 0.8, "i1"), "model": "gdina"}, "'i1' cannot keep every probability"),
        ({"fixed": rule("guess", 1.5), "model": "dina"}, "from 0 to 1"),
        ({"fixed": rule("guess", 0.2)}, "selects no parameter"),
        ({"fixed": rule("*", 1, "i99")}, "'i99', which is no item"),
        ({"fixed": [rule("slope_A", 1), rule("slope_*", 2)]}, "Two `fixed` rules"),
        ({"equal": [rule("slope_A"), rule("slope_*")]}, "Two `equal` rules"),
        ({"equal": rule("slope_A"), "fixed": [rule("slope_A", 1, "i1"), rule("slope_A", 2, "i3")]}, "ties"),
        ({"free": "i1"}, "Add --group"),
        ({"group": "group", "reference_group": "z"}, "'z', which is no group"),
        ({"group": "group", "free": {"items": ["i1"], "groups": ["x", "y"]}}, "keeps the common parameters"),
        ({"group": "group", "free": {"parameter": "*"}}, "cut off"),
        (IRT | {"group": "group", "free": {"parameter": "intercept"}}, "'y': no chain of common intercepts"),
        (IRT | {"group": "group", "free": {"parameter": "slope_B"}}, "'B' is unfixed in the groups 'y'"),
        ({"designs": {"i1": [0, 1, 2]}}, "a row for each of the 2 combinations"),
        ({"designs": {"i1": [0, float("nan")]}}, "finite numbers"),
        ({"designs": {"i1": {"intercept": [1, 1]}}}, "intercepts by itself"),
        ({"designs": {"i1": [0, 1]}, "model": "rasch"}, "rasch cannot take"),
    ],
)
def test_options(monkeypatch, options, words):
    assert words in refusal(monkeypatch, RESPONSES, **{"q": Q} | options)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ({}, {"model": "dina"}, "The anchor has others"),
        ({}, {"model": "2pl"}, "another kind of skill"),
        ({}, {"levels": "0,1"}, "other --levels"),
        ({}, {"classes": 2}, "other --classes"),
        ({"model": "gdina"}, {"hierarchy": "A>B"}, "other --hierarchy"),
        ({}, {"q": None}, "Add --q"),
        ({}, {"q": Q.rename({"B": "C"})}, "The anchor has the skills"),
        ({}, {"q": Q.with_columns(A=1)}, "Make them agree"),
        ({}, {"responses": RESPONSES.with_columns(i1=pl.int_range(200) % 3)}, "at most 1 in the anchor"),
        ({}, {"fixed": rule("intercept", 0, "i1")}, "--anchor fixes"),
        (
            IRT,
            {
                "responses": RESPONSES.rename({"i2": "new"}),
                "q": Q[:3].with_columns(item=pl.Series(["i1", "new", "i3"])),
            },
            "scale of 'B' unfixed",
        ),
    ],
)
def test_anchors(monkeypatch, old, new, words):
    anchor = fit(RESPONSES, Q, max_iterations=2, **old).model
    assert words in refusal(monkeypatch, **{"responses": RESPONSES, "q": Q, "anchor": anchor} | new)


def test_freeing_an_item_for_a_group_that_never_took_it(monkeypatch):
    responses = RESPONSES.with_columns(pl.when(group="x").then("i1"))
    assert "nobody in group 'y' answered" in refusal(monkeypatch, responses, Q, group="group", free="i1")


def test_a_reference_group_that_took_no_item_of_a_trait(monkeypatch):
    responses = RESPONSES.with_columns(pl.when(group="y").then(item) for item in Q.filter(B=1)["item"])
    assert "--reference-group" in refusal(monkeypatch, responses, Q, group="group", **IRT)


def test_raters_nested_in_items_groups_or_another_facet(monkeypatch):
    truth = example("facets", [[1]] * 2, [GRID], dict.fromkeys("xy", normal([GRID])))
    truth.severities = dict.fromkeys(["a", "b", "c", "am", "pm"], 0)
    by_item = truth.draw(50, columns=["i1|a", "i1|b", "i2|c"]).drop("group")
    assert "share no item with the others" in refusal(monkeypatch, by_item, model="facets", facet="rater")
    by_group = truth.draw(50, columns=["i1|a", "i2|a", "i1|b", "i2|b"]).with_columns(
        pl.when(group="x").then(pl.col("^.*a$")), pl.when(group="y").then(pl.col("^.*b$"))
    )
    assert "share no group" in refusal(monkeypatch, by_group, model="facets", facet="rater", group="group")
    by_shift = truth.draw(50, columns=["i1|a|am", "i2|a|am", "i1|b|pm", "i2|b|pm"]).drop("group")
    assert "share no shift" in refusal(monkeypatch, by_shift, model="facets", facet=["rater", "shift"])


def test_the_command_line_exits_2_and_writes_nothing(cli, tmp_path):
    RESPONSES.drop("group").write_csv(tmp_path / "responses.csv")
    options = ["--model", "2pl", "--structure", "saturated", "--out", tmp_path / "out"]
    run = cli("fit", tmp_path / "responses.csv", *options)
    assert run.returncode == 2
    assert "unfixed" in run.stderr
    assert "Traceback" not in run.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["responses.csv"]
