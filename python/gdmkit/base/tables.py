"""Every file of a result folder, declared once: the commands that write it, and its typed columns.

A new table is a `ResultFile` here and a frame of its name on the command's result. Writing, reading back, the
check of the folder before the work, and the test of the manual all follow from that."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import TypeAlias

Columns: TypeAlias = Mapping[str, type]
"""By name: str, int, float or bool. In a name, `<skill>` stands for any text."""


@dataclass(frozen=True, eq=False)
class ResultFile:
    name: str
    commands: tuple[str, ...]
    columns: Columns = field(default_factory=dict)
    """Those that it always has. A file that is no table has none."""
    optional: Columns = field(default_factory=dict)
    """Those that only some have, or that a folder of an earlier release lacks."""
    always: bool = True
    """Every run of the commands writes it, under this name."""
    streamed: bool = False
    """It has a row for each examinee, and the command writes it in batches."""
    attribute: str | None = None
    """The result's frame, if that is not named after the file."""

    @property
    def stem(self) -> str:
        return self.name.partition(".")[0]

    @property
    def schema(self) -> dict[str, type]:
        """All the columns, for a frame of a table that has no `<skill>` in their names."""
        return {**self.columns, **self.optional}

    def with_texts(self, names: Iterable[str]) -> "ResultFile":
        """With further columns, which a user named."""
        return replace(self, optional={**self.optional, **dict.fromkeys(names, str)})

    def type_of(self, column: str) -> type | None:
        """None for a column that is not declared."""
        if column in self.schema:
            return self.schema[column]
        for name, kind in self.optional.items():
            if re.fullmatch(re.sub(r"<\w+>", ".+", re.escape(name)), column, re.DOTALL):
                return kind
        return None


OUTDATES = {
    "fit": ("score", "diagnose", "survey", "report", "feedback"),
    "score": ("report", "feedback"),
    "diagnose": ("report",),
    "survey": ("report",),
    "select": ("report",),
    "link": ("score", "diagnose", "survey", "report"),
}
"""For a command, those whose files it removes from its folder, since they would be out of date."""


def files_of(command: str) -> list[ResultFile]:
    return [file for file in FILES if command in file.commands]


def _texts(names: str) -> dict[str, type]:
    return dict.fromkeys(names.split(), str)


def _counts(names: str) -> dict[str, type]:
    return dict.fromkeys(names.split(), int)


def _numbers(names: str) -> dict[str, type]:
    return dict.fromkeys(names.split(), float)


def _flags(names: str) -> dict[str, type]:
    return dict.fromkeys(names.split(), bool)


# fit, score and plan

