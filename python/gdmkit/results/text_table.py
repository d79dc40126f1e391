"""A table as it is shown: in a terminal, in a notebook or on a page."""

from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from typing import TypeAlias


@dataclass(frozen=True)
class Cell:
    """A text with the looks that only a page gives it."""

    text: str
    aside: str = ""
    """An interval or a standard error, in smaller type."""
    marked: bool = False
    shade: float = 0
    """From 0 to 1: how dark its ground is."""

    def __str__(self) -> str:
        return self.text


Row: TypeAlias = Sequence[str | Cell]


@dataclass(frozen=True)
class TextTable:
    """The first column names the rows. Only a page shows the title and the note."""

    header: Sequence[str]
    rows: Sequence[Row]
    title: str = ""
    note: str = ""
    words: int = 1
    """The number of columns at the left that hold text."""

    def filled(self) -> "TextTable":
        """Without the columns that have no value."""
        kept = [at for at in range(len(self.header)) if at == 0 or any(str(row[at]) for row in self.rows)]
        rows = [[row[at] for at in kept] for row in self.rows]
        words = sum(at < self.words for at in kept)
        return TextTable([self.header[at] for at in kept], rows, self.title, self.note, words)


def printable(text: str) -> str:
    """A user's text on one line, with nothing that would steer a terminal."""
    return "".join(c if c.isprintable() else " " for c in text)


def number(value: float | None, digits: int = 3) -> str:
    return "" if value is None else f"{value:z,.{digits}f}"


def table_text(table: TextTable) -> str:
    """Aligned columns, the first to the left. Columns with no value are left out."""
    table = table.filled()
    lines = [[printable(str(cell)) for cell in line] for line in (table.header, *table.rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    padded = ([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])] for line in lines)
    return "\n".join("  ".join(line).rstrip() for line in padded)


def table_html(table: TextTable) -> str:
    """The same table for a notebook, which brings its own style."""

    def line(cells: Row, tag: str) -> str:
        first, *others = (escape(str(cell)) for cell in cells)
        rest = "".join(f"<{tag}>{text}</{tag}>" for text in others)
        return f'<tr><th style="text-align:left">{first}</th>{rest}</tr>'

    table = table.filled()
    body = "".join(line(row, "td") for row in table.rows)
    return f"<table><thead>{line(table.header, 'th')}</thead><tbody>{body}</tbody></table>"
