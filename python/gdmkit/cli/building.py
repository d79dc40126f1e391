"""The command that makes a model from published parameters."""

from typing import Any

import gdmkit
from gdmkit.cli.app import command, running, vet
from gdmkit.cli.options import flags
from gdmkit.cli.terminal import show
from gdmkit.options.commands import BuildOptions


@command(
    "gdmkit build guess_slip.csv --q q.csv --model dina --out model.json",
    "gdmkit build results/items.csv --q q.csv --profiles results/profiles.csv --out model.json",
)
@flags(BuildOptions)
def build(**typed: Any) -> None:
    """Make a model from published item parameters, to score without fitting.

    The input options and the rule are recorded in the model, for `score`."""
    with running():
        vet(BuildOptions, typed)
        model = gdmkit.build(**typed)
    show(f"Wrote a model of {model.items['item'].n_unique():,} items to {typed['out']}.")
