"""Published item parameters, put under the names and on the scales of a model's own."""

import re
from itertools import accumulate

import numpy as np
import polars as pl

from gdmkit.base.errors import InputError
from gdmkit.base.problems import Problems, listing
from gdmkit.base.words import fold
from gdmkit.commands.building.table import Published, Row
from gdmkit.design.description import Description, Item, Values
from gdmkit.design.item_design import ItemDesign, build_design, design_key
from gdmkit.design.lattice import Lattice
from gdmkit.design.models import MODELS, main_effects

_BY_SCORE = re.compile(r"(?:intercept|probability|difficulty)_(\d{1,3})", re.ASCII)
_NUMBER = re.compile(r"[1-9]\d?", re.ASCII)


def q_from_slopes(published: Published, model: str) -> pl.DataFrame | None:
    """The Q-matrix that a table with a column for each skill's slope implies."""
    if MODELS[model].terms is not main_effects or MODELS[model].slopes == "by_category":
        return None
    slopes = [name for name in published.columns if name.startswith("slope_")]
    if not slopes or (MODELS[model].family == "irt" and slopes in (["slope_theta"], ["slope_1"])):
        return None
    needs = {
        name.removeprefix("slope_"): {row.item for row, values in published.rows.items() if values.get(name)}
        for name in slopes
    }
    if all(map(_NUMBER.fullmatch, needs)):
        needs = {f"skill_{k}": needs.get(str(k), set()) for k in range(1, max(map(int, needs)) + 1)}
    columns = {skill: [int(item in items) for item in published.items] for skill, items in needs.items()}
    return pl.DataFrame({"item": published.items} | columns)


def outline(published: Published, item: str, declared: int) -> tuple[int, list[int]]:
    """An item's number of categories and its unused scores, from the scores that have an intercept."""
    values = published.rows.get(Row(item, 0, None), {})
    scores = {int(match[1]) for match in map(_BY_SCORE.fullmatch, values) if match}
    if published.unused is not None and "lowest_used" not in values:
        # The first intercept is that of the second score that anybody had.
        unused = published.unused.get(item, [])
        categories = max(max([1, *scores, *unused]) + 1, declared)
        lowest = min(set(range(categories + 1)) - set(unused))
        return categories, [
            x for x in range(categories) if x not in ({lowest, *scores} if scores else {0, 1})
        ]
    if min(scores, default=1) > 1 and "lowest_used" not in values:
        raise InputError(
            f"{published.origin}: the parameters of item {item!r} start at the score {min(scores)}, and do "
            "not say which lower score they compare it with. Give that score as a parameter lowest_used."
        )
    used = {int(values.get("lowest_used", 0)), *scores} if scores else {0, 1}
    categories = max(max(used) + 1, declared)
    return categories, [score for score in range(categories) if score not in used]


def completed(published: Published, bare: Description) -> list[Item]:
    """The items of a description, with their parameters."""
    lattice = Lattice(bare)
    problems = Problems()
    items = []
    designs: dict[object, ItemDesign] = {}
    for item in bare.items:
        if (key := design_key(item)) not in designs:
            designs[key] = build_design(item, bare, lattice)
        try:
            items.append(_completed(published, item, designs[key], bare.skill_names))
        except InputError as error:
            problems.add(f"{published.origin}: item {item.name!r} ({item.model}) {error}")
    problems.refuse()
    return items


def _completed(published: Published, item: Item, design: ItemDesign, skills: list[str]) -> Item:
    def of(group: str | None) -> list[Values]:
        rows = (Row(item.name, latent, group) for latent in range(published.classes))
        return [published.rows.get(row, {}) for row in rows]

    common = [_converted(values, item, design, skills) for values in of(None)]
    by_group = {}
    for group in sorted(published.groups):
        if any(of(group)):
            merged = (shared | freed for shared, freed in zip(of(None), of(group), strict=True))
            in_group = [_converted(values, item, design, skills) for values in merged]
            pairs = list(zip(in_group, common, strict=True))
            names = [name for name in design.names if any(a[name] != b[name] for a, b in pairs)]
            by_group[group] = [{name: values[name] for name in names} for values in in_group]
    return item.model_copy(update={"parameters": common, "by_group": by_group})


