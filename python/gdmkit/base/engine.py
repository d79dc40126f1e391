"""The Rust engine, and the records that it reads. No other module imports `_core`."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gdmkit._core import (
    VERSION,
    Blocks,
    CoreModel,
    CoreScorer,
    Covariates,
    Em,
    Link,
    Occasions,
    PackedScores,
    Responses,
    Sittings,
    answered_items,
    booklets,
    changed_by_priors,
    chi_square_sf,
    conforming_fit,
    cross_table,
    cui,
    departures,
    expected_counts,
    held_constraints,
    information,
    instructions,
    item_moments,
    item_products,
    person_fit,
    plausible,
    prior_information,
    rate_likelihoods,
    real_rates,
    residual_dependence,
    residual_products,
    retest_gradients,
    retest_rates,
    set_threads,
    simulate,
    sparse_rows,
    split_variances,
    t_critical,
    t_tail,
    unit_posteriors,
    unit_products,
    unit_totals,
)
from gdmkit.base.errors import InputError, catching_panics

__all__ = [
    "VERSION",
    "Blocks",
    "CoreModel",
    "CoreScorer",
    "Covariates",
    "Em",
    "Link",
    "Occasions",
    "PackedScores",
    "Responses",
    "Sittings",
    "answered_items",
    "booklets",
    "changed_by_priors",
    "chi_square_sf",
    "conforming_fit",
    "cross_table",
    "cui",
    "departures",
    "expected_counts",
    "held_constraints",
    "information",
    "instructions",
    "item_moments",
    "item_products",
    "person_fit",
    "plausible",
    "prior_information",
    "rate_likelihoods",
    "real_rates",
    "residual_dependence",
    "residual_products",
    "retest_gradients",
    "retest_rates",
    "simulate",
    "sparse_rows",
    "split_variances",
    "t_critical",
    "t_tail",
    "unit_posteriors",
    "unit_products",
    "unit_totals",
]

__version__ = VERSION

Floats: TypeAlias = NDArray[np.float64]
Term: TypeAlias = list[tuple[int, list[float]]]
"""A log-linear term: a product of factors, each a skill and a value for each of its levels."""

NONE = 2**32 - 1
"""A label that was not given, or the equivalence class of a profile that cannot occur."""

# The places of the targets of classification. Skill k is at SKILLS + k.
PROFILE, EQUIVALENCE_CLASS, CLASS, SKILLS = range(4)


class Tilt(NamedTuple):
    """A latent regression; see `Regression` in the core."""

    covariates: int
    of_means: bool
    cross_products: Floats


class Definition(NamedTuple):
    """What `Model` is built from; see `Definition` in the core."""

    classes: int
    scores: list[list[float]]
    admissible: NDArray[np.bool_]
    designs: Sequence[object]
    items: list[tuple[int, list[int]]]
    family: str
    terms: list[Term]
    group_shares: list[float]
    lower: Floats
    upper: Floats
    equalities: list[tuple[list[tuple[int, float]], float]]
    penalties: list[tuple[int, float, float]]
    regression: Tilt | None = None


class RuleArguments(NamedTuple):
    method: str
    cutoffs: list[float | None]
    indifference: float
    continuous: bool
    shrinkages: Sequence[float] = ()
    """For each group, the share of the pooled distribution in the prior that classifies it."""


class Threshold(NamedTuple):
    """Where a performance level begins on a grid; see `Threshold` in the core."""

    place: float
    weights: list[float]


class ScaleArguments(NamedTuple):
    mean: float
    sd: float
    lowest: float
    highest: float
    cuts: Sequence[float]
    thresholds: list[list[Threshold]]


class Panel(NamedTuple):
    """A fit, and the examinees by whom the sampler judges it, one to a row."""

    model: CoreModel
    parameters: Floats
    rule: RuleArguments
    responses: Responses


class Sampling(NamedTuple):
    """How `cui` simulates a test that is too long to enumerate, or `always`."""

    draws: int
    seed: int
    always: bool


class InformationRequest(NamedTuple):
    """What the passes for standard errors sum; see `InformationRequest` in the core."""

    parameters: Floats
    columns: list[int | None]
    directions: Sequence[object]
    rule: RuleArguments
    targets: list[int]
    fine_step: float
    coarse_step: float
    origins: Sequence[float] = ()


@contextmanager
def threads(count: int | None) -> Iterator[None]:
    """Run the engine on this many threads. By default it takes all that affinity and quotas allow."""
    asked = os.environ.get("GDMKIT_VECTORS")
    if asked and asked.lower() != instructions().lower():
        raise InputError(
            f"GDMKIT_VECTORS is {asked!r}, but the engine runs {instructions()} code. Before gdmkit starts, "
            "set it to AVX2 or portable, as far as the processor allows, or leave it unset."
        )
    before = set_threads(count or 0)
    try:
        with catching_panics():
            yield
    finally:
        set_threads(before)
