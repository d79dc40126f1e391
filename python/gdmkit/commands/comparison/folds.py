"""`cross_validate`: the log penalty of examinees whom the fit has not seen."""

import logging
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from gdmkit.base import engine
from gdmkit.base.errors import InputError, catching_panics
from gdmkit.base.findings import Finding, announce, concern, warnings_of
from gdmkit.base.problems import counted
from gdmkit.commands.calibration import calibrate
from gdmkit.commands.fitting import prepared
from gdmkit.commands.scoring import input_records
from gdmkit.data.cohort import Cohort, Sample, recast
from gdmkit.data.unscored import operational
from gdmkit.estimation.checkpoint import Checkpoint
from gdmkit.io.audit import Call, paths_among
from gdmkit.io.folder import replacing, reserved
from gdmkit.io.result_tables import write_tables
from gdmkit.measures.classification import row_weights
from gdmkit.options.calls import call_of
from gdmkit.options.commands import CrossValidateOptions, FitOptions
from gdmkit.options.declaration import taking
from gdmkit.options.values import Place
from gdmkit.results.display import Displayed, Passage
from gdmkit.results.summary import Seconds
from gdmkit.results.text_table import TextTable, number

log = logging.getLogger("gdmkit")

_OWNER = "cross-validate"


@dataclass(frozen=True, repr=False, eq=False)
class CrossValidation(Displayed):
    """`folds` is the file's table; `print` shows a summary."""

    model: str
    folds: pl.DataFrame
    findings: list[Finding]
    _call: Call

    @property
    def warnings(self) -> list[str]:
        return warnings_of(self.findings)

    @property
    def log_penalty(self) -> float:
        """The held-out log-likelihood per examinee. Nearer to 0 is better."""
        return float(self.folds["log_likelihood"].sum()) / float(self.folds["examinees"].sum())

    @property
    def converged(self) -> bool:
        return self.folds["converged"].all()

    def write(self, out: Place) -> None:
        """Put the table into a folder."""
        with replacing(out, self._call) as folder:
            write_tables(self, _OWNER, folder)

    def _passages(self) -> list[Passage]:
        rows = [
            [str(fold), number(size, 0), number(held, 5), number(training, 5), "" if converged else "no"]
            for fold, size, _, held, training, converged in self.folds.rows()
        ]
        heading = f"{self.model}: held-out log penalty {number(self.log_penalty, 5)}, from {len(rows)} folds"
        return [
            Passage([heading], TextTable(["fold", "examinees", "held out", "training", "converged"], rows)),
            Passage(
                ["Nearer to 0 is better. The same responses and --seed give every model the same folds."]
            ),
        ]


@taking(CrossValidateOptions)
def cross_validate(given: CrossValidateOptions) -> CrossValidation:
    """Fit a model without each fold of the examinees in turn, and take the likelihood of that fold.

    It takes the model, input and search options of `fit`. `out` is a folder to write; a spec file's
    own is not used.
    """
    options, folds = given.as_options_of(FitOptions), given.folds
    out, call = given.out, call_of(_OWNER, given)
    call.inputs += paths_among([given.spec])
    with reserved(out, call):
        with catching_panics(), engine.threads(options.threads), prepared(options, Seconds()) as whole:
            cohort = operational(whole)
            call.note_hashes(input_records(cohort.census, options, q=options.q))
            findings = announce(cohort.census.findings)
            table = pl.DataFrame([_fold(cohort, options, fold, folds) for fold in range(folds)])
        if unfinished := len(table.filter(converged=False)):
            findings += announce(
                [
                    concern(
                        "not_converged",
                        f"The fit has not converged in {counted(unfinished, 'fold')}. "
                        "Raise --max-iterations.",
                    )
                ]
            )
        result = CrossValidation(cohort.compiled.description.model, table, findings, call)
        if out is not None:
            result.write(out)
    return result


def _fold(cohort: Cohort, options: FitOptions, fold: int, folds: int) -> dict[str, object]:
    log.info("Fitting without fold %d of %d", fold + 1, folds)
    held, rest = (cohort.changed(_part, options.seed, fold, folds, held) for held in (True, False))
    size, trained = (sum(part.shards.gather(_size)) for part in (held, rest))
    if not (size and trained):
        raise InputError(f"There are too few examinees for {folds} folds. Lower --folds.")
    # From the usual starts: the estimate for all the data would tell the fit of the fold.
    calibration = calibrate(rest, options, Checkpoint())
    fitted = calibration.estimate
    held = recast(held, calibration.cohort.compiled)
    log_likelihood = float(held.patterns().statistics(fitted.parameters)[0])
    return {
        "fold": fold + 1,
        "examinees": size,
        "log_likelihood": log_likelihood,
        "log_penalty": log_likelihood / size,
        "training_log_penalty": fitted.log_likelihood / trained,
        "converged": fitted.converged,
    }


def _part(sample: Sample, seed: int, fold: int, folds: int, held: bool) -> Sample:
    """One fold, or all the others. The examinees of a row with a frequency are dealt out one by one."""
    rng, rows = np.random.default_rng([seed, sample.number]), len(sample.ids)
    counts = np.ones(rows, np.int64) if sample.frequencies is None else sample.frequencies.astype(np.int64)
    if sample.frequencies is None:
        counting = np.flatnonzero((sample.scores.answered() > 0) & (row_weights(sample) > 0))
        inside = np.zeros(rows, np.int64)
        inside[rng.permutation(counting)[fold::folds]] = 1
    else:
        left = counts
        for dealt in range(fold + 1):
            inside = np.asarray(rng.binomial(left, 1 / (folds - dealt)))
            left = left - inside
    return replace(sample, frequencies=(inside if held else counts - inside).astype(float))


def _size(sample: Sample) -> float:
    return float(row_weights(sample) @ (sample.scores.answered() > 0))
