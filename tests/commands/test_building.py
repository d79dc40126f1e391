import json

import gdmkit
import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests.support.plain_models import without_difficulties

Q = pl.DataFrame({"item": ["a", "b", "c"], "add": [1, 0, 1], "carry": [0, 1, 1]})
GATES = pl.DataFrame({"item": ["a", "b", "c"], "guess": [0.1, 0.2, 0.3], "slip": [0.15, 0.05, 0.2]})
ANSWERS = pl.DataFrame({"a": [1], "b": [0], "c": [1]})


def estimates(model):
    return {(item, name): value for item, name, value in without_difficulties(model.items)[:, :3].rows()}


def sitting(highest=1, examinees=400):
    rng = np.random.default_rng(3)
    group = rng.integers(3, size=examinees)
    traits = rng.normal(size=(examinees, 1)) + 0.6 * rng.normal(size=(examinees, 2)) + 0.4 * group[:, None]
    q = np.array([[1, 0], [0, 1], [1, 1]] * 3)
    scores = rng.binomial(highest, 1 / (1 + np.exp(rng.normal(size=9) - traits @ q.T)))
    names = [f"i{j}" for j in range(9)]
    labels = pl.Series("school", ["x", "y", "z"]).gather(group).scatter([0, 1], None)
    responses = pl.DataFrame(scores, names).with_columns(labels)
    return responses, pl.DataFrame({"item": names, "add": q[:, 0], "carry": q[:, 1]})


FITS = [
    *((1, {"model": name}) for name in ("dina", "dino", "gdina", "lcdm", "llm", "acdm", "rrum")),
    *((1, {"model": name, "levels": "-4:4:9"}) for name in ("rasch", "2pl")),
    *((2, {"model": name}) for name in ("gdm", "gdm-nominal", "pcm")),
    (2, {"model": "gpcm", "levels": [-1, 0, 1], "structure": "saturated"}),
    (2, {"model": "gdm", "projection": "min", "structure": "higher-order"}),
    (2, {"model": "lca", "classes": 3}),
    (1, {"model": "dina", "classes": 2}),
    (1, {"model": "gdina", "hierarchy": "add>carry"}),
    (1, {"model": "dina", "item_models": {"i2": "gdina"}, "free": "i0", "structure": "loglinear"}),
]


@pytest.mark.parametrize(("highest", "options"), FITS, ids=lambda value: str(value))
def test_the_tables_of_a_fit_rebuild_a_model_that_scores_alike(tmp_path, highest, options):
    responses, q = sitting(highest)
    quick = {"max_iterations": 12, "starts": 1, "se": False, "cui": False}
    gdmkit.fit(responses, q, group="school", out=tmp_path, **quick, **options)
    meaning = {key: value for key, value in options.items() if key not in ("structure", "classes", "free")}
    model = gdmkit.build(
        tmp_path / "items.csv", q, profiles=tmp_path / "profiles.csv", group="school", **meaning
    )
    # The tables describe the groups, and do not say how far their priors were shrunk.
    unshrunk = json.loads((tmp_path / "model.json").read_text())
    for group in unshrunk["groups"]:
        group["shrinkage"] = 0
    (tmp_path / "unshrunk.json").write_text(json.dumps(unshrunk))
    expected = gdmkit.score(tmp_path / "unshrunk.json", responses, cui=False).examinees
    assert_frame_equal(model.score(responses, cui=False).examinees, expected, abs_tol=1e-6)


@pytest.mark.parametrize("structure", ["independent", "loglinear", "higher-order", "normal"])
def test_a_structure_table_and_a_spec_rebuild_the_model(tmp_path, structure):
    responses, q = sitting()
    fit = gdmkit.fit(responses, q, model="llm", structure=structure, max_iterations=12, out=tmp_path)
    model = gdmkit.build(
        tmp_path / "items.csv", q, profiles=tmp_path / "structure.csv", spec=tmp_path / "spec.toml"
    )
    assert_frame_equal(model.profiles, fit.profiles.drop("se"))
    assert_frame_equal(model.items, fit.model.items)


def test_raters_severities_are_rebuilt():
    wide, _ = sitting(2)
    long = (
        wide.drop("school")
        .with_row_index("id")
        .unpivot(index="id", variable_name="item", value_name="response")
    )
    long = long.with_columns(rater=np.random.default_rng(1).integers(3, size=len(long)))
    fit = gdmkit.fit(long, model="facets", long=True, facet="rater", max_iterations=12)
    model = gdmkit.build(fit.items, profiles=fit.structure, model="facets", long=True)
    assert_frame_equal(model.score(long).examinees, fit.examinees)


