"""The description of a model, which `model.json` holds. Without its estimates it describes a fit to make."""

from collections import Counter
from collections.abc import Iterable
from itertools import pairwise
from math import prod
from typing import Annotated, Final, Literal, Self

from pydantic import AfterValidator, ConfigDict, Field, model_validator

from gdmkit.base import limits
from gdmkit.base.findings import Finding
from gdmkit.base.records import Record
from gdmkit.design.coding import Coding
from gdmkit.design.known_form import KnownForm
from gdmkit.design.regression import RegressionDesign
from gdmkit.design.scales import Scale

ModelName = Literal[
    "gdm",
    "gdm-nominal",
    "rasch",
    "pcm",
    "2pl",
    "gpcm",
    "3pl",
    "grm",
    "facets",
    "lca",
    "dina",
    "dino",
    "gdina",
    "lcdm",
    "llm",
    "acdm",
    "rrum",
]
Polytomous = Literal["gpcm", "pcm", "grm", "gdm", "sequential"]
Structure = Literal["saturated", "independent", "loglinear", "normal", "higher-order"]
Projection = Literal["product", "min"]
RuleName = Literal["map", "marginal", "mle"]
EstimatorName = Literal["eap", "map", "mle", "wle", "summed"]
ScoringPrior = Literal["group", "pooled", "covariates"]

FORMAT_VERSION: Final = 2
PROFILES = 2**20
MIN_UNIT = 10
ALL = "all"
"""The label of all the examinees together, and of the one group of a fit without groups."""

Number = Annotated[float, Field(ge=-1e6, le=1e6)]
Probability = Annotated[float, Field(ge=0, le=1)]
Cutoff = Annotated[float, Field(gt=0, lt=1)]
Values = dict[str, Number]
GuessPrior = tuple[Annotated[float, Field(ge=-15, le=15)], Annotated[float, Field(ge=1e-3, le=1e3)]]
"""The mean and the SD of a normal prior on the logit of a 3PL item's guess."""
GUESS_PRIOR: Final = (-1.4, 0.5)


def _rising(scores: list[float]) -> list[float]:
    if len(scores) < 2 or any(a >= b for a, b in pairwise(scores)):
        raise ValueError("a skill needs two or more level scores, each higher than the last")
    return scores


Levels = Annotated[list[Number], AfterValidator(_rising)]


class Skill(Record):
    name: str
    levels: Levels = Field(description="The score of each level.")


class ItemErrors(Record):
    """The error of an item's calibration, on the scales of items.csv."""

    parameters: list[str]
    covariance: list[list[float]] = Field(description="Of those parameters.")
    common: list[list[float]] = Field(
        description="For each of them, its loadings on the errors that items share; those left out are 0. "
        "The sum of two parameters' products of loadings is their covariance, if they are of different items."
    )

    @model_validator(mode="after")
    def _shapes_agree(self) -> Self:
        sizes = {len(self.covariance), len(self.common), *map(len, self.covariance)}
        _require(sizes == {len(self.parameters)}, "`errors` needs a row and a column for each parameter")
        return self


class Item(Record):
    name: str
    model: ModelName
    categories: int = Field(ge=2, le=limits.CATEGORIES)
    unused: list[int] = Field(
        default=[], description="Scores that nobody had; they keep a floor probability."
    )
    q: list[Number] = Field(description="The Q-matrix row, in the order of `skills`.")
    steps: list[list[Number]] | None = Field(
        default=None,
        description="For a sequential item, the Q-matrix row of each step. Every step follows `model`, and "
        "`q` has their largest entries.",
    )
    terms: dict[str, list[Number]] | None = Field(
        default=None,
        description="A user's design: each term's value at each combination of the levels of the item's "
        "skills, the last skill varying fastest.",
    )
    anchored: bool = Field(default=False, description="The parameters were fixed at another model's.")
    unbounded: bool = Field(default=False, description="The constraint `monotone` leaves the item out.")
    examinees: int | None = Field(
        default=None, ge=0, description="The effective size of its calibration sample."
    )
    errors: ItemErrors | None = None
    parameters: list[Values] = Field(default=[], description="For each latent class, as in items.csv.")
    by_group: dict[str, list[Values]] = Field(
        default={}, description="For each latent class, the parameters that a group has to itself."
    )

    @property
    def used(self) -> list[int]:
        return [score for score in range(self.categories) if score not in self.unused]

    @property
    def distinct_rows(self) -> list[list[float]]:
        """Its Q row or, if its steps differ in theirs, each step's."""
        return self.steps if self.steps and any(row != self.q for row in self.steps) else [self.q]

    @model_validator(mode="after")
    def _steps_agree(self) -> Self:
        if self.steps is not None:
            _require(
                1 < len(self.steps) == self.categories - 1
                and {len(row) for row in self.steps} == {len(self.q)}
                and min([0.0, *(entry for row in self.steps for entry in row)]) == 0
                and self.q == [max(entries) for entries in zip(*self.steps, strict=True)],
                f"item {self.name!r} needs two or more `steps`, one for each score above 0, with entries "
                "from 0 of which `q` has the largest",
            )
        return self

    @model_validator(mode="after")
    def _some_scores_are_used(self) -> Self:
        if not set(self.unused) <= set(range(self.categories)) or self.categories - len(self.unused) < 2:
            raise ValueError(f"item {self.name!r} needs two or more used scores, all within its categories")
        return self


