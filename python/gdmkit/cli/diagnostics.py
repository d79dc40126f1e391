"""The command that checks a model."""

from typing import Any

import gdmkit
from gdmkit.cli.app import command, running, vet
from gdmkit.cli.options import ModelFile, flags
from gdmkit.cli.terminal import show
from gdmkit.options.commands import DiagnoseOptions


@command("gdmkit diagnose results responses.csv --out results")
@flags(DiagnoseOptions)
def diagnose(model: ModelFile, **typed: Any) -> None:
    """Check item, model and person fit, the Q-matrix, DIF and drift.

    The responses are the calibration sample or a new sitting. The input options default to what the model
    file recorded; --group may name groups that the fit did not have."""
    with running():
        options = vet(DiagnoseOptions, typed)
        result = gdmkit.diagnose(model, **typed)
    if not options.quiet:
        show(result)
