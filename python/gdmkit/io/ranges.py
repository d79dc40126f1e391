"""The rules on the range of scores that a data set shows."""

from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from gdmkit.base.errors import InputError
from gdmkit.base.findings import Finding, look
from gdmkit.base.problems import Problems, listing, quoted
from gdmkit.base.words import entry_for, fold, stem
from gdmkit.design.coding import Coding
from gdmkit.io.marking import Highest

_MANY = 1000
"""Among so many responses to an item, a score that occurs once is more likely a slip than not."""


def _pools(items: Sequence[str], coding: Coding) -> dict[str, list[int]]:
    """The columns of each item: with facets, all its raters share one scale."""
    pools: dict[str, list[int]] = {}
    for place, item in enumerate(items):
        pools.setdefault(stem(item) if coding.facets else item, []).append(place)
    return pools


def count_categories(items: Sequence[str], counts: NDArray[np.int64], coding: Coding) -> list[int]:
    """Each item's number of categories: as declared, or else up to its highest score, and at least 2."""
    declared = coding.declared_categories()
    categories = [2] * len(items)
    for places in _pools(items, coding).values():
        observed = int(np.flatnonzero(counts[places].any(axis=0)).max(initial=1)) + 1
        for place in places:
            categories[place] = entry_for(items[place], declared) or observed
    return categories


def vet_scores(
    items: Sequence[str],
    counts: NDArray[np.int64],
    coding: Coding,
    highest: Mapping[int, Highest] | None = None,
) -> list[Finding]:
    """Refuse scores that look miscoded, and say what else is odd. `counts` is items x scores."""
    if not counts.any():
        raise InputError("Nobody answered any item. Check --missing, --items and --layout.")
    declared, lowest = coding.declared_categories(), coding.lowest_score
    pools = _pools(items, coding)
    used = {item: np.flatnonzero(counts[places].any(axis=0)).tolist() for item, places in pools.items()}
    free = [
        item for item, places in pools.items() if used[item] and not entry_for(items[places[0]], declared)
    ]
    if free and not counts[:, 0].any():
        least = min(used[item][0] for item in free) + lowest
        raise InputError(
            f"No item has a {lowest}: the lowest score is {least}. If these are ratings, "
            f"add --lowest-score {least}; "
            "if they are raw options, score them with --key."
        )
    problems = Problems()
    _check_declared(items, coding, problems)

    def where(item: str) -> str:
        tops = [highest[place] for place in pools[item] if highest and place in highest]
        return next((top.where for top in tops if top.score == used[item][-1]), f"Item {quoted(item)}")

    gaps: dict[str, str] = {}
    for item in free:
        if len(used[item]) == counts[pools[item]].sum() >= 10 and not coding.frequency:
            problems.add(
                f"{where(item)}: no two rows have the same score, so the column seems to be an ID. Name it "
                "with --id, or the items with --items. If it is an item, declare it in highest_scores."
            )
        elif leaps := [score for rank, score in enumerate(used[item]) if score - rank >= 2]:
            problems.add(f"{where(item)}: {_leap(used[item], leaps, lowest)}")
        elif 1 < used[item][-1] == len(used[item]):
            unused = min(set(range(used[item][-1])) - set(used[item]))
            gaps[item] = f"{unused + lowest} on {quoted(item)}"
    problems.refuse()
    if not coding.frequency:  # The counts are those of the rows.
        tallies = {item: counts[pools[item]].sum(axis=0) for item in used if used[item]}
        _refuse_lone_scores(tallies, free, lowest, where)
    findings = _without_variance(items, counts, used) + _unused_keys(items, coding)
    if gaps:
        more = f" and {len(gaps) - 8:,} more" if len(gaps) > 8 else ""
        findings.append(
            look(
                "unused_score",
                f"Nobody scored {', '.join(list(gaps.values())[:8])}{more}. An unused score keeps a floor "
                "probability.",
                gaps,
            )
        )
    return findings


def _refuse_lone_scores(
    tallies: Mapping[str, NDArray[np.int64]], free: Sequence[str], lowest: int, where: Callable[[str], str]
) -> None:
    """One cell or one row can raise an item's highest score, and so lower everybody's percent correct."""
    tops = {item: int(np.flatnonzero(tally)[-1]) for item, tally in tallies.items()}
    lone = {item: where(item) for item in free if tops[item] > 1 and tallies[item][tops[item]] == 1}
    rows = {place.rpartition(", column")[0] for place in lone.values()}
    if len(lone) == len(tallies) > 3 and len(rows) == 1 and min(map(np.sum, tallies.values())) >= 20:
        raise InputError(
            f"{rows.pop()}: on every item this row has a score above everybody else's, so it seems to "
            "hold the points possible. Remove it; if it is an examinee, declare the spec's highest_scores."
        )
    common = max((tops[item] - (item in lone) for item in tallies), default=0)
    problems = Problems()
    for item in lone:
        top, tally = tops[item], tallies[item]
        # An essay's scores thin out towards the top, and its best may well occur once.
        if top > common and tally.sum() >= _MANY and (top == 2 or tally[top - 1] >= tally.sum() / 20):
            problems.add(
                f"{where(item)}: {top + lowest} occurs once among {tally.sum():,} responses, and is no "
                f"other item's usual score, so it seems to be a slip. Mend the cell, or add --missing "
                f"{top + lowest}. If it is a score, declare it in the spec's highest_scores."
            )
    problems.refuse()


def _leap(used: list[int], leaps: list[int], lowest: int) -> str:
    options = " ".join(f"--missing {score + lowest}" for score in leaps[-3:])
    scores = ", ".join(str(score + lowest) for score in used)
    return (
        f"{leaps[-1] + lowest} leaves {leaps[-1] + 1 - len(used)} unused scores below it (the item has "
        f"{scores}). "
        f"If it means missing, add {options}; if it is a score, declare it in the spec's highest_scores."
    )


def _unmatched(names: Iterable[str], items: Sequence[str]) -> list[str]:
    have = {fold(name) for item in items for name in (item, stem(item))}
    return [name for name in names if fold(name) not in have]


def _check_declared(items: Sequence[str], coding: Coding, problems: Problems) -> None:
    keyed = coding.keyed_items
    if keyed and len(_unmatched(keyed, items)) == len(keyed):
        problems.add(
            f"The key names none of the items: it has {listing(keyed, 4)}, and the items are "
            f"{listing(items, 4)}. Use the same names in --key."
        )


def _unused_keys(items: Sequence[str], coding: Coding) -> list[Finding]:
    return [
        look("not_among_items", f"{what} names {listing(unknown)}, which are not among the items.", unknown)
        for what, names in (("The key", coding.keyed_items), ("highest_scores", coding.highest_scores))
        if (unknown := _unmatched(names, items))
    ]


def _without_variance(
    items: Sequence[str], counts: NDArray[np.int64], used: dict[str, list[int]]
) -> list[Finding]:
    kinds = {
        "Nobody answered, so these items are left out": [
            item for item, row in zip(items, counts, strict=True) if not row.any()
        ],
        "Everyone failed, so these items tell nothing of the skills": [
            item for item, scores in used.items() if scores == [0]
        ],
        "Everyone passed with the same score, so these items tell nothing of the skills": [
            item for item, scores in used.items() if len(scores) == 1 and scores[0]
        ],
    }
    return [
        look("constant_items", f"{what}: {listing(names, 20)}.", names)
        for what, names in kinds.items()
        if names
    ]
