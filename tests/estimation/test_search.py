"""The default search finds the best maximum, says where rivals disagree, and leaves a clear fit alone."""

from itertools import combinations

import gdmkit
import numpy as np
import polars as pl
import pytest
from gdmkit.design.starts import Starts
from gdmkit.measures.rivals import compare_rivals

from tests.support.plain_models import GRID, Q2, Q3, example, fit, normal

PAIRS = [[int(skill in pair) for skill in range(5)] for pair in combinations(range(5), 2)]


def subjects(result, code):
    return [finding.subjects for finding in result.summary.findings if finding.code == code]


@pytest.fixture(scope="module")
def doubtful():
    """Few examinees for five skills, none of which an item needs alone."""
    truth = example("gdina", PAIRS)
    responses = truth.draw(120, seed=5)
    return lambda **options: fit(responses, truth.q_frame, model="gdina", **options)


def test_the_fraction_data_reach_their_best_known_maximum(data):
    result = fit(*data("fraction"))
    assert result.summary.log_likelihood > -4216
    assert fit(*data("fraction"), starts=1).summary.log_likelihood < -4240
    assert result.summary.starts.rivals > 0
    assert result.summary.starts.agreement < 0.9
    assert "rival solutions within 10" in repr(result)
    (unstable,) = subjects(result, "unstable")
    # Two items need alpha6, and neither alone. Nineteen need alpha7.
    assert "alpha6" in unstable and "alpha7" not in unstable


@pytest.mark.parametrize("model", ["gdm", "dina", "gdina", "rrum"])
def test_a_clear_fit_is_that_of_the_plain_start(model):
    truth = example(model, Q3)
    responses = truth.draw(1500)
    plain = fit(responses, truth.q_frame, model=model, starts=1)
    searched = fit(responses, truth.q_frame, model=model, seed=7)
    assert searched.items.equals(plain.items)
    assert plain.summary.starts.tried == 1
    expected = {"tried": 4, "finished": 1, "reached_best": 4, "rivals": 0, "agreement": 1}
    assert searched.summary.starts.model_dump() == expected
    assert not subjects(searched, "unstable") and not subjects(searched, "one_start_best")


def test_a_doubtful_fit_gets_more_starts_and_its_count_repeats_it(doubtful):
    searched = doubtful()
    assert searched.summary.starts.tried > 12
    assert searched.summary.log_likelihood > doubtful(starts=1).summary.log_likelihood + 0.1
    again = doubtful(starts=searched.summary.settings["starts"], threads=1)
    assert again.summary.starts == searched.summary.starts
    assert again.items.equals(searched.items)


def test_a_search_goes_on_from_its_checkpoint(doubtful, tmp_path, monkeypatch):
    moved, moves = Starts.moved, []

    def counted(*arguments):
        moves.append(1)
        if len(moves) == stop:
            raise KeyboardInterrupt
        return moved(*arguments)

    monkeypatch.setattr(Starts, "moved", counted)
    stop = 0
    unbroken = doubtful(starts=24)
    needed = len(moves)
    stop = 2 * needed - 4
    with pytest.raises(KeyboardInterrupt):
        doubtful(starts=24, out=tmp_path)
    resumed = doubtful(starts=24, out=tmp_path, resume=True)
    # At most one round is repeated.
    assert len(moves) <= 2 * needed + 4
    assert resumed.summary.starts == unbroken.summary.starts
    assert resumed.items.equals(unbroken.items)


def test_a_probe_on_a_sample_rescues_a_large_fit(monkeypatch):
    truth = example("gdm", Q2 * 2)
    responses = truth.draw(25_000)
    best = fit(responses, truth.q_frame, starts=1).summary.log_likelihood
    draw = Starts.draw

    def without_a(self, rng):
        """EM never leaves slopes of 0 on a skill that is independent of the other."""
        start = draw(self, rng)
        if rng is None:
            start[self.compiled.items.slopes(0, 0)] = 0
        return start

    monkeypatch.setattr(Starts, "draw", without_a)
    assert fit(responses, truth.q_frame, starts=1).summary.log_likelihood < best - 1000
    searched = fit(responses, truth.q_frame).summary
    assert searched.log_likelihood == pytest.approx(best, abs=0.05)
    assert len(searched.trace) < searched.iterations


def test_agreement_counts_the_examinees_whom_a_rival_classifies_alike():
    truth = example("dina", Q2)
    responses = truth.draw(500).with_columns(count=pl.int_range(pl.len()) % 3)
    options = {"model": "dina", "frequency": "count"}
    best = fit(responses, truth.q_frame, **options)
    rival = fit(responses.with_columns(i1=0, i3=0, i5=0, i7=0), truth.q_frame, **options).model
    scores = gdmkit.score(rival, responses, cui=False, accept_misfit=True)
    alike = (scores.examinees["profile"] == best.examinees["profile"]).to_numpy()
    parameters = [model._compiled.parameters for model in (best.model, rival)]
    rivalry = compare_rivals(best._examinees.cohort, parameters[0], parameters[1:])
    assert rivalry.agreement == pytest.approx(np.average(alike, weights=responses["count"]))
    assert [finding.subjects for finding in rivalry.findings] == [("A",)]


def test_one_normal_trait_gets_one_start():
    truth = example("2pl", [[1]] * 8, [GRID], {"all": normal([GRID])})
    assert fit(truth.draw(300), model="2pl").summary.starts.tried == 1
