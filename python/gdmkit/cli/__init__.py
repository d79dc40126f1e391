"""The command line. It holds no logic of its own, and loads none until a command runs."""

import gc
import os
import sys
from importlib import import_module

from typer.models import CommandInfo

from gdmkit.cli.app import app
from gdmkit.cli.signals import stop_on_signals

__all__ = ["app", "main"]

# Each adds its commands, and --help lists them in this order.
for _module in (
    "fitting",
    "checking",
    "scoring",
    "diagnostics",
    "comparison",
    "selection",
    "reporting",
    "surveying",
    "growing",
    "scaling",
    "planning",
    "linking",
    "building",
    "verifying",
):
    import_module(f"{__name__}.{_module}")
for _command in app.registered_commands:
    # Otherwise the list of commands cuts each summary off at the end of its line.
    _command.short_help = " ".join((_command.callback.__doc__ or "").partition("\n\n")[0].split())


def _name(command: CommandInfo) -> str:
    assert command.callback is not None
    return command.name or command.callback.__name__.replace("_", "-")


def main() -> None:
    # numpy's BLAS has only small matrices to invert here, and its idle threads would spin on our cores.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Start-up is much of a run: spare it a search of every installed package, and most collections.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")
    gc.set_threshold(1_000_000)
    # And the flags of the other commands.
    if named := [command for command in app.registered_commands if [_name(command)] == sys.argv[1:2]]:
        app.registered_commands = named
    stop_on_signals()
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app(prog_name="gdmkit")
    finally:
        gc.freeze()  # Nothing needs collecting on the way out.
