"""What `growth` returns, and how it reaches a folder."""

from dataclasses import dataclass
from typing import Any, Literal

import polars as pl

from gdmkit.base.findings import Finding
from gdmkit.base.problems import counted
from gdmkit.base.tables import GROWTH
from gdmkit.design.description import ALL
from gdmkit.io.audit import Call
from gdmkit.io.folder import replacing
from gdmkit.io.result_tables import write_tables
from gdmkit.options.values import Place
from gdmkit.results.display import Displayed, Passage
from gdmkit.results.record import RunRecord
from gdmkit.results.summary import InputRecord
from gdmkit.results.text_table import TextTable, number

_MOST_SHOWN = 40


class GrowthRecord(RunRecord):
    """What growth.json holds."""

    model: str
    distribution: Literal["joint", "markov"]
    occasions: int
    examinees: int
    log_likelihood: float
    parameters: int
    iterations: int
    converged: bool
    settings: dict[str, Any]
    inputs: list[InputRecord]


@dataclass(frozen=True, repr=False, eq=False)
class Growth(Displayed):
    """The frames are the files' tables, and `summary` is growth.json; `print` shows everybody's rows."""

    summary: GrowthRecord
    transitions: pl.DataFrame
    changes: pl.DataFrame
    examinees: pl.DataFrame
    items: pl.DataFrame | None
    """None unless they were refitted."""
    _call: Call

    @property
    def findings(self) -> list[Finding]:
        return self.summary.findings

    def write(self, out: Place) -> None:
        """Put the files into a folder, all at once. Those of a fit stay."""
        with replacing(out, self._call) as folder:
            self.summary.add_findings(write_tables(self, "growth", folder))
            self.summary.write(folder / GROWTH.name)

    def _overall(self, table: pl.DataFrame) -> pl.DataFrame:
        return table.filter(pl.col("by").is_null(), group=ALL) if "by" in table else table.filter(group=ALL)

    def _passages(self) -> list[Passage]:
        summary = self.summary
        kind = "their joint distribution" if summary.distribution == "joint" else "a Markov chain"
        items = "frozen" if self.items is None else "refitted"
        outcome = "Converged in" if summary.converged else "NOT CONVERGED after"
        heading = [
            f"{summary.model}, {items}: {counted(summary.examinees, 'examinee')}, "
            f"{summary.occasions} occasions by {kind}",
            f"{outcome} {counted(summary.iterations, 'iteration')}",
            f"Log-likelihood {summary.log_likelihood:z,.2f}, {counted(summary.parameters, 'parameter')}",
        ]
        shares = self._overall(self.transitions).drop_nulls("proportion")
        step = pl.col("after") - pl.col("before")
        moved = shares.group_by("skill", "occasion").agg(
            gained=pl.col("proportion").filter(step > 0).sum(),
            lost=pl.col("proportion").filter(step < 0).sum(),
        )
        changes = self._overall(self.changes).filter(pl.col("statistic").is_in(["mastery", "mean"]))
        changes = changes.join(moved, ["skill", "occasion"], "left", maintain_order="left")
        columns = ["before", "after", "estimate", "se", "gained", "lost"]
        rows = [
            [skill, f"{occasion - 1} to {occasion}", statistic, *map(number, figures)]
            for skill, occasion, statistic, *figures in changes[
                "skill", "occasion", "statistic", *columns
            ].rows()
        ]
        header = ["", "occasions", "", "before", "after", "change", "se", "gained", "lost"]
        closing = [f"Note: {text}" for text in summary.notes]
        if len(rows) > _MOST_SHOWN:
            closing.insert(0, f"changes.csv has the other {len(rows) - _MOST_SHOWN:,} rows.")
        return [Passage(heading), Passage([], TextTable(header, rows[:_MOST_SHOWN])), Passage(closing)]
