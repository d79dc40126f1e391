"""Plausible values (Mislevy, 1991) that can be pooled by Rubin's rules.

Those rules need each set to be drawn under its own draw of the population's parameters. That draw is the
estimate under Dirichlet weights (Rubin, 1981; Newton and Raftery, 1994), which keeps every probability and
covariance within its bounds."""

import hashlib
from collections.abc import Callable

import numpy as np
import polars as pl

from gdmkit.base import engine
from gdmkit.base.engine import Floats
from gdmkit.data.cohort import Cohort, sample_of
from gdmkit.design.description import ALL

_BATCH = 1 << 15


def plausible_values(
    cohort: Cohort, fit: Callable[[Floats], tuple[Cohort, Floats]], count: int, seed: int
) -> pl.DataFrame:
    """`fit` gives the examinees and the estimate when each row's weight is multiplied by a factor. Each draw
    is a whole profile, so the skills of one draw keep their correlations."""
    sample, description = sample_of(cohort), cohort.compiled.description
    rows = len(sample.ids)
    frequencies = np.ones(rows) if sample.frequencies is None else np.maximum(sample.frequencies, 1)
    sets = []
    for stream in np.random.SeedSequence([seed, _identity(cohort)]).spawn(count):
        rng = np.random.default_rng(stream)
        drawn, parameters = fit(rng.gamma(frequencies) / frequencies)
        sets.append(_draw(drawn, parameters, int(rng.integers(2**63))))

    def columns(name: str, axis: int, whole: bool, first: int = 0) -> list[pl.Series]:
        draws = (
            pl.Series(f"{name}_pv{n}", values[:, axis] + first, nan_to_null=True)
            for n, values in enumerate(sets, 1)
        )
        return [draw.cast(pl.Int64) if whole else draw for draw in draws]

    groups = pl.repeat(ALL, rows, eager=True) if sample.labels is None else sample.labels
    table = pl.DataFrame({"id": sample.ids, "group": groups})
    for axis, skill in enumerate(description.skill_names, 1):
        table = table.hstack(columns(skill, axis, whole=not description.continuous))
    if description.classes > 1 or not description.skills:
        table = table.hstack(columns("class", 0, whole=True, first=1))
    return table


def _identity(cohort: Cohort) -> int:
    """Of the model and the responses. Under one seed, another domain or sitting must not get the same random
    numbers row by row, or its values would correlate with these."""
    description = cohort.compiled.description
    items = [(item.name, item.parameters) for item in description.items]
    digest = hashlib.sha256(f"{description.skill_names}{items}".encode())
    digest.update(np.ascontiguousarray(sample_of(cohort).scores.counts()).data)
    return int.from_bytes(digest.digest()[:16])


def _draw(cohort: Cohort, parameters: Floats, seed: int) -> Floats:
    """Rows × the class and each skill."""
    sample, compiled = sample_of(cohort), cohort.compiled
    rows, continuous = len(sample.ids), compiled.description.continuous
    spans = [(start, min(start + _BATCH, rows)) for start in range(0, rows, _BATCH)]
    batches = [
        engine.plausible(compiled.engine, parameters, sample.responses, span, continuous, seed)
        for span in spans
    ]
    return np.concatenate(batches).reshape(rows, -1)
