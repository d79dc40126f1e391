"""The command that plans a form."""

from typing import Any

import gdmkit
from gdmkit.cli.app import command, running, vet
from gdmkit.cli.options import ModelFile, flags
from gdmkit.cli.terminal import show
from gdmkit.options.commands import PlanOptions


@command("gdmkit plan results/model.json --items item01:item12,item20 --out short-form")
@flags(PlanOptions)
def plan(model: ModelFile, **typed: Any) -> None:
    """Say what accuracy and retest rate a form would have, with no new data.

    With --out it also writes each item's cognitive diagnostic index (CDI), overall and by skill; and for
    one trait the conversion table and the information curve."""
    with running():
        vet(PlanOptions, typed)
        result = gdmkit.plan(model, **typed)
    show(result)
