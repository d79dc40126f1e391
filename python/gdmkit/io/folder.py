"""Output folders, which hold a whole old result or a whole new one, and in which users' files are safe."""

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from gdmkit.base.errors import InputError
from gdmkit.base.forks import refuse_after_fork
from gdmkit.base.problems import Problems
from gdmkit.base.tables import OUTDATES, files_of
from gdmkit.io.audit import Call, Run, record_bytes, run_record, sound_runs
from gdmkit.io.disk import entries, locked, sync, with_parents, writing
from gdmkit.io.permissions import keep_private, take_permissions
from gdmkit.io.staging import MANIFEST, Work, is_inside, point_of_no_return, workplace

Place = str | os.PathLike[str]

_CHECKPOINT, _NEXT_CHECKPOINT = ".checkpoint", ".checkpoint.new"


_RESERVED: ContextVar[Work | None] = ContextVar("reserved", default=None)


@contextmanager
def reserved(out: Place | None, call: Call, also: Sequence[str] = ()) -> Iterator[None]:
    """Keep other runs out of the folder, and refuse now what `replacing` would refuse after the work.

    `also` names the files and subfolders that will be written beside those that the command always writes.
    """
    refuse_after_fork()
    with ExitStack() as stack:
        if out is not None:
            folder = _folder(out)
            with _refusing(out):
                stack.enter_context(_work_for(folder))
                planned = [*(file.name for file in files_of(call.command) if file.always), *also]
                _refuse_clashes(folder, planned, _read_manifest(folder), call)
        yield


@contextmanager
def _work_for(folder: Path) -> Iterator[Work]:
    """The work folder of this run's reservation, or a new one."""
    if (work := _RESERVED.get()) and work.out == folder:
        yield work
        return
    with with_parents(folder), workplace(folder) as work:
        before = _RESERVED.set(work)
        try:
            yield work
        finally:
            _RESERVED.reset(before)


@contextmanager
def replacing(out: Place, call: Call) -> Iterator[Path]:
    """Give an empty folder to write a result into, then put all of it into `out` at once.

    It replaces the files that the command wrote there before, and removes those that it outdates.
    """
    folder, command = _folder(out), call.command
    with writing(Path(out)), _work_for(folder) as work:
        yield work.new
        added = [name for name, is_folder in entries(work.new) if not is_folder]
        run = run_record(call, folder, work.new, added)
        with locked(folder.parent):
            manifest, kept = _read_manifest(folder), _identities(call.inputs)
            _refuse_clashes(folder, added, manifest, call)
            old = {name for verb in _replaced(command) for name in manifest.get(verb, ())}
            removed = {name for name in old if _identity(folder / name) not in kept}
            files = {
                verb: [name for name in names if name not in removed] for verb, names in manifest.items()
            }
            files[command] = [*files.get(command, ()), *added]
            files = {verb: names for verb, names in sorted(files.items()) if names}
            runs = {verb: run for verb, run in _read_runs(folder).items() if verb not in _replaced(command)}
            (work.new / MANIFEST).write_bytes(record_bytes(files, runs | {command: run}))
            keep_private(work.new, [*added, MANIFEST], folder, [*removed, MANIFEST])
            if command == "fit":
                removed |= {_CHECKPOINT, _NEXT_CHECKPOINT}
            work.commit([*added, MANIFEST], removed)


@contextmanager
def replacing_file(out: Place, inputs: Iterable[object] = ()) -> Iterator[Path]:
    """Give a path with the same name to write to, then put that file in the place of `out` at once."""
    with _refusing(out):
        path = Path(out).expanduser().resolve()
        if path.exists() and not path.is_file():
            raise InputError(f"{out} is a folder or a device. Name a file to write.")
        if _identity(path) in _identities(inputs):
            raise InputError(f"{out} is an input, and would be overwritten. Name another file.")
        for verb, names in _read_manifest(path.parent).items():
            if path.name in names:
                raise InputError(f"{out} is part of the result of `gdmkit {verb}`. Name another file.")
        nearest = next(parent for parent in path.parents if parent.exists())
        if not nearest.is_dir() or not os.access(path if path.exists() else nearest, os.W_OK):
            raise InputError(f"Cannot write {out}. Name a file in a folder that can be written.")
    with writing(Path(out)), with_parents(path), workplace(path) as work:
        new = work.new / Path(out).name
        yield new
        sync(new)
        if path.exists():
            take_permissions(new, path)
        point_of_no_return()
        new.replace(path)


