"""The options that say how responses are read. What is not given comes from the saved model, if any."""

from collections.abc import Mapping
from typing import Any, Literal

from gdmkit.base import limits
from gdmkit.options.declaration import Option, Options
from gdmkit.options.unattended import RejectionOption
from gdmkit.options.values import Codes, Names, Tabular, Tabulars, comma_separated, folded

_HEADING = "Reading the responses"


class ResponseFiles(Options, kw_only=False):
    responses: Option[Tabulars, list[Any]] = Option(
        "RESPONSES...",
        "Text, Parquet, Excel, SPSS, Stata or SAS files, or a folder.",
        default=[],
        repeatable=True,
        argument=True,
        file="read",
    )


class ItemColumns(Options):
    heading = _HEADING

    items: Option[Names, list[str]] = Option(
        "NAMES",
        "Item columns: names with commas between, or a range first:last.",
        default=[],
        parse=comma_separated,
        repeatable=True,
    )


class CodingOptions(Options):
    """These are kept in the model file, as its `Coding`."""

    heading = _HEADING

    id: Option[str, str | None] = Option(
        "COLUMN", "The examinees' IDs (default: the one column named like an ID, else the row number)."
    )
    group: Option[str, str | None] = Option("COLUMN", "The examinees' groups.")
    weight: Option[str, str | None] = Option("COLUMN", "Sampling weights.")
    frequency: Option[str, str | None] = Option("COLUMN", "Counts: a row stands for that many examinees.")
    psu: Option[str, str | None] = Option("COLUMN", "The sampled clusters, such as schools, for the errors.")
    missing: Option[Codes, list[str]] = Option(
        "CODE", "A further response code that means missing.", default=[], repeatable=True, takes_blank=True
    )
    key: Option[Tabular, Any] = Option(
        "FILE", "Scores raw options: a table item,key or item,option,score.", file="read"
    )
    key_form: Option[str, str | None] = Option(
        "COLUMN", "Each examinee's form, which picks the rows of a key with a column form."
    )
    layout: Option[Tabulars, list[Any]] = Option(
        "FILE",
        "For fixed-width input: a table name,start,width. One, or one a file.",
        default=[],
        repeatable=True,
        file="read",
    )
    ragged: Option[bool, bool] = Option(None, "Accept fixed-width lines of an odd length.", default=False)
    header: Option[bool, bool | None] = Option(
        None, "The first row names the columns. Without one they are V1, V2 and so on."
    )
    worksheet: Option[Names, list[str]] = Option(
        "NAME",
        "A sheet to read (default: every visible one that names the most items).",
        default=[],
        repeatable=True,
    )
    lowest_score: Option[int, int] = Option("N", "The code of every item's lowest category.", default=0)
    highest_scores: Option[Mapping[str, int], dict[str, int]] = Option(
        "TABLE", "By item, its highest score.", default={}, flag=False
    )
    long: Option[bool, bool] = Option(
        None, "A row for each response, in columns id,item,response.", default=False, flag="--long/--wide"
    )
    long_columns: Option[Names, list[str]] = Option(
        "ITEM,RESPONSE", "The columns of a long file. Implies --long.", default=[], parse=comma_separated
    )
    facet: Option[Names, list[str]] = Option(
        "COLUMN", "For --model facets: the rater's column, or a further facet's.", default=[], repeatable=True
    )
    omitted: Option[Codes, list[str]] = Option(
        "CODE", "A code for an omitted item.", default=[], repeatable=True, takes_blank=True
    )
    omitted_as: Option[str, Literal["wrong", "missing"]] = Option(
        "HOW", "wrong or missing.", default="wrong", parse=folded
    )
    not_reached: Option[Codes, list[str]] = Option(
        "CODE", "A code for an item not reached.", default=[], repeatable=True, takes_blank=True
    )
    not_reached_as: Option[str, Literal["wrong", "missing"]] = Option(
        "HOW", "missing or wrong.", default="missing", parse=folded
    )
    trailing_not_reached: Option[bool, bool] = Option(
        None, "A trailing run of blanks is not reached.", default=False
    )
    min_responses: Option[int, int] = Option(
        "N",
        "An examinee who answered fewer items gets no result.",
        default=1,
        bounds={"ge": 1, "le": limits.ITEMS},
    )
    unscored: Option[Names, list[str]] = Option(
        "ITEMS",
        "Field-test items, by name or range: they are calibrated, but count in nobody's result.",
        default=[],
        parse=comma_separated,
        repeatable=True,
    )
    section: Option[Names, list[str]] = Option(
        "FIRST:LAST", "A separately timed part, for --trailing-not-reached.", default=[], repeatable=True
    )

    def _vet(self) -> None:
        super()._vet()
        if self.long_columns:
            self.given.setdefault("long", True)


class InputOptions(CodingOptions, RejectionOption, ResponseFiles):
    """The responses, and how they are read."""
