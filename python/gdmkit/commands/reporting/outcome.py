"""The result of a fit or a scoring as the pages and plots see it, from a folder or from memory."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

import polars as pl

from gdmkit.base import tables
from gdmkit.base.errors import InputError
from gdmkit.base.findings import Finding, with_codes
from gdmkit.base.forks import refuse_after_fork
from gdmkit.base.problems import counted, listing
from gdmkit.commands.fitting import Fit
from gdmkit.design.description import ALL
from gdmkit.io.result_tables import RUN_AGAIN, count_rows, read_result, scan_result
from gdmkit.io.sources import reading
from gdmkit.results.scores import Scores
from gdmkit.results.summary import Summary

Result: TypeAlias = Scores | str | os.PathLike[str]

_SCORED: tuple[tables.ResultFile, ...] = (tables.INDICES, tables.CONFUSION)
_FITTED = (*_SCORED, tables.ITEMS, tables.PROFILES, tables.SKILLS, tables.STRUCTURE)
_OF_SOME_FITS = (tables.ITEM_PROBABILITIES, tables.ANCHORS, tables.DISTRACTORS, tables.REGRESSION)


@dataclass(frozen=True)
class Outcome:
    summary: Summary
    examinees: pl.LazyFrame
    columns: list[str]
    """Those of the examinee table."""
    indices: pl.DataFrame
    confusion: pl.DataFrame
    items: pl.DataFrame = field(default_factory=pl.DataFrame)
    profiles: pl.DataFrame = field(default_factory=pl.DataFrame)
    skills: pl.DataFrame = field(default_factory=pl.DataFrame)
    structure: pl.DataFrame = field(default_factory=pl.DataFrame)
    item_probabilities: pl.DataFrame | None = None
    """None also in a folder of 0.1.0."""
    anchors: pl.DataFrame | None = None
    distractors: pl.DataFrame | None = None
    regression: pl.DataFrame | None = None
    breakdown: pl.DataFrame | None = None
    folder: Path | None = None

    @property
    def fitted(self) -> bool:
        return self.summary.command == "fit"

    @property
    def continuous(self) -> bool:
        """Whether the skills are the traits of an IRT model, on which nobody is classified."""
        return bool(self.summary.skills) and "profile" not in self.columns

    @property
    def noun(self) -> str:
        return "dimension" if self.continuous else "skill"

    @property
    def weighted(self) -> bool:
        """Whether rows of the examinee table count unequally, which that table does not show."""
        return any(self.summary.settings.get(option) for option in ("weight", "frequency"))

    def findings(self, *codes: str) -> list[Finding]:
        return with_codes(self.summary.findings, *codes)

    def binary(self, skill: str) -> bool:
        return f"{skill}_probability" in self.columns

    def value(self, skill: str) -> str:
        """The column that says where an examinee stands on a skill."""
        return f"{skill}_probability" if self.binary(skill) else f"{skill}_mean"

    def scores(self, skill: str) -> list[float] | None:
        """A skill's level scores, if the run recorded them."""
        levels: dict[str, list[float]] = self.summary.settings.get("levels", {})
        return levels.get(skill)

    def overall(self, index: str, method: str = "wang") -> dict[str, float]:
        """An index of each target that has it, for everybody together."""
        rows = self.indices.filter(group=ALL, index=index, method=method).drop_nulls("estimate")
        return dict(rows.select("target", "estimate").iter_rows())

    def leading(self, index: str) -> pl.DataFrame:
        """Every group's rows of `accuracy` or `consistency` by the best method that the run has."""
        rows = self.indices.filter(index=index)
        corrected = rows.filter(method="corrected")
        usual = rows.filter(method="wang" if index == "accuracy" else "cui")
        return pl.concat([corrected, usual.join(corrected, ["target"], "anti", maintain_order="left")])

    def leading_overall(self, index: str) -> dict[str, float]:
        """The hit rate or the retest rate of each target that has one, for everybody together."""
        rows = self.leading(index).filter(group=ALL).drop_nulls("estimate")
        return dict(rows.select("target", "estimate").iter_rows())


