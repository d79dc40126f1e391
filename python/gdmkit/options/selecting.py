"""The options of `select`. See docs/selecting.md."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Literal

from gdmkit.base.errors import InputError
from gdmkit.options.commands import CalibrationOptions, FitOptions, Out, SpecOption
from gdmkit.options.declaration import Option, Options, declared
from gdmkit.options.estimating import ErrorMethodOption
from gdmkit.options.modelling import ConstraintOptions, MeaningOptions
from gdmkit.options.running import ClusterOption, RunOptions
from gdmkit.options.values import Names, comma_separated, folded

if TYPE_CHECKING:
    from gdmkit.design.description import ModelName

_TAKEN = (
    *("q", "skill_columns", "model", "item_models", "levels", "hierarchy"),
    *("structure", "reference_group", "monotone", "prior", "equivalent_groups"),
)
REFUSED = [
    name
    for name, option in declared(FitOptions).items()
    if option.heading in (MeaningOptions.heading, ConstraintOptions.heading) and name not in _TAKEN
]
"""The options of a model under which `select` cannot search. A new one is refused until it is taken."""


def _parts(value: object) -> object:
    names = comma_separated(value)
    return [name.lower() for name in names] if isinstance(names, list) else names


def _first_and_last(value: Any) -> object:
    try:
        if isinstance(value, str):
            counts = [int(count) for count in value.split(":", 1)]
        else:
            counts = list(value) if isinstance(value, Iterable) else [value]
        return min(counts), max(counts)
    except (TypeError, ValueError):
        raise ValueError(f"{value!r} is neither a number such as 4 nor a range such as 2:6") from None


class ChoiceOptions(Options):
    heading = "What to choose"

    choose: Option[Names, list[Literal["q", "hierarchy", "models"]]] = Option(
        "PARTS", "Any of q,hierarchy,models (default: all three).", default=[], parse=_parts, repeatable=True
    )
    lock: Option[Names, list[str]] = Option(
        "ENTRIES",
        "Entries of Q that stay: ITEM:SKILL, or all those of an item, a range of items or a skill.",
        default=[],
        parse=comma_separated,
        repeatable=True,
    )
    skills: Option[int | str | Iterable[int], tuple[int, int] | None] = Option(
        "N", "In place of --q: find a Q-matrix with this many skills, or a range 2:6.", parse=_first_and_last
    )


class _FitAndChoiceKeys(FitOptions, ChoiceOptions):
    pass


class SelectOptions(
    SpecOption, ChoiceOptions, CalibrationOptions, ErrorMethodOption, RunOptions, ClusterOption
):
    out: Out = Option("DIR", "The folder to write.", required=True, in_spec=False, file="written")
    model: Option[str, "ModelName | None"] = Option(
        "NAME", "The given model: gdina (default), lcdm, dina, dino, acdm, llm, rrum or gdm.", parse=folded
    )

    @property
    def parts(self) -> list[str]:
        """What is to be chosen."""
        return [part for part in ("q", "hierarchy", "models") if part in self.choose or not self.choose]

    def spec_values(self) -> dict[str, Any]:
        """Every key of the spec, also those that only a fit uses."""
        from gdmkit.options.spec import read_spec

        return read_spec(self.spec, _FitAndChoiceKeys) if self.spec else {}

    def _spec_keys(self) -> type[Options]:
        return _FitAndChoiceKeys

    def _vet(self) -> None:
        if self.covariate:
            raise InputError("select cannot take --covariate. Select without it, and then add it to the fit.")
        super()._vet()
        in_spec = {name: value for name, value in self.spec_values().items() if name not in self.taken_back}
        stated = in_spec | self.given
        idle: dict[str, object] = {"classes": 1, "projection": "product"}
        idle |= {"keep_drifted": False, "keep_bank": False}
        for name in REFUSED:
            if stated.get(name) not in (None, [], {}, idle.get(name)):
                option = declared(FitOptions)[name]
                label = option.usual_flag if option.flag else f"`{name}`"
                raise InputError(f"select cannot search under {label}. Leave it out, and add it to the fit.")
        if self.skills is None:
            if self.q is None:
                raise InputError(
                    "Give the Q-matrix with --q or, to find one, the number of skills with --skills."
                )
            if self.lock and "q" not in self.parts:
                raise InputError("--lock holds entries of Q, but --choose leaves Q alone. Leave it out.")
            return
        if self.skills[0] < 1:
            raise InputError("--skills: a Q-matrix has at least one skill.")
        for name in ("q", "skill_columns", "lock", "hierarchy", "levels", "equivalent_groups"):
            if name in self.given and (name == "q" or self.given[name]):
                raise InputError(
                    f"--skills finds unnamed skills, so `{name}` cannot apply. Keep one of them."
                )
        if "q" not in self.parts:
            raise InputError("--skills chooses a Q-matrix. Add q to --choose.")
