"""The indices against sums written out in `brute_force`, and against examinees whose profiles are known."""

from collections import defaultdict
from functools import cache

import gdmkit
import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests.support.brute_force import as_frame, cui_indices, estimates, make, wang_indices
from tests.support.files import INTERVAL

COMPLETE = [[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 0], [0, 1, 1], [1, 0, 1], [1, 0, 0], [1, 1, 1]]
INCOMPLETE = [[1, 0, 0], [1, 1, 0], [1, 1, 0], [1, 0, 1], [1, 1, 1], [1, 0, 0], [1, 0, 1]]
TWO = [[1, 0], [0, 1], [1, 1], [1, 0], [0, 1]]
GROUPS = ("east", "west")
MODELS = {
    "dina": lambda: make(COMPLETE, groups=GROUPS),
    "merged profiles": lambda: make(INCOMPLETE, groups=GROUPS),
    "ties": lambda: make(INCOMPLETE, flat=True),
    "ordinal": lambda: make(TWO, "gdm", levels=3, categories=3, groups=GROUPS),
    "hierarchy": lambda: make(COMPLETE, chain=True),
    "mixture": lambda: make(TWO, "gdm", classes=2, groups=GROUPS),
    "mixture with merged profiles": lambda: make(INCOMPLETE, classes=2),
    "lca": lambda: make([[]] * 7, "lca", classes=3, groups=GROUPS),
}
RULES = {
    "map": {},
    "mle": {"rule": "mle"},
    "marginal": {"rule": "marginal"},
    "cutoff": {"rule": "marginal", "cutoff": {"s0": 0.8}},
    "indifference": {"rule": "marginal", "cutoff": {"s0": 0.6, "s1": 0.5, "s2": 0.4}, "indifference": 0.12},
}
CASES = [(model, rule) for model in MODELS for rule in RULES if model != "lca" or rule == "map"]


@cache
def sample(name, examinees=150):
    """Weighted examinees of two groups or none, who took a whole form, one of two booklets, or nothing."""
    truth, rng = MODELS[name](), np.random.default_rng(4)
    groups = rng.choice([*truth.priors, "unknown"] if len(truth.priors) > 1 else ["all"], examinees)
    scores, booklet = truth.respond(rng, truth.draw(rng, groups)), rng.integers(3, size=examinees)
    for j, column in enumerate(scores.values()):
        column[(booklet == j % 3) & (booklet > 0)] = column[0] = -1
    weights = rng.lognormal(0, 0.5, examinees)
    weights[1] = 0
    return truth, scores, groups, weights


def rule_for(truth, name):
    rule = RULES[name]
    return rule | {"cutoff": {s: p for s, p in rule.get("cutoff", {}).items() if s in truth.skills}}


def scored(name, rule, **options):
    truth, scores, groups, weights = sample(name)
    frame = as_frame(scores, group=pl.Series(groups).replace("unknown", None), weight=weights)
    return truth.model.score(frame, weight="weight", **rule_for(truth, rule), **options)


def decisions(name, rule):
    """Who counts in each reported group, and for each target the labels and their posteriors."""
    truth, scores, groups, weights = sample(name)
    likelihood, found = truth.likelihood(scores), {}
    for group in set(groups.tolist()):
        for target, parts in truth.decide(likelihood, truth.prior(group), rule_for(truth, rule)).items():
            for whole, part in zip(found.setdefault(target, parts), parts, strict=True):
                whole[groups == group] = part[groups == group]
    weights = weights * (np.max(list(scores.values()), axis=0) >= 0)
    return {group: weights * (groups == group) for group in truth.priors} | {"all": weights}, found


def expected_cui(name, rule):
    truth, scores, groups, _ = sample(name)
    weights, likelihood = decisions(name, rule)[0], truth.likelihood(scores)
    chances = cache(lambda group, items: truth.chances(group, items, rule_for(truth, rule)))
    totals = defaultdict(float)
    for group in set(groups.tolist()):
        own, prior = weights["all"] * (groups == group), truth.prior(group)
        population = own @ (likelihood * prior / (likelihood @ prior)[:, None]) / own.sum()
        for n in np.flatnonzero(own):
            for target, table in chances(group, tuple(i for i in scores if scores[i][n] >= 0)).items():
                for label in {"all", group} & set(weights):
                    totals[label, target] += own[n] * population @ table
    return {
        (label, target, index): value
        for (label, target), sums in totals.items()
        for index, value in cui_indices(sums, weights[label].sum()).items()
        if index != "classified" or rule == "indifference"
    }


