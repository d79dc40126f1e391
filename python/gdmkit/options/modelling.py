"""The options that say which model is meant, and what constrains it."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal

from gdmkit.options.declaration import Option, Options
from gdmkit.options.values import (
    LevelScores,
    ModelObject,
    Names,
    Place,
    Tables,
    Tabular,
    by_skill_levels,
    comma_separated,
    folded,
    folded_values,
    freed_items,
    listed,
    mean_and_sd,
)

if TYPE_CHECKING:
    from gdmkit.design.description import (
        Fixed,
        Freed,
        GuessPrior,
        Levels,
        ModelName,
        Number,
        Polytomous,
        Projection,
        Selector,
        Structure,
    )

_HEADING = "The model"


class QMatrixOption(Options, kw_only=False):
    heading = _HEADING

    q: Option[Tabular, Any] = Option(
        "FILE", "The Q-matrix: item names, then a column for each skill.", file="read"
    )


class MeaningOptions(Options):
    """What the parameters mean."""

    heading = _HEADING

    model: Option[str, "ModelName | None"] = Option(
        "NAME",
        "gdm (default), gdm-nominal, rasch, pcm, 2pl, gpcm, 3pl, grm, facets, lca, "
        "dina, dino, gdina, lcdm, llm, acdm or rrum.",
        parse=folded,
    )
    polytomous: Option[str, "Polytomous | None"] = Option(
        "NAME",
        "The model of items with more than two scores: gpcm, pcm, grm, gdm, or sequential for steps that "
        "each follow --model.",
        parse=folded,
    )
    skill_columns: Option[Names, list[str]] = Option(
        "NAMES", "The columns of Q that are skills.", default=[], parse=listed, flag=False
    )
    item_models: Option[Mapping[str, str], "dict[str, ModelName]"] = Option(
        "TABLE", "By item, a model of its own.", default={}, parse=folded_values, flag=False
    )
    designs: Option[Mapping[str, Any], dict[str, Any]] = Option(
        "TABLE", "By item, a design of your own.", default={}, flag=False
    )
    levels: Option[LevelScores | Mapping[str, LevelScores], "dict[str, Levels]"] = Option(
        "SCORES",
        "Every skill's level scores: a list -1,1 or a range -4:4:41.",
        default={},
        parse=by_skill_levels,
    )
    projection: Option[str, "Projection | None"] = Option(
        "NAME", "product (q·a, default) or min (min(q, a)).", parse=folded
    )
    hierarchy: Option[Names, list[str]] = Option(
        "'A>B'", "A is a prerequisite of B.", default=[], repeatable=True
    )


class PopulationOptions(Options):
    heading = _HEADING

    structure: Option[str, "Structure | None"] = Option(
        "NAME",
        "saturated (default), independent, loglinear, normal (default for IRT) or higher-order.",
        parse=folded,
    )
    classes: Option[int, int | None] = Option(
        "N",
        "The classes of lca, or the components of a mixture of any other model.",
        bounds={"ge": 1, "le": 1000},
    )
    reference_group: Option[str | int, str | None] = Option(
        "LABEL", "The group that fixes a scale (default: the first)."
    )


class CovariateOption(Options):
    heading = _HEADING

    covariate: Option[Names, list[str]] = Option(
        "COLUMN",
        "A predictor of the traits or skills, or a range first:last. Text is a factor.",
        default=[],
        parse=comma_separated,
        repeatable=True,
    )


class ConstraintOptions(Options):
    heading = "Constraints and linking"

    monotone: Option[bool, bool | None] = Option(
        None, "Mastering more never lowers an expected score (the default where skills are classified)."
    )
    fixed: Option[Tables, "list[Fixed]"] = Option(
        "TABLES", "Parameters held at a value.", default=[], parse=listed, flag=False
    )
    equal: Option[Tables, "list[Selector]"] = Option(
        "TABLES", "Sets of parameters that share one value.", default=[], parse=listed, flag=False
    )
    free: Option[str | Mapping[str, Any] | Iterable[str | Mapping[str, Any]], "list[Freed]"] = Option(
        "ITEM",
        "Give each group its own parameters for this item.",
        default=[],
        parse=freed_items,
        repeatable=True,
    )
    mean_slope: Option[float, "Number | None"] = Option(
        "VALUE", "Hold each skill's mean slope at this value."
    )
    mean_intercept: Option[float, "Number | None"] = Option("VALUE", "Hold the mean intercept at this value.")
    prior: Option[float, float] = Option(
        "STRENGTH",
        "Imagined responses a parameter; 1 keeps small samples off the bounds.",
        default=0.0,
        bounds={"ge": 0, "le": 1e6},
    )
    guess_prior: Option[str | Iterable[float], "GuessPrior | Literal['none'] | None"] = Option(
        "MEAN,SD",
        "The normal prior on the logit of a 3PL guess (default -1.4,0.5), or none.",
        parse=mean_and_sd,
    )
    equivalent_groups: Option[bool, bool] = Option(
        None, "Forms that share no item were given to one population.", default=False
    )
    anchor: Option[Place | ModelObject, Any] = Option(
        "MODEL", "Items that this model knows keep its parameters.", file="read"
    )
