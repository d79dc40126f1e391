"""Slips that would otherwise give a plausible wrong result."""

from pathlib import Path

import gdmkit
import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests.io.test_input_rules import ITEMS, RESPONSES, ROW, Q, fit
from tests.support.files import here, run, says  # noqa: F401

pytestmark = pytest.mark.usefixtures("here")


def assert_same_fit(first, second):
    assert first.summary.parameters == second.summary.parameters
    assert first.summary.log_likelihood == pytest.approx(second.summary.log_likelihood, abs=1e-4)


@pytest.mark.parametrize(
    "change", [{"model": "2pl"}, {"model": "gdina"}, {"projection": "min"}, {"cutoff": 0.7}], ids=str
)
def test_the_defaults_of_a_saved_spec_follow_another_model(change):
    gdmkit.fit("r.csv", "q.csv", out="first")
    saved, direct = gdmkit.fit(spec="first/spec.toml", out="o", **change), fit(**change)
    assert_same_fit(saved, direct)
    assert_frame_equal(saved.examinees, direct.examinees)


def test_a_spec_or_the_responses_in_the_wrong_place_are_named():
    Path("job.toml").write_text("q = 'q.csv'")
    says(run("fit", "job.toml", "--out", "o").stderr, "job.toml is a spec", "--spec")
    RESPONSES.with_columns(ITEMS.name.suffix("b"), ITEMS.name.suffix("c")).write_csv("wide.csv")
    says(run("fit", "q.csv", "--q", "wide.csv", "--out", "o").stderr, "the columns of wide.csv: 'E1'")


def test_scored_responses_are_refused_by_a_keyed_model():
    key = pl.DataFrame({"item": Q["item"], "key": "A"})
    keyed = fit(RESPONSES.with_columns(ITEMS.replace_strict({0: "B", 1: "A"})), key=key)
    with pytest.raises(gdmkit.InputError, match=r"scored already.*--key ''"):
        gdmkit.score(keyed, RESPONSES)
    assert_frame_equal(gdmkit.score(keyed, RESPONSES, key="").examinees, keyed.examinees)


def test_a_single_file_does_not_replace_part_of_a_result():
    result = fit(out="o")
    before = Path("o/items.csv").read_bytes()
    with pytest.raises(gdmkit.InputError, match="part of the result of `gdmkit fit`"):
        result.model.simulate(10, out="o/items.csv")
    assert Path("o/items.csv").read_bytes() == before


def test_the_printout_names_the_columns_that_were_not_used():
    assert "Not used: the columns 'E8'." in str(gdmkit.fit(RESPONSES, Q[:7]))


def test_scores_are_not_reported_with_another_sittings_diagnostics():
    model = fit().model
    gdmkit.diagnose(model, RESPONSES, out="o", irt=False)
    model.score(RESPONSES[:100], out="o")
    page = gdmkit.report("o").read_text("utf-8")
    assert "of another model or sitting" in page and "drifted" not in page


@pytest.mark.parametrize("mark", ["x", "X", "✓"])
def test_marks_in_q_are_ones(mark):
    Q.with_columns(pl.col("A", "B").replace_strict({0: None, 1: mark})).write_csv("marks.csv")
    assert_same_fit(gdmkit.fit(RESPONSES, "marks.csv"), fit())


def test_a_column_of_marks_needs_a_name():
    Path("marks.csv").write_text("item,A,,B\nE1,x,,x\nE2,,x,x\n")
    with pytest.raises(gdmkit.InputError, match="column 3 has entries but no name"):
        gdmkit.fit(RESPONSES, "marks.csv")


def test_items_that_are_called_by_numbers():
    numbered = RESPONSES.rename({f"E{n + 1}": str(n) for n in range(8)}).select("id", *"70123456")
    q = Q.drop("item").with_row_index("Question")
    assert_same_fit(gdmkit.fit(numbered, q), fit())
    with pytest.raises(gdmkit.InputError, match="numbered out of order"):
        gdmkit.fit(numbered, q.drop("Question"))


def test_stray_quotation_marks_swallow_no_row():
    rows = [f"{line},x" for line in RESPONSES.write_csv().splitlines()]

    def with_cells(first, second):
        changed = [*rows[:3], rows[3][:-1] + first, *rows[4:9], rows[9][:-1] + second, *rows[10:]]
        Path("quotes.csv").write_text("\n".join(changed))
        return "quotes.csv"

    for cells in (('"', '"'), ('"absent', 'ruler 6"')):
        with pytest.raises(gdmkit.InputError, match="rows 4 to 10: quotation marks join"):
            fit(with_cells(*cells))
    assert_same_fit(fit(with_cells('"late,\nand left early"', "y")), fit())


@pytest.mark.parametrize("long", [False, True])
def test_rows_of_weight_zero_make_no_item_score_or_group(long):
    counted = ROW >= 20
    table = RESPONSES.with_columns(
        w=counted.cast(pl.Int8),
        g=pl.when(counted).then(pl.lit("x")).otherwise(pl.lit("trial")),
        E1=pl.when(ROW == 0).then(2).otherwise("E1"),
        E8=pl.when(~counted).then("E8"),
    )
    if long:
        table = table.unpivot(index=["id", "w", "g"], variable_name="item", value_name="response")
    weighted, without = fit(table, weight="w", group="g", long=long), fit(RESPONSES[20:], items="E1:E7")
    assert_same_fit(weighted, without)
    assert_frame_equal(weighted.examinees[20:].drop("group"), without.examinees.drop("group"))
    says(weighted.summary.warnings, "'trial'", "has a weight")


def test_an_item_that_differs_by_group_is_left_out_for_those_of_no_group():
    groups = pl.Series("g", np.array(["x", "y", "x", "y", ""])[np.arange(len(RESPONSES)) % 5])
    table, options = RESPONSES.with_columns(groups), {"group": "g", "free": "E1", "tolerance": 1e-7}
    blanked = fit(table.with_columns(E1=pl.when(groups != "").then("E1")), **options)
    for reference in "xy":
        found = fit(table, reference_group=reference, **options)
        assert_same_fit(found, blanked)
        says(found.summary.warnings, "60 examinees", "'E1' are left out")
    assert gdmkit.diagnose(found, table, irt=False).item_fit["examinees"][0] == pytest.approx(240)
    with pytest.raises(gdmkit.InputError, match="every item has parameters for each group"):
        fit(table, group="g", free=Q["item"].to_list())


def test_cutoffs_that_can_break_the_hierarchy_draw_a_warning():
    model = fit(hierarchy="A>B").model
    says(model.score(RESPONSES, cutoff="A=0.8").summary.warnings, "'A' is above that of 'B'")
    assert not any("cut-off" in text for text in model.score(RESPONSES, cutoff="B=0.8").summary.warnings)
