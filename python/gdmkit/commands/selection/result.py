"""What `select` returns, and how it reaches a folder."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import polars as pl
from pydantic import BaseModel

from gdmkit.base.findings import Finding
from gdmkit.base.problems import counted, listing
from gdmkit.base.tables import Q_SELECTED, SELECTED_SPEC, SELECTION
from gdmkit.io.audit import Call
from gdmkit.io.folder import replacing
from gdmkit.io.result_tables import write_tables
from gdmkit.options.commands import FitOptions
from gdmkit.options.spec import settings, to_toml
from gdmkit.options.values import Place
from gdmkit.results.display import Displayed, Passage
from gdmkit.results.record import RunRecord
from gdmkit.results.summary import InputRecord
from gdmkit.results.text_table import TextTable, number

T = TypeVar("T")

_MOST_SHOWN = 30


@dataclass(frozen=True)
class BeforeAndAfter(Generic[T]):
    before: T
    after: T


class HeldOut(BaseModel):
    examinees: int
    difference: float
    """What the choice that was made without them adds to their log penalty."""
    se: float


class SelectionRecord(RunRecord):
    """What selection.json holds. `before` is the given model, and `after` the one proposed."""

    examinees: int
    choose: list[str]
    converged: bool
    bic: BeforeAndAfter[float]
    parameters: BeforeAndAfter[int]
    log_penalty: BeforeAndAfter[float | None]
    held_out: HeldOut | None
    skills: list[str]
    items: list[str]
    q: BeforeAndAfter[list[list[int]] | None]
    """No `before` if the Q-matrix came from the responses alone."""
    locked: list[list[bool]]
    hierarchy: BeforeAndAfter[list[tuple[str, str]]]
    item_models: BeforeAndAfter[list[str]]
    inputs: list[InputRecord]

    def changed_entries(self) -> list[tuple[str, str, bool]]:
        """Each item and skill, and whether the entry is new."""
        return [
            (item, skill, bool(after))
            for item, *rows in zip(self.items, self.q.before or (), self.q.after or (), strict=False)
            for skill, before, after in zip(self.skills, *rows, strict=True)
            if before != after
        ]

    def figures(self) -> TextTable:
        rows = [
            ["parameters", number(self.parameters.before, 0), number(self.parameters.after, 0)],
            ["BIC", number(self.bic.before, 1), number(self.bic.after, 1)],
        ]
        if self.held_out:
            penalties = (self.log_penalty.before, self.log_penalty.after)
            rows.append(["held-out log penalty", *(number(penalty, 4) for penalty in penalties)])
        return TextTable(["", "one skill" if self.q.before is None else "given", "proposed"], rows)

    def outline(self) -> list[str]:
        """A sentence for each part that was to be chosen."""
        lines = []
        if self.q.before is None:
            lines.append(f"The Q-matrix has {counted(len(self.skills), 'skill')}.")
        elif "q" in self.choose:
            added = [is_new for _, _, is_new in self.changed_entries()]
            changes = f"gains {sum(added):,} and loses {len(added) - sum(added):,} of its entries"
            lines.append(f"The Q-matrix {changes if added else 'stays as it is'}.")
        if "hierarchy" in self.choose:
            new = [">".join(pair) for pair in self.hierarchy.after if pair not in self.hierarchy.before]
            lines.append(f"Prerequisites: {listing(new, 20)}." if new else "No prerequisite is added.")
        if "models" in self.choose:
            rows = zip(self.item_models.after, self.q.after or (), strict=True)
            models = [model for model, row in rows if sum(row) > 1]
            counts = [f"{models.count(model):,} {model}" for model in sorted(set(models))]
            lines.append(f"Items of several skills: {', '.join(counts) or 'none'}.")
        return lines


@dataclass(frozen=True, repr=False, eq=False)
class Proposal(Displayed):
    """The frames are as in the files, and `selection` is selection.json. `print` shows a summary."""

    selection: SelectionRecord
    q_selected: pl.DataFrame
    decisions: pl.DataFrame
    _fit_options: FitOptions
    _call: Call

    @property
    def findings(self) -> list[Finding]:
        return self.selection.findings

    @property
    def warnings(self) -> list[str]:
        return self.selection.warnings

    @property
    def keywords(self) -> dict[str, Any]:
        """What selected.toml says: `gdmkit.fit(**proposal.keywords)` fits the proposal."""
        return self._fit_options.given | {"q": self.q_selected}

    def write(self, out: Place) -> None:
        """Put the files into a folder, all at once. Those of a fit stay."""
        options = self._fit_options
        stated = {name: value for name, value in settings(options).items() if name in options.given}
        with replacing(out, self._call) as folder:
            self.selection.add_findings(write_tables(self, "select", folder))
            self.selection.write(folder / SELECTION.name)
            (folder / SELECTED_SPEC.name).write_text(to_toml(stated | {"q": Q_SELECTED.name}), "utf-8")

    def _passages(self) -> list[Passage]:
        record = self.selection
        entries = record.changed_entries()
        rows = [[item, skill, "added" if is_new else "removed"] for item, skill, is_new in entries]
        passages = [
            Passage([f"A proposal from {counted(record.examinees, 'examinee')}"]),
            Passage(record.outline(), TextTable(["item", "skill", "entry"], rows[:_MOST_SHOWN], words=3)),
            Passage([], record.figures()),
        ]
        if len(rows) > _MOST_SHOWN:
            passages.insert(2, Passage([f"decisions.csv has the other {len(rows) - _MOST_SHOWN:,} entries."]))
        return [*passages, Passage(record.notes)]
