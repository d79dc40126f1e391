"""Errors by cross-products, against those of numerical derivatives. They show that the scores are right."""

from copy import deepcopy
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy.linalg import null_space
from scipy.special import softmax

from tests.support.plain_models import GRID, Q2, estimates, example, fit, normal, warned, without_difficulties


def two_groups(model, weighted, examinees=600, **design):
    """A model, and responses to it with gaps."""
    truth, rng = example(model, **design), np.random.default_rng(5)
    truth.priors = {"x": truth.priors["all"], "y": truth.priors["all"][::-1]}
    responses = truth.draw(examinees)
    gaps = (pl.when(pl.Series(rng.random(len(responses)) > 0.1)).then(name) for name in truth.names)
    weights = {"weight": rng.lognormal(0, 0.5, len(responses))} if weighted else {}
    return truth, responses.with_columns(*gaps, **weights)


def derivatives(function, point):
    steps = 1e-6 * np.eye(len(point))
    return np.column_stack([(function(point + step) - function(point - step)) / 2e-6 for step in steps])


class Numerical:
    """The covariance of a fit's item parameters, as reported, and of the values that `priors` takes."""

    def __init__(self, truth, result, responses, priors=None, values=None, held=()):
        items = without_difficulties(result.items)
        self.found, self.rows = truth.as_reported(result), items.rows(named=True)
        self.priors = priors or self._saturated
        if values is None:
            values = np.concatenate([np.log(p[1:] / p[0]) for p in map(self.found.priors.get, truth.priors)])
        self.point = np.concatenate([items["estimate"], values])
        scores = derivatives(lambda at: np.log(self._model(at).posteriors(responses).sum(1)), self.point)
        weights = responses.get_column("weight", default=pl.ones(len(responses), eager=True)).to_numpy()
        equalities = [[float(rule(row)) for row in self.rows] + [0] * len(values) for rule in held]
        free = null_space(equalities) if held else np.eye(len(self.point))
        scores = scores @ free
        bread = free @ np.linalg.inv(scores.T * weights @ scores)
        self.influence = bread @ scores.T * weights
        """Parameters × examinees."""

    def _saturated(self, values):
        """Two groups of one size."""
        x, y = (softmax([0, *own]) for own in np.split(values, 2))
        return {"x": x, "y": y, "all": (x + y) / 2}

    def _model(self, point):
        items, severities = deepcopy(self.found.items), {}
        for row, value in zip(self.rows, point, strict=False):
            if row["parameter"] == "severity":
                severities[row["item"].split("|")[1]] = value
            else:
                items[row["item"], row.get("class", 1) - 1, row.get("group")][row["parameter"]] = value
        return replace(
            self.found, items=items, severities=severities, priors=self.priors(point[len(self.rows) :])
        )

    @property
    def items(self):
        return np.linalg.norm(self.influence[: len(self.rows)], axis=1)

    def influence_on(self, function):
        """On a function of the groups' priors."""
        slopes = derivatives(lambda at: function(self.priors(at)), self.point[len(self.rows) :])
        return slopes @ self.influence[len(self.rows) :]

    def errors(self, function):
        return np.linalg.norm(self.influence_on(function), axis=1)


def errors_of(table):
    return table["se"].fill_null(0).to_numpy()


def close(expected):
    return pytest.approx(expected, rel=1e-3, abs=1e-8)


def indicators(truth):
    """Profiles × the skills' levels end to end."""
    profiles = np.tile(truth.profiles, (truth.classes, 1))
    return np.column_stack([profiles[:, k] == a for k, own in enumerate(truth.levels) for a in own])


CROSS_PRODUCTS = {"se": True, "se_method": "cross-products"}


@pytest.mark.parametrize("weighted", [False, True], ids=["equal", "weighted"])
@pytest.mark.parametrize(
    ("model", "design", "options"),
    [
        ("dina", {}, {"free": "i1"}),
        ("gdina", {"q": Q2}, {}),
        ("rrum", {"q": Q2, "item_models": {"i11": "acdm", "i12": "lcdm"}}, {}),
        ("gdm", {"q": Q2[4:], "categories": 3}, {}),
    ],
)
def test_items_and_mastery_rates(model, design, options, weighted):
    truth, responses = two_groups(model, weighted, **design)
    result = truth.fit(responses, **CROSS_PRODUCTS, tolerance=1e-7, **options)
    method = "sandwich of " * weighted + "cross-products, items and distributions jointly"
    assert result.summary.standard_errors == method
    expected, levels = Numerical(truth, result, responses), indicators(truth)
    assert errors_of(result.items) == close(expected.items)
    overall, weights = 0, responses["weight"].to_numpy() if weighted else np.ones(len(responses))
    for group in "xy":
        own = expected.influence_on(lambda priors, group=group: priors[group] @ levels)
        assert errors_of(result.skills.filter(group=group)) == close(np.linalg.norm(own, axis=1))
        # An examinee also moves the overall rate by adding to the share of their group.
        part = weights * (responses["group"] == group).to_numpy() / weights.sum()
        gap = (expected.found.priors[group] - expected.found.priors["all"]) @ levels
        overall = overall + part.sum() * own + np.outer(gap, part)
    assert errors_of(result.skills.filter(group="all")) == pytest.approx(
        np.linalg.norm(overall, axis=1), rel=0.01
    )


def test_latent_classes_and_their_proportions():
    truth, responses = two_groups("lca", True, q=[[]] * 7, classes=3, categories=3)
    result = truth.fit(responses, **CROSS_PRODUCTS, starts=2, tolerance=1e-7)
    expected = Numerical(truth, result, responses)
    assert errors_of(without_difficulties(result.items)) == close(expected.items)
    assert errors_of(result.structure) == close(expected.errors(lambda p: np.concatenate([p["x"], p["y"]])))


