"""Whether responses belong to a model's form, by the evidence of a spot check. See docs/nightly.md.

A population may be abler or weaker than any that the model knows, so the items are judged against each other:
all the expected rates first move by one amount on the logit scale. What is left of each difference is
measured as Cohen's h = 2 asin √observed − 2 asin √expected, whose variance is 1 / n at every rate. An h of .2
is ten points in a hundred at a rate of .5, and six at a rate of .9.

Each test asks whether a difference is significantly beyond a size that does no harm, so a large night is not
refused for a small drift, nor a small one for chance."""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from gdmkit.base import engine
from gdmkit.base.engine import Floats
from gdmkit.design.description import Description
from gdmkit.measures.spot_check import Evidence


@dataclass(frozen=True)
class Tolerance:
    item: float
    """The h of one item."""
    form: float
    """The root mean square of h."""
    rows: float
    """The share of examinees who fit no profile, above the usual one."""
    level: float


WRONG_FILE = Tolerance(item=0.4, form=0.14, rows=0.05, level=1e-4)
DRIFT = Tolerance(item=0.08, form=0.06, rows=0.01, level=0.01)

_SHIFTS = np.linspace(-8, 8, 321)
_USUAL_MISFITTING = 0.03
"""The test of a row has a level of 1%, and on real tests 1% to 3% fit no profile."""


@dataclass(frozen=True)
class OddItem:
    name: str
    observed: float
    expected: float
    """In line with the other items."""


@dataclass(frozen=True)
class Misfit:
    items: list[OddItem]
    """The worst first."""
    misfitting: float | None
    """The share of the examinees who fit no profile, if that is too many."""
    usual_misfitting: float

    def __bool__(self) -> bool:
        return bool(self.items) or self.misfitting is not None


def unusual_misfitting(evidence: Evidence) -> float | None:
    """A calibration's share of examinees who fit no profile, if it is significantly above the usual."""
    if not _exceeds(evidence, _USUAL_MISFITTING, DRIFT.level / 10):
        return None
    return round(evidence.misfitting / evidence.judged, 2)


def _exceeds(evidence: Evidence, share: float, level: float) -> bool:
    if not evidence.judged:
        return False
    rates = np.array([evidence.misfitting / evidence.judged, min(share, 1)])
    observed, allowed = _angle(rates, np.array(evidence.judged))
    return bool((observed - allowed) * np.sqrt(evidence.judged + 0.5) > NormalDist().inv_cdf(1 - level))


class _Comparison:
    """The items' observed rates beside one set of expected rates."""

    def __init__(self, observed: Floats, expected: Floats, sizes: Floats, calibrated_on: Floats) -> None:
        self.variances = 1 / (sizes + 0.5) + 1 / calibrated_on
        odds = np.clip(expected, 1e-4, 1 - 1e-4) / np.clip(1 - expected, 1e-4, 1)
        moved = odds * np.exp(_SHIFTS)[:, None]
        moved /= 1 + moved
        differences = _angle(observed, sizes) - _angle(moved, sizes)
        self.chi_square = float((differences**2 / self.variances).sum(axis=1).min())
        # Least absolute differences, so that a few wrong items do not put the others out of line.
        best = (np.abs(differences) / self.variances).sum(axis=1).argmin()
        self.h: Floats = differences[best]
        self.expected: Floats = moved[best]

    def items_beyond(self, tolerance: float, level: float) -> NDArray[np.bool_]:
        critical = NormalDist().inv_cdf(1 - level / (2 * len(self.h)))
        beyond: NDArray[np.bool_] = np.abs(self.h) > tolerance + critical * np.sqrt(self.variances)
        return beyond

    def form_beyond(self, tolerance: float, level: float) -> bool:
        noncentrality = float((tolerance**2 / self.variances).sum())
        return engine.chi_square_sf(self.chi_square, len(self.h), noncentrality) < level


def _angle(rates: Floats, sizes: Floats) -> Floats:
    """The arcsine transformation of Anscombe (1948), whose variance is at most about 1 / (n + 1/2)."""
    angles: Floats = 2 * np.arcsin(np.sqrt((rates * sizes + 3 / 8) / (sizes + 3 / 4)))
    return angles


class Judge:
    """An item is out of line only if the model says so and the calibration's rates do too.

    The rates alone would take a skill that has been taught for a fault. The model alone would take its own
    misfit for one, as when constraints keep it from matching the rates that it was fitted to."""

    def __init__(self, description: Description, evidence: Evidence, files: int = 1) -> None:
        """The levels are shared among `files` that are judged one by one."""
        calibration = description.calibration
        self._evidence = evidence
        self._files = files
        self._usual = (calibration and calibration.misfitting) or _USUAL_MISFITTING
        taken = np.flatnonzero(evidence.answered)
        items = [description.items[place] for place in taken]
        self._names = [item.name for item in items]
        sizes = evidence.answered[taken]
        self._observed = evidence.earned[taken] / sizes
        baselines = [evidence.expected[taken] / sizes]
        if calibration and all(name in calibration.rates for name in self._names):
            baselines.append(np.array([calibration.rates[name] for name in self._names]))
        calibrated_on = np.array([item.examinees or np.inf for item in items])
        self._comparisons = []
        if len(items) > 2:
            self._comparisons = [
                _Comparison(self._observed, rates, sizes, calibrated_on) for rates in baselines
            ]

    def beyond(self, tolerance: Tolerance) -> Misfit:
        level = tolerance.level / self._files
        return Misfit(self._items(tolerance, level), self._rows(tolerance, level), self._usual)

    def _items(self, tolerance: Tolerance, level: float) -> list[OddItem]:
        if not self._comparisons:
            return []
        odd = np.all([c.items_beyond(tolerance.item, level) for c in self._comparisons], axis=0)
        whole_form = all(c.form_beyond(tolerance.form, level) for c in self._comparisons)
        if not (whole_form or odd.any()):
            return []
        z = np.min([np.abs(c.h) / np.sqrt(c.variances) for c in self._comparisons], axis=0)
        if whole_form:
            h = np.min([np.abs(c.h) for c in self._comparisons], axis=0)
            odd |= ((h > 1.5 * tolerance.form) & (z > 3)) | (z == z.max())
        expected = self._comparisons[0].expected
        return [
            OddItem(self._names[at], float(self._observed[at]), float(expected[at]))
            for at in np.argsort(-z, kind="stable")
            if odd[at]
        ]

    def _rows(self, tolerance: Tolerance, level: float) -> float | None:
        if not _exceeds(self._evidence, self._usual + tolerance.rows, level):
            return None
        return self._evidence.misfitting / self._evidence.judged
