"""The ways in which a user may write an option's value, and the types that they make."""

import os
from collections.abc import Iterable, Iterator, Mapping
from io import IOBase
from typing import Any, Protocol, TypeAlias


class Array(Protocol):
    """A numpy array, or a polars or pandas frame."""

    def __array__(self) -> Any: ...


class LazyFrame(Protocol):
    def collect_schema(self) -> Any: ...


class ModelObject(Protocol):
    """A `Model` or a `Fit`."""

    @property
    def profiles(self) -> Any: ...


Place: TypeAlias = str | os.PathLike[str]
Tabular: TypeAlias = Place | Array | LazyFrame
Row: TypeAlias = Mapping[str, Any] | Iterable[float | str | None]
Tabulars: TypeAlias = Tabular | Mapping[str, Any] | Iterable[Tabular | Row | float | None]
Names: TypeAlias = str | Iterable[str]
Codes: TypeAlias = str | float | Iterable[str | float]
Tables: TypeAlias = Mapping[str, Any] | Iterable[Mapping[str, Any]]
LevelScores: TypeAlias = str | Iterable[float]

_MOST_LEVELS = 2**20 + 1
"""More than any model can have, so that a vast range is refused by its size and never made."""


def listed(value: object) -> list[Any]:
    if isinstance(value, list | tuple | Iterator) and not isinstance(value, IOBase):
        return list(value)
    return [value]


def folded(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def folded_values(value: object) -> object:
    return {name: folded(entry) for name, entry in value.items()} if isinstance(value, Mapping) else value


def _scores(value: object) -> object:
    import numpy as np

    if isinstance(value, np.ndarray):
        return value.tolist()
    if not isinstance(value, str):
        return value
    try:
        if ":" not in value:
            return [float(score) for score in value.split(",")]
        first, last, count = value.split(":")
        with np.errstate(all="ignore"):  # Scores that are not finite are refused by name.
            return np.linspace(float(first), float(last), min(int(count), _MOST_LEVELS)).round(12).tolist()
    except ValueError:
        raise ValueError(f"{value!r} is neither a list such as -1,1 nor a range such as -4:4:41") from None


def by_skill_levels(value: object) -> object:
    by_skill = value if isinstance(value, Mapping) else {"*": value}
    return {skill: _scores(scores) for skill, scores in by_skill.items()}


def by_skill_cutoffs(value: object) -> object:
    if isinstance(value, Mapping):
        return value
    entries = (str(entry).rpartition("=") for entry in (value if isinstance(value, list) else [value]))
    return {skill.strip() or "*": cutoff for skill, _, cutoff in entries}


def mean_and_sd(value: object) -> object:
    """A normal prior, or the word none."""
    if folded(value) == "none":
        return "none"
    try:
        mean, sd = map(float, value.split(",") if isinstance(value, str) else listed(value))
    except (TypeError, ValueError, OverflowError):
        raise ValueError(f"{value!r} is neither a mean and an SD, such as -1.4,0.5, nor none") from None
    if not (abs(mean) <= 15 and 1e-3 <= sd <= 1e3):
        raise ValueError("the mean is a logit from -15 to 15, and the SD lies from 0.001 to 1000")
    return mean, sd


def freed_items(value: object) -> object:
    entries = value if isinstance(value, list | tuple) else [value]
    return [{"items": [entry]} if isinstance(entry, str) else entry for entry in entries]


def comma_separated(value: object) -> object:
    if isinstance(value, Mapping):
        return value
    entries = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    return [name.strip() for entry in entries for name in str(entry).split(",") if name.strip()]
