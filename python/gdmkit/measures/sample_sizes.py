"""How many examinees each item was calibrated on, which the test of drift allows for."""

from dataclasses import replace

from gdmkit.data.cohort import Cohort, Sample
from gdmkit.design.description import Description


def squared(sample: Sample) -> Sample:
    """The examinees as they count in a variance."""
    return sample if sample.weights is None else replace(sample, weights=sample.weights**2)


def with_sample_sizes(description: Description, cohort: Cohort) -> Description:
    """Each estimated item with its effective sample size. An anchored item keeps its own."""
    weights = cohort.counts()
    squares = cohort.changed(squared).counts() if cohort.census.weighted else weights
    items = [
        item.model_copy(update={"examinees": round(weights[item.name].sum() ** 2 / total)})
        if not item.anchored and (total := squares[item.name].sum())
        else item
        for item in description.items
    ]
    return description.model_copy(update={"items": items})
