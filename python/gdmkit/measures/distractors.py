"""distractors.csv: who chose each option of a keyed item, and whether another option beats the key.

`option_rest` is the point-biserial correlation of choosing the option with the mean score on the other items
answered. With p the option's share, and m and s that score's mean and SD,

    r = (m_option − m) / s · √(p / (1 − p))."""

from math import inf, sqrt
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
import polars as pl

from gdmkit.base.engine import Floats
from gdmkit.base.findings import Finding, concern
from gdmkit.base.tables import DISTRACTORS
from gdmkit.base.words import code, entry_for, fold, stem
from gdmkit.data.cohort import Cohort
from gdmkit.data.describe import in_order
from gdmkit.data.unscored import of_unscored
from gdmkit.design.marks import special_codes
from gdmkit.design.rows import LONGEST_OPTION, MOST_OPTIONS
from gdmkit.io.option_sums import OTHER, Answer, ItemSums

BLANK = "(blank)"
_LEVEL = 0.01
"""The chance that any option is flagged if none but the keys goes with a high score."""
_FLAT = 1e-10
_MOST_FINDINGS = 10


class Distractors(NamedTuple):
    table: pl.DataFrame | None
    """None without a key."""
    findings: list[Finding]


class _Rest(NamedTuple):
    """Of all who answered an item and another."""

    weight: float
    mean: float
    variance: float
    examinees: float
    """The effective sample."""

    def mean_of(self, sums: Floats) -> float:
        return float(sums[3] / sums[2]) if sums[2] else -inf

    def correlation(self, sums: Floats) -> float | None:
        share = sums[2] / self.weight if self.weight else 0
        if self.variance < _FLAT or not _FLAT < share < 1 - _FLAT:
            return None
        return (self.mean_of(sums) - self.mean) * sqrt(share / (1 - share) / self.variance)


def _rest_of(sums: ItemSums) -> _Rest:
    _, _, weight, total = np.sum(list(sums.answers.values()), axis=0).tolist()
    if not weight:
        return _Rest(0, 0, 0, 0)
    squared_weights, squares = sums.squares.tolist()
    return _Rest(
        weight, total / weight, squares / weight - (total / weight) ** 2, weight**2 / squared_weights
    )


def distractors(cohort: Cohort) -> Distractors:
    census, description = cohort.census, cohort.compiled.description
    coding, tallied = census.coding, census.tally.options
    forms: list[str | None] = [*coding.form_keys] if coding.form_keys else [None]
    keys = [{fold(item): options for item, options in key.items()} for key in coding.every_key]
    places = {item: place for place, item in enumerate(census.items)}
    answered = sorted(
        (pair for pair, sums in tallied.items.items() if sums.answers and pair[1] < len(keys)),
        key=lambda pair: (places[pair[0]], pair[1]),
    )
    if not answered:
        return Distractors(None, [])
    no_options = {*special_codes(coding), OTHER}
    tests = sum(min(len(tallied.items[pair].answers), MOST_OPTIONS) for pair in answered)
    critical = NormalDist().inv_cdf(1 - _LEVEL / tests)
    rows = []
    for item, form in answered:
        key = entry_for(stem(item) if coding.facets else item, keys[form]) or {}
        names = {code(option): option for option in key} | {"": BLANK}
        sums = tallied.items[item, form]
        answers, rest = _listed(sums, key, description.min_unit), _rest_of(sums)
        weight = sum(of_answer[1] for of_answer in answers.values())
        best = max(answer.score for answer in answers)
        of_key = np.sum([of_answer for answer, of_answer in answers.items() if answer.score == best], axis=0)
        key_rest = rest.correlation(of_key)
        for answer, of_answer in answers.items():
            correlation = rest.correlation(of_answer)
            flagged = (
                correlation is not None
                and answer.score < best
                and answer.code not in no_options
                and correlation * sqrt(rest.examinees) > critical
                and (key_rest is None or correlation > key_rest)
                and rest.mean_of(of_answer) > rest.mean_of(of_key)
            )
            option = names.get(answer.code) or tallied.spellings.get(answer.code, answer.code)
            figures = (round(of_answer[0]), of_answer[1] / weight, correlation)
            rows.append((item, option, answer.score, *figures, flagged, forms[form]))
    table = pl.DataFrame(rows, DISTRACTORS.schema, orient="row")
    unscored = pl.col("item").is_in(coding.unscored)
    findings = _beaten_keys(table.filter(~unscored))
    findings += of_unscored(_beaten_keys(table.filter(unscored)), coding.unscored)
    return Distractors(table if coding.form_keys else table.drop("form"), findings)


def _listed(sums: ItemSums, key: dict[str, int], min_unit: int) -> dict[Answer, Floats]:
    """In order, with the keys that nobody chose. A rare wrong answer in words may tell who gave it, so those
    are taken together."""
    answers = {Answer(code(option), score): np.zeros(4) for option, score in key.items() if score}
    listed = set(map(code, key))
    in_words = len(sums.answers) > 2 * MOST_OPTIONS
    for answer, of_answer in sums.answers.items():
        is_private = (in_words or len(answer.code) > LONGEST_OPTION) and of_answer[0] < min_unit
        name = Answer(OTHER, 0) if is_private and answer.code not in listed else answer
        answers[name] = answers.get(name, 0) + of_answer
    order = [*in_order({answer.code for answer in answers} - {"", OTHER}), OTHER, ""]
    return dict(sorted(answers.items(), key=lambda entry: (order.index(entry[0].code), entry[0].score)))


def _beaten_keys(table: pl.DataFrame) -> list[Finding]:
    """A finding for each item's strongest rival, and one for all the rest if they are many."""
    rivals = (
        table.filter("flagged")
        .sort("option_rest", descending=True, maintain_order=True)
        .unique(["item", "form"], keep="first", maintain_order=True)
    )
    findings = []
    for rival in rivals.head(_MOST_FINDINGS).iter_rows(named=True):
        of_item = table.filter(pl.col("form").eq_missing(rival["form"]), item=rival["item"])
        key = of_item.sort("score", "share", descending=True, maintain_order=True).row(0, named=True)
        where = f" on form {rival['form']}" if rival["form"] else ""
        of_key = "" if key["option_rest"] is None else f" and correlates {key['option_rest']:+.2f}"
        text = (
            f"Check the key: option {rival['option']} of {rival['item']} beats the key{where}. It is "
            f"chosen by {rival['share']:.0%} and correlates {rival['option_rest']:+.2f} with the other "
            f"items; the key, {key['option']}, is chosen by {key['share']:.0%}{of_key}."
        )
        findings.append(concern("key_beaten", text, [rival["item"]]))
    if further := rivals["item"][_MOST_FINDINGS:].unique(maintain_order=True).to_list():
        text = f"Check the key: another option beats it {len(rivals) - _MOST_FINDINGS:,} more times."
        findings.append(concern("key_beaten", f"{text} The table by option flags them all.", further))
    return findings