@pytest.mark.parametrize(("name", "rule"), CASES)
def test_the_indices_and_the_confusion_table_equal_their_definitions(name, rule):
    result, (weights, found), skills = scored(name, rule), decisions(name, rule), sample(name)[0].skills
    wang = {
        (group, target, index): value
        for group, own in weights.items()
        for target, parts in found.items()
        for index, value in wang_indices(*parts, own, target in skills).items()
        if index != "classified" or rule == "indifference"
    }
    ours = estimates(result.indices, "wang")
    assert {key for key in ours if "bound" not in key[2]} <= set(wang)
    assert {key: ours[key] for key in wang} == pytest.approx(wang, abs=1e-10)
    assert result.summary.cui_draws == 0
    assert estimates(result.indices, "cui") == pytest.approx(expected_cui(name, rule), abs=1e-10)
    cells = {
        (group, skill, level, None if given < 0 else given): (own * (found[skill][0] == given))
        @ column
        / own.sum()
        for group, own in weights.items()
        for skill in skills
        for level, column in enumerate(found[skill][1].T)
        for given in range(-(rule == "indifference"), found[skill][1].shape[1])
    }
    assert {row[:4]: row[4] for row in result.confusion.rows()} == pytest.approx(cells, abs=1e-10)
    for group, target, index in ours:
        if index == "accuracy" and target in skills:
            lower, upper = (ours[group, target, f"accuracy_{end}_bound"] for end in ("lower", "upper"))
            assert lower - 1e-9 <= ours[group, target, index] <= upper + 1e-9
    assert result.indices.select(
        pl.col("estimate").is_between("lower", "upper").all(ignore_nulls=False)
    ).item()


@pytest.mark.parametrize(
    ("name", "rule"),
    [
        ("dina", "map"),
        ("merged profiles", "mle"),
        ("ordinal", "indifference"),
        ("hierarchy", "marginal"),
        ("mixture", "cutoff"),
        ("lca", "map"),
    ],
)
def test_simulated_cui_agrees_with_the_sum_within_its_monte_carlo_error(name, rule):
    exact, drawn = scored(name, rule).indices, scored(name, rule, cui_draws=60_000).indices
    both = drawn.join(exact, on=["group", "target", "index", "method"]).filter(method="cui")
    assert (both["monte_carlo_se_right"] == 0).all()
    assert ((both["estimate"] - both["estimate_right"]).abs() <= 4 * both["monte_carlo_se"] + 1e-12).all()
    assert both["monte_carlo_se"].max() < 0.006
    sampling = (both["se"] ** 2 - both["monte_carlo_se"] ** 2).sqrt()
    assert sampling.to_numpy() == pytest.approx(both["se_right"].to_numpy(), abs=0.004)


def test_the_monte_carlo_error_is_the_spread_over_seeds():
    runs = pl.concat(scored("dina", "map", cui_draws=2000, seed=seed).indices for seed in range(40))
    spreads = runs.filter(method="cui").group_by("group", "target", "index")
    ratios = spreads.agg(ratio=pl.col("estimate").std() / pl.col("monte_carlo_se").mean())["ratio"]
    assert ratios.mean() == pytest.approx(1, abs=0.1)


def test_simulation_depends_on_the_seed_and_not_on_the_threads():
    one, two, other = (
        scored("ordinal", "map", cui_draws=20_000, **options).indices
        for options in ({"threads": 1}, {"threads": 3}, {"seed": 2})
    )
    assert_frame_equal(one, two, check_exact=True)
    assert estimates(one, "cui") != estimates(other, "cui")


