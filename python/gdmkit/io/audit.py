"""A folder's record: which files each command wrote, when, from what, and their hashes."""

import hashlib
import json
import os
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Protocol, TypedDict

from gdmkit.base.engine import VERSION


class Hashed(Protocol):
    name: str
    sha256: str


@dataclass
class Call:
    """A call of a command, as its result's record needs it."""

    command: str
    inputs: list[Path] = field(default_factory=list)
    """The files and folders that it reads, and so must not overwrite."""
    keywords: dict[str, Any] | None = None
    """Those of the function that repeat it. None if it cannot be repeated, as with a frame for an input."""
    hashes: dict[Path, str] = field(default_factory=dict)
    """Of the files as they were read, which may be long before the result is written."""

    def note_hashes(self, records: Iterable[Hashed]) -> None:
        paths = {Path(os.path.realpath(record.name)): record.sha256 for record in records}
        self.hashes |= {path: sha for path, sha in paths.items() if os.path.isfile(path)}  # noqa: PTH113


def paths_among(sources: Iterable[object]) -> list[Path]:
    names = (source for source in sources if isinstance(source, str | os.PathLike) and source)
    return [Path(os.path.realpath(os.path.expanduser(name))) for name in names]  # noqa: PTH111


class Run(TypedDict):
    made: str
    version: str
    keywords: dict[str, Any] | None
    inputs: dict[str, str]
    """The SHA-256 of each, by its path: from the folder if it lies inside, and otherwise absolute."""
    outputs: dict[str, str]


def now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def run_record(call: Call, out: Path, new: Path, names: list[str]) -> Run:
    """The record of the files `names`, which lie in `new` and will go to `out`."""
    hashes = dict(call.hashes)
    for path in call.inputs:
        if not any(read.is_relative_to(path) for read in hashes):
            files = sorted(path.glob("[!.]*")) if path.is_dir() else [path]
            hashes |= {file: sha256(file) for file in files if file.is_file()}
    inputs = {
        (path.relative_to(out) if path.is_relative_to(out) else path).as_posix(): sha
        for path, sha in hashes.items()
    }
    with ThreadPoolExecutor(2) as hasher:
        outputs = dict(zip(names, hasher.map(sha256, (new / name for name in names)), strict=True))
    # A spec that repeats a fit in its own folder is replaced by that fit's.
    inputs = {name: sha for name, sha in inputs.items() if name not in outputs}
    return Run(made=now(), version=VERSION, keywords=call.keywords, inputs=inputs, outputs=outputs)


def record_bytes(files: Mapping[str, list[str]], runs: Mapping[str, Run]) -> bytes:
    """The record with a hash of itself, which shows damage. It is no signature."""
    record = {"files": files, "runs": runs}
    seal = hashlib.sha256(json.dumps(record).encode()).hexdigest()
    return json.dumps(record | {"sha256": seal}, indent=1).encode() + b"\n"


def sound_runs(content: bytes) -> dict[str, Run] | None:
    """The runs by command, or None if the record was changed. A record of 0.1.0 lists only files."""
    try:
        record = json.loads(content)
        if record.keys() == {"files"}:
            return {}
        return dict(record["runs"]) if record_bytes(record["files"], record["runs"]) == content else None
    except (ValueError, TypeError, KeyError, AttributeError):
        return None
