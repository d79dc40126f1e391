"""The errors that gdmkit raises."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gdmkit.base.findings import Finding


class GdmkitError(Exception):
    """The base of every error that gdmkit raises."""


class InputError(GdmkitError, ValueError):
    """Bad input or usage. The message says where, what was found and what mends it."""


class GateError(GdmkitError):
    """A run had findings of the severity that `fail_on` names. Its result was not written."""

    def __init__(self, message: str, findings: Sequence["Finding"] = ()) -> None:
        super().__init__(message)
        self.findings = list(findings)


@contextmanager
def catching_panics() -> Iterator[None]:
    """Raise a Rust panic as a GdmkitError: as pyo3 raises it, it passes even `except Exception`."""
    try:
        yield
    except BaseException as error:
        # Each extension, ours or polars, has a class of its own under this name.
        if type(error).__name__ != "PanicException":
            raise
        raise GdmkitError(f"A fault in gdmkit's engine; please report it: {error}") from error
