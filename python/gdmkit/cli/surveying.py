"""The command for samples with a complex design."""

from typing import Any

import typer

import gdmkit
from gdmkit.cli.app import NOT_CONVERGED, command, running, vet
from gdmkit.cli.options import ModelFile, flags
from gdmkit.cli.terminal import show
from gdmkit.options.surveying import SurveyOptions


@command(
    "gdmkit survey results responses.csv --zone jk_zone --half jk_rep --out results",
    "gdmkit survey results responses.csv --replicate-weights w1:w80 --fay 0.5 --out results",
)
@flags(SurveyOptions)
def survey(model: ModelFile, **typed: Any) -> None:
    """Give jackknife or BRR standard errors, and plausible values.

    The errors are of each group's mastery rates or means, and of their differences. The input options default
    to what the model file recorded; --group may name any column."""
    with running():
        vet(SurveyOptions, typed)
        result = gdmkit.survey(model, **typed)
    show(result)
    if not result.summary["converged"]:
        raise typer.Exit(NOT_CONVERGED)
