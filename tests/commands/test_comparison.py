"""Fits side by side, two forms, and cross-validation."""

from functools import cache

import gdmkit
import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy import stats

QUICK = {"se": False, "cui": False}
ITEMS = [f"E{n}" for n in range(1, 29)]
SKILLS = ["grammar", "cohesion", "vocabulary"]


@pytest.fixture(scope="module")
def language(simulated):
    responses, q = simulated("language")
    row = pl.int_range(pl.len())
    return pl.read_csv(responses).with_columns(school=row % 2, room=row % 3, w=1 + row % 4), pl.read_csv(q)


@pytest.fixture(scope="module")
def fitted(language):
    table, q = language
    variants = {
        "wider Q": {"q": q.with_columns(cohesion=pl.col("cohesion") | (pl.col("item") == "E3").cast(int))},
        "other Q": {"q": q.with_columns(pl.col(SKILLS).reverse()).with_columns(cohesion=1)},
        "reordered": {"q": q.select("item", *reversed(SKILLS)).reverse()},
        "no Q": {"q": None, "items": ITEMS},
        "independent": {"structure": "independent"},
        "loglinear": {"structure": "loglinear"},
        "higher-order": {"structure": "higher-order"},
        "hierarchy": {"hierarchy": "vocabulary>cohesion"},
        "monotone": {"monotone": None},
        "reversed": {"responses": table.with_columns(pl.col(q["item"][0]) * -1 + 1)},
        "school": {"group": "school"},
        "room": {"group": "room"},
        "free": {"free": "E1"},
        "weight": {"weight": "w"},
        "prior": {"prior": 1},
        "short": {"max_iterations": 3},
        "equal": {"equal": {"items": ["E1", "E2", "E3"], "parameter": "guess"}},
        "fixed": {"fixed": {"items": ["E9"], "parameter": "slip", "value": 0.2}},
        "mean": {"mean_intercept": 1},
        "2": {"classes": 2, "starts": 1},
        "3": {"classes": 3, "starts": 1},
    }

    @cache
    def fit(name):
        model, *changes = name.split("+")
        options = {"responses": table, "q": q, "monotone": False}
        for change in changes:
            options |= variants[change]
        return gdmkit.fit(model=model, **QUICK, **options)

    return fit


def kappa(x, y, weights):
    cells = np.zeros((max(x.max(), y.max()) + 1,) * 2)
    np.add.at(cells, (x, y), weights / weights.sum())
    chance = cells.sum(axis=0) @ cells.sum(axis=1)
    return np.trace(cells), (np.trace(cells) - chance) / (1 - chance)


def logits(examinees):
    chances = examinees.select(f"{skill}_probability" for skill in SKILLS).to_numpy().clip(1e-12, 1 - 1e-12)
    return np.log(chances / (1 - chances))


def test_the_figures_are_those_of_the_references(fitted):
    """The log-likelihoods and parameter counts are CDM's and mirt's, from references/peers."""
    comparison = gdmkit.compare(fitted("gdina"), fitted("dina"), fitted("lca+no Q+2"))
    deviance = -2 * np.array([-32148.6332, -32462.8720, -34470.9165])
    parameters = np.array([85, 63, 57])
    assert comparison.models["name"].to_list() == ["gdina", "dina", "lca"]
    np.testing.assert_allclose(comparison.models["aic"], deviance + 2 * parameters, rtol=0, atol=0.002)
    bic = deviance + np.log(2000) * parameters
    np.testing.assert_allclose(comparison.models["bic"], bic, rtol=0, atol=0.002)
    np.testing.assert_allclose(comparison.models["log_penalty"], deviance / -2 / 2000)
    (test,) = comparison.tests.drop_nulls("p").to_dicts()
    assert (test["restricted"], test["general"], test["df"]) == ("dina", "gdina", 22)
    assert test["statistic"] == pytest.approx(deviance[1] - deviance[0], abs=0.002)
    assert test["p"] == pytest.approx(stats.chi2.sf(test["statistic"], 22), rel=1e-6, abs=0)
    assert "AIC and BIC prefer gdina" in repr(comparison)


