"""The linking constants by four methods, with their derivatives for the delta method (Ogasawara, 2000, 2001).

With a an item's slope and b a step's difficulty, θ_base = A θ + B has

    mean-mean    A = mean a_new / mean a_base      (Loyd and Hoover, 1980)
    mean-sigma   A = SD b_base / SD b_new          (Marco, 1977)

and B = mean b_base − A mean b_new. Haebara (1980) minimises the squared gaps between the items' curves, and
Stocking and Lord (1983) that between their sums, the expected totals. Both are weighted by the base's
distribution, on its grid."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gdmkit.base.engine import Floats
from gdmkit.base.errors import InputError
from gdmkit.base.problems import listing
from gdmkit.design.difficulties import thresholds
from gdmkit.measures.linking.items import Line, Pair, TraitItem

_MOST_STEPS = 500
_SETTLED = 1e-9


class Population(NamedTuple):
    thetas: Floats
    weights: Floats


class Constants(NamedTuple):
    line: Line
    in_new: Floats
    """The derivatives of the slope and the intercept × the anchors' new values, end to end."""
    in_base: Floats


def constants(method: str, pairs: Sequence[Pair], base: Population, fixed_unit: bool) -> Constants:
    """With `fixed_unit` the slope is 1, as between Rasch models."""
    by_curves = method in ("haebara", "stocking-lord")
    solved = (
        _by_curves(method, pairs, base, fixed_unit) if by_curves else _by_moments(method, pairs, fixed_unit)
    )
    if not (solved.line.slope > 0 and np.isfinite(solved.line).all()):
        raise InputError(
            f"The anchors give no link by {method}: their slopes differ in sign between the models, or their "
            "difficulties do not vary. Check the keys, or choose another --method."
        )
    return solved


class _Moments(NamedTuple):
    """Of one calibration's anchors. Each has its gradient in their values."""

    mean_a: float
    of_mean_a: Floats
    mean_b: float
    of_mean_b: Floats
    sd_b: float
    of_sd_b: Floats


def _moments(items: Sequence[TraitItem]) -> _Moments:
    """Each item's slope counts once, and each of its steps' difficulties."""
    by_item = [(item, thresholds(item.variant.item, item.design)) for item in items]
    flat = [
        item.variant.item.name
        for item, steps in by_item
        if not steps or any(step.difficulty(item.values) is None for step in steps)
    ]
    if flat:
        raise InputError(
            f"The anchors {listing(flat)} have a slope of 0, and so no difficulty. Name them in --release, "
            "or choose --method stocking-lord."
        )
    of_mean_a = np.concatenate([np.mean([step.slope for step in steps], axis=0) for _, steps in by_item])
    of_mean_a /= len(items)
    b = [np.array([step.difficulty(item.values) for step in steps], float) for item, steps in by_item]
    gradients = [np.array([step.gradient(item.values) for step in steps]) for item, steps in by_item]
    every = np.concatenate(b)
    mean_b, sd_b = every.mean(), every.std()
    of_squares = [(of_item - mean_b) @ gradient for of_item, gradient in zip(b, gradients, strict=True)]
    return _Moments(
        mean_a=of_mean_a @ np.concatenate([item.values for item in items]),
        of_mean_a=of_mean_a,
        mean_b=mean_b,
        of_mean_b=np.concatenate([gradient.sum(axis=0) for gradient in gradients]) / len(every),
        sd_b=sd_b,
        of_sd_b=np.concatenate(of_squares) / (len(every) * sd_b),
    )


@np.errstate(divide="ignore", invalid="ignore")
def _by_moments(method: str, pairs: Sequence[Pair], fixed_unit: bool) -> Constants:
    new, base = _moments([pair.new for pair in pairs]), _moments([pair.base for pair in pairs])
    if fixed_unit:
        slope = 1.0
        in_new = in_base = np.zeros(len(new.of_mean_a))
    elif method == "mean-mean":
        slope = new.mean_a / base.mean_a
        in_new, in_base = slope * new.of_mean_a / new.mean_a, -slope * base.of_mean_a / base.mean_a
    else:
        slope = np.sign(new.mean_a * base.mean_a) * base.sd_b / new.sd_b
        in_new, in_base = -slope * new.of_sd_b / new.sd_b, slope * base.of_sd_b / base.sd_b
    return Constants(
        Line(float(slope), float(base.mean_b - slope * new.mean_b)),
        np.array([in_new, -slope * new.of_mean_b - new.mean_b * in_new]),
        np.array([in_base, base.of_mean_b - new.mean_b * in_base]),
    )


