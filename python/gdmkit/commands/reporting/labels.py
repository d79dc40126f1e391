"""`--labels`: the skills in a teacher's words."""

from collections.abc import Iterable
from typing import NamedTuple

from gdmkit.base.errors import InputError
from gdmkit.base.problems import Problems, listing, nearest, quoted
from gdmkit.base.words import fold
from gdmkit.io.names import compact
from gdmkit.io.sources import Source
from gdmkit.io.tables import read_sheet
from gdmkit.results.wording import series


class Label(NamedTuple):
    label: str
    description: str = ""
    next_step: str = ""


class Labels(dict[str, Label]):
    """By skill. One that has none goes by its name."""

    def __missing__(self, skill: str) -> Label:
        return Label(skill)

    def series(self, skills: Iterable[str]) -> str:
        return series((self[skill].label for skill in skills), 20)


def read_labels(source: Source | None, skills: list[str]) -> Labels:
    labels = Labels()
    if source is None:
        return labels
    form = ["skill", *Label._fields]
    sheet = read_sheet(source, "the labels", form)
    (names,) = sheet.require(["skill"], ",".join(form))
    spellings = {compact(field) + plural: field for field in form for plural in ("", "s")}
    filled = {
        name: cells for name, cells in zip(sheet.table.columns, sheet.columns, strict=True) if any(cells)
    }
    if unknown := [name for name in filled if name and compact(name) not in spellings]:
        raise InputError(
            f"{sheet.table.origin} has the columns {listing(unknown)}, which no page would show. The columns "
            f"are {','.join(form)}: rename or remove the others."
        )
    columns = {spellings[compact(name)]: cells for name, cells in filled.items() if name}
    known, problems = {fold(skill): skill for skill in skills}, Problems()
    for place, (row, name) in enumerate(zip(sheet.rows, names, strict=True)):
        skill = known.get(fold(name))
        if skill is None:
            hint = nearest(name, skills) or f"The result has {listing(skills, 20)}."
            problems.add(f"{sheet.table.where(row)}: there is no skill {quoted(name)}. {hint}")
        elif skill in labels:
            problems.add(f"{sheet.table.where(row)}: the skill {quoted(name)} is repeated. Keep one row.")
        else:
            label, *texts = (columns[field][place] if field in columns else "" for field in Label._fields)
            labels[skill] = Label(label or skill, *texts)
    problems.refuse()
    return labels
