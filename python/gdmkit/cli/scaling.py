"""The command that gives a model a reporting scale."""

from typing import Any

import gdmkit
from gdmkit.cli.app import command, running, vet
from gdmkit.cli.options import ModelFile, flags
from gdmkit.cli.terminal import show
from gdmkit.options.scaling import ScaleOptions


@command(
    "gdmkit scale results/model.json --mean 500 --sd 100 --range 200:800 --estimator wle \\",
    "  --performance Basic=450 --performance Proficient=540 --out scaled.json",
)
@flags(ScaleOptions)
def scale(model: ModelFile, **typed: Any) -> None:
    """Give an IRT model a reporting scale and performance levels.

    Scale score = mean + sd · θ, rounded and clipped. `score`, `plan` and `fit --anchor` then report on it."""
    with running():
        vet(ScaleOptions, typed)
        gdmkit.scale(model, **typed)
    show(f"Wrote the model with its scale to {typed['out']}.")
