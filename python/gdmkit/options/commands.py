"""The options of each command: the sets that it takes, and its own. --help lists them in that order.

Python takes positional options in the reverse order of the bases, so `responses` comes before `q`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from gdmkit.base import limits
from gdmkit.options.classifying import AssessingOptions, BreakdownOptions, DrawsOption, RuleOptions
from gdmkit.options.declaration import Option, Options, declared
from gdmkit.options.estimating import ErrorOptions, SearchingOptions
from gdmkit.options.linking import AnchorOptions
from gdmkit.options.modelling import (
    ConstraintOptions,
    CovariateOption,
    MeaningOptions,
    PopulationOptions,
    QMatrixOption,
)
from gdmkit.options.reading import CodingOptions, InputOptions, ItemColumns
from gdmkit.options.running import ClusterOption, RunOptions, SeedOption
from gdmkit.options.unattended import GateOptions, MisfitOption, PrivacyOption
from gdmkit.options.values import Names, Place, Tabular, comma_separated

Out = Option[Place, Path | None]


class SpecOption(Options):
    spec: Option[Place, Path | None] = Option(
        "FILE", "A TOML file of options. An option typed here overrides its key.", in_spec=False
    )

    def _in_spec(self) -> dict[str, Any]:
        """A fit's spec serves every command, which takes from it the keys that it has options for."""
        if not self.spec:
            return {}
        from gdmkit.options.spec import read_spec

        keys = {name for name, option in declared(type(self)).items() if option.in_spec}
        values = read_spec(Path(self.spec), self._spec_keys())
        return {name: value for name, value in values.items() if name in keys}

    def _spec_keys(self) -> type[Options]:
        return FitOptions


class CalibrationOptions(
    QMatrixOption,
    MeaningOptions,
    PopulationOptions,
    CovariateOption,
    ItemColumns,
    InputOptions,
    ConstraintOptions,
    AnchorOptions,
    SearchingOptions,
    PrivacyOption,
):
    """What it takes to estimate a model."""


class ClassifyingOptions(
    ItemColumns, InputOptions, RuleOptions, AssessingOptions, BreakdownOptions, RunOptions, ClusterOption
):
    """What it takes to classify examinees and write the result."""

    out: Out = Option("DIR", "The folder to write.", required=True, file="written")


class FitOptions(SpecOption, CalibrationOptions, ErrorOptions, ClassifyingOptions, GateOptions):
    """Everything that `fit` can do, and so the keys of a spec file. See docs/spec.md."""

    resume: Option[bool, bool] = Option(None, "Go on from the checkpoint in --out.", default=False)


class CheckOptions(FitOptions):
    statistics: Out = Option("FILE", "Write every item's classical statistics here.", in_spec=False)
    distractors: Out = Option("FILE", "With a key, write the table by option here.", in_spec=False)
    out: Out = Option(
        "DIR", "Vet this folder for the fit's results. Nothing is written to it.", file="written"
    )


class _FitAndScoreKeys(FitOptions, MisfitOption):
    pass


class ScoreOptions(SpecOption, ClassifyingOptions, GateOptions, MisfitOption, PrivacyOption):
    def _spec_keys(self) -> type[Options]:
        return _FitAndScoreKeys


class CrossValidateOptions(SpecOption, CalibrationOptions, RunOptions, ClusterOption):
    folds: Option[int, int] = Option(
        "N", "The number of folds.", default=5, bounds={"ge": 2, "le": 1000}, in_spec=False
    )
    out: Out = Option("DIR", "Also write the result to this folder.", in_spec=False)


class DiagnoseOptions(InputOptions, RunOptions, GateOptions, PrivacyOption):
    out: Out = Option("DIR", "The folder to write; may be the fit's.", required=True, file="written")
    alpha: Option[float, float] = Option(
        "P", "The level of every test.", default=0.05, bounds={"gt": 0, "lt": 1}
    )
    min_effect: Option[float, float] = Option(
        "SHARE", "The least effect size flagged as DIF or drift.", default=0.03, bounds={"ge": 0, "lt": 1}
    )
    pvaf: Option[float, float] = Option(
        "SHARE", "What a suggested Q row must account for.", default=0.95, bounds={"gt": 0, "lt": 1}
    )
    irt: Option[bool, bool] = Option(None, "Compare with a one-dimensional IRT model.", default=True)


class FormItems(Options, kw_only=False):
    items: Option[Names, list[str] | None] = Option(
        "NAMES",
        "The form: names with commas between, or a range first:last (default: all the scored items).",
        parse=comma_separated,
        repeatable=True,
    )


class PlanOptions(FormItems, RuleOptions, DrawsOption, RunOptions):
    out: Out = Option("DIR", "A folder for the indices and the other tables.")


class PublishedItems(Options, kw_only=False):
    items: Option[Tabular, Any] = Option(
        "ITEMS",
        "Item parameters: as in items.csv, or a row for each item.",
        argument=True,
        required=True,
        in_spec=False,
        file="read",
    )


class BuildOptions(
    SpecOption, QMatrixOption, PublishedItems, MeaningOptions, CodingOptions, RuleOptions, PrivacyOption
):
    profiles: Option[Tabular, Any] = Option(
        "FILE",
        "The distribution, as in profiles.csv or structure.csv (default: uniform, or standard normal).",
        in_spec=False,
        file="read",
    )
    out: Out = Option("FILE", "The model file to write.", required=True, in_spec=False)


class SampleSize(Options, kw_only=False):
    examinees: Option[int, int] = Option(
        "N", "How many to draw.", bounds={"ge": 1, "le": limits.EXAMINEES}, required=True
    )
    seed: Option[int, int] = replace(declared(SeedOption)["seed"])


class SimulateOptions(SampleSize):
    out: Out = Option("FILE", "The responses: .csv, .tsv or .parquet.", required=True)
    truth: Out = Option("FILE", "Also write the true profiles.")


class ResultFolder(Options, kw_only=False):
    folder: Out = Option("DIR", "The folder of a result.", argument=True, required=True)


class VerifyOptions(ResultFolder):
    rerun: Option[bool, bool] = Option(
        None, "Also repeat each run, and compare the results.", default=False, flag="--rerun"
    )