@pytest.mark.parametrize("options", [{}, {"model": "gdm-nominal"}, {"model": "lca", "classes": 2}], ids=str)
def test_unused_scores_are_rebuilt(tmp_path, options):
    responses, q = sitting(3)
    responses = responses.with_columns(
        pl.col("i0").replace(2, 3),
        pl.col("i1").replace(0, 1),
        pl.col("i2") // 2 * 2,
        pl.col("i3").clip(2),
        i4=2,
    )
    quick = {"max_iterations": 12, "starts": 1, "se": False, "cui": False}
    fit = gdmkit.fit(responses, q, highest_scores={"i3": 5, "i4": 2}, out=tmp_path, **quick, **options)
    model = gdmkit.build(tmp_path / "items.csv", q, profiles=fit.profiles, model=options.get("model"))
    assert_frame_equal(model.score(responses, cui=False).examinees, fit.examinees, abs_tol=1e-6)


def test_intercepts_that_skip_the_first_score_need_the_lowest():
    table = pl.DataFrame({"item": ["x"], "a": [1.0], "intercept_2": [0.5]})
    with pytest.raises(gdmkit.InputError, match="'x' start at the score 2"):
        gdmkit.build(table, model="gpcm")
    assert gdmkit.build(table.with_columns(lowest_used=1), model="gpcm").items["unused_scores"][0] == "0"


def test_the_terms_of_a_users_design_are_rebuilt():
    responses, q = sitting()
    designs = {"i2": {"a": [0, 0, 1, 1], "d1": [0, 1, 0, 1], "Both": [0, 0, 0, 1]}}
    fit = gdmkit.fit(responses, q, designs=designs, max_iterations=12, starts=1, se=False, cui=False)
    assert estimates(gdmkit.build(fit.items, q, designs=designs)) == estimates(fit.model)


MIRT = {
    "x": {"a1": 0.8, "d": -1.0, "g": 0, "u": 1},
    "y.1": {"a1": 1.5, "ak0": 0, "ak1": 1, "ak2": 2, "d0": 0, "d1": 1.0, "d2": 0.5},
}
MIRT_ROWS = [(item, name, value) for item, values in MIRT.items() for name, value in values.items()]
MIRT_GROUP = [("MEAN_1", 0.5), ("COV_11", 2.25)]
MIRT_ITEMS = pl.DataFrame([{"": item} | values for item, values in MIRT.items()])
MIRT_TABLES = {
    "items": MIRT_ITEMS,
    "simplified": MIRT_ITEMS.rename(lambda name: name and f"items.{name}").with_columns(means=0.5, F1=2.25),
    "frame": pl.DataFrame(
        [
            (f"{item}.{name}", value)
            for item, name, value in [*MIRT_ROWS, *(("GroupPars", *row) for row in MIRT_GROUP)]
        ],
        {"": pl.String, "par": pl.Float64},
        orient="row",
    ),
    "mod2values": pl.DataFrame(
        [(*row, "dich") for row in MIRT_ROWS] + [("GROUP", *row, "GroupPars") for row in MIRT_GROUP],
        {"item": pl.String, "name": pl.String, "value": pl.Float64, "class": pl.String},
        orient="row",
    )
    .with_row_index("parnum")
    .with_columns(group=pl.lit("all")),
}


@pytest.mark.parametrize("shape", MIRT_TABLES)
def test_the_tables_of_mirt(tmp_path, shape):
    MIRT_TABLES[shape].write_csv(path := tmp_path / "mirt.csv", null_value="NA")
    model = gdmkit.build(path, model="gpcm")
    assert estimates(model) == {
        ("x", "intercept"): -1,
        ("x", "slope_theta"): 0.8,
        ("y.1", "intercept_1"): 1,
        ("y.1", "intercept_2"): 0.5,
        ("y.1", "slope_theta"): 1.5,
    }
    mean, sd = (0, 1) if shape == "items" else (0.5, 1.5)
    theta = np.linspace(-12, 12, 2001)
    posterior = np.exp(-(((theta - mean) / sd) ** 2) / 2) / (1 + np.exp(1 - 0.8 * theta))
    scored = model.score({"x": 1}, cui=False).examinees
    assert scored["theta_mean"][0] == pytest.approx(np.average(theta, weights=posterior), abs=2e-3)


@pytest.mark.parametrize(
    ("table", "model", "words"),
    [
        (MIRT_ITEMS, None, "Add --model"),
        (MIRT_ITEMS[:1].with_columns(u=0.9), "2pl", "upper asymptote"),
        (MIRT_ITEMS[:1].with_columns(g=0.2), "2pl", "lower asymptote"),
        (MIRT_ITEMS.with_columns(pl.col("ak1") * 0.7), "gpcm", "nominal"),
        (MIRT_ITEMS.drop("ak0", "ak1", "ak2", "d0"), "gpcm", "graded"),
    ],
)
def test_an_item_of_mirt_that_is_not_the_models_is_refused(table, model, words):
    with pytest.raises(gdmkit.InputError, match=words):
        gdmkit.build(table, model=model)


def test_guess_and_slip_give_bayes_rule():
    profiles = pl.DataFrame({"profile": ["00", "01", "10", "11"], "probability": [40, 10, 20, 30]})
    row = gdmkit.build(GATES, Q, model="dina", profiles=profiles).score(ANSWERS).examinees.row(0, named=True)
    joint = np.array([0.1 * 0.8 * 0.3, 0.1 * 0.05 * 0.3, 0.85 * 0.8 * 0.3, 0.85 * 0.05 * 0.8]) * [4, 1, 2, 3]
    assert row["profile"] == "1 0"
    assert row["carry_probability"] == pytest.approx(joint[[1, 3]].sum() / joint.sum())


