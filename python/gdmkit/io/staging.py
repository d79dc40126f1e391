"""Putting new files into a folder so that it always holds a whole result.

The files are written in a hidden work folder. Then a twin of the output folder is made of hard links, as
that folder should become, and the two are exchanged in one step. The original is brought up to date while
it stands aside and is exchanged back, so that it keeps its identity and permissions, and a shell inside it
notices nothing. Where that cannot be done, the files are changed in place by a journal.
"""

import errno
import json
import os
import secrets
import shutil
import threading
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from gdmkit.base.errors import InputError
from gdmkit.io.disk import entries, exchange, is_locked, locked, sync

MANIFEST = ".gdmkit.json"
_PREFIX = ".gdmkit-"
_MOST_LINKS = 20_000
_LAST = ("summary.json", MANIFEST)
"""In place, these come last and the summary goes first, so that a folder with a summary is whole."""
_PRIVATE = 0o700

_open: set["Work"] = set()
_turn = threading.Lock()
committed = threading.Event()
"""Set once this process has begun to put a result in place. The command line then lets no signal stop it."""


def point_of_no_return() -> None:
    with _turn:
        committed.set()


def exit_unless_committed(status: int) -> None:
    """For a thread that ends a process whose main thread cannot be reached. It leaves no work folder."""
    with _turn:
        if not committed.is_set():
            for work in list(_open):
                # Moved first, so that the main thread can make no further file in it.
                with suppress(OSError):
                    work.new.rename(work.folder / "abandoned")
                shutil.rmtree(work.folder, ignore_errors=True)
            os._exit(status)


def is_inside(name: str, folder: Path) -> bool:
    """Whether a recorded name stays within its folder, through no link."""
    path = folder / name
    return (
        "\0" not in name
        and folder in path.parents
        and ".." not in path.parts
        and path.parent.resolve() == path.parent
    )


def _stem(out: Path) -> str:
    rest = f"{zlib.crc32(os.fsencode(out.name)):08x}" if len(out.name) > 50 else ""
    return f"{_PREFIX}{out.name[:50]}{rest}-"


@contextmanager
def workplace(out: Path) -> Iterator["Work"]:
    """A private work folder on the same disk as `out`. It keeps other runs out of `out`."""
    with ExitStack() as stack:
        with locked(out.parent):
            _clear_leftovers(out)
            work = Work(_make_folder(out), out)
            stack.enter_context(locked(work.folder))
        try:
            _open.add(work)
            work.new.mkdir()
            yield work
        finally:
            work.settle()
            _open.discard(work)


def _make_folder(out: Path) -> Path:
    name = _stem(out) + secrets.token_hex(6)
    if out.is_dir():
        (out / name).mkdir(_PRIVATE)
        # This proves that files can be moved across, and the folder inherits the group and ACL of `out`.
        with suppress(OSError):
            return (out / name).rename(out.parent / name) if out != out.parent else out / name
        return out / name
    (out.parent / name).mkdir(_PRIVATE)
    return out.parent / name


def _clear_leftovers(out: Path) -> None:
    """Clear up what killed runs left, and refuse a folder that a living one is writing."""
    stem = _stem(out)
    for home in (out.parent, out):
        with suppress(OSError):
            for folder in list(home.iterdir()):
                if (
                    folder.name.startswith(stem)
                    and len(folder.name) == len(stem) + 12
                    and not folder.is_symlink()
                ):
                    if is_locked(folder):
                        raise InputError(
                            f"Another gdmkit run is writing this folder or file: {out}. Wait for it, or "
                            "choose another --out."
                        )
                    with locked(folder, wait=False) as abandoned:
                        if abandoned:
                            Work(folder, out).settle()


