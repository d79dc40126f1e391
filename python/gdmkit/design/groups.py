"""What becomes of an examinee whose group a model does not know."""

from typing import NamedTuple

from gdmkit.base.errors import InputError
from gdmkit.base.findings import Finding, look
from gdmkit.base.problems import listing
from gdmkit.design.compiled import Compiled
from gdmkit.design.description import ALL, Description


class ByGroup(NamedTuple):
    """What has parameters by group."""

    items: list[str]
    columns: set[str]


def unknown_group_findings(description: Description, unknown: list[str]) -> list[Finding]:
    # The calibration had these groups, but too few of them were large enough to be kept.
    together = description.coding.group is not None and description.group_names == [ALL]
    if together or not unknown:
        return []
    text = f"The model does not know the groups {listing(unknown)}; they take the mixture of its groups."
    return [look("unknown_groups", text, unknown)]


def freed_without_a_group(compiled: Compiled, lead: str) -> ByGroup:
    """What such an examinee's result leaves out. If that is everything, a refusal that starts with `lead`."""
    description = compiled.description
    slots = [slot for slot in compiled.slots if slot.variant.group is not None]
    items = list(dict.fromkeys(slot.variant.item.name for slot in slots))
    if len(items) == len(description.items):
        raise InputError(
            f"{lead}, and every item has parameters for each group. Give each one of "
            f"{listing(description.group_names)}."
        )
    return ByGroup(items, {slot.column for slot in slots})