class Distribution(Record):
    proportion: Probability = Field(description="The latent class's share of the group.")
    probabilities: list[Probability] = Field(
        default=[], description="If saturated: of every profile, the last skill varying fastest."
    )
    parameters: Values = Field(default={}, description="Otherwise: as in structure.csv.")


class Group(Record):
    name: str
    share: Probability = Field(description="Its weight in the prior of an examinee of unknown group.")
    classes: list[Distribution] = []
    shrinkage: Probability = Field(
        default=0, description="The share of the pooled distribution in the prior that classifies the group."
    )


class Regression(RegressionDesign):
    """A latent regression. The model's `groups` hold the distributions averaged over the covariates."""

    distributions: dict[str, Distribution] = Field(
        default={}, description="By group, that of an examinee at the terms' centres."
    )


class Selector(Record):
    """Item parameters, by item (all, if none is named) and by name. A `*` in the name matches anything."""

    items: list[str] = []
    parameter: str = "*"


class Fixed(Selector):
    value: Number


class Freed(Selector):
    groups: list[str] = Field(default=[], description="By default, all but the reference group.")


class Constraints(Record):
    """What held the estimates. Scoring does not need it; diagnostics that refit do."""

    monotone: bool = False
    fixed: list[Fixed] = []
    equal: list[Selector] = []
    free: list[Freed] = []
    mean_slope: Number | None = None
    mean_intercept: Number | None = None
    prior: float = Field(default=0, ge=0, le=1e6)
    guess_prior: GuessPrior | None = None
    reference_group: str | None = None
    anchored_levels: dict[str, list[str]] = Field(
        default={}, description="By facet, the levels whose severities were fixed at another model's."
    )


class Rule(Record):
    method: RuleName = "map"
    cutoffs: dict[str, Cutoff] = Field(default={}, description="By skill; they need the marginal method.")
    indifference: float = Field(default=0, ge=0, lt=0.5)
    scoring_prior: ScoringPrior = "group"
    estimator: EstimatorName | None = Field(default=None, description="Of traits; null if none was named.")


class Gap(Record):
    """How far `wang` accuracy lay above the real hit rate, or `cui` consistency above the retest rate."""

    target: str
    index: Literal["accuracy", "consistency"]
    size: float | None = Field(default=None, ge=-1, le=1, description="Null if nothing can be said.")
    se: float = Field(default=0, ge=0, le=1)
    told: bool = Field(
        default=False, description="The data tell the corrected rate, and not only its interval."
    )


