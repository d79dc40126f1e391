"""What `diagnose` returns, and how it reaches a folder."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from html import escape
from typing import Literal

import numpy as np
import polars as pl
from pydantic import BaseModel

from gdmkit.base import engine
from gdmkit.base.findings import with_codes
from gdmkit.base.forks import refuse_after_fork
from gdmkit.base.gate import enforce
from gdmkit.base.problems import counted, listing, printable
from gdmkit.base.tables import MODEL_FIT, PERSON_FIT
from gdmkit.commands.diagnostics.items import LARGE_RMSD
from gdmkit.commands.diagnostics.persons import PersonFit
from gdmkit.commands.diagnostics.verdicts import verdicts
from gdmkit.design.description import ALL
from gdmkit.io.audit import Call
from gdmkit.io.folder import replacing, reserved
from gdmkit.io.result_tables import write_batches, write_tables
from gdmkit.results.record import RunRecord
from gdmkit.results.summary import InputRecord


class IrtFit(BaseModel):
    model: str
    log_likelihood: float
    parameters: int
    bic: float
    converged: bool


class Measure(BaseModel):
    name: str
    scale: Literal["logit", "mean"]
    bin_width: float


class ModelFit(RunRecord):
    """What model_fit.json holds. For a figure that is None, see `reasons`."""

    model: str
    examinees: int
    groups: dict[str, int]
    sparse: bool
    alpha: float
    min_effect: float
    pvaf: float
    large_rmsd: float = LARGE_RMSD
    log_likelihood: float
    parameters: int
    bic: float
    srmsr: float | None = None
    srmsr_by_chance: float | None = None
    pairs: int | None = None
    pairs_flagged: int | None = None
    m2: float | None = None
    df: int | None = None
    p: float | None = None
    margins: int | None = None
    rmsea2: float | None = None
    rmsea2_lower: float | None = None
    rmsea2_upper: float | None = None
    persons_tested: int = 0
    persons_flagged: int = 0
    irt: IrtFit | None = None
    ability: str | None = None
    measures: list[Measure] = []
    reasons: dict[str, str] = {}
    inputs: list[InputRecord]


@dataclass(frozen=True, repr=False, eq=False)
class Diagnostics:
    """The frames are the files' tables, or None if the file is not written. `print` shows the findings."""

    model_fit: ModelFit
    item_fit: pl.DataFrame
    item_cells: pl.DataFrame
    item_splits: pl.DataFrame
    item_pairs: pl.DataFrame
    q_validation: pl.DataFrame
    q_suggested: pl.DataFrame | None
    dif: pl.DataFrame | None
    drift: pl.DataFrame
    skill_correlations: pl.DataFrame
    skill_bins: pl.DataFrame
    _persons: PersonFit
    _call: Call
    _threads: int | None

    @cached_property
    def person_fit(self) -> pl.DataFrame:
        """A row for each input row. It is computed when first asked for."""
        refuse_after_fork()
        with engine.threads(self._threads):
            return pl.concat(self._persons.batches())

    def write(self, out: str | os.PathLike[str]) -> None:
        """Put the files into a folder, all at once. Those of a fit stay."""
        self._write(out, fail_on=None)

    def _write(self, out: str | os.PathLike[str], fail_on: str | None) -> None:
        with engine.threads(self._threads), reserved(out, self._call), replacing(out, self._call) as folder:
            findings = write_batches(PERSON_FIT, self._counting_persons(), folder / PERSON_FIT.name)
            findings += write_tables(self, "diagnose", folder)
            self.model_fit.add_findings(findings)
            enforce(fail_on, self.model_fit.findings)
            self.model_fit.write(folder / MODEL_FIT.name)

    def _counting_persons(self) -> Iterable[pl.DataFrame]:
        """The rows of person_fit.csv. After the last, the record has their counts, and all the verdicts."""
        frequencies = self._persons.sample.frequencies
        first = 0
        counts = np.zeros(2)
        for batch in self._persons.batches():
            marks = batch.select(pl.col("p").is_not_null(), "flagged").to_numpy().T
            if frequencies is not None:
                marks = marks * frequencies[first : first + len(batch)]
            counts += marks.sum(axis=1)
            first += len(batch)
            yield batch
        self.model_fit.persons_tested, self.model_fit.persons_flagged = map(round, counts.tolist())
        self.model_fit.add_findings(verdicts(self.model_fit, lambda file: getattr(self, file.stem)))

    def _lines(self) -> list[tuple[str, str]]:
        fit = self.model_fit
        reasons = fit.reasons
        share = fit.persons_flagged / fit.persons_tested
        changes = f"changes suggested for {_items(self.q_validation, 'changed')}"
        lines = [
            ("M2", reasons.get("m2") or _m2_text(fit)),
            ("SRMSR", reasons.get("srmsr") or _srmsr_text(fit, self.item_pairs)),
            ("Item fit", _item_fit_text(fit, self.item_fit)),
            ("Person fit", f"{fit.persons_flagged:,} flagged ({share:.1%}; chance gives {fit.alpha:.1%})"),
            ("Q-matrix", reasons.get("q_validation") or changes),
        ]
        if self.dif is not None:
            lines.append(("DIF", reasons.get("dif") or _items(self.dif)))
        lines.append(("Drift", reasons.get("drift") or _items(self.drift)))
        lines.append(("One ability", _irt_text(fit, fit.irt) if fit.irt else reasons["irt"]))
        return [(name, printable(text)) for name, text in lines]

    def _heading(self) -> str:
        return f"Diagnostics of {self.model_fit.model} on {counted(self.model_fit.examinees, 'examinee')}"

    def __repr__(self) -> str:
        return "\n".join([self._heading(), "", *(f"{name:<13}{text}" for name, text in self._lines())])

    def _repr_html_(self) -> str:
        cell = 'style="text-align:left"'
        rows = "".join(
            f"<tr><th {cell}>{n}</th><td {cell}>{escape(text)}</td></tr>" for n, text in self._lines()
        )
        return (
            f'<table class="tex2jax_ignore mathjax_ignore"><caption>{self._heading()}</caption>{rows}</table>'
        )