class _Criterion:
    """A sum of squared gaps. Each item's terms lie end to end, or under Stocking and Lord are added."""

    def __init__(self, method: str, pairs: Sequence[Pair], base: Population) -> None:
        self._pairs = pairs
        self._thetas = base.thetas
        self._roots = np.sqrt(base.weights)[:, None]
        self._of_totals = method == "stocking-lord"
        self._targets = [pair.base.chances(pair.base.values, base.thetas) for pair in pairs]

    def _terms(self, by_score: Floats) -> Floats:
        """From θ × scores × anything. A binary item's two scores have one gap, which counts once."""
        if self._of_totals or by_score.shape[1] == 2:
            return np.asarray(self._roots * (np.arange(by_score.shape[1]) @ by_score))
        return (self._roots[..., None] * by_score).reshape(-1, by_score.shape[2])

    def _together(self, terms: list[Floats]) -> Floats:
        return np.asarray(np.sum(terms, axis=0) if self._of_totals else np.concatenate(terms))

    def gaps(self, line: Line) -> Floats:
        by_item = [
            self._terms((target - new.chances(new.rescaled(line), self._thetas))[..., None])
            for (new, _), target in zip(self._pairs, self._targets, strict=True)
        ]
        return self._together(by_item)[:, 0]

    def sensitivity(self, line: Line, free: slice) -> tuple[Floats, Floats]:
        """How the minimising constants follow the gaps, and how they follow the anchors' base values."""
        in_values = [self._terms(new.derivatives(new.rescaled(line), self._thetas)) for new, _ in self._pairs]
        in_constants = self._together(
            [terms @ new.in_constants(line) for terms, (new, _) in zip(in_values, self._pairs, strict=True)]
        )
        inverse = np.zeros(in_constants.T.shape)
        inverse[free] = np.linalg.pinv(in_constants[:, free])
        by_item = [inverse] * len(in_values)
        if not self._of_totals:
            by_item = np.split(inverse, np.cumsum([len(terms) for terms in in_values])[:-1], axis=1)
        return inverse, np.hstack([rows @ terms for rows, terms in zip(by_item, in_values, strict=True)])


def _by_curves(method: str, pairs: Sequence[Pair], base: Population, fixed_unit: bool) -> Constants:
    """By Gauss-Newton steps, each halved until it gains."""
    criterion = _Criterion(method, pairs, base)
    free = slice(int(fixed_unit), 2)
    line = _start(pairs, fixed_unit)
    if not line.slope > 0:
        return Constants(line, np.empty(0), np.empty(0))
    gaps = criterion.gaps(line)
    for _ in range(_MOST_STEPS):
        inverse, in_base = criterion.sensitivity(line, free)
        step = inverse @ gaps
        while np.abs(step).max() > _SETTLED:
            trial = Line(*(line + step).tolist())
            if trial.slope > 0 and (smaller := criterion.gaps(trial)) @ smaller < gaps @ gaps:
                line, gaps = trial, smaller
                break
            step /= 2
        else:
            parts = np.split(in_base, np.cumsum([len(pair.new.values) for pair in pairs])[:-1], axis=1)
            in_new = [-part @ pair.new.rescaling(line) for part, pair in zip(parts, pairs, strict=True)]
            return Constants(line, np.hstack(in_new), in_base)
    raise InputError(
        f"The link by {method} does not settle, so the anchors' curves are too unlike in the two models. "
        "Check that the common items are the same items."
    )


def _start(pairs: Sequence[Pair], fixed_unit: bool) -> Line:
    """From medians, which a flat item's wild difficulty does not move."""
    steps = [
        (
            step.slope @ new.values,
            step.slope @ base.values,
            step.difficulty(new.values),
            step.difficulty(base.values),
        )
        for new, base in pairs
        for step in thresholds(new.variant.item, new.design)
    ]
    figures = np.array([step for step in steps if None not in step], float).reshape(-1, 4)
    if not len(figures):
        return Line(np.nan, np.nan)
    a_new, a_base, b_new, b_base = figures.T
    slope = 1.0 if fixed_unit else float(np.median(a_new / a_base))
    return Line(slope, float(np.median(b_base - slope * b_new)))
