"""What a run has to tell its user, for the log, the summary, the report and the sheets alike.

docs/findings.md lists the codes, and a test holds it against every call of `concern`, `look` and `note`."""

import logging
from collections.abc import Iterable
from typing import Literal

from pydantic import Field

from gdmkit.base.problems import printable
from gdmkit.base.records import Record

Severity = Literal["concern", "look", "note"]

_WITHHOLDING = ("unidentified", "unstable")


class Finding(Record):
    code: str = Field(description="Its kind, for a program to test.")
    severity: Severity
    subjects: tuple[str, ...] = Field(default=(), description="All the skills, items or groups it is about.")
    text: str


def _finding(severity: Severity, code: str, text: str, subjects: Iterable[str]) -> Finding:
    return Finding(code=code, severity=severity, subjects=tuple(subjects), text=printable(text))


def concern(code: str, text: str, subjects: Iterable[str] = ()) -> Finding:
    """Some results should not be used as they are."""
    return _finding("concern", code, text, subjects)


def look(code: str, text: str, subjects: Iterable[str] = ()) -> Finding:
    """Something may be wrong, and a person should judge it."""
    return _finding("look", code, text, subjects)


def note(code: str, text: str, subjects: Iterable[str] = ()) -> Finding:
    """How the input was understood, or how to read a result."""
    return _finding("note", code, text, subjects)


def warnings_of(findings: Iterable[Finding]) -> list[str]:
    return [finding.text for finding in findings if finding.severity != "note"]


def notes_of(findings: Iterable[Finding]) -> list[str]:
    return [finding.text for finding in findings if finding.severity == "note"]


def announce(findings: Iterable[Finding]) -> list[Finding]:
    """Each finding once, with the warnings among them logged."""
    distinct = list(dict.fromkeys(findings))
    for warning in warnings_of(distinct):
        logging.getLogger("gdmkit").warning("%s", warning)
    return distinct


def with_codes(findings: Iterable[Finding], *codes: str) -> list[Finding]:
    return [finding for finding in findings if finding.code in codes]


def subjects_of(findings: Iterable[Finding], *codes: str) -> list[str]:
    """What the findings with these codes are about."""
    named = (subject for finding in with_codes(findings, *codes) for subject in finding.subjects)
    return list(dict.fromkeys(named))


def withheld_skills(findings: Iterable[Finding]) -> list[str]:
    """The skills that the data do not pin down, so that nobody should be told a result on them."""
    return subjects_of(findings, *_WITHHOLDING)
