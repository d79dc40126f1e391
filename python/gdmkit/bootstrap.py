"""Standard errors of the indices that allow for the uncertainty of the parameters too."""

import logging
from dataclasses import replace

import numpy as np
import polars as pl

from gdmkit.cohort import Cohort, Sample
from gdmkit.engine import Floats
from gdmkit.estimation import refit
from gdmkit.indices import KEYS
from gdmkit.orientation import oriented
from gdmkit.scoring import classify_and_assess
from gdmkit.spec import Spec
from gdmkit.summary import Seconds

log = logging.getLogger("gdmkit")


def _resampled(sample: Sample, seed: int, replicate: int) -> Sample:
    """Each examinee counts a Poisson number of times, which shards can draw apart."""
    rng = np.random.default_rng([seed, replicate, sample.number])
    counts = rng.poisson(1 if sample.frequencies is None else sample.frequencies, len(sample.ids))
    return replace(sample, frequencies=counts.astype(float))


def bootstrapped(indices: pl.DataFrame, cohort: Cohort, parameters: Floats, spec: Spec) -> pl.DataFrame:
    """The indices with, as `se`, their standard deviation over refits to resampled examinees."""
    tables = []
    for replicate in range(spec.bootstrap):
        log.info("Bootstrap replicate %d of %d", replicate + 1, spec.bootstrap)
        resampled = cohort.changed(_resampled, spec.seed, replicate)
        if not len(resampled.sittings):
            continue
        estimate = oriented(cohort.compiled, refit(resampled, parameters, spec.tolerance).parameters)
        options = spec.model_copy(update={"seed": spec.seed + replicate + 1})
        tables.append(classify_and_assess(resampled, estimate, options, None, Seconds()).indices)
    finite = pl.concat([indices.clear(), *tables]).filter(pl.col("estimate").is_finite())
    spreads = finite.group_by(KEYS).agg(se=pl.col("estimate").std())
    return indices.drop("se").join(spreads, on=KEYS, how="left", maintain_order="left")
