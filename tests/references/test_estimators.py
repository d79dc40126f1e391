"""At mirt's parameters, the estimators, the conversion table and the curves are mirt's."""

import gdmkit
import numpy as np
import polars as pl
import pytest

FITS = ["sat12_2pl", "sat12_3pl", "science_graded", "austwn_mixed"]


@pytest.fixture(scope="module", params=FITS)
def case(request, shared):
    """The model, the scores of the examinees whom the reference lists, and a reader of its tables."""
    name = request.param

    def reference(table):
        return pl.read_csv(shared / "reference" / "more" / f"{name}_{table}.csv", infer_schema_length=None)

    items = reference("items").rename({"g": "guess"}, strict=False)
    items = items.select("item", pl.col("model").replace("graded", "grm"), "^(slope|intercept.*|guess)$")
    model = gdmkit.build(items, levels="-6:6:61")
    folder = shared / "data" / name.split("_")[0]
    responses = pl.read_csv(folder / "responses.csv")[reference("scores")["id"] - 1].select(*items["item"])
    if name.startswith("sat12"):
        key = pl.read_csv(folder / "key.csv").iter_rows()
        responses = responses.select(
            (pl.col(item).replace(8, None) == right).cast(int) for item, right in key
        )
    return model, responses, reference


@pytest.mark.parametrize(
    ("estimator", "column", "error"),
    [
        ("eap", "eap", "eap_se"),
        ("map", "map", "map_se_expected"),
        ("mle", "ml", "ml_se_expected"),
        ("wle", "warm", "warm_se"),
    ],
)
def test_estimates_are_the_references(case, estimator, column, error):
    model, responses, reference = case
    ours = model.score(responses, estimator=estimator, accept_misfit=True).examinees
    theirs = reference("scores")
    sound = ~theirs["doubtful"].cast(str).fill_null("").str.contains(column).to_numpy()
    expected = theirs[column].cast(float).to_numpy()
    expected = np.where(np.isinf(expected), np.nan, expected)
    np.testing.assert_allclose(ours["theta_estimate"].to_numpy()[sound], expected[sound], atol=1e-3)
    np.testing.assert_allclose(ours["theta_se"].to_numpy()[sound], theirs[error].to_numpy()[sound], atol=1e-3)


def test_the_conversion_table_and_the_curves_are_the_references(case):
    model, responses, reference = case
    plan = gdmkit.plan(model, cui_draws=100)
    table = reference("eapsum")
    ours = plan.conversion.select("points", "theta", "se", "proportion")
    np.testing.assert_allclose(ours, table.select("score", "eap", "eap_se", "probability"), atol=1e-4)
    curves = reference("curves").cast(pl.Float64).join(plan.information, "theta", "left", suffix="_ours")
    ours = curves.select("information_ours", "expected_points")
    np.testing.assert_allclose(ours, curves.select("information", "expected_score"), atol=1e-4)

    scored = model.score(responses.drop_nulls(), estimator="summed", accept_misfit=True).examinees
    expected = table[scored["points"]].select("eap", "eap_se")
    np.testing.assert_allclose(scored.select("theta_estimate", "theta_se"), expected, atol=1e-4)
