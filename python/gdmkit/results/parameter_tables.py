"""A model's parameters as the tables that `fit` writes."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from gdmkit.base.engine import Floats
from gdmkit.design.compiled import Compiled
from gdmkit.design.description import ALL
from gdmkit.design.difficulties import thresholds
from gdmkit.design.parameters import Variant
from gdmkit.measures.classification import profile_labels
from gdmkit.measures.standard_errors import Errors
from gdmkit.measures.standard_errors.derived import tetrachoric_variances
from gdmkit.measures.standard_errors.directions import level_rates
from gdmkit.measures.tetrachoric import SkillPairs


def root(variance: float) -> float | None:
    """A standard error, or None for a variance that is undefined, or zero because the parameter is fixed."""
    return float(variance**0.5) if variance > 0 else None


def reported_groups(compiled: Compiled) -> dict[str, int]:
    """The label and the row among the priors of everybody together, and of each of several groups."""
    names = compiled.description.group_names
    return {ALL: len(names)} | {name: row for row, name in enumerate(names) if name != ALL}


def items_table(compiled: Compiled, parameters: Floats, errors: Errors | None) -> pl.DataFrame:
    rows: list[tuple[object, ...]] = []

    def covariance(places: list[int]) -> Floats:
        return errors.covariance.of_items[np.ix_(places, places)] if errors else np.zeros((len(places),) * 2)

    for variant in {id(slot.variant): slot.variant for slot in compiled.slots}.values():
        scales = variant.design.scales
        for latent, places in enumerate(variant.indices, 1):
            estimates = scales.reported(parameters[places])
            variances = scales.variances(parameters[places], covariance(places))
            rows += [
                (variant.item.name, name, estimate, root(variance), latent, variant.group)
                for name, estimate, variance in zip(variant.design.names, estimates, variances, strict=True)
                if name in variant.own
            ]
            if len(compiled.description.skills) == 1:
                rows += [
                    (variant.item.name, *difficulty, latent, variant.group)
                    for difficulty in _difficulties(variant, parameters[places], covariance(places))
                ]
    for facet, levels in compiled.items.severities.items():
        rows += [
            (f"{facet}|{level}", "severity", parameters[index], root(covariance([index])[0, 0]), None, None)
            for level, index in levels.items()
        ]
    schema = {"item": pl.String, "parameter": pl.String, "estimate": pl.Float64, "se": pl.Float64}
    table = pl.DataFrame(rows, schema | {"class": pl.Int64, "group": pl.String}, orient="row")
    if compiled.description.classes == 1:
        table = table.drop("class")
    if table["group"].is_null().all():
        table = table.drop("group")
    # The names of the intercepts do not show all the scores that an item has, and `build` needs them.
    unused = {
        item.name: " ".join(map(str, item.unused)) for item in compiled.description.items if item.unused
    }
    if unused:
        table = table.with_columns(unused_scores=pl.col("item").replace_strict(unused, default=None))
    return table


def _difficulties(
    variant: Variant, values: Floats, covariance: Floats
) -> Iterator[tuple[str, float | None, float | None]]:
    """Each b and its standard error by the delta method. A group has those that its own parameters move."""
    is_own = np.isin(variant.design.names, variant.own)
    for threshold in thresholds(variant.item, variant.design):
        involved = (threshold.intercept != 0) | (threshold.slope != 0)
        if is_own[involved].any():
            difficulty = threshold.difficulty(values)
            se = None
            if difficulty is not None:
                gradient = threshold.gradient(values)[involved]
                se = root(gradient @ covariance[np.ix_(involved, involved)] @ gradient)
            yield f"b{threshold.suffix}", difficulty, se


def profiles_table(compiled: Compiled, parameters: Floats) -> pl.DataFrame:
    lattice, classes, groups = compiled.lattice, compiled.description.classes, reported_groups(compiled)
    profiles = np.flatnonzero(np.tile(lattice.admissible, classes))
    latent = pl.Series("class", profiles // lattice.size + 1)
    labels = profile_labels(lattice, profiles) if lattice.shape else latent.cast(pl.String).alias("profile")
    priors = compiled.priors(parameters)
    table = pl.concat(
        pl.DataFrame(
            {"group": name, "profile": labels, "probability": priors[row, profiles], "class": latent}
        )
        for name, row in groups.items()
    )
    return table if classes > 1 else table.drop("class")


def profiles_with_errors(compiled: Compiled, parameters: Floats, variances: Floats | None) -> pl.DataFrame:
    """`variances` are laid out as the priors are."""
    table = profiles_table(compiled, parameters)
    if variances is None:
        return table.with_columns(se=pl.lit(None, pl.Float64))
    profiles = np.flatnonzero(np.tile(compiled.lattice.admissible, compiled.description.classes))
    groups = np.array(list(reported_groups(compiled).values()), dtype=np.intp)
    of_rows = variances[np.ix_(groups, profiles)]
    if not compiled.family.names:
        # The data fix only the total of the profiles that no item tells apart.
        equivalence = compiled.equivalence[profiles]
        of_rows[:, np.bincount(equivalence)[equivalence] > 1] = np.nan
    errors = np.sqrt(np.where(of_rows > 0, of_rows, np.nan))
    return table.with_columns(se=pl.Series(errors.ravel(), nan_to_null=True))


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
    """The structure's parameters, and after them the tetrachoric correlations."""
    rows: list[tuple[object, ...]] = []
    classes = compiled.description.classes
    for group, label in enumerate(compiled.description.group_names):
        named = []
        for latent in range(classes):
            if classes > 1:
                named.append(("proportion", compiled.proportions(group).start + latent, latent + 1))
            first = compiled.distribution(group, latent).start
            named += [(name, place, latent + 1) for place, name in enumerate(compiled.family.names, first)]
        places = [place for _, place, _ in named]
        variances = errors.of_places(places) if errors and places else np.zeros(len(places))
        rows += [
            (label, name, parameters[place], root(variance), latent)
            for (name, place, latent), variance in zip(named, variances, strict=True)
        ]
    rows += _tetrachoric_rows(compiled, parameters, errors)
    schema = {"group": pl.String, "parameter": pl.String, "estimate": pl.Float64, "se": pl.Float64}
    table = pl.DataFrame(rows, schema | {"class": pl.Int64}, orient="row")
    return table if classes > 1 else table.drop("class")


def _tetrachoric_rows(
    compiled: Compiled, parameters: Floats, errors: Errors | None
) -> list[tuple[object, ...]]:
    description = compiled.description
    if description.continuous or description.shape.count(2) < 2:
        return []
    skills = SkillPairs(compiled, compiled.priors(parameters)[:-1])
    correlations = skills.fourfold.correlations()
    variances = tetrachoric_variances(errors.covariance, skills) if errors else np.zeros(correlations.shape)
    labels = description.group_names
    return [
        (
            labels[group],
            skills.names[pair],
            None if np.isnan(correlation) else correlation,
            root(variances.item(group, latent, pair)),
            latent + 1,
        )
        for (group, latent, pair), correlation in np.ndenumerate(correlations)
    ]
