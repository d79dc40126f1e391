"""Kills, Ctrl-C, a full disk and a fault in the engine lose nothing, and a broken fit can go on."""

import os
import shutil
import signal
import sys
import threading
from pathlib import Path

import gdmkit
import numpy as np
import pytest
from gdmkit.base import engine
from gdmkit.commands import fit_errors
from gdmkit.estimation import checkpoint

from tests.support.files import contents, here, run, says, summary_of  # noqa: F401
from tests.support.progress import listening

if sys.platform != "win32":
    from tests.support.forking import forked

pytestmark = pytest.mark.usefixtures("here")
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs fork and signals")
FIT = "fit r.csv --q q.csv --out"


@pytest.fixture
def old():
    """An old result with a user's file beside it."""
    gdmkit.fit("r.csv", "q.csv", model="dina", out="old")
    Path("old/notes.txt").write_text("mine")
    return whole("old")


def whole(folder):
    """All of a result that does not depend on the clock."""
    return contents(folder), summary_of(folder)["log_likelihood"], Path(folder, "spec.toml").read_text()


def steps(*arguments, stop=None, **options):
    """Fit, with Ctrl-C at the message numbered `stop`. Gives the messages."""
    heard = []

    def hear(message):
        heard.append(message)
        if len(heard) == stop:
            raise KeyboardInterrupt

    with listening(hear):
        gdmkit.fit(*arguments, **options)
    return heard


@posix
def test_twenty_kills_leave_a_whole_result_and_resume_ends_where_an_unbroken_run_does(old):
    moments = np.random.default_rng(1).uniform(0, 1.1, 20).tolist()
    for folder in ("new", *range(20)):
        shutil.copytree("old", str(folder))
    kills = [
        {"arguments": f"{FIT} {n}", "after": at, "signal": signal.SIGKILL} for n, at in enumerate(moments)
    ]
    statuses = [status for status, _ in forked({"arguments": f"{FIT} new"}, *kills)]
    assert statuses[0] == 0 and -signal.SIGKILL in statuses
    for folder in map(str, range(20)):
        assert whole(folder) in (old, whole("new"))
        gdmkit.fit("r.csv", "q.csv", resume=True, out=folder)
        assert whole(folder) == whole("new")
    assert not [*Path().rglob(".gdmkit-*"), *Path().rglob(".checkpoint*")]


@posix
def test_a_full_disk_and_ctrl_c_leave_the_old_result(old):
    full = [{"arguments": f"{FIT} old", "limits": {"RLIMIT_FSIZE": size}} for size in (100, 20_000)]
    endless = {
        "arguments": f"{FIT} old --cui-draws 100000000",
        "at": "Computing the model",
        "signal": signal.SIGINT,
    }
    *failures, interrupted = forked(*full, endless)
    for (status, errors), name in zip(failures, (".checkpoint", "examinees.csv"), strict=True):
        assert status == 1 and "Traceback" not in errors
        says(errors, "Error: Cannot write", name)
    assert interrupted[0] == 130 and "Traceback" not in interrupted[1]
    assert whole("old") == old and Path("old/.checkpoint").exists()


@posix
def test_ctrl_c_reaches_python_from_inside_the_engine():
    def hear(message):
        if message.startswith("Computing the model"):
            threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with listening(hear), pytest.raises(KeyboardInterrupt):
        gdmkit.fit("r.csv", "q.csv", cui_draws=10**8, out="o")
    signal.signal(signal.SIGINT, before)
    assert sorted(map(str, Path().rglob("*"))) == ["o", "o/.checkpoint", "q.csv", "r.csv"]


@pytest.mark.parametrize("schedule", ["starts", "samples"])
def test_a_resumed_fit_repeats_no_iteration_and_ends_alike(here, schedule):  # noqa: F811
    random = np.random.default_rng(1)
    large = (random.logistic(size=(20_000, 24)) < random.normal(size=(20_000, 1))).astype(np.int8)
    options = {"se": False, "cui": False} | {
        "starts": {"responses": here, "model": "lca", "classes": 6, "starts": 8, "tolerance": 1e-3},
        "samples": {"responses": large, "model": "2pl", "levels": "-3:3:7"},
    }[schedule]
    messages = steps(**options, out="unbroken")
    places = [at for at, step in enumerate(messages, 1) if "iteration" in step]
    unbroken = [messages[at - 1] for at in places]
    says(unbroken, {"starts": ": iteration", "samples": "on a sample"}[schedule])
    for done in (1, len(unbroken) // 2, len(unbroken) - 1):
        with pytest.raises(KeyboardInterrupt):
            steps(**options, stop=places[done - 1], out="o")
        rest = steps(**options, resume=True, threads=1, out="o")
        assert [step for step in rest if "iteration" in step] == unbroken[done:]
        assert contents("o") == contents("unbroken")
        assert summary_of("o")["iterations"] == summary_of("unbroken")["iterations"]


def test_a_checkpoint_is_saved_as_the_fit_runs(monkeypatch):
    monkeypatch.setattr(checkpoint, "_SECONDS", 0)
    saved = []
    with listening(lambda _: saved.append(Path("o/.checkpoint").exists())):
        gdmkit.fit("r.csv", "q.csv", out="o")
    assert any(saved) and not Path("o/.checkpoint").exists()


def test_a_checkpoint_that_does_not_belong_is_refused(here):  # noqa: F811
    with pytest.raises(KeyboardInterrupt):
        steps("r.csv", "q.csv", stop=5, out="o")
    for responses, options in (("r.csv", {"model": "dina"}), ("r.csv", {"seed": 2}), (here[1:], {})):
        with pytest.raises(gdmkit.InputError, match="other data, options"):
            gdmkit.fit(responses, "q.csv", resume=True, out="o", **options)
    content = Path("o/.checkpoint").read_bytes()
    for at in range(0, len(content), len(content) // 12):
        Path("o/.checkpoint").write_bytes(content[:at] + content[at + 1 :])
        with pytest.raises(gdmkit.InputError, match="without --resume"):
            gdmkit.fit("r.csv", "q.csv", resume=True, out="o")


def test_a_folder_that_cannot_take_the_result_is_refused_before_the_fit():
    Path("items.csv").write_text(Path("q.csv").read_text())
    for q, out, words in [
        ("q.csv", "r.csv/o", "is a file"),
        ("items.csv", ".", "is an input"),
        ("q.csv", ".", "gdmkit did not write it"),
    ]:
        result = run("fit", "r.csv", "--q", q, "--out", out)
        assert result.exit_code == 2 and result.stderr.startswith("Error") and words in result.stderr
    assert sorted(map(str, Path().iterdir())) == ["items.csv", "q.csv", "r.csv"]


@pytest.mark.parametrize(
    "panic", [lambda: engine.PackedScores().dense(0, 1, 1), lambda: engine.PackedScores().dense(0, 2**63, 1)]
)
def test_a_panic_in_rust_is_an_error_and_no_crash(old, monkeypatch, capfd, panic):
    monkeypatch.setattr(fit_errors, "standard_errors", lambda *_, **__: panic())
    with pytest.raises(gdmkit.GdmkitError, match="please report it"):
        gdmkit.fit("r.csv", "q.csv")
    result = run(*FIT.split(), "old")
    assert result.exit_code == 1 and "please report it" in result.stderr
    assert whole("old") == old and "panicked" not in capfd.readouterr().err
