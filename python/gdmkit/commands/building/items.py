"""Published item parameters, put under the names and on the scales of a model's own."""

import re
from collections.abc import Callable

import numpy as np
import polars as pl

from gdmkit.base.errors import InputError
from gdmkit.base.findings import announce, look
from gdmkit.base.problems import Problems, listing
from gdmkit.base.words import fold
from gdmkit.commands.building.table import Published, Row
from gdmkit.design.description import Description, Item, Values
from gdmkit.design.difficulties import Threshold, thresholds
from gdmkit.design.item_design import ItemDesign, build_design, design_key
from gdmkit.design.lattice import Lattice
from gdmkit.design.layouts import step_items
from gdmkit.design.models import MODELS, main_effects

_NUMBER = re.compile(r"[1-9]\d?", re.ASCII)
_ROUNDING = 0.011
"""How far rounding to two decimals can move a difference of two published values."""


def q_from_slopes(published: Published, model: str, sequential: bool) -> pl.DataFrame | None:
    """The Q-matrix that a table with a column for each skill's slope implies."""
    if sequential or MODELS[model].terms is not main_effects or MODELS[model].slopes == "by_category":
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


def completed(published: Published, bare: Description) -> list[Item]:
    """The items of a description, with their parameters."""
    lattice = Lattice(bare)
    problems = Problems()
    designs: dict[object, ItemDesign] = {}

    def design_of(item: Item) -> ItemDesign:
        if (key := design_key(item)) not in designs:
            designs[key] = build_design(item, bare, lattice)
        return designs[key]

    items = []
    contradicted = []
    for item in bare.items:
        design = design_of(item)
        try:
            given = _given(published, item.name)
            by_group = {
                group: [_of_item(values, item, design_of, bare.skill_names) for values in of_classes]
                for group, of_classes in given.items()
            }
        except InputError as error:
            problems.add(f"{published.origin}: item {item.name!r} ({item.model}) {error}")
            continue
        items.append(_with_parameters(item, by_group))
        pairs = (pair for group in given for pair in zip(given[group], by_group[group], strict=True))
        if not all(_difficulties_agree(*pair, item, design) for pair in pairs):
            contradicted.append(item.name)
    problems.refuse()
    if contradicted:
        text = (
            f"In {published.origin} the difficulties of {listing(contradicted)} are not those of their "
            "intercepts and slopes, which were used. Check --model. For the difficulties to count, remove "
            "the intercepts."
        )
        announce([look("difficulties_disagree", text, contradicted)])
    return items


def _given(published: Published, item: str) -> dict[str | None, list[Values]]:
    """An item's values in each latent class: the common ones, and those of each group that has its own."""

    def of(group: str | None) -> list[Values]:
        return [published.rows.get(Row(item, latent, group), {}) for latent in range(published.classes)]

    given: dict[str | None, list[Values]] = {None: of(None)}
    for group in sorted(published.groups):
        if any(of(group)):
            given[group] = [shared | freed for shared, freed in zip(of(None), of(group), strict=True)]
    return given


def _with_parameters(item: Item, values: dict[str | None, list[Values]]) -> Item:
    common = values[None]
    by_group = {}
    for group, in_group in values.items():
        if group is not None:
            pairs = list(zip(in_group, common, strict=True))
            names = [name for name in common[0] if any(a[name] != b[name] for a, b in pairs)]
            by_group[group] = [{name: of_class[name] for name in names} for of_class in in_group]
    return item.model_copy(update={"parameters": common, "by_group": by_group})


def _of_item(given: Values, item: Item, design_of: Callable[[Item], ItemDesign], skills: list[str]) -> Values:
    """A sequential item's names end in their step. A slope that has none is common to the steps."""
    if not item.steps:
        return _converted(given, item, design_of(item), skills)
    steps = step_items(item)
    by_step: dict[int, Values] = {x: {} for x in steps}
    for name, value in given.items():
        stem, _, step = name.rpartition("_")
        # In a1, as mirt writes a common slope, the number is the trait's.
        common = name == "slope_1" and "slope_2" not in given and len(steps) > 1
        if _NUMBER.fullmatch(step) and int(step) in steps and not common:
            by_step[int(step)][stem] = value
        elif name.partition("_")[0] == "slope":
            by_step = {x: {name: value} | values for x, values in by_step.items()}
        elif value:
            raise InputError(
                f"has {name}, but is sequential, with the steps {listing(list(map(str, steps)))}."
            )
    converted: Values = {}
    for x, step_item in steps.items():
        try:
            of_step = _converted(by_step[x], step_item, design_of(step_item), skills)
        except InputError as error:
            raise InputError(f"at step {x} {error}") from None
        converted |= {f"{name}_{x}": value for name, value in of_step.items()}
    return converted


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
        values = _without_difficulties(values, item, design)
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


def _given_difficulty(values: Values, threshold: Threshold) -> float | None:
    return values.get(
        f"difficulty{threshold.suffix}", None if threshold.suffix else values.get("difficulty_1")
    )


def _without_difficulties(values: Values, item: Item, design: ItemDesign) -> Values:
    """Each logit is slope × (trait − difficulty). Where the intercepts are given too, they count."""
    intercepts = [design.names[at] for at in design.intercepts]
    others = {name: value for name, value in values.items() if not name.startswith("difficulty")}
    if intercepts and all(name in values for name in intercepts):
        return others
    logits = thresholds(item, design)
    if not logits:
        raise InputError("has difficulties, which suit an IRT item of one trait. Give intercepts.")
    difficulties = [value for logit in logits if (value := _given_difficulty(values, logit)) is not None]
    if not len(logits) == len(difficulties) == len(values) - len(others) or others.keys() & intercepts:
        names = [f"difficulty{logit.suffix}" for logit in logits]
        raise InputError(f"needs either the difficulties {listing(names)} or intercepts.")
    known = np.array([others.get(name, 1.0) for name in design.names])
    wanted = [-(logit.slope @ known) * value for logit, value in zip(logits, difficulties, strict=True)]
    solution = np.linalg.solve([logit.intercept[design.intercepts] for logit in logits], wanted)
    return others | dict(zip(intercepts, solution.tolist(), strict=True))


def _difficulties_agree(given: Values, converted: Values, item: Item, design: ItemDesign) -> bool:
    values = np.array([converted[name] for name in design.names])
    for logit in thresholds(item, design):
        if (difficulty := _given_difficulty(given, logit)) is not None:
            slope = logit.slope @ values
            if abs(logit.intercept @ values + slope * difficulty) > _ROUNDING * (
                1 + abs(slope) + abs(difficulty)
            ):
                return False
    return True


def _from_probabilities(given: Values, design: ItemDesign) -> Values:
    """The parameters that give a success probability `P(01)` for each pattern of the item's skills."""
    names = [f"p({''.join(map(str, levels))})" for levels in design.levels[design.allowed]]
    if design.model.guesses:
        raise InputError("has probabilities, which do not tell its guess. Give its parameters.")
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
