"""The options that say which common items carry a link, for an anchored fit and for `link`."""

from pathlib import Path
from typing import Literal

from gdmkit.options.declaration import Option, Options
from gdmkit.options.values import Names, Place, comma_separated, folded

Method = Literal["mean-mean", "mean-sigma", "haebara", "stocking-lord"]


class AnchorOptions(Options):
    heading = "Constraints and linking"

    anchor_items: Option[Names, list[str]] = Option(
        "NAMES", "Only these common items are anchors.", default=[], parse=comma_separated, flag=False
    )
    release: Option[Names, list[str]] = Option(
        "ITEMS",
        "These common items are no anchors: names with commas between, or a range first:last.",
        default=[],
        parse=comma_separated,
        repeatable=True,
    )
    keep_drifted: Option[bool, bool] = Option(
        None, "Keep every anchor, although it has drifted or most of them misfit.", default=False
    )
    keep_bank: Option[bool, bool] = Option(
        None, "The new model also keeps the old one's items that were not given.", default=False
    )


class LinkOptions(AnchorOptions):
    method: Option[str, Method] = Option(
        "NAME", "mean-mean, mean-sigma, haebara or stocking-lord.", default="stocking-lord", parse=folded
    )
    out: Option[Place, Path | None] = Option("DIR", "The folder to write.", required=True, file="written")
