"""The items' probabilities, the errors of the profiles' shares, and the tetrachoric correlations."""

from itertools import combinations, product

import gdmkit
import numpy as np
import polars as pl
import pytest
from gdmkit.measures.tetrachoric import Fourfold
from polars.testing import assert_frame_equal
from scipy import integrate, optimize, special, stats

from tests.measures.test_standard_errors import (
    CROSS_PRODUCTS,
    Numerical,
    close,
    derivatives,
    errors_of,
    two_groups,
)
from tests.support.pages import Page
from tests.support.plain_models import Q2, example, fit


def both_below(h, k, rho):
    """P(X < h, Y < k) for a standard bivariate normal, by conditioning on X."""
    spread = np.sqrt(1 - rho**2)

    def density(x):
        return np.exp(-x * x / 2) / np.sqrt(2 * np.pi) * special.ndtr((k - rho * x) / spread)

    return integrate.quad(density, -9, h, epsabs=1e-13, epsrel=1e-13)[0]


def tetrachoric(table):
    h, k = stats.norm.ppf([table[1].sum(), table[:, 1].sum()])
    return optimize.brentq(lambda rho: both_below(h, k, rho) - table[1, 1], -0.999, 0.999, xtol=1e-13)


def tetrachorics(prior, skills):
    table = prior.reshape((2,) * skills) / prior.sum()
    pairs = combinations(range(skills), 2)
    return np.array([tetrachoric(table.sum(axis=tuple({*range(skills)} - {*pair}))) for pair in pairs])


def cell_probabilities(truth, table):
    """Those of the table's rows, from the plain formulas."""
    values = []
    for row in table.iter_rows(named=True):
        levels = dict(part.split("=") for part in row["cell"].split(", "))
        profile = [int(levels.get(skill, 0)) for skill in truth.skills]
        place = np.ravel_multi_index(profile, [len(scores) for scores in truth.levels])
        values.append(truth.curve(row["item"], 0, row.get("group"))[place, row["score"]])
    return np.array(values)


def test_a_tetrachoric_correlation_is_that_of_the_normal_that_was_cut():
    cases = list(product((-2, -0.3, 0, 1.1), (-0.3, 0.8), (-0.7, 0, 0.4, 0.85)))
    h, k, rho = np.array([*cases, (0.2, 0.2, 0.995), (0.2, 0.3, 0.99)]).T
    fourfold = Fourfold(stats.norm.cdf(h), stats.norm.cdf(k), np.array(list(map(both_below, h, k, rho))))
    assert fourfold.correlations() == pytest.approx(rho, abs=1e-6)
    edges = Fourfold(*np.array([(0.6, 0.3, 0.3), (0.6, 0.3, 0.0), (1.0, 0.3, 0.3)]).T)
    np.testing.assert_equal(edges.correlations(), [1, -1, np.nan])


@pytest.mark.parametrize(
    ("model", "design", "options", "weighted"),
    [
        ("dina", {}, {"free": "i1"}, True),
        ("rrum", {"q": Q2, "item_models": {"i11": "gdina", "i12": "lcdm"}}, {}, False),
        ("gdm", {"q": Q2[4:], "categories": 3}, {}, False),
    ],
)
def test_estimates_and_errors_are_those_of_plain_formulas(model, design, options, weighted):
    truth, responses = two_groups(model, weighted, **design)
    result = truth.fit(responses, **CROSS_PRODUCTS, tolerance=1e-7, starts=1, **options)
    expected, cells, skills = (
        Numerical(truth, result, responses),
        result.item_probabilities,
        len(truth.skills),
    )
    of_common = cells.filter(pl.col("group").is_null()) if options else cells
    assert len(of_common) == truth.categories * sum(2 ** sum(row) for row in truth.q)
    assert cells["probability"].to_numpy() == close(cell_probabilities(expected.found, cells))
    slopes = derivatives(lambda at: cell_probabilities(expected._model(at), cells), expected.point)
    assert errors_of(cells) == close(np.linalg.norm(slopes @ expected.influence, axis=1))

    overall, weights = 0, responses["weight"].to_numpy() if weighted else np.ones(len(responses))
    for group in "xy":
        of_shares = expected.influence_on(lambda priors, group=group: priors[group])
        assert errors_of(result.profiles.filter(group=group)) == close(np.linalg.norm(of_shares, axis=1))
        part = weights * (responses["group"] == group).to_numpy() / weights.sum()
        prior = expected.found.priors[group]
        overall = overall + part.sum() * of_shares + np.outer(prior - expected.found.priors["all"], part)
        correlations = result.structure.filter(group=group)
        assert correlations["parameter"][0] == "tetrachoric_A:B"
        assert correlations["estimate"].to_numpy() == pytest.approx(tetrachorics(prior, skills), abs=1e-8)
        slopes = derivatives(lambda at: tetrachorics(at, skills), prior)
        assert errors_of(correlations) == close(np.linalg.norm(slopes @ of_shares, axis=1))
    together = errors_of(result.profiles.filter(group="all"))
    assert together == pytest.approx(np.linalg.norm(overall, axis=1), rel=0.01)


