"""Options that several commands share. Each is None unless it is typed, so that a spec or a saved model
can supply it."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from gdmkit.cli.app import given

Options = dict[str, Any]

ModelFile = Annotated[Path, typer.Argument(metavar="MODEL", help="A model.json, or the folder of a fit.")]
Responses = Annotated[
    list[Path] | None,
    typer.Argument(
        metavar="RESPONSES...", help="CSV, TSV, Parquet, .xlsx, .sav or fixed-width files, or a folder."
    ),
]


def option(kind: Any, metavar: str | None, text: str, *flags: str) -> Any:
    return Annotated[kind | None, typer.Option(*flags, metavar=metavar, help=text, show_default=False)]


MODEL = {
    "q": option(str, "FILE", "The Q-matrix: item names, then a column for each skill.", "--q"),
    "spec": option(Path, "FILE", "A TOML file of options. An option typed here overrides its key.", "--spec"),
    "model": option(
        str,
        "NAME",
        "gdm (default), gdm-nominal, rasch, pcm, 2pl, gpcm, facets, lca, "
        "dina, dino, gdina, lcdm, llm, acdm or rrum.",
        "--model",
    ),
    "items": option(
        list[str], "NAMES", "Item columns: names with commas between, or a range first:last.", "--items"
    ),
    "levels": option(
        str, "SCORES", "Every skill's level scores: a list -1,1 or a range -4:4:41.", "--levels"
    ),
    "projection": option(str, "NAME", "product (q·a, default) or min (min(q, a)).", "--projection"),
    "structure": option(
        str,
        "NAME",
        "saturated (default), independent, loglinear, normal (default for IRT) or higher-order.",
        "--structure",
    ),
    "hierarchy": option(list[str], "'A>B'", "A is a prerequisite of B. Repeatable.", "--hierarchy"),
    "classes": option(
        int, "N", "The classes of lca, or the components of a mixture of any other model.", "--classes"
    ),
    "monotone": option(
        bool, None, "Mastering more never lowers an expected score.", "--monotone/--no-monotone"
    ),
    "mean_slope": option(float, "VALUE", "Hold each skill's mean slope at this value.", "--mean-slope"),
    "mean_intercept": option(float, "VALUE", "Hold the mean intercept at this value.", "--mean-intercept"),
    "free": option(
        list[str], "ITEM", "Give each group its own parameters for this item. Repeatable.", "--free"
    ),
    "prior": option(
        float, "STRENGTH", "Imagined responses a parameter; 1 keeps small samples off the bounds.", "--prior"
    ),
    "anchor": option(str, "MODEL", "Items that this model knows keep its parameters.", "--anchor"),
    "reference_group": option(
        str, "LABEL", "The group that fixes a scale (default: the first).", "--reference-group"
    ),
}

INPUT = {
    "id": option(
        str, "COLUMN", "The examinees' IDs (default: a column named id, else the row number).", "--id"
    ),
    "group": option(str, "COLUMN", "The examinees' groups.", "--group"),
    "weight": option(str, "COLUMN", "Sampling weights.", "--weight"),
    "frequency": option(str, "COLUMN", "Counts: a row stands for that many examinees.", "--frequency"),
    "missing": option(
        list[str], "CODE", "A further response code that means missing. Repeatable.", "--missing"
    ),
    "key": option(str, "FILE", "Scores raw options: a table item,key or item,option,score.", "--key"),
    "layout": option(
        list[str], "FILE", "For fixed-width input: a table name,start,width. One, or one a file.", "--layout"
    ),
    "lowest_score": option(
        int, "N", "The code of every item's lowest category (default 0).", "--lowest-score"
    ),
    "long": option(bool, None, "A row for each response, in columns id,item,response.", "--long/--wide"),
    "facet": option(
        list[str],
        "COLUMN",
        "For --model facets: the rater's column, or a further facet's. Repeatable.",
        "--facet",
    ),
    "omitted": option(list[str], "CODE", "A code for an omitted item. Repeatable.", "--omitted"),
    "omitted_as": option(str, "HOW", "wrong (default) or missing.", "--omitted-as"),
    "not_reached": option(list[str], "CODE", "A code for an item not reached. Repeatable.", "--not-reached"),
    "not_reached_as": option(str, "HOW", "missing (default) or wrong.", "--not-reached-as"),
    "trailing_not_reached": option(
        bool,
        None,
        "A trailing run of blanks is not reached.",
        "--trailing-not-reached/--no-trailing-not-reached",
    ),
}

RULE = {
    "rule": option(str, "NAME", "map (default), marginal (skill by skill) or mle.", "--rule"),
    "cutoff": option(
        list[str],
        "[SKILL=]P",
        "The probability that earns mastery, of every skill or one. Repeatable.",
        "--cutoff",
    ),
    "indifference": option(
        float, "P", "Leave a skill undetermined within this distance of its cut-off.", "--indifference"
    ),
}

SCORING = RULE | {
    "cui": option(
        bool, None, "The model-based indices, the retest rate among them (default on).", "--cui/--no-cui"
    ),
    "cui_draws": option(int, "N", "Simulate this many examinees for them.", "--cui-draws"),
    "format": option(str, "NAME", "csv (default) or parquet, for the examinee table.", "--format"),
    "scheduler": option(str, "ADDRESS", "Run on this Dask cluster.", "--scheduler"),
}

ESTIMATION = {
    "starts": option(int, "N", "Starts to try (default 1; 20 for mixtures and lca).", "--starts"),
    "tolerance": option(float, "VALUE", "The stopping rule (default 1e-4; 1e-6 is tight).", "--tolerance"),
    "max_iterations": option(int, "N", "Give up after this many (default 2000).", "--max-iterations"),
    "se": option(bool, None, "Standard errors (default on).", "--se/--no-se"),
    "bootstrap": option(int, "N", "Take intervals and standard errors from this many refits.", "--bootstrap"),
    "resume": option(bool, None, "Go on from the checkpoint in --out.", "--resume"),
}

RUN = {
    "seed": option(int, "N", "The seed of everything random (default 1).", "--seed"),
    "threads": option(int, "N", "Threads (default: all allowed). They never change a result.", "--threads"),
}


def taking(*sets: Options) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Adds sets of options to a command, which receives those that were typed in its `**options`."""
    added = {name: kind for options in sets for name, kind in options.items()}

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        own = [p for p in inspect.signature(command).parameters.values() if p.kind is not p.VAR_KEYWORD]
        keywords = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind)
            for name, kind in added.items()
        ]

        @wraps(command)
        def wrapper(**values: Any) -> None:
            command(**{p.name: values.pop(p.name) for p in own}, **given(values))

        wrapper.__signature__ = inspect.Signature([*own, *keywords])  # type: ignore[attr-defined]
        wrapper.__annotations__ = {p.name: p.annotation for p in (*own, *keywords)}
        return wrapper

    return decorate
