"""A folder of responses: its parts in the order in which they were written, and Hive's partitions."""

import re
import string
from os.path import commonprefix
from pathlib import Path
from urllib.parse import unquote

from gdmkit.base.errors import InputError

PARQUET = (".parquet", ".pq")
_OTHER_PARTS = (".csv", ".tsv", ".txt", ".dat", ".gz", ".xlsx", ".sav", ".zsav", ".dta", ".sas7bdat", ".xpt")
_NUMBER = re.compile(r"(?<![a-z\d])\d[\da-f]{3,}(?![a-z\d])|\d+")
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


def parts_of(folder: Path) -> list[Path]:
    visible = [
        path
        for path in folder.rglob("*")
        if path.is_file()
        and not any(part.startswith((".", "_", "~$")) for part in path.relative_to(folder).parts)
    ]
    for suffixes in (PARQUET, _OTHER_PARTS):
        if parts := [path.relative_to(folder).parts for path in visible if path.suffix.lower() in suffixes]:
            return _in_order(folder, parts)
    raise InputError(f"{folder}: the folder holds no Parquet or CSV parts. Name the files to read.")


def _in_order(folder: Path, parts: list[tuple[str, ...]]) -> list[Path]:
    below: dict[str, list[tuple[str, ...]]] = {}
    for name, *rest in parts:
        below.setdefault(name, []).append(tuple(rest))
    paths = []
    for name in _by_number(list(below)):
        paths += _in_order(folder / name, below[name]) if any(below[name]) else [folder / name]
    return paths


def _by_number(names: list[str]) -> list[str]:
    """polars numbers its parts in hexadecimal. Read in that base, decimal numbers keep their order."""
    start = _shared(names)
    end = _shared([name[start:][::-1] for name in names])
    numbers = {name: name[start : len(name) - end] for name in names}
    if all(re.fullmatch(r"[\da-f]+", digits, re.ASCII) for digits in numbers.values()):
        return sorted(names, key=lambda name: (int(numbers[name], 16), name))
    return sorted(names, key=lambda name: (_NUMBER.sub(lambda digits: digits[0].zfill(40), name), name))


def _shared(names: list[str]) -> int:
    """The length of the start that they share, without any digits at its end."""
    return len(commonprefix(names).rstrip(string.hexdigits))  # noqa: RUF071


def partition_of(path: Path) -> dict[str, str | None]:
    """The columns and values that the folders of `grade=4/school=12/part.parquet` stand for."""
    values: dict[str, str | None] = {}
    for folder in path.absolute().parents:
        name, mark, value = folder.name.partition("=")
        if not (name and mark):
            break
        values = {unquote(name): None if value == _NO_VALUE else unquote(value)} | values
    return values
