"""The section of a report that lists the parameters."""

import re
from string import ascii_uppercase

import polars as pl

from gdmkit.base.findings import Finding, look, subjects_of
from gdmkit.base.tables import ITEM_PROBABILITIES
from gdmkit.commands.reporting import cell_chart, population
from gdmkit.commands.reporting.canvas import svg
from gdmkit.commands.reporting.outcome import Outcome
from gdmkit.commands.reporting.page import Block, Picture, Section, rest
from gdmkit.design.models import MODELS
from gdmkit.measures import tetrachoric
from gdmkit.measures.indices import Z
from gdmkit.results.text import IS_TETRACHORIC, structure_rows
from gdmkit.results.text_table import Cell, Row, TextTable, number
from gdmkit.results.wording import series

Lines = dict[str, dict[str, Cell]]
"""For each item, its parameters by name."""

_MOST_ROWS = 400
_MOST_COLUMNS = 8
_MOST_TABLES = 4
_CODES = ("reversed_skill", "reversed_items", "flat_items", "items_at_bound", "structure_at_bound")


def _meanings(outcome: Outcome) -> list[str]:
    """What the parameters of the model's items stand for."""
    settings = outcome.summary.settings
    names = dict.fromkeys(
        [outcome.summary.model, settings.get("polytomous"), *settings.get("item_models", {}).values()]
    )
    meanings = [MODELS[name].meaning for name in names if name in MODELS]
    if "sequential" in names:
        meanings.append(
            "A number after a name is the step, which is tried by those who passed the one before."
        )
    if outcome.items["parameter"].str.contains(r"^b(_\d+)?$").any():
        meanings.append("The difficulty b is the point of the trait at which the log odds are 0.")
    return [" ".join(dict.fromkeys(meanings))]


def parameters(outcome: Outcome) -> Section | None:
    if not outcome.fitted:
        return None
    blocks: list[Block] = [*_meanings(outcome), *_item_tables(outcome), *_probabilities(outcome)]
    settings = outcome.summary.settings
    title = f"The parameters of the distribution ({settings.get('structure')})"
    blocks += _by_group(outcome.structure.filter(~IS_TETRACHORIC), title)
    pairs = pl.col("parameter").str.strip_prefix(tetrachoric.PREFIX)
    correlations = outcome.structure.filter(IS_TETRACHORIC).with_columns(pairs)
    blocks += _by_group(correlations, "The tetrachoric correlations of the skills")
    findings = outcome.findings(*_CODES)
    findings += _doubtful_slopes(outcome, findings)
    return Section("parameters", "Item parameters", blocks, findings)


def _doubtful_slopes(outcome: Outcome, known: list[Finding]) -> list[Finding]:
    """A steep slope can have a vast error too, so only a low one counts."""
    slopes = outcome.items.filter(pl.col("parameter").str.starts_with("slope_"))
    low = pl.col("estimate") < pl.col("estimate").median() / 2
    unnamed = ~pl.col("item").is_in(subjects_of(known, "reversed_items", "flat_items"))
    doubtful = slopes.filter(low, unnamed, pl.col("estimate") < Z * pl.col("se"))
    if not outcome.continuous or doubtful.is_empty():
        return []
    items = doubtful.sort("estimate", maintain_order=True)["item"].unique(maintain_order=True).to_list()
    text = f"The slope is not clearly above 0 for {series(items)}. Such an item may tell little of the trait."
    return [look("doubtful_slopes", text, items)]


def _lines(table: pl.DataFrame) -> Lines:
    # Classes go across if that fits, since they are what a reader compares.
    across = "class" in table.columns and table.n_unique(["parameter", "class"]) <= _MOST_COLUMNS
    lines: Lines = {}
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
    return lines


def _columns(lines: Lines, skills: list[str]) -> list[str]:
    """Intercepts first, then by the order of the skills, and interactions last."""
    places = {skill: k for k, skill in enumerate(skills)}
    names = dict.fromkeys(name for cells in lines.values() for name in cells)
    return sorted(names, key=lambda name: (name.count(":"), places.get(name.partition(" ")[2], -1)))


