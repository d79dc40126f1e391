"""`plan`: the indices that a form would have, from a saved model alone."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gdmkit.base import engine
from gdmkit.base.engine import Floats
from gdmkit.base.errors import InputError
from gdmkit.base.findings import Finding, announce, note, notes_of, warnings_of
from gdmkit.base.problems import counted, listing
from gdmkit.commands.model import ModelLike, as_model
from gdmkit.design.compiled import Compiled
from gdmkit.design.description import Constraints
from gdmkit.design.scales import Scale
from gdmkit.design.scoring import engine_scorer
from gdmkit.design.unscored import without_unscored
from gdmkit.io.audit import Call
from gdmkit.io.folder import replacing, reserved
from gdmkit.io.names import expand_ranges
from gdmkit.io.result_tables import write_tables
from gdmkit.measures import conversion, indices, performance
from gdmkit.measures.classification import Sums
from gdmkit.measures.corrected import gap_findings, with_corrected
from gdmkit.measures.discrimination import by_axis, cdi_table
from gdmkit.measures.index_findings import empty_indices, weak_skills
from gdmkit.options.calls import call_of
from gdmkit.options.commands import PlanOptions
from gdmkit.options.declaration import taking_model_and
from gdmkit.options.model_options import idle_rule_findings, under_rule
from gdmkit.options.values import Place
from gdmkit.results.text import INDICES, LEGEND, index_cells
from gdmkit.results.text_table import TextTable, table_text

_ENTRIES = 1 << 23
"""The most responses in a batch, and the most likelihoods in an enumeration."""
_NOT_GIVEN = 255

Batch = tuple[NDArray[np.uint8], NDArray[np.intp], Floats]
"""Rows of scores, with the group and the weight of each."""


@dataclass(frozen=True, repr=False, eq=False)
class Plan:
    """What a form would give the model's population. The frames are the files' tables."""

    items: list[str]
    indices: pl.DataFrame
    confusion: pl.DataFrame
    cdi: pl.DataFrame
    """For every item of the model, in the form or not."""
    conversion: pl.DataFrame | None
    information: pl.DataFrame | None
    """None unless the model has one continuous trait."""
    findings: list[Finding]
    _scale: Scale | None
    _call: Call

    @property
    def warnings(self) -> list[str]:
        return warnings_of(self.findings)

    def write(self, out: Place) -> None:
        """Put the tables into a folder, all at once."""
        with replacing(out, self._call) as folder:
            announce(write_tables(self, "plan", folder))

    def __repr__(self) -> str:
        rows = [[target, *cells] for target, cells in index_cells(self.indices).items()]
        table = TextTable(["", *INDICES], rows).filled()
        legend = [LEGEND[name] for name in table.header if name in LEGEND]
        heading = f"A form of {counted(len(self.items), 'item')}"
        notes = [f"Note: {text}" for text in notes_of(self.findings)]
        return "\n\n".join(filter(None, [heading, table_text(table), "\n".join(legend), "\n".join(notes)]))


@taking_model_and(PlanOptions)
def plan(model: ModelLike, given: PlanOptions) -> Plan:
    """The indices that a form of these items would have, and each item's cognitive diagnostic index.
    For one trait, also its conversion table and its information curve.

    `items` are names or ranges `first:last`; by default, all that count. The keywords are the options of
    `gdmkit plan`: the rule and the estimator default to the model's, and `out` is a folder to write.
    """
    loaded = as_model(model)
    whole, call = loaded._compiled, call_of("plan", given, model=loaded._path)
    names = operational = without_unscored(whole).description.columns
    if given.items is not None:
        names = expand_ranges(given.items, whole.description.columns, "--items", "the model")
    if not names:
        raise InputError("--items names no item. Name the form's items, or leave it out to take all.")
    with reserved(given.out, call):
        form = _form(whole, set(names), given)
        with engine.threads(given.threads):
            table, sums = _indices(form, given)
        table = with_corrected(table, whole.description.gaps, {})
        cdi = cdi_table(whole).with_columns(in_form=pl.col("item").is_in(names))
        findings = announce(
            [*weak_skills(table), *gap_findings(whole.description.gaps), *empty_indices(table)]
        )
        findings += [
            *idle_rule_findings(given, form.description),
            *conversion.conversion_findings(form.description),
        ]
        if promoted := sorted(set(names).difference(operational), key=names.index):
            text = f"--items names unscored items, which count in this form: {listing(promoted, 20)}."
            findings.append(note("unscored_in_form", text, promoted))
        curves = conversion.conversion_table(form), conversion.information_table(form)
        result = Plan(
            names, table, indices.confusion(form, sums), cdi, *curves, findings, form.description.scale, call
        )
        if given.out is not None:
            result.write(given.out)
    return result


def _form(whole: Compiled, columns: set[str], given: PlanOptions) -> Compiled:
    """The model with these items alone, so that the equivalence classes are the form's."""
    description = whole.description
    kept = {slot.variant.item.name for slot in whole.slots if slot.column in columns}
    ratings = [rating for rating in description.ratings if rating in columns]
    facets = {
        facet: {level: severities[level] for level in (rating.split("|")[at] for rating in ratings)}
        for at, (facet, severities) in enumerate(description.facets.items(), 1)
    }
    changes = {
        "items": [item for item in description.items if item.name in kept],
        "ratings": ratings,
        "facets": facets,
        "constraints": Constraints(),
        "rule": under_rule(description, given).rule,
    }
    return Compiled(description.model_copy(update=changes))


