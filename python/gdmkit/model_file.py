"""Reads and writes `model.json`."""

import os
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from gdmkit.budget import refuse_too_large
from gdmkit.description import Description
from gdmkit.design.compiled import Compiled
from gdmkit.errors import InputError
from gdmkit.io.problems import listing
from gdmkit.spec import validated

FORMAT_VERSION = 1


class _Header(BaseModel):
    format_version: int


def model_path(path: str | os.PathLike[str]) -> Path:
    """The file itself, or the one in a fit's folder."""
    found = Path(path).expanduser()
    return found / "model.json" if found.is_dir() else found


def read_model(path: str | os.PathLike[str]) -> Compiled:
    file = model_path(path)
    try:
        content = file.read_bytes().removeprefix(b"\xef\xbb\xbf")
    except OSError as error:
        raise InputError(
            f"Cannot read the model {file}: {error.strerror}. Name a fit's model.json."
        ) from error
    version = validated(_Header, content, f"{file} is cut short or is no gdmkit model").format_version
    if version > FORMAT_VERSION:
        raise InputError(
            f"{file} has format_version {version}, and this gdmkit reads up to {FORMAT_VERSION}. Upgrade gdmkit."
        )
    description = validated(Description, content, f"{file} is inconsistent")
    try:
        return estimated(description)
    except InputError as error:
        raise InputError(f"{file} is inconsistent: {error}") from error


def estimated(description: Description) -> Compiled:
    """The compiled description, which must hold all its parameters and give proper probabilities."""
    lacking = [item.name for item in description.items if not item.parameters]
    if lacking := lacking + [group.name for group in description.groups if not group.classes]:
        raise InputError(f"These items or groups have no parameters: {listing(lacking)}.")
    refuse_too_large(description, 0, 0, None)
    compiled = Compiled(description)
    compiled.priors(compiled.parameters)
    improper = []
    for slot in compiled.slots:
        form = slot.variant.form
        if form.link != "logit":
            predictors = form.matrix @ compiled.parameters[slot.indices] + form.offset
            chances = np.exp(np.minimum(predictors, 1)) if form.link == "log" else predictors
            # Published effects are rounded, so their sums may stray a little.
            improper += [slot.column] * bool(chances.min() < -0.015 or chances.max() > 1.015)
    for item in description.items:
        sums = (sum(values.values()) for values in item.parameters if item.model == "lca")
        negative = item.model in ("lca", "rrum") and any(
            v < 0 for values in item.parameters for v in values.values()
        )
        improper += [item.name] * (negative or any(total > 1 + 1e-9 for total in sums))
    if improper:
        raise InputError(
            f"The parameters of {listing(dict.fromkeys(improper))} give probabilities outside 0 to 1."
        )
    return compiled


def write_model(description: Description, path: Path) -> None:
    path.write_text(description.model_dump_json(indent=1) + "\n", "utf-8")