@pytest.mark.parametrize(("name", "rule"), [("dina", "indifference"), ("ordinal", "map")])
def test_wang_standard_errors_equal_those_from_each_examinees_influence(name, rule):
    (weights, found), errors = decisions(name, rule), estimates(scored(name, rule).indices, "wang", "se")
    own = weights["east"]
    count = own.sum() ** 2 / (own @ own)
    for target in ("profile", "s0"):
        at = wang_indices(*found[target], own, target == "s0")
        moved = [
            wang_indices(*found[target], own * (1 + 1e-6 * (np.arange(len(own)) == n)), target == "s0")
            for n in np.flatnonzero(own)
        ]
        for index in at.keys() - ({"classified"} if rule == "map" else set()):
            variance = sum(((one[index] - at[index]) * 1e6) ** 2 for one in moved) * count / (count - 1)
            assert errors["east", target, index] == pytest.approx(np.sqrt(variance), rel=1e-4)


def test_a_frequency_counts_as_repeated_rows():
    truth, scores, groups, weights = sample("dina")
    frame = as_frame(scores, group=groups, weight=weights, count=np.arange(len(groups)) % 3 + 1)
    repeated = frame[np.repeat(np.arange(len(frame)), frame["count"])]
    assert_frame_equal(
        truth.model.score(frame, weight="weight", frequency="count").indices,
        truth.model.score(repeated, weight="weight").indices,
        abs_tol=1e-12,
    )


def test_the_worked_example_of_wang_and_colleagues():
    # With equal priors, a right answer gives mastery .85 and a wrong one .20.
    success = (0.5 - 0.2) / (0.85 - 0.2)
    items = pl.DataFrame({"item": ["i"], "guess": [2 * success * 0.15], "slip": [2 * (1 - success) * 0.2]})
    model = gdmkit.build(items, pl.DataFrame({"item": ["i"], "s": [1]}), model="dina")
    assert estimates(model.score(pl.DataFrame({"i": [1, 0]}), min_unit=1).indices, "wang")[
        "all", "s", "accuracy"
    ] == pytest.approx(0.825)
    alone = model.score(pl.DataFrame({"i": [0]}), min_unit=1).indices.filter(target="s", index="consistency")
    assert alone.filter(method="wang")["estimate"].item() == pytest.approx(0.68)
    assert alone["lower", "upper", "se"].rows() == [(0, 1, None)] * 3


