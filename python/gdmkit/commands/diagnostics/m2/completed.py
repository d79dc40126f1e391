"""e, Σ and Δ where the items that an examinee answered depend on their responses.

Each examinee's margins are completed, t = E[x_a x_b | their responses] − m_ab, which is x_a x_b − m_ab if
they answered both items. Its mean is 0 under any choice of items that rests on the responses in the data
(Rubin, 1976). The rule of that choice is unknown, so with s the gradient of the examinee's log-likelihood,
the moments are the sample's:

    e = Σ w t,    Σ = Σ w² t tᵀ,    Δ = Σ w t sᵀ."""

from collections.abc import Iterator

import numpy as np

from gdmkit.base.engine import Floats
from gdmkit.commands.diagnostics.curves import Places
from gdmkit.commands.diagnostics.m2.chosen import NO_SCORE, Chosen, choose
from gdmkit.commands.diagnostics.m2.moments import MarginModel
from gdmkit.commands.diagnostics.m2.solving import PANEL, Columns, whitened
from gdmkit.commands.diagnostics.margins import Margins
from gdmkit.commands.diagnostics.population import Population, groups_of_rows
from gdmkit.commands.diagnostics.testing import UnavailableError

_FEWEST, _RAREST = 100, 20
_WORK = 2e11
"""The most multiplications. A larger file is sampled."""
_ENTRIES = 1 << 20
_BIAS = 0.3
"""The most, in standard deviations of M2, by which the estimate of Σ may be expected to raise it."""
_SKEWNESS = 10
"""The squared skewness of the product of two residuals, for items that one in seven gets wrong."""


def choose_routed(population: Population, margins: Margins) -> tuple[Chosen, float]:
    """The margins of all the strata together, and the share of the rows that can be afforded."""
    chosen = choose(population.curves.starts, margins, margins.observed, _FEWEST, _RAREST)
    size = max(len(chosen.observed), 1)
    work = len(population.sample.ids) * size * (size + len(population.curves.distinct))
    share = min(1.0, _WORK / work)
    # A statistic that is standardised by its own sample exceeds its df by the third moments over n: those
    # of each margin by itself, and those of the triangles that it closes.
    bias = np.sum(2 * (_SKEWNESS + population.test_length) / chosen.examinees + 1 / chosen.rarest) / share
    if not len(chosen.observed) or bias > _BIAS * (2 * size) ** 0.5:
        raise UnavailableError(
            "Which items an examinee answered depends on their skills, as in a routed or adaptive test. M2 "
            "then needs more examinees for each pair of items than there are. Judge the fit by SRMSR, the "
            "pairs and the items."
        )
    return chosen._replace(examinees=chosen.examinees * share), share


def _batches(population: Population, size: int, share: float, seed: int) -> Iterator[tuple[Places, Places]]:
    """Some of the rows that count, with their scores: slots × rows."""
    sample = population.sample
    slots = len(population.curves.designs)
    taken = (sample.scores.answered() > 0) & (np.random.default_rng(seed).random(len(sample.ids)) < share)
    for column in (sample.weights, sample.frequencies):
        if column is not None:
            taken &= column > 0
    step = max(round(_ENTRIES / size / share), 1)
    for start in range(0, len(taken), step):
        stop = min(start + step, len(taken))
        scores = sample.scores.dense(start, stop, slots).reshape(-1, slots)
        rows = np.flatnonzero(taken[start:stop])
        yield start + rows, np.ascontiguousarray(scores[rows].T, np.intp)


def completed_columns(model: MarginModel, chosen: Chosen, share: float, seed: int) -> Columns:
    """Whitened, and with the strata's distributions moving together."""
    population = model.population
    curves = population.curves
    sample = population.sample
    table = model.table[:-1]
    categories = np.diff(curves.starts)
    owners = np.arange(len(categories)).repeat(categories)
    values = np.arange(len(owners)) - curves.starts[owners]

    priors = np.column_stack([curves.merged(stratum.prior) for stratum in population.strata])
    stratum_of = np.zeros(len(population.examinees), np.intp)
    for number, stratum in enumerate(population.strata):
        stratum_of[stratum.groups] = number
    strata = stratum_of[groups_of_rows(sample)]
    log_priors, log_table = (np.log(p.clip(1e-300)) for p in (priors, table))
    tilts = _tilts(model, priors)
    gradients, gradient_scores, to_parameters = _gradients(model)

    a, b = chosen.scores[:, chosen.scores[1] != NO_SCORE]
    singles = chosen.scores[0, chosen.scores[1] == NO_SCORE]
    products = table[a] * table[b]
    implied = np.vstack([table[singles], products]) @ priors
    covariance = np.zeros((len(implied),) * 2)
    sums = np.zeros((len(implied), len(tilts) + len(to_parameters) + 1))
    for rows, scores in _batches(population, len(implied) + len(table) + len(priors), share, seed):
        given = (scores[owners] == values[:, None]).astype(float)
        missing = (scores >= categories[:, None])[owners]
        posteriors = log_table.T @ given + log_priors[:, strata[rows]]
        posteriors = np.exp(posteriors - posteriors.max(axis=0))
        posteriors /= posteriors.sum(axis=0)
        filled = np.where(missing, table @ posteriors, given)
        pairs = np.where(missing[a] & missing[b], products @ posteriors, filled[a] * filled[b])
        t = np.vstack([filled[singles], pairs]) - implied[:, strata[rows]]
        of_priors = tilts @ (posteriors - priors[:, strata[rows]])
        of_items = to_parameters @ (gradients @ posteriors * given[gradient_scores])
        roots = np.ones(len(rows)) if sample.frequencies is None else np.sqrt(sample.frequencies[rows])
        t *= roots if sample.weights is None else roots * sample.weights[rows]
        covariance += t @ t.T
        sums += t @ (np.vstack([of_priors, of_items, np.ones(len(rows))]) * roots).T
    columns = Columns(sums[:, : len(tilts)], model.allowed(sums[:, len(tilts) : -1]), sums[:, -1])
    return whitened([covariance[at : at + PANEL, : at + PANEL] for at in range(0, len(sums), PANEL)], columns)


def _tilts(model: MarginModel, priors: Floats) -> Floats:
    """The distribution's parameters × profiles: the derivatives of the log prior."""
    if model.saturated:
        return np.eye(len(priors))
    population = model.population
    mixture = priors @ population.by_stratum(population.examinees)
    tilts: Floats = model.prior_derivatives(list(range(population.unknown))).T / mixture.clip(1e-100)
    return tilts


def _gradients(model: MarginModel) -> tuple[Floats, Places, Floats]:
    """A row for each score and parameter of each slot: the derivative of log p in each profile, and the
    score. Then the matrix that sums those rows into the item parameters."""
    compiled = model.population.compiled
    gradients, scores, parameters = [], [], []
    for slot, slopes in enumerate(model.slopes):
        for x, of_score in enumerate(slopes):
            score = model.curves.starts[slot] + x
            gradients.append(of_score / model.table[score].clip(1e-100))
            scores += [score] * len(of_score)
            parameters += compiled.slots[slot].indices
    to_parameters = np.arange(len(compiled.items.values))[:, None] == np.array(parameters)
    return np.vstack(gradients), np.array(scores), to_parameters.astype(float)
