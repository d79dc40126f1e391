"""Seeded data give what CDM, mirt and TAM get on them. See peers/README.md."""

from functools import cache
from pathlib import Path

import gdmkit
import polars as pl
import pytest

FOLDER = Path(__file__).parent / "peers"
PEERS = {path.stem: pl.read_csv(path, infer_schema_length=None) for path in FOLDER.glob("*.csv")}
ONE_TRAIT_OR_CLASSES = {"rasch", "2pl", "2pl-weights", "lca"}


def each_fit_in(table):
    return pytest.mark.parametrize("name", PEERS[table]["fit"].unique(maintain_order=True))


def keywords_of(options):
    """`--model dina --levels=-6:6:61` as keywords."""
    words = options.replace("=", " ").split()
    return {flag.removeprefix("--"): value for flag, value in zip(words[::2], words[1::2], strict=True)}


@pytest.fixture(scope="module")
def fitted(simulated):
    @cache
    def fit(name, **changes):
        row = PEERS["fits"].filter(fit=name).row(0, named=True)
        responses, q = simulated(row["data"])
        items = {"items": pl.read_csv(q)["item"].to_list()} if name in ONE_TRAIT_OR_CLASSES else {"q": q}
        if row["data"] == "questionnaire":
            items = {"items": "I1:I11"}
        options = {"monotone": False, "se": False, "cui": False} | keywords_of(row["options"])
        return gdmkit.fit(responses, **items, **options | changes)

    return fit


@each_fit_in("fits")
def test_likelihood_and_parameter_count_at_the_default_stopping_rule(fitted, name):
    reference = PEERS["fits"].filter(fit=name).row(0, named=True)
    summary = fitted(name).summary
    assert summary.converged
    assert summary.parameters == reference["parameters"]
    assert summary.log_likelihood == pytest.approx(reference["log_likelihood"], abs=0.001)


@each_fit_in("items")
def test_item_parameters_and_their_standard_errors(fitted, name):
    reference = PEERS["items"].filter(fit=name)
    items = fitted(name, tolerance=1e-7, se=True, se_method="cross-products").items
    items = reference["item", "parameter"].join(items, ["item", "parameter"], maintain_order="left")
    assert items["estimate"].to_list() == pytest.approx(reference["estimate"].to_list(), abs=1e-4)
    if not reference["se"].has_nulls():
        assert items["se"].to_list() == pytest.approx(reference["se"].to_list(), rel=0.001)


@each_fit_in("indices")
def test_accuracy_and_consistency(fitted, name):
    indices = fitted(name, tolerance=1e-7).indices.filter(group="all", method="wang")
    for row in PEERS["indices"].filter(fit=name).iter_rows(named=True):
        for index in ("accuracy", "consistency"):
            estimate = indices.filter(target=row["target"], index=index)["estimate"].item()
            assert estimate == pytest.approx(row[index], abs=1e-5), (row["target"], index)


@each_fit_in("examinees")
def test_posteriors(fitted, name):
    examinees = fitted(name, tolerance=1e-7).examinees
    for row in PEERS["examinees"].filter(fit=name).iter_rows(named=True):
        value = examinees.filter(id=str(row["id"]))[row["column"]].item()
        assert value == pytest.approx(row["value"], abs=1e-4), row


@each_fit_in("figures")
def test_model_fit(fitted, simulated, name):
    responses, _ = simulated(PEERS["fits"].filter(fit=name)["data"].item())
    model_fit = gdmkit.diagnose(fitted(name, tolerance=1e-7), responses, irt=False).model_fit
    for figure, value in PEERS["figures"].filter(fit=name)["figure", "value"].rows():
        assert getattr(model_fit, figure) == pytest.approx(value, rel=1e-4), figure
