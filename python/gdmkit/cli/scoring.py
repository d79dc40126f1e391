"""The commands that use a saved model."""

from typing import Any

import typer

import gdmkit
from gdmkit.cli.app import NOT_CONVERGED, command, running, vet
from gdmkit.cli.options import ModelFile, flags
from gdmkit.cli.terminal import show
from gdmkit.options.commands import ScoreOptions, SimulateOptions


@command("gdmkit score results/model.json next_sitting.csv --out scores")
@flags(ScoreOptions)
def score(model: ModelFile, **typed: Any) -> None:
    """Classify new examinees with a frozen model.

    The input options and the rule default to what the model file recorded. An empty value, as in --key '',
    takes one back. Responses that do not fit the model file are refused."""
    with running():
        options = vet(ScoreOptions, typed)
        result = gdmkit.score(model, **typed)
    if not options.quiet:
        show(result)
    if result.summary.converged is False:
        raise typer.Exit(NOT_CONVERGED)


@command("gdmkit simulate results/model.json --examinees 1000 --seed 1 --out simulated.csv")
@flags(SimulateOptions)
def simulate(model: ModelFile, **typed: Any) -> None:
    """Draw examinees and their responses from a saved model."""
    with running():
        vet(SimulateOptions, typed)
        gdmkit.simulate(model, **typed)
    show(f"Wrote {int(typed['examinees']):,} examinees to {typed['out']}.")
