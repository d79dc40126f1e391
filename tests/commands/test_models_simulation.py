"""Simulated responses follow the true profiles, and are written as the model reads them."""

import gdmkit
import numpy as np
import polars as pl
import pytest

from tests.support.plain_models import GRID, Q2, example, fit, normal

TRUTH = example("gdm", Q2)
RESPONSES = TRUTH.draw(500)


def test_responses_follow_the_true_profiles():
    result = TRUTH.fit(RESPONSES)
    found, simulation = TRUTH.as_reported(result), result.model.simulate(20_000, seed=3)
    profiles = (2 * simulation.truth["A_level"] + simulation.truth["B_level"]).to_numpy()
    assert simulation.truth["profile"].to_list() == [f"{p // 2} {p % 2}" for p in profiles]
    assert np.bincount(profiles) / 20_000 == pytest.approx(found.priors["all"], abs=0.01)
    for item in TRUTH.names:
        rates = np.bincount(profiles, simulation.responses[item]) / np.bincount(profiles)
        assert rates == pytest.approx(found.curve(item, 0, None)[:, 1], abs=0.03)
    assert not simulation.responses.equals(result.model.simulate(20_000, seed=4).responses)


@pytest.mark.parametrize(
    ("raw", "options"),
    [
        (RESPONSES + 1, {"lowest_score": 1}),
        (
            RESPONSES.select(pl.all().replace_strict([0, 1], ["A", "B"])),
            {"key": pl.DataFrame({"item": TRUTH.names, "key": "B"}), "missing": "0"},
        ),
        (
            RESPONSES.with_row_index("id").unpivot(index="id", variable_name="item", value_name="response"),
            {"long": True},
        ),
        (RESPONSES.with_row_index("pupil").with_columns(n=1), {"id": "pupil", "frequency": "n"}),
    ],
)
def test_the_model_reads_its_own_simulated_file(tmp_path, raw, options):
    coded, plain = fit(raw, TRUTH.q_frame, **options).model, fit(RESPONSES, TRUTH.q_frame).model
    coded.simulate(200, out=tmp_path / "responses.csv", truth=tmp_path / "truth.csv")
    found = coded.score(tmp_path / "responses.csv", cui=False).examinees
    expected = plain.score(plain.simulate(200).responses, cui=False).examinees
    assert found["A_probability"].to_numpy() == pytest.approx(expected["A_probability"].to_numpy())
    assert found["id"].equals(pl.read_csv(tmp_path / "truth.csv", infer_schema=False)["id"])


def test_ratings_are_simulated_a_row_each_with_the_true_trait():
    truth = example("facets", [[1]] * 2, [GRID], {"all": normal([GRID])}, categories=3)
    truth.severities = {"a": -0.5, "b": 0.5}
    wide = truth.draw(300, columns=["i1|a", "i1|b", "i2|a", "i2|b"]).with_row_index("id")
    parts = pl.col("variable").str.split("|").list
    long = wide.unpivot(index="id").select("id", item=parts[0], rater=parts[1], response="value")
    model = fit(long, model="facets", long=True, facet="rater").model
    simulation = model.simulate(1000)
    assert simulation.responses.shape == (4000, 4)
    estimated = model.score(simulation.responses).examinees["theta_mean"]
    assert np.corrcoef(estimated, simulation.truth["theta"])[0, 1] > 0.7


def test_one_file_cannot_hold_both_tables(tmp_path):
    with pytest.raises(gdmkit.InputError, match="name the same file"):
        TRUTH.fit(RESPONSES).model.simulate(5, out=tmp_path / "a.csv", truth=tmp_path / "a.csv")
    assert not list(tmp_path.iterdir())
