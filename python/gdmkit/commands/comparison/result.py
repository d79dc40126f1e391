"""What `compare` returns, and how it is shown."""

from collections import Counter
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import polars as pl

from gdmkit.base import tables
from gdmkit.base.errors import InputError
from gdmkit.base.findings import Finding, announce, look
from gdmkit.base.problems import counted
from gdmkit.commands.comparison.compared_fit import ComparedFit, by_form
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
    crosstab: pl.DataFrame | None
    """Only of two forms."""
    forms: bool
    findings: list[Finding]
    _fits: list[ComparedFit]

    @property
    def notes(self) -> list[str]:
        return [finding.text for finding in self.findings]

    def plot(self, scale: str = "logit") -> Any:
        """For two results or forms, a matplotlib figure of each skill in one against the same in the other.

        `scale` is `logit`, `probability` or `raw`."""
        if len(self._fits) != 2 and not self.forms:
            raise InputError("The plot is of two results. Compare just two.")
        forms = by_form(self._fits)
        first, second = ([fit.outcome for fit in form] for form in forms)
        plots = import_module("gdmkit.plots")
        return plots.form_against_form(first, second, names=tuple(map(_form_name, forms)), scale=scale)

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
                number(df, 0),
                _p_text(p),
            ]
            for restricted, general, statistic, df, p, _ in self.tests.drop_nulls("p").rows()
        ]
        remarks = [
            f"{'No test' if p is None else 'The test'} of {restricted} against {general}. {reason}"
            for restricted, general, _, _, p, reason in self.tests.drop_nulls("reason").rows()
        ]
        return [
            Passage(
                ["Likelihood-ratio tests"] if rows else [], TextTable(["", "statistic", "df", "p"], rows)
            ),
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
        first, second = by_form(self._fits)
        heading = f"Two forms: {_form_name(first)} and {_form_name(second)}"
        return [Passage([heading], self._agreement()), self._correlations(first, second)]

    def _agreement(self) -> TextTable:
        assert self.crosstab is not None
        several = self.agreement.n_unique(["first", "second"]) > 1
        rows = []
        for first, second, target, _, share, kappa, p in self.agreement.rows():
            cells = self.crosstab.filter(skill=target)
            if "first_result" in cells.columns:
                cells = cells.filter(first_result=first, second_result=second)
            alone = ["", ""]
            if p is not None:
                alone = [number(cells.filter(first=x, second=1 - x)["examinees"].item(), 0) for x in (1, 0)]
            name = f"{target} ({first}, {second})" if several else target
            rows.append([name, number(share), number(kappa), *alone, "" if p is None else _p_text(p)])
        return TextTable(["", "agreement", "κ", "master on first only", "on second only", "McNemar p"], rows)

    def _correlations(self, first: list[ComparedFit], second: list[ComparedFit]) -> Passage:
        values = {row[:4]: row[4] for row in self.correlations.rows()}
        down, across = _measures(first), _measures(second)
        rows = [
            [label, *(number(values[fit, other, skill, its_skill]) for other, its_skill in across.values())]
            for label, (fit, skill) in down.items()
        ]
        heading = f"Correlations of {_form_name(first)} (rows) with {_form_name(second)} (columns)"
        return Passage([heading], TextTable(["", *across], rows))


def _form_name(form: list[ComparedFit]) -> str:
    return ", ".join(fit.name for fit in form)


def _measures(form: list[ComparedFit]) -> dict[str, tuple[str, str]]:
    """The result and the skill of each measure, by a label that names the result only where it must."""
    every = [(fit.name, skill) for fit in form for skill in fit.summary.skills]
    counts = Counter(skill for _, skill in every)
    return {skill if counts[skill] == 1 else f"{skill} ({name})": (name, skill) for name, skill in every}


def _p_text(p: float) -> str:
    return "<0.0001" if p < 1e-4 else number(p, 4)
