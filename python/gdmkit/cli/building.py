"""The command that makes a model from published parameters."""

from pathlib import Path
from typing import Annotated, Any

import typer

import gdmkit
from gdmkit.cli.app import app, example, running
from gdmkit.cli.options import INPUT, MODEL, RULE, option, taking

_MEANING = {name: MODEL[name] for name in ("q", "model", "levels", "projection", "hierarchy", "spec")}
_PROFILES = option(
    Path,
    "FILE",
    "The distribution, as in profiles.csv or structure.csv (default: uniform, or standard normal).",
    "--profiles",
)


@app.command(
    epilog=example(
        "gdmkit build guess_slip.csv --q q.csv --model dina --out model.json",
        "gdmkit build results/items.csv --q q.csv --profiles results/profiles.csv --out model.json",
    )
)
@taking(
    {"profiles": _PROFILES}, _MEANING, {name: kind for name, kind in INPUT.items() if name != "facet"}, RULE
)
def build(
    items: Annotated[
        Path,
        typer.Argument(metavar="ITEMS", help="Item parameters: as in items.csv, or a row for each item."),
    ],
    out: Annotated[Path, typer.Option("--out", metavar="FILE", help="The model file to write.")],
    **options: Any,
) -> None:
    """Make a model from published item parameters, to score without fitting.

    The input options and the rule are recorded in the model, for `score`."""
    with running():
        model = gdmkit.build(items, out=out, **options)
    print(f"Wrote a model of {model.items['item'].n_unique():,} items to {out}.")
