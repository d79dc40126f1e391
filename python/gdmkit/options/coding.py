"""The coding of the responses, from the options and from what a saved model recorded."""

from gdmkit.base.records import validated
from gdmkit.design.coding import Coding
from gdmkit.io.key import read_key
from gdmkit.io.layout import read_layout
from gdmkit.options.declaration import is_empty
from gdmkit.options.reading import CodingOptions

_FIELDS = {"facet": "facets", "layout": "layouts"}
"""The options whose name in the model file is another."""


def coding_of(options: CodingOptions, recorded: Coding | None = None) -> Coding:
    taken_back = {_FIELDS.get(name, name) for name in options.taken_back}
    values = {name: value for name, value in recorded or () if name not in taken_back}
    given = {_FIELDS.get(name, name): value for name, value in options.given.items()}
    values |= {name: value for name, value in given.items() if name in Coding.model_fields}
    if options.key is not None:
        values["key"] = read_key(options.key)
    if "layout" in options.given:
        values["layouts"] = [read_layout(layout) for layout in options.layout if not is_empty(layout)]
    return validated(Coding, values)