EXAMINEES = ResultFile(
    "examinees.csv",
    ("fit", "score"),
    _texts("id group status"),
    optional=_texts("profile undetermined")
    | _numbers("profile_probability accuracy consistency class_probability")
    | _counts("class <skill>_level")
    | _numbers("<skill>_probability <skill>_mean <skill>_sd <skill>_percent_correct")
    | _numbers("<skill>_estimate <skill>_se")
    | _counts("<skill>_scale_score")
    | _numbers("<skill>_scale_se")
    | _texts("<skill>_performance")
    | _numbers("<skill>_performance_probability")
    | _counts("responses points points_possible"),
    always=False,
    streamed=True,
)
REJECTED = ResultFile(
    "rejected.csv",
    ("fit", "score"),
    _texts("file") | _counts("row") | _texts("id column found reason"),
    always=False,
)
BREAKDOWN = ResultFile(
    "breakdown.csv",
    ("fit", "score"),
    _texts("by unit")
    | _counts("examinees")
    | _texts("skill statistic")
    | _numbers("estimate se lower upper assigned_share")
    | _flags("suppressed"),
    always=False,
)
POSTERIORS = ResultFile(
    "posteriors.parquet",
    ("fit", "score"),
    _texts("id profile") | _numbers("probability"),
    optional=_counts("class"),
    always=False,
    streamed=True,
)
INDICES = ResultFile(
    "indices.csv",
    ("fit", "score", "plan"),
    _texts("group target index method") | _numbers("estimate lower upper se monte_carlo_se"),
)
CONFUSION = ResultFile(
    "confusion.csv",
    ("fit", "score", "plan"),
    _texts("group skill") | _counts("level assigned") | _numbers("proportion"),
)
ITEMS = ResultFile(
    "items.csv",
    ("fit",),
    _texts("item parameter") | _numbers("estimate se"),
    optional=_counts("class") | _texts("group unused_scores"),
)
ITEM_PROBABILITIES = ResultFile(
    "item_probabilities.csv",
    ("fit",),
    _texts("item cell") | _counts("score") | _numbers("probability se"),
    optional=_texts("group"),
    always=False,
)
PROFILES = ResultFile(
    "profiles.csv",
    ("fit",),
    _texts("group profile") | _numbers("probability"),
    optional=_counts("class") | _numbers("se"),
)
SKILLS = ResultFile(
    "skills.csv",
    ("fit",),
    _texts("group skill") | _counts("level") | _numbers("proportion se"),
    optional=_numbers("link_se"),
)
STRUCTURE = ResultFile(
    "structure.csv",
    ("fit",),
    _texts("group parameter") | _numbers("estimate se"),
    optional=_counts("class") | _numbers("link_se"),
)
DISTRACTORS = ResultFile(
    "distractors.csv",
    ("fit",),
    _texts("item option") | _counts("score examinees") | _numbers("share option_rest") | _flags("flagged"),
    optional=_texts("form"),
    always=False,
)
REGRESSION = ResultFile(
    "regression.csv",
    ("fit", "survey"),
    _texts("skill term") | _numbers("estimate se lower upper p"),
    always=False,
)
CDI = ResultFile(
    "cdi.csv",
    ("plan",),
    _texts("item target") | _numbers("cdi") | _flags("in_form"),
    optional=_texts("group"),
)
CONVERSION = ResultFile(
    "conversion.csv",
    ("plan",),
    _counts("points")
    | _numbers("theta se")
    | _counts("scale_score")
    | _numbers("scale_se")
    | _texts("performance")
    | _numbers("proportion"),
    always=False,
)
INFORMATION = ResultFile(
    "information.csv",
    ("plan",),
    _numbers("theta") | _counts("scale_score") | _numbers("information se expected_points"),
    always=False,
)
SUMMARY = ResultFile("summary.json", ("fit", "score"))
MODEL = ResultFile("model.json", ("fit", "link"))
SPEC = ResultFile("spec.toml", ("fit",))

# diagnose

_TEST = (
    _numbers("effect_size difference statistic")
    | _counts("df")
    | _numbers("p adjusted_p")
    | _flags("flagged")
)
ITEM_FIT = ResultFile(
    "item_fit.csv",
    ("diagnose",),
    _texts("group item") | _numbers("rmsd md discrimination examinees") | _flags("flagged"),
    optional=_numbers("s_x2") | _counts("s_x2_df") | _numbers("s_x2_p infit outfit"),
)
ITEM_CELLS = ResultFile(
    "item_cells.csv",
    ("diagnose",),
    _texts("group item cell") | _counts("score") | _numbers("examinees observed expected"),
)
ITEM_SPLITS = ResultFile(
    "item_splits.csv",
    ("diagnose",),
    _texts("item cell skill") | _counts("level") | _numbers("examinees observed expected"),
)
ITEM_PAIRS = ResultFile(
    "item_pairs.csv",
    ("diagnose",),
    _texts("item_1 item_2") | _numbers("examinees observed expected z p adjusted_p") | _flags("flagged"),
)
Q_VALIDATION = ResultFile(
    "q_validation.csv",
    ("diagnose",),
    _texts("item current suggested") | _numbers("pvaf") | _flags("changed") | _numbers("current_pvaf"),
)
# Its first column is `item name` where a skill is called `item`.
Q_SUGGESTED = ResultFile(
    "q_suggested.csv", ("diagnose",), optional=_texts("item") | _numbers("<skill>"), always=False
)
DIF = ResultFile("dif.csv", ("diagnose",), _texts("item group") | _TEST, always=False)
DRIFT = ResultFile("drift.csv", ("diagnose",), _texts("item") | _TEST)
SKILL_CORRELATIONS = ResultFile(
    "skill_correlations.csv", ("diagnose",), _texts("x y") | _numbers("correlation")
)
SKILL_BINS = ResultFile(
    "skill_bins.csv", ("diagnose",), _texts("x y") | _numbers("x_value y_value examinees")
)
PERSON_FIT = ResultFile(
    "person_fit.csv",
    ("diagnose",),
    _texts("id group") | _counts("responses") | _numbers("lz p") | _flags("flagged"),
    streamed=True,
)
MODEL_FIT = ResultFile("model_fit.json", ("diagnose",))

