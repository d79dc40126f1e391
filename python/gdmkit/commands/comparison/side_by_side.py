"""`compare`: fits of the same data, or two forms that the same examinees took."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from itertools import combinations
from typing import Any

import polars as pl

from gdmkit.base import tables
from gdmkit.base.errors import InputError, catching_panics
from gdmkit.base.findings import Finding, announce, concern, look, note
from gdmkit.base.problems import counted, listing
from gdmkit.commands.comparison.agreement import Pair
from gdmkit.commands.comparison.compared_fit import ComparedFit, compared_fits, difference, look_like_forms
from gdmkit.commands.comparison.nesting import likelihood_ratio
from gdmkit.commands.reporting.outcome import Result
from gdmkit.io.audit import Call, paths_among
from gdmkit.io.folder import replacing
from gdmkit.io.result_tables import write_tables
from gdmkit.options.values import Place
from gdmkit.results.display import Displayed, Passage
from gdmkit.results.text_table import TextTable, number


@dataclass(frozen=True, repr=False, eq=False)
class Comparison(Displayed):
    """The frames are the files' tables; `print` shows a summary. Two forms have no `models` or `tests`."""

    models: pl.DataFrame
    tests: pl.DataFrame
    agreement: pl.DataFrame
    correlations: pl.DataFrame
    forms: bool
    findings: list[Finding]
    _fits: list[ComparedFit]

    @property
    def notes(self) -> list[str]:
        return [finding.text for finding in self.findings]

    def plot(self) -> Any:
        """For two results, a matplotlib figure of each skill in one against the same skill in the other."""
        if len(self._fits) != 2:
            raise InputError("The plot is of two results. Compare just two.")
        first, second = self._fits
        plots = import_module("gdmkit.plots")
        return plots.form_against_form(first.result, second.result, names=(first.name, second.name))

    def _call(self) -> Call:
        """Its inputs are each folder's summary and examinees: other commands may add to the folders."""
        folders = [fit.outcome.folder for fit in self._fits if fit.outcome.folder]
        read = (
            path
            for folder in folders
            for name in ("summary.json", "examinees*")
            for path in folder.glob(name)
        )
        return Call("compare", paths_among(read))

    def write(self, out: Place) -> None:
        """Put the tables, and for two forms the plot, into a folder."""
        of_fits = (tables.MODELS, tables.LIKELIHOOD_RATIO)
        with replacing(out, self._call()) as folder:
            announce(write_tables(self, "compare", folder, but=of_fits if self.forms else ()))
            if self.forms:
                try:
                    plots = import_module("gdmkit.plots")
                except InputError as error:
                    announce([look("no_plot", f"The plot is left out. {error}")])
                else:
                    plots.save(self.plot(), folder / tables.FORMS.name)

    def _passages(self) -> list[Passage]:
        notes = Passage([f"Note: {text}" for text in self.notes])
        if self.forms:
            return [*self._forms(), notes]
        return [self._models(), *self._tests(), self._kappas(), notes]

    def _models(self) -> Passage:
        rows = [
            [
                row["name"],
                row["model"],
                f"{row['parameters']:,}",
                *(number(row[figure], 1) for figure in ("deviance", "aic", "bic")),
                number(row["log_penalty"], 5),
            ]
            for row in self.models.to_dicts()
        ]
        aic, bic = (self.models.sort(figure, maintain_order=True)["name"][0] for figure in ("aic", "bic"))
        heading = f"{len(rows)} fits of {counted(self.models['examinees'][0], 'examinee')}. "
        heading += (
            f"AIC and BIC prefer {aic}." if aic == bic else f"AIC prefers {aic}, and BIC prefers {bic}."
        )
        return Passage(
            [heading], TextTable(["", "model", "parameters", "deviance", "AIC", "BIC", "log penalty"], rows)
        )

    def _tests(self) -> list[Passage]:
        rows = [
            [
                f"{restricted} in {general}",
                number(statistic, 1),
                str(df),
                "<0.0001" if p < 1e-4 else number(p, 4),
            ]
            for restricted, general, statistic, df, p, _ in self.tests.drop_nulls("p").rows()
        ]
        remarks = [
            f"{'No test' if p is None else 'The test'} of {restricted} against {general}. {reason}"
            for restricted, general, _, _, p, reason in self.tests.drop_nulls("reason").rows()
        ]
        return [
            Passage(["Likelihood-ratio tests"] if rows else [], TextTable(["", "χ²", "df", "p"], rows)),
            Passage(remarks),
        ]

    def _kappas(self) -> Passage:
        targets = self.agreement["target"].unique(maintain_order=True).to_list()
        rows = []
        for (first, second), table in self.agreement.group_by("first", "second", maintain_order=True):
            kappas = dict(table.select("target", "kappa").rows())
            rows.append([f"{first} and {second}", *(number(kappas.get(target)) for target in targets)])
        return Passage(
            ["Agreement of the classifications (Cohen's κ)"] if rows else [], TextTable(["", *targets], rows)
        )

    def _forms(self) -> list[Passage]:
        first, second = self._fits
        agreement = [
            [target, number(share), number(kappa)]
            for target, share, kappa in self.agreement.select("target", "agreement", "kappa").rows()
        ]
        correlations = [
            [skill, *map(number, self.correlations.filter(first_skill=skill)["correlation"])]
            for skill in first.summary.skills
        ]
        return [
            Passage(
                [f"Two forms: {first.name} and {second.name}"], TextTable(["", "agreement", "κ"], agreement)
            ),
            Passage(
                [f"Correlations of {first.name} (rows) with {second.name} (columns)"],
                TextTable(["", *second.summary.skills], correlations),
            ),
        ]


