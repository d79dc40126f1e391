"""Replication standard errors and plausible values, against calculations that share no code with them."""

import json
from itertools import product

import gdmkit
import numpy as np
import polars as pl
import pytest
from gdmkit.base.engine import t_critical, t_tail
from polars.testing import assert_frame_equal
from scipy import stats
from scipy.linalg import hadamard

PROFILES = np.array(list(product((0, 1), repeat=3)))
ZONES = {"zone": "jk_zone", "half": "jk_rep"}


@pytest.fixture(scope="module")
def schools(simulated):
    """The responses, a DINA fit by sex, and each examinee's likelihood from the fit's item table."""
    responses, q = simulated("booklets")
    fit = gdmkit.fit(responses, q, model="dina", weight="weight", group="female", se=False, cui=False)
    table, q = (
        pl.read_csv(responses, schema_overrides={"id": pl.String}, infer_schema_length=None),
        pl.read_csv(q),
    )
    items = fit.items.pivot("parameter", index="item", values="estimate")
    able = (PROFILES[:, None] >= q[:, 1:].to_numpy()).all(axis=2)
    chance = np.where(able, 1 - items["slip"].to_numpy(), items["guess"].to_numpy()).clip(1e-7, 1 - 1e-7)
    x = table.select(items["item"].to_list()).cast(pl.Float64).to_numpy()
    return table, fit, np.exp((x == 1) @ np.log(chance).T + (x == 0) @ np.log(1 - chance).T)


@pytest.fixture(scope="module")
def coarse(schools):
    """Six zones, for quick replicates."""
    return schools[0].with_columns(pl.col("jk_zone") % 6)


def mastery(likelihood, weights):
    """Sets of weights × skills, by an over-relaxed EM for the profile probabilities."""
    priors = np.full((len(weights), len(PROFILES)), 1 / len(PROFILES))
    for _ in range(400):
        priors *= ((weights / (priors @ likelihood.T)) @ likelihood) ** 1.8
        priors /= priors.sum(axis=1, keepdims=True)
    return priors @ PROFILES


def by_sex(table, likelihood, replicates):
    """The full sample and the replicates × (all, boys, girls) × skills."""
    weights, girl = np.vstack([table["weight"], replicates]), table["female"].to_numpy() == 1
    boys, girls = (mastery(likelihood[rows], weights[:, rows]) for rows in (~girl, girl))
    share = (weights[:, girl].sum(axis=1) / weights.sum(axis=1))[:, None]
    return np.stack([share * girls + (1 - share) * boys, boys, girls], axis=1)


def errors(values, factor):
    return np.sqrt(factor * ((values[1:] - values[0]) ** 2).sum(axis=0)).ravel()


def paired(table, half):
    """TIMSS's replicates: in one zone, one half counts double and the other not at all."""
    weight, zone, doubled = table["weight"].to_numpy(), table["jk_zone"].to_numpy(), table["jk_rep"] == half
    return np.array([np.where(zone == h, 2 * weight * doubled.to_numpy(), weight) for h in np.unique(zone)])


def test_the_paired_jackknife_matches_a_plain_em(schools):
    table, fit, likelihood = schools
    found = gdmkit.survey(fit.model, table, **ZONES, refit_items=False)
    values = by_sex(table, likelihood, paired(table, 1))
    assert (found.summary["replicates"], found.summary["df"]) == (20, 20)
    np.testing.assert_allclose(found.estimates["estimate"], values[0].ravel(), atol=1e-5)
    np.testing.assert_allclose(found.estimates["se"], errors(values, 1), rtol=1e-3)
    np.testing.assert_allclose(
        found.estimates["estimate"], fit.skills.filter(level=1)["proportion"], atol=5e-4
    )
    gaps = found.differences.filter(group="1", versus="0")
    np.testing.assert_allclose(gaps["se"], errors(values[:, 2] - values[:, 1], 1), rtol=1e-3)
    np.testing.assert_allclose(
        gaps["p"], 2 * stats.t.sf((gaps["estimate"] / gaps["se"]).abs(), 20), rtol=1e-8
    )
    np.testing.assert_allclose(
        gaps["upper"] - gaps["estimate"], stats.t.isf(0.025, 20) * gaps["se"], rtol=1e-8
    )
    against_all = found.differences.filter(group="0", versus="all")
    np.testing.assert_allclose(against_all["se"], errors(values[:, 1] - values[:, 0], 1), rtol=1e-3)


