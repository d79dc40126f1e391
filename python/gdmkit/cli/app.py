"""The application, and how a command's outcome reaches the terminal and the exit status."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Annotated, Any

import typer

from gdmkit.base.errors import GateError, GdmkitError, InputError, catching_panics
from gdmkit.cli.options import Command, Headed
from gdmkit.cli.signals import status_after
from gdmkit.cli.terminal import Progress, complain
from gdmkit.options.declaration import Kind

NOT_CONVERGED, FAILED_CHECK = 3, 4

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


def vet(kind: type[Kind], typed: dict[str, Any]) -> Kind:
    """Refuse bad options before any library is loaded, and tell polars its threads while it still listens."""
    options = kind(**typed)
    for option, value in options:
        if option.required and value is None:
            raise InputError(f"{option.usual_flag} is missing. {option.help}")
    if threads := options.given.get("threads"):
        os.environ.setdefault("POLARS_MAX_THREADS", str(min(threads, os.cpu_count() or threads)))
    return options


@contextmanager
def running() -> Iterator[None]:
    """Show progress, and turn errors into messages and exit statuses."""
    log = logging.getLogger("gdmkit")
    try:
        with catching_panics(), ExitStack() as stack:
            handler = Progress(stack)
            stack.callback(log.setLevel, log.level)
            stack.callback(log.removeHandler, handler)
            log.addHandler(handler)
            log.setLevel(logging.DEBUG)
            yield
    except GateError as error:
        complain(f"Error: {error}")
        raise typer.Exit(FAILED_CHECK) from None
    except GdmkitError as error:
        complain(f"Error: {error}")
        raise typer.Exit(2 if isinstance(error, InputError) else 1) from None
    except MemoryError:
        complain("Error: out of memory. `gdmkit check` says what a fit needs.")
        raise typer.Exit(1) from None
    except KeyboardInterrupt as stop:
        complain("Interrupted. A fit can go on with the same command and --resume.")
        raise typer.Exit(status_after(stop)) from None
