"""What must hold of every fit, on seeded data with groups, gaps and polytomous items."""

import gdmkit
import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests.support.files import INTERVAL
from tests.support.plain_models import GRID, example, fit, normal

TABLES = ("items", "profiles", "skills", "structure", "indices", "confusion")
TWO = {"x": np.array([3, 1, 1, 1, 1, 1, 1, 3]) / 12, "y": np.array([1, 1, 1, 2, 1, 2, 2, 6]) / 16}
CASES = {
    "gdm": (example("gdm", priors=TWO, categories=3), {}),
    "dina": (example("dina", priors=TWO), {"structure": "higher-order"}),
    "gdina": (example("gdina", priors=TWO), {"monotone": True}),
    "2pl": (example("2pl", [[1]] * 12, [GRID], {"x": normal([GRID]), "y": normal([GRID], 0.5)}), {}),
}


def drawn(name, examinees=400):
    plain, options = CASES[name]
    table, rng = plain.draw(examinees), np.random.default_rng(2)
    gaps = [pl.when(pl.Series(rng.random(len(table)) > 0.1)).then(item).alias(item) for item in plain.names]
    table = table.with_columns(gaps).with_row_index("id").cast({"id": pl.String})
    return table, plain.q_frame, {"model": plain.model, "group": "group", **options}


@pytest.fixture(scope="module", params=CASES)
def case(request):
    return drawn(request.param)


def assert_alike(first, second, names=TABLES, tolerance=1e-7):
    for name in names:
        tables = (getattr(result, name) for result in (first, second))
        assert_frame_equal(*tables, rel_tol=tolerance, abs_tol=tolerance)


def test_the_fit_ends_on_the_best_of_its_passes(case):
    table, q, options = case
    summary = fit(table, q, tolerance=1e-7, **options).summary
    assert summary.converged
    assert len(summary.trace) > 5
    # Passes are compared per examinee, and that division can round two neighbouring numbers to one.
    assert max(summary.trace) - summary.log_likelihood <= 2 * abs(np.spacing(summary.log_likelihood))
    assert summary.log_likelihood in summary.trace
    assert summary.trace[-1] == pytest.approx(summary.log_likelihood, rel=1e-11)


@pytest.mark.parametrize("name", CASES)
def test_more_iterations_never_lower_the_likelihood_of_the_reported_parameters(name):
    """By the plain formulas, which know nothing of the trace."""
    table, q, options = drawn(name)
    plain, _ = CASES[name]
    likelihoods = []
    for iterations in (2, 3, 4, 6, 9, 14):
        result = fit(table, q, max_iterations=iterations, starts=1, tolerance=1e-9, **options)
        likelihoods.append(plain.as_reported(result).log_likelihood(table))
        assert max(result.summary.trace) == pytest.approx(likelihoods[-1], rel=1e-9)
    assert likelihoods == sorted(likelihoods)
    assert likelihoods[-1] > likelihoods[0] + 1


def test_a_frequency_of_two_is_a_repeated_row(case):
    table, q, options = case
    counts = pl.Series("n", 1 + (np.arange(len(table)) % 3 == 0))
    counted = gdmkit.fit(table.with_columns(counts), q, frequency="n", **options)
    repeated = gdmkit.fit(pl.concat([table, table.filter(counts == 2)]), q, **options)
    assert_alike(counted, repeated)
    assert_frame_equal(counted.examinees, repeated.examinees[: len(table)])
    for figure in ("log_likelihood", "log_penalty", "aic", "bic", "examinees", "parameters"):
        assert getattr(counted.summary, figure) == pytest.approx(getattr(repeated.summary, figure), rel=1e-12)


def test_a_weight_of_two_gives_the_estimates_of_a_repeated_row(case):
    table, q, options = case
    weights = pl.Series("w", 1 + (np.arange(len(table)) % 3 == 0))
    weighted = fit(table.with_columns(weights), q, weight="w", tolerance=1e-8, **options)
    repeated = fit(pl.concat([table, table.filter(weights == 2)]), q, tolerance=1e-8, **options)
    assert_alike(weighted, repeated, ("items", "profiles", "skills"), 1e-5)
    assert weighted.summary.log_penalty == pytest.approx(repeated.summary.log_penalty, rel=1e-10)


def test_the_order_of_rows_does_not_matter(case):
    table, q, options = case
    shuffled = table.sample(fraction=1, shuffle=True, seed=1)
    first, second = (gdmkit.fit(rows, q, **options) for rows in (table, shuffled))
    assert_alike(first, second)
    assert second.examinees["id"].equals(shuffled["id"])
    assert_frame_equal(first.examinees.sort("id"), second.examinees.sort("id"))


def test_the_order_of_items_does_not_matter(case):
    table, q, options = case
    columns = np.random.default_rng(1).permutation(table.columns).tolist()
    first, second = (fit(*given, **options) for given in ((table, q), (table[columns], q.reverse())))
    assert second.summary.log_likelihood == pytest.approx(first.summary.log_likelihood, rel=1e-10)
    assert_frame_equal(first.items.sort("item", "parameter"), second.items.sort("item", "parameter"))
    assert_alike(first, second, ("profiles", "skills", "examinees"), 1e-6)
    # The sampler draws the items in their order, so its figures differ by its Monte Carlo error.
    sampled = pl.col("method") == "corrected"
    for rows, tolerance in ((~sampled, 1e-6), (sampled, 0.015)):
        tables = (result.indices.filter(rows).drop(INTERVAL) for result in (first, second))
        assert_frame_equal(*tables, rel_tol=0, abs_tol=tolerance)
    # So do the errors, whose gradients are simulated.
    assert (first.indices["se"] / second.indices["se"]).median() == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize("name", CASES)
def test_the_threads_change_no_bit(name):
    table, q, options = drawn(name, 15_000)
    one, three = (gdmkit.fit(table, q, threads=threads, **options) for threads in (1, 3))
    assert one.summary.trace == three.summary.trace
    assert_alike(one, three, (*TABLES, "examinees"), 0)


def test_scoring_the_calibration_file_repeats_the_fit(case, tmp_path):
    table, q, options = case
    gdmkit.fit(table, q, out=tmp_path / "fit", **options)
    gdmkit.score(tmp_path / "fit" / "model.json", table, out=tmp_path / "score")
    assert (tmp_path / "fit/examinees.csv").read_bytes() == (tmp_path / "score/examinees.csv").read_bytes()
    fitted, scored = (pl.read_csv(tmp_path / name / "indices.csv") for name in ("fit", "score"))
    assert fitted.drop(INTERVAL).equals(scored.drop(INTERVAL))


def test_samples_of_a_large_file_lead_to_the_maximum_of_the_whole(monkeypatch):
    table, q, options = drawn("gdm", 25_000)
    staged = fit(table, q, **options).summary
    monkeypatch.setattr("gdmkit.estimation.search_plan.SearchPlan.samples", [])
    whole = fit(table, q, tolerance=1e-7, **options).summary
    assert len(staged.trace) < staged.iterations
    assert staged.log_likelihood == pytest.approx(whole.log_likelihood, abs=0.05)