def _lettered(lines: Lines, skills: list[str]) -> tuple[Lines, dict[str, str]]:
    """The parameters with each item's skills called A, B, ..., so that items share their columns; and for
    each item, the skills that the letters stand for."""
    any_skill = "|".join(map(re.escape, sorted(skills, key=len, reverse=True)))
    skill_in_name = re.compile(rf"(?<=[ :])(?:{any_skill})(?=:|(?:_\d+)?$)")
    renamed: Lines = {}
    keys = {}
    for item, cells in lines.items():
        named = {skill for name in cells for skill in skill_in_name.findall(name)}
        letters = dict(zip((skill for skill in skills if skill in named), ascii_uppercase, strict=False))
        keys[item] = ", ".join(letters)
        renamed[item] = {_with_letters(name, skill_in_name, letters): cell for name, cell in cells.items()}
    return renamed, keys


def _with_letters(name: str, skill_in_name: re.Pattern[str], letters: dict[str, str]) -> str:
    return skill_in_name.sub(lambda match: letters[match[0]], name)


def _item_tables(outcome: Outcome) -> list[Block]:
    """A column for each parameter. Those that do not fit one table go on in another."""
    skills, every = outcome.summary.skills, _lines(outcome.items)
    lines = dict(list(every.items())[:_MOST_ROWS])
    columns = _columns(lines, skills)
    keys: dict[str, str] = {}
    notes = []
    if len(columns) > _MOST_COLUMNS and len(skills) > 1:
        lines, keys = _lettered(lines, skills)
        columns = _columns(lines, list(ascii_uppercase))
        notes.append("A, B and so on are the item's skills, in the order shown.")
    if outcome.items["se"].is_not_null().any():
        notes.append("Standard errors are in brackets; a parameter that is fixed or not determined has none.")
    notes.append(rest(len(lines), len(every), "items.csv").strip())
    if len(columns) > _MOST_TABLES * _MOST_COLUMNS:
        notes.append("items.csv has the further parameters.")
    tables: list[Block] = []
    for start in range(0, min(len(columns), _MOST_TABLES * _MOST_COLUMNS), _MOST_COLUMNS):
        shown = columns[start : start + _MOST_COLUMNS]
        rows: list[Row] = [
            [item, keys.get(item, ""), *(cells.get(name, "") for name in shown)]
            for item, cells in lines.items()
            if not cells.keys().isdisjoint(shown)
        ]
        if start:
            tables.append(TextTable(["item", "skills", *shown], rows, "Further parameters", words=2))
        else:
            note = " ".join(filter(None, notes))
            tables.append(TextTable(["item", "skills", *shown], rows, note=note, words=2))
    return tables


def _probabilities(outcome: Outcome) -> list[Block]:
    table = outcome.item_probabilities
    items = [] if table is None else cell_chart.first_items(table)
    if table is None or not items:
        return []
    caption = "Each item's probabilities at each combination of its skills' levels"
    caption += ", with 95% intervals." if table["se"].is_not_null().any() else "."
    caption += rest(len(items), table["item"].n_unique(), ITEM_PROBABILITIES.name)
    return [Picture(svg(cell_chart.item_probabilities(outcome, items)), caption)]


def _by_group(structure: pl.DataFrame, title: str) -> list[Block]:
    if structure.is_empty():
        return []
    groups = structure["group"].unique(maintain_order=True).head(population.MOST_GROUPS).to_list()
    first = structure.filter(pl.col("group").is_in(groups))
    table = structure_rows(first)
    if len(table.header) > _MOST_COLUMNS + 1 or len(table.rows) > _MOST_ROWS:
        return [f"{title} are in structure.csv."]
    return [TextTable(table.header, table.rows, title, rest(len(first), len(structure), "structure.csv"))]
