"""What a form of one trait makes of each total of points, and how much it tells at each value of θ."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from gdmkit.base import engine
from gdmkit.base.findings import Finding, note
from gdmkit.base.tables import CONVERSION, INFORMATION
from gdmkit.design.compiled import Compiled
from gdmkit.design.description import Description
from gdmkit.design.examinee_columns import ResultColumns
from gdmkit.design.models import MODELS
from gdmkit.design.scoring import engine_scorer

_POINTS_A_UNIT = 10


def has_one_trait(description: Description) -> bool:
    return description.continuous and len(description.skills) == 1


def _common_slots(form: Compiled) -> list[int]:
    return [number for number, slot in enumerate(form.slots) if slot.variant.group is None]


def _points_suffice(description: Description) -> bool:
    """Whether all patterns with one total have one estimate, as under the Rasch family."""
    items = description.items
    unit_slopes = all(
        MODELS[item.model].slopes == "unit" and not (item.terms or item.steps) for item in items
    )
    return unit_slopes and description.classes == 1 and len({tuple(item.q) for item in items}) == 1


def conversion_table(form: Compiled) -> pl.DataFrame | None:
    """For each total, θ is its posterior mean in the pooled population (Lord and Wingersky, 1984). Where the
    total decides the estimate, it is the model's own estimator."""
    description = form.description
    if not has_one_trait(description):
        return None
    scorer = engine_scorer(form, form.parameters)
    slots = _common_slots(form)
    pooled = len(description.groups)
    by_estimator = description.estimator in ("map", "mle", "wle") and _points_suffice(description)
    columns = ResultColumns(description)
    highest = np.array([form.slots[slot].variant.item.categories - 1 for slot in slots])
    trait = description.skill_names[0]
    scale = description.scale
    rows = []
    for points, (proportion, theta, se) in enumerate(scorer.given_points(slots, pooled)):
        if by_estimator:
            pattern = (points - highest.cumsum() + highest).clip(0, highest).astype(np.uint8).tobytes()
            row = columns.of_one(*scorer.one(pooled, slots, pattern))
            names = ("estimate", "se", "scale_score", "scale_se", "performance")
            rows.append((points, *(row.get(f"{trait}_{name}") for name in names), proportion))
        else:
            score, level = _scaled(scorer, description, theta)
            rows.append((points, theta, se, score, scale.sd * se if scale else None, level, proportion))
    return pl.DataFrame(rows, CONVERSION.schema, orient="row").fill_nan(None)


def _scaled(
    scorer: engine.CoreScorer, description: Description, theta: float
) -> tuple[int | None, str | None]:
    score, level = scorer.scaled(theta) or (np.nan, None)
    if description.scale is None or level is None:
        return None, None
    names = description.scale.level_names
    return int(score), names[level] if names else None


def information_table(form: Compiled) -> pl.DataFrame | None:
    """Fisher's information I = Σ P'²/P over the items and their scores, and the error 1/√I. A mixture has no
    one curve, and a user's design none between the points of the grid."""
    description = form.description
    if not has_one_trait(description) or not description.has_curves:
        return None
    grid = description.skills[0].levels
    # In tenths, or on a grid in other units in another power of ten.
    density = _POINTS_A_UNIT / 10 ** np.round(np.log10((grid[-1] - grid[0]) / 12))
    thetas = (
        np.arange(np.ceil(grid[0] * density), np.floor(grid[-1] * density) + 1) / density + 0.0
    ).tolist()
    scorer = engine_scorer(form, form.parameters)
    curves = scorer.test_curves(_common_slots(form), thetas)
    rows = [
        (theta, _scaled(scorer, description, theta)[0], told, told**-0.5 if told else None, points)
        for theta, (told, points) in zip(thetas, curves, strict=True)
    ]
    return pl.DataFrame(rows, INFORMATION.schema, orient="row")


def conversion_findings(description: Description) -> Iterator[Finding]:
    """Where the table does not hold the scale scores that examinees get."""
    if not (has_one_trait(description) and description.scale):
        return
    if description.estimator != "summed" and not _points_suffice(description):
        yield note(
            "conversion_differs",
            f"The conversion table goes by the points alone, but the estimator {description.estimator} goes "
            "by the whole pattern, so an examinee's scale score may differ from it. --estimator summed "
            "scores by the table.",
        )
    uses_prior = description.estimator not in ("mle", "wle")
    if uses_prior and description.rule.scoring_prior == "covariates":
        yield note(
            "conversion_differs",
            "The conversion table takes everybody together, but each examinee is scored with their own "
            "covariates (--scoring-prior covariates).",
        )
    own_priors = uses_prior and len(description.groups) > 1 and description.rule.scoring_prior == "group"
    if own_priors or any(item.by_group for item in description.items):
        yield note(
            "conversion_differs",
            "The conversion table takes all the groups together, but each is scored with its own "
            + ("prior. --scoring-prior pooled scores them alike." if own_priors else "item parameters."),
        )
