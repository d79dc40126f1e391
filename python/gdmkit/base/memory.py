"""The memory that this process may still take, and the refusal of work that needs more."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from gdmkit.base.errors import InputError

_ROOT = Path("/")
_ALWAYS_FITS = 64e6


def examinee_bytes(responses: float) -> float:
    """What a fit keeps for each row of so many responses."""
    return 90 + responses / 2


def refuse_beyond(needed: float, work: str, remedy: str) -> None:
    if needed > _ALWAYS_FITS and needed > (room := available()):
        raise InputError(
            f"{work} needs about {needed / 1e9:,.1f} GB more memory, "
            f"and {max(room, 0) / 1e9:,.1f} GB is free. {remedy}"
        )


def available() -> float:
    """In bytes: the least that the machine, the container or batch job, and `ulimit` allow."""
    import psutil

    room, used = [float(psutil.virtual_memory().available)], psutil.Process().memory_info()
    if sys.platform == "linux":
        import resource

        room += [limit - used.rss for limit in _control_group_limits()]
        for kind, taken in ((resource.RLIMIT_AS, used.vms), (resource.RLIMIT_DATA, used.data)):
            if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
                room.append(limit - taken)
    return min(room)


def _control_group_limits() -> Iterator[float]:
    """Those of the process's group and its ancestors. Slurm and systemd set theirs far below the root."""
    files = {"": ("", "memory.max"), "memory": ("memory", "memory.limit_in_bytes")}
    with suppress(OSError):
        for line in (_ROOT / "proc/self/cgroup").read_text().splitlines():
            _, controller, place = line.split(":", 2)
            if controller in files:
                (mount, name), group = files[controller], Path(place.lstrip("/"))
                for folder in (group, *group.parents):
                    with suppress(OSError, ValueError):  # No limit is written as "max".
                        yield float((_ROOT / "sys/fs/cgroup" / mount / folder / name).read_text())
