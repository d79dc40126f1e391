"""`check` says what was read, gives classical statistics, and refuses what `fit` would."""

import re
from pathlib import Path

import gdmkit
import numpy as np
import polars as pl
import pytest
from gdmkit.commands.checking.findings import CheckSummary
from polars.testing import assert_frame_equal

from tests.io.test_input_rules import ITEMS, REFUSED, RESPONSES, ROW, Q
from tests.support.files import here, run, says  # noqa: F401

pytestmark = pytest.mark.usefixtures("here")
MANUAL = Path(__file__).resolve().parents[2] / "docs/check.md"


def alpha(scores):
    count = scores.shape[1]
    return count / (count - 1) * (1 - scores.var(axis=0).sum() / scores.sum(axis=1).var())


def test_the_classical_statistics_of_complete_responses(simulated):
    found = gdmkit.check(*simulated("language"))
    scores = pl.read_csv(simulated("language")[0]).drop("id").to_numpy()
    rest = [np.corrcoef(item, scores.sum(axis=1) - item)[0, 1] for item in scores.T]
    assert found.items["difficulty"].to_numpy() == pytest.approx(scores.mean(axis=0))
    assert found.items["sd"].to_numpy() == pytest.approx(scores.std(axis=0))
    assert found.items["item_rest"].to_numpy() == pytest.approx(rest)
    assert found.summary.alpha == pytest.approx(alpha(scores))
    assert (found.summary.rows, found.summary.missing, found.summary.parameters) == (2000, 0, 74)
    assert found.summary.complete and not found.summary.identification and not found.summary.warnings
    assert found.skills["items"].to_list() == [13, 13, 13]


def test_weighted_statistics_of_polytomous_items_with_gaps():
    random = np.random.default_rng(3)
    scores, weights = RESPONSES.select(ITEMS).to_numpy().astype(float), random.uniform(0.2, 3, 300)
    scores[:, 0] += scores[:, 2]
    scores[random.random(scores.shape) < 0.05] = np.nan
    highest, given = np.array([2] + [1] * 7), ~np.isnan(scores)
    frame = pl.DataFrame(scores, RESPONSES.columns[1:]).with_columns(w=weights)
    found = gdmkit.check(frame, Q, weight="w")
    for j, item in enumerate(found.items.iter_rows(named=True)):
        rows = given[:, j]
        x, w = scores[rows, j], weights[rows]
        rest = (np.nansum(scores[rows], axis=1) - x) / (given[rows] @ highest - highest[j])
        covariance = np.cov(x, rest, aweights=w)
        assert (item["answered"], item["highest_score"]) == (rows.sum(), highest[j])
        assert item["missing"] == pytest.approx(1 - rows.mean())
        assert item["difficulty"] == pytest.approx(np.average(x, weights=w) / highest[j])
        assert item["score_1"] == pytest.approx(np.average(x == 1, weights=w))
        assert item["item_rest"] == pytest.approx(covariance[0, 1] / np.sqrt(covariance.diagonal().prod()))
    assert found.items["score_2"].is_null().to_list() == [False] + [True] * 7
    assert found.summary.missing == pytest.approx(1 - given.mean())


def test_frequencies_equal_the_expanded_file():
    counted = RESPONSES.with_columns(n=ROW % 4)
    one, other = (
        gdmkit.check(counted, Q, frequency="n"),
        gdmkit.check(counted[np.repeat(range(300), counted["n"])], Q),
    )
    assert_frame_equal(one.items, other.items)
    assert_frame_equal(one.booklets, other.booklets)
    assert one.summary.alpha == pytest.approx(other.summary.alpha)


def test_an_item_that_is_freed_for_a_group_is_one_column():
    grouped = RESPONSES.with_columns(g=ROW % 2)
    freed, plain = gdmkit.check(grouped, Q, group="g", free="E3"), gdmkit.check(grouped, Q, group="g")
    assert_frame_equal(freed.items, plain.items)
    assert_frame_equal(freed.booklets, plain.booklets)
    assert freed.summary.alpha == pytest.approx(plain.summary.alpha)
    assert freed.summary.parameters == plain.summary.parameters + 2


