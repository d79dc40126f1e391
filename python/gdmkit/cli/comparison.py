"""The commands that compare models."""

from pathlib import Path
from typing import Annotated, Any

import typer

import gdmkit
from gdmkit.cli.app import NOT_CONVERGED, command, running, vet
from gdmkit.cli.options import flags
from gdmkit.cli.terminal import show
from gdmkit.options.commands import CrossValidateOptions
from gdmkit.options.comparing import BootstrapTestOptions

Out = Annotated[
    Path | None, typer.Option("--out", metavar="DIR", help="Also write the result to this folder.")
]


@command(
    "gdmkit compare dina gdina",
    "gdmkit compare with_hierarchy without --bootstrap 199",
    "gdmkit compare form_a form_b --out both_forms",
)
@flags(BootstrapTestOptions)
def compare(
    results: Annotated[list[Path], typer.Argument(metavar="DIR DIR...", help="The folders of the fits.")],
    forms: Annotated[
        bool, typer.Option("--forms", help="The same IDs took these two forms, or one form twice.")
    ] = False,
    out: Out = None,
    **typed: Any,
) -> None:
    """Put fits of the same data side by side, or two forms of a test.

    Results with mostly different items are taken as forms. --out then also gets a plot for each skill."""
    with running():
        comparison = gdmkit.compare(*results, forms=forms, out=out, **typed)
    show(comparison)
    if comparison.forms and out is None:
        show("\nWith --out DIR, forms.svg plots each skill on one form against the other.")


@command("gdmkit cross-validate responses.csv --q q.csv --model dina --folds 10")
@flags(CrossValidateOptions)
def cross_validate(**typed: Any) -> None:
    """Give a model's log penalty on examinees held out of its fit."""
    with running():
        vet(CrossValidateOptions, typed)
        result = gdmkit.cross_validate(**typed)
    show(result)
    if not result.converged:
        raise typer.Exit(NOT_CONVERGED)
