"""What a command prints. A log that cannot be written never changes what becomes of the result."""

import logging
import os
import sys
import time
from contextlib import ExitStack
from typing import TextIO

import typer

from gdmkit.io.staging import committed

_QUIET_SECONDS = 5
"""Between two lines of detail in a log."""


def _time() -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S%z")


def _print(text: object, stream: TextIO) -> OSError | None:
    try:
        print(text, file=stream, flush=True)
    except OSError as error:
        # Or Python would try again on its way out, and exit 120.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        return error
    return None


def complain(text: str) -> None:
    """A warning or an error. In a log the time comes last, so that the line starts with its kind."""
    _print(text if sys.stderr.isatty() else f"{text} [{_time()}]", sys.stderr)


def show(result: object) -> None:
    """Print a command's result. If it has written its files, they are the result, and it has not failed."""
    error = _print(result, sys.stdout)
    if error and committed.is_set():
        complain(f"Warning: The result is written, but its summary cannot be printed: {error.strerror}.")
    elif error:
        complain(f"Error: The result cannot be printed: {error.strerror}.")
        raise typer.Exit(1)


class Progress(logging.Handler):
    """Warnings as lines. Progress as one live line on a terminal, or a timed line now and then in a log."""

    def __init__(self, stack: ExitStack) -> None:
        super().__init__()
        self._phase, self._due, self._status = "", 0.0, None
        if sys.stderr.isatty():
            from rich.console import Console

            self._status = stack.enter_context(Console(stderr=True).status(""))

    def emit(self, record: logging.LogRecord) -> None:
        message, detail = record.getMessage(), record.levelno == logging.DEBUG
        if record.levelno >= logging.WARNING:
            complain(f"Warning: {message}")
            return
        self._phase = self._phase if detail else message
        line = f"{self._phase}: {message}" if detail else message
        if self._status:
            from rich.text import Text

            self._status.update(Text(line))
        elif not detail or time.monotonic() > self._due:
            _print(f"{_time()} {line}", sys.stderr)
            self._due = time.monotonic() + _QUIET_SECONDS