def design(table, method, fay):
    weight, zone = table["weight"].to_numpy(), table["jk_zone"].to_numpy()
    if method == "jk1":
        return np.array([weight * (zone != h) * 6 / 5 for h in range(6)]), 5 / 6
    if method == "jk2-full":
        return np.vstack([paired(table, 1), paired(table, 0)]), 1 / 2
    chosen = (hadamard(8)[:, 1 + zone] == 1) == (table["jk_rep"].to_numpy() == 1)
    return weight * np.where(chosen, 2 - fay, fay), 1 / (8 * (1 - fay) ** 2)


@pytest.mark.parametrize(("method", "fay"), [("jk1", 0), ("jk2-full", 0), ("brr", 0), ("brr", 0.5)])
def test_zones_and_replicate_weights_give_the_textbook_variance(schools, coarse, method, fay):
    _, fit, likelihood = schools
    weights, factor = design(coarse, method, fay)
    expected = errors(by_sex(coarse, likelihood, weights), factor)
    half = None if method == "jk1" else "jk_rep"
    options = {"method": method, "fay": fay, "refit_items": False}
    zoned = gdmkit.survey(fit.model, coarse, zone="jk_zone", half=half, **options)
    table = coarse.with_columns(pl.Series(f"w{n}", column) for n, column in enumerate(weights, 1))
    given = gdmkit.survey(fit.model, table, replicate_weights=f"w1:w{len(weights)}", **options)
    np.testing.assert_allclose(zoned.estimates["se"], expected, rtol=2e-3)
    np.testing.assert_allclose(given.estimates["se"], expected, rtol=2e-3)


def test_refitting_the_items_equals_a_fit_for_each_replicate(simulated):
    responses, q = simulated("language")
    table = pl.read_csv(responses).with_columns(zone=pl.int_range(pl.len()) % 4)
    options = {"model": "dina", "se": False, "cui": False, "tolerance": 1e-7}
    fits = [gdmkit.fit(table.filter(pl.col("zone") != zone), q, **options) for zone in (-1, 0, 1, 2, 3)]
    values = np.array([fit.skills.filter(level=1)["proportion"] for fit in fits])
    found = gdmkit.survey(fits[0].model, table, zone="zone")
    np.testing.assert_allclose(found.estimates["se"], errors(values, 3 / 4), rtol=5e-3)
    # The fit's data are known in any order, and any other data keep the items.
    for rows, refitted in ((table.reverse(), True), (table[1:], False)):
        assert gdmkit.survey(fits[0], rows, zone="zone").summary["settings"]["refit_items"] is refitted
    asked = gdmkit.survey(fits[1], table, zone="zone", refit_items=True)
    assert_frame_equal(asked.estimates, found.estimates, abs_tol=2e-4)


