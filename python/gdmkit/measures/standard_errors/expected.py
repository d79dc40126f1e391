"""The errors that a calibration should have had, for a model file that keeps its sample sizes and no errors.

Release 0.1.0 and --no-se write such files. The information is that of examinees drawn from the model."""

from collections import Counter
from dataclasses import replace

import numpy as np
import polars as pl

from gdmkit.base import engine, limits
from gdmkit.data.census import Census, Size
from gdmkit.data.cohort import Cohort, Sample
from gdmkit.data.shards import Local
from gdmkit.design.compiled import Compiled
from gdmkit.design.description import Description
from gdmkit.design.marks import MISSING
from gdmkit.measures.standard_errors import MOST_ITEM_PARAMETERS, covariance_of
from gdmkit.measures.standard_errors.stored import with_item_errors

_FEWEST_DRAWS = 3000
_DRAWS_PER_PARAMETER = 40
_MOST_DRAWS = 30_000


def with_expected_errors(base: Description, wanted: set[str], census: Census) -> Description:
    """The model with errors for its items that lack them, if any that is `wanted` does. `census` is any."""
    lacking = {item.name for item in base.items if item.examinees and not item.errors}
    if base.classes > 1 or lacking.isdisjoint(wanted):
        return base
    compiled = Compiled(_as_calibrated(base))
    if np.count_nonzero(np.less(compiled.items.lower, compiled.items.upper)) > MOST_ITEM_PARAMETERS:
        return base
    covariance = covariance_of(_drawn(compiled, census), compiled.parameters, "cross-products")
    if covariance is None:
        return base
    expected = with_item_errors(base, compiled, compiled.parameters, covariance.of_items)
    items = [new if old.name in lacking else old for old, new in zip(base.items, expected.items, strict=True)]
    return base.model_copy(update={"items": items})


def _as_calibrated(base: Description) -> Description:
    """Every item that has a sample is estimated. The reference group's size decides the error of the scale,
    and one other group stands for the rest."""
    items = [item.model_copy(update={"anchored": not item.examinees, "by_group": {}}) for item in base.items]
    groups = [group for group in base.groups if group.name == base.reference_group]
    if others := [group for group in base.groups if group.name != base.reference_group]:
        largest = max(others, key=lambda group: group.share)
        groups.append(largest.model_copy(update={"share": 1 - groups[0].share}))
    constraints = base.constraints.model_copy(update={"free": []})
    return base.model_copy(update={"items": items, "groups": groups, "constraints": constraints})


def _drawn(compiled: Compiled, census: Census) -> Cohort:
    """Rows that together count as the largest of the items' samples, and answer each item as often."""
    description = compiled.description
    draws = int(np.clip(_DRAWS_PER_PARAMETER * compiled.free_parameters, _FEWEST_DRAWS, _MOST_DRAWS))
    rng = np.random.default_rng(0)
    counts = [max(round(draws * group.share), 1) for group in description.groups]
    # Evenly through each distribution, which leaves less to chance.
    profiles = np.concatenate(
        [
            np.searchsorted(prior.cumsum(), (np.arange(count) + 0.5) / count * prior.sum())
            for prior, count in zip(compiled.priors(compiled.parameters), counts, strict=False)
        ]
    )
    rows = len(profiles)
    matrix = engine.simulate(compiled.engine, compiled.parameters, profiles.astype(np.uint32), 0)
    matrix = matrix.reshape(rows, -1).copy()
    items = [slot.variant.item for slot in compiled.slots]
    raters = Counter(item.name for item in items)
    sizes = np.array([(item.examinees or 0) / raters[item.name] for item in items])
    for column, size in zip(matrix.T, sizes, strict=True):
        if size:
            column[rng.random(rows) * sizes.max() >= size] = MISSING
    scores = engine.PackedScores()
    scores.append_dense(matrix)
    groups = np.repeat(np.arange(len(counts), dtype=np.uint16), counts) if len(counts) > 1 else None
    frequencies = np.full(rows, sizes.max() / rows)
    ids = pl.int_range(rows, eager=True)
    sample = Sample(0, compiled, scores, groups, None, frequencies, ids, None, pl.DataFrame())
    census = replace(
        census,
        items=description.columns,
        counts=scores.counts().reshape(-1, limits.CATEGORIES),
        rows=[rows],
        groups={
            name: Size(count, count) for name, count in zip(description.group_names, counts, strict=True)
        },
        weighted=False,
    )
    return Cohort(compiled, census, Local(sample))
