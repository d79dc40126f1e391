"""Parquet files.

A damaged page can make polars ask for more memory than there is, which ends the process and cannot be caught.
So a second process decodes a file first."""

import atexit
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from threading import Lock

import polars as pl

from gdmkit.base.errors import InputError
from gdmkit.base.words import tidy
from gdmkit.io.sources import reading
from gdmkit.io.table import Batch, Request, Table, batch_rows, batches_of

_TRIAL = """
import json, sys
import polars as pl
print(flush=True)
for line in sys.stdin:
    path, columns = json.loads(line)
    try:
        scan = pl.scan_parquet(path, glob=False, hive_partitioning=False)
        scan.select(pl.len()).collect()
        for _ in scan.select(pl.nth(columns)).collect_batches() if columns else ():
            pass
        print(json.dumps(""), flush=True)
    except (Exception, pl.exceptions.PanicException) as error:
        print(json.dumps(str(error) or repr(error)), flush=True)
"""


class _Trials:
    """The second process. It takes a quarter of a second to start, so it stays for further files."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._owner = os.getpid()
        atexit.register(self._end)

    def fault(self, path: Path, columns: list[int]) -> str:
        """Why these columns cannot be decoded, or an empty text."""
        with self._lock:
            try:
                if (self._process is None or self._process.poll() is not None) and not self._start():
                    return ""  # An embedded Python has no interpreter to start.
                assert self._process and self._process.stdin and self._process.stdout
                self._process.stdin.write(json.dumps([str(path), columns]).encode() + b"\n")
                self._process.stdin.flush()
                if answer := self._process.stdout.readline():
                    return str(json.loads(answer))
            except BaseException:
                self._end()
                raise
            self._end()
            return "its data are damaged"

    def _start(self) -> bool:
        self._end()
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", _TRIAL],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"RUST_BACKTRACE": "0"},
        )
        return bool(self._process.stdout and self._process.stdout.readline())

    def _end(self) -> None:
        if self._process and self._owner == os.getpid():
            self._process.kill()
            self._process.communicate()
            self._process = None


@cache
def _trials(process_id: int) -> _Trials:
    """A forked process gets its own."""
    return _Trials()


def _refuse_damaged(path: Path, columns: list[int]) -> None:
    if fault := _trials(os.getpid()).fault(path.absolute(), columns):
        reason = fault.strip().partition("\n")[0][:200]
        raise InputError(f"{path} cannot be read as Parquet: {reason}. Copy or write the file again.")


def open_parquet(path: Path) -> Table:
    with reading(str(path), "Parquet"):
        _refuse_damaged(path, [])
        scan = pl.scan_parquet(path.absolute(), glob=False, hive_partitioning=False)
        names = scan.collect_schema().names()
        rows = scan.select(pl.len()).collect().item()

    def read(request: Request) -> Iterator[Batch]:
        size = batch_rows(len(request.columns))
        with reading(str(path), "Parquet"):
            _refuse_damaged(path, request.columns)
            frames = scan.select(pl.nth(request.columns)).collect_batches(chunk_size=size)
            yield from batches_of(frames, request)

    # pandas stores a frame's unnamed index under this name.
    columns = ["" if name.startswith("__index_level_") else tidy(name) for name in names]
    return Table(str(path), "Parquet", columns, rows, read)
