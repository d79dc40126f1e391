"""Brings a model file of an earlier format up to date. Nothing else knows of those formats.

A field that is added to the description needs a default under which an old model scores as it did, or else
a line in `migrated` that gives an old model the value under which it does."""

from collections.abc import Iterator, Mapping
from typing import Any

from gdmkit.base.problems import Problems
from gdmkit.design.description import FORMAT_VERSION

READABLE_VERSIONS = (1, FORMAT_VERSION)

_VERSION_1_KEYS = {
    "": "format_version gdmkit_version model skills continuous projection hierarchy classes structure items "
    "facets ratings groups constraints rule coding",
    "skills": "name levels",
    "items": "name model categories unused q terms anchored examinees parameters by_group",
    "groups": "name share classes",
    "groups.classes": "proportion probabilities parameters",
    "constraints": "monotone fixed equal free mean_slope mean_intercept prior reference_group "
    "anchored_levels",
    "constraints.fixed": "items parameter value",
    "constraints.equal": "items parameter",
    "constraints.free": "items parameter groups",
    "rule": "method cutoffs indifference",
    "coding": "id group weight frequency missing lowest_score long facets omitted omitted_as not_reached "
    "not_reached_as trailing_not_reached highest_scores key layouts",
    "coding.layouts": "name start width decimals",
}
"""By the path of each kind of record. That format is released, so this never changes."""


def migrated(document: Mapping[str, Any], origin: str) -> Mapping[str, Any]:
    """The parsed model file in today's format."""
    if document["format_version"] != 1:
        return document
    problems = Problems()
    for key in dict.fromkeys(_keys_beyond_version_1(document, "")):
        problems.add(f"{origin}: {key}: unknown key in a file of format_version 1.")
    problems.refuse()
    return {**document, "format_version": FORMAT_VERSION}


def _keys_beyond_version_1(part: object, path: str) -> Iterator[str]:
    if path not in _VERSION_1_KEYS:
        return
    if isinstance(part, list):
        for entry in part:
            yield from _keys_beyond_version_1(entry, path)
    elif isinstance(part, dict):
        for key, value in part.items():
            inner = f"{path}.{key}" if path else key
            if key in _VERSION_1_KEYS[path].split():
                yield from _keys_beyond_version_1(value, inner)
            else:
                yield inner
