"""The command that plans a form."""

from pathlib import Path
from typing import Annotated, Any

import typer

import gdmkit
from gdmkit.cli.app import app, example, running
from gdmkit.cli.options import RULE, RUN, ModelFile, option, taking

_FORM = {
    "items": option(
        list[str],
        "NAMES",
        "The form: names with commas between, or a range first:last (default: all the model's items).",
        "--items",
    ),
    "cui_draws": option(int, "N", "Simulate this many examinees, even for a short form.", "--cui-draws"),
}


@app.command(epilog=example("gdmkit plan results/model.json --items item01:item12,item20 --out short-form"))
@taking(_FORM, RULE, RUN)
def plan(
    model: ModelFile,
    out: Annotated[
        Path | None,
        typer.Option("--out", metavar="DIR", help="A folder for indices.csv, confusion.csv and cdi.csv."),
    ] = None,
    **options: Any,
) -> None:
    """Say what accuracy and retest rate a form would have, with no new data.

    With --out it also writes each item's cognitive diagnostic index (CDI), overall and by skill."""
    with running(options.get("threads")):
        result = gdmkit.plan(model, out=out, **options)
    print(result)