@pytest.mark.parametrize(("model", "categories"), [("2pl", 2), ("grm", 3)])
def test_a_normal_trait_in_two_groups(model, categories):
    truth, responses = two_groups(model, True, q=[[1]] * 8, levels=[GRID[::2]], categories=categories)
    truth.priors = {"x": normal(truth.levels), "y": normal(truth.levels, 0.5, 1.4)}
    responses = truth.draw(600).with_columns(responses["weight"])
    result = truth.fit(responses, **CROSS_PRODUCTS)

    def priors(values):
        return {"x": truth.priors["x"], "y": normal(truth.levels, values[0], values[1] ** 2)}

    expected = Numerical(truth, result, responses, priors, result.structure.filter(group="y")["estimate"])
    assert errors_of(without_difficulties(result.items)) == close(expected.items)
    assert errors_of(result.structure) == close([0, 0, *np.linalg.norm(expected.influence[-2:], axis=1)])


def test_examinees_of_unknown_group_inform_every_group():
    truth, responses = two_groups("dina", False, q=Q2)
    unknown = pl.int_range(pl.len()) % 3 == 0
    hidden = responses.with_columns(group=pl.when(~unknown).then("group"))
    result = fit(hidden, truth.q_frame, model="dina", group="group", **CROSS_PRODUCTS, tolerance=1e-7)
    expected = Numerical(truth, result, hidden.with_columns(pl.col("group").fill_null("all")))
    assert errors_of(result.items) == close(expected.items)
    rates = expected.errors(lambda priors: priors["y"] @ indicators(truth))
    assert errors_of(result.skills.filter(group="y")) == close(rates)


def test_raters_severities():
    truth = example("facets", [[1]] * 3, [GRID[::2]], {"all": normal([GRID[::2]])}, categories=3)
    truth.severities = {"a": -0.3, "b": 0.0, "c": 0.3}
    responses = truth.draw(600, columns=[f"{item}|{rater}" for item in truth.names for rater in "abc"])
    result = truth.fit(responses, facet=["rater"], **CROSS_PRODUCTS)
    expected = Numerical(
        truth,
        result,
        responses,
        lambda values: {"all": normal(truth.levels, 0, values[0] ** 2)},
        estimates(result, "sd_A"),
        [lambda row: row["parameter"] == "severity"]
        + [
            lambda row, item=item: (row["item"], row["parameter"]) == (item, "slope_A")
            for item in truth.names
        ],
    )
    assert errors_of(without_difficulties(result.items)) == close(expected.items)
    assert errors_of(result.structure) == close([0, np.linalg.norm(expected.influence[-1])])


def test_fixed_equal_and_mean_parameters():
    truth, responses = two_groups("gdm", False, q=Q2)
    result = truth.fit(
        responses,
        **CROSS_PRODUCTS,
        fixed={"items": ["i1"], "parameter": "intercept", "value": 0.1},
        equal={"items": ["i3", "i5"], "parameter": "slope_A"},
        mean_intercept=0,
    )
    held = [
        lambda row: (row["item"], row["parameter"]) == ("i1", "intercept"),
        lambda row: {"i3": 1, "i5": -1}.get(row["item"], 0) * (row["parameter"] == "slope_A"),
        lambda row: row["parameter"] == "intercept",
    ]
    assert errors_of(result.items) == close(Numerical(truth, result, responses, held=held).items)
    assert result.items.filter(pl.col("se").is_null())["item", "parameter"].rows() == [("i1", "intercept")]


def test_guess_and_slip_of_ecpe(data, shared):
    items = fit(*data("ecpe"), model="dina", monotone=False, **CROSS_PRODUCTS).items
    reference = pl.read_csv(shared / "reference" / "ecpe_dina_items.csv")
    for name in ("guess", "slip"):
        found = errors_of(items.filter(parameter=name))
        assert found == pytest.approx(reference[f"{name}_se"].to_numpy(), rel=0.008)


@pytest.mark.parametrize("weighted", [False, True])
def test_a_frequency_of_2_is_a_repeated_row(weighted):
    truth, responses = two_groups("dina", weighted)
    options = {"model": "dina", "group": "group", "weight": "weight" if weighted else None, "se": True}
    once = fit(responses, truth.q_frame, **options)
    counted = fit(responses.with_columns(n=2), truth.q_frame, frequency="n", **options)
    repeated = fit(pl.concat([responses] * 2), truth.q_frame, **options)
    for name in ("items", "skills"):
        assert_frame_equal(getattr(counted, name), getattr(repeated, name), rel_tol=1e-8)
        assert errors_of(getattr(counted, name)) == close(errors_of(getattr(once, name)) / np.sqrt(2))


def test_equal_weights_of_any_size_change_nothing():
    truth, responses = two_groups("dina", False)
    plain, weighted = (truth.fit(r, se=True) for r in (responses, responses.with_columns(weight=40.0)))
    assert_frame_equal(plain.items, weighted.items)
    assert_frame_equal(plain.skills, weighted.skills)


@pytest.mark.parametrize("weights", [{}, {"weight": np.arange(2000) % 3 + 1}], ids=["equal", "weighted"])
def test_what_the_data_do_not_determine_has_no_error(weights):
    truth = example("dina", q=[[1, 0]] * 6 + [[0, 1]], priors={"all": [0.25] * 4})
    result = truth.fit(truth.draw(2000).with_columns(**weights), se=True)
    assert result.items.filter(pl.col("se").is_null())["item"].to_list() == ["i7", "i7"]
    assert result.skills.filter(pl.col("se").is_null())["skill"].to_list() == ["B", "B"]
    assert warned(result, "standard errors", "i7")
    assert warned(result, "standard errors", "mastery rates")
