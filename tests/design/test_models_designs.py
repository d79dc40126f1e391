"""What awkward designs and scores get from a fit."""

import json

import gdmkit
import numpy as np
import polars as pl
import pytest

from tests.support.plain_models import GRID, Q2, Q3, estimates, example, fit, normal, warned

TRUTH = example("gdm")
RESPONSES, Q = TRUTH.draw(500), TRUTH.q_frame
FIRST_HALF = pl.int_range(pl.len()) < pl.len() // 2
GROUP = pl.when(FIRST_HALF).then(pl.lit("x")).otherwise(pl.lit("y")).alias("group")


def refusal(responses=RESPONSES, q=Q, **options):
    with pytest.raises(gdmkit.InputError) as caught:
        fit(responses, q, **options)
    return str(caught.value)


def booklets(first, second):
    """The first half of the examinees keep only some items, and the second half only others."""
    return RESPONSES.with_columns(
        pl.when((FIRST_HALF & (j in first)) | (~FIRST_HALF & (j in second))).then(item)
        for j, item in enumerate(TRUTH.names)
    )


def assert_finite(result):
    for name in ("items", "profiles", "skills", "structure", "indices", "examinees"):
        for column in getattr(result, name).select(pl.selectors.float()):
            assert column.drop_nulls().is_finite().all(), (name, column.name)
    assert result.items["estimate"].null_count() == 0
    assert np.isfinite(result.summary.log_likelihood)


def test_an_item_of_q_that_the_responses_lack():
    message = refusal(RESPONSES.rename({"i13": "i13x"}))
    assert "'i13'" in message
    assert "nearest names are 'i13x'" in message


def test_an_idle_skill_a_transposed_q_and_a_cycle():
    assert "no item needs the skill 'D'" in refusal(q=Q.with_columns(D=0))
    assert "transposed" in refusal(q=Q.transpose(include_header=True, column_names="item"))
    assert "cycle through 'A', 'B', 'C'" in refusal(hierarchy=["A>B", "B>C", "C>A"])


def test_a_skill_whose_items_nobody_answered():
    blank = RESPONSES.with_columns(pl.lit(None, pl.Int64).alias(item) for item in Q.filter(C=1)["item"])
    assert "'C'" in refusal(blank)


@pytest.mark.parametrize("model", ["gdm", "dina", "2pl"])
def test_skills_that_always_occur_together(model):
    result = fit(RESPONSES, Q.select("item", "A", C="A"), model=model, se=True, max_iterations=50)
    assert warned(result, "'A', 'C' always occur together")
    assert_finite(result)


@pytest.mark.parametrize(
    ("model", "q", "words"),
    [
        ("gdm", [[1, 0]] * 5 + [[0, 1]] * 2, "fewer than three items measure 'B'"),
        ("dina", [[1, 0]] * 3 + [[1, 1]] * 3, "3 equivalence classes, whose profiles differ in 'B'"),
        ("dina", [[1, 0], [0, 1]] + [[1, 1]] * 4, "but for one item each, 'A', 'B' always occur"),
        ("gdm", [[1]] * 2, "more than there are response patterns"),
    ],
)
def test_a_q_matrix_that_cannot_identify_the_model(model, q, words):
    truth = example(model, q)
    assert warned(truth.fit(truth.draw(500)), "cannot identify", words)


def test_a_sound_design_gets_no_warning():
    assert TRUTH.fit(TRUTH.draw(3000)).summary.warnings == []


def test_booklets_and_groups_that_share_no_item():
    apart = booklets(range(8), range(8, 13))
    assert "cut off from the rest: 'i9', 'i10', 'i11', 'i12', 'i13'." in refusal(apart)
    assert "the groups 'y': 'i9'" in refusal(apart.with_columns(GROUP), group="group")
    assert fit(booklets(range(9), range(8, 13)), Q, max_iterations=2).summary.examinees == 500


def test_anchors_link_booklets_unless_nobody_answered_them():
    anchor = fit(RESPONSES, Q, items="i1:i9").model
    assert fit(booklets(range(8), range(8, 13)), Q, anchor=anchor).summary.converged
    assert "cut off" in refusal(booklets(range(9), range(9, 13)), anchor=anchor)
    message = refusal(booklets(range(9, 13), range(9, 13)), anchor=anchor)
    assert "Nobody answered the anchor's items ('i1', 'i2'" in message


def test_an_item_that_a_group_never_took_drops_out():
    responses = booklets(range(12), range(1, 13)).with_columns(GROUP)
    result = TRUTH.fit(responses, se=True, cui=True)
    assert_finite(result)
    diagnosis = gdmkit.diagnose(result.model, responses)
    assert diagnosis.item_fit.filter(group="x", item="i13")["rmsd"].drop_nulls().is_empty()
    assert diagnosis.item_fit.filter(group="y", item="i13")["rmsd"].item() < 0.1


def test_a_group_that_took_no_item_of_a_skill():
    responses = booklets(range(13), [j for j, row in enumerate(Q3) if not row[2]]).with_columns(GROUP)
    assert warned(TRUTH.fit(responses), "'y' answered no item of 'C'")


def test_profiles_that_tie():
    truth = example("dina", [[1, 0, 0]] * 4 + [[1, 1, 1]] * 4)
    result = truth.fit(truth.draw(1000))
    rows = dict(result.examinees.select("profile", "undetermined").unique().iter_rows())
    assert rows == {"0 0 0": "B; C", "1 0 0": "B; C", "1 1 1": None}
    shares = result.profiles["probability"].to_numpy()
    assert shares[:4] == pytest.approx([shares[0]] * 4, rel=1e-12)


