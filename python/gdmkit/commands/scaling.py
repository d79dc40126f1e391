"""`scale`: a model that reports scale scores and performance levels. See docs/scales.md."""

from collections.abc import Iterator
from math import ceil

from gdmkit.base.errors import InputError
from gdmkit.base.findings import Finding, announce, look
from gdmkit.base.records import validated
from gdmkit.commands.model import Model, ModelLike, as_model
from gdmkit.design.compiled import Compiled
from gdmkit.design.description import Description
from gdmkit.design.model_file import write_model
from gdmkit.design.scales import Scale
from gdmkit.io.folder import replacing_file
from gdmkit.options.classifying import RuleOptions
from gdmkit.options.declaration import taking_model_and
from gdmkit.options.model_options import under_rule
from gdmkit.options.scaling import ScaleOptions


@taking_model_and(ScaleOptions)
def scale(model: ModelLike, given: ScaleOptions) -> Model:
    """The model with a reporting scale: scale score = `mean` + `sd` · θ, rounded and clipped to `range`.

    `performance` has each level's name and its least scale score, from the lowest upwards. `estimator` and
    `scoring_prior` default to the model's. Any earlier scale is replaced. `out` names a file to write.
    """
    loaded = as_model(model)
    description = loaded._compiled.description
    if not description.continuous:
        raise InputError(
            f"A scale needs a continuous trait, and this {description.model} model has none: it classifies. "
            "Fit an IRT model, such as --model 2pl."
        )
    if given.mean is None or given.sd is None:
        raise InputError("A scale needs --mean and --sd, as in --mean 500 --sd 100.")
    # Scale scores are whole, so a cut of 449.5 is one of 450.
    levels = [{"name": name, "cut": ceil(cut)} for name, cut in given.performance]
    values = {"mean": given.mean, "sd": given.sd, "range": given.range, "performance": levels}
    reporting = validated(Scale, values)
    _refuse_out_of_reach(reporting, description)
    rule = RuleOptions(estimator=given.estimator, scoring_prior=given.scoring_prior)
    description = under_rule(description, rule).model_copy(update={"scale": reporting})
    announce(_findings(reporting, description))
    if given.out is not None:
        with replacing_file(given.out, [loaded._path]) as new:
            write_model(description, new)
    return Model(Compiled(description))


def _refuse_out_of_reach(reporting: Scale, description: Description) -> None:
    """Nobody lies beyond the grid, so a cut or a range out there is in the wrong units."""
    low = reporting.mean + reporting.sd * min(skill.levels[0] for skill in description.skills)
    high = reporting.mean + reporting.sd * max(skill.levels[-1] for skill in description.skills)
    reach = f"under this --mean and --sd the model's examinees lie between {low:.0f} and {high:.0f}"
    if reporting.range:
        if reporting.range[1] <= low or reporting.range[0] >= high:
            raise InputError(f"--range would give everybody one score: {reach}. Give it in scale scores.")
        return
    for level in reporting.performance:
        if not low < level.cut < high:
            raise InputError(
                f"The cut {level.name}={level.cut} is off the scale: {reach}. Give it as a scale score."
            )


def _findings(reporting: Scale, description: Description) -> Iterator[Finding]:
    if description.estimator == "mle" and reporting.range is None:
        yield look(
            "unbounded_scale",
            "The mle of an extreme pattern, such as all answers right, is infinite, and will have no scale "
            "score. With --range it gets the end of the scale, and --estimator wle is always finite.",
        )
    uses_prior = description.estimator in ("eap", "map", "summed")
    if uses_prior and len(description.groups) > 1 and description.rule.scoring_prior == "group":
        yield look(
            "scores_by_group",
            f"The estimator {description.estimator} uses each group's prior, so the same answers earn "
            "another scale score in another group. --estimator wle or --scoring-prior pooled treats all "
            "alike.",
        )
