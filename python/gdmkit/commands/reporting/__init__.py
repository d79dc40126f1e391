"""`report` and `feedback`: pages for a technical committee and for one examinee."""

import logging
import os
from pathlib import Path

from gdmkit.base.errors import InputError
from gdmkit.base.tables import REPORT
from gdmkit.commands.reporting.page import require
from gdmkit.commands.reporting.sheet import Feedback, feedback
from gdmkit.io.audit import Call
from gdmkit.io.folder import Place, replacing, reserved
from gdmkit.io.sources import reading

__all__ = ["Feedback", "feedback", "report"]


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
