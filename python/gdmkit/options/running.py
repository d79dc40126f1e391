"""The options that say where and how a command runs."""

from typing import Any

from gdmkit.options.declaration import Option, Options

_HEADING = "Running"


class SeedOption(Options):
    heading = _HEADING

    seed: Option[int, int] = Option(
        "N", "The seed of everything random.", default=1, bounds={"ge": 0, "lt": 2**63}
    )


class RunOptions(SeedOption):
    heading = _HEADING

    threads: Option[int, int | None] = Option(
        "N", "Threads (default: all allowed). They never change a result.", bounds={"ge": 1, "le": 1024}
    )


class ClusterOption(Options):
    heading = _HEADING

    scheduler: Option[object, Any] = Option("ADDRESS", "Run on this Dask cluster.")
