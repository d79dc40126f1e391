"""The short summary of a run: plain text for a terminal or a log, and HTML for a notebook."""

from collections.abc import Sequence
from html import escape

import polars as pl

from gdmkit.base.findings import subjects_of
from gdmkit.base.problems import counted, listing
from gdmkit.design.description import ALL
from gdmkit.measures import tetrachoric
from gdmkit.results.summary import Summary
from gdmkit.results.text_table import TextTable, number, table_html, table_text

_MOST_LEVELS, _MOST_GROUPS, _MOST_PARAMETERS = 6, 12, 24
IS_TETRACHORIC = pl.col("parameter").str.starts_with(tetrachoric.PREFIX)
INDICES = {
    "accuracy": ("accuracy", "corrected"),
    "retest rate": ("consistency", "corrected"),
    "κ": ("kappa", "wang"),
    "wang accuracy": ("accuracy", "wang"),
    "γ": ("consistency", "wang"),
    "cui accuracy": ("accuracy", "cui"),
    "cui consistency": ("consistency", "cui"),
    "classified": ("classified", "wang"),
    "reliability": ("reliability", "eap"),
}
LEGEND = {
    "accuracy": "Accuracy is the corrected hit rate: how often the classification is right.",
    "retest rate": "The retest rate, also corrected, is how often a second sitting would agree.",
    "κ": "κ is the agreement with the true level beyond chance.",
    "wang accuracy": "Wang's and Cui's indices take the model for exactly true, and so tend to be too high.",
    "γ": "γ (Wang's consistency) measures how sharp the posteriors are; it is not the retest rate.",
    "cui consistency": "Cui's consistency is the retest rate under the model.",
    "classified": "Classified is the share outside the region of indifference; the indices are of those.",
    "reliability": "Reliability is the share of a trait's variance that the posterior means recover.",
}


def sizes(summary: Summary, indices: pl.DataFrame) -> list[str]:
    """How many examinees, items, skills, classes and groups a run has."""
    noun = "dimension" if "eap" in indices["method"] else "skill"
    classes = summary.settings.get("classes", 1)
    parts = [counted(summary.examinees, "examinee"), counted(len(summary.items), "item")]
    if summary.skills:
        parts.append(counted(len(summary.skills), noun))
    if classes > 1:
        parts.append(f"{classes} classes")
    if len(summary.groups) > 1:
        parts.append(counted(len(summary.groups), "group"))
    return parts


def _heading(summary: Summary, indices: pl.DataFrame) -> list[str]:
    frozen = ", frozen" if summary.command == "score" else ""
    lines = [f"{summary.model}{frozen}: {', '.join(sizes(summary, indices))}"]
    named = summary.settings.get("items") or any(source.role == "q" for source in summary.inputs)
    if summary.command == "fit" and not named:
        lines.append(f"Items: {listing(summary.items, 40)}")
    if summary.anchors is not None:
        lines.append(f"Anchored: {summary.anchors:,} of {counted(len(summary.items), 'item')}")
        if released := subjects_of(summary.findings, "anchors_released"):
            matched = summary.anchors + len(released)
            lines[-1] += f" ({matched:,} anchors matched, less {len(released):,} released for drift)"
    if summary.iterations is not None:
        outcome = "Converged in" if summary.converged else "NOT CONVERGED after"
        lines.append(f"{outcome} {counted(summary.iterations, 'iteration')} ({summary.seconds.fit:.2f} s)")
        if (starts := summary.starts) and starts.tried > 1:
            lines[-1] += f"; {starts.reached_best} of {starts.tried} starts reached this maximum"
        if starts and starts.rivals:
            lines.append(
                f"{counted(starts.rivals, 'rival solution')} within 10 of its log-likelihood, with at least "
                f"{starts.agreement:.0%} of the examinees classified alike"
            )
    lines.append(f"Log-likelihood {summary.log_likelihood:z,.2f}")
    if summary.parameters is not None:
        criteria = f"AIC {summary.aic:,.1f}, BIC {summary.bic:,.1f}"
        lines[-1] += f", {counted(summary.parameters, 'parameter')}, {criteria}"
    return lines


