"""The columns of examinees.csv that a model gives, as they are read off the engine's rows (see `row.rs`).

The engine gives labels and numbers: a list of each for one examinee, or a matrix of each, columns ×
examinees. One definition serves both."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from operator import itemgetter
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from gdmkit.base.engine import NONE, Floats
from gdmkit.design.description import Description

Value = str | int | float | None

_KEPT_TEXTS = 1 << 16


class _Number(NamedTuple):
    name: str
    place: int
    kind: type[int] | type[float] = float


class _Label(NamedTuple):
    name: str
    read: Callable[[Any], Any]
    """From the labels: a whole number, which is `NONE` or more for an empty cell."""


class _Text(NamedTuple):
    name: str
    read: Callable[[Any], Any]
    spell: Callable[[int], str | None]
    """The text of what `read` gives."""


class Texts(NamedTuple):
    """A column of text: its distinct values, and each row's place among them."""

    distinct: list[str | None]
    places: NDArray[np.intp]


class Wholes(NamedTuple):
    """A column of whole numbers, with NaN for an empty cell."""

    values: Floats


class ScalePlaces(NamedTuple):
    """Where a trait's results on a scale lie: the level among the labels, and the rest among the numbers."""

    level: int
    score: int
    se: int
    probability: int
    chances: slice
    """Of every level."""

    @classmethod
    def of(cls, description: Description, k: int) -> Self:
        traits = len(description.skills)
        width = 4 + len(description.scale.performance if description.scale else ())
        first = 3 + 5 * traits + k * width
        return cls(3 + traits + k, first, first + 1, first + 2, slice(first + 3, first + width))


class ResultColumns:
    def __init__(self, description: Description) -> None:
        self._columns = _columns(description)
        self.names = [column.name for column in self._columns]

    def of_one(self, labels: Sequence[int], numbers: Sequence[float]) -> dict[str, Value]:
        row: dict[str, Value] = {}
        for column in self._columns:
            if isinstance(column, _Number):
                name, place, kind = column
                number = numbers[place]
                row[name] = kind(number) if number == number else None
            elif isinstance(column, _Label):
                label = column.read(labels)
                row[column.name] = label if label < NONE else None
            else:
                row[column.name] = column.spell(column.read(labels))
        return row

    def of_many(self, labels: NDArray[np.uint32], numbers: Floats) -> dict[str, Floats | Wholes | Texts]:
        wide = labels.astype(np.int64)
        table: dict[str, Floats | Wholes | Texts] = {}
        for column in self._columns:
            if isinstance(column, _Number):
                values = numbers[column.place]
                table[column.name] = Wholes(values) if column.kind is int else values
            elif isinstance(column, _Label):
                values = column.read(wide)
                table[column.name] = Wholes(np.where(values < NONE, values, np.nan))
            else:
                distinct, places = np.unique(column.read(wide), return_inverse=True)
                table[column.name] = Texts(list(map(column.spell, distinct.tolist())), places)
        return table


def _columns(description: Description) -> list[_Number | _Label | _Text]:
    columns: list[_Number | _Label | _Text] = []
    classified = bool(description.skills) and not description.continuous
    if classified:
        columns += [
            _profile(description),
            _Number("profile_probability", 0),
            _Number("accuracy", 0),
            _Number("consistency", 1),
            _undetermined(description.skill_names),
        ]
    if description.classes > 1 or not description.skills:
        columns += [_Label("class", lambda labels: labels[2] + 1), _Number("class_probability", 2)]
    for k, skill in enumerate(description.skills):
        mean, sd, percent = range(3 + 3 * k, 6 + 3 * k)
        if classified:
            columns.append(_Label(f"{skill.name}_level", itemgetter(3 + k)))
        if len(skill.levels) == 2:
            columns.append(_Number(f"{skill.name}_probability", mean))
        else:
            columns += [_Number(f"{skill.name}_mean", mean), _Number(f"{skill.name}_sd", sd)]
        columns.append(_Number(f"{skill.name}_percent_correct", percent))
    for k in range(len(description.skills)):
        columns += _reported(description, k)
    return columns


def _reported(description: Description, k: int) -> list[_Number | _Text]:
    """What an estimator and a scale add for a trait."""
    trait = description.skills[k].name
    columns: list[_Number | _Text] = []
    if description.rule.estimator:
        first = 3 + 3 * len(description.skills) + 2 * k
        columns += [_Number(f"{trait}_estimate", first), _Number(f"{trait}_se", first + 1)]
    if description.scale:
        places = ScalePlaces.of(description, k)
        columns.append(_Number(f"{trait}_scale_score", places.score, int))
        columns.append(_Number(f"{trait}_scale_se", places.se))
        if names := dict(enumerate(description.scale.level_names)):
            columns.append(_Text(f"{trait}_performance", itemgetter(places.level), names.get))
            columns.append(_Number(f"{trait}_performance_probability", places.probability))
    return columns


def _profile(description: Description) -> _Text:
    shape = description.shape

    def with_withheld(labels: Any) -> Any:
        """The profile, and above its 32 bits one for each skill whose level is withheld."""
        return labels[0] + sum((labels[3 + k] == NONE) * (1 << (32 + k)) for k in range(len(shape)))

    @lru_cache(_KEPT_TEXTS)
    def spell(key: int) -> str | None:
        withheld, rest = divmod(key, 1 << 32)
        if rest == NONE:
            return None
        levels = []
        for k in reversed(range(len(shape))):
            rest, level = divmod(rest, shape[k])
            levels.append("?" if withheld >> k & 1 else str(level))
        return " ".join(reversed(levels))

    return _Text("profile", with_withheld if description.rule.indifference else itemgetter(0), spell)


def _undetermined(skills: list[str]) -> _Text:
    @lru_cache(_KEPT_TEXTS)
    def spell(mask: int) -> str | None:
        if mask in (0, NONE):
            return None
        return "; ".join(skill for k, skill in enumerate(skills) if mask >> k & 1)

    return _Text("undetermined", itemgetter(1), spell)
