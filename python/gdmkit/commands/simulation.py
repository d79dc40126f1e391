"""Responses drawn from a model, written as the model expects to read them."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gdmkit.base import engine
from gdmkit.base.errors import InputError
from gdmkit.base.findings import announce
from gdmkit.base.forks import refuse_after_fork
from gdmkit.base.words import code, entry_for, fold
from gdmkit.design.coding import Coding
from gdmkit.design.compiled import Compiled
from gdmkit.design.description import Item
from gdmkit.io.folder import replacing_file
from gdmkit.io.writing import write_table
from gdmkit.measures.classification import profile_labels
from gdmkit.options.commands import SimulateOptions

_CELLS = 1 << 23
"""Responses in a batch."""


@dataclass(frozen=True, repr=False, eq=False)
class Simulation:
    """Simulated examinees. Each frame is drawn when it is first asked for."""

    _compiled: Compiled
    _examinees: int
    _seed: int

    @cached_property
    def responses(self) -> pl.DataFrame:
        """What `score` and `fit` read."""
        refuse_after_fork()
        return pl.concat(self._response_batches())

    @cached_property
    def truth(self) -> pl.DataFrame:
        """Each examinee's `id`, `group`, `profile`, `class` and `<skill>_level`, or `<skill>` for a trait."""
        refuse_after_fork()
        return pl.concat(self._truth_batches())

    def _people(self) -> Iterator[tuple[pl.Series, NDArray[np.intp], NDArray[np.uint32], int]]:
        """Batches of IDs, groups and profiles, each with a seed for its responses."""
        compiled, rng = self._compiled, np.random.default_rng(self._seed)
        shares = np.array([group.share for group in compiled.description.groups])
        joint = np.cumsum(compiled.priors(compiled.parameters)[:-1] * shares[:, None])
        size = max(_CELLS // len(compiled.slots), 1)
        for start in range(0, self._examinees, size):
            rows = min(size, self._examinees - start)
            groups, profiles = np.divmod(
                np.searchsorted(joint, rng.random(rows) * joint[-1], "right"), compiled.profiles
            )
            ids = pl.int_range(start + 1, start + rows + 1, eager=True).cast(pl.String)
            yield ids, groups, profiles.astype(np.uint32), int(rng.integers(2**63))

    def _response_batches(self) -> Iterator[pl.DataFrame]:
        compiled, description, coding = (
            self._compiled,
            self._compiled.description,
            self._compiled.description.coding,
        )
        columns = {column: at for at, column in enumerate(description.columns)}
        known = description.calibration and description.calibration.options
        codes = [
            _codes_by_form(coding, slot.variant.item, known.codes if known else []) for slot in compiled.slots
        ]
        for ids, groups, profiles, seed in self._people():
            scores = engine.simulate(compiled.engine, compiled.parameters, profiles, seed).reshape(
                len(ids), -1
            )
            for at, slot in enumerate(compiled.slots[len(columns) :], len(columns)):
                members = groups == description.group_names.index(str(slot.variant.group))
                scores[members, columns[slot.column]] = scores[members, at]
            people = {coding.id or "id": ids}
            if coding.group or len(description.groups) > 1:
                people[coding.group or "group"] = pl.Series(description.group_names).gather(groups)
            people |= {
                name: pl.repeat(1, len(ids), eager=True) for name in (coding.weight, coding.frequency) if name
            }
            if coding.psu:  # They are drawn one by one.
                people.setdefault(coding.psu, ids)
            forms = _forms(coding, people, len(ids))
            cells = {
                column: codes[at].gather(forms * compiled.slots[at].variant.item.categories + scores[:, at])
                for column, at in columns.items()
            }
            wide = pl.DataFrame(people | cells)
            yield _long(wide, list(people), coding) if coding.long else wide

    def _truth_batches(self) -> Iterator[pl.DataFrame]:
        description, lattice = self._compiled.description, self._compiled.lattice
        for ids, groups, profiles, _ in self._people():
            columns = {"id": ids, "group": pl.Series(description.group_names).gather(groups)}
            if description.skills and not description.continuous:
                columns["profile"] = profile_labels(lattice, profiles)
            if description.classes > 1:
                columns["class"] = pl.Series(profiles // lattice.size + 1, dtype=pl.Int64)
            for k, skill in enumerate(lattice.names):
                levels = lattice.level(k, profiles).astype(np.int64)
                of_skill = (
                    {skill: lattice.scores[k][levels]}
                    if description.continuous
                    else {f"{skill}_level": levels}
                )
                columns |= {name: pl.Series(values) for name, values in of_skill.items()}
            yield pl.DataFrame(columns)

    def __repr__(self) -> str:
        return f"Simulation of {self._examinees:,} examinees: see .responses and .truth"


def _forms(coding: Coding, people: dict[str, pl.Series], examinees: int) -> NDArray[np.intp]:
    """Each examinee's place among the forms of the key. They take turns, unless the form is the group."""
    if coding.key_form is None:
        return np.zeros(examinees, np.intp)
    names = pl.Series(list(coding.form_keys))
    labels = people.setdefault(coding.key_form, names.gather(np.arange(examinees) % len(names)))
    places = {code(name): place for place, name in enumerate(names)}
    return np.array([places.get(code(label), 0) for label in labels], np.intp)


def _codes_by_form(coding: Coding, item: Item, known: list[str]) -> pl.Series:
    """The codes of its scores on each form in turn. They are blank on a form whose key lacks it."""
    if not coding.form_keys:
        return _codes(coding, item.name, item.categories, known)
    keyed = fold(item.name) in map(fold, coding.keyed_items)
    return pl.concat(
        pl.Series([None] * item.categories, dtype=pl.String)
        if keyed and fold(item.name) not in map(fold, key)
        else _codes(coding.model_copy(update={"key": key}), item.name, item.categories, known)
        for key in coding.form_keys.values()
    )


def _codes(coding: Coding, item: str, categories: int, known: list[str]) -> pl.Series:
    """What a file holds for each score: its code, or an option that the key scores so.

    `known` are the options of the calibration, among which `score` expects a wrong answer."""
    key = entry_for(item, {fold(name): options for name, options in (coding.key or {}).items()})
    if key is None:
        scores = pl.Series(range(coding.lowest_score, coding.lowest_score + categories), dtype=pl.Int64)
        return scores.cast(pl.String) if coding.key else scores
    taken = {code(option) for option in (*key, *coding.missing, *coding.omitted, *coding.not_reached)}
    others = (option for options in (coding.key or {}).values() for option in options)
    wrong = next(
        option for option in (*others, *known, *map(str, range(len(taken) + 1))) if code(option) not in taken
    )
    return pl.Series(
        [next((option for option, score in key.items() if score == x), wrong) for x in range(categories)]
    )


def _long(wide: pl.DataFrame, people: list[str], coding: Coding) -> pl.DataFrame:
    long = wide.with_row_index("\0").unpivot(
        index=["\0", *people], variable_name="item", value_name="response"
    )
    parts = pl.col("item").str.split("|").list
    facets = {name: parts.get(at) for at, name in enumerate(["item", *coding.facets]) if coding.facets}
    long = long.sort("\0", maintain_order=True).drop("\0").with_columns(**facets)
    return long.rename(dict(zip(("item", "response"), coding.long_columns, strict=False)))


def simulate(compiled: Compiled, options: SimulateOptions, model_path: Path | None) -> Simulation:
    if "examinees" not in options.given:
        raise InputError("Say how many examinees to draw.")
    simulation = Simulation(compiled, options.examinees, options.seed)
    if options.out and options.truth and options.out.resolve() == options.truth.resolve():
        raise InputError("--out and --truth name the same file. Give each its own.")
    with ExitStack() as stack:
        tables = ((options.out, simulation._response_batches()), (options.truth, simulation._truth_batches()))
        files = [
            (stack.enter_context(replacing_file(out, [model_path])), rows) for out, rows in tables if out
        ]
        for path, rows in files:
            announce(write_table(rows, path))
    return simulation