@pytest.mark.parametrize("model", ["gdm", "dina", "2pl"])
def test_2000_items_an_examinee(model):
    rng = np.random.default_rng(1)
    able = rng.random((40, 1)) < 0.5
    responses = (rng.random((40, 2000)) < np.where(able, 0.85, 0.15)).astype(int)
    result = fit(responses, np.ones((2000, 1)), model=model, max_iterations=3)
    assert_finite(result)
    column = result.examinees.select(pl.col("^skill_1_(mean|probability)$")).to_series().to_numpy()
    assert column[able[:, 0]].min() > column[~able[:, 0]].max()


@pytest.mark.parametrize("model", ["gdm", "dina", "gdina", "lcdm", "acdm", "rrum"])
def test_30_examinees(model):
    result = fit(RESPONSES[:30], Q, model=model, se=True, cui=True)
    assert_finite(result)
    assert warned(result, "A bound decided estimates of 'i", "--prior")
    assert warned(result, "30 examinees are few")


@pytest.mark.parametrize("model", ["rrum", "lcdm", "lca"])
def test_estimates_at_their_bounds_can_be_saved_and_loaded(tmp_path, model):
    able = np.arange(40) % 2
    responses = pl.DataFrame({f"i{j}": able if j else 1 - able for j in range(6)})
    result = fit(
        responses, np.ones((6, 1)), model=model, monotone=False, classes=1 + (model == "lca"), tolerance=1e-7
    )
    result.model.save(tmp_path / "model.json")
    assert gdmkit.load(tmp_path / "model.json").score(responses).examinees.equals(result.examinees)
    assert result.summary.log_penalty == pytest.approx(np.log(0.5), abs=1e-4)


def test_a_grid_that_is_too_narrow():
    assert warned(fit(RESPONSES, model="2pl", levels="-2:2:9"), "grid of 'theta' is too narrow")
    assert not warned(fit(RESPONSES, model="2pl"), "grid")


def test_an_undefined_figure_is_empty_and_the_rest_is_written(tmp_path):
    responses = booklets(range(13), [0, 3, 6]).with_columns(i2=pl.col("i2") * 0)
    result = fit(responses, Q, se=True, cui=True, out=tmp_path / "out")
    assert_finite(result)
    assert result.examinees["B_percent_correct"].null_count() == 250
    for path in (tmp_path / "out").glob("*.csv"):
        assert not {"nan", "inf", "-inf"} & set(path.read_text().lower().replace("\n", ",").split(","))
    for name in ("summary.json", "model.json"):
        json.loads((tmp_path / "out" / name).read_text(), parse_constant=pytest.fail)


@pytest.mark.parametrize("model", ["gdm", "gdm-nominal", "gpcm", "lca"])
def test_an_unused_score(model):
    truth = example("gdm", [[1]] * 5, categories=4)
    full = truth.draw(1000)
    gapped, options = full.with_columns(pl.col("i1").replace(1, 0)), {"classes": 1 + (model == "lca")}
    whole, result = (fit(data, truth.q_frame, model=model, **options) for data in (full, gapped))
    assert warned(result, "Nobody scored 1 on 'i1'")
    assert result.summary.parameters == whole.summary.parameters - (
        2 if model in ("gdm-nominal", "lca") else 1
    )
    names = result.items.filter(item="i1")["parameter"]
    assert {name[-2:] for name in names} - {"_A"} == {"_2", "_3"}
    assert set(result.model.simulate(2000).responses["i1"]) == {0, 2, 3}
    later = result.model.score(full.filter(i1=1), cui=False)
    assert set(later.examinees["status"]) == {"ok"}
    assert -30 < later.summary.log_penalty < -10


def test_scores_keep_their_spacing_around_an_unused_one():
    truth = example("gdm", [[1]] * 5, categories=4)
    truth.items["i1", 0, None]["intercept_1"] = -50
    result = fit(truth.draw(5000), truth.q_frame)
    assert estimates(result, "slope_A")[0] == pytest.approx(truth.items["i1", 0, None]["slope_A"], abs=0.08)


@pytest.mark.parametrize("model", ["gdm", "dina", "gdina", "rrum", "rasch", "2pl", "lca"])
def test_items_that_everyone_passes_or_fails(model):
    q, options = None if model in ("rasch", "2pl") else Q, {"model": model, "classes": 1 + (model == "lca")}
    result = fit(RESPONSES.with_columns(i10=1, i11=0), q, se=True, **options)
    assert result.summary.converged
    assert_finite(result)
    assert warned(result, "Everyone passed", "'i10'")
    assert warned(result, "Everyone failed", "'i11'")
    assert not warned(result, "negative slope", "'i10'")
    assert not warned(result, "negative slope", "'i11'")
    without = fit(RESPONSES, q, items="i1:i9,i12,i13", **options)
    assert result.summary.log_likelihood == pytest.approx(without.summary.log_likelihood, abs=0.02)


@pytest.mark.parametrize("model", ["gdm", "dina", "dino", "gdina", "rrum", "2pl", "rasch"])
def test_a_reverse_keyed_item(model):
    truth = example("2pl", [[1]] * 12, [GRID], {"all": normal([GRID])})
    result = fit(truth.draw(500).with_columns(i4=1 - pl.col("i4")), truth.q_frame, model=model)
    assert warned(result, "negative slope", ": 'i4'.", "reverse-keyed")


@pytest.mark.parametrize("model", ["rasch", "2pl", "dina", "dino", "gdina", "lcdm", "llm", "acdm", "rrum"])
def test_a_score_above_1_in_a_model_for_binary_items(model):
    truth = example("gdm", Q2, categories=3)
    message = refusal(truth.draw(100), truth.q_frame, model=model)
    assert f"{model} is for binary items, but these have scores above 1: 'i1'" in message
    assert "gdm, gdm-nominal, pcm, gpcm, grm, facets, lca" in message
