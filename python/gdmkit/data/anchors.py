"""Which of the items that two calibrations share are anchors, and whether they are enough for a link."""

import difflib
from collections.abc import Collection, Sequence

from gdmkit.base.errors import InputError
from gdmkit.base.problems import counted, listing, nearest, quoted
from gdmkit.base.words import fold
from gdmkit.design.description import Description
from gdmkit.io.names import expand_ranges, respellings
from gdmkit.options.declaration import declared
from gdmkit.options.linking import AnchorOptions

FEWEST_ANCHORS = 3
"""With fewer, nothing shows which of them has drifted."""
NOT_LISTED = "not_listed"
RELEASED = "released"
_NEAR_MATCHES = 8


def refuse_without_anchor(options: AnchorOptions) -> None:
    for name, option in declared(AnchorOptions).items():
        if getattr(options, name):
            label = option.usual_flag if option.flag else f"`{name}`"
            raise InputError(f"{label} is about the items of an anchor. Add --anchor, or leave it out.")


def common_items(given: Sequence[str], base: Description, options: AnchorOptions) -> dict[str, str | None]:
    """Each given item that the base knows, with the reason why the options make it no anchor, if they do."""
    known = [item.name for item in base.items]
    folded = set(map(fold, known))
    common = [name for name in given if fold(name) in folded]
    shared = set(map(fold, common))
    named = folded | set(map(fold, given))
    for entry in options.anchor_items:
        if fold(entry) in named - shared:
            raise InputError(
                f"`anchor_items` names {quoted(entry)}, which is not among the common items: both forms must "
                f"have it, under one name. {nearest(entry, common)}".strip()
            )
    listed = _named(options.anchor_items, given, known, "`anchor_items`") if options.anchor_items else shared
    released = _named(options.release, given, known, "--release")
    reasons: dict[str, str | None] = dict.fromkeys(common)
    for name in common:
        if fold(name) in released:
            reasons[name] = RELEASED
        elif fold(name) not in listed:
            reasons[name] = NOT_LISTED
    if common and all(reasons.values()):
        raise InputError(
            f"`anchor_items` and --release leave none of the common items ({listing(common)}) as an anchor, "
            "so nothing links the two scales."
        )
    return reasons


def _named(entries: Sequence[str], given: Sequence[str], known: Sequence[str], option: str) -> set[str]:
    """A range follows the order of the new form or, if that lacks an end, of the old."""
    names: set[str] = set()
    for entry in entries:
        try:
            chosen = expand_ranges([entry], given, option, "the new form")
        except InputError as error:
            try:
                chosen = expand_ranges([entry], known, option, "the old form")
            except InputError:
                raise error from None
        names.update(map(fold, chosen))
    return names


def shortfall(description: Description, anchors: Collection[str]) -> str | None:
    """In words, the anchors of the test or of one of its traits, if they are too few."""
    chosen = [item for item in description.items if item.name in anchors]
    sets = {"": chosen}
    if description.continuous and len(description.skills) > 1:
        sets = {
            f" of {quoted(skill)}": [item for item in chosen if item.q[k]]
            for k, skill in enumerate(description.skill_names)
        }
    for whose, items in sets.items():
        if len(items) < FEWEST_ANCHORS:
            names = f" ({listing(item.name for item in items)})" if items else ""
            return f"{counted(len(items), 'anchor')}{whose}{names}"
    return None


def refuse_too_few(
    description: Description, base: Description, anchors: Collection[str], options: AnchorOptions
) -> None:
    """Few matches mostly mean that the items were renamed. `anchor_items` says that they were not."""
    # A rating design may have only a criterion or two, and is linked by its raters too.
    if options.anchor_items or (description.facets and len(anchors) == len(description.items)):
        return
    if few := shortfall(description, anchors):
        raise InputError(
            f"The link would rest on {few}, and needs {FEWEST_ANCHORS}. "
            f"{near_matches([item.name for item in description.items], base)}"
            "Give each common item one name in both forms or, to link on so few, list them in `anchor_items`."
        )


def near_matches(given: Sequence[str], base: Description) -> str:
    """A sentence on the new items whose names look like those of old ones that were not given."""
    known = {fold(item.name): item.name for item in base.items}
    new = [name for name in given if fold(name) not in known]
    present = set(map(fold, given))
    absent = {folded: name for folded, name in known.items() if folded not in present}
    pairs = {name: old for old, name in respellings(list(absent.values()), new)}
    for name in new:
        within = [old for old in absent if old in fold(name) or fold(name) in old]
        # Names that differ only in their numbers are those of different items.
        alike = [old for old in within if _digits(old)[:1] == _digits(name)[:1]]
        if close := difflib.get_close_matches(fold(name), alike, n=1, cutoff=0.5):
            pairs.setdefault(name, absent[close[0]])
    if not pairs:
        return ""
    shown = ", ".join(f"{quoted(name)} and {quoted(old)}" for name, old in [*pairs.items()][:_NEAR_MATCHES])
    more = f", and {len(pairs) - _NEAR_MATCHES:,} more" if len(pairs) > _NEAR_MATCHES else ""
    return f"These names nearly match: {shown}{more}. "


def _digits(name: str) -> list[str]:
    return "".join(mark if mark.isdigit() else " " for mark in name).split()
