"""The options of `growth`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from gdmkit.options.classifying import ByOption
from gdmkit.options.declaration import Option, Options, declared
from gdmkit.options.estimating import SearchingOptions
from gdmkit.options.reading import CodingOptions, ResponseFiles
from gdmkit.options.running import RunOptions
from gdmkit.options.unattended import GateOptions, MisfitOption, PrivacyOption, RejectionOption
from gdmkit.options.values import Place, Tabulars


class OccasionFiles(Options, kw_only=False):
    responses: Option[Tabulars, list[Any]] = replace(
        declared(ResponseFiles)["responses"],
        metavar="FIRST SECOND [LATER...]",
        help="A file or a folder of responses for each occasion, the earliest first.",
    )


class GrowthOptions(
    ByOption, CodingOptions, RejectionOption, GateOptions, MisfitOption, PrivacyOption, OccasionFiles
):
    out: Option[Place, Path | None] = Option("DIR", "The folder to write.", required=True, file="written")
    refit_items: Option[bool, bool] = Option(
        None, "Estimate the items too, equal over the occasions.", default=False
    )
    tolerance: Option[float, float] = replace(declared(SearchingOptions)["tolerance"], default=1e-5)
    max_iterations: Option[int, int] = replace(declared(SearchingOptions)["max_iterations"], default=5000)
    threads: Option[int, int | None] = replace(declared(RunOptions)["threads"])
