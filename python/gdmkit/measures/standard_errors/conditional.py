"""What the observed information of a model with covariates has beside the engine's sums (see `tilted.rs`)."""

import numpy as np

from gdmkit.base.engine import Floats
from gdmkit.data.cohort import Cohort
from gdmkit.design.compiled import Compiled
from gdmkit.measures.standard_errors.arrow import Arrow, Layout
from gdmkit.measures.standard_errors.directions import Directions, precision_of


def add_diagonals(
    observed: Arrow,
    layout: Layout,
    directions: list[Directions],
    cohort: Cohort,
    parameters: Floats,
    imagined: Floats,
) -> None:
    """Of a saturated distribution: each profile's prior total less its posterior total, with the examinees
    that --prior has `imagined`. That is 0 at the maximum, and holds back a profile on its way to 0."""
    patterns, priors = cohort.patterns(), cohort.compiled.priors(parameters)
    totals = patterns.statistics(parameters)[1 : 1 + priors.size].reshape(priors.shape) + imagined
    gaps = (
        patterns.prior_totals(cohort.compiled, parameters) + imagined.sum(axis=1)[:, None] * priors - totals
    )
    for group, of_group in enumerate(directions[:-1]):
        assert of_group.indicators is not None
        diagonal = np.bincount(of_group.indicators, gaps[group], len(of_group) + 1)[:-1]
        layout.add_to_directions(observed, group, np.diag(np.abs(diagonal)))


def add_precisions(
    observed: Arrow,
    products: Arrow,
    layout: Layout,
    directions: list[Directions],
    compiled: Compiled,
    parameters: Floats,
) -> None:
    """Of traits: a group's scores S of the coefficients are its precision P times what does not involve P, so
    they change by dP P⁻¹ S. Only all the groups' scores together are 0 at the maximum."""
    traits, count = len(compiled.description.skills), compiled.coefficients(parameters).size
    for group, of_group in enumerate(directions[:-1]):
        block, columns = layout.block[group], layout.columns[group]
        # The first term is 1, so its products are sums.
        scores = products.blocks[block].border[columns[0], -count:].reshape(traits, -1)
        precision = precision_of(parameters[compiled.distribution(group, 0)], traits)
        changes = of_group.precisions.reshape(-1, traits, traits) @ np.linalg.solve(precision, scores)
        observed.blocks[block].border[columns[layout.terms :], -count:] -= changes.reshape(-1, count)
