"""The command that vets the input of a fit."""

from pathlib import Path
from typing import Any

import gdmkit
from gdmkit.cli.app import app, example, running
from gdmkit.cli.options import ESTIMATION, INPUT, MODEL, RUN, SCORING, Responses, option, taking

_FILES = {
    "statistics": option(Path, "FILE", "Write every item's classical statistics here.", "--statistics"),
    "out": option(Path, "DIR", "Vet this folder for the fit's results. Nothing is written to it.", "--out"),
}


@app.command(
    epilog=example(
        "gdmkit check responses.csv --q q.csv --model dina",
        "gdmkit check --spec spec.toml --statistics classical.csv",
    )
)
@taking(_FILES, MODEL, INPUT, SCORING, ESTIMATION, RUN)
def check(responses: Responses = None, **options: Any) -> None:
    """Read and vet the input, and predict a fit's time and memory. Fit nothing.

    It takes the options of `fit`, and refuses what `fit` would."""
    with running(options.get("threads")):
        result = gdmkit.check(responses or None, **options)
    print(result)
