"""Checks the values of options against their declarations."""

from collections.abc import Mapping
from functools import cache
from typing import Annotated, Any, get_args, get_type_hints

from pydantic import BeforeValidator, Field, TypeAdapter, ValidationError

from gdmkit.base.problems import Problems
from gdmkit.base.records import Record, faults, unknown_key
from gdmkit.design import description
from gdmkit.options.declaration import Option, Options, declared
from gdmkit.options.values import listed


def _value_type(option: Option[Any, Any]) -> Any:
    # The declarations quote the description's types, so as not to load pydantic for --help.
    hints = get_type_hints(option.owner, localns=vars(description), include_extras=True)
    return get_args(hints[option.name])[1]


@cache
def _adapter(option: Option[Any, Any]) -> TypeAdapter[Any]:
    value = _value_type(option)
    if option.bounds:
        value = Annotated[value, Field(**option.bounds)]  # type: ignore[call-overload]
    if parse := option.parse or (listed if option.repeatable else None):
        value = Annotated[value, BeforeValidator(parse)]
    return TypeAdapter(value, config=Record.model_config)


def validated_options(kind: type[Options], values: Mapping[str, Any], origin: str = "") -> dict[str, Any]:
    """The values as the code takes them. Every fault is listed, and an unknown key with the nearest known."""
    options, problems, valid = declared(kind), Problems(), {}
    lead = f"{origin}: " if origin else ""
    for name, value in values.items():
        if name not in options:
            problems.add(f"{lead}{name}: {unknown_key(name, value, options)}.")
            continue
        try:
            valid[name] = _adapter(options[name]).validate_python(value)
        except ValidationError as error:
            option = options[name]
            label = name if origin or option.argument or not option.flag else option.usual_flag
            if option.metavar == "COLUMN" and not option.repeatable:
                problems.add(f"{lead}{label}: give the name of a column of the responses.")
                continue
            for fault in faults(error, _value_type(option), label):
                problems.add(lead + fault)
    problems.refuse()
    return valid
