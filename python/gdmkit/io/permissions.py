"""Who may read a new file: nobody who could not read the one that it replaces."""

import os
import stat
from collections.abc import Iterable
from pathlib import Path

_READ_WRITE = 0o666


def take_permissions(new: Path, old: Path, most: int = 0o777) -> None:
    """Give a file the group and the mode of another, within `most`."""
    before = old.stat()
    mode = stat.S_IMODE(before.st_mode) & most
    if new.stat().st_gid != before.st_gid:
        try:
            os.chown(new, -1, before.st_gid)
        except PermissionError:
            mode &= ~stat.S_IRWXG  # They would be another group's rights.
    new.chmod(mode)


def _table_of(name: str) -> str:
    """examinees.csv, examinees.parquet and the parts in examinees/ are one table, and replace each other."""
    return Path(Path(name).parts[0]).stem


def keep_private(new: Path, added: Iterable[str], out: Path, replaced: Iterable[str]) -> None:
    """Narrow the modes of the files added in `new` to this process's umask and to the files replaced."""
    # The folder was made here, so it shows the umask. A cluster's workers have their own.
    usual = new.stat().st_mode & _READ_WRITE
    limits: dict[str, int] = {}
    older: dict[str, Path] = {}
    for name in replaced:
        if (out / name).exists():
            table = _table_of(name)
            older[table] = out / name
            for path in (Path(name), *Path(name).parents[:-1]):
                limits[table] = limits.get(table, usual) & (out / path).stat().st_mode
    for name in added:
        table = _table_of(name)
        if table in older:
            take_permissions(new / name, older[table], limits[table])
        elif (new / name).stat().st_mode & 0o777 & ~usual:
            (new / name).chmod(usual)
