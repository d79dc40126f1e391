"""What `diagnose` does with every kind of model and sample, and what it writes."""

import json

import gdmkit
import numpy as np
import polars as pl
import pytest
from gdmkit.commands.diagnostics import counts, persons
from gdmkit.commands.diagnostics.m2 import completed, moments, solving, statistic
from polars.testing import assert_frame_equal

TABLES = (
    "item_fit",
    "item_cells",
    "item_splits",
    "item_pairs",
    "q_validation",
    "dif",
    "drift",
    "skill_correlations",
    "skill_bins",
)
ITEMS = [f"i{j}" for j in range(12)]
ROWS = np.array([[1, 0], [0, 1], [1, 1]] * 4)
Q = pl.DataFrame({"item": ITEMS, "A": ROWS[:, 0], "B": ROWS[:, 1]})


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(1)
    skills = rng.normal(size=(900, 1)) + rng.normal(size=(900, 2)) > 0
    scores = (rng.random((900, 12)) < 0.15 + 0.7 * (skills @ ROWS.T / ROWS.sum(axis=1)) ** 2).astype(float)
    scores[rng.random(scores.shape) < 0.1] = np.nan
    columns = {
        "g": rng.choice(["x", "y", "z"], 900),
        "w": rng.uniform(0.5, 2, 900),
        "n": rng.integers(0, 4, 900),
    }
    return pl.DataFrame(scores, ITEMS, orient="row").fill_nan(None).cast(pl.Int8).with_columns(**columns)


def fitted(table, **options):
    return gdmkit.fit(table, **{"q": Q, "se": False, "cui": False, "starts": 1} | options)


@pytest.fixture(scope="module")
def model(table):
    return fitted(table, group="g", weight="w", free=["i2"]).model


def assert_alike(a, b, **tolerance):
    for name in TABLES:
        assert_frame_equal(getattr(a, name), getattr(b, name), **tolerance)
    first, second = (
        pl.json_normalize(
            checks.model_fit.model_dump(
                exclude={"made", "inputs", "measures", "findings", "warnings", "notes", "reasons"}
            )
        )
        for checks in (a, b)
    )
    assert_frame_equal(first, second, **tolerance)


def test_frequencies_give_the_figures_of_the_expanded_file(table, model):
    rows = np.arange(len(table)).repeat(table["n"])
    short, long = gdmkit.diagnose(model, table, frequency="n"), gdmkit.diagnose(model, table[rows])
    assert short.model_fit.m2 is not None
    assert_alike(short, long, rel_tol=1e-6, abs_tol=1e-8)
    assert_frame_equal(short.person_fit[rows].drop("id"), long.person_fit.drop("id"))


def test_threads_change_nothing(table, model):
    one, three = (gdmkit.diagnose(model, table, threads=threads) for threads in (1, 3))
    assert_alike(one, three, check_exact=True)
    assert one.person_fit.equals(three.person_fit)


def test_working_in_pieces_changes_nothing(table, model, monkeypatch):
    whole = gdmkit.diagnose(model, table, irt=False)
    expected = whole.person_fit
    monkeypatch.setattr(counts, "_ENTRIES", 100)
    monkeypatch.setattr(persons, "BATCH", 250)
    pieces = gdmkit.diagnose(model, table, irt=False)
    assert_alike(whole, pieces)
    assert_frame_equal(expected, pieces.person_fit)


@pytest.mark.parametrize("options", [{"group": "g"}, {"model": "gpcm", "mean_slope": 1}], ids=str)
def test_m2_without_its_covariance_is_the_same_m2(table, monkeypatch, options):
    whole = table.fill_null(0).with_columns(i1=pl.col("i1").fill_null(0) + pl.col("i4").fill_null(1))
    model = fitted(whole, weight="w", **options).model
    direct = gdmkit.diagnose(model, whole, irt=False).model_fit
    monkeypatch.setattr(statistic, "_DIRECT", 0)
    monkeypatch.delattr(moments.Moments, "covariance")
    iterated = gdmkit.diagnose(model, whole, irt=False).model_fit
    assert (iterated.m2, iterated.df) == (pytest.approx(direct.m2, rel=1e-6), direct.df)


