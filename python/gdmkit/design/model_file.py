"""Reads and writes `model.json`. See docs/model-file.md."""

import json
import os
from collections import Counter
from math import isclose, prod
from pathlib import Path

import numpy as np
from pydantic import BaseModel, StrictInt
from pydantic_core import from_json

from gdmkit.base.errors import InputError
from gdmkit.base.memory import refuse_beyond
from gdmkit.base.problems import listing
from gdmkit.base.records import validated
from gdmkit.base.words import fold
from gdmkit.design.budget import refuse_too_large
from gdmkit.design.compiled import Compiled
from gdmkit.design.description import ALL, FORMAT_VERSION, Description, Item
from gdmkit.design.migration import READABLE_VERSIONS, migrated
from gdmkit.design.models import MODELS, all_effects
from gdmkit.design.parameters import Variant

_BOM = b"\xef\xbb\xbf"
_PARSED = 12
"""The bytes of memory that a byte of the file takes once it is parsed."""
_ROUNDING = 0.015
"""Published effects are rounded, so their sums may stray this far from a probability."""


class _Header(BaseModel):
    format_version: StrictInt


def model_path(path: str | os.PathLike[str]) -> Path:
    """The file itself, or the one in a fit's folder."""
    # Unlike those of Path, these two never raise.
    given = Path(os.path.expanduser(path))  # noqa: PTH111
    return given / "model.json" if os.path.isdir(given) else given  # noqa: PTH112


def read_model(path: str | os.PathLike[str]) -> Compiled:
    file = model_path(path)
    content = _content(file)
    version = validated(_Header, content, f"{file} is cut short or is no gdmkit model").format_version
    if version > FORMAT_VERSION:
        raise InputError(
            f"{file} has format_version {version}, and this gdmkit reads up to {FORMAT_VERSION}. "
            "Upgrade gdmkit."
        )
    fault = f"{file} is inconsistent"
    description = validated(Description, migrated(from_json(content), fault), fault)
    try:
        return estimated(description)
    except InputError as error:
        raise InputError(f"{file} is inconsistent, or too large: {error}") from error


def _content(file: Path) -> bytes:
    """The file's bytes. Responses that are named in a model's place are refused unread."""
    advice = "Name a fit's model.json."
    try:
        with file.open("rb") as stream:
            start = stream.read(4096).removeprefix(_BOM)
            if start.lstrip().startswith(b"{"):
                size = os.fstat(stream.fileno()).st_size
                refuse_beyond(_PARSED * size, f"Reading {file}", advice)
                return start + stream.read()
    except InputError:
        raise
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot read the model {file}: {getattr(error, 'strerror', error)}. {advice}"
        ) from error
    raise InputError(f"{file} is cut short or is no gdmkit model: it must be JSON, in UTF-8. {advice}")


def estimated(description: Description) -> Compiled:
    """The compiled description, which must hold all its parameters and give proper probabilities."""
    _refuse_misnamed(description)
    _refuse_incomplete(description)
    if fault := description.prior_fault():
        raise InputError(f"{fault}.")
    refuse_too_large(description, 0, 0, None)
    compiled = Compiled(description)
    _refuse_improper_distributions(compiled)
    for check, fault in (
        (_is_proper, "give probabilities outside 0 to 1"),
        (_is_as_stored, "break a constraint"),
    ):
        if items := dict.fromkeys(v.item.name for v in compiled.items.variants if not check(v, compiled)):
            raise InputError(f"The parameters of {listing(items)} {fault}.")
    return compiled


def _refuse_misnamed(description: Description) -> None:
    groups = description.group_names
    for kind, names in (("item", [item.name for item in description.items]), ("rating", description.ratings)):
        if alike := [name for name, count in Counter(map(fold, names)).items() if count > 1 or not name]:
            raise InputError(
                f"Each {kind} needs a name of its own, whatever the letter case: {listing(alike)}."
            )
    if description.reference_group not in groups or (ALL in groups and len(groups) > 1):
        raise InputError(f"The reference group must be in `groups`, and only a lone group is called {ALL!r}.")
    if reserved := {"profile", "equivalence_class", "class"}.intersection(description.skill_names):
        raise InputError(f"A skill cannot be called {listing(sorted(reserved))}.")


