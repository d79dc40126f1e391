"""What `diagnose` found, as the pages and plots see it, from a folder or from memory."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property, partial
from pathlib import Path
from threading import Event
from typing import TypeAlias

import polars as pl

from gdmkit.base.errors import InputError
from gdmkit.base.findings import Finding, with_codes
from gdmkit.base.tables import MODEL, MODEL_FIT, ResultFile
from gdmkit.commands.diagnostics import Diagnostics, ModelFit
from gdmkit.commands.diagnostics.verdicts import verdicts
from gdmkit.commands.reporting.outcome import Outcome
from gdmkit.commands.reporting.page import rest
from gdmkit.io.result_tables import read_result
from gdmkit.io.sources import digest
from gdmkit.results.summary import InputRecord

Diagnosed: TypeAlias = Diagnostics | str | os.PathLike[str]

MOST_ROWS, _FEWEST_ROWS = 20, 5


@dataclass(frozen=True)
class Checks:
    fit: ModelFit
    table: Callable[[ResultFile], pl.DataFrame]

    @cached_property
    def every_finding(self) -> list[Finding]:
        """A folder of 0.1.0 has the tests, but not what follows from them."""
        stored = {finding.code for finding in self.fit.findings}
        derived = verdicts(self.fit, self.table)
        return [*self.fit.findings, *(finding for finding in derived if finding.code not in stored)]

    def findings(self, *codes: str) -> list[Finding]:
        return with_codes(self.every_finding, *codes)

    @property
    def grouped(self) -> bool:
        return len(self.fit.groups) > 1


def has_checks(folder: Path) -> bool:
    return (folder / MODEL_FIT.name).is_file()


def as_checks(result: Diagnosed | Checks) -> Checks:
    if isinstance(result, Checks):
        return result
    if isinstance(result, Diagnostics):
        return Checks(result.model_fit, lambda file: getattr(result, file.stem))
    if not (isinstance(result, str | os.PathLike) and has_checks(folder := Path(result).expanduser())):
        raise InputError("This needs diagnostics: give the result of `gdmkit diagnose`, or its --out folder.")
    fit = ModelFit.read(folder / MODEL_FIT.name, "a result of `gdmkit diagnose`")
    return Checks(fit, cache(partial(read_result, folder=folder)))


def _hashes(inputs: list[InputRecord], role: str) -> list[str]:
    return sorted(source.sha256 for source in inputs if source.role == role)


def of_its_model(outcome: Outcome, inputs: list[InputRecord]) -> bool:
    """Whether another command's inputs name the result's model, as far as hashes can tell."""
    ours = _hashes(outcome.summary.inputs, "model")
    theirs = _hashes(inputs, "model")
    if outcome.fitted and outcome.folder and (model := outcome.folder / MODEL.name).is_file():
        ours = [digest(model, Event())]
    return not (ours and theirs) or ours == theirs


def own_checks(outcome: Outcome) -> Checks | None:
    """The diagnostics in a result's folder, unless they are of another model or scored sitting."""
    if outcome.folder is None or not has_checks(outcome.folder):
        return None
    checks = as_checks(outcome.folder)
    same_model = checks.fit.model == outcome.summary.model and of_its_model(outcome, checks.fit.inputs)
    return checks if same_model and (outcome.fitted or same_responses(outcome, checks.fit.inputs)) else None


def same_responses(outcome: Outcome, inputs: list[InputRecord]) -> bool:
    return _hashes(outcome.summary.inputs, "responses") == _hashes(inputs, "responses")


def leading(table: pl.DataFrame, file: str) -> tuple[pl.DataFrame, str]:
    """The flagged rows of a table that has them first, or else its worst few, and a note that says which."""
    flagged = int(table["flagged"].sum())
    shown = table.head(min(max(flagged, _FEWEST_ROWS), MOST_ROWS))
    return shown, f"Flagged rows are in bold.{rest(len(shown), flagged, file)}" if flagged else ""
