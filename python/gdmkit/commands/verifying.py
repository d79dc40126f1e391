"""`verify`: whether a folder's inputs and outputs are still those of its runs, and whether they repeat."""

import json
import logging
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from gdmkit.base.errors import InputError
from gdmkit.base.problems import counted
from gdmkit.base.tables import REGRESSION, SURVEY_REGRESSION
from gdmkit.io.audit import Run, sha256, sound_runs
from gdmkit.io.sources import reading
from gdmkit.io.staging import MANIFEST
from gdmkit.options.commands import VerifyOptions
from gdmkit.options.declaration import taking
from gdmkit.results.display import Displayed, Passage

log = logging.getLogger("gdmkit")

_OF_THE_RUN = ("made", "version", "gdmkit_version", "seconds", "settings", "inputs")
"""The keys of a JSON file that tell of the run, and not of its result."""
_NOT_COMPARED = ("spec.toml",)
"""It spells out the options, of which a rerun has its own `threads`."""


class Difference(NamedTuple):
    command: str
    file: str
    what: str


@dataclass(frozen=True, repr=False, eq=False)
class Verification(Displayed):
    """`ok` says that nothing differs; `print` shows what was checked."""

    differences: list[Difference]
    checked: list[str]
    """A line for each command that wrote into the folder."""

    @property
    def ok(self) -> bool:
        return not self.differences

    def _passages(self) -> list[Passage]:
        lines = [f"{difference.file} {difference.what}." for difference in self.differences]
        return [Passage(self.checked), Passage(lines or ["Nothing differs."])]


@taking(VerifyOptions)
def verify(options: VerifyOptions) -> Verification:
    """Check the hashes of a result folder's inputs and outputs. With `rerun`, also repeat each run that
    wrote into it, in a temporary folder, and compare the results."""
    if options.folder is None or not (folder := options.folder.expanduser()).is_dir():
        raise InputError("Name the folder of a result, as it was given to --out.")
    if not (folder / MANIFEST).exists():
        raise InputError(
            f"{folder} has no {MANIFEST}, the record of its runs. Name a folder that gdmkit wrote, and copy "
            "its hidden file with it."
        )
    with reading(str(folder / MANIFEST), "a record"):
        content = (folder / MANIFEST).read_bytes()
    runs = sound_runs(content)
    if runs is None:
        return Verification([Difference("", MANIFEST, "has changed, so no other file can be checked")], [])
    unrecorded = [command for command in json.loads(content)["files"] if command not in runs]
    if not runs:
        raise InputError(f"{folder} was written by gdmkit 0.1.0, which kept no hashes of its outputs.")
    checked = [f"{command}: not checked, since it left no hashes" for command in unrecorded]
    differences: list[Difference] = []
    for command, run in runs.items():
        changed = [*_changed(command, folder, run["inputs"]), *_changed(command, folder, run["outputs"])]
        sizes = f"{counted(len(run['inputs']), 'input')}, {counted(len(run['outputs']), 'output')}"
        line = f"{command}, by gdmkit {run['version']} at {run['made']}: {sizes}"
        if options.rerun and run["keywords"] is None:
            line += "; not repeated, since it has no recorded call or an input was in no file"
        elif options.rerun and not changed:
            changed = _rerun(command, folder, run)
            line += "; repeated"
        checked.append(line)
        differences += changed
    if options.rerun and not differences and all(run["keywords"] is None for run in runs.values()):
        raise InputError(f"No run in {folder} can be repeated: an input was in no file. Leave out --rerun.")
    return Verification(differences, checked)


def _changed(command: str, folder: Path, hashes: Mapping[str, str]) -> Iterator[Difference]:
    for name, recorded in hashes.items():
        try:
            if sha256(folder / name) != recorded:
                yield Difference(command, name, "has changed")
        except OSError as error:
            yield Difference(command, name, f"cannot be read: {error.strerror}")


def _rerun(command: str, folder: Path, run: Run) -> list[Difference]:
    log.info("Repeating %s", command)
    function: Callable[..., object] = getattr(import_module("gdmkit"), command.replace("-", "_"))
    with TemporaryDirectory(prefix="gdmkit-") as scratch:
        again = Path(scratch) / "again"
        function(**run["keywords"] or {}, out=again)
        repeated = (sound_runs((again / MANIFEST).read_bytes()) or {})[command]["outputs"]
        if SURVEY_REGRESSION.name in run["outputs"] and REGRESSION.name in repeated:
            repeated[SURVEY_REGRESSION.name] = repeated.pop(REGRESSION.name)
        return [
            Difference(command, name, "is not what a rerun gives")
            for name in sorted(repeated.keys() | run["outputs"].keys())
            if repeated.get(name) != run["outputs"].get(name)
            and not _same_result(folder / name, again / name)
        ]


def _same_result(stored: Path, repeated: Path) -> bool:
    """Whether two files differ only in what they say of their runs."""
    if stored.name in _NOT_COMPARED:
        return True
    if stored.suffix != ".json" or not (stored.exists() and repeated.exists()):
        return False
    first, second = (
        {key: value for key, value in json.loads(path.read_bytes()).items() if key not in _OF_THE_RUN}
        for path in (stored, repeated)
    )
    return first == second
