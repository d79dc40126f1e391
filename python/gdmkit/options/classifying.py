"""The options that say how examinees are classified, and how far that is assessed."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Literal

from gdmkit.options.declaration import Option, Options
from gdmkit.options.values import Names, by_skill_cutoffs, comma_separated, folded

if TYPE_CHECKING:
    from gdmkit.design.description import Cutoff, EstimatorName, RuleName, ScoringPrior

_HEADING = "Classification"


class RuleOptions(Options):
    heading = _HEADING

    rule: Option[str, "RuleName | None"] = Option(
        "NAME", "For skills: map (default), marginal (skill by skill) or mle.", parse=folded
    )
    cutoff: Option[float | str | Iterable[str] | Mapping[str, float], "dict[str, Cutoff]"] = Option(
        "[SKILL=]P",
        "The probability that earns mastery, of every skill or one.",
        default={},
        parse=by_skill_cutoffs,
        repeatable=True,
    )
    indifference: Option[float, float | None] = Option(
        "P", "Leave a skill undetermined within this distance of its cut-off.", bounds={"ge": 0, "lt": 0.5}
    )
    estimator: Option[str, "EstimatorName | None"] = Option(
        "NAME",
        "For traits: eap (default), map, mle, wle (Warm's) or summed (EAP given the points).",
        parse=folded,
    )
    scoring_prior: Option[str, "ScoringPrior | None"] = Option(
        "NAME",
        "group (default: each group's, shrunk towards the pooled one), pooled (one for everybody) or "
        "covariates (each examinee's own).",
        parse=folded,
    )


class ByOption(Options):
    heading = "Schools and classes"

    by: Option[Names, list[str]] = Option(
        "COLUMNS",
        "Rates and means for each school or class. Columns with commas between are crossed.",
        default=[],
        repeatable=True,
    )

    @property
    def crossings(self) -> list[list[str]]:
        crossings = ([name.strip() for name in entry.split(",") if name.strip()] for entry in self.by)
        return list(filter(None, crossings))


class BreakdownOptions(ByOption):
    heading = ByOption.heading

    keep: Option[Names, list[str]] = Option(
        "COLUMN",
        "Carry this column, such as the names, into the examinee table.",
        default=[],
        parse=comma_separated,
        repeatable=True,
    )


class DrawsOption(Options):
    heading = _HEADING

    cui_draws: Option[int, int | None] = Option(
        "N",
        "Simulate this many examinees for the model-based indices, even for a short form.",
        bounds={"ge": 100, "le": 10**8},
    )


class AssessingOptions(DrawsOption):
    heading = _HEADING

    cui: Option[bool, bool] = Option(
        None, "The model-based indices, the retest rate among them.", default=True
    )
    posteriors: Option[bool, bool] = Option(
        None, "Also write each examinee's probability of every profile, as Parquet.", default=False
    )
    format: Option[str, Literal["csv", "parquet"]] = Option(
        "NAME", "csv or parquet, for the examinee table.", default="csv", parse=folded
    )
