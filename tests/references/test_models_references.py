"""Real data give what other programs get on them."""

import csv
from pathlib import Path

import polars as pl
import pytest

from tests.support.plain_models import Plain, estimates, fit

REFERENCE = Path(__file__).resolve().parents[3] / "shared" / "reference"
WITHOUT_Q = ("rasch", "pcm", "2pl", "gpcm", "lca")


def rows(name):
    """With no reference folder there is one case, which the `shared` fixture skips or fails."""
    if not REFERENCE.is_dir():
        return [{"data": "", "options": ""}]
    with (REFERENCE / name).open() as file:
        return list(csv.DictReader(file))


def label(row):
    return f"{row['data']} {row['options']}"


def run(data, row, **others):
    options = {}
    for option in row["options"].split("--")[1:]:
        name, _, value = option.strip().replace("=", " ").partition(" ")
        options[name] = [*options.get(name, []), value] if name == "hierarchy" else value or True
    responses, q = data(row["data"])
    if options["model"] in WITHOUT_Q:
        return fit(responses, items=pl.read_csv(q)["item"].to_list(), **options, **others)
    return fit(responses, q, **options, **others)


@pytest.mark.parametrize("row", rows("fits.csv"), ids=label)
def test_likelihood_and_parameter_count(data, row):
    summary = run(data, row).summary
    assert summary.converged
    assert summary.parameters == int(row["parameters"])
    # Far above the reference would be another model.
    assert -0.05 <= summary.log_likelihood - float(row["log_likelihood"]) < 0.5


@pytest.mark.parametrize(
    ("model", "tolerance"), [("gdm", None), ("gdm", 1e-7), ("dina", 1e-7), ("dino", 1e-7), ("gdina", 1e-7)]
)
def test_indices(data, model, tolerance):
    references = [row for row in rows("indices.csv") if row["options"] == f"--model {model}"]
    indices = run(data, references[0], tolerance=tolerance).indices.filter(group="all", method="wang")
    assert len(references) == 4
    for row in references:
        for index in ("accuracy", "consistency"):
            found = indices.filter(target=row["target"], index=index)["estimate"].item()
            assert found == pytest.approx(float(row[index]), abs=0.002), (row["target"], index)


def test_guess_and_slip(data):
    result, reference = fit(*data("ecpe"), model="dina"), pl.read_csv(REFERENCE / "ecpe_dina_items.csv")
    assert result.summary.items == reference["item"].to_list()
    for name in ("guess", "slip"):
        assert estimates(result, name) == pytest.approx(reference[name].to_numpy(), abs=0.002)


def test_many_starts_find_a_high_maximum(data):
    responses, q = (pl.read_csv(path) for path in data("fraction"))
    plain = Plain("gdina", q.drop("item").rows(), [[0, 1]] * 8)
    responses = pl.DataFrame(responses.select(*q["item"]).to_numpy(), plain.names)
    # The plain formulas confirm a likelihood that lies well above the peers'.
    summary = plain.fit(responses, starts=50).summary
    assert summary.log_likelihood >= -4230
    assert summary.starts.tried == 50
    assert 1 <= summary.starts.reached_best <= 50


@pytest.mark.parametrize(
    "chain",
    [
        [{"model": "dina"}, {"model": "gdina", "monotone": True}, {"model": "gdina"}],
        [{"model": "dino"}, {"model": "acdm"}, {"model": "gdina"}],
        [{"model": "rrum"}, {"model": "rrum", "item_models": {"E1": "gdina"}}, {"model": "lcdm"}],
        [{"structure": "independent"}, {"structure": "higher-order"}, {"structure": "saturated"}],
        [{"structure": "independent"}, {"structure": "loglinear"}, {"structure": "saturated"}],
        [{"hierarchy": "lexical>cohesive>morphosyntactic"}, {"hierarchy": "lexical>cohesive"}, {}],
        [{"fixed": {"parameter": "slope_*", "value": 1}}, {"equal": {"parameter": "slope_*"}}, {}],
        [{"mean_slope": 1, "mean_intercept": 0}, {"mean_slope": 1}, {}, {"levels": "-1,0,1"}],
    ],
)
def test_nested_models_order_their_likelihoods(data, chain):
    likelihoods = [fit(*data("ecpe"), **options).summary.log_likelihood for options in chain]
    assert likelihoods == sorted(set(likelihoods))


def test_nested_models_without_skills_order_their_likelihoods(data):
    def likelihood(model, **options):
        return fit(data("ecpe")[0], model=model, **options).summary.log_likelihood

    assert likelihood("rasch") < likelihood("2pl")
    assert likelihood("rasch") < likelihood("rasch", classes=2, starts=2)
    located = likelihood("2pl", levels="-1,0,1", structure="saturated")
    assert likelihood("lca", classes=1) < likelihood("lca", classes=2, starts=1) < located
    assert located < likelihood("lca", classes=3, starts=1)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({"model": "gdm"}, {"model": "llm"}),
        ({"model": "gdm"}, {"model": "gdm-nominal"}),
        ({"model": "gdm"}, {"projection": "min"}),
        ({"model": "gdm"}, {"levels": "10,11"}),
        ({"model": "gdina", "monotone": True}, {"model": "lcdm", "monotone": True}),
        ({"structure": "loglinear"}, {"structure": "normal"}),
    ],
)
def test_one_model_in_two_forms(data, one, other):
    first, second = (fit(*data("ecpe"), tolerance=1e-5, **options).summary for options in (one, other))
    assert first.parameters == second.parameters
    assert first.log_likelihood == pytest.approx(second.log_likelihood, abs=0.01)
