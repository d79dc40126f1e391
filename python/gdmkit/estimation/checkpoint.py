"""The state of a fit's search, saved now and then so that a broken fit can go on to the same result."""

import io
import logging
import time
import zipfile
from pathlib import Path

from gdmkit.base import engine
from gdmkit.base.errors import InputError
from gdmkit.estimation.progress import Progress
from gdmkit.io.folder import read_checkpoint, write_checkpoint

log = logging.getLogger("gdmkit")

_SECONDS = 2.0
_PROGRESS = "progress.json"


class Checkpoint:
    """Without a folder it keeps nothing. The `fingerprint` stands for the data, the model and the options."""

    def __init__(self, folder: Path | None = None, fingerprint: str = "") -> None:
        self._folder = folder
        self._fingerprint = fingerprint.encode()
        self.progress = Progress()
        self.runs: dict[str, engine.Em] = {}
        self._due = time.monotonic() + _SECONDS

    def resume(self) -> None:
        if self._folder is None:
            raise InputError("--resume goes on from the checkpoint in --out. Add --out.")
        if (content := read_checkpoint(self._folder)) is None:
            log.warning("%s holds no checkpoint, so the fit starts afresh.", self._folder)
            return
        try:
            with zipfile.ZipFile(io.BytesIO(content)) as archive:
                same = archive.comment == self._fingerprint
                if same:
                    files = {name: archive.read(name) for name in archive.namelist()}
                    self.progress = Progress.model_validate_json(files.pop(_PROGRESS, b""))
                    self.runs = {name: engine.Em.from_bytes(file) for name, file in files.items()}
        except (zipfile.BadZipFile, ValueError) as error:
            raise InputError(
                f"The checkpoint in {self._folder} is damaged. Start afresh, without --resume."
            ) from error
        if not same:
            raise InputError(
                f"The checkpoint in {self._folder} is of other data, options or another version of gdmkit. "
                "Repeat the command that made it, or start afresh without --resume."
            )

    def save(self) -> None:
        if self._folder is None:
            return
        start = time.monotonic()
        content = io.BytesIO()
        with zipfile.ZipFile(content, "w") as archive:
            archive.comment = self._fingerprint
            archive.writestr(_PROGRESS, self.progress.model_dump_json())
            for name, run in self.runs.items():
                archive.writestr(name, run.to_bytes())
        write_checkpoint(self._folder, content.getvalue())
        self._due = time.monotonic() + max(_SECONDS, 20 * (time.monotonic() - start))

    def save_if_due(self) -> None:
        if time.monotonic() >= self._due:
            self.save()
