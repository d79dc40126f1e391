"""Scores examinees as they come, inside a service. Nothing here loads polars. See docs/service.md."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gdmkit.base import engine
from gdmkit.base.errors import InputError
from gdmkit.base.findings import Finding, announce
from gdmkit.base.problems import counted
from gdmkit.design.compiled import Compiled
from gdmkit.design.description import ALL
from gdmkit.design.examinee_columns import ResultColumns, Texts, Value, Wholes
from gdmkit.design.groups import freed_without_a_group, unknown_group_findings
from gdmkit.design.marks import MISSING, Marks
from gdmkit.design.model_file import read_model
from gdmkit.design.ratings import with_ratings
from gdmkit.design.rows import has_too_few
from gdmkit.design.scoring import engine_scorer
from gdmkit.design.unscored import without_unscored
from gdmkit.io.one_row import RowReader, label_of
from gdmkit.io.score_matrix import read_matrix

_KEPT_FORMS = 64
_KEPT_LABELS = 4096
_BATCH = 1 << 15


class _Form(NamedTuple):
    """Some response columns, as one group takes them."""

    scorer: engine.CoreScorer
    slots: list[int]
    highest: list[int]
    left_out: list[int]
    """The places of the items that differ by group, if the group is unknown."""


class Scorer:
    """A model that is ready to score one examinee at a time. Get one from `Scorer.load` or `model.scorer()`.

    Threads may share it, it works after a fork, and it pickles."""

    def __init__(self, whole: Compiled) -> None:
        description = whole.description
        compiled = without_unscored(whole)
        self._whole = whole
        self._compiled = compiled
        self._description = description
        self._engine = _ready(compiled)
        self._slots = _slots_of(compiled)
        self._groups = {name: place for place, name in enumerate(description.group_names)}
        self._reader = RowReader(description)
        self._columns = ResultColumns(description)
        self._form = lru_cache(_KEPT_FORMS)(self._form_of)
        self._place = lru_cache(_KEPT_LABELS)(self._place_of)
        announce(finding for finding in self.findings if finding.severity == "concern")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """From a model file, or the one in a fit's folder."""
        return cls(read_model(path))

    def __reduce__(self) -> tuple[Callable[[Compiled], "Scorer"], tuple[Compiled]]:
        return type(self), (self._whole,)

    def __repr__(self) -> str:
        description = self._description
        return (
            f"Scorer({description.model}, {len(description.items)} items, skills {description.skill_names})"
        )

    @property
    def items(self) -> list[str]:
        """The model's response columns, in the order that `score_array` takes."""
        return list(self._description.columns)

    @property
    def findings(self) -> list[Finding]:
        """What the model's calibration found about it."""
        return list(self._description.findings or ())

    def score(self, responses: Mapping[Any, Any], group: object = None) -> dict[str, Value]:
        """One examinee's row of examinees.csv, with None for an empty cell.

        `responses` has raw responses by item, to which the model's key and codes apply. It may also hold
        the columns of the ID, the group and the form; `group` overrides that of the group."""
        row = self._reader.read(responses)
        label = row.group if group is None else label_of(group)
        place = self._place(label)
        form = self._form(row.columns, place)
        too_few = has_too_few(row.responses, self._description.coding.min_responses)
        scores = row.scores if row.responses else b""
        if form.left_out and not too_few:
            scores = bytes(MISSING if at in form.left_out else score for at, score in enumerate(scores))
        possible = sum([top for top, score in zip(form.highest, scores, strict=False) if score != MISSING])
        result: dict[str, Value] = {"id": row.id, "group": label}
        if possible and not too_few:
            result["status"] = "ok"
            result |= self._columns.of_one(*form.scorer.one(place, form.slots, scores))
        else:
            result["status"] = "too_few_responses" if too_few else "no_responses"
            result |= dict.fromkeys(self._columns.names)
        result["responses"] = row.responses
        result["points"] = sum(scores) - MISSING * scores.count(MISSING) if possible else None
        result["points_possible"] = possible or None
        return result

    def score_array(self, scores: ArrayLike, group: object = None) -> dict[str, NDArray[Any]]:
        """The columns of examinees.csv for an array of item scores, examinees × `items`, with NaN for none.

        `group` is one label, or one for each row. An empty cell of the result is NaN, or None among texts."""
        matrix, responses = read_matrix(scores, self._description, self._reader)
        rows = len(responses)
        labels = _labels(group, rows)
        places = np.array(list(map(self._place, labels.distinct)), np.uint16)[labels.places]
        too_few = has_too_few(responses, self._description.coding.min_responses)
        by_slot = self._by_slot(matrix, places, too_few)
        given = by_slot != MISSING
        highest = np.array([slot.variant.item.categories - 1 for slot in self._compiled.slots], np.uint8)
        possible = (given * highest[:, None]).sum(axis=0, dtype=np.int64)
        points = by_slot.sum(axis=0, where=given, dtype=np.int64)
        by_slot[:, too_few] = MISSING
        statuses = np.where(too_few, 2, possible == 0)
        table = {
            "id": np.array(list(map(str, range(1, rows + 1))), object),
            "group": labels,
            "status": Texts(["ok", "no_responses", "too_few_responses"], statuses),
            **self._columns.of_many(*self._scored(by_slot, places)),
            "responses": responses,
            "points": Wholes(np.where(possible, points, np.nan)),
            "points_possible": Wholes(np.where(possible, possible, np.nan)),
        }
        return {name: _array(column) for name, column in table.items()}

    def _by_slot(self, matrix: Marks, places: NDArray[np.uint16], too_few: NDArray[np.bool_]) -> Marks:
        """The scores as slots × examinees: a group answers its own variant of an item."""
        if len(self._slots) == len(matrix):
            return matrix
        by_slot = np.full((len(self._slots), len(places)), MISSING, np.uint8)
        for place in np.unique(places).tolist():
            form = self._form(tuple(self._compiled.description.columns), place)
            rows = places == place
            by_slot[np.ix_(form.slots, rows)] = matrix[:, rows]
            for at in form.left_out:
                by_slot[form.slots[at], rows & ~too_few] = MISSING
        return by_slot

    def _scored(self, by_slot: Marks, places: NDArray[np.uint16]) -> tuple[NDArray[np.uint32], engine.Floats]:
        packed = engine.PackedScores()
        packed.append_dense(by_slot.T)
        responses = engine.Responses(packed, places, None, None)
        rows = len(places)
        batches = [
            self._engine.rows(responses, (start, min(start + _BATCH, rows)))
            for start in range(0, max(rows, 1), _BATCH)
        ]
        return np.hstack([labels for labels, _, _ in batches]), np.hstack(
            [numbers for _, numbers, _ in batches]
        )

    def _place_of(self, label: str | None) -> int:
        """Among the groups, or one past the last. An unknown label is logged when it is first met."""
        if label not in (None, ALL) and label not in self._groups:
            announce(unknown_group_findings(self._description, [str(label)]))
        if len(self._groups) == 1:
            return 0
        return self._groups.get(label or "", len(self._groups))

    def _form_of(self, columns: tuple[str, ...], place: int) -> _Form:
        compiled = with_ratings(self._compiled, columns)
        known = compiled is self._compiled
        slots = self._slots if known else _slots_of(compiled)
        left_out = []
        if place == len(self._groups):
            freed = freed_without_a_group(compiled, "The group of an examinee is missing or unknown")
            left_out = [at for at, column in enumerate(columns) if column in freed.columns]
        group = self._description.groups[place].name if place < len(self._groups) else None
        numbers = [slots.get((column, group), slots[column, None]) for column in columns]
        highest = [compiled.slots[number].variant.item.categories - 1 for number in numbers]
        return _Form(self._engine if known else _ready(compiled), numbers, highest, left_out)


