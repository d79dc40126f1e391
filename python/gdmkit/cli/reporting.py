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


@command(
    "gdmkit feedback results 1042 --out 1042.html",
    "gdmkit feedback results --by classroom --name name --out pages",
)
def feedback(
    folder: Folder,
    id: Annotated[
        str | None, typer.Argument(metavar="[ID]", help="The examinee, as in the `id` column.")
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(
            "--out",
            metavar="PATH",
            help="Also write the sheet as an HTML page. With --by, the pages' folder.",
        ),
    ] = None,
    occurrence: Annotated[
        int | None, typer.Option("--occurrence", metavar="N", help="Which row of an ID that repeats, from 1.")
    ] = None,
    by: Annotated[
        list[str] | None,
        typer.Option("--by", metavar="COLUMN", help="With no ID: a page for each class, with its sheets."),
    ] = None,
    name: Annotated[
        str | None, typer.Option("--name", metavar="COLUMN", help="The students' names, which the run kept.")
    ] = None,
    title: Annotated[
        str | None, typer.Option("--title", metavar="TEXT", help="The heading of every page and sheet.")
    ] = None,
    labels: Annotated[
        Path | None,
        typer.Option("--labels", metavar="FILE", help="A table skill,label,description,next_step."),
    ] = None,
) -> None:
    """Show one examinee's skills and how sure each result is, or write a page for each class."""
    with running():
        result = gdmkit.feedback(
            folder, id, occurrence=occurrence, out=out, by=by, name=name, title=title, labels=labels
        )
    show(result)
