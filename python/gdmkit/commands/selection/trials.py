"""The state of one selection: the model so far, and what has been tried."""

import logging

from gdmkit.commands.selection.candidate import Candidate
from gdmkit.commands.selection.decisions import Decision
from gdmkit.commands.selection.screening import Screen, screen
from gdmkit.commands.selection.wald import ItemCells, cells_of_items
from gdmkit.design.compiled import Compiled
from gdmkit.estimation.identification import design_findings
from gdmkit.measures.standard_errors.covariance import Method


class Trials:
    def __init__(self, start: Candidate, method: Method, log_level: int) -> None:
        self.current = start
        self.decisions: list[Decision] = []
        self.lacked_errors = False
        """The model was too large for Wald tests."""
        self._method = method
        self._log_level = log_level
        self._screen: Screen | None = None
        self._cells: dict[int, ItemCells] | None = None

    def tell(self, progress: str) -> None:
        logging.getLogger("gdmkit").log(self._log_level, "%s", progress)

    def accept(self, candidate: Candidate, screened: Screen | None = None) -> None:
        self.current = candidate
        self._screen = screened
        self._cells = None

    def screen(self) -> Screen:
        if self._screen is None:
            self._screen = screen(self.current)
        return self._screen

    def cells(self) -> dict[int, ItemCells]:
        if self._cells is None:
            cells = cells_of_items(self.current, self._method)
            self.lacked_errors |= cells is None
            self._cells = cells or {}
        return self._cells

    def stays_identified(self, candidate: Candidate) -> bool:
        """Whether `fit` would find no fault with the design that it does not find with the present one."""
        return _faults(candidate.compiled) <= _faults(self.current.compiled)


def _faults(compiled: Compiled) -> set[tuple[str, str]]:
    return {(finding.code, skill) for finding in design_findings(compiled) for skill in finding.subjects}
