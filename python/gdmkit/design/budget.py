"""The memory that a fit will need, and the refusal of one that the machine cannot hold."""

import os
from math import prod

from gdmkit.base.memory import available, examinee_bytes, refuse_beyond
from gdmkit.design.description import Description
from gdmkit.design.models import MODELS, all_effects

__all__ = ["available", "memory", "refuse_too_large"]

_BASE = 170e6
"""The interpreter, the libraries and one batch of each table."""


def memory(description: Description, rows: int, responses: float, threads: int | None) -> dict[str, float]:
    """Bytes by what they grow with. `responses` is the mean number in a row."""
    profiles, groups = description.classes * prod(description.shape), len(description.groups)
    threads = threads or os.cpu_count() or 1
    saturated = groups * profiles * (description.structure == "saturated")
    # The search keeps a dozen copies of the parameters, and up to twenty secants of three.
    search = saturated * 12 + 3 * min(20 * saturated, max(3 * saturated, 2**22))
    moments = 0 if description.continuous else sum((levels + 1) ** 3 for levels in description.shape)
    designs, cells = {}, 0
    for item in description.items:
        shape = [size for size, entry in zip(description.shape, item.q, strict=True) if entry]
        width = prod(shape) if MODELS[item.model].terms is all_effects else len(shape) + item.categories
        if item.steps:
            width = sum(_width_of_step(item.model, row) for row in item.steps)
        entries = prod(shape) * item.categories * description.classes
        designs[item.model, item.categories, repr(item.steps), *item.q] = (
            5 * entries * width * description.classes
        )
        cells += entries
    return {
        "the program": _BASE,
        "the examinees": rows * examinee_bytes(responses),
        "the covariates": 4.0
        * rows
        * (len(description.regression.terms) if description.conditional and description.regression else 0),
        "the groups' profiles": 8.0 * (search + profiles * (8 * (groups + 1) + 14 * threads)),
        "the items' designs": 8.0 * (sum(designs.values()) + cells * (8 + 4 * threads)),
        "the skills' indices": 8.0 * moments * (groups + 1) * (8 + 4 * threads),
    }


def _width_of_step(model: str, row: list[float]) -> int:
    skills = sum(map(bool, row))
    return 1 << skills if MODELS[model].terms is all_effects else skills + 2


_REMEDIES = {
    "the examinees": "fewer examinees at a time, or a cluster (--scheduler)",
    "the covariates": "fewer covariates or levels, or a cluster (--scheduler)",
    "the groups' profiles": "fewer skills, levels or groups, or --structure loglinear",
    "the items' designs": "items that need fewer skills, fewer levels, or a model with main effects only",
    "the skills' indices": "fewer levels, or an IRT model (2pl, gpcm) for a continuous trait",
}


def refuse_too_large(description: Description, rows: int, responses: float, threads: int | None) -> None:
    needs = memory(description, rows, responses, threads)
    # The program, and about half of what the examinees take, are already in memory.
    further = sum(needs.values()) - needs.pop("the program") - needs["the examinees"] / 2
    most = max(needs, key=needs.__getitem__)
    refuse_beyond(further, "This fit", f"Most is for {most}. What would fit: {_REMEDIES[most]}.")
