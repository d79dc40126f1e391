"""The commands that use a saved model."""

from pathlib import Path
from typing import Annotated, Any

import typer

import gdmkit
from gdmkit.cli.app import app, example, running
from gdmkit.cli.options import INPUT, MODEL, RUN, SCORING, ModelFile, Responses, taking


@app.command(epilog=example("gdmkit score results/model.json next_sitting.csv --out scores"))
@taking({"items": MODEL["items"]}, INPUT, SCORING, RUN)
def score(
    model: ModelFile,
    responses: Responses,
    out: Annotated[Path, typer.Option("--out", metavar="DIR", help="The folder to write.")],
    **options: Any,
) -> None:
    """Classify new examinees with a frozen model.

    The input options and the rule default to what the model file recorded. An empty value, as in --key '',
    takes one back."""
    with running(options.get("threads")):
        result = gdmkit.score(model, responses, out=out, **options)
    print(result)


@app.command(
    epilog=example("gdmkit simulate results/model.json --examinees 1000 --seed 1 --out simulated.csv")
)
def simulate(
    model: ModelFile,
    examinees: Annotated[int, typer.Option("--examinees", metavar="N", help="How many to draw.")],
    out: Annotated[
        Path, typer.Option("--out", metavar="FILE", help="The responses: .csv, .tsv or .parquet.")
    ],
    seed: Annotated[int, typer.Option("--seed", metavar="N", help="The seed.")] = 1,
    truth: Annotated[
        Path | None, typer.Option("--truth", metavar="FILE", help="Also write the true profiles.")
    ] = None,
) -> None:
    """Draw examinees and their responses from a saved model."""
    with running():
        gdmkit.simulate(model, examinees, seed, out=out, truth=truth)
    print(f"Wrote {examinees:,} examinees to {out}.")
