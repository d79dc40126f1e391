"""Reading the layout of a fixed-width file."""

import re

from pydantic import ValidationError

from gdmkit.base.findings import Finding, note
from gdmkit.base.problems import Problems, listing, quoted
from gdmkit.base.words import fold, whole
from gdmkit.design.coding import Layout, LayoutField
from gdmkit.io.fixed import fields_of
from gdmkit.io.names import compact
from gdmkit.io.sources import Source
from gdmkit.io.tables import Sheet, read_sheet

_COLUMNS = ["name", "start", "width"]
_ENDS = ("end", "stop", "last", "to", "endcolumn", "endposition")
_LINES = ("record", "line", "card")
_REMEDIES = {
    r"(implied)?(dec|decs|decimal|decimals)(places)?": "Call it decimals.",
    r"(answer|correct)?key|answer|correct(answer)?": "Give the key with --key, and remove the column.",
    r"(missing|omit|omitted)(codes?|values?)?": "Give the codes to --missing or --omitted, and remove it.",
    r"form|version|booklet": "Give each form a layout of its own.",
}
"""By the name of a column that could change a score."""


def read_layout(source: Source, findings: list[Finding] | None = None) -> Layout:
    """Read a table `name,start,width`, with `decimals` if a field has an implied decimal point."""
    sheet = read_sheet(source, "the layout", _COLUMNS)
    names, starts, widths = sheet.require(_COLUMNS, "name,start,width, and may have decimals")
    decimals = sheet.column("decimals") or [""] * len(names)
    problems = Problems()
    layout: Layout = []
    for row, name, start, width, places in zip(sheet.rows, names, starts, widths, decimals, strict=True):
        cells = {"start": start, "width": width, "decimals": places or "0"}
        try:
            layout.append(
                LayoutField.model_validate({"name": name} | {k: whole(v) for k, v in cells.items()})
            )
        except ValidationError as error:
            for fault in error.errors():
                column = str(fault["loc"][0]) if fault["loc"] else ""
                problems.add(
                    f"{sheet.table.where(row)}: {quoted(cells.get(column, name))} cannot be the {column}. "
                    f"{fault['msg']}; columns count from 1."
                    if column
                    else f"{sheet.table.where(row)}: {fault['ctx']['error']}."
                )
    seen: set[str] = set()
    for field in fields_of(layout):
        if fold(field.name) in seen:
            problems.add(
                f"{sheet.table.origin}: two fields are named {quoted(field.name)}. Rename or remove one."
            )
        seen.add(fold(field.name))
    problems.refuse()
    passed_over = _further_columns(sheet, layout)
    if findings is not None:
        findings += passed_over
    return layout


def _further_columns(sheet: Sheet, layout: Layout) -> list[Finding]:
    problems, names = Problems(), []
    for name, cells in zip(sheet.table.columns, sheet.columns, strict=True):
        if not name or fold(name) in (*_COLUMNS, "decimals") or not any(cells):
            continue
        kind, remedy = compact(name), None
        if kind in _ENDS:
            ends = (field.expanded()[-1].end for field in layout)
            if any(cell and whole(cell) != end for cell, end in zip(cells, ends, strict=True)):
                remedy = "It does not agree with start and width. Mend one of them."
        elif kind in _LINES and len(set(cells)) > 1:
            remedy = "Put each examinee on one line."
        elif set(cells) - {"", "0"} and not (kind in ("form", "version", "booklet") and len(set(cells)) == 1):
            remedy = next((text for pattern, text in _REMEDIES.items() if re.fullmatch(pattern, kind)), None)
        if remedy:
            problems.add(f"{sheet.table.origin}: the column {quoted(name)} could change a score. {remedy}")
        names.append(name)
    problems.refuse()
    if not names:
        return []
    return [note("columns_passed_over", f"{sheet.table.name}: not used: the columns {listing(names)}.")]
