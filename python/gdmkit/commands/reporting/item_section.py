"""The section of a report that lists the parameters."""

import polars as pl

from gdmkit.commands.reporting import population
from gdmkit.commands.reporting.outcome import Outcome
from gdmkit.commands.reporting.page import Block, Section, rest
from gdmkit.design.models import MODELS
from gdmkit.results.text import structure_rows
from gdmkit.results.text_table import Cell, TextTable, number

_MOST_ROWS, _MOST_COLUMNS = 400, 7
_CODES = ("reversed_skill", "reversed_items", "flat_items", "items_at_bound", "structure_at_bound")


def _meanings(outcome: Outcome) -> list[str]:
    """What the parameters of the model's items stand for."""
    settings = outcome.summary.settings
    names = dict.fromkeys([outcome.summary.model, *settings.get("item_models", {}).values()])
    meanings = [MODELS[name].meaning for name in names if name in MODELS]
    return [" ".join(dict.fromkeys(meanings))]


def parameters(outcome: Outcome) -> Section | None:
    if not outcome.fitted:
        return None
    table = outcome.items
    # Classes go across if that fits, since they are what a reader compares.
    across = "class" in table.columns and table.n_unique(["parameter", "class"]) <= _MOST_COLUMNS
    lines: dict[str, dict[str, Cell]] = {}
    for row in table.iter_rows(named=True):
        name, parameter = row["item"], row["parameter"].replace("_", " ", 1)
        if row.get("class") and across:
            parameter += f", class {row['class']}"
        elif row.get("class"):
            name += f", class {row['class']}"
        if row.get("group"):
            name += f", group {row['group']}"
        error = f"({number(row['se'], 2)})" if row["se"] else ""
        lines.setdefault(name, {})[parameter] = Cell(number(row["estimate"], 2), error)
    shown = dict(list(lines.items())[:_MOST_ROWS])
    names = list(dict.fromkeys(name for cells in shown.values() for name in cells))
    # Intercepts first, and then by the order of the skills.
    skills = outcome.summary.skills
    names.sort(
        key=lambda n: (":" in n, next((k for k, s in enumerate(skills) if n.partition(" ")[2] == s), -1))
    )
    note = rest(len(shown), len(lines), "items.csv")
    if table["se"].is_not_null().any():
        note = f"Standard errors are in brackets; a parameter that is fixed or not determined has none.{note}"
    if len(names) <= _MOST_COLUMNS:
        grid = TextTable(
            ["item", *names],
            [[n, *(cells.get(p, "") for p in names)] for n, cells in shown.items()],
            note=note,
        )
    else:
        rows = [[name, _listed(cells)] for name, cells in shown.items()]
        grid = TextTable(["item", "parameters"], rows, note=note, words=2)
    blocks: list[Block] = [*_meanings(outcome), grid]
    if len(outcome.structure):
        first = outcome.structure.filter(
            pl.col("group").is_in(
                outcome.structure["group"].unique(maintain_order=True).head(population.MOST_GROUPS).to_list()
            )
        )
        structure = structure_rows(first)
        if len(structure.header) <= _MOST_COLUMNS + 1:
            title = f"The parameters of the distribution ({outcome.summary.settings.get('structure')})"
            blocks.append(
                TextTable(
                    structure.header,
                    structure.rows,
                    title,
                    rest(len(first), len(outcome.structure), "structure.csv"),
                )
            )
        else:
            blocks.append("The parameters of the groups' distributions are in structure.csv.")
    return Section("parameters", "Item parameters", blocks, outcome.findings(*_CODES))


def _listed(cells: dict[str, Cell], most: int = 32) -> str:
    parts = [
        f"{name} {cell.text} {cell.aside}".strip().replace(" ", "\u00a0") for name, cell in cells.items()
    ]
    if len(parts) > most:
        parts[most:] = [f"and {len(parts) - most} more"]
    return "; ".join(parts)
