"""`score` refuses responses that are not those of its model's form, and `fit` records what that takes."""

import hashlib
from dataclasses import replace
from functools import reduce
from operator import add
from pathlib import PurePath

import numpy as np

from gdmkit.base.engine import Floats
from gdmkit.base.errors import InputError
from gdmkit.base.findings import Finding, concern, look
from gdmkit.base.problems import SCREENFUL, quoted
from gdmkit.base.words import code, fold
from gdmkit.data.cohort import Cohort, Sample
from gdmkit.design.coding import Coding
from gdmkit.design.description import Description
from gdmkit.design.known_form import KnownForm
from gdmkit.design.rows import KnownOptions
from gdmkit.io.screening import place_of
from gdmkit.measures.misfit import DRIFT, WRONG_FILE, Judge, Misfit, unusual_misfitting
from gdmkit.measures.spot_check import Evidence, spot_check

_ITEMS_SHOWN = 8
_LINES_THAT_TELL = 20


def known_form_of(cohort: Cohort, parameters: Floats, converged: bool) -> KnownForm:
    counts = cohort.counts()
    rates = {}
    for item in cohort.compiled.description.items:
        weights = counts[item.name][: item.categories]
        if weights.any():
            rates[item.name] = round(
                float(np.average(np.linspace(0, 1, item.categories), weights=weights)), 4
            )
    evidence = reduce(add, spot_check(cohort, parameters).values())
    tally = cohort.census.tally
    keys = cohort.compiled.description.coding.every_key
    keyed = [code(option) for key in keys for options in key.values() for option in options]
    return KnownForm(
        converged=converged,
        rates=rates,
        misfitting=unusual_misfitting(evidence),
        record_lengths=sorted({length for record in tally.records for length in record.lengths}),
        trailing_blanks=any(record.trailing_blanks for record in tally.records),
        digest=digest_of(cohort),
        options=KnownOptions.among(tally.chosen, keyed),
    )


def digest_of(cohort: Cohort) -> str:
    """The same for the same responses in any format or order, and under any groups or positive weights."""
    counts = cohort.changed(_unweighted).counts() if cohort.census.coding.frequency else None
    by_item = counts.items() if counts else zip(cohort.census.items, cohort.census.counts, strict=True)
    listed = sorted((fold(item), row.astype(int).tolist()) for item, row in by_item if row.any())
    return hashlib.sha256(str(listed).encode()).hexdigest()[:16]


def _unweighted(sample: Sample) -> Sample:
    return replace(sample, weights=None if sample.weights is None else np.sign(sample.weights))


def expecting(coding: Coding, description: Description, accept_misfit: bool) -> Coding:
    """The coding under which the reader looks out for another form's responses."""
    known = description.calibration
    # Another key may have other codes for the options.
    if known is None or coding.every_key != description.coding.every_key:
        return coding
    rejects = coding.max_rejected > 0 and not accept_misfit
    return coding.model_copy(update={"known_options": known.options, "rejects_unseen": rejects})


def check_form(cohort: Cohort, accept_misfit: bool) -> list[Finding]:
    """Refuse the wrong file, unless told to go on. A slight drift is a finding."""
    description = cohort.compiled.description
    by_file = spot_check(cohort, cohort.compiled.parameters)
    together = Judge(description, reduce(add, by_file.values()))
    faults = [*_other_lengths(cohort), *_other_options(cohort)]
    faults += _faults_of_files(cohort, by_file) or _sentences(together.beyond(WRONG_FILE))
    if faults and not accept_misfit:
        raise InputError(
            "\n".join(
                [
                    "These responses do not fit the model file.",
                    *faults[:SCREENFUL],
                    "Check that the form, the key and the layout are those of the calibration. To score "
                    "them all the same, add --accept-misfit.",
                ]
            )
        )
    drift = together.beyond(DRIFT)
    subjects = [item.name for item in drift.items]
    if faults:
        text = "These responses do not fit the model file, and were scored under --accept-misfit. "
        return [concern("misfit", text + " ".join(faults[:SCREENFUL]), subjects)]
    if drift:
        text = (
            " ".join(_sentences(drift))
            + " That is too slight for a wrong file; `gdmkit diagnose` tells more."
        )
        return [look("slight_drift", text, subjects)]
    return []


def _other_lengths(cohort: Cohort) -> list[str]:
    description = cohort.compiled.description
    known = description.calibration
    if not (known and known.record_lengths) or cohort.census.coding.layouts != description.coding.layouts:
        return []
    faults = []
    for record in cohort.census.tally.records:
        if not record.lengths or set(record.lengths) & set(known.record_lengths):
            continue
        # An editor drops trailing blanks, and a few examinees may all have left the last item blank.
        may_be_trimmed = known.trailing_blanks and record.lines < _LINES_THAT_TELL
        if not (may_be_trimmed and min(record.lengths) < max(known.record_lengths)):
            usual = " or ".join(map(str, known.record_lengths))
            faults.append(
                f"{record.name}: the lines have {max(record.lengths)} characters, and those of the "
                f"calibration had {usual}."
            )
    return faults


def _other_options(cohort: Cohort) -> list[str]:
    tally = cohort.census.tally
    if (fault := tally.first_unseen) is None:
        return []
    others = f" and {tally.unseen - 1:,} more" if tally.unseen > 1 else ""
    return [f"{place_of(fault)}{others}: {fault.reason} --max-rejected sets such rows aside."]


def _faults_of_files(cohort: Cohort, by_file: dict[int, Evidence]) -> list[str]:
    """One wrong file among many right ones would pass in their sum."""
    if len(by_file) == 1:
        return []
    faults = []
    for number, evidence in by_file.items():
        name = PurePath(cohort.census.inputs[number].name).name
        misfit = Judge(cohort.compiled.description, evidence, len(by_file)).beyond(WRONG_FILE)
        faults += [f"{name}: {sentence}" for sentence in _sentences(misfit)]
    return faults


def _sentences(misfit: Misfit) -> list[str]:
    sentences = []
    if misfit.items:
        shown = ", ".join(
            f"{quoted(item.name)} ({item.observed:.0%} of its points, not {item.expected:.0%})"
            for item in misfit.items[:_ITEMS_SHOWN]
        )
        rest = len(misfit.items) - _ITEMS_SHOWN
        more = f" and {rest:,} more" if rest > 0 else ""
        sentences.append(f"Out of line with the other items: {shown}{more}.")
    if misfit.misfitting is not None:
        sentences.append(
            f"Too many rows fit no profile: {misfit.misfitting:.0%}, "
            f"where up to {misfit.usual_misfitting:.0%} is usual."
        )
    return sentences
