"""A run that nobody watches: its folder is its own and private, and its exit status and log are true."""

import os
import re
import signal
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gdmkit
import pytest
from gdmkit.io.audit import Call
from gdmkit.io.folder import replacing

from tests.support.files import here, run, summary_of  # noqa: F401
from tests.support.progress import listening

pytestmark = [
    pytest.mark.usefixtures("here"),
    pytest.mark.skipif(sys.platform != "linux", reason="needs Linux"),
]
FIT = ["fit", "r.csv", "--q", "q.csv", "--no-cui", "--no-se", "--out", "o"]
TIME = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d"


def mode(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def test_no_file_is_more_open_than_the_one_it_replaces():
    run(*FIT)
    Path("o/examinees.csv").chmod(0o600)
    Path("o/items.csv").chmod(0o640)
    run(*FIT)
    assert [mode(f"o/{name}.csv") for name in ("examinees", "items", "skills")] == [0o600, 0o640, 0o644]
    run(*FIT, "--format", "parquet")
    assert mode("o/examinees.parquet") == 0o600


def test_a_workers_part_takes_the_umask_of_the_client_and_the_mode_of_its_folder():
    def write_part(umask):
        os.umask(umask)
        with replacing("o", Call("score")) as new:
            (new / "examinees").mkdir()
            (part := new / "examinees/part-00000.csv").write_text("id\n")
            part.chmod(0o666)
        return mode("o/examinees/part-00000.csv")

    assert write_part(0o027) == 0o640
    Path("o/examinees").chmod(0o700)
    assert write_part(0o022) == 0o600


STUCK = """
import time
from gdmkit.cli import main
from gdmkit.results.scores import Scores

def wait(*_):
    print("waiting", flush=True)
    while {deaf}:  # As inside a long call of a library.
        try:
            time.sleep(20)
        except KeyboardInterrupt:
            pass
    time.sleep(20)

Scores._write_rest = wait
main()
"""


@pytest.mark.parametrize(("number", "deaf"), [(signal.SIGTERM, False), (signal.SIGHUP, True)])
def test_the_work_folder_is_private_and_a_signal_clears_it(number, deaf):
    run(*FIT)
    command = [sys.executable, "-c", STUCK.format(deaf=deaf), *FIT, "--model", "dina"]

    def heed():
        signal.signal(number, signal.SIG_DFL)

    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, preexec_fn=heed) as job:
        assert job.stdout.readline() == b"waiting\n"
        (work,) = Path().glob(".gdmkit-o-*")
        assert mode(work) == 0o700 and (work / "new/examinees.csv").exists()
        job.send_signal(number)
    assert job.returncode == 128 + number
    assert not list(Path().glob(".gdmkit-*")) and summary_of("o")["model"] == "gdm"


def test_a_second_run_is_refused_at_its_start():
    refusals = []

    def second(message):
        if message == "Fitting the model" and not refusals:
            with ThreadPoolExecutor(1) as other:
                refusals.append(other.submit(gdmkit.fit, "lost.csv", "q.csv", out="o").exception())

    with listening(second):
        gdmkit.fit("r.csv", "q.csv", model="dina", out="o")
    assert "Another gdmkit run is writing this folder" in str(refusals[0])
    assert summary_of("o")["model"] == "dina"


def test_a_log_on_a_full_disk_does_not_change_the_status():
    def status(*arguments, stderr=subprocess.PIPE):
        with Path("/dev/full").open("w") as full:
            command = [sys.executable, "-m", "gdmkit", *arguments]
            return subprocess.run(command, stdout=full, stderr=stderr or full, text=True, check=False)

    assert status(*FIT, stderr=None).returncode == 0 and summary_of("o")["model"] == "gdm"
    sheet = status("feedback", "o", Path("o/examinees.csv").read_text().splitlines()[1].split(",")[0])
    assert sheet.returncode == 1 and sheet.stderr.startswith("Error: The result cannot be printed")


def test_each_line_of_a_log_has_its_time():
    lines = (
        run(*FIT, "--max-iterations", "1").stderr.splitlines() + run(*FIT, "--group", "x").stderr.splitlines()
    )
    assert re.match(TIME, lines[0]) and all(re.search(TIME, line) for line in lines)
    assert any(line.startswith("Warning: ") for line in lines) and lines[-1].startswith("Error: ")
