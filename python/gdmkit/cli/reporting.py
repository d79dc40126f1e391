"""The commands that write pages."""

from pathlib import Path
from typing import Annotated

import typer

import gdmkit
from gdmkit.cli.app import command, running
from gdmkit.cli.terminal import show

Folder = Annotated[Path, typer.Argument(metavar="DIR", help="The folder of a fit or a scoring.")]


@command("gdmkit diagnose results/model.json responses.csv --out results", "gdmkit report results")
def report(folder: Folder) -> None:
    """Write DIR/report.html: the findings, plots and tables in one file.

    It has the sections on fit, the Q-matrix and DIF if `gdmkit diagnose` wrote into DIR, and the proposed
    model if `gdmkit select` did."""
    with running():
        path = gdmkit.report(folder)
    show(f"Wrote {path}.")


@command("gdmkit feedback results 1042 --out 1042.html")
def feedback(
    folder: Folder,
    id: Annotated[str, typer.Argument(metavar="ID", help="The examinee, as in the `id` column.")],
    out: Annotated[
        Path | None, typer.Option("--out", metavar="FILE", help="Also write the sheet as an HTML page.")
    ] = None,
    occurrence: Annotated[
        int | None, typer.Option("--occurrence", metavar="N", help="Which row of an ID that repeats, from 1.")
    ] = None,
) -> None:
    """Show one examinee's skills, and how sure each result is."""
    with running():
        sheet = gdmkit.feedback(folder, id, occurrence=occurrence, out=out)
    show(sheet)
