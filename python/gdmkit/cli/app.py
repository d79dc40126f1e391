"""The application, and how a command's outcome reaches the terminal and the exit status."""

import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Annotated, Any

import typer

from gdmkit.base.errors import GdmkitError, InputError, catching_panics
from gdmkit.cli.options import Command, Headed
from gdmkit.options.declaration import Options

NOT_CONVERGED, INTERRUPTED = 3, 130
_GRACE = 0.7
"""The seconds that a command has after Ctrl-C, to save its checkpoint and clear up."""

app = typer.Typer(
    help="Fit diagnostic models to test responses, classify each examinee's skills, and say how far the "
    "classifications can be trusted.",
    epilog="Start with: gdmkit demo",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


def _show_version(wanted: bool) -> None:
    if wanted:
        import platform
        import sysconfig

        from gdmkit.base import engine

        build = f"{sysconfig.get_platform()}, Python {platform.python_version()}"
        print(f"gdmkit {engine.VERSION} ({build}), vector instructions: {engine.instructions()}")
        raise typer.Exit


@app.callback()
def _main(
    version: Annotated[
        bool,
        typer.Option(
            "--version",
            callback=_show_version,
            is_eager=True,
            help="Name the build and its vector instructions.",
        ),
    ] = False,
) -> None:
    pass


def command(*examples: str) -> Callable[[Command], Command]:
    """Adds a command. The lines of its example are not wrapped."""
    return app.command(cls=Headed, epilog="\b\nExample:\n" + "\n".join(f"  {line}" for line in examples))


class _Progress(logging.Handler):
    """Warnings as lines. Progress as one live line on a terminal, or a plain line now and then in a log."""

    def __init__(self, stack: ExitStack) -> None:
        super().__init__()
        self._phase, self._due, self._status = "", 0.0, None
        if sys.stderr.isatty():
            from rich.console import Console

            self._status = stack.enter_context(Console(stderr=True).status(""))

    def emit(self, record: logging.LogRecord) -> None:
        message, detail = record.getMessage(), record.levelno == logging.DEBUG
        if record.levelno >= logging.WARNING:
            print(f"Warning: {message}", file=sys.stderr)
            return
        self._phase = self._phase if detail else message
        line = f"{self._phase}: {message}" if detail else message
        if self._status:
            from rich.text import Text

            self._status.update(Text(line))
        elif not detail or time.monotonic() > self._due:
            print(line, file=sys.stderr, flush=True)
            self._due = time.monotonic() + 5


def exit_soon_after_ctrl_c() -> None:
    """Python hears no signal inside a long library call, so a thread listens too. Results survive a kill."""
    if sys.platform == "win32":
        return
    signals, bell = os.pipe()
    os.set_blocking(bell, False)
    signal.set_wakeup_fd(bell, warn_on_full_buffer=False)

    def listen() -> None:
        while os.read(signals, 1)[0] != signal.SIGINT:
            pass
        time.sleep(_GRACE)
        if sys.stderr.isatty():
            os.write(2, b"\x1b[?25h\n")  # The progress line hid the cursor.
        os._exit(INTERRUPTED)

    threading.Thread(target=listen, daemon=True).start()


def vet(kind: type[Options], typed: dict[str, Any]) -> None:
    """Refuse bad options before any library is loaded, and tell polars its threads while it still listens."""
    options = kind(**typed)
    for option, value in options:
        if option.required and value is None:
            raise InputError(f"{option.usual_flag} is missing. {option.help}")
    if threads := options.given.get("threads"):
        os.environ.setdefault("POLARS_MAX_THREADS", str(min(threads, os.cpu_count() or threads)))


@contextmanager
def running() -> Iterator[None]:
    """Show progress, and turn errors into messages and exit statuses."""
    log = logging.getLogger("gdmkit")
    try:
        with catching_panics(), ExitStack() as stack:
            handler = _Progress(stack)
            stack.callback(log.setLevel, log.level)
            stack.callback(log.removeHandler, handler)
            log.addHandler(handler)
            log.setLevel(logging.DEBUG)
            yield
    except GdmkitError as error:
        print(f"Error: {error}", file=sys.stderr)
        raise typer.Exit(2 if isinstance(error, InputError) else 1) from None
    except MemoryError:
        print("Error: out of memory. `gdmkit check` says what a fit needs.", file=sys.stderr)
        raise typer.Exit(1) from None
    except KeyboardInterrupt:
        print("Interrupted. A fit can go on with the same command and --resume.", file=sys.stderr)
        raise typer.Exit(INTERRUPTED) from None
