"""Whether the skills say more than one score: a one-dimensional IRT fit, and how the measures go together."""

from collections.abc import Iterator
from itertools import combinations
from typing import Literal, NamedTuple

import numpy as np
import polars as pl

from gdmkit.base.engine import Floats
from gdmkit.base.errors import InputError
from gdmkit.commands.diagnostics.persons import BATCH
from gdmkit.commands.diagnostics.testing import UnavailableError
from gdmkit.data.cohort import Cohort, Sample, recast
from gdmkit.design.compiled import Compiled
from gdmkit.design.description import Constraints, Description, Freed, Item, ModelName, Rule, Skill
from gdmkit.design.scoring import engine_scorer
from gdmkit.estimation.checkpoint import Checkpoint
from gdmkit.estimation.linkage import refuse_unlinked
from gdmkit.estimation.orientation import oriented
from gdmkit.estimation.schedule import Estimate, SearchOptions, estimate
from gdmkit.measures.classification import row_weights
from gdmkit.measures.correlations import Comoments, standings

_GRID = np.linspace(-6, 6, 61).round(12).tolist()
_BINS = 61
_LOGITS, _ABILITIES = (-15.0, 15.0), (-4.5, 4.5)


class Axis(NamedTuple):
    """A measure, and the centres of its first and last bins."""

    name: str
    scale: Literal["logit", "mean"]
    first: float
    last: float

    @property
    def bin_width(self) -> float:
        return (self.last - self.first) / (_BINS - 1)


def _of_one_ability(item: Item, usual: ModelName) -> Item:
    """The item keeps its guessing, grades or steps, so that only the number of abilities is compared."""
    model = item.model if item.model in ("3pl", "grm") else "2pl" if item.steps else usual
    steps = item.steps and [[1.0]] * len(item.steps)
    return Item(
        name=item.name, model=model, categories=item.categories, unused=item.unused, q=[1], steps=steps
    )


def _one_dimensional(description: Description) -> Description:
    name, taken = "ability", {skill.lower() for skill in description.skill_names}
    while name in taken:
        name = f"irt_{name}"
    usual: ModelName = "2pl" if all(item.categories == 2 for item in description.items) else "gpcm"
    items = [_of_one_ability(item, usual) for item in description.items]
    models = {item.model for item in items}
    model = description.model if description.model in models else usual if usual in models else items[0].model
    free = [
        Freed(items=[item.name], groups=list(item.by_group)) for item in description.items if item.by_group
    ]
    return Description(
        format_version=description.format_version,
        gdmkit_version=description.gdmkit_version,
        model=model,
        skills=[Skill(name=name, levels=_GRID)],
        continuous=True,
        structure="normal",
        items=items,
        facets={facet: dict.fromkeys(levels, 0.0) for facet, levels in description.facets.items()},
        ratings=description.ratings,
        groups=[group.model_copy(update={"classes": []}) for group in description.groups],
        constraints=Constraints(
            free=free,
            prior=description.constraints.prior,
            guess_prior=description.constraints.guess_prior,
            reference_group=description.reference_group,
        ),
        rule=Rule(),
    )


def fit_ability(cohort: Cohort) -> tuple[Cohort, Estimate]:
    """The same examinees and groups under a fitted 2PL or generalised partial credit model."""
    description = cohort.compiled.description
    if description.continuous and len(description.skills) == 1 and description.classes == 1:
        raise UnavailableError("The model is itself a one-dimensional IRT model.")
    draft = recast(cohort, Compiled(_one_dimensional(description)))
    if cohort.census.examinees <= draft.compiled.free_parameters:
        raise UnavailableError("There are fewer examinees than an IRT model of these items has parameters.")
    try:
        refuse_unlinked(draft)
    except InputError as error:
        raise UnavailableError(f"An IRT model cannot be fitted to these responses. {error}") from None
    fitted = estimate(draft, SearchOptions(), Checkpoint())
    return recast(
        cohort, Compiled(draft.compiled.described(oriented(draft.compiled, fitted.parameters)))
    ), fitted


def axes_of(description: Description) -> list[Axis]:
    def axis(skill: Skill) -> Axis:
        if len(skill.levels) == 2:
            return Axis(skill.name, "logit", *_LOGITS)
        return Axis(
            skill.name,
            "mean",
            *(_ABILITIES if skill.levels == _GRID else (skill.levels[0], skill.levels[-1])),
        )

    return list(map(axis, description.skills))


def _measured(samples: list[Sample], axes: list[Axis]) -> Iterator[tuple[Floats, Floats]]:
    """Batches of measures × examinees, with their weights."""
    first, logits = samples[0], np.array([axis.scale == "logit" for axis in axes])
    scorers = [
        engine_scorer(sample.compiled, sample.compiled.parameters, estimates=False) for sample in samples
    ]
    for start in range(0, len(first.ids), BATCH):
        stop, parts = min(start + BATCH, len(first.ids)), []
        for sample, scorer in zip(samples, scorers, strict=True):
            numbers = scorer.rows(sample.responses, (start, stop))[1]
            parts.append(numbers[3 : 3 + 3 * len(sample.compiled.description.skills) : 3])
        values = standings(np.vstack(parts), logits)
        weights = row_weights(first, slice(start, stop))
        answered = ~np.isnan(values[0])
        yield values[:, answered], weights[answered]


def relate(samples: list[Sample], axes: list[Axis]) -> tuple[pl.DataFrame, pl.DataFrame]:
    """skill_correlations.csv and skill_bins.csv, from the same examinees under one model or two."""
    pairs = np.array(list(combinations(range(len(axes)), 2)), dtype=np.intp).reshape(-1, 2)
    comoments = Comoments(len(axes))
    bins = np.zeros((len(pairs), _BINS**2))
    firsts, widths = np.array([(axis.first, axis.bin_width) for axis in axes]).reshape(-1, 2).T
    for values, weights in _measured(samples, axes) if len(pairs) else ():
        comoments.add(values, weights)
        places = np.rint((values - firsts[:, None]) / widths[:, None]).clip(0, _BINS - 1).astype(np.intp)
        for counts, (x, y) in zip(bins, pairs, strict=True):
            counts += np.bincount(places[x] * _BINS + places[y], weights, _BINS**2)
    correlations = comoments.correlations()[*pairs.T]
    names = pl.Series([axis.name for axis in axes], dtype=pl.String)
    named = pl.DataFrame({"x": names.gather(pairs[:, 0]), "y": names.gather(pairs[:, 1])})
    pair, cell = np.nonzero(bins)
    x, y = (firsts[pairs[pair]] + widths[pairs[pair]] * np.column_stack(np.divmod(cell, _BINS))).round(
        9
    ).T + 0.0
    return (
        named.with_columns(correlation=pl.Series(correlations, nan_to_null=True)),
        named[pair].with_columns(x_value=x, y_value=y, examinees=bins[pair, cell]),
    )
