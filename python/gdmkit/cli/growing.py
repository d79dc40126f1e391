"""The command for examinees who were tested more than once."""

from typing import Any

import typer

import gdmkit
from gdmkit.cli.app import NOT_CONVERGED, command, running, vet
from gdmkit.cli.options import ModelFile, flags
from gdmkit.cli.terminal import show
from gdmkit.options.growing import GrowthOptions


@command(
    "gdmkit growth results autumn.csv spring.csv --out growth",
    "gdmkit growth results autumn.csv winter.csv spring.csv --by school --out growth",
)
@flags(GrowthOptions)
def growth(model: ModelFile, **typed: Any) -> None:
    """Estimate who learnt what between occasions, without counting misclassification as change.

    Examinees are paired by ID, and MODEL holds every item. The input options default to what the model file
    recorded; --group may name any column."""
    with running():
        options = vet(GrowthOptions, typed)
        result = gdmkit.growth(model, **typed)
    if not options.quiet:
        show(result)
    if not result.summary.converged:
        raise typer.Exit(NOT_CONVERGED)
