"""The file-system calls on which atomic results rest."""

import ctypes
import errno
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gdmkit.base.errors import GdmkitError

_DAY = 24 * 3600


@contextmanager
def writing(target: Path) -> Iterator[None]:
    """Turn a failure of the disk into a GdmkitError."""
    try:
        yield
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT) or "No space left" in str(error)
        reason = "the disk is full" if full else error.strerror or str(error)
        raise GdmkitError(f"Cannot write {target}: {reason}. Mend that, or write elsewhere.") from error


def exchange(first: Path, second: Path) -> None:
    """Swap two folders in one step, or raise OSError where the system cannot."""
    paths = os.fsencode(first), os.fsencode(second)
    status = -1
    ctypes.set_errno(errno.ENOSYS)
    if sys.platform == "darwin":
        status = ctypes.CDLL(None, use_errno=True).renamex_np(*paths, 2)  # RENAME_SWAP
    elif sys.platform == "linux" and (call := getattr(ctypes.CDLL(None, use_errno=True), "renameat2", None)):
        status = call(-100, paths[0], -100, paths[1], 2)  # AT_FDCWD, RENAME_EXCHANGE
    if status:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def sync(path: Path) -> None:
    """Have a file or a list of names reach the disk. Some disks say only now that they are full."""
    if sys.platform == "win32" and path.is_dir():
        return
    descriptor = os.open(path, os.O_RDWR if sys.platform == "win32" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):
            raise
    finally:
        os.close(descriptor)


def _lock(folder: Path, wait: bool) -> int:
    """The descriptor that holds the lock."""
    if sys.platform == "win32":
        raise OSError
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
    except BaseException:
        os.close(descriptor)
        raise
    return descriptor


@contextmanager
def locked(folder: Path, wait: bool = True) -> Iterator[bool]:
    """Hold a lock that ends with the process. Gives whether no one else holds it."""
    descriptor, free = None, True
    try:
        try:
            descriptor = _lock(folder, wait)
        except BlockingIOError:
            free = False
        except OSError:  # With no locks, only age shows that a folder was abandoned.
            with suppress(OSError):
                free = wait or time.time() - folder.stat().st_mtime > _DAY
        yield free
    finally:
        if descriptor is not None:
            os.close(descriptor)


def is_locked(folder: Path) -> bool:
    """Whether a living process holds the folder's lock. False where the system has no locks."""
    try:
        os.close(_lock(folder, wait=False))
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def entries(folder: Path) -> Iterator[tuple[str, bool]]:
    """Every name below a folder, parents first, and whether it is a folder. Links are not followed."""
    with os.scandir(folder) as listing:
        listed = [(entry.name, entry.is_dir(follow_symlinks=False)) for entry in listing]
    for name, is_folder in sorted(listed):
        yield name, is_folder
        if is_folder:
            yield from ((f"{name}/{below}", kind) for below, kind in entries(folder / name))


@contextmanager
def with_parents(path: Path) -> Iterator[None]:
    """Make a path's missing parents, and afterwards remove those that stayed empty."""
    missing = [parent for parent in path.parents if not parent.exists()]
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield
    finally:
        for parent in missing:
            with suppress(OSError):
                parent.rmdir()
