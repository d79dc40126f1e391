"""The command that checks a result against its record."""

from typing import Any

import typer

import gdmkit
from gdmkit.cli.app import FAILED_CHECK, command, running
from gdmkit.cli.options import flags
from gdmkit.cli.terminal import show
from gdmkit.options.commands import VerifyOptions


@command("gdmkit verify results", "gdmkit verify results --rerun")
@flags(VerifyOptions)
def verify(**typed: Any) -> None:
    """Check that a result's inputs and outputs are still those of its run.

    It exits 4 on a difference."""
    with running():
        result = gdmkit.verify(**typed)
    show(result)
    if not result.ok:
        raise typer.Exit(FAILED_CHECK)
