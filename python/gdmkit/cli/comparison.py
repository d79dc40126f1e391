"""The commands that compare models."""

from pathlib import Path
from typing import Annotated, Any

import typer

import gdmkit
from gdmkit.cli.app import NOT_CONVERGED, app, example, running
from gdmkit.cli.options import ESTIMATION, INPUT, MODEL, RUN, SCORING, Responses, option, taking

_SEARCH = {name: ESTIMATION[name] for name in ("starts", "tolerance", "max_iterations")}
_FOLDS = {"folds": option(int, "N", "The number of folds (default 5).", "--folds")}
Out = Annotated[
    Path | None, typer.Option("--out", metavar="DIR", help="Also write the result to this folder.")
]


@app.command(epilog=example("gdmkit compare dina gdina", "gdmkit compare form_a form_b --out both_forms"))
def compare(
    results: Annotated[list[Path], typer.Argument(metavar="DIR DIR...", help="The folders of the fits.")],
    forms: Annotated[
        bool, typer.Option("--forms", help="The same IDs took these two forms, or one form twice.")
    ] = False,
    out: Out = None,
) -> None:
    """Put fits of the same data side by side, or two forms of a test.

    Two results with mostly different items are taken as forms. --out then also gets a plot for each skill."""
    with running():
        comparison = gdmkit.compare(*results, forms=forms, out=out)
    print(comparison)
    if comparison.forms and out is None:
        print("\nWith --out DIR, forms.svg plots each skill on one form against the other.")


@app.command(epilog=example("gdmkit cross-validate responses.csv --q q.csv --model dina --folds 10"))
@taking(_FOLDS, MODEL, INPUT, _SEARCH, {"scheduler": SCORING["scheduler"]}, RUN)
def cross_validate(responses: Responses = None, out: Out = None, **options: Any) -> None:
    """Give a model's log penalty on examinees held out of its fit."""
    with running(options.get("threads")):
        result = gdmkit.cross_validate(responses or None, out=out, **options)
    print(result)
    if not result.converged:
        raise typer.Exit(NOT_CONVERGED)
