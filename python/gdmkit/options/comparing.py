"""The options of `compare` that its bootstrap takes."""

from gdmkit.options.declaration import Option
from gdmkit.options.running import RunOptions


class BootstrapTestOptions(RunOptions):
    bootstrap: Option[int, int] = Option(
        "N",
        "Where the likelihood ratio is not chi-square, as for a hierarchy, test it on N simulated samples.",
        default=0,
        bounds={"ge": 0, "le": 100_000},
    )
