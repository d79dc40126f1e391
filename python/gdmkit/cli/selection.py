"""The command that lets the responses choose the model."""

from typing import Any

import typer

import gdmkit
from gdmkit.cli.app import NOT_CONVERGED, command, running, vet
from gdmkit.cli.options import flags
from gdmkit.cli.terminal import show
from gdmkit.options.selecting import REFUSED, SelectOptions


@command(
    "gdmkit select responses.csv --q q.csv --out proposal",
    "gdmkit select responses.csv --skills 2:6 --out proposal",
    "gdmkit fit --spec proposal/selected.toml --out results",
)
@flags(SelectOptions, hidden=REFUSED)
def select(**typed: Any) -> None:
    """Propose a Q-matrix, prerequisites and each item's model, and check them on held-out examinees.

    The given model is G-DINA unless --model names another. Your Q-matrix is never overwritten."""
    with running():
        vet(SelectOptions, typed)
        result = gdmkit.select(**typed)
    show(result)
    if not result.selection.converged:
        raise typer.Exit(NOT_CONVERGED)
