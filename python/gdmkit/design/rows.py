"""What becomes of one examinee's row, whoever reads it. A rule takes one row's counts, or arrays."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, Self, get_args

from pydantic import Field

from gdmkit.base.records import Record

Status = Literal["ok", "no_responses", "too_few_responses", "rejected"]
STATUSES: tuple[Status, ...] = get_args(Status)

MOST_OPTIONS = 12
LONGEST_OPTION = 3
"""An item with more or longer answers is one of short answers, in which any text may be a wrong one."""


def has_too_few(responses: Any, min_responses: int) -> Any:
    """`responses` leaves out the codes for omitted and not reached, even where they score 0."""
    return (responses > 0) & (responses < min_responses)


def is_mostly_unseen(unseen: Any, answered: Any) -> Any:
    """Of the answers to the items of `KnownOptions`. One odd mark alone is only a wrong answer."""
    return (unseen >= 2) & (2 * unseen > answered)


class KnownOptions(Record):
    """The options of a form. They are pooled, since a small calibration may lack one on some item."""

    items: list[str] = Field(description="The keyed items that offer a few options.")
    codes: list[str] = Field(description="Those that were chosen or keyed on any of them.")

    @classmethod
    def among(cls, chosen: Mapping[str, set[str]], keyed: Iterable[str]) -> Self | None:
        """`chosen` has each keyed item's answers, as `words.code` spells them."""
        items = [
            item
            for item, codes in chosen.items()
            if 0 < len(codes) <= MOST_OPTIONS and max(map(len, codes)) <= LONGEST_OPTION
        ]
        if not items:
            return None
        return cls(items=items, codes=sorted(set(keyed).union(*(chosen[item] for item in items))))

    @property
    def complaint(self) -> str:
        known = " ".join(self.codes[:20]).upper()
        return f"most answers are options that the calibration never saw; it had {known}."
