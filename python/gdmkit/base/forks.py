"""polars' threads do not survive a fork, and a child that needs them would wait for ever."""

import os
import sys
import threading

from gdmkit.base.errors import GdmkitError

_PATIENCE = 2.0
"""Seconds, for a query that takes a millisecond."""
_polars_works: bool | None = True
"""None in a child that has not yet tried."""


def _doubt() -> None:
    global _polars_works
    if "polars" in sys.modules:
        _polars_works = None


def watch_forks() -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_doubt)


def refuse_after_fork() -> None:
    """polars does not tell whether its threads had started before the fork, so a small query tries them."""
    global _polars_works
    if _polars_works is None:
        polars = sys.modules["polars"]
        trial = threading.Thread(target=polars.LazyFrame({"x": [2, 1]}).sort("x").collect, daemon=True)
        trial.start()
        trial.join(_PATIENCE)
        _polars_works = not trial.is_alive()
    if not _polars_works:
        raise GdmkitError(
            "This process was forked after polars had started its threads, and would hang. Start workers "
            "with multiprocessing.get_context('spawn'), or score with gdmkit.Scorer, which needs no polars."
        )
