"""The columns of the examinee table that no model gives: the status, the responses and the points."""

from pathlib import PurePath

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gdmkit.base.tables import REJECTED
from gdmkit.data.census import Census
from gdmkit.data.cohort import Sample
from gdmkit.design.rows import STATUSES


def tally_columns(
    sample: Sample, start: int, classified: NDArray[np.bool_]
) -> tuple[pl.Series, dict[str, pl.Series]]:
    """The status and the counts of the rows from `start` on."""
    stop, screened = start + len(classified), sample.screened
    assert screened is not None
    highest = [slot.variant.item.categories - 1 for slot in sample.compiled.slots]
    earned, possible = sample.scores.points(start, stop, highest).reshape(-1, 2).T.astype(np.int64)
    statuses = np.where(classified, STATUSES.index("ok"), STATUSES.index("no_responses"))

    examinees, slots, scores = screened.set_aside
    here = (start <= examinees) & (examinees < stop)
    statuses[examinees[here] - start] = STATUSES.index("too_few_responses")
    here &= slots >= 0
    np.add.at(earned, examinees[here] - start, scores[here])
    np.add.at(possible, examinees[here] - start, np.array(highest)[slots[here]])

    rejected = screened.rejected[(start <= screened.rejected) & (screened.rejected < stop)] - start
    statuses[rejected] = STATUSES.index("rejected")
    empty = np.flatnonzero(possible == 0)
    counts = {
        "responses": pl.Series(screened.responses[start:stop].astype(np.int64)).scatter(rejected, None),
        "points": pl.Series(earned).scatter(empty, None),
        "points_possible": pl.Series(possible).scatter(empty, None),
    }
    return pl.Series(STATUSES).gather(statuses), counts


def rejected_table(census: Census) -> pl.DataFrame:
    rows = [
        (
            PurePath(fault.origin).name,
            fault.row,
            id if census.id_column else str(place + 1),
            fault.column,
            fault.found,
            fault.reason,
        )
        for place, id, fault in census.tally.rejected
    ]
    return pl.DataFrame(rows, REJECTED.schema, orient="row")
