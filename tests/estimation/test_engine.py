"""The engine's edge: a search that cannot go on says so, and arrays may lie anyhow in memory."""

from itertools import count
from pathlib import Path

import gdmkit
import numpy as np
import pytest
from gdmkit.base import engine
from gdmkit.data.cohort import Patterns
from gdmkit.design.model_file import read_model

from tests.support.files import here, run, small_test, summary_of  # noqa: F401


def spoil_passes(monkeypatch, change, first=2):
    """Adds to the log-likelihood of every pass from the `first` on."""
    honest = Patterns.statistics_for
    passes = count(1)

    def spoiled(self, runs):
        (statistics,) = honest(self, runs)
        if next(passes) >= first:
            statistics[0] += change
        return [statistics]

    monkeypatch.setattr(Patterns, "statistics_for", spoiled)


@pytest.mark.usefixtures("here")
@pytest.mark.parametrize(("change", "reason"), [(-1e4, "fell"), (np.nan, "not a finite number")])
def test_a_step_that_falls_or_is_not_finite_is_no_convergence(monkeypatch, change, reason):
    spoil_passes(monkeypatch, change)
    assert run("fit", "r.csv", "--q", "q.csv", "--starts", 1, "--no-cui", "--out", "out").exit_code == 3
    summary = summary_of("out")
    assert summary["converged"] is False
    assert reason in summary["stalled"]
    (finding,) = (finding for finding in summary["findings"] if finding["code"] == "not_converged")
    assert reason in finding["text"]
    assert "--max-iterations" not in finding["text"]
    start, *rejected = summary["trace"]
    assert summary["log_likelihood"] == start
    assert len(rejected) == summary["iterations"] - 1 > 0
    assert all(value is None or value < start - 9000 for value in rejected)
    assert run("report", "out").exit_code == 0
    assert reason in Path("out/report.html").read_text("utf-8")


def test_a_fit_with_no_finite_pass_has_no_result(monkeypatch):
    spoil_passes(monkeypatch, np.nan, first=1)
    with pytest.raises(gdmkit.GdmkitError, match="could not begin"):
        gdmkit.fit(*small_test())


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fit")
    gdmkit.fit(*small_test(), se=False, cui=False, out=folder)
    return read_model(folder / "model.json")


def misaligned(array):
    moved = np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)
    assert array.itemsize == 1 or not moved.flags.aligned
    return moved


def strided(array):
    return np.repeat(array, 2, axis=-1)[..., ::2]


def responses_of(scores, weights):
    packed = engine.PackedScores()
    packed.append_dense(scores)
    return engine.Responses(packed, None, weights, None)


@pytest.mark.parametrize("laid_out", [misaligned, strided, np.asfortranarray])
def test_an_array_may_lie_anyhow_in_memory(compiled, laid_out):
    scores = np.ascontiguousarray(small_test()[0].drop("id").to_numpy(), np.uint8)
    weights = np.linspace(1, 2, len(scores))

    def results(arranged):
        blocks = engine.Blocks(compiled.engine, responses_of(arranged(scores), arranged(weights)), 1)
        search = engine.Em(compiled.engine, arranged(compiled.parameters), 1e-4, 0)
        search.advance(compiled.engine, arranged(blocks.statistics(compiled.engine, arranged(search.point))))
        curves = engine.Link("logit").probabilities(arranged(weights.reshape(-1, 2)), 3)
        return search.point.tolist(), curves.tolist()

    assert results(laid_out) == results(np.copy)


def test_an_unknown_rule_or_link_is_refused(compiled):
    rule = engine.RuleArguments("eap", [], 0, False)
    with pytest.raises(ValueError, match="no rule is called eap"):
        engine.CoreScorer(compiled.engine, compiled.parameters, rule, None, None)
    with pytest.raises(ValueError, match="no link is called probit"):
        engine.Link("probit")