@pytest.mark.parametrize(
    ("restricted", "general", "df"),
    [
        ("gdm", "gdina", 11),
        ("rrum", "lcdm", 11),
        ("dino", "gdina+reordered", 22),
        ("gdm", "gdm+wider Q", 1),
        ("gdm+mean", "llm", 1),
        ("gdm+mean", "gdm", 1),
        ("dina+independent", "dina+loglinear", 3),
        ("dina+equal", "dina", 2),
        ("dina+fixed", "gdina", 23),
        ("dina", "dina+school", 7),
        ("dina+school", "dina+school+free", 2),
        ("rasch+no Q", "2pl+no Q", 27),
    ],
)
def test_nested_models_are_tested(fitted, restricted, general, df):
    test = gdmkit.compare(fitted(general), fitted(restricted), names=["general", "restricted"]).tests
    assert test.select("restricted", "df", "reason").row(0) == ("restricted", df, None)


def test_a_general_model_at_a_monotone_bound_gives_a_conservative_p(fitted):
    bounded = gdmkit.compare(fitted("dina+monotone"), fitted("gdina+wider Q+monotone"))
    unbounded = gdmkit.compare(fitted("dina+monotone"), fitted("gdina+wider Q"))
    assert bounded.tests["p"].item() > unbounded.tests["p"].item()
    assert "conservative" in repr(bounded)
    assert "conservative" not in repr(unbounded)


@pytest.mark.parametrize(
    ("first", "second", "reason"),
    [
        ("dina", "dino", "same number"),
        ("dina", "acdm", "Neither model"),
        ("acdm", "gdm+wider Q", "Neither model"),
        ("dina", "gdm+other Q", "Neither model"),
        ("dina+equal", "dina+fixed", "Neither model"),
        ("dina+independent", "dina+fixed", "Neither model"),
        ("dina+independent", "gdm+mean", "Neither model"),
        ("dina+school+free", "gdina+school", "Neither model"),
        ("dina+independent", "dina+higher-order", "no regular special case"),
        ("dina", "gdina+independent", "no regular special case"),
        ("dina+school", "dina+room", "groups"),
        ("dina+school", "gdina", "groups"),
        ("dina+hierarchy", "dina", "bound"),
        ("dina+reversed+monotone", "gdina+reversed", "restricted model is at a monotone bound"),
        ("dina+reversed", "gdina+reversed+monotone", "Neither model"),
        ("dina", "gdina+prior", "prior"),
        ("dina", "gdina+short", "not converged"),
        ("dina+weight", "gdina+weight", "weights"),
        ("2pl+no Q", "gdm", "skills or levels"),
        ("lca+no Q+2", "lca+no Q+3", "number of classes"),
    ],
)
def test_no_test_is_made_where_it_is_not_valid(fitted, first, second, reason):
    test = gdmkit.compare(fitted(first), fitted(second)).tests.row(0, named=True)
    assert test["p"] is None and test["statistic"] is None
    assert reason in test["reason"]


def test_the_test_has_its_size_under_a_true_model(fitted, language):
    model, ps = fitted("dina").model, []
    for seed in range(12):
        responses = model.simulate(1500, seed).responses
        # Under monotonicity DINA lies on the bounds of G-DINA, where the test is conservative.
        options = {"monotone": False, **QUICK}
        fits = [gdmkit.fit(responses, language[1], model=name, **options) for name in ("dina", "gdina")]
        ps.append(gdmkit.compare(*fits).tests["p"].item())
    assert stats.kstest(ps, "uniform").pvalue > 0.01


