"""The commands that use a saved model."""

from typing import Any

import gdmkit
from gdmkit.cli.app import command, running, vet
from gdmkit.cli.options import ModelFile, flags
from gdmkit.cli.terminal import show
from gdmkit.options.commands import ScoreOptions, SimulateOptions


@command("gdmkit score results/model.json next_sitting.csv --out scores")
@flags(ScoreOptions)
def score(model: ModelFile, **typed: Any) -> None:
    """Classify new examinees with a frozen model.

    The input options and the rule default to what the model file recorded. An empty value, as in --key '',
    takes one back."""
    with running():
        vet(ScoreOptions, typed)
        result = gdmkit.score(model, **typed)
    show(result)


@command("gdmkit simulate results/model.json --examinees 1000 --seed 1 --out simulated.csv")
@flags(SimulateOptions)
def simulate(model: ModelFile, **typed: Any) -> None:
    """Draw examinees and their responses from a saved model."""
    with running():
        vet(SimulateOptions, typed)
        gdmkit.simulate(model, **typed)
    show(f"Wrote {int(typed['examinees']):,} examinees to {typed['out']}.")