def _items(table: pl.DataFrame, flag: str = "flagged") -> str:
    return listing(table.filter(flag)["item"].unique(maintain_order=True).to_list()) or "no item"


def _item_fit_text(fit: ModelFit, table: pl.DataFrame) -> str:
    worst = table.filter(group=ALL).sort("rmsd", descending=True).row(0, named=True)
    largest = f"{worst['rmsd']:.3f} ({worst['item']})"
    if len(fit.groups) > 1:
        return f"largest RMSD overall {largest}; flagged overall or in a group: {_items(table)}"
    return f"largest RMSD {largest}; flagged: {_items(table)}"


def _m2_text(fit: ModelFit) -> str:
    p = f"p = {fit.p:.3f}" if fit.p and fit.p >= 0.001 else "p < 0.001"
    interval = f"90% interval {fit.rmsea2_lower:.4f} to {fit.rmsea2_upper:.4f}"
    return f"{fit.m2:,.1f} on {fit.df:,} df, {p}; RMSEA2 {fit.rmsea2:.4f} ({interval})"


def _srmsr_text(fit: ModelFit, pairs: pl.DataFrame) -> str:
    worst = "".join(f", worst {a} and {b}" for a, b in pairs.filter("flagged")[:1, :2].rows())
    flagged = f"{fit.pairs_flagged:,} of {counted(fit.pairs or 0, 'pair')} flagged{worst}"
    return f"{fit.srmsr:.4f} (chance gives {fit.srmsr_by_chance:.4f}); {flagged}"


def _irt_text(fit: ModelFit, irt: IrtFit) -> str:
    if with_codes(fit.findings, "one_ability_better"):
        better = "one ability fits better"
    elif with_codes(fit.findings, "one_ability_close") or irt.bic <= fit.bic:
        better = "neither fits clearly better"
    else:
        better = "the model fits better than one ability"
    return f"BIC {irt.bic:,.0f} for {irt.model}, {fit.bic:,.0f} for {fit.model}: {better}"