# an anchored fit, and link

ANCHORS = ResultFile(
    "anchors.csv", ("fit", "link"), _texts("item") | _TEST | _flags("used") | _texts("reason"), always=False
)
LINK = ResultFile("link.json", ("link",))

# survey

SURVEY_ESTIMATES = ResultFile(
    "survey_estimates.csv",
    ("survey",),
    _texts("group skill statistic") | _numbers("estimate se lower upper"),
    attribute="estimates",
)
SURVEY_DIFFERENCES = ResultFile(
    "survey_differences.csv",
    ("survey",),
    _texts("group versus skill statistic") | _numbers("estimate se lower upper p"),
    attribute="differences",
)
PLAUSIBLE_VALUES = ResultFile(
    "plausible_values.csv", ("survey",), _texts("id group"), optional=_numbers("<skill>_pv<n>"), always=False
)
# The survey's regression has this name in a folder that holds the fit's.
SURVEY_REGRESSION = ResultFile(
    "survey_regression.csv", ("survey",), REGRESSION.columns, always=False, attribute="regression"
)
SURVEY = ResultFile("survey.json", ("survey",))

# growth

_OF_UNITS = _texts("by") | _flags("suppressed")
TRANSITIONS = ResultFile(
    "transitions.csv",
    ("growth",),
    _texts("group skill")
    | _counts("occasion before after")
    | _numbers("proportion se conditional conditional_se lower upper"),
    optional=_OF_UNITS,
)
CHANGES = ResultFile(
    "changes.csv",
    ("growth",),
    _texts("group skill")
    | _counts("occasion")
    | _texts("statistic")
    | _numbers("before after estimate se lower upper"),
    optional=_OF_UNITS,
)
GROWTH_EXAMINEES = ResultFile(
    "growth_examinees.csv",
    ("growth",),
    _texts("id group") | _counts("occasion") | _texts("status"),
    optional=_numbers("<skill>_gained_probability <skill>_lost_probability <skill>_change <skill>_change_sd"),
    attribute="examinees",
)
GROWTH_ITEMS = ResultFile(
    "growth_items.csv",
    ("growth",),
    _texts("item parameter") | _numbers("estimate"),
    optional=_texts("group unused_scores"),
    always=False,
    attribute="items",
)
GROWTH = ResultFile("growth.json", ("growth",))

# select

# Its first column is `item name` where a skill is called `item`.
Q_SELECTED = ResultFile("q_selected.csv", ("select",), optional=_texts("item") | _numbers("<skill>"))
DECISIONS = ResultFile(
    "decisions.csv",
    ("select",),
    _texts("what subject before after")
    | _numbers("statistic")
    | _counts("df")
    | _numbers("p bic_change")
    | _flags("selected"),
)
SELECTED_SPEC = ResultFile("selected.toml", ("select",))
SELECTION = ResultFile("selection.json", ("select",))

# compare, cross-validate and report

MODELS = ResultFile(
    "models.csv",
    ("compare",),
    _texts("name model")
    | _counts("examinees parameters")
    | _numbers("log_likelihood deviance aic bic log_penalty"),
    always=False,
)
LIKELIHOOD_RATIO = ResultFile(
    "likelihood_ratio.csv",
    ("compare",),
    _texts("restricted general") | _numbers("statistic") | _counts("df") | _numbers("p") | _texts("reason"),
    always=False,
    attribute="tests",
)
AGREEMENT = ResultFile(
    "agreement.csv",
    ("compare",),
    _texts("first second target") | _counts("rows") | _numbers("agreement kappa"),
    optional=_numbers("mcnemar_p"),
)
CROSSTAB = ResultFile(
    "crosstab.csv",
    ("compare",),
    _texts("skill") | _counts("first second") | _numbers("examinees"),
    optional=_texts("first_result second_result"),
    always=False,
)
CORRELATIONS = ResultFile(
    "correlations.csv",
    ("compare",),
    _texts("first second first_skill second_skill") | _numbers("correlation"),
)
FORMS = ResultFile("forms.svg", ("compare",), always=False)
CROSS_VALIDATION = ResultFile(
    "cross_validation.csv",
    ("cross-validate",),
    _counts("fold")
    | _numbers("examinees log_likelihood log_penalty training_log_penalty")
    | _flags("converged"),
    attribute="folds",
)
REPORT = ResultFile("report.html", ("report",))

FILES = [value for value in list(globals().values()) if isinstance(value, ResultFile)]
