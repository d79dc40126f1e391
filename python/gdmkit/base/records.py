"""Frozen records, and their validation in words that a user can act on."""

from collections.abc import Collection, Iterator, Mapping
from difflib import get_close_matches
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, ValidationError

from gdmkit.base.problems import Problems

R = TypeVar("R", bound=BaseModel)


class Record(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True, defer_build=True
    )


def _known_keys(kind: object) -> set[str]:
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        fields = kind.model_fields
        return set(fields).union(*(_known_keys(field.annotation) for field in fields.values()))
    return set[str]().union(*map(_known_keys, get_args(kind)))


def unknown_key(key: str, value: object, known: Collection[str]) -> str:
    """What to say of a key that is not among the known ones."""
    if isinstance(value, dict) and any(name in known for name in value):
        return "unknown table; write its keys at the top of the file, before any [heading]"
    key, known = key.lower(), sorted(known)
    nearest = get_close_matches(key, known, 1) or [word for word in key.split("_") if word in known]
    return f"unknown key; the nearest known one is {(nearest or get_close_matches(key, known, 1, 0))[0]!r}"


def faults(error: ValidationError, kind: object, *path: str) -> Iterator[str]:
    """A line for each fault in a value of this kind, which lies at `path`."""
    for fault in error.errors():
        place = ".".join(str(part) for part in (*path, *fault["loc"]) if part != "*")
        message = fault["msg"].removeprefix("Value error, ")
        if fault["type"] == "extra_forbidden":
            message = unknown_key(str(fault["loc"][-1]), fault["input"], _known_keys(kind))
        elif fault["type"] != "value_error" and isinstance(fault["input"], str | int | float):
            message += f", not {fault['input']!r:.60}"
        yield f"{place}: {message}." if place else f"{message}."


def validated(kind: type[R], values: Mapping[str, Any] | bytes, origin: str = "") -> R:
    """A record from values or JSON. Every fault is listed, and an unknown key with the nearest known."""
    try:
        return kind.model_validate_json(values) if isinstance(values, bytes) else kind.model_validate(values)
    except ValidationError as error:
        problems = Problems()
        for fault in faults(error, kind):
            problems.add(f"{origin}: {fault}" if origin else fault)
        problems.refuse()
        raise
