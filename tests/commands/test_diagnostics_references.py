"""The diagnostics against GDINA 2.11, mirt 1.46, R's tails, and plain sums over a dense posterior."""

from itertools import combinations
from typing import Any, NamedTuple

import gdmkit
import numpy as np
import polars as pl
import pytest
from gdmkit.base import engine
from gdmkit.commands.diagnostics.routing import Routing
from gdmkit.commands.diagnostics.testing import holm

GROUPS = ["2", "3", "5"]


def diagnosed(files, irt=False, **options):
    fit = gdmkit.fit(*files, se=False, cui=False, monotone=False, **options)
    return fit, gdmkit.diagnose(fit.model, files[0], irt=irt)


@pytest.mark.parametrize(
    ("model", "m2", "df", "srmsr"), [("dina", 559.4, 343, 0.0334), ("gdina", 509.0, 325, 0.0316)]
)
def test_model_fit_of_ecpe(data, model, m2, df, srmsr):
    checks = diagnosed(data("ecpe"), model=model, tolerance=1e-7)[1]
    fit = checks.model_fit
    assert (fit.m2, fit.df, fit.srmsr) == (pytest.approx(m2, abs=0.1), df, pytest.approx(srmsr, abs=1e-4))
    assert fit.rmsea2 == pytest.approx(np.sqrt((fit.m2 - df) / (2922 * df)))
    chances = [
        engine.chi_square_sf(fit.m2, df, 2922 * df * x**2) for x in (fit.rmsea2_lower, fit.rmsea2_upper)
    ]
    assert chances == pytest.approx([0.05, 0.95])
    assert not checks.drift["flagged"].any()
    if model == "gdina":
        assert checks.item_fit.filter(item="E1")["rmsd"].item() == pytest.approx(0.0058, abs=1e-4)
        assert checks.q_validation.filter("changed")["item"].to_list() == ["E9", "E13"]


def test_m2_of_a_2pl_is_mirts_and_rmsea2_takes_a_groups_examinees(data):
    table = pl.read_csv(data("ecpe")[0]).with_columns(half=np.arange(2922) % 2)
    options = {"model": "2pl", "items": "E1:E10", "tolerance": 1e-7}
    fit = diagnosed((table,), **options)[1].model_fit
    assert (fit.m2, fit.df) == (pytest.approx(105.8793, abs=1e-3), 35)
    figures = (fit.rmsea2 * np.sqrt(2922 / 2921), fit.rmsea2_lower, fit.rmsea2_upper, fit.srmsr)
    assert figures == pytest.approx((0.02633055, 0.0206688, 0.03214847, 0.02707426), abs=1e-6)
    fit = diagnosed((table,), group="half", **options)[1].model_fit
    assert (fit.m2, fit.df) == (pytest.approx(146.63, abs=0.05), 88)
    assert fit.rmsea2 == pytest.approx(0.01510292 * np.sqrt(2), abs=1e-5)


def test_discrimination_is_all_the_skills_less_none_whatever_lies_between(data):
    checks = diagnosed(data("ecpe"), model="lcdm", starts=1)[1]
    cells = checks.item_cells.filter(item="E1")["expected"]
    assert cells.max() - cells.min() > 0.5
    assert checks.item_fit.filter(item="E1")["discrimination"].item() == pytest.approx(0.243, abs=0.002)


