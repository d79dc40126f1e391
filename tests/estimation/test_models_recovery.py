"""Each model recovers the parameters that data were drawn from, and reports them in their usual form."""

from itertools import combinations, product

import numpy as np
import polars as pl
import pytest
from scipy.stats import chi2

from tests.support.plain_models import (
    DIAGNOSTIC,
    GRID,
    Q2,
    Q3,
    estimates,
    example,
    expit,
    fit,
    normal,
    warned,
)

ONE = [[1]] * 10
COARSE = np.linspace(-4, 4, 13)


def recovers(truth, examinees, within, columns=None, **options):
    """Fits data from `truth`, whose distance from the estimates must be what chance explains."""
    responses = truth.draw(examinees, columns=columns)
    result = truth.fit(responses, **options)
    ratio = 2 * (result.summary.log_likelihood - truth.log_likelihood(responses))
    assert 0.0005 < chi2.cdf(ratio, result.summary.parameters) < 0.9995
    found = truth.as_reported(result)
    assert found.items.keys() == truth.items.keys()
    errors = []
    for key, parameters in truth.items.items():
        assert found.items[key].keys() == parameters.keys()
        errors += [found.items[key][name] - value for name, value in parameters.items()]
    assert np.sqrt(np.mean(np.square(errors))) < within
    for group, prior in truth.priors.items():
        assert np.abs(found.priors[group] - prior).max() < 0.03
    return result


@pytest.mark.parametrize("model", DIAGNOSTIC)
def test_diagnostic_models(model):
    recovers(example(model), 10_000, {"lcdm": 0.15, "llm": 0.08}.get(model, 0.03))


def test_models_mixed_item_by_item():
    models = {f"i{j}": DIAGNOSTIC[j % 7] for j in range(1, 13)}
    recovers(example("gdm", levels=[[0, 1]] * 3, item_models=models), 10_000, 0.08)


@pytest.mark.parametrize("model", ["gdm", "gdm-nominal"])
def test_polytomous_gdms(model):
    result = recovers(example(model, Q2, categories=4), 4000, 0.12)
    assert result.summary.parameters == 12 * 3 + 14 * (3 if model == "gdm-nominal" else 1) + 3


def test_min_projection():
    q = [[1, 0], [0, 1], [2, 0], [0, 2]] * 3 + [[1, 2], [2, 1]]
    truth = example("gdm", q, [[0, 1, 2]] * 2, projection="min", categories=3)
    result = recovers(truth, 10_000, 0.1, levels=None)
    assert result.summary.settings["levels"] == {"A": [0, 1, 2], "B": [0, 1, 2]}


def test_real_q_entries_and_an_item_that_needs_no_skill():
    recovers(example("gdm", [[0.8, 0], [0, 1.5]] * 5 + [[0.5, 1.25], [0, 0]]), 10_000, 0.05)


def test_levels_that_differ_by_skill():
    result = recovers(example("gdm", Q2, [[0, 2], [-1, 0.5, 2]], categories=3), 5000, 0.08)
    assert {"A_probability", "B_mean", "B_sd"} <= set(result.examinees.columns)


def test_a_function_or_a_matrix_as_an_items_design():
    truth = example("gdm", Q2, [[0, 1, 2]] * 2, categories=3)
    truth.designs = {
        "i1": lambda a: {"slope_A": a[:, 0] ** 2},
        "i2": lambda a: {"slope_1": a[:, 1] == 1, "slope_2": a[:, 1] == 2},
        "i3": lambda a: {"top": a[:, 0] == 2},
        "i11": lambda a: {"slope": a.min(axis=1)},
        "i12": lambda a: {"best": a.max(axis=1), "both": a.min(axis=1) > 0},
    }
    for item, design in truth.designs.items():
        values = dict(zip(design(truth.profiles), [0.5, 1.2], strict=False))
        truth.items[item, 0, None] = {"intercept_1": -0.5, "intercept_2": -1.5} | values
    designs = {
        "i1": lambda q, a: q * a**2,
        "i2": np.array([[0, 0], [1, 0], [0, 1]]),
        "i3": pl.DataFrame({"top": [0, 0, 1]}),
        "i11": lambda q, a: a[q > 0].min(),
        "i12": lambda q, a: {"best": a.max(), "both": a.min() > 0},
    }
    recovers(truth, 10_000, 0.08, designs=designs)


