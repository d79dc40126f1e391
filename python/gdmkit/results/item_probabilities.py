"""item_probabilities.csv: the chance of each score at each combination of an item's skills."""

import numpy as np
import polars as pl

from gdmkit.base.engine import Floats
from gdmkit.design.compiled import Compiled, Slot
from gdmkit.design.item_design import ItemDesign
from gdmkit.measures.standard_errors import Covariance
from gdmkit.measures.standard_errors.arrow import Gradient

MOST_CELLS = 1024
"""An item with more combinations of levels is left out."""


def item_probabilities_table(
    compiled: Compiled, parameters: Floats, covariance: Covariance | None
) -> pl.DataFrame | None:
    """None unless the model classifies skills."""
    description = compiled.description
    if description.continuous or not description.skills:
        return None
    items: list[str] = []
    groups: list[str | None] = []
    cells: list[str] = []
    scores: list[int] = []
    probabilities: list[float] = []
    variances: list[float] = []
    for slot, curves in zip(compiled.slots, compiled.curves(parameters), strict=True):
        design = slot.variant.design
        if design.allowed.sum() > MOST_CELLS:
            continue
        admitted = np.tile(design.allowed, design.classes)
        places = design.cells[admitted]
        by_cell = curves.reshape(-1, design.categories)
        rows = len(places) * design.categories
        items += [slot.column] * rows
        groups += [slot.variant.group] * rows
        cells += np.array(design.cell_names, object)[admitted].repeat(design.categories).tolist()
        scores += list(range(design.categories)) * len(places)
        probabilities += by_cell[places].ravel().tolist()
        if covariance is None:
            variances += [0.0] * rows
        else:
            gradients = _gradients(design, parameters[slot.indices], by_cell)[places].reshape(rows, -1)
            variances += _variances(slot, gradients, covariance).tolist()
    variance = pl.col("se")
    table = pl.DataFrame(
        [
            pl.Series("item", items, pl.String),
            pl.Series("cell", cells, pl.String),
            pl.Series("score", scores, pl.Int64),
            pl.Series("probability", probabilities, pl.Float64),
            pl.Series("se", variances, pl.Float64),
            pl.Series("group", groups, pl.String),
        ]
    ).with_columns(se=pl.when(variance.is_between(0, 0.25, closed="right")).then(variance.sqrt()))
    return table if any(groups) else table.drop("group")


def _gradients(design: ItemDesign, values: Floats, probabilities: Floats) -> Floats:
    """Of the probabilities in the item's parameters: cells × scores × parameters."""
    predictors = design.predictors(values)
    of_logs = design.link.jacobian(predictors, design.categories)
    regressors = design.matrix.reshape(*predictors.shape, len(values))
    return np.asarray(probabilities[..., None] * np.nan_to_num(of_logs, posinf=0, neginf=0) @ regressors)


def _variances(slot: Slot, gradients: Floats, covariance: Covariance) -> Floats:
    of_item = covariance.of_items[np.ix_(slot.indices, slot.indices)]
    if np.isnan(of_item).any():
        # The data may determine a cell's probability although they do not determine every parameter.
        return covariance.variances(Gradient(gradients @ covariance.gradient(slot.indices).items, {}))
    return np.asarray((gradients @ of_item * gradients).sum(axis=1))
