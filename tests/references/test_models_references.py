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
    options = {"monotone": False}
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
    # A flat likelihood can be beaten by a little. Further above would be another model.
    assert -0.001 <= summary.log_likelihood - float(row["log_likelihood"]) < 0.02


@pytest.mark.parametrize("model", ["gdm", "dina", "dino", "gdina"])
def test_indices(data, model):
    references = [row for row in rows("indices.csv") if row["options"] == f"--model {model}"]
    indices = run(data, references[0], tolerance=1e-7).indices.filter(group="all", method="wang")
    assert len(references) == 4
    for row in references:
        for index in ("accuracy", "consistency"):
            found = indices.filter(target=row["target"], index=index)["estimate"].item()
            assert found == pytest.approx(float(row[index]), abs=0.0001), (row["target"], index)


def test_guess_and_slip(data):
    result = fit(*data("ecpe"), model="dina", monotone=False, tolerance=1e-7)
    reference = pl.read_csv(REFERENCE / "ecpe_dina_items.csv")
    assert result.summary.items == reference["item"].to_list()
    for name in ("guess", "slip"):
        assert estimates(result, name) == pytest.approx(reference[name].to_numpy(), abs=0.0001)


def test_many_starts_find_a_high_maximum(data):
    responses, q = (pl.read_csv(path) for path in data("fraction"))
    plain = Plain("gdina", q.drop("item").rows(), [[0, 1]] * 8)
    responses = pl.DataFrame(responses.select(*q["item"]).to_numpy(), plain.names)
    # The plain formulas confirm a likelihood that lies well above the peers'.
    summary = plain.fit(responses, starts=50, monotone=False).summary
    assert summary.log_likelihood >= -4139.1
    assert summary.starts.tried == 50
    # Nearly every start ends at a maximum of its own.
    assert summary.starts.reached_best <= 5
