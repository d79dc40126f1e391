"""How an option is declared: once, for the command line, for Python and for a spec file.

A set of options is a dataclass whose fields are `Option`s. This module and the declarations load no
library, so that --help answers at once."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from copy import copy
from dataclasses import dataclass
from functools import wraps
from typing import (
    Any,
    ClassVar,
    Generic,
    Literal,
    ParamSpec,
    Protocol,
    Self,
    TypeVar,
    dataclass_transform,
    get_args,
    overload,
)

from gdmkit.base.errors import InputError
from gdmkit.base.forks import refuse_after_fork
from gdmkit.base.problems import nearest
from gdmkit.base.quiet import quietly

Given = TypeVar("Given")
Value = TypeVar("Value")
Kind = TypeVar("Kind", bound="Options")
Subject = TypeVar("Subject")
Subject_contra = TypeVar("Subject_contra", contravariant=True)
Result = TypeVar("Result")
Result_co = TypeVar("Result_co", covariant=True)
P = ParamSpec("P")


@dataclass(eq=False)
class Option(Generic[Given, Value]):
    """`Given` is the type that a user may pass, and `Value` the one that the code gets."""

    metavar: str | None
    """What --help calls the value. None makes a switch, with --no-NAME to turn it off."""
    help: str
    default: Any = None
    parse: Callable[[Any], object] | None = None
    """Turns the ways of writing a value into one, before its type is checked. It may raise ValueError."""
    bounds: Mapping[str, float] | None = None
    """Any of ge, gt, le and lt."""
    repeatable: bool = False
    """It may be typed several times, and its value is then a list."""
    flag: str | bool = True
    """False for a key that has no flag; or the flag, if it is not --NAME."""
    argument: bool = False
    """The command line takes it by position."""
    required: bool = False
    """On the command line."""
    in_spec: bool = True
    file: Literal["read", "written"] | None = None
    takes_blank: bool = False
    """An empty text is a value, and does not take back what a spec or a model says."""

    def __set_name__(self, owner: type["Options"], name: str) -> None:
        self.name = name
        self.owner = owner
        self.heading: str = vars(owner).get("heading", Options.heading)

    @property
    def usual_flag(self) -> str:
        return "--" + self.name.replace("_", "-")

    def __get__(self, options: "Options | None", owner: type) -> Value:
        # Asked on the class, as a dataclass does for its default, every option is None: not given.
        value: Any = None if options is None else options.given.get(self.name, self.default)
        return value  # type: ignore[no-any-return]

    def __set__(self, options: "Options", value: Given | None) -> None:
        given = vars(options).setdefault("given", {})
        if value is not None:
            given[self.name] = value


def is_empty(value: object) -> bool:
    """Whether an option was given as `''`, which takes back what a spec or a model says."""
    return isinstance(value, str) and not value


@dataclass_transform(eq_default=False, kw_only_default=True)
class Options:
    """The validated options of a call. With `kw_only=False`, Python takes a subclass's own by position."""

    heading: ClassVar[str] = "Options"
    """The heading in --help of the options that this class itself declares."""
    _declared: ClassVar[dict[str, Option[Any, Any]]]
    given: dict[str, Any]
    """The values that are no defaults."""
    taken_back: set[str]
    from_spec: set[str]
    """The names of the values that only a spec gave."""

    def __init_subclass__(cls, kw_only: bool = True) -> None:
        dataclass(cls, eq=False, repr=False, kw_only=kw_only)
        cls._declared = {}
        for owner in cls.__mro__:
            for name, option in vars(owner).items():
                if isinstance(option, Option):
                    cls._declared.setdefault(name, option)

    def __post_init__(self) -> None:
        from gdmkit.options.validation import validated_options

        options, values = declared(type(self)), self._in_spec() | self.given
        self.from_spec = values.keys() - self.given.keys()
        self.taken_back = {
            name for name in values if is_empty(values[name]) and not options[name].takes_blank
        }
        self.given = validated_options(type(self), {n: values[n] for n in values if n not in self.taken_back})
        self._vet()

    def _in_spec(self) -> dict[str, Any]:
        return {}

    def _vet(self) -> None:
        """Refuse options that do not go together."""

    def __iter__(self) -> Iterator[tuple[Option[Any, Any], Any]]:
        return ((option, getattr(self, name)) for name, option in declared(type(self)).items())

    def replaced(self, **values: Any) -> Self:
        """A copy with other values, which are not validated."""
        changed = copy(self)
        changed.given = self.given | values
        return changed

    def as_options_of(self, kind: Callable[[], Kind]) -> Kind:
        """Those options of another command that this one shares with it. The rest are its defaults."""
        other = kind()
        other.from_spec = self.from_spec
        theirs, ours = declared(type(other)), declared(type(self))
        return other.replaced(**{n: value for n, value in self.given.items() if theirs.get(n) is ours[n]})

    def inputs(self) -> list[object]:
        """Everything that is read, and so must not be overwritten."""
        sources: list[object] = []
        for option, value in self:
            if option.file == "read" and value is not None:
                sources += value if option.repeatable else [value]
        return sources


