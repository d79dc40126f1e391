"""`select`: let the responses choose the Q-matrix, the prerequisites and each item's model."""

import logging
import math

import numpy as np
import polars as pl

from gdmkit.base import engine
from gdmkit.base.findings import announce
from gdmkit.commands.calibration import search_options
from gdmkit.commands.scoring import input_records
from gdmkit.commands.selection.candidate import Candidate, Entries, fitted_afresh
from gdmkit.commands.selection.decisions import decisions_table
from gdmkit.commands.selection.given import given_model, locked_entries
from gdmkit.commands.selection.held_out import split_of
from gdmkit.commands.selection.result import BeforeAndAfter, HeldOut, Proposal, SelectionRecord
from gdmkit.commands.selection.search import Brief
from gdmkit.commands.selection.verdict import Verdict, judge
from gdmkit.design.budget import refuse_too_large
from gdmkit.design.description import Description
from gdmkit.io.audit import paths_among
from gdmkit.io.folder import reserved
from gdmkit.io.qmatrix import read_q
from gdmkit.options.calls import call_of
from gdmkit.options.commands import FitOptions
from gdmkit.options.declaration import declared, taking
from gdmkit.options.selecting import SelectOptions
from gdmkit.results.summary import InputRecord

__all__ = ["Proposal", "select"]

log = logging.getLogger("gdmkit")


@taking(SelectOptions)
def select(options: SelectOptions) -> Proposal:
    """Propose a Q-matrix, prerequisites and each item's model, and check the choice on held-out examinees.

    Give `q` to revise a Q-matrix, or `skills`, a number or a range such as "2:6", to find one. It takes the
    input and search options of `fit`. With `out` the result is written; without, see `Proposal.write`.
    """
    call = call_of("select", options)
    call.inputs += paths_among([options.spec])
    with reserved(options.out, call):
        with engine.threads(options.threads), given_model(options) as cohort:
            inputs = input_records(cohort.census, options, q=options.q)
            call.note_hashes(inputs)
            findings = announce(cohort.census.findings)
            description = cohort.compiled.description
            brief = Brief(
                options.parts,
                locked_entries(options.lock, description.columns, description.skill_names),
                range(options.skills[0], options.skills[1] + 1) if options.skills else None,
                options.se_method,
            )
            refuse_too_large(brief.starting_model(description), 0, 0, options.threads)
            log.info("Fitting the given model")
            given = fitted_afresh(cohort, search_options(options))
            verdict = judge(given, brief, split_of(cohort, options.seed))
        record = _record(given, brief, verdict, inputs)
        record.findings = findings
        record.add_findings(verdict.findings)
        proposal = Proposal(
            record,
            _q_table(verdict.proposed, options),
            decisions_table(verdict.decisions),
            _fit_options(verdict.proposed.description, options),
            call,
        )
        if options.out is not None:
            proposal.write(options.out)
    return proposal


def _bic(candidate: Candidate) -> float:
    """As `fit` reports it."""
    penalty = candidate.compiled.free_parameters * math.log(candidate.cohort.census.examinees)
    return penalty - 2 * candidate.estimate.log_likelihood


def _record(given: Candidate, brief: Brief, verdict: Verdict, inputs: list[InputRecord]) -> SelectionRecord:
    proposed = verdict.proposed
    penalties: BeforeAndAfter[float | None] = BeforeAndAfter(before=None, after=None)
    held_out = None
    if prediction := verdict.prediction:
        after = prediction.given if proposed is given else prediction.chosen
        penalties = BeforeAndAfter(before=prediction.given, after=after)
        difference = prediction.chosen - prediction.given
        held_out = HeldOut(examinees=prediction.examinees, difference=difference, se=prediction.se)
    locked: Entries = np.zeros_like(proposed.q) if brief.skills else brief.locked
    return SelectionRecord(
        examinees=given.cohort.census.examinees,
        choose=brief.choose,
        converged=proposed.estimate.converged,
        bic=BeforeAndAfter(before=_bic(given), after=_bic(proposed)),
        parameters=BeforeAndAfter(
            before=given.compiled.free_parameters, after=proposed.compiled.free_parameters
        ),
        log_penalty=penalties,
        held_out=held_out,
        skills=proposed.description.skill_names,
        items=proposed.description.columns,
        q=BeforeAndAfter(
            before=None if brief.skills else given.q.astype(int).tolist(),
            after=proposed.q.astype(int).tolist(),
        ),
        locked=locked.tolist(),
        hierarchy=BeforeAndAfter(before=given.description.hierarchy, after=proposed.description.hierarchy),
        item_models=BeforeAndAfter(
            before=[item.model for item in given.description.items],
            after=[item.model for item in proposed.description.items],
        ),
        inputs=inputs,
    )


def _q_table(proposed: Candidate, options: SelectOptions) -> pl.DataFrame:
    """In the order of the given Q-matrix. An item that nobody answered keeps its row."""
    description = proposed.description
    rows = dict(zip(description.columns, proposed.q.tolist(), strict=True))
    if options.q is not None:
        entries = read_q(options.q, options.skill_columns).entries
        places = proposed.cohort.census.q_rows
        rows = {
            item: rows.get(item, entries[places[item]]) for item in sorted(places, key=places.__getitem__)
        }
    heading = "item name" if "item" in map(str.lower, description.skill_names) else "item"
    columns = np.array(list(rows.values()), np.int64).T
    return pl.DataFrame({heading: list(rows)} | dict(zip(description.skill_names, columns, strict=True)))


def _fit_options(proposed: Description, options: SelectOptions) -> FitOptions:
    """The user's own options, and the keys of their spec that only a fit uses, with the proposed model."""
    of_fit_alone = declared(FitOptions).keys() - declared(SelectOptions).keys()
    passed_on = {name: value for name, value in options.spec_values().items() if name in of_fit_alone}
    stated = FitOptions(**passed_on).given | options.as_options_of(FitOptions).given
    for name in ("q", "spec", "threads", "scheduler"):
        stated.pop(name, None)
    if options.q is None:
        stated.pop("items", None)
    if proposed.model != options.model:
        stated.pop("levels", None)
    stated["model"] = proposed.model
    stated["item_models"] = {item.name: item.model for item in proposed.items if item.model != proposed.model}
    stated["hierarchy"] = [">".join(pair) for pair in proposed.hierarchy]
    return FitOptions().replaced(**stated)