def compare(
    *results: Result, names: Sequence[str] | None = None, forms: bool = False, out: Place | None = None
) -> Comparison:
    """Put fits of the same data side by side, or say how far two forms agree on the IDs that took both.

    A result is a `Fit`, `Scores` or the folder of one. Two with mostly different items are taken as forms;
    `forms` says so of any two, such as a retest. `names` label them, and `out` is a folder to write.
    """
    given = results[0] if len(results) == 1 and isinstance(results[0], list | tuple) else results
    if len(given) < 2 or (forms and len(given) > 2):
        raise InputError(f"Name two{'' if forms else ' or more'} results to compare, not {len(given)}.")
    with catching_panics():
        first, *others = every = compared_fits(given, names)
        if forms or (len(others) == 1 and look_like_forms(first, others[0])):
            comparison = _of_forms(first, others[0])
        else:
            comparison = _of_fits(every)
        if out is not None:
            comparison.write(out)
    return comparison


def _comparison(every: list[ComparedFit], forms: bool, findings: list[Finding]) -> Comparison:
    """Two forms take the first's weights."""
    weighed_by = None
    if every[0].outcome.weighted:
        weighed_by = next((fit for fit in (every[:1] if forms else every) if fit.rows_read is not None), None)
    if every[0].outcome.weighted and weighed_by is None:
        findings.append(
            note(
                "weights_not_at_hand",
                "The responses of the run are not at hand, and with them the weights or frequencies, "
                "so in the agreement and the correlations each row counts once.",
            )
        )
    agreement, correlations = [], []
    for first, second in combinations(every, 2):
        pair = Pair(first, second, weighed_by, by_id=forms)
        if forms:
            findings.insert(0, note("paired", _pairing(first, second, len(pair))))
        agreement += pair.agreement()
        correlations += pair.correlations()
    if any(row.kappa is None for row in agreement):
        findings.append(
            note(
                "empty_agreement",
                "κ is empty where both put everybody in one category, or nobody is classified by both.",
            )
        )
    if any(row.correlation is None for row in correlations):
        findings.append(
            note("empty_agreement", "A correlation is empty where a skill has one value for everybody.")
        )
    fits = [] if forms else every
    figures = list(tables.MODELS.columns)[1:]
    models = [(fit.name, *(getattr(fit.summary, figure) for figure in figures)) for fit in fits]
    tests = [likelihood_ratio(*pair) for pair in combinations(fits, 2)]
    return Comparison(
        pl.DataFrame(models, tables.MODELS.schema, orient="row"),
        pl.DataFrame(tests, tables.LIKELIHOOD_RATIO.schema, orient="row"),
        pl.DataFrame(agreement, tables.AGREEMENT.schema, orient="row"),
        pl.DataFrame(correlations, tables.CORRELATIONS.schema, orient="row"),
        forms,
        findings,
        every,
    )


def _of_fits(every: list[ComparedFit]) -> Comparison:
    first = every[0]
    findings = []
    for other in every[1:]:
        if reason := difference(first, other):
            raise InputError(
                f"{first.name!r} and {other.name!r} are not fits of the same data: {reason}. Fit both to the "
                "same responses; or, if the same IDs took two forms or one form twice, add --forms."
            )
    if unfinished := [fit.name for fit in every if not fit.summary.converged]:
        findings.append(
            concern(
                "not_converged",
                f"These fits have not converged, so their figures may improve: {listing(unfinished)}.",
            )
        )
    if first.summary.settings.get("weight"):
        findings.append(
            note(
                "weighted_criteria",
                "Under sampling weights, AIC and BIC are only a guide. See `gdmkit cross-validate`.",
            )
        )
    return _comparison(every, forms=False, findings=findings)


def _of_forms(first: ComparedFit, second: ComparedFit) -> Comparison:
    if set(first.summary.skills).isdisjoint(second.summary.skills):
        raise InputError(
            f"{first.name!r} and {second.name!r} have no skill of the same name, so they are not two forms "
            "of a test. Name the skills alike in both Q-matrices."
        )
    if (first.numbered or second.numbered) and first.hashes != second.hashes:
        raise InputError(
            f"{(first if first.numbered else second).name!r} has no ID column, and the rows of two files "
            "need not be the same examinees. Run both again with --id."
        )
    findings = []
    if common := len(first.columns.keys() & second.columns.keys()):
        findings.append(
            note(
                "shared_items",
                f"The forms share {counted(common, 'item')}; a response that counts in both adds agreement.",
            )
        )
    return _comparison([first, second], forms=True, findings=findings)


def _pairing(first: ComparedFit, second: ComparedFit, pairs: int) -> str:
    if not pairs:
        raise InputError(
            f"{first.name!r} and {second.name!r} are not fits of the same data, and no ID has responses in "
            "both. For two forms, give both the same --id column."
        )
    rows = first.summary.rows, second.summary.rows
    text = f"{counted(pairs, 'ID')} took both forms, of {rows[0]:,} and {rows[1]:,} rows."
    if pairs < max(rows):
        text += " The others took one form, or have a repeated or blank ID, no responses or no weight."
    return text
