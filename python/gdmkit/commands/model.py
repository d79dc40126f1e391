"""A model with all its parameters: fitted, loaded or built from published ones."""

import os
from pathlib import Path
from typing import Protocol, TypeAlias, runtime_checkable

import polars as pl

from gdmkit.base.errors import InputError
from gdmkit.base.forks import refuse_after_fork
from gdmkit.commands import scoring, simulation
from gdmkit.commands.simulation import Simulation
from gdmkit.design.compiled import Compiled
from gdmkit.design.model_file import model_path, read_model, write_model
from gdmkit.io.folder import replacing_file
from gdmkit.options.commands import ScoreOptions, SimulateOptions
from gdmkit.options.declaration import taking_model_and
from gdmkit.options.values import Place
from gdmkit.results.parameter_tables import items_table, profiles_table
from gdmkit.results.scores import Scores
from gdmkit.scorer import Scorer


class Model:
    """All that scoring needs. Get one from `load`, `build` or a fit's `model`."""

    def __init__(self, compiled: Compiled, path: Path | None = None) -> None:
        self._compiled, self._path = compiled, path

    @property
    def items(self) -> pl.DataFrame:
        """The item parameters, as in items.csv but without standard errors."""
        refuse_after_fork()
        return items_table(self._compiled, self._compiled.parameters, None).drop("se")

    @property
    def profiles(self) -> pl.DataFrame:
        """Each group's distribution of profiles, as in profiles.csv but without standard errors."""
        refuse_after_fork()
        return profiles_table(self._compiled, self._compiled.parameters)

    @taking_model_and(ScoreOptions)
    def score(self, options: ScoreOptions) -> Scores:
        """Classify new examinees. The keywords are the options of `gdmkit score`; `out` writes a folder."""
        return scoring.score(self._compiled, options, self._path)

    @taking_model_and(SimulateOptions)
    def simulate(self, options: SimulateOptions) -> Simulation:
        """Draw examinees and their responses to every item. `out` and `truth` name files to write."""
        return simulation.simulate(self._compiled, options, self._path)

    def scorer(self) -> Scorer:
        """The model made ready to score one examinee at a time."""
        return Scorer(self._compiled)

    def save(self, path: Place) -> None:
        """Write the model file."""
        with replacing_file(path) as new:
            write_model(self._compiled.description, new)

    def __repr__(self) -> str:
        description = self._compiled.description
        return f"Model({description.model}, {len(description.items)} items, skills {description.skill_names})"


@runtime_checkable
class Fitted(Protocol):
    @property
    def model(self) -> Model: ...


ModelLike: TypeAlias = Model | Fitted | Place


def load(path: Place) -> Model:
    """Read a model file, or the one in a fit's folder. Loading runs no code."""
    return Model(read_model(path), model_path(path))


def as_model(model: ModelLike) -> Model:
    model = model.model if isinstance(model, Fitted) else model
    if not isinstance(model, Model | str | os.PathLike):
        raise InputError(
            f"A model is a gdmkit.Model, a Fit or the path of a model.json, not a {type(model).__name__}."
        )
    return model if isinstance(model, Model) else load(model)


@taking_model_and(ScoreOptions)
def score(model: ModelLike, options: ScoreOptions) -> Scores:
    """Classify new examinees with a frozen model; see `Model.score`."""
    model = as_model(model)
    return scoring.score(model._compiled, options, model._path)


@taking_model_and(SimulateOptions)
def simulate(model: ModelLike, options: SimulateOptions) -> Simulation:
    """Draw examinees from a model; see `Model.simulate`."""
    model = as_model(model)
    return simulation.simulate(model._compiled, options, model._path)
