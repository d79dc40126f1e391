"""Results cross between processes, and a forked process works or says why it cannot."""

import copy
import pickle
import subprocess
import sys

import gdmkit
import pytest
from polars.testing import assert_frame_equal

from tests.support.files import contents, here  # noqa: F401

pytestmark = pytest.mark.usefixtures("here")


def test_every_result_pickles():
    fit = gdmkit.fit("r.csv", "q.csv", model="llm", out="o")
    own_design = gdmkit.fit("r.csv", "q.csv", designs={"*": lambda q, a: q * a})
    scores = fit.model.score("r.csv")
    results = {
        own_design: "examinees",
        fit: "examinees",
        fit.model: "items",
        scores: "examinees",
        fit.model.simulate(20): "responses",
        gdmkit.diagnose(fit, "r.csv"): "person_fit",
        gdmkit.check("r.csv", "q.csv"): "items",
        gdmkit.compare(fit, own_design): "models",
        gdmkit.compare("o", "o"): "models",
        gdmkit.cross_validate("r.csv", "q.csv", folds=2): "folds",
        gdmkit.select("r.csv", "q.csv", choose="q"): "q_selected",
        gdmkit.plan(fit): "indices",
        gdmkit.survey(fit, "r.csv", plausible_values=1): "plausible_values",
        gdmkit.feedback(fit, fit.examinees["id"][0]): "skills",
    }
    for result, table in results.items():
        for twin in (pickle.loads(pickle.dumps(result)), copy.deepcopy(result)):
            assert repr(twin) == repr(result)
            assert_frame_equal(getattr(twin, table), getattr(result, table))
    pickle.loads(pickle.dumps(fit)).write("again")
    assert contents("again") == contents("o")


FORKS = """
import os, signal, gdmkit

def in_a_child(work):
    if not (child := os.fork()):
        signal.alarm(60)
        try:
            print(len(work()), flush=True)
        except gdmkit.GdmkitError as error:
            print(error, flush=True)
        os._exit(0)
    os.waitpid(child, 0)

model = gdmkit.load("o")
in_a_child(lambda: model.score("r.csv").examinees)
scores = model.score("r.csv")
print(len(model.score("r.csv").examinees), flush=True)
in_a_child(lambda: scores.examinees)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_a_fork_works_after_load_and_is_refused_after_polars_has_run():
    gdmkit.fit("r.csv", "q.csv", out="o")
    after_load, parent, after_work = subprocess.check_output(
        [sys.executable, "-c", FORKS], text=True
    ).splitlines()
    assert after_load == parent and "get_context('spawn')" in after_work
