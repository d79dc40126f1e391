"""Skills point towards higher scores and classes rise, wherever the likelihood leaves that open."""

import numpy as np
import polars as pl
import pytest
from gdmkit.design.compiled import Compiled
from gdmkit.design.starts import Starts
from gdmkit.estimation.orientation import effects, oriented

from tests.support.plain_models import GRID, Q2, Q3, estimates, example, fit, normal, warned


@pytest.fixture
def backward(monkeypatch):
    """Makes fits start and end their search with the slopes of skill A negative."""
    regular = Starts.draw

    def draw(self, rng):
        start = regular(self, rng)
        start[[at for variant in self.compiled.items.variants for at in variant.slopes(0, 0)]] *= -1
        return start.clip(self.compiled.lower, self.compiled.upper)

    def orient(compiled, parameters):
        assert effects(compiled, parameters)[:, 0, 0].sum() < 0
        return oriented(compiled, parameters)

    def patch():
        monkeypatch.setattr(Starts, "draw", draw)
        monkeypatch.setattr("gdmkit.commands.calibration.oriented", orient)

    return patch


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("gdm", {}),
        ("gdm", {"structure": "loglinear"}),
        ("gdm", {"structure": "higher-order"}),
        ("gdm", {"hierarchy": "B>C"}),
        ("gdm", {"equal": {"parameter": "slope_A"}}),
        ("gdm", {"group": "group", "free": "i1"}),
        ("gdm-nominal", {}),
        ("llm", {}),
        ("lcdm", {}),
        ("2pl", {"levels": "-4:4:9"}),
    ],
)
def test_a_skill_found_backward_is_reversed(backward, model, options):
    prior = np.array([0.3, 0.05, 0.1, 0.1, 0.05, 0.05, 0.1, 0.25])
    truth = example("gdm", Q3, priors={"x": prior, "y": prior[::-1]})
    responses, options = (
        truth.draw(500),
        {"model": model, "tolerance": 1e-6, "monotone": False, "starts": 1} | options,
    )
    usual = fit(responses, truth.q_frame, **options)
    backward()
    turned = fit(responses, truth.q_frame, **options)
    assert turned.items["estimate"].to_numpy() == pytest.approx(usual.items["estimate"].to_numpy(), abs=0.01)
    for table, column in (("profiles", "probability"), ("structure", "estimate")):
        found, expected = (getattr(result, table)[column].to_numpy() for result in (turned, usual))
        assert found == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(
    "options",
    [
        {"levels": "-1,0.5,1"},
        {"hierarchy": "A>B"},
        {"fixed": {"items": ["i1"], "parameter": "slope_A", "value": -1}},
    ],
)
def test_a_skill_that_cannot_be_reversed_gets_a_warning(backward, options):
    truth = example("gdm", Q2)
    backward()
    result = fit(truth.draw(1000), truth.q_frame, monotone=False, starts=1, **options)
    assert estimates(result, "slope_A").sum() < 0
    assert warned(result, "The slopes of 'A' sum to less than zero")


def test_a_skill_is_reversed_within_one_class():
    truth = example("gdm", Q2, classes=2)
    result = truth.fit(truth.draw(2000), starts=1, monotone=False)
    compiled = Compiled(result.model._compiled.description)
    turned = compiled.parameters.copy()
    turned[compiled.items.slopes(1, 0)] *= -1
    turned[compiled.distribution(0, 1)] = turned[compiled.distribution(0, 1)].reshape(2, 2)[::-1].ravel()
    assert effects(compiled, turned).sum(axis=0)[1, 0] < 0
    assert oriented(compiled, turned) == pytest.approx(compiled.parameters, abs=1e-9)


@pytest.mark.parametrize("model", ["lca", "rasch"])
def test_classes_rise_in_expected_score(monkeypatch, model):
    truth = example("lca", [[]] * 9, classes=3)
    if model == "rasch":
        truth = example(
            model, [[1]] * 8, [GRID[::5]], {"all": np.tile(normal([GRID[::5]]), 2) / 2}, classes=2
        )
    responses, regular = truth.draw(1000), Starts.draw
    usual = truth.fit(responses, starts=1, tolerance=1e-6)

    def falling(self, rng):
        start = regular(self, rng)
        for variant in self.compiled.items.variants:
            start[variant.indices] = start[variant.indices[::-1]]
        return start

    monkeypatch.setattr(Starts, "draw", falling)
    result = truth.fit(responses, starts=1, tolerance=1e-6)
    assert result.items["estimate"].to_numpy() == pytest.approx(usual.items["estimate"].to_numpy(), abs=1e-3)
    totals = (
        result.examinees.with_columns(total=responses.sum_horizontal())
        .group_by("class")
        .agg(pl.mean("total"))
    )
    assert totals.sort("class")["total"].is_sorted()