def test_agreement_is_weighted_and_matches_skills_by_name(fitted, language):
    first, second = fitted("dina+weight"), fitted("gdm+weight+reordered")
    found, weights = gdmkit.compare(first, second), language[0]["w"].to_numpy()
    x, y = (fit.examinees.select(f"{s}_level" for s in SKILLS).to_numpy() for fit in (first, second))
    expected = [kappa(x @ [4, 2, 1], y @ [4, 2, 1], weights), *map(kappa, x.T, y.T, [weights] * 3)]
    assert found.agreement["target"].to_list() == ["profile", *SKILLS]
    np.testing.assert_allclose(found.agreement.select("agreement", "kappa"), expected, rtol=1e-10)
    covariance = np.cov(logits(first.examinees).T, logits(second.examinees).T, aweights=weights)
    correlations = covariance / np.sqrt(np.outer(covariance.diagonal(), covariance.diagonal()))
    np.testing.assert_allclose(found.correlations["correlation"], correlations[:3, :2:-1].ravel(), rtol=1e-9)


def test_folders_find_their_weights_again(language, cli, tmp_path):
    language[0].write_csv(tmp_path / "responses.csv")
    fits = [
        gdmkit.fit(
            tmp_path / "responses.csv",
            language[1],
            model=model,
            frequency="w",
            out=tmp_path / model,
            format=form,
            **QUICK,
        )
        for model, form in (("dina", "csv"), ("gdina", "parquet"))
    ]
    expected = gdmkit.compare(*fits)
    run = cli("compare", "dina", "gdina", "--out", "both", cwd=tmp_path)
    assert (run.returncode, run.stdout) == (0, f"{expected}\n")
    for name in ("models", "agreement", "correlations"):
        table = getattr(expected, name)
        assert_frame_equal(pl.read_csv(tmp_path / "both" / f"{name}.csv", schema=table.schema), table)
    assert pl.read_csv(tmp_path / "both/likelihood_ratio.csv")["df"].to_list() == [22]
    (tmp_path / "responses.csv").unlink()
    assert "each row counts once" in gdmkit.compare(tmp_path / "dina", tmp_path / "gdina").notes[-1]


def test_fits_of_different_data_are_refused(fitted, language, simulated, tmp_path):
    table, q = language
    others = {
        "different responses": gdmkit.fit(table.with_columns(E1=1 - pl.col("E1")), q, model="dina", **QUICK),
        "only one has the items 'E28'": gdmkit.fit(table, q, items=ITEMS[:-1], model="dina", **QUICK),
        "differ in --weight": fitted("dina+weight"),
        "different responses, or": gdmkit.fit(
            *simulated("booklets"), model="dina", max_iterations=2, **QUICK
        ),
        "scored, not fitted": fitted("dina").model.score(table, cui=False),
    }
    for reason, other in others.items():
        with pytest.raises(gdmkit.InputError, match=f"not fits of the same data: .*{reason}"):
            gdmkit.compare(fitted("dina"), other, out=tmp_path / "out")
    with pytest.raises(gdmkit.InputError, match="two or more"):
        gdmkit.compare(fitted("dina"))
    with pytest.raises(gdmkit.InputError, match=r"summary\.json"):
        gdmkit.compare(fitted("dina"), tmp_path)
    assert not (tmp_path / "out").exists()


def test_two_forms_are_paired_by_id(language, tmp_path):
    table, q = language
    later = table.slice(500).sample(fraction=1, shuffle=True, seed=1)
    first = gdmkit.fit(table.head(1800), q, items=ITEMS[::2], model="dina", **QUICK)
    second = gdmkit.fit(pl.concat([later, table.slice(700, 1)]), q, items=ITEMS[1::2], model="dina", **QUICK)
    found = gdmkit.compare(first, second, names=["<b>", "B"], out=tmp_path)
    ids = table["id"].slice(500, 1300).cast(pl.String).filter(np.arange(1300) != 200).to_frame()
    x, y = (ids.join(fit.examinees, "id", maintain_order="left") for fit in (first, second))
    assert found.forms and found.models.is_empty() and set(found.agreement["rows"]) == {1299}
    expected = [kappa(x[f"{s}_level"].to_numpy(), y[f"{s}_level"].to_numpy(), np.ones(1299)) for s in SKILLS]
    np.testing.assert_allclose(found.agreement[1:].select("agreement", "kappa"), expected, rtol=1e-10)
    np.testing.assert_allclose(
        found.correlations["correlation"], np.corrcoef(logits(x).T, logits(y).T)[:3, 3:].ravel()
    )
    assert all(skill in (tmp_path / "forms.svg").read_text() for skill in SKILLS)
    assert "<b>" in repr(found) and "<b>" not in found._repr_html_()


