"""A result that shows itself as a few lines and tables, in a terminal or a notebook."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from html import escape
from typing import NamedTuple

from gdmkit.base.forks import refuse_after_fork
from gdmkit.results.text import TextTable, printable, table_html, table_text


class Passage(NamedTuple):
    lines: Sequence[str]
    table: TextTable = TextTable([], [])


class Displayed(ABC):
    @abstractmethod
    def _passages(self) -> list[Passage]: ...

    def __repr__(self) -> str:
        refuse_after_fork()
        parts = (
            [*map(printable, lines), *([table_text(*table)] if table.rows else [])]
            for lines, table in self._passages()
        )
        return "\n\n".join("\n".join(part) for part in parts if part)

    def _repr_html_(self) -> str:
        parts = (
            f"<p>{'<br>'.join(map(escape, lines))}</p>" * bool(lines)
            + (table_html(*table) if table.rows else "")
            for lines, table in self._passages()
        )
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'
