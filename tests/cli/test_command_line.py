"""How the program behaves on a locked-down server."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import gdmkit
import pytest
from gdmkit.cli import app
from typer.main import get_command

from tests.support.files import contents, here, run  # noqa: F401


@pytest.mark.parametrize("command", get_command(app).commands)
def test_each_command_has_an_example_of_its_own_options(command):
    text = run(command, "--help").stdout
    usage, _, example = text.partition("Example:")
    own = " ".join(re.findall(f"gdmkit {command} .*", example))
    assert own and set(re.findall(r"--[a-z-]+", own)) <= set(re.findall(r"--[a-z-]+", usage))


EVERY_HELP = """
import sys
from gdmkit.cli import app
for command in ([], *([name] for name in sys.argv[1:])):
    app([*command, "--help"], standalone_mode=False)
print(sorted({"polars", "numpy", "gdmkit._core"} & sys.modules.keys()))
"""


def test_no_help_loads_a_large_library():
    commands = list(get_command(app).commands)
    output = subprocess.check_output([sys.executable, "-c", EVERY_HELP, *commands], text=True)
    assert output.count("Usage:") == len(commands) + 1 and output.endswith("\n[]\n")


def test_the_version_names_the_build_and_the_vector_instructions():
    assert re.fullmatch(
        rf"gdmkit {gdmkit.__version__} \(.+\), vector instructions: \S.*\n", run("--version").stdout
    )


WATCHED = """
import atexit, json, os, sys
events = []
def watch(event, details):
    writes = event == "open" and details[2] & (os.O_WRONLY | os.O_RDWR)
    if writes or event.startswith(("socket.", "subprocess.")):
        events.append([event, str(details[0])])
def report():
    import psutil
    names = [open(f"/proc/self/task/{task.id}/comm").read() for task in psutil.Process().threads()]
    print(json.dumps([events, sys.modules["polars"].thread_pool_size(), names.count("gdmkit-engine\\n")]))
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
sys.addaudithook(watch)
atexit.register(report)
from gdmkit.cli import main
main()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs CPU affinity")
@pytest.mark.usefixtures("here")
def test_a_run_keeps_to_its_folder_and_its_cpus_and_logs_plain_lines():
    Path("home").mkdir()
    environment = {name: value for name, value in os.environ.items() if not name.endswith("_THREADS")}
    command = [sys.executable, "-B", "-c", WATCHED, "fit", "r.csv", "--q", "q.csv", "--out", "o"]
    result = subprocess.run(command, capture_output=True, check=True, env=environment | {"HOME": "home"})
    events, *threads = json.loads(result.stdout.splitlines()[-1])
    assert events and all(event == "open" and "/.gdmkit-o-" in path for event, path in events)
    assert threads == [1, 1]
    assert sorted(map(str, Path().iterdir())) == ["home", "o", "q.csv", "r.csv"] and not any(
        Path("home").iterdir()
    )
    assert b"Fitting the model\n" in result.stderr and not re.search(
        b"[\r\x1b]", result.stdout + result.stderr
    )
    gdmkit.fit("r.csv", "q.csv", threads=3, out="three")
    assert contents("three") == contents("o")


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a name is always Unicode")
@pytest.mark.usefixtures("here")
def test_a_file_whose_name_is_in_another_encoding():
    name = Path("r.csv").rename(os.fsdecode(b"pr\xfcfung.csv"))
    gdmkit.fit(name, "q.csv", out=os.fsdecode(b"\xfc"))
    assert "fung.csv" in Path(os.fsdecode(b"\xfc"), "summary.json").read_text("utf-8")


def test_the_vectors_can_be_held_narrower_with_the_same_result(cli, tmp_path):
    def demo(vectors):
        return cli("demo", "--out", tmp_path / vectors, env=os.environ | {"GDMKIT_VECTORS": vectors})

    widest = gdmkit.demo(tmp_path / "widest").summary.log_likelihood
    assert demo("Portable").returncode == 0
    summary = json.loads((tmp_path / "Portable" / "summary.json").read_text())
    assert summary["log_likelihood"] == pytest.approx(widest, abs=1e-6)
    assert "portable" in cli("--version", env=os.environ | {"GDMKIT_VECTORS": "portable"}).stdout
    refused = demo("sse")
    assert (refused.returncode, "GDMKIT_VECTORS is 'sse'" in refused.stderr) == (2, True)
