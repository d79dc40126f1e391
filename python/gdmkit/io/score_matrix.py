"""An array of item scores, examinees × a model's columns, read without polars."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gdmkit.base.errors import InputError
from gdmkit.base.problems import Problems, counted, quoted
from gdmkit.base.words import code, spelled, whole
from gdmkit.design.description import Description
from gdmkit.design.marks import BAD, BLANK, MISSING, Marks
from gdmkit.io.one_row import RowReader

_NOT_SCORES = "score_array takes item scores, with NaN for none; give raw responses to `score`."


class Matrix(NamedTuple):
    scores: Marks
    """The columns that count × examinees."""
    responses: NDArray[np.int64]
    """How many of each examinee's scores are real answers."""


def read_matrix(given: object, description: Description, reader: RowReader) -> Matrix:
    """The model's codes apply, but its key does not: the score of a keyed item counts from 0."""
    header = reader.header(tuple(description.columns))
    cells = _numbers(given, len(header.items))
    rule = reader.rule
    marks = np.empty(cells.shape[::-1], np.uint8)
    problems = Problems()
    for at, item in enumerate(header.items):
        distinct, places = _distinct(cells[:, at])
        texts = [code(spelled(cell) or "") for cell in distinct]
        table = np.array(list(map(rule.plain, texts)), np.uint8)
        if item.options:
            for place, text in enumerate(texts):
                score = whole(text)
                if score is None or not 0 <= score < item.categories:
                    score = rule.special.get(text, BAD)
                table[place] = score
        marks[at] = table[places]
        for place in np.flatnonzero((table >= item.categories) & (table <= BAD)).tolist():
            if len(rows := np.flatnonzero(places == place)):
                complaint = rule.complaint(texts[place], False, item.categories)
                if item.options:
                    complaint = f"{texts[place]} is no score from 0 to {item.categories - 1}. {_NOT_SCORES}"
                problems.add(f"The array, row {rows[0] + 1}, column {quoted(item.name)}: {complaint}")
    problems.refuse()
    if BLANK in rule.special.values():
        rule.settle_blanks(marks, header.sections)
    if len(header.scored) < len(marks):
        marks = marks[header.scored]
    responses = np.count_nonzero(marks < BAD, axis=0).astype(np.int64)
    scores = rule.scores[marks]
    scores[:, responses == 0] = MISSING
    return Matrix(scores, responses)


def _numbers(given: Any, columns: int) -> NDArray[Any]:
    if hasattr(given, "columns"):
        raise InputError(
            "score_array goes by position, and would ignore a frame's names. Give it the array of the "
            "columns `scorer.items`, in that order."
        )
    try:
        cells = np.ma.asanyarray(given)
        if cells.dtype.kind not in "biuf" or np.ma.is_masked(cells):
            cells = cells.astype(float).filled(np.nan)
    except (TypeError, ValueError):
        raise InputError(f"The array is not one of numbers. {_NOT_SCORES}") from None
    matrix = np.atleast_2d(np.asarray(cells))
    if matrix.ndim != 2 or matrix.shape[1] != columns:
        raise InputError(
            f"The array has the shape {cells.shape}, and the model has {counted(columns, 'item')}. Give a "
            "row for each examinee, and a column for each of `scorer.items`."
        )
    return matrix


def _distinct(column: NDArray[Any]) -> tuple[list[float], NDArray[np.integer]]:
    """Values that include the column's, and each cell's place among them."""
    blank = np.isnan(column)
    with np.errstate(invalid="ignore"):
        small = column.astype(np.uint8)
    if ((small == column) | blank).all():  # No sort is needed.
        return [np.nan, *range(int(small.max(where=~blank, initial=0)) + 1)], np.where(
            blank, 0, small + np.int16(1)
        )
    distinct, places = np.unique(column, return_inverse=True)
    return distinct.tolist(), places
