"""What the indices show about which skills can be reported."""

import polars as pl

from gdmkit.base.findings import Finding, concern, look
from gdmkit.base.problems import listing
from gdmkit.design.description import ALL

WEAK_KAPPA = 0.6
WEAK_RELIABILITY = 0.7


def _below(indices: pl.DataFrame, index: str, least: float) -> list[str]:
    """The targets whose whole 95% interval is below `least`, so that sampling error cannot explain it."""
    rows = indices.filter(pl.col("upper") < least, group=ALL, index=index)
    return rows["target"].unique(maintain_order=True).to_list()


def weak_skills(indices: pl.DataFrame) -> list[Finding]:
    findings = []
    if skills := _below(indices, "kappa", WEAK_KAPPA):
        text = (
            f"Too weakly measured to report for individuals: {listing(skills, 20)}. The expected agreement "
            f"with the true level is below κ = {WEAK_KAPPA}; compare accuracy with baseline_accuracy in "
            "indices.csv."
        )
        findings.append(concern("weak", text, skills))
    if traits := _below(indices, "reliability", WEAK_RELIABILITY):
        text = (
            f"Too weakly measured to report for individuals: {listing(traits, 20)}. The reliability is below "
            f"{WEAK_RELIABILITY}."
        )
        findings.append(concern("weak", text, traits))
    return findings


def empty_indices(indices: pl.DataFrame) -> list[Finding]:
    empty = indices.filter(pl.col("estimate").is_null())
    if empty.is_empty():
        return []
    text = (
        f"Some values of {listing(empty['index'].unique(maintain_order=True))} are empty: nobody in that "
        "group counts, is classified, or is expected at that level."
    )
    return [look("empty_indices", text, empty["group"].unique(maintain_order=True))]
