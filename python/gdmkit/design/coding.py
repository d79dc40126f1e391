"""How a response file is read. A model file stores it whole, so it holds contents and never paths."""

import re
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from gdmkit.base import limits
from gdmkit.base.words import code, fold

_RANGE = re.compile(r"(.*?)(\d{1,9})\s*:\s*\1(\d{1,9})")


class LayoutField(BaseModel):
    """A field of a fixed-width line, or a range of one-character items such as `E1:E28`."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str = Field(min_length=1, max_length=1000)
    start: int = Field(ge=1, le=limits.LINE_LENGTH)
    width: int = Field(ge=1, le=limits.LINE_LENGTH)
    decimals: int = Field(default=0, ge=0, le=30)

    @model_validator(mode="after")
    def _range_fits(self) -> Self:
        if match := _RANGE.fullmatch(self.name):
            count = int(match[3]) - int(match[2]) + 1
            if not 1 <= count <= limits.ITEMS:
                raise ValueError(f"the range {self.name} must rise, over at most {limits.ITEMS:,} items")
            if self.width not in (1, count):
                raise ValueError(
                    f"the range {self.name} has {count} one-character items, but its width is {self.width}; "
                    f"write {count} or 1"
                )
        return self

    def expanded(self) -> list["LayoutField"]:
        """A field for each item of a range; otherwise this field alone."""
        match = _RANGE.fullmatch(self.name)
        if not match:
            return [self]
        prefix, first, last = match.groups()
        return [
            LayoutField(name=prefix + str(number).zfill(len(first)), start=self.start + offset, width=1)
            for offset, number in enumerate(range(int(first), int(last) + 1))
        ]


Layout = list[LayoutField]
Key = dict[str, dict[str, Annotated[int, Field(ge=0, lt=limits.CATEGORIES)]]]


class Coding(BaseModel):
    """The columns, codes, key and layouts of a response file. See docs/inputs.md."""

    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True)

    id: str | None = None
    group: str | None = None
    weight: str | None = None
    frequency: str | None = None
    missing: list[str] = []
    lowest_score: int = Field(default=0, ge=-(10**9), le=10**9)
    long: bool = False
    facets: list[str] = []
    omitted: list[str] = []
    omitted_as: Literal["wrong", "missing"] = "wrong"
    not_reached: list[str] = []
    not_reached_as: Literal["wrong", "missing"] = "missing"
    trailing_not_reached: bool = False
    highest_scores: dict[str, int] = {}
    key: Key | None = None
    layouts: list[Annotated[Layout, Field(min_length=1)]] = []

    @model_validator(mode="after")
    def _each_code_has_one_meaning(self) -> Self:
        meanings: dict[str, str] = {}
        lists = {"--missing": self.missing, "--omitted": self.omitted, "--not-reached": self.not_reached}
        for option, cells in lists.items():
            for cell in cells:
                if (other := meanings.setdefault(code(cell), option)) != option:
                    raise ValueError(f"the code {cell!r} is given to both {other} and {option}; keep one")
        for item, options in (self.key or {}).items():
            for cell, score in options.items():
                if score and code(cell) in meanings:
                    raise ValueError(
                        f"the key gives credit for {cell!r} on item {item!r}, "
                        f"but that code is also given to {meanings[code(cell)]}; keep one"
                    )
        return self

    @model_validator(mode="after")
    def _highest_scores_are_possible(self) -> Self:
        declared = self.declared_categories()
        keyed = {fold(item): max(options.values(), default=0) for item, options in (self.key or {}).items()}
        for item, highest in self.highest_scores.items():
            if not max(1, keyed.get(fold(item), 0)) < declared[fold(item)] <= limits.CATEGORIES:
                raise ValueError(
                    f"the highest score of {item!r} is {highest}, but an item has from 2 to "
                    f"{limits.CATEGORIES} categories, and at least those of its key"
                )
        return self

    @model_validator(mode="after")
    def _nobody_is_weighted_twice(self) -> Self:
        if self.weight and self.frequency and fold(self.weight) == fold(self.frequency):
            raise ValueError(
                f"the column {self.weight!r} is given to both --weight and --frequency; keep one"
            )
        return self

    @model_validator(mode="after")
    def _trailing_needs_an_order(self) -> Self:
        if self.long and self.trailing_not_reached:
            raise ValueError(
                "--trailing-not-reached needs a column an item, in test order; "
                "in a long file, give a code to --not-reached"
            )
        return self

    def declared_categories(self) -> dict[str, int]:
        """The number of categories of each item whose range the key or the spec fixes, by folded name."""
        keyed = {fold(item): max([1, *options.values()]) + 1 for item, options in (self.key or {}).items()}
        return keyed | {
            fold(item): highest + 1 - (0 if fold(item) in keyed else self.lowest_score)
            for item, highest in self.highest_scores.items()
        }
