"""The command that checks a model."""

from pathlib import Path
from typing import Annotated, Any

import typer

import gdmkit
from gdmkit.cli.app import app, example, running
from gdmkit.cli.options import INPUT, RUN, ModelFile, Responses, option, taking

_CHECKS = {
    "alpha": option(float, "P", "The level of every test (default 0.05).", "--alpha"),
    "min_effect": option(
        float, "SHARE", "The least effect size flagged as DIF or drift (default 0.03).", "--min-effect"
    ),
    "pvaf": option(float, "SHARE", "What a suggested Q row must account for (default 0.95).", "--pvaf"),
    "irt": option(bool, None, "Compare with a one-dimensional IRT model (default on).", "--irt/--no-irt"),
}


@app.command(epilog=example("gdmkit diagnose results responses.csv --out results"))
@taking(_CHECKS, INPUT, RUN)
def diagnose(
    model: ModelFile,
    responses: Responses,
    out: Annotated[Path, typer.Option("--out", metavar="DIR", help="The folder to write; may be the fit's.")],
    **options: Any,
) -> None:
    """Check item, model and person fit, the Q-matrix, DIF and drift.

    The responses are the calibration sample or a new sitting. The input options default to what the model
    file recorded; --group may name groups that the fit did not have."""
    with running(options.get("threads")):
        result = gdmkit.diagnose(model, responses, out=out, **options)
    print(result)
