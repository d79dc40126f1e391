"""posteriors.parquet: each examinee's posterior probability of each profile, a batch at a time."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from gdmkit.base.engine import Floats
from gdmkit.base.tables import POSTERIORS
from gdmkit.data.cohort import Sample
from gdmkit.design.scoring import engine_scorer
from gdmkit.io.result_tables import write_batches
from gdmkit.measures.classification import profile_labels

LEAST = 1e-6
_ENTRIES = 1 << 20
"""The most in a batch, if every probability were kept."""


def posterior_batches(sample: Sample, parameters: Floats) -> Iterator[pl.DataFrame]:
    """In input order, under the priors that classify. Profiles and classes are named as in profiles.csv."""
    compiled, lattice = sample.compiled, sample.compiled.lattice
    every = np.arange(compiled.profiles)
    classes = pl.Series(every // lattice.size + 1, dtype=pl.Int64)
    labels = profile_labels(lattice, every) if lattice.shape else classes.cast(pl.String)
    scorer = engine_scorer(compiled, parameters)
    examinees = len(sample.ids)
    size = max(_ENTRIES // compiled.profiles, 1)
    for start in range(0, max(examinees, 1), size):
        span = (start, min(start + size, examinees))
        rows, profiles, probabilities = scorer.posteriors(sample.responses, span, LEAST)
        columns = {
            "id": sample.ids.gather(rows),
            "profile": labels.gather(profiles),
            "probability": pl.Series(probabilities.clip(max=1)),
        }
        if compiled.description.classes > 1:
            columns["class"] = classes.gather(profiles)
        yield pl.DataFrame(columns)


def write_posteriors(sample: Sample, parameters: Floats, paths: list[Path]) -> None:
    """Each shard to its own path."""
    write_batches(POSTERIORS, posterior_batches(sample, parameters), paths[sample.number])
