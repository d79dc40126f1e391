"""The short summary of a run: plain text for a terminal or a log, and HTML for a notebook."""

from collections.abc import Sequence
from html import escape
from typing import NamedTuple

import polars as pl

from gdmkit.base.problems import counted, listing
from gdmkit.design.description import ALL
from gdmkit.results.summary import Summary

_MOST_LEVELS, _MOST_GROUPS, _MOST_PARAMETERS = 6, 12, 24
INDICES = {
    "accuracy": ("accuracy", "wang"),
    "κ": ("kappa", "wang"),
    "γ": ("consistency", "wang"),
    "cui accuracy": ("accuracy", "cui"),
    "retest rate": ("consistency", "cui"),
    "classified": ("classified", "wang"),
    "reliability": ("reliability", "eap"),
}
LEGEND = {
    "accuracy": "Accuracy estimates the hit rate: how often the classification is right.",
    "κ": "κ is that agreement with the true level, corrected for chance.",
    "γ": "γ (Wang's consistency) measures how sharp the posteriors are; it is not the retest rate.",
    "retest rate": "The retest rate (cui consistency) is how often a second sitting would agree.",
    "classified": "Classified is the share outside the region of indifference; the indices are of those.",
    "reliability": "Reliability is the share of a trait's variance that the posterior means recover.",
}


class TextTable(NamedTuple):
    """Cells as they are shown. The first column names the rows."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]

    def filled(self) -> "TextTable":
        """Without the columns that have no value."""
        kept = [i for i in range(len(self.header)) if i == 0 or any(row[i] for row in self.rows)]
        return TextTable([self.header[i] for i in kept], [[row[i] for i in kept] for row in self.rows])


def printable(text: str) -> str:
    """A user's text on one line, with nothing that would steer a terminal."""
    return "".join(c if c.isprintable() else " " for c in text)


def number(value: float | None, digits: int = 3) -> str:
    return "" if value is None else f"{value:z,.{digits}f}"


