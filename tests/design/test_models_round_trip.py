"""Every model goes through fit, save, load, score and simulate, with groups, weights and gaps."""

from itertools import product
from typing import get_args

import gdmkit
import numpy as np
import polars as pl
import pytest
from gdmkit.design.description import ModelName
from polars.testing import assert_frame_equal

from tests.support.files import INTERVAL
from tests.support.plain_models import DIAGNOSTIC, GRID, Q2, example, normal

VARIANTS = [
    ("gdm", {"projection": "min", "levels": [[0, 1, 2]] * 2}, {}),
    ("gdm", {}, {"structure": "loglinear", "designs": {"i11": {"slope_A": [-1, -1, 1, 1]}}}),
    ("gdm", {"classes": 2}, {"structure": "independent"}),
    ("rasch", {"classes": 2}, {}),
    ("gdina", {}, {"hierarchy": "A>B", "monotone": True, "free": "i1"}),
    ("dina", {"item_models": {"i11": "rrum", "i12": "lcdm"}}, {"structure": "higher-order"}),
]


def sample(model, design):
    polytomous = model not in ("rasch", "2pl", "3pl", *DIAGNOSTIC)
    if model in ("rasch", "pcm", "2pl", "gpcm", "3pl", "grm", "facets"):
        design = {"q": [[1]] * (3 if model == "facets" else 8), "levels": [GRID[::3]]} | design
    design = ({"q": [[]] * 8, "classes": 2} if model == "lca" else {"q": Q2}) | design
    truth, rng = example(model, categories=2 + polytomous, **design), np.random.default_rng(3)
    for group, mean in {"x": 0, "y": 0.5}.items():
        within = normal(truth.levels, mean) if truth.levels else [1]
        truth.priors[group] = np.kron([1] if truth.classes == 1 else [0.7 - mean, 0.3 + mean], within)
    del truth.priors["all"]
    truth.severities = {"a": -0.3, "b": 0.0, "c": 0.3}
    columns = ["|".join(pair) for pair in product(truth.names, "abc")] if model == "facets" else truth.names
    responses = truth.draw(400, columns=columns).with_columns(
        *(pl.when(pl.Series(rng.random(800) > 0.15)).then(column) for column in columns),
        weight=rng.uniform(0.5, 2, 800),
    )
    return truth, responses, columns


@pytest.mark.parametrize(
    ("model", "design", "options"), [(m, {}, {}) for m in get_args(ModelName)] + VARIANTS
)
def test_round_trip(tmp_path, model, design, options):
    truth, responses, columns = sample(model, design)
    if "designs" in options:
        truth.designs = {"i11": lambda a: {"slope_A": a[:, 0]}}
        truth.items["i11", 0, None].pop("slope_B")
    facet = ["rater"] if model == "facets" else None
    fitted = truth.fit(responses, facet=facet, starts=1, se=True, cui=True, cui_draws=500, **options)
    assert set(fitted.indices["group"]) == {"all", "x", "y"}
    fitted.write(tmp_path / "out")
    loaded = gdmkit.load(tmp_path / "out" / "model.json")
    assert_frame_equal(loaded.items, fitted.items.drop("se"), check_exact=True)

    scored = loaded.score(responses, cui_draws=500)
    assert_frame_equal(scored.examinees, fitted.examinees, check_exact=True)
    assert_frame_equal(scored.indices.drop(INTERVAL), fitted.indices.drop(INTERVAL))
    assert scored.summary.log_likelihood == pytest.approx(fitted.summary.log_likelihood, abs=1e-6)

    simulation, found = loaded.simulate(4000, seed=5), truth.as_reported(fitted)
    assert simulation.responses.equals(loaded.simulate(4000, seed=5).responses)
    assert simulation.truth["group"].equals(simulation.responses["group"])
    for group, column in product("xy", columns):
        drawn = simulation.responses.filter(group=group)[column]
        expected = found.priors[group] @ found.curves(column, group)
        assert np.bincount(drawn) / len(drawn) == pytest.approx(expected, abs=0.05)
    assert loaded.score(simulation.responses, cui=False).summary.examinees == 4000
