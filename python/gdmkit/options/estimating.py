"""The options of the search for the maximum, and of the estimates' errors."""

from typing import Literal

from gdmkit.base.errors import InputError
from gdmkit.options.declaration import Option, Options
from gdmkit.options.values import folded

_HEADING = "Estimation"


class SearchingOptions(Options):
    heading = _HEADING

    starts: Option[int, int | None] = Option(
        "N", "Starts to try (default: as many as the problem needs).", bounds={"ge": 1, "le": 10_000}
    )
    tolerance: Option[float, float] = Option(
        "VALUE", "The stopping rule; 1e-6 is tight.", default=1e-4, bounds={"gt": 0, "lt": 1}
    )
    max_iterations: Option[int, int] = Option(
        "N", "Give up after this many.", default=2000, bounds={"ge": 1, "le": 10**9}
    )


class ErrorMethodOption(Options):
    heading = _HEADING

    se_method: Option[str, Literal["sandwich", "observed", "cross-products"]] = Option(
        "METHOD", "sandwich, observed or cross-products.", default="sandwich", parse=folded, flag=False
    )


class ErrorOptions(ErrorMethodOption):
    heading = _HEADING

    se: Option[bool, bool] = Option(None, "Standard errors.", default=True)
    bootstrap: Option[int, int] = Option(
        "N",
        "Take intervals and standard errors from this many refits.",
        default=0,
        bounds={"ge": 0, "le": 100_000},
    )

    def _vet(self) -> None:
        super()._vet()
        if self.bootstrap == 1:
            raise InputError("--bootstrap: one refit shows no spread; ask for 200 or so.")
        if self.bootstrap and self.se_method != "sandwich":
            raise InputError("`se_method` and --bootstrap each give the standard errors. Keep one.")
