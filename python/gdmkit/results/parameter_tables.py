"""A model's parameters as the tables that `fit` writes."""

import numpy as np
import polars as pl

from gdmkit.base.engine import Floats
from gdmkit.design.compiled import Compiled
from gdmkit.design.description import ALL
from gdmkit.measures.classification import profile_labels
from gdmkit.measures.standard_errors import Errors
from gdmkit.measures.standard_errors.directions import level_rates


def root(variance: float) -> float | None:
    """A standard error, or None for a variance that is undefined, or zero because the parameter is fixed."""
    return float(variance**0.5) if variance > 0 else None


def reported_groups(compiled: Compiled) -> dict[str, int]:
    """The label and the row among the priors of everybody together, and of each of several groups."""
    names = compiled.description.group_names
    return {ALL: len(names)} | {name: row for row, name in enumerate(names) if name != ALL}


def items_table(compiled: Compiled, parameters: Floats, errors: Errors | None) -> pl.DataFrame:
    rows: list[tuple[object, ...]] = []
    variances: dict[int, float] = {}
    seen = set()
    for number, slot in enumerate(compiled.slots):
        variant, design, width = (
            slot.variant,
            slot.variant.design,
            len(slot.indices) // slot.variant.design.classes,
        )
        covariance = errors.items[number] if errors else np.zeros((len(slot.indices),) * 2)
        variances |= dict(zip(slot.indices, covariance.diagonal().tolist(), strict=True))
        for latent, indices in enumerate(variant.indices if id(variant) not in seen else ()):
            own = slice(latent * width, latent * width + len(indices))
            spread = design.scales.variances(parameters[indices], covariance[own, own])
            rows += [
                (variant.item.name, name, estimate, root(variance), latent + 1, variant.group)
                for name, estimate, variance in zip(
                    design.names, design.scales.reported(parameters[indices]), spread, strict=True
                )
                if name in variant.own
            ]
        seen.add(id(variant))
    for facet, levels in compiled.items.severities.items():
        rows += [
            (f"{facet}|{level}", "severity", parameters[index], root(variances.get(index, 0)), None, None)
            for level, index in levels.items()
        ]
    schema = {"item": pl.String, "parameter": pl.String, "estimate": pl.Float64, "se": pl.Float64}
    table = pl.DataFrame(rows, schema | {"class": pl.Int64, "group": pl.String}, orient="row")
    mixture = compiled.description.classes > 1
    return table.select(*schema, *["class"] * mixture, *["group"] * table["group"].is_not_null().any())


def profiles_table(compiled: Compiled, parameters: Floats) -> pl.DataFrame:
    lattice, classes, groups = compiled.lattice, compiled.description.classes, reported_groups(compiled)
    profiles = np.flatnonzero(np.tile(lattice.admissible, classes))
    latent = pl.Series("class", profiles // lattice.size + 1)
    labels = profile_labels(lattice, profiles) if lattice.shape else latent.cast(pl.String).alias("profile")
    priors = compiled.priors(parameters)
    return pl.concat(
        pl.DataFrame({"group": name, "profile": labels, "probability": priors[row, profiles]}).with_columns(
            [latent] * (classes > 1)
        )
        for name, row in groups.items()
    )


def skills_table(compiled: Compiled, parameters: Floats, errors: Errors | None) -> pl.DataFrame:
    rates = level_rates(compiled, compiled.priors(parameters))
    variances = errors.rates if errors else np.zeros(rates.shape)
    levels = [
        (skill.name, level) for skill in compiled.description.skills for level in range(len(skill.levels))
    ]
    rows = [
        (name, *level, rate, root(variance))
        for name, row in reported_groups(compiled).items()
        for level, rate, variance in zip(levels, rates[row], variances[row], strict=True)
    ]
    schema = {
        "group": pl.String,
        "skill": pl.String,
        "level": pl.Int64,
        "proportion": pl.Float64,
        "se": pl.Float64,
    }
    return pl.DataFrame(rows, schema, orient="row")


def structure_table(compiled: Compiled, parameters: Floats, errors: Errors | None) -> pl.DataFrame:
    rows, classes, variances = [], compiled.description.classes, errors.structure if errors else {}
    for group, name in enumerate(compiled.description.group_names):
        for latent in range(classes):
            named = [("proportion", compiled.proportions(group).start + latent)] * (classes > 1)
            named += zip(
                compiled.family.names,
                range(compiled.distribution(group, latent).start, len(parameters)),
                strict=False,
            )
            rows += [
                (name, parameter, parameters[at], root(variances.get(at, 0)), latent + 1)
                for parameter, at in named
            ]
    schema = {"group": pl.String, "parameter": pl.String, "estimate": pl.Float64, "se": pl.Float64}
    return pl.DataFrame(rows, schema | {"class": pl.Int64}, orient="row").select(
        *schema, *["class"] * (classes > 1)
    )
