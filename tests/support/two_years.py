"""Two forms of 20 items, of which i10 to i19 are common, and examinees who have gained half an SD."""

import gdmkit
import numpy as np
import polars as pl
from gdmkit.design.compiled import Compiled

OLD, NEW = range(20), range(10, 30)
QUICK = {"starts": 1, "cui": False}
DIFFICULTIES = np.random.default_rng(1).permutation(np.linspace(-1.5, 1.5, 30))


def sitting(examinees, items, mean=0.0, seed=0, shifts=None, highest=1, guess=0.0):
    """`shifts` makes some items easier by so many logits. A score above 1 is a count of successes."""
    rng = np.random.default_rng(seed)
    logits = 1.2 * (rng.normal(mean, 1, (examinees, 1)) - DIFFICULTIES)
    for item, shift in (shifts or {}).items():
        logits[:, item] += shift
    scores = rng.binomial(highest, guess + (1 - guess) / (1 + np.exp(-logits)))
    return pl.DataFrame(scores[:, items], schema=[f"i{item:02}" for item in items], orient="row")


def with_items(model, change):
    """The model with `change` applied to each of its items, which gives the fields that differ."""
    description = model._compiled.description
    items = [item.model_copy(update=change(item)) for item in description.items]
    return gdmkit.Model(Compiled(description.model_copy(update={"items": items})))


def moved(model, name, parameter, step):
    def change(item):
        (values,) = item.parameters
        return {"parameters": [values | {parameter: values[parameter] + step}]} if item.name == name else {}

    return with_items(model, change)


def finding(result, code):
    (found,) = [finding for finding in result.summary.findings if finding.code == code]
    return found
