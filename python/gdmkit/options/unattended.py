"""The options of a run that nobody watches. See docs/nightly.md and docs/privacy.md."""

from typing import Literal

from gdmkit.options.declaration import Option, Options
from gdmkit.options.values import folded

_HEADING = "Running unattended"


class GateOptions(Options):
    heading = _HEADING

    fail_on: Option[str, Literal["concern", "look"] | None] = Option(
        "SEVERITY", "concern or look: such a finding exits 4, and the old result stays.", parse=folded
    )
    quiet: Option[bool, bool] = Option(
        None, "No progress or summary; only warnings and errors.", default=False
    )


class RejectionOption(Options):
    heading = _HEADING

    max_rejected: Option[int, int] = Option(
        "N",
        "Set aside up to so many unreadable rows, which get no result.",
        default=0,
        bounds={"ge": 0, "le": 10**6},
    )


class MisfitOption(Options):
    heading = _HEADING

    accept_misfit: Option[bool, bool] = Option(
        None, "Go on although the responses do not fit the model file.", default=False
    )


class PrivacyOption(Options):
    heading = _HEADING

    min_unit: Option[int, int | None] = Option(
        "N",
        "No figure is written about a group of fewer examinees (default: the model's, or 10).",
        bounds={"ge": 1, "le": 10**9},
        flag=False,
    )
