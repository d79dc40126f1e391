"""The options of `scale`."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from gdmkit.options.classifying import RuleOptions
from gdmkit.options.commands import Out
from gdmkit.options.declaration import Option, Options, declared
from gdmkit.options.values import listed

if TYPE_CHECKING:
    from gdmkit.design.description import EstimatorName, ScoringPrior


def _ends(value: object) -> object:
    ends = value.split(":") if isinstance(value, str) else listed(value)
    if len(ends) != 2:
        raise ValueError(f"{value!r} is no range. Give the lowest and the highest score, as in 200:800")
    return ends


def _named_cuts(value: object) -> object:
    if isinstance(value, Mapping):
        return list(value.items())
    cuts = []
    for entry in listed(value):
        name, _, cut = str(entry).rpartition("=")
        if not name.strip():
            raise ValueError(f"{entry!r} is no level. Give a name and its least score, as in Basic=450")
        cuts.append((name.strip(), cut))
    return cuts


class ScaleOptions(Options):
    mean: Option[float, float | None] = Option("SCORE", "The scale score at θ = 0.", required=True)
    sd: Option[float, float | None] = Option(
        "POINTS", "The scale points in a unit of θ.", bounds={"gt": 0}, required=True
    )
    range: Option[str | Iterable[int], tuple[int, int] | None] = Option(
        "LOW:HIGH", "The lowest and the highest scale score (default: no limits).", parse=_ends
    )
    performance: Option[str | Iterable[str] | Mapping[str, float], list[tuple[str, float]]] = Option(
        "NAME=SCORE",
        "A performance level, and the least scale score that earns it. From the lowest upwards.",
        default=[],
        parse=_named_cuts,
        repeatable=True,
    )
    estimator: Option[str, "EstimatorName | None"] = replace(declared(RuleOptions)["estimator"])
    scoring_prior: Option[str, "ScoringPrior | None"] = replace(declared(RuleOptions)["scoring_prior"])
    out: Out = Option("FILE", "The model file to write.", required=True)
