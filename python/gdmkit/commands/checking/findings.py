"""The result of `check`, and how it is shown."""

from dataclasses import dataclass
from typing import Any

import polars as pl

from gdmkit.base.problems import counted, listing
from gdmkit.results.display import Displayed, Passage
from gdmkit.results.record import RunRecord
from gdmkit.results.summary import InputRecord
from gdmkit.results.text_table import TextTable, number

_MOST_ITEMS, _MOST_ROWS, _MOST_SCORES = 60, 20, 6
_NO_ALPHA = "No Cronbach's alpha: it needs totals that vary, and half the examinees to answer every item."


class CheckSummary(RunRecord):
    model: str
    structure: str
    inputs: list[InputRecord]
    coding: dict[str, Any]
    """The columns, codes, key and layouts that were used, as in the model file."""
    rows: int
    examinees: int
    missing: float
    alpha: float | None
    ignored_columns: list[str]
    profiles: int
    equivalence_classes: int
    parameters: int
    complete: bool
    """The items tell every two profiles apart."""
    identification: list[str]
    """Each reason found why the design cannot identify the model."""
    predicted_seconds: tuple[float, float]
    predicted_bytes: int
    available_bytes: int


@dataclass(frozen=True, repr=False, eq=False)
class Check(Displayed):
    """What `fit` would read, and what it would need. `print` shows it."""

    summary: CheckSummary
    items: pl.DataFrame
    skills: pl.DataFrame
    groups: pl.DataFrame
    booklets: pl.DataFrame

    def _passages(self) -> list[Passage]:
        return [
            Passage(_read(self)),
            *(Passage([], table) for table in _tables(self)),
            Passage(_verdict(self)),
        ]


def _read(found: Check) -> list[str]:
    summary, coding = found.summary, found.summary.coding
    sizes = [counted(summary.rows, "row"), counted(summary.examinees, "examinee") + " who count"]
    lines = [f"{', '.join(sizes)}, {counted(len(found.items), 'item')}, {summary.missing:.1%} missing"]
    files = [source for source in summary.inputs if source.role == "responses"]
    lines += [f"Read {source.name}: {source.description}" for source in files[:_MOST_ROWS]]
    lines += [f"and {counted(len(files) - _MOST_ROWS, 'more file')}"] * (len(files) > _MOST_ROWS)
    roles = [f"{role} {coding[role]!r}" for role in ("id", "group", "weight", "frequency") if coding[role]]
    roles += [f"facet {name!r}" for name in coding["facets"]]
    lines.append(f"Columns: {', '.join(['no id, so row numbers'] * (not coding['id']) + roles)}")
    lines += [f"Ignored: {listing(summary.ignored_columns, 20)}"] * bool(summary.ignored_columns)
    codes = [f"{listing(coding['missing'])} missing"] * bool(coding["missing"])
    for kind in ("omitted", "not_reached"):
        given = [listing(coding[kind])] * bool(coding[kind])
        given += ["trailing blanks"] * (kind == "not_reached" and coding["trailing_not_reached"])
        codes += [f"{' and '.join(given)} {kind.replace('_', ' ')}, so {coding[kind + '_as']}"] * bool(given)
    codes += [f"a key for {counted(len(coding['key'] or ()), 'item')}"] * bool(coding["key"])
    codes += [f"lowest score {coding['lowest_score']}"] * bool(coding["lowest_score"])
    lines += [f"Codes: {'; '.join(codes)}"] * bool(codes)
    return lines + [f"Note: {note}" for note in summary.notes]


def _shown(frame: pl.DataFrame, most: int) -> TextTable:
    def cell(value: object) -> str:
        if isinstance(value, float):
            return number(value)
        return f"{value:,}" if isinstance(value, int) else str(value or "")

    rows = [[*map(cell, row)] for row in frame.head(most).rows()]
    rows += [[f"and {len(frame) - most:,} more", *[""] * (frame.width - 1)]] * (len(frame) > most)
    return TextTable([name.replace("_", " ") for name in frame.columns], rows)


def _tables(found: Check) -> list[TextTable]:
    items, scores = found.items, [name for name in found.items.columns if name.startswith("score_")]
    # A binary item's mean says all that its shares and its difficulty do.
    items = items.drop(["highest_score", "mean", *scores] if len(scores) == 2 else scores[_MOST_SCORES:])
    spans = pl.col("items").list
    booklets = found.booklets.with_columns(items=spans.len(), first=spans.first(), last=spans.last())
    alone = len(booklets) == 1 and booklets["items"][0] == len(items)
    groups = found.groups.with_columns(pl.col("group").fill_null("(none)"))
    others = [booklets] * (not alone) + [groups] * (len(groups) > 1) + [found.skills]
    return [_shown(items, _MOST_ITEMS), *(_shown(frame, _MOST_ROWS) for frame in others if len(frame))]


def _duration(seconds: float) -> str:
    size, unit = (3600, "h") if seconds >= 7200 else (60, "min") if seconds >= 120 else (1, "s")
    return f"{seconds / size:,.{int(seconds < 2)}f} {unit}"


def _verdict(found: Check) -> list[str]:
    summary = found.summary
    lines = [_NO_ALPHA if summary.alpha is None else f"Cronbach's alpha: {summary.alpha:.3f}"]
    if outside := summary.examinees - found.booklets["examinees"].sum():
        lines.append(f"In no booklet: {counted(int(outside), 'examinee')}, whose items few others share.")
    if found.items["item_rest"].has_nulls():
        lines.append("An item-rest correlation is empty where the item or the rest does not vary.")
    sizes = f"{counted(summary.parameters, 'parameter')}, {counted(summary.profiles, 'profile')}"
    lines.append(f"Model: {summary.model}, {summary.structure}, {sizes}")
    if summary.complete and any(source.role == "q" for source in summary.inputs):
        lines.append("The Q-matrix is complete: the items tell every two profiles apart.")
    lines += summary.identification or ["Nothing was found that keeps the design from identifying the model."]
    memory = f"{summary.predicted_bytes / 1e6:,.0f} MB, of {summary.available_bytes / 1e6:,.0f} MB free"
    time = " to ".join(map(_duration, summary.predicted_seconds))
    lines.append(f"A fit should take {time}, and about {memory}.")
    if summary.warnings:
        lines.append(f"The input drew {counted(len(summary.warnings), 'warning')}.")
    return lines
