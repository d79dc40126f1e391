"""`report` and `feedback`: pages for a technical committee, for a teacher and for one examinee."""

import logging
import os
from pathlib import Path
from typing import overload

from gdmkit.base.errors import InputError
from gdmkit.base.tables import REPORT, SUMMARY
from gdmkit.commands.reporting.class_pages import ClassPages, class_pages
from gdmkit.commands.reporting.labels import read_labels
from gdmkit.commands.reporting.one_sheet import Feedback, one_sheet
from gdmkit.commands.reporting.outcome import Result, as_outcome
from gdmkit.commands.reporting.page import require
from gdmkit.commands.reporting.rosters import column_of
from gdmkit.io.audit import Call, paths_among
from gdmkit.io.folder import Place, replacing, reserved
from gdmkit.io.sources import Source, reading

__all__ = ["ClassPages", "Feedback", "feedback", "report"]


def report(folder: Place) -> Path:
    """Write `report.html` into the folder of a fit, scoring, diagnosis or selection, and return its path.

    It is one file that needs no network. It has the diagnostics if `diagnose` wrote into that folder."""
    if not isinstance(folder, str | os.PathLike):
        raise InputError(
            "A report is made from a folder. Write the result first, as in fit.write('results')."
        )
    path = Path(folder).expanduser()
    with reading(str(path), "a result of gdmkit"):
        if not path.is_dir():
            raise InputError(
                f"{path} is not a folder. Name the --out folder of `gdmkit fit` or `gdmkit score`."
            )
    require("jinja2")
    from gdmkit.commands.reporting.assembly import (
        report_html,  # It loads matplotlib, which `feedback` does without.
    )

    call = Call("report")
    with reserved(path, call), replacing(path, call) as new:
        logging.getLogger("gdmkit").info("Drawing the report")
        page = report_html(path)
        (new / REPORT.name).write_text(page, "utf-8", "replace")
    return path / REPORT.name


@overload
def feedback(
    result: Result,
    id: str | int,
    *,
    occurrence: int | None = None,
    out: Place | None = None,
    by: str | list[str] | None = None,
    name: str | None = None,
    title: str | None = None,
    labels: Source | None = None,
) -> Feedback: ...


@overload
def feedback(
    result: Result,
    id: None = None,
    *,
    occurrence: int | None = None,
    out: Place | None = None,
    by: str | list[str] | None = None,
    name: str | None = None,
    title: str | None = None,
    labels: Source | None = None,
) -> ClassPages: ...


def feedback(
    result: Result,
    id: str | int | None = None,
    *,
    occurrence: int | None = None,
    out: Place | None = None,
    by: str | list[str] | None = None,
    name: str | None = None,
    title: str | None = None,
    labels: Source | None = None,
) -> Feedback | ClassPages:
    """The sheet of one examinee; or with `by` and no ID, a page for each class with its students' sheets.

    `result` is a Fit, Scores or their folder. `occurrence` chooses among the rows of an ID that repeats,
    from 1. `out` names an HTML file to write, or with `by` a folder. `by` and `name` are columns that the run
    kept, and `labels` is a table `skill,label,description,next_step`."""
    if (id is None) == (not by):
        raise InputError("Give either an examinee's ID, or --by COLUMN for a page for each class.")
    if by and occurrence is not None:
        raise InputError("--occurrence chooses among the rows of one ID. Leave it out with --by.")
    outcome = as_outcome(result)
    named = column_of(outcome, name, "--name") if name else None
    described = read_labels(labels, outcome.summary.skills)
    if by:
        if out is None:
            raise InputError("--by writes a page for each class. Name their folder with --out.")
        call = Call("feedback", paths_among([labels, outcome.folder and outcome.folder / SUMMARY.name]))
        return class_pages(outcome, [by] if isinstance(by, str) else by, out, call, named, title, described)
    sheet = one_sheet(outcome, str(id), occurrence, named, title, described)
    if out is not None:
        sheet.write(out)
    return sheet
