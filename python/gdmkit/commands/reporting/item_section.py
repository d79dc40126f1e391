"""The section of a report that lists the parameters."""

import polars as pl

from gdmkit.commands.reporting import population
from gdmkit.commands.reporting.outcome import Outcome
from gdmkit.commands.reporting.page import Block, Cell, Grid, Section, rest
from gdmkit.design.models import MODELS
from gdmkit.results.text import structure_rows
from gdmkit.results.text_table import number

_MOST_ROWS, _MOST_COLUMNS = 400, 7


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
        latent = f", class {row['class']}" if row.get("class") else ""
        name = row["item"] + latent * (not across) + (f", group {row['group']}" if row.get("group") else "")
        error = f"({number(row['se'], 2)})" if row["se"] else ""
        parameter = row["parameter"].replace("_", " ", 1) + latent * across
        lines.setdefault(name, {})[parameter] = Cell(number(row["estimate"], 2), error)
    shown = dict(list(lines.items())[:_MOST_ROWS])
    names = list(dict.fromkeys(name for own in shown.values() for name in own))
    # Intercepts first, and then by the order of the skills.
    skills = outcome.summary.skills
    names.sort(
        key=lambda n: (":" in n, next((k for k, s in enumerate(skills) if n.partition(" ")[2] == s), -1))
    )
    note = "Standard errors are in brackets; a parameter that is fixed or not determined has none."
    note = note * table["se"].is_not_null().any() + rest(len(shown), len(lines), "items.csv")
    if len(names) <= _MOST_COLUMNS:
        grid = Grid(
            ["item", *names], [[n, *(own.get(p, "") for p in names)] for n, own in shown.items()], note=note
        )
    else:
        rows = [[name, _listed(own)] for name, own in shown.items()]
        grid = Grid(["item", "parameters"], rows, note=note, words=2)
    blocks: list[Block] = [*_meanings(outcome), grid]
    if len(outcome.structure):
        first = outcome.structure.filter(
            pl.col("group").is_in(
                outcome.structure["group"].unique(maintain_order=True).head(population.MOST_GROUPS).to_list()
            )
        )
        shown_structure = structure_rows(first)
        header, cells = shown_structure.header, shown_structure.rows
        if len(header) <= _MOST_COLUMNS + 1:
            title = f"The parameters of the distribution ({outcome.summary.settings.get('structure')})"
            blocks.append(
                Grid(header, cells, title, rest(len(first), len(outcome.structure), "structure.csv"))
            )
        else:
            blocks.append("The parameters of the groups' distributions are in structure.csv.")
    return Section("parameters", "Item parameters", blocks)


def _listed(cells: dict[str, Cell], most: int = 32) -> str:
    parts = [
        f"{name} {cell.text} {cell.aside}".strip().replace(" ", "\u00a0") for name, cell in cells.items()
    ]
    return "; ".join([*parts[:most], *[f"and {len(parts) - most} more"] * (len(parts) > most)])
