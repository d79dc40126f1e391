"""Turns declared options into flags, each under its heading in --help."""

import inspect
from collections import Counter
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from gdmkit.options.declaration import Option, Options, declared

ModelFile = Annotated[Path, typer.Argument(metavar="MODEL", help="A model.json, or the folder of a fit.")]
Command = Callable[..., None]


class Headed(TyperCommand):
    """A command whose --help has headings, and that takes no second value in place of a first."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        *_, typed = self.make_parser(ctx).parse_args(list(args))
        for parameter, count in Counter(typed).items():
            if count > 1 and not parameter.multiple and not getattr(parameter, "is_flag", False):
                ctx.fail(f"{parameter.opts[0]} takes one value, and is given {count} times. Give it once.")
        return super().parse_args(ctx, args)

    def format_options(self, ctx: Any, formatter: Any) -> None:
        records: dict[str, list[tuple[str, str]]] = {"Arguments": [], Options.heading: []}
        for parameter in self.get_params(ctx):
            heading = getattr(parameter, "rich_help_panel", None) or Options.heading
            if record := parameter.get_help_record(ctx):
                records.setdefault(
                    "Arguments" if parameter.param_type_name == "argument" else heading, []
                ).append(record)
        for heading, lines in records.items():
            if lines:
                with formatter.section(heading):
                    formatter.write_dl(lines)


def _help(option: Option[Any, Any]) -> str:
    text = option.help
    if option.default:
        text = f"{text.removesuffix('.')} (default {'on' if option.default is True else option.default})."
    return f"{text} Repeatable." if option.repeatable and not option.argument else text


def _parameter(option: Option[Any, Any], required: bool, hidden: bool) -> inspect.Parameter:
    """It is None unless it is typed, so that a spec or a saved model can supply it. Its declaration
    checks the text."""
    flag = option.usual_flag
    kind: Any = list[str] if option.repeatable else str
    if option.metavar is None:
        kind, flag = bool, f"{flag}/--no-{flag[2:]}"
    if option.argument:
        info = typer.Argument(metavar=option.metavar, help=_help(option), show_default=False)
    else:
        info = typer.Option(
            option.flag if isinstance(option.flag, str) else flag,
            metavar=option.metavar,
            help=_help(option),
            show_default=False,
            rich_help_panel=option.heading,
            hidden=hidden,
        )
    return inspect.Parameter(
        option.name,
        inspect.Parameter.KEYWORD_ONLY,
        default=inspect.Parameter.empty if required else None,
        annotation=Annotated[kind | None, info],
    )


def flags(kind: type[Options], hidden: Collection[str] = ()) -> Callable[[Command], Command]:
    """Gives a command the flags of its options. It receives those that were typed, in its `**typed`.

    --help leaves out the `hidden` ones, which the command takes only to say why it refuses them."""
    options = declared(kind)
    # What a spec may supply cannot be demanded before the spec is read.
    added = [
        _parameter(
            option, option.required and not ("spec" in options and option.in_spec), option.name in hidden
        )
        for option in options.values()
        if option.flag
    ]

    def decorate(command: Command) -> Command:
        declared = [p for p in inspect.signature(command).parameters.values() if p.kind is not p.VAR_KEYWORD]

        def call(**values: Any) -> None:
            command(**{name: value for name, value in values.items() if value not in (None, [], ())})

        call.__name__, call.__doc__ = command.__name__, command.__doc__
        call.__signature__ = inspect.Signature([*declared, *added])  # type: ignore[attr-defined]
        call.__annotations__ = {p.name: p.annotation for p in (*declared, *added)}
        return call

    return decorate
