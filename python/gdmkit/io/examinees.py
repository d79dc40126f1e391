"""The columns that describe an examinee: ID, group, weight, frequency, PSU, form and any that are carried."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import PurePath

import numpy as np
import polars as pl

from gdmkit.base import limits
from gdmkit.base.errors import InputError
from gdmkit.base.findings import Finding, look, note
from gdmkit.base.problems import Problems, RowFault, counted, listing, nearest, quoted
from gdmkit.base.words import BLANKS, code, fold, group_label, is_excel_error
from gdmkit.design.coding import Coding
from gdmkit.design.marks import no_such_form
from gdmkit.io.covariates import COVARIATE, CovariateReader
from gdmkit.io.names import ROW_NAMES, expand_ranges
from gdmkit.io.shapes import has_rater_rows
from gdmkit.io.table import Batch, Table, as_text
from gdmkit.io.weights import THOUSANDS, Notation

_SHOWN = 3
_TEXT = re.compile(r"^(?![-+]?inf)(?=.{4}).*([^\W\deE]|\d-\d)", re.IGNORECASE)
_LEAST_WEIGHT = 1e-290
"""A smaller total cannot be rescaled."""
_WITHOUT = {
    "group": "every examinee takes the mixture of the groups",
    "weight": "the examinees are not weighted",
    "frequency": "each row counts once",
    "psu": "the intervals take the examinees to be drawn one by one",
}
BACKGROUND = "background:"
"""How the role of a column of `Coding.background` begins."""


class ExamineeColumns:
    """Reads and vets those columns. In its frames they are named by role, and carried ones by number."""

    def __init__(
        self, tables: Sequence[Table], coding: Coding, carry: Sequence[str], problems: Problems
    ) -> None:
        self.findings: list[Finding] = []
        self.names: dict[str, str] = {}
        self.notations: dict[tuple[str, int], Notation] = {}
        self._problems = problems
        self._groups: dict[str, str | None] = {}
        self._coding = coding
        stacked = coding.long or has_rater_rows(tables[0], coding)
        # Only a column that a model recorded, and that nobody typed, may be absent.
        may_lack_id = not stacked and (coding.id is None or "id" in coding.inherited)
        self._assign("id", coding.id or "id", tables, may_lack_id)
        for role, name in (
            ("group", coding.group),
            ("weight", coding.weight),
            ("frequency", coding.frequency),
            ("psu", coding.psu),
        ):
            if name is not None:
                self._assign(role, name, tables, role in coding.inherited)
        if coding.key_form is not None:
            self._assign("key-form", coding.key_form, tables, optional=False)
        if "id" not in self.names and coding.id is not None:
            text = f"There is no column {quoted(coding.id)}, so the examinees are numbered by row."
            self.findings.append(note("numbered_by_row", text))
        carried = expand_ranges(
            carry, [name for name in tables[0].columns if name], "An option", tables[0].origin
        )
        for number, name in enumerate(carried):
            self._assign(str(number), name, tables, optional=False)
        self.options: dict[str, str] = {}
        """The option that asks for each background column, by its folded name."""
        header = [name for name in tables[0].columns if name]
        for entry, option in coding.background.items():
            for name in expand_ranges([entry], header, option, tables[0].origin):
                self.options.setdefault(fold(name), option)
        for name in header:
            if fold(name) in self.options:
                self._assign(BACKGROUND + fold(name), name, tables, optional=False)
        roles = {}
        for name in expand_ranges(coding.covariates, header, "--covariate", tables[0].origin):
            self.options.setdefault(fold(name), "--covariate")
            self._assign(COVARIATE + fold(name), name, tables, optional=False)
            roles[COVARIATE + fold(name)] = name
        self.covariates = CovariateReader(roles, coding.missing, problems)
        problems.refuse()

    def _assign(self, role: str, name: str, tables: Sequence[Table], optional: bool) -> None:
        lacking = [table for table in tables if table.find(name) is None]
        if not lacking:
            is_row_names = fold(name) == ROW_NAMES
            self.names[role] = ROW_NAMES if is_row_names else tables[0].columns[tables[0].find(name) or 0]
        elif not optional or len(lacking) < len(tables):
            is_further = role.isdigit() or role.startswith((BACKGROUND, COVARIATE))
            remedy = "Add it." if is_further else f"Add it, or name another with --{role}."
            for table in lacking:
                hint = " --worksheet chooses among the sheets." if table.sheet and len(tables) > 1 else ""
                self._problems.add(
                    f"{table.origin} has no column {quoted(name)}. {nearest(name, table.columns)} "
                    f"{remedy}{hint}"
                )
        elif role != "id":
            text = f"There is no {role} column {quoted(name)}, so {_WITHOUT[role]}."
            self.findings.append(look("column_absent", text))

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
            elif role.startswith(BACKGROUND):
                columns[role] = as_text(batch.column(at)).str.strip_chars().replace("", None)
            elif role == "group":
                columns[role] = self._labels(table, batch.column(at))
            elif role == "psu":
                columns[role] = self._psus(table, batch, at)
            elif role == "key-form":
                columns[role] = self._form_places(table, batch, at)
            elif not role.startswith(COVARIATE):
                columns[role] = self._numbers(table, batch, at, role)
        if len(columns) == len(positions):
            return pl.DataFrame(columns)
        covariates = self.covariates.read(
            table, batch, positions, partial(self._note_decimal_marks, table, batch)
        )
        return pl.DataFrame(columns).hstack(covariates) if columns else covariates

    def _labels(self, table: Table, column: pl.Series) -> pl.Series:
        cells = as_text(column)
        distinct = cells.unique().drop_nulls()
        labels = list(map(group_label, distinct))
        self._groups.update(zip(distinct, labels, strict=True))
        if len(set(self._groups.values()) - {None}) > limits.GROUPS:
            raise InputError(
                f"{table.origin}, column {quoted(self.names['group'])}: there are more groups than the "
                f"limit, {limits.GROUPS:,}. Merge some, or name another column with --group."
            )
        if labels == distinct.to_list():
            return cells
        return cells.replace(distinct, pl.Series(labels, dtype=pl.String))

    def _psus(self, table: Table, batch: Batch, at: int) -> pl.Series:
        cells = as_text(batch.column(at))
        distinct = cells.unique().drop_nulls()
        labels = cells.replace(distinct, pl.Series(list(map(group_label, distinct)), dtype=pl.String))
        reason = (
            "the value is missing. Every row needs its --psu; give an examinee who was sampled alone one "
            "of their own."
        )
        for row in labels.is_null().arg_true()[: self._problems.room]:
            self._problems.add_row(
                RowFault(table.origin, int(batch.rows[row]), reason, table.columns[at], "")
            )
        return labels

    def _form_places(self, table: Table, batch: Batch, at: int) -> pl.Series:
        """Each row's place among the key's forms; one past the last for a blank, as an absentee may have."""
        cells = as_text(batch.column(at)).fill_null("")
        known = {code(form): place for place, form in enumerate(self._coding.form_keys)}
        distinct = cells.unique(maintain_order=True)
        unknown = [cell for cell in distinct if code(cell) not in known and fold(cell) not in BLANKS]
        reason = no_such_form(self._coding)
        for row in cells.is_in(unknown).arg_true()[: self._problems.max_rejected + 1]:
            self._problems.add_row(
                RowFault(table.origin, int(batch.rows[row]), reason, table.columns[at], cells[row])
            )
        places = [known.get(code(cell), len(known)) for cell in distinct]
        return cells.replace_strict(distinct, places, return_dtype=pl.UInt16)

    def _numbers(self, table: Table, batch: Batch, at: int, role: str) -> pl.Series:
        column = batch.column(at)
        ambiguous = np.zeros(len(column), dtype=bool)
        if column.dtype.is_numeric() or column.dtype == pl.Boolean:
            numbers = column.cast(pl.Float64)
        else:
            column = as_text(column).str.strip_chars()
            self._note_decimal_marks(table, batch, at, column)
            numbers = column.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
            if role == "frequency":
                ambiguous = column.str.contains(THOUSANDS).fill_null(False).to_numpy()
        values = numbers.to_numpy()
        bad = ~np.isfinite(values) | ambiguous
        if not role.isdigit():
            bad |= values < 0
        if role == "frequency":
            bad |= values != np.floor(values)
        for row in np.flatnonzero(bad)[: self._problems.room].tolist():
            cell = as_text(column[row : row + 1]).item() or ""
            complaint = _complaint(role, cell, ambiguous[row])
            self._problems.add_row(
                RowFault(table.origin, int(batch.rows[row]), complaint, table.columns[at], cell)
            )
        return pl.Series(np.where(bad, 0.0, values)) if bad.any() else numbers

    def _note_decimal_marks(self, table: Table, batch: Batch, at: int, cells: pl.Series) -> None:
        notation = self.notations.setdefault((table.origin, at), Notation(fold(table.columns[at])))
        was_mixed = {"comma", "point"} <= notation.kinds
        notation.add(cells, lambda row: table.where(batch.rows[row], at))
        if {"comma", "point"} <= notation.kinds and not was_mixed:
            self._problems.add(
                f"{table.origin}, column {quoted(table.columns[at])}: the numbers have both commas and "
                "points. Write them with one decimal mark and no thousands separator."
            )

    def vet(self, frame: pl.DataFrame, where: Callable[[int], str]) -> None:
        """The rules on all the examinees together."""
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
        if "group" in frame and len(frame):
            self.findings += self._odd_groups()
        if "id" in frame:
            self.findings += _odd_ids(frame["id"], where)

    def _odd_groups(self) -> list[Finding]:
        findings = []
        words = sorted(cell.strip() for cell, label in self._groups.items() if not label and cell.strip(" ."))
        if words:
            text = f"The group {listing(words)} was read as no group value."
            findings.append(note("no_group_value", text, words))
        labels = sorted({label for label in self._groups.values() if label})
        if not labels:
            text = f"The column {quoted(self.names['group'])} holds no group value."
            findings.append(look("empty_group_column", text))
        spellings = Counter(map(fold, labels))
        if alike := [label for label in labels if spellings[fold(label)] > 1]:
            text = f"The groups {listing(alike)} are kept apart, though spelled almost alike."
            findings.append(look("groups_spelled_alike", text, alike))
        return findings


def _complaint(role: str, cell: str, ambiguous: bool) -> str:
    if ambiguous:
        return f"{quoted(cell)} may have a thousands separator. Write --frequency counts as plain digits."
    if fold(cell) in BLANKS:
        fault = "the value is missing"
    elif _TEXT.search(cell) and not is_excel_error(cell):
        fault = "the cell holds text"  # It may be a name or an ID.
    else:
        fault = f"{quoted(cell)} cannot be used"
    if role == "weight":
        return (
            f"{fault}. A --weight is a finite number, 0 or more; give 0 to an examinee who should not count."
        )
    if role == "frequency":
        return f"{fault}. A --frequency is a whole number, 0 or more; for sampling weights, use --weight."
    return f"{fault}. The column needs a finite number in every row."


def _odd_ids(ids: pl.Series, where: Callable[[int], str]) -> list[Finding]:
    findings = []
    if blank := ids.null_count():
        findings.append(look("blank_id", f"The ID is blank in {counted(blank, 'row')}; they are kept."))
    # Sorted hashes find the repeats in a fraction of the memory that a table of the IDs would take.
    hashes = ids.drop_nulls().hash().to_numpy(writable=True)
    hashes.sort()
    twice = hashes[1:][hashes[1:] == hashes[:-1]]
    if len(twice):
        suspects = (ids.hash().is_in(pl.Series(twice[:1000]).implode()) & ids.is_not_null()).arg_true()
        if repeats := suspects.filter(~ids.gather(suspects).is_first_distinct()).to_list():
            # A finding is stored, so it holds no ID and no path.
            places = [PurePath(where(row)).name for row in repeats[:_SHOWN]]
            shown = "; ".join(places) + ("; ..." if len(twice) > _SHOWN else "")
            text = f"An ID is repeated in {counted(len(twice), 'row')} ({shown}); every row is kept."
            findings.append(look("repeated_id", text))
    return findings
