"""The model on the base's scale. Its grid moves with it, so an examinee's θ is the old one rescaled."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gdmkit.base.engine import Floats
from gdmkit.base.words import fold
from gdmkit.commands.linking.calibrations import Calibration, Calibrations
from gdmkit.design.compiled import Compiled
from gdmkit.design.description import Description, Group, Item, Regression, Skill
from gdmkit.estimation.regression import conditional_form
from gdmkit.measures.linking.constants import Constants
from gdmkit.measures.linking.items import Line, TraitItem
from gdmkit.measures.standard_errors.stored import with_item_errors


class Linked(NamedTuple):
    description: Description
    errors: Floats | None
    """The standard errors of the slope and the intercept."""


def linked_model(models: Calibrations, link: Constants, anchors: Sequence[str]) -> Linked:
    description = _rescaled(models.new, link.line)
    errors = None
    if all(map(models.has_errors, anchors)):
        description, errors = _with_errors(description, models, link, anchors)
    # The anchors now fix the scale, as those of an anchored fit do, and the reference group does not.
    items = [item.model_copy(update={"anchored": item.name in anchors}) for item in description.items]
    base = models.base.description
    rule = description.rule
    if base.scale or base.rule.estimator:
        rule = rule.model_copy(update={"estimator": base.rule.estimator})
    return Linked(description.model_copy(update={"items": items, "scale": base.scale, "rule": rule}), errors)


def _rescaled(model: Calibration, line: Line) -> Description:
    description = model.description
    (skill,) = description.skills
    levels = [line.slope * level + line.intercept for level in skill.levels]
    # The values that were fixed or tied are others now.
    unconstrained: dict[str, object] = {"fixed": [], "equal": [], "mean_slope": None, "mean_intercept": None}
    return description.model_copy(
        update={
            "skills": [Skill(name=skill.name, levels=levels)],
            "items": _items(model, line),
            "groups": [_group(group, skill.name, line) for group in description.groups],
            "regression": _regression(description, line),
            "constraints": description.constraints.model_copy(update=unconstrained),
        }
    )


def _items(model: Calibration, line: Line) -> list[Item]:
    items: dict[str, Item] = {}
    for variant in model.compiled.items.variants:
        name, design = variant.item.name, variant.design
        values = design.scales.reported(TraitItem(variant, model.compiled).rescaled(line)).tolist()
        by_name = dict(zip(design.names, values, strict=True))
        if variant.group is None:
            update: dict[str, object] = {
                "parameters": [by_name],
                "by_group": {},
                "errors": None,
                "anchored": False,
            }
            items[name] = variant.item.model_copy(update=update)
        else:
            # A slope of a group's own gives it intercepts of its own once the origin moves.
            common = items[name].parameters[0]
            items[name].by_group[variant.group] = [
                {key: value for key, value in by_name.items() if key in variant.own or value != common[key]}
            ]
    return list(items.values())


def _regression(description: Description, line: Line) -> Regression | None:
    if (regression := description.regression) is None:
        return None
    terms = [
        term.model_copy(update={"coefficients": [line.slope * term.coefficients[0]]})
        for term in regression.terms
    ]
    groups = [
        _group(group, description.skill_names[0], line) for group in conditional_form(description).groups
    ]
    distributions = {group.name: group.classes[0] for group in groups}
    return regression.model_copy(update={"terms": terms, "distributions": distributions})


def _group(group: Group, skill: str, line: Line) -> Group:
    """Any distribution but the normal is one over the grid's points, and moves with them."""
    (distribution,) = group.classes
    mean, deviation = f"mean_{skill}", f"sd_{skill}"
    if mean not in distribution.parameters:
        return group
    parameters = {
        mean: line.slope * distribution.parameters[mean] + line.intercept,
        deviation: line.slope * distribution.parameters[deviation],
    }
    return group.model_copy(update={"classes": [distribution.model_copy(update={"parameters": parameters})]})


def _with_errors(
    description: Description, models: Calibrations, link: Constants, anchors: Sequence[str]
) -> tuple[Description, Floats]:
    """Each item's error on the base's scale is its own and the link's, which a later link inherits."""
    new, base = models.new, models.base
    folded = set(map(fold, anchors))
    names = [*anchors, *(name for name in new.items if name not in folded)]
    of_new = new.roots(names)
    of_link = np.hstack([link.in_base @ base.roots(anchors), link.in_new @ of_new[: link.in_new.shape[1]]])
    compiled = Compiled(description)
    places = {fold(v.item.name): v.indices[0] for v in compiled.items.variants if v.group is None}
    roots = np.zeros((len(compiled.items.values), of_link.shape[1]))
    start = 0
    for name in names:
        item, rows = new.item(name), places[fold(name)]
        roots[rows, -of_new.shape[1] :] = item.rescaling(link.line) @ of_new[start : start + len(rows)]
        roots[rows] += item.in_constants(link.line) @ of_link
        start += len(rows)
    covariance = roots @ roots.T
    for name, item in new.items.items():
        if not item.variant.item.errors:
            covariance[places[name], places[name]] = np.nan
    inherited = roots[:, : base.common_errors]
    description = with_item_errors(description, compiled, compiled.parameters, covariance, inherited)
    return description, np.linalg.norm(of_link, axis=1)
