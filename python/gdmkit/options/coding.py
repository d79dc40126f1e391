"""The coding of the responses, from the options and from what a saved model recorded."""

from typing import Any

from gdmkit.base.findings import Finding
from gdmkit.base.records import validated
from gdmkit.design.coding import Coding
from gdmkit.io.key import read_keys
from gdmkit.io.layout import read_layout
from gdmkit.options.declaration import is_empty
from gdmkit.options.reading import CodingOptions
from gdmkit.options.values import comma_separated

_FIELDS = {"facet": "facets", "layout": "layouts", "worksheet": "worksheets", "section": "sections"}
"""The options whose name in the model file is another."""
_LAPSE_WITH = {
    "long_columns": "long",
    "sections": "trailing_not_reached",
    "ragged": "layouts",
    "key_form": "form_keys",
}
"""A field that a model recorded lapses when the one that it serves is turned off."""


def coding_of(options: CodingOptions, recorded: Coding | None = None) -> Coding:
    findings: list[Finding] = []
    given: dict[str, Any] = {_FIELDS.get(name, name): value for name, value in options.given.items()}
    given = {name: value for name, value in given.items() if name in Coding.model_fields}
    taken_back = {_FIELDS.get(name, name) for name in options.taken_back}
    if "key" in taken_back:
        taken_back.add("form_keys")
    inherited = {name: value for name, value in recorded or () if name not in taken_back}
    if options.key is not None:
        by_form = None if inherited.get("key_form") and not options.key_form else bool(options.key_form)
        given["key"], given["form_keys"], findings = read_keys(options.key, by_form)
    if "layouts" in given:
        given["layouts"] = [
            read_layout(layout, findings) for layout in options.layout if not is_empty(layout)
        ]
    for field in ("worksheets", "sections"):
        if field in given:
            given[field] = list(filter(None, given[field]))
    if "sections" in given:
        given["sections"] = list(map(comma_separated, given["sections"]))
    if options.long_columns:
        given.setdefault("long", True)
    for field, served in _LAPSE_WITH.items():
        if not (inherited | given).get(served):
            inherited.pop(field, None)
    of_this_run = {"inherited": frozenset(inherited.keys() - given.keys()), "findings": tuple(findings)}
    return validated(Coding, inherited | given | of_this_run)
