"""The replicates of a survey design, and the inference that their spread allows."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gdmkit.base.engine import Floats
from gdmkit.base.errors import InputError
from gdmkit.base.findings import Finding, look
from gdmkit.base.problems import counted, listing, quoted
from gdmkit.options.surveying import Method, SurveyOptions

_MOST_ZONES = 2000


@dataclass(frozen=True)
class Replicates:
    """A variance is `factor` times the sum of the replicates' squared distances from the estimate."""

    method: Method
    count: int
    factor: float
    df: int
    weights: Callable[[int], Floats]
    findings: list[Finding]
    psus: NDArray[np.intp]
    """A number for each row, the same for those that every replicate weights alike."""


def _factor(method: Method, count: int, fay: float) -> float:
    return {"jk1": 1 - 1 / count, "jk2": 1.0, "jk2-full": 0.5, "brr": 1 / (count * (1 - fay) ** 2)}[method]


def replicates(
    options: SurveyOptions, carried: pl.DataFrame, weights: Floats, counts: Floats
) -> Replicates | None:
    """`weights` are the full sample's, as in the file; `counts` are the examinees that each row adds."""
    if (method := options.scheme) is None:
        return None
    if options.replicate_weights:
        return _given(method, options.fay, carried, weights, counts)
    return _from_zones(method, options.fay, carried, weights, counts * weights > 0)


def _given(method: Method, fay: float, columns: pl.DataFrame, weights: Floats, counts: Floats) -> Replicates:
    count = columns.width
    if count < 2 or (method == "jk2-full" and count % 2):
        raise InputError(
            f"--replicate-weights names {counted(count, 'column')}, but a design has two or more, and "
            "jk2-full two for each zone. Name them all, for example as a range first:last."
        )
    if negative := [column.name for column in columns if (column < 0).any()]:
        raise InputError(
            f"The replicate weights {listing(negative)} have negative values. Check the columns."
        )
    ratios = {column.name: column.to_numpy() @ counts / (weights @ counts) for column in columns}
    if empty := [name for name, ratio in ratios.items() if not ratio]:
        raise InputError(
            f"The replicate weights {listing(empty)} are 0 for all who answered. Leave them out."
        )
    findings = []
    if odd := [name for name, ratio in ratios.items() if not 0.5 < ratio < 2]:
        findings.append(
            look(
                "odd_replicate_weights",
                f"The replicate weights {listing(odd)} do not sum to about what --weight does. They must be "
                "whole weights, not factors to multiply it by.",
            )
        )
    df = {"jk2": count, "jk2-full": count // 2}.get(method, count - 1)
    psus = _psus_of(columns, weights, fay)
    return Replicates(
        method, count, _factor(method, count, fay), df, lambda r: columns[:, r].to_numpy(), findings, psus
    )


def _psus_of(columns: pl.DataFrame, weights: Floats, fay: float) -> NDArray[np.intp]:
    """Rows go together if the same replicates raise them and the same lower them. Slighter changes are those
    of rounding and of adjustments for nonresponse."""
    patterns = np.zeros(len(weights), np.uint64)
    for column in columns:
        change = column.to_numpy() - weights
        moves = np.sign(change) * (np.abs(change) > 0.3 * (1 - fay) * weights)
        patterns = patterns * np.uint64(3) + (moves + 1).astype(
            np.uint64
        )  # It may wrap round, as a hash does.
    return np.unique(patterns, return_inverse=True)[1]


def _from_zones(
    method: Method, fay: float, columns: pl.DataFrame, weights: Floats, counting: NDArray[np.bool_]
) -> Replicates:
    labels = np.unique(columns[:, 0].to_numpy()[counting])
    zone, zones = np.searchsorted(labels, columns[:, 0].to_numpy()).clip(max=len(labels) - 1), len(labels)
    if not 2 <= zones <= _MOST_ZONES:
        raise InputError(
            f"{quoted(columns.columns[0])} has {counted(zones, 'zone')}, but a design has from 2 to "
            f"{_MOST_ZONES:,}. Check --zone."
        )
    if method == "jk1":
        return Replicates(
            method, zones, _factor(method, zones, fay), zones - 1, lambda r: weights * (zone != r), [], zone
        )
    halves = np.unique(columns[:, 1].to_numpy()[counting])
    if len(halves) != 2:
        raise InputError(
            f"{quoted(columns.columns[1])} has {counted(len(halves), 'value')}, but --half needs two, "
            "such as 0 and 1, for the two halves of each zone."
        )
    side = np.where(columns[:, 1].to_numpy() == halves[1], 1.0, -1.0)
    lopsided = np.abs(np.bincount(zone, side * counting)) == np.bincount(zone, counting)
    findings = []
    if lopsided.any():
        text = (
            f"The zones {listing(f'{label:.15g}' for label in labels[lopsided])} have examinees in only one "
            "half, so a replicate doubles or drops them whole."
        )
        findings.append(look("lopsided_zones", text))
    count = {"jk2": zones, "jk2-full": 2 * zones}.get(method, 2 ** zones.bit_length())

    def shifts(replicate: int) -> Floats:
        """For each zone, the share of its weight that the higher half gains and the lower loses."""
        if method == "brr":
            # A row of Sylvester's Hadamard matrix, less the first column, which is not balanced.
            return np.where(np.bitwise_count(np.arange(1, zones + 1) & replicate) % 2, fay - 1, 1 - fay)
        return np.where(np.arange(zones) == replicate % zones, 1.0 if replicate < zones else -1.0, 0.0)

    def replicate_weights(replicate: int) -> Floats:
        return np.asarray(weights * (1 + side * shifts(replicate)[zone]))

    return Replicates(
        method, count, _factor(method, count, fay), zones, replicate_weights, findings, 2 * zone + (side > 0)
    )
