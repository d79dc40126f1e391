"""Spec files: reading one, and writing the one that repeats a run."""

import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomli_w
from pydantic_core import PydanticSerializationError, to_jsonable_python

from gdmkit.base.errors import InputError
from gdmkit.base.problems import printable
from gdmkit.options.declaration import Options, declared, is_empty
from gdmkit.options.validation import validated_options
from gdmkit.options.values import listed


def read_spec(path: Path, kind: type[Options]) -> dict[str, Any]:
    """The file's keys, which must be options of this kind. Paths are taken from where the file lies."""
    try:
        table = tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read the spec {path}: {error.strerror}. Check --spec.") from error
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8, as TOML must be. Save it as UTF-8.") from error
    except (ValueError, RecursionError) as error:
        hint = "Quote text, and write a path with / or in single quotes."
        raise InputError(f"{path} is not valid TOML: {error}. {hint}") from error
    values = {key.lower().replace("-", "_"): value for key, value in table.items()}
    if len(values) < len(table):
        raise InputError(f"{path} gives a key twice, in two spellings. Keep one.")
    for key, option in declared(kind).items():
        if key not in values:
            continue
        if not option.in_spec:
            raise InputError(f"{path}: {key}: this cannot be a key of a spec. Give it as an option.")
        if option.file:
            names = listed(values[key]) if option.repeatable else [values[key]]
            if not all(isinstance(name, str) and "\0" not in name for name in names):
                raise InputError(f"{path}: {key}: write the name of a file, in quotes.")
            paths = [name and path.parent / os.path.expanduser(name) for name in names]  # noqa: PTH111
            values[key] = paths if option.repeatable else paths[0]
    validated_options(kind, {key: value for key, value in values.items() if not is_empty(value)}, str(path))
    return values


def settings(options: Options, every: bool = False) -> dict[str, Any]:
    """The keys of a spec, or `every` option, as plain values with absolute paths.

    What is in no file and has no plain value, such as a frame, is None."""
    plain: dict[str, Any] = {}
    for option, value in options:
        if value is None or not (option.in_spec or every):
            continue
        if option.file:
            sources = [source for source in listed(value) if not is_empty(source)]
            if not all(isinstance(source, str | os.PathLike) for source in sources):
                plain[option.name] = None
            elif paths := [printable(os.path.realpath(os.path.expanduser(source))) for source in sources]:  # noqa: PTH111
                plain[option.name] = paths if option.repeatable else paths[0]
        elif option.name != "scheduler" or isinstance(value, str):
            plain[option.name] = _plain(value)
    return plain


def _plain(value: object) -> Any:
    try:
        return to_jsonable_python(value)
    except PydanticSerializationError:
        return None


def to_toml(resolved: Mapping[str, Any]) -> str:
    """A spec file that repeats a fit into the folder that it lies in."""
    kept = {
        name: value for name, value in resolved.items() if value not in (None, [], {}) and name != "resume"
    }
    text = tomli_w.dumps(kept | {"out": "."})
    if unsaved := ", ".join(name for name, value in resolved.items() if value is None):
        return f"# Given from Python and in no file, so give these again: {unsaved}\n{text}"
    return text
