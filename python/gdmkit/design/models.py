"""The item models by name. Each is a link, and the terms of its linear predictor."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import combinations
from typing import Literal

import numpy as np

from gdmkit.base.engine import Floats
from gdmkit.design.description import Projection
from gdmkit.design.parameter_scales import (
    FACTOR,
    LOWER_ASYMPTOTE,
    PROBABILITY,
    PROBABILITY_AS_LOG,
    PROBABILITY_AS_LOGIT,
    ParameterScale,
)


@dataclass(frozen=True)
class RequiredSkills:
    """The skills that an item needs, at each combination of their levels."""

    names: list[str]
    q: Floats
    scores: Floats
    """Combinations × skills."""
    projection: Projection
    prerequisites: set[tuple[int, int]]


Terms = dict[str, Floats]
"""Each parameter's coefficient in the predictor, at each combination of levels."""

OFFSET = ""
"""The name of a term that has no parameter."""


def main_effects(required: RequiredSkills) -> Terms:
    projected = (
        np.minimum(required.q, required.scores)
        if required.projection == "min"
        else required.q * required.scores
    )
    return {f"slope_{name}": column for name, column in zip(required.names, projected.T, strict=True)}


def all_effects(required: RequiredSkills) -> Terms:
    skills = range(len(required.names))
    subsets = [subset for size in skills for subset in combinations(skills, size + 1)]
    # Under a hierarchy some terms coincide. Those that hold their own prerequisites come first, and stay.
    subsets.sort(key=lambda subset: any(b in subset and a not in subset for a, b in required.prerequisites))
    return {
        ("slope_" if len(subset) == 1 else "interaction_") + ":".join(required.names[k] for k in subset): (
            required.scores[:, subset].prod(axis=1)
        )
        for subset in subsets
    }


def _gate(able: Floats) -> Terms:
    return {"guess": 1 - able, "slip": -able, OFFSET: able}


def conjunctive(required: RequiredSkills) -> Terms:
    return _gate(required.scores.prod(axis=1))


def disjunctive(required: RequiredSkills) -> Terms:
    return _gate(1 - (1 - required.scores).prod(axis=1))


def penalties(required: RequiredSkills) -> Terms:
    lacking = {
        f"penalty_{name}": 1 - column for name, column in zip(required.names, required.scores.T, strict=True)
    }
    return {"baseline": np.ones(len(required.scores))} | lacking


@dataclass(frozen=True)
class ItemModel:
    terms: Callable[[RequiredSkills], Terms]
    link: str = "logit"
    """Its name in the engine, which alone knows one link from another."""
    family: Literal["gdm", "irt", "lca", "diagnostic"] = "diagnostic"
    polytomous: bool = False
    graded: bool = False
    """With more than two scores the predictors are cumulative logits."""
    guesses: bool = False
    """A second predictor is the logit of a lower asymptote."""
    intercept: bool = True
    slopes: Literal["free", "by_category", "unit"] = "free"
    scales: Mapping[str, ParameterScale] = field(default_factory=dict)
    """How each kind of parameter is reported, unless as the engine holds it and without limits."""
    meaning: str = (
        "The parameters are log odds. The intercept holds where every level score is 0, and a slope is the "
        "gain for one unit of its skill."
    )
    """What a report says of the parameters."""

    @property
    def takes_design(self) -> bool:
        """Whether a user's terms can stand in for its own."""
        return self.terms is main_effects and self.slopes != "unit" and self.family != "lca"


def _gate_model(terms: Callable[[RequiredSkills], Terms]) -> ItemModel:
    return ItemModel(
        terms,
        "identity",
        intercept=False,
        scales={"guess": PROBABILITY, "slip": PROBABILITY},
        meaning="Guess is the chance of success without what the item needs, and slip that of failure "
        "with it.",
    )


def _model_of_probabilities(terms: Callable[[RequiredSkills], Terms]) -> ItemModel:
    return ItemModel(
        terms,
        "identity",
        scales={"intercept": PROBABILITY},
        meaning="The parameters are probabilities. The intercept is the chance of success with none of the "
        "item's skills, and the others add to it.",
    )


MODELS = {
    "gdm": ItemModel(main_effects, family="gdm", polytomous=True),
    "gdm-nominal": ItemModel(main_effects, family="gdm", polytomous=True, slopes="by_category"),
    "rasch": ItemModel(main_effects, family="irt", slopes="unit"),
    "pcm": ItemModel(main_effects, family="irt", polytomous=True, slopes="unit"),
    "2pl": ItemModel(main_effects, family="irt"),
    "gpcm": ItemModel(main_effects, family="irt", polytomous=True),
    "3pl": ItemModel(
        main_effects,
        "guessing",
        family="irt",
        guesses=True,
        scales={"guess": LOWER_ASYMPTOTE},
        meaning="Guess is the chance of success far down the trait. The intercept and the slopes give the "
        "log odds of succeeding without it.",
    ),
    "grm": ItemModel(
        main_effects,
        family="irt",
        polytomous=True,
        graded=True,
        meaning="Each intercept of a graded item is the log odds of that score or a higher one where the "
        "trait is 0, and a slope is the gain for one unit of it.",
    ),
    "facets": ItemModel(main_effects, family="irt", polytomous=True, slopes="unit"),
    "lca": ItemModel(
        main_effects,
        family="lca",
        polytomous=True,
        scales={"probability": PROBABILITY_AS_LOGIT},
        meaning="The parameters are each class's chances of the scores above 0.",
    ),
    "dina": _gate_model(conjunctive),
    "dino": _gate_model(disjunctive),
    "gdina": _model_of_probabilities(all_effects),
    "lcdm": ItemModel(all_effects),
    "llm": ItemModel(main_effects),
    "acdm": _model_of_probabilities(main_effects),
    "rrum": ItemModel(
        penalties,
        "log",
        intercept=False,
        scales={"baseline": PROBABILITY_AS_LOG, "penalty": FACTOR},
        meaning="The baseline is the chance of success with all the item's skills. Each skill that is "
        "lacking multiplies it by its penalty.",
    ),
}
