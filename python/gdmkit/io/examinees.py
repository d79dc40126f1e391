"""The columns that describe an examinee: ID, group, weight, frequency and any that are carried along."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import polars as pl

from gdmkit.base import limits
from gdmkit.base.errors import InputError
from gdmkit.base.findings import Finding, look, note
from gdmkit.base.problems import SCREENFUL, Problems, counted, listing, nearest, quoted
from gdmkit.base.words import BLANKS, fold, tidy
from gdmkit.design.coding import Coding
from gdmkit.io.selection import expand_ranges
from gdmkit.io.table import Batch, Table, as_text

_THOUSANDS = r"^[1-9]\d{0,2}[.,]\d{3}$"
_NO_EXAMINEES = (
    *("total", "totals", "grand total", "sum", "mean", "average"),
    *("key", "answer key", "answers", "points possible", "max", "maximum", "max score"),
)
_LEAST_WEIGHT = 1e-290
"""A smaller total cannot be rescaled."""
_WITHOUT = {
    "group": "every examinee takes the mixture of the groups",
    "weight": "the examinees are not weighted",
    "frequency": "each row counts once",
}


class ExamineeColumns:
    """Reads and vets those columns. In its frames they are named by role, and carried ones by number."""

    def __init__(
        self, tables: Sequence[Table], coding: Coding, carry: Sequence[str], scoring: bool, problems: Problems
    ) -> None:
        self.findings: list[Finding] = []
        self.names: dict[str, str] = {}
        self._problems = problems
        self._groups: dict[str, str | None] = {}
        self._marks: dict[tuple[str, int], set[str]] = {}
        asked = {
            "id": coding.id or "id",
            "group": coding.group,
            "weight": coding.weight,
            "frequency": coding.frequency,
        }
        for role, name in asked.items():
            if name is not None:
                optional = scoring or (role == "id" and coding.id is None)
                self._assign(role, name, tables, optional and not (role == "id" and coding.long))
        if "id" not in self.names and coding.id is not None and scoring:
            self.findings.append(
                note(
                    "numbered_by_row",
                    f"There is no column {quoted(coding.id)}, so the examinees are numbered by row.",
                )
            )
        carried = expand_ranges(
            carry, [name for name in tables[0].columns if name], "An option", tables[0].origin
        )
        for number, name in enumerate(carried):
            self._assign(str(number), name, tables, optional=False)
        problems.refuse()

    def _assign(self, role: str, name: str, tables: Sequence[Table], optional: bool) -> None:
        lacking = [table for table in tables if table.find(name) is None]
        if not lacking:
            self.names[role] = tables[0].columns[tables[0].find(name) or 0]
        elif not optional or len(lacking) < len(tables):
            remedy = "Add it." if role.isdigit() else f"Add it, or name another with --{role}."
            for table in lacking:
                self._problems.add(
                    f"{table.origin} has no column {quoted(name)}. {nearest(name, table.columns)} {remedy}"
                )
        elif role != "id":
            self.findings.append(
                look("column_absent", f"There is no {role} column {quoted(name)}, so {_WITHOUT[role]}.")
            )

    def takes(self) -> set[str]:
        """The folded names of the columns."""
        return {fold(name) for name in self.names.values()}

    def positions(self, table: Table) -> dict[str, int]:
        return {role: table.find(name) or 0 for role, name in self.names.items()}

    def read(self, table: Table, batch: Batch, positions: dict[str, int]) -> pl.DataFrame:
        columns = {}
        for role, at in positions.items():
            if role == "id":
                ids = as_text(batch.column(at))
                columns[role] = ids.str.strip_chars().replace("", None) if table.typed_by_hand else ids
            elif role == "group":
                columns[role] = self._labels(table, batch.column(at))
            else:
                columns[role] = self._numbers(table, batch, at, role)
        return pl.DataFrame(columns)

    def _labels(self, table: Table, column: pl.Series) -> pl.Series:
        cells = as_text(column)
        distinct = cells.unique().drop_nulls()
        # pandas writes the group 1 as 1.0 once any value is missing.
        spelled = distinct.str.replace(r"^\s*(-?\d+)[.,]0+\s*$", "${1}").str.normalize("NFC")
        labels = [None if fold(cell) in BLANKS else tidy(cell) for cell in spelled]
        self._groups.update(zip(distinct, labels, strict=True))
        if len(set(self._groups.values()) - {None}) > limits.GROUPS:
            raise InputError(
                f"{table.origin}, column {quoted(self.names['group'])}: "
                "there are more groups than the limit, "
                f"{limits.GROUPS:,}. Merge some, or name another column with --group."
            )
        return (
            cells
            if labels == distinct.to_list()
            else cells.replace(distinct, pl.Series(labels, dtype=pl.String))
        )

    def _numbers(self, table: Table, batch: Batch, at: int, role: str) -> pl.Series:
        column = batch.column(at)
        ambiguous = np.zeros(len(column), dtype=bool)
        if column.dtype.is_numeric() or column.dtype == pl.Boolean:
            numbers = column.cast(pl.Float64)
        else:
            column = as_text(column).str.strip_chars()
            self._note_decimal_marks(table, at, column)
            numbers = column.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
            if role == "frequency":
                ambiguous = column.str.contains(_THOUSANDS).fill_null(False).to_numpy()
        values = numbers.to_numpy()
        bad = ~np.isfinite(values) | ambiguous
        if not role.isdigit():
            bad |= values < 0
        if role == "frequency":
            bad |= values != np.floor(values)
        for row in np.flatnonzero(bad)[: SCREENFUL + 1].tolist():
            cell = as_text(column[row : row + 1]).item() or ""
            self._problems.add(
                f"{table.where(batch.rows[row], at)}: {_complaint(role, cell, ambiguous[row])}"
            )
        return numbers

    def _note_decimal_marks(self, table: Table, at: int, cells: pl.Series) -> None:
        """A comma is a decimal mark, unless the column shows that it may separate thousands."""
        marks = self._marks.setdefault((table.origin, at), set())
        was = set(marks)
        comma, point = (cells.str.contains(mark, literal=True) for mark in ",.")
        marked = cells.filter(comma)
        kinds = {
            "comma": comma.any(),
            "point": point.any(),
            "whole": (~comma & ~point).any(),
            "decimal": not marked.str.contains(_THOUSANDS).all(),
        }
        marks.update(kind for kind, seen in kinds.items() if seen)
        if {"comma", "point"} <= marks and not {"comma", "point"} <= was:
            self._problems.add(
                f"{table.origin}, column {quoted(table.columns[at])}: "
                "the numbers have both commas and points. "
                "Write them with one decimal mark and no thousands separator."
            )

    def vet(self, frame: pl.DataFrame) -> None:
        """The rules on all the examinees together."""
        for (origin, _), marks in self._marks.items():
            if marks == {"comma", "whole"}:
                self.findings.append(
                    look(
                        "decimal_comma",
                        f"{origin}: numbers such as 1,234 were read with a decimal comma. "
                        "If the comma separates thousands, remove it.",
                    )
                )
        if "frequency" in frame and (total := frame["frequency"].sum()) > limits.FREQUENCY_TOTAL:
            raise InputError(
                f"The frequencies in {quoted(self.names['frequency'])} sum to {total:,.0f}; the limit is "
                f"{limits.FREQUENCY_TOTAL:,}. For sampling weights, use --weight."
            )
        if "weight" in frame and (mass := float(frame["weight"].sum())) and not _LEAST_WEIGHT < mass < np.inf:
            size = "large" if mass > 1 else "small"
            raise InputError(
                f"The weights in {quoted(self.names['weight'])} are too {size} to add. Rescale them."
            )
        if words := sorted(
            cell.strip() for cell, label in self._groups.items() if not label and cell.strip(" .")
        ):
            self.findings.append(
                note("no_group_value", f"The group {listing(words)} was read as no group value.", words)
            )
        labels = sorted({label for label in self._groups.values() if label})
        if "group" in frame and len(frame) and not labels:
            self.findings.append(
                look("empty_group_column", f"The column {quoted(self.names['group'])} holds no group value.")
            )
        spellings = Counter(map(fold, labels))
        if alike := [label for label in labels if spellings[fold(label)] > 1]:
            self.findings.append(
                look(
                    "groups_spelled_alike",
                    f"The groups {listing(alike)} are kept apart, though spelled almost alike.",
                    alike,
                )
            )
        if "id" in frame:
            self.findings += _odd_ids(frame["id"])


def _complaint(role: str, cell: str, ambiguous: bool) -> str:
    if ambiguous:
        return f"{quoted(cell)} may have a thousands separator. Write --frequency counts as plain digits."
    found = "the value is missing" if fold(cell) in BLANKS else f"{quoted(cell)} cannot be used"
    if role == "weight":
        return (
            f"{found}. A --weight is a finite number, 0 or more; give 0 to an examinee who should not count."
        )
    if role == "frequency":
        return f"{found}. A --frequency is a whole number, 0 or more; for sampling weights, use --weight."
    return f"{found}. The column needs a finite number in every row."


def _odd_ids(ids: pl.Series) -> list[Finding]:
    findings = []
    if blank := ids.null_count():
        findings.append(look("blank_id", f"The ID is blank in {counted(blank, 'row')}; they are kept."))
        ids = ids.drop_nulls()
    for end, at in (("first", 0), ("last", -1))[: len(ids)]:
        if fold(ids[at]).rstrip(":") in _NO_EXAMINEES:
            findings.append(
                look(
                    "total_row",
                    f"The {end} row, {quoted(ids[at])}, was read as an examinee. If it is none, remove it.",
                )
            )
    # Sorted hashes find the repeats in a fraction of the memory that a table of the IDs would take.
    hashes = ids.hash().to_numpy(writable=True)
    hashes.sort()
    twice = hashes[1:][hashes[1:] == hashes[:-1]]
    if len(twice):
        suspects = ids.filter(ids.hash().is_in(pl.Series(twice[:1000]).implode()))
        if repeated := suspects.filter(suspects.is_duplicated()).unique(maintain_order=True).to_list():
            shown = ", ".join(map(quoted, repeated[:8]))
            findings.append(
                look(
                    "repeated_id",
                    f"An ID is repeated in {counted(len(twice), 'row')} ({shown}); every row is kept.",
                )
            )
    return findings