def write_checkpoint(out: Place, content: bytes) -> None:
    """Replace the folder's checkpoint in one step."""
    folder = _folder(out)
    new = folder / _NEXT_CHECKPOINT
    with writing(Path(out) / _CHECKPOINT):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            new.touch(0o600)
            new.write_bytes(content)
            sync(new)
            new.replace(folder / _CHECKPOINT)
        finally:
            new.unlink(missing_ok=True)


def read_checkpoint(out: Place) -> bytes | None:
    """The folder's checkpoint, if it has one."""
    path = _folder(out) / _CHECKPOINT
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Start afresh, without --resume.") from error


def written_by(command: str, out: Place) -> list[str]:
    """The files of a folder that are this command's."""
    return _read_manifest(_folder(out)).get(command, [])


def _replaced(owner: str) -> list[str]:
    return [owner, *OUTDATES.get(owner, ())]


@contextmanager
def _refusing(out: Place) -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError) as error:  # pathlib reports a loop of links as a RuntimeError.
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot write {out}: {reason}. Choose another --out.") from error


def _folder(out: Place) -> Path:
    with _refusing(out):
        folder = Path(out).expanduser().resolve()
        for path in (folder, *folder.parents):
            if path.exists() and not path.is_dir():
                raise InputError(
                    f"Cannot write into {out}: {path} is a file, not a folder. Choose another --out."
                )
    return folder


def _identity(path: Path) -> tuple[int, int] | None:
    """What is the same for every name of a file."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _identities(inputs: Iterable[object]) -> set[tuple[int, int] | None]:
    paths = [Path(source).expanduser() for source in inputs if isinstance(source, str | os.PathLike)]
    parts = [part for path in paths if path.is_dir() for part in path.rglob("*")]
    return {_identity(path) for path in (*paths, *parts)} - {None}


def _read_manifest(folder: Path) -> dict[str, list[str]]:
    """The files that each verb wrote and that are still there. With no sound record, none is gdmkit's."""
    with suppress(OSError, ValueError, TypeError, KeyError, AttributeError):
        owners = json.loads((folder / MANIFEST).read_bytes())["files"]
        return {
            verb: [name for name in names if is_inside(name, folder) and _is_plain_file(folder / name)]
            for verb, names in owners.items()
        }
    return {}


def _read_runs(folder: Path) -> dict[str, Run]:
    with suppress(OSError):
        return sound_runs((folder / MANIFEST).read_bytes()) or {}
    return {}


def _is_plain_file(path: Path) -> bool:
    return path.is_file() and not path.is_symlink()


def _refuse_clashes(
    folder: Path,
    names: Sequence[str],
    manifest: dict[str, list[str]],
    call: Call,
) -> None:
    replaced, inputs = _replaced(call.command), _identities(call.inputs)
    writers = {name: verb for verb, written in manifest.items() for name in written}
    problems = Problems()
    for name in dict.fromkeys(blocker for new in names for blocker in _in_the_way(folder, new)):
        if _identity(folder / name) in inputs:
            problems.add(f"{folder / name} is an input, and would be overwritten. Choose another --out.")
        elif name not in writers:
            problems.add(
                f"{folder / name} would be overwritten, and gdmkit did not write it. Move it, "
                "or choose another --out."
            )
        elif writers[name] not in replaced:
            problems.add(
                f"{folder / name} is part of the result of `gdmkit {writers[name]}`. Choose another --out."
            )
    problems.refuse()


def _in_the_way(folder: Path, name: str) -> list[str]:
    """What is already where a file or subfolder of this name would go."""
    for part in map(Path.as_posix, (*reversed(Path(name).parents[:-1]), Path(name))):
        if (folder / part).is_symlink() or ((folder / part).exists() and not (folder / part).is_dir()):
            return [part]
    if not (folder / name).is_dir():
        return []
    if Path(name).suffix:
        return [name]
    return [f"{name}/{below}" for below, is_folder in entries(folder / name) if not is_folder]
