"""The result of `check`, and how it is shown."""

from dataclasses import dataclass
from typing import Any

import polars as pl

from gdmkit.base.problems import counted, listing
from gdmkit.results.display import Displayed, Passage
from gdmkit.results.record import RunRecord
from gdmkit.results.summary import InputRecord
from gdmkit.results.text_table import TextTable, number

_MOST_ITEMS = 60
_MOST_ROWS = 20
_MOST_SCORES = 6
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
    distractors: pl.DataFrame | None
    """None without a key."""

    def _passages(self) -> list[Passage]:
        return [
            Passage(_read(self)),
            *(Passage([], table) for table in _tables(self)),
            Passage(_verdict(self)),
        ]


def _read(check: Check) -> list[str]:
    summary = check.summary
    sizes = [counted(summary.rows, "row"), counted(summary.examinees, "examinee") + " who count"]
    lines = [f"{', '.join(sizes)}, {counted(len(check.items), 'item')}, {summary.missing:.1%} missing"]
    files = [source for source in summary.inputs if source.role == "responses"]
    lines += [f"Read {source.name}: {source.description}" for source in files[:_MOST_ROWS]]
    if len(files) > _MOST_ROWS:
        lines.append(f"and {counted(len(files) - _MOST_ROWS, 'more file')}")
    lines.append(f"Columns: {', '.join(_roles(summary.coding))}")
    if summary.ignored_columns:
        lines.append(f"Ignored: {listing(summary.ignored_columns, 20)}")
    if codes := _codes(summary.coding):
        lines.append(f"Codes: {'; '.join(codes)}")
    return lines + [f"Note: {note}" for note in summary.notes]


def _roles(coding: dict[str, Any]) -> list[str]:
    roles = [] if coding["id"] else ["no id, so row numbers"]
    for role in ("id", "group", "weight", "frequency", "key_form"):
        if coding[role]:
            roles.append(f"{role.removeprefix('key_')} {coding[role]!r}")
    return roles + [f"facet {name!r}" for name in coding["facets"]]


def _codes(coding: dict[str, Any]) -> list[str]:
    codes = []
    if coding["missing"]:
        codes.append(f"{listing(coding['missing'])} missing")
    for kind in ("omitted", "not_reached"):
        given = [listing(coding[kind])] if coding[kind] else []
        if kind == "not_reached" and coding["trailing_not_reached"]:
            sections = len(coding["sections"])
            given.append(
                f"trailing blanks of {counted(sections, 'section')}" if sections else "trailing blanks"
            )
        if given:
            codes.append(f"{' and '.join(given)} {kind.replace('_', ' ')}, so {coding[kind + '_as']}")
    if coding["key"]:
        codes.append(f"a key for {counted(len(coding['key']), 'item')}")
    if coding["form_keys"]:
        codes.append(f"a key for each of the forms {listing(coding['form_keys'])}")
    if coding["lowest_score"]:
        codes.append(f"lowest score {coding['lowest_score']}")
    return codes


def _shown(frame: pl.DataFrame, most: int) -> TextTable:
    def cell(value: object) -> str:
        if isinstance(value, float):
            return number(value)
        return f"{value:,}" if isinstance(value, int) else str(value or "")

    rows = [[*map(cell, row)] for row in frame.head(most).rows()]
    if len(frame) > most:
        rows.append([f"and {len(frame) - most:,} more", *[""] * (frame.width - 1)])
    return TextTable([name.replace("_", " ") for name in frame.columns], rows)


def _tables(check: Check) -> list[TextTable]:
    items = check.items
    scores = [name for name in check.items.columns if name.startswith("score_")]
    # A binary item's mean says all that its shares and its difficulty do.
    items = items.drop(["highest_score", "mean", *scores] if len(scores) == 2 else scores[_MOST_SCORES:])
    spans = pl.col("items").list
    booklets = check.booklets.with_columns(items=spans.len(), first=spans.first(), last=spans.last())
    alone = len(booklets) == 1 and booklets["items"][0] == len(items)
    groups = check.groups.with_columns(pl.col("group").fill_null("(none)"))
    others = [] if alone else [booklets]
    if check.distractors is not None:
        doubtful = check.distractors.filter(pl.col("flagged").any().over("item"))
        others.insert(0, doubtful.with_columns(flagged=pl.when("flagged").then(pl.lit("beats the key"))))
    if len(groups) > 1:
        others.append(groups)
    others.append(check.skills)
    return [_shown(items, _MOST_ITEMS), *(_shown(frame, _MOST_ROWS) for frame in others if len(frame))]


def _duration(seconds: float) -> str:
    size, unit = (3600, "h") if seconds >= 7200 else (60, "min") if seconds >= 120 else (1, "s")
    return f"{seconds / size:,.{int(seconds < 2)}f} {unit}"


def _verdict(check: Check) -> list[str]:
    summary = check.summary
    lines = [_NO_ALPHA if summary.alpha is None else f"Cronbach's alpha: {summary.alpha:.3f}"]
    if outside := summary.examinees - check.booklets["examinees"].sum():
        lines.append(f"In no booklet: {counted(int(outside), 'examinee')}, whose items few others share.")
    if check.items["item_rest"].has_nulls():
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
