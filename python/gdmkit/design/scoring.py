"""What the engine needs in order to score under a model's rule and scale."""

from math import inf

import numpy as np

from gdmkit.base import engine
from gdmkit.base.engine import Floats
from gdmkit.base.errors import InputError
from gdmkit.design.compiled import Compiled
from gdmkit.design.description import Description
from gdmkit.design.scales import Scale

_LOBES = 10
"""Of the Lanczos kernel, on either side."""


def engine_rule(description: Description) -> engine.RuleArguments:
    rule = description.rule
    cutoffs = [rule.cutoffs.get(skill) for skill in description.skill_names]
    shrinkages = [1.0 if rule.scoring_prior == "pooled" else group.shrinkage for group in description.groups]
    if description.conditional and description.continuous:
        shrinkages = [0.0] * len(shrinkages)  # Only a normal distribution's mean is linear in the covariates.
    return engine.RuleArguments(rule.method, cutoffs, rule.indifference, description.continuous, shrinkages)


def thresholds(scale: Scale, grid: list[float]) -> list[engine.Threshold]:
    """For each cut, how to integrate from it upwards a smooth function that is known on the grid.

    Counting the points above a cut would move the cut by up to half a step. So the function is interpolated
    with a windowed sinc, and a point's weight is the share of its kernel that lies above the cut."""
    offsets = np.linspace(-_LOBES, _LOBES, 2000 * _LOBES + 1)
    kernel = np.sinc(offsets) * np.sinc(offsets / _LOBES)
    shares = (kernel.cumsum() - kernel / 2) / kernel.sum()
    points = np.arange(len(grid))
    ends = [grid[0] - _LOBES * (grid[1] - grid[0]), grid[-1] + _LOBES * (grid[-1] - grid[-2])]
    places = np.interp(scale.thresholds, [ends[0], *grid, ends[1]], [-_LOBES, *points, points[-1] + _LOBES])
    return [engine.Threshold(place, np.interp(points - place, offsets, shares).tolist()) for place in places]


def _engine_scale(description: Description) -> engine.ScaleArguments | None:
    if (scale := description.scale) is None:
        return None
    lowest, highest = scale.range or (-inf, inf)
    cuts = [level.cut for level in scale.performance]
    on_grids = [thresholds(scale, skill.levels) for skill in description.skills]
    return engine.ScaleArguments(scale.mean, scale.sd, lowest, highest, cuts, on_grids)


def engine_scorer(compiled: Compiled, parameters: Floats, estimates: bool = True) -> engine.CoreScorer:
    """Without `estimates` a row has only what the posterior gives, which spares the estimator's search."""
    description = compiled.description
    if description.rule.scoring_prior == "covariates" and not description.conditional:
        raise InputError(
            "The model scores with each examinee's covariates (--scoring-prior covariates), which only `fit` "
            "and `score` read. Give --scoring-prior group where that is an option, or else fit it so."
        )
    return engine.CoreScorer(
        compiled.engine,
        parameters,
        engine_rule(description),
        description.estimator if estimates else None,
        _engine_scale(description),
    )