def test_a_structure_with_as_many_parameters_gives_the_errors_of_the_saturated_one():
    truth, responses = two_groups("dina", False, q=Q2)
    saturated, loglinear, independent = (
        truth.fit(responses, se=True, starts=1, tolerance=1e-7, structure=structure)
        for structure in ("saturated", "loglinear", "independent")
    )
    assert errors_of(loglinear.profiles) == close(errors_of(saturated.profiles))
    assert errors_of(loglinear.structure.tail(2)) == close(errors_of(saturated.structure))
    assert independent.structure.tail(2).select("estimate", "se").rows() == [(0, None)] * 2


def test_what_a_hierarchy_rules_out_or_no_item_tells_apart_has_no_error():
    truth = example("dina", [[1, 0, 0]] * 4 + [[1, 1, 0]] * 4 + [[0, 0, 1]] * 4)
    responses = truth.draw(800)
    free = fit(responses, truth.q_frame, model="dina", se=True, starts=1)
    assert free.profiles["se"].is_null().to_list() == [True] * 4 + [False] * 4
    ordered = fit(responses, truth.q_frame, model="dina", se=True, starts=1, hierarchy="A>B")
    assert ordered.structure.row(0) == ("all", "tetrachoric_A:B", 1, None)
    assert ordered.profiles["se"].null_count() == 0
    cells = ordered.item_probabilities.filter(item="i5", score=1)["cell"]
    assert cells.to_list() == ["A=0, B=0", "A=1, B=0", "A=1, B=1"]


def test_a_bootstrap_gives_about_the_same_errors():
    truth, responses = two_groups("dina", False, q=Q2)
    plain, resampled = (truth.fit(responses, se=True, starts=1, bootstrap=refits) for refits in (0, 30))
    for name in ("item_probabilities", "profiles", "structure"):
        ratios = getattr(resampled, name)["se"] / getattr(plain, name)["se"]
        assert ratios.null_count() == 0 and ratios.is_between(0.55, 1.6).all(), name


def test_a_mixture_has_cells_and_correlations_for_each_class_and_a_trait_has_none(tmp_path):
    truth = example("gdm", Q2, classes=2)
    responses = truth.draw(600)
    mixture = fit(responses, truth.q_frame, classes=2, starts=1, se=True, out=tmp_path)
    cells = mixture.item_probabilities.filter(item="i1", score=1)
    assert cells["cell"].to_list() == ["class 1, A=0", "class 1, A=1", "class 2, A=0", "class 2, A=1"]
    expected = [truth.as_reported(mixture).curve("i1", latent, None)[[0, 2], 1] for latent in (0, 1)]
    assert cells["probability"].to_numpy() == close(np.ravel(expected))
    priors = mixture.profiles["probability"].to_numpy().reshape(2, 4)
    correlations = mixture.structure.filter(parameter="tetrachoric_A:B")
    assert correlations["estimate"].to_numpy() == close(np.ravel([tetrachorics(p, 2) for p in priors]))
    assert_frame_equal(pl.read_csv(tmp_path / "item_probabilities.csv"), mixture.item_probabilities)
    trait = fit(responses, items=truth.names, model="rasch", out=tmp_path)
    assert trait.item_probabilities is None and not (tmp_path / "item_probabilities.csv").exists()


def test_the_report_has_a_column_for_each_parameter_and_the_plot_draws_the_table(tmp_path):
    truth = example("gdina", [*np.eye(4, dtype=int).tolist() * 3, [1, 1, 0, 0], [0, 1, 0, 1], [1, 0, 1, 1]])
    result = fit(truth.draw(1000), truth.q_frame.rename({"C": "B:C"}), model="gdina", starts=1, se=True)
    result.write(tmp_path)
    text = Page(gdmkit.report(tmp_path)).text("parameters")
    assert "item skills intercept slope A slope B slope C interaction A:B interaction A:C" in text
    figures = result.items.filter(item="i14")["estimate", "se"].rows()
    assert "i14 B, D " + " ".join(f"{value:z.2f} ({error:.2f})" for value, error in figures) in text
    assert "tetrachoric correlations" in text and "levels of A, B, B:C, D" in text

    (axes,) = gdmkit.plots.item_probabilities(tmp_path, "i14").axes
    assert [label.get_text() for label in axes.texts] == ["i14", "·0·0", "·0·1", "·1·0", "·1·1"]
    bars, intervals = (np.array(lines.get_segments())[..., 1] for lines in axes.collections)
    cells = result.item_probabilities.filter(item="i14", score=1)
    assert bars[:, 1] == close(cells["probability"].to_numpy())
    assert np.ptp(intervals, axis=1) == close(2 * 1.96 * cells["se"].to_numpy())