def _refuse_incomplete(description: Description) -> None:
    """What is told by counting, so that a short file cannot ask for a vast design."""
    classes, size = description.classes, prod(description.shape)
    lacking = [item.name for item in description.items if not _is_complete(item, description)]
    for group in description.groups:
        listed = size if description.structure == "saturated" or not description.skills else 0
        if len(group.classes) != classes or any(len(c.probabilities) != listed for c in group.classes):
            lacking.append(group.name)
    if lacking:
        raise InputError(
            f"These items or groups have too few or too many parameters for their model: {listing(lacking)}."
        )
    kinds = {MODELS[item.model].family for item in description.items}
    if "diagnostic" in kinds and any(skill.levels != [0, 1] for skill in description.skills):
        raise InputError("The models dina to rrum always have the levels 0,1.")


def _is_complete(item: Item, description: Description) -> bool:
    rows = [item.steps[x] for x in item.used[:-1]] if item.steps else [item.q]
    widest = max(rows, key=np.count_nonzero)
    needed = {skill.name for skill, entry in zip(description.skills, widest, strict=True) if entry}
    # A hierarchy may leave as little as one effect for each skill that it orders.
    unordered = needed.difference(*description.hierarchy)
    least = 2 ** len(unordered) if MODELS[item.model].terms is all_effects else 1
    least = max(least, item.categories - len(item.unused) - 1)
    return len(item.parameters) == description.classes and all(len(v) >= least for v in item.parameters)


def _refuse_improper_distributions(compiled: Compiled) -> None:
    ruled_out = ~compiled.lattice.admissible
    for group in compiled.description.groups:
        for of_class in group.classes:
            if of_class.probabilities and np.array(of_class.probabilities)[ruled_out].any():
                raise InputError(f"Group {group.name!r} has profiles that the hierarchy rules out.")
            if any(name.startswith("sd_") and value <= 0 for name, value in of_class.parameters.items()):
                raise InputError(f"Group {group.name!r} has a standard deviation that is not positive.")
    compiled.priors(compiled.parameters)


def _is_proper(variant: Variant, compiled: Compiled) -> bool:
    design = variant.design
    stored = [*variant.item.parameters, *variant.item.by_group.get(variant.group or "", [])]
    if not all(map(design.scales.can_hold, stored)):
        return False
    regressors = design.regressors[..., : len(design.names)]
    by_class = (regressors @ compiled.parameters[indices] + design.constant for indices in variant.indices)
    return all(design.overshoot(predictors) <= _ROUNDING for predictors in by_class)


def _is_as_stored(variant: Variant, compiled: Compiled) -> bool:
    """Compiling imposes fixed and equal values, which must not replace those in the file."""
    stored = (
        variant.item.parameters if variant.group is None else variant.item.by_group.get(variant.group, [])
    )
    return all(
        isclose(values.get(name, value), value, rel_tol=1e-6, abs_tol=1e-9)
        for values, indices in zip(stored, variant.indices, strict=False)
        for name, value in zip(
            variant.design.names, variant.design.scales.reported(compiled.parameters[indices]), strict=True
        )
    )


def write_model(description: Description, path: Path) -> None:
    path.write_text(description.model_dump_json(indent=1) + "\n", "utf-8")


def schema_text() -> str:
    """What model.schema.json holds."""
    schema = Description.model_json_schema()
    schema["properties"]["format_version"] = {"enum": READABLE_VERSIONS}
    return json.dumps({"$schema": "https://json-schema.org/draft/2020-12/schema"} | schema, indent=1) + "\n"
