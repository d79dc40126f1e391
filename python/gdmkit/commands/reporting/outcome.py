"""The result of a fit or a scoring as the pages and plots see it, from a folder or from memory."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

import polars as pl

from gdmkit.base.errors import InputError
from gdmkit.base.problems import listing
from gdmkit.commands.fitting import Fit
from gdmkit.design.description import ALL
from gdmkit.io.sources import reading
from gdmkit.io.writing import read_result
from gdmkit.results.scores import Scores
from gdmkit.results.summary import Summary

Result: TypeAlias = Scores | str | os.PathLike[str]

_SCORED = {
    "indices": ("group", "target", "index", "method", "estimate", "lower", "upper"),
    "confusion": ("group", "skill", "level", "assigned", "proportion"),
}
_FITTED = {
    "items": ("item", "parameter", "estimate", "se"),
    "profiles": ("group", "profile", "probability"),
    "skills": ("group", "skill", "level", "proportion", "se"),
    "structure": ("group", "parameter", "estimate", "se"),
}
_AGAIN = "Run the command that wrote the folder again."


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


def chosen(known: list[str], skills: Sequence[str] | None) -> list[str]:
    """The skills that a caller named, or all, in the model's order."""
    names = known if skills is None else [skills] if isinstance(skills, str) else skills
    if unknown := [str(name) for name in names if name not in known]:
        raise InputError(f"There is no skill {listing(unknown)}. The result has {listing(known, 20)}.")
    return [name for name in known if name in names]


@contextmanager
def intact(origin: object) -> Iterator[None]:
    """Refuse files that are no longer as they were written."""
    with reading(str(origin), "a result of gdmkit"):
        yield


def scan(path: Path, columns: Sequence[str]) -> pl.LazyFrame:
    """A result table that must have these columns."""
    table = read_result(path)
    with intact(path):
        present = table.collect_schema().names()
    if lacking := [name for name in columns if name not in present]:
        raise InputError(f"{path} lacks the columns {listing(lacking)}. {_AGAIN}")
    return table


def load(path: Path, columns: Sequence[str]) -> pl.DataFrame:
    with intact(path):
        return scan(path, columns).collect()


def find_table(folder: Path, name: str, preferred: object = "csv") -> Path:
    """A table in either format, or a cluster's folder of its parts."""
    paths = [folder / f"{name}{suffix}" for suffix in (f".{preferred}", "", ".csv", ".parquet")]
    return next((path for path in paths if path.exists()), paths[0])


def as_outcome(result: Result | Outcome) -> Outcome:
    if isinstance(result, Outcome):
        return result
    if isinstance(result, Scores):
        names = [*_SCORED, *(_FITTED if isinstance(result, Fit) else ())]
        tables, examinees = {name: getattr(result, name) for name in names}, result.scan_examinees()
        return Outcome(result.summary, examinees, examinees.collect_schema().names(), **tables)
    if not isinstance(result, str | os.PathLike):
        raise InputError(
            f"A result is a Fit, Scores or the path of their folder, not a {type(result).__name__}."
        )
    return _read(Path(result).expanduser())


def _read(folder: Path) -> Outcome:
    path = folder / "summary.json"
    with intact(folder):
        if not path.is_file():
            found = "has no summary.json" if folder.is_dir() else "is not a folder"
            raise InputError(f"{folder} {found}. Name the --out folder of `gdmkit fit` or `gdmkit score`.")
    summary = Summary.read(path, "the summary of a fit or a scoring")
    names = _SCORED | (_FITTED if summary.command == "fit" else {})
    tables = {name: load(folder / f"{name}.csv", columns) for name, columns in names.items()}
    # A table with no rows does not show that these are text.
    tables["indices"] = tables["indices"].cast({"index": pl.String, "method": pl.String})
    needed = ["id", "group", "status", *(f"{skill}_percent_correct" for skill in summary.skills)]
    examinees = scan(find_table(folder, "examinees", summary.settings.get("format", "csv")), needed)
    return Outcome(summary, examinees, examinees.collect_schema().names(), **tables, folder=folder)
