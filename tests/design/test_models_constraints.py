"""Constraints hold and cost what they should; anchors and common items put groups on one scale."""

from itertools import product

import numpy as np
import polars as pl
import pytest
from scipy.optimize import minimize

from tests.support.plain_models import DIAGNOSTIC, GRID, Q2, estimates, example, expit, fit, normal, warned

ONE = [[1]] * 12


def two_groups(model="2pl", q=ONE, **others):
    return example(model, q, [GRID], {"x": normal([GRID]), "y": normal([GRID], 1, 1.2**2)}, **others)


def value(result, item, parameter, group=None):
    rows = result.items.filter(item=item, parameter=parameter)
    return (rows.filter(pl.col("group").eq_missing(group)) if "group" in rows else rows)["estimate"].item()


@pytest.mark.parametrize(
    ("model", "parameter", "fixed"),
    [("gdm", "slope_A", 1), ("dina", "guess", 0.2), ("dino", "slip", 0), ("rrum", "penalty_A", 0.3)],
)
def test_a_fixed_parameter(model, parameter, fixed):
    truth = example(model)
    responses = truth.draw(1000)
    free = truth.fit(responses)
    rule = {"items": ["I1", "i10"], "parameter": parameter, "value": fixed}
    held = fit(responses, truth.q_frame, model=model, fixed=rule, se=True)
    rows = held.items.filter(pl.col("item").is_in(["i1", "i10"]), parameter=parameter)
    assert rows["estimate"].to_list() == pytest.approx([fixed] * 2, abs=1e-12)
    assert rows["se"].null_count() == 2
    assert held.summary.parameters == free.summary.parameters - 2
    assert held.summary.log_likelihood < free.summary.log_likelihood


def test_equal_slopes_are_the_rasch_model():
    truth = example("rasch", ONE, [GRID], {"all": normal([GRID], 0, 0.8**2)})
    responses = truth.draw(1000)
    rasch, equal = truth.fit(responses), truth.fit(responses, model="2pl", equal={"parameter": "slope_*"})
    fixed = truth.fit(responses, model="2pl", fixed={"parameter": "slope_*", "value": 1})
    for other in (equal, fixed):
        assert other.summary.parameters == rasch.summary.parameters == 13
        assert other.summary.log_likelihood == pytest.approx(rasch.summary.log_likelihood, abs=1e-3)
    assert estimates(equal, "slope_A") == pytest.approx(estimates(rasch, "sd_A").item(), abs=1e-3)


def test_a_mean_that_other_constraints_imply_counts_once():
    truth = example("gdm")
    result = fit(truth.draw(500), truth.q_frame, equal={"parameter": "slope_*"}, mean_slope=1.2, se=True)
    assert estimates(result, "slope_C") == pytest.approx(1.2)
    assert result.summary.parameters == 13 + 7


def test_a_constrained_fit_is_the_maximum_that_a_general_optimiser_finds():
    truth = example("gdm", [[1]] * 5)
    responses = truth.draw(1000)
    patterns, counts = np.unique(responses.to_numpy(), axis=0, return_counts=True)

    def loss(x):
        slopes, intercepts = [x[0], x[0], x[1], 0.7, 4.3 - 2 * x[0] - x[1]], [*x[2:6], -sum(x[2:6])]
        chances = expit(intercepts + np.outer([-1, 1], slopes))[:, None]
        return -counts @ np.log(
            expit(x[6] * np.array([-1, 1])) @ np.where(patterns, chances, 1 - chances).prod(axis=2)
        )

    best = minimize(loss, [1, 1, 0, 0, 0, 0, 0], method="L-BFGS-B", bounds=[(-3, 3)] * 7, tol=1e-13)
    rules = {
        "equal": {"items": ["i1", "i2"], "parameter": "slope_A"},
        "fixed": {"items": ["i4"], "parameter": "slope_A", "value": 0.7},
    }
    result = truth.fit(responses, mean_slope=1, mean_intercept=0, tolerance=1e-6, **rules)
    assert result.summary.log_likelihood == pytest.approx(-best.fun, abs=1e-6)
    assert estimates(result, "slope_A")[1:3] == pytest.approx(best.x[:2], abs=1e-3)
    assert result.summary.parameters == 7