def test_one_ability_fits_ecpe_better_than_three_skills(data):
    fit, checks = diagnosed(data("ecpe"), irt=True)
    assert checks.model_fit.bic == pytest.approx(fit.summary.bic, abs=1e-6)
    assert (round(checks.model_fit.irt.bic), round(checks.model_fit.bic)) == (85540, 86064)
    responses = data("ecpe")[0]
    theta = gdmkit.fit(responses, model="2pl", items="E1:E28", se=False).examinees["theta_mean"]
    chances = fit.examinees["lexical_probability"].to_numpy()
    expected = np.corrcoef(np.log(chances / (1 - chances)), theta)[0, 1]
    assert checks.skill_correlations.filter(x="lexical", y="ability")["correlation"].item() == pytest.approx(
        expected
    )
    bins = checks.skill_bins.filter(x="lexical", y="ability")
    assert bins["examinees"].sum() == 2922
    assert np.average(bins["y_value"], weights=bins["examinees"]) == pytest.approx(theta.mean(), abs=0.01)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ((559.4, 343, 0), 1.301676043e-12),
        ((3, 2, 0.5), 0.30409397),
        ((559, 343, 200), 0.3324394877),
        ((9000, 1700, 7500), 0.8633382571),
    ],
)
def test_tail_probabilities(arguments, expected):
    assert engine.chi_square_sf(*arguments) == pytest.approx(expected, rel=1e-6)


def test_holm_counts_only_the_tests_that_were_made():
    np.testing.assert_allclose(
        holm(np.array([0.04, np.nan, 0.01, 0.03, 0.9])), [0.09, np.nan, 0.04, 0.09, 0.9]
    )


class Dense(NamedTuple):
    checks: gdmkit.Diagnostics
    curves: list[Any]
    scores: Any
    groups: Any
    weights: Any
    priors: Any
    posterior: Any
    model: gdmkit.Model
    table: pl.DataFrame


@pytest.fixture(scope="module")
def dense(simulated):
    """A questionnaire with groups, weights, gaps and polytomous items, and its dense posterior."""
    table = pl.read_csv(simulated("questionnaire")[0])
    items = [f"I{j}" for j in range(1, 12)]
    table = table.filter(pl.any_horizontal(pl.col(items).is_not_null()))
    q = pl.DataFrame({"item": items, "A": [1] * 7 + [0] * 4, "B": [0] * 5 + [1] * 6})
    fit, checks = diagnosed((table, q), group="group", weight="weight", tolerance=1e-7)
    levels, curves = np.array([[-1, -1], [-1, 1], [1, -1], [1, 1]]), []
    for item in items:
        own = dict(fit.items.filter(item=item).select("parameter", "estimate").rows())
        intercepts = np.array([0, *(value for name, value in own.items() if "intercept" in name)])
        odds = np.exp(
            intercepts + np.outer(levels @ [own.get(f"slope_{k}", 0) for k in "AB"], range(len(intercepts)))
        )
        curves.append(odds / odds.sum(axis=1, keepdims=True))
    scores, groups = (
        table[items].fill_null(-1).to_numpy(),
        np.searchsorted(GROUPS, table["group"].cast(pl.String)),
    )
    priors = fit.profiles.filter(pl.col("group") != "all")["probability"].to_numpy().reshape(3, 4)
    posterior = priors[groups]
    for p, x in zip(curves, scores.T, strict=True):
        posterior = posterior * np.where(x >= 0, p[:, x], 1).T
    posterior /= posterior.sum(axis=1, keepdims=True)
    return Dense(
        checks, curves, scores, groups, table["weight"].to_numpy(), priors, posterior, fit.model, table
    )


def test_item_fit_in_each_group(dense):
    checks, curves, scores, groups, weights, priors, posterior, *_ = dense
    for row in checks.item_fit.filter(pl.col("group") != "all").iter_rows(named=True):
        j, group = int(row["item"][1:]) - 1, GROUPS.index(row["group"])
        shares = np.linspace(0, 1, curves[j].shape[1])
        counts = (posterior.T * weights * (groups == group)) @ (scores[:, [j]] == np.arange(len(shares)))
        gaps = counts / counts.sum(axis=1, keepdims=True) - curves[j]
        assert row["rmsd"] == pytest.approx(np.sqrt(priors[group] @ (gaps**2).mean(axis=1)))
        assert row["md"] == pytest.approx(priors[group] @ gaps @ shares)
        assert row["discrimination"] == pytest.approx(np.ptp(curves[j] @ shares))
        if j == 6:
            cell = checks.item_cells.filter(group=row["group"], item="I7", cell="A=1, B=0", score=2)
            assert cell.select("observed", "expected").row(0) == pytest.approx(
                (gaps[2, 2] + curves[j][2, 2], curves[j][2, 2])
            )


