"""What a table of parameters says of each item's scores, and which model that gives it."""

import re

from gdmkit.base.errors import InputError
from gdmkit.base.records import validated
from gdmkit.commands.building.table import Published, Row
from gdmkit.design.description import Item
from gdmkit.design.models import MODELS
from gdmkit.options.item_kinds import ItemKinds

_BY_SCORE = re.compile(r"(?:intercept|probability|difficulty)_(\d{1,3})", re.ASCII)
_BY_STEP = re.compile(r"(?:intercept|difficulty|guess|slip|baseline|p\(\d*\))_([1-9]\d?)", re.ASCII)


def outlined(published: Published, name: str, row: int | None, kinds: ItemKinds, declared: int) -> Item:
    """An item without its parameters. `row` is its place in Q, and `declared` its categories by the key."""
    if kinds.takes_steps(name):
        categories, unused = _of_steps(published, name, declared)
    else:
        categories, unused = _of_scores(published, name, declared if kinds.takes_many_scores(name) else 2)
    fields = kinds.fields(name, row, categories)
    item = validated(Item, fields | {"unused": unused}, f"Item {name!r}")
    if published.of_mirt and categories > 2:
        _refuse_other_meaning(published, item)
    return item


def _refuse_other_meaning(published: Published, item: Item) -> None:
    """mirt gives a partial-credit item its scores as ak, and a graded or sequential one none."""
    has_scoring = item.name in published.with_scoring
    if has_scoring == (MODELS[item.model].graded or item.steps is not None):
        kind = "has ak, so it is a partial-credit" if has_scoring else "has no ak, so it is a graded"
        remedy = "gpcm" if has_scoring else "grm"
        raise InputError(
            f"{published.origin}: item {item.name!r} {kind} item. Give --model {remedy}, or --polytomous "
            f"{remedy}."
        )


def _of_scores(published: Published, item: str, declared: int) -> tuple[int, list[int]]:
    """An item's number of categories and its unused scores, from the scores that have an intercept."""
    values = published.rows.get(Row(item, 0, None), {})
    scores = {int(match[1]) for match in map(_BY_SCORE.fullmatch, values) if match}
    if published.unused is not None and "lowest_used" not in values:
        # The first intercept is that of the second score that anybody had.
        unused = published.unused.get(item, [])
        categories = max(max([1, *scores, *unused]) + 1, declared)
        lowest = min(set(range(categories + 1)) - set(unused))
        return categories, [
            x for x in range(categories) if x not in ({lowest, *scores} if scores else {0, 1})
        ]
    if min(scores, default=1) > 1 and "lowest_used" not in values:
        raise InputError(
            f"{published.origin}: the parameters of item {item!r} start at the score {min(scores)}, and do "
            "not say which lower score they compare it with. Give that score as a parameter lowest_used."
        )
    used = {int(values.get("lowest_used", 0)), *scores} if scores else {0, 1}
    categories = max(max(used) + 1, declared)
    return categories, [score for score in range(categories) if score not in used]


def _of_steps(published: Published, item: str, declared: int) -> tuple[int, list[int]]:
    """Likewise from the steps that have parameters. The last leads to the highest score that was used."""
    values = published.rows.get(Row(item, 0, None), {})
    steps = [int(match[1]) for match in map(_BY_STEP.fullmatch, values) if match]
    if not steps:
        return 2, []
    unused = (published.unused or {}).get(item, [])
    highest = max(steps)
    while highest in unused:
        highest += 1
    categories = max(max([highest, *unused]) + 1, declared)
    return categories, [x for x in range(categories) if x in unused or x > highest]