def test_it_says_what_was_read_and_writes_only_the_statistics():
    table = pl.concat([RESPONSES[:200].drop("E1", "E2"), RESPONSES[200:].drop("E7", "E8")], how="diagonal")
    table = table.with_columns(school=pl.Series(["north", "south", None] * 100), teacher=pl.lit("x"))
    options = ["--q", "q.csv", "--group", "school", "--missing", "9"]
    table.write_csv("r.csv", separator=";")
    result = run("check", "r.csv", *options, "--statistics", "classical.csv", "--out", "o")
    assert result.exit_code == 0
    says(result.stdout, "300 rows", "8 items, 25.0% missing", "semicolon", "group 'school'", "'9' missing")
    says(result.stdout, "Ignored: 'teacher'", "No Cronbach's alpha", "Q-matrix is complete", "should take")
    assert sorted(map(str, Path().iterdir())) == ["classical.csv", "q.csv", "r.csv"]
    found = gdmkit.check("r.csv", "q.csv", group="school")
    assert_frame_equal(pl.read_csv("classical.csv"), found.items)
    assert found.booklets["examinees", "items"].rows() == [
        (200, ["E3", "E4", "E5", "E6", "E7", "E8"]),
        (100, ["E1", "E2", "E3", "E4", "E5", "E6"]),
    ]
    assert found.groups["group", "examinees"].rows() == [("north", 100), ("south", 100), (None, 100)]


def test_a_miskeyed_item_and_one_that_does_not_vary():
    found = gdmkit.check(RESPONSES.with_columns(E7=1 - pl.col("E7"), E2=1), Q)
    says(found.summary.warnings, "correlate negatively", "'E7'")
    says(found.summary.warnings, "Everyone passed", "'E2'")
    assert found.items["item_rest"].is_null().arg_true().to_list() == [1]
    says(str(found), "empty where the item or the rest does not vary")


def test_an_incomplete_q_matrix(data):
    found = gdmkit.check(*data("fraction"), model="dina")
    assert not found.summary.complete
    assert (found.summary.profiles, found.summary.equivalence_classes) == (256, 58)
    says(str(found), "Q-matrix is incomplete", "58 equivalence classes")


@pytest.mark.parametrize(
    "options",
    [{"model": "2pl"}, {"model": "lca", "classes": 2}, {"q": Q, "model": "gdina", "hierarchy": "A>B"}],
    ids=lambda options: options["model"],
)
def test_it_counts_as_the_fit_does(options):
    found = gdmkit.check(RESPONSES, **options).summary
    fitted = gdmkit.fit(RESPONSES, **options, starts=1, max_iterations=1, se=False, cui=False).summary
    for name in ("rows", "examinees", "parameters", "profiles", "equivalence_classes", "inputs"):
        assert getattr(found, name) == getattr(fitted, name)
    assert 0 < found.predicted_seconds[0] < found.predicted_seconds[1]
    assert 0 < found.predicted_bytes < found.available_bytes


def test_the_predicted_memory_counts_the_matrices_of_the_standard_errors():
    scores = np.random.default_rng(1).integers(2, size=(300, 1000))
    with_errors, without = (
        gdmkit.check(scores, model="2pl", se=se).summary.predicted_bytes for se in (True, False)
    )
    a_matrix = 8 * 2000**2
    assert 10 * a_matrix < with_errors - without < 20 * a_matrix


@pytest.mark.parametrize("kind", [kind for kind in REFUSED if kind != "usage"])
def test_it_refuses_in_the_words_of_fit(kind):
    content, options, _ = REFUSED[kind]
    Path("r.csv").write_text(content if isinstance(content, str) else content.write_csv(), "utf-8")
    Path("layout.csv").write_text("name,start,width\nid,1,3\nE1:E8,4,8\n")
    arguments = ["r.csv", "--q", "q.csv", "--out", "o", *options.split()]
    checked = run("check", *arguments, "--statistics", "classical.csv")
    ours, of_fit = (
        re.sub(r"\d{4}-\d\d-\d\dT\S+", "", log) for log in (checked.stderr, run("fit", *arguments).stderr)
    )
    assert (checked.exit_code, ours) == (2, of_fit)
    assert sorted(map(str, Path().iterdir())) == ["layout.csv", "q.csv", "r.csv"]


def test_the_statistics_never_replace_an_input():
    before = Path("q.csv").read_text()
    result = run("check", "r.csv", "--q", "q.csv", "--statistics", "q.csv")
    assert result.exit_code == 2 and "is an input" in result.stderr and Path("q.csv").read_text() == before


def test_a_notebook_gets_escaped_html():
    found = gdmkit.check(RESPONSES.rename({"E1": "<b>"}), model="2pl")
    assert "Q-matrix" not in str(found)
    assert "&lt;b&gt;" in found._repr_html_() and "<b>" not in found._repr_html_()


def test_the_manual_has_every_name():
    found, manual = gdmkit.check(RESPONSES, Q), MANUAL.read_text("utf-8")
    tables = (found.items, found.skills, found.groups, found.booklets)
    names = [*CheckSummary.model_fields, *(name for table in tables for name in table.columns)]
    assert [name for name in names if f"`{name}`" not in manual] == []
