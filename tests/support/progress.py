"""A way to act in the middle of a fit."""

import logging
from contextlib import contextmanager


@contextmanager
def listening(hear):
    """Call a function with each message of progress."""
    log, handler = logging.getLogger("gdmkit"), logging.Handler()
    handler.emit, level = lambda record: hear(record.getMessage()), log.level
    log.addHandler(handler)
    log.setLevel(logging.DEBUG)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