@pytest.mark.parametrize(
    "options",
    [
        {"mean_slope": 1.2, "mean_intercept": 0.3},
        {"fixed": [{"items": ["i1"], "parameter": "intercept", "value": 0.3}]},
        {"fixed": [{"items": ["i1", "i2"], "value": 1}]},
        {"fixed": [{"items": ["i11"], "parameter": "intercept", "value": 0}]},
    ],
)
def test_other_ways_to_fix_a_scale_cost_nothing(options):
    levels = [np.linspace(-7, 7, 29)] * 2
    truth = example("2pl", Q2, levels, {"all": normal(levels, 0, [[1, 0.3], [0.3, 1]])})
    responses = truth.draw(600)
    usual, other = truth.fit(responses).summary, truth.fit(responses, **options).summary
    assert other.parameters == usual.parameters
    assert other.log_likelihood == pytest.approx(usual.log_likelihood, abs=0.01)


def test_a_free_distribution_on_a_grid_takes_its_scale_from_the_means():
    grid = np.linspace(-4, 4, 11)
    skewed = 0.7 * normal([grid], -0.5, 0.4) + 0.3 * normal([grid], 1.6, 0.4)
    truth = example("2pl", ONE, [grid], {"all": skewed})
    responses = truth.draw(2000)
    result = truth.fit(responses, structure="saturated", mean_slope=1, mean_intercept=0)
    assert estimates(result, "slope_A").mean() == pytest.approx(1)
    assert result.summary.log_likelihood > truth.fit(responses).summary.log_likelihood + 10
    assert warned(truth.fit(responses, model="gdm"), "Only the ends of the grid fix the scale of 'A'")


@pytest.mark.parametrize("model", [*DIAGNOSTIC, "gdm", "gdm-nominal"])
def test_monotone_holds_over_every_step_of_every_skill(model):
    several = model not in DIAGNOSTIC
    truth = example(model, levels=[[0, 1, 2] if several else [0, 1]] * 3, categories=2 + several)
    responses = truth.draw(300).with_columns(i10=1 + several - pl.col("i10"))

    def least_step(result):
        found = truth.as_reported(result)
        means = [found.curve(item, 0, None) @ range(truth.categories) for item in truth.names]
        means = np.reshape(means, (-1, *map(len, truth.levels)))
        return min(np.diff(means, axis=k).min() for k in (1, 2, 3))

    free, monotone = truth.fit(responses, monotone=False), truth.fit(responses, monotone=True)
    assert least_step(free) < -0.1 < -1e-7 < least_step(monotone)
    assert monotone.summary.parameters == free.summary.parameters
    assert warned(monotone, "reverse-keyed", "'i10'")


def test_parameters_freed_for_a_group():
    truth = two_groups()
    shifted = truth.items["i1", 0, None]["intercept"] + 1
    truth.items["i1", 0, "y"] = {"intercept": shifted}
    responses = truth.draw(3000)
    common, whole = truth.fit(responses), truth.fit(responses, free="i1")
    freed = truth.fit(responses, free={"items": ["i1"], "parameter": "intercept"})
    assert common.summary.parameters + 2 == freed.summary.parameters + 1 == whole.summary.parameters
    assert common.summary.log_likelihood + 20 < freed.summary.log_likelihood < whole.summary.log_likelihood
    assert value(freed, "i1", "intercept", "y") == pytest.approx(shifted, abs=0.15)
    assert freed.items.filter(group="y")["parameter"].to_list() == ["intercept", "b"]
    assert freed.model.score(responses).examinees.equals(freed.examinees)


@pytest.mark.parametrize("model", ["dina", "gdina", "gdm", "2pl"])
def test_a_prior_keeps_a_small_sample_off_the_bounds_and_leaves_a_large_one(model):
    truth = example(model, ONE, [GRID], {"all": normal([GRID])}) if model == "2pl" else example(model)
    small = truth.draw(30).with_columns(i2=1)
    bare, held = truth.fit(small), truth.fit(small, prior=1)
    assert warned(bare, "A bound decided", "'i2'")
    assert not warned(held, "A bound decided")
    assert held.summary.prior == 1
    assert warned(held, "A prior of strength 1")
    large = truth.draw(5000)
    assert truth.fit(large, prior=1).items["estimate"].to_numpy() == pytest.approx(
        truth.fit(large).items["estimate"].to_numpy(), abs=0.03
    )