def _ready(compiled: Compiled) -> engine.CoreScorer:
    scorer = engine_scorer(compiled, compiled.parameters)
    scorer.tabulate()
    return scorer


def _slots_of(compiled: Compiled) -> dict[tuple[str, str | None], int]:
    return {(slot.column, slot.variant.group): number for number, slot in enumerate(compiled.slots)}


def _labels(group: object, rows: int) -> Texts:
    if np.ndim(np.asarray(group, object)) == 0:
        return Texts([ALL if group is None else label_of(group)], np.zeros(rows, np.intp))
    cells: Sequence[object] = np.asarray(group, object).ravel().tolist()
    if len(cells) != rows:
        raise InputError(f"There are {counted(rows, 'row')}, but `group` has {counted(len(cells), 'label')}.")
    distinct: dict[object, int] = {}
    places = np.array([distinct.setdefault(cell, len(distinct)) for cell in cells], np.intp)
    return Texts(list(map(label_of, distinct)), places)


def _array(column: object) -> NDArray[Any]:
    """As polars turns a column into an array: whole numbers with an empty cell become floats."""
    if isinstance(column, Texts):
        return np.array(column.distinct, object)[column.places]
    if isinstance(column, Wholes):
        return column.values if np.isnan(column.values).any() else column.values.astype(np.int64)
    return np.asarray(column)
