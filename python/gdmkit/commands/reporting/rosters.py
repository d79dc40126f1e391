"""Who is in which class, the school of each class, and the name of its page."""

import hashlib
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from gdmkit.base.errors import InputError
from gdmkit.base.findings import Finding, announce, look
from gdmkit.base.problems import counted, listing, quoted
from gdmkit.base.words import fold
from gdmkit.commands.reporting.outcome import Outcome
from gdmkit.data.units import sorted_by_labels, unit_labels
from gdmkit.io.names import compact

_SCHOOL = re.compile(r"(id|cnt)?(sch|school|campus)(id|name|code|no|nr|number)?")
_CLASS = re.compile(r"class|room|section|teacher|course|period|form")
_DEVICES = re.compile(r"con|prn|aux|nul|(com|lpt)\d")
"""Windows opens no file of such a name."""
_LONGEST_NAME = 50


class Roster(NamedTuple):
    labels: tuple[str | None, ...]
    """A value for each of `Rosters.columns`."""
    school: tuple[str, ...] | None
    rows: list[int]
    file: str


class Rosters(NamedTuple):
    columns: list[str]
    """Those that make a class, as the responses named them. The last is the class's own."""
    school_columns: list[str]
    classes: list[Roster]
    findings: list[Finding]


def _available(outcome: Outcome) -> dict[str, str]:
    """The examinee table's column for each column of the responses that it holds."""
    summary = outcome.summary
    roles = {summary.id_column: "id", summary.settings.get("group"): "group"}
    return {name: column for name, column in roles.items() if name} | summary.kept_columns


def _spelled(outcome: Outcome, name: str, option: str) -> str:
    available = _available(outcome)
    for known, column in reversed(available.items()):
        if fold(name) in (fold(known), fold(column)):
            return known
    kept = f" It has {listing(available)}." if available else ""
    raise InputError(
        f"{option} names {quoted(name)}, which this result does not hold.{kept} Run `gdmkit "
        f"{outcome.summary.command}` again with --keep {quoted(name)}."
    )


def column_of(outcome: Outcome, name: str, option: str) -> str:
    return _available(outcome)[_spelled(outcome, name, option)]


def rosters(outcome: Outcome, examinees: pl.DataFrame, by: Sequence[str]) -> Rosters:
    names = (name.strip() for entry in by for name in entry.split(","))
    columns = list(dict.fromkeys(_spelled(outcome, name, "--by") for name in names))
    available = _available(outcome)

    def labels(name: str) -> pl.Series:
        return unit_labels(examinees[available[name]].cast(pl.String))

    keys, findings = [labels(name) for name in columns], []
    school_columns, schools = columns[:-1], keys[:-1]
    if not school_columns:
        for name in _possible_schools(outcome, columns[0]):
            pairs = pl.DataFrame({"unit": keys[0], "school": labels(name)})
            known = pairs.drop_nulls().unique()
            spanning = known["unit"].n_unique() < len(known)
            holds_schools = known["school"].n_unique() == len(known) and not _CLASS.search(fold(columns[0]))
            if known.is_empty() or (spanning and (holds_schools or not _SCHOOL.fullmatch(compact(name)))):
                continue
            school_columns, schools = [name], [pairs["school"]]
            if spanning:
                # 5A of one school is not 5A of the next, and its teacher must not see those students.
                text = f"A value of {quoted(columns[0])} occurs in several schools, so each has its own page."
                findings.append(look("class_in_several_schools", text))
                columns, keys = [name, *columns], [*schools, *keys]
            else:
                schools = [keys[0].replace_strict(known["unit"], known["school"], default=None)]
            break
    table = pl.DataFrame({str(place): key for place, key in enumerate([*keys, *schools])}).with_row_index(
        "row"
    )
    places = table.columns[1:]
    classes = sorted_by_labels(table.group_by(places).agg("row"), places).rows()
    if homeless := keys[-1].null_count():
        text = f"{quoted(columns[-1])} is blank for {counted(homeless, 'student')}, who are on a page apart."
        findings.append(look("no_class", text))
    files = _file_names([row[: len(keys)] for row in classes])
    listed = []
    for (*values, rows), file in zip(classes, files, strict=True):
        school = tuple(values[len(keys) :])
        listed.append(
            Roster(tuple(values[: len(keys)]), school if school and all(school) else None, rows, file)
        )
    return Rosters(columns, school_columns, listed, announce(findings))


def _possible_schools(outcome: Outcome, column: str) -> list[str]:
    """The columns named like a school, and then those of the run's other breakdowns, finest first."""
    if _SCHOOL.fullmatch(compact(column)):
        return []
    others = [name for name in _available(outcome) if name != column]
    named = [name for name in others if _SCHOOL.fullmatch(compact(name))]
    if outcome.breakdown is None:
        return named
    sizes = dict(outcome.breakdown.group_by("by").agg(pl.col("unit").n_unique()).rows())
    return named + sorted((name for name in others if name in sizes), key=lambda name: -sizes[name])


def _file_names(classes: list[tuple[str | None, ...]]) -> list[str]:
    """Only letters, digits, - and _. Labels that would share a name, in any letter case, each get a hash."""
    stems = [
        "_".join(re.sub(r"[\W_]+", "-", label or "none").strip("-") or "class" for label in labels)
        for labels in classes
    ]
    stems = [stem[-_LONGEST_NAME:].lstrip("-_") for stem in stems]
    uses = Counter(map(fold, stems))
    return [
        f"{stem}--{hashlib.sha256(repr(labels).encode()).hexdigest()[:10]}.html"
        if uses[fold(stem)] > 1 or _DEVICES.fullmatch(fold(stem))
        else f"{stem}.html"
        for stem, labels in zip(stems, classes, strict=True)
    ]