def targets(summary: Summary, indices: pl.DataFrame) -> list[str]:
    """What was classified or measured, less a profile that only repeats the one skill or the class."""
    every = indices["target"].unique(maintain_order=True).to_list()
    twin = "class" if not summary.skills else summary.skills[0] if len(summary.skills) == 1 else None
    return [target for target in every if target != "profile" or twin not in every]


def _level_shares(confusion: pl.DataFrame) -> dict[tuple[str, str], list[float]]:
    rates = confusion.group_by("group", "skill", "level", maintain_order=True).agg(pl.col("proportion").sum())
    shares = rates.group_by("group", "skill", maintain_order=True).agg("proportion")
    return {(group, skill): values for group, skill, values in shares.iter_rows()}


def _shares_text(shares: Sequence[float]) -> str:
    if len(shares) == 2:
        return number(shares[1])
    return " ".join(number(share, 2) for share in shares) if len(shares) <= _MOST_LEVELS else ""


def index_cells(indices: pl.DataFrame) -> dict[str, list[str]]:
    """For each target, everybody's figure under each heading of `INDICES`."""
    texts = {}
    for row in indices.filter(group=ALL).iter_rows(named=True):
        text = number(row["estimate"])
        if not text and row["method"] == "corrected":
            known = row["lower"] is not None
            text = f"{number(row['lower'], 2)} to {number(row['upper'], 2)}" if known else "unknown"
        texts[row["target"], row["index"], row["method"]] = text
    every = dict.fromkeys(target for target, _, _ in texts)
    return {target: [texts.get((target, *key), "") for key in INDICES.values()] for target in every}


def _overview(summary: Summary, indices: pl.DataFrame, confusion: pl.DataFrame) -> TextTable:
    cells = index_cells(indices)
    by_skill, rows = _level_shares(confusion.filter(group=ALL)), []
    for target in targets(summary, indices):
        shares = by_skill.get((ALL, target), [])
        binary, text = len(shares) == 2, _shares_text(shares)
        if binary and summary.scale:
            binary, text = False, " ".join(number(share, 2) for share in shares)
        rows.append([target, text if binary else "", "" if binary else text, *cells[target]])
    return TextTable(["", "mastery", "share by level", *INDICES], rows)


def _groups(summary: Summary, confusion: pl.DataFrame) -> TextTable:
    """Each group's mastery rates, if there are few groups."""
    groups = [group for group, size in summary.groups.items() if size]
    if not (groups and 1 < len(summary.groups) <= _MOST_GROUPS) or confusion.is_empty():
        return TextTable([], [])
    shares = _level_shares(confusion)
    kind = "mastery" if all(len(values) == 2 for values in shares.values()) else "share by level"
    if kind == "mastery" and summary.scale:
        kind = f"share {summary.scale.level_names[1]}"
    cells = [[_shares_text(shares.get((group, skill), [])) for group in groups] for skill in summary.skills]
    lines = [[f"{kind} in group", *groups], ["examinees", *(f"{summary.groups[g]:,}" for g in groups)]]
    lines += [[skill, *row] for skill, row in zip(summary.skills, cells, strict=True)]
    if len(groups) > len(summary.skills):
        lines = [list(line) for line in zip(*lines, strict=True)]
    return TextTable(lines[0], lines[1:])


def structure_rows(structure: pl.DataFrame) -> TextTable:
    """The parameters of the distributions, with their standard errors, for each group and class."""
    several = structure["group"].n_unique() > 1
    by_owner: dict[str, dict[str, str]] = {}
    for row in structure.iter_rows(named=True):
        owner = [f"group {row['group']}"] if several else []
        if "class" in row:
            owner.append(f"class {row['class']}")
        error = f" ({number(row['se'])})" if row["se"] else ""
        cells = by_owner.setdefault(", ".join(owner) or "everybody", {})
        cells[row["parameter"]] = number(row["estimate"]) + error
    names = structure["parameter"].unique(maintain_order=True).to_list()
    corner = "estimate (se)" if structure["se"].is_not_null().any() else ""
    if len(by_owner) > len(names):
        rows = [[owner, *(cells.get(name, "") for name in names)] for owner, cells in by_owner.items()]
        return TextTable([corner, *names], rows)
    rows = [[name, *(cells.get(name, "") for cells in by_owner.values())] for name in names]
    return TextTable([corner, *by_owner], rows)


