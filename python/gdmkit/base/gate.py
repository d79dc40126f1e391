"""Stops a run at findings of a chosen severity."""

from collections.abc import Iterable

from gdmkit.base.errors import GateError
from gdmkit.base.findings import Finding
from gdmkit.base.problems import counted

_AT_LEAST = {"concern": ("concern",), "look": ("concern", "look")}


def enforce(fail_on: str | None, findings: Iterable[Finding]) -> None:
    """Call it before the result takes the old one's place."""
    if fail_on is None:
        return
    failing = [finding for finding in findings if finding.severity in _AT_LEAST[fail_on]]
    if failing:
        codes = ", ".join(dict.fromkeys(finding.code for finding in failing))
        raise GateError(
            f"--fail-on {fail_on} stopped the run at {counted(len(failing), 'finding')}: {codes}. "
            "No result was written.",
            failing,
        )