def chosen(known: list[str], skills: Sequence[str] | None) -> list[str]:
    """The skills that a caller named, or all, in the model's order."""
    names = known if skills is None else [skills] if isinstance(skills, str) else skills
    if unknown := [str(name) for name in names if name not in known]:
        raise InputError(f"There is no skill {listing(unknown)}. The result has {listing(known, 20)}.")
    return [name for name in known if name in names]


def as_outcome(result: Result | Outcome) -> Outcome:
    refuse_after_fork()
    if isinstance(result, Outcome):
        return result
    if isinstance(result, Scores):
        files = _FITTED if isinstance(result, Fit) else _SCORED
        frames = {file.stem: getattr(result, file.stem) for file in files}
        frames["breakdown"] = result.breakdown
        if isinstance(result, Fit):
            frames |= {file.stem: getattr(result, file.stem) for file in _OF_SOME_FITS}
        examinees = result.scan_examinees()
        return Outcome(result.summary, examinees, examinees.collect_schema().names(), **frames)
    if not isinstance(result, str | os.PathLike):
        raise InputError(
            f"A result is a Fit, Scores or the path of their folder, not a {type(result).__name__}."
        )
    return _read(Path(result).expanduser())


def _read(folder: Path) -> Outcome:
    path = folder / tables.SUMMARY.name
    with reading(str(folder), "a result of gdmkit"):
        if not path.is_file():
            fault = "has no summary.json" if folder.is_dir() else "is not a folder"
            raise InputError(f"{folder} {fault}. Name the --out folder of `gdmkit fit` or `gdmkit score`.")
    summary = Summary.read(path, "the summary of a fit or a scoring")
    files = _FITTED if summary.command == "fit" else _SCORED
    if summary.command == "fit":
        files += tuple(file for file in _OF_SOME_FITS if (folder / file.name).is_file())
    if not summary.settings.get("covariate"):  # Then a regression in the folder is the survey's.
        files = tuple(file for file in files if file is not tables.REGRESSION)
    if summary.settings.get("by"):
        files += (tables.BREAKDOWN,)
    frames = {file.stem: read_result(file, folder) for file in files}
    examinees = _examinees(folder, summary)
    return Outcome(summary, examinees, examinees.collect_schema().names(), **frames, folder=folder)


def _examinees(folder: Path, summary: Summary) -> pl.LazyFrame:
    """The table in either format, or a cluster's folder of its parts, if it is still that of the run."""
    suffixes = (f".{summary.settings.get('format', 'csv')}", "", ".csv", ".parquet")
    paths = [folder / f"{tables.EXAMINEES.stem}{suffix}" for suffix in suffixes]
    path = next((path for path in paths if path.exists()), paths[0])
    examinees = scan_result(tables.EXAMINEES.with_texts(summary.kept_columns.values()), path)
    if lacking := _lacking_columns(summary.skills, examinees.collect_schema().names()):
        raise InputError(f"{path} lacks the columns {listing(lacking)}. {RUN_AGAIN}")
    if (rows := count_rows(examinees, path)) != summary.rows:
        raise InputError(
            f"{path} has {counted(rows, 'row')}, but the run wrote {summary.rows:,}. {RUN_AGAIN}"
        )
    return examinees


def _lacking_columns(skills: list[str], present: list[str]) -> list[str]:
    classified = any(f"{skill}_level" in present for skill in skills) or "profile" in present
    needed = ["profile", "profile_probability"] if classified else []
    for skill in skills:
        figures = ["mean", "sd"] if f"{skill}_mean" in present else ["probability"]
        if classified:
            figures.append("level")
        needed += [f"{skill}_{figure}" for figure in (*figures, "percent_correct")]
    return [name for name in needed if name not in present]