@pytest.mark.parametrize(("model", "categories"), [("rasch", 2), ("pcm", 3), ("2pl", 2), ("gpcm", 3)])
def test_irt_in_two_groups(model, categories):
    spread = 1.3 if model in ("rasch", "pcm") else 1
    priors = {"x": normal([GRID], 0, spread**2), "y": normal([GRID], 0.6, 0.8**2)}
    result = recovers(example(model, ONE, [GRID], priors, categories=categories), 3000, 0.08, levels=None)
    assert estimates(result, "mean_A") == pytest.approx([0, 0.6], abs=0.08)
    assert estimates(result, "sd_A") == pytest.approx([spread, 0.8], abs=0.08)
    assert estimates(result, "mean_A")[0] == 0
    assert (estimates(result, "sd_A")[0] == 1) == (spread == 1)


@pytest.mark.parametrize(("model", "categories"), [("pcm", 3), ("2pl", 2)])
def test_irt_in_two_dimensions_and_two_groups(model, categories):
    levels = [COARSE] * 2
    priors = {
        "x": normal(levels, [0.5, -0.4], [[1, 0.2], [0.2, 1]]),
        "y": normal(levels, 0, [[1, 0.7], [0.7, 1]]),
    }
    truth = example(model, Q2, levels, priors, categories=categories)
    result = recovers(truth, 3000, 0.08, reference_group="y")
    assert estimates(result, "correlation_A:B") == pytest.approx([0.2, 0.7], abs=0.08)
    assert estimates(result, "mean_B") == pytest.approx([-0.4, 0], abs=0.1)
    assert not warned(result, "identify")


def test_a_bifactor_model_needs_independent_traits():
    levels = [np.linspace(-4, 4, 9)] * 3
    truth = example(
        "gpcm", [[2, 1.5, 0], [2, 0, 1.5]] * 4 + [[1, 0, 0]], levels, {"all": normal(levels)}, categories=3
    )
    result = recovers(truth, 2000, 0.15, structure="independent")
    assert result.summary.parameters == 9 * 2 + 17
    assert not warned(result, "identify")
    oblique = fit(truth.draw(200), truth.q_frame, model="gpcm", levels="-4:4:9", max_iterations=2)
    assert warned(oblique, "free to rotate", "--structure independent")


def test_irt_examinees_get_eap_and_the_test_a_reliability():
    truth = example("2pl", ONE, [GRID], {"all": normal([GRID])})
    responses = truth.draw(500)
    result = fit(responses, model="2pl")
    names = result.items.with_columns(pl.col("parameter").str.replace("theta", "A"))
    posteriors = truth.as_reported(
        type("Tables", (), {"items": names, "profiles": result.profiles})
    ).posteriors(responses)
    posteriors /= posteriors.sum(axis=1, keepdims=True)
    means = posteriors @ GRID
    variances = posteriors @ GRID**2 - means**2
    assert not {"profile", "accuracy", "theta_level"} & set(result.examinees.columns)
    assert result.examinees["theta_mean"].to_numpy() == pytest.approx(means, abs=1e-8)
    assert result.examinees["theta_sd"].to_numpy() == pytest.approx(variances**0.5, abs=1e-8)
    reliability = result.indices.filter(target="theta", index="reliability")["estimate"].item()
    assert reliability == pytest.approx(means.var() / (means.var() + variances.mean()))
    assert "accuracy" not in result.indices["index"]


def test_facets():
    truth = example("facets", [[1]] * 2, [GRID], {"all": normal([GRID], 0, 1.2**2)}, categories=4)
    truth.severities = {"r1": -0.5, "r2": 0.1, "r3": 0.4, "am": 0.2, "pm": -0.2}
    columns = ["|".join(parts) for parts in product(truth.names, ["r1", "r2", "r3"], ["am", "pm"])]
    result = recovers(truth, 1500, 0.1, columns, facet=["rater", "session"])
    assert truth.as_reported(result).severities == pytest.approx(truth.severities, abs=0.04)
    assert result.summary.parameters == 2 * 3 + 2 + 1 + 1
    long = truth.draw(1500, columns=columns).with_row_index("id").unpivot(index="id", value_name="response")
    parts = pl.col("variable").str.split("|").list
    long = long.select("id", "response", item=parts[0], rater=parts[1], session=parts[2])
    again = fit(long, model="facets", long=True, facet=["rater", "session"])
    assert again.summary.log_likelihood == pytest.approx(result.summary.log_likelihood)


