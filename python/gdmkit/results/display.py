"""A result that shows itself as a few lines and tables, in a terminal or a notebook."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from html import escape
from typing import NamedTuple

from gdmkit.base.forks import refuse_after_fork
from gdmkit.results.text_table import TextTable, printable, table_html, table_text


class Passage(NamedTuple):
    lines: Sequence[str]
    table: TextTable = TextTable([], [])


class Displayed(ABC):
    @abstractmethod
    def _passages(self) -> list[Passage]: ...

    def __repr__(self) -> str:
        refuse_after_fork()
        parts = []
        for lines, table in self._passages():
            shown = list(map(printable, lines))
            if table.rows:
                shown.append(table_text(table))
            if shown:
                parts.append("\n".join(shown))
        return "\n\n".join(parts)

    def _repr_html_(self) -> str:
        parts = []
        for lines, table in self._passages():
            if lines:
                parts.append(f"<p>{'<br>'.join(map(escape, lines))}</p>")
            if table.rows:
                parts.append(table_html(table))
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'