def test_an_items_cells_are_split_by_a_skill_that_it_lacks(dense):
    checks, curves, scores, _, weights, _, posterior, *_ = dense
    assert checks.item_splits.filter(item="I6").is_empty()
    for j, own, other in ((0, "A", "B"), (9, "B", "A")):
        rows = checks.item_splits.filter(item=f"I{j + 1}", skill=other)
        assert len(rows) == 4
        given, shares = weights * (scores[:, j] >= 0), np.linspace(0, 1, curves[j].shape[1])
        for row in rows.iter_rows(named=True):
            levels = {own: int(row["cell"][-1]), other: row["level"]}
            profile = 2 * levels["A"] + levels["B"]
            observed = np.average(shares[scores[:, j]], weights=given * posterior[:, profile])
            assert (row["observed"], row["expected"]) == pytest.approx(
                (observed, curves[j][profile] @ shares)
            )


def test_the_split_is_by_the_skill_that_pvaf_adds(data):
    splits = diagnosed(data("ecpe"), model="gdina")[1].item_splits
    assert set(splits.filter(item="E9")["skill"]) == {"morphosyntactic"}
    assert set(splits.filter(item="E13")["skill"]) == {"lexical"}
    assert splits.group_by("item").agg(pl.col("examinees").sum())["examinees"].to_numpy() == pytest.approx(
        2922
    )


def test_srmsr_is_over_those_who_answered_both(dense):
    checks, curves, scores, groups, weights, priors, *_ = dense

    def correlation(table):
        x, y = np.indices(table.shape).reshape(2, -1)
        covariance = np.cov(x, y, aweights=table.ravel())
        return covariance[0, 1] / np.sqrt(covariance[0, 0] * covariance[1, 1])

    gaps = []
    for i, j in combinations(range(11), 2):
        both = (scores[:, [i, j]] >= 0).all(axis=1)
        implied = (curves[i].T * (weights[both] @ priors[groups[both]])) @ curves[j]
        observed = np.zeros_like(implied)
        np.add.at(observed, (scores[both, i], scores[both, j]), weights[both])
        gaps.append(correlation(observed) - correlation(implied))
    assert checks.model_fit.srmsr == pytest.approx(np.sqrt(np.mean(np.square(gaps))))


def test_a_routed_pair_is_judged_by_what_the_profiles_leave(dense, monkeypatch):
    monkeypatch.setattr(Routing, "detected", lambda _: True)
    checks = gdmkit.diagnose(dense.model, dense.table, irt=False)
    for row in checks.item_pairs.iter_rows(named=True):
        pair = [int(row[side][1:]) - 1 for side in ("item_1", "item_2")]
        both = (dense.scores[:, pair] >= 0).all(axis=1)
        scores = dense.scores[both][:, pair]
        means = [dense.curves[j] @ np.arange(dense.curves[j].shape[1]) for j in pair]
        products = dense.posterior[both] * (scores[:, [0]] - means[0]) * (scores[:, [1]] - means[1])
        left = np.average(products.sum(axis=1), weights=dense.weights[both])
        variances = np.cov(scores.T, aweights=dense.weights[both], ddof=0).diagonal()
        assert row["observed"] - row["expected"] == pytest.approx(left / np.sqrt(variances.prod()), abs=1e-6)


def test_lz_is_taken_at_the_most_probable_profile(dense):
    checks, curves, scores, *_ = dense
    deviation = variance = 0
    for curve, x in zip(curves, scores.T, strict=True):
        p = curve[dense.posterior.argmax(axis=1)]
        centred = np.log(p) - (p * np.log(p)).sum(axis=1, keepdims=True)
        deviation += centred[np.arange(len(x)), x] * (x >= 0)
        variance += (p * centred**2).sum(axis=1) * (x >= 0)
    np.testing.assert_allclose(checks.person_fit["lz"], deviation / np.sqrt(variance), atol=1e-8)