class Work:
    """A work folder: `new` holds the files to come."""

    def __init__(self, folder: Path, out: Path) -> None:
        self.folder, self.out = folder, out
        self.new, self._twin = folder / "new", folder / "twin"
        self._plan, self._journal = folder / "plan", folder / "journal"

    def commit(self, added: list[str], removed: set[str]) -> None:
        """Make the files `added` appear in the output folder, and the files `removed` vanish."""
        for name in added:
            sync(self.new / name)
        point_of_no_return()
        if not self.out.exists():
            sync(self.new)
            self.new.rename(self.out)
            self._sync_parent()
            return
        self._plan.write_text(json.dumps({"added": added, "removed": sorted(removed)}), "utf-8")
        sync(self._plan)
        if self._swap_in_twin(added, removed):
            # The result is whole already; should this fail, the twin simply stays.
            with suppress(OSError):
                self._apply(self._twin, added, removed)
                exchange(self._twin, self.out)
            self._rescue({*added, *removed})
            self._sync_parent()
        else:
            self._plan.rename(self._journal)
            self._apply(self.out, added, removed)
            self._journal.rename(self._plan)

    def _sync_parent(self) -> None:
        # The result is in place, and an error now would say that it is not.
        with suppress(OSError):
            sync(self.out.parent)

    def _swap_in_twin(self, added: list[str], removed: set[str]) -> bool:
        if self.folder.parent == self.out:
            return False
        try:
            self._twin.mkdir()
            shutil.copymode(self.out, self._twin)
            for count, (name, is_folder) in enumerate(entries(self.out)):
                if count > _MOST_LINKS:
                    return False
                if is_folder:
                    (self._twin / name).mkdir()
                    shutil.copymode(self.out / name, self._twin / name)
                elif name not in removed and name not in added:
                    os.link(self.out / name, self._twin / name, follow_symlinks=False)
            _prune(self._twin, removed)
            for name in added:
                (self._twin / name).parent.mkdir(parents=True, exist_ok=True)
                os.link(self.new / name, self._twin / name)
            sync(self._twin)
            exchange(self._twin, self.out)
        except (OSError, NotImplementedError) as error:
            if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
                raise
            return False
        return True

    def _apply(self, folder: Path, added: list[str], removed: set[str]) -> None:
        """Change a folder in place, the old files going before any new one comes. It can be repeated."""
        pending = [name for name in added if (self.new / name).exists()]
        for name in sorted(removed - (set(added) - set(pending)), key=lambda name: name not in _LAST):
            (folder / name).unlink(missing_ok=True)
        _prune(folder, removed)
        for name in sorted(pending, key=lambda name: (name in _LAST, name == _LAST[0])):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.new / name).replace(folder / name)
        sync(folder)

    def _rescue(self, ours: set[str]) -> None:
        """Bring over any file that another program saved while the twin stood in."""
        with suppress(OSError):
            for name, is_folder in entries(self._twin):
                only_here = not is_folder and (self._twin / name).lstat().st_nlink == 1
                if only_here and name not in ours and not os.path.lexists(self.out / name):
                    (self._twin / name).rename(self.out / name)

    def _read(self, record: Path) -> tuple[list[str], set[str]]:
        with suppress(OSError, ValueError, TypeError, KeyError):
            plan = json.loads(record.read_bytes())
            added, removed = (
                [n for n in plan[part] if is_inside(n, self.out)] for part in ("added", "removed")
            )
            return added, set(removed)
        return [], set()

    def settle(self) -> None:
        """Finish a change in place that was cut short, and remove the work folder."""
        with suppress(OSError):
            if self._journal.exists():
                if self.out.is_dir():
                    self._apply(self.out, *self._read(self._journal))
                self._journal.rename(self._plan)
            if self._twin.is_dir():
                added, removed = self._read(self._plan)
                self._discard_twin({*added, *removed})
            shutil.rmtree(self.folder)

    def _discard_twin(self, ours: set[str]) -> None:
        """It may be the original folder, so the last link to a user's file is never removed."""
        below = list(entries(self._twin))
        for name, is_folder in below:
            path = self._twin / name
            if is_folder:
                path.chmod(0o700)
            elif name in ours or path.lstat().st_nlink > 1:
                path.unlink()
        for name, is_folder in reversed(below):
            if is_folder:
                (self._twin / name).rmdir()
        self._twin.rmdir()


def _prune(folder: Path, removed: set[str]) -> None:
    """Remove the subfolders that held only removed files."""
    parents = {parent for name in removed for parent in Path(name).parents[:-1]}
    for parent in sorted(parents, reverse=True):
        with suppress(OSError):
            (folder / parent).rmdir()
