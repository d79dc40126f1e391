"""`--fail-on`, `--quiet` and `score --spec`."""

import logging
import pickle
from pathlib import Path

import gdmkit
import polars as pl
import pytest

from tests.support.files import contents, here, run, summary_of  # noqa: F401

QUICK = ("--no-cui", "--threads", 1)


@pytest.fixture
def fitted(here):  # noqa: F811
    gdmkit.fit("r.csv", "q.csv", se=False, cui=False, starts=1, out="fit")
    pl.concat([here.head(60), here.head(1)]).write_csv("twice.csv")
    here.head(60).write_csv("clean.csv")


@pytest.mark.usefixtures("fitted")
@pytest.mark.parametrize(
    "command",
    [
        ("fit", "--q", "q.csv", "--no-se", "--starts", 1, *QUICK),
        ("score", "fit", *QUICK),
        ("diagnose", "fit", "--no-irt"),
    ],
    ids=lambda command: command[0],
)
def test_a_finding_exits_4_and_the_old_result_stays(command):
    assert run(*command, "clean.csv", "--out", "o").exit_code == 0
    before = {path: path.read_bytes() for path in Path("o").iterdir()}
    result = run(*command, "twice.csv", "--out", "o", "--fail-on", "look")
    assert result.exit_code == 4 and "repeated_id" in result.stderr
    assert {path: path.read_bytes() for path in Path("o").iterdir()} == before


@pytest.mark.usefixtures("fitted")
def test_the_severity_decides():
    def status(file, severity):
        return run("score", "fit", file, *QUICK, "--out", "o", "--fail-on", severity).exit_code

    assert [status("twice.csv", "concern"), status("clean.csv", "look"), status("clean.csv", "note")] == [
        0,
        0,
        2,
    ]
    assert run("check", "twice.csv", "--q", "q.csv", "--fail-on", "look").exit_code == 4


@pytest.mark.usefixtures("fitted")
def test_python_raises_an_error_that_holds_the_findings():
    with pytest.raises(gdmkit.GateError) as caught:
        gdmkit.fit("r.csv", "q.csv", max_iterations=1, starts=1, se=False, cui=False, fail_on="concern")
    error = pickle.loads(pickle.dumps(caught.value))
    assert "not_converged" in [finding.code for finding in error.findings]
    assert not isinstance(error, gdmkit.InputError)


@pytest.mark.usefixtures("fitted")
def test_quiet_leaves_only_the_warnings(caplog):
    result = run("score", "fit", "clean.csv", *QUICK, "--out", "o", "--quiet")
    assert (result.exit_code, result.output) == (0, "")
    result = run("score", "fit", "twice.csv", *QUICK, "--out", "o", "--quiet")
    assert not result.stdout and [line[:8] for line in result.stderr.splitlines()] == ["Warning:"]
    with caplog.at_level(logging.DEBUG, "gdmkit"):
        caplog.clear()
        gdmkit.score("fit", "clean.csv", cui=False, quiet=True)
        assert not caplog.records
        gdmkit.score("fit", "clean.csv", cui=False)
        assert caplog.records


@pytest.mark.usefixtures("fitted")
def test_score_takes_a_spec_of_its_own_or_the_fits():
    Path("night.toml").write_text('responses = "clean.csv"\nout = "a"\ncutoff = 0.7\naccept_misfit = true\n')
    assert run("score", "fit", "--spec", "night.toml").exit_code == 0
    assert run("score", "fit", "clean.csv", "--cutoff", 0.7, "--out", "b").exit_code == 0
    assert contents("a") == contents("b") and summary_of("a")["settings"]["accept_misfit"]
    assert run("score", "fit", "--spec", "fit/spec.toml", "--out", "c").exit_code == 0
    assert contents("c")["examinees.csv"] == contents("fit")["examinees.csv"]