def _indices(form: Compiled, given: PlanOptions) -> tuple[pl.DataFrame, Sums]:
    """Both kinds of index for the model's population. Nobody is sampled, so all error is the simulation's."""
    shares = np.array([group.share for group in form.description.groups])
    population = form.priors(form.parameters)[:-1] * shares[:, None]
    draws = given.cui_draws or indices.default_draws(form, None)
    patterns = prod(slot.variant.design.categories for slot in form.slots if slot.variant.group is None)
    exact = given.cui_draws is None and patterns * len(shares) * max(form.profiles, 32) <= _ENTRIES
    taken = _taken(form)
    scorer = engine_scorer(form, form.parameters)
    sums = Sums()
    sittings = []
    drawn = _drawn(form, population, draws, given.seed)
    for matrix, groups, weights in _every_pattern(form, population, taken) if exact else drawn:
        scores = engine.PackedScores()
        scores.append_dense(np.where(taken[groups], matrix, _NOT_GIVEN))
        responses = engine.Responses(scores, groups.astype(np.uint16), weights, None)
        *_, by_group = scorer.rows(responses, (0, len(groups)))
        for group, of_group in by_group.items():
            sums.add(group, *of_group)
        sittings += responses.sittings().to_list()
    wang = indices.wang(form, sums).with_columns(monte_carlo_se=pl.lit(0.0) if exact else pl.col("se"))
    sums.totals = dict(enumerate(population))
    sampling = engine.Sampling(draws, given.seed, always=given.cui_draws is not None)
    cui, _ = indices.cui(form, form.parameters, engine.Sittings(sittings), sums, sampling)
    if form.description.has_levels:
        sampling = sampling._replace(draws=given.cui_draws or performance.default_draws(form, None))
        cui = pl.concat(
            [cui, performance.cui(form, form.parameters, engine.Sittings(sittings), sums, sampling)]
        )
    return indices.with_intervals(pl.concat([wang, cui]).with_columns(se="monte_carlo_se")), sums


def _taken(form: Compiled) -> NDArray[np.bool_]:
    """Groups × slots: a group takes its own variant of an item in place of the common one."""
    group_items = {(slot.column, slot.variant.group) for slot in form.slots}
    return np.array(
        [
            [
                slot.variant.group == (name if (slot.column, name) in group_items else None)
                for slot in form.slots
            ]
            for name in form.description.group_names
        ]
    )


def _every_pattern(form: Compiled, population: Floats, taken: NDArray[np.bool_]) -> Iterator[Batch]:
    curves = form.curves(form.parameters)
    for group in np.flatnonzero(population.any(axis=1)):
        slots = np.flatnonzero(taken[group])
        joint = population[group].reshape(1, form.description.classes, *form.lattice.shape)
        for at in slots:
            joint = (joint[:, None] * by_axis(form, form.slots[at].variant.design, curves[at])).reshape(
                -1, *joint.shape[1:]
            )
        matrix = np.zeros((len(joint), len(form.slots)), np.uint8)
        matrix[:, slots] = (
            np.indices([curves[at].shape[-1] for at in slots], np.uint8).reshape(len(slots), -1).T
        )
        yield matrix, np.full(len(joint), group), joint.reshape(len(joint), -1).sum(axis=1)


def _drawn(form: Compiled, population: Floats, draws: int, seed: int) -> Iterator[Batch]:
    """A small group gets more than its share of the draws, and they weigh less."""
    rng, size = np.random.default_rng(seed), max(_ENTRIES // max(len(form.slots), 32), 1)
    for group, shares in enumerate(population):
        count = max(round(draws * shares.sum()), min(draws // len(population), 5000), 100)
        for start in range(0, count if shares.any() else 0, size):
            profiles = rng.choice(len(shares), min(size, count - start), p=shares / shares.sum()).astype(
                np.uint32
            )
            scores = engine.simulate(form.engine, form.parameters, profiles, int(rng.integers(2**63)))
            rows = len(profiles)
            yield scores.reshape(rows, -1), np.full(rows, group), np.full(rows, shares.sum() / count)
