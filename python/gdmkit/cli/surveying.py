"""The command for samples with a complex design."""

from pathlib import Path
from typing import Annotated, Any

import typer

import gdmkit
from gdmkit.cli.app import NOT_CONVERGED, app, example, running
from gdmkit.cli.options import INPUT, RUN, ModelFile, Responses, option, taking

_DESIGN = {
    "zone": option(str, "COLUMN", "Each examinee's variance zone, as a number.", "--zone"),
    "half": option(str, "COLUMN", "Which half of its zone: 0 and 1, or 1 and 2.", "--half"),
    "replicate_weights": option(
        list[str], "NAMES", "Columns with commas between, or a range first:last.", "--replicate-weights"
    ),
    "method": option(
        str, "NAME", "jk1, jk2, jk2-full or brr (default: jk2 with --half, jk1 with only --zone).", "--method"
    ),
    "fay": option(float, "FACTOR", "Fay's factor for brr, such as 0.5.", "--fay"),
    "refit_items": option(bool, None, "Refit the items in every replicate.", "--refit-items"),
    "plausible_values": option(int, "N", "Draw this many for each examinee.", "--plausible-values"),
    "tolerance": option(float, "VALUE", "The stopping rule of each fit (default 1e-6).", "--tolerance"),
    "max_iterations": option(int, "N", "Give up a fit after this many (default 5000).", "--max-iterations"),
}


@app.command(
    epilog=example(
        "gdmkit survey results responses.csv --zone jk_zone --half jk_rep --out results",
        "gdmkit survey results responses.csv --replicate-weights w1:w80 --fay 0.5 --out results",
    )
)
@taking(_DESIGN, INPUT, RUN)
def survey(
    model: ModelFile,
    responses: Responses,
    out: Annotated[Path, typer.Option("--out", metavar="DIR", help="The folder to write.")],
    **options: Any,
) -> None:
    """Give jackknife or BRR standard errors, and plausible values.

    The errors are of each group's mastery rates or means, and of their differences. The input options default
    to what the model file recorded; --group may name any column."""
    with running(options.get("threads")):
        result = gdmkit.survey(model, responses, out=out, **options)
    print(result)
    if not result.summary["converged"]:
        raise typer.Exit(NOT_CONVERGED)