def test_irt_means_of_groups_that_the_model_does_not_know(simulated):
    responses, _ = simulated("language")
    row = pl.int_range(pl.len())
    table = pl.read_csv(responses).with_columns(
        zone=row % 4, side=pl.when(row % 7 + pl.col("E1") > 3).then(1).otherwise(0)
    )
    options = {"items": "E1:E28", "se": False, "cui": False, "tolerance": 1e-7}
    model = gdmkit.fit(table, model="2pl", **options).model
    found = gdmkit.survey(model, table, group="side", zone="zone", plausible_values=10, refit_items=False)
    fits = [
        gdmkit.fit(table.filter(pl.col("zone") != z), anchor=model, group="side", **options)
        for z in range(-1, 4)
    ]
    values = np.array([fit.structure.filter(parameter="mean_theta")["estimate"] for fit in fits])
    means = found.estimates.filter(pl.col("group") != "all", statistic="mean")
    np.testing.assert_allclose(means["estimate"], values[0], atol=1e-4)
    np.testing.assert_allclose(means["se"], errors(values, 3 / 4), rtol=5e-3)
    # Unlike posterior means, the draws have the population's spread.
    spread = found.estimates.filter(group="all", statistic="sd")["estimate"].item()
    assert found.plausible_values.drop("id", "group").to_numpy().std() == pytest.approx(spread, abs=0.01)
    # By default each replicate fits the pooled model again, and the groups stay on its scale.
    pooled = [gdmkit.fit(table.filter(pl.col("zone") != z), model="2pl", **options) for z in range(4)]
    options |= {"group": "side", "keep_drifted": True}
    fits[1:] = [gdmkit.fit(table.filter(pl.col("zone") != z), anchor=pooled[z], **options) for z in range(4)]
    values = np.array([fit.structure.filter(parameter="mean_theta")["estimate"] for fit in fits])
    usual = gdmkit.survey(model, table, group="side", zone="zone").estimates
    np.testing.assert_allclose(usual["estimate"], found.estimates["estimate"], atol=1e-9)
    np.testing.assert_allclose(usual.filter(statistic="mean")["se"][1:], errors(values, 3 / 4), rtol=5e-3)
    assert usual["se"].is_null().to_list() == [True, True, False, False, False, False]
    refitted = gdmkit.survey(model, table, zone="zone", refit_items=True)
    assert refitted.estimates.filter(statistic="mean")["se"].to_list() == [None]
    assert "fixes a scale" in repr(refitted)


def test_plausible_values_follow_each_posterior(schools):
    table, fit, likelihood = schools
    # With a thousand examinees to a row, the distributions are as good as known.
    table = table.with_columns(count=1000)
    options = {"plausible_values": 40, "frequency": "count", "refit_items": False}
    drawn = gdmkit.survey(fit.model, table, seed=3, **options).plausible_values
    assert drawn["id"].to_list() == table["id"].to_list()
    priors = fit.profiles.filter(pl.col("group") != "all")["probability"].to_numpy().reshape(2, 8)
    posterior = likelihood * priors[table["female"].to_numpy()]
    posterior /= posterior.sum(axis=1, keepdims=True)
    profiles = np.tensordot(drawn.drop("id", "group").to_numpy().reshape(-1, 3, 40), [4, 2, 1], axes=(1, 0))
    # The place of a draw in its own posterior is uniform, if ties are broken at random.
    rows = np.arange(len(table))[:, None]
    chance = np.random.default_rng(1).random(profiles.shape)
    places = posterior.cumsum(axis=1)[rows, profiles] - chance * posterior[rows, profiles]
    assert stats.kstest(places.ravel(), "uniform").pvalue > 0.01
    assert abs(np.corrcoef(places[:, :-1].ravel(), places[:, 1:].ravel())[0, 1]) < 0.01
    assert abs(np.corrcoef(places[:-1].ravel(), places[1:].ravel())[0, 1]) < 0.01
    assert_frame_equal(gdmkit.survey(fit.model, table, seed=3, threads=1, **options).plausible_values, drawn)
    assert not gdmkit.survey(fit.model, table, seed=4, **options).plausible_values.equals(drawn)


def test_levels_classes_and_empty_rows(simulated):
    responses, q = simulated("questionnaire")
    table = (
        pl.read_csv(responses, infer_schema_length=None)
        .gather_every(2)
        .with_columns(zone=pl.int_range(pl.len()) % 3)
    )
    fit = gdmkit.fit(table, q, levels="-1:1:3", se=False, cui=False)
    found = gdmkit.survey(fit.model, table, zone="zone", plausible_values=2)
    shares = found.estimates.filter(pl.col("statistic").str.starts_with("level_"))["estimate"]
    np.testing.assert_allclose(shares, fit.skills["proportion"], atol=2e-3)
    silent = fit.examinees["status"] == "no_responses"
    assert silent.any() and (found.plausible_values[:, -1].is_null() == silent).all()
    fit = gdmkit.fit(table, items=fit.summary.items, model="lca", classes=2, starts=1, se=False, cui=False)
    found = gdmkit.survey(fit.model, table, zone="zone", plausible_values=1)
    assert found.estimates["statistic"].to_list() == ["class_1", "class_2"]
    np.testing.assert_allclose(found.estimates["estimate"], fit.profiles["probability"], atol=1e-3)
    assert set(found.plausible_values["class_pv1"]) == {1, 2, None}


