"""Keeps one call's progress out of the log, whatever other threads are doing."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_QUIET = ContextVar("quiet", default=False)

logging.getLogger("gdmkit").addFilter(lambda record: record.levelno >= logging.WARNING or not _QUIET.get())


@contextmanager
def quietly(quiet: bool) -> Iterator[None]:
    before = _QUIET.set(quiet or _QUIET.get())
    try:
        yield
    finally:
        _QUIET.reset(before)
