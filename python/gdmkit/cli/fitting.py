"""The commands that calibrate."""

from pathlib import Path
from typing import Annotated, Any

import typer

import gdmkit
from gdmkit.cli.app import NOT_CONVERGED, app, example, limit_threads, running
from gdmkit.cli.options import ESTIMATION, INPUT, MODEL, RUN, SCORING, Responses, taking


@app.command(epilog=example("gdmkit demo --out gdmkit-demo"))
def demo(
    out: Annotated[Path, typer.Option("--out", metavar="DIR", help="The folder to write.")] = Path(
        "gdmkit-demo"
    ),
) -> None:
    """Simulate a four-skill test, write its files, and fit them."""
    with running():
        result = gdmkit.demo(out)
    print(f"{result}\n\nThe inputs (responses.csv, q.csv) and the results are in {out}. To repeat the fit:")
    again = ("gdmkit", "fit", out / "responses.csv", "--q", out / "q.csv", "--out", out)
    print(" ", *(f'"{word}"' if " " in str(word) else word for word in again))


@app.command(
    epilog=example(
        "gdmkit fit responses.csv --q q.csv --out results",
        "gdmkit fit --spec results/spec.toml --model gdina --out gdina",
        "gdmkit fit raw.txt --layout layout.csv --key key.csv --q q.csv --model dina --out results",
    )
)
@taking(MODEL, INPUT, SCORING, ESTIMATION, RUN)
def fit(
    responses: Responses = None,
    out: Annotated[Path | None, typer.Option("--out", metavar="DIR", help="The folder to write.")] = None,
    **options: Any,
) -> None:
    """Calibrate a model, classify the examinees, and write the indices."""
    with running(options.get("threads")):
        from gdmkit.options.spec import resolve

        in_file = resolve(options.get("spec"), {})
        if out is None and in_file.out is None:
            raise gdmkit.InputError("Name a folder for the results with --out.")
        limit_threads(in_file.threads)
        result = gdmkit.fit(responses or None, out=out, **options)
    print(result)
    if not result.summary.converged:
        raise typer.Exit(NOT_CONVERGED)
