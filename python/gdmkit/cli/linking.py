"""The command that links two calibrations."""

from pathlib import Path
from typing import Annotated, Any

import typer

import gdmkit
from gdmkit.cli.app import command, running, vet
from gdmkit.cli.options import ModelFile, flags
from gdmkit.cli.terminal import show
from gdmkit.options.linking import LinkOptions

BaseFile = Annotated[
    Path, typer.Argument(metavar="BASE", help="The model whose scale is kept.", show_default=False)
]


@command("gdmkit link spring/model.json autumn/model.json --method stocking-lord --out linked")
@flags(LinkOptions)
def link(model: ModelFile, base: BaseFile, **typed: Any) -> None:
    """Put an IRT model on another's scale by their common items, with no responses.

    Anchors that have drifted are released. With the responses at hand, `fit --anchor` links any model."""
    with running():
        vet(LinkOptions, typed)
        result = gdmkit.link(model, base, **typed)
    show(result)
