"""`--keep` and `--by`: each unit's figures against plain computations and known truth."""

import gdmkit
import numpy as np
import polars as pl
import pytest
from gdmkit.base.errors import InputError
from gdmkit.measures.breakdown.members import Members
from polars.testing import assert_frame_equal

from tests.support.pages import ITEMS, ROWS, Page, Q, sitting

ROW = pl.int_range(pl.len())
QUICK = {"starts": 1, "se": False, "cui": False}
FIGURES = ["estimate", "se", "lower", "upper", "assigned_share"]
RESPONSES = sitting(1000).with_columns(room=ROW % 40, school=pl.format("s{}", ROW % 4))


@pytest.fixture(scope="module")
def fit():
    return gdmkit.fit(RESPONSES, Q, **QUICK)


def breakdown(fit, responses, **options):
    return gdmkit.score(fit, responses, cui=False, accept_misfit=True, **options).breakdown


def test_one_skill_has_the_maximum_and_the_likelihood_ratio_interval_of_a_grid():
    responses = RESPONSES.sort(pl.sum_horizontal(ITEMS[:4])).with_columns(room=ROW // 25)
    one = gdmkit.fit(responses, Q.select("item", A=1), model="dina", by="room", **QUICK)
    guess, slip = (one.items.filter(parameter=name)["estimate"].to_numpy() for name in ("guess", "slip"))
    scores = responses[ITEMS].to_numpy().reshape(40, 25, -1)
    master, other = (np.where(scores, p, 1 - p).prod(axis=2)[:, :, None] for p in (1 - slip, guess))
    grid = np.linspace(0, 1, 4001)
    curves = np.log(grid * master + (1 - grid) * other).sum(axis=1)
    inside = [grid[2 * (curve.max() - curve) <= 3.8415] for curve in curves]
    expected = np.column_stack([grid[curves.argmax(axis=1)], [(ends[0], ends[-1]) for ends in inside]])
    assert {0, 1} <= set(expected[:, 0])
    np.testing.assert_allclose(one.breakdown["estimate", "lower", "upper"], expected, atol=5e-4)


def test_strength_in_one_skill_does_not_pass_for_strength_in_another():
    rng = np.random.default_rng(3)
    model = gdmkit.fit(sitting(6000, overlap=1.5), Q, model="acdm", **QUICK)
    true = np.array([[0.85, 0.5], [0.5, 0.2], [0.1, 0.1]])
    skills = rng.random((3, 5000, 2)) < true[:, None]
    scores = rng.binomial(1, 0.15 + 0.7 * (skills @ ROWS.T / ROWS.sum(axis=1))).reshape(-1, len(ITEMS))
    responses = pl.DataFrame(scores, ITEMS, orient="row").with_columns(unit=ROW // 5000)
    table = breakdown(model, responses, by="unit")
    # Under the population's prior alone, the first unit's B is 0.026 too high.
    assert np.abs(table["estimate"] - true.ravel()).max() < 0.012


@pytest.mark.parametrize(
    "options",
    [{}, {"levels": "-1,0,1"}, {"model": "gpcm", "q": None}, {"model": "lca", "classes": 3, "q": None}],
    ids=str,
)
def test_large_units_get_what_a_survey_estimates_for_such_groups(options):
    responses = sitting(3000, 1, top=2)[ITEMS] + sitting(3000, 2, top=2)[ITEMS]
    strong = responses.select(pl.sum_horizontal(ITEMS)).to_series() + np.random.default_rng(1).normal(
        0, 20, 3000
    )
    responses = responses.with_columns(half=strong > 12, zone=ROW % 2)
    fitted = gdmkit.fit(responses, **{"q": Q} | options, items=ITEMS, by="half", **QUICK)
    surveyed = gdmkit.survey(fitted.model, responses, group="half", zone="zone", refit_items=False).estimates
    surveyed = surveyed.filter(pl.col("group") != "all")
    table = fitted.breakdown
    assert table["unit", "skill", "statistic"].rows() == surveyed["group", "skill", "statistic"].rows()
    assert ((table["estimate"] - surveyed["estimate"]).abs() < 0.6 * table["se"]).all()


def test_it_changes_nobodys_result_and_carries_the_columns(fit, tmp_path):
    named = RESPONSES.with_columns(
        pl.format("5{}", "g").alias("class"), grade_level=pl.lit("=A1"), n=pl.lit("007")
    )
    kept = gdmkit.fit(
        named, Q, by=["room", "school,class"], keep=["id", "grade_level:n"], out=tmp_path, **QUICK
    )
    assert_frame_equal(kept.examinees[fit.examinees.columns], fit.examinees, check_exact=True)
    assert kept.examinees.row(1)[-5:] == ("1", "s1", "5g1", "=A1", "007")
    assert kept.examinees.columns[-5:] == ["room", "school", "class_kept", "grade_level", "n"]
    assert "room" not in (tmp_path / "model.json").read_text() and fit.breakdown is None
    assert gdmkit.feedback(tmp_path, "p1", name="grade_level").skills.equals(
        gdmkit.feedback(fit, "p1").skills
    )
    table = kept.breakdown.filter(skill="B")
    assert table["unit"].to_list() == [*map(str, range(40)), "s0,5g0", "s1,5g1", "s2,5g0", "s3,5g1"]
    counted = kept.examinees.group_by("room", maintain_order=True).agg(pl.col("B_level").mean())
    assert table["assigned_share"][:40].to_list() == pytest.approx(counted["B_level"].to_list())


def test_a_unit_gets_the_same_figures_alone_and_on_any_threads(fit):
    whole = breakdown(fit, RESPONSES, by="room", threads=2)
    assert_frame_equal(breakdown(fit, RESPONSES, by="room", threads=1), whole, check_exact=True)
    assert_frame_equal(breakdown(fit, RESPONSES.filter(room=7), by="room"), whole.filter(unit="7"))


def test_the_priors_of_classes_settle_in_a_few_passes(monkeypatch):
    """Within a class the skills correlate less than in the population, which can make plain steps swing."""
    rng = np.random.default_rng(2)
    q = np.eye(6, dtype=int)[np.arange(24) % 6]
    skills = np.repeat(rng.normal(0, 1.2, (60, 1)), 30, axis=0) + rng.normal(size=(1800, 6)) > 0
    responses = pl.DataFrame(rng.binomial(1, 0.2 + 0.6 * (skills @ q.T))).with_columns(room=ROW // 30)
    passes, rescore = [], Members.rescore
    monkeypatch.setattr(Members, "rescore", lambda *arguments: passes.append(1) or rescore(*arguments))
    gdmkit.fit(responses, q, model="dina", by="room", **QUICK)
    assert 1 < len(passes) <= 8


def test_frequencies_are_repeated_rows_and_equal_weights_are_none(fit):
    plain = breakdown(fit, pl.concat([RESPONSES, RESPONSES.head(300)]), by="room")
    assert_frame_equal(
        breakdown(fit, RESPONSES.with_columns(n=1 + (ROW < 300)), by="room", frequency="n"), plain
    )
    weighted = RESPONSES.with_columns(w=1.0 + pl.col("room"))
    assert_frame_equal(breakdown(fit, weighted, by="room", weight="w"), breakdown(fit, weighted, by="room"))


def test_clusters_widen_the_interval_of_a_unit_that_has_several(fit):
    copies = pl.concat([RESPONSES.with_columns(pupil=ROW)] * 4)
    once, clustered = breakdown(fit, RESPONSES, by="school"), breakdown(fit, copies, by="school", psu="pupil")
    assert (clustered["se"] / once["se"]).to_list() == pytest.approx([1] * 8, abs=0.05)
    assert_frame_equal(
        breakdown(fit, RESPONSES, by="room", psu="school"), breakdown(fit, RESPONSES, by="room")
    )


def test_answers_to_unscored_items_count_for_no_unit():
    responses = RESPONSES.with_columns(pl.when(ROW > 0).then(pl.col(ITEMS[1:])))
    with_them = gdmkit.fit(responses, Q, unscored="i0", by="room", **QUICK)
    without = gdmkit.fit(responses.drop("i0"), Q[1:], by="room", **QUICK)
    assert with_them.breakdown["examinees"][0] == 24
    assert_frame_equal(with_them.breakdown, without.breakdown, abs_tol=1e-3)


@pytest.mark.parametrize("prior", ["group", "covariates"])
def test_covariates_do_not_enter_a_units_figures(fit, prior):
    responses = RESPONSES.with_columns(marks=pl.sum_horizontal(ITEMS) % 3 + pl.col("room") / 40)
    options = {"covariate": ["marks", "school"], "scoring_prior": prior}
    regressed = gdmkit.fit(responses, Q, by="school", keep="marks", **options, **QUICK)
    expected = breakdown(fit, responses, by="school")
    assert (regressed.breakdown["estimate"] - expected["estimate"]).abs().max() < 0.01
    assert_frame_equal(breakdown(regressed, responses, by="school"), regressed.breakdown)


def test_no_plain_count_of_a_small_unit_follows_by_subtraction(fit, tmp_path):
    def uncounted(responses, **options):
        table = breakdown(fit, responses, **options).filter(~pl.col("suppressed"), skill="A")
        assert table["estimate"].is_not_null().all()
        return table.filter(pl.col("assigned_share").is_null())["unit"].to_list()

    assert uncounted(RESPONSES, by=["school", "room"]) == []
    # Three examinees of room 5, in the school s1, are a room of their own. Room 0 is the smallest of all.
    few = ROW.is_in([5, 45, 85])
    responses = RESPONSES.with_columns(room=pl.when(few).then(99).otherwise("room")).filter(
        (pl.col("room") != 0) | (ROW < 500)
    )
    assert uncounted(responses, by="room") == ["0"]
    assert uncounted(responses, by=["room", "school"], out=tmp_path) == ["5"]
    gdmkit.report(tmp_path)
    # As a school of their own they hide behind s0, whose rooms must then not add up to it.
    responses = responses.with_columns(school=pl.when(room=99).then(pl.lit("s9")).otherwise("school"))
    assert uncounted(responses, by=["school", "room"]) == ["s0", "0"]


def test_small_blank_and_untested_units_have_no_figures(fit, tmp_path):
    room = pl.when(ROW < 9).then(pl.lit("braille")).when(ROW < 12).then(pl.lit("NA")).otherwise("school")
    of_b = Q.filter(B=1)["item"].to_list()
    responses = RESPONSES.with_columns(pl.when(pl.col("school") != "s2").then(pl.col(of_b)), room=room)
    scores = gdmkit.score(fit, responses, by="room", out=tmp_path)
    hidden = scores.breakdown.filter("suppressed")
    assert hidden["unit", "skill"].rows() == [("braille", "A"), ("braille", "B"), ("s2", "B")]
    assert hidden[FIGURES].null_count().row(0) == (3,) * 5
    assert scores.breakdown.filter(skill="A")["examinees"].sum() == 997
    assert {"no_unit", "units_suppressed"} <= {finding.code for finding in scores.summary.findings}
    page = Page(gdmkit.report(tmp_path))
    shown = "{estimate:.2f} {lower:.2f}–{upper:.2f} ({assigned_share:.2f})"
    assert shown.format(**scores.breakdown.row(-1, named=True)) in page.text("breakdown")
    assert "braille" not in page.source + (tmp_path / "summary.json").read_text()
    assert breakdown(fit, RESPONSES.head(30), by="room")["suppressed"].all()
    gdmkit.score(fit, RESPONSES, out=tmp_path)
    assert not (tmp_path / "breakdown.csv").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "id"}, "ID"),
        ({"by": "rom"}, "'room'"),
        ({"keep": "i3"}, "an item"),
        ({"by": "g:w"}, "no range"),
    ],
)
def test_a_column_that_cannot_serve_is_refused(fit, options, message):
    with pytest.raises(InputError, match=message):
        gdmkit.score(fit, RESPONSES, **options)
