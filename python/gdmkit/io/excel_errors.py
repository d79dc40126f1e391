"""The cells of an .xlsx sheet that show an error. fastexcel gives them as blanks."""

import io
import posixpath
import re
from collections.abc import Iterator
from typing import NamedTuple
from xml.etree import ElementTree
from zipfile import ZipFile

from gdmkit.base.words import UNCALCULATED

_SIGNS = re.compile(rb"""t=["']e["']|<(\w+:)?f[ >]""")


class ErrorCell(NamedTuple):
    row: int
    column: int
    """Both count from 0."""
    text: str


def error_cells(workbook: bytes, sheet: str) -> list[ErrorCell] | None:
    """None for a workbook that is not .xlsx, such as .xls."""
    if not workbook.startswith(b"PK"):
        return None
    with ZipFile(io.BytesIO(workbook)) as archive:
        if "xl/workbook.xml" not in archive.namelist():
            return None
        sheets = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
        entry = next(entry for entry in sheets if entry.get("name") == sheet)
        link = next(value for name, value in entry.items() if name.endswith("}id"))
        links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        target = next(entry.attrib["Target"] for entry in links if entry.get("Id") == link)
        content = archive.read(posixpath.normpath(posixpath.join("/xl", target)).lstrip("/"))
    return list(_errors(content)) if _SIGNS.search(content) else []


def _errors(content: bytes) -> Iterator[ErrorCell]:
    row = 0
    for _, element in ElementTree.iterparse(io.BytesIO(content)):
        if element.tag.rpartition("}")[2] != "row":
            continue
        row, column = int(element.get("r", row + 1)), 0
        for cell in element.iterfind("{*}c"):
            column = _column_number(cell.get("r", "")) or column + 1
            kind, value = cell.get("t", "n"), cell.findtext("{*}v")
            if kind == "e":
                yield ErrorCell(row - 1, column - 1, value or "#VALUE!")
            elif kind == "n" and not value and cell.find("{*}f") is not None:
                yield ErrorCell(row - 1, column - 1, UNCALCULATED)
        element.clear()


def _column_number(reference: str) -> int:
    """28 for AB7."""
    column = 0
    for letter in reference.rstrip("0123456789").upper():
        column = 26 * column + ord(letter) - ord("A") + 1
    return column