def test_a_skill_that_the_form_leaves_unmeasured_follows_from_the_others():
    profiles = pl.DataFrame({"add": [0, 0, 1, 1], "carry": [0, 1, 0, 1], "probability": [0.4, 0.1, 0.1, 0.4]})
    row = gdmkit.build(GATES[:1], Q[:1], model="dina", profiles=profiles).score(ANSWERS).examinees
    assert row["carry_probability"][0] == pytest.approx((0.1 * 0.1 + 0.4 * 0.85) / (0.5 * 0.1 + 0.5 * 0.85))


def test_a_table_with_a_slope_for_each_skill_needs_no_q_matrix(tmp_path):
    table, profiles = tmp_path / "items.csv", tmp_path / "profiles.csv"
    table.write_text("item,slope_1,slope_2,intercept\ni1,,0.75,-1.1\ni2,1.2,0.4,0.3\ni3,,,0.5\n")
    profiles.write_text(
        "skill_1,skill_2,probability,rmse\n0,0,.4,.01\n1,0,.15,.01\n0,1,.05,.01\n1,1,.39999,.01\n"
    )
    model = gdmkit.build(table, profiles=profiles)
    assert estimates(model)["i1", "slope_skill_2"] == 0.75
    assert [name for item, name in estimates(model) if item == "i3"] == ["intercept"]
    assert model.profiles.filter(profile="1 0")["probability"][0] == pytest.approx(0.15, abs=1e-5)


def test_columns_of_standard_errors_are_passed_over():
    model = gdmkit.build(GATES.with_columns(guess_se=0.011, slip_se=0.012), Q, model="dina")
    assert estimates(model) == estimates(gdmkit.build(GATES, Q, model="dina"))


def test_difficulties_become_intercepts():
    table = pl.DataFrame({"item": ["x", "y"], "a": [2.0, 0.5], "b1": [1.0, -1.0], "b2": [0.5, None]})
    assert estimates(gdmkit.build(table, model="gpcm")) == {
        ("x", "intercept_1"): -2,
        ("x", "intercept_2"): -3,
        ("x", "slope_theta"): 2,
        ("y", "intercept"): 0.5,
        ("y", "slope_theta"): 0.5,
    }


def test_success_probabilities_become_effects():
    table = pl.DataFrame({"item": ["c"], "P(00)": [0.1], "P(10)": [0.3], "P(01)": [0.2], "P(11)": [0.9]})
    values = [*estimates(gdmkit.build(table, Q, model="gdina")).values()]
    assert values == pytest.approx([0.1, 0.2, 0.1, 0.5])
    with pytest.raises(gdmkit.InputError, match="cannot give"):
        gdmkit.build(table, Q, model="acdm")


@pytest.mark.parametrize(
    ("items", "options", "words"),
    [
        (GATES, {"model": None}, "Add --model: dina or dino"),
        (GATES.drop("slip"), {}, "lacks 'slip'"),
        (GATES.with_columns(c=0.2), {}, "has 'c'"),
        (GATES.with_columns(slip=1.5), {}, "outside 0 to 1"),
        (GATES.with_columns(slip=pl.lit("0.1 (0.02)")), {}, "row 1.*no value"),
        (pl.concat([GATES, GATES[:1]]), {}, "given twice"),
        (GATES.with_columns(item=pl.Series(["a", "b", "e"])), {}, "no row for 'e'"),
        (GATES, {"profiles": pl.DataFrame({"profile": ["0 0"], "probability": [0.5]})}, "sum to 0.5"),
        (GATES, {"profiles": pl.DataFrame({"profile": ["0 2"], "probability": [1]})}, "no level of 'carry'"),
        (GATES, {"starts": 3}, "no option 'starts'"),
        (pl.DataFrame({"item": ["a"], "a": [2.0], "b": [0.0]}), {"model": "rasch"}, "slope other than 1"),
    ],
)
def test_a_table_that_could_be_misread_is_refused(tmp_path, items, options, words):
    with pytest.raises(gdmkit.InputError, match=words):
        gdmkit.build(items, Q, out=tmp_path / "model.json", **{"model": "dina"} | options)
    assert not any(tmp_path.iterdir())


def test_the_command_writes_a_model_that_reads_raw_options(tmp_path, cli):
    for name, table in {"items": GATES, "q": Q, "key": Q.select("item", key=pl.lit("B"))}.items():
        table.write_csv(tmp_path / f"{name}.csv")
    arguments = "build items.csv --q q.csv --model dina --key key.csv --out model.json"
    assert cli(*arguments.split(), cwd=tmp_path).returncode == 0
    raw = pl.DataFrame({"a": ["B"], "b": ["C"], "c": ["A"]})
    assert gdmkit.score(tmp_path / "model.json", raw).examinees["profile"].to_list() == ["1 0"]
