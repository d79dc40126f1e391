"""The replicates of a survey design, and the inference that their spread allows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Literal, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray
from pydantic import BeforeValidator, Field, model_validator

from gdmkit.base.engine import Floats
from gdmkit.base.errors import InputError
from gdmkit.base.problems import counted, listing, quoted
from gdmkit.base.words import fold
from gdmkit.options.spec import Count, Folded, InputOptions, _names

Method = Literal["jk1", "jk2", "jk2-full", "brr"]
_MOST_ZONES = 2000


class SurveyOptions(InputOptions):
    replicate_weights: Annotated[list[str], BeforeValidator(_names)] = Field(default=[])
    zone: str | None = None
    half: str | None = None
    method: Annotated[Method, Folded] | None = None
    fay: float = Field(default=0, ge=0, lt=1)
    refit_items: bool = False
    plausible_values: int = Field(default=0, ge=0, le=100)
    tolerance: float = Field(default=1e-6, gt=0, lt=1)
    max_iterations: Count = 5000

    @property
    def scheme(self) -> Method | None:
        """The method. Zones and Fay's factor imply one; replicate weights do not show theirs."""
        usual: Method | None = "jk2" if self.half else "jk1" if self.zone else None
        return self.method or ("brr" if self.fay else usual)

    @property
    def carried(self) -> list[str]:
        return self.replicate_weights or [name for name in (self.zone, self.half) if name]

    @model_validator(mode="after")
    def _is_one_design(self) -> Self:
        given, scheme = self.replicate_weights, self.scheme
        faults = {
            "give --replicate-weights or --zone, not both": given and (self.zone or self.half),
            "--half needs --zone": self.half and not self.zone,
            "--zone and --half name one column; name two": self.half
            and fold(self.half) == fold(self.zone or ""),
            "name the design with --zone or --replicate-weights, or ask only for --plausible-values": (
                not self.carried and (scheme or not self.plausible_values)
            ),
            "replicate weights do not show how they were made; add --method jk1, jk2, jk2-full or brr, as "
            "the survey's manual says": given and not scheme,
            "--fay goes with --method brr": self.fay and scheme != "brr",
            "--method jk1 drops whole zones; leave out --half": self.half and scheme == "jk1",
            f"--method {scheme} needs --half, which splits each zone in two": (
                self.zone and not self.half and scheme != "jk1"
            ),
        }
        if fault := next((fault for fault, found in faults.items() if found), None):
            raise ValueError(fault[0].upper() + fault[1:])
        return self


@dataclass(frozen=True)
class Replicates:
    """A variance is `factor` times the sum of the replicates' squared distances from the estimate."""

    method: Method
    count: int
    factor: float
    df: int
    weights: Callable[[int], Floats]
    warnings: list[str]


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
    warnings = []
    if odd := [name for name, ratio in ratios.items() if not 0.5 < ratio < 2]:
        warnings.append(
            f"The replicate weights {listing(odd)} do not sum to about what --weight does. They must be "
            "whole weights, not factors to multiply it by."
        )
    df = {"jk2": count, "jk2-full": count // 2}.get(method, count - 1)
    return Replicates(
        method, count, _factor(method, count, fay), df, lambda r: columns[:, r].to_numpy(), warnings
    )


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
            method, zones, _factor(method, zones, fay), zones - 1, lambda r: weights * (zone != r), []
        )
    halves = np.unique(columns[:, 1].to_numpy()[counting])
    if len(halves) != 2:
        raise InputError(
            f"{quoted(columns.columns[1])} has {counted(len(halves), 'value')}, but --half needs two, "
            "such as 0 and 1, for the two halves of each zone."
        )
    side = np.where(columns[:, 1].to_numpy() == halves[1], 1.0, -1.0)
    lopsided = np.abs(np.bincount(zone, side * counting)) == np.bincount(zone, counting)
    warnings = [
        f"The zones {listing(f'{label:.15g}' for label in labels[lopsided])} have examinees in only one "
        "half, so a replicate doubles or drops them whole."
    ] * bool(lopsided.any())
    count = {"jk2": zones, "jk2-full": 2 * zones}.get(method, 2 ** zones.bit_length())

    def shifts(replicate: int) -> Floats:
        """For each zone, the share of its weight that the higher half gains and the lower loses."""
        if method == "brr":
            # A row of Sylvester's Hadamard matrix, less the first column, which is not balanced.
            return np.where(np.bitwise_count(np.arange(1, zones + 1) & replicate) % 2, fay - 1, 1 - fay)
        return np.where(np.arange(zones) == replicate % zones, 1.0 if replicate < zones else -1.0, 0.0)

    def replicate_weights(replicate: int) -> Floats:
        return np.asarray(weights * (1 + side * shifts(replicate)[zone]))

    return Replicates(method, count, _factor(method, count, fay), zones, replicate_weights, warnings)


def t_tail(statistics: Floats, df: int) -> Floats:
    """The two-sided p of Student's t. With t = √df tan θ, the density is proportional to cos θ ^ (df − 1)."""
    nodes, weights = np.polynomial.legendre.leggauss(128)

    def beyond(angles: Floats) -> Floats:
        width = np.pi / 2 - angles
        total = sum(
            w * np.cos(angles + width * (x + 1) / 2) ** (df - 1) for x, w in zip(nodes, weights, strict=True)
        )
        return np.asarray(width * total)

    return beyond(np.arctan(np.abs(statistics) / np.sqrt(df))) / beyond(np.zeros(1))


def t_critical(df: int) -> float:
    """The half-width of a 95% interval, in standard errors."""
    low, high = 1.9, 13.0
    for _ in range(5):
        grid = np.linspace(low, high, 257)
        inside = int((t_tail(grid, df) > 0.05).sum())
        low, high = grid[inside - 1], grid[inside]
    return float(low + high) / 2
