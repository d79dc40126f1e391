"""How a response file is read. A model file stores it whole, so it holds contents and never paths."""

import re
from collections.abc import Iterable
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator
from pydantic.json_schema import SkipJsonSchema

from gdmkit.base import limits
from gdmkit.base.findings import Finding
from gdmkit.base.words import code, fold
from gdmkit.design.rows import KnownOptions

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

    @property
    def end(self) -> int:
        return self.start + self.width - 1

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
    psu: str | None = None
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
    ragged: bool = False
    header: bool | None = None
    """None expects one, and refuses a first row that could be an examinee's."""
    columns: list[str] = []
    """With no header: what each column of the calibration's files was."""
    long_columns: list[str] = []
    worksheets: list[str] = []
    key_form: str | None = None
    form_keys: dict[str, Key] = {}
    sections: list[Annotated[list[str], Field(min_length=1)]] = []
    """Each is its items, or ranges of them."""
    equivalent_groups: bool = False
    min_responses: int = Field(default=1, ge=1, le=limits.ITEMS)
    unscored: list[str] = []
    """The items that count in nobody's result, or ranges of them."""

    # These belong to one run, and are in no model file.
    inherited: SkipJsonSchema[frozenset[str]] = Field(default=frozenset(), exclude=True)
    """The fields that come from a saved model, and not from an option."""
    findings: SkipJsonSchema[tuple[Finding, ...]] = Field(default=(), exclude=True)
    """About the files of the key and the layouts."""
    max_rejected: SkipJsonSchema[int] = Field(default=0, exclude=True)
    known_options: SkipJsonSchema[KnownOptions | None] = Field(default=None, exclude=True)
    """Those of a saved model's calibration, if the rows are to be held against them."""
    rejects_unseen: SkipJsonSchema[bool] = Field(default=False, exclude=True)
    """A row of other options is rejected, where otherwise it counts against its file."""
    background: SkipJsonSchema[dict[str, str]] = Field(default={}, exclude=True)
    """Further columns to read as text: each name or range, with the option that asks for it."""
    covariates: SkipJsonSchema[tuple[str, ...]] = Field(default=(), exclude=True)
    """The columns of a latent regression: names or ranges."""

    @property
    def every_key(self) -> list[Key]:
        """The key of each form, or the one key, or none."""
        return [self.key] if self.key else list(self.form_keys.values())

    @property
    def keyed_items(self) -> list[str]:
        return list(dict.fromkeys(item for key in self.every_key for item in key))

    @property
    def columns_named(self) -> list[str]:
        """Those that an option gives a role, but for the ID."""
        roles = (self.group, self.weight, self.frequency, self.psu, self.key_form)
        further = (*self.facets, *self.long_columns, *self.background, *self.covariates)
        return [name for name in (*roles, *further) if name]

    def with_background(self, option: str, names: Iterable[str]) -> Self:
        """It also reads these columns, which `option` names, into `Sample.background`."""
        return self.model_copy(update={"background": dict.fromkeys(names, option) | self.background})

    def with_covariates(self, names: Iterable[str]) -> Self:
        """It also reads these columns into `Sample.covariate_rows`."""
        return self.model_copy(update={"covariates": tuple(names)})

    def recorded(self, **fields: object) -> Self:
        """As a model holds it."""
        of_one_run = {name: field.default for name, field in Coding.model_fields.items() if field.exclude}
        return self.model_copy(update=of_one_run | fields)

    @model_validator(mode="after")
    def _each_code_has_one_meaning(self) -> Self:
        meanings: dict[str, str] = {}
        lists = {"--missing": self.missing, "--omitted": self.omitted, "--not-reached": self.not_reached}
        for option, cells in lists.items():
            for cell in cells:
                if (other := meanings.setdefault(code(cell), option)) != option:
                    raise ValueError(f"the code {cell!r} is given to both {other} and {option}; keep one")
        for item, options in (entry for key in self.every_key for entry in key.items()):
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
        keyed = self._highest_keyed()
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

    @model_validator(mode="after")
    def _options_have_what_they_need(self) -> Self:
        if self.long_columns and not (self.long and len(set(map(fold, self.long_columns))) == 2):
            raise ValueError(
                "--long-columns takes two columns of a long file, as in --long-columns item,resp"
            )
        if bool(self.key_form) != bool(self.form_keys) or (self.key and self.form_keys):
            raise ValueError("--key-form needs a --key that has a column form")
        if self.sections and not self.trailing_not_reached:
            raise ValueError("--section serves --trailing-not-reached; add that, or leave it out")
        if self.ragged and not self.layouts:
            raise ValueError("--ragged is for fixed-width files; add --layout, or leave it out")
        return self

    def _highest_keyed(self) -> dict[str, int]:
        highest: dict[str, int] = {}
        for key in self.every_key:
            for item, options in key.items():
                highest[fold(item)] = max([highest.get(fold(item), 0), *options.values()])
        return highest

    def declared_categories(self) -> dict[str, int]:
        """The number of categories of each item whose range the key or the spec fixes, by folded name."""
        keyed = {item: max(1, highest) + 1 for item, highest in self._highest_keyed().items()}
        return keyed | {
            fold(item): highest + 1 - (0 if fold(item) in keyed else self.lowest_score)
            for item, highest in self.highest_scores.items()
        }
