"""How examinees' standings on the skills go together. See docs/report.md."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Self

import numpy as np
from numpy.typing import NDArray

from gdmkit.base.engine import Floats
from gdmkit.base.findings import Finding, note
from gdmkit.base.problems import listing

TOO_ALIKE = 0.8
"""Between two measures that correlate so highly, an examinee's difference is mostly error."""
FEWEST_EXAMINEES = 30
SUREST = 1e-12
"""Closer to 1 than this, a probability has too few digits left for its logit."""
_NO_VARIANCE = 1e-10
_MOST_PAIRS = 8


def standings(posterior_means: Floats, two_levels: NDArray[np.bool_]) -> Floats:
    """Skills × examinees: the logit of a two-level skill's probability, and any other's posterior mean."""
    values = posterior_means.copy()
    probabilities = values[two_levels].clip(SUREST, 1 - SUREST)
    values[two_levels] = np.log(probabilities / (1 - probabilities))
    return values


class Comoments:
    """The weighted sums of products of some measures and a constant, which add over batches and shards."""

    def __init__(self, measures: int) -> None:
        self._products = np.zeros((measures + 1, measures + 1))

    def add(self, values: Floats, weights: Floats | None = None) -> Self:
        """`values` is measures × examinees."""
        extended = np.vstack([np.ones(values.shape[1]), values])
        weighted = extended if weights is None else extended * weights
        # einsum sums in one order, where BLAS would let its threads change the last digits.
        self._products += np.einsum("in,jn->ij", weighted, extended)
        return self

    def merge(self, other: "Comoments") -> None:
        self._products += other._products

    def correlations(self) -> Floats:
        """Pearson's, with NaN for a measure that does not vary."""
        moments = self._products / (self._products[0, 0] or 1)
        means = moments[0, 1:]
        covariances = moments[1:, 1:] - np.outer(means, means)
        variances = covariances.diagonal()
        deviations = np.sqrt(np.where(variances > _NO_VARIANCE, variances, np.nan))
        correlations: Floats = (covariances / np.outer(deviations, deviations)).clip(-1, 1)
        return correlations

    def by_pair(self, names: Sequence[str]) -> dict[tuple[str, str], float]:
        """Of each pair that has a correlation, in the order of the measures."""
        correlations = self.correlations()
        return {
            (names[first], names[second]): float(correlations[first, second])
            for first, second in combinations(range(len(names)), 2)
            if np.isfinite(correlations[first, second])
        }


def too_alike(correlation: float) -> bool:
    """As it is printed, so that no 0.80 goes unmarked."""
    return round(abs(correlation), 2) >= TOO_ALIKE


def alike_skills(correlations: Mapping[tuple[str, str], float], continuous: bool) -> list[Finding]:
    alike = [pair for pair, correlation in correlations.items() if too_alike(correlation)]
    if not alike:
        return []
    skills = list(dict.fromkeys(skill for pair in alike for skill in pair))
    if len(alike) == len(correlations):
        which = listing(skills, 20)
    else:
        alike.sort(key=lambda pair: -abs(correlations[pair]))
        which = ", ".join(f"{first!r} with {second!r}" for first, second in alike[:_MOST_PAIRS])
        if len(alike) > _MOST_PAIRS:
            which += f" and {len(alike) - _MOST_PAIRS} more pairs"
    text = (
        f"These {'dimensions' if continuous else 'skills'} correlate too highly to be read separately: "
        f"{which}. They rise and fall together on this test, so a difference between them says little about "
        "where to work."
    )
    return [note("skills_alike", text, skills)]
