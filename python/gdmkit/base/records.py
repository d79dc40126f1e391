"""Frozen records, and their validation in words that a user can act on."""

from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, ValidationError

from gdmkit.base.problems import Problems

R = TypeVar("R", bound=BaseModel)


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)


def _known_keys(kind: object) -> set[str]:
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        fields = kind.model_fields
        return set(fields).union(*(_known_keys(field.annotation) for field in fields.values()))
    return set[str]().union(*map(_known_keys, get_args(kind)))


def validated(kind: type[R], values: Mapping[str, Any] | bytes, origin: str = "") -> R:
    """A record from values or JSON. Every fault is listed, and an unknown key with the nearest known."""
    try:
        return kind.model_validate_json(values) if isinstance(values, bytes) else kind.model_validate(values)
    except ValidationError as error:
        problems = Problems()
        for fault in error.errors():
            place = ".".join(str(part) for part in fault["loc"] if part != "*")
            message = fault["msg"].removeprefix("Value error, ")
            if fault["type"] == "extra_forbidden":
                key, known = str(fault["loc"][-1]).lower(), sorted(_known_keys(kind))
                nearest = get_close_matches(key, known, 1) or [w for w in key.split("_") if w in known]
                nearest = nearest or get_close_matches(key, known, 1, 0)
                message = f"unknown key; the nearest known one is {nearest[0]!r}"
                if isinstance(fault["input"], dict) and fault["input"].keys() & kind.model_fields:
                    message = "unknown table; write its keys at the top of the file, before any [heading]"
            elif fault["type"] == "string_type" and place in ("id", "group", "weight", "frequency"):
                message = "give the name of a column of the responses"
            elif fault["type"] != "value_error" and isinstance(fault["input"], str | int | float):
                message += f", not {fault['input']!r:.60}"
            problems.add(": ".join(part for part in (origin, place, message) if part) + ".")
        problems.refuse()
        raise
