"""The commands that calibrate."""

from pathlib import Path
from typing import Annotated, Any

import typer

import gdmkit
from gdmkit.cli.app import NOT_CONVERGED, command, running, vet
from gdmkit.cli.options import flags
from gdmkit.cli.terminal import show
from gdmkit.options.commands import (
    FitOptions,
)


@command("gdmkit demo --out gdmkit-demo")
def demo(
    out: Annotated[Path, typer.Option("--out", metavar="DIR", help="The folder to write.")] = Path(
        "gdmkit-demo"
    ),
) -> None:
    """Simulate a four-skill test, write its files, and fit them."""
    with running():
        result = gdmkit.demo(out)
    show(f"{result}\n\nThe inputs (responses.csv, q.csv) and the results are in {out}. To repeat the fit:")
    again = ("gdmkit", "fit", out / "responses.csv", "--q", out / "q.csv", "--out", out)
    show("  " + " ".join(f'"{word}"' if " " in str(word) else str(word) for word in again))


@command(
    "gdmkit fit responses.csv --q q.csv --out results",
    "gdmkit fit --spec results/spec.toml --model gdina --out gdina",
    "gdmkit fit raw.txt --layout layout.csv --key key.csv --q q.csv --model dina --out results",
)
@flags(FitOptions)
def fit(**typed: Any) -> None:
    """Calibrate a model, classify the examinees, and write the indices."""
    with running():
        options = vet(FitOptions, typed)
        result = gdmkit.fit(**typed)
    if not options.quiet:
        show(result)
    if not result.summary.converged:
        raise typer.Exit(NOT_CONVERGED)
