"""The options of `survey`: the sampling design, and what to estimate under it."""

from pathlib import Path
from typing import Literal

from gdmkit.base.errors import InputError
from gdmkit.base.words import fold
from gdmkit.options.declaration import Option
from gdmkit.options.modelling import CovariateOption
from gdmkit.options.reading import InputOptions
from gdmkit.options.running import RunOptions
from gdmkit.options.unattended import PrivacyOption
from gdmkit.options.values import Names, Place, comma_separated, folded

Method = Literal["jk1", "jk2", "jk2-full", "brr"]


class SurveyOptions(CovariateOption, InputOptions, RunOptions, PrivacyOption):
    out: Option[Place, Path | None] = Option("DIR", "The folder to write.", required=True, file="written")
    zone: Option[str, str | None] = Option("COLUMN", "Each examinee's variance zone, as a number.")
    half: Option[str, str | None] = Option("COLUMN", "Which half of its zone: 0 and 1, or 1 and 2.")
    replicate_weights: Option[Names, list[str]] = Option(
        "NAMES",
        "Columns with commas between, or a range first:last.",
        default=[],
        parse=comma_separated,
        repeatable=True,
    )
    method: Option[str, Method | None] = Option(
        "NAME", "jk1, jk2, jk2-full or brr (default: jk2 with --half, jk1 with only --zone).", parse=folded
    )
    fay: Option[float, float] = Option(
        "FACTOR", "Fay's factor for brr, such as 0.5.", default=0.0, bounds={"ge": 0, "lt": 1}
    )
    refit_items: Option[bool, bool | None] = Option(
        None, "Refit the items in every replicate (the default on the data of the fit, without --covariate)."
    )
    plausible_values: Option[int, int] = Option(
        "N", "Draw this many for each examinee.", default=0, bounds={"ge": 0, "le": 100}
    )
    tolerance: Option[float, float] = Option(
        "VALUE", "The stopping rule of each fit.", default=1e-6, bounds={"gt": 0, "lt": 1}
    )
    max_iterations: Option[int, int] = Option(
        "N", "Give up a fit after this many.", default=5000, bounds={"ge": 1, "le": 10**9}
    )

    @property
    def scheme(self) -> Method | None:
        """The method. Zones and Fay's factor imply one; replicate weights do not show theirs."""
        usual: Method | None = "jk2" if self.half else "jk1" if self.zone else None
        return self.method or ("brr" if self.fay else usual)

    @property
    def carried(self) -> list[str]:
        return self.replicate_weights or [name for name in (self.zone, self.half) if name]

    def _vet(self) -> None:
        scheme = self.scheme
        if self.replicate_weights and (self.zone or self.half):
            raise InputError("Give --replicate-weights or --zone, not both.")
        if self.half and not self.zone:
            raise InputError("--half needs --zone.")
        if self.half and fold(self.half) == fold(self.zone or ""):
            raise InputError("--zone and --half name one column; name two.")
        if not self.carried and (scheme or not (self.plausible_values or self.covariate)):
            raise InputError(
                "Name the design with --zone or --replicate-weights, or ask only for --plausible-values or "
                "--covariate."
            )
        if self.replicate_weights and not scheme:
            raise InputError(
                "Replicate weights do not show how they were made; add --method jk1, jk2, jk2-full or brr, "
                "as the survey's manual says."
            )
        if self.fay and scheme != "brr":
            raise InputError("--fay goes with --method brr.")
        if self.half and scheme == "jk1":
            raise InputError("--method jk1 drops whole zones; leave out --half.")
        if self.zone and not self.half and scheme != "jk1":
            raise InputError(f"--method {scheme} needs --half, which splits each zone in two.")