def test_an_anchored_2pl_recovers_a_shift_of_one_sd(tmp_path):
    truth = example("2pl", [[1]] * 30, [GRID], {"all": normal([GRID])})
    old = fit(truth.draw(10_000, columns=truth.names[:20]), model="2pl")
    old.model.save(tmp_path / "model.json")
    truth.priors = {"all": normal([GRID], 1)}
    responses = truth.draw(10_000, seed=2, columns=truth.names[10:])
    new = fit(responses, anchor=tmp_path / "model.json")
    assert estimates(new, "mean_theta").item() == pytest.approx(1, abs=0.05)
    assert estimates(new, "sd_theta").item() == pytest.approx(1, abs=0.05)
    assert new.examinees["theta_mean"].mean() == pytest.approx(1, abs=0.05)
    assert new.items[:30].equals(old.items[30:])
    assert new.summary.parameters == 10 * 2 + 2
    intercepts = [truth.items[item, 0, None]["intercept"] for item in truth.names[20:]]
    assert estimates(new, "intercept")[10:] == pytest.approx(intercepts, abs=0.12)
    wider = fit(responses, anchor=old.model, levels="-6:8:41")
    assert wider.summary.log_likelihood == pytest.approx(new.summary.log_likelihood, abs=0.01)


@pytest.mark.parametrize("model", ["gdm", "gdina", "rrum", "lca"])
def test_an_anchor_that_knows_every_item_leaves_only_the_distributions(model):
    truth = example("lca", [[]] * 8, classes=2) if model == "lca" else example(model)
    old = truth.fit(truth.draw(3000))
    rising = np.arange(1.0, len(truth.priors["all"]) + 1)
    truth.priors = {"x": rising / rising.sum(), "y": rising[::-1] / rising.sum()}
    new = truth.fit(truth.draw(3000, seed=2), anchor=old.model, keep_drifted=True)
    assert new.items["estimate"].to_numpy() == pytest.approx(old.items["estimate"].to_numpy(), abs=1e-12)
    assert new.summary.parameters == 2 * (len(rising) - 1)
    for group, prior in truth.priors.items():
        assert truth.as_reported(new).priors[group] == pytest.approx(prior, abs=0.04)


def test_an_anchor_keeps_its_raters_and_places_new_ones():
    truth = example("facets", [[1]] * 3, [GRID], {"all": normal([GRID])}, categories=4)
    truth.severities = {"a": -0.3, "b": 0.3, "c": 1.0}
    before, after = (["|".join(parts) for parts in product(truth.names, raters)] for raters in ("ab", "bc"))
    old = truth.fit(truth.draw(2000, columns=before), facet="rater")
    truth.priors = {"all": normal([GRID], 0.5)}
    new = truth.fit(truth.draw(2000, seed=2, columns=after), facet="rater", anchor=old.model)
    assert value(new, "rater|b", "severity") == value(old, "rater|b", "severity")
    assert value(new, "rater|c", "severity") == pytest.approx(1, abs=0.08)
    assert estimates(new, "mean_A").item() == pytest.approx(0.5, abs=0.1)
    assert new.summary.parameters == 3


def test_concurrent_calibration_links_groups_by_a_chain_of_booklets():
    means = {"1": 0, "2": 0.7, "3": 1.2}
    truth = example("2pl", [[1]] * 20, [GRID], {group: normal([GRID], mean) for group, mean in means.items()})
    took = {group: truth.names[5 * at : 5 * at + 10] for at, group in enumerate(means)}
    responses = truth.draw(4000).with_columns(
        pl.when(pl.col("group").is_in([group for group in took if item in took[group]])).then(item)
        for item in truth.names
    )
    result = truth.fit(responses)
    assert estimates(result, "mean_A") == pytest.approx(list(means.values()), abs=0.1)
    assert estimates(result, "sd_A") == pytest.approx([1, 1, 1], abs=0.1)
