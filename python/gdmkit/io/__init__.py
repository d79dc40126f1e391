"""Reading users' tables and writing results."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gdmkit.io.key import read_key
    from gdmkit.io.layout import read_layout
    from gdmkit.io.qmatrix import QMatrix, read_q
    from gdmkit.io.sources import Source
    from gdmkit.io.tables import read_table

__all__ = ["QMatrix", "Source", "read_key", "read_layout", "read_q", "read_table"]

_HOMES = {
    "QMatrix": "qmatrix",
    "Source": "sources",
    "read_key": "key",
    "read_layout": "layout",
    "read_q": "qmatrix",
    "read_table": "tables",
}


def __getattr__(name: str) -> Any:
    # On demand, so that `coding` and `folder` can be imported without the start-up time of polars.
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
