"""The rules on the range of scores that a data set shows."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from gdmkit.base.errors import InputError
from gdmkit.base.findings import Finding, look
from gdmkit.base.problems import Problems, listing, quoted
from gdmkit.base.words import entry_for, fold, stem
from gdmkit.design.coding import Coding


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
    where_highest: Mapping[int, tuple[int, str]] | None = None,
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
    gaps: dict[str, str] = {}
    for item in free:
        if leaps := [score for rank, score in enumerate(used[item]) if score - rank >= 2]:
            places = [(where_highest or {}).get(place, (0, "")) for place in pools[item]]
            where = next((where for score, where in places if score == leaps[-1]), f"Item {quoted(item)}")
            problems.add(f"{where}: {_leap(used[item], leaps, lowest)}")
        elif 1 < used[item][-1] == len(used[item]):
            unused = min(set(range(used[item][-1])) - set(used[item]))
            gaps[item] = f"{unused + lowest} on {quoted(item)}"
    problems.refuse()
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


def _leap(used: list[int], leaps: list[int], lowest: int) -> str:
    options = " ".join(f"--missing {score + lowest}" for score in leaps[-3:])
    scores = ", ".join(str(score + lowest) for score in used)
    return (
        f"{leaps[-1] + lowest} leaves {leaps[-1] + 1 - len(used)} unused scores below it (the item has "
        f"{scores}). "
        f"If it means missing, add {options}; if it is a score, declare it in the spec's highest_scores."
    )


def _unmatched(names: Mapping[str, object], items: Sequence[str]) -> list[str]:
    have = {fold(name) for item in items for name in (item, stem(item))}
    return [name for name in names if fold(name) not in have]


def _check_declared(items: Sequence[str], coding: Coding, problems: Problems) -> None:
    if coding.key and len(_unmatched(coding.key, items)) == len(coding.key):
        problems.add(
            f"The key names none of the items: it has {listing(coding.key, 4)}, and the items are "
            f"{listing(items, 4)}. Use the same names in --key."
        )


def _unused_keys(items: Sequence[str], coding: Coding) -> list[Finding]:
    return [
        look("not_among_items", f"{what} names {listing(unknown)}, which are not among the items.", unknown)
        for what, names in (("The key", coding.key or {}), ("highest_scores", coding.highest_scores))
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