def table_text(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Aligned columns, the first to the left. Columns with no value are left out."""
    header, rows = TextTable(header, rows).filled()
    lines = [[printable(cell) for cell in line] for line in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    padded = ([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])] for line in lines)
    return "\n".join("  ".join(line).rstrip() for line in padded)


def table_html(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """The same table for a notebook, which brings its own style."""

    def line(cells: Sequence[str], tag: str) -> str:
        rest = "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells[1:])
        return f'<tr><th style="text-align:left">{escape(cells[0])}</th>{rest}</tr>'

    header, rows = TextTable(header, rows).filled()
    body = "".join(line(row, "td") for row in rows)
    return f"<table><thead>{line(header, 'th')}</thead><tbody>{body}</tbody></table>"


def sizes(summary: Summary, indices: pl.DataFrame) -> list[str]:
    """How many examinees, items, skills, classes and groups a run has."""
    noun = "dimension" if "eap" in indices["method"] else "skill"
    classes = summary.settings.get("classes", 1)
    return [
        counted(summary.examinees, "examinee"),
        counted(len(summary.items), "item"),
        *[counted(len(summary.skills), noun)] * bool(summary.skills),
        *[f"{classes} classes"] * (classes > 1),
        *[counted(len(summary.groups), "group")] * (len(summary.groups) > 1),
    ]


def _heading(summary: Summary, indices: pl.DataFrame) -> list[str]:
    frozen = ", frozen" * (summary.command == "score")
    lines = [f"{summary.model}{frozen}: {', '.join(sizes(summary, indices))}"]
    named = summary.settings.get("items") or any(source.role == "q" for source in summary.inputs)
    if summary.command == "fit" and not named:
        lines.append(f"Items: {listing(summary.items, 40)}")
    if summary.iterations is not None:
        outcome = "Converged in" if summary.converged else "NOT CONVERGED after"
        lines.append(f"{outcome} {counted(summary.iterations, 'iteration')} ({summary.seconds.fit:.2f} s)")
        if (starts := summary.starts) and starts.tried > 1:
            lines[-1] += f"; {starts.reached_best} of {starts.tried} starts reached this maximum"
            unfinished = max(starts.finished, starts.reached_best) < starts.tried
            lines[-1] += f" (only the best {starts.finished} were run to the end)" * unfinished
    lines.append(f"Log-likelihood {summary.log_likelihood:z,.2f}")
    if summary.parameters is not None:
        criteria = f"AIC {summary.aic:,.1f}, BIC {summary.bic:,.1f}"
        lines[-1] += f", {counted(summary.parameters, 'parameter')}, {criteria}"
    return lines


def targets(summary: Summary, indices: pl.DataFrame) -> list[str]:
    """What was classified or measured, less a profile that only repeats the one skill or the class."""
    found = indices["target"].unique(maintain_order=True).to_list()
    twin = "class" if not summary.skills else summary.skills[0] if len(summary.skills) == 1 else None
    return [target for target in found if target != "profile" or twin not in found]


def _level_shares(confusion: pl.DataFrame) -> dict[tuple[str, str], list[float]]:
    rates = confusion.group_by("group", "skill", "level", maintain_order=True).agg(pl.col("proportion").sum())
    shares = rates.group_by("group", "skill", maintain_order=True).agg("proportion")
    return {(group, skill): values for group, skill, values in shares.iter_rows()}


def _shares_text(shares: Sequence[float]) -> str:
    if len(shares) == 2:
        return number(shares[1])
    return " ".join(number(share, 2) for share in shares) * (len(shares) <= _MOST_LEVELS)


def _overview(summary: Summary, indices: pl.DataFrame, confusion: pl.DataFrame) -> TextTable:
    overall = indices.filter(group=ALL).select("target", "index", "method", "estimate")
    estimates = {row[:3]: row[3] for row in overall.iter_rows()}
    by_skill, rows = _level_shares(confusion.filter(group=ALL)), []
    for target in targets(summary, indices):
        shares = by_skill.get((ALL, target), [])
        binary, text = len(shares) == 2, _shares_text(shares)
        values = (number(estimates.get((target, *key))) for key in INDICES.values())
        rows.append([target, text * binary, text * (not binary), *values])
    return TextTable(["", "mastery", "share by level", *INDICES], rows)


def _groups(summary: Summary, confusion: pl.DataFrame) -> TextTable:
    """Each group's mastery rates, if there are few groups."""
    groups = [group for group, size in summary.groups.items() if size]
    if not (groups and 1 < len(summary.groups) <= _MOST_GROUPS) or confusion.is_empty():
        return TextTable([], [])
    shares = _level_shares(confusion)
    kind = "mastery" if all(len(values) == 2 for values in shares.values()) else "share by level"
    cells = [[_shares_text(shares.get((group, skill), [])) for group in groups] for skill in summary.skills]
    lines = [[f"{kind} in group", *groups], ["examinees", *(f"{summary.groups[g]:,}" for g in groups)]]
    lines += [[skill, *row] for skill, row in zip(summary.skills, cells, strict=True)]
    if len(groups) > len(summary.skills):
        lines = [list(line) for line in zip(*lines, strict=True)]
    return TextTable(lines[0], lines[1:])


def structure_rows(structure: pl.DataFrame) -> TextTable:
    """The parameters of the distributions, with their standard errors, for each group and class."""
    several = structure["group"].n_unique() > 1
    cells: dict[str, dict[str, str]] = {}
    for row in structure.iter_rows(named=True):
        parts = [f"group {row['group']}"] * several + [f"class {row.get('class')}"] * ("class" in row)
        error = f" ({number(row['se'])})" if row["se"] else ""
        cells.setdefault(", ".join(parts) or "everybody", {})[row["parameter"]] = (
            number(row["estimate"]) + error
        )
    names = structure["parameter"].unique(maintain_order=True).to_list()
    corner = "estimate (se)" * structure["se"].is_not_null().any()
    if len(cells) > len(names):
        return TextTable(
            [corner, *names], [[owner, *(own.get(n, "") for n in names)] for owner, own in cells.items()]
        )
    return TextTable(
        [corner, *cells], [[name, *(own.get(name, "") for own in cells.values())] for name in names]
    )


def _tables(
    summary: Summary, indices: pl.DataFrame, confusion: pl.DataFrame, structure: pl.DataFrame | None
) -> list[TextTable]:
    tables = [_overview(summary, indices, confusion), _groups(summary, confusion)]
    # A mean of 0 and a deviation of 1 that only set the scale say nothing.
    if structure is not None and len(structure) <= _MOST_PARAMETERS:
        informative = ~structure["estimate"].is_in([0.0, 1.0])
        tables += [structure_rows(structure)] * informative.any()
    return [table.filled() for table in tables if table.rows]


def _legend(tables: list[TextTable]) -> list[str]:
    return [LEGEND[name] for table in tables[:1] for name in table.header if name in LEGEND]


def _notes(summary: Summary) -> list[str]:
    unused = f"Not used: the columns {listing(summary.ignored_columns)}."
    return summary.notes + [unused] * bool(summary.ignored_columns)


def scores_text(
    summary: Summary, indices: pl.DataFrame, confusion: pl.DataFrame, structure: pl.DataFrame | None = None
) -> str:
    tables = _tables(summary, indices, confusion, structure)
    closing = [f"Note: {note}" for note in _notes(summary)]
    if summary.warnings:
        closing.append(f"{counted(len(summary.warnings), 'warning')}; see `warnings` in the summary.")
    parts = [_heading(summary, indices), *([table_text(*t)] for t in tables), _legend(tables), closing]
    return "\n\n".join("\n".join(lines) for lines in parts if lines)


def scores_html(
    summary: Summary, indices: pl.DataFrame, confusion: pl.DataFrame, structure: pl.DataFrame | None = None
) -> str:
    tables = _tables(summary, indices, confusion, structure)
    title, *details = map(escape, _heading(summary, indices))
    notes = [" ".join(_legend(tables)), *(f"Warning: {text}" for text in summary.warnings)]
    notes += [f"Note: {text}" for text in _notes(summary)]
    parts = [
        f"<p><strong>{title}</strong><br>{'<br>'.join(details)}</p>",
        *(table_html(*table) for table in tables),
        *(f"<p><small>{escape(note)}</small></p>" for note in notes if note),
    ]
    # The classes keep Jupyter from reading a name with dollar signs as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'
