"""The options of a run that nobody watches. See docs/nightly.md and docs/privacy.md."""

from gdmkit.options.declaration import Option, Options

_HEADING = "Running unattended"


class GateOptions(Options):
    heading = _HEADING

    quiet: Option[bool, bool] = Option(
        None, "No progress or summary; only warnings and errors.", default=False
    )


class MisfitOption(Options):
    heading = _HEADING


class PrivacyOption(Options):
    heading = _HEADING
