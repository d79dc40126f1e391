"""The figure that a link is made for, in words: where the new examinees stand on the old scale."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from gdmkit.base.findings import Finding, note
from gdmkit.commands.anchoring.purification import Anchors
from gdmkit.design.compiled import Compiled
from gdmkit.design.description import ALL, Description
from gdmkit.measures.standard_errors.directions import level_rates
from gdmkit.results.text_table import number


def linked_means(compiled: Compiled, anchors: Anchors, tables: Mapping[str, pl.DataFrame]) -> list[Finding]:
    """One for each trait or skill, of everybody together. `compiled` holds the estimate."""
    description = compiled.description
    now, before, with_all = map(_means, (compiled, anchors.base, anchors.with_all))
    findings = []
    for k, skill in enumerate(description.skill_names):
        mastery = not description.continuous and description.shape[k] == 2
        figure = "mastery rate" if mastery else "mean"
        text = f"On the anchor's scale the {figure} of {skill} is {number(now[k])}"
        row = tables["structure"].clear()
        if mastery:
            row = tables["skills"].filter(group=ALL, skill=skill, level=1)
        elif _is_one_normal(compiled):
            row = tables["structure"].filter(parameter=f"mean_{skill}")
        if len(row) and row["se"].item():
            part = (
                f", of which the link's is {number(row['link_se'].item())}" if row["link_se"].item() else ""
            )
            text += f" (se {number(row['se'].item())}{part})"
        text += in_scale_scores(now[k], description)
        text += f". In the anchor's own model it is {number(before[k])}."
        if anchors.drifted:
            text += f" With the drifted anchors kept it would be {number(with_all[k])}."
        findings.append(note("linked_mean", text, [skill]))
    return findings


def in_scale_scores(theta: float, description: Description) -> str:
    scale = description.scale
    return f", or {scale.mean + scale.sd * theta:.1f} in scale scores" if scale else ""


def _is_one_normal(compiled: Compiled) -> bool:
    description = compiled.description
    one = len(description.groups) == description.classes == 1
    return one and description.continuous and compiled.family.engine_name == "normal"


def _means(compiled: Compiled) -> list[float]:
    """Each trait's mean, or each skill's mean level score; for a skill of two levels, its mastery rate."""
    description = compiled.description
    if not description.skills:
        return []
    if _is_one_normal(compiled):
        return [description.groups[0].classes[0].parameters[f"mean_{s}"] for s in description.skill_names]
    rates = level_rates(compiled, compiled.priors(compiled.parameters))[-1]
    by_skill = np.split(rates, np.cumsum(description.shape)[:-1])
    return [
        float(shares @ scores if description.continuous or len(shares) > 2 else shares[1])
        for shares, scores in zip(by_skill, compiled.lattice.scores, strict=True)
    ]