def test_a_group_that_a_replicate_drops_has_no_error(schools, coarse):
    table = coarse.with_columns(
        region=pl.when(pl.col("jk_zone") == 0).then(pl.lit("east")).otherwise(pl.lit("west"))
    )
    found = gdmkit.survey(schools[1].model, table, group="region", zone="jk_zone")
    assert found.estimates.filter(pl.col("se").is_null())["group"].to_list() == ["east"] * 3
    assert not found.estimates["estimate"].has_nulls()
    assert any("'east'" in warning for warning in found.summary["warnings"])


@pytest.mark.parametrize("given", [False, True])
def test_a_group_in_one_half_of_one_zone_has_no_error(schools, coarse, given):
    place = pl.format("z{}h{}", "jk_zone", "jk_rep")
    table = coarse.with_columns(school=pl.when(pl.col("jk_zone") == 0).then(place).otherwise(pl.lit("rest")))
    options = ZONES
    if given:
        table = table.with_columns(pl.Series(f"w{n}", w.round(3)) for n, w in enumerate(paired(table, 1)))
        options = {"replicate_weights": "w0:w5", "method": "jk2"}
    found = gdmkit.survey(schools[1].model, table, group="school", refit_items=False, **options)
    assert set(found.estimates.filter(pl.col("se").is_null())["group"]) == {"z0h0", "z0h1"}
    assert found.differences.drop_nulls("p").select("group", "versus").unique().rows() == [("rest", "all")]
    subjects = {finding["code"]: finding["subjects"] for finding in found.summary["findings"]}
    assert (subjects["group_dropped"], subjects["group_in_one_psu"]) == (["z0h0"], ["z0h1"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Name the design"),
        ({"half": "jk_rep"}, "--half needs --zone"),
        ({"zone": "jk_zone", "method": "brr"}, "needs --half"),
        ({"zone": "jk_zone", "half": "booklet"}, "--half needs two"),
        ({"zone": "jk_zon"}, "lacks"),
        ({**ZONES, "method": "jk2", "fay": 0.5}, "--fay goes with"),
        ({"replicate_weights": "booklet,jk_rep"}, "add --method"),
        ({"replicate_weights": "booklet", "method": "jk1"}, "two or more"),
        ({"replicate_weights": "booklet,jk_rep", "method": "jk1", "weight": ""}, "full sample's weights"),
    ],
)
def test_a_design_that_makes_no_sense_is_refused(schools, coarse, tmp_path, options, message):
    with pytest.raises(gdmkit.InputError, match=message):
        gdmkit.survey(schools[1].model, coarse.head(300), out=tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("df", [1, 2, 7, 80, 2000, 10**5])
def test_students_t(df):
    t = np.array([0, 0.3, 1.96, 4, 12])
    np.testing.assert_allclose(t_tail(t, df), 2 * stats.t.sf(t, df), rtol=1e-8)
    assert t_critical(df) == pytest.approx(stats.t.isf(0.025, df), rel=1e-9)


def test_the_command_writes_beside_a_fit(schools, coarse, cli, tmp_path):
    schools[1].write(tmp_path / "fit")
    coarse.write_parquet(tmp_path / "responses.parquet")
    design = ("--zone", "jk_zone", "--half", "jk_rep", "--fay", 0.5, "--plausible-values", 5)
    run = cli("survey", "fit", "responses.parquet", *design, "--out", "fit", cwd=tmp_path)
    assert run.returncode == 0 and "brr with 8 replicates, 6 df" in run.stdout
    assert json.loads((tmp_path / "fit/survey.json").read_text())["variance_factor"] == 0.5
    assert pl.read_csv(tmp_path / "fit/survey_differences.csv").shape == (9, 9)
    assert pl.read_csv(tmp_path / "fit/plausible_values.csv").shape == (len(coarse), 17)
    assert (tmp_path / "fit/model.json").exists()