def regression_rows(regression: pl.DataFrame) -> TextTable:
    """A column for each skill. A long one is cut short."""
    skills = regression["skill"].unique(maintain_order=True).to_list()
    by_term: dict[str, dict[str, str]] = {}
    for skill, term, estimate, error in regression.select("skill", "term", "estimate", "se").iter_rows():
        by_term.setdefault(term, {})[skill] = number(estimate) + (f" ({number(error)})" if error else "")
    rows = [[term, *(cells.get(skill, "") for skill in skills)] for term, cells in by_term.items()]
    if (rest := len(rows) - _MOST_PARAMETERS) > 1:
        rows[_MOST_PARAMETERS:] = [[f"and {rest:,} more", *[""] * len(skills)]]
    return TextTable(
        ["regression (se)" if regression["se"].is_not_null().any() else "regression", *skills], rows
    )


def _tables(
    summary: Summary,
    indices: pl.DataFrame,
    confusion: pl.DataFrame,
    structure: pl.DataFrame | None,
    regression: pl.DataFrame | None,
) -> list[TextTable]:
    tables = [_overview(summary, indices, confusion), _groups(summary, confusion)]
    structure = None if structure is None else structure.filter(~IS_TETRACHORIC)
    if structure is not None and regression is not None:
        tables.append(regression_rows(regression))
        structure = structure.filter(~pl.col("parameter").str.contains("^(mean|sd)_"))
    # A mean of 0 and a deviation of 1 that only set the scale say nothing.
    if structure is not None and len(structure) <= _MOST_PARAMETERS:
        informative = ~structure["estimate"].is_in([0.0, 1.0])
        if informative.any():
            tables.append(structure_rows(structure))
    return [table.filled() for table in tables if table.rows]


def _legend(tables: list[TextTable]) -> list[str]:
    return [LEGEND[name] for table in tables[:1] for name in table.header if name in LEGEND]


def _notes(summary: Summary) -> list[str]:
    if not summary.ignored_columns:
        return summary.notes
    return [*summary.notes, f"Not used: the columns {listing(summary.ignored_columns)}."]


def scores_text(
    summary: Summary,
    indices: pl.DataFrame,
    confusion: pl.DataFrame,
    structure: pl.DataFrame | None = None,
    regression: pl.DataFrame | None = None,
) -> str:
    tables = _tables(summary, indices, confusion, structure, regression)
    closing = [f"Note: {note}" for note in _notes(summary)]
    if summary.warnings:
        closing.append(f"{counted(len(summary.warnings), 'warning')}; see `warnings` in the summary.")
    parts = [_heading(summary, indices), *([table_text(t)] for t in tables), _legend(tables), closing]
    return "\n\n".join("\n".join(lines) for lines in parts if lines)


def scores_html(
    summary: Summary,
    indices: pl.DataFrame,
    confusion: pl.DataFrame,
    structure: pl.DataFrame | None = None,
    regression: pl.DataFrame | None = None,
) -> str:
    tables = _tables(summary, indices, confusion, structure, regression)
    title, *details = map(escape, _heading(summary, indices))
    notes = [" ".join(_legend(tables)), *(f"Warning: {text}" for text in summary.warnings)]
    notes += [f"Note: {text}" for text in _notes(summary)]
    parts = [
        f"<p><strong>{title}</strong><br>{'<br>'.join(details)}</p>",
        *(table_html(table) for table in tables),
        *(f"<p><small>{escape(note)}</small></p>" for note in notes if note),
    ]
    # The classes keep Jupyter from reading a name with dollar signs as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'
