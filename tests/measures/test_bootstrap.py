"""The bootstrap, against the spread over fresh samples and against the analytic standard errors."""

import gdmkit
import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests.support.brute_force import as_frame, make

ROWS = [[1, 0], [0, 1], [1, 0], [0, 1], [1, 1], [1, 1], [1, 0], [0, 1]]
Q = pl.DataFrame([(f"i{j}", *row) for j, row in enumerate(ROWS)], ["item", "s0", "s1"], orient="row")
TRUTH = make(ROWS, groups=("east", "west"))


def responses(examinees, seed):
    rng = np.random.default_rng(seed)
    groups = rng.choice(list(TRUTH.priors), examinees)
    scores = TRUTH.respond(rng, TRUTH.draw(rng, groups))
    return as_frame(scores, group=groups, weight=rng.lognormal(0, 0.4, examinees))


def fitted(frame, **options):
    return gdmkit.fit(frame, Q, model="dina", group="group", weight="weight", **options)


def test_the_standard_errors_are_the_spread_over_fresh_samples():
    resampled, analytic = fitted(responses(1500, 0), bootstrap=60), fitted(responses(1500, 0))
    fresh = [fitted(responses(1500, seed), se=False) for seed in range(1, 41)]
    assert resampled.summary.intervals == resampled.summary.standard_errors == "bootstrap of 60 refits"
    for name, column in {"indices": "estimate", "items": "estimate", "skills": "proportion"}.items():
        ours, spread = getattr(resampled, name), np.std([getattr(f, name)[column] for f in fresh], 0, ddof=1)
        assert ours[column].equals(getattr(analytic, name)[column])
        assert (ours["se"] / spread).median() == pytest.approx(1, abs=0.15)
    for name in ("items", "skills"):
        ratios = getattr(resampled, name)["se"] / getattr(analytic, name)["se"]
        assert ratios.is_between(0.7, 1.4).all(ignore_nulls=False)
        assert not (ratios == 1).any()
    assert (resampled.indices["se"] / analytic.indices["se"]).median() == pytest.approx(1, abs=0.1)


def test_a_bootstrap_repeats_and_leaves_a_fixed_parameter_without_an_error():
    options = {
        "bootstrap": 4,
        "structure": "loglinear",
        "fixed": {"items": ["i0"], "parameter": "guess", "value": 0.2},
    }
    one, two = (fitted(responses(400, 1), threads=threads, **options) for threads in (1, 2))
    for name in ("indices", "items", "skills", "structure"):
        assert_frame_equal(getattr(one, name), getattr(two, name), abs_tol=1e-12)
    assert one.items.filter(pl.col("se").is_null())["item", "parameter"].rows() == [("i0", "guess")]
    assert (one.structure["se"] > 0).all(ignore_nulls=False)
    assert any("Raise --bootstrap" in warning for warning in one.summary.warnings)


@pytest.mark.parametrize("options", [{}, {"classes": 2, "starts": 1}])
def test_a_group_or_an_item_that_a_replicate_lacks_does_no_harm(options):
    frame = responses(40, 2).with_row_index("row")
    frame = frame.with_columns(
        group=pl.when(pl.col("row") == 0).then(pl.lit("alone")).otherwise("group"),
        i7=pl.when(pl.col("row") < 2).then("row"),
    )
    fit = fitted(frame, bootstrap=8, **options)
    assert fit.indices.filter(group="all", index="accuracy")["se"].is_finite().all(ignore_nulls=False)
    for table in (fit.indices, fit.items, fit.skills):
        assert table["se"].is_finite().all()