class Description(Record):
    """A gdmkit model: all that scoring needs."""

    model_config = ConfigDict(title="gdmkit model")

    format_version: Literal[2]
    gdmkit_version: str
    model: ModelName
    polytomous: Polytomous | None = None
    skills: list[Skill] = Field(max_length=20)
    continuous: bool = Field(default=False, description="The levels are a grid for continuous traits.")
    projection: Projection = "product"
    hierarchy: list[tuple[str, str]] = Field(default=[], description="Pairs of prerequisite and skill.")
    classes: int = Field(default=1, ge=1, le=1000)
    structure: Structure = "saturated"
    items: list[Item] = Field(min_length=1, max_length=limits.ITEMS)
    facets: dict[str, Values] = Field(default={}, description="The severity of each level of each facet.")
    ratings: list[str] = Field(
        default=[], max_length=limits.ITEMS, description="With facets: each `item|level|...` that was given."
    )
    groups: list[Group] = Field(min_length=1, max_length=limits.GROUPS)
    regression: Regression | None = None
    constraints: Constraints = Constraints()
    rule: Rule = Rule()
    scale: Scale | None = Field(default=None, description="On which the traits are reported.")
    coding: Coding = Coding()
    min_unit: int = Field(
        default=MIN_UNIT, ge=1, description="No figure is written about a group of fewer examinees."
    )
    calibration: KnownForm | None = Field(
        default=None, description="What `score` holds new responses against; null if none was recorded."
    )
    gaps: list[Gap] = Field(default=[], description="What the corrected indices subtract.")
    findings: list[Finding] | None = Field(
        default=None, description="What its calibration found about the model; null if none was recorded."
    )

    @property
    def skill_names(self) -> list[str]:
        return [skill.name for skill in self.skills]

    @property
    def group_names(self) -> list[str]:
        return [group.name for group in self.groups]

    @property
    def reference_group(self) -> str:
        return self.constraints.reference_group or self.groups[0].name

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of levels of each skill."""
        return tuple(len(skill.levels) for skill in self.skills)

    @property
    def columns(self) -> list[str]:
        """The response columns."""
        return self.ratings or [item.name for item in self.items]

    @property
    def estimator(self) -> EstimatorName | None:
        """The one that gives the traits' point estimates, if any are wanted."""
        return self.rule.estimator or ("eap" if self.scale else None)

    @property
    def conditional(self) -> bool:
        """Whether `groups` hold at the centres of a regression's terms, and the engine is to tilt them."""
        return self.regression is not None and not self.regression.distributions

    def prior_fault(self) -> str | None:
        """Why the model cannot have its scoring prior."""
        if self.rule.scoring_prior != "covariates":
            return None
        if self.regression is None:
            return "--scoring-prior covariates needs a model with covariates. Fit it with --covariate"
        if self.rule.method == "mle" and not self.continuous:
            return "--rule mle uses no prior, so --scoring-prior covariates cannot apply. Leave out one"
        if self.rule.estimator in ("map", "summed"):
            return f"--scoring-prior covariates cannot take --estimator {self.rule.estimator}. Use eap"
        return None

    @property
    def has_levels(self) -> bool:
        """Whether the traits have performance levels."""
        return bool(self.scale and self.scale.performance)

    @property
    def has_curves(self) -> bool:
        """Whether each item is one function of the traits, also between the points of the grid."""
        return self.continuous and self.classes == 1 and not any(item.terms for item in self.items)

    def estimator_fault(self) -> str | None:
        """Why the model cannot have its estimator."""
        name = self.rule.estimator
        if name and not self.continuous:
            return f"--estimator is for continuous traits, and this {self.model} model has none. Use --rule"
        if name == "summed" and len(self.skills) > 1:
            return (
                f"--estimator summed needs one dimension, and the model has {len(self.skills)}. Use eap, "
                "map, mle or wle"
            )
        if name in ("map", "mle", "wle") and not self.has_curves:
            return f"--estimator {name} cannot take a mixture, or a design of your own. Use eap or summed"
        return None

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        fault = self.estimator_fault()
        _require(fault is None, fault or "")
        _require(self.continuous or self.scale is None, "a `scale` needs continuous traits")
        skills, items = self.skill_names, [item.name for item in self.items]
        for kind, names in (("skill", skills), ("item", items), ("group", self.group_names)):
            _require(not _repeated(names), f"two {kind}s have the name {_repeated(names)}")
        _require(prod(self.shape) * self.classes <= PROFILES, f"there are more than {PROFILES:,} profiles")
        _require(all(len(item.q) == len(skills) for item in self.items), "a `q` needs an entry a skill")
        named = {name for pair in self.hierarchy for name in pair} | set(self.rule.cutoffs)
        _require(named <= set(skills), "the hierarchy or the rule names a skill that is not in `skills`")
        freed = {group for item in self.items for group in item.by_group}
        _require(freed <= set(self.group_names), "`by_group` names a group that is not in `groups`")
        _require(abs(sum(group.share for group in self.groups) - 1) < 1e-6, "the shares must sum to 1")
        if regression := self.regression:
            covariates = {covariate.name for covariate in regression.covariates}
            _require(
                self.classes == 1
                and regression.distributions.keys() == set(self.group_names)
                and covariates >= set(regression.columns)
                and all(len(term.coefficients) == len(skills) for term in regression.terms),
                "`regression` needs one class, a distribution for each group, and for each term one of its "
                "`covariates` and a coefficient for each skill",
            )
        _require(bool(self.ratings) == bool(self.facets), "`ratings` and `facets` go together")
        known = [set(items), *self.facets.values()]
        for rating in self.ratings:
            parts = rating.split("|")
            whole = len(parts) == len(known) and all(a in b for a, b in zip(parts, known, strict=True))
            _require(whole, f"the rating {rating!r} does not name an item and a level of each facet")
        return self


def _repeated(names: Iterable[str]) -> str:
    return ", ".join(repr(name) for name, count in Counter(names).items() if count > 1)


def _require(condition: bool, message: str) -> None:
    if not condition:
        raise ValueError(message)
