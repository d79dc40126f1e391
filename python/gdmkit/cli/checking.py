"""The command that vets the input of a fit."""

from typing import Any

import gdmkit
from gdmkit.cli.app import command, running, vet
from gdmkit.cli.options import flags
from gdmkit.cli.terminal import show
from gdmkit.options.commands import CheckOptions


@command(
    "gdmkit check responses.csv --q q.csv --model dina",
    "gdmkit check --spec spec.toml --statistics classical.csv",
)
@flags(CheckOptions)
def check(**typed: Any) -> None:
    """Read and vet the input, and predict a fit's time and memory. Fit nothing.

    It takes the options of `fit`, and refuses what `fit` would."""
    with running():
        options = vet(CheckOptions, typed)
        result = gdmkit.check(**typed)
    if not options.quiet:
        show(result)