def test_the_size_of_a_panel_does_not_change_m2(table, model, monkeypatch):
    expected = gdmkit.diagnose(model, table, irt=False).model_fit.m2
    for module in (moments, solving):
        monkeypatch.setattr(module, "PANEL", 20)
    monkeypatch.setattr(moments, "_PATTERNS", 16)
    assert gdmkit.diagnose(model, table, irt=False).model_fit.m2 == pytest.approx(expected, rel=1e-8)


def test_a_routed_test_takes_frequencies_threads_and_samples(table, monkeypatch):
    high = pl.sum_horizontal(ITEMS[:4]) >= 2
    routed = table.with_columns(
        pl.when(high).then(pl.col("i8", "i11")), pl.when(~high).then(pl.col("i9", "i10")), n=pl.col("n") * 4
    )
    model = fitted(routed, frequency="n", group="g", weight="w").model
    expanded = routed[np.arange(len(routed)).repeat(routed["n"])].drop("n")
    short = gdmkit.diagnose(model, routed, irt=False, threads=1)
    assert "routed_items" in [finding.code for finding in short.model_fit.findings]
    assert_alike(short, gdmkit.diagnose(model, expanded, irt=False, threads=3), rel_tol=1e-6, abs_tol=1e-8)
    monkeypatch.setattr(completed, "_WORK", 0.8 * len(expanded) * short.model_fit.margins**2)
    sampled = gdmkit.diagnose(model, expanded, irt=False).model_fit
    assert sampled.m2 < 0.95 * short.model_fit.m2
    assert sampled.rmsea2 == pytest.approx(short.model_fit.rmsea2, rel=0.1)


def test_a_sample_of_the_missing_patterns_gives_nearly_the_same_m2(table, monkeypatch):
    model = fitted(table).model
    exact = gdmkit.diagnose(model, table, irt=False).model_fit.m2
    monkeypatch.setattr(statistic, "_SITTINGS", 150)
    sampled = gdmkit.diagnose(model, table, irt=False).model_fit.m2
    assert sampled != exact
    assert sampled == pytest.approx(exact, rel=0.2)


@pytest.mark.parametrize(
    "options",
    [
        {"model": "dino", "structure": "independent"},
        {"model": "lcdm", "hierarchy": "A>B"},
        {"model": "rrum", "structure": "loglinear"},
        {"model": "gdm", "mean_slope": 1},
        {"model": "rasch", "q": None, "items": ITEMS, "classes": 2, "starts": 1},
        {"model": "2pl"},
        {"model": "lca", "q": None, "items": ITEMS, "classes": 3, "starts": 1},
    ],
    ids=lambda options: options["model"],
)
def test_every_model_has_its_margins_less_its_parameters_as_df(table, options):
    fit = fitted(table, group="g", **options)
    checks = gdmkit.diagnose(fit.model, table, irt=False)
    assert (checks.model_fit.margins, checks.model_fit.df) == (3 * 78, 3 * 78 - fit.summary.parameters)
    assert checks.model_fit.bic == pytest.approx(fit.summary.bic)
    assert not checks.drift["flagged"].any()
    assert checks.item_cells.filter(group="all", item="i2").height <= 12
    for name in TABLES:
        assert not any(getattr(checks, name).select(pl.col(pl.Float64).is_nan().any()).row(0))


def test_ratings_are_diagnosed_rater_by_rater(table):
    long = (
        table[ITEMS[:4]].with_row_index("id").unpivot(index="id", variable_name="item", value_name="response")
    )
    long = long.with_columns(rater=pl.Series(np.random.default_rng(1).choice(["a", "b"], len(long))))
    fit = fitted(long.drop_nulls(), q=None, model="facets", long=True, facet="rater")
    checks = gdmkit.diagnose(fit.model, long.drop_nulls())
    assert sorted(checks.item_fit["item"]) == [f"{item}|{rater}" for item in ITEMS[:4] for rater in "ab"]
    assert checks.model_fit.df == 8 + 24 - fit.summary.parameters


