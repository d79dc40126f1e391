"""A command's call, as the audit trail records it."""

from pathlib import Path

from gdmkit.io.audit import Call, paths_among
from gdmkit.options.declaration import Options
from gdmkit.options.spec import settings

_NOT_REPEATED = ("out", "resume", "threads", "spec")
"""They change no result. What a spec said is among the options given."""


def call_of(command: str, options: Options, **models: Path | None) -> Call:
    """`models` are the function's other arguments, each by its file, or None if it is in no file."""
    plain = settings(options, every=True)
    keywords = {
        name: plain.get(name)
        for name, value in options.given.items()
        if value is not None and name not in _NOT_REPEATED
    }
    keywords |= dict.fromkeys(options.taken_back, "")
    if "rule" in options.from_spec:
        # A model of traits takes a rule only from a spec.
        del keywords["rule"]
        keywords["spec"] = str(*paths_among([options.given["spec"]]))
    keywords |= {name: path and str(*paths_among([path])) for name, path in models.items()}
    inputs = paths_among([*options.inputs(), *models.values()])
    return Call(command, inputs, None if None in keywords.values() else keywords)
