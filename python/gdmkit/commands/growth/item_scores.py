"""The examinees' scores for the item parameters, and the error of those parameters' calibration."""

from math import prod

import numpy as np
from numpy.typing import NDArray

from gdmkit.base.engine import Floats
from gdmkit.commands.growth.distributions import Posteriors
from gdmkit.commands.growth.students import Members, Places
from gdmkit.design.compiled import Compiled
from gdmkit.measures.standard_errors.stored import stored_covariance

_FEW_COMBINATIONS = 32
"""Up to here a matrix product gives a margin sooner than a sum over the other axes does."""


class ItemScores:
    """By Fisher's identity a score is the posterior mean of ∂ log P(response | profile) / ∂ parameter."""

    def __init__(self, compiled: Compiled, parameters: Floats, places: Places) -> None:
        """Only the parameters at `places` are wanted."""
        self._compiled = compiled
        self.count = len(places)
        columns = np.full(len(parameters), self.count)
        columns[places] = np.arange(self.count)
        self._slots: dict[int, tuple[Places, Floats]] = {}
        """The columns of a slot's parameters, and their derivatives: combinations × scores × parameters."""
        for number, slot in enumerate(compiled.slots):
            if (columns[slot.indices] < self.count).any():
                design = slot.variant.design
                predictors = design.predictors(parameters[slot.indices])
                jacobian = design.link.jacobian(predictors, design.categories)
                derivatives = (jacobian @ design.matrix.reshape(*predictors.shape, -1))[design.cell]
                wanted, which = np.unique(columns[slot.indices], return_inverse=True)
                merged = derivatives @ np.eye(len(wanted))[which]
                self._slots[number] = wanted[wanted < self.count], merged[..., wanted < self.count]

    def _margin(self, profiles: Floats, skills: tuple[int, ...]) -> Floats:
        """Rows × the combinations of some skills' levels."""
        lattice = self._compiled.lattice
        shape = [lattice.shape[k] for k in skills]
        if prod(shape) > _FEW_COMBINATIONS:
            others = tuple(k + 1 for k in range(len(lattice.shape)) if k not in skills)
            return np.asarray(profiles.reshape(-1, *lattice.shape).sum(axis=others)).reshape(-1, prod(shape))
        combinations = np.zeros(lattice.size, np.intp)
        for k in skills:
            combinations = combinations * lattice.shape[k] + lattice.level(k)
        return np.asarray(profiles @ np.eye(prod(shape))[combinations])

    def of(self, members: Members, posteriors: Posteriors) -> Floats:
        """Rows × parameters."""
        rows, slots = posteriors.rows, self._compiled.slots
        scores = np.zeros((self.count, rows.stop - rows.start))
        for packed, profiles in zip(members.scores, posteriors.profiles, strict=True):
            responses = packed.dense(rows.start, rows.stop, len(slots)).reshape(-1, len(slots)).T
            margins: dict[tuple[int, ...], Floats] = {}
            for number, (columns, derivatives) in self._slots.items():
                given = responses[number] == np.arange(derivatives.shape[1])[:, None]
                if not given.any():
                    continue
                skills = tuple(slots[number].variant.design.skills)
                if skills not in margins:
                    margins[skills] = self._margin(profiles, skills).T
                by_score = np.moveaxis(derivatives, 0, 2) @ margins[skills]
                scores[columns] += np.einsum("xpn,xn->pn", by_score, given.astype(float))
        return scores.T


def calibration_errors(
    compiled: Compiled, answered: NDArray[np.bool_], most: int
) -> tuple[Places, Floats, list[str]]:
    """The places of the answered items' parameters, their covariance as the model file has it, and the items
    for which it has none. With more than `most` parameters, all are taken to have none."""
    variants = {
        id(slot.variant): slot.variant for slot, of in zip(compiled.slots, answered, strict=True) if of
    }
    common = [variant for variant in variants.values() if variant.group is None]
    known = [variant for variant in common if variant.item.errors]
    if sum(len(variant.design.names) for variant in known) > most:
        known = []
    covariance = stored_covariance([variant.item for variant in known])
    assert covariance is not None
    places: list[int] = []
    for variant in known:
        block = slice(len(places), len(places) + len(variant.indices[0]))
        to_engine = np.linalg.pinv(variant.design.scales.jacobian(compiled.parameters[variant.indices[0]]))
        covariance[block] = to_engine @ covariance[block]
        covariance[:, block] = covariance[:, block] @ to_engine.T
        places += variant.indices[0]
    with_errors = {variant.item.name for variant in known}
    lacking = dict.fromkeys(v.item.name for v in variants.values() if v.item.name not in with_errors)
    return np.array(places, np.intp), covariance, list(lacking)
