"""Reading the layout of a fixed-width file."""

from pydantic import ValidationError

from gdmkit.base.problems import Problems, quoted
from gdmkit.base.words import fold, whole
from gdmkit.design.coding import Layout, LayoutField
from gdmkit.io.fixed import fields_of
from gdmkit.io.sources import Source
from gdmkit.io.tables import read_sheet

_COLUMNS = ["name", "start", "width"]


def read_layout(source: Source) -> Layout:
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
    return layout