def test_a_retest_needs_to_be_declared(fitted, language, tmp_path):
    model = fitted("dina").model
    for name, rows in {
        "all": language[0],
        "early": language[0].head(100),
        "late": language[0].tail(100),
    }.items():
        model.score(rows, cui=False, out=tmp_path / name)
    with pytest.raises(gdmkit.InputError, match="--forms"):
        gdmkit.compare(tmp_path / "all", tmp_path / "early")
    assert (
        gdmkit.compare(tmp_path / "all", tmp_path / "early", forms=True).agreement["kappa"].to_list()
        == [1] * 4
    )
    with pytest.raises(gdmkit.InputError, match="no ID has responses in both"):
        gdmkit.compare(tmp_path / "early", tmp_path / "late", forms=True)


def test_cross_validation_equals_fitting_and_scoring_by_hand(language):
    table, q = language
    options = {"model": "dina", "group": "school", "weight": "w", "tolerance": 1e-7}
    found = gdmkit.cross_validate(table, q, folds=3, seed=5, **options)
    order = np.random.default_rng([5, 0]).permutation(len(table))
    for fold in range(3):
        held = np.isin(np.arange(len(table)), order[fold::3])
        fit = gdmkit.fit(table.filter(~held), q, **options, **QUICK)
        expected = fit.model.score(table.filter(held), cui=False).summary.log_penalty, fit.summary.log_penalty
        assert found.folds.select("log_penalty", "training_log_penalty").row(fold) == pytest.approx(
            expected, abs=1e-6
        )
    assert found.folds["examinees"].sum() == pytest.approx(2000)


def test_cross_validation_sees_overfitting(fitted, language):
    responses = fitted("dina").model.simulate(300, seed=1).responses
    true, rich = (
        gdmkit.cross_validate(responses, q, model=model)
        for model, q in (("dina", language[1]), ("gdina", language[1].with_columns(pl.col(SKILLS).clip(1))))
    )
    assert (rich.folds["training_log_penalty"] > true.folds["training_log_penalty"]).all()
    assert rich.log_penalty < true.log_penalty


def test_a_frequency_is_split_among_the_folds(language):
    table = language[0].head(300).with_columns(n=1000)
    found = gdmkit.cross_validate(table, language[1], model="dina", frequency="n", folds=4)
    assert found.folds["examinees"].sum() == 300_000
    np.testing.assert_allclose(found.folds["examinees"], 75_000, rtol=0.02)
    assert found.log_penalty == pytest.approx(found.folds["training_log_penalty"].mean(), abs=0.005)


def test_a_group_or_an_item_may_be_in_one_fold_only(language):
    alone = pl.int_range(pl.len()) == 0
    table = language[0].head(200).with_columns(school=alone.cast(pl.Int8), E1=pl.when(alone).then("E1"))
    assert np.isfinite(gdmkit.cross_validate(table, language[1], group="school", folds=2).log_penalty)
    with pytest.raises(gdmkit.InputError, match="too few examinees"):
        gdmkit.cross_validate(table.head(4), language[1], model="dina", folds=5)
    with pytest.raises(gdmkit.InputError, match="--folds"):
        gdmkit.cross_validate(table, language[1], folds=1)


def test_the_cross_validate_command(simulated, cli, tmp_path):
    responses, q = simulated("language")
    run = cli("cross-validate", responses, "--q", q, "--model", "dina", "--folds", 2, "--out", tmp_path)
    expected = gdmkit.cross_validate(responses, q, model="dina", folds=2)
    assert (run.returncode, run.stdout) == (0, f"{expected}\n")
    assert_frame_equal(pl.read_csv(tmp_path / "cross_validation.csv"), expected.folds)
