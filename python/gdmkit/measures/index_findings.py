"""What the indices show about which classifications can be reported."""

from collections.abc import Collection

import polars as pl

from gdmkit.base.findings import Finding, concern, look, note
from gdmkit.base.problems import counted, listing
from gdmkit.design.description import ALL, Description

WEAK_KAPPA = 0.6
WEAK_RELIABILITY = 0.7
_MOST_ALLOWED = 0.1
"""Sampling error excuses no more: a very weak skill has a very wide interval, or none."""


def _overall(indices: pl.DataFrame, index: str, method: str, column: str) -> dict[str, float]:
    rows = indices.filter(group=ALL, index=index, method=method).drop_nulls(column)
    return dict(rows.select("target", column).iter_rows())


def kappas(indices: pl.DataFrame, column: str = "estimate") -> dict[str, float]:
    """Each skill's κ for everybody, or with `upper` its upper limit.

    1 − κ is the error rate over that of chance, so a corrected error rate raises it in proportion."""
    values = _overall(indices, "kappa", "wang", column)
    estimates = _overall(indices, "kappa", "wang", "estimate")
    claimed = _overall(indices, "accuracy", "wang", "estimate")
    for skill, corrected in _overall(indices, "accuracy", "corrected", column).items():
        if skill in values and claimed[skill] < 1:
            values[skill] = min(
                values[skill], 1 - (1 - estimates[skill]) * (1 - corrected) / (1 - claimed[skill])
            )
    return values


def _weak(indices: pl.DataFrame) -> tuple[list[str], str]:
    """The skills whose whole 95% interval is too low, so that sampling error cannot explain it, and why."""
    indices = indices.with_columns(upper=pl.min_horizontal("upper", pl.col("estimate") + _MOST_ALLOWED))
    if reliabilities := _overall(indices, "reliability", "eap", "upper"):
        traits = [trait for trait, limit in reliabilities.items() if limit < WEAK_RELIABILITY]
        return traits, f"The reliability is below {WEAK_RELIABILITY}."
    skills = [skill for skill, limit in kappas(indices, "upper").items() if limit < WEAK_KAPPA]
    return skills, (
        f"The expected agreement with the true level is below κ = {WEAK_KAPPA}; compare accuracy with "
        "baseline_accuracy in indices.csv."
    )


def weak_skills(indices: pl.DataFrame) -> list[Finding]:
    """From the indices of the model's own population."""
    skills, reason = _weak(indices)
    if not skills:
        return []
    text = f"Too weakly measured to report for individuals: {listing(skills, 20)}. {reason}"
    return [concern("weak", text, skills)]


def weak_in_sitting(indices: pl.DataFrame, weak_anyway: Collection[str]) -> list[Finding]:
    """A later sitting may have fewer items than the calibration, or examinees who are more alike."""
    skills, reason = _weak(indices)
    if not (skills := [skill for skill in skills if skill not in weak_anyway]):
        return []
    text = f"In this sitting, too weakly measured to tell examinees apart: {listing(skills, 20)}. {reason}"
    return [look("weak_in_sitting", text, skills)]


def contrary_findings(description: Description, rows: int) -> list[Finding]:
    """A rule that chooses whole profiles can give a skill its less probable level."""
    if not rows or description.continuous or description.rule.method == "marginal":
        return []
    text = (
        f"For {counted(rows, 'examinee')} the assigned profile gives a skill the level that its own "
        "probability speaks against; their sheets call it undecided. --rule marginal goes skill by skill."
    )
    return [note("level_against_probability", text)]


def empty_indices(indices: pl.DataFrame) -> list[Finding]:
    empty = indices.filter(pl.col("estimate").is_null(), pl.col("method") != "corrected")
    if empty.is_empty():
        return []
    text = (
        f"Some values of {listing(empty['index'].unique(maintain_order=True))} are empty: nobody in that "
        "group counts, is classified, or is expected at that level."
    )
    return [look("empty_indices", text, empty["group"].unique(maintain_order=True))]
