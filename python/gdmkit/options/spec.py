"""The options of the commands. Their names are the keywords in Python and the keys of a spec file."""

import os
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from io import IOBase
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import numpy as np
import tomli_w
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field
from pydantic_core import to_jsonable_python

from gdmkit.base.errors import InputError
from gdmkit.base.problems import printable
from gdmkit.base.records import Record, validated
from gdmkit.design.coding import Coding
from gdmkit.design.description import (
    PROFILES,
    Cutoff,
    Fixed,
    Freed,
    Levels,
    ModelName,
    Number,
    Projection,
    RuleName,
    Selector,
    Structure,
)

R = TypeVar("R", bound=BaseModel)
_PATHS = ("responses", "q", "out", "anchor", "layout", "key")
_CODES = ("missing", "omitted", "not_reached")


def _listed(value: object) -> list[Any]:
    if isinstance(value, list | tuple | Iterator) and not isinstance(value, IOBase):
        return list(value)
    return [value]


def _folded(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def _scores(value: object) -> object:
    if isinstance(value, np.ndarray):
        return value.tolist()
    if not isinstance(value, str):
        return value
    try:
        if ":" not in value:
            return [float(score) for score in value.split(",")]
        first, last, count = value.split(":")
        with np.errstate(all="ignore"):  # Scores that are not finite are refused by name.
            return np.linspace(float(first), float(last), min(int(count), PROFILES + 1)).round(12).tolist()
    except ValueError:
        raise ValueError(f"{value!r} is neither a list such as -1,1 nor a range such as -4:4:41") from None


def _levels(value: object) -> object:
    by_skill = value if isinstance(value, Mapping) else {"*": value}
    return {skill: _scores(scores) for skill, scores in by_skill.items()}


def _cutoffs(value: object) -> object:
    if isinstance(value, Mapping):
        return value
    entries = (str(entry).rpartition("=") for entry in (value if isinstance(value, list) else [value]))
    return {skill.strip() or "*": cutoff for skill, _, cutoff in entries}


def _freed(value: object) -> object:
    entries = value if isinstance(value, list | tuple) else [value]
    return [{"items": [entry]} if isinstance(entry, str) else entry for entry in entries]


def _names(value: object) -> object:
    if isinstance(value, Mapping):
        return value
    entries = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    return [name.strip() for entry in entries for name in str(entry).split(",") if name.strip()]


def _refits(count: int) -> int:
    if count == 1:
        raise ValueError("one refit shows no spread; ask for 200 or so")
    return count


Listed, Folded = BeforeValidator(_listed), BeforeValidator(_folded)
Model = Annotated[ModelName, Folded]
Count = Annotated[int, Field(ge=1, le=10**9)]


class InputOptions(Record):
    """How responses are read. What is not given comes from the saved model, if there is one."""

    model_config = ConfigDict(defer_build=True)

    responses: Annotated[list[Any], Listed] = []
    id: str | None = None
    group: str | None = None
    weight: str | None = None
    frequency: str | None = None
    missing: Annotated[list[str], Listed] = []
    layout: Annotated[list[Any], Listed] = []
    key: Any = None
    lowest_score: int = 0
    highest_scores: dict[str, int] = {}
    long: bool = False
    facet: Annotated[list[str], Listed] = []
    omitted: Annotated[list[str], Listed] = []
    omitted_as: Annotated[Literal["wrong", "missing"], Folded] = "wrong"
    not_reached: Annotated[list[str], Listed] = []
    not_reached_as: Annotated[Literal["wrong", "missing"], Folded] = "missing"
    trailing_not_reached: bool = False
    out: Path | None = None
    seed: int = Field(default=1, ge=0, lt=2**63)
    threads: int | None = Field(default=None, ge=1, le=1024)

    def coding(self, recorded: Coding | None = None) -> Coding:
        # Not at the top: a spec's `threads` must be known before polars is loaded.
        from gdmkit.io.key import read_key
        from gdmkit.io.layout import read_layout

        given = {name: getattr(self, name) for name in self.model_fields_set}
        values = {name: value for name, value in given.items() if name in Coding.model_fields}
        # An empty name takes back what the model recorded.
        values |= {name: None for name, value in values.items() if isinstance(value, str) and not value}
        if "facet" in given:
            values["facets"] = self.facet
        if values.get("key") is not None:
            values["key"] = read_key(self.key)
        if "layout" in given:
            values["layouts"] = [read_layout(layout) for layout in self.layout if not is_empty(layout)]
        return validated(Coding, dict(recorded or {}) | values)

    def inputs(self) -> list[object]:
        """Everything that is read, and so must not be overwritten."""
        others = (getattr(self, name, None) for name in ("q", "key", "anchor"))
        return [*self.responses, *self.layout, *(source for source in others if source is not None)]


class ScoreOptions(InputOptions):
    items: Annotated[list[str], BeforeValidator(_names)] = []
    rule: Annotated[RuleName, Folded] | None = None
    cutoff: Annotated[dict[str, Cutoff], BeforeValidator(_cutoffs)] = {}
    indifference: float | None = Field(default=None, ge=0, lt=0.5)
    cui: bool = True
    cui_draws: int | None = Field(default=None, ge=100, le=10**8)
    format: Annotated[Literal["csv", "parquet"], Folded] = "csv"
    scheduler: Any = None


class Spec(ScoreOptions):
    """Everything that `fit` can do. See docs/spec.md."""

    q: Any = None
    model: Model | None = None
    item_models: dict[str, Model] = {}
    designs: dict[str, Any] = {}
    levels: Annotated[dict[str, Levels], BeforeValidator(_levels)] = {}
    projection: Annotated[Projection, Folded] | None = None
    structure: Annotated[Structure, Folded] | None = None
    hierarchy: Annotated[list[str], Listed] = []
    classes: int | None = Field(default=None, ge=1, le=1000)
    monotone: bool = False
    fixed: Annotated[list[Fixed], Listed] = []
    equal: Annotated[list[Selector], Listed] = []
    free: Annotated[list[Freed], BeforeValidator(_freed)] = []
    mean_slope: Number | None = None
    mean_intercept: Number | None = None
    prior: float = Field(default=0.0, ge=0, le=1e6)
    anchor: Any = None
    reference_group: str | None = None
    starts: int | None = Field(default=None, ge=1, le=10_000)
    tolerance: float = Field(default=1e-4, gt=0, lt=1)
    max_iterations: Count = 2000
    se: bool = True
    bootstrap: Annotated[int, AfterValidator(_refits)] = Field(default=0, ge=0, le=100_000)
    resume: bool = False


def is_empty(source: object) -> bool:
    """Whether an option was given as `''`, which takes back what a spec or a model says."""
    return isinstance(source, str) and not source


def options(kind: type[R], given: Mapping[str, Any]) -> R:
    """Options from keywords, of which None means not given."""
    return validated(kind, {name: value for name, value in given.items() if value is not None})


def resolve(path: str | os.PathLike[str] | None, given: Mapping[str, Any]) -> Spec:
    """The options of a fit: those of the spec file, if any, overridden by those given."""
    given = {name: value for name, value in given.items() if value is not None}
    values = (_read(Path(path)) if path is not None else {}) | given
    return validated(
        Spec, {name: value for name, value in values.items() if not is_empty(value) or name in _CODES}
    )


def _read(path: Path) -> dict[str, Any]:
    try:
        table = tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read the spec {path}: {error.strerror}. Check --spec.") from error
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8, as TOML must be. Save it as UTF-8.") from error
    except (ValueError, RecursionError) as error:
        hint = "Quote text, and write a path with / or in single quotes."
        raise InputError(f"{path} is not valid TOML: {error}. {hint}") from error
    values = {key.lower().replace("-", "_"): value for key, value in table.items()}
    if len(values) < len(table):
        raise InputError(f"{path} gives a key twice, in two spellings. Keep one.")
    for key in values.keys() & _PATHS:
        names = (
            values[key] if key in ("responses", "layout") and isinstance(values[key], list) else [values[key]]
        )
        if not all(isinstance(name, str) and "\0" not in name for name in names):
            raise InputError(f"{path}: {key}: write the name of a file, in quotes.")
        paths = [name and path.parent / os.path.expanduser(name) for name in names]  # noqa: PTH111
        values[key] = paths if key in ("responses", "layout") else paths[0]
    validated(Spec, values, str(path))
    return values


def settings(spec: InputOptions) -> dict[str, Any]:
    """The options as plain values, with absolute paths. A table or model that is in no file is None."""
    plain: dict[str, Any] = {}
    for name, value in spec:
        if name in _PATHS:
            sources = [source for source in _listed(value) if source is not None and not is_empty(source)]
            if not all(isinstance(source, str | os.PathLike) for source in sources):
                plain[name] = None
            elif paths := [printable(os.path.realpath(os.path.expanduser(source))) for source in sources]:  # noqa: PTH111
                plain[name] = paths if isinstance(value, list) else paths[0]
        elif value is not None and (name != "scheduler" or isinstance(value, str)):
            plain[name] = to_jsonable_python(value)
    return plain


def to_toml(resolved: Mapping[str, Any]) -> str:
    """A spec file that repeats a fit into the folder that it lies in."""
    unsaved = ", ".join(name for name, value in resolved.items() if value is None)
    head = f"# Given from Python and in no file, so give these again: {unsaved}\n" * bool(unsaved)
    kept = {
        name: value for name, value in resolved.items() if value not in (None, [], {}) and name != "resume"
    }
    return head + tomli_w.dumps(kept | {"out": "."})
