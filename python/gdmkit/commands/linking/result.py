"""What `link` returns, and how it reaches a folder."""

from dataclasses import dataclass

import polars as pl

from gdmkit.base import tables
from gdmkit.base.problems import counted
from gdmkit.commands.model import Model
from gdmkit.design.model_file import write_model
from gdmkit.io.audit import Call
from gdmkit.io.folder import replacing
from gdmkit.io.result_tables import write_tables
from gdmkit.options.values import Place
from gdmkit.results.display import Displayed, Passage
from gdmkit.results.record import RunRecord
from gdmkit.results.text_table import TextTable, number


class LinkRecord(RunRecord):
    """What link.json holds: θ_base = slope · θ + intercept."""

    method: str
    slope: float
    intercept: float
    slope_se: float | None
    intercept_se: float | None
    anchors: int
    """How many of the common items carried the link."""
    items: int
    """Of the model that was linked."""


@dataclass(frozen=True, repr=False, eq=False)
class Link(Displayed):
    """A model on another's scale. `summary` is link.json and `anchors` anchors.csv; `print` shows both."""

    model: Model
    summary: LinkRecord
    anchors: pl.DataFrame
    _call: Call

    def write(self, out: Place) -> None:
        """Put the result into a folder, all at once."""
        with replacing(out, self._call) as folder:
            self.summary.add_findings(write_tables(self, "link", folder))
            write_model(self.model._compiled.description, folder / tables.MODEL.name)
            self.summary.write(folder / tables.LINK.name)

    def _passages(self) -> list[Passage]:
        summary = self.summary
        heading = [
            f"Linked by {summary.method}: θ on the base's scale = slope · θ + intercept",
            f"Anchored: {summary.anchors:,} of {counted(summary.items, 'item')}",
        ]
        rows = [
            ["slope", number(summary.slope, 4), number(summary.slope_se, 4)],
            ["intercept", number(summary.intercept, 4), number(summary.intercept_se, 4)],
        ]
        closing = [f"Note: {text}" for text in summary.notes]
        if summary.warnings:
            closing.append(f"{counted(len(summary.warnings), 'warning')}; see `warnings` in the summary.")
        return [
            Passage(heading),
            Passage([], TextTable(["", "estimate", "se"], rows).filled()),
            Passage(closing),
        ]
