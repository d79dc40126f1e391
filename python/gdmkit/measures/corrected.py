"""The `corrected` rows of the indices: `wang` accuracy and `cui` consistency, less the model's gaps."""

from collections.abc import Mapping
from typing import Any

import polars as pl

from gdmkit.base import engine
from gdmkit.base.findings import Finding, look, note
from gdmkit.base.problems import listing
from gdmkit.design.compiled import Compiled
from gdmkit.design.description import Gap
from gdmkit.measures.classification import Sums
from gdmkit.measures.indices import Z, by_label

METHOD = "corrected"
_CORRECTS = {"accuracy": "wang", "consistency": "cui"}


def with_corrected(table: pl.DataFrame, gaps: list[Gap], examinees: Mapping[str, float]) -> pl.DataFrame:
    """The table of indices, with each target's corrected rows after its others.

    `examinees` has each group's effective number; a plan has none. The variance of a corrected rate p is
    that of its gap, of any simulation, and p (1 − p) / n for the n examinees who were classified."""
    if not gaps:
        return table
    by_key = {(gap.target, gap.index, _CORRECTS[gap.index]): gap for gap in gaps}
    issued = table.filter(index="classified", method="wang").select("group", "target", "estimate")
    classified = {(group, target): share for group, target, share in issued.iter_rows()}
    rows = []
    for claim in table.filter(pl.col("index").is_in(_CORRECTS)).iter_rows(named=True):
        if gap := by_key.get((claim["target"], claim["index"], claim["method"])):
            count = examinees.get(claim["group"], float("inf"))
            count *= classified.get((claim["group"], claim["target"])) or 1
            keys = {key: claim[key] for key in ("group", "target", "index")}
            rows.append(keys | {"method": METHOD} | _figures(claim, gap, count))
    return (
        pl.concat([table, pl.DataFrame(rows, table.schema)])
        .with_row_index("row")
        .sort(pl.col("row").min().over("group", "target"), "row")
        .drop("row")
    )


def _figures(claim: Mapping[str, Any], gap: Gap, count: float) -> dict[str, float | None]:
    if claim["estimate"] is None or gap.size is None:
        return {}
    rate = min(max(claim["estimate"] - gap.size, 0.0), 1.0)
    # Agresti and Coull's (1998) rate keeps the interval of a few examinees from vanishing near 1.
    cautious = rate + (0.5 - rate) * 4 / (count + 4)
    variance = gap.se**2 + (claim["monte_carlo_se"] or 0) ** 2 + cautious * (1 - cautious) / count
    # Only the claim's own error knows of a clustered sample.
    error = max(variance**0.5, claim["se"] or 0)
    return {
        "estimate": rate if gap.told else None,
        "lower": max(rate - Z * error, 0.0),
        "upper": min(rate + Z * error, 1.0),
        "se": error,
        "monte_carlo_se": claim["monte_carlo_se"],
    }


def gap_findings(gaps: list[Gap]) -> list[Finding]:
    """Why a corrected index is empty."""
    findings = []
    accuracies = [gap for gap in gaps if gap.index == "accuracy"]
    if untold := [gap.target for gap in accuracies if gap.size is not None and not gap.told]:
        text = (
            f"The calibration data cannot tell the real hit rate of {listing(untold)}, so only its "
            "interval is given, and `wang` and `cui` may be far too high. More examinees, better items or a "
            "simpler model would tell it."
        )
        findings.append(look("untold_accuracy", text, untold))
    if unknown := [gap.target for gap in accuracies if gap.size is None]:
        text = (
            f"There is no corrected hit rate or retest rate for {listing(unknown)}: the calibration data "
            "do not pin down what is measured. Do not quote `wang` or `cui` in their place."
        )
        findings.append(note("no_corrected_indices", text, unknown))
    return findings


def effective_examinees(compiled: Compiled, sums: Sums) -> dict[str, float]:
    """Kish's (Σ weight)² / Σ weight², for everybody and for each group in which somebody counts."""
    weights = {group: targets[engine.CLASS][:, :2, 0].sum(0) for group, targets in sums.targets.items()}
    labelled = by_label(compiled, weights) if weights else {}
    return {label: float(total**2 / squares) for label, (total, squares) in labelled.items() if total}
