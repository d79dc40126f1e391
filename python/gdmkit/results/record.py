"""What the JSON record of every run holds, and how one is written and read."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, StrictInt, computed_field

from gdmkit.base.engine import VERSION
from gdmkit.base.errors import InputError
from gdmkit.base.findings import Finding, announce, concern, look, note, notes_of, warnings_of
from gdmkit.base.problems import quoted
from gdmkit.base.records import validated
from gdmkit.io.audit import now
from gdmkit.io.sources import reading

FORMAT_VERSION = 2


class _Stored(BaseModel):
    """A record of any version, with its other keys as they are in the file."""

    model_config = ConfigDict(extra="allow")

    format_version: StrictInt
    version: str
    warnings: list[str] = []
    notes: list[str] = []


class RunRecord(BaseModel):
    """A field that is added needs a default that suits an old folder, or else a line in `_up_to_date`."""

    format_version: int = FORMAT_VERSION
    version: str = VERSION
    made: str | None = Field(default_factory=now)
    """In UTC."""
    findings: list[Finding] = []

    @computed_field  # type: ignore[prop-decorator]
    @property
    def warnings(self) -> list[str]:
        return warnings_of(self.findings)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def notes(self) -> list[str]:
        return notes_of(self.findings)

    def add_findings(self, findings: Iterable[Finding]) -> None:
        """Keep those that are new, and log the warnings among them."""
        self.findings += announce(finding for finding in findings if finding not in self.findings)

    def write(self, path: Path) -> None:
        path.write_text(self.model_dump_json(indent=1) + "\n", "utf-8")

    @classmethod
    def read(cls, path: Path, what: str) -> Self:
        """The record that this or an earlier gdmkit wrote. `what` it should be goes into a refusal."""
        with reading(str(path), what):
            content = path.read_bytes()
        fault = f"{path} is not {what}"
        stored = validated(_Stored, content, fault)
        if stored.format_version > FORMAT_VERSION:
            raise InputError(f"{path} was written by the later gdmkit {stored.version}. Upgrade gdmkit.")
        return validated(cls, _up_to_date(stored), fault)


def _up_to_date(stored: _Stored) -> dict[str, Any]:
    """The one place that knows of the older summary.json, model_fit.json and survey.json."""
    record = stored.model_dump() | {"format_version": FORMAT_VERSION}
    if stored.format_version == 1:
        record["made"] = None
        record["findings"] = [
            *(_coded(text, record) for text in stored.warnings),
            *(note("uncoded_note", text) for text in stored.notes),
        ]
    return record


def _coded(warning: str, record: dict[str, Any]) -> Finding:
    """A warning of 0.1.0. Those of a fit that the report and the sheets act on are known by their words."""
    if record.get("command") == "fit":
        skills = list(map(str, record.get("skills") or ()))
        named = [skill for skill in skills if quoted(skill) in warning]
        if warning.startswith("The fit has not converged"):
            return concern("not_converged", warning)
        if warning.startswith("Only one start reached"):
            return look("one_start_best", warning)
        if warning.startswith("Too weakly measured"):
            return concern("weak", warning, named)
        if warning.startswith("The Q-matrix is incomplete"):
            return look("incomplete_q", warning, named)
        if "cannot identify the model" in warning or "cannot tell them apart" in warning:
            return concern("unidentified", warning, named or skills)
    return look("uncoded_warning", warning)