def declared(kind: type[Options]) -> dict[str, Option[Any, Any]]:
    """A command's options by name: its own, and then those of each set in the order of its bases."""
    return kind._declared


def _call(kind: Any, function: Callable[..., Result], leading: int) -> Callable[..., Result]:
    """The function with the signature of `kind` in place of its last parameter."""
    inner = inspect.signature(function)
    subjects = list(inner.parameters.values())[:leading]
    options = [
        parameter.replace(annotation=get_args(parameter.annotation)[0] | None)
        for parameter in inspect.signature(kind).parameters.values()
    ]
    signature = inner.replace(parameters=[*subjects, *options])

    @wraps(function)
    def call(*args: Any, **keywords: Any) -> Result:
        for name in keywords.keys() - signature.parameters.keys():
            known = list(declared(kind))
            raise InputError(f"{function.__name__} takes no option {name!r}. {nearest(name, known)}")
        refuse_after_fork()
        values = signature.bind(*args, **keywords).arguments
        arguments = [values.pop(subject.name) for subject in subjects]
        chosen = kind(**values)
        with quietly(chosen.given.get("quiet", False)):
            return function(*arguments, chosen)

    call.__signature__ = signature  # type: ignore[attr-defined]
    return call


def taking(kind: Callable[P, Kind]) -> Callable[[Callable[[Kind], Result]], Callable[P, Result]]:
    """Gives a function of one `Options` the keywords of its fields."""
    return lambda function: _call(kind, function, leading=0)


class OfModel(Protocol[Subject_contra, P, Result_co]):
    """A function of a model and options, or the method of a model."""

    def __call__(self, model: Subject_contra, *args: P.args, **kwargs: P.kwargs) -> Result_co: ...

    @overload
    def __get__(self, model: None, owner: type, /) -> Self: ...

    @overload
    def __get__(self, model: Subject_contra, owner: type, /) -> Callable[P, Result_co]: ...


def taking_model_and(
    kind: Callable[P, Kind],
) -> Callable[[Callable[[Subject, Kind], Result]], OfModel[Subject, P, Result]]:
    """Likewise for a function whose first parameter is a model."""
    return lambda function: _call(kind, function, leading=1)


class OfTwoModels(Protocol[Subject_contra, P, Result_co]):
    def __call__(
        self, model: Subject_contra, base: Subject_contra, *args: P.args, **kwargs: P.kwargs
    ) -> Result_co: ...


def taking_two_models_and(
    kind: Callable[P, Kind],
) -> Callable[[Callable[[Subject, Subject, Kind], Result]], OfTwoModels[Subject, P, Result]]:
    """Likewise for a function of a model and its base."""
    return lambda function: _call(kind, function, leading=2)