@pytest.mark.parametrize(
    ("truth", "booklets"),
    [
        (lambda: make(COMPLETE * 3), False),
        (lambda: make(COMPLETE * 2, "gdm", levels=3, categories=3), False),
        (lambda: make(COMPLETE * 4, "gdm", groups=GROUPS), True),
    ],
    ids=["dina", "three-level polytomous gdm", "weighted groups with booklets"],
)
def test_the_indices_of_a_fit_estimate_the_hit_rate_and_the_retest_rate(truth, booklets):
    truth, rng, size = truth(), np.random.default_rng(7), 50_000
    groups, booklet = rng.choice(list(truth.priors), size), rng.integers(4, size=size)
    profiles, weights = (
        truth.draw(rng, groups),
        rng.lognormal(0, 0.4 * booklets, size) * (1 + (groups == "west")),
    )
    sittings = [truth.respond(rng, profiles) for _ in range(2)]
    for scores in sittings if booklets else ():
        for j, column in enumerate(scores.values()):
            column[(j // 8 - booklet) % 4 > 1] = -1
    first, second = (as_frame(scores, group=groups, weight=weights) for scores in sittings)
    saved = truth.model._compiled.description
    q = pl.DataFrame([(item.name, *item.q) for item in saved.items], ["item", *truth.skills], orient="row")
    options = {"group": "group", "weight": "weight"} if booklets else {}
    options |= {"levels": saved.skills[0].levels} if saved.model == "gdm" else {}
    fit = gdmkit.fit(first, q, model=saved.model, se=False, **options)
    assert fit.summary.cui_draws > 0
    columns = [f"{skill}_level" for skill in truth.skills]
    given, again = (r.examinees[columns].to_numpy() for r in (fit, fit.model.score(second, cui=False)))
    wang, cui, gaps = estimates(fit.indices, "wang"), estimates(fit.indices, "cui"), []
    for target, skills in {"profile": [0, 1, 2], "s0": [0], "s1": [1], "s2": [2]}.items():
        hits = np.average((given == truth.profiles[profiles, 1:])[:, skills].all(1), weights=weights)
        alike = np.average((given == again)[:, skills].all(1), weights=weights)
        gaps += [index["all", target, "accuracy"] - hits for index in (wang, cui)]
        gaps.append(cui["all", target, "consistency"] - alike)
    assert np.abs(gaps).max() < 0.01


@pytest.mark.parametrize("options", [{}, {"starts": 4, "seed": 2}, {"starts": 4, "seed": 3}])
def test_dina_on_fraction_has_58_equivalence_classes(data, options):
    fit = gdmkit.fit(*data("fraction"), model="dina", tolerance=1e-7, se=False, **options)
    wang, cui = estimates(fit.indices, "wang"), estimates(fit.indices, "cui")
    assert fit.summary.equivalence_classes == 58
    assert wang["all", "profile", "accuracy"] == pytest.approx(0.543, abs=0.002)
    assert wang["all", "equivalence_class", "accuracy"] == pytest.approx(0.883, abs=0.002)
    assert cui["all", "equivalence_class", "accuracy"] > cui["all", "profile", "accuracy"] + 0.2


def test_reliability_is_the_share_of_variance_between_posterior_means():
    rng = np.random.default_rng(2)
    trait, weights = rng.normal(size=(3000, 1)), rng.lognormal(0, 0.3, 3000)
    scores = (rng.logistic(size=(3000, 12)) < 1.5 * trait + np.linspace(-1, 1, 12)).astype(int)
    fit = gdmkit.fit(pl.DataFrame(scores).with_columns(w=weights), model="2pl", weight="w", se=False)
    means, deviations = fit.examinees["theta_mean", "theta_sd"].to_numpy().T
    between = np.cov(means, aweights=weights, ddof=0)
    reliability = between / (between + np.average(deviations**2, weights=weights))
    assert estimates(fit.indices, "eap") == {("all", "theta", "reliability"): pytest.approx(reliability)}
    assert reliability == pytest.approx(np.corrcoef(means, trait[:, 0])[0, 1] ** 2, abs=0.02)
    assert len(fit.indices) == 1
    assert not any("weakly" in warning for warning in fit.summary.warnings)
    short = fit.model.score(pl.DataFrame(scores[:, :3]).with_columns(w=weights))
    assert any("weakly" in warning and "theta" in warning for warning in short.summary.warnings)


def test_a_weakly_measured_skill_is_named_in_a_warning():
    truth, rng = make([[1, 0]] * 8 + [[1, 1]], flat=True), np.random.default_rng(1)
    frame = as_frame(truth.respond(rng, rng.integers(4, size=500)))
    incomplete, warning = truth.model.score(frame).summary.warnings
    assert "weakly" in warning
    assert "s1" in warning
    assert "s0" not in warning
    assert truth.model.score(frame[:1]).summary.warnings == [incomplete, warning]


def test_indices_of_nobody_classified_are_empty_with_a_reason():
    truth, scores, groups, _ = sample("dina")
    result = truth.model.score(as_frame(scores, group=groups)["i0", "group"], indifference=0.499)
    profile = result.indices.filter(group="all", target="profile")
    assert profile.filter(index="classified")["estimate"].to_list() == [0, 0]
    assert profile.filter(index="accuracy")["estimate", "lower", "upper", "se"].rows() == [(None,) * 4] * 2
    assert any("are empty" in warning for warning in result.summary.warnings)


def test_the_model_file_keeps_the_rule(tmp_path):
    truth, scores, _, _ = sample("dina")
    q, frame = (
        pl.DataFrame({"item": list(scores)} | dict(zip(truth.skills, np.array(COMPLETE).T, strict=True))),
        as_frame(scores),
    )
    fit = gdmkit.fit(frame, q, model="dina", cutoff=["s0=0.7"], indifference=0.1, out=tmp_path, se=False)
    again = gdmkit.score(tmp_path / "model.json", frame)
    assert_frame_equal(again.indices.drop(INTERVAL), fit.indices.drop(INTERVAL))
    rows = again.examinees.filter(status="ok")
    assert (rows["s0_level"].is_null() == ((rows["s0_probability"] - 0.7).abs() < 0.1)).all()
    assert (rows["s1_level"].is_null() == rows["undetermined"].str.contains("s1").fill_null(False)).all()
    share = estimates(again.indices, "wang")["all", "s1", "classified"]
    assert 0 < share == pytest.approx(rows["s1_level"].is_not_null().mean())