def test_an_item_that_needs_no_skill_keeps_its_empty_row(table):
    noise = table.with_columns(i0=np.random.default_rng(2).integers(2, size=len(table)))
    q = Q.with_columns(A=pl.col("A") * (pl.col("item") != "i0"))
    row = gdmkit.diagnose(fitted(noise, q=q).model, noise, irt=False).q_validation.row(0, named=True)
    assert (row["suggested"], row["pvaf"], row["changed"]) == ("0 0", None, False)


def test_what_is_undefined_is_null_with_a_reason(table):
    checks = gdmkit.diagnose(
        fitted(table, group="g", weight="w", free=["i2"], min_unit=1).model,
        pl.concat([table.head(1), table.head(1).with_columns(pl.lit(None, pl.Int8).alias(i) for i in ITEMS)]),
    )
    fit = checks.model_fit
    assert (fit.m2, fit.srmsr, fit.irt) == (None, None, None)
    assert fit.reasons.keys() == {"m2", "srmsr", "drift", "irt"}
    assert checks.person_fit["p"].is_null().to_list() == [False, True]
    assert checks.drift["p"].is_null().all()
    assert not checks.item_fit["flagged"].any()
    assert fit.reasons["m2"] in repr(checks)


def test_m2_is_null_past_its_size():
    rng = np.random.default_rng(1)
    scores = (rng.random((300, 101)) < rng.uniform(0.3, 0.7, (300, 1))).astype(int)
    fit = gdmkit.diagnose(fitted(scores, q=None, model="rasch").model, scores).model_fit
    assert (fit.m2, fit.df, fit.pairs) == (None, None, 5050)
    assert "5,151" in fit.reasons["m2"]


@pytest.mark.parametrize(
    ("options", "cause"), [({"alpha": 1}, "alpha"), ({"pvav": 0.9}, "pvaf"), ({"group": "h"}, "'h'")]
)
def test_bad_options_write_nothing(table, model, tmp_path, options, cause):
    with pytest.raises(gdmkit.InputError, match=cause):
        gdmkit.diagnose(model, table, out=tmp_path / "out", **options)
    assert not list(tmp_path.iterdir())


def test_responses_with_no_answer_are_refused(table, model):
    with pytest.raises(gdmkit.InputError, match="nothing to diagnose"):
        gdmkit.diagnose(model, table.head(3).with_columns(pl.lit(None, pl.Int8).alias(i) for i in ITEMS))


def test_the_command_replaces_only_its_own_files(table, tmp_path, cli):
    responses, out = tmp_path / "responses.csv", tmp_path / "out"
    table.rename({"i1": "=<b>"}).write_csv(responses)
    q = Q.with_columns(pl.col("item").replace("i1", "=<b>"), B=pl.col("B") * (pl.col("item") != "i2"))
    fitted(responses, q=q, out=out)
    (out / "notes.txt").write_text("mine")
    before = {path: path.read_bytes() for path in out.iterdir() if not path.name.startswith(".")}

    done = cli("diagnose", out, responses, "--group", "g", "--no-irt", "--out", out)
    assert (done.returncode, "SRMSR" in done.stdout) == (0, True)
    assert "'=<b>" in (out / "dif.csv").read_text()
    assert json.loads((out / "model_fit.json").read_text())["persons_tested"] == 900

    checks = gdmkit.diagnose(out, responses, irt=False, out=out)
    assert not (out / "dif.csv").exists()
    assert all(path.read_bytes() == content for path, content in before.items())
    assert "<b>" not in checks._repr_html_()
    assert pl.read_csv(out / "person_fit.csv")["lz"].equals(checks.person_fit["lz"])

    assert checks.q_validation.filter("changed").select("item", "suggested").rows() == [("i2", "1 1")]
    again = fitted(responses, q=out / "q_suggested.csv", out=out)
    assert (
        again.items["parameter"].str.starts_with("slope").sum()
        == checks.q_suggested["A", "B"].to_numpy().sum()
    )
    assert not (out / "model_fit.json").exists()
