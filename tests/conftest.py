import os
import subprocess
import sys
from pathlib import Path

import pytest

# As the command line does: idle BLAS threads would spin on the cores that the engine needs.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

# pytest imports these after the line above, which must come before numpy.
pytest_plugins = ["tests.support.files", "tests.support.simulated"]

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session")
def shared():
    """The folder of real data and reference results, which lies beside the checkout."""
    if not (SHARED / "data").is_dir():
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop("the real data are not in ../shared")
    return SHARED


@pytest.fixture(scope="session")
def data(shared):
    """The responses and the Q-matrix of a real data set, by name: `gdmkit.fit(*data("ecpe"))`."""
    return lambda name: (shared / "data" / name / "responses.csv", shared / "data" / name / "q.csv")


@pytest.fixture(scope="session")
def cli():
    """Runs the command line in a process of its own."""

    def run(*arguments, **options):
        command = [sys.executable, "-m", "gdmkit", *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, check=False, **options)

    return run