def _converted(given: Values, item: Item, design: ItemDesign, skills: list[str]) -> Values:
    if given and all(name.startswith("p(") for name in given):
        return _from_probabilities(given, design)
    known = {_canonical(name, skills, design): name for name in design.names}
    values: Values = {}
    for name, value in given.items():
        if name == "lowest_used":
            continue
        if (usual := known.get(_canonical(name, skills, design), name)) in values:
            raise InputError(f"has {usual} twice, under two names. Keep one.")
        values[usual] = value
    slopes = [name for name in design.names if name.startswith("slope_")]
    if design.model.slopes == "unit":
        values = dict.fromkeys(slopes, 1.0) | values
        if any(values[name] != 1 for name in slopes):
            raise InputError("has a slope other than 1. Use --model 2pl or gpcm.")
    if any(name.startswith("difficulty") for name in values):
        if design.model.family != "irt" or len(slopes) != 1 or item.unused:
            raise InputError("has difficulties, which suit an IRT item of one trait. Give intercepts.")
        values = _from_difficulties(values, design, values.get(slopes[0], 1) * item.q[design.skills[0]])
    if "probability_0" in values and abs(sum(values.values()) - 1) < 0.02:
        total = sum(values.values())
        values = {name: value / total for name, value in values.items() if name != "probability_0"}
    # Papers print a zero for a term that an item lacks, and a blank for an interaction that was dropped.
    lacking = [name for name in design.names if name not in values and not name.startswith("interaction_")]
    extra = [name for name, value in values.items() if value and name not in design.names]
    if "guess" in extra and design.model.family == "irt":
        raise InputError(f"has the lower asymptote g = {values['guess']:g}, which its model lacks.")
    if extra or lacking:
        raise InputError(
            f"{'has' if extra else 'lacks'} {listing(extra or lacking)}, but its Q row calls for "
            f"{listing(design.names, 16)}. Check --model, --q and --hierarchy."
        )
    return {name: values.get(name, 0.0) for name in design.names}


def _canonical(name: str, skills: list[str], design: ItemDesign) -> tuple[str, ...]:
    """What is the same for every spelling of a parameter: a skill by name or number, and in any order."""
    kind, _, rest = name.partition("_")
    kind = kind.lower()
    if kind in ("intercept", "probability", "difficulty"):
        return (kind,) if design.categories == 2 and rest in ("", "1") else (kind, rest)
    if name == "slope" and len(design.skills) == 1:
        rest = skills[design.skills[0]]
    if name in design.names and kind != "interaction":
        return kind, fold(rest)
    parts = rest.split(":") if kind == "interaction" else [rest]
    if not any(map(_NUMBER.fullmatch, skills)):
        parts = [skills[int(p) - 1] if _NUMBER.fullmatch(p) and int(p) <= len(skills) else p for p in parts]
    return kind, *sorted(map(fold, parts))


def _from_difficulties(values: Values, design: ItemDesign, slope: float) -> Values:
    """Each step's logit is slope × (trait − difficulty)."""
    intercepts = [name for name in design.names if name.startswith("intercept")]
    steps = [name.replace("intercept", "difficulty") for name in intercepts]
    steps = ["difficulty_1"] if steps == ["difficulty"] and "difficulty_1" in values else steps
    if not all(step in values for step in steps) or any(name in values for name in intercepts):
        raise InputError(f"needs either the difficulties {listing(steps)} or intercepts.")
    sums = accumulate(-slope * values[step] for step in steps)
    return {name: values[name] for name in values if name not in steps} | dict(
        zip(intercepts, sums, strict=True)
    )


def _from_probabilities(given: Values, design: ItemDesign) -> Values:
    """The parameters that give a success probability `P(01)` for each pattern of the item's skills."""
    names = [f"p({''.join(map(str, levels))})" for levels in design.levels[design.allowed]]
    if given.keys() != set(names) or design.categories > 2 or not all(0 <= p <= 1 for p in given.values()):
        raise InputError(f"needs two scores, and probabilities from 0 to 1 for {listing(names)}.")
    chances = np.array([[1 - given[name], given[name]] for name in names])
    predictors = design.link.invert(chances)
    inside = design.link.invert(chances.clip(1e-7, 1 - 1e-7))
    predictors = np.where(np.isfinite(predictors), predictors, inside)
    cells = design.cell[design.allowed]
    regressors = design.regressors[cells].reshape(predictors.size, -1)
    target = (predictors - design.constant[cells]).ravel()
    values = np.linalg.lstsq(regressors, target)[0].astype(float)
    # To first order, by how much each fitted probability of success misses the one given.
    slopes = design.link.probabilities(inside, 2)[:, 1:] * design.link.jacobian(inside, 2)[:, 1]
    misses = (slopes * (regressors @ values - target).reshape(predictors.shape)).sum(axis=1)
    if np.abs(misses).max() > 0.011:
        raise InputError("has probabilities that this model cannot give. Use --model gdina.")
    return dict(zip(design.names, design.scales.reported(values).tolist(), strict=True))