@pytest.mark.parametrize("categories", [2, 3])
def test_latent_classes(categories):
    truth = example("lca", [[]] * 9, classes=3, categories=categories)
    result = recovers(truth, 4000, 0.025)
    assert result.summary.starts.rivals == 0
    assert result.summary.starts.reached_best > 1


@pytest.mark.parametrize("model", ["rasch", "2pl"])
def test_located_classes(model):
    truth = example(model, ONE, [[-2, 0, 1.5]])
    result = recovers(truth, 10_000, 0.08, structure="saturated")
    assert {"profile", "A_level", "A_mean"} <= set(result.examinees.columns)


@pytest.mark.parametrize("model", ["rasch", "2pl"])
def test_mixture_irt(model):
    wide = normal([COARSE], 0, 1.3**2 if model == "rasch" else 1)
    priors = {"all": np.concatenate([0.35 * normal([COARSE]), 0.65 * wide])}
    result = recovers(example(model, ONE, [COARSE], priors, classes=2), 10_000, 0.12, starts=3)
    assert estimates(result, "proportion") == pytest.approx([0.35, 0.65], abs=0.02)
    assert {"class", "class_probability", "A_mean"} <= set(result.examinees.columns)


def test_a_mixture_of_gdms():
    recovers(example("gdm", Q2, classes=2), 10_000, 0.12, starts=3)


def _loglinear(p, a):
    logs = sum(p[f"main_{k}"] * (a[:, i] > 0) for i, k in enumerate("ABC"))
    pairs = combinations(enumerate("ABC"), 2)
    return np.exp(logs + sum(p.get(f"product_{k}:{m}", 0) * a[:, i] * a[:, j] for (i, k), (j, m) in pairs))


def _higher_order(p, a):
    trait = np.linspace(-7, 7, 141)[:, None, None]
    chances = expit([p[f"intercept_{k}"] for k in "ABC"] + trait * [p[f"slope_{k}"] for k in "ABC"])
    return np.exp(-(trait.ravel() ** 2) / 2) @ np.where(a > 0, chances, 1 - chances).prod(axis=2)


MAIN = {"main_A": -0.5, "main_B": 0.2, "main_C": 0.6}
SLOPES = {"slope_A": 1.0, "slope_B": 1.5, "slope_C": 2.0}


@pytest.mark.parametrize(
    ("structure", "formula", "parameters"),
    [
        ("independent", _loglinear, MAIN),
        ("loglinear", _loglinear, MAIN | {"product_A:B": 0.5, "product_A:C": 0.2, "product_B:C": -0.3}),
        ("higher-order", _higher_order, SLOPES | {"intercept_A": -0.5, "intercept_B": 0, "intercept_C": 0.8}),
    ],
)
def test_structures(structure, formula, parameters):
    truth = example("gdm", Q3, categories=3)
    weights = formula(parameters, truth.profiles)
    truth.priors = {"all": weights / weights.sum()}
    result = recovers(truth, 10_000, 0.06, structure=structure)
    rows = result.structure.select("parameter", "estimate").iter_rows()
    found = {name: value for name, value in rows if not name.startswith("tetrachoric_")}
    assert found == pytest.approx(parameters, abs=0.1, rel=0.15)
    weights = formula(found, truth.profiles)
    assert result.profiles["probability"].to_numpy() == pytest.approx(weights / weights.sum(), abs=1e-5)


def test_a_hierarchy_removes_profiles_and_the_effects_that_need_them():
    truth = example("gdina", priors={"all": np.array([0.2, 0.1, 0, 0, 0.15, 0.1, 0.2, 0.25])})
    for item, lost in {"i10": ["slope_B"], "i13": ["slope_B", "interaction_B:C"]}.items():
        truth.items[item, 0, None] = {k: v for k, v in truth.items[item, 0, None].items() if k not in lost}
    result = recovers(truth, 10_000, 0.03, hierarchy="A>B")
    assert result.profiles["profile"].to_list() == ["0 0 0", "0 0 1", "1 0 0", "1 0 1", "1 1 0", "1 1 1"]
    assert not result.examinees["profile"].str.starts_with("0 1").any()


def test_a_hierarchy_of_skills_with_several_levels():
    truth = example("gdm", Q2, [[0, 1, 2]] * 2)
    result = truth.fit(truth.draw(500), hierarchy="A>B")
    assert result.profiles["profile"].to_list() == ["0 0", "1 0", "1 1", "2 0", "2 1", "2 2"]
