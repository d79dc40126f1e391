"""The short summary of a run, as plain text for a terminal or a log."""

from collections.abc import Sequence

import polars as pl

from gdmkit.description import ALL
from gdmkit.io.problems import counted, listing
from gdmkit.summary import Summary

_COLUMNS = {
    "accuracy": ("accuracy", "wang"),
    "κ": ("kappa", "wang"),
    "γ": ("consistency", "wang"),
    "cui accuracy": ("accuracy", "cui"),
    "retest rate": ("consistency", "cui"),
    "classified": ("classified", "wang"),
    "reliability": ("reliability", "eap"),
}


def table_text(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Aligned columns, the first to the left. Columns with no value are left out."""
    kept = [i for i in range(len(header)) if i == 0 or any(row[i] for row in rows)]
    lines = [[line[i] for i in kept] for line in (header, *rows)]
    widths = [max(len(line[i]) for line in lines) for i in range(len(kept))]
    padded = ([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])] for line in lines)
    return "\n".join("  ".join(line).rstrip() for line in padded)


def _heading(summary: Summary) -> list[str]:
    sizes = [counted(summary.examinees, "examinee"), counted(len(summary.items), "item")]
    sizes += [counted(len(summary.skills), "skill")] * bool(summary.skills)
    sizes += [counted(len(summary.groups), "group")] * (len(summary.groups) > 1)
    lines = [f"{summary.model}: {', '.join(sizes)}"]
    if summary.command == "fit" and not (
        summary.settings.get("items") or any(i.role == "q" for i in summary.inputs)
    ):
        lines.append(f"Items: {listing(summary.items, 40)}")
    if summary.iterations is not None:
        outcome = "Converged in" if summary.converged else "NOT CONVERGED after"
        lines.append(f"{outcome} {counted(summary.iterations, 'iteration')} ({summary.seconds.fit:.2f} s)")
    if summary.starts and summary.starts.tried > 1:
        starts = summary.starts
        lines[-1] += (
            f"; of {starts.tried} starts the best {starts.finished} were finished, and {starts.reached_best} reached this maximum"
        )
    lines.append(f"Log-likelihood {summary.log_likelihood:,.2f}")
    if summary.parameters is not None:
        lines[-1] += (
            f", {counted(summary.parameters, 'parameter')}, AIC {summary.aic:,.1f}, BIC {summary.bic:,.1f}"
        )
    return lines


def scores_text(
    summary: Summary, indices: pl.DataFrame, confusion: pl.DataFrame, structure: pl.DataFrame | None = None
) -> str:
    overall = {
        (row["target"], row["index"], row["method"]): row["estimate"]
        for row in indices.filter(group=ALL).to_dicts()
    }
    rates = (
        confusion.filter(group=ALL)
        .group_by("skill", "level", maintain_order=True)
        .agg(pl.col("proportion").sum())
    )
    rows = []
    for target in dict.fromkeys(key[0] for key in overall):
        shares = rates.filter(skill=target)["proportion"].to_list()
        mastery, levels = (
            (f"{shares[1]:.3f}", "") if len(shares) == 2 else ("", " ".join(f"{s:.2f}" for s in shares))
        )
        values = (overall.get((target, *key)) for key in _COLUMNS.values())
        rows.append(
            [target, mastery, levels * (len(shares) <= 8), *("" if v is None else f"{v:.3f}" for v in values)]
        )
    parts = ["\n".join(_heading(summary)), table_text(["", "mastery", "share by level", *_COLUMNS], rows)]
    if structure is not None and 0 < len(structure) <= 24:
        cells = [
            [
                row["parameter"],
                row["group"],
                str(row.get("class", "")),
                f"{row['estimate']:.3f}",
                f"{row['se']:.3f}" if row["se"] else "",
            ]
            for row in structure.to_dicts()
        ]
        parts.append(table_text(["", "group", "class", "estimate", "se"], cells))
    methods = {key[2] for key in overall}
    if "wang" in methods:
        legend = "Accuracy estimates the hit rate: how often the classification is right."
        legend += "\nThe retest rate (cui consistency) is how often a second sitting would agree." * (
            "cui" in methods
        )
        parts.append(
            legend
            + "\nγ (Wang's consistency) measures how sharp the posteriors are; it is not the retest rate."
        )
    closing = [f"Note: {note}" for note in summary.notes]
    closing += [f"{counted(len(summary.warnings), 'warning')}; summary.json keeps the text."] * bool(
        summary.warnings
    )
    return "\n\n".join(part for part in (*parts, "\n".join(closing)) if part)
